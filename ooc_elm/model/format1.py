"""Release 1.0.0's records, as its files and pickles name them, and what they become."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from ooc_elm.members.linear.member import LinearMember
from ooc_elm.members.nodes.learner import layered_member


class State(SimpleNamespace):
    """frozen, targets, tally, C, coefficients, decision, linear and report."""


class Frozen(SimpleNamespace):
    """settings, layer and indexing."""


class Linear(SimpleNamespace):
    """scaling, features, weights and share."""


RECORDS = (State, Frozen, Linear)


def upgraded(old: dict[str, Any]) -> dict[str, Any]:
    """The fields of today's `State`, from those of format 1."""
    frozen, linear, settings = old["frozen"], old["linear"], old["frozen"].settings
    nodes = layered_member(settings["method"])(
        frozen.layer, not settings["plain"], old["C"], old["coefficients"]
    )
    members: dict[str, Any] = {"nodes": nodes}
    shares = {"nodes": 1.0}
    if linear:
        members["linear"] = LinearMember(
            linear.scaling,
            linear.features,
            linear.weights,
            C=settings["direct_c"],
            passes=settings["direct_passes"],
        )
        shares = {"nodes": 1 - linear.share, "linear": linear.share}
    kept = {name: old[name] for name in ("targets", "tally", "decision", "report")}
    blend = {"members": members, "shares": shares}
    return {"settings": settings, "indexing": frozen.indexing} | blend | kept
