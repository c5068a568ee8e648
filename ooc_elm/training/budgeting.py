"""The memory of a whole training run, phase by phase, as a pure function of the data's sizes."""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass, field, replace

from ooc_elm.data.source import RowSource, SourceInfo
from ooc_elm.hidden.projections import projector_bytes
from ooc_elm.hidden.subsets import DIRECT_VALUES
from ooc_elm.model.metrics import counts_bytes
from ooc_elm.passes.gram import gram_footprint, solving_bytes, sums_bytes
from ooc_elm.passes.job import Job
from ooc_elm.passes.planner import MIB, SLACK_BYTES, Plan, plan_pass, require, thread_bytes
from ooc_elm.runtime.executors import Cluster
from ooc_elm.runtime.machine import Budget
from ooc_elm.training import draws
from ooc_elm.training.census import Census
from ooc_elm.training.nodes import subset_shape
from ooc_elm.training.options import Options
from ooc_elm.training.selection import MAX_PREFIXES, SCORED_ROWS

# The interpreter's size varies a little between runs, and advice must hold in the next one.
_ADVICE_MARGIN = 4 * MIB


@dataclass(frozen=True)
class TrainingPlan:
    """`gram` is the pass over all rows; `local` serves the steps before and after it."""

    gram: Plan
    local: Plan
    keep_codes: bool
    phases: dict[str, int]

    @property
    def planned_bytes(self) -> int:
        return max(self.phases.values())


@dataclass(frozen=True)
class Sizing:
    """All that a plan depends on besides the options. `layer_bytes` corrects the estimate."""

    info: SourceInfo
    n_outputs: int
    budget: Budget
    shareable: bool = False
    cluster: Cluster | None = None
    census: Census = field(default_factory=Census)
    layer_bytes: int = 0

    @classmethod
    def of(cls, source: RowSource, n_outputs: int, job: Job) -> Sizing:
        # Reading the census's sample must itself fit.
        reading = source.info.read_bytes + 32 * (draws.CHUNK_VALUES + source.info.longest_row)
        fits = SLACK_BYTES + reading <= job.budget.free_bytes
        census = Census.of(source) if fits else Census()
        return cls(source.info, n_outputs, job.budget, source.shareable, job.cluster, census)

    def holding(self, n_bytes: int) -> Sizing:
        """For steps that run while `n_bytes` more stay in memory."""
        baseline = self.budget.baseline_bytes + n_bytes
        return replace(self, budget=replace(self.budget, baseline_bytes=baseline))

    def plan(self, options: Options) -> TrainingPlan:
        """The plan for `options.hidden` nodes. An auto option is planned at its largest."""
        precisions = [options.precision] if options.precision else ["float32", "float64", "int8"]
        plans = [self._plan(options, precision) for precision in precisions]
        phases = {name: max(plan.phases[name] for plan in plans) for name in plans[0].phases}
        return replace(plans[0], phases=phases)

    def fits(self, options: Options, margin: int = 0) -> bool:
        smaller = replace(self.budget, total_bytes=self.budget.total_bytes - margin)
        return replace(self, budget=smaller).plan(options).planned_bytes <= smaller.total_bytes

    def largest_hidden(self, options: Options, most: int) -> int:
        """The most nodes, up to `most`, that fit; 0 if none does."""
        scaled = self.layer_bytes / (options.hidden or most)

        def too_large(n: int) -> bool:
            sizing = replace(self, layer_bytes=int(scaled * n))
            return not sizing.fits(replace(options, hidden=n), _ADVICE_MARGIN)

        return most if not too_large(most) else bisect.bisect(range(1, most), False, key=too_large)

    def checked_plan(self, options: Options) -> TrainingPlan:
        """The plan, or `BudgetError` with the bytes needed and the largest --hidden that fits."""
        plan, hidden = self.plan(options), int(options.hidden or 1)
        if plan.planned_bytes > self.budget.total_bytes:
            what, largest = f"Training {hidden} hidden nodes", self.largest_hidden(options, hidden)
            remedy = f", or use --hidden {largest}, the largest that fits"
            if options.method == "kelm":
                what = f"--method kelm, with a kernel matrix of all {hidden} rows,"
                remedy = f", or use --method rkelm --hidden {largest}"
            elif hidden == 1:
                what = "Training even one hidden node"
            require(
                plan.planned_bytes, self.budget, what, remedy if largest else "; no --hidden fits"
            )
        return plan

    def sample_bytes(self) -> int:
        """The samples that stay in memory: held-out, scaling and calibration rows."""
        sizes = (draws.HELD_ROWS, draws.SCALING_ROWS, draws.CALIBRATION_ROWS)
        scaling_features = self.census.distinct(self.info, self._values(draws.SCALING_ROWS))
        rows = sum(self.rows_bytes(min(n, self.info.n_rows), draws.SAMPLE_VALUES) for n in sizes)
        return rows + 88 * scaling_features

    def rows_bytes(self, n_rows: int, max_values: float = math.inf) -> int:
        value_bytes = (8 if self.info.is_matrix else 4) + (4 if self.info.n_features < 2**31 else 8)
        return value_bytes * self._values(n_rows, max_values) + 48 * n_rows

    def _values(self, n_rows: int, limit: float = draws.SAMPLE_VALUES) -> int:
        """Values in some random rows: their mean, and several deviations more."""
        info = self.info
        likely = (n_rows + 6 * n_rows**0.5) * info.nnz / info.n_rows + info.longest_row
        everything = info.nnz * math.ceil(n_rows / info.n_rows)
        return int(min(likely, everything, n_rows * info.longest_row, limit + info.longest_row))

    def estimated_layer_bytes(self, options: Options) -> int:
        n_hidden = int(options.hidden or 1)
        info, n_rows, mixing = self.info, n_hidden, 0
        if options.method in ("fsvd", None):
            size, per_subset = subset_shape(options, info.n_rows)
            n_rows = size * math.ceil(n_hidden / min(per_subset, info.n_features + 1))
            mixing = 16 * size * n_hidden
        elif options.method in ("elm", "svd"):
            n_rows = 0
        nnz = self._values(n_rows, math.inf) if n_rows else 0
        n_features, n_dense = self.census.distinct(info, nnz), self.census.dense(info)
        projector = projector_bytes(nnz, n_features, n_dense, n_hidden)
        return self.rows_bytes(n_rows) + projector + mixing + 128 * n_hidden

    def _plan(self, options: Options, precision: str) -> TrainingPlan:
        info, budget, n_outputs = self.info, self.budget, self.n_outputs
        n_hidden, samples = int(options.hidden or 1), self.sample_bytes()
        layer = max(self.layer_bytes, self.estimated_layer_bytes(options))
        footprint = gram_footprint(info, n_hidden, n_outputs, precision, layer, samples)
        gram = plan_pass(info, footprint, budget, self.shareable, self.cluster)

        n_held = min(info.n_rows, draws.HELD_ROWS, max(200, draws.HELD_SCORES // n_outputs))
        if options.method == "kelm":
            n_held = info.n_rows
        scoring = 8 * n_outputs * (2 * MAX_PREFIXES + 4) * n_held + counts_bytes(n_outputs)
        scoring += 8 * n_outputs * 2 * n_hidden + 10 * min(n_held, SCORED_ROWS) * n_hidden
        solving = solving_bytes(n_hidden, n_outputs, 0) - sums_bytes(n_hidden, n_outputs)
        # Scoring the held-out rows and adding them back do not overlap.
        after = replace(
            footprint,
            held=footprint.held + solving,
            in_process=max(footprint.in_process, scoring),
            flops=1,  # so few rows stay with one team
        )
        local = plan_pass(info, after, budget)
        codes = n_held * n_hidden * (8 if precision == "float64" else 4)
        keep_codes = local.planned_bytes + codes <= budget.total_bytes

        subset = options.subset_rows if options.method in ("fsvd", None) else 0
        thread = (
            96 * self._values(subset, math.inf) + 48 * subset**2 + 32 * DIRECT_VALUES * bool(subset)
        )
        thread += thread_bytes(n_hidden) + 2048 * n_hidden
        drawing = 4 * self.rows_bytes(8192, draws.CHUNK_VALUES) + info.read_bytes
        drawing += self.rows_bytes(draws.SCALING_ROWS, draws.SAMPLE_VALUES)
        before = budget.baseline_bytes + SLACK_BYTES + samples + drawing + layer
        phases = {
            "layer": before + local.threads * thread,
            "gram": gram.planned_bytes,
            "solve": local.planned_bytes + codes * keep_codes,
        }
        if phases["layer"] > budget.total_bytes and local.threads > 1:
            fewer = replace(self, budget=replace(budget, cores=local.threads // 2))._plan(
                options, precision
            )
            return replace(fewer, gram=gram, phases=fewer.phases | {"gram": gram.planned_bytes})
        return TrainingPlan(gram, local, keep_codes, phases)
