"""The plan of a whole run, from sizes alone. `--dry-run` shows it."""

from __future__ import annotations

import logging
import math
from dataclasses import astuple, replace
from typing import Any

from ooc_elm.data.source import RowSource
from ooc_elm.members import rules
from ooc_elm.members.member import MemberPlan
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.methods.registry import METHODS
from ooc_elm.members.nodes.pilot import PilotSize
from ooc_elm.members.nodes.precision import needs_pilot
from ooc_elm.members.nodes.sizes import is_settled, largest_nodes, methods_to_try
from ooc_elm.members.registry import OPTIONAL_MEMBERS, layered_member
from ooc_elm.members.tuners import TUNERS
from ooc_elm.model.scoring import evaluation_footprint
from ooc_elm.options import Request
from ooc_elm.passes.gram import encoding_footprint, solving_bytes
from ooc_elm.passes.job import Job
from ooc_elm.passes.planner import plan_pass
from ooc_elm.passes.sizing import Sizing
from ooc_elm.runtime.clock import measured_speed
from ooc_elm.training.estimates import estimate, testing_seconds
from ooc_elm.training.inputs import Inputs

logger = logging.getLogger("ooc_elm")


def outline_of(inputs: Inputs) -> dict[str, Any]:
    """Raises `BudgetError` if the job cannot fit."""
    request, work, template = inputs.request, inputs.work, inputs.template
    if template:
        empty = template.emptied(work.targets)
        plans = [plan for member in empty.members.values() if (plan := member.plan_update(work))]
        layer = template.nodes.layer
        layer_bytes = layer.lookup_bytes()
        method, n_hidden, precision = template.settings["method"], layer.n_hidden, layer.precision
    else:
        largest = largest_nodes(request, work.sizing)
        plans, n_hidden = _fresh_plans(request, largest, work.sizing), largest.hidden
        layer_bytes = METHODS[largest.method].layer_bytes(largest, work.sizing)
        methods = methods_to_try(request)
        method, precision = methods[0] if len(methods) == 1 else "auto", request.precision or "auto"
    phases = {name: n_bytes for plan in plans for name, n_bytes in plan.phases.items()}
    if inputs.test:
        phases["test"] = _testing_bytes(inputs, inputs.test, n_hidden, layer_bytes)
    return {
        "method": method,
        "task": request.task,
        "n_rows": work.source.info.n_rows,
        "n_hidden": n_hidden,
        "C": request.C,
        "precision": precision,
        **describe(replace(plans[0], phases=phases), work.job),
    }


def estimated_seconds(inputs: Inputs, n_hidden: int) -> float | list[float]:
    """On this machine, from start to end: a range, unless no search is left."""
    clock, (least, most) = inputs.work.clock, astuple(estimate(inputs))
    speed = clock.speed if clock.is_limited else measured_speed(inputs.work.job.budget.cores)
    spent, testing = inputs.work.stopwatch.seconds()["open"], testing_seconds(inputs, n_hidden)

    def here(planned: float) -> float:
        return round(spent + min(planned / speed, clock.seconds_left()) + testing / speed, 1)

    if inputs.template or is_settled(inputs.request):
        return here(math.sqrt(least * most))
    return [here(least), here(most)]


def describe(plan: MemberPlan, job: Job) -> dict[str, Any]:
    """A plan as the summary and `--dry-run` show it."""
    return {
        "processes": plan.main_pass.processes,
        "threads": plan.main_pass.threads,
        "tile_rows": plan.main_pass.tile_rows,
        "task_rows": plan.main_pass.task_rows,
        "memory": {
            "budget_bytes": job.budget.total_bytes,
            "planned_bytes": max([plan.planned_bytes, *job.ledger]),
            "phases": plan.phases,
        },
    }


def _testing_bytes(inputs: Inputs, test: RowSource, n_hidden: int, layer_bytes: int) -> int:
    """The peak of evaluating the test rows beside the finished model, if that fits."""
    job, targets = inputs.work.job, inputs.work.targets
    nodes = encoding_footprint(
        test.info, n_hidden, inputs.request.precision or "float64", layer_bytes
    )
    footprint = evaluation_footprint([nodes], targets.including(test.info).n_outputs)
    budget = job.budget.holding(layer_bytes + solving_bytes(n_hidden, targets.n_outputs, 0))
    peak = plan_pass(test.info, footprint, budget, test.shareable, job.cluster).planned_bytes
    remedy = ", or leave out --test and run `ooc-elm evaluate` afterwards"
    budget.require_total(peak, f"Testing {n_hidden} hidden nodes on {test.info.name}", remedy)
    return peak


def _fresh_plans(request: Request, largest: NodeSettings, sizing: Sizing) -> list[MemberPlan]:
    """Each member's plan at its largest, the nodes' first."""
    nodes = layered_member(largest.method).plan(largest, sizing)
    pilots = [] if is_settled(request) else [rules.COARSE_PILOT, rules.FINE_PILOT]
    pilots += [rules.PRECISION_PILOT] * needs_pilot(largest, sizing.info.n_rows)
    fitting = filter(None, (PilotSize(*size).within(sizing, largest) for size in pilots))
    phases = {
        "search": max((size.planned_bytes(sizing, largest) for size in fitting), default=0),
        largest.method: METHODS[largest.method].pass_bytes(largest, sizing),
    }
    plans = [replace(nodes, phases={k: v for k, v in phases.items() if v} | nodes.phases)]
    for name, kind in OPTIONAL_MEMBERS.items():
        if settings := TUNERS[name].largest(request, sizing):
            plan = kind.plan(settings, sizing)
            # Its fit checks the real sizes. If it does not fit, the model goes without it.
            if plan.planned_bytes <= sizing.budget.total_bytes:
                plans.append(plan)
    return plans
