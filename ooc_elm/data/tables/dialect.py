"""What surrounds the rows of delimited text: the separator, the header and a row of totals."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from ooc_elm.data.tables.names import loose
from ooc_elm.errors import DataError

# Of two that fit equally, the earlier wins: commas also occur inside numbers.
_SEPARATORS = "\t;|,"
_RECORDS = 60
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*")
_TOTAL = re.compile(r"(?i)(grand total|totals?|sum|summe|gesamt):?")
_MIN_ROWS_ABOVE_TOTALS = 4


@dataclass(frozen=True)
class Dialect:
    """The header is on the lines after `lines_above`, up to `last_line`."""

    sep: str
    names: list[str]
    lines_above: int
    last_line: int


def find_dialect(
    text: str, name: str, sep: str | None, known_names: Sequence[str], usual: str | None
) -> Dialect:
    """Take the line with the most known names for the header, or else the first full one.

    Without `sep`, the `usual` separator of the training table is tried beside the common ones.
    """
    known = set(map(loose, known_names))
    readings = [_reading(text, mark, known) for mark in sep or _SEPARATORS + (usual or "")]
    if not any(readings):
        raise DataError(f"{name} is empty. A table needs a line of column names, and rows.")
    (n_known, *_), dialect = max(filter(None, readings), key=lambda reading: reading[0])
    # Spaces are in most cells of text, so only the names can show that they separate.
    if not (sep or n_known) and (spaced := _reading(text, " ", known)) and spaced[0][0]:
        return spaced[1]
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
    if not merit(header)[0] and len(records[0].names) == width - 1 > 1:
        header = records[0] if _completed(records[0], records[1:], text) else header
    header = _completed(header, records[records.index(header) + 1 :], text) or header
    n_known, fits, _ = merit(header)
    return (
        n_known,
        width > 1,
        fits,
        widths[width] * (width > 1),
        sep == "," and width == 1,
    ), header


def _completed(header: Dialect, rows: list[Dialect], text: str) -> Dialect | None:
    """With a blank name, if every row has one more cell: an empty last one, or R's row name."""
    if not rows or any(len(row.names) != len(header.names) + 1 for row in rows):
        return None
    if not any(row.names[-1].strip() for row in rows):
        return replace(header, names=[*header.names, ""])
    firsts, lines = [row.names[0] for row in rows], text.splitlines()
    if all(lines[row.lines_above].startswith('"') for row in rows):
        are_names = True
    elif all(map(str.isdecimal, firsts)):
        rise = all(int(one) < int(other) for one, other in pairwise(firsts))
        are_names = rise and (int(firsts[0]) <= 1 or len(rows) >= 10)
    else:  # With commas, a cell that should have had quotes is likelier.
        are_names = header.sep != "," and not any(map(_is_number, firsts))
    is_sure = are_names and len(set(firsts)) == len(firsts)
    return replace(header, names=["", *header.names]) if is_sure else None


def is_totals_row(last: bytes | bytearray, above: bytes | bytearray, sep: str) -> bool:
    """Whether the last record is labelled as a spreadsheet's sums are, and is unlike those above.

    A shop may be called Total, and then its other cells are like any row's.
    """
    try:
        row, *_ = _records(last, sep)
        at = next((at for at, cell in enumerate(row) if cell), 0)
        rows = _records(above, sep) if _TOTAL.fullmatch(row[at]) else []
    except (csv.Error, ValueError):
        return False
    if len(rows) < _MIN_ROWS_ABOVE_TOTALS:
        return False
    columns = [{cells[n] for cells in rows if n < len(cells)} for n in range(len(row))]
    others = [pair for n, pair in enumerate(zip(row, columns, strict=True)) if n != at]
    is_usual = len(row) == len(rows[-1]) and all(_is_among(*pair) for pair in others)
    return row[at] not in columns[at] and not is_usual


def _records(data: bytes | bytearray, sep: str) -> list[list[str]]:
    text = io.StringIO(data.decode(errors="replace"), newline="")
    reader = csv.reader(text, delimiter=sep, skipinitialspace=sep != " ")
    return [[cell.strip() for cell in cells] for cells in reader if cells]


def _is_among(cell: str, column: set[str]) -> bool:
    with suppress(ValueError):
        numbers = [float(other) for other in column if _is_number(other)]
        return cell in column or min(numbers) <= float(cell) <= max(numbers)
    return cell in column
