"""Changing a model that has direct links, with the rows at hand and without them.

The reference is dense ridge, for the nodes and for the links alike.
"""

import copy
import json
from functools import cache

import h5py
import numpy as np
import pytest
from support import assert_close, blobs, dense, documents, fit, libsvm, one_hot, ridge, store

from ooc_elm import ModelError, OptionError, grow, load_model, merge, train

X, Y = documents(600, 600, n_classes=4, length=30)
TEST = documents(800, 600, n_classes=4, length=30, seed=1)
LINKS = {"direct": True, "direct_scale": "unit", "direct_c": 1, "direct_loss": "squared"}
# The first rows lack the last class.
EARLY = np.flatnonzero(Y[:300] < 3)
LATE = np.setdiff1d(np.arange(600), EARLY)


@cache
def _start():
    return fit(X[EARLY], Y[EARLY], **LINKS, method="rkelm", direct_passes=100, index_base=1)


def start():
    return copy.deepcopy(_start())


def unit(rows):
    return dense(rows) / np.linalg.norm(dense(rows), axis=1, keepdims=True)


def assert_is_trained_on(model, rows, y):
    """Both members, in the shares that training chose."""
    shares, probe = _start().info()["members"], TEST[0][:100]
    assert model.info()["members"] == shares and shares["linear"] > 0.5
    beta, constant = ridge(model.transform(rows), one_hot(y), model.C)
    weights, intercept = ridge(unit(rows), one_hot(y), 1)
    expected = shares["nodes"] * (model.transform(probe) @ beta + constant)
    expected += shares["linear"] * (unit(probe) @ weights + intercept)
    assert_close(model.decision_function(probe), expected, 1e-4)
    assert model.n_rows == len(y) and model.info()["approximate"] == []


def test_update_with_refit_equals_training(caplog):
    assert_is_trained_on(start().update(X[LATE], Y[LATE], refit=(X, Y)), X, Y)
    assert "approximate" not in caplog.text


def test_forget_with_refit_equals_training_and_drops_the_emptied_class():
    rest = X[EARLY], Y[EARLY]
    model = start().update(X[LATE], Y[LATE]).forget(X[LATE], Y[LATE], refit=rest)
    assert_is_trained_on(model, *rest)
    assert_close(model.transform(X), _start().transform(X))


def test_like_fits_the_links_on_its_own_rows():
    shuffled = np.random.default_rng(0).permutation(Y)
    model = fit(X, shuffled, like=_start())
    assert_is_trained_on(model, X, shuffled)
    assert model.evaluate(*TEST)["accuracy"] < 0.4


def test_merge_with_refit_equals_training():
    shard = fit(X[LATE], Y[LATE], like=_start())
    assert_is_trained_on(merge([_start(), shard], refit=(X, Y)), X, Y)
    assert_is_trained_on(_start(), X[EARLY], Y[EARLY])


def test_update_alone_teaches_the_links_a_new_class_and_says_that_it_is_approximate(caplog):
    model = start()
    for rows in np.array_split(LATE, 4):
        model.update(X[rows], Y[rows])
    assert caplog.text.count("approximately") == 1 and model.info()["approximate"] == ["linear"]
    got, retrained = model.evaluate(*TEST), fit(X, Y, **LINKS).evaluate(*TEST)
    assert got["accuracy"] > retrained["accuracy"] - 0.03
    assert got["recall"][3] > 0.8 * retrained["recall"][3]
    assert_is_trained_on(merge([model], refit=(X, Y)), X, Y)
    assert grow(model, X, Y, hidden=20).info()["approximate"] == ["linear"]


def test_without_the_rows_the_links_refuse_to_forget_or_merge():
    model = start()
    with pytest.raises(ModelError, match=r"cannot forget.*--refit"):
        model.forget(X[EARLY[:5]], Y[EARLY[:5]])
    with pytest.raises(ModelError, match=r"cannot merge.*--refit"):
        merge([model, fit(X[LATE], Y[LATE], like=model)])
    assert_is_trained_on(model, X[EARLY], Y[EARLY])


@pytest.mark.parametrize(
    ("rows", "y", "evidence"),
    [(X[1:], Y[1:], "599 rows"), (X, Y[::-1], "hashes"), (X, Y + 9, "hashes")],
)
def test_refit_needs_exactly_the_resulting_rows(rows, y, evidence):
    model = start()
    with pytest.raises(ModelError, match=f"--refit.*not exactly.*{evidence}"):
        model.update(X[LATE], Y[LATE], refit=(rows, y))
    assert_is_trained_on(model, X[EARLY], Y[EARLY])


def test_updatable_keeps_auto_to_exact_members():
    assert "linear" in train(X, Y, max_hidden=20, jobs=1).info()["members"]
    info = train(X, Y, max_hidden=20, updatable=True, jobs=1).info()
    assert "linear" not in info["members"] and "--updatable" in info["flags"]
    assert fit(X, Y, like=_start(), updatable=True).info()["members"] == {"nodes": 1}
    for options in ({"direct": True}, {"method": "kelm"}):
        with pytest.raises(OptionError, match="--updatable rules out"):
            train(X, Y, updatable=True, **options)


def arrays_of(model, path):
    model.save(path)
    found = []
    with h5py.File(path) as file:
        file.visititems(lambda _, item: found.append(item[()]) if hasattr(item, "dtype") else None)
    return found


def traces(model, path, secrets):
    """How many of these numbers, or their reciprocals, the file has."""
    values = np.concatenate([array.ravel().astype(float) for array in arrays_of(model, path)])
    return sum(
        any(np.isclose(values, form, rtol=1e-9, atol=0).any() for form in (secret, 1 / secret))
        for secret in secrets
    )


@pytest.mark.parametrize("method", ["rkelm", "fsvd", "elm"])
@pytest.mark.parametrize("later", [False, True])
def test_refit_erases_forgotten_rows_from_every_array(method, later, tmp_path):
    rows, y = documents(120, 6000, length=10)
    rows = rows.tolil()
    rows.resize(120, 9_000_000)
    # Each of three rows has a word of its own, with a value of its own.
    words, values = [8_000_001, 8_000_011, 8_000_111], [1234.5, 2345.25, 3456.125]
    rows[[0, 1, 2], words] = values
    rows, path = rows.tocsr(), tmp_path / "model.h5"
    options = {"method": method, "hidden": 120, "scale": "maxabs"} | ({} if later else LINKS)
    model = fit(rows, y, **options)
    assert traces(model, path, words + values) == 6
    if later:
        model = merge([model.forget(rows[:3], y[:3])], refit=(rows[3:], y[3:]))
    else:
        model.forget(rows[:3], y[:3], refit=(rows[3:], y[3:]))
    assert traces(model, path, words + values) == 0
    assert model.info()["n_features"] <= 6000
    expected = fit(rows[3:], y[3:], **options)
    assert_close(model.decision_function(rows), expected.decision_function(rows))


@pytest.mark.parametrize("method", ["rkelm", "fsvd", "svd"])
def test_weights_made_from_forgotten_dense_rows_are_made_again(method):
    (rows, y), options = blobs(80), {"method": method, "scale": "standard"}
    options |= {"gamma": 0.1} if method == "rkelm" else {}
    model = fit(rows, y, **options).forget(rows[:40], y[:40], refit=(rows[40:], y[40:]))
    expected = fit(rows[40:], y[40:], **options)
    assert_close(model.transform(rows), expected.transform(rows))
    assert_close(model.decision_function(rows), expected.decision_function(rows))


def test_info_counts_the_rows_that_the_file_stores():
    counts = [fit(X, Y, method=m, hidden=50).info()["n_stored_rows"] for m in ("rkelm", "elm")]
    assert counts == [50, 0]


@pytest.mark.slow
def test_the_commands_take_several_files_to_refit(cli, tmp_path):
    store(tmp_path / "a.h5", X[EARLY], Y[EARLY])
    (tmp_path / "b.svm").write_text(libsvm(X[LATE], Y[LATE]))
    _start().save(tmp_path / "m.h5")
    both = ["--refit", "a.h5", "--refit", "b.svm"]
    done = cli("update", "m.h5", "b.svm", *both, "-o", "m.h5", "--json")
    assert json.loads(done.stdout)["changes"] == {"rows_learned": len(LATE)}
    assert_is_trained_on(load_model(tmp_path / "m.h5"), X, Y)
    assert "--again" in cli("update", "m.h5", "b.svm", "-o", "m.h5").stderr
    assert_is_trained_on(load_model(tmp_path / "m.h5"), X, Y)
    assert "--refit" in cli("forget", "m.h5", "b.svm", "-o", "m.h5", ok=False).stderr
    assert "also an input" in cli("merge", "m.h5", *both[:2], "-o", "a.h5", ok=False).stderr
    cli("forget", "m.h5", "b.svm", *both[:2], "-o", "m.h5")
    assert_is_trained_on(load_model(tmp_path / "m.h5"), X[EARLY], Y[EARLY])
