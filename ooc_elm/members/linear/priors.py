"""What holds the weights in place: the penalty, and for an update the rows learned before."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ooc_elm.members.linear._panels import combine, dots
from ooc_elm.members.linear.descent import CURVATURE, LOSS, WEIGHT, Sweep


@dataclass(frozen=True)
class Penalty:
    """|weights|^2 / (2 C), without the intercept."""

    C: float

    def add_to(self, sweep: Sweep, point: np.ndarray, first_column: int) -> None:
        weights, gradient, ones = point[:-1], sweep.sums[0, :-1], np.ones(point.shape[1])
        sweep.totals[LOSS] += dots(weights, weights) / (2 * self.C)
        combine(gradient, ones, gradient, ones / self.C, weights)
        sweep.sums[2:, :-1] += 1 / self.C


@dataclass(eq=False)
class Moments:
    """All that a model remembers of its rows, in two numbers a feature and one an output.

    Attributes
    ----------
    weight
        The rows' total.
    sums, squares
        The weighted totals of each feature's scaled values and of their squares.
    curvatures
        The mean second derivative of each output's loss; for the hinge, the share of the rows
        that still count.
    """

    weight: float
    sums: np.ndarray
    squares: np.ndarray
    curvatures: np.ndarray


class Anchor:
    """The penalty and the loss of the old rows, as a quadratic round the weights they gave.

    It treats the features as uncorrelated about their means, which is all that is approximate
    under the squared loss.
    """

    def __init__(self, weights: np.ndarray, moments: Moments, C: float) -> None:
        self._weights, self._moments, self._penalty = weights, moments, Penalty(C)
        self._means = moments.sums / (moments.weight or 1)
        self._spreads = np.maximum(moments.squares - moments.sums * self._means, 0)

    def add_to(self, sweep: Sweep, point: np.ndarray, first_column: int) -> None:
        moments, dtype, width = self._moments, point.dtype, point.shape[1]
        curvatures, moved = np.zeros(width), point.copy()
        own = slice(first_column, first_column + width)
        n_own = len(moments.curvatures[own])
        curvatures[:n_own] = moments.curvatures[own]
        moved[:, :n_own] -= self._weights[:, own]
        self._penalty.add_to(sweep, moved, first_column)
        shift = self._means.astype(dtype) @ moved[:-1] + moved[-1]
        pull = moments.weight * curvatures * shift
        gradient, ones = sweep.sums[0, :-1], np.ones(width)
        work = moved[:-1] * self._spreads.astype(dtype)[:, None]
        sweep.totals[LOSS] += (curvatures * dots(work, moved[:-1]) + pull * shift) / 2
        combine(gradient, ones, gradient, curvatures, work)
        gradient += np.outer(self._means.astype(dtype), pull.astype(dtype), out=work)
        sweep.sums[0, -1] += pull
        sweep.totals[WEIGHT] += moments.weight
        sweep.totals[CURVATURE] += moments.weight * curvatures
        for total, old in zip(sweep.sums[1:], (moments.sums, moments.squares), strict=False):
            total[:-1] += np.outer(old.astype(dtype), curvatures.astype(dtype), out=work)
