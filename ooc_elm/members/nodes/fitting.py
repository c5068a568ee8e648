"""Fitting the nodes: make the layer, sum over all rows, and choose C on the held-out ones."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace

import numpy as np

from ooc_elm.data.source import BlockSource
from ooc_elm.errors import BudgetError
from ooc_elm.hidden.layer import Layer
from ooc_elm.members.nodes.layered import require_weight
from ooc_elm.members.nodes.methods.making import make_layer
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.methods.registry import METHODS
from ooc_elm.members.nodes.planning import NodePlanner, NodesPlan
from ooc_elm.members.nodes.rounding import (
    TOLERATED_FLOAT32_ERROR,
    TOLERATED_NOISE,
    in_precision,
    wider_than,
)
from ooc_elm.members.nodes.selection import Choice, Selection, prefixes_of
from ooc_elm.members.problem import Problem, Workload
from ooc_elm.passes.gram import GramTask, OverflowingRows, Totals, accumulate
from ooc_elm.passes.planner import Plan
from ooc_elm.passes.tally import Tally
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.progress import step
from ooc_elm.runtime.team import Team

logger = logging.getLogger("ooc_elm")


@dataclass(eq=False)
class MadeLayer:
    """`code_errors` is each node's rounding, and `n_bytes` the layer's size if above the plan's."""

    layer: Layer
    code_errors: np.ndarray | None
    n_bytes: int
    loses_digits: bool = False


@dataclass(eq=False)
class Summed:
    """The layer as it was kept, the totals of all rows, and the choice made on the way."""

    layer: Layer
    totals: Totals
    choice: Choice
    plan: NodesPlan
    warnings: list[str]


def sum_and_choose(settings: NodeSettings, problem: Problem) -> Summed:
    checkpoints, warnings = problem.checkpoints, []
    with problem.stopwatch("layer"), step("Making nodes"):
        made = checkpoints.stage("layer", lambda: layer_within_budget(settings, problem))
    while (outcome := _try_precision(settings, made, problem)) is None:
        precision = wider_than(made.layer.precision)[0]
        if not problem.is_trial:
            logger.info(
                "%s is too coarse for these rows; the pass is repeated in %s.",
                made.layer.precision,
                precision,
            )
        made = MadeLayer(made.layer.with_precision(precision), None, made.n_bytes)
        checkpoints.replace("layer", made)
    totals, plan, choice = outcome
    precision = made.layer.precision
    if made.loses_digits:
        choice.noise = np.inf
        warnings.append(
            "float32 loses digits of these inputs. Use --scale standard or --precision float64."
        )
    elif choice.noise > TOLERATED_NOISE[precision]:
        warnings.append(
            f"Rounding in {precision} limits this model's accuracy. "
            f"--precision {wider_than(precision)[0]} would be better."
        )
    layer = made.layer.prefix(choice.n_hidden)
    totals.sums.truncate(choice.n_hidden)
    checkpoints.replace("layer", None)
    del made  # frees the tables of the nodes that were cut
    if problem.held.scheme == "hold-out":
        with problem.stopwatch("solve"):
            _learn_held_rows(layer, totals, plan.local, problem)
    return Summed(layer, totals, choice, plan, warnings)


def gram_pass(task: GramTask, plan: Plan, work: Workload) -> Totals:
    """Sum over all rows, going on from a checkpoint if there is one."""
    release_memory()
    with work.stopwatch("gram"):
        totals, start = work.checkpoints.progress()
        totals = accumulate(
            work.source, task, plan, work.job, totals, start, work.checkpoints.offer
        )
    release_memory()
    return totals


def layer_within_budget(
    settings: NodeSettings, problem: Problem, planner: NodePlanner | None = None
) -> MadeLayer:
    """If the drawn rows are larger than planned and `hidden` is free, fewer nodes are made."""
    planner = planner or NodePlanner(problem.sizing)
    estimate = METHODS[settings.method].layer_bytes(settings, planner.sizing)
    measured = 0

    def reserve(layer_bytes: int) -> None:
        nonlocal measured
        if layer_bytes > estimate:
            measured = layer_bytes
            replace(planner, layer_bytes=measured).checked_plan(settings)

    release_memory()
    threads = planner.checked_plan(settings).local.threads
    job = problem.job.holding(planner.sizing.sample_bytes())
    try:
        exact = make_layer(settings, problem.draw, job, threads, reserve, problem.centres)
    except BudgetError:
        if "hidden" not in settings.free or not measured or settings.hidden == 1:
            raise
        exact = None
    if exact is None:
        fewer = max(1, int(0.9 * replace(planner, layer_bytes=measured).largest_hidden(settings)))
        return layer_within_budget(replace(settings, hidden=fewer), problem)
    layer, errors, share = in_precision(exact, settings.precision, problem.draw.calibration)
    loses_digits = settings.precision == "float32" and share > TOLERATED_FLOAT32_ERROR
    if loses_digits and "precision" in settings.free:
        return MadeLayer(exact, None, measured)
    return MadeLayer(layer, errors, measured, loses_digits)


def _try_precision(
    settings: NodeSettings, made: MadeLayer, problem: Problem
) -> tuple[Totals, NodesPlan, Choice] | None:
    """The pass and the choice of C and nodes; None if it takes a wider precision."""
    layer, held = made.layer, problem.held
    can_widen = "precision" in settings.free and bool(wider_than(layer.precision))
    actual = settings.fixed(hidden=layer.n_hidden, precision=layer.precision)
    plan = NodePlanner(problem.sizing, made.n_bytes).checked_plan(actual)
    tunes_C = "C" in settings.free
    cuts = "hidden" in settings.free and METHODS[settings.method].has_prefixes
    sizes = prefixes_of(layer.n_hidden) if cuts else [layer.n_hidden]
    try:
        totals = gram_pass(GramTask(layer, problem.targets, held.marked), plan.main_pass, problem)
        require_weight(problem, totals.sums.weight)
        with problem.stopwatch("solve"), step("Solving"), Team(plan.local.threads) as team:
            selection = Selection(
                totals,
                layer,
                not settings.plain,
                problem,
                team,
                keep_codes=plan.keep_codes and tunes_C,
                code_errors=made.code_errors,
            )
            choice = selection.choose(None if tunes_C else settings.C, sizes, settings.C)
    except OverflowingRows:
        if can_widen:
            return None
        raise
    is_too_coarse = choice.noise > TOLERATED_NOISE[layer.precision]
    return None if is_too_coarse and can_widen else (totals, plan, choice)


def _learn_held_rows(layer: Layer, totals: Totals, plan: Plan, problem: Problem) -> None:
    """Add them to the sums, each as often as the pass met it. They are already counted."""
    block, info = problem.held.block, problem.source.info
    weights = totals.copies * (1.0 if block.weights is None else block.weights)
    source = BlockSource(replace(block, weights=weights), info.name, info.labels)
    uncounted = replace(totals, tally=Tally.empty(problem.targets.n_outputs))
    release_memory()
    task = GramTask(layer, problem.targets)
    accumulate(source, task, plan, problem.job, uncounted, label="Held-out rows")
