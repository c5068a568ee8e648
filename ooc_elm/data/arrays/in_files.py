"""Other programs' files, which are watched for changes, and arrays that lie plainly in them."""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ooc_elm.data.arrays.matrix import RowNumbers
from ooc_elm.data.raw_file import WINDOW_BYTES, RawFile
from ooc_elm.data.source import BLOCK_BYTES
from ooc_elm.errors import DataError
from ooc_elm.runtime.hdf5 import H5PY_FAILURES
from ooc_elm.runtime.open_file import Stamp, changed, stamp_of

# Rows that are cheap only when read together are kept in bands of up to this size.
BAND_BYTES = 32 * 1024**2
# A piece of a column this long costs more to copy than to ask for.
_COLUMN_PIECE_BYTES = 4096
_COLUMNS_AT_ONCE = 4096
_METADATA_CACHE_BYTES = 256 * 1024
_READ_AHEAD_BYTES = 8 * 1024**2

Stamps = dict[Path, Stamp]


class ForeignFile(RawFile):
    """A file without checksums, watched by its size and time of change instead."""

    def __init__(self, path: Path, name: str) -> None:
        super().__init__(path, name)
        self.path = path
        self._opened = ExitStack()
        self._close_hdf5 = weakref.finalize(self, self._opened.close)

    def close(self) -> None:
        self._close_hdf5()
        super().close()

    @cached_property
    def hdf5(self) -> Any:
        """The root group. Links to other files must not be left to it; see `hdf5_nodes`."""
        import h5py

        # Given a handle, HDF5 takes no lock, and does not tie the caller's own opening to ours.
        handle = self._opened.enter_context(open(self.path, "rb", buffering=0))  # noqa: SIM115
        if not os.path.sameopenfile(handle.fileno(), self.handle.fileno()):
            raise changed(self.name)
        try:
            file = self._opened.enter_context(h5py.File(handle, "r", rdcc_nbytes=0))
        except H5PY_FAILURES as error:
            raise damaged(self.name, error) from error
        # Left alone, the cache of chunk indexes grows with the file.
        config = file.id.get_mdc_config()
        config.set_initial_size = True
        config.initial_size = config.min_size = config.max_size = _METADATA_CACHE_BYTES
        file.id.set_mdc_config(config)
        return file


class ForeignFiles:
    """The files behind one matrix and its labels, which must all stay as they were first seen.

    Attributes
    ----------
    stamps
        How each file was first seen. Whoever opens the same files again passes these on.
    buffer_bytes
        What the arrays that have been opened in them hold while they are read.
    """

    def __init__(self, stamps: Stamps) -> None:
        self.stamps = stamps
        self.buffer_bytes = 0
        self._files: dict[Path, ForeignFile] = {}
        self._others: list[ForeignFiles] = []

    def open(self, path: Path, name: str) -> ForeignFile:
        path = path.absolute()
        if path not in self._files:
            file = self._files[path] = ForeignFile(path, name)
            file.check_unchanged(self.stamps.setdefault(path, file.stamp))
        return self._files[path]

    def watch(self, path: Path) -> None:
        """Check a file that something else reads."""
        stamp = stamp_of(path) or (0, 0)
        if self.stamps.setdefault(path, stamp) != stamp:
            raise changed(str(path))

    def subset(self) -> ForeignFiles:
        """Return a set of files that can be closed by itself, and is closed with these."""
        self._others.append(ForeignFiles(self.stamps))
        return self._others[-1]

    def close(self) -> None:
        for subset in self._others:
            subset.close()
        for file in self._files.values():
            file.close()
        self._files, self._others = {}, []

    def npy_array(self, file: ForeignFile) -> RawArray | BandedArray:
        """Read the header of a .npy file."""
        try:
            file.handle.seek(0)
            old = np.lib.format.read_magic(file.handle) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            shape, by_column, dtype = read(file.handle)
        except Exception as error:  # NumPy's header parser lets through the tokenizer's errors.
            raise DataError(f"{file.name} has a damaged .npy header. Save it again.") from error
        if dtype.hasobject:
            raise DataError(
                f"{file.name} holds pickled objects, which are never loaded. Save it with a "
                "numeric or string dtype."
            )
        return self.plain_array(file, file.handle.tell(), shape, dtype, by_column)

    def plain_array(
        self, file: RawFile, offset: int, shape: tuple[int, ...], dtype: np.dtype, by_column: bool
    ) -> RawArray | BandedArray:
        """Open an array whose bytes lie in one piece, row after row or column after column."""
        if min(shape, default=0) < 0 or offset + math.prod(shape) * dtype.itemsize > file.size:
            raise DataError(f"{file.name} is cut short. Copy or save it again.")
        array: RawArray | BandedArray
        if by_column and len(shape) == 2 and min(shape) > 1 and dtype.itemsize:
            array = _by_column(file, offset, shape, dtype)
        else:
            array = RawArray(file, offset, shape, dtype)
        self.buffer_bytes += array.buffer_bytes
        return array


class RawArray:
    """An array whose rows follow one another in a file.

    It is read by position: its rows are copied into CSR form anyway, and a mapping would turn
    a truncated file into a bus error.
    """

    buffer_bytes = WINDOW_BYTES + BLOCK_BYTES

    def __init__(self, file: RawFile, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self._file, self._offset = file, offset

    def __getitem__(self, rows: RowNumbers) -> np.ndarray:
        n_rows = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        part = np.empty((n_rows, *self.shape[1:]), self.dtype)
        if not part.nbytes:
            return part
        size = part.nbytes // n_rows
        if isinstance(rows, slice):
            start = self._offset + size * rows.start
            self._file.fill(part.reshape(-1).view(np.uint8).data, start)
            self._file.prefetch(start + part.nbytes, min(8 * part.nbytes, _READ_AHEAD_BYTES))
        else:
            firsts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
            lengths = np.diff(firsts, append=len(rows))
            starts = self._offset + size * rows[firsts]
            self._file.gather(starts, size * lengths, part, size * firsts)
        self._file.check_unchanged()
        return part


class BandedArray:
    """An array that is read a band of rows at a time, and keeps the last one.

    `read_rows` returns a range of rows, and holds `reading_bytes` besides. A range starts at a
    multiple of `band_rows`. It has that many rows, or `streamed_rows` when they are read in order.
    """

    def __init__(
        self,
        read_rows: Callable[[int, int], np.ndarray],
        shape: tuple[int, ...],
        dtype: np.dtype,
        *,
        row_bytes: int,
        band_rows: int,
        streamed_rows: int,
        reading_bytes: int,
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self.buffer_bytes = min(streamed_rows, shape[0]) * row_bytes + reading_bytes
        self._read_rows, self._band_rows, self._streamed_rows = read_rows, band_rows, streamed_rows
        self._first, self._band = 0, np.empty(0)
        self._lock = threading.Lock()

    def __getitem__(self, rows: RowNumbers) -> np.ndarray:
        in_order = isinstance(rows, slice)
        numbers = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        part, done = np.empty((len(numbers), *self.shape[1:]), self.dtype), 0
        with self._lock:
            while done < len(numbers):
                row = int(numbers[done])
                if not self._first <= row < self._first + len(self._band):
                    self._load(row, self._streamed_rows if in_order else self._band_rows)
                stop = int(np.searchsorted(numbers, self._first + len(self._band)))
                places = numbers[done:stop] - self._first
                wanted = slice(places[0], places[-1] + 1) if in_order else places
                part[done:stop] = self._band[wanted]
                done = stop
        return part

    def _load(self, row: int, n_rows: int) -> None:
        self._first, self._band = row - row % self._band_rows, np.empty(0)
        self._band = self._read_rows(self._first, min(self._first + n_rows, self.shape[0]))


def _by_column(file: RawFile, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> BandedArray:
    """Every column costs a read, so each read must fetch many more rows than a wide block has."""
    (n_rows, n_columns), size = shape, dtype.itemsize

    def read_rows(start: int, stop: int) -> np.ndarray:
        columns = np.empty((n_columns, stop - start), dtype)
        for first in range(0, n_columns, _COLUMNS_AT_ONCE):
            numbers = np.arange(first, min(first + _COLUMNS_AT_ONCE, n_columns))
            lengths = np.full(len(numbers), size * (stop - start))
            starts = offset + size * (numbers * n_rows + start)
            file.gather(starts, lengths, columns, numbers * lengths)
        file.check_unchanged()
        return columns.T

    row_bytes = n_columns * size
    band_rows = max(1, min(_COLUMN_PIECE_BYTES // size, BAND_BYTES // row_bytes))
    return BandedArray(
        read_rows,
        shape,
        dtype,
        row_bytes=row_bytes,
        band_rows=band_rows,
        streamed_rows=band_rows * max(1, BLOCK_BYTES // (band_rows * row_bytes)),
        reading_bytes=RawArray.buffer_bytes,
    )


def damaged(name: str, error: Exception) -> DataError:
    return DataError(
        f"{name} is damaged or cut short ({error}). Copy or make it again, or close it in the "
        "program that is writing it."
    )
