"""Intervals hold their share of every kind of row, and lie around the prediction."""

import numpy as np
import pytest
from support import as_block, assert_close

from ooc_elm import OptionError
from ooc_elm.objective.intervals import Intervals

N_HELD = 6000
RNG = np.random.default_rng(0)
X = np.column_stack([RNG.uniform(1, 10, (30_000, 6)), RNG.random(30_000) < 0.1])
NOISE = RNG.normal(size=len(X))


def bounds(predicted, actual, cover):
    held = slice(N_HELD)
    intervals = Intervals.fit(as_block(X[held]), predicted[held], actual[held], np.ones(N_HELD))
    return intervals.around(as_block(X), predicted, cover)[:, 1:].T


@pytest.mark.parametrize("cover", [0.5, 0.9])
@pytest.mark.parametrize(
    "size", [X[:, 0], X[:, 1] ** 2, 1 + 9 * X[:, 6]], ids=["prediction", "column", "category"]
)
def test_quiet_and_noisy_rows_are_both_covered(size, cover):
    predicted, actual = X[:, 0], X[:, 0] + size * NOISE
    low, high = bounds(predicted, actual, cover)
    inside, sizes = ((low <= actual) & (actual <= high))[N_HELD:], size[N_HELD:]
    for part in (sizes <= np.quantile(sizes, 0.3), sizes >= np.quantile(sizes, 0.92)):
        assert inside[part].mean() == pytest.approx(cover, abs=0.045)


def test_columns_that_do_not_bear_on_the_errors_leave_the_width_alone():
    low, high = bounds(0 * NOISE, NOISE, 0.9)
    assert np.ptp(high - low) < 1e-9


def test_skewed_errors_do_not_push_the_interval_off_the_prediction():
    low, high = bounds(X[:, 0], X[:, 0] + np.exp(2 * NOISE) - np.exp(2), 0.5)
    assert (low < X[:, 0]).all() and (high >= X[:, 0]).all()


def test_few_errors_support_only_modest_intervals():
    intervals = Intervals.fit(as_block(X[:19]), np.zeros(19), np.arange(19.0), np.ones(19))
    assert_close(intervals.around(as_block(X[:1]), np.ones(1), 0.9), [[1, 1, 19]])
    with pytest.raises(OptionError, match=r"at most 0\.9,"):
        intervals.offsets(0.95)
    with pytest.raises(OptionError, match="between 0 and 1"):
        intervals.offsets(90)
