"""Telling what a column holds from its first cells."""

from __future__ import annotations

import re

import numpy as np

from ooc_elm.data.tables.arrow import Array, from_numpy, matches, pa, pc, to_numpy
from ooc_elm.data.tables.cells import as_strings, tidied, without_missing
from ooc_elm.data.tables.dates import Calendar
from ooc_elm.data.tables.numbers import BOOLEAN, NUMBER_LIKE

IDENTIFIER = "an identifier"
# Fewer cells than this can all differ by chance.
_ENOUGH_CELLS = 20
_DISTINCT_SHARE = 0.95
# This many different words among numbers are not slips: the column holds codes.
_MANY_WORDS, _MANY_WORDS_SHARE = 20, 0.1
_TEXT_WORDS, _TEXT_DISTINCT_SHARE = 2.5, 0.2
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|key|uuid)|index|idx|row(.?(number|no|id))?)|.*[a-z]I[dD]")
_INDEX_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


def is_unnamed(name: str) -> bool:
    """Whether this is what pandas, R or a separator at the end of each line leave behind."""
    return bool(_INDEX_NAME.fullmatch(name))


def kind_of(name: str, cells: Array, date_format: str | None) -> str | None:
    """One of the schema's kinds, or `IDENTIFIER`; None while every cell is missing."""
    present = without_missing(tidied(as_strings(cells))).drop_null()
    if not len(present):
        return None
    if pa.types.is_timestamp(cells.type):
        return "date"
    coded = present.dictionary_encode()
    values, counts = coded.dictionary, np.bincount(to_numpy(coded.indices))
    all_differ = len(present) >= _ENOUGH_CELLS and len(values) >= _DISTINCT_SHARE * len(present)
    are_numbers = _are_plain_numbers(values)
    if not are_numbers and matches(values, BOOLEAN).all():
        return "boolean"
    if (date_format or not are_numbers) and _mostly(
        Calendar(date_format).recognises(values), counts
    ):
        return "date"
    if are_numbers or _mostly(matches(values, NUMBER_LIKE), counts):
        return IDENTIFIER if all_differ and _numbers_identify(name, values) else "number"
    n_words = to_numpy(pc.count_substring_regex(values, r"\s+|\p{Han}")) + 1
    is_varied = len(values) >= max(_ENOUGH_CELLS, _TEXT_DISTINCT_SHARE * len(present))
    if is_varied and n_words.mean() >= _TEXT_WORDS:
        return "text"
    return IDENTIFIER if all_differ else "category"


def _are_plain_numbers(values: Array) -> bool:
    """Far quicker than the patterns, which matters in a table of thousands of columns."""
    try:
        values.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def _mostly(fitting: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the values that do not fit are slips, each of which will get its message."""
    share = counts[~fitting].sum() / counts.sum()
    return bool(share <= (_MANY_WORDS_SHARE if (~fitting).sum() >= _MANY_WORDS else 0.5))


def _numbers_identify(name: str, values: Array) -> bool:
    """Amounts can all differ too, so it takes a telling name, or zeros in front."""
    whole = matches(values, r"\d+")
    padded = matches(values.filter(from_numpy(whole)), r"0\d{4,}")
    return bool(whole.all() and (_ID_NAME.fullmatch(name) or padded.any()))
