"""`--like`: learning rows with another model's frozen part and penalties."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ooc_elm.data.labels import label_key
from ooc_elm.errors import OptionError
from ooc_elm.head.accumulate import kernel_name
from ooc_elm.members.registry import LEARNERS, is_ruled_out
from ooc_elm.model.changes.history import History
from ooc_elm.model.changes.learning import learned_afresh, solved
from ooc_elm.model.fitting.inputs import Inputs
from ooc_elm.model.model import Model
from ooc_elm.model.state import State
from ooc_elm.options import Request, flag_of


def template_of(model: Model, request: Request) -> State:
    """The model without its rows, and without any member that the request rules out."""
    state = model._state
    state.require("like")
    history = History(holds_forgotten=state.history.holds_forgotten)
    state = state.emptied(state.targets)
    refused = [name for name, learner in LEARNERS.items() if is_ruled_out(learner, request)]
    if set(refused) >= set(state.members):
        raise OptionError("These options rule out every member of --like's model. Leave them out.")
    if request.updatable or request.direct is False:
        state = replace(state, set_aside=None)
    for name in set(refused) & set(state.members):
        state = replace(state.without_member(name), set_aside=None)
    settings = Request().as_json() | state.settings | {"hidden": model.n_hidden or None}
    for name, value in request.given().items():
        if name not in ("C", "updatable") and _comparable(value) != _comparable(settings[name]):
            raise OptionError(
                f"{flag_of(name)} {value} contradicts --like, whose model has {settings[name]}. "
                "Leave it out."
            )
    return replace(state, history=history)


def learn_like(template: State, inputs: Inputs) -> State:
    """Every member is fitted to the new rows alone."""
    state, C = template.emptied(inputs.targets), inputs.request.C
    report = state.plan_update(inputs)[-1].describe(inputs.job)
    if state.nodes:
        report["gram_kernel"] = kernel_name(state.nodes.layer.precision)
    state = learned_afresh(state, inputs)
    if C and C != state.C:
        with inputs.stopwatch("solve"):
            state = solved(state, C, inputs.job.budget)
    return replace(state, report=report, history=template.history)


def _comparable(value: object) -> object:
    """A model file spells the labels of class weights as text."""
    if isinstance(value, Mapping):
        return {label_key(label): float(weight) for label, weight in value.items()}
    return value
