"""Finding the separator and the header in the first lines of delimited text."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from ooc_elm.data.tables.names import loose
from ooc_elm.errors import DataError

# Of two that fit equally, the earlier wins: commas also occur inside numbers.
_SEPARATORS = "\t;|,"
_RECORDS = 60
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Dialect:
    """The header is on the lines after `lines_above`, up to `last_line`."""

    sep: str
    names: list[str]
    lines_above: int
    last_line: int


def find_dialect(text: str, name: str, sep: str | None, known_names: Sequence[str]) -> Dialect:
    """Take the line with the most known names for the header, or else the first full one."""
    known = set(map(loose, known_names))
    readings = [_reading(text, mark, known) for mark in sep or _SEPARATORS]
    if not any(readings):
        raise DataError(f"{name} is empty. A table needs a line of column names, and rows.")
    (n_known, *_), dialect = max(filter(None, readings), key=lambda reading: reading[0])
    if not n_known and 2 * sum(map(_is_number, dialect.names)) > len(dialect.names):
        raise DataError(
            f"{name}, line {dialect.lines_above + 1}: this CSV file starts with numbers, and none "
            "of the columns that are wanted. Add a first line that names the columns."
        )
    return dialect


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _reading(text: str, sep: str, known: set[str]) -> tuple[tuple[int, ...], Dialect] | None:
    """The header if `sep` is the separator, after a score for how well that fits."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=sep, skipinitialspace=sep != " ")
    records, line = [], 0
    with suppress(csv.Error):  # A cell past the module's limit ends the sample.
        for cells in islice(reader, 10 * _RECORDS):
            if any(map(str.strip, cells)):
                records.append(Dialect(sep, cells, line, reader.line_num))
            line = reader.line_num
            if len(records) == _RECORDS:
                break
    if not records:
        return None
    widths = Counter(len(record.names) for record in records)
    width = max(widths, key=lambda width: (widths[width], width))

    def merit(record: Dialect) -> tuple[int, bool, bool]:
        n_known = len(known.intersection(map(loose, record.names)))
        is_full = 2 * sum(bool(cell.strip()) for cell in record.names) > width
        return n_known, len(record.names) == width, is_full

    header = max(records, key=merit)
    n_known, fits, _ = merit(header)
    return (
        n_known,
        width > 1,
        fits,
        widths[width] * (width > 1),
        sep == "," and width == 1,
    ), header
