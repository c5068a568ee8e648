"""Limited-memory BFGS on one panel, with a step length and an end for each of its outputs."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ooc_elm.members.linear._panels import combine, dots

_PAIRS = 3
# The pairs, the point, gradient, trial and step, and two for the curvature.
DESCENT_VECTORS = 2 * _PAIRS + 6
# The passes that measure the curvature again. It moves most in the first few.
_MEASURING_PASSES = frozenset({0, 2, 4, 6, 9, 13, 20, 30, 45, 70, 100})
_LEAST_CURVATURE = 1e-6
_MOST_FAILURES = 12
_CACHE_LINE = 64
LOSS, LEFT_OUT_LOSS, WEIGHT, CURVATURE = range(4)


def panel_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Zeros that start on a cache line, so that no row of a wide panel lies across two."""
    n_bytes = int(np.prod(shape)) * dtype.itemsize
    raw = np.zeros(n_bytes + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + n_bytes].view(dtype).reshape(shape)


@dataclass(eq=False)
class Sweep:
    """What a pass finds for a panel.

    `sums[0]` is the gradient. A measuring pass adds the sums of each feature's values and of
    their squares, with each row weighted by its loss's curvature. `totals` has the rows
    `LOSS`, `LEFT_OUT_LOSS`, `WEIGHT` and `CURVATURE`.
    """

    sums: np.ndarray
    totals: np.ndarray

    @classmethod
    def blank(cls, point: np.ndarray, is_measuring: bool) -> Sweep:
        sums = panel_zeros((3 if is_measuring else 1, *point.shape), point.dtype)
        return cls(sums, np.zeros((4, point.shape[1])))

    def add(self, other: Sweep) -> None:
        self.sums += other.sums
        self.totals += other.totals


class Prior(Protocol):
    """A quadratic that is added to the loss of the rows."""

    def add_to(self, sweep: Sweep, point: np.ndarray, first_column: int) -> None: ...


@dataclass(frozen=True)
class Stopping:
    """An output ends when a step promises less than `tolerance` of its objective.

    With `patience`, it also ends after that many passes in which the rows left out gain nothing.
    """

    passes: int
    tolerance: float
    patience: int | None = None


class Curvature:
    """The Hessian's diagonal for features centred on their means.

    Without the centring, the direction that all-positive features share with the intercept would
    be far stiffer than any other, and double the passes.
    """

    def __init__(self, sweep: Sweep) -> None:
        sums, squares = sweep.sums[1, :-1], sweep.sums[2, :-1]
        self._total = np.maximum(
            sweep.totals[CURVATURE], _LEAST_CURVATURE * sweep.totals[WEIGHT] + 1e-30
        )
        self._means = np.empty_like(sums)
        combine(self._means, 1 / self._total, sums, np.zeros_like(self._total), sums)
        # What is left of a constant feature is rounding, which must not pass for flatness.
        sums *= self._means
        squares *= 1 + 100 * np.finfo(squares.dtype).eps
        squares -= sums
        np.abs(squares, out=squares)
        squares += np.finfo(squares.dtype).tiny ** 0.5
        self._inverse = 1 / squares

    def divide(self, vector: np.ndarray) -> None:
        weights, intercept = vector[:-1], vector[-1].astype(np.float64)
        combine(weights, np.ones_like(intercept), weights, -intercept, self._means)
        weights *= self._inverse
        vector[-1] = intercept / self._total - dots(self._means, weights)


class Descent:
    """Minimises the loss plus the prior. It asks for one sweep at `trial` at a time."""

    def __init__(
        self,
        start: np.ndarray,
        n_outputs: int,
        first_column: int,
        prior: Prior,
        is_quadratic: bool,
        stopping: Stopping,
    ) -> None:
        self.point, self.first_column, self.passes = start, first_column, 0
        self.trial = panel_zeros(start.shape, start.dtype)
        self.trial[:] = start
        width = start.shape[1]
        self.curvatures, self._prior = np.ones(width), prior
        self._is_quadratic, self._stopping = is_quadratic, stopping
        self._ones, self._moving = np.ones(width), np.arange(width) < n_outputs
        self._pairs: deque[tuple[np.ndarray, np.ndarray, np.ndarray]] = deque()
        self._gradient, self._step = np.empty_like(start), np.empty_like(start)
        self._value, self._reach = np.zeros(width), np.ones(width)
        self._failures = np.zeros(width, int)
        self._best_held, self._best_pass = np.full(width, np.inf), np.zeros(width, int)

    @property
    def is_measuring(self) -> bool:
        return self.passes == 0 if self._is_quadratic else self.passes in _MEASURING_PASSES

    @property
    def has_converged(self) -> bool:
        return not self._moving.any()

    @property
    def is_done(self) -> bool:
        return self.has_converged or self.passes >= self._stopping.passes

    def absorb(self, sweep: Sweep) -> None:
        """Take the sweep at `trial`, and move `trial` on. `FloatingPointError` on overflow."""
        self._prior.add_to(sweep, self.trial, self.first_column)
        value, gradient = sweep.totals[LOSS], sweep.sums[0]
        if not np.isfinite(value + dots(gradient, gradient)).all():
            raise FloatingPointError
        if self.is_measuring:
            if not np.isfinite(sweep.sums[2].max()):
                raise FloatingPointError
            self._curvature = Curvature(sweep)
        if self.passes:
            self._move(value, gradient)
        else:
            self._value, self._gradient[:] = value, gradient
        self._watch(sweep.totals[LEFT_OUT_LOSS])
        self.curvatures = _ratio(sweep.totals[CURVATURE], sweep.totals[WEIGHT])
        self.passes += 1
        self._propose()

    def _move(self, value: np.ndarray, gradient: np.ndarray) -> None:
        """Go to the trial where it is better. A failed one still teaches the curvature."""
        ones, step = self._ones, self._step
        if len(self._pairs) == _PAIRS:
            self._step, change, _ = self._pairs.popleft()
        else:
            self._step, change = np.empty_like(step), np.empty_like(step)
        combine(change, ones, gradient, -ones, self._gradient)
        inverse = _ratio(ones, dots(step, change))
        self._pairs.append((step, change, inverse))
        if self._is_quadratic:
            # The gradient is linear along the step, so the best length costs no pass.
            length = -self._slope * inverse
            self._value = self._value + length * self._slope / 2
        else:
            better = value < self._value
            shorter = _ratio(-self._slope / 2, value - self._value - self._slope).clip(0.05, 0.5)
            self._reach = np.where(better, np.minimum(1, 4 * self._reach), self._reach * shorter)
            self._failures = np.where(better, 0, self._failures + 1)
            length, self._value = better * 1.0, np.minimum(value, self._value)
        combine(self.point, ones, self.point, length, step)
        combine(self._gradient, ones, self._gradient, length, change)

    def _watch(self, held_loss: np.ndarray) -> None:
        if self._stopping.patience:
            gained = held_loss < self._best_held * (1 - self._stopping.tolerance)
            self._best_held[gained], self._best_pass[gained] = held_loss[gained], self.passes
            self._moving &= self.passes - self._best_pass < self._stopping.patience

    def _propose(self) -> None:
        ones, step = self._ones, self._direction()
        promise = dots(step, self._gradient)
        tolerance = max(self._stopping.tolerance, float(np.finfo(step.dtype).eps) / 100)
        self._moving &= (promise > tolerance * self._value) & (self._failures < _MOST_FAILURES)
        length = -self._reach * self._moving
        self._slope = length * promise
        combine(step, length, step, 0 * ones, step)
        combine(self.trial, ones, self.point, ones, step)

    def _direction(self) -> np.ndarray:
        """The gradient divided by the estimated Hessian, by the two-loop recursion."""
        ones, out, amounts = self._ones, self._step, []
        out[:] = self._gradient
        for step, change, inverse in reversed(self._pairs):
            amounts.append(inverse * dots(step, out))
            combine(out, ones, out, -amounts[-1], change)
        self._curvature.divide(out)
        scale = self._scale()
        for step, change, inverse in self._pairs:
            combine(out, scale, out, amounts.pop() - scale * inverse * dots(change, out), step)
            scale = ones
        return out

    def _scale(self) -> np.ndarray:
        """How much flatter than its diagonal the Hessian was along the last step."""
        if self._is_quadratic or not self._pairs:
            return self._ones
        _, change, inverse = self._pairs[-1]
        self.trial[:] = change
        self._curvature.divide(self.trial)
        scale = _ratio(self._ones, inverse * dots(change, self.trial))
        return np.where(scale > 0, scale, 1)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    # An output that has ended takes no step, and gives 0 / 0.
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 1e-290)
