"""The protocol of everything that holds named columns."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import numpy as np

from ooc_elm.data.tables.arrow import Array, cell_bytes
from ooc_elm.errors import BudgetError

Item = TypeVar("Item")

_BATCH_BYTES = 2 << 20
# A batch costs some time for each column, so that wide tables need larger ones.
_COLUMN_BYTES = 16 << 10
_MAX_BATCH_BYTES = 64 << 20
# Cells of one digit grow most: as strings, float64, indices and values, and two batches at once.
BATCH_COPIES = 64
# A column's arrays, sample and entry in the schema, and its share of a batch worth the time.
_HELD_COLUMN_BYTES, _MIN_COLUMN_BYTES = 10 << 10, 32 << 10


@dataclass(frozen=True)
class Batch:
    """Some rows: the cells of the wanted columns by position, and each row's line or number.

    `ragged` lists the lines that were left out for having too few or too many cells.
    """

    cells: dict[int, Array]
    places: np.ndarray
    ragged: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))


class Table(Protocol):
    """A file or frame. Messages call it `name`, and say `unit` ("line" or "row") for a place.

    Its reader may put in `plain_numbers` the positions of columns that it would be quicker to get
    as float64, wherever their text allows.
    """

    name: str
    unit: str
    column_names: list[str]
    sep: str | None
    plain_numbers: Collection[int]

    def batches(self, positions: Sequence[int], working_bytes: int) -> Iterator[Batch]:
        """Read these columns, once, in batches that can be encoded within `working_bytes`."""


def batch_bytes(n_columns: int, working_bytes: int) -> int:
    wanted = min(max(_BATCH_BYTES, n_columns * _COLUMN_BYTES), _MAX_BATCH_BYTES)
    return min(wanted, working_bytes // BATCH_COPIES)


def within(batch: Batch, max_bytes: int) -> Iterator[Batch]:
    """The batch, or its halves in turn where long cells make it far larger than `max_bytes`."""
    n_rows = len(batch.places)
    if n_rows == 1 or sum(map(cell_bytes, batch.cells.values())) <= 2 * max_bytes:
        yield batch
        return
    for rows in (slice(0, n_rows // 2), slice(n_rows // 2, n_rows)):
        half = Batch({at: cells[rows] for at, cells in batch.cells.items()}, batch.places[rows])
        yield from within(half, max_bytes)


def left_for_batches(table: Table, n_columns: int, working_bytes: int) -> int:
    """The working memory that remains when so many columns of a table are read."""
    what = f"{table.name}: reading {n_columns:,} columns"
    require_working(n_columns * _MIN_COLUMN_BYTES, working_bytes, what)
    return working_bytes - n_columns * _HELD_COLUMN_BYTES


def require_working(n_bytes: int, working_bytes: int, what: str, remedy: str = "") -> None:
    if n_bytes > working_bytes:
        # Twice, since unpacking a file may take half of what is added.
        more = 2 * ((n_bytes - working_bytes) >> 20) + 4
        raise BudgetError(f"{what} needs more than the budget. Raise --mem by {more}M{remedy}.")


def one_ahead(items: Iterator[Item], threaded: bool) -> Generator[Item, None, None]:
    """Yield `items`; if `threaded`, another thread makes the next while this one is used."""
    if not threaded:
        yield from items
        return
    with ThreadPoolExecutor(1, thread_name_prefix="ooc-elm-table") as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
