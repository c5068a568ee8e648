"""The protocol of everything that holds named columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ooc_elm.data.tables.arrow import Array

_BATCH_BYTES = 1 << 20
# A batch costs some time for each column, so that wide tables need larger ones.
_COLUMN_BYTES = 16 << 10
_MAX_BATCH_BYTES = 64 << 20
# Cells of one digit grow most: as strings, as float64, and as indices and values.
BATCH_COPIES = 24


@dataclass(frozen=True)
class Batch:
    """Some rows: the cells of the wanted columns by position, and each row's line or number.

    `ragged` lists the lines that were left out for having too few or too many cells.
    """

    cells: dict[int, Array]
    places: np.ndarray
    ragged: Sequence[int] = ()


class Table(Protocol):
    """A file or frame. Messages call it `name`, and say `unit` ("line" or "row") for a place."""

    name: str
    unit: str
    column_names: list[str]
    sep: str | None

    def batches(self, positions: Sequence[int], working_bytes: int) -> Iterator[Batch]:
        """Read these columns, once, in batches that can be encoded within `working_bytes`."""


def batch_bytes(n_columns: int, working_bytes: int) -> int:
    wanted = min(max(_BATCH_BYTES, n_columns * _COLUMN_BYTES), _MAX_BATCH_BYTES)
    return min(wanted, working_bytes // BATCH_COPIES)
