"""Cells as the times that their clocks showed, counted from 1970, and calendar parts."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

import numpy as np

from ooc_elm.data.tables.arrow import (
    Array,
    from_numpy,
    from_strings,
    is_valid,
    matches,
    pa,
    pc,
    to_numpy,
    with_nulls,
)
from ooc_elm.data.tables.cells import (
    Faults,
    as_strings,
    faults_where,
    spread,
    tidied,
    without_missing,
)
from ooc_elm.errors import DataError, OptionError

DAY_SECONDS = 86400

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTH_NAMES = from_strings(_MONTHS.split())
_MONTH = rf"(?:{_MONTHS.replace(' ', '|')})[a-z]*"
_GAP = r"(?:st|nd|rd|th)?(?:[-/ ]|[.,] ?)"
_DATE = (
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<a>\d{{4}}|\d\d?|{_MONTH}){_GAP}"
    rf"(?P<b>\d\d?|{_MONTH}){_GAP}(?P<c>\d{{4}}|\d\d?)"
)
_OFFSET = r"[-+]\d\d:?(?:\d\d)?"
_TIME = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    rf" ?(?P<half>am|pm)? ?(?P<zone>(?:z|utc|gmt)?(?:{_OFFSET})?)"
)
_INSTANT = rf"^(?:{_DATE})?(?:(?:^|t|,? +){_TIME})?$"
# Versions such as 1.2.10 and scores such as 3-1-2 have the shape of a date too.
_CONVINCING = r".*(?:\d{4}|[a-z]{3}|:|/\d\d?/\d\d).*|\d\d[-.]\d\d[-.]\d\d"
_ORDERS = ("dmy", "mdy")
_NEEDS_ORDER = re.compile(r"(?i)\s*([a-z]+,? )?\d\d?[-/. ]+\d\d?[-/., ]+\d")
# No two of its fields could be taken for each other.
_PROBE = datetime(2031, 11, 23, 17, 45, 56, 250_000, timezone(timedelta(hours=2)))
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)


class Times(NamedTuple):
    """Microseconds: what each clock showed, and how far it was ahead of UTC. NaN if unknown."""

    clocks: np.ndarray
    offsets: np.ndarray


class Calendar:
    """Reads one column of one file, and remembers whether its days or its months come first.

    `shown_order` is what the file's first rows show, and `usual_order` is that of the training
    table, which decides where the cells do not.
    """

    def __init__(
        self, date_format: str | None, shown_order: str | None = None, usual: str | None = None
    ) -> None:
        self._format, self._usual_order = date_format, usual
        self.order = order_in(date_format) or shown_order
        # The fields' order is all that most formats add, and strptime is slow.
        self._format_wins = bool(date_format) and not self._reads_as_format_does()

    def recognises(self, values: Array) -> np.ndarray:
        """Which of these tidy strings are dates or times, in any order of day and month."""
        lower = pc.utf8_lower(values)
        known = matches(lower, _CONVINCING) & matches(lower, _INSTANT)
        if known.any():
            fields = _Fields(lower)
            known &= np.any([~np.isnan(fields.clocks(o)) for o in (*_ORDERS, "ymd")], axis=0)
        if self._format and not np.isnan(self._by_format(values[:20]).clocks).all():
            known |= ~np.isnan(self._by_format(values).clocks)
        return known

    def read(self, cells: Array) -> tuple[Times, Faults | None]:
        if pa.types.is_timestamp(cells.type):
            instants = _microseconds(cells.cast(pa.timestamp("us", cells.type.tz), safe=False))
            offsets = offsets_in(cells.type.tz or "", instants)
            return Times(instants + np.nan_to_num(offsets), offsets), None
        if pa.types.is_dictionary(cells.type):
            distinct, faults = self.read(cells.dictionary)
            times = Times(*(spread(cells, part, np.nan) for part in distinct))
            return times, faults and faults.spread_over(cells)
        cells = without_missing(tidied(as_strings(cells)))
        if not self._format_wins and (iso := _as_iso(cells)):
            return iso, None
        coded = cells.dictionary_encode()
        distinct, ambiguous = self._read_distinct(coded.dictionary)
        times = Times(*(spread(coded, part, np.nan) for part in distinct))
        if ambiguous.any():
            complaint = (
                "could have its day or its month first. Give --date-format, as '%d/%m/%Y' or "
                "'%m/%d/%Y'."
            )
            return times, Faults(spread(coded, ambiguous, False), complaint, skippable=False)
        order = {"dmy": " with the day first", "mdy": " with the month first"}.get(self.order or "")
        complaint = (
            f"is not a date{order or ''}. Correct it, give --date-format, or name the column in "
            "--categorical or --drop."
        )
        return times, faults_where(np.isnan(times.clocks) & is_valid(cells), complaint)

    def _read_distinct(self, values: Array) -> tuple[Times, np.ndarray]:
        fields, ambiguous = _Fields(pc.utf8_lower(values)), np.zeros(len(values), bool)
        if self.order is None and fields.needs_order.any():
            self.order = fields.order_shown() or self._usual_order
            if self.order is None:
                day_first, month_first = map(fields.clocks, _ORDERS)
                ambiguous = (day_first != month_first) & ~np.isnan(day_first)
        times = Times(fields.clocks(self.order or "dmy"), fields.offsets)
        if not self._format:
            return times, ambiguous
        unread = np.isnan(times.clocks) | ambiguous | self._format_wins
        exact = self._by_format(with_nulls(values, ~unread))
        unfit = np.isnan(exact.clocks)
        return Times(*np.where(unfit, times, exact)), ambiguous & unfit

    def _reads_as_format_does(self) -> bool:
        try:
            probe = from_strings([_PROBE.strftime(self._format or "")])
        except ValueError as error:
            raise OptionError(f"--date-format {self._format!r}: {error}.") from None
        own = _Fields(pc.utf8_lower(probe)).clocks(self.order or "dmy")
        return bool(own == self._by_format(probe).clocks)

    def _by_format(self, values: Array) -> Times:
        times, pattern = Times(*np.full((2, len(values)), np.nan)), self._format or ""
        if "%Z" in pattern:  # strptime knows the names of hardly any zones, and the clock will do.
            pattern = re.sub(" ?%Z", "", pattern)
            values = pc.replace_substring_regex(values, r" ?\b(?:[A-Z]{2,4}T|UTC|MSK)\b", "")
        positions = np.flatnonzero(is_valid(values))
        for position, text in zip(positions, values.drop_null().to_pylist(), strict=True):
            try:
                moment = datetime.strptime(text, pattern)
            except ValueError as error:
                if "directive" in str(error) or "stray %" in str(error):
                    raise OptionError(f"--date-format {pattern!r}: {error}.") from None
                continue
            except re.error:
                raise OptionError(f"--date-format {pattern!r} has a field twice.") from None
            # strptime would take the number 202411 for a date in the form %Y%m%d.
            if not text.isdigit() or moment.strftime(pattern) == text:
                times.clocks[position] = (moment.replace(tzinfo=None) - _EPOCH) / _MICROSECOND
                if (offset := moment.utcoffset()) is not None:
                    times.offsets[position] = offset / _MICROSECOND
        return times


def order_in(date_format: str | None) -> str | None:
    fields = "".join(re.findall("%([dmyY])", date_format or "")).lower()
    return fields if fields in (*_ORDERS, "ymd") else None


def order_shown(cells: Array) -> str | None:
    """The order of day and month by which more of these strings are dates."""
    if not any(map(_NEEDS_ORDER.match, without_missing(cells).drop_null()[:3].to_pylist())):
        return None
    return _Fields(pc.utf8_lower(tidied(cells.unique().drop_null()))).order_shown()


def offsets_in(zone: str, instants: np.ndarray) -> np.ndarray:
    """How far a zone, such as Asia/Tokyo or +09:00, is ahead of UTC at these microseconds."""
    if not zone or re.fullmatch(f"UTC|{_OFFSET}", zone):
        return np.full(len(instants), _offset_of(zone))
    whole = np.nan_to_num(instants).astype(np.int64)
    try:
        local = pc.local_timestamp(from_numpy(whole).cast(pa.timestamp("us", zone)))
    except pa.ArrowInvalid:
        raise DataError(f"The time zone {zone!r} is unknown here. Install tzdata.") from None
    return (to_numpy(local.cast(pa.int64())) - whole).astype(np.float64)


def _offset_of(text: str) -> float:
    """The microseconds of the offset at the end of a time; 0 for Z and the like."""
    if not (found := re.search(r"([-+])(\d\d):?(\d\d)?$", text)):
        return 0.0 if text else np.nan
    return int(f"{found[1]}1") * (60 * int(found[2]) + int(found[3] or 0)) * 60e6


def _offsets_of(texts: Array) -> np.ndarray:
    coded = texts.dictionary_encode()
    return spread(coded, np.array([*map(_offset_of, coded.dictionary.to_pylist())], float), np.nan)


def _as_iso(cells: Array) -> Times | None:
    # A cast that fails is slow, so a few cells are tried first.
    with suppress(pa.ArrowInvalid):
        cells[:64].cast(pa.timestamp("us"))
        return Times(_microseconds(cells.cast(pa.timestamp("us"))), np.full(len(cells), np.nan))
    with suppress(pa.ArrowInvalid):
        cells[:64].cast(pa.timestamp("us", "UTC"))
        instants = _microseconds(cells.cast(pa.timestamp("us", "UTC")))
        if not to_numpy(pc.ends_with(cells, "Z"), True).all():
            offsets = _offsets_of(pc.utf8_slice_codeunits(cells, -6))
            return Times(instants + offsets, offsets)
        return Times(instants, np.zeros(len(cells)))
    return None


def _microseconds(timestamps: Array) -> np.ndarray:
    return to_numpy(timestamps.cast(pa.int64()).cast(pa.float64(), safe=False), np.nan)


class _Fields:
    """The numbers in lower-case dates, before it is known which is the day."""

    def __init__(self, values: Array) -> None:
        found = pc.extract_regex(values, _INSTANT)
        self._matched = is_valid(found)
        self._texts = dict(zip((field.name for field in found.type), found.flatten(), strict=True))
        self._width = {name: to_numpy(pc.binary_length(self._texts[name])) for name in "ac"}
        self._named = {name: matches(self._texts[name], "[a-z]+") for name in "ab"}
        self._year_first = (self._width["a"] == 4) & ~self._named["a"]
        settled = self._year_first | self._named["a"] | self._named["b"]
        self.needs_order = (self._width["a"] > 0) & ~settled
        self._a, self._b, self._c = (self._number(name) for name in "abc")
        self._time, self._time_is_valid = self._microseconds()
        self.offsets = _offsets_of(self._texts["zone"])

    def order_shown(self) -> str | None:
        n_unread = [int(np.isnan(self.clocks(order)).sum()) for order in _ORDERS]
        return None if n_unread[0] == n_unread[1] else _ORDERS[n_unread[1] < n_unread[0]]

    def clocks(self, order: str) -> np.ndarray:
        a, b, c = self._a, self._b, self._c
        year_first = self._year_first | (self.needs_order & (order == "ymd"))
        month_first = self._named["a"] | (self.needs_order & (order == "mdy"))
        year = np.where(year_first, a, c)
        is_short = np.where(year_first, self._width["a"], self._width["c"]) <= 2
        year = year + is_short * np.where(year < 69, 2000, 1900)
        month, day = np.where(month_first, a, b), np.select([year_first, month_first], [c, b], a)
        months = (12 * (year - 1970) + month - 1).astype("M8[M]")
        days = months.astype("M8[D]") + (day - 1)
        exists = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
        dated = self._width["a"] > 0
        total = dated * days.astype(np.int64) * (DAY_SECONDS * 10**6) + self._time
        return np.where(self._matched & self._time_is_valid & (exists | ~dated), total, np.nan)

    def _number(self, name: str) -> np.ndarray:
        texts = self._texts[name]
        numbers = to_numpy(with_nulls(texts, ~to_numpy(pc.ascii_is_decimal(texts))).cast("i8"))
        if name in self._named and self._named[name].any():
            months = pc.index_in(pc.utf8_slice_codeunits(texts, 0, 3), _MONTH_NAMES)
            return numbers + to_numpy(months, -1) + 1
        return numbers

    def _microseconds(self) -> tuple[np.ndarray, np.ndarray]:
        hour, minute, second = (self._number(name) for name in ("hour", "minute", "second"))
        am, pm = (matches(self._texts["half"], half) for half in ("am", "pm"))
        valid = (hour <= np.where(am | pm, 12, 23)) & (minute < 60) & (second <= 60)
        hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
        n_digits = to_numpy(pc.binary_length(self._texts["fraction"]))
        fraction = self._number("fraction") * 10 ** (6 - n_digits)
        return (3600 * hour + 60 * minute + second) * 10**6 + fraction, valid


def calendar_parts(seconds: np.ndarray) -> dict[str, np.ndarray]:
    """Months and days count from 1, weekdays from 0 for Monday, and hours have a fraction."""
    days = np.floor(seconds / DAY_SECONDS).astype(np.int64)
    first, last = int(days.min()), int(days.max())
    # NumPy's calendar is slow, so it is asked once for each day where that is less work.
    distinct, which = days, slice(None)
    if last - first < len(days):
        distinct, which = np.arange(first, last + 1), days - first
    months = distinct.astype("M8[D]").astype("M8[M]")
    return {
        "month": (months.astype(np.int64) % 12 + 1)[which],
        "day": (distinct - months.astype("M8[D]").astype(np.int64) + 1)[which],
        "weekday": ((distinct + 3) % 7)[which],
        "hour": (seconds - days * DAY_SECONDS) / 3600,
        "yearday": (distinct - months.astype("M8[Y]").astype("M8[D]").astype(np.int64) + 1)[which],
    }
