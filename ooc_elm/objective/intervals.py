"""Prediction intervals for regression, from the errors of held-out rows.

Each error is divided by its row's spread. The rows are then grouped by their prediction, since the
errors' shape changes with it, and each group keeps its own quantiles. Between groups, those are
interpolated.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.errors import OptionError
from ooc_elm.objective.spread import Spread, fit_spread

_GROUP_ROWS = 400
_MOST_GROUPS = 12
_MOST_QUANTILES = 999


@dataclass(eq=False)
class Intervals:
    """`residuals` has each group's median prediction, and then its n quantiles at i / (n + 1)."""

    residuals: np.ndarray
    spread: Spread = field(default_factory=Spread)

    @classmethod
    def fit(
        cls, rows: Block, predicted: np.ndarray, actual: np.ndarray, weights: np.ndarray
    ) -> Intervals:
        usable = np.flatnonzero((weights > 0) & np.isfinite(actual - predicted))
        if not len(usable):
            return cls(np.zeros((1, 1)))
        rows, predicted, weights = rows.take(usable), predicted[usable], weights[usable]
        errors = actual[usable] - predicted
        spread = fit_spread(rows, predicted, errors)
        errors /= spread(rows, predicted)
        n_groups = int(np.clip(len(usable) // _GROUP_ROWS, 1, _MOST_GROUPS))
        grid, table = _grid(min(len(usable) // n_groups, _MOST_QUANTILES)), []
        for group in np.array_split(np.argsort(predicted, kind="stable"), n_groups):
            group = group[np.argsort(errors[group])]
            shares = weights[group] / weights[group].sum()
            # A new row falls below the i-th of n residuals with probability i / (n + 1).
            places = (len(group) * (shares.cumsum() - shares / 2) + 0.5) / (len(group) + 1)
            table.append(np.r_[np.median(predicted[group]), np.interp(grid, places, errors[group])])
        return cls(np.array(table), spread)

    def offsets(self, cover: float) -> np.ndarray:
        """(2, n_groups): the quantiles between which lies a share `cover` of each group."""
        if isinstance(cover, bool | str) or not 0 < cover < 1:
            raise OptionError(
                f"--interval is {cover!r}. Give a share between 0 and 1, such as 0.9."
            )
        grid, tail = _grid(self.residuals.shape[1] - 1), (1 - cover) / 2
        if not len(grid) or tail < grid[0] * (1 - 1e-9):
            most = max(0, int(1000 * (1 - 2 / (len(grid) + 1)))) / 1000
            raise OptionError(
                f"This model's held-out rows support an --interval of at most {most:g}, not "
                f"{cover:g}. Ask for less, or train on more rows."
            )
        return np.transpose([np.interp([tail, 1 - tail], grid, g[1:]) for g in self.residuals])

    def around(self, rows: Block, predicted: np.ndarray, cover: float) -> np.ndarray:
        """(n_rows, 3): the prediction, and bounds on both sides of it that hold a share `cover`."""
        sizes, centres = self.spread(rows, predicted), self.residuals[:, 0]
        low, high = (sizes * np.interp(predicted, centres, side) for side in self.offsets(cover))
        return predicted[:, None] + np.column_stack([0 * low, low.clip(max=0), high.clip(min=0)])


def _grid(n_quantiles: int) -> np.ndarray:
    return np.arange(1, n_quantiles + 1) / (n_quantiles + 1)
