"""A fresh model: draw the samples, tune and fit each member, and blend them."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ooc_elm.data.block import Block
from ooc_elm.errors import BudgetError
from ooc_elm.members.member import Fitted, Problem
from ooc_elm.members.nodes.planning import NodePlanner
from ooc_elm.members.table import OPTIONAL_MEMBERS, layered_member
from ooc_elm.model.state import State
from ooc_elm.options import Request
from ooc_elm.passes.draws import Draw, HeldOut
from ooc_elm.passes.gram import OverflowingRows
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.records import array_bytes
from ooc_elm.training.inputs import Inputs
from ooc_elm.training.outline import describe
from ooc_elm.tuning.blending import blended, earned_shares
from ooc_elm.tuning.criterion import Criterion
from ooc_elm.tuning.nodes import NodeTuner
from ooc_elm.tuning.pilot import TrialLog
from ooc_elm.tuning.sizes import largest_nodes
from ooc_elm.tuning.table import TUNERS

logger = logging.getLogger("ooc_elm")


@dataclass(frozen=True)
class Fits:
    """The fitted members by name, and the trials that led to their settings."""

    members: dict[str, Fitted]
    trials: TrialLog


def draw_samples(inputs: Inputs) -> Problem:
    """Fix the random order of the rows, and the rows on which every choice is judged."""
    request, work, centres = inputs.request, inputs.work, inputs.centres
    n_outputs = work.targets.n_outputs
    with work.stopwatch("draw"):
        draw = Draw(work.source, request.seed, n_outputs)
        if request.method and layered_member(request.method).holds_all_rows:
            centres = Block.concatenate(work.source.blocks(owned=True))
            held = HeldOut(centres, "leave-one-out", distinct=True)
        elif inputs.validation:
            held = Draw(inputs.validation, request.seed, n_outputs, hold_out=False).as_validation()
        else:
            held = draw.held
    judge = Criterion(str(request.metric), work.targets, held)
    return Problem(**vars(work), draw=draw, held=held, judge=judge, centres=centres)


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
        fit = proposal and stage(
            name, partial(_fit_optional, name, proposal.settings, request, problem)
        )
        if proposal and fit:
            fitted[name], problem = fit, problem.holding(array_bytes(fit))
            limits += [proposal.most_nodes] if proposal.most_nodes else []
    with stopwatch("search"):
        settings = stage(
            "nodes settings", partial(nodes.settings, problem, min(limits, default=None))
        )
    del nodes
    release_memory()
    fitted = {"nodes": layered_member(settings.method).fit(settings, problem)} | fitted
    return Fits(fitted, trials)


def blend(inputs: Inputs, problem: Problem, fits: Fits) -> State:
    """Give each member its share, drop those that earn none, and calibrate the decision."""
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
    for warning in (warning for fit in kept.values() for warning in fit.warnings):
        logger.warning(warning)
    resolved = _resolved(request, kept)
    held = {"scheme": problem.held.scheme, "n_rows": problem.held.block.n_rows}
    report = describe(nodes.plan, problem.job) | _member_reports(fits, shares)
    report |= {
        "search": fits.trials,
        "held_out": summary | held | {"metric": judge.metric, "score": summary[judge.metric]},
        "flags": resolved.flags(),
    }
    members = {name: fit.member for name, fit in kept.items()}
    learned = (inputs.indexing, problem.targets, nodes.tally)
    return State(resolved.as_json(), *learned, members, shares, decision, report)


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
