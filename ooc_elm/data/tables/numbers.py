"""Cells as numbers, whichever marks they use for decimals and thousands."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ooc_elm.data.tables.arrow import Array, holds_any, matches, pa, pc, to_numpy, with_nulls
from ooc_elm.data.tables.cells import (
    Faults,
    as_strings,
    faults_where,
    is_string,
    tidied,
    without_missing,
)

_LARGEST = 1e38
_EXPONENT = r"(?:[eE][-+]?\d+)?"


def _pattern(decimal: str, thousands: str) -> str:
    grouped = (
        rf"[1-9]\d{{0,2}}(?:(?:[{thousands} '\x{{2019}}]\d{{3}})+|(?:,\d\d)+[{thousands}]\d{{3}})"
    )
    return rf"[-+]?(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT}"


_WRITTEN_WITH = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_EITHER = "|".join(_WRITTEN_WITH.values())
# Also amounts that are not read, so that they get a message and do not pass for categories.
NUMBER_LIKE = rf"[-+(\x{{2212}}]?(?:\p{{Sc}} ?)?(?:{_EITHER})(?: ?[%\p{{Sc}}])?[-)]?|[-+]?(?i:inf)"

_NOT_A_NUMBER = (
    "is not a number. Correct it or leave the cell empty; if the column is not one of numbers, "
    "name it in --categorical or --drop."
)


class Notation:
    """The decimal mark of a file or a column: the one given, or the one that its numbers show."""

    def __init__(self, mark: str | None, sep: str | None) -> None:
        self.mark, self._sep = mark, sep
        # Where semicolons separate, 1.234 is as likely to be a thousand.
        self._doubts_points = sep == ";"

    @property
    def has_plain_points(self) -> bool:
        """Whether 1.234 is known to mean what it does in Python."""
        return self.mark == "." or not (self.mark or self._doubts_points)

    def for_columns(self, heads: Mapping[str, Array]) -> dict[str, Notation]:
        """Each column's notation: what its first cells show, or else what all the others do."""
        shown = {name: self.mark or _mark_shown(cells) for name, cells in heads.items()}
        marks = set(shown.values()) - {None}
        self.mark = marks.pop() if len(marks) == 1 else self.mark
        return {name: Notation(mark or self.mark, self._sep) for name, mark in shown.items()}

    def read(self, cells: Array) -> tuple[np.ndarray, Faults | None]:
        """Return float64 values, with NaN where one is missing or cannot be read."""
        faults = None
        if pa.types.is_timestamp(cells.type):
            cells = as_strings(cells)
        if not is_string(cells):
            values = to_numpy(cells.cast(pa.float64(), safe=False), np.nan)
        elif (plain := self._read_plain(cells)) is not None:
            values = plain
        else:
            values, faults = self._read_any(cells)
        if (huge := np.abs(values) > _LARGEST).any():
            if faults and (faults.mask.argmax() < huge.argmax() or not faults.skippable):
                return values, replace(faults, mask=faults.mask | huge)
            huge |= faults.mask if faults else False
            return values, Faults(huge, "is infinite or too large. Leave the cell empty instead.")
        return values, faults

    def _read_plain(self, cells: Array) -> np.ndarray | None:
        if not self.has_plain_points:
            if holds_any(cells, b"."):
                return None
            if self.mark:
                cells = pc.replace_substring(cells, ",", ".")
        # A cast that fails is slow, so a few cells are tried first.
        with suppress(pa.ArrowInvalid):
            cells[:64].cast(pa.float64())
            return to_numpy(cells.cast(pa.float64()), np.nan)
        with suppress(pa.ArrowInvalid):
            cells = without_missing(pc.ascii_trim_whitespace(cells))
            cells[:64].cast(pa.float64())
            return to_numpy(cells.cast(pa.float64()), np.nan)
        return None

    def _read_any(self, cells: Array) -> tuple[np.ndarray, Faults | None]:
        cells = without_missing(_signed(cells))
        if self._doubts_points:
            self.mark = self.mark or _mark_shown(cells)
        mark = self.mark or "."
        bad = to_numpy(cells.is_valid()) & ~matches(cells, _WRITTEN_WITH[mark])
        if not self.mark:
            bad |= matches(cells, ".*[.,].*" if self._doubts_points else ".*,.*")
        digits = pc.replace_substring_regex(with_nulls(cells, bad), rf"[^-+\deE{mark}]", "")
        values = to_numpy(pc.replace_substring(digits, ",", ".").cast(pa.float64()), np.nan)
        if not bad.any():
            return values, None
        first = cells.slice(int(bad.argmax()), 1)
        if not matches(first, _EITHER)[0]:
            amount = "is not a plain number. Write it with digits and a leading minus sign alone."
            return values, Faults(bad, amount if matches(first, NUMBER_LIKE)[0] else _NOT_A_NUMBER)
        problem = (
            f"does not have the column's decimal mark, {mark!r}. Correct it, give --decimal, or "
            "name the column in --categorical."
            if self.mark
            else "could have a decimal mark or a thousands mark. Give --decimal . or --decimal ,"
        )
        return values, Faults(bad, problem, skippable=bool(self.mark))


def _signed(cells: Array) -> Array:
    return pc.replace_substring(tidied(cells), "\u2212", "-")


BOOLEAN = "(?i:true|false)"


def read_booleans(cells: Array) -> tuple[np.ndarray, Faults | None]:
    """Return 1 for true, 0 for false and NaN for a missing value."""
    cells = without_missing(tidied(as_strings(cells)))
    true, false = matches(cells, r"(?i:true)|1(\.0)?"), matches(cells, r"(?i:false)|0(\.0)?")
    complaint = "is neither true nor false. Correct it, or name the column in --categorical."
    faults = faults_where(to_numpy(cells.is_valid()) & ~true & ~false, complaint)
    return np.where(true | false, true, np.nan), faults


def _mark_shown(cells: Array) -> str | None:
    """The mark of most of the cells that only one mark can explain."""
    if not (is_string(cells) and holds_any(cells, b".,")):
        return None
    if not holds_any(cells, b",") and matches(cells[:100], r"\d*\.(\d\d?|\d{4,})").any():
        return "."
    point, comma = (matches(_signed(cells), _WRITTEN_WITH[mark]) for mark in ".,")
    n_points, n_commas = (point & ~comma).sum(), (comma & ~point).sum()
    return "," if n_commas > n_points else "." if n_points else None
