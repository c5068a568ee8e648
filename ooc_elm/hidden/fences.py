"""Fences around a feature's ordinary values, so that wild or new ones cannot spoil a row.

A fence is (low, high, lowest, highest, low stand-in, high stand-in, width). Values from low to high
pass unchanged. A value at a distance d beyond them is moved to width * log(1 + d / width), which
keeps the values in order. Past lowest and highest lies nothing that the sample had, so a model can
only extrapolate wildly. Such a value is replaced by the stand-in, one near that end of the sample.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ooc_elm.hidden import _sparse

# How far new values may go beyond the sample's. With "tail", as far as the last value lies beyond
# the stand-in: a thin tail gets room, and a constant or the last of a few levels gets none.
Room = Literal["wide", "tail", "none"]

# No value lands further than this many widths beyond a fence.
MOST_WIDTHS = 12
# Values are wild behind a gap this many times the range of those before it. A few levels, such as
# 0, 1 and 5, say little about the range, and need the second figure.
_GAP, _GAP_AFTER_FEW_LEVELS, _FEW_LEVELS = 3, 30, 10
# More rows than this behind a gap are a second cluster, unless they all have one value.
_WILD_SHARE = 0.02
# In quantiles, one value counts for at most this share of the rows: it may be a code for "missing".
_LEVEL_SHARE = 0.1
# Room for new rows, in ranges of the ordinary values. Wild values that were seen are kept closer.
_MARGIN, _WILD_MARGIN, _WIDTH = 0.5, 0.1, 0.02
# The margin grows for features with fewer values than this, whose range is not yet known.
_SETTLED_COUNT, _SETTLED_TAIL_COUNT = 200, 1000
# A side's stand-in is the value of this rank from the end, or at this share of a small sample.
_STAND_IN_RANK, _STAND_IN_SHARE = 10, 0.1
# Values span orders of magnitude if the top and bottom deciles differ so in distance to the median.
_SKEW = 10


def squashed(values: np.ndarray, fence: np.ndarray) -> np.ndarray:
    out = values.astype(np.float64)
    _sparse.squash(out, np.zeros(len(out), np.int32), fence[None], MOST_WIDTHS)
    return out


def rescaled(fence: np.ndarray, centre: float, factor: float) -> np.ndarray:
    """The fence of (x - centre) * factor."""
    return np.r_[fence[:-1] - centre, fence[-1]] * factor


def around_zero(reach: float) -> np.ndarray:
    """A generous fence for features of which little is known but the largest size, `reach`."""
    limit = _GAP_AFTER_FEW_LEVELS
    return reach * np.array([-limit / 3, limit / 3, -limit, limit, -1, 1, _WIDTH])


@dataclass(eq=False)
class FeatureValues:
    """A feature's ordinary values in a sample: the sorted distinct `levels`, with their `counts`.

    `wild` has the levels that were left out. With `keeps_zero`, the zeros are not among the levels,
    and every fence lets 0 pass, so that sparse rows stay sparse.
    """

    levels: np.ndarray
    counts: np.ndarray
    wild: np.ndarray
    keeps_zero: bool

    @classmethod
    def of(cls, values: np.ndarray, n_zeros: int, keeps_zero: bool) -> FeatureValues:
        levels, counts = np.unique(values, return_counts=True)
        levels = levels.astype(np.float64).clip(-1e300, 1e300)
        if n_zeros and not keeps_zero:
            at = levels.searchsorted(0)
            levels, counts = np.insert(levels, at, 0), np.insert(counts, at, n_zeros)
        first, last = _quantile_positions(counts, [0.35, 0.65])
        low, high = levels[first], levels[last]
        if keeps_zero:
            low, high = min(low, 0), max(high, 0)
        elif first == last and len(levels) > 1:
            others = np.delete(levels, first)
            low, high = sorted([low, others[np.abs(others - low).argmin()]])
        stop = _ordinary_end(levels, counts, low, high)
        start = len(levels) - _ordinary_end(-levels[::-1], counts[::-1], -high, -low)
        wild = np.r_[levels[:start], levels[stop:]]
        return cls(levels[start:stop], counts[start:stop], wild, keeps_zero)

    @property
    def range(self) -> tuple[float, float]:
        low, high = self.levels[0], self.levels[-1]
        return (min(low, 0), max(high, 0)) if self.keeps_zero else (low, high)

    def fence(self, room: Room) -> np.ndarray:
        """A fence that every ordinary value passes."""
        ends, running = np.array(self.range), self.counts.cumsum()
        rank = min(_STAND_IN_RANK, 1 + int(_STAND_IN_SHARE * running[-1]))
        stand_ins = self.levels[running.searchsorted([rank, running[-1] + 1 - rank])]
        if self.keeps_zero:
            stand_ins = np.array([min(stand_ins[0], 0), max(stand_ins[1], 0)])
        span = ends[1] - ends[0] or abs(ends[1]) or 1.0
        sides = np.array([-span, span])
        gap = _GAP_AFTER_FEW_LEVELS if len(self.levels) < _FEW_LEVELS else _GAP
        reaches = np.array([[_MARGIN], [gap]]) * span * max(1, _SETTLED_COUNT / running[-1])
        if room != "wide":
            doubt = max(1, _SETTLED_TAIL_COUNT / running[-1]) if room == "tail" else 0
            reaches = np.minimum(reaches, doubt * np.abs(ends - stand_ins))
        margins, gaps = reaches * [-1, 1]
        has_wild = np.array([(self.wild < ends[0]).any(), (self.wild > ends[1]).any()])
        return np.r_[
            ends + np.where(has_wild, _WILD_MARGIN * sides, margins),
            ends + np.where(has_wild, np.inf * sides, gaps),
            stand_ins,
            _WIDTH * span,
        ]

    def tail_fence(self, room: Room) -> np.ndarray | None:
        """Tukey's fences, if the tails are so heavy that they would decide the deviation.

        Where values span orders of magnitude, those would leave half of them crowded together. The
        logarithm then starts at the near decile, and makes both deciles as far from the median.
        """
        positions = _quantile_positions(self.counts, [0.1, 0.25, 0.5, 0.75, 0.9])
        lowest, lower, median, upper, highest = self.levels[positions]
        if len(self.levels) < _FEW_LEVELS or lower == upper:
            return None
        with np.errstate(over="ignore"):
            squares = ((self.levels - median) / (highest - lowest)) ** 2
            if squares @ self.counts <= self.counts.sum():
                return None
        fence, width = self.fence(room), upper - lower
        low, high = lower - 1.5 * width, upper + 1.5 * width
        near, far = sorted([median - lowest, highest - median])
        if far > _SKEW * near > 0:
            low, high = (low, lowest) if highest - median == far else (highest, high)
            # The furthest percentile must still be told from the values before it.
            reach = np.ptp(self.levels[_quantile_positions(self.counts, [0.01, 0.99])])
            width = max(near * (near / (far - near)), reach / np.exp(MOST_WIDTHS))
        if self.keeps_zero:
            low, high = min(low, 0), max(high, 0)
        # The ordinary fence may be tighter on the side that has no tail.
        return np.r_[max(low, fence[0]), min(high, fence[1]), fence[2:-1], width]


def _quantile_positions(counts: np.ndarray, shares: list[float]) -> np.ndarray:
    running = np.minimum(counts, max(1, _LEVEL_SHARE * counts.sum())).cumsum()
    return running.searchsorted(running[-1] * np.array(shares))


def _ordinary_end(levels: np.ndarray, counts: np.ndarray, low: float, high: float) -> int:
    """The position of the first wild level above the core, which runs from `low` to `high`."""
    first = int(levels.searchsorted(high, "right"))
    if first == len(levels):
        return first
    before = np.r_[high, levels[first:-1]]
    positions = np.arange(first, len(levels))
    ratios = np.where(positions < _FEW_LEVELS, _GAP_AFTER_FEW_LEVELS, _GAP)
    is_few = counts[first:][::-1].cumsum()[::-1] <= _WILD_SHARE * counts.sum()
    is_few[-1] = True
    is_wild = is_few & (levels[first:] - before > ratios * (before - low))
    return first + int(is_wild.argmax()) if is_wild.any() else len(levels)
