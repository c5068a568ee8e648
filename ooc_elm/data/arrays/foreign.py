"""Matrices in files that other programs wrote (HDF5, AnnData, .npy), read in place."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash

from ooc_elm.data.arrays.hdf5_layouts import find_matrix, gene_names, labels_in, matrix_at
from ooc_elm.data.arrays.hdf5_nodes import Node, flush_callers_files
from ooc_elm.data.arrays.in_files import ForeignFiles, Stamps, damaged
from ooc_elm.data.arrays.in_memory import MatrixSource
from ooc_elm.data.arrays.label_layouts import LabelLayout, array_labels
from ooc_elm.data.arrays.matrix import CsrMatrix, DenseMatrix, dense_matrix
from ooc_elm.data.block import Block
from ooc_elm.data.labels import LabelSummary
from ooc_elm.data.locations import is_npy, is_packed_arrays, split_spec
from ooc_elm.data.source import content_digest, require_opening
from ooc_elm.errors import DataError, OocElmError
from ooc_elm.runtime.atomic import PathLike
from ooc_elm.runtime.hdf5 import H5PY_FAILURES, is_hdf5
from ooc_elm.runtime.machine import Budget

# Larger files are identified by size and time of change, which spares a pass over them.
_DIGEST_BYTES = 64 * 1024**2
# libhdf5's metadata cache and conversion buffers.
_HDF5_BYTES = 6 * 1024**2
# Dense files are counted this far. Every value beyond is planned for as if it were non-zero.
_COUNTED_BYTES = 1024**3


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
        self._stamps: Stamps = {}
        self._files = ForeignFiles(self._stamps)
        self._source: MatrixSource | None = None
        self._identity: str | None = None
        for named in self._file_names:
            flush_callers_files(named)
        try:
            source = self._open(summarised=False)
            buffer_bytes = self._files.buffer_bytes
            require_opening(budget, buffer_bytes + source.measuring_bytes, self._name)
            self.info = source.describe(buffer_bytes + _HDF5_BYTES, _COUNTED_BYTES)
        except BaseException:
            self.close()
            raise
        source.info, self._source = self.info, source
        self.n_rows, self.n_features, self.nnz = source.n_rows, source.n_columns, self.info.nnz

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_files": ForeignFiles(self._stamps), "_source": None}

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
        self._files.close()
        self._source = None

    def _rows(self) -> MatrixSource:
        if self._source is None:
            self.close()
            self._source = self._open(summarised=True)
            self._source.info = self.info
        return self._source

    def _locate_labels(self, labels: PathLike) -> tuple[Path, str | None]:
        """Take `labels` for a file if it is one of a kind we read, else for a name in ours."""
        path, member = split_spec(labels)
        if is_hdf5(path) or is_npy(path) or is_packed_arrays(path):
            self._file_names.setdefault(path.absolute(), str(path))
            return path.absolute(), member
        if is_npy(self.path):
            raise DataError(f"--labels {labels} is not a .npy or HDF5 file. Check the path.")
        return self.path, os.fspath(labels)

    def _open(self, summarised: bool) -> MatrixSource:
        path, targets = self.path, None
        try:
            matrix, names = self._matrix(named=not summarised)
            if self._labels:
                path, member = self._labels
                targets = self._targets(path, member)
        except OocElmError:
            raise
        except (*H5PY_FAILURES, AttributeError) as error:
            raise damaged(self._file_names[path], error) from error
        if targets and summarised:
            targets.summary = self.info.labels
        source = MatrixSource(matrix, targets, None, self._index_base)
        source.column_names = names if len(names) == matrix.n_columns else ()
        return source

    def _matrix(self, named: bool) -> tuple[DenseMatrix | CsrMatrix, list[str]]:
        if is_npy(self.path) and self._member is None:
            return dense_matrix(self._npy_array(self.path), self._name), []
        node = find_matrix(self._root(self.path, self._member), self._member)
        return matrix_at(node, self._name), gene_names(node) if named else []

    def _targets(self, path: Path, member: str | None) -> LabelLayout:
        if is_npy(path) and member is None:
            return array_labels(self._npy_array(path), self._file_names[path], one_hot=True)
        return labels_in(self._root(path, member), member)

    def _npy_array(self, path: Path) -> Any:
        return self._files.npy_array(self._files.open(path, self._file_names[path]))

    def _root(self, path: Path, member: str | None) -> Node:
        name = self._file_names[path]
        self._files.open(path, name)  # A file that has gone or changed is named as such.
        if is_packed_arrays(path):
            raise DataError(
                f"{name} is an .npz archive or a MATLAB file older than -v7.3, whose rows cannot "
                "be read in place. Load it with numpy.load, scipy.sparse.load_npz or "
                'scipy.io.loadmat, and call ooc_elm.write_dataset([(X, y)], "data.h5").'
            )
        if not is_hdf5(path):
            raise DataError(f"{name} is not an HDF5 file, so it has no {member!r} in it.")
        return Node.root_of(self._files, path, name)
