"""Sparse rows as the kernels take them, and features looked up by hash."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from ooc_elm.hidden import _sparse

SLICE_ROWS = 512
SLICE_VALUES = 1 << 17
_SMALL_TABLE = 1 << 18


class Csr(Protocol):
    """Anything with CSR arrays: pointers from 0, and sorted feature indices as written."""

    @property
    def indptr(self) -> np.ndarray: ...
    @property
    def indices(self) -> np.ndarray: ...
    @property
    def values(self) -> np.ndarray: ...


@dataclass(eq=False)
class Rows:
    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, rows: Csr, start: int = 0, stop: int | None = None) -> Rows:
        """A view of some of the rows."""
        indptr = rows.indptr[start : None if stop is None else stop + 1]
        first, last = indptr[0], indptr[-1]
        indptr = indptr - first if first else indptr
        return cls(indptr, rows.indices[first:last], rows.values[first:last])

    @classmethod
    def concatenate(cls, parts: Sequence[Csr]) -> Rows:
        lengths = np.concatenate([np.diff(part.indptr) for part in parts])
        return cls(
            np.r_[0, np.cumsum(lengths)],
            np.concatenate([part.indices for part in parts]),
            np.concatenate([part.values for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def check(self) -> None:
        pointers = self.indptr
        if not (
            pointers[0] == 0
            and pointers[-1] == len(self.indices) == len(self.values)
            and (np.diff(pointers) >= 0).all()
        ):
            raise ValueError("row pointers do not match the values")

    def squared_norms(self) -> np.ndarray:
        out = np.empty(len(self))
        _sparse.squared_norms(self.indptr, self.values, out)
        return out

    def densified(self, slots: np.ndarray, width: int, dtype: DTypeLike) -> np.ndarray:
        out = np.zeros((len(self), width), dtype)
        _sparse.densify(self.indptr, slots, self.values, out)
        return out


def slices(rows: Csr, max_rows: int = SLICE_ROWS) -> Iterator[tuple[int, int]]:
    """Ranges of rows, bounded in count and in values, so that working copies stay small."""
    indptr = rows.indptr
    start, n_rows = 0, len(indptr) - 1
    while start < n_rows:
        stop = min(start + max_rows, n_rows)
        if indptr[stop] - indptr[start] > SLICE_VALUES:
            stop = max(start + 1, int(indptr.searchsorted(indptr[start] + SLICE_VALUES)) - 1)
        yield start, stop
        start = stop


def count_distinct(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values as int64, sorted, and their counts; leaner than `np.unique`."""
    ordered = np.sort(indices)
    edges = np.ones(len(ordered) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=edges[1:-1])
    distinct = ordered[edges[:-1]].astype(np.int64, copy=False)
    del ordered
    return distinct, np.diff(np.flatnonzero(edges))


class FeatureTable:
    """Maps int64 keys to their positions, in memory that follows their number, not their size."""

    def __init__(self, keys: np.ndarray) -> None:
        self.keys = np.ascontiguousarray(keys, np.int64)
        # Small tables can afford to be nearly free of collisions, or to do without hashing.
        n_cells = max(2 * len(keys), min(8 * len(keys), _SMALL_TABLE)) + 1
        largest = int(self.keys.view(np.uint64).max(initial=0))
        self._is_direct = largest < max(n_cells, _SMALL_TABLE)
        self._cells = np.full(largest + 2 if self._is_direct else n_cells, -1, np.int32)
        if self._is_direct:
            self._cells[self.keys] = np.arange(len(keys), dtype=np.int32)
        else:
            _sparse.fill_table(self.keys, self._cells)

    def __len__(self) -> int:
        return len(self.keys)

    def slots(self, wanted: np.ndarray) -> np.ndarray:
        """Each key's position as int32, or -1."""
        slots = np.empty(len(wanted), np.int32)
        if self._is_direct:
            _sparse.look_up_directly(self._cells, wanted, slots)
        else:
            _sparse.look_up(self.keys, self._cells, wanted, slots)
        return slots
