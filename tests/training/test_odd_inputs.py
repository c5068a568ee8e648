"""Labels, indices, file kinds and degenerate data, from training through to predictions."""

import json

import h5py
import numpy as np
import pytest
from scipy import sparse
from support import METHODS, assert_close, assert_same_model, blobs, fit, libsvm, store

from ooc_elm import DataError, OocElmError, OocElmWarning, load_model, train

X, Y = blobs(90)


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text_file(name, text):
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)
    return name


def written(model, data, **options):
    model.write_predictions(data, "out.txt", **options)
    with open("out.txt", encoding="utf-8") as file:
        return file.read().splitlines()


def separable(n_classes):
    return np.tile(np.eye(n_classes), (5, 1)) + blobs(5 * n_classes, n_classes)[0] / 100


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["+1", "-1", "07"], [1, -1, 7]),
        (["1.50", "2e0", "-0.25"], [1.5, 2.0, -0.25]),
        (["dog", "café", "10"], ["dog", "café", "10"]),
        ([str(2**62 + 1), str(2**62 + 2), "3"], [2**62 + 1, 2**62 + 2, 3]),
    ],
)
def test_labels_come_back_as_written(names, classes):
    rows = text_file("rows.svm", libsvm(separable(3), names * 5))
    fit(rows, task="classification", output="model.h5")
    model = load_model("model.h5")
    assert model.classes.tolist() == sorted(classes)
    assert repr(model.predict(rows).tolist()) == repr(classes * 5)
    assert written(model, rows) == names * 5
    model.write_predictions(rows, "out.h5")
    with h5py.File("out.h5") as file:
        labels = file["labels"].asstr() if isinstance(classes[0], str) else file["labels"]
        assert labels[:].tolist() == classes * 5


def test_spellings_of_a_number_are_one_class():
    rows = text_file("rows.svm", libsvm(X[:8], ["+1", "1", "1.0", "-1"] * 2))
    assert fit(rows).decision_function(rows).shape == (8, 2)


def test_label_sets_from_text():
    names = ["a,b", "b", "c,a", ""] * 5
    rows = text_file("rows.svm", libsvm(separable(4), names))
    model = fit(rows)
    assert (model.task, model.evaluate(rows)["micro_f1"]) == ("multilabel", 1)
    assert model.predict(rows)[:4] == [["a", "b"], ["b"], ["a", "c"], []]
    assert written(model, rows)[:4] == ["a,b", "b", "a,c", ""]


def test_hundreds_of_classes():
    rows, y = blobs(2100, 100, 300)
    model = fit(rows[:1800], y[:1800], method="elm", hidden=200, gain=0.5)
    assert model.classes.tolist() == list(range(300))
    assert model.evaluate(rows[1800:], y[1800:])["accuracy"] > 0.6


@pytest.mark.parametrize("method", METHODS)
def test_test_files_may_differ_in_width_base_and_classes(method):
    rows = X.copy()
    rows[60:, 0] = rows[60:, 9:] = 0
    model = fit(text_file("a.svm", libsvm(rows[:60], Y[:60], base=0)), method=method)
    narrow = text_file("b.svm", libsvm(rows[60:], Y[60:], base=0))
    assert_close(model.decision_function(narrow), model.decision_function(rows[60:]))
    assert model.evaluate(narrow)["n_unseen_values"] == 0
    wide = text_file("c.svm", "9 1:1 50:1\n9 2:1 4000000000000:1\n9 3:1\n")
    result = model.evaluate(wide)
    assert (result["n_unseen_values"], result["accuracy"], result["n_rows"]) == (2, 0, 3)


def test_unlabelled_rows_are_predicted_but_not_evaluated():
    model, rows = fit(X, Y, index_base=1), text_file("rows.svm", libsvm(X, [""] * 90))
    assert (model.predict(rows) == model.predict(X)).all()
    with pytest.raises(DataError, match="no labels"):
        model.evaluate(rows)


@pytest.mark.parametrize("base", [0, 1])
def test_a_model_of_arrays_meets_files_by_its_index_base(base, recwarn):
    rows = text_file("rows.svm", libsvm(X, Y, base))
    model = fit(X, Y, index_base=base)
    assert_close(model.decision_function(rows), model.decision_function(X))
    assert not recwarn.list
    with pytest.warns(OocElmWarning, match="index_base"):
        assert_close(fit(X, Y).decision_function(rows), model.decision_function(X))


@pytest.mark.parametrize("kind", ["h5", "npy", "h5ad"])
def test_foreign_files_train_and_predict_in_place(kind):
    if kind == "h5":
        data, labels = "rows.h5:/X", "rows.h5:/y"
        with h5py.File("rows.h5", "w") as file:
            file.create_dataset("X", data=X, compression="gzip")
            file["y"] = Y
    elif kind == "npy":
        data, labels = "X.npy", "y.npy"
        np.save(data, X)
        np.save(labels, Y)
    else:
        data, labels = "cells.h5ad", "type"
        pytest.importorskip("anndata").AnnData(sparse.csr_matrix(X), {labels: Y}).write_h5ad(data)
    model = fit(data, labels=labels, test=(data, labels) if kind != "h5ad" else data)
    assert_same_model(model, fit(X, Y), X)
    assert_close(model.decision_function(data), model.decision_function(X))
    assert model.info()["test"]["accuracy"] == model.evaluate(X, Y)["accuracy"]


@pytest.mark.parametrize("what", ["scores", "proba"])
def test_numbers_are_written_as_text_and_hdf5(what):
    model = fit(X, Y)
    expected = model.decision_function(X) if what == "scores" else model.predict_proba(X)
    assert_close(np.loadtxt(written(model, X, what=what)), expected, 1e-10)
    model.write_predictions(X, "out.h5", what=what)
    with h5py.File("out.h5") as file:
        assert_close(file[what][:], expected, 1e-12)
        assert file["classes"][:].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("y", "metric"), [(Y, "accuracy"), (X[:, 0], "rmse"), (X[:, :3] > 0, "micro_f1")]
)
def test_the_json_has_the_promised_keys(y, metric, cli):
    store("rows.h5", X, y)
    flags = ["--method", "fsvd-h-elm", "--hidden", 12, "-C", 10, "--mem", "1G", "--json"]
    report = json.loads(cli("train", "rows.h5", "--test", "rows.h5", *flags).stdout)
    expected = {"method": "fsvd", "n_rows": 90, "n_hidden": 12, "C": 10, "processes": 1}
    assert {key: report[key] for key in expected} == expected
    assert (report["task"], report["precision"]) == (fit(X, y).task, "float64")
    assert {"gram", "total"} <= set(report["seconds"])
    assert 0 < report["memory"]["planned_bytes"] <= report["memory"]["budget_bytes"] == 2**30
    result = json.loads(cli("evaluate", "rows.model.h5", "rows.h5", "--json").stdout)
    assert result == report["test"] and result["n_rows"] == 90 and 0 < result[metric] <= 1


ROWS, LABELS = X[:24, :4], Y[:24]
LEARNABLE = {
    "one class": (ROWS, 0 * LABELS),
    "one row": (ROWS[:1], LABELS[:1]),
    "two rows": (ROWS[:2], [0, 1]),
    "a class a row": (ROWS[:6], np.arange(6)),
    "empty rows only": (0 * ROWS, LABELS),
    "some empty rows": (ROWS * (LABELS > 0)[:, None], LABELS),
    "copies of a row": (np.tile(ROWS[0], (24, 1)), LABELS),
    "constant features": (np.c_[ROWS, np.full((24, 2), 7.0)], LABELS),
    "one feature": (ROWS[:, :1], LABELS),
    "a constant target": (ROWS, np.full(24, 2.5)),
    "large values": (ROWS * 1e30, LABELS),
    "tiny values": (ROWS * 1e-30, LABELS),
}
EXTREME = {
    "huge values": (ROWS * 1e300, LABELS),
    "one huge value": (np.r_[ROWS[1:], [[1e200, 0, 0, 0]]], LABELS),
    "huge targets": (ROWS, ROWS[:, 0] * 1e300),
    "denormal values": (ROWS * 1e-315, LABELS),
    "no columns": (ROWS[:, :0], LABELS),
}
SETTINGS = [
    {"method": m, "hidden": 30, "C": 10, "plain": p} for m in METHODS for p in (False, True)
]
SETTINGS += [{"max_hidden": 30}, {"method": "fsvd", "hidden": 30, "C": 10, "precision": "int8"}]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("options", SETTINGS, ids=lambda o: "-".join(map(str, o.values())))
@pytest.mark.parametrize("name", [*LEARNABLE, *EXTREME])
def test_degenerate_data_gives_a_model_or_a_reason(name, options):
    rows, y = (LEARNABLE | EXTREME)[name]
    try:
        model = train(rows, y, jobs=1, **options)
        scores, result = model.decision_function(rows), model.evaluate(rows, y)
    except OocElmError as error:
        assert name in EXTREME or (name == "large values" and options.get("plain")), error
        assert ". " in str(error)
    else:
        assert np.isfinite(scores).all() and model.n_rows == len(rows)
        assert json.dumps([model.info(), result], allow_nan=False)


@pytest.mark.parametrize("method", METHODS)
def test_rows_that_cannot_be_learned_are_refused(method):
    for rows, y, weights in [
        (X[:0], Y[:0], None),
        (X * np.nan, Y, None),
        (X, None, None),
        (X, Y[1:], None),
        (X, Y, 0 * Y),
        (X, Y, Y - 1),
    ]:
        with pytest.raises(DataError):
            fit(rows, y, weights=weights, method=method)
