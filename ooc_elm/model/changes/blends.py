"""What a model keeps so that it can go on without a member, and take that member back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ooc_elm.members.member import Updatable
from ooc_elm.objective.decision import Decision


@dataclass(frozen=True, eq=False)
class Fallback:
    """The blend of the exact members alone, fitted in training on the held-out rows.

    `held_out` is its part of the summary, and `full_score` the score of all members there.
    """

    shares: dict[str, float]
    decision: Decision
    held_out: dict[str, Any]
    full_score: float | None

    def for_columns(self, old_columns: np.ndarray) -> Fallback:
        return replace(self, decision=self.decision.for_columns(old_columns))


@dataclass(frozen=True, eq=False)
class SetAside:
    """Members that wait for a refit, and the fields of the state that their leaving changed."""

    members: dict[str, Updatable]
    shares: dict[str, float]
    decision: Decision
    settings: dict[str, Any]
    report: dict[str, Any]

    def for_columns(self, old_columns: np.ndarray) -> SetAside:
        members = {name: member.for_columns(old_columns) for name, member in self.members.items()}
        return replace(self, members=members, decision=self.decision.for_columns(old_columns))

    def emptied(self) -> SetAside:
        return replace(self, members={name: m.emptied() for name, m in self.members.items()})
