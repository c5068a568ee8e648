"""What tables of predictions need of Arrow: each row's ids, and Parquet."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np

from ooc_elm.data.tables.arrow import Array, from_numpy, from_strings, pa, system_allocator
from ooc_elm.data.tables.cells import as_strings, simplified
from ooc_elm.data.tables.spool import Spool
from ooc_elm.errors import DataError
from ooc_elm.runtime.atomic import PathLike

# One column of some rows: numbers, or texts.
Cells = np.ndarray | list[str]

_WRITER_BYTES, _MIN_GROUP_BYTES = 28 << 20, 2 << 20
# What the writer keeps for each column of each row group, until the footer is written.
_CHUNK_BYTES = 2 << 10
# What an Arrow array takes beside its values.
_ARRAY_BYTES = 512


class Ids:
    """The cells of the id columns, kept while a table is read and handed out in order."""

    def __init__(self, names: Sequence[str], folder: PathLike | None) -> None:
        self.names, self.nbytes, self._spool = tuple(names), 0, Spool(folder)
        self._types: dict[str, Any] = {}
        self._batches, self._rest = self._spool.read(), [from_strings([])]

    def close(self) -> None:
        self._spool.close()

    def keep(self, columns: Sequence[Array]) -> None:
        kept = {}
        for name, cells in zip(self.names, columns, strict=True):
            simple = cells if pa.types.is_date(cells.type) else simplified(cells)
            if simple is None:
                raise DataError(f"--id {name} holds {cells.type}. Name one of numbers or text.")
            # Files may give one column different types, and text can hold them all.
            if self._types.setdefault(name, simple.type) != simple.type:
                self._types[name] = pa.string()
            kept[name] = simple
            self.nbytes += simple.nbytes
        self._spool.write(kept)

    def take(self, at_most: int, typed: bool) -> list[Any]:
        """The next rows' ids, as Arrow arrays if `typed`, or else as lists of text.

        They come from one batch, which bounds their size however long they are.
        """
        if not len(self._rest[0]):
            batch = next(self._batches)
            self._rest = [batch[name].cast(kind) for name, kind in self._types.items()]
        taken = [cells[:at_most] for cells in self._rest]
        self._rest = [cells[at_most:] for cells in self._rest]
        return taken if typed else list(map(_as_written, taken))


def _as_written(cells: Array) -> list[str]:
    if pa.types.is_decimal(cells.type):  # Arrow would write 0 as 0E-10.
        return ["" if cell is None else f"{cell:f}" for cell in cells.to_pylist()]
    return [cell or "" for cell in as_strings(cells).to_pylist()]


class ParquetPlan:
    """Larger row groups take more memory, and smaller ones a longer footer. This balances them."""

    def __init__(self, n_rows: int, n_columns: int, ids_bytes: int) -> None:
        total_bytes, footer_bytes = 8 * n_rows * n_columns + ids_bytes, _CHUNK_BYTES * n_columns
        self.group_bytes = max(_MIN_GROUP_BYTES, math.isqrt(total_bytes * footer_bytes // 3))
        n_groups = total_bytes // self.group_bytes + 2
        self.held_bytes = _WRITER_BYTES + 3 * self.group_bytes + n_groups * footer_bytes

    @contextmanager
    def writer(self, stream: IO[bytes], header: list[str]) -> Iterator[Callable[[list[Any]], None]]:
        """Yield a function that takes the next rows' columns."""
        import pyarrow.parquet as pq

        joined: list[Any] = []
        pieces: list[Any] = []
        held_bytes, file = 0, None

        def flush() -> None:
            nonlocal file, held_bytes
            table = pa.Table.from_batches([*joined, *pieces])
            # A dictionary of values that all differ would only take time and memory.
            coded = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
            file = file or stack.enter_context(
                pq.ParquetWriter(stream, table.schema, use_dictionary=coded)
            )
            file.write_table(table)
            joined[:], pieces[:], held_bytes = [], [], 0

        def write(columns: list[Any]) -> None:
            nonlocal held_bytes
            pieces.append(pa.RecordBatch.from_arrays(list(map(_as_arrow, columns)), header))
            held_bytes += pieces[-1].nbytes
            if held_bytes >= self.group_bytes:
                flush()
            elif 2 * _ARRAY_BYTES * len(header) * len(pieces) > self.group_bytes:
                joined.extend(pa.Table.from_batches(pieces).combine_chunks().to_batches())
                pieces.clear()

        with system_allocator(), ExitStack() as stack:
            yield write
            if held_bytes:
                flush()


def _as_arrow(cells: Any) -> Array:
    if isinstance(cells, list):
        return from_strings(cells)
    return from_numpy(cells) if isinstance(cells, np.ndarray) else cells
