"""The memory and time of fitting a hidden layer, as a pure function of the data's sizes."""

from __future__ import annotations

import bisect
from dataclasses import dataclass, replace

from ooc_elm.head.accumulate import integer_kernel
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.methods.registry import METHODS
from ooc_elm.members.nodes.rounding import wider_than
from ooc_elm.members.nodes.selection import MAX_PREFIXES, SCORED_ROWS
from ooc_elm.members.problem import MemberPlan
from ooc_elm.passes.draws import LEAVE_ONE_OUT_ROWS, LEFT_OUT_ROWS
from ooc_elm.passes.gram import gram_footprint, solving_bytes, sums_bytes
from ooc_elm.passes.planner import (
    MIB,
    SLACK_BYTES,
    Footprint,
    Plan,
    pass_seconds,
    plan_pass,
    thread_bytes,
)
from ooc_elm.passes.sizing import Sizing

# The interpreter's size varies a little between runs, and advice must hold in the next one.
_ADVICE_MARGIN = 4 * MIB
# In float32 operations: making and calibrating a node, and a step of a left-out row's solve.
_NODE_FLOPS, _LEVERAGE_FLOPS = 5e6, 2
# What a multiply-add costs on top, by the 8-bit kernel, where the CPU has no VNNI.
_SLOW_INT8_SURPLUS = {"avx2": 0.4, None: 0.9}


@dataclass(frozen=True)
class NodesPlan(MemberPlan):
    """`local` serves the steps before and after the Gram pass."""

    local: Plan
    keep_codes: bool


@dataclass(frozen=True)
class NodePlanner:
    """`layer_bytes` corrects the estimate of the layer. `n_held` is given if all rows are held."""

    sizing: Sizing
    layer_bytes: int = 0
    n_held: int = 0

    def plan(self, settings: NodeSettings) -> NodesPlan:
        """The plan in `settings.precision`, with room for any that the fit may widen it to."""
        wider = wider_than(settings.precision) if "precision" in settings.free else []
        plans = [self._plan(settings, precision) for precision in (settings.precision, *wider)]
        phases = {name: max(plan.phases[name] for plan in plans) for name in plans[0].phases}
        return replace(plans[0], phases=phases)

    def fits(self, settings: NodeSettings, margin: int = 0) -> bool:
        budget = self.sizing.budget
        smaller = replace(budget, total_bytes=budget.total_bytes - margin)
        planner = replace(self, sizing=replace(self.sizing, budget=smaller))
        return planner.plan(settings).planned_bytes <= smaller.total_bytes

    def largest_hidden(self, settings: NodeSettings) -> int:
        """The most nodes, up to `settings.hidden`, that fit; 0 if none does."""
        most = settings.hidden

        def too_large(n: int) -> bool:
            planner = NodePlanner(self.sizing, self.layer_bytes * n // most)
            return not planner.fits(replace(settings, hidden=n), _ADVICE_MARGIN)

        return most if not too_large(most) else bisect.bisect(range(1, most), False, key=too_large)

    def checked_plan(self, settings: NodeSettings) -> NodesPlan:
        """The plan, or `BudgetError` with the bytes needed and the largest --hidden that fits."""
        plan, hidden, budget = self.plan(settings), settings.hidden, self.sizing.budget
        if plan.planned_bytes > budget.total_bytes:
            what, largest = f"Training {hidden} hidden nodes", self.largest_hidden(settings)
            remedy = f", or use --hidden {largest}, the largest that fits"
            if self.n_held:
                what = f"--method {settings.method}, with a kernel matrix of all {hidden} rows,"
                remedy = f", or use --method rkelm --hidden {largest}"
            elif hidden == 1:
                what = "Training even one hidden node"
            budget.require_total(
                plan.planned_bytes, what, remedy if largest else "; no --hidden fits"
            )
        return plan

    def _plan(self, settings: NodeSettings, precision: str) -> NodesPlan:
        sizing, method, n_hidden = self.sizing, METHODS[settings.method], settings.hidden
        info, budget, n_outputs = sizing.info, sizing.budget, sizing.n_outputs
        samples = sizing.sample_bytes()
        layer = max(self.layer_bytes, method.layer_bytes(settings, sizing))
        footprint = gram_footprint(info, n_hidden, n_outputs, precision, layer, samples)
        gram = plan_pass(info, footprint, budget, sizing.shareable, sizing.cluster)

        n_held = max(self.n_held, sizing.held_rows())
        scoring = 8 * n_outputs * (2 * MAX_PREFIXES + 4) * n_held + sizing.judging_bytes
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

        thread = method.thread_bytes(settings, sizing) + thread_bytes(n_hidden) + 2048 * n_hidden
        before = budget.baseline_bytes + SLACK_BYTES + samples + sizing.drawing_bytes() + layer
        phases = {
            "layer": before + local.threads * thread,
            "gram": gram.planned_bytes,
            "solve": local.planned_bytes + codes * keep_codes,
        }
        if phases["layer"] > budget.total_bytes and local.threads > 1:
            fewer = replace(sizing, budget=replace(budget, cores=local.threads // 2))
            plan = replace(self, sizing=fewer)._plan(settings, precision)
            return replace(plan, main_pass=gram, phases=plan.phases | {"gram": gram.planned_bytes})
        n_solves = 6 if "C" in settings.free else 2
        seconds = gram_seconds(info.n_rows, footprint, precision, gram)
        solve = n_hidden**3 + _LEVERAGE_FLOPS * _left_out_rows(sizing) * n_hidden**2
        seconds += pass_seconds(n_solves * solve + _NODE_FLOPS * (n_hidden + 200), local)
        return NodesPlan(phases, seconds, gram, local, keep_codes)


def _left_out_rows(sizing: Sizing) -> int:
    is_small = sizing.info.n_rows <= LEAVE_ONE_OUT_ROWS and not sizing.is_validated
    return min(sizing.info.n_rows, LEFT_OUT_ROWS) * is_small


def gram_seconds(n_rows: int, footprint: Footprint, precision: str, plan: Plan) -> float:
    """A footprint is the same on every CPU, but the speed of int8 is not."""
    surplus = _SLOW_INT8_SURPLUS.get(integer_kernel(), 0) if precision == "int8" else 0
    return pass_seconds(n_rows * (footprint.flops + surplus * footprint.n_hidden**2), plan)
