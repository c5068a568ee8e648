"""Amounts: one feature, and marks for the cells that hold no finite number."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ooc_elm.data.reading import ReadingOptions
from ooc_elm.data.schema import Column
from ooc_elm.data.tables.arrow import (
    Array,
    as_floats,
    from_numpy,
    matches,
    with_nulls,
)
from ooc_elm.data.tables.cells import (
    MISSING,
    Faults,
    Origin,
    decoded,
    faults_where,
    is_string,
    tidied,
)
from ooc_elm.data.tables.kinds.category import MIN_COUNT, UNSEEN, Category, places_in
from ooc_elm.data.tables.kinds.kind import EMPTY, IDENTIFIER, Entries, Kind, Measures, Pairs
from ooc_elm.data.tables.numbers import (
    BOOLEAN,
    LARGEST,
    Notation,
    are_numbers,
    mark_shown,
    read_booleans,
    unit_of,
)
from ooc_elm.data.tables.profile import ENOUGH_CELLS, ColumnRows, Sample
from ooc_elm.data.vocabulary import Vocabulary
from ooc_elm.runtime.graph import Graph

# Each cell's number, and its place among the column's words if it has any.
Amounts = tuple[np.ndarray, "np.ndarray | None"]

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|key|uuid)|index|idx|row(.?(number|no|id))?)|.*[a-z]I[dD]")
_TIME_NAME = re.compile(r"(?i:.*(time|date|epoch|created|updated).*|(.*[\W_])?(ts|at))")
# A number is offset if it is this many times larger than its spread.
_OFFSET_RATIO = 1000
# float32 holds every whole number up to here.
_EXACT = 2**24
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?")


class Number(Kind):
    @staticmethod
    def claim(profile: ColumnRows, options: ReadingOptions) -> Column | str | None:
        draft = Column(profile.name, "number", fill=0.0, limits=(0.0, 0.0))
        has_id_name = _ID_NAME.fullmatch(profile.name)
        if profile.is_numeric and (not has_id_name or _repeat_often(profile)):
            return draft
        if not len(values := (sample := profile.sample).values):
            return EMPTY
        # Amounts can all differ too, so it takes a telling name, or zeros in front.
        is_serial = sample.all_differ and matches(values, r"\d+").all()
        if is_serial and (has_id_name or matches(values, r"0\d{4,}").any()):
            return IDENTIFIER
        if profile.is_numeric:
            return draft
        unit = unit_of(values)
        # A few values such as 4G and 5G are names.
        if unit.isalpha() and len(values) < ENOUGH_CELLS and not matches(values, ".* .*").any():
            return None
        share = sample.share(numbers := are_numbers(values, unit))
        if share < 0.5 or (share < 0.7 and (~numbers).sum() >= 5 * ENOUGH_CELLS):
            return None
        words = profile.sample_of(lambda texts: ~are_numbers(texts, unit))
        if _are_codes(words, sample):
            return None
        repeated = words.values.filter(from_numpy(words.counts >= MIN_COUNT)).to_pylist()
        known = Vocabulary.of(sorted(set(filter(None, repeated))))
        return replace(draft, unit=unit, decimal=mark_shown(values), values=known)

    def start(self, origin: Origin) -> None:
        column = self.column
        notation = Notation.of(column.name, origin, self.options, self.schema, column.decimal)
        # Schemas of version 2, and those of matrices, have no limits to put in their place.
        self._notation = replace(notation, unit=column.unit, takes_infinite=bool(column.limits))

    def read(self, cells: Array) -> tuple[Amounts, Faults | None]:
        cells, column, words = decoded(cells), self.column, None
        if column.values and is_string(cells):
            words = places_in(column.values, tidied(cells))
            cells = with_nulls(cells, words != UNSEEN)
        values, faults = self._notation.read(cells)
        if faults and column.limits == (0, 1):
            flags = is_string(cells) and matches(tidied(cells), BOOLEAN).any()
            values, faults = read_booleans(cells) if flags else (values, faults)
        if column.fill is None and not faults:
            complaint = "is missing, and a model of a matrix has nothing to fill in. Give a number."
            faults = faults_where(np.isnan(values), complaint)
        return (values, words), faults

    def survey(self, profile: ColumnRows) -> Column | str:
        seen, n_infinite, n_words = Measures(), 0, 0
        for _, (values, words) in self.read_all(profile):
            if (infinite := np.abs(values) > LARGEST).any():
                values, n_infinite = np.where(infinite, np.nan, values), n_infinite + infinite.sum()
            n_words += 0 if words is None else int((words != UNSEEN).sum())
            seen.add(values)
        if not seen.n_present + n_infinite:
            return EMPTY
        low, high = (seen.low, seen.high) if seen.n_present else (0.0, 0.0)
        median, spread = seen.median_and_spread()
        offset = median if abs(median) > _OFFSET_RATIO * (spread or 1) else 0.0
        if max(-low, high) > _EXACT and not (seen.sample % 1).any():
            if high - low <= 2 * _EXACT and high < 2**53:
                offset = min(max(median, high - _EXACT), low + _EXACT)
            elif _would_merge(profile, offset):
                draft = Column(profile.name, "category", as_numbers=profile.came_plain)
                return Category(draft, self.schema, self.options).survey(profile)
        return replace(
            self.column,
            fill=median,
            offset=offset,
            limits=(low + 0.0, high + 0.0),
            marks_infinite=bool(n_infinite),
            marks_missing=bool(seen.n_present + n_infinite + n_words < seen.n_rows),
        )

    def encode(self, values: Amounts) -> Iterator[Entries]:
        (numbers, words), column = values, self.column
        missing, infinite = np.isnan(numbers), np.abs(numbers) > LARGEST
        numbers = self.filled(numbers, missing)
        if has_infinite := infinite.any():
            numbers = np.where(infinite, numbers.clip(column.limits[0], column.limits[1]), numbers)
        yield Entries(0, numbers - column.offset if column.offset else numbers)
        if words is not None:
            yield Entries(1, words != UNSEEN, words)
            missing &= words == UNSEEN
        if has_infinite and column.marks_infinite:
            yield Entries(1 + len(column.values), infinite)
        yield from self.missing_marks(missing)

    def encode_cell(self, cell: Any) -> Pairs | None:
        column = self.column
        if cell is None and column.fill is not None:
            mark = [(column.n_features - 1, 1.0)] * column.marks_missing
            return [(0, column.fill - column.offset), *mark]
        has_points = "," not in (column.decimal, self.schema.decimal)
        if isinstance(cell, str) and has_points and _PLAIN.fullmatch(cell):
            cell = float(cell)
        is_plain = isinstance(cell, int | float) and abs(cell) < LARGEST and column.unit != "%"
        return [(0, cell - column.offset)] if is_plain else None

    def traced(self, graph: Graph) -> Iterator[Entries]:
        """A column that has words among its numbers takes strings."""
        column, is_blank = self.column, None
        cells = graph.input(column.name, object if column.values else float)
        if n_words := len(column.values):
            known = np.array(list(dict.fromkeys([*column.values, *MISSING])), object)
            words = graph.look_up(known, np.arange(len(known)), cells)
            cells = np.where(words < 0, cells, np.array("NaN", object)).astype(float)
            is_blank = (words < 0) | (words >= n_words)
            yield Entries(1, ~is_blank, words)
        numbers, marks = self.traced_gaps(cells, is_blank)
        if column.limits:
            infinite = abs(numbers) > LARGEST
            numbers = np.where(infinite, numbers.clip(column.limits[0], column.limits[1]), numbers)
            marks += [Entries(1 + n_words, infinite)] * column.marks_infinite
        yield from (Entries(0, numbers - column.offset), *marks)


def _repeat_often(profile: ColumnRows) -> bool:
    """Whether repeats inside the batches already rule out an identifier, which spares a sample."""
    n_repeats = 0
    for _, cells in profile:
        values = np.sort(as_floats(cells))
        n_repeats += int(((values[1:] == values[:-1]) & (np.abs(values[1:]) < 2**53)).sum())
        if n_repeats > 0.25 * profile.batches.n_rows:
            return True
    return False


def _are_codes(words: Sample, sample: Sample) -> bool:
    """Whether the words among numbers make them all codes, rather than being slips or remarks."""
    share, n_words = words.n_cells / sample.n_cells, words.n_values
    if n_words >= ENOUGH_CELLS and share > 0.1:
        return True
    # The more different words there are, the more numbers may be of a piece with them.
    n_numbers = sample.n_values - n_words
    is_of_a_piece = n_numbers <= min(10 * n_words * min(n_words, 10), sample.n_cells / 2)
    return words.n_cells >= MIN_COUNT and share >= 0.001 and is_of_a_piece


def _would_merge(profile: ColumnRows, offset: float) -> bool:
    """Whether large whole numbers repeat, as ids do, and some would be equal in float32."""
    if _TIME_NAME.fullmatch(profile.name):
        return False
    sample = profile.sample
    if not matches(sample.values, r"-?\d+").all():
        return False
    numbers = as_floats(sample.values)
    large = np.abs(numbers) > _EXACT
    if not large.any() or np.median(sample.counts[large]) < 2:
        return False
    held = np.unique((numbers - offset).astype(np.float32))
    # A part of the values shows too few neighbours, so only round amounts are spared.
    return len(held) < len(numbers) if sample.is_whole else bool((numbers[large] % 100).any())
