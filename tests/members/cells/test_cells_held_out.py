"""Rare classes, wild values, weights of 0, groups and time, as the map and the cells meet them."""

import numpy as np
import pytest
from support import assert_close, fit
from test_cells import block_of, cell_scores, checkers
from test_held_out import rare_rows, subjects, write_grouped

from ooc_elm.members import rules
from ooc_elm.members.cells import planning
from ooc_elm.members.cells.cell import Centres
from ooc_elm.members.maps import learning as map_learning

TRIED = {"cells": 2, "cell_nodes": 60, "map": "scale", "map_steps": 4}
FIXED = TRIED | {"cell_kernel": "laplace", "cell_width": 2, "cell_c": 30}


@pytest.fixture
def batches(monkeypatch):
    """Each batch that the map learns from, as the rows that are fitted and those that judge."""
    seen, gradient = [], map_learning.map_gradient

    def recording(current, rows, targets):
        cut = map_learning.fitted_rows(rows.n_rows)
        seen.append((rows.slice(0, cut), rows.slice(cut, rows.n_rows)))
        return gradient(current, rows, targets)

    monkeypatch.setattr(map_learning, "map_gradient", recording)
    return seen


def cell_trials(model):
    return [trial for trial in model.info()["search"] if trial.get("method") == "cells"]


def test_rare_rows_reach_the_maps_batches_and_the_centres(batches, monkeypatch):
    monkeypatch.setattr(rules, "MAP_BATCH_ROWS", 200)
    monkeypatch.setattr(planning, "SAMPLE_ROWS", 300)
    X, y = rare_rows(12_000, 40, shift=1.5)
    model = fit(X, y, **FIXED | {"cells": 1})
    # At random, a batch would have less than one such row, and so would the centres.
    assert min(fitted.slice(0, 50).y.sum() for fitted, _ in batches) >= 3
    assert np.mean([judges.y.sum() for _, judges in batches]) >= 2
    member = model._state.members["cells"]
    centres = Centres.unpacked(member.centres[0].content())
    assert np.isin(centres.row_hashes, block_of(X[y == 1]).feature_hashes()).sum() >= 20


def test_a_handful_of_rare_rows_choose_no_settings():
    assert not cell_trials(fit(*rare_rows(7000, 12), **TRIED))


def test_groups_stay_on_one_side_of_batches_and_trials(batches, tmp_path):
    path = write_grouped(tmp_path / "g.svm", *subjects(100, copies=12))
    grouped = fit(path, None, **TRIED)
    assert max(len(np.intersect1d(fitted.qid, judges.qid)) for fitted, judges in batches) <= 1
    mixed = fit(path, None, holdout="random", **TRIED)
    best = [max(trial["score"] for trial in cell_trials(model)) for model in (grouped, mixed)]
    assert best[0] < 0.88 and best[1] > 0.95


def test_validation_rows_judge_the_cells_trials():
    X, y, _ = subjects(100, copies=12)
    model = fit(X, y, validation=subjects(600, seed=1)[:2], **TRIED)
    assert 0.6 < max(trial["score"] for trial in cell_trials(model)) < 0.85


def test_the_latest_rows_judge_the_map_and_the_trials(batches):
    X, y = np.random.default_rng(0).normal(size=(1000, 3)), np.arange(1000.0)
    X[:, 0] += y
    model = fit(X, y, holdout="last", **TRIED)
    assert all(fitted.y.max() < judges.y.min() for fitted, judges in batches[-rules.MAP_BATCHES :])
    assert min(trial["score"] for trial in cell_trials(model)) > 50
    assert model.n_rows == 1000 and model.evaluate(X[800:], y[800:])["rmse"] < 50


def test_rows_of_weight_0_get_no_cells_and_shape_none():
    X, y = checkers(1500)
    options, weights = FIXED | {"cells": None}, np.r_[np.ones(1500), np.zeros(30_000)]
    scores = []
    for seed, size in enumerate([1e6, 3]):
        rng = np.random.default_rng(seed)
        junk = size * rng.normal(size=(30_000, 4)), rng.integers(3, size=30_000)
        model = fit(np.r_[X, junk[0]], np.r_[y, junk[1]], weights=weights, **options)
        assert model.info()["n_cells"] == 1
        scores.append(cell_scores(model, X))
    assert_close(*scores, 1e-4)


def test_wild_values_cost_the_map_and_the_cells_little():
    (X, y), (X_test, y_test) = checkers(3000), checkers(3000, seed=1)
    dirty = np.where(np.random.default_rng(0).random(X.shape) < 0.002, -99999, X)
    dirty[5] = 1e30
    models = [fit(rows, y, **FIXED | {"map": "full", "map_steps": 24}) for rows in (X, dirty)]
    clean, got = (np.mean(cell_scores(m, X_test).argmax(axis=1) == y_test) for m in models)
    assert got > clean - 0.03 > 0.8
    assert np.abs(cell_scores(models[1], np.diag([1e30, -99999, 1e9, -1e38]))).max() < 2
