"""Cells as instants, in seconds from 1970, and the calendar parts of those."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timezone

import numpy as np

from ooc_elm.data.tables.arrow import (
    Array,
    from_strings,
    matches,
    pa,
    pc,
    to_numpy,
    with_nulls,
)
from ooc_elm.data.tables.cells import Faults, as_strings, faults_where, tidied, without_missing
from ooc_elm.errors import OptionError

DAY_SECONDS = 86400

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTH_NAMES = from_strings(_MONTHS.split())
_MONTH = rf"(?:{_MONTHS.replace(' ', '|')})[a-z]*"
_GAP = r"(?:st|nd|rd|th)?(?:[-/ ]|[.,] ?)"
_DATE = (
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<a>\d{{4}}|\d\d?|{_MONTH}){_GAP}"
    rf"(?P<b>\d\d?|{_MONTH}){_GAP}(?P<c>\d{{4}}|\d\d?)"
)
_TIME = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r" ?(?P<half>am|pm)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone>\d\d):?(?P<zone_minute>\d\d)?)?"
)
_INSTANT = rf"^(?:{_DATE})?(?:(?:^|t|,? +){_TIME})?$"
# Versions such as 1.2.10 and scores such as 3-1-2 have the shape of a date too.
_CONVINCING = r".*(?:\d{4}|[a-z]{3}|:|/\d\d?/\d\d).*|\d\d[-.]\d\d[-.]\d\d"
_ORDERS = ("dmy", "mdy")
_MICROSECONDS = pa.timestamp("us"), pa.timestamp("us", "UTC")


class Calendar:
    """Reads one column of one file, and remembers whether its days or its months come first.

    `usual_order` is that of the training table, which decides where the cells do not.
    """

    def __init__(self, date_format: str | None, usual_order: str | None = None) -> None:
        self._format, self._usual_order = date_format, usual_order
        fields = "".join(re.findall("%([dmyY])", date_format or "")).lower()
        self.order = fields if fields in (*_ORDERS, "ymd") else None

    def recognises(self, values: Array) -> np.ndarray:
        """Which of these tidy strings are dates or times, in any order of day and month."""
        lower = pc.utf8_lower(values)
        known = matches(lower, _CONVINCING) & matches(lower, _INSTANT)
        if known.any():
            fields = _Fields(lower)
            known &= np.any([~np.isnan(fields.seconds(o)) for o in (*_ORDERS, "ymd")], axis=0)
        if self._format and not np.isnan(self._by_format(values[:20])).all():
            known |= ~np.isnan(self._by_format(values))
        return known

    def read(self, cells: Array) -> tuple[np.ndarray, Faults | None]:
        """Return seconds, with NaN where a cell is missing or cannot be read."""
        if pa.types.is_timestamp(cells.type):
            return _seconds(cells.cast(pa.timestamp("us", cells.type.tz), safe=False)), None
        cells = without_missing(tidied(as_strings(cells)))
        for iso in () if self._format else _MICROSECONDS:
            with suppress(pa.ArrowInvalid):
                cells[:64].cast(iso)
                return _seconds(cells.cast(iso)), None
        coded = cells.dictionary_encode()
        seconds, ambiguous = self._read_distinct(coded.dictionary)
        codes = to_numpy(coded.indices, len(seconds))
        seconds, ambiguous = np.append(seconds, np.nan)[codes], np.append(ambiguous, False)[codes]
        if ambiguous.any():
            raise AmbiguousDateError(int(ambiguous.argmax()))
        order = {"dmy": " with the day first", "mdy": " with the month first"}.get(self.order or "")
        complaint = (
            f"is not a date{order or ''}. Correct it, give --date-format, or name the column in "
            "--categorical or --drop."
        )
        return seconds, faults_where(np.isnan(seconds) & to_numpy(cells.is_valid()), complaint)

    def _read_distinct(self, values: Array) -> tuple[np.ndarray, np.ndarray]:
        fields, ambiguous = _Fields(pc.utf8_lower(values)), np.zeros(len(values), bool)
        if self.order is None and fields.needs_order.any():
            day_first, month_first = (fields.seconds(order) for order in _ORDERS)
            n_unread = int(np.isnan(day_first).sum()), int(np.isnan(month_first).sum())
            if n_unread[0] != n_unread[1]:
                self.order = _ORDERS[n_unread[1] < n_unread[0]]
            elif self._usual_order:
                self.order = self._usual_order
            else:
                ambiguous = (day_first != month_first) & ~(np.isnan(day_first))
        seconds = fields.seconds(self.order or "dmy")
        if self._format:
            # The fields' order is all that most formats add, and strptime is slow.
            unread = (
                np.isnan(seconds) | ambiguous | (self._format.startswith("%Y") and not self.order)
            )
            exact = self._by_format(with_nulls(values, ~unread))
            return np.where(np.isnan(exact), seconds, exact), ambiguous & np.isnan(exact)
        return seconds, ambiguous

    def _by_format(self, values: Array) -> np.ndarray:
        seconds, pattern = np.full(len(values), np.nan), self._format or ""
        for position, text in enumerate(values.to_pylist()):
            try:
                moment = datetime.strptime(text or "", pattern)
            except ValueError as error:
                if "directive" in str(error) or "stray %" in str(error):
                    raise OptionError(f"--date-format {pattern!r}: {error}.") from None
                continue
            except re.error:
                raise OptionError(f"--date-format {pattern!r} has a field twice.") from None
            # strptime would take the number 202411 for a date in the form %Y%m%d.
            if not text.isdigit() or moment.strftime(pattern) == text:
                seconds[position] = moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
        return seconds


class AmbiguousDateError(Exception):
    """The cell whose position is the argument could have its day or its month first."""


def _seconds(timestamps: Array) -> np.ndarray:
    seconds = to_numpy(timestamps.cast(pa.int64())) / 1e6
    if timestamps.null_count:
        seconds[to_numpy(timestamps.is_null())] = np.nan
    return seconds


class _Fields:
    """The numbers in lower-case dates, before it is known which is the day."""

    def __init__(self, values: Array) -> None:
        found = pc.extract_regex(values, _INSTANT)
        self._matched = to_numpy(found.is_valid())
        self._texts = dict(zip((field.name for field in found.type), found.flatten(), strict=True))
        self._width = {name: to_numpy(pc.binary_length(self._texts[name])) for name in "ac"}
        self._named = {name: matches(self._texts[name], "[a-z]+") for name in "ab"}
        self._year_first = (self._width["a"] == 4) & ~self._named["a"]
        settled = self._year_first | self._named["a"] | self._named["b"]
        self.needs_order = (self._width["a"] > 0) & ~settled
        self._a, self._b, self._c = (self._number(name) for name in "abc")
        self._time, self._time_is_valid = self._microseconds()

    def seconds(self, order: str) -> np.ndarray:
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
        return np.where(
            self._matched & self._time_is_valid & (exists | ~dated), total / 1e6, np.nan
        )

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
        zone = 60 * self._number("zone") + self._number("zone_minute")
        minute = minute + np.where(matches(self._texts["sign"], "-"), zone, -zone)
        n_digits = to_numpy(pc.binary_length(self._texts["fraction"]))
        fraction = self._number("fraction") * 10 ** (6 - n_digits)
        return (3600 * hour + 60 * minute + second) * 10**6 + fraction, valid


def calendar_parts(seconds: np.ndarray) -> dict[str, np.ndarray]:
    """The month and day from 1, the weekday from 0 for Monday, and the hour with its fraction."""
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
    }
