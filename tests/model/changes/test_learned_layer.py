"""A network's head changes exactly, and its hidden layer changes only with a refit."""

import copy
from functools import cache

import numpy as np
import pytest
from support import assert_same_model

from ooc_elm import ModelError, OptionError, merge, train

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (2400, 3))
LEVELS = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2]
COUNTS = RNG.poisson(np.exp(LEVELS))
CASES = {
    "classes": (np.digitize(LEVELS, [-0.4, 0.4]), {}),
    "label sets": (np.c_[LEVELS > 0, X[:, 1] > 0.3] * 1, {"task": "multilabel"}),
    "two targets": (np.c_[LEVELS, 9 * X[:, 1]], {}),
    "counts": (COUNTS, {"loss": "poisson"}),
    "quantile": (LEVELS + RNG.normal(size=2400), {"quantile": [0.8]}),
    "values": (LEVELS, {}),
}
FIRST, SECOND, THIRD, REST = slice(1200), slice(1200, 1800), slice(1800, None), slice(1200, None)


@cache
def _start(case):
    y, options = CASES[case]
    return train(X[FIRST], y[FIRST], method="network", passes=8, jobs=1, **options)


def start(case):
    return copy.deepcopy(_start(case)), CASES[case][0]


@pytest.mark.parametrize("case", CASES)
def test_updating_merging_and_forgetting_an_update_are_exact(case):
    model, y = start(case)
    whole = train(X, y, like=model, jobs=1)
    shards = [train(X[rows], y[rows], like=model, jobs=1) for rows in (SECOND, THIRD)]
    assert_same_model(merge([model, *shards]), whole, X)
    assert_same_model(model.update(X[SECOND], y[SECOND]).update(X[THIRD], y[THIRD]), whole, X)
    model.forget(X[SECOND], y[SECOND]).forget(X[THIRD], y[THIRD])
    assert_same_model(model, _start(case), X)


def test_one_row_can_be_learned_and_forgotten():
    model, y = start("classes")
    assert_same_model(model.update(X[-1:], y[-1:]).forget(X[-1:], y[-1:]), _start("classes"), X)


def test_an_update_teaches_the_head_a_new_class():
    model, y = start("classes")
    y = np.where(X[:, 0] > 0.6, 7, y)
    many = np.tile(np.arange(1200, 2400), 3)
    assert model.update(X[many], y[many]).evaluate(X, y)["recall"][3] > 0.6


@pytest.mark.parametrize("case", ["classes", "counts"])
def test_rows_that_shaped_the_layer_leave_only_by_a_refit_and_then_leave_no_trace(case):
    model, y = start(case)
    with pytest.raises(ModelError, match=r"shaped.*--refit"):
        model.forget(X[:50], y[:50])
    rest = X[50:1200], y[50:1200]
    fresh = train(*rest, method="network", passes=8, jobs=1, **CASES[case][1])
    assert_same_model(model.forget(X[:50], y[:50], refit=rest), fresh, X)


def test_a_refit_lets_the_layer_learn_later_rows_which_then_cannot_simply_leave():
    model, y = start("values")
    model.update(X[REST], y[REST], refit=(X, y))
    assert_same_model(model, train(X, y, method="network", passes=8, jobs=1), X)
    with pytest.raises(ModelError, match="--refit"):
        model.forget(X[REST], y[REST])


def test_a_weight_that_would_leave_only_rounding_cannot_simply_be_forgotten():
    (model, y), weights = start("values"), np.r_[1e20, np.ones(599)]
    model.update(X[THIRD], y[THIRD], weights=weights)
    with pytest.raises(ModelError, match="--refit"):
        model.forget(X[THIRD], y[THIRD], weights=weights)


def test_updatable_leaves_the_network_out():
    rows = np.random.default_rng(1).uniform(-1, 1, (30_000, 3))
    y = np.sign(rows[:, 0]) * rows[:, 1]
    model = train(rows, y, updatable=True, cells=0, max_hidden=50, jobs=1)
    assert model.info()["network"] is None and model.forget(rows[:9], y[:9]).n_rows == 29_991
    with pytest.raises(OptionError, match="--updatable rules out"):
        train(rows, y, updatable=True, method="network")
