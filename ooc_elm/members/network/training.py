"""Learning until the held-out rows gain no more.

The rate falls to zero over the most steps that are allowed. Meanwhile the mean of recent weights is
checked, and the best one is kept. Once that has hardly improved for a while, the noise of the steps
hides what is left to learn, so the rate falls to zero early.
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

# The rate for batches of 1,024 rows, and the steps in which it is reached.
RATE, _WARMING_STEPS = 0.012, 40
# Weights fade by exp(-d) a pass, where d grows with the share of the error that stays unexplained.
LEAST_FADING, NOISE_FADING, _MOST_DECAY, MATRIX_DECAY = 0.15, 1.2, 2.0, 0.7
# Step s counts in the mean of the weights as s to this power.
RECENCY = 10
_SEGMENT_STEPS, _SEGMENT_SHARE, _CHECK_STEPS, _CHECK_GROWTH = (16, 256), 0.03, 50, 1.1
_PROBE_PARTS, _PROBE_ROWS = 12, 12_288
# Progress removes this share of the error, or of ten times what has been explained. Like the rate,
# it is less for the smaller batches of short files, whose passes cost little.
LEAST_GAIN = 0.01
# Learning has stalled at this many times the steps of the last progress. Clean targets have long
# plateaus and cannot overfit, so they run their whole course.
PATIENCE, _CLEAN_NOISE = 1.4, 0.1
# It takes a few passes to see what ids are worth, but targets that are mostly noise cannot wait.
_NOISES, _FEWEST_PASSES, _FEWEST_STEPS = (0.5, 0.8), (2.8, 1.4), 300
# An early fall of the rate takes as many steps as came before it, but at most so many passes.
COOLING_PASSES = 4
# It is given up if, from this share of it on, the error is so many times the best.
_COOLED_SHARE, _OVERFIT = 0.25, 1.02
# When two networks are compared, one row in so many may be wild, and counts as the next one does.
_WILD_ROWS = 2000
_DIVERGED, _MOST_RESTARTS = 4.0, 4


@dataclass(eq=False)
class Judge:
    """Held-out rows, their targets with a weight for each entry, and the loss asked for."""

    rows: Examples
    y: np.ndarray
    weights: np.ndarray
    loss: Loss
    is_regression: bool
    trust: float = 1.0

    def errors(self, scores: np.ndarray) -> np.ndarray:
        """Each row's part of the mean loss."""
        with np.errstate(all="ignore"):
            each = (self.loss.value(scores, self.y) * self.weights).sum(axis=1)
        return np.nan_to_num(each / (self.weights.sum() or 1), nan=np.inf, posinf=np.inf)

    def gain(self, before: np.ndarray, after: np.ndarray) -> float:
        """Between two `errors`. The errors of a few wild amounts jump about, and hide progress."""
        gains = before - after
        if self.is_regression and np.isfinite(gains).all():
            most = np.sort(np.abs(gains))[-1 - len(gains) // _WILD_ROWS]
            gains = gains.clip(-most, most)
        return float(gains.sum())


@dataclass(eq=False)
class Course:
    """A network in training, whole enough to be resumed. Steps count batches.

    Attributes
    ----------
    mean, best
        The arrays of the recent weights' mean, and of the best network so far.
    mean_levels, best_levels
        The mean of the levels over all steps, and what that was at the best network.
    span
        The steps from which and to which the rate falls.
    place
        The pass that is being read, and the batches of it that have been learned.
    cooling, cooled
        The steps from which and to which the rate falls to zero early, or 0.
    constant, errors, milestone
        The first network's error, and the rows' errors at the best and at the last progress.
    """

    descent: Descent
    link: Link
    levels: np.ndarray
    mean: list[np.ndarray]
    best: list[np.ndarray]
    mean_levels: np.ndarray
    best_levels: np.ndarray
    span: list[int] = field(default_factory=list)
    place: list[int] = field(default_factory=lambda: [0, 0])
    pace: float = 1.0
    constant: float = 0.0
    errors: np.ndarray = field(default_factory=lambda: np.zeros(0))
    milestone: np.ndarray = field(default_factory=lambda: np.zeros(0))
    cooling: int = 0
    cooled: int = 0
    has_overfit: bool = False
    best_step: int = 0
    progress_step: int = 0
    next_check: int = _CHECK_STEPS
    n_restarts: int = 0
    noise: float = 0.5

    @classmethod
    def of(cls, descent: Descent, link: Link, levels: np.ndarray) -> Course:
        mean, best = ([array.copy() for array in descent.arrays] for _ in range(2))
        mean[1] = mean[1][:0]  # rare tokens change too seldom to gain from a mean
        return cls(descent, link, levels, mean, best, levels, levels)

    @property
    def error(self) -> float:
        return float(self.errors.sum())

    @property
    def end(self) -> int:
        return min(self.span[1], self.cooled or self.span[1])

    @property
    def mean_arrays(self) -> list[np.ndarray]:
        return [self.mean[0], self.descent.narrow, *self.mean[2:]]

    def go_on_from_best(self, n_steps: int, pace: float) -> None:
        self.descent.restart(self.best)
        self.mix_in(1)
        now, self.cooling, self.cooled, self.has_overfit = self.descent.n_steps, 0, 0, False
        self.span, self.pace, self.place = [now, now + n_steps], pace, [self.place[0] + 1, 0]

    def mix_in(self, share: float) -> None:
        for mean, latest in zip(self.mean, self.descent.arrays, strict=True):
            if share == 1:
                mean[...] = latest[: len(mean)]
            elif len(mean):
                mean -= latest
                mean *= 1 - share
                mean += latest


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

    @property
    def _batch_scale(self) -> float:
        return (self.batch_rows / 1024) ** 0.5

    def learn(self, course: Course, n_steps: int, clock: Clock, pause: float = math.inf) -> None:
        """Go on to the end of the course, which has at most `n_steps`, or to the step `pause`."""
        descent, feed = course.descent, None
        if not course.span:
            course.span = [0, n_steps]
            course.errors = course.milestone = self._errors(course, course.best)
            course.constant = course.error
        while (now := descent.n_steps) < min(pause, course.end) and not course.has_overfit:
            if self._has_stalled(course):
                self.cool_from(course, now)
            feed = feed or Feed(self.rows, self.batch_rows, course.link, self.seed, course.place)
            started = time.monotonic()
            if clock.is_limited and self.step_seconds:
                affordable = int(clock.seconds_left() / self.step_seconds)
                course.span[1] = min(course.span[0] + n_steps, now + 1 + affordable)
            length = int(np.clip(_SEGMENT_SHARE * (now - course.span[0]), *_SEGMENT_STEPS))
            stop = min(now + length, course.end, course.next_check if self.steers else course.end)
            self._descend(course, feed, stop)
            is_due = stop == course.end or (self.steers and stop == course.next_check)
            if (is_due or not np.isfinite(descent.dense.sum())) and not self._check(course):
                feed = None
            seconds = (time.monotonic() - started) / (stop - now)
            self.step_seconds += (0.15 if self.step_seconds else 1) * (seconds - self.step_seconds)
            self.advance((stop - now) * self.batch_rows)
            self.save()

    def cool_from(self, course: Course, step: int) -> None:
        longest = max(_FEWEST_STEPS, round(COOLING_PASSES * self.steps_a_pass))
        course.cooling, course.cooled = step, step + min(step, longest)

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

    def _errors(self, course: Course, arrays: list[np.ndarray]) -> np.ndarray:
        return self.judge.errors(self.scores(course, arrays))

    def _descend(self, course: Course, feed: Feed, stop: int) -> None:
        descent, (first, last) = course.descent, course.span
        rate = RATE * self._batch_scale
        fading = (LEAST_FADING + NOISE_FADING * course.noise) / (rate * self.steps_a_pass)
        descent.rates[:] = np.exp(course.levels)
        descent.decays[:] = np.minimum(fading / np.minimum(descent.rates, 1), _MOST_DECAY)
        descent.decays[0] *= MATRIX_DECAY
        steps, length = np.arange(descent.n_steps, stop) - first, last - first
        warming = np.minimum(1, (steps + 1) / min(_WARMING_STEPS, 1 + length / 10))
        rates = rate * course.pace * warming * (1 - steps / length)
        if course.cooling:  # by a square root, as in Hägele et al. (2024)
            cooled = (first + steps - course.cooling) / max(1, course.end - course.cooling)
            rates *= 1 - np.sqrt(cooled.clip(0))
        descent.learn(feed.take(len(steps)), course.link.loss, rates, self.team)
        newest = len(steps) / stop
        course.mean_levels = (1 - newest) * course.mean_levels + newest * course.levels
        with np.errstate(all="ignore"):
            course.mix_in(1 - (steps[0] / (steps[-1] + 1)) ** (RECENCY + 1))

    def _check(self, course: Course) -> bool:
        """Keep the network if it is the best. If it has diverged, go back, and return False."""
        descent, now = course.descent, course.descent.n_steps
        is_last = now == course.end
        candidates = [course.mean_arrays] * self.steers + [descent.arrays] * is_last
        tried = [(self._errors(course, arrays), arrays) for arrays in candidates]
        errors, arrays = min(tried, key=lambda one: one[0].sum(), default=(np.full(1, np.inf), []))
        error, course.next_check = errors.sum(), int(_CHECK_GROWTH * now) + _CHECK_STEPS
        with np.errstate(all="ignore"):
            is_finite = all(np.isfinite(array.sum()) for array in descent.arrays)
        is_last_try = course.n_restarts == _MOST_RESTARTS
        # A few held-out rows may suit the constant by chance, so only overflow is ever fatal.
        if not (is_finite and (error <= _DIVERGED * course.constant or is_last_try)):
            if is_last_try and not course.error < course.constant:
                raise OverflowingRows(
                    "The network diverges at every rate. Look for extreme weights or targets."
                )
            course.n_restarts, course.progress_step = course.n_restarts + 1, now
            course.go_on_from_best(course.span[1] - course.span[0], course.pace / 2)
            course.has_overfit = is_last_try  # which ends the course with its best network
            return False
        if not self.steers or self.judge.gain(course.errors, errors) > 0:
            course.errors, course.best_step, course.best_levels = errors, now, course.mean_levels
            for best, array in zip(course.best, arrays, strict=True):
                best[...] = array
        enough = LEAST_GAIN * self._batch_scale * min(error, 10 * (course.constant - error))
        if self.judge.gain(course.milestone, errors) > enough:
            course.milestone, course.progress_step = errors, now
        is_cool = now - course.cooling > _COOLED_SHARE * (course.end - course.cooling)
        course.has_overfit = bool(course.cooling and is_cool and error > _OVERFIT * course.error)
        if self.steers and not is_last and course.constant:
            course.noise = (course.error / course.constant) ** (2 / max(1, self.judge.loss.degree))
            self._probe(course)
        return True

    def _has_stalled(self, course: Course) -> bool:
        passes = float(np.interp(course.noise, _NOISES, _FEWEST_PASSES))
        fewest = max(_FEWEST_STEPS, passes * self.steps_a_pass)
        now = course.descent.n_steps
        is_checked = course.next_check == int(_CHECK_GROWTH * now) + _CHECK_STEPS
        is_late = now > max(fewest, PATIENCE * course.progress_step) and course.noise > _CLEAN_NOISE
        return self.steers and is_checked and is_late and not course.cooling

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
        course.levels = steered(course.levels, np.array(pulls), self.judge.trust)
