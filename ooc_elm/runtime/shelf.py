"""Numbered bundles of arrays that need not fit in memory. Each is read only when it is wanted."""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from ooc_elm.errors import ModelError
from ooc_elm.runtime.atomic import output_error, require_space
from ooc_elm.runtime.open_file import OpenFile

_TYPES = ("<f8", "<f4", "<i8", "<i4", "<u8")
_SLOT_BYTES = 4096


def pack(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Vectors and matrices as bytes: their number, each one's type, length and width, then each.

    The header's numbers are int64, a vector's width is -1, and arrays start at multiples of 8.
    """
    header = [len(arrays)]
    for array in arrays:
        width = array.shape[1] if array.ndim == 2 else -1
        header += [_TYPES.index(array.dtype.str), len(array), width]
    parts = [np.array(header, "<i8").view(np.uint8)]
    for array in arrays:
        parts.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        parts.append(np.zeros(-array.nbytes % 8, np.uint8))
    return np.concatenate(parts)


def unpack(content: np.ndarray) -> list[np.ndarray]:
    """Views of the arrays. Raises `ValueError` or `IndexError` if the header is wrong."""
    count = int(content[:8].view("<i8")[0])
    at, arrays = 8 + 24 * count, []
    for code, length, width in content[8:at].view("<i8").reshape(count, 3).tolist():
        dtype = np.dtype(_TYPES[code])
        size = length * abs(width) * dtype.itemsize
        shape = (length, width) if width >= 0 else length
        arrays.append(content[at : at + size].view(dtype).reshape(shape))
        at += size + -size % 8
    return arrays


class Scratch(OpenFile):
    """A file for bundles. The places of those that are no longer referred to are used again."""

    def __init__(self, folder: Path | None = None, path: Path | None = None) -> None:
        """Without a `path` it has no name, so it cannot outlive the process."""
        self._place = path or folder or Path(tempfile.gettempdir())
        try:
            file = (
                open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)  # noqa: SIM115
                if path
                else tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
            )
        except OSError as error:
            raise output_error(f"temporary files in {self._place}", error) from error
        super().__init__(file, str(self._place))
        self.owner = os.getpid()
        self._end, self._end_lock = _slot_size(file.seek(0, os.SEEK_END)), threading.Lock()
        self._vacant: dict[int, list[int]] = {}

    def require_room(self, n_bytes: int) -> None:
        require_space(self._place, n_bytes)

    def put(self, content: np.ndarray) -> int:
        """Write the bytes, and return their offset."""
        with self._end_lock:
            if vacant := self._vacant.get(_slot_size(len(content))):
                offset = vacant.pop()
            else:
                offset, self._end = self._end, self._end + _slot_size(len(content))
        try:
            self.write(content, offset)
        except OSError as error:
            raise output_error(f"temporary files in {self._place}", error) from error
        return offset

    def holds(self, offset: int, length: int, checksum: int) -> bool:
        content = np.empty(length, np.uint8)
        return (
            self.read_into(content, offset) and xxhash.xxh3_64_intdigest(content.data) == checksum
        )

    def release(self, offset: int, length: int) -> None:
        self._vacant.setdefault(_slot_size(length), []).append(offset)


def _slot_size(length: int) -> int:
    return length + -length % _SLOT_BYTES


@dataclass(frozen=True, eq=False)
class Bundle:
    """Packed arrays, in memory or at an offset of a file. It never changes, so models share it."""

    home: np.ndarray | OpenFile
    offset: int
    length: int
    checksum: int

    @classmethod
    def of(cls, content: np.ndarray, scratch: Scratch | None = None) -> Bundle:
        checksum = xxhash.xxh3_64_intdigest(content.data)
        if scratch:
            return cls(scratch, scratch.put(content), len(content), checksum)
        return cls(content, 0, len(content), checksum)

    def content(self) -> np.ndarray:
        if isinstance(self.home, np.ndarray):
            return self.home[self.offset : self.offset + self.length]
        content = np.empty(self.length, np.uint8)
        self.home.read_into(content, self.offset)
        if xxhash.xxh3_64_intdigest(content.data) != self.checksum:
            raise ModelError(
                f"{self.home.name} is damaged: a cell does not match its checksum. Restore a copy."
            )
        return content

    def __reduce__(self) -> tuple[Any, ...]:
        return Bundle, (self.content(), 0, self.length, self.checksum)

    def __post_init__(self) -> None:
        if isinstance(self.home, Scratch):
            weakref.finalize(self, self.home.release, self.offset, self.length)


class Shelf(tuple[Bundle | None, ...]):
    """Bundles by number, with None for an empty place. A file has them end to end."""

    @classmethod
    def laid_out(cls, home: np.ndarray | OpenFile, start: int, index: np.ndarray) -> Shelf:
        """`index` is what `listing` gave, for bundles that lie in `home` from `start` on."""
        offsets = (start + np.cumsum(index[:, 0]) - index[:, 0]).tolist()
        entries = zip(offsets, index.tolist(), strict=True)
        return cls(Bundle(home, at, *entry) if entry[0] else None for at, entry in entries)

    @property
    def nbytes(self) -> int:
        return sum(bundle.length for bundle in self if bundle)

    @property
    def resident_bytes(self) -> int:
        return sum(b.length for b in self if b and isinstance(b.home, np.ndarray))

    def listing(self) -> np.ndarray:
        """Each place's length and checksum."""
        entries = [(bundle.length, bundle.checksum) if bundle else (0, 0) for bundle in self]
        return np.array(entries, np.uint64).reshape(-1, 2)

    def contents(self) -> Iterable[np.ndarray]:
        return (bundle.content() for bundle in self if bundle)

    def replaced(self, changes: dict[int, Bundle | None]) -> Shelf:
        return Shelf(changes.get(number, bundle) for number, bundle in enumerate(self))
