"""Cells against dense formulas, and against themselves when rows come and go in other ways."""

import copy
import logging
import pickle

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, assert_same_model, fit, one_hot, ridge, store

import ooc_elm
from ooc_elm import BudgetError, ModelError, grow, load_model, merge, train
from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.block import Block
from ooc_elm.members.cells import fitting, planning
from ooc_elm.members.cells.cell import Centres
from ooc_elm.passes import buckets
from ooc_elm.runtime.team import Team

CELLS = {"cells": 6, "cell_nodes": 30, "cell_kernel": "laplace", "cell_width": 2, "cell_c": 30}
CELLS |= {"map": "full", "map_steps": 4, "precision": "float64"}


def checkers(n_rows=1200, squares=3, seed=0):
    """Three classes on a board, and two columns of noise."""
    X = np.random.default_rng(seed).uniform(0, squares, (n_rows, 4)).astype(np.float32)
    return X.astype(np.float64), X[:, :2].astype(int).sum(axis=1) % 3


X, Y = checkers()
PROBE = checkers(300, seed=1)[0]
TARGETS = {
    "classification": Y,
    "regression": np.sin(3 * X[:, 0]) * X[:, 1],
    "multilabel": np.c_[Y == 0, X[:, 0] > 2, X[:, 1] < 0.2].astype(int),
}


@pytest.fixture(scope="module")
def models():
    return {task: fit(X, y, task=task, **CELLS) for task, y in TARGETS.items()}


def block_of(rows):
    return Block.concatenate(ArraySource(rows).blocks())


def cell_scores(model, rows):
    return model._state.members["cells"].scores(block_of(rows), Team())


@pytest.mark.parametrize("kernel", ["laplace", "rbf"])
def test_each_cell_is_weighted_ridge_on_its_own_rows(kernel):
    rows, y = checkers(7000)  # enough for a hold-out, whose rows are learned last
    weights = np.resize([1, 0.5, 0, 3], len(y))
    model = fit(rows, y, weights=weights, **CELLS | {"cell_kernel": kernel})
    member = model._state.members["cells"]
    known, asked = (member.input_map.points(block_of(r)).astype(float) for r in (rows, PROBE))
    anchors, expected = member.router.anchors, np.zeros((len(PROBE), 3))
    homes = [np.linalg.norm(p[:, None] - anchors, axis=2).argmin(axis=1) for p in (known, asked)]
    for cell, anchor in enumerate(anchors):
        centres = Centres.unpacked(member.centres[cell].content())
        H, probed = (
            np.exp(
                -((centres.rate * np.linalg.norm(p[:, None] - anchor - centres.points, axis=2))
                ** (1 if kernel == "laplace" else 2))
            )
            for p in (known[homes[0] == cell], asked[homes[1] == cell])
        )  # fmt: skip
        beta, constant = ridge(H, one_hot(y)[homes[0] == cell], 30, weights[homes[0] == cell])
        expected[homes[1] == cell] = probed @ beta + constant
    assert_close(cell_scores(model, PROBE), expected, 1e-4)
    info = model.info()
    assert (info["n_cells"], info["n_nodes"]) == (6, 6 * 30 + model.n_hidden)
    assert sum(info["members"].values()) == pytest.approx(1)


@settings(max_examples=8, deadline=None)
@given(
    task=st.sampled_from(list(TARGETS)),
    cuts=st.lists(st.integers(1, len(X) - 1), min_size=1, max_size=3, unique=True),
    by_class=st.booleans(),
)
def test_chunks_and_merged_shards_equal_the_batch_and_forgetting_undoes(
    models, task, cuts, by_class
):
    whole, y = models[task], TARGETS[task]
    order = np.argsort(Y, kind="stable") if by_class else np.arange(len(X))
    parts = np.split(order, sorted(cuts))
    shards = [fit(X[rows], y[rows], like=whole) for rows in parts]
    chunked = copy.deepcopy(shards[0])
    for rows in parts[1:]:
        chunked.update(X[rows], y[rows])
    for model in (chunked, merge(shards)):
        assert_same_model(model, whole, PROBE)
        assert_close(cell_scores(model, PROBE), cell_scores(whole, PROBE))
    rest = order[len(parts[0]) :]
    assert_same_model(chunked.forget(X[rest], y[rest]), shards[0], PROBE)


def test_a_change_touches_only_the_cells_of_its_rows(models):
    model = copy.deepcopy(models["classification"])
    before = model._state.members["cells"].sums
    after = model.update(X[:1], [7])._state.members["cells"].sums
    assert sum(a is not b for a, b in zip(before, after, strict=True)) == 1
    assert_same_model(model.forget(X[:1], [7]), models["classification"], PROBE)


def test_rows_that_were_never_learned_cannot_leave(models):
    model = copy.deepcopy(models["regression"])
    with pytest.raises(ModelError, match="never learned"):
        model.forget(np.repeat(PROBE[:1], 400, axis=0), np.zeros(400))
    assert_same_model(model, models["regression"], PROBE, 0)


def test_all_that_a_model_offers_works_with_cells(models, tmp_path):
    model = models["classification"]
    model.save(tmp_path / "full.h5")
    model.save(tmp_path / "slim.h5", slim=True)
    full, slim = (load_model(tmp_path / name) for name in ("full.h5", "slim.h5"))
    for other in (
        full,
        slim,
        pickle.loads(pickle.dumps(full)),
        train(X, Y, **model.info()["settings"]),
    ):
        assert_same_model(other, model, PROBE, 1e-12)
    assert_close(model.decision_function(PROBE[:1]), model.decision_function(PROBE)[:1], 1e-9)
    assert_close(model.predict_proba(PROBE).sum(axis=1), np.ones(len(PROBE)))
    assert model.transform(PROBE).shape == (len(PROBE), model.n_hidden)
    assert_close(cell_scores(grow(full, X, Y, hidden=20), PROBE), cell_scores(model, PROBE), 0)
    direct = fit(X, Y, **CELLS | {"cell_c": 3})
    assert_close(cell_scores(full.solve(model.C / 10), PROBE), cell_scores(direct, PROBE))
    with pytest.raises(ModelError, match="slim"):
        slim.update(X, Y)
    with pytest.raises(ModelError, match="differ in"):
        merge([model, fit(X, Y, **CELLS | {"cell_width": 1})])


def test_odd_cells_and_far_rows_get_sound_answers(models):
    y = TARGETS["regression"]
    corner = np.flatnonzero(X[:, :2].max(axis=1) < 0.5)[:3]
    far = np.r_[PROBE, 1e6 * PROBE, -1e30 * PROBE]
    for model in (fit(X[corner], y[corner], like=models["regression"]), models["regression"]):
        assert np.abs(cell_scores(model, far)).max() < 2 * np.abs(y).max()
    tiny = fit(X[:5], Y[:5], **CELLS | {"cells": 50})
    assert (cell_scores(tiny, X[:5]).argmax(axis=1) == np.searchsorted(tiny.classes, Y[:5])).all()
    alike = fit(np.ones((40, 3)), np.arange(40) % 4 == 0, **CELLS)
    assert_close(cell_scores(alike, PROBE[:, :3]), np.tile([0.75, 0.25], (len(PROBE), 1)))


def test_the_budget_and_the_cores_do_not_change_the_model(models, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "_RESIDENT_SHARE", 0)
    monkeypatch.setattr(buckets, "_MOST_RUN_BYTES", 5000)
    monkeypatch.setattr(buckets, "_TILE_ROWS", 1)
    spilled = fit(X, Y, **CELLS, jobs=3, tmp_dir=tmp_path)
    assert spilled._state.members["cells"].sums.resident_bytes == 0
    assert_same_model(spilled, models["classification"], PROBE, 1e-8)
    assert_same_model(
        spilled.update(X, Y, again=True).forget(X, Y), models["classification"], PROBE
    )
    assert not list(tmp_path.iterdir())
    with pytest.raises(BudgetError, match="--mem"):
        fit(X, Y, **CELLS | {"cell_nodes": 1200}, mem="50M")


def test_cells_run_on_a_cluster(models, tmp_path):
    from loky import ProcessPoolExecutor

    with ProcessPoolExecutor(1) as pool:
        model = fit(store(tmp_path / "rows.h5", X, Y), **CELLS, cluster=pool)
        assert model.evaluate(tmp_path / "rows.h5", cluster=pool) == model.evaluate(X, Y)
    assert_close(cell_scores(model, PROBE), cell_scores(fit(tmp_path / "rows.h5", **CELLS), PROBE))


def test_a_stopped_run_goes_on_from_the_cells_that_were_done(models, tmp_path, monkeypatch, caplog):
    fitted, fit_cell = [], fitting.fit_cell

    def stopping(work, first, cell):
        fitted.append(cell)
        if fitted == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return fit_cell(work, first, cell)

    monkeypatch.setattr(fitting, "fit_cell", stopping)
    options = CELLS | {"output": tmp_path / "model.h5", "checkpoint_every": 0}
    with pytest.raises(KeyboardInterrupt):
        fit(X, Y, **options)
    with caplog.at_level(logging.INFO, "ooc_elm"):
        fit(X, Y, **options, resume=True)
    assert fitted == [0, 1, 2, 3, 3, 4, 5] and "after 3 cells" in caplog.text
    assert_same_model(load_model(tmp_path / "model.h5"), models["classification"], PROBE, 1e-9)
    assert [path.name for path in tmp_path.iterdir()] == ["model.h5"]


def test_a_damaged_cell_is_found_when_it_is_read(models, tmp_path):
    path = tmp_path / "model.h5"
    models["classification"].save(path)
    with h5py.File(path, "r+") as file:
        file["state/members/cells/solutions/bundles"][200] ^= 1
    with pytest.raises(ModelError, match="checksum"):
        load_model(path).predict(X)


def test_auto_finds_fine_structure_and_its_flags_repeat_the_model():
    (rows, y), test = checkers(12_000, squares=12), checkers(2000, squares=12, seed=1)
    model = ooc_elm.train(
        rows, y, network=False, max_hidden=50, cell_nodes=150, map_steps=40, jobs=1
    )
    info = model.info()
    assert (
        info["members"]["cells"] > 0.9 and info["n_cells"] > 2 and info["settings"]["map"] != "none"
    )
    accuracy = model.evaluate(*test)["accuracy"]
    assert accuracy > 0.8 and abs(accuracy - info["held_out"]["score"]) < 0.04
    again = ooc_elm.train(rows, y, **info["settings"], jobs=2)
    assert not again.info()["search"]
    assert_same_model(again, model, test[0])
