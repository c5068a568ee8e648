"""Counting a column's values by their hashes, so that neither order nor batches matter."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from ooc_elm.data.tables._cells import hash_cells
from ooc_elm.data.tables.arrow import (
    Array,
    from_numpy,
    from_strings,
    is_valid,
    pa,
    string_buffers,
    to_numpy,
)
from ooc_elm.data.tables.spool import Spool
from ooc_elm.runtime.atomic import PathLike


def hashes_of(values: Array) -> np.ndarray:
    return hash_cells(*string_buffers(values))


def rows_by_value(cells: Array, weights: np.ndarray | None = None) -> np.ndarray:
    """For each value of a dictionary array, how many rows have it, or what those weigh."""
    n_values = len(cells.dictionary)
    return np.bincount(to_numpy(cells.indices, n_values), weights, n_values + 1)[:-1].astype(float)


@dataclass(frozen=True)
class Counts:
    """Strings, each with its hash and a count. Counts are whole, so their sums are exact."""

    values: Array
    hashes: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: Array, counts: np.ndarray) -> Counts:
        """Without nulls, and without values that no row has."""
        whole, kept = cls(values, hashes_of(values), counts), counts > 0
        kept &= is_valid(values)
        return whole if kept.all() else whole.take(np.flatnonzero(kept))

    @classmethod
    def merged(cls, parts: Sequence[Counts]) -> Counts:
        """Each value once, in the order of the hashes."""
        if not any(map(len, parts)):
            return cls.of(from_strings([]), np.empty(0))
        hashes = np.concatenate([part.hashes for part in parts])
        order = np.argsort(hashes)
        hashes = hashes[order]
        firsts = np.flatnonzero(np.r_[True, hashes[1:] != hashes[:-1]])
        counts = np.add.reduceat(np.concatenate([part.counts for part in parts])[order], firsts)
        values = pa.concat_arrays([part.values for part in parts])
        return cls(values.take(from_numpy(order[firsts])), hashes[firsts], counts)

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes) + 16 * len(self)

    def take(self, at: np.ndarray) -> Counts:
        return Counts(self.values.take(from_numpy(at)), self.hashes[at], self.counts[at])


def totals(
    batches: Iterable[Counts], most_bytes: int, room_bytes: int, folder: PathLike | None
) -> Iterator[Counts]:
    """Every value with its exact total, in groups of about `room_bytes`.

    Counts that outgrow the room go to disk, in as many groups as all the batches together, of
    `most_bytes`, would need. Merging takes up to four times the room.
    """
    n_groups, held, held_bytes = most_bytes // room_bytes + 1, list[Counts](), 0
    with closing(Spool(folder)) as spool:
        for batch in batches:
            held.append(batch)
            # A batch's arrays cost something however few their values.
            if (held_bytes := held_bytes + batch.nbytes + 1024) > room_bytes:
                held = [Counts.merged(held)]
                if 2 * (held_bytes := held[0].nbytes) > room_bytes:
                    _spill(held.pop(), n_groups, spool)
                    held_bytes = 0
        held = [Counts.merged(held)]
        if not len(spool):
            yield held.pop()
            return
        _spill(held.pop(), n_groups, spool)
        for group in range(n_groups):
            yield Counts.merged(
                [
                    Counts.of(spool.get(run, group), spool.get(run, ~group))
                    for run in range(len(spool))
                ]
            )


def _spill(counts: Counts, n_groups: int, spool: Spool) -> None:
    edges = np.array([(group << 64) // n_groups for group in range(n_groups)], np.uint64)
    bounds, pieces = [*counts.hashes.searchsorted(edges).tolist(), len(counts)], {}
    for group in range(n_groups):
        span = slice(bounds[group], bounds[group + 1])
        pieces[group], pieces[~group] = counts.values[span], counts.counts[span]
    spool.write(pieces)
