"""Streaming bytes to a file while the caller makes more."""

from __future__ import annotations

import errno
import mmap
import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ooc_elm.runtime.atomic import output_error, require_space

_BUFFER_BYTES = 1024**2
_WIDE_BUFFER_BYTES = 4 * 1024**2
_SYNC_BYTES = 16 * 1024**2
SINK_BYTES = 2 * _BUFFER_BYTES
WIDE_SINK_BYTES = 2 * _WIDE_BUFFER_BYTES


class Sink:
    """Appends to `file`, from a page boundary on, in another thread. Errors name `path`.

    One buffer is filled while the other is written. They are mapped, which aligns them to pages.
    """

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._n_bytes = 0
        self._file, self._path = file, path
        self._map_buffers(_BUFFER_BYTES)
        self._threads = ThreadPoolExecutor(2, thread_name_prefix="ooc-elm-store")
        self._writing: Future[None] | None = None
        self._syncing: Future[None] | None = None
        self._is_direct = False

    def bypass_cache(self) -> None:
        """Write straight to the disk, where the system and the file system offer that.

        Finding fresh memory to cache every page can cost more than parsing the text does, above
        all in a virtual machine, and it pushes out what other programs have cached.
        """
        with suppress(OSError):
            self._set_direct(True)

    def widen(self) -> None:
        """Hold `WIDE_SINK_BYTES`, so as to wait for the disk less often. Call it before `write`."""
        assert not self._n_bytes
        self._map_buffers(_WIDE_BUFFER_BYTES)

    def write(self, data: bytes | memoryview) -> None:
        while len(data):
            filled = self._n_bytes % self._buffer_bytes
            count = min(len(data), self._buffer_bytes - filled)
            self._buffers[0][filled : filled + count] = data[:count]
            data, self._n_bytes = data[count:], self._n_bytes + count
            if filled + count == self._buffer_bytes:
                self._hand_over(self._buffer_bytes)

    def finish(self) -> None:
        """Wait until all is written, and give the file back for ordinary use."""
        self._hand_over(self._n_bytes % self._buffer_bytes)
        self._wait(self._writing)
        self._wait(self._syncing)
        self._set_direct(False)
        self._buffers.clear()

    def close(self) -> None:
        self._threads.shutdown()

    def _map_buffers(self, n_bytes: int) -> None:
        self._buffer_bytes = n_bytes
        self._buffers = [memoryview(mmap.mmap(-1, n_bytes)) for _ in range(2)]

    def _hand_over(self, n_bytes: int) -> None:
        self._wait(self._writing)
        self._writing = self._threads.submit(self._write_out, self._buffers[0][:n_bytes])
        self._buffers.reverse()
        if n_bytes and not self._n_bytes % _SYNC_BYTES:
            require_space(self._path, 4 * self._buffer_bytes)  # Stop before the disk is quite full.
            # Keeping the disk busy makes the last sync short.
            if not self._is_direct and (self._syncing is None or self._syncing.done()):
                self._wait(self._syncing)
                self._syncing = self._threads.submit(os.fsync, self._file.fileno())

    def _write_out(self, data: memoryview) -> None:
        while len(data):
            try:
                data = data[self._file.write(data) :]
            except OSError as error:
                if not (self._is_direct and error.errno == errno.EINVAL):
                    raise
                self._set_direct(False)  # This disk wants larger pages, or a write fell short.

    def _wait(self, task: Future[None] | None) -> None:
        """The system reports a failed write to one sync only, so each one's result counts."""
        try:
            if task:
                task.result()
        except OSError as error:
            raise output_error(self._path, error) from error

    def _set_direct(self, direct: bool) -> None:
        if hasattr(os, "O_DIRECT") and direct != self._is_direct:
            import fcntl

            flags = fcntl.fcntl(self._file, fcntl.F_GETFL)
            fcntl.fcntl(self._file, fcntl.F_SETFL, flags ^ os.O_DIRECT)
            self._is_direct = direct
