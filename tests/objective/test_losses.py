"""Each loss against scikit-learn's metric, and its derivatives against finite differences."""

from functools import partial

import numpy as np
import pytest
from support import assert_close

from ooc_elm.objective.losses import Logistic, Pinball, Softmax, Squared, Tweedie

RNG = np.random.default_rng(0)
RAW, WEIGHTS = RNG.normal(size=(200, 3)), RNG.random(200)
COUNTS = RNG.poisson(2, RAW.shape).astype(float)
CASES = {
    "squared": (Squared(), COUNTS),
    "poisson": (Tweedie(1.0), COUNTS),
    "tweedie": (Tweedie(1.3), COUNTS),
    "gamma": (Tweedie(2.0), COUNTS + 0.5),
    "quantile": (Pinball((0.8,)), COUNTS),
    "softmax": (Softmax(), np.eye(3)[COUNTS.argmax(axis=1)]),
    "logistic": (Logistic(), (COUNTS > 1).astype(float)),
}
AMOUNTS = list(CASES)[:5]


@pytest.mark.parametrize("name", AMOUNTS)
def test_values_are_scikit_learns(name):
    metrics, (loss, y) = pytest.importorskip("sklearn.metrics"), CASES[name]
    reference = partial(metrics.mean_tweedie_deviance, power=2 - loss.degree)
    if name == "quantile":
        reference = partial(metrics.mean_pinball_loss, alpha=0.8)
    scores, y = loss.mean(RAW)[:, :1], y[:, :1]
    assert loss.value(scores, y).mean() == pytest.approx(reference(y[:, 0], scores[:, 0]))


@pytest.mark.parametrize("name", CASES)
def test_derivatives_are_those_of_the_value(name):
    loss, y = CASES[name]
    nudge = 1e-6 * np.eye(3)[1]

    def slope(function):
        return (function(RAW + nudge) - function(RAW - nudge)) / 2e-6

    by_value = slope(lambda raw: loss.value(loss.mean(raw), y).sum(axis=1))
    assert_close(loss.gradient(RAW, y)[:, 1], by_value, 1e-5)
    if (curvature := loss.curvature(RAW, y)) is not None:
        assert_close(curvature[:, 1], slope(lambda raw: loss.gradient(raw, y)[:, 1]), 1e-5)


@pytest.mark.parametrize("name", AMOUNTS)
def test_the_constant_is_the_best_and_the_degree_is_right(name):
    loss, y = CASES[name]
    constant = loss.constant(y, WEIGHTS)
    least = WEIGHTS @ loss.value(constant, y)
    assert all((least <= WEIGHTS @ loss.value(constant * c, y)).all() for c in (0.9, 1.1))
    assert_close(WEIGHTS @ loss.value(3 * constant, 3 * y), 3**loss.degree * least)
