"""Arrays in other programs' files, read a few rows at a time."""

from __future__ import annotations

import math
import os
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ooc_elm.data.arrays.matrix import RowNumbers
from ooc_elm.data.raw_file import WINDOW_BYTES, RawFile
from ooc_elm.data.source import BLOCK_BYTES
from ooc_elm.errors import DataError
from ooc_elm.runtime.hdf5 import H5PY_FAILURES

# Rows of chunks larger than this are read in parts, at the price of decompressing them again.
_BAND_BYTES = 32 * 1024**2
# HDF5 spends some kilobytes on each chunk that one read touches.
_CHUNKS_AT_ONCE = 256
_CHUNK_OVERHEAD_BYTES = 8 * 1024
_METADATA_CACHE_BYTES = 256 * 1024
_STRING_BYTES = 128
_READ_AHEAD_BYTES = 8 * 1024**2


class ForeignFile(RawFile):
    """A file without checksums, watched by its size and time of change instead."""

    def __init__(self, path: Path, name: str) -> None:
        super().__init__(path, name)
        self.path = path
        self.arrays: list[RawArray | ChunkedArray] = []
        self._hdf5: Any = None

    def close(self) -> None:
        self.arrays.clear()  # They refer back to the file, which would keep their buffers alive.
        if self._hdf5 is not None:
            self._hdf5.close()
        super().close()

    @property
    def hdf5(self) -> Any:
        if self._hdf5 is None:
            import h5py

            try:
                self._hdf5 = h5py.File(self.path, "r", rdcc_nbytes=0, locking=False)
            except OSError:  # HDF5 insists on the same locking if this process has it open.
                self._hdf5 = h5py.File(self.path, "r", rdcc_nbytes=0)
            if not os.path.samestat(os.stat(self.path), os.fstat(self.handle.fileno())):
                raise DataError(f"{self.name} was replaced while in use. Run the job again.")
            # Left alone, the cache of chunk indexes grows with the file.
            config = self._hdf5.id.get_mdc_config()
            config.set_initial_size = True
            config.initial_size = config.min_size = config.max_size = _METADATA_CACHE_BYTES
            self._hdf5.id.set_mdc_config(config)
        return self._hdf5

    def npy_array(self) -> RawArray:
        """Read the header of a .npy file."""
        try:
            self.handle.seek(0)
            old = np.lib.format.read_magic(self.handle) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            shape, fortran, dtype = read(self.handle)
        except Exception as error:  # NumPy's header parser lets through the tokenizer's errors.
            raise DataError(f"{self.name} has a damaged .npy header. Save it again.") from error
        if dtype.hasobject:
            raise DataError(
                f"{self.name} holds pickled objects, which are never loaded. Save it with a "
                "numeric or string dtype."
            )
        array = RawArray(self, self.handle.tell(), shape, dtype, fortran)
        self.arrays.append(array)
        return array

    def hdf5_array(self, dataset: Any) -> RawArray | ChunkedArray:
        import h5py

        name = f"{self.name}:{dataset.name}"
        if not isinstance(dataset, h5py.Dataset) or not dataset.shape:
            raise DataError(f"{name} is not an array. Name a dataset of rows.")
        plain = (
            dataset.dtype.kind in "fiu"
            and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
            and dataset.file == self.hdf5
            and dataset.size
            and dataset.id.get_storage_size() == dataset.nbytes
        )
        if plain and (offset := dataset.id.get_offset()):
            self.arrays.append(RawArray(self, offset, dataset.shape, dataset.dtype))
        else:
            self.arrays.append(ChunkedArray(self, dataset, name))
        return self.arrays[-1]


class RawArray:
    """An array whose bytes lie in one piece.

    It is read by position: its rows are copied into CSR form anyway, and a mapping would turn
    a truncated file into a bus error.
    """

    buffer_bytes = WINDOW_BYTES + BLOCK_BYTES

    def __init__(
        self,
        file: ForeignFile,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
        fortran: bool = False,
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._file, self._offset, self._by_column = file, offset, fortran and len(shape) == 2
        if min(shape, default=0) < 0 or offset + math.prod(shape) * dtype.itemsize > file.size:
            raise DataError(f"{file.name} is cut short. Copy or save it again.")

    def __getitem__(self, rows: RowNumbers) -> np.ndarray:
        n_rows = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        if self._by_column:
            part = np.empty((n_rows, self.shape[1]), self.dtype, order="F")
            for number, column in enumerate(part.T):
                self._fill(
                    column, self._offset + number * self.shape[0] * self.dtype.itemsize, rows
                )
        else:
            part = np.empty((n_rows, *self.shape[1:]), self.dtype)
            self._fill(part, self._offset, rows)
            if isinstance(rows, slice) and n_rows:
                end = self._offset + rows.stop * part.strides[0]
                self._file.prefetch(end, min(8 * part.nbytes, _READ_AHEAD_BYTES))
        self._file.check_unchanged()
        return part

    def _fill(self, part: np.ndarray, offset: int, rows: RowNumbers) -> None:
        if not part.nbytes:
            return
        size = part.nbytes // len(part)
        if isinstance(rows, slice):
            self._file.read_into(part.reshape(-1).view(np.uint8).data, offset + size * rows.start)
        else:
            firsts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
            lengths = np.diff(firsts, append=len(rows))
            self._file.gather(offset + size * rows[firsts], size * lengths, part, size * firsts)


class ChunkedArray:
    """An HDF5 dataset read through h5py, keeping the last band of chunks that it decompressed."""

    def __init__(self, file: ForeignFile, dataset: Any, name: str) -> None:
        _require_filters(dataset, name)
        self.shape, self.dtype = dataset.shape, dataset.dtype
        self._file, self._dataset, self._name = file, dataset, name
        item_bytes = _STRING_BYTES if self.dtype.hasobject else self.dtype.itemsize
        row_bytes = max(1, math.prod(self.shape[1:]) * item_bytes)
        chunks = dataset.chunks or (max(1, WINDOW_BYTES // row_bytes), *self.shape[1:])
        chunk_bytes = math.prod(chunks) * item_bytes
        across = math.prod(
            -(-size // max(1, chunk))
            for size, chunk in zip(self.shape[1:], chunks[1:], strict=True)
        )
        self._band_rows = max(1, min(chunks[0], max(_BAND_BYTES, chunk_bytes) // row_bytes))
        bands = min(BLOCK_BYTES // (self._band_rows * row_bytes), _CHUNKS_AT_ONCE // max(1, across))
        self._load_rows = self._band_rows * max(1, bands)
        self._first, self._loaded = 0, np.empty(0)
        self._lock = threading.Lock()
        # A filter holds its input and its output, which it grows by doubling.
        self.buffer_bytes = (
            min(self._load_rows, self.shape[0]) * row_bytes
            + 3 * chunk_bytes
            + max(across, _CHUNKS_AT_ONCE) * _CHUNK_OVERHEAD_BYTES
        )

    def __getitem__(self, rows: RowNumbers) -> np.ndarray:
        in_order = isinstance(rows, slice)
        numbers = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        part, done = np.empty((len(numbers), *self.shape[1:]), self.dtype), 0
        with self._lock:
            while done < len(numbers):
                if not self._first <= numbers[done] < self._first + len(self._loaded):
                    self._load(int(numbers[done]), self._load_rows if in_order else self._band_rows)
                stop = int(np.searchsorted(numbers, self._first + len(self._loaded)))
                part[done:stop] = self._loaded[numbers[done:stop] - self._first]
                done = stop
        return part

    def _load(self, row: int, n_rows: int) -> None:
        self._first, self._loaded = row - row % self._band_rows, np.empty(0)
        self._file.check_unchanged()
        try:
            loaded = self._dataset[self._first : self._first + n_rows]
        except H5PY_FAILURES as error:
            raise DataError(
                f"{self._name} is damaged near row {row} ({error}). Copy or save it again."
            ) from error
        self._file.check_unchanged()
        if self._first + len(loaded) <= row:
            raise DataError(f"{self._name} has no row {row}: it shrank while in use.")
        self._loaded = loaded


def _require_filters(dataset: Any, name: str) -> None:
    from h5py import h5z

    options = dataset.id.get_create_plist()
    for number in range(options.get_nfilters()):
        code, _, _, label = options.get_filter(number)
        if not h5z.filter_avail(code):
            with suppress(ImportError):
                import_module("hdf5plugin")  # Importing it registers Blosc, Zstandard and others.
        if not h5z.filter_avail(code):
            filter_name = label.decode(errors="replace") or code
            raise DataError(
                f"{name} is compressed with the HDF5 filter {filter_name}, which is not "
                "installed. Run `pip install hdf5plugin`, or save it with gzip."
            )
