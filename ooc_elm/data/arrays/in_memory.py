"""Arrays as a row source: blocks are made on the fly, and the whole is never copied."""

from __future__ import annotations

import math
import mmap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xxhash

from ooc_elm.data.arrays.hdf5_layouts import matrix_at
from ooc_elm.data.arrays.hdf5_nodes import Node
from ooc_elm.data.arrays.in_files import ForeignFiles
from ooc_elm.data.arrays.label_layouts import LabelLayout, labels_of
from ooc_elm.data.arrays.masks import require_unmasked
from ooc_elm.data.arrays.matrix import CsrMatrix, DenseMatrix, RowNumbers
from ooc_elm.data.block import ROW_OVERHEAD_BYTES, Block, checked_rows
from ooc_elm.data.frames import column_names_of, library_of, refuse_lazy
from ooc_elm.data.labels import NO_LABELS
from ooc_elm.data.raw_file import FAULT_BYTES
from ooc_elm.data.source import (
    ASSEMBLY_BYTES,
    BLOCK_BYTES,
    BLOCK_ROWS,
    Pieces,
    RowSource,
    SourceInfo,
    assemble,
    content_digest,
    names_bytes,
    row_range,
)
from ooc_elm.data.view import View
from ooc_elm.errors import DataError, OptionError

_NO_KEYS = np.empty(0, np.uint64)
# The block being made, the one still in use, and the temporaries of converting.
_BLOCK_COPIES = 5
_CHECKED_ROWS = 256


class MatrixSource:
    """A matrix with its labels and weights; column ``j`` has index ``j + index_base``."""

    shareable = False
    column_names: Sequence[str] = ()
    _buffer_bytes = 0

    def __init__(
        self,
        matrix: DenseMatrix | CsrMatrix,
        targets: LabelLayout | None,
        weights: np.ndarray | None,
        index_base: int,
    ) -> None:
        if index_base < 0:
            raise OptionError(f"index_base is {index_base}. Choose 0 or 1.")
        if targets and targets.n_rows != matrix.n_rows:
            raise DataError(
                f"{matrix.name} has {matrix.n_rows:,} rows but {targets.name} has "
                f"{targets.n_rows:,}. Give one label a row"
                + (", and the rows first." if matrix.n_columns == targets.n_rows else ".")
            )
        self.n_rows, self.n_columns = matrix.n_rows, matrix.n_columns
        self.dense_width = matrix.n_columns if isinstance(matrix, DenseMatrix) else 0
        self.index_base = index_base
        self._matrix, self._targets, self._weights = matrix, targets, weights

    @cached_property
    def info(self) -> SourceInfo:
        return self.describe(self._buffer_bytes)

    @property
    def measuring_bytes(self) -> int:
        """What `describe` needs: a run of dense rows as read, as converted, and as a mask."""
        return 2 * self._matrix.block_bytes(self.n_columns) if self.dense_width else 0

    def describe(self, buffer_bytes: int, counted_bytes: float = math.inf) -> SourceInfo:
        """Measure the rows, looking at no more than `counted_bytes` of dense ones.

        `buffer_bytes` is what the arrays underneath hold while they are read.
        """
        nnz, longest_row = self._matrix.measure(counted_bytes)
        row_bytes = ROW_OVERHEAD_BYTES * min(self.n_rows, BLOCK_ROWS)
        block_bytes = self._matrix.block_bytes(longest_row) + row_bytes
        labels = self._targets.summary if self._targets else NO_LABELS
        largest_set = self._targets.largest_set if self._targets and labels.multilabel else 0
        in_sets = largest_set * self.n_rows
        if in_sets and labels.counts is not None:
            in_sets = int(labels.counts.sum())
        names = tuple(self._targets.target_names) if self._targets else ()
        block_bytes += min(8 * len(names) * self.n_rows, BLOCK_BYTES)
        block_bytes += min(8 * in_sets, max(BLOCK_BYTES, 8 * largest_set))
        kept_bytes = min(ASSEMBLY_BYTES, 16 * (nnz + in_sets) + ROW_OVERHEAD_BYTES * self.n_rows)
        if isinstance(getattr(self._matrix, "array", None), _MappedArray):
            buffer_bytes += 3 * FAULT_BYTES
        buffer_bytes += names_bytes(self.column_names)
        return SourceInfo(
            name=self._matrix.name,
            n_rows=self.n_rows,
            n_features=self.n_columns,
            nnz=nnz,
            index_base=self.index_base,
            is_matrix=True,
            longest_row=longest_row,
            read_bytes=_BLOCK_COPIES * block_bytes + kept_bytes + buffer_bytes + labels.nbytes,
            weighted=self._weights is not None,
            labels=labels,
            dense_width=self.dense_width,
            column_names=self.column_names,
            labels_in_sets=in_sets,
            largest_set=largest_set,
            value_bytes=self._matrix.dtype.itemsize,
            extra={"targets": names} if names else {},
        )

    def identity(self) -> str:
        return content_digest(self)

    def blocks(
        self, start: int = 0, stop: int | None = None, *, owned: bool = False
    ) -> Iterator[Block]:
        start, stop = row_range(start, stop, self.n_rows)
        for first in range(start, stop, BLOCK_ROWS):
            for low, high in self._runs(slice(first, min(first + BLOCK_ROWS, stop))):
                yield self._block(slice(first + low, first + high))

    def take(self, row_numbers: Any) -> Block:
        rows = checked_rows(row_numbers, self.n_rows)
        order = np.argsort(rows, kind="stable")

        def pieces() -> Pieces:
            for first in range(0, len(rows), BLOCK_ROWS):
                batch = order[first : first + BLOCK_ROWS]
                for start, stop in self._runs(rows[batch]):
                    places = batch[start:stop]
                    distinct, repeats = np.unique(rows[places], return_inverse=True)
                    block = self._block(distinct)
                    yield places, block if len(distinct) == len(places) else block.take(repeats)

        return assemble(pieces, len(rows), self.info)

    def _runs(self, rows: RowNumbers) -> Iterator[tuple[int, int]]:
        """Cut rows into blocks by their values, and again by their labels."""
        labels, step = self._targets, BLOCK_ROWS
        if labels and (labels.summary.multilabel or labels.target_names):
            step = max(1, BLOCK_BYTES // (8 * (labels.largest_set + len(labels.target_names)) + 1))
        for start, stop in self._matrix.runs(rows):
            for first in range(start, stop, step):
                yield first, min(first + step, stop)

    def _block(self, rows: RowNumbers) -> Block:
        indptr, indices, values = self._matrix.read(rows, self.index_base)
        weights = None if self._weights is None else self._weights[rows].astype(np.float64)
        unlabelled = (np.zeros(len(indptr), np.int64), _NO_KEYS, weights, None)
        block = Block(
            indptr, indices, values, *unlabelled, self.index_base, self.n_columns, NO_LABELS
        )
        return self._targets.added_to(block, rows) if self._targets else block


class ArraySource(MatrixSource):
    """A caller's arrays, which are never changed.

    Parameters
    ----------
    X : (n_rows, n_columns), or (n_columns,) for one row
        A dense array, list, data frame or memory map, any SciPy sparse matrix, an h5py dataset,
        or the `X` of a backed AnnData object.
    y : optional
        One number or string a row, a 0/1 matrix, a collection of labels a row, or a matrix of
        several real targets.
    weights : (n_rows,), optional
        Finite and not negative.
    index_base
        The index of column 0.
    """

    def __init__(self, X: Any, y: Any = None, weights: Any = None, index_base: int = 0) -> None:
        require_unmasked(X=X, y=y, weights=weights)
        if (item := _hdf5_item(X)) is None:
            matrix = _matrix_of(X)
        else:
            files = ForeignFiles({})
            matrix = matrix_at(Node(files, None, item), "X")
            self._buffer_bytes = files.buffer_bytes
        super().__init__(
            matrix,
            None if y is None else labels_of(y),
            None if weights is None else checked_weights(weights, matrix.n_rows),
            index_base,
        )
        if library_of(X):
            self.column_names = column_names_of(X)


def _hdf5_item(X: Any) -> Any:
    """Return h5py's object for a matrix in a file that the caller has open, or None."""
    item = X.group if type(X).__module__.startswith("anndata") and hasattr(X, "group") else X
    is_vector = len(getattr(item, "shape", ())) == 1
    return item if type(item).__module__.startswith("h5py") and not is_vector else None


def _matrix_of(X: Any) -> DenseMatrix | CsrMatrix:
    if hasattr(type(X), "tocsr"):
        X = X if X.format == "csr" else X.tocsr()
        shape = X.shape if len(X.shape) == 2 else (1, X.shape[0])
        return CsrMatrix(X.indptr, X.indices, X.data, shape, "X")
    if type(X) is not np.ndarray:
        refuse_lazy(X)
        X = _dense_of(X)
    if len(X.shape) == 1:
        X = np.asarray(X)[np.newaxis] if X.shape[0] else np.empty((0, 0))
    if len(X.shape) != 2:
        raise DataError(f"X has shape {X.shape}. Give a matrix of rows, one row, or a path.")
    return DenseMatrix(X, "X")


def _dense_of(X: Any) -> Any:
    if len(getattr(X, "shape", ())) == 2:
        if hasattr(X, "iloc"):
            return _FrameArray(X)
        # Dropping the pages of a copy-on-write map would undo the caller's changes.
        if isinstance(X, np.memmap) and X.mode in ("r", "r+", "w+") and X.size:
            return _MappedArray(X)
    try:
        return np.asarray(X)
    except ValueError as error:
        raise DataError("The rows of X differ in length. Pad them, or use a sparse X.") from error


def checked_weights(weights: Any, n_rows: int, what: str = "weight") -> np.ndarray:
    """One finite number a row, which is not negative."""
    array = np.asarray(weights)
    if array.dtype == object:  # Decimals, or pandas' own integers
        with suppress(TypeError, ValueError):
            array = array.astype(np.float64)
    if array.dtype.kind not in "fiub" or array.shape not in ((), (n_rows,)):
        raise DataError(
            f"The {what}s have shape {array.shape} and dtype {array.dtype}, but X has "
            f"{n_rows:,} rows. Give one number a row."
        )
    array = np.broadcast_to(array, (n_rows,))
    if n_rows and not 0 <= array.min() <= array.max() < np.inf:
        row = int(np.argmin((array >= 0) & (array < np.inf)))
        raise DataError(f"Row {row} has {what} {array[row]}. It must be finite, and not negative.")
    return array


def with_exposure(source: RowSource, values: Any) -> View:
    """The rows with an exposure that was given as one number each."""
    info = source.info
    exposure = checked_weights(values, info.n_rows, "exposure")
    zeros = np.flatnonzero(exposure == 0)
    for rows in np.split(zeros, range(_CHECKED_ROWS, len(zeros), _CHECKED_ROWS)):
        block = source.take(rows)
        targets = block.extra.get("targets", block.label_keys.view(np.float64))
        for row, *_ in np.argwhere(targets > 0)[: not info.labels.multilabel]:
            raise DataError(
                f"Row {rows[row]} has exposure 0, yet a target above 0. Correct it or drop the row."
            )
    tag = f"exposure {xxhash.xxh3_64_hexdigest(np.ascontiguousarray(exposure).data)}"
    view = View(source, tag, map=partial(_exposed, exposure), extra={"exposure": (), **info.extra})
    view.shareable = False
    return view


def _exposed(exposure: np.ndarray, block: Block, numbers: np.ndarray) -> Block:
    return replace(block, extra=block.extra | {"exposure": exposure[numbers].astype(np.float64)})


class _FrameArray:
    """A data frame, whose columns of mixed types are joined only a block at a time."""

    def __init__(self, frame: Any) -> None:
        self._frame, self.shape = frame, frame.shape
        single = all(dtype == np.float32 for dtype in frame.dtypes)
        self.dtype = np.dtype(np.float32 if single else np.float64)
        for column, dtype in frame.dtypes.items():
            if dtype.kind not in "fiubO":
                raise DataError(f"X, column {column!r}: {dtype} is not a real number. Convert it.")

    def __getitem__(self, rows: RowNumbers) -> np.ndarray:
        try:
            return self._frame.iloc[rows].to_numpy(self.dtype, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise DataError(f"X must hold only numbers: {error}.") from error


class _MappedArray:
    """A shared memory map, whose pages are let go once copied so that they do not add up."""

    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.dtype = np.asarray(array), array.shape, array.dtype
        self._mapping = array._mmap if hasattr(mmap, "MADV_DONTNEED") else None

    def __getitem__(self, rows: RowNumbers) -> np.ndarray:
        if isinstance(rows, slice):
            return self._copy(rows)
        windows = rows * abs(self._array.strides[0]) // FAULT_BYTES
        groups = np.split(rows, np.flatnonzero(np.diff(windows)) + 1)
        return np.concatenate([self._copy(group) for group in groups])

    def _copy(self, rows: RowNumbers) -> np.ndarray:
        part = np.array(self._array[rows])
        if self._mapping is not None:
            first, last = (rows.start, rows.stop - 1) if isinstance(rows, slice) else rows[[0, -1]]
            origin = np.frombuffer(self._mapping, np.uint8).ctypes.data
            corners = [
                self._array[row:, column:].ctypes.data - origin
                for row in (first, last)
                for column in (0, -1)
            ]
            start = max(0, min(corners) // FAULT_BYTES - 1) * FAULT_BYTES
            self._mapping.madvise(mmap.MADV_DONTNEED, start, max(corners) + FAULT_BYTES - start)
        return part
