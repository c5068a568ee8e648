"""Records and their sums in a checksummed HDF5 file: the format of models and checkpoints."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xxhash

from ooc_elm.errors import ModelError, OptionError
from ooc_elm.head.sums import Addable, Piece, packed_size, piece_bounds, unpacked
from ooc_elm.model import format1
from ooc_elm.runtime.hdf5 import MODEL_FORMAT, create_hdf5, open_hdf5
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.open_file import OpenFile
from ooc_elm.runtime.records import SHELF_NAME, flatten, rebuild
from ooc_elm.runtime.shelf import Shelf

VERSION = 3
# Smaller sums are read at once, so that small models hold no file open.
_EAGER_BYTES = 1 << 20
# What a byte of the header becomes as text, as Python objects, and as copies of those.
_HEADER_COST = 16


def _checksum(array: np.ndarray) -> str:
    return xxhash.xxh3_64_hexdigest(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _damaged(path: object, part: str) -> ModelError:
    return ModelError(f"{path} is damaged: {part} does not match its checksum. Restore a copy.")


class StoredSums:
    """Sums that are still in their file."""

    def __init__(
        self, file: OpenFile, offset: int, checksum: str, cross: np.ndarray, gross_trace: float
    ) -> None:
        self.cross, self.gross_trace = cross, gross_trace
        self._file, self._offset, self._checksum = file, offset, checksum

    def pieces(self) -> Iterator[Piece]:
        hasher = xxhash.xxh3_64()
        for first, last in piece_bounds(self.cross.shape[1]):
            values = np.zeros(packed_size(last) - packed_size(first), "<f8")
            self._file.read_into(values, self._offset + 8 * packed_size(first))
            hasher.update(values.data)
            yield first, last, values
        if hasher.hexdigest() != self._checksum:
            raise _damaged(self._file.name, "the Gram matrix")

    def __reduce__(self) -> Any:
        return unpacked(self).__reduce__()


def write_archive(path: str | Path, format_name: str, record: Any, sums: Addable | None) -> None:
    parts: dict[str, Any] = {}
    content = {"state": record, "sums": sums and {"cross": sums.cross, "traffic": sums.gross_trace}}
    tree = flatten(content, parts)
    arrays = {name: part for name, part in parts.items() if not isinstance(part, Shelf)}
    header = {
        "content": tree,
        "checksums": {name: _checksum(array) for name, array in arrays.items()},
    }
    gram_size = packed_size(sums.cross.shape[1]) if sums else 0
    expected_bytes = sum(part.nbytes + 1024 for part in parts.values()) + 8 * gram_size
    with create_hdf5(path, format_name, VERSION, expected_bytes) as file:
        for name, part in parts.items():
            if isinstance(part, Shelf):
                _write_shelf(file.create_dataset(name, (part.nbytes,), np.uint8), part)
            else:
                file[name] = part
        if sums:
            gram, hasher = file.create_dataset("sums/gram", (gram_size,), "<f8"), xxhash.xxh3_64()
            for first, last, values in sums.pieces():
                gram[packed_size(first) : packed_size(last)] = values
                hasher.update(values.data)
            header["checksums"]["/sums/gram"] = hasher.hexdigest()
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        file["header"] = text
        file.attrs["header_checksum"] = np.bytes_(_checksum(text))


def _write_shelf(dataset: h5py.Dataset, shelf: Shelf) -> None:
    at = 0
    for content in shelf.contents():
        dataset[at : at + len(content)] = content
        at += len(content)


def read_archive(
    path: str | Path, format_name: str, records: Iterable[type], budget: Budget | None = None
) -> tuple[Any, Addable | None]:
    """The record, and its sums if the file has them. With `budget`, refuse what would break it."""
    try:
        handle = open(path, "rb", buffering=0)  # noqa: SIM115
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    with handle, open_hdf5(path, format_name, VERSION, ModelError, handle=handle) as file:
        if budget:
            budget.require(_loading_bytes(file), f"Loading {path}")
        text = _dataset(file, "header")[()]
        if _checksum(text).encode() != file.attrs["header_checksum"]:
            raise _damaged(path, "the header")
        header = json.loads(text.tobytes())
        checksums = header["checksums"]

        def read_array(name: str) -> np.ndarray:
            array = _dataset(file, name)[()]
            if _checksum(array) != checksums[name]:
                raise _damaged(path, name)
            return array

        shared = cache(partial(OpenFile.sharing, handle))

        def open_shelf(name: str, listing: np.ndarray) -> Shelf:
            dataset, lengths = _dataset(file, name), listing[:, 0].tolist()
            if sum(lengths) != dataset.nbytes or min(lengths, default=0) < 0:
                raise _damaged(path, name)
            return Shelf.laid_out(shared(), dataset.id.get_offset() or 0, listing)

        if format_name != MODEL_FORMAT and file.attrs["version"] != VERSION:
            raise ModelError(f"{path} is from another release. Leave out --resume to start again.")
        if file.attrs["version"] == 1:
            records = (*records, *format1.RECORDS)
        try:
            content = rebuild(header["content"], read_array, records, open_shelf)
        except OptionError as error:
            raise ModelError(f"{path} cannot be used: {error}") from error
        except (AttributeError, ArithmeticError) as error:
            raise ValueError(f"its records are malformed: {error}") from error
        if not content["sums"]:
            return content["state"], None
        gram, small = _dataset(file, "sums/gram"), content["sums"]
        shape = np.shape(small["cross"])
        if len(shape) != 2 or not shape[1] or gram.shape != (packed_size(shape[1]),):
            raise ValueError("its sums do not match each other")
        place = (shared(), gram.id.get_offset(), checksums["/sums/gram"])
        sums = StoredSums(*place, small["cross"], small["traffic"])
        return content["state"], unpacked(sums) if gram.nbytes < _EAGER_BYTES else sums


def loading_bytes(path: str | Path) -> int:
    """The memory that a model takes once it is read, apart from its Gram matrix and its cells."""
    with open_hdf5(path, MODEL_FORMAT, VERSION, ModelError) as file:
        return _loading_bytes(file)


def _loading_bytes(file: h5py.File) -> int:
    sizes: dict[str, int] = {}
    file.visititems(lambda name, node: sizes.update({name: getattr(node, "nbytes", 0)}))
    gram_bytes, header_bytes = sizes.pop("sums/gram", 0), sizes.pop("header", 0)
    return (
        sum(size for name, size in sizes.items() if not name.endswith(f"/{SHELF_NAME}"))
        + 16 * sum(size for name, size in sizes.items() if name.endswith("/listing"))
        + _HEADER_COST * header_bytes
        + 3 * gram_bytes * (gram_bytes < _EAGER_BYTES)
    )


def _dataset(file: h5py.File, name: str) -> h5py.Dataset:
    dataset = file[name]
    if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind not in "iuf" or dataset.external:
        raise ValueError(f"{name} is not an array of numbers")
    return dataset
