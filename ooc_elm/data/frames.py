"""Recognising pandas, Polars and Arrow tables without importing those libraries."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from ooc_elm.errors import DataError

_FRAMES = {
    ("pandas", "DataFrame"),
    ("pandas", "Series"),
    ("polars", "DataFrame"),
    ("pyarrow", "Table"),
    ("pyarrow", "RecordBatch"),
}
# The types of Polars and Arrow that NumPy has too.
_NUMBER_TYPE = re.compile(r"(?i)u?int(8|16|32|64)|(half)?float(16|32|64)?|double|bool(ean)?")
_REMEDIES = {
    "dict": "pandas.DataFrame(X), or pandas.Series(X) if it is one row",
    "LazyFrame": "X.collect(), or write a file with X.sink_parquet(path)",
    "RecordBatchReader": "X.read_all(), or write it to a Parquet file",
    "InMemoryDataset": "X.to_table()",
    "FileSystemDataset": "X.to_table(), or give the path of its folder",
}


def refuse_lazy(data: Any) -> None:
    if (kind := type(data).__name__) in _REMEDIES:
        raise DataError(f"X is a {kind}. Make a frame of it with {_REMEDIES[kind]}.")


def is_column_of(frame: Any, y: Any) -> bool:
    name = getattr(y, "name", None)
    is_there = isinstance(name, str) and library_of(frame) and name in column_names_of(frame)
    return bool(is_there and type(frame[name]) is type(y) and y.equals(frame[name]))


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
    if library == "polars":
        return all(_is_polars_numbers(column) for column in frame.get_columns())
    return all(_is_arrow_numbers(column) for column in frame.columns)


def _is_polars_numbers(column: Any) -> bool:
    is_plain = _NUMBER_TYPE.fullmatch(str(column.dtype)) and not column.null_count()
    return bool(is_plain and not (column.dtype.is_float() and column.is_nan().any()))


def _is_arrow_numbers(column: Any) -> bool:
    is_plain = _NUMBER_TYPE.fullmatch(str(column.type)) and not column.null_count
    return bool(is_plain and not np.isnan(np.asarray(column)).any())


def _is_pandas_numbers(column: Any) -> bool:
    kind = column.infer_objects().dtype.kind if column.dtype == object else column.dtype.kind
    return kind in "fiub" and not column.isna().any()
