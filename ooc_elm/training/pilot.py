"""Trying settings on a bounded sample, with the machinery of the real run."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import BlockSource, SourceInfo
from ooc_elm.errors import DataError
from ooc_elm.passes.gram import GramTask, accumulate
from ooc_elm.passes.job import Job
from ooc_elm.passes.targets import Targets
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.progress import showing_progress
from ooc_elm.runtime.team import Team
from ooc_elm.training.budgeting import Sizing
from ooc_elm.training.criterion import Criterion
from ooc_elm.training.draws import SAMPLE_VALUES, Draw
from ooc_elm.training.nodes import NodeMaker
from ooc_elm.training.options import KERNEL_METHODS, Options
from ooc_elm.training.rounding import TOLERATED_FLOAT32_ERROR, TOLERATED_NOISE, in_precision
from ooc_elm.training.selection import Choice, Selection

_SMALLEST_HIDDEN = 16
# The real run has more rows and nodes than a pilot, so rounding troubles it more.
CAUTION = 4


@dataclass(frozen=True)
class PilotSize:
    n_rows: int
    n_hidden: int
    n_values: int = SAMPLE_VALUES

    def sizing(self, whole: Sizing) -> Sizing:
        """The sizes of such a pilot, which runs while the real run's samples are in memory."""
        info: SourceInfo = whole.info
        length = max(1.0, info.nnz / info.n_rows)
        n_rows = int(max(1, min(self.n_rows, info.n_rows, self.n_values / length)))
        held_bytes = whole.sample_bytes() + whole.rows_bytes(n_rows, self.n_values)
        info = replace(info, n_rows=n_rows, nnz=int(n_rows * length), read_bytes=0)
        return Sizing(info, whole.n_outputs, whole.holding(held_bytes).budget, census=whole.census)

    def within(self, whole: Sizing, options: Options) -> PilotSize | None:
        """This size, halved until it fits the budget."""
        # Long rows make a small sample, and nodes that are slow to make.
        affordable = max(64, int(self.n_values / 4 / max(1, whole.info.nnz / whole.info.n_rows)))
        size = replace(self, n_hidden=min(self.n_hidden, options.hidden or affordable, affordable))
        while size.planned_bytes(whole, options) > whole.budget.total_bytes:
            if size.n_rows < 8 * _SMALLEST_HIDDEN:
                return None
            n_hidden = max(size.n_hidden // 2, min(size.n_hidden, _SMALLEST_HIDDEN))
            size = PilotSize(size.n_rows // 2, n_hidden, size.n_values // 2)
        return size

    def planned_bytes(self, whole: Sizing, options: Options) -> int:
        trial = replace(options, hidden=self.n_hidden, precision=None)
        return self.sizing(whole).plan(trial).planned_bytes


@dataclass(eq=False)
class Trial:
    """`needs_float64` says that float32 would not do for these settings on the real run."""

    options: Options
    choice: Choice
    needs_float64: bool

    @property
    def loss(self) -> float:
        return self.choice.verdict.loss


def family_of(options: Options) -> tuple[object, ...]:
    """Settings of one family have a similar best C."""
    return options.method in KERNEL_METHODS, options.activation


class Pilot:
    """Trains on a sample, and scores by leave-one-out. `log` gets a line for each trial."""

    def __init__(
        self,
        draw: Draw,
        targets: Targets,
        options: Options,
        size: PilotSize,
        sizing: Sizing,
        job: Job,
        log: list[dict[str, Any]],
        centres: Block | None = None,
    ) -> None:
        job.require(size.planned_bytes(sizing, options), "The search")
        self.targets, self.log, self._centres = targets, log, centres
        self.sizing, self._n_hidden = size.sizing(sizing), size.n_hidden
        self.job = Job(self.sizing.budget, ledger=job.ledger)
        sample = draw.sample(size.n_rows, size.n_values)
        source = BlockSource(sample, draw.info.name, draw.info.labels)
        self.draw = Draw(source, options.seed, targets.n_outputs, hold_out=False, stream=1)
        self.criterion = Criterion(str(options.metric), targets, self.draw.held)
        self.best_C: dict[object, float] = {}
        self._precision = "float32"
        self.failure: DataError | None = None

    def trial(
        self, options: Options, precision: str | None = None, C: float | None = None
    ) -> Trial | None:
        """The outcome with `C`, or else the best C; None if these settings cannot handle the rows.

        Without `precision` it is float32 until that proves too coarse, and then float64.
        """
        n_hidden, method = self._n_hidden, options.method
        if method in KERNEL_METHODS:
            n_hidden, method = min(n_hidden, self.draw.info.n_rows), "rkelm"
        used = precision or self._precision
        try:
            with showing_progress(None):
                choice = self._fit(
                    replace(options, method=method, hidden=n_hidden, precision=used, C=C)
                )
        except DataError as error:
            self.failure, choice = error, None
        release_memory()
        too_coarse = not choice or choice.noise > TOLERATED_NOISE["float32"]
        if too_coarse and not precision and used == "float32":
            self._precision = "float64"
            return self.trial(options, C=C)
        if not choice:
            return None
        shown = ("method", "scale", "activation", "gain", "offset", "kernel", "gamma", "degree")
        self.record({name: getattr(options, name) for name in shown} | {"precision": used}, choice)
        return Trial(options, choice, choice.noise * CAUTION > TOLERATED_NOISE["float32"])

    def record(self, settings: dict[str, Any], choice: Choice) -> None:
        sizes = {"n_rows": self.draw.info.n_rows, "n_hidden": choice.n_hidden}
        line = {name: value for name, value in settings.items() if value is not None}
        self.log.append(line | sizes | {"C": choice.C, "score": choice.verdict.value})

    def _fit(self, options: Options) -> Choice:
        draw, plan = self.draw, self.sizing.plan(options)
        layer = NodeMaker(
            options, draw, self.job, plan.local.threads, centres=self._centres
        ).build()
        layer, errors, share = in_precision(layer, str(options.precision), draw.calibration)
        task = GramTask(layer, self.targets, draw.held.watch)
        totals = accumulate(draw.source, task, plan.gram, self.job)
        with Team(plan.local.threads) as team:
            selection = Selection(
                totals,
                layer,
                not options.plain,
                draw.held,
                self.targets,
                self.criterion,
                team,
                plan.keep_codes,
                errors,
            )
            family = family_of(options)
            choice = selection.choose(options.C, [layer.n_hidden], self.best_C.get(family))
        if layer.precision == "float32" and share > TOLERATED_FLOAT32_ERROR:
            choice.noise = np.inf
        self.best_C[family] = choice.C
        return choice
