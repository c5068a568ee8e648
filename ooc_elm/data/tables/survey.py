"""Learning a schema from every row, in bounded memory.

The result depends on the rows and their order, and not on how they were cut into batches.
"""

from __future__ import annotations

import numpy as np

from ooc_elm.data.block import mixed
from ooc_elm.data.schema import Column, Schema
from ooc_elm.data.tables.arrow import Array, from_numpy, from_strings, pa, pc, to_numpy
from ooc_elm.data.tables.cells import loosened
from ooc_elm.data.tables.dates import calendar_parts
from ooc_elm.data.tables.kinds import IDENTIFIER
from ooc_elm.data.tables.parsing import Parsed, Parser
from ooc_elm.data.vocabulary import Vocabulary

MAX_CATEGORIES = 4096
# A category needs this many rows, or fewer in a table of under 400.
_MIN_COUNT, _ROWS_A_COUNT = 5, 100
_SLIP_RATIO = 10
# What all the columns together may keep: sampled numbers, counted values, and categories.
_SAMPLED, _COUNTED, _KEPT = 500_000, 131_072, 65_536
_MAX_SAMPLE, _MAX_COUNTED = 4096, 32_768
# Longer values count as rare, which bounds the bytes of a vocabulary.
_MAX_VALUE_BYTES = 256
# A number is offset if it is this many times larger than its spread.
_OFFSET_RATIO = 1000


class _Sample:
    """The values of the `size` rows that drew the lowest tickets."""

    def __init__(self, size: int) -> None:
        self._size, self._limit = size, np.uint64(2**64 - 1)
        self._tickets, self._values = np.empty(0, np.uint64), np.empty(0)
        self.n_present = 0

    def add(self, values: np.ndarray, tickets: np.ndarray) -> None:
        present = values == values
        self.n_present += int(np.count_nonzero(present))
        rows = np.flatnonzero((tickets <= self._limit) & present)
        self._tickets = np.concatenate([self._tickets, tickets[rows]])
        self._values = np.concatenate([self._values, values[rows]])
        if len(self._values) > 2 * self._size:
            self._shrink()

    def values(self) -> np.ndarray:
        self._shrink()
        return np.sort(self._values)

    def _shrink(self) -> None:
        if len(self._values) > self._size:
            kept = np.argpartition(self._tickets, self._size - 1)[: self._size]
            self._tickets, self._values = self._tickets[kept], self._values[kept]
            self._limit = self._tickets.max()


class _Counter:
    """Counts of a column's values: exact up to `size` different ones, then of the commonest.

    Beyond that it is the summary of Misra and Gries, thinned after every `size` rows.
    """

    def __init__(self, size: int) -> None:
        self._size, self._n_rows, self.n_present = size, 0, 0
        self._values = [from_strings([])]
        self._counts: list[np.ndarray] = [np.empty(0)]

    def add(self, coded: Array) -> None:
        values, start = coded.dictionary, 0
        codes = to_numpy(coded.indices, len(values))
        lengths = to_numpy(pc.binary_length(values))
        while start < len(codes):
            part = codes[start : start + self._size - self._n_rows % self._size]
            counts = np.bincount(part, minlength=len(values) + 1)[:-1] * (lengths > 0)
            self.n_present += int(counts.sum())
            kept = (counts > 0) & (lengths <= _MAX_VALUE_BYTES)
            self._values.append(values.filter(from_numpy(kept)))
            self._counts.append(counts[kept])
            start, self._n_rows = start + len(part), self._n_rows + len(part)
            if self._n_rows % self._size == 0 and sum(map(len, self._counts)) > self._size:
                self._merge(thin=True)

    def commonest(self, limit: int, min_count: int) -> tuple[list[str], int]:
        """The values to keep, sorted, and how many rows they or their slips account for."""
        self._merge(thin=False)
        values, counts = self._values[0], self._counts[0]
        # In a small table, a slip of letter case would have rows enough for a feature of its own.
        twins = to_numpy(loosened(values).dictionary_encode().indices)
        is_slip = (counts < _MIN_COUNT) & (np.bincount(twins, counts)[twins] > _SLIP_RATIO * counts)
        frequent = (counts >= min_count) & ~is_slip
        texts = values.filter(from_numpy(frequent)).to_pylist()
        ranked = sorted(zip((-counts[frequent]).tolist(), texts, strict=True))
        kept = sorted(text for _, text in ranked[:limit])
        covered = to_numpy(pc.is_in(loosened(values), loosened(from_strings(kept))))
        return kept, int(counts[covered].sum())

    def _merge(self, thin: bool) -> None:
        coded = pa.concat_arrays(self._values).dictionary_encode()
        values = coded.dictionary
        counts = np.bincount(to_numpy(coded.indices), np.concatenate(self._counts), len(values))
        if thin and len(counts) > self._size:
            counts -= np.partition(counts, -self._size - 1)[-self._size - 1]
            values, counts = values.filter(from_numpy(counts > 0)), counts[counts > 0]
        self._values, self._counts = [values], [counts]


class Survey:
    """What the schema needs to know of each column that `parser` reads."""

    def __init__(self, parser: Parser) -> None:
        self._parser, self.n_rows = parser, 0
        self._samples: dict[str, _Sample] = {}
        self._counters: dict[str, _Counter] = {}
        self._sizes: tuple[int, int] | None = None

    def add(self, parsed: Parsed) -> None:
        kinds = self._parser.roles.kinds
        if self._sizes is None:
            n_counted = sum(kind in ("category", None) for kind in kinds.values())
            self._sizes = (
                min(_MAX_SAMPLE, _SAMPLED // max(len(kinds), 1)),
                min(_MAX_COUNTED, max(_COUNTED // max(n_counted, 1), 64)),
            )
        tickets = mixed(np.arange(1, parsed.n_rows + 1, dtype=np.uint64) + np.uint64(self.n_rows))
        self.n_rows += parsed.n_rows
        for name, values in parsed.columns.items():
            if kinds[name] == "category":
                self._counters.setdefault(name, _Counter(self._sizes[1])).add(values)
            elif kinds[name] != "text":
                self._samples.setdefault(name, _Sample(self._sizes[0])).add(values, tickets)

    def schema(self) -> Schema:
        roles, columns = self._parser.roles, []
        left_out = dict(roles.left_out)
        for name, kind in roles.kinds.items():
            seen = self._counters.get(name) or self._samples.get(name)
            if kind == "text":
                columns.append(Column(name, kind))
            elif kind is None or seen is None or not seen.n_present:
                left_out[name] = "empty"
            elif isinstance(seen, _Sample):
                columns.append(self._measured(name, kind, seen))
            elif (column := self._counted(name, seen)).values:
                columns.append(column)
            else:
                left_out[name] = f"{IDENTIFIER}, or only rare values"
        return self._parser.labels.described(Schema(tuple(columns), left_out=left_out))

    def _counted(self, name: str, counter: _Counter) -> Column:
        limit = min(MAX_CATEGORIES, max(_KEPT // len(self._counters), 32))
        min_count = min(_MIN_COUNT, 1 + self.n_rows // _ROWS_A_COUNT)
        values, n_covered = counter.commonest(limit, min_count)
        return Column(
            name,
            "category",
            marks_missing=counter.n_present < self.n_rows,
            marks_other=n_covered < counter.n_present,
            values=Vocabulary.of(values),
        )

    def _measured(self, name: str, kind: str, sample: _Sample) -> Column:
        values, gaps = sample.values(), sample.n_present < self.n_rows
        low, median, high = (
            float(values[len(values) * tenths // 10]) + 0.0 for tenths in (1, 5, 9)
        )
        if kind == "date":
            parts = tuple(part for part, of in calendar_parts(values).items() if np.ptp(of))
            order = self._parser.date_orders.get(name)
            return Column(name, kind, median, median, gaps, parts=parts, date_order=order)
        spread = high - low or float(np.ptp(values)) or 1.0
        offset = median if abs(median) > _OFFSET_RATIO * spread else 0.0
        return Column(name, kind, median, offset, gaps)
