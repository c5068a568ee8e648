"""Lists of numbers that all have one length, as embeddings are stored: a feature for each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ooc_elm.data.reading import ReadingOptions
from ooc_elm.data.schema import Column
from ooc_elm.data.tables.arrow import Array, as_floats, pa, pc, to_numpy
from ooc_elm.data.tables.cells import Faults, faults_where, is_list, is_numeric
from ooc_elm.data.tables.kinds.kind import EMPTY, Entries, Kind
from ooc_elm.data.tables.numbers import LARGEST
from ooc_elm.data.tables.parsing import NESTED
from ooc_elm.data.tables.profile import ColumnRows
from ooc_elm.runtime.graph import Graph

# Which rows have a list, and those lists as the rows of a matrix.
Lists = tuple[np.ndarray, np.ndarray]
# With a smaller share of other lengths, those are slips, and get their message.
_RAGGED_SHARE = 0.01


class Vector(Kind):
    holds_lists = True

    @staticmethod
    def claim(profile: ColumnRows, options: ReadingOptions) -> Column | str | None:
        if not any(is_list(pa.nulls(0, kind)) for kind in profile.types):
            return None
        counts: dict[int, int] = {}
        for _, cells in profile:
            if is_list(cells) and len(items := cells.flatten()):
                if not is_numeric(items):
                    return NESTED
                for length, count in zip(
                    *np.unique(_lengths(cells), return_counts=True), strict=True
                ):
                    counts[int(length)] = counts.get(length, 0) + count * (length > 0)
        if not (length := max(sorted(counts), key=counts.__getitem__, default=0)):
            return EMPTY
        is_even = counts[length] >= (1 - _RAGGED_SHARE) * sum(counts.values())
        return Column(profile.name, "vector", length=length) if is_even else "lists of many lengths"

    def read(self, cells: Array) -> tuple[Lists, Faults | None]:
        """An empty list is a missing value, and a missing number in a list is 0."""
        length = self.column.length
        lengths = _lengths(cells) if is_list(cells) else np.zeros(len(cells), int)
        present, numbers = lengths > 0, np.empty((0, length))
        bad = present & (lengths != length)
        if present.any() and not is_numeric(cells.flatten()):
            bad = present
        elif present.any():
            items = as_floats(cells.flatten(), 0)
            numbers = items[np.repeat(~bad, lengths)].reshape(-1, length)
            numbers[np.isnan(numbers)] = 0
            bad[present & ~bad] = (np.abs(numbers) > LARGEST).any(axis=1)
        complaint = f"is not a list of {length:,} finite numbers. Correct it, or leave it empty."
        return (present, numbers), faults_where(bad, complaint)

    def survey(self, profile: ColumnRows) -> Column:
        gaps = [not present.all() for _, (present, _) in self.read_all(profile)]
        return replace(self.column, fill=0.0, marks_missing=any(gaps))

    def encode(self, values: Lists) -> Iterator[Entries]:
        present, numbers = values
        steps = np.tile(np.arange(self.column.length, dtype=np.int32), len(numbers))
        yield Entries(0, numbers.ravel(), steps, np.flatnonzero(present).repeat(self.column.length))
        yield from self.missing_marks(~present)

    def traced(self, graph: Graph) -> Iterator[Entries]:
        """A missing list is all NaN."""
        column = self.column
        numbers = graph.input(column.name, float, column.length)
        gaps = np.isnan(numbers)
        numbers = np.where(gaps, 0.0, numbers)
        yield from (Entries(step, numbers[:, step]) for step in range(column.length))
        if column.marks_missing:
            yield Entries(column.length, gaps.astype(float).min(axis=1))


def _lengths(cells: Array) -> np.ndarray:
    return to_numpy(pc.list_value_length(cells))
