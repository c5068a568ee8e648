"""pyarrow, and its arrays to and from NumPy.

pyarrow's own conversions, and any Python scalar given to it, import pandas where that is
installed, which costs 50 MB and a second. These go through the buffers instead.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ooc_elm.data.block import pointers_from
from ooc_elm.errors import OptionError

try:
    import pyarrow as pa
    import pyarrow.compute as pc
except ImportError as error:
    raise OptionError(
        "Reading tables needs pyarrow. Install it with: pip install pyarrow"
    ) from error

__all__ = ["pa", "pc"]

Array = Any
_DTYPES = {pa.from_numpy_dtype(np.dtype(code)).id: np.dtype(code) for code in "?bhiqBHIQefd"}


@contextmanager
def system_allocator() -> Iterator[None]:
    """Have pyarrow share NumPy's heap. Its own would keep what it frees, so the peaks would add."""
    usual = pa.default_memory_pool()
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        pa.set_memory_pool(usual)


def to_numpy(array: Array, missing: Any = 0) -> np.ndarray:
    """Numbers or booleans, with `missing` for nulls. The result may be a read-only view."""
    dtype = _DTYPES[array.type.id]
    if not len(array):
        return np.empty(0, dtype)
    if dtype.kind == "b":
        values = _bits(array, 1)
    else:
        values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    return np.where(_bits(array, 0), values, dtype.type(missing)) if array.null_count else values


def as_floats(array: Array, missing: float = np.nan) -> np.ndarray:
    is_plain = array.type == pa.float64()
    return to_numpy(array if is_plain else array.cast(pa.float64(), safe=False), missing)


def is_valid(array: Array) -> np.ndarray:
    return to_numpy(array.is_valid()) if array.null_count else np.ones(len(array), bool)


def _bits(array: Array, buffer: int) -> np.ndarray:
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[first:]
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


def from_numpy(values: np.ndarray) -> Array:
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffers = [None, pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_strings(texts: Sequence[str]) -> Array:
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = pointers_from(np.array([len(text) for text in encoded], np.int64)).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def string_buffers(strings: Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of the cells, and the bytes that they point into."""
    _, offsets, data = strings.buffers()
    return (
        np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset),
        np.frombuffer(data or b"", np.uint8),
    )


def holds_any(strings: Array, *pieces: bytes) -> bool:
    """False if no cell has any of these pieces; far quicker than asking each cell."""
    offsets, data = string_buffers(strings)
    text = data[offsets[0] : offsets[-1]].tobytes()
    return any(piece in text for piece in pieces)


def lengths_of(strings: Array) -> np.ndarray:
    """In bytes. A null's may be anything."""
    offsets = string_buffers(strings)[0]
    return offsets[1:] - offsets[:-1]


def is_ascii(strings: Array) -> bool:
    offsets, data = string_buffers(strings)
    return bool(data[offsets[0] : offsets[-1]].max(initial=0) < 128)


def matches(strings: Array, pattern: str) -> np.ndarray:
    """Which cells match `pattern` as a whole."""
    return to_numpy(pc.match_substring_regex(strings, f"^(?:{pattern})$"))


def with_nulls(array: Array, null: np.ndarray) -> Array:
    if not null.any():
        return array
    valid = np.concatenate([np.zeros(array.offset, bool), is_valid(array) & ~null])
    buffers = [pa.py_buffer(np.packbits(valid, bitorder="little")), *array.buffers()[1:]]
    return pa.Array.from_buffers(array.type, len(array), buffers, offset=array.offset)


def joined(chunks: Array) -> Array:
    """A chunked array as one array."""
    if chunks.num_chunks == 1:
        return chunks.chunk(0)
    if not chunks.num_chunks:
        return pa.nulls(0, chunks.type)
    if pa.types.is_dictionary(chunks.type):
        # Arrow joins no dictionaries that have nulls, or more values than their codes can count.
        parts = [chunk.dictionary.take(chunk.indices) for chunk in chunks.chunks]
        return pa.concat_arrays(parts).dictionary_encode()
    return pa.concat_arrays(chunks.chunks)


def cell_bytes(cells: Array) -> int:
    """What the cells take once each has its own text."""
    if not pa.types.is_dictionary(cells.type):
        return int(cells.nbytes)
    if cells.type.value_type not in (pa.string(), pa.large_string()):
        return 8 * len(cells)
    lengths = pc.binary_length(cells.dictionary).take(cells.indices)
    return 4 * len(cells) + int(to_numpy(lengths).sum())
