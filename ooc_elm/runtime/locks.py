"""Taking turns at a file that several jobs read and then replace."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ooc_elm.runtime.atomic import PathLike, is_stream, output_error
from ooc_elm.runtime.open_file import Stamp, stamp_of

if sys.platform != "win32":
    import fcntl

logger = logging.getLogger("ooc_elm")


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
    refuses to replace a file that another job has open, and takes no turns. The filelock
    package will not do: it leaves its file behind, and fails on that of another user.
    """
    if sys.platform == "win32" or is_stream(path):
        yield
        return
    target = Path(os.path.realpath(path))
    lock = target.with_name(f".{target.name[:60]}.lock")
    try:
        descriptor = _acquire(lock, path)
    except OSError as error:
        raise output_error(lock, error) from error
    try:
        yield
    finally:
        with suppress(OSError):
            lock.unlink()
        os.close(descriptor)


def _acquire(lock: Path, name: PathLike) -> int:
    """Lock the file, again if the job before removed it while this one waited."""
    while True:
        # Another user's file may only be read, which is enough for a lock except on NFS.
        try:
            descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
        except PermissionError:
            descriptor = os.open(lock, os.O_RDONLY | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            logger.warning("Waiting for another job to finish changing %s.", name)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError:  # a file system without locks; saving still notices a lost change
            return descriptor
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), os.stat(lock)):
                return descriptor
        os.close(descriptor)
