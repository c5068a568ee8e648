"""Byte streams that can be looked into, and decompressors whose memory is bounded."""

from __future__ import annotations

import bz2
import lzma
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedIOBase, RawIOBase
from typing import Any

from zlib_ng import gzip_ng, zlib_ng

from ooc_elm.errors import BudgetError, DataError
from ooc_elm.runtime.sizes import format_size

PIECE_BYTES = 256 << 10
_PACKED_BYTES = 64 << 10
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh.(1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0|\x5d\0\0",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}

File = RawIOBase | BufferedIOBase


class Stream:
    """Bytes from an iterator of pieces. Reads are short only at the end."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._held = memoryview(b"")

    def peek(self, size: int) -> bytes:
        pieces, n_held = list[Any](), len(self._held)
        try:
            while n_held < size and (piece := next(self._pieces, None)) is not None:
                pieces.append(piece)
                n_held += len(piece)
        finally:
            self._held = memoryview(b"".join([self._held, *pieces])) if pieces else self._held
        return bytes(self._held[:size])

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self._held = self._held[size:]
        return data

    def unread(self, data: bytes) -> None:
        self._held = memoryview(data + bytes(self._held))

    def readinto(self, target: memoryview) -> int:
        filled = 0
        while filled < len(target):
            if self._held:
                count = min(len(self._held), len(target) - filled)
                target[filled : filled + count] = self._held[:count]
                self._held = self._held[count:]
            elif (fetched := self._fetch(target[filled:])) is None:
                break
            else:
                count = fetched
            filled += count
        return filled

    def _fetch(self, target: memoryview) -> int | None:
        """Get more bytes; return how many went straight to `target`, or None at the end."""
        piece = next(self._pieces, None)
        if piece is None:
            return None
        self._held = memoryview(piece)
        return 0


class FileStream(Stream):
    """An open file, read without an extra copy; `advance` hears of each read."""

    def __init__(self, file: File, advance: Callable[[int], object]) -> None:
        super().__init__(self._read_pieces())
        self._file = file
        self._advance = advance
        self._ended = False

    def _read_pieces(self) -> Iterator[bytes]:
        piece = memoryview(bytearray(_PACKED_BYTES))
        while count := self._fetch(piece):
            yield bytes(piece[:count])

    def _fetch(self, target: memoryview) -> int | None:
        # A terminal reports its end only once, so it must not be asked again.
        count = 0 if self._ended else self._file.readinto(target)
        if count is None:
            raise BlockingIOError("the input is a non-blocking pipe")
        self._ended = not count
        self._advance(count)
        return count or None


def _damaged(name: str, kind: str, detail: object = "it ends early") -> DataError:
    return DataError(f"{name}: the {kind} data is damaged or cut short ({detail}). Fetch it again.")


def compression_of(head: bytes) -> str | None:
    """Name the compression that starts with these bytes."""
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, head)), None)


def decompress(stream: Stream, kind: str, name: str, window_bytes: int) -> Iterator[bytes]:
    """Yield bounded pieces of every member. Anything but zeros after a member must be another.

    Only gzip has a file class that will do. Those of bzip2 and xz, which xopen uses too, end
    silently at a damaged later member, and xopen bounds no dictionary.
    """
    if kind == "gzip":
        try:
            with gzip_ng.open(stream) as file:
                yield from iter(partial(file.read, 2 * PIECE_BYTES), b"")
        except (gzip_ng.BadGzipFile, zlib_ng.error, EOFError) as error:  # type: ignore[misc, unused-ignore]
            raise _damaged(name, kind, error) from None
    while stream.peek(1):
        yield from _member(stream, kind, name, window_bytes)
        while stream.peek(1) == b"\0":
            stream.unread(stream.read(_PACKED_BYTES).lstrip(b"\0"))


def _member(stream: Stream, kind: str, name: str, window_bytes: int) -> Iterator[bytes]:
    member, failure = _decompressor(kind, window_bytes)
    while not member.eof:
        hungry = member.needs_input
        packed = stream.read(_PACKED_BYTES) if hungry else b""
        try:
            piece = member.decompress(packed, PIECE_BYTES)
        except failure as error:
            if "memory" not in str(error).lower():
                raise _damaged(name, kind, error) from None
            raise BudgetError(
                f"{name}: its {kind} dictionary needs more than the {format_size(window_bytes)} "
                f"left for it. Raise --mem, or pipe `{kind} -dc` into `ooc-elm convert -`."
            ) from None
        if hungry and not (packed or piece or member.eof):
            raise _damaged(name, kind)
        yield piece
    stream.unread(member.unused_data)


def _decompressor(kind: str, window_bytes: int) -> tuple[Any, type[Exception]]:
    """Return a decompressor of one member, and what it raises."""
    if kind == "bzip2":
        return bz2.BZ2Decompressor(), OSError
    if kind == "xz":
        return lzma.LZMADecompressor(memlimit=window_bytes), lzma.LZMAError
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    option = zstd.DecompressionParameter.window_log_max
    limit = min(window_bytes.bit_length() - 1, option.bounds()[1])
    return zstd.ZstdDecompressor(options={option: limit}), zstd.ZstdError
