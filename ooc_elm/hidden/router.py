"""The router, which sends each point to the cell of its nearest anchor. k-means places them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ooc_elm.hidden import _distances, _sparse

# With more cells, a point first finds its region and then its cell there, which is much quicker.
_FLAT_CELLS = 256
_ROUNDS = 8
SAMPLE_POINTS_A_CELL = 48
# An anchor with less than this share of the usual points gives them up to its neighbours.
_LEAST_SHARE = 0.1


@dataclass(eq=False)
class Router:
    """Region r has the cells from `starts[r]` to `starts[r + 1]`."""

    regions: np.ndarray
    starts: np.ndarray
    anchors: np.ndarray

    def __post_init__(self) -> None:
        starts = self.starts
        ends = (starts[0], len(starts) - 1, starts[-1])
        if ends != (0, len(self.regions), len(self.anchors)) or (np.diff(starts) <= 0).any():
            raise ValueError("the router's regions do not match its cells")

    @classmethod
    def fit(cls, points: np.ndarray, n_cells: int) -> Router:
        """At most `n_cells` cells for points in random order; fewer if the points repeat."""
        points = points[: max(SAMPLE_POINTS_A_CELL * n_cells, 4096)]
        regions = _k_means(points, 1 if n_cells <= _FLAT_CELLS else math.isqrt(n_cells))
        parts = [(r, points[rows]) for r, rows in groups(nearest(points, regions))]
        # Each region gets a cell, and the others go by size.
        ends = np.cumsum([0, *(len(part) for _, part in parts)]) / len(points)
        counts = 1 + np.diff(np.rint(ends * (n_cells - len(parts))).astype(int))
        anchors = [_k_means(part, n) for (_, part), n in zip(parts, counts.tolist(), strict=True)]
        starts = np.cumsum([0, *map(len, anchors)])
        return cls(regions[[r for r, _ in parts]], starts, np.concatenate(anchors))

    @property
    def n_cells(self) -> int:
        return len(self.anchors)

    def cells(self, points: np.ndarray) -> np.ndarray:
        if len(self.regions) == 1:
            return nearest(points, self.anchors)
        out = np.empty(len(points), np.int32)
        for region, rows in groups(nearest(points, self.regions)):
            first, last = self.starts[region : region + 2]
            out[rows] = first + nearest(points[rows], self.anchors[first:last])
        return out


def nearest(points: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    out = np.empty(len(points), np.int32)
    _distances.nearest(points, anchors, out)
    return out


def groups(numbers: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each number that occurs, with its positions in their order."""
    if len(numbers) == 1:
        yield int(numbers[0]), np.zeros(1, np.int64)
        return
    # NumPy sorts 16-bit numbers by radix.
    order = np.argsort(numbers.astype(np.min_scalar_type(numbers.max(initial=0))), kind="stable")
    counts = np.bincount(numbers)
    ends = np.cumsum(counts)
    for number in np.flatnonzero(counts).tolist():
        yield number, order[ends[number] - counts[number] : ends[number]]


def _k_means(points: np.ndarray, count: int) -> np.ndarray:
    anchors = points[:count].copy()
    for rounds_left in reversed(range(_ROUNDS if count > 1 else 1)):
        cells = nearest(points, anchors)
        sizes, totals = np.bincount(cells, minlength=len(anchors)), np.zeros(anchors.shape)
        for start in range(0, len(points), 8192):
            part = points[start : start + 8192].astype(np.float64)
            pointers, ones = np.arange(len(part) + 1), np.ones(len(part))
            _sparse.add_transposed(pointers, cells[start : start + 8192], ones, part, totals, 0, 1)
        kept = sizes >= max(1, _LEAST_SHARE * len(points) / count * (rounds_left > 1))
        anchors = (totals[kept] / sizes[kept, None]).astype(np.float32)
        if rounds_left > 1 and len(anchors) < count:
            # New anchors at random points split the largest cells, which own most points.
            fresh = np.roll(np.arange(len(points)), rounds_left * count)[: count - len(anchors)]
            anchors = np.concatenate([anchors, points[fresh]])
    return anchors
