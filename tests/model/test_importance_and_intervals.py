"""Importance, intervals and unshifted probabilities, from the library and the command line."""

import json

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.inspection import permutation_importance
from support import assert_close, blobs, dense, documents, fit, store, use_workers

import ooc_elm
from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.block import Block
from ooc_elm.model.importance import shuffled
from ooc_elm.sklearn import ELMClassifier


def noisy_rows(n_rows, seed=0):
    X = blobs(n_rows, 4, seed=seed)[0]
    return X, 3 * X[:, 2] + X[:, 0] + np.random.default_rng(seed + 50).normal(size=n_rows)


class Fitted(RegressorMixin, BaseEstimator):
    def __init__(self, model):
        self.model = model

    def fit(self, X, y):
        return self

    def predict(self, X):
        return self.model.predict(X)


@given(st.integers(0, 5), st.integers(1, 3), st.integers(1, 9), st.integers(0, 99))
def test_shuffling_replaces_just_those_features(first, width, n_donors, seed):
    rng = np.random.default_rng(seed)
    X, donors = (rng.integers(3, size=(n, 8)).astype(float) for n in (12, n_donors))
    is_shuffled = (first <= np.arange(8)) & (np.arange(8) < first + width)
    block = Block.concatenate(ArraySource(donors * is_shuffled).blocks())
    mixed = Block.concatenate(
        shuffled(ArraySource(X), range(first, first + width), block).blocks(3)
    )
    assert mixed.is_well_formed()
    assert_close(dense(mixed.X), np.where(is_shuffled, donors[np.arange(12) % n_donors], X)[3:], 0)


@pytest.mark.slow
def test_importance_is_scikit_learns_even_for_sorted_rows(tmp_path, monkeypatch):
    model, (X, y) = fit(*noisy_rows(500), hidden=30), noisy_rows(1500, seed=1)
    X, y = X[np.argsort(y)], np.sort(y)
    scoring = "neg_root_mean_squared_error"
    expected = permutation_importance(Fitted(model), X, y, scoring=scoring, random_state=0)
    columns = model.importance(X, y)["columns"]
    assert [column["name"] for column in columns][:2] == ["2", "0"]
    for column in columns:
        assert_close(column["importance"], expected.importances_mean[int(column["name"])], 0.12)
    assert 0 < columns[0]["spread"] < 0.2
    few = {"max_columns": 1, "repeats": 2, "all_rows": True}
    (alone,) = model.importance(X, y, **few)["columns"]
    use_workers(monkeypatch)
    (shared,) = model.importance(store(tmp_path / "rows.h5", X, y), jobs=2, **few)["columns"]
    assert shared["name"] == alone["name"]
    assert shared["importance"] == pytest.approx(alone["importance"], rel=1e-3)


def test_wide_rows_get_the_commonest_features():
    X, y = documents()
    result = fit(X, y).importance(X, y, max_columns=6, repeats=2)
    assert {column["name"] for column in result["columns"]} == set("012345")
    assert result["n_columns"] == len(np.unique(X.indices))


def test_a_rare_class_is_sampled_and_judged_by_its_probabilities():
    X = blobs(30_000, 3)[0]
    y = X[:, 1] > np.quantile(X[:, 1], 0.998)
    result = fit(X, y, hidden=40).importance(X, y, repeats=2)
    assert (result["metric"], result["n_rows"]) == ("log_loss", 10_000)
    first, second, _ = result["columns"]
    assert first["name"] == "1" and first["importance"] > 5 * second["importance"]


def test_a_tables_columns_are_shuffled_whole_and_named(cli, tmp_path):
    X, y = noisy_rows(400)
    towns = np.array(["Ayr", "Bath", "Cork"])[np.arange(400) % 3]
    rows = zip(range(400), towns, X[:, 2], y + 20 * (towns == "Bath"), strict=True)
    lines = [f"r{at},{town},{size},{price}\n" for at, town, size, price in rows]
    (tmp_path / "t.csv").write_text("name,town,size,price\n" + "".join(lines))
    fit(tmp_path / "t.csv", labels="price", drop=["name"], hidden=30, output=tmp_path / "m.h5")
    result = json.loads(cli("importance", "m.h5", "t.csv", "--json").stdout)
    assert [column["name"] for column in result["columns"]] == ["town", "size"]
    header, first = cli(
        "predict", "m.h5", "t.csv", "--id", "name", "--interval", 0.8
    ).stdout.split()[:2]
    value, low, high = map(float, first.split(",")[1:])
    assert header == "name,prediction,low,high" and low < value < high


def test_intervals_cover_new_rows_in_every_form(tmp_path):
    fit(*noisy_rows(4000), hidden=30, output=tmp_path / "m.h5")
    model, (X, y) = ooc_elm.load_model(tmp_path / "m.h5"), noisy_rows(4000, seed=1)
    bounds = model.predict_interval(X, 0.9)
    assert np.mean((bounds[:, 1] <= y) & (y <= bounds[:, 2])) == pytest.approx(0.9, abs=0.02)
    assert_close(bounds[:, 0], model.predict(X))
    for name in ("p.txt", "p.h5"):
        model.write_predictions(X, tmp_path / name, interval=0.9)
    assert_close(np.loadtxt(tmp_path / "p.txt"), bounds)
    with h5py.File(tmp_path / "p.h5") as file:
        assert_close(file["interval"][()], bounds)


def test_unshifted_probabilities_have_the_true_shares(tmp_path):
    X = blobs(6000, 3)[0]
    y = np.random.default_rng(1).random(6000) < 1 / (1 + np.exp(3 - X[:, 0]))
    model = fit(X, y, class_weight="balanced")
    assert model.predict_proba(X)[:, 1].mean() > 3 * y.mean()
    unshifted = model.predict_proba(X, unshifted=True)
    assert unshifted[:, 1].mean() == pytest.approx(y.mean(), rel=0.1)
    model.write_predictions(X, tmp_path / "p.txt", what="proba", unshifted=True)
    assert_close(np.loadtxt(tmp_path / "p.txt"), unshifted)


def test_answers_that_a_model_cannot_give_are_refused_before_writing(tmp_path):
    X, y = blobs()
    classifier, regressor, out = fit(X, y), fit(X, X[:, 0]), tmp_path / "p.txt"
    for model, options, cause in [
        (classifier, {"interval": 0.9}, "for regression"),
        (classifier, {"unshifted": True}, "--proba"),
        (regressor, {"interval": 0.9999}, "at most"),
    ]:
        with pytest.raises(ooc_elm.OocElmError, match=cause):
            model.write_predictions(X, out, **options)
    assert not out.exists()
    with pytest.raises(ooc_elm.OptionError, match="not for regression"):
        regressor.importance(X, X[:, 0], metric="auc")


def test_the_estimators_margin_is_positive_where_it_predicts_a_rare_class():
    X = blobs(2000, 3)[0]
    y = X[:, 0] > np.quantile(X[:, 0], 0.98)
    estimator = ELMClassifier(hidden=20, kernel="linear", n_jobs=1).fit(X, y)
    assert estimator.predict(X).any()
    assert ((estimator.decision_function(X) > 0) == estimator.predict(X)).all()
