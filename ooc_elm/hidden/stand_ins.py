"""What stands in for a category or a date that training did not have."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from ooc_elm.hidden.fences import FeatureValues
from ooc_elm.hidden.rows import FeatureTable, Rows, count_distinct, slices

if TYPE_CHECKING:
    from ooc_elm.data.block import Block
    from ooc_elm.data.schema import Column, Schema

# A stand-in has at least this share of the rows of its column's commonest category.
_LEAST_SHARE = 0.1
_DAY_SECONDS, _WEEK, _YEAR = 86_400, 7, 364
# A sample may miss this share of the training days at either end.
_MISSED_SHARE = 0.002
# In days. It keeps float32's rounding from moving a midnight into the day before.
_ROUNDING = 1e-3
# Weeks are compared with those a quarter earlier, and must be this much closer than a year's.
_QUARTER_WEEKS, _FEWEST_WEEKS, _CLEARLY = 13, 3, 0.5


@dataclass(eq=False)
class KnownDays:
    """Moves a date that lies beyond training by whole periods, onto the nearest of `days`.

    Its trend alone could not be held back: with the month and day of another date, it would be a
    combination that no row had.

    Attributes
    ----------
    features
        The date's trend, then its calendar parts other than the hour.
    phase, limits, odd_days
        A row's day is floor(trend + phase). It stays if it is within the limits or an odd day,
        such as a code for "never".
    days, parts
        The sample's days within a period of either end, in order, with their calendar parts.
    """

    features: np.ndarray
    phase: float
    limits: np.ndarray
    odd_days: np.ndarray
    period: int
    days: np.ndarray
    parts: np.ndarray

    def move(self, rows: Rows, centres: np.ndarray) -> None:
        """In place, for rows that have all of the date's features, less these `centres`."""
        at = np.flatnonzero(rows.indices == self.features[0])
        days = np.floor(rows.values[at] + (centres[0] + self.phase))
        is_new = (days < self.limits[0]) | (days > self.limits[1])
        if not is_new.any():
            return
        is_new &= ~np.isin(days, self.odd_days)
        at, days = at[is_new], days[is_new]
        ends = days.clip(self.days[0], self.days[-1])
        wanted = ends - np.sign(days - ends) * (-np.abs(days - ends) % self.period)
        nearest = (self.days[1:] + self.days[:-1]).searchsorted(2 * wanted)
        rows.values[at] += self.days[nearest] - days
        steps = self.features[1:] - self.features[0]
        rows.values[at[:, None] + steps] = self.parts[nearest] - centres[1:]


class TableSample:
    """Sampled rows of a table, whose first feature has the index `base`."""

    def __init__(self, rows: Block, schema: Schema, base: int) -> None:
        self._rows, self._schema, self._base = rows, schema, base
        self.last_feature = base + schema.n_features - 1
        self.has_words = any(span.role == "words" for span in schema.spans)

    def with_role(self, *roles: str) -> np.ndarray:
        features = [n for span in self._schema.spans if span.role in roles for n in span.features]
        return self._base + np.array(features, np.int64)

    @cached_property
    def categories(self) -> np.ndarray:
        """(start, stop, stand-in) for each column of categories.

        A stand-in lends its effect to a new row, so it is a common category with middling labels.
        """
        features, counts = count_distinct(self._rows.indices)
        table, sums = FeatureTable(features), np.zeros(len(features))
        for start, stop in slices(self._rows):
            rows = Rows.of(self._rows, start, stop)
            ranks = np.repeat(self._ranks[start:stop], np.diff(rows.indptr))
            np.add.at(sums, table.slots(rows.indices.astype(np.int64)), ranks)
        features, departures = features - self._base, (sums / counts) ** 2 + 1 / counts
        columns: dict[str, tuple[int, int, int]] = {}
        for name, spans in groupby(self._schema.spans, lambda span: span.column):
            own = list(spans)
            values = next((span.features for span in own if span.role == "category"), range(0))
            stop = own[-1].features.stop
            first, last, end = features.searchsorted([values.start, values.stop, stop])
            # Among amounts, a row may well have none of the column's few words.
            if first < last and counts[first:end].sum() >= self._rows.n_rows:
                is_common = counts[first:last] >= _LEAST_SHARE * counts[first:last].max()
                best = first + np.where(is_common, departures[first:last], np.inf).argmin()
                # A column comes again where updates have added categories to it.
                columns.setdefault(name, (values.start, stop, features[best]))
        return self._base + np.array(list(columns.values()), np.int64).reshape(-1, 3)

    @cached_property
    def dates(self) -> list[KnownDays]:
        return [self._known_days(one) for one in self._schema.columns if one.kind == "date"]

    def _known_days(self, column: Column) -> KnownDays:
        steps = [0, *(step for step, part in enumerate(column.parts, 1) if part != "hour")]
        features = self._base + self._schema.features[column.name].start + np.array(steps)
        table, pieces = FeatureTable(features), []
        for bounds in slices(self._rows):
            rows = Rows.of(self._rows, *bounds)
            rows = Rows(rows.indptr, rows.indices.astype(np.int64), rows.values.astype(np.float64))
            pieces.append(rows.densified(table.slots(rows.indices), len(table), np.float64))
        values, phase = np.concatenate(pieces), column.offset / _DAY_SECONDS % 1 + _ROUNDING
        each_day = np.floor(values[:, 0] + phase)
        seen = FeatureValues.of(each_day, 0, keeps_zero=False)
        (first, last), (days, examples) = seen.range, np.unique(each_day, return_index=True)
        is_ordinary = ~np.isin(each_day, seen.wild)
        period = _period(each_day[is_ordinary], self._ranks[is_ordinary])
        is_kept = ~np.isin(days, seen.wild) & (np.minimum(days - first, last - days) <= period)
        limits = np.array([first, last]) + _MISSED_SHARE * (last - first) * np.array([-1, 1])
        known = days[is_kept], values[examples[is_kept], 1:]
        return KnownDays(features, phase, limits, seen.wild, period, *known)

    @cached_property
    def _ranks(self) -> np.ndarray:
        """The labels' standardised ranks; zeros unless each row has one label."""
        keys, n_rows = self._rows.label_keys, self._rows.n_rows
        if len(keys) != n_rows:
            return np.zeros(n_rows)
        # The keys of numbers are their bits, which sort in reverse below zero.
        ordered = np.where(keys.view(np.int64) < 0, ~keys, keys | np.uint64(2**63))
        _, places, sizes = np.unique(ordered, return_inverse=True, return_counts=True)
        ranks = (sizes.cumsum() - sizes / 2)[places] - n_rows / 2
        return ranks / (ranks.std() or 1)


def _period(days: np.ndarray, ranks: np.ndarray) -> int:
    """A year, which keeps the season, unless the labels' level moves more than their season."""
    if np.ptp(days) < _YEAR:
        return _WEEK
    weeks, places = np.unique(days // _WEEK, return_inverse=True)
    levels = np.bincount(places, ranks) / np.bincount(places)
    is_later = weeks >= weeks[0] + _YEAR // _WEEK
    recent, yearly = (
        np.sum((levels - np.interp(weeks - lag, weeks, levels))[is_later] ** 2)
        for lag in (_QUARTER_WEEKS, _YEAR // _WEEK)
    )
    return _WEEK if is_later.sum() >= _FEWEST_WEEKS and recent < _CLEARLY * yearly else _YEAR
