"""One training run, in order: draw, prepare, accumulate, choose, solve."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import BlockSource, RowSource
from ooc_elm.errors import DataError
from ooc_elm.model.indexing import Indexing
from ooc_elm.model.model import Model
from ooc_elm.model.state import Frozen, Linear, State
from ooc_elm.passes.gram import GramTask, MarkedRows, OverflowingRows, Totals, accumulate
from ooc_elm.passes.job import Job
from ooc_elm.passes.tally import Tally
from ooc_elm.passes.targets import Targets
from ooc_elm.ridge.accumulate import kernel_name
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.records import array_bytes
from ooc_elm.runtime.stopwatch import Stopwatch
from ooc_elm.runtime.team import Team
from ooc_elm.training import direct
from ooc_elm.training.budgeting import Sizing, TrainingPlan
from ooc_elm.training.checkpoints import Checkpoints
from ooc_elm.training.criterion import Criterion
from ooc_elm.training.draws import Draw, HeldOut
from ooc_elm.training.dual import DualFit
from ooc_elm.training.options import Options
from ooc_elm.training.preparation import Preparation, Prepared
from ooc_elm.training.problem import applicable
from ooc_elm.training.rounding import TOLERATED_NOISE, WIDER
from ooc_elm.training.selection import Choice, Selection, prefixes_of

logger = logging.getLogger("ooc_elm")


@dataclass(eq=False)
class Run:
    """`given` has the user's options, with the task and metric resolved."""

    source: RowSource
    given: Options
    targets: Targets
    indexing: Indexing
    sizing: Sizing
    job: Job
    watch: Stopwatch
    checkpoints: Checkpoints
    resume: bool

    def like(self, template: State) -> Model:
        """Learn the rows with another model's frozen part."""
        layer = template.frozen.layer
        options = replace(Options(**template.frozen.settings), hidden=layer.n_hidden)
        self.sizing = replace(self.sizing, layer_bytes=layer.lookup_bytes())
        resumed = self._resumed(layer.lookup_bytes())
        totals, plan = self._gram(Prepared(options, layer), None, *(resumed or ())[1:])
        state = replace(template.for_targets(self.targets), tally=totals.tally)
        state.C, state.report = self.given.C or state.C, self._report(plan, layer.precision)
        if self.given.direct is False:
            state.linear = None
            state.frozen = replace(state.frozen, settings=options.settings() | {"direct": False})
        return self._solved(state, totals, plan)

    def fresh(
        self, methods: list[str], validation: RowSource | None, centres: Block | None
    ) -> Model:
        given, n_outputs = self.given, self.targets.n_outputs
        with self.watch("draw"):
            draw = Draw(self.source, given.seed, n_outputs)
            if methods == ["kelm"]:
                centres = Block.concatenate(self.source.blocks(owned=True))
                held = HeldOut(centres, "leave-one-out", distinct=True)
            elif validation:
                held = Draw(validation, given.seed, n_outputs, hold_out=False).as_validation()
            else:
                held = draw.held
        resumed = self._resumed(0)
        if resumed:
            prepared, *progress = resumed
            layer_bytes = array_bytes(prepared.layer) + prepared.layer.lookup_bytes()
            self.sizing = replace(self.sizing, layer_bytes=layer_bytes).holding(
                array_bytes(prepared.direct)
            )
        else:
            preparation = Preparation(
                given, methods, self.targets, draw, held, self.sizing, self.job, self.watch, centres
            )
            prepared, progress, self.sizing = preparation.run(), [], preparation.sizing
            del preparation
        del draw, resumed
        if methods == ["kelm"]:
            return self._dual(prepared, held)
        criterion = Criterion(str(given.metric), self.targets, held)
        while (outcome := self._attempt(prepared, held, criterion, progress)) is None:
            precision = WIDER[prepared.layer.precision]
            logger.info(
                "%s is too coarse for these rows; the pass is repeated in %s.",
                prepared.layer.precision,
                precision,
            )
            prepared.options = replace(prepared.options, precision=precision)
            prepared.layer, prepared.code_errors = prepared.layer.with_precision(precision), None
            progress.clear()
        totals, plan, choice = outcome
        with self.watch("solve"):
            state = self._state(prepared, held, criterion, choice, totals.tally, plan)
            totals.sums.truncate(choice.n_hidden)
        if held.scheme == "hold-out":
            self._add_back(prepared, state, held, totals, plan)
        return self._solved(state, totals, plan)

    def _resumed(self, other_bytes: int) -> tuple[Prepared, Totals, int] | None:
        return self.checkpoints.load(self.job.holding(other_bytes).budget) if self.resume else None

    def _gram(
        self,
        prepared: Prepared,
        watch: MarkedRows | None,
        totals: Totals | None = None,
        start: int = 0,
    ) -> tuple[Totals, TrainingPlan]:
        release_memory()
        plan = self.sizing.checked_plan(prepared.options)
        with self.watch("gram"):
            task = GramTask(prepared.layer, self.targets, watch)
            save = partial(self.checkpoints.offer, prepared)
            totals = accumulate(self.source, task, plan.gram, self.job, totals, start, save)
        release_memory()
        return totals, plan

    def _attempt(
        self, prepared: Prepared, held: HeldOut, criterion: Criterion, progress: list[Any]
    ) -> tuple[Totals, TrainingPlan, Choice] | None:
        """The pass and the choice of C and nodes; None if it takes a wider precision."""
        given, layer = self.given, prepared.layer
        can_widen = given.precision is None and layer.precision in WIDER
        try:
            totals, plan = self._gram(prepared, held.watch, *progress)
        except OverflowingRows:
            if can_widen:
                return None
            raise
        self._require_weight(held, totals.sums.weight)
        is_fixed = given.hidden or prepared.options.method == "svd"
        sizes = [layer.n_hidden] if is_fixed else prefixes_of(layer.n_hidden)
        with self.watch("solve"), Team(plan.local.threads) as team:
            choice = Selection(
                totals,
                layer,
                not given.plain,
                held,
                self.targets,
                criterion,
                team,
                keep_codes=plan.keep_codes and given.C is None,
                code_errors=prepared.code_errors,
            ).choose(given.C, sizes, prepared.likely_C)
        if choice.noise > TOLERATED_NOISE[layer.precision]:
            if can_widen:
                return None
            logger.warning(
                "Rounding in %s limits this model's accuracy. --precision %s would be better.",
                layer.precision,
                WIDER[layer.precision],
            )
        return totals, plan, choice

    def _require_weight(self, held: HeldOut, other_weight: float = 0) -> None:
        if not (other_weight > 0 or self.targets.encode(held.block).weights.any()):
            name = self.source.info.name
            raise DataError(f"Every row of {name} has zero weight. Give some rows a weight.")

    def _add_back(
        self, prepared: Prepared, state: State, held: HeldOut, totals: Totals, plan: TrainingPlan
    ) -> None:
        """Learn the held-out rows, each as often as the pass met it. They are already counted."""
        layer, block = state.frozen.layer, held.block
        weights = totals.copies * (1.0 if block.weights is None else block.weights)
        source = BlockSource(
            replace(block, weights=weights), self.source.info.name, self.source.info.labels
        )
        if layer is not prepared.layer:
            prepared.layer = layer  # frees the tables of the nodes that were cut
        release_memory()
        with self.watch("solve"):
            uncounted = replace(totals, tally=Tally.empty(self.targets.n_outputs))
            task = GramTask(layer, self.targets)
            accumulate(source, task, plan.local, self.job, uncounted, label="Held-out rows")

    def _dual(self, prepared: Prepared, held: HeldOut) -> Model:
        plan, block = self.sizing.checked_plan(prepared.options), held.block
        self._require_weight(held)
        with self.watch("solve"), Team(plan.local.threads) as team:
            fit = DualFit(
                prepared.layer,
                block,
                self.targets,
                str(self.given.metric),
                not self.given.plain,
                team,
            )
            choice, coefficients = fit.choose(self.given.C)
        tally = Tally.empty(self.targets.n_outputs)
        tally.count(block, block.row_hashes(), self.targets.encode(block).columns)
        state = self._state(prepared, held, fit.criterion, choice, tally, plan)
        return Model(replace(state, coefficients=coefficients), None)

    def _state(
        self,
        prepared: Prepared,
        held: HeldOut,
        criterion: Criterion,
        choice: Choice,
        tally: Tally,
        plan: TrainingPlan,
    ) -> State:
        linear, scores = self._blended(prepared.direct, criterion, choice.scores)
        C = self.given.C or choice.C
        options = replace(
            prepared.options, hidden=choice.n_hidden, C=C, max_hidden=Options.max_hidden
        )
        if not linear:
            options = replace(options, direct=False, direct_scale=None, direct_c=None)
        decision = criterion.decision(scores)
        summary = criterion.summary(scores, decision)
        report = self._report(plan, prepared.layer.precision) | {
            "search": prepared.trials,
            "curve": choice.curve,
            "held_out": summary
            | {
                "scheme": held.scheme,
                "n_rows": held.block.n_rows,
                "metric": criterion.metric,
                "score": summary[criterion.metric],
            },
            "direct": prepared.direct
            and {
                "used": linear is not None,
                "share": linear.share if linear else 0.0,
                "passes": prepared.direct.passes,
                "n_features": len(prepared.direct.linear.features),
            },
            "flags": applicable(options).flags(),
        }
        frozen = Frozen(options.settings(), prepared.layer.prefix(choice.n_hidden), self.indexing)
        return State(frozen, self.targets, tally, C, np.zeros(0), decision, linear, report)

    def _blended(
        self, links: direct.DirectFit | None, criterion: Criterion, scores: np.ndarray
    ) -> tuple[Linear | None, np.ndarray]:
        if links:
            share, gain = direct.blend(criterion, scores, links.scores)
            if self.given.direct or (gain > direct.FINAL_GAIN and share > direct.LEAST_SHARE):
                return replace(links.linear, share=share), scores + share * (links.scores - scores)
        return None, scores

    def _solved(self, state: State, totals: Totals, plan: TrainingPlan) -> Model:
        model = Model(state, totals.sums)
        with self.watch("solve"):
            model._learner.solve(
                state, totals.sums, replace(self.job.budget, cores=plan.local.threads)
            )
        return model

    def _report(self, plan: TrainingPlan, precision: str) -> dict[str, Any]:
        self.job.ledger.append(plan.planned_bytes)
        return describe(plan, self.job) | {"gram_kernel": kernel_name(precision)}


def describe(plan: TrainingPlan, job: Job) -> dict[str, Any]:
    """A plan as the summary and `--dry-run` show it."""
    return {
        "processes": plan.gram.processes,
        "threads": plan.gram.threads,
        "tile_rows": plan.gram.tile_rows,
        "task_rows": plan.gram.task_rows,
        "memory": {
            "budget_bytes": job.budget.total_bytes,
            "planned_bytes": max(plan.planned_bytes, *job.ledger),
            "phases": plan.phases,
        },
    }
