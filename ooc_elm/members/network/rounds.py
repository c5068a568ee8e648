"""Learning in rounds that double in length, until the held-out rows gain no more.

Each round's rate falls to zero, so each leaves a usable network. The best one is kept.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ooc_elm.hidden.rows import Rows
from ooc_elm.members.network import _network
from ooc_elm.members.network.descent import Descent
from ooc_elm.members.network.examples import Chunk, Examples, Feed, Shuffled, batches_of
from ooc_elm.members.network.links import Link
from ooc_elm.members.network.steering import steered
from ooc_elm.objective.losses import Loss
from ooc_elm.passes.gram import OverflowingRows
from ooc_elm.runtime.clock import Clock
from ooc_elm.runtime.progress import Advance
from ooc_elm.runtime.team import Team

# The rate for batches of 1,024 rows, and the share of it in later rounds and in the closing one.
RATE, LATER_RATE, CLOSING_RATE, _WARMING_SHARE = 0.02, 0.7, 0.25, 0.02
# Weights fade by exp(-d) a pass, where d grows with the share of the error that stays unexplained.
LEAST_FADING, NOISE_FADING, _MOST_DECAY, MATRIX_DECAY = 0.15, 1.2, 2.0, 0.7
_FIRST_ROUND, _SEGMENT_STEPS = (100, 400), 256
_PROBE_PARTS, _PROBE_ROWS = 12, 12_288
# A round must remove this share of the error, or of ten times what has been explained.
LEAST_GAIN, _FEWEST_ROUNDS, _FEWEST_PASSES = 0.002, 3, 2
_DIVERGED, _MOST_RESTARTS = 4.0, 4


@dataclass(eq=False)
class Judge:
    """Held-out rows, their targets with a weight for each entry, and the loss asked for."""

    rows: Examples
    y: np.ndarray
    weights: np.ndarray
    loss: Loss

    def error(self, scores: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            total = (self.loss.value(scores, self.y) * self.weights).sum()
        return float(np.nan_to_num(total / (self.weights.sum() or 1), nan=np.inf, posinf=np.inf))


@dataclass(eq=False)
class Course:
    """A network in training, whole enough to be resumed. Lengths and places count batches.

    Attributes
    ----------
    best, errors
        The arrays of the best network so far, and its error before and after each round.
    best_steps
        The steps that it took.
    place
        The pass that is being read, and the batches of it that have been learned.
    span
        The first and the last step of the round that is under way.
    """

    descent: Descent
    link: Link
    levels: np.ndarray
    best: list[np.ndarray]
    errors: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    best_steps: int = 0
    place: list[int] = field(default_factory=lambda: [0, 0])
    span: list[int] = field(default_factory=list)
    next_probe: int = 50
    n_restarts: int = 0
    noise: float = 0.5


@dataclass(eq=False)
class Trainer:
    """Learns `rows`. Without `steers`, the judge's rows are among them, and only show a failure."""

    rows: Shuffled
    judge: Judge
    steers: bool
    batch_rows: int
    seed: int
    team: Team
    advance: Advance
    save: Callable[[], None]
    step_seconds: float = 0.0

    @property
    def steps_a_pass(self) -> float:
        return max(1.0, self.rows.n_rows / self.batch_rows)

    def search(
        self, course: Course, most_steps: int, clock: Clock, n_rounds: float, may_stop: bool
    ) -> None:
        """Play rounds of `most_steps` in all, or until there have been `n_rounds`."""
        first = int(np.clip(self.steps_a_pass, *_FIRST_ROUND))
        while course.span or len(course.lengths) < n_rounds:
            lengths = course.lengths
            left = int(min(most_steps - sum(lengths), 0.9 * self._affordable(clock)))
            is_over = lengths and (left < lengths[-1] or (may_stop and self._has_settled(course)))
            if is_over and not course.span:
                break
            length = first << len(lengths)
            length = length if left >= 2 * length else max(1, left)
            self.play(course, length, LATER_RATE if len(lengths) > 1 else 1, clock)

    def play(self, course: Course, length: int, pace: float, clock: Clock) -> None:
        """One round, which is played again from the best network if it diverges."""
        descent = course.descent
        if not course.errors:
            course.errors.append(self._error(course, descent.arrays))
        while True:
            course.span = course.span or [descent.n_steps, descent.n_steps + length]
            self._descend(course, pace / 2**course.n_restarts, clock)
            steps, course.span = descent.n_steps - course.span[0], []
            error = self._error(course, descent.arrays)
            is_finite = all(np.isfinite(array.sum()) for array in descent.arrays)
            is_last_try = course.n_restarts == _MOST_RESTARTS
            # A few held-out rows may suit the constant by chance, so only overflow is fatal.
            if is_finite and (error <= _DIVERGED * course.errors[0] or is_last_try):
                break
            course.n_restarts += 1
            if is_last_try:
                raise OverflowingRows(
                    "The network diverges at every rate. Look for extreme weights or targets."
                )
            descent.restart(course.best)
        course.lengths.append(steps)
        self._keep_best(course, error)

    def scores(self, course: Course, arrays: list[np.ndarray]) -> np.ndarray:
        """Of the judge's rows, by the network that has these arrays."""
        descent, tokens = course.descent, self.judge.rows.tokens
        layers = _network.Layers(*arrays[:3], descent.depth, descent.n_wide)
        raw = np.empty((len(tokens), descent.n_outputs), np.float32)

        def score(rows: slice) -> None:
            some = Rows.of(tokens, rows.start, rows.stop)
            layers.outputs(some.indptr, some.indices, some.values, raw[rows])

        self.team.map(score, self.team.split(0, len(tokens)))
        with np.errstate(all="ignore"):
            return course.link.scores(raw.astype(np.float64))

    def _error(self, course: Course, arrays: list[np.ndarray]) -> float:
        return self.judge.error(self.scores(course, arrays))

    def _keep_best(self, course: Course, error: float) -> None:
        """The mean of two rounds' weights is often better than either, where targets are noisy."""
        arrays, least = course.descent.arrays, course.errors[-1]

        def move_best(share: float) -> None:
            for best, latest in zip(course.best, arrays, strict=True):
                best -= latest
                best *= 1 - share
                best += latest

        if self.steers and len(course.lengths) > 1:
            move_best(0.5)
            if (mixed := self._error(course, course.best)) < min(error, least):
                least, course.best_steps = mixed, sum(course.lengths)
            else:
                move_best(-1)
        if error < least or not self.steers:
            move_best(1)
            least, course.best_steps = error, sum(course.lengths)
        course.errors.append(least)
        if self.steers and course.errors[0] > 0:
            course.noise = (least / course.errors[0]) ** (2 / max(1, self.judge.loss.degree))

    def _has_settled(self, course: Course) -> bool:
        (constant, *_, before, last), lengths = [course.errors[0], *course.errors], course.lengths
        is_early = (
            len(lengths) < _FEWEST_ROUNDS or sum(lengths) < _FEWEST_PASSES * self.steps_a_pass
        )
        return not is_early and before - last <= LEAST_GAIN * min(last, 10 * (constant - last))

    def _affordable(self, clock: Clock) -> float:
        is_known = clock.is_limited and self.step_seconds
        return clock.seconds_left() / self.step_seconds if is_known else math.inf

    def _descend(self, course: Course, pace: float, clock: Clock) -> None:
        descent, link, span = course.descent, course.link, course.span
        feed = Feed(self.rows, self.batch_rows, link, self.seed, course.place)
        rate = RATE * (self.batch_rows / 1024) ** 0.5
        while (now := descent.n_steps) < span[1] and np.isfinite(descent.dense.sum()):
            fading = (LEAST_FADING + NOISE_FADING * course.noise) / (rate * self.steps_a_pass)
            descent.rates[:] = np.exp(course.levels)
            descent.decays[:] = np.minimum(fading / np.minimum(descent.rates, 1), _MOST_DECAY)
            descent.decays[0] *= MATRIX_DECAY
            span[1] = int(min(span[1], now + 1 + self._affordable(clock)))
            stop = min(span[1], now + (_SEGMENT_STEPS if now else 16))
            stop = min(stop, course.next_probe) if self.steers else stop
            steps, length = np.arange(now, stop) - span[0], span[1] - span[0]
            warming = np.minimum(1, (steps + 1) / max(8, _WARMING_SHARE * length))
            started = time.monotonic()
            rates = rate * pace * warming * (1 - steps / length)
            descent.learn(feed.take(stop - now), link.loss, rates, self.team)
            if self.steers and stop == course.next_probe:
                self._probe(course)
            newest = min(1, (stop - now) / _SEGMENT_STEPS) if self.step_seconds else 1
            seconds = (time.monotonic() - started) / (stop - now)
            self.step_seconds += newest * (seconds - self.step_seconds)
            self.advance((stop - now) * self.batch_rows)
            self.save()

    def _probe(self, course: Course) -> None:
        rows, descent = self.judge.rows, course.descent
        rng = np.random.default_rng([self.seed, descent.n_steps])
        some = rng.permutation(len(rows))[:_PROBE_ROWS]
        pulls = []
        for part in np.array_split(some, min(len(some), _PROBE_PARTS)):
            order = batches_of(part, len(part) + -len(part) % (32 * _network.N_SHARDS))
            pulls.append(
                descent.pulls(Chunk.of(rows, order, course.link), course.link.loss, self.team)
            )
        course.levels = steered(course.levels, np.array(pulls))
        course.next_probe = int(1.1 * descent.n_steps) + 50
