"""Checking what the user asked for, before any row is read."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any

from ooc_elm.errors import OptionError
from ooc_elm.members.member import is_updatable
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.methods.registry import METHODS, unused_options
from ooc_elm.members.nodes.sizes import methods_to_try
from ooc_elm.members.registry import OPTIONAL_MEMBERS, layered_member
from ooc_elm.members.tuners import TUNERS
from ooc_elm.options import CELL_OPTIONS, Request, flag_of

logger = logging.getLogger("ooc_elm")


def take_request(keywords: dict[str, Any], has_centres: bool) -> Request:
    """Remove the training options from `keywords`.

    Bad formulas and contradictions are refused, and options that will have no effect are named.
    """
    request = Request.take_from(keywords)
    if has_centres:
        if request.method not in (None, "rkelm"):
            raise OptionError(f"centres are for the method rkelm, not {request.method}.")
        request = replace(request, method="rkelm")
    if request.plain and request.direct:
        raise OptionError("--plain is the published formula alone, so it cannot have --direct.")
    if request.plain and (request.demands_cells or request.maps_nodes):
        raise OptionError("--plain is the published formula alone, so it has no cells and no map.")
    if request.maps_nodes and request.method and not METHODS[request.method].is_kernel:
        raise OptionError(
            f"--map serves kernels, and --method {request.method} has none. "
            "Use --method rkelm, or add --cells N."
        )
    if request.updatable:
        _require_updatable(request)
    unused = [unused_options(NodeSettings.of(request, method=m)) for m in methods_to_try(request)]
    idle = {*CELL_OPTIONS} if request.cells == 0 else set()
    for name in request.given():
        if name in idle or all(name in names for names in unused):
            logger.warning("%s has no effect on this kind of model.", flag_of(name))
    return request


def _require_updatable(request: Request) -> None:
    kinds = [kind for name, kind in OPTIONAL_MEMBERS.items() if TUNERS[name].is_demanded(request)]
    if request.method and not is_updatable(layered_member(request.method)):
        raise OptionError(f"--updatable rules out --method {request.method}. Use --method rkelm.")
    for kind in kinds:
        if not is_updatable(kind):
            raise OptionError(
                f"--updatable rules out {kind.title}, which need the old rows to stay exact. "
                "Leave out one of the two."
            )
