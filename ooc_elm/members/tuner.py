"""What decides whether a model gets an optional member, and with which settings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from ooc_elm.members.member import Fitted, Problem
from ooc_elm.members.nodes.tuning import NodeTuner
from ooc_elm.options import Request
from ooc_elm.passes.sizing import Sizing


@dataclass(frozen=True)
class Proposal:
    """A member's settings. If it is expected to lead, `most_nodes` is all that the nodes need."""

    settings: Any
    most_nodes: int | None = None


class Tuner(Protocol):
    def is_demanded(self, request: Request) -> bool:
        """Whether the member stays in the model even if it earns no share."""

    def is_refused(self, request: Request) -> bool:
        """Whether the user has ruled the member out."""

    def largest(self, request: Request, sizing: Sizing) -> Any:
        """The costliest settings that `propose` may give, or None if it will give none."""

    def cheapest(self, request: Request, sizing: Sizing) -> Any:
        """The quickest settings that `propose` may give, when time is short."""
        return self.largest(request, sizing)

    def propose(
        self, request: Request, problem: Problem, fitted: dict[str, Fitted], nodes: NodeTuner
    ) -> Proposal | None:
        """Try settings on samples. `fitted` has the members that came before."""
