"""Trying settings on a bounded sample, with the same fit as the real run."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ooc_elm.data.source import BlockSource, SourceInfo
from ooc_elm.errors import DataError
from ooc_elm.members import rules
from ooc_elm.members.nodes.fitting import sum_and_choose
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.methods.registry import METHODS
from ooc_elm.members.nodes.planning import NodePlanner
from ooc_elm.members.nodes.rounding import TOLERATED_NOISE
from ooc_elm.members.nodes.selection import Choice
from ooc_elm.members.nodes.sizes import node_seconds
from ooc_elm.members.problem import Problem, Workload
from ooc_elm.objective.criterion import Criterion
from ooc_elm.passes.draws import LEFT_OUT_ROWS, Draw, HeldOut
from ooc_elm.passes.sizing import Sizing
from ooc_elm.passes.strata import Strata
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.progress import showing_progress

logger = logging.getLogger("ooc_elm")

_SHOWN = ("method", "scale", "activation", "gain", "offset", "kernel", "gamma", "degree")


@dataclass(frozen=True)
class PilotSize:
    n_rows: int
    n_hidden: int
    n_values: int

    def grown(self) -> PilotSize:
        growth = rules.PILOT_GROWTH
        return PilotSize(growth * self.n_rows, self.n_hidden, growth * self.n_values)

    def for_finals(self, opening: PilotSize, info: SourceInfo) -> PilotSize:
        """With at least the rows that the opening needed, and at least two rows a node."""
        n_rows, n_values = max(self.n_rows, opening.n_rows), max(self.n_values, opening.n_values)
        return PilotSize(n_rows, min(self.n_hidden, max(1, info.n_rows // 2)), n_values)

    def sizing(self, whole: Sizing) -> Sizing:
        """The sizes of such a pilot, which runs while the real run's samples are in memory."""
        length = max(1.0, whole.info.nnz / whole.info.n_rows)
        n_labels = whole.info.labels_in_sets / whole.info.n_rows
        n_rows = int(
            max(1, min(self.n_rows, whole.info.n_rows, self.n_values / (length + n_labels)))
        )
        held = whole.holding(whole.sample_bytes() + whole.rows_bytes(n_rows, self.n_values))
        info = replace(whole.info, n_rows=n_rows, nnz=int(n_rows * length), read_bytes=0)
        info = replace(info, labels_in_sets=int(n_rows * n_labels))
        n_held = max(LEFT_OUT_ROWS, min(n_rows // 2, whole.n_held))
        return replace(held, info=info, shareable=False, cluster=None, n_held=n_held)

    def within(self, whole: Sizing, largest: NodeSettings) -> PilotSize | None:
        """This size, halved until it fits the budget."""
        # Long rows make a small sample, and nodes that are slow to make.
        affordable = max(64, int(self.n_values / 4 / max(1, whole.info.nnz / whole.info.n_rows)))
        size = replace(self, n_hidden=min(self.n_hidden, largest.hidden, affordable))
        while size.planned_bytes(whole, largest) > whole.budget.total_bytes:
            if size.n_rows < 8 * rules.SMALLEST_PILOT_NODES:
                return None
            n_hidden = max(size.n_hidden // 2, min(size.n_hidden, rules.SMALLEST_PILOT_NODES))
            size = PilotSize(size.n_rows // 2, n_hidden, size.n_values // 2)
        return size

    def planned_bytes(self, whole: Sizing, largest: NodeSettings) -> int:
        trial = replace(
            largest, hidden=self.n_hidden, precision="int8", free=frozenset({"precision"})
        )
        return NodePlanner(self.sizing(whole)).plan(trial).planned_bytes

    def seconds(self, whole: Sizing, largest: NodeSettings) -> float:
        """Of one trial."""
        trial = replace(largest, hidden=min(self.n_hidden, largest.hidden), precision="float64")
        return node_seconds(trial, self.sizing(whole))


@dataclass(eq=False)
class Trial:
    """`settings` are those of the real run; the trial had `n_rows` rows and `n_hidden` nodes.

    `judged` says which of the real run's held-out rows it scored, if it scored those.
    """

    settings: NodeSettings
    choice: Choice
    n_rows: int
    n_hidden: int
    criterion: Criterion
    judged: np.ndarray | None

    @property
    def loss(self) -> float:
        return self.choice.evaluation.loss

    @property
    def needs_float64(self) -> bool:
        """Whether float32 would not do for these settings on the real run."""
        return self.choice.noise * rules.ROUNDING_CAUTION > TOLERATED_NOISE["float32"]


class Pilot:
    """A small problem cut from the real one, whose trials go into its log.

    It is judged on some of the real run's held-out rows, or by leave-one-out if those are few.
    """

    def __init__(self, whole: Problem, size: PilotSize) -> None:
        info, targets, seed = whole.source.info, whole.targets, whole.request.seed
        source = BlockSource(whole.draw.sample(size.n_rows, size.n_values), info.name, info.labels)
        source.info = replace(source.info, schema=info.schema)
        strata = Strata.of(source, targets.task, seed, whole.draw.strata.rare_keys)
        draw = Draw(source, seed, targets.n_outputs, hold_out=False, stream=1, strata=strata)
        sizing = size.sizing(whole.sizing)
        self._judged = _judged_rows(whole, sizing)
        if self._judged is None:
            held = draw.held
            if held.block.n_rows > rules.LEAST_JUDGED_ROWS:
                rows = strata.order(held.block, draw.rng(2))[: rules.LEAST_JUDGED_ROWS]
                held = _part_of(held, rows, strata)
        else:
            held = _part_of(whole.held, self._judged, whole.draw.strata)
            held = replace(held, scheme="validation", distinct=False)
        work = Workload(
            source, targets, replace(whole.job, budget=sizing.budget, cluster=None), whole.request
        )
        work = replace(
            work, census=whole.census, n_held=sizing.n_held, is_validated=whole.is_validated
        )
        self.problem = Problem.of(work, draw, held, centres=whole.centres, is_trial=True)
        self.failure = DataError("No setting could be trained on these rows.")
        self.n_rows, self.n_hidden = source.info.n_rows, size.n_hidden
        self._log, self._precision = whole.trials, "float32"

    def trial(
        self,
        settings: NodeSettings,
        precision: str | None = None,
        C: float | None = None,
        near_C: float | None = None,
    ) -> Trial | None:
        """The outcome with `C`, or else the best C; None if these settings cannot handle the rows.

        Without `precision` it is float32 until that proves too coarse, and from then on float64.
        """
        method = METHODS[METHODS[settings.method].on_samples or settings.method]
        # With many nodes, a trial also tells whether a part of them would have done.
        cuts = precision is None and self.n_hidden >= rules.FEWEST_NODES_ALONE
        free = {"C": C is None, "precision": precision is None, "hidden": cuts}
        small = replace(
            settings,
            method=method.name,
            hidden=method.possible_nodes(self.n_hidden, self.n_rows),
            precision=precision or self._precision,
            C=C or near_C,
            free=frozenset(name for name, is_free in free.items() if is_free),
        )
        try:
            with showing_progress(None):
                summed = sum_and_choose(small, self.problem)
        except DataError as error:
            self.failure = error
            return None
        sizes, used = (self.n_rows, small.hidden), summed.layer.precision
        trial = Trial(settings, summed.choice, *sizes, self.problem.criterion, self._judged)
        del summed
        release_memory()
        self._precision = self._precision if precision else used
        shown = {name: getattr(settings, name) for name in _SHOWN}
        self.record(shown | {"precision": used}, trial.choice)
        return trial

    def record(self, settings: dict[str, Any], choice: Choice) -> None:
        sizes = {"n_rows": self.problem.source.info.n_rows, "n_hidden": choice.n_hidden}
        line = {name: value for name, value in settings.items() if value is not None}
        self._log.append(line | sizes | {"C": choice.C, "score": choice.evaluation.value})


def _judged_rows(whole: Problem, pilot: Sizing) -> np.ndarray | None:
    """Which held-out rows a pilot is judged on. A smaller pilot's are the first of a larger's."""
    n_held, n_rows = whole.held.block.n_rows, pilot.info.n_rows
    # Rows that are left out one at a time stay in the draw, but a small pilot hardly meets them.
    is_apart = whole.held.scheme != "leave-one-out" or whole.source.info.n_rows > 10 * n_rows
    is_enough = n_held >= min(rules.LEAST_JUDGED_ROWS, pilot.held_rows())
    if not (whole.is_validated or (is_apart and is_enough)):
        return None
    return whole.draw.strata.order(whole.held.block, whole.draw.rng(2))[: pilot.held_rows()]


def _part_of(held: HeldOut, rows: np.ndarray, strata: Strata) -> HeldOut:
    counts = strata.recounted(held.block, held.counts, rows)
    return replace(held, block=held.block.take(rows), counts=counts)
