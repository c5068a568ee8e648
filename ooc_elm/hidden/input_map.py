"""The learned map, which turns a row into a short dense point. Kernels measure distances there."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ooc_elm.hidden import _distances, _sparse
from ooc_elm.hidden.rows import Csr, FeatureTable, Rows, slices
from ooc_elm.hidden.scaling import Scaling

# The bends are dense, so a slice of rows is bounded in those too.
_SLICE_ROWS, _SLICE_BENDS = 2048, 1 << 16

# Pointers, rows of a weight matrix, and the factors of those rows.
Terms = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(eq=False)
class InputMap:
    """point = scaled row @ `matrix`, plus a bend for each of the first `len(knots)` features.

    A bend is a broken line through one point of `bends` at each of the feature's `knots`. Features
    that are not in `features` are ignored. A row's point does not depend on the rows beside it.
    """

    kind: str
    scaling: Scaling
    features: np.ndarray
    matrix: np.ndarray
    knots: np.ndarray
    bends: np.ndarray

    def __post_init__(self) -> None:
        shapes = self.matrix.shape, self.bends.shape
        if shapes != ((len(self.features), self.dims), (self.knots.size, self.dims)):
            raise ValueError("the map's arrays do not match")

    @property
    def dims(self) -> int:
        return self.matrix.shape[1]

    @property
    def centred(self) -> np.ndarray:
        return np.arange(self.dims)

    @cached_property
    def _table(self) -> FeatureTable:
        return FeatureTable(self.features)

    def terms(self, raw: Csr) -> tuple[Terms, Terms]:
        """The rows as sparse multiples of `matrix`, and of `bends`."""
        rows = self.scaling.apply(raw)
        slots, width = self._table.slots(rows.indices), 2 * len(self.knots)
        places, shares = np.empty((len(rows), width), np.int32), np.empty((len(rows), width))
        if width:
            columns = rows.densified(slots, len(self.knots), np.float64)
            _distances.interpolate(columns, self.knots, places, shares)
        pointers = np.arange(len(rows) + 1) * width
        return (rows.indptr, slots, rows.values), (pointers, places.ravel(), shares.ravel())

    def points_of(self, terms: tuple[Terms, Terms]) -> np.ndarray:
        out = np.zeros((len(terms[0][0]) - 1, self.dims))
        for part, weights in zip(terms, (self.matrix, self.bends), strict=True):
            _sparse.add_weight_rows(*part, weights, out)
        return out

    def exact_points(self, raw: Csr) -> np.ndarray:
        return self._fill(np.empty((len(raw.indptr) - 1, self.dims)), raw, 0.0)

    def points(self, raw: Csr, origin: np.ndarray | float = 0.0) -> np.ndarray:
        """The (n_rows, dims) points less `origin`, rounded to float32 only after that."""
        return self._fill(np.empty((len(raw.indptr) - 1, self.dims), np.float32), raw, origin)

    def _fill(self, out: np.ndarray, raw: Csr, origin: np.ndarray | float) -> np.ndarray:
        for start, stop in slices(raw, min(_SLICE_ROWS, _SLICE_BENDS // max(1, len(self.knots)))):
            out[start:stop] = self.points_of(self.terms(Rows.of(raw, start, stop))) - origin
        return out

    def apply(self, raw: Csr) -> Rows:
        """The points as rows, so that a hidden layer can take the map in place of a scaling."""
        points = self.exact_points(raw)
        indices = np.tile(self.centred, len(points))
        return Rows(np.arange(len(points) + 1) * self.dims, indices, points.ravel())
