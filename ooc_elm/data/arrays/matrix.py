"""Dense and CSR matrices, in memory or in files, cut into blocks as they are read.

An array here is anything with `shape` and `dtype` that can be indexed by a slice or by rising
row numbers.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ooc_elm.data import _rows
from ooc_elm.data.block import INT32_MAX, index_dtype, pointers_from
from ooc_elm.data.source import BLOCK_BYTES, BLOCK_ROWS, bounded_runs
from ooc_elm.errors import DataError

RowNumbers = slice | np.ndarray
Csr = tuple[np.ndarray, np.ndarray, np.ndarray]

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def row_place(name: str, rows: RowNumbers, position: int) -> str:
    """Name the row at `position` among `rows`, counting from 0 as NumPy does."""
    return f"{name}, row {rows.start + position if isinstance(rows, slice) else rows[position]}"


def _value_dtype(dtype: np.dtype, name: str) -> np.dtype:
    if dtype.kind not in "fiubO":
        found = "Complex data is not supported" if dtype.kind == "c" else f"Its dtype is {dtype}"
        raise DataError(f"{name} must hold real numbers. {found}; convert it first.")
    return _FLOAT32 if dtype.kind == "f" and dtype.itemsize == 4 else _FLOAT64


def _not_finite(place: str) -> DataError:
    return DataError(f"{place}: a value is NaN or infinite. Fill in or drop missing values.")


class DenseMatrix:
    """A two-dimensional array."""

    def __init__(self, array: Any, name: str) -> None:
        self.array, self.name = array, name
        self.n_rows, self.n_columns = array.shape
        self.dtype = _value_dtype(array.dtype, name)
        self._run_rows = min(BLOCK_ROWS, BLOCK_BYTES // (self._row_bytes() + 1) or 1)

    def runs(self, rows: RowNumbers) -> Iterator[tuple[int, int]]:
        """Cut at most `BLOCK_ROWS` rows into blocks, as positions among them."""
        n_rows = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        for start in range(0, n_rows, self._run_rows):
            yield start, min(start + self._run_rows, n_rows)

    def read(self, rows: RowNumbers, index_base: int) -> Csr:
        dense = self._dense(rows)
        indptr = np.empty(len(dense) + 1, np.int64)
        indices, values = np.empty(dense.size, np.int32), np.empty(dense.size, self.dtype)
        wide = index_base + self.n_columns > INT32_MAX
        bad = _rows.compress_dense(dense, 0 if wide else index_base, indptr, indices, values)
        if bad >= 0:
            raise _not_finite(row_place(self.name, rows, bad))
        nnz = indptr[-1]
        if wide:
            return indptr, indices[:nnz].astype(np.int64) + index_base, values[:nnz]
        return indptr, indices[:nnz], values[:nnz]

    def measure(self, max_bytes: float) -> tuple[int, int]:
        """Return the non-zeros and the longest row. Rows past `max_bytes` count as full."""
        nnz = longest = 0
        for start, stop in self.runs(slice(0, self.n_rows)):
            n_counted = start * self.n_columns
            seen_bytes = n_counted * self.array.dtype.itemsize
            # Nearly full rows leave little to gain by counting on.
            if seen_bytes >= (max_bytes / 64 if nnz >= 0.95 * n_counted else max_bytes):
                return nnz + (self.n_rows - start) * self.n_columns, self.n_columns
            lengths = np.count_nonzero(self._dense(slice(start, stop)), axis=1)
            nnz, longest = nnz + int(lengths.sum()), max(longest, int(lengths.max()))
        return nnz, longest

    def block_bytes(self, longest_row: int) -> int:
        return self._row_bytes() * min(self._run_rows, self.n_rows)

    def _row_bytes(self) -> int:
        return int(self.n_columns * (4 + self.dtype.itemsize))

    def _dense(self, rows: RowNumbers) -> np.ndarray:
        part = self.array[rows]
        try:
            dense = np.asarray(part, dtype=self.dtype)
        except (TypeError, ValueError) as error:
            raise DataError(f"{self.name} must hold only numbers: {error}.") from error
        return dense if dense.flags.aligned else dense.copy()


def dense_matrix(array: Any, name: str) -> DenseMatrix:
    """Check that an array in a file is a matrix."""
    if len(array.shape) != 2 or array.dtype.hasobject:
        raise DataError(
            f"{name} has shape {array.shape} and dtype {array.dtype}. Name a two-dimensional "
            "array of numbers."
        )
    return DenseMatrix(array, name)


class CsrMatrix:
    """Three arrays in CSR form, whose rows may be unsorted and hold duplicates and zeros."""

    def __init__(
        self, indptr: Any, indices: Any, data: Any, shape: tuple[int, int], name: str
    ) -> None:
        self.indptr, self.indices, self.data, self.name = indptr, indices, data, name
        self.n_rows, self.n_columns = shape
        self.dtype = _value_dtype(data.dtype, name)
        self._capacity = min(indices.shape[0], data.shape[0])
        self._item_bytes = indices.dtype.itemsize + self.dtype.itemsize
        if indptr.shape != (self.n_rows + 1,):
            raise self._malformed()

    def runs(self, rows: RowNumbers) -> Iterator[tuple[int, int]]:
        """Cut at most `BLOCK_ROWS` rows into blocks, as positions among them."""
        if isinstance(rows, slice) and self._capacity * self._item_bytes <= BLOCK_BYTES:
            return iter([(0, rows.stop - rows.start)])
        return bounded_runs(self._spans(rows)[1] * self._item_bytes)

    def read(self, rows: RowNumbers, index_base: int) -> Csr:
        items: RowNumbers
        if isinstance(rows, slice):
            indptr = self.indptr[rows.start : rows.stop + 1].astype(np.int64)
            items = slice(int(indptr[0]), int(indptr[-1]))
            if not 0 <= items.start <= items.stop <= self._capacity:
                raise self._malformed()
            if items.start:
                indptr -= items.start
        else:
            starts, lengths = self._spans(rows)
            indptr = pointers_from(lengths)
            items = np.repeat(starts - indptr[:-1], lengths) + np.arange(indptr[-1])
        indices = self.indices[items]
        signed = np.int32 if indices.dtype == np.int32 else np.int64
        indices = np.ascontiguousarray(indices, dtype=signed)
        values = np.ascontiguousarray(self.data[items], dtype=self.dtype)
        if _rows.first_bad_row(indptr, indices, values, 0, self.n_columns - 1) >= 0:
            indptr, indices, values = self._canonical(rows, indptr, indices, values)
        indices = indices.astype(index_dtype(index_base + self.n_columns - 1), copy=False)
        return indptr, indices + index_base if index_base else indices, values

    def measure(self, max_bytes: float) -> tuple[int, int]:
        """Return the stored values and the longest row, from the pointers alone."""
        nnz = longest = 0
        for start in range(0, self.n_rows, BLOCK_ROWS):
            lengths = self._spans(slice(start, min(start + BLOCK_ROWS, self.n_rows)))[1]
            nnz, longest = nnz + int(lengths.sum()), max(longest, int(lengths.max()))
        return nnz, longest

    def block_bytes(self, longest_row: int) -> int:
        largest = max(BLOCK_BYTES, longest_row * self._item_bytes)
        return int(min(largest, self._capacity * self._item_bytes))

    def _spans(self, rows: RowNumbers) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(rows, slice):
            pointers = self.indptr[rows.start : rows.stop + 1].astype(np.int64)
            starts, stops = pointers[:-1], pointers[1:]
        else:
            wanted = np.union1d(rows, rows + 1)
            pointers, at = self.indptr[wanted].astype(np.int64), np.searchsorted(wanted, rows)
            starts, stops = pointers[at], pointers[at + 1]
        if pointers[0] < 0 or pointers[-1] > self._capacity or (pointers[1:] < pointers[:-1]).any():
            raise self._malformed()
        return starts, stops - starts

    def _canonical(
        self, rows: RowNumbers, indptr: np.ndarray, indices: np.ndarray, values: np.ndarray
    ) -> Csr:
        """Sort a copy of the rows, add up duplicates and drop zeros."""
        from scipy.sparse import csr_array

        inside = (indices >= 0) & (indices < self.n_columns)
        if not _rows.pointers_are_valid(indptr, len(values)) or not inside.all():
            raise self._malformed()
        matrix = csr_array((values, indices, indptr), (len(indptr) - 1, self.n_columns), copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        csr = matrix.indptr.astype(np.int64), matrix.indices, matrix.data
        if (bad := _rows.first_bad_row(*csr, 0, self.n_columns - 1)) >= 0:
            raise _not_finite(row_place(self.name, rows, bad))
        return csr

    def _malformed(self) -> DataError:
        return DataError(
            f"{self.name} is not a valid CSR matrix: its pointers or indices lie outside it."
        )
