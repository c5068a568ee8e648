"""The one file inside a tar or zip archive, as a stream of bounded pieces."""

from __future__ import annotations

import copy
import io
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from ooc_elm.data.text.streams import PIECE_BYTES, File, Stream, cut_short, damaged
from ooc_elm.errors import DataError

_TAR_BLOCK = 512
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


def _is_clutter(member: str) -> bool:
    """Whether this is one of the files that macOS adds to any archive."""
    return re.search(r"(^|/)(__MACOSX/|\._|\.DS_Store$)", member) is not None


def _not_one_file(name: str, members: list[str], command: str) -> DataError:
    held = f"several files ({members[0]!r}, {members[1]!r}, ...)" if members else "no file"
    return DataError(
        f"{name}: the {command} archive holds {held}. Unpack it, and convert the file you mean."
    )


def tar_member(stream: Stream, name: str) -> Iterator[bytes]:
    """Walk the headers here, since `tarfile` reads extended ones whole, whatever their size."""
    members: list[str] = []
    large_size = None
    while (block := stream.read(_TAR_BLOCK)).strip(b"\0"):
        if len(block) < _TAR_BLOCK:
            raise cut_short(name, "tar")
        try:
            header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
        except tarfile.HeaderError as error:
            raise damaged(name, "tar", error) from None
        size, large_size = large_size or header.size, None
        if size < 0 or header.type == tarfile.GNUTYPE_SPARSE:
            raise DataError(f"{name}: the tar archive is sparse or damaged. Unpack it with tar.")
        if header.type == tarfile.XHDTYPE:
            record = re.search(rb"(?m)^\d+ size=(\d{1,19})$", stream.peek(min(size, PIECE_BYTES)))
            large_size = int(record[1]) if record else None
        wanted = header.isreg() and not _is_clutter(header.name)
        if wanted:
            members.append(header.name)
            if len(members) > 1:
                raise _not_one_file(name, members, "tar")
        padding = -size % _TAR_BLOCK
        while size:
            piece = stream.read(min(size, PIECE_BYTES))
            if not piece:
                raise cut_short(name, "tar")
            size -= len(piece)
            if wanted:
                yield piece
        stream.read(padding)
    if not members:
        raise _not_one_file(name, members, "tar")
    # Reading to the end makes a decompressor verify its checksum.
    while piece := stream.read(PIECE_BYTES):
        if piece.strip(b"\0"):
            raise damaged(name, "tar", "more data follows its end")


class _ModestReads(io.RawIOBase):
    """Keeps `zipfile` from loading a huge directory, and reports its progress."""

    def __init__(self, file: File, advance: Callable[[int], object]) -> None:
        self._file = file
        self._advance = advance

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> Any:
        if size > 2 * PIECE_BYTES:
            raise zipfile.BadZipFile("its directory lists far more than one file")
        data = self._file.read(size if size >= 0 else 2 * PIECE_BYTES) or b""
        self._advance(len(data))
        return data


def zip_member(file: File, name: str, advance: Callable[[int], object]) -> Iterator[bytes]:
    try:
        with zipfile.ZipFile(_ModestReads(file, advance)) as archive:
            members = [
                member
                for member in archive.infolist()
                if not (member.filename.endswith("/") or _is_clutter(member.filename))
            ]
            if len(members) != 1:
                raise _not_one_file(name, [member.filename for member in members], "zip")
            with archive.open(_readable(members[0], name)) as content:
                while piece := content.read(PIECE_BYTES):
                    yield piece
    except DataError:
        raise
    except _ZIP_ERRORS as error:
        raise DataError(
            f"{name}: the zip archive is damaged or cut short ({error}). Fetch it again."
        ) from None


def _readable(member: zipfile.ZipInfo, name: str) -> zipfile.ZipInfo:
    """`zipfile` bounds its output for deflate only, so bzip2 data is handed on still packed."""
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
