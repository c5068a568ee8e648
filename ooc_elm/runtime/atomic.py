"""Outputs that appear whole or not at all, and temporary folders that outlive no job."""

from __future__ import annotations

import errno
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from ooc_elm.errors import OocElmError, OutputError
from ooc_elm.runtime.sizes import format_size

if sys.platform != "win32":
    import fcntl

PathLike = str | os.PathLike[str]

_SCRATCH_PREFIX = ".ooc-elm-tmp-"
_LOCK_NAME = ".lock"
_MAX_LINKS = 40
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic_output(path: PathLike, *, seekable: bool = False) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block ends without an error.

    A link keeps pointing at its target, which is replaced. A device, pipe or descriptor is
    yielded itself; with `seekable`, it is sent the finished temporary file instead.
    """
    path = Path(path)
    check_output(path)
    stream = is_stream(path)
    if stream and not seekable:
        with _blaming_output(path, path):
            yield path
        return
    target = Path(os.path.realpath(path))
    with scratch_folder(None if stream else target.parent) as folder:
        temporary = folder / f"part{path.suffix[:16]}"
        with _blaming_output(path, temporary):
            yield temporary
        try:
            if stream:
                with open(temporary, "rb") as finished, open(path, "wb") as sink:
                    shutil.copyfileobj(finished, sink)
            else:
                _publish(temporary, target)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise output_error(path, error) from error


@contextmanager
def output_stream(path: PathLike | None) -> Iterator[IO[bytes]]:
    """A file that is written as `atomic_output` does, or for None standard output."""
    if path is not None:
        with atomic_output(path) as temporary, open(temporary, "ab") as file:
            yield file
    elif sys.stdout is None:
        raise OutputError("Standard output is closed. Name a file with -o.")
    else:
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse an output that cannot be written, or that is one of `inputs`."""
    if os.path.isdir(path):
        raise OutputError(f"{path} is a folder. Give the name of a file to write.")
    for source in inputs:
        if os.path.isfile(path) and os.path.exists(source) and os.path.samefile(path, source):
            raise OutputError(f"{path} is also an input, and would be lost. Choose another output.")
    if is_stream(path):
        if not os.access(path, os.W_OK):
            raise OutputError(f"Cannot write {path}: permission denied. Choose another output.")
        return
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(folder):
        raise OutputError(f"Cannot write {path}: the folder {folder} does not exist. Create it.")
    if not is_writable(folder):
        raise OutputError(f"Cannot write {path}: {folder} is not writable. Choose another folder.")


def require_space(path: PathLike, n_bytes: int) -> None:
    """Refuse to write `n_bytes` more at `path`, a file or folder, if its disk has no room."""
    if is_stream(path):
        return
    place = os.path.realpath(path)
    try:
        usage = shutil.disk_usage(place if os.path.isdir(place) else os.path.dirname(place))
    except OSError:
        return  # The write itself will say what is wrong.
    if usage.total and usage.free < n_bytes:  # Some network file systems report only zeros.
        raise OutputError(
            f"Cannot write {path}: it needs {format_size(n_bytes)} more and the disk has "
            f"{format_size(usage.free)} free. Free some space or write to another disk."
        )


@contextmanager
def scratch_folder(parent: PathLike | None = None) -> Iterator[Path]:
    """Yield a private folder in `parent` (default: the system's), and remove it afterwards.

    The folder is locked while in use. Unlocked ones belong to killed jobs, and are cleared.
    """
    place = Path(tempfile.gettempdir() if parent is None else parent).absolute()
    try:
        _clear_abandoned(place)
        folder, lock = _claim_folder(place)
    except OSError as error:
        raise output_error(f"temporary files in {place}", error) from error
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)
        # Windows and NFS keep a folder for as long as a file in it is open.
        shutil.rmtree(folder, ignore_errors=True)


def is_writable(folder: PathLike) -> bool:
    """Tell whether files can be made in `folder`, by trying: permission bits can mislead."""
    try:
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError as error:
        return error.errno in _NO_ROOM


def is_stream(path: PathLike) -> bool:
    """Tell whether `path` is a device, pipe or open descriptor, which a rename must not replace."""
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    if not stat.S_ISREG(mode):
        return not stat.S_ISDIR(mode)
    # /dev/stdout looks regular when the shell has redirected it to a file.
    link = os.path.abspath(path)
    for _ in range(_MAX_LINKS):
        folder = os.path.realpath(os.path.dirname(link))
        if folder == "/dev/fd" or (folder.startswith("/proc/") and folder.endswith("/fd")):
            return True
        if not os.path.islink(link):
            break
        link = os.path.join(folder, os.readlink(link))
    return False


def output_error(path: PathLike, error: OSError) -> OutputError:
    """Describe a failed write, with its remedy."""
    remedy = (
        "Free some space or write to another disk."
        if error.errno in _NO_ROOM
        else "Choose a folder that exists and is writable."
    )
    return OutputError(f"Cannot write {path}: {(error.strerror or str(error)).lower()}. {remedy}")


@contextmanager
def _blaming_output(path: Path, written: Path) -> Iterator[None]:
    """Reword the failures that come from writing, and let those of inputs pass."""
    try:
        yield
    except OSError as error:
        from_writing = error.errno in _NO_ROOM or str(error.filename) == str(written)
        if isinstance(error, OocElmError) or not from_writing:
            raise
        raise output_error(path, error) from error


def _publish(temporary: Path, target: Path) -> None:
    _sync(temporary, os.O_RDWR)
    with suppress(OSError):
        shutil.copymode(target, temporary)
    os.replace(temporary, target)
    with suppress(OSError):  # Not every system can sync a folder.
        _sync(target.parent, os.O_RDONLY)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def lock_file(path: Path, before_waiting: Callable[[], object] | None) -> int:
    """Return a locked descriptor. Without `before_waiting`, raise OSError rather than wait.

    The filelock package will not do: it refuses the file that another user's killed job left.
    """
    while True:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except PermissionError:  # Reading is enough for a lock, except on NFS.
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
        try:
            if sys.platform != "win32":
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if before_waiting is None:
                os.close(descriptor)
                raise
            if isinstance(error, BlockingIOError):  # Any other is a file system without locks.
                before_waiting()
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        with suppress(FileNotFoundError):  # The job before may have removed it.
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                return descriptor
        os.close(descriptor)


def _claim_folder(parent: Path) -> tuple[Path, int]:
    """Make and lock a folder, again if another job clears it between those two steps."""
    while True:
        folder = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir=parent))
        try:
            return folder, lock_file(folder / _LOCK_NAME, lambda: None)
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            if not isinstance(error, FileNotFoundError):
                raise


def _clear_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_SCRATCH_PREFIX}*") if sys.platform != "win32" else ():
        with suppress(OSError):
            status = folder.lstat()
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():
                lock = lock_file(folder / _LOCK_NAME, None)
                shutil.rmtree(folder, ignore_errors=True)
                os.close(lock)
