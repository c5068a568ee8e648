"""What a model consists of. These records' fields are also the fields of the model file."""

from __future__ import annotations

from dataclasses import InitVar, dataclass, field, replace
from typing import Any, cast

import numpy as np

from ooc_elm.errors import ModelError
from ooc_elm.head.sums import Addable, PackedSums
from ooc_elm.hidden.rows import Rows
from ooc_elm.members.member import ACTIONS, Additive, Member, Updatable, select_columns
from ooc_elm.members.nodes.layered import LayeredMember
from ooc_elm.members.nodes.member import NodesMember
from ooc_elm.members.problem import MemberPlan, Workload
from ooc_elm.members.rare import Detector
from ooc_elm.members.registry import LEARNERS
from ooc_elm.model import format1
from ooc_elm.model.changes.history import Batches, History
from ooc_elm.model.changes.set_aside import Fallback, SetAside
from ooc_elm.model.indexing import Indexing
from ooc_elm.objective.amounts import Amounts
from ooc_elm.objective.calibration import Calibration
from ooc_elm.objective.decision import Decision
from ooc_elm.objective.intervals import Intervals
from ooc_elm.objective.losses import LOSSES
from ooc_elm.objective.spread import Spread
from ooc_elm.objective.targets import Targets
from ooc_elm.old_pickles import former_names
from ooc_elm.passes.tally import Tally

__getattr__ = former_names(__name__)


@dataclass(eq=False)
class State:
    """A blend of members: the model's scores are theirs, each times its share.

    A `detector` then lifts those of rare classes.
    `settings` has the training options that repeat the model, and `report` the summary of its
    training. `fallback` and `set_aside` come only from files of release 1.1.0.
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
    fallback: InitVar[Fallback | None] = None
    set_aside: SetAside | None = None
    is_slim: bool = False
    detector: Detector | None = None
    # Made-up rows, against which scores are explained.
    background: Rows | None = None

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(vars(State(**format1.upgraded(fields))) if "frozen" in fields else fields)

    @property
    def nodes(self) -> LayeredMember | None:
        return cast(LayeredMember | None, self.members.get("nodes"))

    def required_nodes(self, purpose: str) -> LayeredMember:
        if not self.nodes:
            raise ModelError(
                f"This model has no hidden nodes, which {purpose} needs: it is made of "
                f"{' and '.join(LEARNERS[name].title for name in self.members)}. "
                "Train with --nodes, or name a --method such as rkelm."
            )
        return self.nodes

    @property
    def updatable(self) -> dict[str, Updatable]:
        """The members, once `require` has allowed a change."""
        return cast(dict[str, Updatable], self.members)

    @property
    def additive(self) -> dict[str, Additive]:
        return {name: m for name, m in self.members.items() if isinstance(m, Additive)}

    @property
    def inexact(self) -> list[str]:
        """The members that need all the rows to forget or merge, and to learn exactly."""
        return [name for name in self.members if name not in self.additive]

    @property
    def has_learned_layer(self) -> bool:
        return any(member.has_learned_layer for member in self.members.values())

    @property
    def C(self) -> float | None:
        """The nodes' C, or else another additive member's. The others' move in proportion."""
        holder = self.nodes or next(iter(self.additive.values()), None)
        return holder.C if holder else None

    def describe(self) -> dict[str, Any]:
        """The members' entries in `Model.info`."""
        parts = [member.describe() for member in self.members.values()]
        facts = {"n_hidden": 0, "precision": None, "C": self.C}
        facts |= {name: fact for part in parts for name, fact in part.items()}
        totals = {name: sum(p.get(name, 0) for p in parts) for name in ("n_cells", "n_nodes")}
        method = self.settings["method"] or max(self.shares, key=self.shares.__getitem__)
        return {"method": method} | facts | totals

    @property
    def sums(self) -> Addable | None:
        """The nodes' sums, which a file keeps beside the records."""
        return getattr(self.nodes, "sums", None)

    def with_sums(self, sums: Addable) -> State:
        nodes = replace(cast(NodesMember, self.nodes), sums=sums)
        return replace(self, members=self.members | {"nodes": nodes})

    @property
    def floors(self) -> np.ndarray | float:
        """The least predictions of a regression. The published formula has none."""
        return -np.inf if self.settings["plain"] else self.tally.floors

    def stored_rows(self) -> np.ndarray:
        """The distinct feature hashes of the rows that the frozen part is known to be made from."""
        return np.unique(np.concatenate([m.origins().row_hashes for m in self.members.values()]))

    def require(self, action: str) -> None:
        """Raise the first member's reason for not being able to do `action`."""
        for member in self.members.values():
            if reason := member.refusal(action):
                raise ModelError(reason)
        if self.is_slim and action != "like":
            raise ModelError(
                f"This model was saved slim, so it cannot {ACTIONS[action]}. Use the full model."
            )

    def require_exact(self, action: str) -> None:
        """Raise unless every member can do `action` without the rows."""
        if titles := " and ".join(LEARNERS[name].title for name in self.inexact):
            raise ModelError(
                f"This model's {titles} cannot {action} without the rows, and it would be less "
                "accurate without them. It is unchanged. Give --refit with all the rows that the "
                "result has learned. A model trained with --updatable never needs that."
            )

    def frozen_parts(self) -> dict[str, Any]:
        """What two models must share to be merged, by the words that a message has for it."""
        parts = {k: v for m in self.updatable.values() for k, v in m.frozen_parts().items()}
        return parts | {
            "class weights": (self.targets.weighted_keys, self.targets.class_weights),
            "the loss, the exposure or the targets' scales": replace(self.targets.amounts, wild=()),
        }

    def plan_update(self, work: Workload) -> list[MemberPlan]:
        """The plans of the members that make a pass, the nodes' last."""
        names = sorted(self.members, key=lambda name: name == "nodes")
        return [plan for name in names if (plan := self.updatable[name].plan_update(work))]

    def for_targets(self, targets: Targets) -> State:
        """A copy, with a tally of its own, for these classes. New ones score 0."""
        is_same = targets is self.targets or targets.is_regression
        old = np.arange(targets.n_outputs) if is_same else self.targets.columns(targets.keys)
        tally = replace(
            self.tally,
            label_counts=select_columns(self.tally.label_counts, old),
            seen=self.tally.seen.copy(),
        )
        if is_same:
            return replace(self, targets=targets, tally=tally)
        return replace(
            self,
            targets=targets,
            tally=tally,
            members={name: member.for_columns(old) for name, member in self.updatable.items()},
            decision=self.decision.for_columns(old),
            detector=self.detector and self.detector.for_columns(old),
            set_aside=self.set_aside and self.set_aside.for_columns(old),
        )

    def emptied(self, targets: Targets) -> State:
        """The same frozen part and penalties for these classes, with no rows learned."""
        members: dict[str, Member] = {name: m.emptied() for name, m in self.updatable.items()}
        state = replace(self, members=members, is_slim=False).for_targets(targets)
        return replace(state, tally=Tally.empty(targets.n_outputs), history=History())

    def without_member(self, name: str) -> State:
        """The others divide its share among them."""
        members = {other: member for other, member in self.members.items() if other != name}
        rest = sum(self.shares[other] for other in members)
        shares = {
            other: self.shares[other] / rest if rest else 1 / len(members) for other in members
        }
        settings = self.settings | LEARNERS[name].absent
        return replace(self, settings=settings, members=members, shares=shares)

    def with_all_members(self) -> State:
        """With those that were set aside, which must then be refitted."""
        if not (aside := self.set_aside):
            return self
        return replace(
            self,
            members=self.members | aside.members,
            shares=aside.shares,
            decision=aside.decision,
            settings=self.settings | aside.settings,
            report=self.report | aside.report,
            set_aside=None,
        )

    def slim(self) -> State:
        return replace(self, members={n: m.slim() for n, m in self.members.items()}, is_slim=True)


def model_records() -> list[type]:
    """The only classes that reading a model may make."""
    shared = [State, Indexing, Decision, Tally, Targets, History, Batches, Fallback, SetAside]
    of_members = [kind for learner in LEARNERS.values() for kind in learner.records]
    return [
        *shared,
        Detector,
        PackedSums,
        Amounts,
        Calibration,
        Intervals,
        Spread,
        *LOSSES,
        *of_members,
    ]
