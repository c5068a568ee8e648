"""Opening files and folders as tables, one after another."""

from __future__ import annotations

import codecs
import re
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ooc_elm.data.locations import name_of
from ooc_elm.data.tables.arrow import from_numpy, from_strings
from ooc_elm.data.tables.delimited import DelimitedTable
from ooc_elm.data.tables.detection import is_parquet
from ooc_elm.data.tables.folders import parts_of
from ooc_elm.data.tables.options import Conversion
from ooc_elm.data.tables.table import Batch, Table
from ooc_elm.data.text.inputs import open_input, regular_size
from ooc_elm.data.text.streams import PIECE_BYTES, Stream
from ooc_elm.data.text.unpacking import open_text, transcoded
from ooc_elm.runtime.atomic import PathLike
from ooc_elm.runtime.progress import Advance, progress


def tables_in(
    paths: Sequence[PathLike], how: Conversion
) -> Generator[tuple[Table, int, bool], None, None]:
    """Yield each table, the memory that it leaves for batches, and whether to read it ahead."""
    parts = parts_of(paths, how.request.known_names())
    sizes = [regular_size(part.path) for part in parts]
    with progress("Reading", None if None in sizes else sum(filter(None, sizes)), "B") as advance:
        for part, size in zip(parts, sizes, strict=True):
            with _opened(part.path, how, advance) as (table, held_bytes):
                whole = _Partitioned(table, part.partitions) if part.partitions else table
                # A thread that waits for a pipe could not be stopped.
                yield whole, how.working_bytes - held_bytes, how.threaded and size is not None


@contextmanager
def _opened(path: str, how: Conversion, advance: Advance) -> Iterator[tuple[Table, int]]:
    if is_parquet(path):
        from ooc_elm.data.tables.parquet import ParquetTable

        with closing(ParquetTable(Path(path), advance, how.working_bytes)) as table:
            yield table, table.held_bytes
        return
    name, request = name_of(path), how.request
    encoding = request.options.encoding
    with open_input(path, name) as file:
        text, held_bytes = open_text(file, name, how.working_bytes // 2, advance, encoding)
        if not encoding and request.schema and request.schema.encoding:
            text = Stream(_unicode_or(request.schema.encoding, text, name))
        yield DelimitedTable(text, name, request), held_bytes


def _unicode_or(encoding: str, text: Stream, name: str) -> Iterator[bytes]:
    """A model's later files have its training table's encoding, unless they have become UTF-8.

    Most code pages accept any bytes, so they would garble UTF-8 without an error.
    """
    while (piece := text.peek(PIECE_BYTES)) and not re.search(rb"[\0\x1b\x80-\xff]", piece):
        yield text.read(len(piece))
    decoded = codecs.getincrementaldecoder("utf-8")("replace").decode(text.peek(2 * PIECE_BYTES))
    if decoded.isascii() or "\ufffd" in decoded:
        text = transcoded(text, encoding, name)
    while piece := text.read(PIECE_BYTES):
        yield piece


class _Partitioned:
    """A table with further columns, each of which has one value."""

    def __init__(self, table: Table, partitions: dict[str, str]) -> None:
        self._table, self.name, self.unit, self.sep = table, table.name, table.unit, table.sep
        added = {name: cell for name, cell in partitions.items() if name not in table.column_names}
        self.column_names = [*table.column_names, *added]
        self._cells = dict(enumerate(added.values(), len(table.column_names)))
        self.plain_numbers: Collection[int] = ()

    def batches(self, positions: Sequence[int], working_bytes: int) -> Iterator[Batch]:
        stored = [at for at in positions if at not in self._cells]
        for batch in self._table.batches(stored or [0], working_bytes):
            first = from_numpy(np.zeros(len(batch.places), np.int8))
            added = {at: from_strings([cell]).take(first) for at, cell in self._cells.items()}
            yield replace(batch, cells=batch.cells | added)
            self._table.plain_numbers = self.plain_numbers
