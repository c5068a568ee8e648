"""The sums over rows from which the output weights are solved."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ooc_elm.head import _triangles
from ooc_elm.runtime.buffers import lazy_zeros

_PIECE_VALUES = 1 << 18

# Columns first..last of the Gram matrix's upper triangle, end to end.
Piece = tuple[int, int, np.ndarray]


def packed_size(n_columns: int) -> int:
    return n_columns * (n_columns + 1) // 2


def piece_bounds(size: int) -> list[tuple[int, int]]:
    """Column ranges of a few megabytes each, in which a Gram matrix is copied."""
    step = max(1, _PIECE_VALUES // size)
    return [(first, min(first + step, size)) for first in range(0, size, step)]


@dataclass(eq=False)
class SparseTargets:
    """The matrix T of some rows in CSR form, and the rows' weights. Column -1 is ignored."""

    pointers: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    n_outputs: int
    # (n_rows, n_outputs): which entries the rows have, if some are missing and were filled in.
    known: np.ndarray | None = None

    def dense(self) -> np.ndarray:
        out = np.zeros((len(self.weights), self.n_outputs))
        rows = np.repeat(np.arange(len(out)), np.diff(self.pointers))
        known = self.columns >= 0
        out[rows[known], self.columns[known]] = self.values[known]
        return out


class Addable(Protocol):
    """Sums in memory, from another process, or still in a file."""

    cross: np.ndarray
    gross_trace: float

    def pieces(self) -> Iterator[Piece]: ...


class Sums:
    """F'WF and T'WF for the features F = [1, codes], with no penalty in them.

    `gram` is the upper triangle of an array whose lower triangle, `spare`, is left to the solver.
    `gross_trace` is the trace of all that was ever added or removed, which bounds the rounding.
    """

    def __init__(self, n_hidden: int, n_outputs: int) -> None:
        self._matrix = lazy_zeros(n_hidden + 1, n_hidden + 2, np.float64)
        self.cross = np.zeros((n_outputs, n_hidden + 1))
        self.gross_trace = 0.0

    @property
    def size(self) -> int:
        return len(self._matrix)

    @property
    def gram(self) -> np.ndarray:
        return self._matrix[:, 1:]

    @property
    def spare(self) -> np.ndarray:
        return self._matrix[:, :-1]

    @property
    def weight(self) -> float:
        return float(self.gram[0, 0])

    def trace(self) -> float:
        return float(self.gram.diagonal()[1:].sum())

    def variances(self) -> np.ndarray:
        """Each node's weighted sum of squares about its mean."""
        return self.gram.diagonal()[1:] - self.gram[0, 1:] ** 2 / (self.weight or 1)

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.gram.diagonal()).all() and np.isfinite(self.cross).all())

    def is_swamped_by(self, removed: Sums) -> bool:
        """Whether what is left is so small that float32's rounding of `removed` matters in it."""
        left, gone = (max(s.weight, np.abs(s.cross).max(initial=0)) for s in (self, removed))
        return bool(gone > 1e5 * left)

    def truncate(self, n_hidden: int) -> None:
        self._matrix = self._matrix[: n_hidden + 1, : n_hidden + 2]
        self.cross = self.cross[:, : n_hidden + 1].copy()

    def pieces(self) -> Iterator[Piece]:
        for first, last in piece_bounds(self.size):
            values = np.empty(packed_size(last) - packed_size(first))
            _triangles.pack(self.gram, first, last, values)
            yield first, last, values

    def add(self, other: Addable, factor: float = 1, outputs: np.ndarray | None = None) -> None:
        """Add sums that may have fewer nodes; `outputs` says which of our outputs theirs are."""
        for first, last, values in other.pieces():
            _triangles.add_packed(values, self.gram, first, last, factor)
        rows = slice(None) if outputs is None else outputs
        self.cross[rows, : other.cross.shape[1]] += factor * other.cross
        self.gross_trace += other.gross_trace

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedSums, (list(self.pieces()), self.cross, self.gross_trace)


@dataclass(eq=False)
class PackedSums:
    """Sums in another process or in a member's record: half the size, and only good for adding."""

    parts: list[Piece]
    cross: np.ndarray
    gross_trace: float

    @classmethod
    def of(cls, sums: Addable) -> PackedSums:
        return cls(list(sums.pieces()), sums.cross, sums.gross_trace)

    def pieces(self) -> Iterator[Piece]:
        return iter(self.parts)


class ScaledSums:
    """Other sums times a factor, which is applied as they are read."""

    def __init__(self, sums: Addable, factor: float) -> None:
        self._sums, self._factor = sums, factor
        self.cross, self.gross_trace = factor * sums.cross, factor * sums.gross_trace

    def pieces(self) -> Iterator[Piece]:
        return ((first, last, self._factor * part) for first, last, part in self._sums.pieces())


def unpacked(sums: Addable) -> Sums:
    """Sums that can be changed and solved."""
    if isinstance(sums, Sums):
        return sums
    whole = Sums(sums.cross.shape[1] - 1, len(sums.cross))
    whole.add(sums)
    return whole


def with_cross(sums: Addable, cross: np.ndarray) -> Addable:
    """The same Gram matrix, shared and not copied, with other targets."""
    other = object.__new__(type(sums))
    vars(other).update(vars(sums), cross=np.ascontiguousarray(cross))
    return other
