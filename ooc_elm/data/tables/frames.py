"""pandas, Polars and Arrow tables in memory, made into Arrow arrays a batch at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ooc_elm.data.frames import column_names_of, library_of
from ooc_elm.data.tables.arrow import Array, joined, pa
from ooc_elm.data.tables.names import check_width
from ooc_elm.data.tables.table import Batch, batch_bytes

_PROBE_ROWS = 256


class FrameTable:
    """A caller's frame, which is never changed. A pandas Series is one row."""

    name = "X"
    unit = "row"
    sep: str | None = None
    plain_numbers: Collection[int] = ()

    def __init__(self, frame: Any) -> None:
        self._library = library_of(frame)
        self._frame = frame.to_frame().T if getattr(frame, "ndim", 2) == 1 else frame
        self.column_names, self.n_rows = column_names_of(self._frame), len(self._frame)
        check_width(self.name, len(self.column_names))

    def batches(self, positions: Sequence[int], working_bytes: int) -> Iterator[Batch]:
        start, step = 0, _PROBE_ROWS
        while start < self.n_rows:
            stop = min(start + step, self.n_rows)
            cells = {position: self._cells(position, start, stop) for position in positions}
            yield Batch(cells, np.arange(start, stop))
            n_bytes = sum(getattr(part, "indices", part).nbytes for part in cells.values())
            row_bytes = max(n_bytes // (stop - start), 4 * len(positions), 1)
            start, step = stop, max(1, batch_bytes(len(positions), working_bytes) // row_bytes)

    def _cells(self, position: int, start: int, stop: int) -> Array:
        if self._library == "pandas":
            cells = _from_pandas(self._frame.iloc[start:stop, position])
        elif self._library == "polars":
            cells = self._frame.to_series(position).slice(start, stop - start).to_arrow()
        else:
            cells = self._frame.column(position).slice(start, stop - start)
        return joined(cells) if isinstance(cells, pa.ChunkedArray) else cells


def _from_pandas(series: Any) -> Array:
    try:
        cells = pa.array(series, from_pandas=True)
        if pa.types.is_dictionary(cells.type) and _is_extension(cells.dictionary):  # pandas.cut
            return pa.array(series.cat.rename_categories(str), from_pandas=True)
        if not _is_extension(cells):
            return cells
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        pass
    # Mixed types, periods and intervals are read as a CSV file would show them.
    texts = [str(cell).encode(errors="replace") for cell in series]
    return pa.array(texts, pa.string(), mask=np.asarray(series.isna()))


def _is_extension(cells: Array) -> bool:
    return isinstance(cells.type, pa.BaseExtensionType)
