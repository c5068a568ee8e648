"""A table that has been set aside whole, and the view of one column by which its kind is told."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ooc_elm.data.tables.arrow import Array, from_numpy, is_valid, pa, pc, to_numpy
from ooc_elm.data.tables.cells import (
    Origin,
    coded,
    is_list,
    is_numeric,
    is_string,
    tidied,
    without_missing,
)
from ooc_elm.data.tables.counting import Counts, hashes_of, rows_by_value
from ooc_elm.data.tables.parsing import Parsed
from ooc_elm.data.tables.spool import Spool
from ooc_elm.runtime.atomic import PathLike

_SAMPLED_VALUES, _SAMPLED_CHARACTERS = 2048, 256
# Fewer cells than this can all differ by chance.
ENOUGH_CELLS = 20
_PROBED_CELLS = 256
# The counts of a column's values that are kept while it is read, and those of all columns.
_COUNTED_BYTES, _ALL_COUNTED_BYTES = 1 << 19, 1 << 22
# No weight counts as more rows than this, so that sums of counts stay exact.
_MOST_ROWS = 2**20


class SpooledRows:
    """Parsed rows, which wait on disk for the schema that is being learned from them.

    `counts` has the values of those columns of text that have few, which spares passes over them.
    """

    def __init__(self, folder: PathLike | None) -> None:
        self.spool, self._skipped = Spool(folder), Spool(folder)
        self.origins: list[Origin] = []
        self.n_rows = self.largest_bytes = 0
        self.types: dict[str, set[Any]] = defaultdict(set)
        self.text_bytes: dict[str, int] = defaultdict(int)
        self.counts: dict[str, list[Counts] | None] = {}
        self._counted_bytes: Counter[str] = Counter()
        self._lengths: list[int] = []
        self.roles: dict[str, None] = {}

    def close(self) -> None:
        self.spool.close()
        self._skipped.close()

    def add(self, parsed: Parsed) -> None:
        arrays: dict[Any, Any] = {("role", role): array for role, array in parsed.special.items()}
        for name, cells in parsed.features.items():
            if cells.null_count < len(cells):
                self.types[name].add(cells.type)
                self.text_bytes[name] += cells.nbytes
                arrays[name] = _compact(cells)
                self._count(name, arrays[name])
        self.spool.write(arrays | {("places",): parsed.places.astype(np.int64)})
        self.roles |= dict.fromkeys(parsed.special)
        self.origins.append(parsed.origin)
        self._lengths.append(parsed.n_rows)
        self.n_rows += parsed.n_rows
        self.largest_bytes = max(
            self.largest_bytes, sum(c.nbytes for c in parsed.features.values())
        )

    def _count(self, name: str, cells: Any) -> None:
        sizes, parts = self._counted_bytes, self.counts.setdefault(name, [])
        if parts is not None and isinstance(cells, pa.DictionaryArray):
            parts.append(Counts.of(cells.dictionary, rows_by_value(cells)))
            sizes[name] += parts[-1].nbytes + 1024
            if sizes[name] > _COUNTED_BYTES or len(parts) > 16:
                parts[:] = [Counts.merged(parts)]
                sizes[name] = parts[0].nbytes
            if sizes[name] <= _COUNTED_BYTES and sizes.total() <= _ALL_COUNTED_BYTES:
                return
        self.counts[name] = None
        del sizes[name]

    def skip(self, bad: np.ndarray) -> None:
        """Leave out these rows of the next batch. Every batch takes its turn."""
        self._skipped.write({"bad": bad} if bad.any() else {})
        self._lengths[len(self._skipped) - 1] -= int(bad.sum())
        self.n_rows -= int(bad.sum())
        if bad.any():
            self.counts.clear()

    def numbers(self) -> list[int]:
        return [batch for batch, length in enumerate(self._lengths) if length]

    def cells(self, batch: int, name: str) -> Array:
        cells = self.get(batch, name)
        if isinstance(cells, np.ndarray):
            return from_numpy(cells)
        return pa.nulls(self._lengths[batch], pa.string()) if cells is None else cells

    def places(self, batch: int) -> np.ndarray:
        return self.get(batch, ("places",))

    def get(self, batch: int, key: Any) -> Any:
        array = self.spool.get(batch, key)
        bad = self._skipped.get(batch, "bad") if batch < len(self._skipped) else None
        if array is None or bad is None:
            return array
        return array[~bad] if isinstance(array, np.ndarray) else array.filter(from_numpy(~bad))

    def replay(self, names: list[str]) -> Iterator[Parsed]:
        for batch in self.numbers():
            special = {role: self.get(batch, ("role", role)) for role in self.roles}
            yield Parsed(
                self.origins[batch],
                self.places(batch),
                {name: self.cells(batch, name) for name in names},
                {role: array for role, array in special.items() if array is not None},
            )


def _compact(cells: Array) -> Any:
    if cells.type == pa.float64():
        return to_numpy(cells, np.nan)
    repeats = is_string(cells) and 10 * len(cells[:_PROBED_CELLS].unique()) < 9 * _PROBED_CELLS
    return cells.dictionary_encode() if repeats else cells


@dataclass(frozen=True)
class Sample:
    """The different values with the lowest hashes, cut short, and the exact count of each.

    It is the same whatever the order of the rows. `n_cells` counts all that are not missing, and
    `n_values` is an estimate unless the sample has them all.
    """

    values: Array
    counts: np.ndarray
    n_cells: int
    n_values: float

    @property
    def is_whole(self) -> bool:
        return self.n_values == len(self.values)

    @property
    def all_differ(self) -> bool:
        """Nearly. The estimate tells of common values that the sample missed."""
        differ = len(self.values) >= 0.95 * self.counts.sum() and self.n_values > 0.8 * self.n_cells
        return bool(differ) and self.n_cells >= ENOUGH_CELLS

    def share(self, chosen: np.ndarray) -> float:
        """About which share of the cells have these values."""
        # A common value is in a partial sample by luck alone, and must not outvote the others.
        limit = np.inf if self.is_whole else np.quantile(self.counts, 0.9)
        return float(np.average(chosen, weights=self.counts.clip(max=limit)))


@dataclass
class ColumnRows:
    """One column of all the rows. `room_bytes` is the memory that surveying it may take.

    A column that `came_plain` was taken for numbers in some file, so their spelling is gone.
    """

    name: str
    batches: SpooledRows
    room_bytes: int
    came_plain: bool = False
    types: set[Any] = field(init=False)

    def __post_init__(self) -> None:
        self.types = self.batches.types[self.name]

    @property
    def is_numeric(self) -> bool:
        return all(is_numeric(pa.nulls(0, kind)) for kind in self.types)

    def __iter__(self) -> Iterator[tuple[int, Array]]:
        """Each batch's number and cells."""
        return ((n, self.batches.cells(n, self.name)) for n in self.batches.numbers())

    def counted(
        self, weighted: bool = False, numbers: bool = True
    ) -> Iterator[tuple[Array, np.ndarray, float]]:
        """For each part of the rows: values as text, how many rows each has, and the rows in all.

        If `weighted`, a row counts as its weight, rounded up.
        """
        batches = self.batches
        weighted &= "weight" in batches.roles
        if not weighted and (parts := batches.counts.get(self.name)):
            parts[:] = [Counts.merged(parts)]
            yield parts[0].values, parts[0].counts.copy(), batches.n_rows
            return
        for batch, cells in self:
            if is_list(cells) or (is_numeric(cells) and not numbers):
                continue
            rows = np.ones(len(cells))
            if weighted:
                rows = np.ceil(batches.get(batch, ("role", "weight")).clip(max=_MOST_ROWS))
            if is_string(cells):
                yield cells, rows, rows.sum()
            else:
                yield (cells := coded(cells)).dictionary, rows_by_value(cells, rows), rows.sum()

    @cached_property
    def sample(self) -> Sample:
        return self._sampled(None)

    def sample_of(self, choose: Callable[[Array], np.ndarray]) -> Sample:
        """A sample of the texts that `choose` marks, however rare they are among the rest."""
        if not (sample := self.sample).is_whole:
            return self._sampled(choose)
        chosen = choose(sample.values)
        counts = sample.counts[chosen]
        return Sample(sample.values.filter(from_numpy(chosen)), counts, counts.sum(), len(counts))

    def _sampled(self, choose: Callable[[Array], np.ndarray] | None) -> Sample:
        kept, n_cells, limit = Counts.merged([]), 0, np.uint64(2**64 - 1)
        for values, counts, _ in self.counted(numbers=choose is None):
            values = without_missing(pc.ascii_trim_whitespace(values))
            counts *= is_valid(values) & (choose(values) if choose else True)
            n_cells += int(counts.sum())
            hashes = hashes_of(values)
            at = np.flatnonzero((hashes <= limit) & (counts > 0))
            new = Counts(values, hashes, counts).take(at)
            cut = pc.utf8_slice_codeunits(new.values, 0, _SAMPLED_CHARACTERS)
            kept = Counts.merged([kept, Counts(cut, new.hashes, new.counts)])
            if len(kept) >= _SAMPLED_VALUES:
                kept = kept.take(np.arange(_SAMPLED_VALUES))
                limit = kept.hashes[-1]
        n_values = len(kept) * (2**64 - 1) / int(limit)
        return Sample(tidied(kept.values), kept.counts, n_cells, n_values)
