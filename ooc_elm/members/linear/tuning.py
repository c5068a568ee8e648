"""Tuning the linear member: whether it is worth its passes, its scaling and its C."""

from __future__ import annotations

from dataclasses import replace

from ooc_elm.errors import BudgetError, DataError
from ooc_elm.members import race, rules
from ooc_elm.members.linear.fitting import LinearSettings
from ooc_elm.members.linear.member import plan_fit
from ooc_elm.members.linear.trials import LinearSearch
from ooc_elm.members.nodes.dual import DualFit
from ooc_elm.members.nodes.methods.making import make_layer
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.pilot import Pilot, PilotSize
from ooc_elm.members.nodes.planning import NodePlanner
from ooc_elm.members.nodes.selection import Choice
from ooc_elm.members.nodes.tuning import NodeTuner
from ooc_elm.members.problem import Problem, Proposal
from ooc_elm.objective.blending import LEAST_SHARE, best_shares
from ooc_elm.objective.criterion import Criterion
from ooc_elm.options import Request
from ooc_elm.passes.draws import LEAVE_ONE_OUT_ROWS
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.team import Team


def propose(problem: Problem) -> Proposal | None:
    proposal = _proposal(problem)
    if proposal and "direct_passes" not in problem.request.given():
        return replace(proposal, settings=_within_time(proposal.settings, problem))
    return proposal


def _proposal(problem: Problem) -> Proposal | None:
    request, nodes = problem.request, NodeTuner.of(problem)
    is_given = request.direct and request.direct_scale and request.direct_c
    sparse = problem.draw.statistics.is_sparse
    is_large = sparse and problem.source.info.n_rows > LEAVE_ONE_OUT_ROWS
    if not is_given and (is_large or request.direct_loss not in (None, "squared")):
        return _by_real_fits(request, problem)
    if problem.leaders and not request.direct:  # which can do all that it could on these rows
        return None
    best = nodes.finalists[0][1] if not is_given and nodes.finalists else None
    pilot = None if is_given else nodes.start_pilot(PilotSize(*rules.COARSE_PILOT), problem)
    if pilot is None:
        guess = Proposal(first_settings(request, nodes.search.scales[0]))
        return guess if request.direct else None
    try:
        scale, choice = _best_scaling(pilot, request, _scales(request, problem), sparse)
    except DataError:
        if request.direct:
            raise
        return None
    settings = replace(first_settings(request, scale), C=choice.C)
    if not (best := best or pilot.trial(nodes.search.guess())):
        return Proposal(settings)
    both = {"nodes": best.choice.scores[: len(choice.scores)], "linear": choice.scores}
    shares, gains = best_shares(pilot.problem.criterion, both)
    least = LEAST_SHARE if sparse else rules.DENSE_LEAST_SHARE
    if not (request.direct or (gains["linear"] > rules.PILOT_GAIN and shares["linear"] > least)):
        return None
    leads = shares["linear"] > rules.LINEAR_LEADS
    return Proposal(settings, leads=leads)


def _by_real_fits(request: Request, problem: Problem) -> Proposal:
    """A pilot says little about many features, so the linear member is tried on many rows."""
    scales, statistics = _scales(request, problem), problem.draw.statistics
    try:
        search = LinearSearch(request, problem, problem.trials)
        trial = search.best(scales)
    except (BudgetError, FloatingPointError):
        # The fit tells the user, unless it does better with the search's memory.
        return Proposal(first_settings(request, scales[0]))
    is_wide = statistics.is_sparse and len(statistics.features) > rules.WIDE_FEATURES
    leads = is_wide and problem.criterion.beats_constant(trial.scores)
    del search
    release_memory()
    gain = race.pilot_gain(problem, trial.scores) if problem.leaders else None
    return Proposal(trial.settings, gain, leads)


def _within_time(settings: LinearSettings, problem: Problem) -> LinearSettings:
    clock, sizing = problem.clock.share(rules.LINEAR_TIME_SHARE), problem.sizing
    while settings.passes > rules.FEWEST_LINEAR_PASSES and not clock.allows(
        plan_fit(settings, sizing).seconds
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


def first_settings(request: Request, scale: str) -> LinearSettings:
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
    criterion = Criterion.of(problem.criterion.metric, problem.targets, block)
    results = []
    for scale in scales:
        settings, threads = replace(kernel, scale=scale), plan.local.threads
        layer = make_layer(settings, problem.draw, problem.job, threads, centres=block)
        with Team(threads) as team:
            choice, _ = DualFit(layer, block, criterion, True, team).choose(request.direct_c)
        del layer
        pilot.record({"method": "linear", "scale": scale}, choice)
        results.append((scale, choice))
    return min(results, key=lambda result: result[1].evaluation.loss)
