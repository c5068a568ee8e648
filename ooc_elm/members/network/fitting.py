"""From shuffled rows to a frozen network, and its scores of the held-out rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ooc_elm.hidden.rows import FeatureTable
from ooc_elm.members.network.descent import first_descent
from ooc_elm.members.network.examples import Shuffled
from ooc_elm.members.network.links import Link, links_to_try
from ooc_elm.members.network.member import NetworkLayer
from ooc_elm.members.network.preparing import Tokens, examples_of
from ooc_elm.members.network.sizes import NetworkSizes
from ooc_elm.members.network.steering import Groups
from ooc_elm.members.network.training import Course, Judge, Trainer
from ooc_elm.members.problem import Problem
from ooc_elm.runtime.clock import Clock
from ooc_elm.runtime.progress import Advance
from ooc_elm.runtime.records import array_bytes
from ooc_elm.runtime.team import Team

# No fit goes without more than this share of the rows. Small data therefore takes several.
_FOLD_SHARE = 0.25
# Each link gets so many steps, but at most this share of all.
RACE_STEPS, _RACE_SHARE = 800, 0.15
# The latest rows are one period, which may suit a choice by chance. Growth and seasons mostly
# multiply, so the plain link must win by this factor there, and the groups' pulls count for less.
_FORECAST_DOUBT, _FORECAST_TRUST = 1.3, 0.4
# With fewer seconds of a typical core, a race would say little and cost much.
_RACE_SECONDS = 3
# A network that gained to its end learns the held-out rows too, if they are this share of all: for
# a pass, or for at most this share of the steps so far, and at this share of the rate.
WORTH_CLOSING, CLOSING_SHARE, CLOSING_PACE = 0.015, 0.3, 0.15
# Any other would only overfit, and is learned again with those rows, if they are this share.
_NEAR_END, _WORTH_REPEATING = 0.8, 0.05
_LEARNED_ROWS, _SAMPLED_TARGETS, _DOUBTFUL = 20, 1 << 18, 0.5


@dataclass(eq=False)
class Lesson:
    """What the held-out rows showed, so that a fit of all rows needs no held-out ones."""

    link: int
    names: np.ndarray
    levels: np.ndarray
    noise: float
    passes: float
    most_passes: float
    cooling_passes: float


@dataclass(eq=False)
class Fitting:
    """`rest` has all rows that are not held out."""

    problem: Problem
    sizes: NetworkSizes
    tokens: Tokens
    rest: Shuffled
    team: Team
    advance: Advance

    def __post_init__(self) -> None:
        problem, held = self.problem, self.problem.held
        self.held = examples_of(held.block, self.tokens.vocabulary, problem.targets)
        self.is_among = held.scheme != "validation"
        self.is_forecast = held.split == "last"
        self.groups = Groups.of(self.tokens, problem.source.info, self.is_forecast)
        self.step_seconds = 0.0
        self.course: Course | None = problem.checkpoints.stage("network course", lambda: None)
        everything = self._with_held(np.arange(len(self.held)))
        n_outputs = problem.targets.n_outputs
        sample = next(everything.windows(problem.draw.rng(8)))
        some = problem.draw.rng(9).permutation(len(sample))[: _SAMPLED_TARGETS // n_outputs + 100]
        self.mean_weight = self.rest.mean_weight = float(sample.weights.mean())
        y, weights = sample.dense(some, n_outputs)
        self.links = links_to_try(problem.targets, y, weights, self.rest.largest)

    def run(self, lesson: Lesson | None, clock: Clock) -> tuple[NetworkLayer, np.ndarray, Lesson]:
        numbers, n_rows = np.arange(len(self.held)), self.problem.draw.strata.n_rows
        n_folds = math.ceil(len(numbers) / (_FOLD_SHARE * n_rows)) if self.is_among else 1
        n_folds = min(n_folds, len(numbers))
        if lesson is None and n_folds == 1:
            return self._search_and_close(clock)
        scores = np.zeros((len(numbers), self.problem.targets.n_outputs))
        for fold in range(0 if lesson else n_folds):
            own = numbers % n_folds == fold
            share = clock.share(1 / (n_folds + 1 - fold))
            fit = partial(self._fold, numbers[own], numbers[~own], share, lesson)
            scores[own], lesson = self.problem.checkpoints.stage(f"network fold {fold}", fit)
        assert lesson
        course, trainer = self._repeated(lesson, clock)
        if n_folds == 1:
            scores = trainer.scores(course, course.best)
        return self._frozen(course), scores, lesson

    def _repeated(self, lesson: Lesson, clock: Clock) -> tuple[Course, Trainer]:
        """The course that was judged, on all rows, so that its held-out scores still hold."""
        numbers = np.arange(len(self.held))
        trainer = self._trainer(self._with_held(numbers), numbers, steers=False)
        course = self._staged(partial(self._taught, lesson))
        most, best = (round(n * trainer.steps_a_pass) for n in (lesson.most_passes, lesson.passes))
        trainer.cool_from(course, round(lesson.cooling_passes * trainer.steps_a_pass))
        if self.problem.targets.loss.quantiles and self.is_among and best > 1:
            # Weights at a high rate have a bias of their own, which no other fit's scores show.
            course.cooling, course.cooled = best // 2, best
        start = None
        while start != course.span[:1]:  # which moves when the course diverges and starts again
            start = course.span[:1] or [0]
            trainer.learn(course, max(1, most), clock, start[0] + max(1, best))
        if course.descent.n_steps < course.end:
            course.best = course.mean_arrays
        return course, trainer

    def _search_and_close(self, clock: Clock) -> tuple[NetworkLayer, np.ndarray, Lesson]:
        numbers, targets = np.arange(len(self.held)), self.problem.targets
        held_share = self.is_among * len(numbers) / max(1, self.rest.n_rows)

        def search() -> tuple[np.ndarray, Lesson, int | None]:
            """With the steps of the closing pass, or None to learn again."""
            scores, lesson = self._search(self.rest, numbers, clock, None)
            course = self.course
            assert course
            # Quantiles and doubtful classes are calibrated on these scores, so they must stand.
            is_doubtful = lesson.noise > _DOUBTFUL and not targets.is_regression
            must_stand = is_doubtful or targets.loss.quantiles
            closes = course.best_step >= _NEAR_END * course.end and not must_stand
            has_time = clock.seconds_left() > 1.5 * course.best_step * self.step_seconds
            if held_share >= _WORTH_REPEATING and has_time and not closes:
                self.keep(None)
                return scores, lesson, None
            a_pass = (1 + held_share) * self.rest.n_rows / self.sizes.batch_rows
            steps = int(min(max(1, a_pass), CLOSING_SHARE * course.best_step))
            has_time = clock.seconds_left() > steps * self.step_seconds
            steps *= closes and has_time and held_share >= WORTH_CLOSING
            course.go_on_from_best(steps, CLOSING_PACE * course.pace)
            return scores, lesson, steps

        scores, lesson, steps = self.problem.checkpoints.stage("network search", search)
        if steps is None:
            return self._frozen(self._repeated(lesson, clock)[0]), scores, lesson
        assert self.course
        trainer = self._trainer(self._with_held(numbers), numbers, steers=False)
        trainer.learn(self.course, steps, clock)
        return self._frozen(self.course), scores, lesson

    def _fold(
        self, judged: np.ndarray, learned: np.ndarray, clock: Clock, former: Lesson | None
    ) -> tuple[np.ndarray, Lesson]:
        scores, lesson = self._search(self._with_held(learned), judged, clock, former)
        self.keep(None)
        if former:
            passes, levels = former.passes + lesson.passes, former.levels + lesson.levels
            cooling = max(former.cooling_passes, lesson.cooling_passes)
            lesson = replace(lesson, passes=passes / 2, levels=levels / 2, cooling_passes=cooling)
        return scores, lesson

    def _search(
        self, rows: Shuffled, judged: np.ndarray, clock: Clock, former: Lesson | None
    ) -> tuple[np.ndarray, Lesson]:
        trainer, checkpoints = self._trainer(rows, judged, steers=True), self.problem.checkpoints
        n_rows, held = self.problem.draw.strata.n_rows, trainer.judge.rows.tokens
        levels = self.groups.first_levels(self.tokens, n_rows, held)
        most, aside = max(1, round(self.sizes.passes * trainer.steps_a_pass)), []

        def course_of(link: int) -> Course:
            return self._staged(partial(self._course, self.links[link], levels))

        def first_trial() -> tuple[float, int]:
            course = course_of(0)
            trainer.learn(course, most, clock, 1)  # which tells how many steps the time allows
            trainer.learn(course, most, clock, course.descent.n_steps + 1)
            trainer.learn(course, most, clock, min(RACE_STEPS, _RACE_SHARE * course.span[1]))
            if 2 * array_bytes(course) <= self.sizes.token_bytes:
                aside.append(course)
            self.keep(None)
            return course.error, course.descent.n_steps

        def race() -> int:
            error, steps = checkpoints.stage("network first link", first_trial)
            trainer.learn(course_of(1), most, clock, steps)
            if course_of(1).error < error * (_FORECAST_DOUBT if self.is_forecast else 1):
                return 1
            self.keep(aside[0] if aside else None)
            return 0

        link = former.link if former else 0
        if len(self.links) > 1 and not former and clock.allows(_RACE_SECONDS):
            link = checkpoints.stage("network link", race)
            aside.clear()
        trainer.learn(course := course_of(link), most, clock)
        self.step_seconds, a_pass = trainer.step_seconds, trainer.steps_a_pass
        most_passes = _shortest_passes(min(most, course.span[1]), a_pass)
        passes = (course.best_step / a_pass, most_passes, course.cooling / a_pass)
        lesson = Lesson(link, self.groups.names, course.best_levels, course.noise, *passes)
        return trainer.scores(course, course.best), lesson

    def keep(self, course: Course | None) -> None:
        self.course = course
        self.problem.checkpoints.replace("network course", course)

    def _staged(self, make: Callable[[], Course]) -> Course:
        """The course that is under way, in this run or in the one that it resumes."""
        self.keep(course := self.course or make())
        return course

    def _taught(self, lesson: Lesson) -> Course:
        link = self.links[min(lesson.link, len(self.links) - 1)]
        course = self._course(link, self.groups.levels_from(lesson.names, lesson.levels))
        course.noise = lesson.noise
        return course

    def _course(self, link: Link, levels: np.ndarray) -> Course:
        rng = self.problem.draw.rng(10)
        descent = first_descent(
            self.tokens, self.sizes, self.groups.members, levels, link.start, rng
        )
        return Course.of(descent, link, levels)

    def _trainer(self, rows: Shuffled, judged: np.ndarray, steers: bool) -> Trainer:
        problem, held = self.problem, self.held.take(judged)
        counts = np.broadcast_to(problem.held.counts, len(self.held))[judged]
        held.weights = held.weights * counts / self.mean_weight
        y, weights = held.dense(np.arange(len(held)), problem.targets.n_outputs)
        loss, trust = problem.blending.targets.loss, _FORECAST_TRUST if self.is_forecast else 1
        judge = Judge(held, y, weights, loss, problem.targets.is_regression, trust)
        seed, save = int(problem.draw.rng(11).integers(2**63)), problem.checkpoints.save_if_due
        how = (self.sizes.batch_rows, seed, self.team, self.advance, save, self.step_seconds)
        return Trainer(rows, judge, steers, *how)

    def _with_held(self, numbers: np.ndarray) -> Shuffled:
        rows = replace(self.rest, runs=list(self.rest.runs))
        if self.is_among:
            rng, n_runs = (
                self.problem.draw.rng(12),
                self.held.tokens.indptr[-1] // self.sizes.run_values,
            )
            for part in np.array_split(numbers[self.held.weights[numbers] > 0], 1 + n_runs):
                rows.add_run(self.held, part, rng)
        return rows

    def _frozen(self, course: Course) -> NetworkLayer:
        descent, (wide, narrow, dense, _) = course.descent, course.best
        layer = NetworkLayer(
            self.tokens.vocabulary,
            wide[: descent.n_wide],
            narrow,
            dense,
            descent.depth,
            course.link,
        )
        self._fill_unlearned(layer)
        return layer

    def _fill_unlearned(self, layer: NetworkLayer) -> None:
        """A value that training lacked counts as the mean of its column's values."""
        info, vocabulary, counts = self.problem.source.info, layer.vocabulary, self.tokens.counts
        n_knots, n_wide = len(vocabulary.knots), len(layer.wide)
        keys = vocabulary.keys[: n_wide - n_knots] - info.index_base
        table = FeatureTable(keys)
        categories = {s.column: s.features for s in info.columns if s.role == "category"}
        for span in info.columns:
            if span.role in ("other", "missing") and (values := categories.get(span.column)):
                slot = table.slots(np.array([span.features.start]))[0]
                own = np.flatnonzero((keys >= values.start) & (keys < values.stop))
                if slot >= 0 and counts[slot] < _LEARNED_ROWS and len(own):
                    mean = counts[own] @ layer.wide[n_knots + own] / counts[own].sum()
                    layer.wide[n_knots + slot] += (1 - counts[slot] / _LEARNED_ROWS) * mean


def _shortest_passes(n_steps: int, steps_a_pass: float) -> float:
    """The `--passes` with the fewest digits that gives these steps."""
    spellings = (float(f"{n_steps / steps_a_pass:.{digits}g}") for digits in range(2, 18))
    return next(passes for passes in spellings if round(passes * steps_a_pass) == n_steps)
