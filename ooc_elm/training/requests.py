"""Checking what the user asked for, before any row is read."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any

from ooc_elm.errors import OptionError
from ooc_elm.members.registry import LEARNERS
from ooc_elm.options import Request, flag_of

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
    idle = {name for learner in LEARNERS.values() for name in learner.idle_options(request)}
    for name in request.given():
        if name in idle:
            logger.warning("%s has no effect on this kind of model.", flag_of(name))
    return request
