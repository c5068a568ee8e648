"""Which methods auto may try, and how many nodes it makes."""

from __future__ import annotations

import bisect
from dataclasses import replace

from ooc_elm.members import rules
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.methods.registry import METHODS
from ooc_elm.members.nodes.planning import NodePlanner
from ooc_elm.options import Request
from ooc_elm.passes.sizing import Sizing
from ooc_elm.runtime.clock import Clock


def methods_to_try(request: Request) -> list[str]:
    """The named method, or those that the other options leave to auto."""
    if request.method in METHODS:
        return [str(request.method)]
    kernel = (
        request.kernel or request.degree or (request.gamma and request.activation != "gaussian")
    )
    nodes = (
        request.activation or request.gain or {"subset_rows", "subset_ratio"} & {*request.given()}
    )
    if (kernel and not nodes) or request.maps_nodes:
        return ["rkelm"]
    return ["fsvd"] if (nodes or request.plain) and not kernel else ["rkelm", "fsvd"]


def largest_nodes(request: Request, sizing: Sizing) -> NodeSettings:
    """The settings that need the most memory among those that tuning may choose."""
    settings = NodeSettings.of(replace(request, method=methods_to_try(request)[-1]))
    return sized(settings, request.max_hidden, sizing)


def sized(settings: NodeSettings, max_hidden: int, sizing: Sizing) -> NodeSettings:
    """With the nodes to make: as given, or for auto the most that the rows and the budget allow.

    A free precision starts at the narrowest, so that the plan has room for all of them.
    """
    method, n_rows = METHODS[settings.method], sizing.info.n_rows
    if "precision" in settings.free:
        settings = replace(settings, precision=method.precisions[-1])
    if "hidden" not in settings.free:
        return replace(settings, hidden=method.possible_nodes(settings.hidden, n_rows))
    most = min(method.most_nodes(n_rows), max_hidden)
    largest = NodePlanner(sizing).largest_hidden(replace(settings, hidden=most))
    # Round, so that the choice does not follow small changes in the interpreter's size.
    rounded = largest if largest in (most, *range(100)) else largest // 100 * 100
    return replace(settings, hidden=method.possible_nodes(max(1, rounded), n_rows))


def node_seconds(settings: NodeSettings, sizing: Sizing, cores: int | None = None) -> float:
    """What fitting these nodes is planned to take, on the budget's cores or on so many."""
    if cores:
        sizing = replace(sizing, budget=replace(sizing.budget, cores=cores), cluster=None)
    return NodePlanner(sizing).plan(settings.fixed(precision=settings.precision)).seconds


def within_time(settings: NodeSettings, sizing: Sizing, clock: Clock) -> NodeSettings:
    """With no more nodes than the clock allows, unless their number is given."""
    if not clock.is_limited or "hidden" not in settings.free:
        return settings
    allowed = rules.NODES_TIME_SHARE * clock.affordable_seconds()

    def is_too_slow(n_hidden: int) -> bool:
        return node_seconds(replace(settings, hidden=n_hidden), sizing) > allowed

    if not is_too_slow(settings.hidden):
        return settings
    most = bisect.bisect(range(1, settings.hidden), False, key=is_too_slow) // 10 * 10
    fewer = min(settings.hidden, max(most, rules.FEWEST_NODES_IN_TIME))
    return replace(
        settings, hidden=METHODS[settings.method].possible_nodes(fewer, sizing.info.n_rows)
    )
