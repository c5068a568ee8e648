"""A file that stays open while anything refers to it, even if its name is taken over."""

from __future__ import annotations

import os
import threading
import weakref
from typing import BinaryIO

import numpy as np


class OpenFile:
    """Reads at given offsets, from any thread. It is never mapped, so it holds no memory."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name, self._file, self._lock = name, file, threading.Lock()
        self.close = weakref.finalize(self, file.close)

    @classmethod
    def sharing(cls, file: BinaryIO) -> OpenFile:
        """A handle of its own on a file that the caller will close."""
        return cls(os.fdopen(os.dup(file.fileno()), "rb", buffering=0), file.name)

    def read_into(self, array: np.ndarray, offset: int) -> None:
        """What lies past the file's end is left as it is, for a checksum to find."""
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(array.data)  # type: ignore[attr-defined]

    def write(self, array: np.ndarray, offset: int) -> None:
        rest = array.data
        with self._lock:
            self._file.seek(offset)
            while len(rest):
                rest = rest[self._file.write(rest) :]
