"""A file that stays open while anything refers to it, and the sign that a file has changed."""

from __future__ import annotations

import os
import stat
import threading
import weakref
from typing import Any

import numpy as np

from ooc_elm.errors import DataError

# A file's size and time of change.
Stamp = tuple[int, int]


def stamp_of(file: int | str | os.PathLike[str]) -> Stamp | None:
    """The stamp of a descriptor or a path; None for a pipe or a device."""
    status = os.stat(file)
    return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


def changed(name: object) -> DataError:
    return DataError(
        f"{name} changed while it was being read. Wait until it is complete, or copy it, and run "
        "the job again."
    )


class OpenFile:
    """Reads at given offsets, from any thread, even if the file's name is taken over."""

    def __init__(self, handle: Any, name: str) -> None:
        self.name, self.handle, self._lock = name, handle, threading.Lock()
        self._close_handle = weakref.finalize(self, handle.close)

    @staticmethod
    def sharing(file: Any) -> OpenFile:
        """A handle of its own on a file that the caller will close."""
        return OpenFile(os.fdopen(os.dup(file.fileno()), "rb", buffering=0), file.name)

    def close(self) -> None:
        self._close_handle()

    def read_into(self, target: np.ndarray | memoryview, offset: int) -> bool:
        """Return whether `target` was filled. What lies past the file's end is left as it is."""
        rest = np.frombuffer(target, np.uint8).data
        while len(rest):
            if hasattr(os, "preadv"):
                filled = os.preadv(self.handle.fileno(), [rest], offset)
            else:
                with self._lock:
                    self.handle.seek(offset)
                    filled = self.handle.readinto(rest)
            if not filled:
                return False
            rest, offset = rest[filled:], offset + filled
        return True

    def write(self, array: np.ndarray, offset: int) -> None:
        rest = array.data
        with self._lock:
            self.handle.seek(offset)
            while len(rest):
                rest = rest[self.handle.write(rest) :]
