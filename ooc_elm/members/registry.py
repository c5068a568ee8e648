"""The members by name, and the records that their part of a model file may hold."""

from __future__ import annotations

from ooc_elm.hidden.input_map import InputMap
from ooc_elm.hidden.layer import Layer, Nodes
from ooc_elm.hidden.projections import DrawnRows, RandomWeights, Weights
from ooc_elm.hidden.responses import Response
from ooc_elm.hidden.router import Router
from ooc_elm.hidden.rows import Rows
from ooc_elm.hidden.scaling import Scaling
from ooc_elm.members.cells.member import CellsMember
from ooc_elm.members.linear.member import LinearMember
from ooc_elm.members.linear.priors import Moments
from ooc_elm.members.member import Member
from ooc_elm.members.nodes.dual import DualMember
from ooc_elm.members.nodes.layered import LayeredMember
from ooc_elm.members.nodes.member import NodesMember
from ooc_elm.members.nodes.methods.registry import METHODS

# One of these holds a model's hidden layer, under the name "nodes". Its method says which.
_LAYERED: dict[str, type[LayeredMember]] = {"nodes": NodesMember, "dual": DualMember}
# The members that a model may have besides, in the order in which they are fitted.
OPTIONAL_MEMBERS: dict[str, type[Member]] = {"cells": CellsMember, "linear": LinearMember}

MEMBER_RECORDS = (
    *_LAYERED.values(),
    *OPTIONAL_MEMBERS.values(),
    Moments,
    InputMap,
    Router,
    Layer,
    Nodes,
    Response,
    Scaling,
    Rows,
    DrawnRows,
    RandomWeights,
    Weights,
)


def layered_member(method: str) -> type[LayeredMember]:
    return _LAYERED[METHODS[method].member]
