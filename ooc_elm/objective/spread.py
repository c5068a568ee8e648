"""How large a row's error is likely to be, as a product of one factor for each telling column.

The factors are boosted on the held-out rows' absolute errors, and a column joins only while it
explains clearly more than chance. Between the knots of a column, its factor is interpolated.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.hidden.rows import count_distinct

_MOST_FEATURES, _MOST_ROUNDS, _MOST_BINS = 64, 16, 10
_LEAST_BIN_ROWS = 60
# A step must explain so many times what noise would for each bin, and besides for the best column.
_EVIDENCE_A_BIN, _EVIDENCE_A_COLUMN = 2, 10
# So that a few large errors do not decide a bin.
_LARGEST_RATIO = 6
# In place of a feature's index.
PREDICTION, EXPOSURE = -1, -2


@dataclass(eq=False)
class Spread:
    """For each of the `features`, a (2, n) table of knots and the factor's logarithm at them."""

    features: list[int] = field(default_factory=list)
    tables: list[np.ndarray] = field(default_factory=list)

    def __call__(self, rows: Block, predicted: np.ndarray) -> np.ndarray:
        logs = np.zeros(len(predicted))
        for feature, table in zip(self.features, self.tables, strict=True):
            logs += np.interp(_column(rows, predicted, feature), *table)
        return np.exp(logs)


def fit_spread(rows: Block, predicted: np.ndarray, errors: np.ndarray) -> Spread:
    sizes, tables = np.abs(errors), dict[int, np.ndarray]()
    if len(sizes) < 2 * _LEAST_BIN_ROWS or not sizes.any():
        return Spread()
    used, counts = count_distinct(rows.indices)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_FEATURES]
    features = [
        PREDICTION,
        EXPOSURE,
        *used[commonest[counts[commonest] >= _LEAST_BIN_ROWS]].tolist(),
    ]
    binned = {feature: _binned(_column(rows, predicted, feature)) for feature in features}
    for _ in range(_MOST_ROUNDS):
        ratios = np.minimum(sizes / sizes.mean(), _LARGEST_RATIO)
        ratios /= ratios.mean()
        steps = {feature: _step(bins, ratios) for feature, (bins, _) in binned.items()}
        best = max(steps, key=lambda feature: steps[feature][0])
        (evidence, logs), knots = steps[best], binned[best][1]
        if evidence < _EVIDENCE_A_COLUMN:
            break
        tables.setdefault(best, np.array([knots, 0 * knots]))[1] += logs
        sizes = sizes / np.exp(np.interp(_column(rows, predicted, best), knots, logs))
    return Spread(list(tables), list(tables.values()))


def _column(rows: Block, predicted: np.ndarray, feature: int) -> np.ndarray:
    if feature < 0:
        return predicted if feature == PREDICTION else rows.extra.get("exposure", 0 * predicted + 1)
    values, places = np.zeros(rows.n_rows), np.flatnonzero(rows.indices == feature)
    values[rows.indptr.searchsorted(places, "right") - 1] = rows.values[places]
    return values


def _binned(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's bin, and each bin's median. Equal values share a bin, and none is small."""
    ordered, least = np.sort(values), max(_LEAST_BIN_ROWS, len(values) // _MOST_BINS)
    starts = [0]
    while starts[-1] + least < len(values):
        level = ordered[starts[-1] + least - 1]
        first, end = (int(ordered.searchsorted(level, side)) for side in ("left", "right"))
        # A value that fills a bin by itself leaves the rarer ones before it their own.
        end = first if end - first > least and first - starts[-1] >= _LEAST_BIN_ROWS else end
        if end > len(values) - _LEAST_BIN_ROWS:
            break
        starts.append(end)
    bins = ordered[starts[1:]].searchsorted(values, "right").astype(np.uint8)
    return bins, ordered[(np.array(starts) + np.r_[starts[1:], len(values)].astype(int)) // 2]


def _step(bins: np.ndarray, ratios: np.ndarray) -> tuple[float, np.ndarray]:
    """The evidence that the bins' errors differ, and the logarithm of each one's factor."""
    counts = np.bincount(bins)
    means = (np.bincount(bins, ratios) + 1) / (counts + 1)
    explained = counts @ (means - 1) ** 2 / (ratios.var() or 1)
    return float(explained - _EVIDENCE_A_BIN * len(counts)), np.log(means)
