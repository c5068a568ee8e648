"""CSV and its relatives. Whole records are cut here, and pyarrow splits them into cells.

pyarrow's streaming reader is not used: it reads ahead without a bound that we can set, and does
not tell on which line a row was.
"""

from __future__ import annotations

import codecs
import logging
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from pyarrow import csv

from ooc_elm.data.tables._cells import scan_records
from ooc_elm.data.tables.arrow import joined, pa
from ooc_elm.data.tables.cells import MISSING
from ooc_elm.data.tables.dialect import find_dialect
from ooc_elm.data.tables.names import check_width
from ooc_elm.data.tables.options import MAX_ROW_BYTES, TableRequest
from ooc_elm.data.tables.table import Batch, batch_bytes
from ooc_elm.data.text.streams import Stream
from ooc_elm.errors import DataError
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.sizes import format_size

logger = logging.getLogger("ooc_elm")

_WINDOWS = "cp1252"
_MANY_COLUMNS = 50
_TOTAL = rb'(?i)"? *(grand total|totals?|sum|summe|gesamt):? *"? *'
_MIN_LINES_WITH_TOTAL = 6


class DelimitedTable:
    """Text whose header has been found. Its cells are strings, as they were written."""

    unit = "line"
    plain_numbers: Collection[int] = ()

    def __init__(self, text: Stream, name: str, request: TableRequest) -> None:
        self.name, self._text, self._skips = name, text, request.skip_bad_lines
        encoding = codecs.lookup(request.options.encoding or "utf-8").name
        # UTF-16 and UTF-32 are recognised, and made UTF-8, when the file is unpacked.
        self._encoding = "utf-8" if encoding.startswith("utf") else encoding
        self._encoding_is_sure = request.options.encoding is not None
        if text.peek(3) == codecs.BOM_UTF8:
            text.read(3)
            self._encoding, self._encoding_is_sure = "utf-8", True
        lines = self._first_lines()
        self._line = 1
        head = self._as_utf8(b"".join(lines)).decode()
        dialect = find_dialect(head, name, request.options.sep, request.known_names())
        check_width(name, len(dialect.names))
        self.sep: str | None = dialect.sep
        self.column_names = dialect.names
        if dialect.lines_above:
            logger.info("%s: the header is taken to be line %d.", name, dialect.lines_above + 1)
        text.read(sum(map(len, lines[: dialect.last_line])))
        self._line += dialect.last_line

    def batches(self, positions: Sequence[int], working_bytes: int) -> Iterator[Batch]:
        size, rest, is_last = batch_bytes(len(self.column_names), working_bytes), b"", False
        while not is_last:
            data = bytearray(len(rest) + size)
            data[: len(rest)] = rest
            n_read = self._text.readinto(memoryview(data)[len(rest) :])
            if is_last := not self._text.peek(1):
                data = data[: len(rest) + n_read]
            starts, lines, end, n_lines, unclosed = scan_records(data, ord(self.sep or ""), is_last)
            lines = self._line + lines.astype(np.int64)
            data, rest = data[:end], bytes(data[end:])
            self._check_lengths(data, starts, lines)
            if is_last and self._ends_with_total(data, starts):
                logger.warning(
                    "%s, line %d is a row of totals, and is left out.", self.name, lines[-1]
                )
                data, starts, lines = data[: starts[-1]], starts[:-1], lines[:-1]
            if len(starts):
                yield self._split(self._as_utf8(data), lines, positions)
            self._line += n_lines
            if unclosed:
                raise DataError(
                    f"{self.name}, line {self._line:,}: a quote opens a cell and is not closed. "
                    'Close it, or write a quote that is part of the text as "" inside quotes.'
                )
            if len(rest) > MAX_ROW_BYTES:
                raise self._too_long(self._line)

    def _first_lines(self) -> list[bytes]:
        head = self._text.peek(MAX_ROW_BYTES + 2)
        if b"\0" in head[:4096] and not head.split(b"\0")[0].count(b"\n"):
            raise DataError(f"{self.name} is not a text file. Give a table as CSV or Parquet.")
        lines = head.splitlines(keepends=True)
        if len(head) > MAX_ROW_BYTES + 1 and len(lines) == 1:
            raise self._too_long(1)
        return lines[: min(1000, len(lines) - (len(head) > MAX_ROW_BYTES + 1))]

    def _ends_with_total(self, data: bytearray, starts: np.ndarray) -> bool:
        """Whether the last row, unlike any before it, starts as a spreadsheet's sums do."""
        total = re.compile(_TOTAL + re.escape(self.sep or "").encode())
        if self._line + len(starts) < _MIN_LINES_WITH_TOTAL or not len(starts):
            return False
        return bool(total.match(data, starts[-1])) and not total.search(data, 0, starts[-1])

    def _check_lengths(self, data: bytearray, starts: np.ndarray, lines: np.ndarray) -> None:
        bounds = np.append(starts, len(data))
        for record in np.flatnonzero(np.diff(bounds) > MAX_ROW_BYTES):
            if len(data[bounds[record] : bounds[record + 1]].rstrip()) > MAX_ROW_BYTES:
                raise self._too_long(lines[record])

    def _too_long(self, line: int) -> DataError:
        return DataError(
            f"{self.name}, line {line:,}: the row is longer than the limit of "
            f"{format_size(MAX_ROW_BYTES)}. Look for a quote that is not closed, or shorten it."
        )

    def _as_utf8(self, data: Any) -> Any:
        if data.isascii():
            return data
        try:
            text = data.decode(self._encoding)
        except UnicodeDecodeError as error:
            line = self._line + len((data[: error.start] + b".").splitlines()) - 1
            if self._encoding_is_sure:
                raise DataError(
                    f"{self.name}, line {line:,}: the text is not {self._encoding}. Name its "
                    "encoding with --encoding, or save the file as UTF-8."
                ) from None
            logger.warning(
                "%s, line %d: the text is not UTF-8, so it is read as Windows-1252. "
                "If it is something else, give --encoding.",
                self.name,
                line,
            )
            self._encoding, self._encoding_is_sure = _WINDOWS, True
            return self._as_utf8(data)
        self._encoding_is_sure = True
        return data if self._encoding == "utf-8" else text.encode(errors="replace")

    def _split(self, data: Any, lines: np.ndarray, positions: Sequence[int]) -> Batch:
        ragged: list[Any] = []

        def note(row: Any) -> str:
            ragged.append((row.number - 1, row.actual_columns))
            return "skip" if self._skips else "error"

        names = [str(position) for position in range(len(self.column_names))]
        wanted, numeric = [names[position] for position in positions], self.plain_numbers
        types = {names[at]: pa.float64() if at in numeric else pa.string() for at in positions}
        try:
            table = csv.read_csv(
                pa.BufferReader(pa.py_buffer(data)),
                csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
                csv.ParseOptions(
                    delimiter=self.sep, newlines_in_values=True, invalid_row_handler=note
                ),
                csv.ConvertOptions(
                    check_utf8=False,
                    column_types=types,
                    null_values=MISSING,
                    include_columns=wanted,
                ),
            )
        except pa.ArrowInvalid as error:
            if numeric:  # As strings, the cells can be read in other ways, or named in a message.
                self.plain_numbers = ()
                return self._split(data, lines, positions)
            if not ragged:
                raise DataError(f"{self.name}, from line {lines[0]:,}: {error}") from None
            record, n_cells = ragged[0]
            raise DataError(
                f"{self.name}, line {lines[record]:,}: the row has {n_cells:,} "
                f"cell{'s' * (n_cells != 1)}, and the header has {len(names):,}. Put quotes around "
                f"cells that hold {self.sep!r}, check --sep, or give --skip-bad-lines."
            ) from None
        if len(wanted) > _MANY_COLUMNS:
            # Each column reserved the size of the whole text, which leaves the heap full of holes.
            release_memory()
        skipped = [record for record, _ in ragged]
        cells = dict(zip(positions, map(joined, table.columns), strict=False))
        return Batch(cells, np.delete(lines, skipped), lines[skipped].tolist())
