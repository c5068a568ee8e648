"""The protocol of everything that holds rows, and the sources made from other sources."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import xxhash

from ooc_elm.data.block import (
    ROW_OVERHEAD_BYTES,
    Block,
    copy_items,
    default_entries,
    index_dtype,
    pointers_from,
)
from ooc_elm.data.labels import LabelSummary
from ooc_elm.data.schema import Schema, Span, disagreement
from ooc_elm.errors import DataError
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.open_file import changed

# Every source aims at blocks of this size, which stay in a core's cache.
BLOCK_BYTES = 1024**2
BLOCK_ROWS = 16384
# What `assemble` keeps rather than reads twice.
ASSEMBLY_BYTES = 4 * BLOCK_BYTES

Pieces = Iterable[tuple[np.ndarray, Block]]
# The names in `Block.extra`, each with the names of its columns; none for one number a row.
Extra = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class SourceInfo:
    """What is known of a source without reading its rows.

    Attributes
    ----------
    name
        What messages call it.
    nnz
        Stored values; an estimate for dense files that are read in place.
    is_matrix
        Whether indices number the columns of a matrix, rather than come from a text file.
    longest_row
        A bound on the values in one row.
    read_bytes
        The most memory that the source holds at once: its list of labels, and all that `blocks`
        or `take` needs, the result of `take` apart.
    dense_width, column_names
        The columns of a dense matrix, and the names that a data frame or an AnnData file gives
        to its columns; otherwise 0 and none.
    labels_in_sets, largest_set
        Where rows have sets of labels, how many there are in all, and a bound on those of one
        row; otherwise 0.
    value_bytes
        The size of a value, 4 or 8.
    schema
        How the features were made from the columns of a table, if they were.
    extra
        The extra arrays that every block has, such as ``{"exposure": (), "targets": ("a", "b")}``.
    """

    name: str
    n_rows: int
    n_features: int
    nnz: int
    index_base: int
    is_matrix: bool
    longest_row: int
    read_bytes: int
    weighted: bool
    labels: LabelSummary
    dense_width: int = 0
    column_names: Sequence[str] = ()
    labels_in_sets: int = 0
    largest_set: int = 0
    value_bytes: int = 8
    schema: Schema | None = None
    extra: Extra = field(default_factory=dict)

    @property
    def columns(self) -> tuple[Span, ...]:
        """Which features each of a table's columns gave; empty for LIBSVM text and matrices."""
        return self.schema.spans if self.schema else ()

    @property
    def target_names(self) -> tuple[str, ...]:
        """The names of several real targets; none if the rows have labels instead."""
        return self.extra.get("targets", ())

    @property
    def extra_width(self) -> int:
        """The extra numbers of one row, which take 8 bytes each."""
        return width_of(self.extra)

    @property
    def n_items(self) -> int:
        """Values, the labels in sets and extra numbers, which take memory alike."""
        return self.nnz + self.labels_in_sets + self.n_rows * self.extra_width

    @property
    def most_items(self) -> int:
        """A bound on the items of one row."""
        return self.longest_row + self.largest_set + self.extra_width


class RowSource(Protocol):
    """Rows that can be streamed in order or picked by number."""

    @property
    def info(self) -> SourceInfo: ...

    @property
    def shareable(self) -> bool:
        """Whether it pickles small, and another process or host can read it by its path."""

    def identity(self) -> str:
        """Return a digest of the content."""

    def blocks(
        self, start: int = 0, stop: int | None = None, *, owned: bool = False
    ) -> Iterator[Block]:
        """Yield exactly rows `start` to `stop`, in order.

        With `owned`, blocks do not depend on a file staying as it is.
        """

    def take(self, row_numbers: Any) -> Block:
        """Copy the given rows, in the order given."""


def is_source(data: object) -> bool:
    return hasattr(type(data), "blocks") and hasattr(type(data), "identity")


def width_of(extra: Extra) -> int:
    return sum(len(names) or 1 for names in extra.values())


def extra_of(arrays: Mapping[str, np.ndarray], target_names: Sequence[str] = ()) -> Extra:
    """Describe extra arrays. Columns are numbered, unless they are targets that have names."""
    extra = {
        name: tuple(map(str, range(array.shape[1]))) if array.ndim == 2 else ()
        for name, array in sorted(arrays.items())
    }
    return (
        extra | {"targets": tuple(target_names)} if "targets" in extra and target_names else extra
    )


def empty_extra(extra: Extra, n_rows: int) -> dict[str, np.ndarray]:
    return {
        name: np.empty((n_rows, len(names)) if names else n_rows) for name, names in extra.items()
    }


def names_bytes(names: Sequence[str]) -> int:
    """The memory that the names of columns take in a source, and in a model made from it."""
    return sum(160 + 4 * len(name) for name in names)


def require_same_features(info: SourceInfo, first: SourceInfo) -> None:
    """Refuse to join rows whose features mean different things."""
    if problem := disagreement(info.name, info.schema, first.name, first.schema):
        raise DataError(problem)
    if info.column_names and first.column_names and info.column_names != first.column_names:
        raise DataError(
            f"The columns of {info.name} differ from those of {first.name}, in name or in order. "
            "Save both with the same columns."
        )
    if info.extra != first.extra:
        raise DataError(
            f"{info.name} and {first.name} differ in their targets, or in having an exposure. "
            "Convert both with the same --target and --exposure."
        )


def require_opening(budget: Budget | None, n_bytes: int, name: str) -> None:
    """Refuse a file if merely describing it takes more than the budget has.

    A small need is left to the command's own plan, whose advice covers the whole job.
    """
    if budget and n_bytes > ASSEMBLY_BYTES:
        budget.require(n_bytes, f"Opening {name}")


def row_range(start: int, stop: int | None, n_rows: int) -> tuple[int, int]:
    """Clip a range of rows to those that exist."""
    if start < 0 or (stop is not None and stop < 0):
        raise IndexError(f"rows {start} to {stop}: row numbers cannot be negative")
    stop = n_rows if stop is None else min(int(stop), n_rows)
    return min(int(start), stop), stop


def bounded_runs(row_bytes: np.ndarray) -> Iterator[tuple[int, int]]:
    """Cut rows of the given sizes into runs of at most one block, or of one long row."""
    ends, start = pointers_from(row_bytes), 0
    while start < len(row_bytes):
        fitting = int(np.searchsorted(ends, ends[start] + BLOCK_BYTES, side="right")) - 1
        stop = min(max(fitting, start + 1), start + BLOCK_ROWS)
        yield start, stop
        start = stop


def content_digest(source: RowSource) -> str:
    """Digest a source by reading every row, whatever its blocks' sizes."""
    digest = xxhash.xxh3_128()
    for block in source.blocks(owned=True):
        digest.update(block.row_hashes().data)
    return digest.hexdigest()


def assemble(read_pieces: Callable[[], Pieces], n_rows: int, info: SourceInfo) -> Block:
    """Put pieces, each a block and the places of its rows, together into one block.

    Large results are read twice, for their sizes and then their content, so that the pieces
    and the result are never both held.
    """
    lengths, label_counts = np.zeros((2, n_rows), np.int64)
    kept, seen_bytes, value_bytes = [], 0, 4
    per_row = empty_extra(info.extra, n_rows) | (
        {"weights": np.ones(n_rows)} if info.weighted else {}
    )
    for places, piece in read_pieces():
        lengths[places], label_counts[places] = np.diff(piece.indptr), np.diff(piece.label_ptr)
        value_bytes = max(value_bytes, piece.values.itemsize)
        if piece.qid is not None and "qid" not in per_row:
            per_row["qid"] = default_entries("qid", n_rows, piece.qid)
        seen_bytes += piece.nbytes
        if seen_bytes <= ASSEMBLY_BYTES:
            kept.append((places, piece.copy()))
    indptr, label_ptr = pointers_from(lengths), pointers_from(label_counts)
    whole = Block(
        indptr,
        np.empty(indptr[-1], index_dtype(info.index_base + info.n_features - 1)),
        np.empty(indptr[-1], f"f{value_bytes}"),
        label_ptr,
        np.empty(label_ptr[-1], np.uint64),
        per_row.get("weights"),
        per_row.get("qid"),
        info.index_base,
        info.n_features,
        info.labels,
        {name: per_row[name] for name in info.extra},
    )
    for places, piece in kept if seen_bytes <= ASSEMBLY_BYTES else read_pieces():
        sizes, counts = lengths[places], label_counts[places]
        if (np.diff(piece.indptr) != sizes).any() or (np.diff(piece.label_ptr) != counts).any():
            raise changed(info.name)
        copy_items(piece.indices, piece.indptr[:-1], whole.indices, indptr[places], sizes)
        copy_items(piece.values, piece.indptr[:-1], whole.values, indptr[places], sizes)
        copy_items(
            piece.label_keys, piece.label_ptr[:-1], whole.label_keys, label_ptr[places], counts
        )
        for name, array in piece.per_row.items():
            if name in per_row:
                per_row[name][places] = array
    return whole


class BlockSource:
    """One block in memory."""

    shareable = False

    def __init__(
        self,
        block: Block,
        name: str = "the rows",
        labels: LabelSummary | None = None,
        target_names: Sequence[str] = (),
    ) -> None:
        self.block, self._name, self._labels = block, name, labels
        self._extra = extra_of(block.extra, target_names)

    @cached_property
    def info(self) -> SourceInfo:
        block, labels = self.block, self._labels or self.block.count_labels()
        set_sizes = np.diff(block.label_ptr if labels.multilabel else [0])
        return SourceInfo(
            name=self._name,
            n_rows=block.n_rows,
            n_features=block.n_features,
            nnz=block.nnz,
            index_base=block.index_base,
            is_matrix=False,
            longest_row=block.longest_row,
            read_bytes=ROW_OVERHEAD_BYTES * min(block.n_rows, BLOCK_ROWS),
            weighted=block.weights is not None,
            labels=labels,
            labels_in_sets=int(set_sizes.sum()),
            largest_set=int(set_sizes.max(initial=0)),
            value_bytes=block.values.itemsize,
            extra=self._extra,
        )

    def identity(self) -> str:
        return content_digest(self)

    def blocks(
        self, start: int = 0, stop: int | None = None, *, owned: bool = False
    ) -> Iterator[Block]:
        start, stop = row_range(start, stop, self.block.n_rows)
        item_bytes = self.block.indices.itemsize + self.block.values.itemsize
        extra_bytes = 8 * width_of(self._extra)
        for first in range(start, stop, BLOCK_ROWS):
            part = self.block.slice(first, min(first + BLOCK_ROWS, stop))
            if (
                part.nnz * item_bytes + part.label_keys.nbytes + part.n_rows * extra_bytes
                <= BLOCK_BYTES
            ):
                yield part
            else:
                for run in bounded_runs(
                    np.diff(part.indptr * item_bytes + 8 * part.label_ptr) + extra_bytes
                ):
                    yield part.slice(*run)

    def take(self, row_numbers: Any) -> Block:
        return self.block.take(row_numbers)
