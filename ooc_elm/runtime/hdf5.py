"""Opening and creating this package's HDF5 files so that damage and full disks end cleanly.

h5py is imported on use, because workers and text-only commands never need it.
"""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO

from ooc_elm.errors import OocElmError
from ooc_elm.runtime.atomic import PathLike, atomic_output, output_error, require_space

if TYPE_CHECKING:
    import h5py

DATA_FORMAT = "ooc-elm-data"
MODEL_FORMAT = "ooc-elm-model"

# What h5py raises for a file that is not as it should be.
H5PY_FAILURES = (OSError, LookupError, RuntimeError, ValueError, TypeError, OverflowError)

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# From HDF5 1.10 on, every piece of metadata has a checksum.
_LIBVER = ("v110", "v110")
_METADATA_BYTES = 64 * 1024


def is_hdf5(path: PathLike) -> bool:
    """Tell whether `path` is a regular file with HDF5's signature, behind a user block or not."""
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb", buffering=0) as file:
            return _has_signature(file)
    except OSError:
        return False


def file_format(path: PathLike) -> str | None:
    """Return the ``format`` attribute of one of our files; None for any other or a broken one."""
    if not is_hdf5(path):
        return None
    import h5py

    try:
        with open(path, "rb", buffering=0) as handle, h5py.File(handle, "r") as file:
            return _format_of(file)
    except H5PY_FAILURES:
        return None


@contextmanager
def open_hdf5(
    path: PathLike,
    format_name: str,
    newest_version: int,
    error_type: type[OocElmError],
    *,
    handle: BinaryIO | None = None,
) -> Iterator[h5py.File]:
    """Open a finished file of the given format, or `handle` if it is already open.

    Any failure of h5py inside the block is raised as `error_type`.
    """
    import h5py

    noun = _noun(format_name)
    with ExitStack() as stack:
        try:
            handle = handle or stack.enter_context(open(path, "rb", buffering=0))
        except OSError as error:
            raise error_type(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        try:
            if not _has_signature(handle):
                raise error_type(f"{path} is not an ooc-elm {noun}: it is not an HDF5 file.")
            file = stack.enter_context(h5py.File(handle, "r"))
            if problem := _header_problem(file, format_name, newest_version):
                raise error_type(f"{path} {problem}")
            yield file
        except OocElmError:
            raise
        except H5PY_FAILURES as error:
            raise error_type(
                f"{path} is damaged or cut short ({error}). Copy or make the {noun} again."
            ) from error


@contextmanager
def create_hdf5(
    path: PathLike, format_name: str, version: int, expected_bytes: int
) -> Iterator[h5py.File]:
    """Yield a new file, which is marked complete and replaces `path` on a clean exit."""
    with atomic_output(path, seekable=True) as temporary:
        require_space(path, expected_bytes + _METADATA_BYTES)
        with (
            open(temporary, "w+b", buffering=0) as handle,
            write_hdf5(handle, path, format_name, version) as file,
        ):
            yield file


@contextmanager
def write_hdf5(
    handle: BinaryIO, path: PathLike, format_name: str, version: int, **options: Any
) -> Iterator[h5py.File]:
    """Lay a new HDF5 file over `handle`, keeping the bytes that HDF5 does not write."""
    import h5py
    import numpy as np

    sink = _ForgivingFile(handle)
    try:
        with h5py.File(sink, "w", libver=_LIBVER, **options) as file:
            file.attrs["format"] = np.bytes_(format_name)
            file.attrs["version"] = np.int64(version)
            yield file
            file.attrs["complete"] = np.int64(1)
    finally:
        if sink.failure:
            raise output_error(path, sink.failure) from sink.failure


class _ForgivingFile(io.RawIOBase):
    """A file that keeps a failed write for later, since libhdf5 can crash on seeing one."""

    def __init__(self, handle: BinaryIO) -> None:
        self.failure: OSError | None = None
        self._handle = handle
        self._position = 0
        self._size = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        self._handle.seek(self._position)
        filled = self._handle.readinto(view)  # type: ignore[attr-defined]
        view[filled:] = bytes(len(view) - filled)
        self._position += len(view)
        return len(view)

    def write(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        try:
            self._handle.seek(self._position)
            written = 0
            while written < len(view) and not self.failure:
                written += self._handle.write(view[written:])
        except OSError as error:
            self.failure = error
        self._position += len(view)
        self._size = max(self._size, self._position)
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        try:
            self._handle.truncate(self._size)
        except OSError as error:
            self.failure = self.failure or error
        return self._size


def _has_signature(handle: BinaryIO) -> bool:
    offset = 0
    while True:
        handle.seek(offset)
        start = handle.read(len(_SIGNATURE))
        if start == _SIGNATURE or not start:
            return bool(start)
        offset = max(512, 2 * offset)


def _format_of(file: h5py.File) -> str | None:
    if "format" not in file.attrs:
        return None
    # A variable-length string lives in a heap without a checksum, so it is never read.
    attribute = file.attrs.get_id("format")
    if attribute.dtype.kind != "S" or attribute.shape != ():
        return None
    name = file.attrs["format"].decode(errors="replace")
    return name if name.startswith("ooc-elm-") else None


def _header_problem(file: h5py.File, format_name: str, newest_version: int) -> str | None:
    noun, found = _noun(format_name), _format_of(file)
    if found is None:
        return f"is an HDF5 file, but not an ooc-elm {noun}. Check the path."
    if found != format_name:
        return f"is an ooc-elm {_noun(found)}, not a {noun}. Check the order of the arguments."
    version = int(file.attrs["version"])
    if not 1 <= version <= newest_version:
        return (
            f"has format version {version}, and this ooc-elm reads up to version "
            f"{newest_version}. Upgrade to a newer ooc-elm."
        )
    if "complete" not in file.attrs or file.attrs["complete"] != 1:
        return f"was never finished. Make the {noun} again."
    return None


def _noun(format_name: str) -> str:
    return "data file" if format_name == DATA_FORMAT else format_name.removeprefix("ooc-elm-")
