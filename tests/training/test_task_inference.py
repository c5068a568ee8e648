"""Whole numbers that measure something are regression, and those that name something are not."""

import numpy as np
import pytest
from support import fit

from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.errors import OptionError
from ooc_elm.training.inference import task_of

RNG, N = np.random.default_rng(0), 60_000
ZIPF = 1 / np.arange(1, 301) / np.sum(1 / np.arange(1, 301))
MEASURED = {
    "heights": RNG.normal(2900, 280, N),
    "even heights": RNG.integers(1859, 3818, N),
    "ages": RNG.normal(40, 12, N).clip(0),
    "years": 2011 - RNG.exponential(12, N).clip(0, 89),
    "visits": RNG.negative_binomial(1, 0.1, N),
    "claims": RNG.poisson(0.1, N),
    "mostly none": RNG.poisson(4, N) * (RNG.random(N) < 0.3),
    "degrees": RNG.integers(-15, 35, N),
    "bearings": np.degrees(RNG.vonmises(1, 0.6, N)) % 360,
}
NAMED = {
    "letters": RNG.integers(1, 27, N),
    "products": RNG.integers(1000, size=N),
    "uneven": RNG.permutation(300)[RNG.choice(300, N, p=ZIPF)],
    "commonest first": RNG.choice(300, N, p=ZIPF),
    "statuses": RNG.choice([200, 301, 404, 500], N),
    "one rare": RNG.choice(4, N, p=[0.4, 0.3, 0.2995, 0.0005]),
    "stars": RNG.binomial(4, 0.7, N),
}
DOUBTFUL = {
    "scattered codes": RNG.choice(RNG.choice(90_000, 150), N),
    "prices or codes": RNG.choice(np.arange(100, 600, 10), N),
    "rare events": np.repeat([0, 1, 2], [950, 48, 2]),
    "capped counts": RNG.geometric(0.4, N).clip(0, 9) * (RNG.random(N) < 0.9) % 9,
}


def task_for(y):
    return task_of(ArraySource(np.ones((len(y), 1)), np.round(y)))


@pytest.mark.parametrize("name", [*MEASURED, *NAMED])
def test_whole_numbers(name):
    task = "regression" if name in MEASURED else "classification"
    assert task_for((MEASURED | NAMED)[name]) == task


@pytest.mark.parametrize("name", DOUBTFUL)
def test_the_task_is_asked_for_where_the_numbers_do_not_settle_it(name):
    with pytest.raises(OptionError, match="--task classification or --task regression"):
        task_for(DOUBTFUL[name])


@pytest.mark.parametrize("mean", [0.8, 3, 10, 50])
@pytest.mark.parametrize("n_rows", [1000, N])
def test_counts_are_amounts(mean, n_rows):
    for seed in range(5):
        assert task_for(np.random.default_rng(seed).poisson(mean, n_rows)) == "regression"


def test_rows_of_weight_0_do_not_decide_the_task():
    y = np.r_[np.resize([0, 1], 200), 0.37]
    X, weights = y[:, None] + RNG.normal(size=(201, 2)), y % 1 == 0
    assert fit(X, y, weights=weights).task == "classification"
    assert fit(X, y).task == "regression"
