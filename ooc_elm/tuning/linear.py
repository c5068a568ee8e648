"""Tuning the linear member: whether it is worth its passes, its scaling and its C."""

from __future__ import annotations

from dataclasses import replace

from ooc_elm.errors import DataError, OptionError
from ooc_elm.members.dual import DualFit
from ooc_elm.members.linear.fitting import LinearSettings
from ooc_elm.members.member import Fitted, Problem
from ooc_elm.members.nodes.planning import NodePlanner
from ooc_elm.members.nodes.selection import Choice
from ooc_elm.methods.making import make_layer
from ooc_elm.methods.method import NodeSettings
from ooc_elm.options import Request
from ooc_elm.passes.draws import HeldOut
from ooc_elm.passes.sizing import Sizing
from ooc_elm.runtime.team import Team
from ooc_elm.tuning import rules
from ooc_elm.tuning.blending import best_shares
from ooc_elm.tuning.criterion import Criterion
from ooc_elm.tuning.nodes import NodeTuner
from ooc_elm.tuning.pilot import Pilot, PilotSize
from ooc_elm.tuning.tuner import Proposal, Tuner


class LinearTuner(Tuner):
    def is_demanded(self, request: Request) -> bool:
        return bool(request.direct)

    def is_refused(self, request: Request) -> bool:
        return request.direct is False

    def largest(self, request: Request, sizing: Sizing) -> LinearSettings | None:
        if request.task == "regression" and request.direct_loss not in (None, "squared"):
            raise OptionError(
                f"--direct-loss {request.direct_loss} is for classes, and the task is regression. "
                "Use --direct-loss squared, or --task classification."
            )
        by_auto = request.direct is None and not (request.method or request.plain)
        return _settings(request, "none") if request.direct or by_auto else None

    def propose(
        self, request: Request, problem: Problem, fitted: dict[str, Fitted], nodes: NodeTuner
    ) -> Proposal | None:
        if not self.largest(request, problem.sizing):
            return None
        best = nodes.finalists[0][1] if nodes.finalists else None
        is_given = request.direct and request.direct_scale and request.direct_c
        pilot = None if is_given else nodes.start_pilot(PilotSize(*rules.COARSE_PILOT), problem)
        if pilot is None:
            guess = Proposal(_settings(request, nodes.search.scales[0]))
            return guess if request.direct else None
        # On dense rows, conjugate gradients need features of one size above all.
        sparse = problem.draw.statistics.is_sparse
        scales = nodes.search.scales[:3] if sparse or request.scale else ["standard"]
        try:
            scale, choice = _best_scaling(pilot, request, scales, sparse)
        except DataError:
            if request.direct:
                raise
            return None
        settings = replace(_settings(request, scale), C=choice.C)
        if not (best := best or pilot.trial(nodes.search.guess())):
            return Proposal(settings)
        both = {"nodes": best.choice.scores[: len(choice.scores)], "linear": choice.scores}
        shares, gains = best_shares(pilot.problem.judge, both)
        least = rules.LEAST_SHARE if sparse else rules.DENSE_LEAST_SHARE
        if not (
            request.direct or (gains["linear"] > rules.PILOT_GAIN and shares["linear"] > least)
        ):
            return None
        leads = shares["linear"] > rules.LINEAR_LEADS
        return Proposal(settings, rules.HIDDEN_BESIDE_LINEAR if leads else None)


def _settings(request: Request, scale: str) -> LinearSettings:
    scale, C = request.direct_scale or scale, request.direct_c or 1.0
    return LinearSettings(scale, C, request.direct_passes, request.direct_loss or "squared")


def _best_scaling(
    pilot: Pilot, request: Request, scales: list[str], sparse: bool
) -> tuple[str, Choice]:
    """Choose the scaling and C by exact leave-one-out on some rows."""
    problem, planner = pilot.problem, NodePlanner(pilot.problem.sizing)
    most = rules.SPARSE_LINEAR_TRIAL_ROWS if sparse else rules.DENSE_LINEAR_TRIAL_ROWS
    kernel = NodeSettings("rkelm", min(problem.held.block.n_rows, most), kernel="linear")
    kernel = replace(kernel, hidden=max(1, planner.largest_hidden(kernel)))
    block, plan = problem.held.block.slice(0, kernel.hidden), planner.checked_plan(kernel)
    problem.job.ledger.append(plan.planned_bytes)
    judge = Criterion(pilot.metric, problem.targets, HeldOut(block, "leave-one-out", False))
    results = []
    for scale in [request.direct_scale] if request.direct_scale else scales:
        settings, threads = replace(kernel, scale=scale), plan.local.threads
        layer = make_layer(settings, problem.draw, problem.job, threads, centres=block)
        with Team(threads) as team:
            choice, _ = DualFit(layer, block, judge, True, team).choose(request.direct_c)
        del layer
        pilot.record({"method": "linear", "scale": scale}, choice)
        results.append((scale, choice))
    return min(results, key=lambda result: result[1].verdict.loss)
