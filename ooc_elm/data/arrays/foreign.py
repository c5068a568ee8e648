"""Matrices in files that other programs wrote (HDF5, AnnData, .npy), read in place."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash

from ooc_elm.data.arrays.in_files import ForeignFile
from ooc_elm.data.arrays.in_memory import MatrixSource
from ooc_elm.data.arrays.label_layouts import LabelColumn, LabelLayout, array_labels
from ooc_elm.data.arrays.matrix import CsrMatrix, DenseMatrix, row_place
from ooc_elm.data.block import Block
from ooc_elm.data.labels import MAX_CLASSES, LabelSummary
from ooc_elm.data.locations import is_npy, split_spec
from ooc_elm.data.source import content_digest, require_opening
from ooc_elm.errors import DataError, OocElmError
from ooc_elm.runtime.atomic import PathLike
from ooc_elm.runtime.hdf5 import H5PY_FAILURES, is_hdf5
from ooc_elm.runtime.machine import Budget

# Larger files are identified by size and time of change, which spares a pass over them.
_DIGEST_BYTES = 64 * 1024**2
# libhdf5's metadata cache and conversion buffers.
_HDF5_BYTES = 6 * 1024**2
_NAMES_SHOWN = 12


class ForeignSource:
    """A matrix in an HDF5, AnnData or .npy file, with labels from the same file or another.

    A pickled copy opens the files again on first use, and refuses them if they have changed.
    """

    shareable = True

    def __init__(
        self,
        spec: PathLike,
        labels: PathLike | None = None,
        index_base: int = 0,
        budget: Budget | None = None,
    ) -> None:
        path, self._member = split_spec(spec)
        self.path = path.absolute()
        self._name, self._index_base = str(spec), index_base
        self._file_names = {self.path: str(path)}
        self._labels = None if labels is None else self._locate_labels(labels)
        self._stamps: dict[Path, tuple[int, int]] = {}
        self._files: dict[Path, ForeignFile] = {}
        self._source: MatrixSource | None = None
        self._identity: str | None = None
        try:
            source = self._open(summarised=False)
            buffers = [array.buffer_bytes for f in self._files.values() for array in f.arrays]
            require_opening(budget, sum(buffers) + source.measuring_bytes, self._name)
            self.info = source.describe(exact=False, buffer_bytes=sum(buffers) + _HDF5_BYTES)
        except BaseException:
            self.close()
            raise
        source.info, self._source = self.info, source
        self.n_rows, self.n_features, self.nnz = source.n_rows, source.n_columns, self.info.nnz

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_files": {}, "_source": None}

    def __enter__(self) -> ForeignSource:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"ForeignSource({self._name!r}, n_rows={self.n_rows}, n_features={self.n_features})"

    def identity(self) -> str:
        if self._identity is None:
            if sum(size for size, _ in self._stamps.values()) <= _DIGEST_BYTES:
                self._identity = content_digest(self)
            else:
                labels = self._labels and self._labels[1]
                facts = (list(self._stamps.values()), self._member, labels, self._index_base)
                digest = xxhash.xxh3_128(ascii(facts).encode())
                for block in self.blocks(0, 1024):
                    digest.update(block.row_hashes().data)
                self._identity = digest.hexdigest()
        return self._identity

    def blocks(
        self, start: int = 0, stop: int | None = None, *, owned: bool = False
    ) -> Iterator[Block]:
        """Yield rows `start` to `stop`; the blocks are always copies."""
        return self._rows().blocks(start, stop)

    def take(self, row_numbers: Any) -> Block:
        return self._rows().take(row_numbers)

    def unopened(self, labels: LabelSummary) -> ForeignSource:
        """Return a copy that opens the files on first use, and takes `labels` to cover its own."""
        twin = copy.copy(self)
        twin.info = replace(self.info, labels=labels)
        return twin

    def close(self) -> None:
        for file in self._files.values():
            file.close()
        self._files, self._source = {}, None

    def _rows(self) -> MatrixSource:
        if self._source is None:
            self.close()
            self._source = self._open(summarised=True)
            self._source.info = self.info
        return self._source

    def _locate_labels(self, labels: PathLike) -> tuple[Path, str | None]:
        """Take `labels` for a file if it is one of a kind we read, else for a name in ours."""
        path, member = split_spec(labels)
        if is_hdf5(path) or is_npy(path):
            self._file_names.setdefault(path.absolute(), str(path))
            return path.absolute(), member
        if is_npy(self.path):
            raise DataError(f"--labels {labels} is not a .npy or HDF5 file. Check the path.")
        return self.path, os.fspath(labels)

    def _file(self, path: Path) -> ForeignFile:
        if path not in self._files:
            file = self._files[path] = ForeignFile(path, self._file_names[path])
            file.check_unchanged(self._stamps.setdefault(path, file.stamp))
        return self._files[path]

    def _open(self, summarised: bool) -> MatrixSource:
        file, targets = self._file(self.path), None
        try:
            matrix = _matrix_in(file, self._member, self._name)
            if self._labels:
                file = self._file(self._labels[0])
                targets = _labels_in(file, self._labels[1])
        except OocElmError:
            raise
        except (*H5PY_FAILURES, AttributeError) as error:
            raise DataError(
                f"{file.name} is damaged or cut short ({error}). Copy or make it again."
            ) from error
        if targets and summarised:
            targets.summary = self.info.labels
        return MatrixSource(matrix, targets, None, self._index_base)


def _matrix_in(file: ForeignFile, member: str | None, name: str) -> DenseMatrix | CsrMatrix:
    if is_npy(file.path) and member is None:
        array: Any = file.npy_array()
    else:
        node = _find(file, member or ("X" if _is_anndata(file) else None), "the rows")
        layout = _text(node.attrs.get("encoding-type", node.attrs.get("h5sparse_format", "")))
        if layout.startswith("csc"):
            raise DataError(
                f"{name} is stored by columns (CSC), so its rows cannot be streamed. "
                "Save it again after `adata.X = adata.X.tocsr()`."
            )
        if layout.startswith("csr"):
            n_rows, n_columns = map(int, node.attrs.get("shape", node.attrs.get("h5sparse_shape")))
            indptr, indices, data = (
                file.hdf5_array(node[p]) for p in ("indptr", "indices", "data")
            )
            return CsrMatrix(indptr, indices, data, (n_rows, n_columns), name)
        array = file.hdf5_array(node)
    if len(array.shape) != 2 or array.dtype.hasobject:
        raise DataError(
            f"{name} has shape {array.shape} and dtype {array.dtype}. Name a two-dimensional "
            "array of numbers."
        )
    return DenseMatrix(array, name)


def _labels_in(file: ForeignFile, member: str | None) -> LabelLayout:
    if is_npy(file.path) and member is None:
        return array_labels(file.npy_array(), file.name, one_hot=True)
    if member and _is_anndata(file) and not member.startswith("/"):
        obs = file.hdf5["obs"]
        if member not in obs:
            columns = _listing([column for column in obs if not column.startswith("_")])
            raise DataError(f"{file.name} has no column {member!r} in obs. It has: {columns}.")
        member = f"obs/{member}"
    node = _find(file, member, "the labels")
    name = f"{file.name}:{node.name}"
    layout = _text(node.attrs.get("encoding-type", ""))
    if layout == "categorical":
        return _categorical(file, node["codes"], node["categories"], name)
    if "categories" in node.attrs:  # As AnnData wrote them before version 0.8.
        return _categorical(file, node, file.hdf5[node.attrs["categories"]], name)
    if layout.startswith("nullable"):
        return LabelColumn(_Unmasked(file, node, name), name)
    return array_labels(file.hdf5_array(node), name, one_hot=True)


def _categorical(file: ForeignFile, codes: Any, categories: Any, name: str) -> LabelLayout:
    if not hasattr(categories, "shape"):
        categories = categories["values"]
    if len(categories) > MAX_CLASSES:
        raise DataError(f"{name} has more than {MAX_CLASSES:,} categories. Choose another column.")
    return LabelColumn(file.hdf5_array(codes), name, categories[:])


class _Unmasked:
    """An AnnData column that may have missing values, which labels must not."""

    def __init__(self, file: ForeignFile, node: Any, name: str) -> None:
        self._values, self._mask = file.hdf5_array(node["values"]), file.hdf5_array(node["mask"])
        self.shape, self.dtype, self._name = self._values.shape, self._values.dtype, name

    def __getitem__(self, rows: Any) -> Any:
        if (mask := self._mask[rows]).any():
            place = row_place(self._name, rows, int(mask.argmax()))
            raise DataError(f"{place}: the label is missing. Drop the rows that have no label.")
        return self._values[rows]


def _find(file: ForeignFile, member: str | None, purpose: str) -> Any:
    """Return the named object, or else the file's only dataset."""
    import h5py

    if not is_hdf5(file.path):
        raise DataError(f"{file.name} is not an HDF5 file, so it has no {member!r} in it.")
    if member and member in file.hdf5:
        return file.hdf5[member]
    found: list[str] = []

    def note(name: str, node: Any) -> bool | None:
        if isinstance(node, h5py.Dataset):
            found.append(f"/{name}")
        return len(found) > _NAMES_SHOWN or None

    file.hdf5.visititems(note)
    if member is None and len(found) == 1:
        return file.hdf5[found[0]]
    if member is None and "identity" in file.hdf5.attrs and "blocks" in file.hdf5:
        raise DataError(f"{file.name} is a converted file, not a matrix of {purpose}.")
    problem = f"has no {member!r}" if member else "is not an ooc-elm data file"
    raise DataError(
        f"{file.name} {problem}. Name the dataset that holds {purpose}, as in "
        f"{file.name}:/NAME. It has: {_listing(found)}."
    )


def _is_anndata(file: ForeignFile) -> bool:
    return is_hdf5(file.path) and "obs" in file.hdf5 and "var" in file.hdf5


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _listing(names: list[str]) -> str:
    more = ", ..." if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more or "none"
