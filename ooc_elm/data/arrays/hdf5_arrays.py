"""HDF5 datasets as arrays of rows, however they are stored.

HDF5 gives fill values for data that it cannot find in other files. So external storage is checked
before it is read, and a virtual dataset is put together here, with one source open at a time.
"""

from __future__ import annotations

import math
import os
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ooc_elm.data.arrays.hdf5_nodes import Node
from ooc_elm.data.arrays.in_files import BAND_BYTES, BandedArray, RawArray
from ooc_elm.data.raw_file import WINDOW_BYTES
from ooc_elm.data.source import BLOCK_BYTES
from ooc_elm.errors import DataError, OocElmError
from ooc_elm.runtime.hdf5 import H5PY_FAILURES

# HDF5 spends some kilobytes on each chunk that one read touches, and on each source of a
# virtual dataset.
_CHUNKS_AT_ONCE = 256
_CHUNK_OVERHEAD_BYTES = 8 * 1024
_SOURCE_OVERHEAD_BYTES = 16 * 1024
_STRING_BYTES = 128

Box = tuple[slice, ...]


def hdf5_array(node: Node, transposed: bool = False) -> RawArray | BandedArray:
    """Open a dataset. If it is `transposed`, its last axis counts the rows."""
    import h5py

    dataset = node.item
    if not node.is_dataset or not dataset.shape:
        raise DataError(f"{node.name} is not an array. Name a dataset of rows.")
    plain = (
        dataset.dtype.kind in "fiu"
        and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
        and dataset.size
        and not dataset.external
        and dataset.id.get_storage_size() == dataset.nbytes
    )
    if node.file and plain and (offset := dataset.id.get_offset()):
        shape = dataset.shape[::-1] if transposed else dataset.shape
        return node.files.plain_array(node.file, offset, shape, dataset.dtype, transposed)
    array = _banded(_VirtualDataset(node) if dataset.is_virtual else _Dataset(node), transposed)
    node.files.buffer_bytes += array.buffer_bytes
    return array


def _banded(dataset: _Dataset | _VirtualDataset, transposed: bool) -> BandedArray:
    """Read whole rows of chunks. Those beyond `BAND_BYTES` are decompressed again for each part."""
    order = -1 if transposed else 1
    shape = dataset.shape[::order]
    row_bytes = max(1, math.prod(shape[1:]) * _item_bytes(dataset.dtype))
    chunks = dataset.chunks[::order] or (max(1, WINDOW_BYTES // row_bytes), *shape[1:])
    across = math.prod(-(-n // max(1, size)) for n, size in zip(shape[1:], chunks[1:], strict=True))
    band_rows = max(1, min(chunks[0], max(BAND_BYTES, dataset.chunk_bytes) // row_bytes))
    bands = min(BLOCK_BYTES // (band_rows * row_bytes), _CHUNKS_AT_ONCE // max(1, across))
    streamed_rows = band_rows * max(1, bands)

    def read_rows(start: int, stop: int) -> np.ndarray:
        box = (slice(start, stop), *(slice(0, n) for n in shape[1:]))
        try:
            part = dataset.read(box[::order])
        except OocElmError:
            raise
        except H5PY_FAILURES as error:
            raise DataError(
                f"{dataset.name} is damaged near row {start} ({error}). Copy or save it again."
            ) from error
        return part.T if transposed else part

    # A filter holds its input and its output, which it grows by doubling.
    reading_bytes = 3 * dataset.chunk_bytes + max(across, _CHUNKS_AT_ONCE) * _CHUNK_OVERHEAD_BYTES
    if isinstance(dataset, _VirtualDataset):
        reading_bytes += dataset.held_bytes + min(streamed_rows, shape[0]) * row_bytes
    return BandedArray(
        read_rows,
        shape,
        dataset.dtype,
        row_bytes=row_bytes,
        band_rows=band_rows,
        streamed_rows=streamed_rows,
        reading_bytes=reading_bytes,
    )


class _Dataset:
    """A dataset that h5py reads, from files that are checked before and after."""

    def __init__(self, node: Node) -> None:
        _require_filters(node)
        self._node, self._storage = node, _external_storage(node)
        self.name, self.shape, self.dtype = node.name, node.item.shape, node.item.dtype
        self.chunks: tuple[int, ...] = node.item.chunks or ()
        self.chunk_bytes = math.prod(self.chunks) * _item_bytes(self.dtype)
        self._check_unchanged()

    def read(self, box: Box) -> np.ndarray:
        self._check_unchanged()
        try:
            part = self._node.item[box]
        finally:
            self._check_unchanged()
        if part.shape[: len(box)] != _extents(box):
            raise DataError(f"{self.name} shrank while in use. Run the job again.")
        return part

    def _check_unchanged(self) -> None:
        if self._node.file:
            self._node.file.check_unchanged()
        for path in self._storage:
            self._node.files.watch(path)


class _Mapping(NamedTuple):
    """A box of a virtual dataset, and the box of a source that fills it."""

    target: Box
    file_name: str
    path: str
    source: Box


class _VirtualDataset:
    """A dataset made of rectangular parts of others."""

    def __init__(self, node: Node) -> None:
        self._node = replace(node, files=node.files.subset())
        self._open: tuple[tuple[str, str], _Dataset] | None = None
        self.name = node.name
        self.chunks: tuple[int, ...] = ()
        self.chunk_bytes = 0
        # One at a time, since h5py goes through all its live objects whenever a file closes.
        parts = node.item.id.get_create_plist()
        self._mappings = [self._verified(parts, n) for n in range(parts.get_virtual_count())]
        self.shape, self.dtype = node.item.shape, node.item.dtype
        self.held_bytes = len(self._mappings) * _SOURCE_OVERHEAD_BYTES
        self._starts = np.array([[axis.start for axis in m.target] for m in self._mappings])
        self._stops = np.array([[axis.stop for axis in m.target] for m in self._mappings])
        n_filled = sum(math.prod(_extents(mapping.target)) for mapping in self._mappings)
        if n_filled != math.prod(self.shape) or any(
            ((self._starts < stop) & (self._stops > start)).all(axis=1).sum() > 1
            for start, stop in zip(self._starts, self._stops, strict=True)
        ):
            raise self._unsupported("has parts that no source fills, or that two do")

    def read(self, box: Box) -> np.ndarray:
        if self._node.file:
            self._node.file.check_unchanged()
        whole, corner = np.zeros(_extents(box), self.dtype), [axis.start for axis in box]
        starts = np.maximum(self._starts, corner)
        stops = np.minimum(self._stops, [axis.stop for axis in box])
        for number in np.flatnonzero((starts < stops).all(axis=1)):
            mapping = self._mappings[number]
            start, stop = starts[number], stops[number]
            # Axes of length 1 apart, the two boxes have the same axes in the same order.
            source = list(mapping.source)
            for own, other in zip(_long_axes(mapping.target), _long_axes(source), strict=True):
                shift = source[other].start - mapping.target[own].start
                source[other] = slice(start[own] + shift, stop[own] + shift)
            part = self._source(mapping.file_name, mapping.path).read(tuple(source))
            whole[tuple(map(slice, start - corner, stop - corner))] = part.reshape(stop - start)
        return whole

    def _source(self, file_name: str, path: str) -> _Dataset:
        if self._open is None or self._open[0] != (file_name, path):
            self._open = None
            self._node.files.close()
            node = self._node.elsewhere(file_name, path, "HDF5_VDS_PREFIX")
            if not node.is_dataset or node.item.is_virtual:
                raise self._unsupported(f"has a source, {node.name}, that is no ordinary dataset")
            self._open = (file_name, path), _Dataset(node)
        return self._open[1]

    def _verified(self, parts: Any, number: int) -> _Mapping:
        space = parts.get_virtual_vspace(number)
        target = self._box(space, space.shape)
        file_name = parts.get_virtual_filename(number).replace("%%", "%")
        path = parts.get_virtual_dsetname(number).replace("%%", "%")
        dataset = self._source(file_name, path)
        source = self._box(parts.get_virtual_srcspace(number), dataset.shape)
        inside = len(source) == len(dataset.shape) and all(
            axis.stop <= size for axis, size in zip(source, dataset.shape, strict=True)
        )
        if not inside or math.prod(_extents(source)) != math.prod(_extents(target)):
            raise DataError(
                f"{self.name} takes a part of shape {_extents(target)} from {dataset.name}, which "
                f"has shape {dataset.shape}. Restore that file, or make the virtual dataset again."
            )
        if [n for n in _extents(source) if n > 1] != [n for n in _extents(target) if n > 1]:
            raise self._unsupported("changes the shape of a source")
        if dataset.chunks and dataset.chunk_bytes > self.chunk_bytes:
            self.chunk_bytes, chunks = dataset.chunk_bytes, [1] * len(target)
            for own, other in zip(_long_axes(target), _long_axes(source), strict=True):
                chunks[own] = dataset.chunks[other]
            self.chunks = tuple(chunks)
        return _Mapping(target, file_name, path, source)

    def _box(self, space: Any, shape: tuple[int, ...]) -> Box:
        from h5py import h5s

        if space.get_select_type() == h5s.SEL_ALL:
            return tuple(slice(0, size) for size in shape)
        if space.get_select_type() == h5s.SEL_HYPERSLABS and space.is_regular_hyperslab():
            axes = list(zip(*space.get_regular_hyperslab(), strict=True))
            if all(
                h5s.UNLIMITED not in (count, block) and (count == 1 or stride == block)
                for _, stride, count, block in axes
            ):
                return tuple(slice(start, start + count * block) for start, _, count, block in axes)
        raise self._unsupported("has a part that is empty, strided or unlimited")

    def _unsupported(self, reason: str) -> DataError:
        return DataError(
            f"{self.name} is a virtual dataset that {reason}. Copy its rows into an ordinary "
            "dataset, or name its source files one after another."
        )


def _extents(box: Box | list[slice]) -> tuple[int, ...]:
    return tuple(int(axis.stop - axis.start) for axis in box)


def _long_axes(box: Box | list[slice]) -> list[int]:
    return [axis for axis, size in enumerate(_extents(box)) if size > 1]


def _item_bytes(dtype: np.dtype) -> int:
    fields = [dtype[name] for name in dtype.names] if dtype.names else [dtype]
    return sum(_STRING_BYTES if field.hasobject else field.itemsize for field in fields)


def _external_storage(node: Node) -> list[Path]:
    """Return the raw files that hold a dataset's values, having checked that they are whole."""
    dataset = node.item
    if not dataset.external:
        return []
    paths = []
    folder = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    missing_bytes = dataset.size * dataset.id.get_type().get_size()
    for name, offset, size in dataset.external:
        if not (size := min(size, missing_bytes)):
            break
        path = Path(folder, name).absolute()
        if not os.path.isfile(path) or os.path.getsize(path) < offset + size:
            raise DataError(
                f"{node.name} keeps its values in {path}, which is missing or cut short: it "
                f"should have {offset + size:,} bytes. Restore it, or run from the folder it is in."
            )
        paths.append(path)
        missing_bytes -= size
    return paths


def _require_filters(node: Node) -> None:
    from h5py import h5z

    options = node.item.id.get_create_plist()
    for number in range(options.get_nfilters()):
        code, _, _, label = options.get_filter(number)
        if not h5z.filter_avail(code):
            with suppress(ImportError):
                import_module("hdf5plugin")  # Importing it registers Blosc, Zstandard and others.
        if not h5z.filter_avail(code):
            filter_name = label.decode(errors="replace") or code
            raise DataError(
                f"{node.name} is compressed with the HDF5 filter {filter_name}, which is not "
                "installed. Run `pip install hdf5plugin`, or save it with gzip."
            )
