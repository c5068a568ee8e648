"""One descriptor on a file, read by position or through a mapping, from any thread."""

from __future__ import annotations

import mmap
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from ooc_elm.data import _rows
from ooc_elm.errors import DataError
from ooc_elm.runtime.open_file import OpenFile, Stamp, changed, stamp_of

# Touching one page can map its neighbours, up to a huge page.
FAULT_BYTES = 2 * 1024**2
# Scattered spans that lie close together in a window of this size are fetched together.
WINDOW_BYTES = 256 * 1024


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
        target, window = target.reshape(-1).view(np.uint8), np.empty(WINDOW_BYTES, np.uint8)
        n_read = _rows.read_spans(self.handle.fileno(), offsets, lengths, target, to, window)
        for span in range(n_read, len(offsets)):
            self.fill(target[to[span] :][: lengths[span]].data, int(offsets[span]))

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
