"""The stages in which a map is learned: on random rows, then in ever more final neighbourhoods."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import SourceInfo
from ooc_elm.members.cells.planning import CellSizes
from ooc_elm.members.member import FLOPS_A_SECOND, Problem
from ooc_elm.passes.buckets import row_bytes
from ooc_elm.passes.sizing import Sizing
from ooc_elm.runtime.progress import progress
from ooc_elm.runtime.team import Team
from ooc_elm.tuning import rules
from ooc_elm.tuning.map_learning import MapLearner, MapParameters, map_dimensions
from ooc_elm.tuning.neighbourhoods import Neighbourhoods, Reserve, neighbourhoods

# The purposes of the seeded draws.
_DIRECTIONS, _GATHERING = 10, 11


@dataclass(eq=False)
class MapCourse:
    """Each stage depends on the rows, the seed and `n_steps` alone, so the flags repeat the map.

    `problem` holds the memory of `map_bytes` already, and `room` is what is spare.
    """

    problem: Problem
    seed: int
    n_steps: int
    threads: int
    room: int

    @cached_property
    def sample(self) -> Block:
        return self.problem.draw.sample(rules.MAP_SAMPLE_ROWS, rules.MAP_SAMPLE_VALUES)

    @cached_property
    def unlearned(self) -> MapParameters:
        """The map "none", which only standardises."""
        draw = self.problem.draw
        scaling, rows = draw.statistics.scaling("standard"), self.sample.slice(0, 20_000)
        return MapParameters.initial(scaling, rows, draw.rng(_DIRECTIONS))

    @property
    def n_scaling_steps(self) -> int:
        """In each of the two stages that learn scales alone."""
        return min(rules.MOST_SCALING_STEPS, -(-self.n_steps // 4))

    def on_random_rows(self) -> MapParameters:
        free = np.flatnonzero(~Reserve(self.problem).has(self.sample))
        size = min(len(free), _batch_rows(self.problem.source.info))

        def batch(rng: np.random.Generator) -> Block:
            return self.sample.take(rng.choice(free, size, replace=False))

        with self._learner(self.n_scaling_steps) as learner:
            return learner.improved(self.unlearned, "scale", batch, self.n_scaling_steps, 0, 1.5)

    def scaled(self, start: MapParameters, near: Neighbourhoods) -> MapParameters:
        """The map "scale". Close rows want other scales than random ones do."""
        with self._learner(self.n_scaling_steps) as learner:
            return learner.improved(start, "scale", near.batch, self.n_scaling_steps, 1)

    def full(self, start: MapParameters, cell_rows: float) -> MapParameters:
        """The map "full". The neighbourhoods move with it, so a long course gathers them again."""
        n_steps = max(1, self.n_steps - 2 * self.n_scaling_steps)
        n_rounds = min(rules.MOST_MAP_ROUNDS, math.ceil(n_steps / rules.STEPS_A_MAP_ROUND))
        for number in range(n_rounds):
            steps, stage, pace = n_steps // n_rounds, 2 + number, 0.8**number
            with self.gather(start, cell_rows, stage) as near, self._learner(steps) as learner:
                start = learner.improved(start, "full", near.batch, steps, stage, pace)
        return start

    def gather(
        self, current: MapParameters, cell_rows: float, stage: int
    ) -> AbstractContextManager[Neighbourhoods]:
        problem = self.problem
        sizes = (cell_rows, _batch_rows(problem.source.info), self.room)
        rng = problem.draw.rng(_GATHERING, stage)
        return neighbourhoods(problem, current.input_map(), self.sample, *sizes, rng)

    @contextmanager
    def _learner(self, n_steps: int) -> Iterator[MapLearner]:
        with (
            Team(min(self.threads, rules.MAP_BATCHES)) as team,
            progress("Learning the map", n_steps, "steps") as advance,
            np.errstate(all="ignore"),
        ):
            yield MapLearner(self.problem.targets, self.seed, team, advance)


def _batch_rows(info: SourceInfo) -> int:
    affordable = rules.MAP_BATCH_VALUES * info.n_rows // (info.n_items + 1)
    return max(64, min(rules.MAP_BATCH_ROWS, affordable))


def default_steps(n_rows: int) -> int:
    return int(np.clip(round(rules.MAP_STEPS_A_ROOT_ROW * n_rows**0.5, -1), *rules.MAP_STEPS))


def step_seconds(sizing: Sizing, dims: int) -> float:
    """On one core."""
    pairs = min(sizing.info.n_rows, _batch_rows(sizing.info)) * rules.MAP_CENTRES
    return rules.MAP_BATCHES * (pairs * (800 + 8 * dims) + 1e8) / FLOPS_A_SECOND


def most_dimensions(sizing: Sizing) -> int:
    """From sizes alone. A column that is numeric and has its own dimension is in many rows."""
    info = sizing.info
    n_features = min(rules.MAP_FEATURES, sizing.census.distinct(info, info.nnz), info.n_features)
    return map_dimensions(n_features, n_features)


def map_bytes(sizing: Sizing, sizes: CellSizes) -> int:
    """What stays in memory while a map is learned and cells are tried."""
    info, dims = sizing.info, sizes.dims
    n_sampled, n_tried = (min(info.n_rows, n) for n in (rules.MAP_SAMPLE_ROWS, rules.TRIAL_ROWS[1]))
    sample = sizing.rows_bytes(n_sampled, rules.MAP_SAMPLE_VALUES)
    tried = min(n_tried * row_bytes(info), 16 * rules.MAP_SAMPLE_VALUES + 40 * n_tried)
    judged = min(n_tried // 5 * sizes.n_outputs, rules.TRIAL_SCORES + sizes.n_outputs)
    # A map's parameters have a dozen copies: gradients, Adam's means, and the maps of each stage.
    parameters = 12 * 8 * dims * (min(info.n_features, rules.MAP_FEATURES) + 4 * dims)
    return sample + max(4 * dims * n_sampled + 32 * n_sampled, sample) + tried + 96 * judged + parameters
