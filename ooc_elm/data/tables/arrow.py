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
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8()), missing).view(bool)
    kind = "f" if pa.types.is_floating(array.type) else str(array.type)[0]
    dtype = np.dtype(f"{kind}{array.type.bit_width // 8}")
    if not len(array):
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    if array.null_count:
        return np.where(to_numpy(array.is_valid()), values, dtype.type(missing))
    return values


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


def holds_any(strings: Array, characters: bytes) -> bool:
    """Whether any cell has one of these ASCII characters; far quicker than asking each cell."""
    offsets, data = string_buffers(strings)
    text = data[offsets[0] : offsets[-1]].tobytes()
    return any(character in text for character in characters)


def is_ascii(strings: Array) -> bool:
    offsets, data = string_buffers(strings)
    return bool(data[offsets[0] : offsets[-1]].max(initial=0) < 128)


def matches(strings: Array, pattern: str) -> np.ndarray:
    """Which cells match `pattern` as a whole."""
    return to_numpy(pc.match_substring_regex(strings, f"^(?:{pattern})$"))


def with_nulls(array: Array, null: np.ndarray) -> Array:
    if not null.any():
        return array
    if array.offset or array.null_count:
        return pc.if_else(from_numpy(null), pa.nulls(len(array), array.type), array)
    validity = pa.py_buffer(np.packbits(~null, bitorder="little"))
    return pa.Array.from_buffers(array.type, len(array), [validity, *array.buffers()[1:]])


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
