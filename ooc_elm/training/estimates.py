"""How long a run will take, from sizes alone. Seconds are a typical core's, as in `MemberPlan`."""

from __future__ import annotations

from dataclasses import dataclass

from ooc_elm.members import rules
from ooc_elm.model.fitting.inputs import Inputs
from ooc_elm.passes.gram import encoding_footprint
from ooc_elm.passes.planner import pass_seconds, plan_pass

# Drawing the samples, fitting the probabilities and saving, which hardly grow with the file.
FIXED_SECONDS = 0.5


@dataclass(frozen=True)
class Estimate:
    """`least` is the cheapest run that tuning may choose, and `most` the costliest."""

    least: float
    most: float


def estimate(inputs: Inputs) -> Estimate:
    """Of fitting and saving the model. Rows held out by group or time make it two fits."""
    if inputs.template:
        plans = inputs.template.emptied(inputs.targets).plan_update(inputs)
        seconds = FIXED_SECONDS + sum(plan.seconds for plan in plans)
        return Estimate(seconds, seconds)
    spans = {one: one.seconds(inputs) for one in inputs.learners}
    most = sum(longest for _, longest in spans.values())
    # Unless they are asked for, those after the first member can be left out.
    least = sum(own[0] for one, own in spans.items() if one.is_demanded(inputs.request))
    least = least or next((shortest for shortest, _ in spans.values() if shortest), 0.0)
    n_fits = 2 if inputs.request.holdout in ("groups", "last") else 1
    return Estimate(n_fits * (FIXED_SECONDS + least), n_fits * (FIXED_SECONDS + most))


def testing_seconds(inputs: Inputs, n_hidden: int | None) -> float:
    """Other members score a row about as quickly as a small layer of nodes."""
    if not inputs.test:
        return 0.0
    info, job = inputs.test.info, inputs.job
    footprint = encoding_footprint(info, n_hidden or rules.FEWEST_NODES_ALONE, "float64", 0)
    plan = plan_pass(info, footprint, job.budget, inputs.test.shareable, job.cluster)
    return pass_seconds(info.n_rows * footprint.flops, plan)
