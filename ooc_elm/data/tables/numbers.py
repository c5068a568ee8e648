"""Cells as numbers, whichever marks they use for decimals and thousands, and whatever unit."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ooc_elm.data.reading import ReadingOptions
from ooc_elm.data.schema import Schema
from ooc_elm.data.tables.arrow import (
    Array,
    as_floats,
    holds_any,
    is_valid,
    matches,
    pa,
    pc,
    with_nulls,
)
from ooc_elm.data.tables.cells import (
    Faults,
    Origin,
    as_strings,
    coded,
    faults_where,
    is_string,
    spread,
    tidied,
    without_missing,
)

# Numbers past this are infinite in float32, or nearly so.
LARGEST = 1e38
BOOLEAN = "(?i:true|false)"
_EXPONENT = r"(?:[eE][-+]?\d+)?"


def _pattern(decimal: str, thousands: str) -> str:
    grouped = (
        rf"[1-9]\d{{0,2}}(?:(?:[{thousands} '\x{{2019}}]\d{{3}})+|(?:,\d\d)+[{thousands}]\d{{3}})"
    )
    return rf"[-+]?(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT}"


_WRITTEN_WITH = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_EITHER = "|".join(_WRITTEN_WITH.values())
_INFINITE = r"[-+]?(?:(?i:inf|infinity)|\x{221e})"
# Letters in front make a code, as in V10, so only a currency may stand there.
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF"
# A unit's letters are all but ASCII's digits and signs, since \pL takes 10 ms to compile.
_SIGN, _UNIT = rf"{_CURRENCY}|%", r"[^\0-@\[-`{-~][^\0-.0-@\[-`{-~]{0,11}[23]?"
_AMOUNT = rf"[-+(]?(?:(?P<before>{_CURRENCY}) ?\(?)?(?:{_EITHER})(?: ?(?P<after>{{}}))?[-)]?"
# Also amounts that are not read, so that they get a message and do not pass for categories.
NUMBER_LIKE = "|".join([_AMOUNT.replace("{}", _SIGN), _INFINITE])
# A plain number whose point cannot be a thousands mark.
_POINT = r" *[-+]?(?:(?:0?|\d{4,})\.\d+|\d*\.(?:\d\d?|\d{4,}))(?:[eE].*)? *"
_USUAL_MARKS = {",": ".", ";": ","}

_NOT_A_NUMBER = (
    "is not a number. Correct it or leave the cell empty; if the column is not one of numbers, "
    "name it in --categorical or --drop."
)


@dataclass
class Notation:
    """How one column of one file writes numbers. Its decimal `mark` may be unknown.

    It `doubts_points` if 1.234 is as likely to be a thousand, as it is between semicolons.
    """

    mark: str | None = None
    doubts_points: bool = False
    unit: str = ""
    takes_infinite: bool = False

    @classmethod
    def of(
        cls, name: str, origin: Origin, options: ReadingOptions, schema: Schema, own: str | None
    ) -> Notation:
        """By the option, the column's first cells, the file's, or else the training table.

        `own` is the column's mark in a training table whose columns differed in theirs.
        """
        mark = options.decimal or origin.marks.get(name)
        shown = set(origin.marks.values())
        mark = mark or (shown.pop() if len(shown) == 1 and not own else None)
        if mark is None and (mark := own or schema.decimal):
            # A file with another separator was written by another program.
            usual = _USUAL_MARKS.get(origin.sep or "", mark)
            if origin.sep != schema.sep and usual != mark:
                return cls(None, True)
        return cls(mark, origin.sep == ";")

    @property
    def has_plain_points(self) -> bool:
        """Whether 1.234 is known to mean what it does in Python."""
        return self.mark == "." or not (self.mark or self.doubts_points)

    def read(self, cells: Array) -> tuple[np.ndarray, Faults | None]:
        """Return float64 values, with NaN where one is missing or cannot be read."""
        faults = None
        if pa.types.is_timestamp(cells.type) or self.unit == "%":
            cells = as_strings(cells)
        if not is_string(cells):
            values = as_floats(cells)
        elif self.unit != "%" and (plain := self.read_plain(cells)) is not None:
            values = plain
        else:
            values, faults = self._read_any(cells)
        if not self.takes_infinite and (huge := np.abs(values) > LARGEST).any():
            if faults and (faults.mask.argmax() < huge.argmax() or not faults.skippable):
                return values, replace(faults, mask=faults.mask | huge)
            huge |= faults.mask if faults else False
            return values, Faults(huge, "is infinite or too large. Leave the cell empty instead.")
        return values, faults

    def read_plain(self, cells: Array) -> np.ndarray | None:
        """The values of strings that hold nothing but digits, signs and the decimal mark."""
        if not self.has_plain_points:
            if holds_any(cells, b"."):
                return None
            if self.mark:
                cells = pc.replace_substring(cells, ",", ".")
        # A cast that fails is slow, so a few cells are tried first.
        with suppress(pa.ArrowInvalid):
            cells[:64].cast(pa.float64())
            return as_floats(cells)
        with suppress(pa.ArrowInvalid):
            without_missing(pc.ascii_trim_whitespace(cells[:64])).cast(pa.float64())
            cells = without_missing(pc.ascii_trim_whitespace(cells))
            return as_floats(cells)
        return None

    def _read_any(self, written: Array) -> tuple[np.ndarray, Faults | None]:
        written = without_missing(_signed(written))
        cells = _bare(written, self.unit)
        if self.doubts_points:
            self.mark = self.mark or mark_shown(cells)
        mark = self.mark or "."
        bad = is_valid(cells) & ~matches(cells, _WRITTEN_WITH[mark])
        if not self.mark:
            bad |= matches(cells, ".*[.,].*" if self.doubts_points else ".*,.*")
        if self.unit == "%":  # A bare 7 could be meant as 7% or as 700%.
            bad |= matches(written, "[^%]*[1-9][^%]*")
        digits = pc.replace_substring_regex(with_nulls(cells, bad), rf"[^-+\deE{mark}]", "")
        values = as_floats(pc.replace_substring(digits, ",", "."))
        values = values / 100 if self.unit == "%" else values
        if bad.any() and (infinite := matches(cells, _INFINITE)).any():
            values = np.where(infinite, np.where(matches(cells, "-.*"), -np.inf, np.inf), values)
            bad &= ~infinite
        return values, self._faults(written, bad) if bad.any() else None

    def _faults(self, written: Array, bad: np.ndarray) -> Faults:
        first = written.slice(int(bad.argmax()), 1)
        if not matches(first, _AMOUNT.replace("{}", f"{_SIGN}|{_UNIT}"))[0]:
            return Faults(bad, _NOT_A_NUMBER)
        if not matches(_bare(first, self.unit), _EITHER)[0] or (
            self.unit == "%" and not holds_any(first, b"%")
        ):
            rule = f"a number in {self.unit}" if self.unit else "a plain number"
            return Faults(bad, f"is not {rule}, as the column's others are. Write it as they are.")
        problem = (
            f"does not have the column's decimal mark, {self.mark!r}. Correct it, give --decimal, "
            "or name the column in --categorical."
            if self.mark
            else "could have a decimal mark or a thousands mark. Give --decimal . or --decimal ,"
        )
        return Faults(bad, problem, skippable=bool(self.mark))


def _signed(cells: Array) -> Array:
    cells = tidied(cells)
    return pc.replace_substring(cells, "\u2212", "-") if holds_any(cells, b"\xe2") else cells


def _bare(cells: Array, unit: str) -> Array:
    """Without the unit, and with a minus in front where accounts have brackets or one behind."""
    if unit:
        unit = "".join(rf"\x{{{ord(character):x}}}" for character in unit)
        cells = pc.replace_substring_regex(cells, rf"^([-+(]?){unit} ?| ?{unit}([-)]?)$", r"\1\2")
    if holds_any(cells, b"(", b"-"):
        cells = pc.replace_substring_regex(cells, r"^\(([\d.,].*)\)$|^([\d.,].*)-$", r"-\1\2")
    return cells


def are_numbers(values: Array, unit: str = "") -> np.ndarray:
    """Which of these strings are numbers: bare, with this unit, or with any currency or %."""
    if Notation().read_plain(values) is not None:
        return np.ones(len(values), bool)
    return matches(_bare(_signed(values), unit), NUMBER_LIKE)


def unit_of(values: Array, signs_only: bool = False) -> str:
    """The unit or sign that most of these numbers have, which may be none."""
    if not holds_any(values, *(b"%d" % digit for digit in range(10))):
        return ""
    pattern = _AMOUNT.replace("{}", _SIGN if signs_only else f"{_SIGN}|{_UNIT}")
    before, after = pc.extract_regex(_signed(values), f"^{pattern}$").drop_null().flatten()
    units = Counter(map(str.__add__, before.to_pylist(), after.to_pylist()))
    return max(sorted(units), key=units.__getitem__, default="")


def mark_shown(cells: Array) -> str | None:
    """The mark of most of the cells that only one mark can explain, if the cells are numbers."""
    if not (is_string(cells) and holds_any(cells, b".", b",")):
        return None
    if not holds_any(cells, b",") and Notation().read_plain(cells) is not None:
        return "." if any(matches(part, _POINT).any() for part in (cells[:100], cells)) else None
    cells = without_missing(_signed(cells)).drop_null()
    unit = unit_of(cells[:100])
    if 2 * matches(_bare(cells[:100], unit), _EITHER).sum() < min(len(cells), 100):
        return None
    point, comma = (matches(_bare(cells, unit), _WRITTEN_WITH[mark]) for mark in ".,")
    n_points, n_commas = (point & ~comma).sum(), (comma & ~point).sum()
    return "," if n_commas > n_points else "." if n_points else None


def read_booleans(cells: Array) -> tuple[np.ndarray, Faults | None]:
    """Return 1 for true, 0 for false and NaN for a missing value."""
    texts = without_missing(tidied((cells := coded(cells)).dictionary))
    true, false = matches(texts, r"(?i:true|yes)|1(\.0)?"), matches(texts, r"(?i:false|no)|0(\.0)?")
    complaint = "is neither true nor false. Correct it, or name the column in --categorical."
    faults = faults_where(spread(cells, is_valid(texts) & ~true & ~false, False), complaint)
    return spread(cells, np.where(true | false, true, np.nan), np.nan), faults
