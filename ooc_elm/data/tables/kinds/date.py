"""Dates and times, as a trend and the calendar parts of the local clock."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from typing import Any

import numpy as np

from ooc_elm.data.reading import ReadingOptions
from ooc_elm.data.schema import Column
from ooc_elm.data.tables.arrow import Array, matches, pa
from ooc_elm.data.tables.cells import Faults, Origin
from ooc_elm.data.tables.dates import (
    DAY_SECONDS,
    Calendar,
    Times,
    calendar_parts,
    offsets_in,
    order_in,
    order_shown,
)
from ooc_elm.data.tables.kinds.kind import EMPTY, Entries, Kind, Measures, Pairs
from ooc_elm.data.tables.profile import ColumnRows
from ooc_elm.runtime.graph import Graph

# Under such a name, 20240131 is a day.
_DATE_NAME = re.compile(r"(?i:.*(date|datum|fecha).*|(.*[\W_])?(day|dt|ds))")
_COMPACT, _COMPACT_DAY = "%Y%m%d", r"(?:19|20|21)\d{6}"
_ISO, _EPOCH = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?"), datetime(1970, 1, 1)
# Rows are in order if this share of the steps between them go one way, or if steps are this short.
_ONE_WAY_SHARE, _SHORT_STEP, _MIN_STEPS = 0.9, 0.02, 5


class Date(Kind):
    _zones: frozenset[str] = frozenset()

    @staticmethod
    def claim(profile: ColumnRows, options: ReadingOptions) -> Column | str | None:
        name, given = profile.name, options.date_format
        draft = Column(name, "date", zones=(), date_format=given, date_order=order_in(given))
        if any(map(pa.types.is_timestamp, profile.types)):
            return draft
        is_named = _DATE_NAME.fullmatch(name)
        if profile.is_numeric and not (given or is_named):
            return None
        if not len(values := profile.sample.values):
            return EMPTY
        if profile.sample.share(Calendar(given).recognises(values)) >= 0.5:
            shown = {origin.orders.get(name) for origin in profile.batches.origins}
            shown = (shown | {order_shown(values)}) - {None}
            order = draft.date_order or (shown.pop() if len(shown) == 1 else None)
            return replace(draft, date_order=order)
        is_compact = is_named and matches(values, _COMPACT_DAY).all()
        if is_compact and Calendar(_COMPACT).recognises(values).all():
            return replace(draft, date_format=_COMPACT)
        return None

    def start(self, origin: Origin) -> None:
        column, given = self.column, self.options.date_format
        shown = origin.orders.get(column.name)
        # A file that shows another order was not written in the format of training.
        remembered = column.date_format if shown in (None, column.date_order) else None
        self._calendar = Calendar(given or remembered, shown, column.date_order)

    def read(self, cells: Array) -> tuple[np.ndarray, Faults | None]:
        """Seconds from 1970 on the clock that training went by."""
        times, faults = self._calendar.read(cells)
        zones, (clocks, offsets) = self.column.zones, times
        if not zones:
            self._zones |= _zones_of(cells, times)
        elif len(zones) == 1 and zones[0]:
            # An offset tells nothing of summer time, so only UTC is taken to it.
            moves = offsets == 0 if zones[0][0] in "+-" else offsets == offsets
            if moves.any():
                instants = clocks - offsets
                clocks = np.where(moves, instants + offsets_in(zones[0], instants), clocks)
        elif not {"", "UTC"} & set(zones) and _zones_of(cells, times) == {"UTC"}:
            complaint = (
                f"is in UTC, but training had the local times of {len(zones)} zones. Write each "
                "time with its own offset."
            )
            faults = faults or Faults(clocks == clocks, complaint, skippable=False)
        return clocks / 1e6, faults

    def survey(self, profile: ColumnRows) -> Column | str:
        seen, last, n_up, n_steps, way = Measures(), np.empty(0), 0, 0, 0.0
        for _, seconds in self.read_all(profile):
            seen.add(seconds)
            steps = np.diff(present := np.concatenate([last, seconds[seconds == seconds]]))
            n_up, n_steps = n_up + int((steps > 0).sum()), n_steps + int((steps != 0).sum())
            way, last = way + np.abs(steps).sum(), present[-1:]
        if not seen.n_present:
            return EMPTY
        median, spread = seen.median_and_spread()
        is_one_way = max(n_up, n_steps - n_up) >= _ONE_WAY_SHARE * n_steps
        self.orders_rows = bool(
            n_steps >= _MIN_STEPS
            and (is_one_way or way < _SHORT_STEP * spread * n_steps)
            and not 0 <= seen.low <= seen.high < DAY_SECONDS  # times of day
        )
        parts = calendar_parts(np.r_[seen.low, seen.sample, seen.high])
        if seen.high - seen.low < 365 * DAY_SECONDS:  # It would only repeat the trend.
            del parts["yearday"]
        return replace(
            self.column,
            fill=median,
            offset=median,
            marks_missing=seen.n_present < seen.n_rows,
            parts=tuple(part for part, values in parts.items() if np.ptp(values)),
            zones=tuple(sorted(self._zones)),
        )

    def encode(self, values: np.ndarray) -> Iterator[Entries]:
        missing = np.isnan(values)
        seconds = self.filled(values, missing)
        yield Entries(0, (seconds - self.column.offset) / DAY_SECONDS)
        parts = calendar_parts(seconds)
        for step, part in enumerate(self.column.parts, 1):
            yield Entries(step, parts[part])
        yield from self.missing_marks(missing)

    def encode_cell(self, cell: Any) -> Pairs | None:
        if isinstance(cell, str) and _ISO.fullmatch(cell) and not self.column.date_format:
            with suppress(ValueError):
                cell = datetime.fromisoformat(cell)
        elif type(cell) is date:
            cell = datetime(cell.year, cell.month, cell.day)
        if isinstance(cell, datetime) and not cell.tzinfo:
            return self.pairs(np.array([datetime.__sub__(cell, _EPOCH).total_seconds()]))
        return self.pairs(np.array([np.nan])) if cell is None else None

    def traced(self, graph: Graph) -> Iterator[Entries]:
        seconds, marks = self.traced_gaps(graph.input(self.column.name, float))
        yield Entries(0, (seconds - self.column.offset) / DAY_SECONDS)
        parts = _parts_by_arithmetic(seconds)
        yield from (Entries(step, parts[part]) for step, part in enumerate(self.column.parts, 1))
        yield from marks


def _parts_by_arithmetic(seconds: Any) -> dict[str, Any]:
    """`calendar_parts`. Years start in March here, and repeat after 400, or 146,097 days."""
    days = seconds // DAY_SECONDS
    of_era = (days + 719_468) % 146_097
    year = (of_era - of_era // 1460 + of_era // 36_524 - of_era // 146_096) // 365
    of_year = of_era - (365 * year + year // 4 - year // 100)
    month = (5 * of_year + 2) // 153
    is_leap = (year % 4 == 0) & ((year % 100 != 0) | (year == 0))
    return {
        "month": (month + 2) % 12 + 1,
        "day": of_year - (153 * month + 2) // 5 + 1,
        "weekday": (days + 3) % 7,
        "hour": seconds % DAY_SECONDS / 3600,
        "yearday": np.where(month < 10, of_year + 60 + is_leap, of_year - 305),
    }


def _zones_of(cells: Array, times: Times) -> set[str]:
    """Names such as Asia/Tokyo, UTC and +09:00, and "" for times without a zone."""
    offsets = times.offsets[times.clocks == times.clocks]
    named = getattr(cells.type, "tz", None) or ""
    if len(offsets) and named[:1].isalpha() and "UTC" not in named.upper():
        return {named}
    zones, offsets = {""} if np.isnan(offsets).any() else set(), offsets[offsets == offsets]
    for minutes in set((offsets // 60e6).astype(int).tolist()):
        hours = f"{'-+'[minutes > 0]}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"
        zones.add(hours if minutes else "UTC")
    return zones
