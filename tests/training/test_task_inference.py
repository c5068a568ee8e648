"""Whole numbers that measure something are regression, and those that name something are not."""

import numpy as np
import pytest
from support import fit

from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.training.inference import infer_task

RNG, N = np.random.default_rng(0), 60_000
ZIPF = 1 / np.arange(1, 301) / np.sum(1 / np.arange(1, 301))
MEASURED = {
    "heights": RNG.normal(2900, 280, N),
    "even heights": RNG.integers(1859, 3818, N),
    "ages": RNG.normal(40, 12, N).clip(0),
    "years": 2011 - RNG.exponential(12, N).clip(0, 89),
    "visits": RNG.negative_binomial(1, 0.1, N),
    "degrees": RNG.integers(-15, 35, N),
    "bearings": np.degrees(RNG.vonmises(1, 0.6, N)) % 360,
}
NAMED = {
    "letters": RNG.integers(1, 27, N),
    "products": RNG.integers(1000, size=N),
    "uneven": RNG.permutation(300)[RNG.choice(300, N, p=ZIPF)],
    "commonest first": RNG.choice(300, N, p=ZIPF),
    "codes": RNG.choice(np.arange(100, 600, 10), N),
    "stars": RNG.binomial(4, 0.7, N),
}


@pytest.mark.parametrize("name", [*MEASURED, *NAMED])
def test_whole_numbers(name):
    y = np.round((MEASURED | NAMED)[name])
    labels = ArraySource(np.ones((N, 1)), y).info.labels
    assert infer_task(labels, N)[0] == ("regression" if name in MEASURED else "classification")


def test_rows_of_weight_0_do_not_decide_the_task():
    y = np.r_[np.resize([0, 1], 200), 0.37]
    X, weights = y[:, None] + RNG.normal(size=(201, 2)), y % 1 == 0
    assert fit(X, y, weights=weights).task == "classification"
    assert fit(X, y).task == "regression"
