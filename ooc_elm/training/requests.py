"""Checking what the user asked for, before any row is read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ooc_elm.errors import OptionError
from ooc_elm.members.registry import LEARNERS, idle_options
from ooc_elm.options import Request, flag_of


def checked_request(keywords: Mapping[str, Any], has_centres: bool) -> Request:
    """The training options among `keywords`, none of which contradicts another or is idle."""
    request = Request.take_from(keywords)
    if has_centres:
        if request.method not in (None, "rkelm"):
            raise OptionError(f"centres are for the method rkelm, not {request.method}.")
        request = replace(request, method="rkelm")
    for learner in LEARNERS.values():
        learner.check(request)
        if (
            request.updatable
            and learner.is_demanded(request)
            and not learner.suits_updatable(request)
        ):
            raise OptionError(
                f"--updatable rules out the {learner.title}: it takes the old rows to keep that "
                "member exact. Leave out one of the two."
            )
    if idle := idle_options(request):
        raise OptionError(
            f"{flag_of(idle[0])} would have no effect, since the other options give a model that "
            "does not use it. Leave it out, or ask for the member or kernel that it belongs to."
        )
    return request


def check_saving(
    request: Request, output: object, slim: bool, resume: bool, checkpoint_every: float | None
) -> None:
    if slim and request.updatable:
        raise OptionError("--slim drops the sums that --updatable is for. Give one of them.")
    given = {"slim": slim, "resume": resume, "checkpoint_every": checkpoint_every is not None}
    for name in filter(given.get, given):
        if output is None:
            raise OptionError(f"{name} needs output=, the path of the model's file.")
