"""Recognising pandas, Polars and Arrow tables without importing those libraries."""

from __future__ import annotations

from typing import Any

import numpy as np

_FRAMES = {
    ("pandas", "DataFrame"),
    ("pandas", "Series"),
    ("polars", "DataFrame"),
    ("pyarrow", "Table"),
    ("pyarrow", "RecordBatch"),
}


def library_of(data: Any) -> str | None:
    """The library whose frame this is, if any. A pandas Series counts, as one row."""
    for kind in type(data).__mro__:
        library = kind.__module__.partition(".")[0]
        if (library, kind.__name__) in _FRAMES:
            return library
    return None


def column_names_of(frame: Any) -> list[str]:
    if library_of(frame) == "pyarrow":
        return list(frame.schema.names)
    return [str(name) for name in (frame.index if len(frame.shape) == 1 else frame.columns)]


def holds_only_numbers(frame: Any) -> bool:
    """Whether every cell of a frame is a number, and none is missing."""
    library = library_of(frame)
    if library == "pandas":
        columns = [frame] if frame.ndim == 1 else (column for _, column in frame.items())
        return all(_is_pandas_numbers(column) for column in columns)
    columns = frame.columns if library == "pyarrow" else frame.get_columns()
    arrays = (np.asarray(column) for column in columns if np.asarray(column[:1]).dtype != object)
    n_numeric = sum(a.ndim == 1 and a.dtype.kind in "fiub" and (a == a).all() for a in arrays)
    return bool(n_numeric == len(columns))


def _is_pandas_numbers(column: Any) -> bool:
    kind = column.infer_objects().dtype.kind if column.dtype == object else column.dtype.kind
    return kind in "fiub" and not column.isna().any()
