"""True and false, as 1 and 0."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ooc_elm.data.reading import ReadingOptions
from ooc_elm.data.schema import Column
from ooc_elm.data.tables.arrow import Array, matches
from ooc_elm.data.tables.cells import Faults
from ooc_elm.data.tables.kinds.kind import EMPTY, Entries, Kind, Measures, Pairs
from ooc_elm.data.tables.numbers import BOOLEAN, read_booleans
from ooc_elm.data.tables.profile import ColumnRows
from ooc_elm.runtime.graph import Graph


class Boolean(Kind):
    @staticmethod
    def claim(profile: ColumnRows, options: ReadingOptions) -> Column | None:
        if profile.is_numeric or not matches(profile.sample.values, BOOLEAN).any():
            return None
        fits = matches(profile.sample.values, f"{BOOLEAN}|[01]").all()
        return Column(profile.name, "boolean") if fits else None

    def read(self, cells: Array) -> tuple[np.ndarray, Faults | None]:
        return read_booleans(cells)

    def survey(self, profile: ColumnRows) -> Column | str:
        seen = Measures()
        for _, values in self.read_all(profile):
            seen.add(values)
        fill, gaps = seen.median_and_spread()[0], seen.n_present < seen.n_rows
        return replace(self.column, fill=fill, marks_missing=gaps) if seen.n_present else EMPTY

    def encode(self, values: np.ndarray) -> Iterator[Entries]:
        missing = np.isnan(values)
        yield Entries(0, self.filled(values, missing))
        yield from self.missing_marks(missing)

    def encode_cell(self, cell: Any) -> Pairs | None:
        value = {"true": 1, "false": 0}.get(cell.lower(), 2) if isinstance(cell, str) else cell
        if value is None:
            return self.pairs(np.array([np.nan]))
        return [(0, value)] if isinstance(value, int | float) and value in (0, 1) else None

    def traced(self, graph: Graph) -> Iterator[Entries]:
        values, marks = self.traced_gaps(graph.input(self.column.name, float))
        yield from (Entries(0, values), *marks)
