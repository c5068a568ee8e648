"""From a file to its UTF-8 text. Every wrapping is known by content, never by name."""

from __future__ import annotations

import codecs
import json
import re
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

_FOREIGN = {
    rb"(?i)\s*<(!doctype|html|head|body|\?xml|!--|title|meta|h1|script|error)\b": (
        "a web page, probably saved from a failed download. Fetch the data again"
    ),
    rb"[45]0\d:? [A-Z][a-z]+\s": "a server's error message. Fetch the data again",
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` to fetch the data",
    rb"\s*(\{\s*\"|\[\s*[\[{])": "JSON, perhaps a server's error message. Check the download",
    rb"(?i)(\s*%[^\n]*\n)*\s*@relation\s": "an ARFF file. Save it as LIBSVM text",
    rb"%%MatrixMarket": "a Matrix Market file. Load it and call ooc_elm.write_dataset",
    rb"(svm|solver)_type ": "a LIBSVM or LIBLINEAR model. Give the data instead",
    rb"\x89HDF\r\n|\x93NUMPY": "HDF5 or NumPy data. Give it alone, unpacked and by its own name",
    rb"PAR1\x15": "a Parquet file. Load it and call ooc_elm.write_dataset",
    rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18|\x1f\x9d": (
        "a 7z, RAR, LZ4 or .Z archive. Unpack it first"
    ),
}


def open_text(
    file: File, name: str, window_bytes: int, advance: Callable[[int], object]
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
            stream = _as_utf8(stream, name)
            _refuse_foreign(stream.peek(_HEAD_BYTES), name)
            return stream, held_bytes
    raise DataError(f"{name}: it is packed more than {MAX_WRAPPINGS} times over. Unpack it first.")


def _as_utf8(stream: Stream, name: str) -> Stream:
    # Like JSON, the text starts with a byte-order mark or with ASCII. Only zeros are damage.
    head = stream.peek(4)
    encoding = json.detect_encoding(head) if any(head) else "utf-8"
    return stream if encoding.startswith("utf-8") else Stream(_transcode(stream, encoding, name))


def _transcode(stream: Stream, encoding: str, name: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        while piece := stream.read(PIECE_BYTES):
            yield decoder.decode(piece).encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeDecodeError as error:
        raise DataError(
            f"{name}: it starts as {error.encoding.upper()} text but does not go on so "
            f"({error.reason}). It may be cut short, or joined from files of different encodings. "
            "Save it as UTF-8."
        ) from None


def _refuse_foreign(head: bytes, name: str) -> None:
    for start, description in _FOREIGN.items():
        if re.match(start, head.removeprefix(codecs.BOM_UTF8)):
            raise DataError(f"{name}, line 1: this is not LIBSVM text but {description}.")
