"""The one file inside a tar or zip archive, as a stream of bounded pieces."""

from __future__ import annotations

import copy
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from ooc_elm.data.text.streams import PIECE_BYTES, File, Stream
from ooc_elm.errors import DataError

_LISTING_BYTES = 4 * PIECE_BYTES
_TAR_ERRORS = (tarfile.TarError, RecursionError, ValueError, IndexError)
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    NotImplementedError,
    OSError,
    OverflowError,
    ValueError,
)


class _Archive:
    """The bytes of an archive, of which only a little may be anything but its one file.

    `tarfile` and `zipfile` keep a whole listing in memory, so a million files would break the
    budget before they could be refused.
    """

    def __init__(self, source: Stream | File, name: str, kind: str) -> None:
        self._source, self._name, self._kind = source, name, kind
        self._allowance = _LISTING_BYTES
        self.n_read = 0
        self.last_nonzero = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def read(self, size: int = PIECE_BYTES) -> bytes:
        if size > self._allowance:
            raise self.not_one_file("far more than one file")
        data = self._source.read(size) or b""
        if filled := len(data.rstrip(b"\0")):
            self.last_nonzero = self.n_read + filled
        self._allowance -= len(data)
        self.n_read += len(data)
        return data

    def pieces(self, content: IO[bytes] | _Archive) -> Iterator[bytes]:
        while True:
            self._allowance = _LISTING_BYTES
            if not (piece := content.read(PIECE_BYTES)):
                return
            yield piece

    def require_one(self, files: list[str]) -> None:
        if len(files) > 1:
            raise self.not_one_file(f"several files ({files[0]!r}, {files[1]!r}, ...)")
        if not files:
            raise self.not_one_file("no file")

    def not_one_file(self, held: str) -> DataError:
        return DataError(
            f"{self._name}: the {self._kind} archive holds {held}. "
            "Unpack it, and convert the file you mean."
        )

    def damaged(self, detail: object) -> DataError:
        return DataError(
            f"{self._name}: the {self._kind} archive is damaged or cut short ({detail}). "
            "Fetch it again."
        )


def tar_member(stream: Stream, name: str) -> Iterator[bytes]:
    source: Any = _Archive(stream, name, "tar")
    files: list[str] = []
    try:
        with tarfile.open(fileobj=source, mode="r|", bufsize=PIECE_BYTES) as archive:
            for member in archive:
                if member.isreg() and not _is_clutter(member.name):
                    files.append(member.name)
                    source.require_one(files)
                    yield from source.pieces(archive.extractfile(member))
    except DataError:
        raise
    except _TAR_ERRORS as error:
        raise source.damaged(error) from None
    # Reading to the end makes a decompressor verify its checksum.
    for _ in source.pieces(source):
        pass
    if source.last_nonzero > archive.offset:  # `tarfile` takes any bad header for the end
        raise source.damaged("more data follows its last file")
    source.require_one(files)


def zip_member(file: File, name: str, advance: Callable[[int], object]) -> Iterator[bytes]:
    source: Any = _Archive(file, name, "zip")
    try:
        with zipfile.ZipFile(source) as archive:
            files = [f for f in archive.namelist() if not (f.endswith("/") or _is_clutter(f))]
            source.require_one(files)
            with archive.open(_bounded(archive.getinfo(files[0]), name)) as content:
                reported = 0
                for piece in source.pieces(content):
                    advance(source.n_read - reported)
                    reported = source.n_read
                    yield piece
    except DataError:
        raise
    except _ZIP_ERRORS as error:
        raise source.damaged(error) from None


def _is_clutter(member: str) -> bool:
    """Whether this is one of the files that macOS adds to any archive."""
    return re.search(r"(^|/)(__MACOSX/|\._|\.DS_Store$)", member) is not None


def _bounded(member: zipfile.ZipInfo, name: str) -> zipfile.ZipInfo:
    """Have bzip2 data handed on still packed.

    `zipfile` limits its output for deflate only. One read of repetitive text in bzip2 gives
    hundreds of megabytes, which would break the budget.
    """
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2)
    if member.flag_bits & 0x41 or member.compress_type not in methods:
        raise DataError(
            f"{name}: the zip archive is encrypted or packed by an unusual method. Unpack it first."
        )
    if member.compress_type == zipfile.ZIP_BZIP2:
        member = copy.copy(member)
        member.compress_type, member.file_size = zipfile.ZIP_STORED, member.compress_size
        del member.CRC  # it covers the unpacked bytes, and bzip2 has its own
    return member
