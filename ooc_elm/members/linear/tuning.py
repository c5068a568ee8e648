"""Tuning the linear member: whether it is worth its passes, its scaling and its C."""

from __future__ import annotations

from dataclasses import replace

from ooc_elm.errors import BudgetError, DataError, OptionError
from ooc_elm.members import rules
from ooc_elm.members.linear.fitting import LinearSettings
from ooc_elm.members.linear.member import LinearMember
from ooc_elm.members.linear.trials import LinearSearch
from ooc_elm.members.member import Fitted, Problem
from ooc_elm.members.nodes.dual import DualFit
from ooc_elm.members.nodes.methods.making import make_layer
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.pilot import Pilot, PilotSize
from ooc_elm.members.nodes.planning import NodePlanner
from ooc_elm.members.nodes.selection import Choice
from ooc_elm.members.nodes.tuning import NodeTuner
from ooc_elm.members.tuner import Proposal, Tuner
from ooc_elm.objective.blending import best_shares
from ooc_elm.objective.criterion import Criterion
from ooc_elm.options import Request
from ooc_elm.passes.draws import LEAVE_ONE_OUT_ROWS, HeldOut
from ooc_elm.passes.sizing import Sizing
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.team import Team


class LinearTuner(Tuner):
    def is_demanded(self, request: Request) -> bool:
        return bool(request.direct)

    def is_refused(self, request: Request) -> bool:
        return request.direct is False or request.updatable

    def largest(self, request: Request, sizing: Sizing) -> LinearSettings | None:
        if request.task == "regression" and request.direct_loss not in (None, "squared"):
            raise OptionError(
                f"--direct-loss {request.direct_loss} is for classes, and the task is regression. "
                "Use --direct-loss squared, or --task classification."
            )
        by_auto = not (self.is_refused(request) or request.method or request.plain)
        return _settings(request, "none") if request.direct or by_auto else None

    def propose(
        self, request: Request, problem: Problem, fitted: dict[str, Fitted], nodes: NodeTuner
    ) -> Proposal | None:
        if not self.largest(request, problem.sizing):
            return None
        proposal = self._proposal(request, problem, nodes)
        if proposal and "direct_passes" not in request.given():
            return replace(proposal, settings=_within_time(proposal.settings, problem))
        return proposal

    def _proposal(self, request: Request, problem: Problem, nodes: NodeTuner) -> Proposal | None:
        is_given = request.direct and request.direct_scale and request.direct_c
        sparse = problem.draw.statistics.is_sparse
        is_large = sparse and problem.source.info.n_rows > LEAVE_ONE_OUT_ROWS
        if not is_given and (is_large or request.direct_loss not in (None, "squared")):
            return _by_real_fits(request, problem, nodes)
        best = nodes.finalists[0][1] if nodes.finalists and not is_given else None
        pilot = None if is_given else nodes.start_pilot(PilotSize(*rules.COARSE_PILOT), problem)
        if pilot is None:
            guess = Proposal(_settings(request, nodes.search.scales[0]))
            return guess if request.direct else None
        try:
            scale, choice = _best_scaling(pilot, request, _scales(request, problem), sparse)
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


def _by_real_fits(request: Request, problem: Problem, nodes: NodeTuner) -> Proposal:
    """A pilot says little about many features, so the linear member is tried on many rows."""
    scales, statistics = _scales(request, problem), problem.draw.statistics
    try:
        search = LinearSearch(request, problem, nodes.log)
        trial = search.best(scales)
    except (BudgetError, FloatingPointError):
        # The fit tells the user, unless it does better with the search's memory.
        return Proposal(_settings(request, scales[0]))
    is_wide = statistics.is_sparse and len(statistics.features) > rules.WIDE_FEATURES
    leads = is_wide and search.beats_a_constant(trial)
    del search
    release_memory()
    return Proposal(trial.settings, rules.HIDDEN_BESIDE_LINEAR if leads else None)


def _within_time(settings: LinearSettings, problem: Problem) -> LinearSettings:
    clock, sizing = problem.clock.share(rules.LINEAR_TIME_SHARE), problem.sizing
    while settings.passes > rules.FEWEST_LINEAR_PASSES and not clock.allows(
        LinearMember.plan(settings, sizing).seconds
    ):
        settings = replace(
            settings, passes=max(rules.FEWEST_LINEAR_PASSES, settings.passes * 3 // 4)
        )
    return settings


def _scales(request: Request, problem: Problem) -> list[str]:
    if request.direct_scale or request.scale:
        return [str(request.direct_scale or request.scale)]
    statistics = problem.draw.statistics
    # On dense rows, one penalty for all features needs features of one size above all.
    return statistics.likely_kinds()[:3] if statistics.is_sparse else ["standard"]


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
    for scale in scales:
        settings, threads = replace(kernel, scale=scale), plan.local.threads
        layer = make_layer(settings, problem.draw, problem.job, threads, centres=block)
        with Team(threads) as team:
            choice, _ = DualFit(layer, block, judge, True, team).choose(request.direct_c)
        del layer
        pilot.record({"method": "linear", "scale": scale}, choice)
        results.append((scale, choice))
    return min(results, key=lambda result: result[1].verdict.loss)
