"""From a regression's blended scores to its predictions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ooc_elm.objective.amounts import Amounts
from ooc_elm.objective.intervals import Intervals
from ooc_elm.objective.losses import weighted_quantile


@dataclass(frozen=True, eq=False)
class Calibration:
    """What was fitted after the members.

    Attributes
    ----------
    factors
        With a log link, they make each target's predictions add up to its total in training.
    offsets
        They move each quantile, in widths of its row, until its level is right on held-out rows.
    constants
        By metric, the best scores of a model that sees no features.
    intervals
        One for each target.
    """

    factors: Sequence[float] = (1.0,)
    offsets: Sequence[float] = (0.0,)
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    intervals: Sequence[Intervals] = ()

    def rates(self, scores: np.ndarray, amounts: Amounts) -> np.ndarray:
        """For one unit of exposure, in the targets' own units."""
        if amounts.loss.quantiles:
            scores = amounts.loss.mean(scores + _widths(scores, amounts) * self.offsets)
        return scores * np.multiply(self.factors, amounts.scales)


def quantile_offsets(
    scores: np.ndarray, goals: np.ndarray, weights: np.ndarray, amounts: Amounts
) -> list[float]:
    """From the held-out rows. `weights` has one for each of the scores."""
    widths = _widths(scores, amounts)
    errors = (goals - scores) / np.where(widths > 0, widths, np.inf)
    levels = np.broadcast_to(amounts.loss.quantiles, amounts.n_scores)
    columns = zip(errors.T, weights.T, levels, strict=True)
    return [weighted_quantile(*column) if column[1].any() else 0.0 for column in columns]


def _widths(scores: np.ndarray, amounts: Amounts) -> np.ndarray:
    """From a row's first quantile to its last; 1 if it has only one."""
    if len(amounts.loss.quantiles) < 2:
        return np.ones((len(scores), 1))
    return np.ptp(scores, axis=1, keepdims=True)
