"""A fresh model: draw the samples, tune and fit each member, and blend them."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ooc_elm.errors import BudgetError
from ooc_elm.members.member import Fitted, Problem, Recall
from ooc_elm.members.nodes.pilot import TrialLog
from ooc_elm.members.nodes.planning import NodePlanner
from ooc_elm.members.nodes.sizes import largest_nodes
from ooc_elm.members.nodes.tuning import NodeTuner
from ooc_elm.members.registry import OPTIONAL_MEMBERS, layered_member
from ooc_elm.members.tuners import TUNERS
from ooc_elm.model.state import State
from ooc_elm.objective.blending import blended, earned_shares
from ooc_elm.objective.criterion import Criterion
from ooc_elm.options import Request
from ooc_elm.passes.gram import OverflowingRows
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.records import array_bytes
from ooc_elm.training.fallback import fallback_of
from ooc_elm.training.inputs import Inputs
from ooc_elm.training.outline import describe
from ooc_elm.training.samples import draw_samples, with_split
from ooc_elm.training.scrutiny import warnings_about

logger = logging.getLogger("ooc_elm")


@dataclass(frozen=True)
class Fits:
    """The fitted members by name, and the trials that led to their settings."""

    members: dict[str, Fitted]
    trials: TrialLog


def fit_model(inputs: Inputs) -> State:
    """Groups or latest rows that were held out are learned by a second fit, with no search."""
    judged = with_split(inputs)
    problem = draw_samples(judged)
    fits = fit_members(judged.request, problem)
    state, resolved = blend(judged, problem, fits)
    if judged is inputs:
        return state
    held, state = problem.held, replace(state, members={})
    del problem, fits
    work = replace(inputs.work, checkpoints=Recall(), is_validated=True)
    refits = fit_members(resolved, draw_samples(replace(judged, work=work), held)).members
    shares = {name: share for name, share in state.shares.items() if name in refits}
    if len(shares) < len(state.shares):  # a member no longer fits the budget
        state = replace(state, fallback=None)
        total = sum(shares.values())
        shares = {
            name: share / total if total else 1 / len(shares) for name, share in shares.items()
        }
    members, tally = {name: refits[name].member for name in shares}, refits["nodes"].tally
    assert tally
    return replace(state, members=members, shares=shares, tally=tally)


def fit_members(request: Request, problem: Problem) -> Fits:
    """The optional members come first, since the nodes stay small where another member leads."""
    stage, stopwatch = problem.checkpoints.stage, problem.stopwatch
    trials: TrialLog = stage("trials", list)
    nodes = NodeTuner(request, problem, trials)
    fitted: dict[str, Fitted] = {}
    limits = []
    for name in OPTIONAL_MEMBERS:
        with stopwatch("search"):
            propose = partial(TUNERS[name].propose, request, problem, dict(fitted), nodes)
            proposal = stage(f"{name} settings", propose)
        remembering = Recall() if OPTIONAL_MEMBERS[name].resumes_itself else problem.checkpoints
        fit = proposal and remembering.stage(
            name, partial(_fit_optional, name, proposal.settings, request, problem)
        )
        if proposal and fit:
            fitted[name], problem = fit, problem.holding(array_bytes(fit))
            limits += [proposal.most_nodes] if proposal.most_nodes else []
    with stopwatch("search"):
        settings = stage(
            "nodes settings", partial(nodes.settings, problem, min(limits, default=None), fitted)
        )
    del nodes
    release_memory()
    fitted = {"nodes": layered_member(settings.method).fit(settings, problem)} | fitted
    return Fits(fitted, trials)


def blend(inputs: Inputs, problem: Problem, fits: Fits) -> tuple[State, Request]:
    """Give each member its share, drop those that earn none, and calibrate the decision.

    The request is the one that repeats the fit.
    """
    request, nodes = inputs.request, fits.members["nodes"]
    assert nodes.tally and nodes.plan
    judge = Criterion(str(request.metric), problem.targets, problem.held)
    with problem.stopwatch("solve"):
        scores = {name: fit.scores for name, fit in fits.members.items()}
        demanded = [n for n in scores if n == "nodes" or TUNERS[n].is_demanded(request)]
        shares = earned_shares(judge, scores, demanded)
        held_scores = blended(scores, shares)
        decision = judge.decision(held_scores)
        summary = judge.summary(held_scores, decision)
    kept = {name: fits.members[name] for name in shares}
    warnings = [warning for fit in kept.values() for warning in fit.warnings]
    warnings += warnings_about(problem, judge, held_scores, decision, summary)
    for warning in warnings:
        logger.warning(warning)
    resolved = _resolved(request, kept)
    held = {
        "scheme": problem.held.split or problem.held.scheme,
        "n_rows": problem.held.block.n_rows,
        "metric": judge.metric,
        "score": summary[judge.metric],
        "constant_score": summary["constant"].get(judge.metric),
    }
    report = describe(nodes.plan, problem.job) | _member_reports(fits, shares)
    report |= {
        "search": fits.trials,
        "held_out": summary | held,
        "warnings": warnings,
        "flags": resolved.flags(),
    }
    members = {name: fit.member for name, fit in kept.items()}
    learned = (inputs.indexing, problem.targets, nodes.tally)
    state = State(resolved.as_json(), *learned, members, shares, decision, report)
    return replace(state, fallback=fallback_of(judge, kept, summary[judge.metric])), resolved


def _fit_optional(name: str, settings: Any, request: Request, problem: Problem) -> Fitted | None:
    """None, with a warning, if the member does not fit the budget or its numbers overflow."""
    kind = OPTIONAL_MEMBERS[name]
    try:
        fit = kind.fit(settings, problem)
        rest = problem.holding(array_bytes(fit)).sizing
        if not NodePlanner(rest).fits(largest_nodes(request, rest)):
            raise BudgetError("Their weights leave no room for the hidden nodes.")
    except (BudgetError, OverflowingRows) as error:
        cause = str(error).rstrip(".")
        logger.warning("Going on without %s: %s.", kind.title, cause[0].lower() + cause[1:])
        return None
    return fit


def _resolved(request: Request, kept: dict[str, Fitted]) -> Request:
    """The request that gives these members again, with nothing left to search."""
    options: dict[str, Any] = {"max_hidden": Request.max_hidden}
    for kind in OPTIONAL_MEMBERS.values():
        options |= kind.absent
    for fit in kept.values():
        options |= fit.options
    return replace(request, **options)


def _member_reports(fits: Fits, shares: dict[str, float]) -> dict[str, Any]:
    report: dict[str, Any] = {kind.report_key: None for kind in OPTIONAL_MEMBERS.values()}
    for name, fit in fits.members.items():
        if name in OPTIONAL_MEMBERS:
            outcome = {"used": name in shares, "share": shares.get(name, 0.0)}
            report[OPTIONAL_MEMBERS[name].report_key] = outcome | fit.report
        else:
            report |= fit.report
    return report
