"""From a file to its UTF-8 text. Every wrapping is known by content, never by name."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterator

from ooc_elm.data.text.streams import (
    PIECE_BYTES,
    File,
    FileStream,
    Stream,
    compression_of,
    decompress,
)
from ooc_elm.errors import DataError

MAX_WRAPPINGS = 4
_HEAD_BYTES = 512
_BZIP2_BYTES = 5 << 20
# UTF-32's little-endian mark starts with that of UTF-16.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}


def open_text(
    file: File,
    name: str,
    window_bytes: int,
    advance: Callable[[int], object],
    encoding: str | None = None,
) -> tuple[Stream, int]:
    """Strip compression, archive and encoding from `file`, which is called `name` in messages.

    A decompressor's dictionary may take `window_bytes`; `advance` is told the bytes read.
    Returns the text, and the most memory that unpacking it can take.
    """
    stream: Stream = FileStream(file, advance)
    held_bytes = 0
    for depth in range(MAX_WRAPPINGS + 1):
        head = stream.peek(_HEAD_BYTES)
        if kind := compression_of(head):
            stream = Stream(decompress(stream, kind, name, window_bytes))
            held_bytes += _BZIP2_BYTES if kind == "bzip2" else 4 * PIECE_BYTES
            if kind in ("xz", "zstd"):
                held_bytes += window_bytes
                window_bytes //= 8  # what is left for a dictionary inside this one
        elif head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]:
            from ooc_elm.data.text.archives import tar_member

            stream = Stream(tar_member(stream, name))
        elif head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            if depth or not file.seekable():
                raise DataError(
                    f"{name}: a zip archive cannot be read from a pipe or from inside another "
                    "archive. Save it as a file, or unpack it first."
                )
            from ooc_elm.data.text.archives import zip_member

            stream = Stream(zip_member(file, name, advance))
        else:
            return transcoded(stream, encoding, name), held_bytes
    raise DataError(f"{name}: it is packed more than {MAX_WRAPPINGS} times over. Unpack it first.")


def transcoded(stream: Stream, encoding: str | None, name: str) -> Stream:
    """The text as UTF-8. A byte-order mark overrules `encoding`, and UTF-8 is not checked."""
    head = stream.peek(4)
    marked = (codec for codec, marks in _MARKS.items() if head.startswith(marks))
    encoding = codecs.lookup(next(marked, encoding or "utf-8")).name
    return stream if encoding.startswith("utf-8") else Stream(_recoded(stream, encoding, name))


def _recoded(stream: Stream, encoding: str, name: str) -> Iterator[bytes]:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        while piece := stream.read(PIECE_BYTES):
            text = decoder.decode(piece).encode()
            line += text.count(b"\n")
            yield text
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object.count(b"\n", 0, error.start)
        raise DataError(
            f"{name}, line {line}: this is not {encoding.upper()} text, or it is cut short. Name "
            "its encoding with --encoding, or save it as UTF-8."
        ) from None
