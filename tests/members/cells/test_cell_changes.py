"""Fading, refitting and erasing in a model with cells, against dense ridge in each cell."""

import copy
from functools import cache

import h5py
import numpy as np
import pytest
from support import assert_close, assert_same_model, blobs, fit, one_hot, ridge, ridge_scores

from ooc_elm import load_model, merge
from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.block import Block
from ooc_elm.members.cells.cell import Centres

CELLS = {"cells": 4, "cell_nodes": 25, "cell_kernel": "laplace", "cell_width": 2, "cell_c": 10}
CELLS |= {"map": "full", "map_steps": 3, "precision": "float64", "scale": "standard"}
LINKS = {"direct": True, "direct_scale": "none", "direct_c": 1, "direct_passes": 100}


def curved(n_rows, seed):
    """Each member has a part of the classes' borders that suits it."""
    rows = blobs(n_rows, 8, seed=seed)[0]
    return rows, np.digitize(rows[:, 2:].sum(axis=1) + 4 * np.sin(rows[:, 0]), [-2, 2])


X, Y = curved(700, 0)
PROBE = curved(100, 1)[0]
# The first rows lack the last class.
EARLY = np.flatnonzero(Y[:500] < 2)
LATE = np.setdiff1d(np.arange(700), EARLY)


@cache
def _start(has_links):
    return fit(X[EARLY], Y[EARLY], **CELLS, **LINKS if has_links else {})


def start(has_links=False):
    return copy.deepcopy(_start(has_links))


def block_of(rows):
    return Block.concatenate(ArraySource(rows).blocks())


def ridge_in_each_cell(cells, rows, codes, weights):
    known, asked = (cells.input_map.points(block_of(r)).astype(float) for r in (rows, PROBE))
    anchors, scores = cells.router.anchors, np.zeros((len(PROBE), codes.shape[1]))
    homes = [np.linalg.norm(p[:, None] - anchors, axis=2).argmin(axis=1) for p in (known, asked)]
    for cell, anchor in enumerate(anchors):
        centres = Centres.unpacked(cells.centres[cell].content())
        inside, probed = (home == cell for home in homes)
        H, H_probed = (
            np.exp(-centres.rate * np.linalg.norm(p[:, None] - anchor - centres.points, axis=2))
            for p in (known[inside], asked[probed])
        )
        beta, constant = ridge(H, codes[inside], CELLS["cell_c"], weights[inside])
        scores[probed] = H_probed @ beta + constant
    return scores


def assert_is_trained_on(model, rows, y, weights=None):
    codes, weights = one_hot(y), np.ones(len(y)) if weights is None else weights
    slopes, intercept = ridge(rows, codes, LINKS["direct_c"], weights)
    scores = {
        "nodes": ridge_scores(model, rows, codes, PROBE, weights),
        "cells": ridge_in_each_cell(model._state.members["cells"], rows, codes, weights),
        "linear": PROBE @ slopes + intercept,
    }
    shares = model.info()["members"]
    assert shares["cells"] > 0.1 and sum(shares.values()) == pytest.approx(1)
    expected = sum(share * scores[name] for name, share in shares.items())
    assert_close(model.decision_function(PROBE), expected, 1e-4)


@pytest.mark.parametrize("has_links", [False, True])
def test_update_forget_merge_and_like_equal_training(has_links):
    model, early = start(has_links), (X[EARLY], Y[EARLY])
    with_all, with_early = ({"refit": rows} if has_links else {} for rows in ((X, Y), early))
    shard = fit(X[LATE], Y[LATE], like=model)
    assert_is_trained_on(shard, X[LATE], Y[LATE])
    assert_is_trained_on(merge([model, shard], **with_all), X, Y)
    assert_is_trained_on(model.update(X[LATE], Y[LATE], **with_all), X, Y)
    assert_is_trained_on(model.forget(X[LATE], Y[LATE], **with_early), *early)
    assert model.info()["members"] == _start(has_links).info()["members"]


@pytest.mark.parametrize("half_life", [20, 300])
def test_a_half_life_fades_every_cell_until_a_refit(half_life, tmp_path):
    model = start()
    for rows in np.split(LATE, [100, len(LATE) - 1]):  # the last row leaves three cells untouched
        model.update(X[rows], Y[rows], half_life=half_life).save(tmp_path / "model.h5")
        model = load_model(tmp_path / "model.h5")
    order, ages = np.r_[EARLY, LATE], np.minimum(np.arange(700)[::-1], len(LATE))
    assert_is_trained_on(model, X[order], Y[order], 0.5 ** (ages / half_life))
    assert_is_trained_on(merge([model], refit=(X, Y)), X, Y)


def test_cells_whose_rows_have_faded_to_nothing_still_answer():
    model = start().update(np.repeat(X[:1], 3000, axis=0), [1] * 3000, half_life=1)
    assert np.abs(model.decision_function(PROBE).sum(axis=1) - 1).max() < 1e-6


def learned_arrays(model, path):
    """Every array of the file but the header and the fingerprints of batches."""
    model.save(path)
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return {
            name: file[name][()]
            for name in names
            if hasattr(file[name], "dtype") and name != "header" and "history" not in name
        }


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize(
    "options", [CELLS, {"method": "rkelm", "map": "full", "map_steps": 3, "gamma": 0.1}]
)
def test_refit_erases_rows_from_the_centres_the_anchors_and_the_map(options, later, tmp_path):
    model, path = fit(X, Y, **options), tmp_path / "model.h5"
    hashes = block_of(X).feature_hashes()
    is_centre = np.isin(hashes, model._state.stored_rows())
    assert is_centre.sum() == model.info()["n_stored_rows"]
    # A row that is no centre has still moved the anchors and the map.
    gone = np.flatnonzero(is_centre)[:5] if later else np.flatnonzero(~is_centre)[:5]
    rest = np.delete(X, gone, axis=0), np.delete(Y, gone)
    if later:
        model = merge([model.forget(X[gone], Y[gone])], refit=rest)
    else:
        model.forget(X[gone], Y[gone], refit=rest)
    found = learned_arrays(model, path)
    assert not any(row_hash.tobytes() in path.read_bytes() for row_hash in hashes[gone])
    never_had_them = fit(*rest, **options)
    expected = learned_arrays(never_had_them, path)
    assert found.keys() == expected.keys()
    for name, array in found.items():
        if array.dtype.kind == "f":  # a sum's last digits follow its operands' place in memory
            np.testing.assert_allclose(array, expected[name], rtol=1e-6, atol=1e-9, err_msg=name)
        else:
            np.testing.assert_array_equal(array, expected[name], err_msg=name)
    assert_same_model(model, never_had_them, PROBE)
