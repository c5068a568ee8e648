"""Setting aside members that cannot forget or merge without the rows, and bringing them back."""

from __future__ import annotations

from dataclasses import replace

from ooc_elm.errors import ModelError
from ooc_elm.members.registry import LEARNERS
from ooc_elm.model.changes.blends import SetAside
from ooc_elm.model.state import State


def inexact_members(state: State) -> list[str]:
    return [name for name in state.members if name not in state.additive]


def with_exact_members(state: State, keep_weights: bool = False) -> State:
    """With exact members only. The others are emptied, unless a refit will start from them."""
    members = {name: state.updatable[name] for name in inexact_members(state)}
    if not members:
        return state
    rest, report = state, {}
    for name in members:
        rest = rest.without_member(name)
        if entry := state.report.get(key := LEARNERS[name].report_key):
            report[key] = entry | {"used": False, "share": 0.0, "awaits_refit": True}
    if fallback := state.fallback:
        shares = {name: fallback.shares[name] for name in rest.members}
        rest = replace(rest, shares=shares, decision=fallback.decision)
        if held_out := state.report.get("held_out"):
            report["held_out"] = held_out | fallback.held_out
    settings = {name: state.settings.get(name) for m in members for name in LEARNERS[m].absent}
    former = {key: state.report[key] for key in report}
    set_aside = SetAside(members, state.shares, state.decision, settings, former)
    return replace(
        rest,
        report=state.report | report,
        set_aside=set_aside if keep_weights else set_aside.emptied(),
        history=replace(state.history, approximate=[]),
    )


def with_all_members(state: State) -> State:
    """With every member in its place again. Those that were set aside must then be refitted."""
    if not (set_aside := state.set_aside):
        return state
    return replace(
        state,
        members=state.members | set_aside.members,
        shares=set_aside.shares,
        decision=set_aside.decision,
        settings=state.settings | set_aside.settings,
        report=state.report | set_aside.report,
        set_aside=None,
    )


def set_aside_warning(state: State, action: str) -> str | None:
    """What `with_exact_members` costs this model, and the remedy. Raises if nothing is left."""
    if not (names := inexact_members(state)):
        return None
    titles = " and ".join(LEARNERS[name].title for name in names)
    if not state.additive:
        raise ModelError(
            f"This model's {titles} cannot {action} without the rows. Give --refit with all the "
            "rows that the result has learned. The model is unchanged."
        )
    share, fallback = sum(state.shares[name] for name in names), state.fallback
    cost = f"They gave {share:.0%} of the score, and the model has no held-out score without them."
    if fallback and None not in (fallback.full_score, fallback.held_out["score"]):
        cost = (
            f"In training, held-out {fallback.held_out['metric']} was {fallback.full_score:.4g} "
            f"with them and {fallback.held_out['score']:.4g} without."
        )
    return (
        f"The {titles} cannot {action} without the rows, so they are dropped. {cost} "
        "To keep them, give --refit with all the rows that the result has learned; "
        "`merge MODEL --refit DATA` brings them back later. A model trained with --updatable "
        "never needs that."
    )
