"""Taking turns at a file that several jobs read and then replace."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ooc_elm.runtime.atomic import PathLike, is_stream, lock_file, output_error
from ooc_elm.runtime.open_file import Stamp, stamp_of

logger = logging.getLogger("ooc_elm")

_WAITING = "Waiting for another job to finish changing %s."


@dataclass(frozen=True)
class Edition:
    """One content of a file. An output that replaces it makes another edition."""

    path: str
    inode: int
    stamp: Stamp | None

    @classmethod
    def of(cls, path: PathLike) -> Edition | None:
        with suppress(OSError):
            if not is_stream(path):
                return cls(os.path.realpath(path), os.stat(path).st_ino, stamp_of(path))
        return None

    def is_superseded_at(self, path: PathLike) -> bool:
        now = Edition.of(path)
        return now is not None and now.path == self.path and now != self


@contextmanager
def turn_to_write(path: PathLike) -> Iterator[None]:
    """Wait until no other job is in this block for `path`. A killed job's turn ends with it.

    The lock is a hidden file beside it, because HDF5 readers lock the file itself. Windows
    refuses to replace a file that another job has open, and takes no turns.
    """
    if sys.platform == "win32" or is_stream(path):
        yield
        return
    target = Path(os.path.realpath(path))
    lock = target.with_name(f".{target.name[:60]}.lock")
    try:
        descriptor = lock_file(lock, partial(logger.warning, _WAITING, path))
    except OSError as error:
        raise output_error(lock, error) from error
    try:
        yield
    finally:
        with suppress(OSError):
            lock.unlink()
        os.close(descriptor)
