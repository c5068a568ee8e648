"""Cells as text: what counts as missing, and the one spelling of a category."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ooc_elm.data.tables.arrow import (
    Array,
    from_strings,
    holds_any,
    is_ascii,
    pa,
    pc,
    to_numpy,
    with_nulls,
)

# A class may well be called "None" or "-", so a target has only these.
MISSING_LABELS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "NaN", "nan", "\\N")
MISSING = (*MISSING_LABELS, "na", "N/a", "Null", "NAN", "NaT", "None", "?", "-", ".")
_MISSING = from_strings(MISSING)


@dataclass(frozen=True)
class Faults:
    """Which cells cannot be read, and what to say after quoting the first.

    Cells that only need an option to be read are not `skippable`.
    """

    mask: np.ndarray
    complaint: str
    skippable: bool = True


def faults_where(mask: np.ndarray, complaint: str) -> Faults | None:
    return Faults(mask, complaint) if mask.any() else None


def is_string(cells: Array) -> bool:
    return bool(cells.type == pa.string())


def is_numeric(cells: Array) -> bool:
    types = pa.types
    return any(test(cells.type) for test in (types.is_integer, types.is_floating, types.is_decimal))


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


def as_strings(cells: Array) -> Array:
    if pa.types.is_floating(cells.type):
        values = to_numpy(cells, np.nan)
        cells = with_nulls(cells, np.isnan(values))
        # Whole numbers lose their exponent, since pandas makes floats of codes that have gaps.
        if not ((values % 1 > 0) | (np.abs(values) >= 2.0**63)).any():
            cells = cells.cast(pa.int64(), safe=False)
    return cells.cast(pa.string())


def tidied(strings: Array) -> Array:
    """Without the spaces around them, and with one form for accents and full-width letters."""
    if is_ascii(strings):
        return pc.ascii_trim_whitespace(strings)
    return pc.utf8_trim_whitespace(pc.utf8_normalize(strings, "NFKC"))


def without_missing(strings: Array, missing: Array = _MISSING) -> Array:
    """With nulls in place of NA and its other spellings."""
    return with_nulls(strings, to_numpy(pc.is_in(strings, missing)))


def categories_of(cells: Array) -> Array:
    """A dictionary array, whose dictionary may have repeats, and nulls for missing values."""
    coded = as_strings(cells).dictionary_encode()
    values = tidied(coded.dictionary)
    if holds_any(values, b"."):
        values = pc.replace_substring_regex(values, r"^(-?\d+)\.0+$", r"\1")
    return pa.DictionaryArray.from_arrays(coded.indices, without_missing(values), safe=False)


def loosened(values: Array) -> Array:
    """What a category shares with its slips: ``LGA`` with ``lga.``, and ``007`` with ``7``."""
    return pc.replace_substring_regex(
        pc.utf8_rtrim(pc.utf8_lower(values), "."), r"^0+(\d+)$", r"\1"
    )


def spread(coded: Array, by_value: np.ndarray, missing: object) -> np.ndarray:
    """Give each cell of a dictionary array the item of `by_value` that belongs to its value."""
    filler = np.array([missing], by_value.dtype)
    if coded.dictionary.null_count:
        by_value = np.where(to_numpy(coded.dictionary.is_valid()), by_value, filler)
    return np.append(by_value, filler).take(to_numpy(coded.indices, len(by_value)))
