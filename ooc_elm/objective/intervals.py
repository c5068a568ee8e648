"""Prediction intervals for regression, from the residuals of held-out rows.

Errors often grow with the prediction, so the rows are grouped by it, and each group keeps the
quantiles of its own residuals. Between groups, the quantiles are interpolated.
"""

from __future__ import annotations

import numpy as np

from ooc_elm.errors import ModelError, OptionError

_GROUP_ROWS = 400
_MOST_GROUPS = 12
_MOST_QUANTILES = 999


def fit_residuals(predicted: np.ndarray, actual: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(n_groups, 1 + n): each group's median prediction, then its quantiles at i / (n + 1)."""
    usable = np.flatnonzero((weights > 0) & np.isfinite(predicted))
    if not len(usable):
        return np.zeros((1, 1))
    n_groups = int(np.clip(len(usable) // _GROUP_ROWS, 1, _MOST_GROUPS))
    n_quantiles = min(len(usable) // n_groups, _MOST_QUANTILES)
    order = usable[np.argsort(predicted[usable], kind="stable")]
    table = []
    for rows in np.array_split(order, n_groups):
        rows = rows[np.argsort(actual[rows] - predicted[rows])]
        shares = weights[rows] / weights[rows].sum()
        # A new row falls below the i-th of n residuals with probability i / (n + 1).
        places = (len(rows) * (shares.cumsum() - shares / 2) + 0.5) / (len(rows) + 1)
        quantiles = np.interp(_grid(n_quantiles), places, actual[rows] - predicted[rows])
        table.append(np.r_[np.median(predicted[rows]), quantiles])
    return np.array(table)


def with_bounds(residuals: np.ndarray | None, predicted: np.ndarray, cover: float) -> np.ndarray:
    """(n_rows, 3): the prediction, and bounds that hold a share `cover` of the true values."""
    if isinstance(cover, bool | str) or not 0 < cover < 1:
        raise OptionError(f"--interval is {cover!r}. Give a share between 0 and 1, such as 0.9.")
    if residuals is None:
        raise ModelError("This model keeps no held-out residuals for --interval. Train it again.")
    grid, tail = _grid(residuals.shape[1] - 1), (1 - cover) / 2
    if not len(grid) or tail < grid[0] * (1 - 1e-9):
        most = max(0, int(1000 * (1 - 2 / (len(grid) + 1)))) / 1000
        raise OptionError(
            f"This model's held-out rows support an --interval of at most {most:g}, not {cover:g}. "
            "Ask for less, or train on more rows."
        )
    offsets = np.array([np.interp([tail, 1 - tail], grid, group[1:]) for group in residuals])
    bounds = [predicted + np.interp(predicted, residuals[:, 0], side) for side in offsets.T]
    return np.column_stack([predicted, *bounds])


def _grid(n_quantiles: int) -> np.ndarray:
    return np.arange(1, n_quantiles + 1) / (n_quantiles + 1)
