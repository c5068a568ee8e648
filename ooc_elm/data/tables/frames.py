"""pandas, Polars and Arrow tables in memory, made into Arrow arrays a batch at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ooc_elm.data.frames import column_names_of, library_of
from ooc_elm.data.tables.arrow import Array, cell_bytes, pa
from ooc_elm.data.tables.arrow_types import plain
from ooc_elm.data.tables.names import check_width, loose
from ooc_elm.data.tables.table import Batch, batch_bytes, within

_PROBE_ROWS = 256


class FrameTable:
    """A caller's frame, which is never changed. A pandas Series is one row.

    A level of a pandas index is a column if its name is `wanted`, as it is in the frame's files.
    """

    name = "X"
    unit = "row"
    sep: str | None = None
    plain_numbers: Collection[int] = ()

    def __init__(self, frame: Any, wanted: Collection[str] = ()) -> None:
        self._library = library_of(frame)
        self._frame = frame.to_frame().T if getattr(frame, "ndim", 2) == 1 else frame
        names, self.n_rows = column_names_of(self._frame), len(self._frame)
        absent = set(map(loose, wanted)) - set(map(loose, names))
        levels = self._frame.index.names if self._library == "pandas" else ()
        self._levels = [name for name in levels if name is not None and loose(str(name)) in absent]
        self._n_columns, self.column_names = len(names), [*names, *map(str, self._levels)]
        check_width(self.name, len(self.column_names))

    def batches(self, positions: Sequence[int], working_bytes: int) -> Iterator[Batch]:
        start, step, max_bytes = 0, _PROBE_ROWS, batch_bytes(len(positions), working_bytes)
        while start < self.n_rows:
            stop = min(start + step, self.n_rows)
            cells = {position: plain(self._cells(position, start, stop)) for position in positions}
            yield from within(Batch(cells, np.arange(start, stop)), max_bytes)
            n_bytes = sum(map(cell_bytes, cells.values()))
            row_bytes = max(n_bytes // (stop - start), 4 * len(positions), 1)
            # Growing by steps, since the first rows may be the short ones.
            start, step = stop, max(1, min(max_bytes // row_bytes, 8 * step))

    def _cells(self, position: int, start: int, stop: int) -> Array:
        if self._library == "pyarrow":
            return self._frame.column(position).slice(start, stop - start)
        if self._library == "polars":
            return _from_polars(self._frame.to_series(position).slice(start, stop - start))
        if position < self._n_columns:
            return _from_pandas(self._frame.iloc[start:stop, position])
        level = self._levels[position - self._n_columns]
        return _from_pandas(self._frame.index[start:stop].get_level_values(level).to_series())


def _from_polars(series: Any) -> Array:
    is_too_wide = str(series.dtype) in ("Int128", "UInt128")  # Arrow has no such numbers.
    return (series.cast(str) if is_too_wide else series).to_arrow()


def _from_pandas(series: Any) -> Array:
    try:
        cells = pa.array(series, from_pandas=True)
        if pa.types.is_dictionary(cells.type) and _is_pandas_own(cells.type.value_type):
            return pa.array(series.cat.rename_categories(str), from_pandas=True)
        if not _is_pandas_own(cells.type):
            return cells
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        pass
    # Mixed types, periods and intervals are read as a CSV file would show them.
    texts = [str(cell).encode(errors="replace") for cell in series]
    return pa.array(texts, pa.string(), mask=np.asarray(series.isna()))


def _is_pandas_own(kind: Any) -> bool:
    return isinstance(kind, pa.ExtensionType)
