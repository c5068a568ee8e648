"""Refusing NumPy's masked values, since `np.asarray` would reveal whatever lies under the mask."""

from __future__ import annotations

from typing import Any

import numpy as np

from ooc_elm.errors import DataError

_REMEDIES = {
    "X": "Fill them in, for example with X.filled(0).",
    "y": "Drop those rows: keep = ~np.ma.getmaskarray(y), then use X[keep] and y[keep].",
    "weights": "Give those rows a weight, for example 0 with weights.filled(0).",
}


def require_unmasked(**arrays: Any) -> None:
    """Check `X`, `y` or `weights`; each may also be a list of the rows of a masked array."""
    for name, array in arrays.items():
        if (row := _first_masked_row(array)) is not None:
            raise DataError(f"{name} has masked values, the first in row {row}. {_REMEDIES[name]}")


def _first_masked_row(array: Any) -> int | None:
    if isinstance(array, list | tuple):
        return next((row for row, item in enumerate(array) if _is_masked(item)), None)
    if not _is_masked(array):
        return None
    mask = np.atleast_1d(array.mask)
    return int(mask.reshape(len(mask), -1).any(axis=1).argmax())


def _is_masked(item: Any) -> bool:
    return isinstance(item, np.ma.MaskedArray) and bool(np.ma.is_masked(item))
