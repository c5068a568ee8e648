"""The learner of each member, and which of them a request leaves to try."""

from __future__ import annotations

from dataclasses import replace

from ooc_elm.errors import OptionError
from ooc_elm.members.cells.learner import CellsLearner
from ooc_elm.members.learner import Learner
from ooc_elm.members.linear.learner import LinearLearner
from ooc_elm.members.network.learner import NetworkLearner
from ooc_elm.members.nodes.learner import NodesLearner
from ooc_elm.objective.losses import Loss
from ooc_elm.options import Request, flag_of

# In the order of fitting. Each one sees the held-out scores of those before it.
LEARNERS: dict[str, Learner] = {
    learner.name: learner
    for learner in (NetworkLearner(), CellsLearner(), LinearLearner(), NodesLearner())
}


def is_ruled_out(learner: Learner, request: Request) -> bool:
    is_inexact = request.updatable and not learner.suits_updatable(request)
    return is_inexact or learner.is_refused(request)


def idle_options(request: Request) -> list[str]:
    """The options that were given and would have no effect."""
    idle = {name for learner in LEARNERS.values() for name in learner.idle_options(request)}
    return [name for name in request.given() if name in idle]


def without_idle_options(request: Request) -> Request:
    return replace(request, **{name: getattr(Request, name) for name in idle_options(request)})


def learners_for(request: Request, loss: Loss) -> list[Learner]:
    """Those that the user demands, and unless a method is named, all others that apply."""
    is_auto, chosen = not (request.method or request.plain), []
    name = request.loss or loss.name
    for learner in LEARNERS.values():
        if learner.is_demanded(request) and not learner.serves(loss):
            flags = map(flag_of, request.given_for(learner.name))
            is_named = request.method in learner.methods
            asked = f"--method {request.method}" if is_named else " with ".join(flags)
            raise OptionError(
                f"{asked} cannot learn the {name} loss, since the {learner.title} do not serve it. "
                "Leave that out, and a member that can is chosen."
            )
        is_free = is_auto and learner.serves(loss) and not is_ruled_out(learner, request)
        if is_free or learner.is_demanded(request):
            chosen.append(learner)
    if not chosen:
        raise OptionError(
            f"These options leave no member that can learn the {name} loss. "
            "Leave out --updatable and the flags that turn members off."
        )
    return chosen
