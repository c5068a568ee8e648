"""A source made from another as it is read: some of its rows, or its rows changed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xxhash

from ooc_elm.data.block import INT64_MAX, Block, checked_rows, index_dtype, pointers_from
from ooc_elm.data.source import (
    ASSEMBLY_BYTES,
    BLOCK_BYTES,
    BLOCK_ROWS,
    Pieces,
    RowSource,
    SourceInfo,
    assemble,
    row_range,
)
from ooc_elm.errors import DataError
from ooc_elm.runtime.wording import listing

# So many runs of neighbours cover a sorted file well, and are still quick to read.
_RUNS = 1000


class View:
    """Rows of `source`, of which nothing is kept. It pickles if `map` does.

    Parameters
    ----------
    tag
        What sets it apart from other views of the source, for its identity.
    rows
        Rising runs of the source's rows; by default all. Counts in `info` become estimates.
    map
        Makes a block from one of the source's and its rows' numbers there. It keeps every row.
    copies
        How many copies of a block's values `map` holds at once.
    **changes
        The fields of `info` that differ from the source's.
    """

    def __init__(
        self,
        source: RowSource,
        tag: str,
        *,
        rows: Sequence[range] | None = None,
        map: Callable[[Block, np.ndarray], Block] | None = None,
        copies: int = 0,
        **changes: Any,
    ) -> None:
        self.source, self.shareable = source, source.shareable
        self._tag, self._map, self._copies, self._changes = tag, map, copies, changes
        runs = [range(source.info.n_rows)] if rows is None else rows
        # Where each run starts among these rows, and how much later it does in the source.
        self._firsts = pointers_from(np.array([len(run) for run in runs], np.int64))
        self._skips = np.array([run.start for run in runs], np.int64) - self._firsts[:-1]
        self._n_rows = int(self._firsts[-1])

    @property
    def info(self) -> SourceInfo:
        info = self.source.info  # Not kept, so that a view pickles as small as its source.
        own: dict[str, Any] = {}
        if self._n_rows != info.n_rows:
            share, counts = self._n_rows / info.n_rows, info.labels.counts
            own = {
                name: math.ceil(getattr(info, name) * share) for name in ("nnz", "labels_in_sets")
            }
            if counts is not None:
                own["labels"] = replace(
                    info.labels, counts=np.ceil(counts * share).astype(np.int64)
                )
        if self._map:
            copied = self._copies * max(BLOCK_BYTES, 8 * info.longest_row)
            copied += min(ASSEMBLY_BYTES, 16 * info.n_items + 40 * info.n_rows) * bool(copied)
            own["read_bytes"] = info.read_bytes + max(copied, 64 * BLOCK_ROWS)
        return replace(info, n_rows=self._n_rows, **own | self._changes)

    def identity(self) -> str:
        return f"{self.source.identity()} {self._tag}"

    def blocks(
        self, start: int = 0, stop: int | None = None, *, owned: bool = False
    ) -> Iterator[Block]:
        start, stop = row_range(start, stop, self._n_rows)
        bounds = self._firsts.clip(start, stop)
        runs = np.flatnonzero(np.diff(bounds))
        if len(runs) > 2 and 8 * self.source.info.n_items < BLOCK_BYTES * len(self._skips):
            yield from self._sifted(bounds[runs] + self._skips[runs], np.diff(bounds)[runs], owned)
            return
        for run in runs:
            first, last = (bounds[run : run + 2] + self._skips[run]).tolist()
            for block in self.source.blocks(first, last, owned=owned):
                numbers, first = np.arange(first, first + block.n_rows), first + block.n_rows
                yield self._map(block, numbers) if self._map else block

    def _sifted(self, starts: np.ndarray, lengths: np.ndarray, owned: bool) -> Iterator[Block]:
        """For runs that share blocks, each of which is then read and verified only once."""
        first, stops = int(starts[0]), starts + lengths
        for block in self.source.blocks(first, int(stops[-1]), owned=owned):
            numbers, first = np.arange(first, first + block.n_rows), first + block.n_rows
            if len(at := np.flatnonzero(numbers >= starts[stops.searchsorted(numbers, "right")])):
                yield self._map(block.take(at), numbers[at]) if self._map else block.take(at)

    def take(self, row_numbers: Any) -> Block:
        rows = checked_rows(row_numbers, self._n_rows)
        rows = rows + self._skips[self._firsts.searchsorted(rows, "right") - 1]
        if not self._copies:
            return self._take(rows)
        order, step = np.argsort(rows), max(1, BLOCK_BYTES // (8 * self.info.most_items + 8))

        def pieces() -> Pieces:
            for first in range(0, len(rows), step):
                places = order[first : first + step]
                yield places, self._take(rows[places])

        return assemble(pieces, len(rows), self.info)

    def _take(self, rows: np.ndarray) -> Block:
        block = self.source.take(rows)
        return self._map(block, rows) if self._map else block


def thinned(source: RowSource, n_rows: int) -> View:
    """`n_rows` of the rows, spread evenly over the source and read without touching the rest."""
    n_runs, n_spare = min(_RUNS, n_rows), source.info.n_rows - n_rows
    firsts = np.arange(n_runs + 1) * n_rows // n_runs
    # Uneven gaps, since even ones could fall in step with classes that take turns.
    places = (np.arange(n_runs) + np.random.default_rng(0).random(n_runs)) / n_runs
    skips = (places * (n_spare + 1)).astype(np.int64)
    runs = list(map(range, firsts[:-1] + skips, firsts[1:] + skips))
    return View(source, f"thinned to {n_rows}", rows=runs)


def n_left_out(source: RowSource) -> int:
    """How many rows a view such as `thinned` passes over."""
    return source.source.info.n_rows - source.info.n_rows if isinstance(source, View) else 0


def faded(source: RowSource, half_life: float) -> View:
    """The last row keeps its weight, and one that is `half_life` rows before it has half."""
    fade = partial(_faded, source.info.n_rows - 1, half_life)
    return View(source, f"faded by {half_life!r}", map=fade, weighted=True)


def shifted(source: RowSource, shift: int) -> View:
    """The rows with `shift` added to every index."""
    info = source.info
    base = info.index_base + shift
    if base < 0 or base + info.n_features - 1 > INT64_MAX:
        raise DataError(f"{info.name}: indices cannot be moved by {shift}.")
    return View(source, f"{shift:+d}", map=partial(_shifted, shift), copies=2, index_base=base)


def realigned(source: RowSource, names: Sequence[str]) -> View:
    """The columns of a matrix that are called `names`, in that order."""
    info, width = source.info, len(names)
    _require_each_once(info.name, info.column_names, names)
    numbers = {name: number for number, name in enumerate(names)}
    places = np.array([numbers.get(name, -1) for name in info.column_names], np.int32)
    return View(
        source,
        f"in the order {xxhash.xxh3_64_hexdigest(places.data)}",
        map=partial(_realigned, places, width),
        copies=8,
        n_features=width,
        dense_width=width if info.dense_width else 0,
        column_names=names,
    )


def _faded(last: int, half_life: float, block: Block, numbers: np.ndarray) -> Block:
    return block.weighed(np.exp2((numbers - last) / half_life))


def _shifted(shift: int, block: Block, _: np.ndarray) -> Block:
    base = block.index_base + shift
    dtype = np.promote_types(block.indices.dtype, index_dtype(base + block.n_features - 1))
    return replace(block, indices=np.add(block.indices, shift, dtype=dtype), index_base=base)


def _realigned(places: np.ndarray, width: int, block: Block, _: np.ndarray) -> Block:
    columns = places[block.indices - block.index_base]
    rows = np.repeat(np.arange(block.n_rows), np.diff(block.indptr))
    kept = np.flatnonzero(columns >= 0)
    kept = kept[np.argsort(rows[kept] * width + columns[kept])]
    return replace(
        block,
        indptr=pointers_from(np.bincount(rows[kept], minlength=block.n_rows)),
        indices=columns[kept] + np.int32(block.index_base),
        values=block.values[kept],
        n_features=width,
    )


def _require_each_once(source: str, given: Sequence[str], wanted: Sequence[str]) -> None:
    counts, wanted_counts = Counter(given), Counter(wanted)
    if absent := [name for name in wanted if not counts[name]]:
        raise DataError(
            f"{source} lacks columns that the model learned: {listing(absent, 5)}. Add them, or "
            "train on the columns that both files have."
        )
    if repeated := [name for name in wanted if counts[name] > 1 or wanted_counts[name] > 1]:
        raise DataError(
            f"The columns of {source} differ from those of training, and cannot be matched by "
            f"name, since {repeated[0]!r} occurs twice. Give them in the order of training."
        )
