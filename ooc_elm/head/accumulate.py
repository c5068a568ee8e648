"""Adding tiles of hidden-node codes to the sums, in the arithmetic of their type."""

from __future__ import annotations

import numpy as np

from ooc_elm.head import _int8, _triangles
from ooc_elm.head.sums import SparseTargets, Sums
from ooc_elm.runtime.blas import gemm, syrk
from ooc_elm.runtime.buffers import lazy_zeros
from ooc_elm.runtime.team import Team

# Rows summed in float32 before the partial sums move to float64.
FLOAT32_ROWS = 16384
# Products of 8-bit codes stay below 2**24 over this many rows, so float32 holds them exactly.
EXACT_FLOAT32_ROWS = 1024
_ROWS_WORTH_A_DRAIN = 64


def integer_kernel() -> str | None:
    """The best 8-bit kernel that this CPU can run."""
    return next(iter(_int8.kernels()), None)


def kernel_name(precision: str) -> str:
    if precision == "int8":
        return integer_kernel() or "exact float32 SYRK"
    return f"{precision} SYRK"


def add_products(codes: np.ndarray, gram: np.ndarray, columns: slice, alpha: float = 1) -> None:
    """Add alpha * codes' codes to some columns of an upper triangle."""
    above = slice(columns.start)
    gemm(codes[:, above].T, codes[:, columns], gram[above, columns], alpha, 1)
    syrk(codes[:, columns], gram[columns, columns], alpha)


class Accumulator:
    """Adds rows to `sums`, for the nodes from `first_node` on. Call `finish` at the end."""

    def __init__(self, sums: Sums, team: Team, first_node: int = 0) -> None:
        self._sums, self._team, self._first = sums, team, first_node
        self._n_hidden = sums.size - 1
        self._gram = sums.gram[1:, 1:]
        self._columns = team.split_triangle(first_node, self._n_hidden)
        self._totals = np.zeros(self._n_hidden)
        self._partial: np.ndarray | None = None
        self._partial_rows, self._partial_weight = 0, 1.0
        self._trace_before = sums.trace()

    def add(self, codes: np.ndarray, targets: SparseTargets) -> None:
        """Add the rows with these (n_rows, n_hidden) codes, which may be overwritten."""
        self._add_targets(codes, targets)
        weights = targets.weights
        weighted = weights != 1
        if codes.dtype == np.int8:
            if weighted.any():
                self._add_weighted_integers(codes[weighted], weights[weighted])
                codes = codes[~weighted]
            self._add_integers(codes)
            return
        if weighted.any():
            codes *= np.sqrt(weights).astype(codes.dtype)[:, None]
        if codes.dtype == np.float32:
            self._add_floats(codes, self._room_for(len(codes), np.float32, FLOAT32_ROWS))
        else:
            self._add_floats(codes, self._gram)

    def finish(self) -> None:
        self._drain()
        self._partial = None
        self._sums.gram[0, 1:] += self._totals
        self._sums.gross_trace += self._sums.trace() - self._trace_before

    def _add_targets(self, codes: np.ndarray, targets: SparseTargets) -> None:
        t, cross = targets, self._sums.cross
        arrays = (codes, t.pointers, t.columns, t.values, t.weights, cross[:, 1:], self._totals)
        self._team.map(
            lambda nodes: _triangles.add_targets(*arrays, nodes.start, nodes.stop),
            self._team.split(self._first, self._n_hidden, least=256),
        )
        if self._first == 0:
            weighted = t.values * np.repeat(t.weights, np.diff(t.pointers))
            cross[:, 0] += np.bincount(t.columns + 1, weighted, len(cross) + 1)[1:]
            self._sums.gram[0, 0] += t.weights.sum()

    def _add_floats(self, codes: np.ndarray, gram: np.ndarray, weight: float = 1) -> None:
        self._team.map(lambda columns: add_products(codes, gram, columns, weight), self._columns)

    def _add_integers(self, codes: np.ndarray, weight: float = 1) -> None:
        kernel = integer_kernel()
        if kernel is None:
            for start in range(0, len(codes), EXACT_FLOAT32_ROWS):
                chunk = codes[start : start + EXACT_FLOAT32_ROWS].astype(np.float32)
                partial = self._room_for(len(chunk), np.float32, EXACT_FLOAT32_ROWS, weight)
                self._add_floats(chunk, partial)
        elif len(codes):
            partial = self._room_for(len(codes), np.int32, _int8.MAX_ROWS, weight)
            self._team.map(
                lambda columns: _int8.add_gram(kernel, codes, partial, columns.start, columns.stop),
                self._columns,
            )

    def _add_weighted_integers(self, codes: np.ndarray, weights: np.ndarray) -> None:
        if (weights % 1).any():
            self._add_floats(codes * np.sqrt(weights)[:, None], self._gram)
            return
        # Without square roots, so that counts of copies keep the sums exact.
        for weight in np.unique(weights):
            alike = codes[weights == weight]
            if len(alike) < _ROWS_WORTH_A_DRAIN:
                self._add_floats(alike.astype(np.float64), self._gram, weight)
            else:
                self._add_integers(alike, weight)

    def _room_for(self, n_rows: int, dtype: type, limit: int, weight: float = 1) -> np.ndarray:
        """The partial sums, which hold rows of one weight at a time."""
        if self._partial is None:
            self._partial = lazy_zeros(self._n_hidden, self._n_hidden, dtype)
        if self._partial_rows + n_rows > limit or weight != self._partial_weight:
            self._drain()
        self._partial_rows, self._partial_weight = self._partial_rows + n_rows, weight
        return self._partial

    def _drain(self) -> None:
        partial, weight = self._partial, self._partial_weight
        if partial is not None and self._partial_rows:
            self._team.map(
                lambda part: _triangles.drain(partial, self._gram, part.start, part.stop, weight),
                self._columns,
            )
        self._partial_rows = 0
