"""The nodes: one hidden layer that is drawn from the rows, by one of the published methods."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

from ooc_elm.errors import OptionError
from ooc_elm.head.accumulate import kernel_name
from ooc_elm.hidden.input_map import InputMap
from ooc_elm.hidden.layer import Layer, Nodes
from ooc_elm.hidden.projections import DrawnRows, RandomWeights, Weights
from ooc_elm.hidden.responses import Response
from ooc_elm.hidden.rows import Rows
from ooc_elm.hidden.scaling import Scaling
from ooc_elm.hidden.stand_ins import KnownDays
from ooc_elm.members import race, rules
from ooc_elm.members.learner import Learner
from ooc_elm.members.member import Additive
from ooc_elm.members.nodes.dual import DualMember
from ooc_elm.members.nodes.fitting import MadeLayer
from ooc_elm.members.nodes.layered import LayeredMember
from ooc_elm.members.nodes.member import NodesMember
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.methods.registry import METHODS, unused_options
from ooc_elm.members.nodes.pilot import PilotSize
from ooc_elm.members.nodes.precision import likely_precisions, needs_pilot
from ooc_elm.members.nodes.sizes import largest_nodes, methods_to_try, node_seconds
from ooc_elm.members.nodes.tuning import NodeTuner
from ooc_elm.members.problem import Fitted, MemberPlan, Problem, Proposal, Workload
from ooc_elm.options import Request
from ooc_elm.passes.gram import encoding_footprint, solving_bytes
from ooc_elm.runtime.machine import release_memory

_SETTINGS = ("method", "scale", "kernel", "gamma", "degree", "activation", "gain", "offset", "C")
# These options serve other members too, or only bound the search.
_UNDEMANDING = {"nodes", "max_hidden", "scale"}


def layered_member(method: str) -> type[LayeredMember]:
    return DualMember if METHODS[method].member == "dual" else NodesMember


class NodesLearner(Learner):
    name, title, report_key = "nodes", "hidden nodes", "nodes"
    methods = METHODS.keys()
    absent: ClassVar[dict[str, Any]] = {"nodes": False}
    tried: ClassVar[dict[str, str]] = {name: name for name in _SETTINGS}
    records = (
        *(NodesMember, DualMember, Layer, Nodes, Response, Scaling, KnownDays, InputMap),
        *(Rows, DrawnRows, RandomWeights, Weights),
    )
    checkpoint_records = (NodeSettings, MadeLayer)
    resumes_itself = True

    def suits_updatable(self, request: Request) -> bool:
        return issubclass(_kind(request), Additive)

    def is_demanded(self, request: Request) -> bool:
        if request.nodes is not None or request.method:
            return bool(request.nodes) or request.method in METHODS
        return bool(set(request.given_for("nodes")) - _UNDEMANDING)

    def is_refused(self, request: Request) -> bool:
        return request.nodes is False

    def check(self, request: Request) -> None:
        if request.nodes is False and (request.method in METHODS or request.plain):
            raise OptionError("--no-nodes contradicts --method and --plain, which name the nodes.")
        if request.plain and request.direct:
            raise OptionError("--plain is the published formula alone, so it cannot have --direct.")
        if request.plain and (request.demands_cells or request.maps_nodes):
            raise OptionError(
                "--plain is the published formula alone, so it has no cells and no map."
            )
        if request.maps_nodes and not getattr(
            METHODS.get(request.method or "rkelm"), "is_kernel", 0
        ):
            raise OptionError(
                f"--map serves kernels, and --method {request.method} has none. "
                "Use --method rkelm, or add --cells N."
            )
        if request.updatable and not self.suits_updatable(request):
            raise OptionError(
                f"--updatable rules out --method {request.method}. Use --method rkelm."
            )

    def idle_options(self, request: Request) -> set[str]:
        if not self.is_demanded(request) and (request.method or self.is_refused(request)):
            return set(request.given_for("nodes")) - {"nodes", "scale"}
        tried = (NodeSettings.of(replace(request, method=m)) for m in methods_to_try(request))
        return set.intersection(*map(unused_options, tried))

    def holds_all_rows(self, request: Request) -> bool:
        return _kind(request).holds_all_rows

    def plan(self, work: Workload) -> MemberPlan:
        request, sizing = work.request, work.sizing
        largest, methods = largest_nodes(request, sizing), methods_to_try(request)
        method, plan = METHODS[largest.method], layered_member(largest.method).plan(largest, sizing)
        pilots = [] if request.is_settled else [rules.COARSE_PILOT, rules.FINE_PILOT]
        pilots += [rules.PRECISION_PILOT] * needs_pilot(largest, sizing.info.n_rows)
        fitting = filter(None, (PilotSize(*size).within(sizing, largest) for size in pilots))
        phases = {
            "search": max((size.planned_bytes(sizing, largest) for size in fitting), default=0),
            largest.method: method.pass_bytes(largest, sizing),
        }
        facts = {
            "method": methods[0] if len(methods) == 1 else "auto",
            "n_hidden": largest.hidden,
            "precision": request.precision or "auto",
        }
        layer_bytes, precision = method.layer_bytes(largest, sizing), request.precision or "float64"
        scoring = encoding_footprint(sizing.info, largest.hidden, precision, layer_bytes)
        model_bytes = layer_bytes + solving_bytes(largest.hidden, sizing.n_outputs, 0)
        return replace(
            plan,
            phases={name: n for name, n in phases.items() if n} | plan.phases,
            facts=facts,
            scoring=replace(scoring, held=scoring.held + model_bytes),
        )

    def seconds(self, work: Workload) -> tuple[float, float]:
        sizing = work.sizing
        fewest = largest = largest_nodes(work.request, sizing)
        if "hidden" in largest.free and METHODS[largest.method].has_prefixes:
            fewest = replace(largest, hidden=min(largest.hidden, rules.FEWEST_NODES_BESIDE))
        least = node_seconds(replace(fewest, precision=likely_precisions(fewest, work)[0]), sizing)
        widest = replace(largest, precision=likely_precisions(largest, work)[-1])
        most = node_seconds(widest, sizing)
        if not work.request.is_settled:
            opening = PilotSize(*rules.COARSE_PILOT)
            finals = PilotSize(*rules.FINE_PILOT).for_finals(opening, sizing.info)
            most += rules.OPENING_TRIALS * opening.seconds(sizing, largest)
            most += rules.FINAL_TRIALS * finals.seconds(sizing, largest)
        return least, most

    def tune(self, problem: Problem) -> Proposal | None:
        if race.leaves_only_detail(problem) and not self.is_demanded(problem.request):
            return None
        return NodeTuner.of(problem).proposal(problem)

    def fit(self, settings: NodeSettings, problem: Problem) -> Fitted:
        problem.searches.clear()
        release_memory()
        fitted = layered_member(settings.method).fit(settings, problem)
        fitted.report["gram_kernel"] = kernel_name(fitted.member.describe()["precision"])
        return fitted

    def summary(self, info: dict[str, Any]) -> str:
        return f"{info['n_hidden']:,}, by {'plain ' * info['settings']['plain']}{info['method']}"


def _kind(request: Request) -> type[LayeredMember]:
    return layered_member(methods_to_try(request)[-1])
