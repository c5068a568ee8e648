"""Batches set aside until they can be used: in memory while they are few, then on disk."""

from __future__ import annotations

import tempfile
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from threading import Lock
from typing import Any

import numpy as np

from ooc_elm.data.tables.arrow import Array, pa
from ooc_elm.errors import OutputError
from ooc_elm.runtime.atomic import PathLike

_MEMORY_BYTES, _PROBED_VALUES = 4 << 20, 64
# What a piece holds: Arrow's stream format, or else the bytes of a NumPy array of this type.
_TYPES = (None, np.float64, np.int64, np.uint64, np.bool_, np.int16, np.float32)
# Most columns of a table lose nothing in one of these, and writing is much of the time.
_NARROW_FLOATS = (np.int16, np.float32)
_ENTRY = np.dtype([("start", "i8"), ("size", "i8"), ("type", "i8")])


class Spool:
    """Batches of Arrow or NumPy arrays by key, any one of which can be read without the others.

    The file has no name, so nothing is left behind however the process ends. Each batch's list of
    pieces is in the file too, so that memory does not grow with batches times columns.
    """

    def __init__(self, folder: PathLike | None) -> None:
        self.folder = folder = None if folder is None else str(folder)
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES, dir=folder)  # noqa: SIM115
        self._numbers: dict[Any, int] = {}
        self._lists: list[tuple[int, int]] = []
        self._end, self._lock = 0, Lock()

    def __len__(self) -> int:
        return len(self._lists)

    def close(self) -> None:
        with suppress(OSError):  # Closing tries again to write what a full disk refused.
            self._file.close()

    def write(self, arrays: Mapping[Any, Any]) -> None:
        numbers = [self._numbers.setdefault(key, len(self._numbers)) for key in arrays]
        entries = np.zeros(len(self._numbers), _ENTRY)
        try:
            self._file.seek(self._end)
            for number, array in zip(numbers, arrays.values(), strict=True):
                if is_numpy := isinstance(array, np.ndarray):
                    array = _narrowed(array)
                size = self._file.write(_packed(array))
                entries[number] = self._end, size, _TYPES.index(array.dtype.type) if is_numpy else 0
                self._end += size
            self._lists.append((self._end, len(entries)))
            self._end += self._file.write(entries.tobytes())
            self._file.flush()
        except OSError as error:
            raise OutputError(
                f"Cannot write a temporary file in {self.folder or tempfile.gettempdir()}: "
                f"{error.strerror or error}. Free space there, or give --tmp-dir."
            ) from None

    def get(self, batch: int, key: Hashable) -> Any:
        """One array, or None if that batch has none under this key."""
        start, n_entries = self._lists[batch]
        if (number := self._numbers.get(key, n_entries)) >= n_entries:
            return None
        entry = self._bytes(start + number * _ENTRY.itemsize, _ENTRY.itemsize)
        start, size, kind = np.frombuffer(entry, _ENTRY).item()
        if kind:
            array = np.frombuffer(self._bytes(start, size), _TYPES[kind])
            return array.astype(np.float64) if _TYPES[kind] in _NARROW_FLOATS else array
        return pa.ipc.open_stream(self._bytes(start, size)).read_next_batch()[0] if size else None

    def read(self) -> Iterator[dict[Any, Any]]:
        for batch in range(len(self)):
            arrays = {key: self.get(batch, key) for key in self._numbers}
            yield {key: array for key, array in arrays.items() if array is not None}

    def _bytes(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


def _narrowed(array: np.ndarray) -> np.ndarray:
    def survives(values: np.ndarray, narrow: np.ndarray) -> bool:
        return np.array_equal(narrow.astype(np.float64).view(np.int64), values.view(np.int64))

    with np.errstate(all="ignore"):
        for dtype in _NARROW_FLOATS if array.dtype == np.float64 else ():
            first = array[:_PROBED_VALUES]
            if survives(first, first.astype(dtype)) and survives(array, own := array.astype(dtype)):
                return own
    return array


def _packed(array: Array) -> Any:
    if isinstance(array, np.ndarray):
        return np.ascontiguousarray(array)
    batch, sink = pa.RecordBatch.from_arrays([array], [""]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return sink.getvalue()
