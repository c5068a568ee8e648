"""Finding values that float32 would make equal, where their difference is likely to matter.

Nearly every decimal loses digits in float32, harmlessly. Two cases are not harmless: numbers so
large that their units are lost, such as 20250612, and columns that vary only in their last digits.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ooc_elm.errors import DataError

# Below this range float32 holds every whole number; above it nothing is a count, date or time.
# The scanner of text has the same bounds, in scan.h.
_LARGE = (2.0**24, 2.0**63)
# A column's range over its size. Beyond the upper bound float32 has a thousand steps for it, and
# below the lower one the column is a constant with float64's own rounding errors.
_NARROW = (1e-13, 1e-4)
_COMPARED_VALUES = 1 << 15


class NeedsFloat64(DataError):
    """Rows were already stored as float32, so whoever can read them again should."""


class Rounded(NamedTuple):
    """A value that float32 cannot tell from its neighbours, and its feature's index."""

    feature: int
    value: float

    def refusal(self, place: object) -> NeedsFloat64:
        return NeedsFloat64(
            f"{place}: float32 would round the value {self.value:.15g} of feature {self.feature} "
            f"to {float(np.float32(self.value)):.15g}, and the earlier rows cannot be read again. "
            "Convert with --dtype float64, or with --dtype float32 if the difference is no matter."
        )


def rounded_units(indices: np.ndarray, values: np.ndarray) -> Rounded | None:
    """Find a float64 value so large that float32 loses its units."""
    if not len(values) or -_LARGE[0] < values.min() <= values.max() < _LARGE[0]:
        return None
    large = np.flatnonzero((np.abs(values) > _LARGE[0]) & (np.abs(values) < _LARGE[1]))
    lost = large[values[large].astype(np.float32) != values[large]]
    return Rounded(int(indices[lost[0]]), float(values[lost[0]])) if len(lost) else None


def rounded_column(indices: np.ndarray, values: np.ndarray) -> Rounded | None:
    """Find a narrow column in which float32 merges some of the first float64 values."""
    indices, values = indices[:_COMPARED_VALUES], values[:_COMPARED_VALUES]
    if not len(values):
        return None
    order = np.lexsort((values, indices))
    indices, values = indices[order], values[order]
    firsts = np.flatnonzero(np.diff(indices, prepend=-1))
    counts = np.diff(firsts, append=len(values))
    lows, highs = values[firsts], values[firsts + counts - 1]
    with np.errstate(all="ignore"):
        ranges = (highs - lows) / np.abs(highs)
        singles = values.astype(np.float32)
    common = 2 * counts > counts.max()  # the zeros of a rare column make its range wide
    narrow = np.repeat(common & (ranges > _NARROW[0]) & (ranges < _NARROW[1]), counts)
    merged = (singles[1:] == singles[:-1]) & (values[1:] != values[:-1]) & np.isfinite(singles[1:])
    found = np.flatnonzero(merged & narrow[1:] & (indices[1:] == indices[:-1]))
    if not len(found):
        return None
    at = found[0] + (singles[found[0]] == values[found[0]])
    return Rounded(int(indices[at]), float(values[at]))
