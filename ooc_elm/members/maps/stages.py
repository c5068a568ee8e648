"""The stages in which a map is learned: on random rows, then in ever more final neighbourhoods."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.hidden.input_map import InputMap
from ooc_elm.members import rules
from ooc_elm.members.cells.planning import CellsPlan, plan_cells
from ooc_elm.members.cells.sizes import (
    batch_rows,
    cell_sizes,
    default_steps,
    step_seconds,
    with_tuning,
)
from ooc_elm.members.maps.learning import Batches, MapLearner, MapParameters
from ooc_elm.members.maps.neighbourhoods import Neighbourhoods, Reserve, as_batch, neighbourhoods
from ooc_elm.members.problem import Problem
from ooc_elm.options import Request
from ooc_elm.passes.strata import favouring_rare
from ooc_elm.runtime.progress import progress
from ooc_elm.runtime.team import Team

# The purposes of the seeded draws.
_DIRECTIONS, _GATHERING = 10, 11
# Enough to tell numeric features from two-valued ones, and to place the knots.
_DESCRIBED_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class MapCourse:
    """Each stage depends on the rows, the seed and `n_steps` alone, so the flags repeat the map.

    `unlearned` is the map "none", which only standardises. `problem` already holds the memory
    that learning takes, and `room` is what is spare.
    """

    problem: Problem
    sample: Block
    unlearned: MapParameters
    seed: int
    n_steps: int
    threads: int
    room: int

    @property
    def n_scaling_steps(self) -> int:
        """In each of the two stages that learn scales alone."""
        return min(rules.MOST_SCALING_STEPS, -(-self.n_steps // 4))

    def on_random_rows(self) -> MapParameters:
        n_steps, batches = self.n_scaling_steps, self._random_batches()
        with self._learner(n_steps) as learner:
            return learner.improved(self.unlearned, "scale", batches, n_steps, 0, 1.5)

    def for_one_layer(self, kind: str) -> InputMap:
        """The map for nodes whose centres lie all over the rows."""
        start, n_steps = self.on_random_rows(), max(1, self.n_steps - self.n_scaling_steps)
        with self._learner(n_steps) as learner:
            return learner.improved(start, kind, self._random_batches(), n_steps, 1).input_map()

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
        sizes = (cell_rows, batch_rows(problem.source.info), self.room)
        rng = problem.draw.rng(_GATHERING, stage)
        return neighbourhoods(problem, current.input_map(), self.sample, *sizes, rng)

    def _random_batches(self) -> Batches:
        free = np.flatnonzero(~Reserve(self.problem).has(self.sample))
        size = min(len(free), batch_rows(self.problem.source.info))
        is_rare = ~self.problem.draw.strata.is_ordinary(self.sample)[free]

        def batch(rng: np.random.Generator) -> Block:
            chosen = favouring_rare(rng.choice(len(free), size, replace=False), is_rare, rng)
            return as_batch(self.sample.take(rng.permutation(free[chosen])), self.problem, rng)

        return batch

    @contextmanager
    def _learner(self, n_steps: int) -> Iterator[MapLearner]:
        with (
            Team(min(self.threads, rules.MAP_BATCHES)) as team,
            progress("Learning the map", n_steps, "steps") as advance,
            np.errstate(all="ignore"),
        ):
            yield MapLearner(self.problem.targets, self.seed, team, advance)


def start_course(request: Request, problem: Problem) -> MapCourse:
    """Raises `BudgetError` if a map cannot be learned in the budget."""
    sizing, n_rows = problem.sizing, problem.source.info.n_rows

    def plan_for(dims: int) -> tuple[CellsPlan, int]:
        sizes = with_tuning(cell_sizes(request, sizing, dims, n_rows), request, sizing)
        plan = plan_cells(sizes, sizing, is_first_fit=True)
        problem.job.require(plan.planned_bytes, "Learning the map and fitting cells")
        return plan, sizing.sample_bytes() + sizes.tuning_bytes

    # The first check is for the sample, which then shows how many dimensions there will be.
    plan_for(1)
    draw = problem.draw
    sample = draw.sample(rules.MAP_SAMPLE_ROWS, rules.MAP_SAMPLE_VALUES)
    scaling, rng = draw.statistics.scaling_for_nodes("standard"), draw.rng(_DIRECTIONS)
    unlearned = MapParameters.initial(scaling, sample.slice(0, _DESCRIBED_ROWS), rng)
    plan, held_bytes = plan_for(unlearned.dims)
    affordable = rules.MAP_TIME_SHARE * problem.clock.affordable_seconds() * plan.threads
    timely = max(4, affordable / step_seconds(sizing, unlearned.dims))
    n_steps = request.map_steps or int(min(default_steps(draw.strata.n_rows), timely))
    effort = (request.seed, n_steps, plan.threads, plan.room)
    return MapCourse(problem.holding(held_bytes), sample, unlearned, *effort)
