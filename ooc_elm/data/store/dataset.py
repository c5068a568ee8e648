"""A converted data set: an HDF5 file of CSR blocks, read through a memory mapping."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ooc_elm.data.block import Block, checked_rows
from ooc_elm.data.labels import LabelSummary
from ooc_elm.data.raw_file import RawFile
from ooc_elm.data.schema import Schema
from ooc_elm.data.source import SourceInfo, require_opening, row_range
from ooc_elm.data.store.reader import StoreHeader, StoreReader
from ooc_elm.errors import DataError
from ooc_elm.runtime.atomic import PathLike
from ooc_elm.runtime.machine import Budget

_READ_AHEAD_BLOCKS = 16


class Dataset:
    """The rows of a store.

    It keeps reading the file that it opened, even if another takes its name. A pickled copy
    opens the path again on first use, without h5py, and refuses any other content.

    Examples
    --------
    >>> with ooc_elm.open_dataset("train.h5") as data:  # doctest: +SKIP
    ...     for block in data.blocks():
    ...         print(block.X.shape, block.y[:3])
    """

    shareable = True

    # Defaults for the pickles of release 1.0.0, too.
    _known_labels: LabelSummary | None = None
    _verified: dict[tuple[int, int], Any] | None = None

    def __init__(
        self, path: PathLike, name: str | None = None, *, budget: Budget | None = None
    ) -> None:
        self.path = Path(path).absolute()
        self._name = name or str(path)
        self._closed = False
        file = RawFile(self.path, self._name)
        try:
            self._header = StoreHeader.read(file)
            require_opening(budget, self._header.opening_bytes, self._name)
        except BaseException:
            file.close()
            raise
        self._open_reader: StoreReader | None = self._reader_of(file)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_open_reader": None, "_closed": False, "_verified": None}

    def __enter__(self) -> Dataset:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def __repr__(self) -> str:
        sizes = f"n_rows={self.n_rows}, n_features={self.n_features}, nnz={self.nnz}"
        return f"Dataset({self._name!r}, {sizes})"

    @property
    def n_rows(self) -> int:
        return self._header.attributes["n_rows"]

    @property
    def n_features(self) -> int:
        return self._header.attributes["n_features"]

    @property
    def nnz(self) -> int:
        return self._header.attributes["nnz"]

    @property
    def dtype(self) -> str:
        """The type of the stored values."""
        return f"float{8 * self._header.attributes['value_bytes']}"

    @property
    def info(self) -> SourceInfo:
        return (self._open_reader or self._reader).info

    @property
    def schema(self) -> Schema | None:
        """How the features were made from the columns of a table, if they were."""
        return self.info.schema

    def count_as_held(self, n_bytes: int) -> None:
        """Add memory that making the store left in use to what plans count for reading it."""
        self._reader.info = replace(self.info, read_bytes=self.info.read_bytes + n_bytes)

    def identity(self) -> str:
        """Return a digest of the content, the same for every conversion of the same text."""
        return self._header.identity

    def blocks(
        self, start: int = 0, stop: int | None = None, *, owned: bool = False
    ) -> Iterator[Block]:
        """Yield rows `start` to `stop` in verified blocks of about 1 MiB.

        Blocks are read-only views of the file, and stay valid after the loop moves on. With
        `owned` they are copies, which are safe even if the file is overwritten in place.
        """
        start, stop = row_range(start, stop, self.n_rows)
        if start == stop:
            return
        reader = self._reader
        first, last = int(reader.block_of(start)), int(reader.block_of(stop - 1))
        requested = first
        for number in range(first, last + 1):
            file = self._reader.file
            while requested < min(number + _READ_AHEAD_BLOCKS, last):
                requested += 1
                file.prefetch(int(reader.offsets[requested]), int(reader.sizes[requested]))
            first_row = int(reader.first_rows[number])
            try:
                yield reader.block(number, owned).slice(max(start - first_row, 0), stop - first_row)
            finally:
                if not owned:
                    file.release(int(reader.offsets[number]), int(reader.sizes[number]))

    def take(self, row_numbers: Any) -> Block:
        """Copy the given rows, in the order given, reading little else."""
        return self._reader.take(checked_rows(row_numbers, self.n_rows))

    def unopened(self, labels: LabelSummary) -> Dataset:
        """Return a copy that opens the path on first use, and takes `labels` to cover its own."""
        twin = copy.copy(self)
        twin._known_labels, twin._verified = labels, self._verified
        return twin

    def close(self) -> None:
        """Close the file. Blocks already handed out stay valid."""
        self._closed = True
        if self._open_reader:
            self._open_reader.file.close()

    @property
    def _reader(self) -> StoreReader:
        if self._closed:
            raise DataError(f"{self._name} has been closed. Open it again with open_dataset.")
        if self._open_reader is None:
            self._open_reader = self._reader_of(RawFile(self.path, self._name))
        return self._open_reader

    def _reader_of(self, file: RawFile) -> StoreReader:
        if self._verified is None:
            self._verified = {}
        try:
            return StoreReader(file, self._header, self._verified, self._known_labels)
        except BaseException:
            file.close()
            raise
