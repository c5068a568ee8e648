"""From a regression's blended scores to its predictions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ooc_elm.objective.amounts import Amounts
from ooc_elm.objective.intervals import Intervals
from ooc_elm.objective.losses import weighted_quantile

# In median errors. Without it, rows whose quantiles nearly touch would decide the offsets.
_PADDING = 2


@dataclass(frozen=True, eq=False)
class Calibration:
    """What was fitted after the members.

    Attributes
    ----------
    factors
        With a log link, they make each target's predictions add up to its total in training.
    offsets, padding
        They move each quantile, in widths of its row, until its level is right on held-out rows.
        A row's width is the padding plus, of several quantiles, the last less the first.
    constants
        By metric, the best scores of a model that sees no features.
    intervals
        One for each target.
    """

    factors: Sequence[float] = (1.0,)
    offsets: Sequence[float] = (0.0,)
    padding: float = 1.0
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    intervals: Sequence[Intervals] = ()

    def rates(self, scores: np.ndarray, amounts: Amounts) -> np.ndarray:
        """For one unit of exposure, in the targets' own units."""
        if amounts.loss.quantiles:
            scores = amounts.loss.mean(
                scores + np.multiply(self._widths(scores, amounts), self.offsets)
            )
        return scores * np.multiply(self.factors, amounts.scales)

    def for_quantiles(
        self, scores: np.ndarray, goals: np.ndarray, weights: np.ndarray, amounts: Amounts
    ) -> Calibration:
        """From the held-out rows. `weights` has one for each of the scores."""
        errors = goals - scores
        usual = np.median(np.abs(errors)) or np.abs(errors).mean() or 1
        padded = replace(self, padding=_PADDING * float(usual))
        errors /= padded._widths(scores, amounts)
        levels = np.broadcast_to(amounts.loss.quantiles, amounts.n_scores)
        columns = zip(errors.T, weights.T, levels, strict=True)
        return replace(
            padded, offsets=[weighted_quantile(*c) if c[1].any() else 0 for c in columns]
        )

    def _widths(self, scores: np.ndarray, amounts: Amounts) -> np.ndarray | float:
        has_several = len(amounts.loss.quantiles) > 1
        return self.padding + (np.ptp(scores, axis=1, keepdims=True) if has_several else 0)
