"""CSV and its relatives. Whole records are cut here, and pyarrow splits them into cells.

pyarrow's streaming reader is not used: it reads ahead without a bound that we can set, and does
not tell on which line a row was.
"""

from __future__ import annotations

import codecs
import logging
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from pyarrow import csv

from ooc_elm.data.tables._records import scan_records
from ooc_elm.data.tables.arrow import Array, from_numpy, joined, pa, with_nulls
from ooc_elm.data.tables.cells import MISSING
from ooc_elm.data.tables.dialect import find_dialect, is_totals_row
from ooc_elm.data.tables.names import check_width
from ooc_elm.data.tables.options import MAX_ROW_BYTES, TableRequest
from ooc_elm.data.tables.table import Batch, batch_bytes
from ooc_elm.data.text.streams import Stream
from ooc_elm.errors import DataError
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.sizes import format_size

logger = logging.getLogger("ooc_elm")

_MANY_COLUMNS = 50
_BLANK_TAIL_BYTES = 4096
_ROWS_ABOVE_TOTALS = 1000
_PLAIN_QUOTE = re.compile(rb"\xff([^\t\r\n]*)")


class DelimitedTable:
    """UTF-8 text whose header has been found. Its cells are strings, as they were written.

    Where a target is read, empty rows and a last row of totals are no examples, and are left out.
    Otherwise every record is a row, so that predictions stay in line with them.
    """

    unit = "line"
    plain_numbers: Collection[int] = ()

    def __init__(self, text: Stream, name: str, request: TableRequest) -> None:
        self.name, self._text, self._line = name, text, 1
        self._skips = request.options.skip_bad_lines
        if text.peek(3) == codecs.BOM_UTF8:
            text.read(3)
        lines = self._first_lines()
        head = self._decoded(b"".join(lines), is_whole=True)
        usual = request.schema.sep if request.schema else None
        dialect = find_dialect(head, name, request.options.sep, request.known_names(), usual)
        check_width(name, len(dialect.names))
        self.sep: str | None = dialect.sep
        self.column_names = dialect.names
        self._has_target = request.reads_target(dialect.names)
        if dialect.lines_above:
            logger.info("%s: the header is taken to be line %d.", name, dialect.lines_above + 1)
        text.read(sum(map(len, lines[: dialect.last_line])))
        self._line += dialect.last_line

    def batches(self, positions: Sequence[int], working_bytes: int) -> Iterator[Batch]:
        width, sep = len(self.column_names), self.sep or ""
        size, rest, above, is_last = batch_bytes(width, working_bytes), b"", b"", False
        while not is_last:
            data, is_last = self._read(rest, size)
            records, end, n_lines, unclosed = scan_records(data, ord(sep), width, is_last)
            data, rest = data[:end], bytes(data[end:])
            self._check_lengths(data, records)
            if self._has_target and not records[2].all():
                records = records[:, records[2] > 0]
            if self._has_target and records.size:
                first, (last, line, _) = records[0, -_ROWS_ABOVE_TOTALS:][0], records[:, -1]
                if is_last and is_totals_row(data[last:], above + data[first:last], sep):
                    note = "%s, line %d is a row of totals, and is left out."
                    logger.warning(note, self.name, self._line + int(line))
                    data, records = data[:last], records[:, :-1]
                above = bytes(data[first:])
            if records.size:
                yield self._batch(data, records, positions)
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
            raise DataError(
                f"{self.name} is not a text file, or is UTF-16 without its mark. Give a table as "
                "CSV or Parquet, or name its encoding with --encoding."
            )
        lines = head.splitlines(keepends=True)
        if len(head) > MAX_ROW_BYTES + 1 and len(lines) == 1:
            raise self._too_long(1)
        return lines[: min(1000, len(lines) - (len(head) > MAX_ROW_BYTES + 1))]

    def _read(self, rest: bytes, size: int) -> tuple[bytearray, bool]:
        """More text after `rest`, and whether that is all. Blank lines at the end come with it."""
        data = bytearray(len(rest) + size)
        data[: len(rest)] = rest
        n_read = self._text.readinto(memoryview(data)[len(rest) :])
        tail = self._text.peek(_BLANK_TAIL_BYTES)
        if is_last := len(tail) < _BLANK_TAIL_BYTES and not tail.strip(b"\r\n\t ,;|\x1a"):
            data = data[: len(rest) + n_read] + tail
        if not data.isascii():
            self._decoded(data, is_last)
        return data, is_last

    def _decoded(self, data: bytes | bytearray, is_whole: bool) -> str:
        try:
            return codecs.getincrementaldecoder("utf-8")().decode(data, is_whole)
        except UnicodeDecodeError as error:
            line = self._line + len((data[: error.start] + b".").splitlines()) - 1
            raise DataError(
                f"{self.name}, line {line:,}: the text is not UTF-8. Name its encoding with "
                "--encoding, such as cp1252 for Western European Windows, or save it as UTF-8."
            ) from None

    def _check_lengths(self, data: bytearray, records: np.ndarray) -> None:
        bounds = np.append(records[0], len(data))
        for record in np.flatnonzero(np.diff(bounds) > MAX_ROW_BYTES):
            if len(data[bounds[record] : bounds[record + 1]].rstrip()) > MAX_ROW_BYTES:
                raise self._too_long(self._line + int(records[1, record]))

    def _too_long(self, line: int) -> DataError:
        return DataError(
            f"{self.name}, line {line:,}: the row is longer than the limit of "
            f"{format_size(MAX_ROW_BYTES)}. Look for a quote that is not closed, or shorten it."
        )

    def _batch(self, data: bytearray, records: np.ndarray, positions: Sequence[int]) -> Batch:
        starts, lines, widths = records[0], self._line + records[1].astype(np.int64), records[2]
        width = len(self.column_names)
        ragged = (widths != width) & (widths > 0)
        if ragged.any():
            if not self._skips:
                line, n_cells = lines[ragged][0], widths[ragged][0]
                raise DataError(
                    f"{self.name}, line {line:,}: the row has {n_cells:,} "
                    f"cell{'s' * int(n_cells != 1)}, and the header has {width:,}. Put quotes "
                    f"around cells that hold {self.sep!r}, check --sep, or give --skip-bad-lines."
                )
            kept = np.repeat(~ragged, np.diff(starts, append=len(data)))
            data = bytearray(np.frombuffer(data, np.uint8, offset=starts[0])[kept])
        if self.sep == "\t" and b"\xff" in data:
            data = bytearray(_PLAIN_QUOTE.sub(_quoted, data))
        empty = widths[~ragged] == 0
        if empty.all():
            columns = [pa.nulls(len(empty), pa.string()) for _ in positions]
        else:
            columns = self._split(data, positions, lines[0])
            if empty.any():
                rows = with_nulls(from_numpy(np.cumsum(~empty) - ~empty), empty)
                columns = [cells.take(rows) for cells in columns]
        return Batch(dict(zip(positions, columns, strict=False)), lines[~ragged], lines[ragged])

    def _split(self, data: bytearray, positions: Sequence[int], line: int) -> list[Array]:
        names = [str(position) for position in range(len(self.column_names))]
        wanted, numeric = [names[position] for position in positions], self.plain_numbers
        types = {names[at]: pa.float64() if at in numeric else pa.string() for at in positions}
        try:
            table = csv.read_csv(
                pa.BufferReader(pa.py_buffer(data)),
                csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
                csv.ParseOptions(delimiter=self.sep, newlines_in_values=True),
                csv.ConvertOptions(
                    check_utf8=False,
                    column_types=types,
                    null_values=MISSING,
                    include_columns=wanted,
                ),
            )
        except pa.ArrowInvalid as error:
            if not numeric:
                raise DataError(f"{self.name}, from line {line:,}: {error}") from None
            # As strings, the cells can be read in other ways, or named in a message.
            self.plain_numbers = ()
            return self._split(data, positions, line)
        if len(wanted) > _MANY_COLUMNS:
            # Each column reserved the size of the whole text, which leaves the heap full of holes.
            release_memory()
        return list(map(joined, table.columns))


def _quoted(cell: re.Match[bytes]) -> bytes:
    return b'"""' + cell[1].replace(b'"', b'""') + b'"'
