"""Predictions as a table: CSV with a header, or Parquet, with each row's id if one is asked for."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np

from ooc_elm.data.tables.arrow import Array, from_numpy, from_strings, pa
from ooc_elm.data.tables.cells import as_strings, simplified
from ooc_elm.data.tables.spool import Spool
from ooc_elm.errors import DataError
from ooc_elm.runtime.atomic import PathLike

# Numbers as an array, or texts as a list, under each column's name.
Columns = Mapping[str, "np.ndarray | list[str]"]

_ROW_GROUP_BYTES = 2 << 20
_FORMULA = re.compile(r"(?![-+][\d.]+([eE][-+]?\d+)?\Z)\s*[-=+@]|[\t\r]")


class Ids:
    """The cells of the id column, kept while a table is read and handed out in order."""

    def __init__(self, name: str, folder: PathLike | None) -> None:
        self.name, self.n_rows, self._spool = name, 0, Spool(folder)
        self._type: Any = None
        self._batches, self._rest = self._spool.read(), from_strings([])

    def close(self) -> None:
        self._spool.close()

    def keep(self, cells: Array) -> None:
        simple = cells if pa.types.is_date(cells.type) else simplified(cells)
        if simple is None:
            raise DataError(f"--id {self.name} holds {cells.type}. Name one of numbers or text.")
        # Files may give one column different types, and text can hold them all.
        self._type = simple.type if self._type in (None, simple.type) else pa.string()
        self._spool.write({"id": simple})
        self.n_rows += len(simple)

    def take(self, n_rows: int) -> Array:
        parts = []
        while n_rows:
            if not len(self._rest):
                self._rest = next(self._batches)["id"].cast(self._type)
            parts.append(self._rest[:n_rows])
            self._rest, n_rows = self._rest[n_rows:], n_rows - len(parts[-1])
        return pa.concat_arrays(parts)


def as_text(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


@contextmanager
def csv_writer(stream: IO[bytes], ids: Ids | None) -> Iterator[Callable[[Columns], None]]:
    is_first = True

    def write(columns: Columns) -> None:
        nonlocal is_first
        names, cells = list(columns), [_texts(values) for values in columns.values()]
        if ids:
            written = as_strings(ids.take(len(cells[0]))).to_pylist()
            names, cells = [ids.name, *names], [_texts([cell or "" for cell in written]), *cells]
        text = io.StringIO()
        # With \r in the line end the module quotes cells that hold either character.
        writer = csv.writer(_WithoutReturns(text), lineterminator="\r\n")
        writer.writerows([_texts(names)] * is_first)
        writer.writerows(zip(*cells, strict=True))
        stream.write(text.getvalue().encode(errors="surrogateescape"))
        is_first = False

    yield write


class _WithoutReturns:
    def __init__(self, text: io.StringIO) -> None:
        self._text = text

    def write(self, line: str) -> None:
        self._text.write(f"{line[:-2]}\n")


def _texts(values: np.ndarray | Sequence[str]) -> list[str]:
    if isinstance(values, np.ndarray):
        return [f"{value:.12g}" for value in values.tolist()]
    return list(map(as_text, values))


@contextmanager
def parquet_writer(stream: IO[bytes], ids: Ids | None) -> Iterator[Callable[[Columns], None]]:
    import pyarrow.parquet as pq

    held: list[Any] = []
    writer = None

    def flush() -> None:
        nonlocal writer
        table = pa.Table.from_batches(held)
        writer = writer or stack.enter_context(pq.ParquetWriter(stream, table.schema))
        writer.write_table(table)
        held.clear()

    def write(columns: Columns) -> None:
        names = list(columns)
        arrays = [
            from_strings(v) if isinstance(v, list) else from_numpy(v) for v in columns.values()
        ]
        if ids:
            names, arrays = [ids.name, *names], [ids.take(len(arrays[0])), *arrays]
        held.append(pa.RecordBatch.from_arrays(arrays, names))
        if held[-1].nbytes * len(held) > _ROW_GROUP_BYTES:
            flush()

    with ExitStack() as stack:
        yield write
        if held:
            flush()
