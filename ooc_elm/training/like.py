"""`--like`: learning rows with another model's frozen part and penalties."""

from __future__ import annotations

from dataclasses import replace

from ooc_elm.errors import OptionError
from ooc_elm.members.table import OPTIONAL_MEMBERS
from ooc_elm.model.learning import learned, solved
from ooc_elm.model.model import Model
from ooc_elm.model.state import State
from ooc_elm.options import Request, flag_of
from ooc_elm.training.inputs import Inputs
from ooc_elm.training.outline import describe
from ooc_elm.tuning.table import TUNERS


def template_of(model: Model, request: Request) -> State:
    """The model without its rows, and without any member that the request rules out."""
    state = model._state.emptied(model._state.targets)
    for name in OPTIONAL_MEMBERS:
        if name in state.members and TUNERS[name].is_refused(request):
            state = state.without_member(name)
    settings = Request().as_json() | state.settings | {"hidden": model.n_hidden}
    for name, value in request.given().items():
        if name != "C" and value != settings[name]:
            raise OptionError(
                f"{flag_of(name)} {value} contradicts --like, whose model has {settings[name]}. "
                "Leave it out."
            )
    return state


def learn_like(template: State, inputs: Inputs) -> State:
    work, C = inputs.work, inputs.request.C
    state = template.emptied(work.targets)
    plan = state.nodes.plan_update(work)
    assert plan
    state = learned(state, work)
    if C and C != state.nodes.C:
        with work.stopwatch("solve"):
            state = solved(state, C, work.job.budget)
    return replace(state, report=describe(plan, work.job))
