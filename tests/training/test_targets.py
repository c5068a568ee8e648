"""Several targets, wild ones, floors, exposure and weights, as least squares learns them."""

import pickle

import numpy as np
import pytest
from support import assert_close, blobs, fit, ridge_scores

from ooc_elm import DataError, OnlineELM, OptionError, load_model, merge, train

RNG = np.random.default_rng(0)
X = blobs(3000, 3)[0]
Y = np.column_stack([X[:, 0] + X[:, 1], 1000 * np.sin(X[:, 2]) + 5000, X[:, 0] ** 2])
NODES = {"method": "rkelm", "hidden": 150, "C": 100.0, "gamma": 0.1}
MEMBERS = {
    "nodes": NODES,
    "kelm": {"method": "kelm", "C": 100.0, "gamma": 0.1},
    "cells": {"cells": 2, "cell_nodes": 100, "map_steps": 4, "nodes": False, "direct": False},
    "auto": {"max_hidden": 150},
}


def r2(predicted, actual):
    return 1 - ((predicted - actual) ** 2).mean(axis=0) / actual.var(axis=0)


def with_gaps(y):
    """The first target is missing at random, and the second mostly where the third is small."""
    chances = np.column_stack([0.4 + 0 * y[:, 0], 0.1 + 0.5 * (y[:, 2] < 0.5), 0 * y[:, 0]])
    return np.where(np.random.default_rng(1).random(y.shape) < chances, np.nan, y)


def test_several_targets_give_each_ones_own_model_and_metrics():
    model = fit(X, Y, **NODES)
    result = model.evaluate(X, Y)
    for column, name in enumerate("012"):
        own = fit(X, Y[:, column], **NODES)
        assert_close(model.decision_function(X)[:, column], own.decision_function(X), 1e-4)
        assert result["targets"][name]["rmse"] == pytest.approx(
            own.evaluate(X, Y[:, column])["rmse"]
        )
    assert result["r2"] == pytest.approx(r2(model.predict(X), Y).mean())
    with pytest.raises(DataError, match="has 0, 1 to predict, and the model has 0, 1, 2"):
        model.evaluate(X, Y[:, :2])


@pytest.mark.parametrize("member", MEMBERS)
def test_missing_targets_do_not_pull_the_predictions_to_the_mean(member):
    rows = slice(1200 if member == "kelm" else 2500)
    model = train(X[rows], with_gaps(Y[rows]), jobs=1, **MEMBERS[member])
    assert (r2(model.predict(X[2500:]), Y[2500:]) > 0.88).all()


@pytest.mark.slow
def test_every_member_races_for_several_targets_on_a_long_file():
    rows = blobs(40_000, 3)[0]
    y = np.column_stack([rows[:, 0], np.sin(rows[:, 1])]) + RNG.normal(size=(len(rows), 2)) / 10
    model = train(rows, y, passes=2, cells=2, cell_nodes=50, map_steps=4, max_hidden=1000)
    assert model.info()["held_out"]["r2"] > 0.9


def test_several_targets_update_forget_and_merge_exactly(tmp_path):
    y, first, second = with_gaps(Y), slice(2000), slice(2000, None)
    start = fit(X[first], y[first], output=tmp_path / "model.h5", **NODES)
    whole = fit(X, y, like=start).predict(X)
    assert_close(merge([start, fit(X[second], y[second], like=start)]).predict(X), whole, 1e-3)
    model = load_model(tmp_path / "model.h5").update(X[second], y[second])
    assert_close(model.predict(X), whole, 1e-3)
    assert_close(model.forget(X[second], y[second]).predict(X), start.predict(X), 1e-3)


def test_online_learning_takes_several_targets_and_an_exposure():
    exposure, online = RNG.uniform(0.5, 2, len(X)), OnlineELM(**NODES)
    y = with_gaps(Y * exposure[:, None])
    for rows in np.split(np.arange(len(X)), [40, 90, 100, 400]):
        online.partial_fit(X[rows], y[rows], exposure=exposure[rows]).predict(X[:1])
        online = pickle.loads(pickle.dumps(online))
    assert online.frozen and (r2(online.predict(X), Y) > 0.88).all()
    with pytest.raises(DataError, match="differs from the earlier rows"):
        OnlineELM().partial_fit(X[:5], Y[:5]).partial_fit(X[:5], Y[:5, 0])


def test_each_target_has_its_interval_and_its_columns(tmp_path):
    y = Y + RNG.normal(size=Y.shape) * [1, 100, 1]
    model = fit(X, y, **NODES)
    value, low, high = model.predict_interval(X, 0.8).transpose(2, 0, 1)
    assert_close(value, model.predict(X))
    assert_close(((low <= y) & (y <= high)).mean(axis=0), np.full(3, 0.8), 0.04)
    model.write_predictions(X[:2], tmp_path / "out.txt", interval=0.8)
    assert (tmp_path / "out.txt").read_text().startswith("0,0_low,0_high,1,")


@pytest.mark.parametrize(
    "wild", [{5: 99999, 900: 99999}, {5: -1e9, 6: 4e6, 7: 7e7}, dict.fromkeys(range(300), -999)]
)
def test_wild_targets_count_as_missing_unless_a_loss_is_named(wild):
    y = Y[:, 0].copy()
    y[list(wild)] = list(wild.values())
    model = fit(X, y, **NODES)
    assert r2(model.predict(X), Y[:, 0]) > 0.99 and model.info()["held_out"]["r2"] > 0.99
    assert f"the target {min(wild.values()):g}" in model.info()["warnings"][0]
    assert r2(fit(X, y, loss="squared", **NODES).predict(X), Y[:, 0]) < 0


@pytest.mark.parametrize(
    "y",
    [
        np.exp(2 * X[:, 0]),
        np.where(X[:, 0] > 2, 1000.0, X[:, 1] > 0),
        np.where(X[:, 0] > np.sort(X[:, 0])[-4], 1e4 + X[:, 1], 0),
    ],
    ids=["a heavy tail", "a second cluster", "nothing but a few amounts"],
)
def test_other_large_targets_are_learned(y):
    model = fit(X, y, task="regression", **NODES)
    assert model.decision_function(X).sum() == pytest.approx(y.sum())


def test_a_target_that_was_never_negative_is_not_predicted_so_until_it_is():
    y = np.maximum(X[:, 0], 0)
    model = fit(X, y)
    assert model.decision_function(X).min() < 0 == model.predict(X).min()
    assert model.predict_interval(X).min() == 0
    assert model.update(X[:2], [-0.5, 1]).predict(X).min() < 0
    assert model.forget(X[:2], [-0.5, 1]).predict(X).min() == 0


def test_an_exposure_multiplies_the_prediction_and_its_error():
    exposure = RNG.uniform(0.1, 3, len(X))
    y = exposure * Y[:, 0] + RNG.normal(size=len(X))
    model = fit(X, y, exposure=exposure, test=(X, y, None, exposure))
    rates = ridge_scores(model, X, (y / exposure)[:, None], X, exposure**2)[:, 0]
    assert_close(model.predict(X), rates)
    assert_close(model.predict(X, exposure=exposure), rates * exposure)
    assert model.info()["test"]["rmse"] == pytest.approx(
        np.mean((rates * exposure - y) ** 2) ** 0.5
    )
    with pytest.raises(DataError, match="has no exposure"):
        model.update(X, y)
    with pytest.raises(DataError, match="trained without one"):
        fit(X, y).predict(X, exposure=exposure)


@pytest.mark.parametrize("y", [Y[:, 0], X[:, 0] > 0], ids=["values", "classes"])
def test_a_weight_counts_as_copies_wherever_rows_are_scored(y):
    weights = RNG.integers(3, size=len(X))
    model, copies = fit(X, y, test=(X, y, weights)), np.repeat(np.arange(len(X)), weights)
    metric = model.info()["held_out"]["metric"]
    expected = pytest.approx(model.evaluate(X[copies], y[copies])[metric])
    assert model.evaluate(X, y, weights=weights)[metric] == expected
    assert model.importance(X, y, weights=weights, repeats=2)["score"] == expected
    assert model.info()["test"][metric] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantile": [0.5, 1]}, "--quantile is 1. Give a number between 0 and 1"),
        ({"quantile": 0.5, "loss": "poisson"}, "--quantile is for --loss quantile"),
        ({"tweedie_power": 3}, "between 1 and 2"),
        ({"loss": "poisson", "method": "fsvd"}, "--method fsvd cannot learn the poisson loss"),
        ({"loss": "gamma", "updatable": True}, "no member that can learn the gamma loss"),
        ({"loss": "poisson", "task": "classification"}, "is for regression"),
        ({"metric": "pinball"}, "not for the squared loss"),
    ],
)
def test_contradictions_are_refused(options, message):
    with pytest.raises(OptionError, match=message):
        train(X, Y[:, 2] + 1, **options)
