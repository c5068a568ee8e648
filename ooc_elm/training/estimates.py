"""How long a run will take, from sizes alone. Seconds are a typical core's, as in `MemberPlan`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ooc_elm.members import rules
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.methods.registry import METHODS
from ooc_elm.members.nodes.pilot import PilotSize
from ooc_elm.members.nodes.planning import pass_seconds
from ooc_elm.members.nodes.precision import likely_precisions
from ooc_elm.members.nodes.sizes import is_settled, largest_nodes, node_seconds
from ooc_elm.members.registry import OPTIONAL_MEMBERS
from ooc_elm.members.tuners import TUNERS
from ooc_elm.options import Request
from ooc_elm.passes.gram import encoding_footprint
from ooc_elm.passes.planner import plan_pass
from ooc_elm.passes.sizing import Sizing
from ooc_elm.training.inputs import Inputs

# Drawing the samples, fitting the probabilities and saving, which hardly grow with the file.
FIXED_SECONDS = 0.5
# With its own search, an optional member takes up to this many times the seconds of its fit.
_TUNED_COST = 2


@dataclass(frozen=True)
class Estimate:
    """`least` is the cheapest run that tuning may choose, and `most` the costliest."""

    least: float
    most: float


def estimate(inputs: Inputs) -> Estimate:
    """Of fitting and saving the model. Rows held out by group or time make it two fits."""
    request, work, template = inputs.request, inputs.work, inputs.template
    if template:
        members = template.emptied(work.targets).members.values()
        plans = [plan for member in members if (plan := member.plan_update(work))]
        seconds = FIXED_SECONDS + sum(plan.seconds for plan in plans)
        return Estimate(seconds, seconds)
    sizing, largest = work.sizing, largest_nodes(request, work.sizing)
    fewest = largest
    if "hidden" in largest.free and METHODS[largest.method].has_prefixes:
        fewest = replace(largest, hidden=min(largest.hidden, rules.FEWEST_NODES_BESIDE))
    least = node_seconds(replace(fewest, precision=likely_precisions(fewest, work)[0]), sizing)
    most = node_seconds(replace(largest, precision=likely_precisions(largest, work)[-1]), sizing)
    if not is_settled(request):
        most += _search_seconds(largest, sizing)
    for name, tuner in TUNERS.items():
        seconds = _member_seconds(name, tuner.largest(request, sizing), sizing)
        most += seconds * (1 if is_settled(request) else _TUNED_COST)
        if name == "linear" and work.clock.is_limited:
            least += _shortest_linear_seconds(request, sizing)
        elif tuner.is_demanded(request) and work.clock.is_limited:
            least += _member_seconds(name, tuner.cheapest(request, sizing), sizing)
        elif tuner.is_demanded(request):
            least += seconds
    n_fits = 2 if request.holdout in ("groups", "last") else 1
    return Estimate(n_fits * (FIXED_SECONDS + least), n_fits * (FIXED_SECONDS + most))


def testing_seconds(inputs: Inputs, n_hidden: int) -> float:
    if not inputs.test:
        return 0.0
    info, job = inputs.test.info, inputs.work.job
    footprint = encoding_footprint(info, n_hidden, "float64", 0)
    plan = plan_pass(info, footprint, job.budget, inputs.test.shareable, job.cluster)
    return pass_seconds(info.n_rows * footprint.flops, plan)


def _search_seconds(largest: NodeSettings, sizing: Sizing) -> float:
    opening = PilotSize(*rules.COARSE_PILOT)
    finals = PilotSize(*rules.FINE_PILOT).for_finals(opening, sizing.info)
    seconds = rules.OPENING_TRIALS * opening.seconds(sizing, largest)
    return seconds + rules.FINAL_TRIALS * finals.seconds(sizing, largest)


def _shortest_linear_seconds(request: Request, sizing: Sizing) -> float:
    """On rows of many features, auto keeps the linear member however short the time is."""
    settings = TUNERS["linear"].largest(request, sizing)
    if not (settings and (request.direct or sizing.census.n_distinct > rules.WIDE_FEATURES)):
        return 0.0
    if "direct_passes" not in request.given():
        settings = replace(settings, passes=rules.FEWEST_LINEAR_PASSES)
    is_searched = not (request.direct_scale and request.direct_c)
    search_share = rules.LINEAR_SEARCH_TIME_SHARE * is_searched
    if is_searched and request.task != "regression":
        settings = replace(settings, loss=request.direct_loss or "hinge")
    return _member_seconds("linear", settings, sizing) / (1 - search_share)


def _member_seconds(name: str, settings: object, sizing: Sizing) -> float:
    return OPTIONAL_MEMBERS[name].plan(settings, sizing).seconds if settings else 0.0
