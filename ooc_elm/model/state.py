"""What a model consists of. These records' fields are also the fields of the model file."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from ooc_elm.errors import ModelError
from ooc_elm.head.sums import Addable
from ooc_elm.members.member import Member, select_columns
from ooc_elm.members.nodes.layered import LayeredMember
from ooc_elm.members.registry import MEMBER_RECORDS
from ooc_elm.model import format1
from ooc_elm.model.changes.blends import Fallback, SetAside
from ooc_elm.model.changes.history import Batches, History
from ooc_elm.model.indexing import Indexing
from ooc_elm.objective.decision import Decision
from ooc_elm.passes.tally import Tally
from ooc_elm.passes.targets import Targets

# Release 1.0.0's pickles look for these here.
Frozen, Linear = format1.Frozen, format1.Linear


@dataclass(eq=False)
class State:
    """A blend of members: the model's scores are theirs, each times its share.

    `members` always has "nodes". `settings` has the training options that repeat the model, and
    `report` the summary of its training. `fallback` is how it scores without its inexact members,
    and `set_aside` has those while it does.
    """

    settings: dict[str, Any]
    indexing: Indexing
    targets: Targets
    tally: Tally
    members: dict[str, Member]
    shares: dict[str, float]
    decision: Decision
    report: dict[str, Any]
    history: History = field(default_factory=History)
    fallback: Fallback | None = None
    set_aside: SetAside | None = None

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(vars(State(**format1.upgraded(fields))) if "frozen" in fields else fields)

    @property
    def nodes(self) -> LayeredMember:
        return cast(LayeredMember, self.members["nodes"])

    @property
    def sums(self) -> Addable | None:
        """The nodes' sums, which a file keeps beside the records."""
        return getattr(self.nodes, "sums", None)

    def with_sums(self, sums: Addable) -> State:
        nodes = replace(self.nodes, sums=sums)  # type: ignore[call-arg]
        return replace(self, members=self.members | {"nodes": nodes})

    def stored_rows(self) -> np.ndarray:
        """The distinct feature hashes of the rows that the frozen part is known to be made from."""
        return np.unique(np.concatenate([m.origins().row_hashes for m in self.members.values()]))

    def require(self, action: str) -> None:
        """Raise the first member's reason for not being able to do `action`."""
        for member in self.members.values():
            if reason := member.refusal(action):
                raise ModelError(reason)

    def for_targets(self, targets: Targets) -> State:
        """A copy, with a tally of its own, for these classes. New ones score 0."""
        is_same = targets is self.targets or targets.task == "regression"
        old = np.arange(targets.n_outputs) if is_same else self.targets.columns(targets.keys)
        tally = replace(
            self.tally,
            label_counts=select_columns(self.tally.label_counts, old),
            seen=self.tally.seen.copy(),
        )
        if is_same:
            return replace(self, tally=tally)
        return replace(
            self,
            targets=targets,
            tally=tally,
            members={name: member.for_columns(old) for name, member in self.members.items()},
            decision=self.decision.for_columns(old),
            fallback=self.fallback and self.fallback.for_columns(old),
            set_aside=self.set_aside and self.set_aside.for_columns(old),
        )

    def emptied(self, targets: Targets) -> State:
        """The same frozen part and penalties for these classes, with no rows learned."""
        members = {name: member.emptied() for name, member in self.members.items()}
        state = replace(self, members=members).for_targets(targets)
        return replace(state, tally=Tally.empty(targets.n_outputs), history=History())

    def without_member(self, name: str) -> State:
        """The others divide its share among them."""
        members = {other: member for other, member in self.members.items() if other != name}
        rest = sum(self.shares[other] for other in members)
        shares = {other: self.shares[other] / rest if rest else 0.0 for other in members}
        settings = self.settings | self.members[name].absent
        shares = shares if rest else shares | {"nodes": 1.0}
        return replace(self, settings=settings, members=members, shares=shares)

    def slim(self) -> State:
        return replace(self, members={name: m.slim() for name, m in self.members.items()})


RECORDS = (
    State,
    Indexing,
    Decision,
    Tally,
    Targets,
    History,
    Batches,
    Fallback,
    SetAside,
    *MEMBER_RECORDS,
)
