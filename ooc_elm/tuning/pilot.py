"""Trying settings on a bounded sample, with the same fit as the real run."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from typing import Any

from ooc_elm.data.source import BlockSource
from ooc_elm.errors import DataError
from ooc_elm.members.member import Problem
from ooc_elm.members.nodes.member import NodesMember
from ooc_elm.members.nodes.planning import NodePlanner
from ooc_elm.members.nodes.rounding import TOLERATED_NOISE
from ooc_elm.members.nodes.selection import Choice
from ooc_elm.methods.method import NodeSettings
from ooc_elm.methods.table import METHODS
from ooc_elm.passes.draws import LEFT_OUT_ROWS, Draw
from ooc_elm.passes.job import Job
from ooc_elm.passes.sizing import Sizing
from ooc_elm.passes.strata import Strata
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.progress import showing_progress
from ooc_elm.tuning import rules
from ooc_elm.tuning.criterion import Criterion

logger = logging.getLogger("ooc_elm")

TrialLog = list[dict[str, Any]]
_SHOWN = ("method", "scale", "activation", "gain", "offset", "kernel", "gamma", "degree")


@dataclass(frozen=True)
class PilotSize:
    n_rows: int
    n_hidden: int
    n_values: int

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
        return replace(held, info=info, shareable=False, cluster=None, n_held=LEFT_OUT_ROWS)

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


@dataclass(eq=False)
class Trial:
    """`settings` are those of the real run; the trial had fewer nodes."""

    settings: NodeSettings
    choice: Choice

    @property
    def loss(self) -> float:
        return self.choice.verdict.loss

    @property
    def needs_float64(self) -> bool:
        """Whether float32 would not do for these settings on the real run."""
        return self.choice.noise * rules.ROUNDING_CAUTION > TOLERATED_NOISE["float32"]


class Pilot:
    """A small problem cut from the real one, whose trials go into `log`.

    It is judged on some of the validation rows if there are any, and else by leave-one-out.
    """

    def __init__(
        self, whole: Problem, metric: str, seed: int, size: PilotSize, log: TrialLog
    ) -> None:
        info, targets = whole.source.info, whole.targets
        source = BlockSource(whole.draw.sample(size.n_rows, size.n_values), info.name, info.labels)
        strata = Strata.of(source, targets.task, seed, whole.draw.strata.rare_keys)
        draw = Draw(source, seed, targets.n_outputs, hold_out=False, stream=1, strata=strata)
        held = whole.held.at_most(LEFT_OUT_ROWS, draw.rng(2)) if whole.is_validated else draw.held
        self.problem = Problem(
            source,
            targets,
            Job(size.sizing(whole.sizing).budget, ledger=whole.job.ledger),
            census=whole.census,
            judging_bytes=whole.judging_bytes,
            n_held=LEFT_OUT_ROWS,
            is_validated=whole.is_validated,
            draw=draw,
            held=held,
            judge=Criterion(metric, targets, held),
            centres=whole.centres,
            is_trial=True,
        )
        self.metric, self.failure = metric, DataError("No setting could be trained on these rows.")
        self._n_hidden, self._log = size.n_hidden, log
        self._best_C: dict[object, float] = {}
        self._precision = "float32"

    def start_from(self, trial: Trial) -> None:
        """Let settings like this trial's begin their walk at its C."""
        self._best_C[_family(trial.settings)] = trial.choice.C

    def trial(
        self, settings: NodeSettings, precision: str | None = None, C: float | None = None
    ) -> Trial | None:
        """The outcome with `C`, or else the best C; None if these settings cannot handle the rows.

        Without `precision` it is float32 until that proves too coarse, and from then on float64.
        """
        method = METHODS[METHODS[settings.method].on_samples or settings.method]
        small = replace(
            settings,
            method=method.name,
            hidden=method.possible_nodes(self._n_hidden, self.problem.source.info.n_rows),
            precision=precision or self._precision,
            C=C or self._best_C.get(_family(settings)),
            free=frozenset(["C"] * (C is None) + ["precision"] * (precision is None)),
        )
        try:
            with showing_progress(None):
                fitted = NodesMember.fit(small, self.problem)
        except DataError as error:
            self.failure = error
            return None
        trial, used = Trial(settings, fitted.choice), fitted.options["precision"]
        del fitted
        release_memory()
        self._precision = self._precision if precision else used
        self.start_from(trial)
        shown = {name: getattr(settings, name) for name in _SHOWN}
        self.record(shown | {"precision": used}, trial.choice)
        return trial

    def record(self, settings: dict[str, Any], choice: Choice) -> None:
        sizes = {"n_rows": self.problem.source.info.n_rows, "n_hidden": choice.n_hidden}
        line = {name: value for name, value in settings.items() if value is not None}
        self._log.append(line | sizes | {"C": choice.C, "score": choice.verdict.value})


def _family(settings: NodeSettings) -> tuple[object, ...]:
    """Settings of one family have a similar best C."""
    return METHODS[settings.method].is_kernel, settings.activation
