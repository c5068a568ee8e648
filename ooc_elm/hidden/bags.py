"""Sparse rows in an ONNX graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ooc_elm.hidden.rows import FeatureTable
from ooc_elm.runtime.graph import Value, take

# Indices, and (n_rows, k) values. Indices that are the same in every row are an array of k.
Part = tuple[Any, Any]
# With more features than this, rows gather their weights rather than be made dense.
_DENSE_FEATURES = 2048


class Bag:
    """Rows as at most two parts: one of fixed features, and one in which each row names its own.

    A value of 0 is absent. `possible` lists all the features that can occur, if they are known.
    """

    def __init__(self, parts: Iterable[Part], possible: np.ndarray | None = None) -> None:
        listed = [part for part in parts if isinstance(part[0], Value) or len(part[0])]
        sorts = ([p for p in listed if isinstance(p[0], kind)] for kind in (np.ndarray, Value))
        self.parts: list[Part] = [_joined(parts) for parts in sorts if parts]
        self.possible = possible

    def mapped(self, function: Callable[[Any, Any], Any]) -> Bag:
        """With the values that `function` makes of the indices and values."""
        return Bag(((part[0], function(*part)) for part in self.parts), self.possible)

    def dense(self, features: np.ndarray) -> Any:
        """(n_rows, n_features)."""
        total: Any = None
        for indices, values in self.parts:
            if isinstance(indices, Value):
                own = values.added_at(slots(features, indices), len(features))
            elif np.array_equal(indices, features):
                own = values
            else:
                places = slots(indices, features)
                own = values[:, places] * (places >= 0)
            total = own if total is None else total + own
        return total

    def without(self, features: np.ndarray) -> list[Part]:
        def rest(indices: Any, values: Any) -> Part:
            is_kept = slots(features, indices) < 0
            if isinstance(indices, Value):
                return indices, values * is_kept
            return indices[is_kept], values[:, np.flatnonzero(is_kept)]

        return [rest(*part) for part in self.parts]

    def times(self, features: np.ndarray, matrix: np.ndarray) -> Any:
        """The product with a matrix that has a row for each of `features`, in its type."""
        if 0 < len(features) <= _DENSE_FEATURES:
            return self.dense(features).astype(matrix.dtype) @ matrix
        products = []
        for indices, values in self.parts:
            places = slots(features, indices)
            values = (values * (places >= 0)).astype(matrix.dtype)
            weights = take(matrix if len(matrix) else np.pad(matrix, ((0, 1), (0, 0))), places)
            is_fixed = isinstance(places, np.ndarray)
            products.append(values @ weights if is_fixed else (values[:, None] @ weights)[:, 0])
        return sum(products[1:], products[0])

    def squared_norms(self) -> Any:
        return sum((values * values).sum(axis=1) for _, values in self.parts)

    def listed(self) -> Part:
        """As one part, in which each row names its features."""
        return _joined([(i + (v != v).astype(np.int64), v) for i, v in self.parts])


def _joined(parts: list[Part]) -> Part:
    if len(parts) == 1:
        return parts[0]
    indices, values = (np.concatenate(items, axis=-1) for items in zip(*parts, strict=True))
    return indices, values


def slots(keys: np.ndarray, wanted: Any) -> Any:
    """As `FeatureTable.slots`, also for keys that are known only when the graph runs."""
    if not isinstance(wanted, Value):
        return FeatureTable(keys).slots(wanted.astype(np.int64)).astype(np.int64)
    if (np.diff(keys) == 1).all():
        places = wanted - int(keys[0] if len(keys) else 0)
        return np.where((places >= 0) & (places < len(keys)), places, -1)
    return wanted.graph.look_up(keys.astype(np.int64), np.arange(len(keys)), wanted)


def between(values: Any, knots: np.ndarray, starts: np.ndarray) -> tuple[Any, Any]:
    """The knot below each value, and the share of the next. Column i's knots begin at starts[i]."""
    steps = starts[:-1, None] + np.arange(1, max(2, np.diff(starts).max() - 1))
    inner = np.where(steps < starts[1:, None] - 1, knots.take(steps, mode="clip"), np.inf)
    low = (values[..., None] >= inner).astype(np.int64).sum(axis=-1) + starts[:-1]
    gaps = np.diff(knots)
    return low, ((values - take(knots, low)) / take(np.where(gaps > 0, gaps, np.inf), low)).clip(
        0, 1
    )
