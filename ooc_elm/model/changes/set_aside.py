"""Release 1.1.0 let `forget` and `merge` drop the direct links, which wait for a refit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from ooc_elm.members.member import Updatable
from ooc_elm.objective.decision import Decision


class Fallback(SimpleNamespace):
    """The blend without them, which that release's files have and nothing reads."""


@dataclass(frozen=True, eq=False)
class SetAside:
    """The emptied members, and the fields of the state that their leaving changed."""

    members: dict[str, Updatable]
    shares: dict[str, float]
    decision: Decision
    settings: dict[str, Any]
    report: dict[str, Any]

    def for_columns(self, old_columns: np.ndarray) -> SetAside:
        members = {name: member.for_columns(old_columns) for name, member in self.members.items()}
        return replace(self, members=members, decision=self.decision.for_columns(old_columns))
