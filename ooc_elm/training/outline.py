"""The plan of a whole run, from sizes alone. `--dry-run` shows it."""

from __future__ import annotations

import math
from dataclasses import astuple, replace
from typing import Any

from ooc_elm.data.source import RowSource
from ooc_elm.errors import OptionError
from ooc_elm.members.problem import MemberPlan
from ooc_elm.model.fitting.inputs import Inputs
from ooc_elm.model.scoring import evaluation_footprint
from ooc_elm.passes.planner import Footprint, plan_pass
from ooc_elm.runtime.clock import measured_speed
from ooc_elm.training.estimates import estimate, testing_seconds


def outline_of(inputs: Inputs) -> dict[str, Any]:
    """Raises `BudgetError` if the job cannot fit."""
    request, template = inputs.request, inputs.template
    facts = {"method": request.method or "auto", "n_hidden": 0, "precision": None}
    if template:
        plans = template.emptied(inputs.targets).plan_update(inputs)
        described = template.describe()
        facts = {name: described[name] for name in facts}
        scoring = [m.scoring_footprint(inputs.source.info) for m in template.members.values()]
    else:
        plans = _affordable_plans(inputs)
        facts |= {name: fact for plan in plans for name, fact in plan.facts.items()}
        scoring = [plan.scoring for plan in plans if plan.scoring]
    phases = {name: n_bytes for plan in reversed(plans) for name, n_bytes in plan.phases.items()}
    if inputs.test and scoring:
        # In training, each member gets only the room that the earlier ones leave.
        together = [scoring] if template else [[one] for one in scoring]
        phases["test"] = max(_testing_bytes(inputs, inputs.test, some) for some in together)
    job = {"task": request.task, "n_rows": inputs.source.info.n_rows, "C": request.C}
    return facts | job | replace(plans[-1], phases=phases).describe(inputs.job)


def estimated_seconds(inputs: Inputs, n_hidden: int) -> float | list[float]:
    """On this machine, from start to end: a range, unless no search is left."""
    clock, (least, most) = inputs.clock, astuple(estimate(inputs))
    speed = clock.speed if clock.is_limited else measured_speed(inputs.job.budget.cores)
    spent, testing = inputs.stopwatch.seconds()["open"], testing_seconds(inputs, n_hidden)

    def here(planned: float) -> float:
        return round(spent + min(planned / speed, clock.seconds_left()) + testing / speed, 1)

    if inputs.template or inputs.request.is_settled:
        return here(math.sqrt(least * most))
    return [here(least), here(most)]


def _affordable_plans(inputs: Inputs) -> list[MemberPlan]:
    """Each member's plan at its largest. Its fit checks the real sizes, so it may yet run."""
    plans = [plan for learner in inputs.learners if (plan := learner.plan(inputs))]
    if not plans:
        raise OptionError("These options leave no member that suits so few rows. Turn fewer off.")
    if fitting := [plan for plan in plans if plan.planned_bytes <= inputs.job.budget.total_bytes]:
        return fitting
    smallest = min(plans, key=lambda plan: plan.planned_bytes)
    inputs.job.require(smallest.planned_bytes, "Training")
    return [smallest]


def _testing_bytes(inputs: Inputs, test: RowSource, scoring: list[Footprint]) -> int:
    """The peak of evaluating the test rows beside the finished model, if that fits."""
    job, n_outputs = inputs.job, inputs.targets.including(test.info).n_outputs
    footprint = evaluation_footprint(scoring, n_outputs)
    peak = plan_pass(test.info, footprint, job.budget, test.shareable, job.cluster).planned_bytes
    remedy = ", or leave out --test and run `ooc-elm evaluate` afterwards"
    job.budget.require_total(peak, f"Testing the model on {test.info.name}", remedy)
    return peak
