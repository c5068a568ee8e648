"""The top right singular vectors of a subset [X_r, 1], as mixtures of its rows."""

from __future__ import annotations

import numpy as np

from ooc_elm.errors import DataError
from ooc_elm.hidden.projections import DrawnRows
from ooc_elm.hidden.rows import FeatureTable, Rows, count_distinct
from ooc_elm.hidden.scaling import Scaler

# Singular values below these shares of the largest are rounding. The n x n product squares them.
_DIRECT_CUTOFF = 1e-7
_PRODUCT_CUTOFF = 1e-5
DIRECT_VALUES = 1 << 18


def singular_mixing(subset: Rows, scaling: Scaler, count: int) -> np.ndarray:
    """Up to `count` rows m, such that m @ [X_r, 1] are the leading right singular vectors."""
    rows = scaling.apply(subset)
    if not np.isfinite(rows.squared_norms().sum()):
        raise DataError("The rows' values are too large to square. Use --scale maxabs.")
    features, _ = count_distinct(rows.indices)
    if len(features) >= len(rows):
        products = DrawnRows(subset).compile(scaling)(rows) + 1
        squares, left = np.linalg.eigh(products)
        mixing = _mixing(left[:, ::-1], np.sqrt(squares[::-1].clip(0)), count, _PRODUCT_CUTOFF)
        if len(mixing) == count or len(features) * len(rows) > DIRECT_VALUES:
            return mixing
    slots = FeatureTable(features).slots(rows.indices)
    dense = rows.densified(slots, len(features) + 1, np.float64)
    dense[:, -1] = 1
    left, singular, _ = np.linalg.svd(dense, full_matrices=False)
    return _mixing(left, singular, count, _DIRECT_CUTOFF)


def _mixing(left: np.ndarray, singular: np.ndarray, count: int, cutoff: float) -> np.ndarray:
    rank = min(count, int((singular > cutoff * singular[0]).sum()))
    return with_fixed_signs(left[:, :rank]).T / singular[:rank, None]


def with_fixed_signs(vectors: np.ndarray) -> np.ndarray:
    """Flip columns in place, so that the entry of largest magnitude in each is positive."""
    vectors *= np.where(vectors.max(axis=0) >= -vectors.min(axis=0), 1, -1)
    return vectors
