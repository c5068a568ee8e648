"""Arrow's rarer types as the plain ones that hold the same cells."""

from __future__ import annotations

import json
from typing import Any
from uuid import UUID

import numpy as np

from ooc_elm.data.tables.arrow import (
    Array,
    from_numpy,
    from_strings,
    is_valid,
    joined,
    pa,
    pc,
    to_numpy,
    with_nulls,
)

_PERIOD_UNITS = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "H": "h", "MIN": "m", "T": "m", "S": "s"}
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")


def plain(cells: Array, field: Any = None) -> Array:
    """One array of a plain type. `field` names an extension type that pyarrow does not know."""
    if isinstance(cells, pa.ChunkedArray):
        parts = [plain(chunk, field) for chunk in cells.chunks or [joined(cells)]]
        return joined(pa.chunked_array(parts))
    kind, about = cells.type, (field.metadata if field else None) or {}
    extension = about.get(b"ARROW:extension:name", b"").decode()
    details = about.get(b"ARROW:extension:metadata", b"")
    if isinstance(kind, pa.BaseExtensionType):
        extension, cells = kind.extension_name, cells.storage
        details = kind.__arrow_ext_serialize__() if isinstance(kind, pa.ExtensionType) else b""
    if extension == "arrow.uuid":
        texts = [str(UUID(bytes=cell)) if cell else "" for cell in cells.to_pylist()]
        return with_nulls(from_strings(texts), ~is_valid(cells))
    if extension == "pandas.period":
        return _periods(cells, json.loads(details)["freq"])
    if extension == "arrow.bool8":
        return cells.cast(pa.bool_())
    kind = cells.type
    if pa.types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(cells))
    if pa.types.is_float16(kind):
        values = to_numpy(cells, np.nan).astype(np.float32)
        return with_nulls(from_numpy(values), np.isnan(values))
    if pa.types.is_string_view(kind):
        return _copied_views(cells)
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        return pa.DictionaryArray.from_arrays(cells.indices, _copied_views(cells.dictionary))
    return cells


def _copied_views(cells: Array) -> Array:
    try:
        return cells.cast(pa.large_string())
    except pa.ArrowNotImplementedError:  # before pyarrow 18
        return pa.array(cells.to_pylist(), pa.large_string())


def _periods(ordinals: Array, frequency: str) -> Array:
    """pandas' periods as it prints them, without importing it."""
    unit, _, anchor = frequency.lstrip("0123456789").upper().partition("-")
    counts = to_numpy(ordinals)
    if unit in _PERIOD_UNITS and frequency != "ms":
        moments = counts.astype(f"M8[{_PERIOD_UNITS[unit]}]")
        moments = moments.astype("M8[m]") if unit == "H" else moments
        texts = [str(moment).replace("T", " ") for moment in moments]
    elif unit == "Q":
        texts = [f"{1970 + count // 4}Q{count % 4 + 1}" for count in counts.tolist()]
    elif unit == "W":
        starts = (7 * counts - 10 + _WEEKDAYS.index(anchor)).astype("M8[D]")
        texts = [f"{start}/{start + np.timedelta64(6, 'D')}" for start in starts]
    else:
        raise pa.ArrowNotImplementedError(f"periods of the frequency {frequency} are not known")
    return with_nulls(from_strings(texts), ~is_valid(ordinals))
