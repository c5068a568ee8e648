"""Opening a text file or standard input, and noticing if it changes while it is read."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

from ooc_elm.data.locations import STANDARD_INPUT
from ooc_elm.data.text.streams import File
from ooc_elm.errors import DataError, OocElmError
from ooc_elm.runtime.open_file import Stamp, changed, stamp_of


def regular_size(path: str) -> int | None:
    """The size of a regular file, which can be read twice; None for a pipe or a device."""
    if path == STANDARD_INPUT:
        return None
    with _blaming_input(path):
        stamp = stamp_of(path)
    return stamp[0] if stamp else None


@contextmanager
def open_input(path: str, name: str) -> Iterator[File]:
    """Yield the file, which is called `name` in messages."""
    with _blaming_input(name), _opened(path) as file:
        stamp = _stamp(file)
        try:
            yield file
        except DataError:
            if _stamp(file) == stamp:  # A change is the better explanation of a broken line.
                raise
        if _stamp(file) != stamp:
            raise changed(name)


def _stamp(file: File) -> Stamp | None:
    try:
        return stamp_of(file.fileno())
    except io.UnsupportedOperation:  # standard input that a program has replaced
        return None


@contextmanager
def _opened(path: str) -> Iterator[File]:
    if path != STANDARD_INPUT:
        with open(path, "rb", buffering=0) as file:
            yield file
    elif sys.stdin is None:
        raise DataError("standard input is closed. Pipe the text in, or name a file.")
    else:
        _widen_pipe(sys.stdin)
        yield cast(File, sys.stdin.buffer)


def _widen_pipe(pipe: Any) -> None:
    """Let the command that feeds the pipe run ahead while a chunk is handed on."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe.fileno(), fcntl.F_SETPIPE_SZ, 1 << 20)


@contextmanager
def _blaming_input(name: str) -> Iterator[None]:
    try:
        yield
    except OocElmError:
        raise
    except OSError as error:
        reason = (error.strerror or str(error)).lower()
        raise DataError(f"Cannot read {name}: {reason}. Check the path and its access.") from None
