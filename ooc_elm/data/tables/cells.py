"""Cells as text: what counts as missing, and the one spelling of a category."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, field, replace

import numpy as np

from ooc_elm.data.tables.arrow import (
    Array,
    from_numpy,
    from_strings,
    holds_any,
    is_ascii,
    is_valid,
    lengths_of,
    pa,
    pc,
    to_numpy,
    with_nulls,
)
from ooc_elm.errors import DataError

# A class may well be called "None" or "-", so a target has only these.
MISSING_LABELS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "NaN", "nan", "\\N")
MISSING = (*MISSING_LABELS, "na", "N/a", "Null", "NAN", "NaT", "None", "?", "-", ".")
_MISSING, _LONGEST_MISSING = from_strings(MISSING), max(map(len, MISSING))


@dataclass(frozen=True)
class Faults:
    """Which cells cannot be read, and what to say after quoting the first.

    Cells that only need an option to be read are not `skippable`.
    """

    mask: np.ndarray
    complaint: str
    skippable: bool = True

    def spread_over(self, cells: Array) -> Faults | None:
        """Those of a dictionary array's cells, if these are its values'."""
        mask = spread(cells, self.mask, False)
        return replace(self, mask=mask) if mask.any() else None


def faults_where(mask: np.ndarray, complaint: str) -> Faults | None:
    return Faults(mask, complaint) if mask.any() else None


@dataclass(eq=False)
class Origin:
    """A file or frame, what its first rows show of how it writes, and the rows that were skipped.

    `marks` and `orders` have the decimal mark, and "dmy" or "mdy", of the columns that show one.
    """

    name: str
    unit: str
    sep: str | None
    marks: dict[str, str] = field(default_factory=dict)
    orders: dict[str, str] = field(default_factory=dict)
    n_skipped: int = 0
    first_skipped: int = 0

    def skip(self, places: np.ndarray) -> None:
        if len(places):
            first = int(np.min(places))
            self.first_skipped = min(first, self.first_skipped) if self.n_skipped else first
            self.n_skipped += len(places)

    def error(self, column: str, cells: Array, places: np.ndarray, faults: Faults) -> DataError:
        row = int(faults.mask.argmax())
        text = cells[row].as_py() if is_list(cells) else as_strings(cells[row:][:1])[0].as_py()
        shown = repr(str(text)[:60]) if text else "the cell"
        place = f"{self.name}, {self.unit} {places[row]:,}, column {column!r}"
        return DataError(f"{place}: {shown} {faults.complaint}")


def is_string(cells: Array) -> bool:
    return bool(cells.type == pa.string())


def is_numeric(cells: Array) -> bool:
    types = pa.types
    return any(test(cells.type) for test in (types.is_integer, types.is_floating, types.is_decimal))


def is_list(cells: Array) -> bool:
    types = pa.types
    tests = (types.is_list, types.is_large_list, types.is_fixed_size_list)
    return any(test(cells.type) for test in tests)


def simplified(cells: Array) -> Array | None:
    """Numbers, booleans, timestamps or plain strings; None for lists, bytes and the like."""
    types = pa.types
    if is_string(cells):
        return cells
    if types.is_dictionary(cells.type):
        values = simplified(cells.dictionary)
        return None if values is None else values.take(cells.indices)
    if types.is_duration(cells.type):
        cells = cells.cast(pa.duration("us"), safe=False).cast(pa.int64())
        return pc.divide(cells.cast(pa.float64(), safe=False), from_strings(["1e6"]).cast("f8")[0])
    if is_numeric(cells) or types.is_boolean(cells.type) or types.is_timestamp(cells.type):
        return cells
    try:
        return cells.cast(pa.timestamp("ms") if types.is_date(cells.type) else pa.string())
    except pa.ArrowException:
        return None


def decoded(cells: Array) -> Array:
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def as_strings(cells: Array) -> Array:
    if pa.types.is_decimal(cells.type):
        return pc.replace_substring_regex(cells.cast(pa.string()), r"^0E-\d+$", "0")
    if not pa.types.is_floating(cells.type):
        return decoded(cells).cast(pa.string())
    # Whole numbers lose their exponent, since pandas makes floats of codes that have gaps.
    values = to_numpy(cells, np.nan)
    whole = (np.floor(values) == values) & (np.abs(values) < 2.0**63)
    integers = with_nulls(cells, ~whole).cast(pa.int64(), safe=False).cast(pa.string())
    others = with_nulls(cells, whole | np.isnan(values))
    return pc.coalesce(integers, others.cast(pa.string()))


def tidied(strings: Array) -> Array:
    """Without the spaces around them, and with one form for accents and full-width letters."""
    if is_ascii(strings):
        return pc.ascii_trim_whitespace(strings)
    # Not Arrow's function, which left accents decomposed up to its release 25.
    accented = from_numpy(~to_numpy(pc.string_is_ascii(strings), True))
    texts = [unicodedata.normalize("NFKC", text) for text in strings.filter(accented).to_pylist()]
    return pc.utf8_trim_whitespace(pc.replace_with_mask(strings, accented, from_strings(texts)))


def without_missing(strings: Array, missing: Array = _MISSING) -> Array:
    """With nulls in place of NA and its other spellings."""
    if lengths_of(strings).min(initial=255) > _LONGEST_MISSING:
        return strings
    return with_nulls(strings, to_numpy(pc.is_in(strings, missing)))


def coded(cells: Array) -> Array:
    """A dictionary array of strings."""
    if not pa.types.is_dictionary(cells.type):
        cells = (cells if cells.type == pa.float64() else as_strings(cells)).dictionary_encode()
    return with_values(cells, as_strings(cells.dictionary))


def with_values(cells: Array, values: Array) -> Array:
    """A dictionary array with another dictionary, which may have repeats and nulls."""
    return pa.DictionaryArray.from_arrays(cells.indices, values, safe=False)


def spelled(values: Array) -> Array:
    """The one spelling of each category, also where a library made floats of whole numbers."""
    values = tidied(values)
    if holds_any(values, b".0"):
        values = pc.replace_substring_regex(values, r"^(-?\d+)\.0+$", r"\1")
    return values


def categories_of(cells: Array) -> Array:
    """A dictionary array, with nulls in its dictionary for missing values."""
    cells = coded(cells)
    return with_values(cells, without_missing(spelled(cells.dictionary)))


def spread(cells: Array, by_value: np.ndarray, missing: object) -> np.ndarray:
    """Give each cell of a dictionary array the item of `by_value` that belongs to its value."""
    filler = np.array([missing], by_value.dtype)
    if cells.dictionary.null_count:
        by_value = np.where(is_valid(cells.dictionary), by_value, filler)
    return np.append(by_value, filler).take(to_numpy(cells.indices, len(by_value)))
