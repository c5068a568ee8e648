"""The learned map's gradient, the distance kernels and the router, against plain NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, assert_same_model, blobs, fit, one_hot, ridge, ridge_scores

from ooc_elm import grow, load_model
from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.block import Block
from ooc_elm.hidden import _distances
from ooc_elm.hidden.router import Router, nearest
from ooc_elm.hidden.scaling import FeatureStatistics
from ooc_elm.members import rules
from ooc_elm.members.maps.learning import MapParameters, map_gradient
from ooc_elm.objective.targets import Targets


def distances(a, b):
    return np.linalg.norm(a[:, None].astype(float) - b, axis=2)


@settings(max_examples=25, deadline=None)
@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 40), st.booleans())
def test_kernels_and_nearest_anchors_are_those_of_plain_distances(n, m, dims, is_laplace):
    rng = np.random.default_rng([n, m, dims])
    points, centres = (rng.standard_normal((k, dims)).astype(np.float32) for k in (n, m))
    out, last = np.empty((n, m)), np.empty((1, m))
    _distances.kernel(points, centres, 0.3, is_laplace, out)
    _distances.kernel(points[-1:], centres, 0.3, is_laplace, last)
    assert_close(out, np.exp(-((0.3 * distances(points, centres)) ** (2 - is_laplace))))
    assert (last == out[-1]).all()
    assert (nearest(points, centres) == distances(points, centres).argmin(axis=1)).all()


@pytest.mark.parametrize("n_cells", [1, 40, 600])
def test_the_router_makes_the_cells_asked_for_and_none_is_empty(n_cells):
    points = np.random.default_rng(0).standard_normal((20_000, 3)).astype(np.float32)
    router = Router.fit(points, n_cells)
    sizes = np.bincount(router.cells(points), minlength=n_cells)
    assert router.n_cells == n_cells and sizes.min() > 0 and sizes.max() < 6 * sizes.mean()


def unseen_error(points, y, weights):
    n_fitted, n_centres = len(y) - len(y) // 4, len(y) // 3
    width = rules.MAP_WIDTH * np.sqrt(points.var(axis=0).sum())
    H, fitted = np.exp(-distances(points, points[:n_centres]) / width), slice(n_fitted)
    beta, constant = ridge(H[fitted], y[fitted, None], 1 / rules.MAP_PENALTY, weights[fitted])
    return weights[n_fitted:] @ ((H @ beta + constant)[:, 0] - y)[n_fitted:] ** 2 / 2


@settings(max_examples=6, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([3, 80]))
def test_the_gradient_equals_finite_differences(seed, n_categories):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.standard_normal((90, 3)), np.eye(n_categories)[np.arange(90) % n_categories]]
    y, weights = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 3], rng.uniform(0.5, 2, 90)
    rows = Block.concatenate(ArraySource(X, y, weights=weights).blocks())
    start = MapParameters.initial(FeatureStatistics(rows).scaling("standard"), rows, rng)
    noise = {k: 0.1 * rng.standard_normal(getattr(start, k).shape) for k in rules.MAP_RATES}
    start = replace(start, kind="full", **{k: getattr(start, k) + v for k, v in noise.items()})

    def error(**moved):
        current = replace(start, **moved).input_map()
        return unseen_error(current.points_of(current.terms(rows)), y, weights / weights.mean())

    value, parts = map_gradient(start.input_map(), rows, Targets("regression"))
    assert value == pytest.approx(error(), rel=1e-3)
    for name, gradient in start.gradients(start.input_map(), *parts).items():
        at, step = getattr(start, name), 1e-5 * noise[name]
        slope = (error(**{name: at + step}) - error(**{name: at - step})) / 2
        tolerance = 1e-3 * np.linalg.norm(gradient) * np.linalg.norm(step)
        assert (gradient * step).sum() == pytest.approx(slope, abs=tolerance), name


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-9), ("float32", 1e-3)])
def test_the_laplace_kernel_serves_plain_rkelm(precision, tolerance):
    X, y = blobs()
    options = {"method": "rkelm", "kernel": "laplace", "gamma": 0.2, "scale": "none"}
    model = fit(X, y, centres=X[:12], precision=precision, **options)
    assert_close(model.transform(X), np.exp(-0.2 * distances(X, X[:12])), tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["scale", "full"])
def test_a_map_lets_plain_rkelm_see_past_useless_columns(kind, tmp_path):
    X = np.random.default_rng(0).standard_normal((1500, 20))
    y, known, new = (np.hypot(X[:, 0], X[:, 1]) > 1.2).astype(int), slice(900), slice(900, None)
    options = {"method": "rkelm", "hidden": 60, "kernel": "laplace", "C": 100}
    mapped = fit(X[known], y[known], map=kind, map_steps=40, output=tmp_path / "m.h5", **options)
    plain, scores = fit(X[known], y[known], **options), []
    scores = [model.evaluate(X[new], y[new])["accuracy"] for model in (mapped, plain)]
    assert scores[0] > max(0.9, scores[1] + 0.15) and mapped.info()["n_cells"] == 0
    assert_same_model(fit(X[known], y[known], **mapped.info()["settings"]), mapped, X)
    grown = grow(load_model(tmp_path / "m.h5").update(X[new], y[new]), X, y, hidden=70)
    assert_close(grown.decision_function(X), ridge_scores(grown, X, one_hot(y), X))
