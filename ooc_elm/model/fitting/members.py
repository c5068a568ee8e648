"""Draw the samples, tune and fit each member in turn, and blend them."""

from __future__ import annotations

import gc
import logging
import traceback
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ooc_elm.data.view import thinned
from ooc_elm.errors import BudgetError, DataError
from ooc_elm.members import race
from ooc_elm.members.learner import Learner
from ooc_elm.members.problem import Checkpointer, Fitted, Problem
from ooc_elm.members.rare import fit_detector
from ooc_elm.members.registry import LEARNERS, learners_for, without_idle_options
from ooc_elm.model.fitting.amounts import surveyed
from ooc_elm.model.fitting.diagnostics import warnings_about
from ooc_elm.model.fitting.inputs import Inputs
from ooc_elm.model.fitting.samples import draw_samples, with_split
from ooc_elm.model.scoring import measure
from ooc_elm.model.serving.columns import Columns
from ooc_elm.model.state import State
from ooc_elm.objective.blending import blended, earned_shares
from ooc_elm.options import Request
from ooc_elm.passes.counting import count_rows
from ooc_elm.passes.gram import OverflowingRows
from ooc_elm.passes.tally import Tally
from ooc_elm.runtime.records import array_bytes, stored_bytes

logger = logging.getLogger("ooc_elm")

_TOTALLED_ROWS, _TIME_SHARE_BEFORE_TOTALS = 4_000_000, 0.8


def fit_model(inputs: Inputs) -> State:
    targets = inputs.targets
    if targets.is_regression:
        with inputs.stopwatch("draw"):
            amounts = surveyed(targets.amounts, inputs.source, inputs.request)
        inputs = replace(inputs, targets=replace(targets, amounts=amounts))
    if targets.loss.link != "log":
        return _fit_blend(inputs)
    state = _fit_blend(replace(inputs, clock=inputs.clock.share(_TIME_SHARE_BEFORE_TOTALS)))
    with inputs.stopwatch("solve"):
        return _adding_up(state, inputs.holding(array_bytes(state)))


def _adding_up(state: State, inputs: Inputs) -> State:
    """With predictions that add up to the total. Held-out rows are too few to tell that."""
    source = inputs.source
    rows = thinned(source, _TOTALLED_ROWS) if source.info.n_rows > _TOTALLED_ROWS else source
    summary = measure(state, rows, inputs.job, skips_wild=True)
    each = summary.get("targets", {"": summary}).values()
    factors = [
        one["total"] / one["predicted_total"] if one and one["total"] else 1.0 for one in each
    ]
    calibration = replace(state.decision.calibration, factors=factors)
    return replace(state, decision=replace(state.decision, calibration=calibration))


def _fit_blend(inputs: Inputs) -> State:
    """Groups or latest rows that were held out are learned by a second fit, with no search."""
    demanded = [one.name for one in inputs.learners if one.is_demanded(inputs.request)]
    judged = with_split(inputs)
    problem = fit_members(draw_samples(judged), demanded)
    state, resolved = _blend(judged, problem, demanded)
    if judged is inputs:
        return state
    held, state = problem.held, replace(state, members={})
    lessons = {name: fit.lesson for name, fit in problem.earlier.items()}
    del problem
    whole = replace(inputs, request=resolved, checkpoints=Checkpointer(), is_validated=True)
    problem = fit_members(replace(draw_samples(whole, held), lessons=lessons), demanded)
    shares = {name: share for name, share in state.shares.items() if name in problem.earlier}
    if len(shares) < len(state.shares):  # a member no longer fits the budget
        total = sum(shares.values())
        shares = {
            name: share / total if total else 1 / len(shares) for name, share in shares.items()
        }
    members = {name: problem.earlier[name].member for name in shares}
    return replace(state, members=members, shares=shares, tally=_tally(problem))


def fit_members(problem: Problem, demanded: Collection[str]) -> Problem:
    """The problem with the fits of all members that ran. Those not `demanded` may drop out."""
    problem = replace(problem, trials=problem.checkpoints.stage("trials", list))
    waiting = learners_for(problem.request, problem.targets.loss)
    while waiting:
        learner, *waiting = waiting
        is_needed = learner.name in demanded or not (waiting or problem.earlier)
        try:
            after = _with_member(problem, learner, is_needed)
            for later in waiting:
                if later.name in demanded and after is not problem and not is_needed:
                    later.plan(after)  # raises if this member's weights leave it no room
            problem = after
        except (BudgetError, OverflowingRows) as error:
            if is_needed:
                raise
            cause = str(error).rstrip(".")
            logger.warning("Going on without %s: %s.", learner.title, cause[0].lower() + cause[1:])
            traceback.clear_frames(error.__traceback__)
            gc.collect()  # A fit that failed leaves its arrays in cycles.
    problem.searches.clear()
    if not problem.earlier:
        raise DataError(
            f"The members that these options leave do not suit {problem.source.info.name}. "
            "Turn fewer of them off, or name a --method."
        )
    return problem


def _with_member(problem: Problem, learner: Learner, is_needed: bool) -> Problem:
    name, checkpoints = learner.name, problem.checkpoints
    is_needed = is_needed or learner.is_demanded(problem.request)
    own = problem.masked() if learner.masks_targets else problem
    if not (is_needed or race.is_worth_tuning(problem)):
        return problem
    with problem.stopwatch("search"):
        proposal = checkpoints.stage(f"{name} settings", partial(learner.tune, own))
    if not (proposal and (is_needed or race.is_worth_fitting(proposal, problem))):
        return problem
    fit = partial(learner.fit, proposal.settings, own)
    fitted = fit() if learner.resumes_itself else checkpoints.stage(f"{name} fit", fit)
    fitted = replace(fitted, scores=problem.targets.unmarked(fitted.scores))
    return replace(
        problem.holding(array_bytes(fitted)),
        earlier=problem.earlier | {name: fitted},
        leaders=problem.leaders | {name} if proposal.leads else problem.leaders,
    )


def _blend(inputs: Inputs, problem: Problem, demanded: Collection[str]) -> tuple[State, Request]:
    """Give each member its share, drop those that earn none, and calibrate the decision.

    The request is the one that repeats the fit.
    """
    criterion, fits, tally = problem.criterion, problem.earlier, _tally(problem)
    criterion.floors = -np.inf if inputs.request.plain else tally.floors
    with problem.stopwatch("solve"):
        scores = {name: fit.scores for name, fit in fits.items()}
        sizes = {name: stored_bytes(fit.member) for name, fit in fits.items()}
        shares = earned_shares(problem.blending, scores, demanded, sizes)
        detector, held_scores = fit_detector(problem, blended(scores, shares))
        decision = criterion.decision(held_scores)
        summary = criterion.summary(held_scores, decision)
    kept = {name: fits[name] for name in shares}
    warnings = [warning for fit in kept.values() for warning in fit.warnings]
    warnings += warnings_about(problem, criterion, held_scores, decision, summary)
    for warning in warnings:
        logger.warning(warning)
    resolved = _resolved(inputs.request, kept)
    if detector:
        resolved = replace(resolved, detect_rare=True)
    held = {
        "scheme": problem.held.split or problem.held.scheme,
        "n_rows": problem.held.block.n_rows,
        "metric": criterion.metric,
        "score": summary[criterion.metric],
        "constant_score": summary["constant"].get(criterion.metric),
    }
    last = next(reversed(kept))
    plan = kept[last].plan or LEARNERS[last].plan(inputs)
    assert plan
    report = plan.describe(problem.job) | _member_reports(fits, shares)
    report |= {
        "search": problem.trials,
        "held_out": summary | held,
        "warnings": warnings,
        "flags": without_idle_options(resolved).flags(),
        "seconds": problem.stopwatch.seconds(),
    }
    members = {name: fit.member for name, fit in kept.items()}
    learned = (resolved.as_json(), inputs.indexing, problem.targets, tally)
    background = Columns(inputs.indexing, tally.largest_index).background(problem.draw.calibration)
    state = State(*learned, members, shares, decision, report)
    return replace(state, detector=detector, background=background), resolved


def _tally(problem: Problem) -> Tally:
    tallies = (fit.tally for fit in problem.earlier.values() if fit.tally)
    counted = next((t for t in tallies if len(t.label_counts) == problem.targets.n_outputs), None)
    return counted or count_rows(problem.source, problem.targets, problem.job)


def _resolved(request: Request, kept: dict[str, Fitted]) -> Request:
    """The request that gives these members again, with nothing left to search."""
    options: dict[str, Any] = {"max_hidden": Request.max_hidden}
    for name, learner in LEARNERS.items():
        options |= {} if name in kept else learner.absent
    for fit in kept.values():
        options |= fit.options
    return replace(request, **options)


def _member_reports(fits: dict[str, Fitted], shares: dict[str, float]) -> dict[str, Any]:
    report: dict[str, Any] = {learner.report_key: None for learner in LEARNERS.values()}
    for name, fit in fits.items():
        outcome = {"used": name in shares, "share": shares.get(name, 0.0)}
        report[LEARNERS[name].report_key] = outcome | fit.report
    # Programs read the nodes' curve and kernel at the top.
    return report | (fits["nodes"].report if "nodes" in shares else {})
