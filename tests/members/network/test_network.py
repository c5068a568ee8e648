"""The network learns ids and interactions, whatever the order of the rows or what goes wrong."""

import numpy as np
import pytest
from scipy import sparse
from support import assert_same_model

import ooc_elm
from ooc_elm.members.network import training
from ooc_elm.objective.losses import Squared

NETWORK = {"method": "network", "width": 32, "depth": 1, "passes": 6, "jobs": 1}


def shops(n_rows, seed=0):
    """A shop number with an effect of its own, a step, an interaction, and noise of 0.3."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(size=500)
    X = np.c_[rng.integers(500, size=n_rows), rng.normal(size=(n_rows, 3))]
    y = effects[X[:, 0].astype(int)] + (X[:, 1] > 0.3) + X[:, 2] * np.sign(X[:, 3])
    return X, y + rng.normal(0, 0.3, n_rows)


ROWS, TEST = shops(70_000), shops(3000, seed=1)


@pytest.fixture(scope="module")
def model():
    return ooc_elm.train(*ROWS, **NETWORK)


def test_ids_steps_and_interactions_are_found(model):
    assert model.evaluate(*TEST)["rmse"] < 0.37


def test_rows_sorted_by_their_target_train_as_well(model):
    order = np.argsort(ROWS[1])
    in_order = ooc_elm.train(ROWS[0][order], ROWS[1][order], **NETWORK)
    assert in_order.evaluate(*TEST)["rmse"] < 1.05 * model.evaluate(*TEST)["rmse"]


def test_an_unseen_id_keeps_the_other_effects(model):
    X = TEST[0] * [0, 1, 1, 1] + [777, 0, 0, 0]
    assert np.corrcoef(model.predict(X), (X[:, 1] > 0.3) + X[:, 2] * np.sign(X[:, 3]))[0, 1] > 0.95


def test_noise_is_not_learned_to_the_last_pass():
    X, y = ROWS[0][:20_000], np.random.default_rng(2).normal(size=20_000)
    model = ooc_elm.train(X, y + X[:, 1] / 3, **NETWORK | {"passes": 200})
    assert model.info()["network"]["passes"] < 10
    assert np.std(model.predict(TEST[0]) - TEST[0][:, 1] / 3) < 0.15


def test_a_diverging_run_starts_again(monkeypatch):
    descend, spoiled = training.Trainer._descend, []

    def spoiling(trainer, course, feed, stop):
        descend(trainer, course, feed, stop)
        if stop > 200 and not spoiled:
            spoiled.append(course)
            course.descent.dense[:] = np.nan

    monkeypatch.setattr(training.Trainer, "_descend", spoiling)
    assert ooc_elm.train(*ROWS, **NETWORK).evaluate(*TEST)["rmse"] < 0.4
    assert spoiled[0].n_restarts == 1


def test_a_run_that_always_diverges_saves_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(training, "RATE", np.nan)
    with pytest.raises(ooc_elm.DataError, match="diverges"):
        ooc_elm.train(*shops(8000), output=tmp_path / "model.h5", **NETWORK)
    assert not (tmp_path / "model.h5").exists()


def test_a_resumed_run_goes_on_and_gives_the_same_model(model, monkeypatch, tmp_path):
    descend, stops = training.Trainer._descend, []

    def dying(trainer, course, feed, stop):
        stops.append(stop)
        if len(stops) == 25:
            raise KeyboardInterrupt
        descend(trainer, course, feed, stop)

    monkeypatch.setattr(training.Trainer, "_descend", dying)
    saving = {"output": tmp_path / "model.h5", "checkpoint_every": 0}
    with pytest.raises(KeyboardInterrupt):
        ooc_elm.train(*ROWS, **NETWORK, **saving)
    resumed = ooc_elm.train(*ROWS, resume=True, **NETWORK | {"jobs": 2}, **saving)
    assert stops[25] == stops[24]
    assert_same_model(resumed, model, TEST[0])


def test_a_few_wild_rows_do_not_hide_progress():
    judge = training.Judge(None, None, None, Squared(), is_regression=True)
    before, after = np.full(10_000, 1.0), np.r_[np.full(9998, 0.99), 500, 500]
    assert judge.gain(before, after) == pytest.approx(99.96)


def test_a_bias_that_learning_left_is_taken_off():
    X, y = ROWS[0][:20_000], np.exp(ROWS[1][:20_000]) - 50
    model = ooc_elm.train(X, y, **NETWORK | {"passes": 0.5})
    assert model.predict(X).mean() == pytest.approx(y.mean(), abs=1e-4 * y.std())


@pytest.mark.parametrize("nodes", [None, True])
def test_on_a_long_table_the_nodes_are_tried_only_on_demand(nodes, monkeypatch):
    monkeypatch.setattr("ooc_elm.members.rules.CELLS_LEAD_ROWS", 20_000)
    options = NETWORK | {"method": None, "passes": 1, "cells": 0, "max_hidden": 100}
    info = ooc_elm.train(ROWS[0][:20_000], ROWS[1][:20_000], nodes=nodes, **options).info()
    assert any(trial.get("method") == "rkelm" for trial in info["search"]) == bool(nodes)


def test_held_out_rows_do_not_flatter_ids_of_a_few_rows():
    rng = np.random.default_rng(0)
    ids = rng.integers(30_000, size=60_000)
    X = sparse.csr_array((np.ones(len(ids)), ids, np.arange(len(ids) + 1)))
    y = rng.normal(size=30_000)[ids] + rng.normal(0, 0.3, len(ids))
    model = ooc_elm.train(X[:45_000], y[:45_000], **NETWORK)
    assert model.evaluate(X[45_000:], y[45_000:])["rmse"] < 1.05 * model.info()["held_out"]["score"]


def test_a_run_that_keeps_diverging_late_ends_with_its_best_network(monkeypatch):
    descend = training.Trainer._descend

    def spoiling(trainer, course, feed, stop):
        descend(trainer, course, feed, stop)
        if stop > 600 and trainer.steers:
            course.descent.dense[:] = np.nan

    monkeypatch.setattr(training.Trainer, "_descend", spoiling)
    assert ooc_elm.train(*ROWS, **NETWORK).evaluate(*TEST)["rmse"] < 0.6


def test_a_repeated_course_that_diverges_is_learned_in_full(monkeypatch):
    descend, spoiled = training.Trainer._descend, []

    def spoiling(trainer, course, feed, stop):
        descend(trainer, course, feed, stop)
        if not (trainer.steers or spoiled) and stop > 600:
            spoiled.append(course)
            course.descent.dense[:] = np.nan

    monkeypatch.setattr(training.Trainer, "_descend", spoiling)
    monkeypatch.setattr("ooc_elm.members.network.fitting._NEAR_END", 2)
    model = ooc_elm.train(*ROWS, **NETWORK)
    assert model.evaluate(*TEST)["rmse"] < 0.4
    assert (
        spoiled[0].descent.n_steps > 600 + 0.99 * model.info()["network"]["passes"] * 70_000 / 256
    )
