import copy
import logging

import numpy as np
import pytest
from support import assert_close, assert_same_model, blobs, fit, one_hot, ridge_scores

from ooc_elm import grow, load_model, merge
from ooc_elm.head import _int8, accumulate
from ooc_elm.members import rules

X, Y = blobs(3000)
PROBE = X[:100]


def packed_sums(model):
    sums = model._state.sums
    return np.concatenate([*(values for *_, values in sums.pieces()), sums.cross.ravel()])


@pytest.mark.parametrize("jobs", [1, 3])
@pytest.mark.parametrize("kernel", [None, *_int8.kernels()])
def test_every_kernel_and_the_fallback_give_the_exact_integer_sums(kernel, jobs, monkeypatch):
    monkeypatch.setattr(accumulate, "integer_kernel", lambda: kernel)
    model = fit(X, Y, hidden=203, precision="int8", activation="hardlimit", jobs=jobs)
    assert model.info()["gram_kernel"] == (kernel or "exact float32 SYRK")
    shift, step = model._state.nodes.layer.coding
    codes = np.c_[np.ones(len(X)), np.rint((model.transform(X) - shift) / step)]
    expected = np.r_[(codes.T @ codes)[np.tril_indices(204)], (one_hot(Y).T @ codes).ravel()]
    assert (packed_sums(model) == expected).all()


@pytest.mark.parametrize("method", ["fsvd", "rkelm", "elm"])
def test_int8_models_change_as_others_do(method, tmp_path):
    whole = fit(X, Y, method=method, hidden=40, precision="int8")
    assert max(len(np.unique(node)) for node in whole.transform(X).T) <= 255
    assert_close(whole.decision_function(PROBE), ridge_scores(whole, X, one_hot(Y), PROBE))
    first, rest = fit(X[:999], Y[:999], like=whole), fit(X[999:], Y[999:], like=whole)
    # A code on the edge of a step may round either way in tiles of another shape.
    assert_same_model(merge([first, rest]), whole, PROBE, 1e-3)
    assert_same_model(copy.deepcopy(whole).forget(X[999:], Y[999:]), first, PROBE, 1e-3)
    first.save(tmp_path / "model.h5")
    updated = load_model(tmp_path / "model.h5").update(X[999:-1], Y[999:-1]).update(X[-1:], Y[-1:])
    assert_same_model(updated, whole, PROBE, 1e-3)
    grown = grow(whole, X, Y, hidden=57)
    assert_close(grown.decision_function(PROBE), ridge_scores(grown, X, one_hot(Y), PROBE))


def test_weighted_rows_can_join_an_int8_model():
    weights = np.r_[np.ones(1000), np.resize([1, 2, 0.3], 2000)]
    model = fit(X[:1000], Y[:1000], precision="int8")
    model.update(X[1000:], Y[1000:], weights=weights[1000:])
    expected = ridge_scores(model, X, one_hot(Y), PROBE, weights)
    assert_close(model.decision_function(PROBE), expected, 1e-3)


@pytest.mark.parametrize("options", [{"activation": "relu"}, {"weights": Y + 1}])
def test_int8_gives_way_with_a_note(options, caplog):
    caplog.set_level(logging.INFO, "ooc_elm")
    assert fit(X, Y, precision="int8", **options).info()["precision"] == "float32"
    assert "int8 does not apply" in caplog.text


def test_float32_agrees_with_float64_on_an_easy_problem():
    assert_same_model(fit(X, Y, precision="float32"), fit(X, Y), PROBE, 1e-4)


HARD = {
    "nearly linear nodes": (X / 30, np.sin(X[:, 0]), {"plain": True, "C": 1e12}),
    "a searched C": (X / 30, np.sin(X[:, 0]), {"plain": True, "C": None}),
    "distant rows": (X + 1e5, np.sin(X[:, 0]), {"method": "rkelm", "scale": "none"}),
    "a smooth target": (X[:, :2], np.sin(X[:, 0]), {"C": 1e8}),
    "an easy problem": (X, Y + 0.5, {}),
}


@pytest.mark.parametrize("with_pilot", [False, True])
@pytest.mark.parametrize("name", HARD)
def test_auto_is_never_worse_than_float64(name, with_pilot, monkeypatch):
    monkeypatch.setattr(rules, "FLOAT32_WORK", 0)
    if with_pilot:
        monkeypatch.setattr(rules, "PILOT_WORK", 0)
        monkeypatch.setattr(rules, "INT8_HIDDEN", 0)
    rows, y, options = HARD[name]
    auto, exact = (
        fit(rows[:2000], y[:2000], hidden=100, precision=p, **options) for p in ("auto", "float64")
    )
    errors = [model.evaluate(rows[2000:], y[2000:])["rmse"] for model in (auto, exact)]
    assert errors[0] <= 1.01 * errors[1]
    if name == "an easy problem":
        assert auto.info()["precision"] != "float64"


@pytest.mark.parametrize("name", ["float32", "int8"])
def test_a_given_precision_is_kept_but_not_silently(name, caplog):
    model = fit(X[:, :2], np.sin(X[:, 0]), hidden=100, C=1e8, precision=name)
    assert model.info()["precision"] == name and "--precision" in caplog.text
