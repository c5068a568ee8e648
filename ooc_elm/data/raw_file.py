"""One descriptor on a file, read by position or through a mapping, from any thread."""

from __future__ import annotations

import mmap
import os
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from ooc_elm.data import _rows
from ooc_elm.errors import DataError
from ooc_elm.runtime.open_file import OpenFile, Stamp, changed, stamp_of

# Touching one page can map its neighbours, up to a huge page.
FAULT_BYTES = 2 * 1024**2
# Scattered spans that start in one window of this size are fetched together.
WINDOW_BYTES = 256 * 1024
# A read costs about as much as copying this many more bytes.
_READ_COST_BYTES = 16 * 1024
_SPANS_AT_ONCE = 4096


class RawFile(OpenFile):
    """A file of rows, of which a missing part is an error."""

    def __init__(self, path: Path, name: str) -> None:
        try:
            super().__init__(open(path, "rb", buffering=0), name)  # noqa: SIM115
        except OSError as error:
            raise DataError(f"Cannot read {name}: {error.strerror}. Check the path.") from error
        self._mapping: mmap.mmap | None = None
        self.stamp = stamp_of(self.handle.fileno()) or (0, 0)

    @property
    def size(self) -> int:
        return os.fstat(self.handle.fileno()).st_size

    def check_unchanged(self, stamp: Stamp | None = None) -> None:
        """Refuse a file whose stamp is not `stamp`, or not what it was."""
        if stamp_of(self.handle.fileno()) != (stamp or self.stamp):
            raise changed(self.name)

    def close(self) -> None:
        self._mapping = None  # It is unmapped when the last block that uses it goes.
        super().close()

    def read(self, offset: int, n_bytes: int) -> np.ndarray:
        buffer = np.empty(n_bytes, np.uint8)
        self.fill(buffer.data, offset)
        return buffer

    def fill(self, target: memoryview, offset: int) -> None:
        try:
            if not self.read_into(target, offset):
                raise self._cut_short()
        except OSError as error:
            raise DataError(f"Cannot read {self.name}: {error.strerror}.") from error

    def gather(
        self, offsets: np.ndarray, lengths: np.ndarray, target: np.ndarray, to: np.ndarray
    ) -> None:
        """Read spans, sorted by offset, to the byte positions `to` of `target`."""
        target = target.reshape(-1).view(np.uint8)
        for first in range(0, len(offsets), _SPANS_AT_ONCE):
            batch = slice(first, first + _SPANS_AT_ONCE)
            self._gather_batch(offsets[batch], lengths[batch], target, to[batch])

    def _gather_batch(
        self, offsets: np.ndarray, lengths: np.ndarray, target: np.ndarray, to: np.ndarray
    ) -> None:
        ends = offsets + lengths
        apart = (offsets[1:] - ends[:-1] > _READ_COST_BYTES) | (
            np.diff(offsets // WINDOW_BYTES) != 0
        )
        bounds = np.concatenate([[0], np.flatnonzero(apart) + 1, [len(offsets)]])
        starts = offsets[bounds[:-1]]
        sizes = np.maximum.reduceat(ends, bounds[:-1]) - starts
        reads = list(zip(starts.tolist(), sizes.tolist(), pairwise(bounds.tolist()), strict=True))
        # Asking for everything first lets the disk work on many reads at once.
        for start, size, _ in reads:
            self.prefetch(start, size)
        view, places = target.data, to.tolist()
        for start, size, (first, last) in reads:
            if last - first == 1:
                self.fill(view[places[first] : places[first] + size], start)
            else:
                run = slice(first, last)
                window = self.read(start, size)
                _rows.copy_spans(window, offsets[run] - start, target, to[run], lengths[run])

    def view(self, offset: int, n_bytes: int) -> np.ndarray:
        """Map bytes read-only; their pages count as memory until they are released."""
        if self.size < offset + n_bytes:
            raise self._cut_short()
        if self._mapping is None:
            try:
                self._mapping = mmap.mmap(self.handle.fileno(), 0, access=mmap.ACCESS_READ)
            except OSError:  # The file system cannot map, or address space is limited.
                return self.read(offset, n_bytes)
        return np.frombuffer(self._mapping, np.uint8, n_bytes, offset)

    def release(self, offset: int, n_bytes: int) -> None:
        """Unmap pages from this process. Views of them stay valid, and fault them in again."""
        if self._mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
            start = max(0, offset // FAULT_BYTES - 1) * FAULT_BYTES
            self._mapping.madvise(mmap.MADV_DONTNEED, start, offset + n_bytes + FAULT_BYTES - start)

    def prefetch(self, offset: int, n_bytes: int) -> None:
        """Have the system start reading into its cache, which is not this process's memory."""
        if n_bytes > 0 and hasattr(os, "posix_fadvise"):
            with suppress(OSError):
                os.posix_fadvise(self.handle.fileno(), offset, n_bytes, os.POSIX_FADV_WILLNEED)

    def _cut_short(self) -> DataError:
        return DataError(
            f"{self.name} is cut short: it was truncated or overwritten. Copy or make it again."
        )
