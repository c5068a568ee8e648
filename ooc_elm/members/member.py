"""A member is one trained model of a blend. It must score rows, and may be able to change."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import SourceInfo
from ooc_elm.errors import ModelError
from ooc_elm.hidden.bags import Bag
from ooc_elm.members.problem import MemberPlan, Workload
from ooc_elm.passes.job import Job
from ooc_elm.passes.planner import Footprint
from ooc_elm.runtime.graph import NoGraph
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.team import Team

# What can be done to a trained model, and how a refusal says it.
ACTIONS = {
    "update": "learn more rows",
    "forget": "forget",
    "merge": "merge",
    "grow": "grow",
    "solve": "be solved again",
    "like": "serve --like",
}


@dataclass(frozen=True, eq=False)
class Origins:
    """What a member's frozen part has of the rows that it was made from.

    Attributes
    ----------
    row_hashes
        The feature hashes of its centres or subset rows.
    features
        The features that it lists because some of those rows had them.
    has_unlisted_rows
        Whether other rows went into its weights or anchors too.
    """

    row_hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    features: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    has_unlisted_rows: bool = False


class Member(ABC):
    """A dataclass whose fields are its record in the model file.

    `exact` says which of "update", "forget" and "merge" leave it as `refit` would have.
    `has_learned_layer` says that its frozen part was fitted to the labels of its first rows, so
    that only a new training can forget those.
    """

    exact: ClassVar[frozenset[str]] = frozenset()
    has_learned_layer: ClassVar[bool] = False

    @abstractmethod
    def scores(self, block: Block, team: Team) -> np.ndarray:
        """A new (n_rows, n_outputs) array, on the scale of `Targets.encode`."""

    @abstractmethod
    def scoring_footprint(self, info: SourceInfo) -> Footprint:
        """What `scores` needs for tiles of such rows."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Its entries in `Model.info`. The members' "n_nodes" and "n_cells" are added up."""

    def traced(self, rows: Bag) -> Any:
        """`scores` in an ONNX graph."""
        raise NoGraph(f"its {type(self).__name__}", "Train without that member.")

    def prepare(self) -> None:  # noqa: B027
        """Build now what `scores` looks up, so that threads and workers share it."""

    def slim(self) -> Member:
        """With only what scoring needs."""
        return self

    def origins(self) -> Origins:
        """What erasing a row has to look at."""
        return Origins(has_unlisted_rows=True)

    def refusal(self, action: str) -> str | None:
        """Why a model that has it cannot do one of the `ACTIONS`, if it cannot."""
        if isinstance(self, Updatable):
            return None
        return f"This model cannot {ACTIONS[action]}: it only predicts. Train it again."


class Updatable(Member):
    """It learns other rows with a frozen part. No method changes it in place."""

    @abstractmethod
    def frozen_parts(self) -> dict[str, Any]:
        """What two members must share to be merged, by the words that a message has for it."""

    @abstractmethod
    def for_columns(self, old_columns: np.ndarray) -> Updatable:
        """The same for other classes, given their former columns, with -1 for a new one."""

    @abstractmethod
    def emptied(self) -> Updatable:
        """The same frozen part and penalties, with no rows learned."""

    @abstractmethod
    def plan_update(self, work: Workload) -> MemberPlan | None:
        """What `updated` will take, or None if it makes no pass. Raises `BudgetError`."""

    @abstractmethod
    def updated(self, work: Workload) -> Updatable:
        """With more rows learned. Only the nodes may do that in place, as they come last."""

    @abstractmethod
    def faded(self, factor: float) -> Updatable:
        """With the weight of every learned row times `factor`. It is about to be `updated`."""

    def for_categories(self, features: np.ndarray) -> Updatable:
        """Ready to learn these new categories, the commonest first. It is about to be `updated`."""
        return self

    def refit(self, work: Workload) -> Updatable:
        """With exactly these rows learned, and the same frozen part and penalties."""
        return self.emptied().updated(work)


class Additive(Updatable):
    """Its weights are solved from sums over rows with the penalty 1 / `C`, so rows can leave it."""

    exact: ClassVar[frozenset[str]] = frozenset({"update", "forget", "merge"})
    C: float

    @abstractmethod
    def without(self, work: Workload, n_rows_left: int) -> Additive:
        """With rows forgotten. Raises `never_learned` or `LostDigits` where it can tell."""

    @abstractmethod
    def merged(self, other: Any, job: Job) -> Additive:
        """With the rows of another too, not yet solved. Only for one that began as `emptied`."""

    @abstractmethod
    def solved(self, C: float, former_C: float, budget: Budget) -> Additive:
        """Solved again for the model's new C. A C of its own moves in proportion."""


def refusal_if_slim(sums: object | None, action: str) -> str | None:
    """`Member.refusal` of a member whose `slim` form has no sums."""
    if sums is not None or action == "like":
        return None
    return (
        f"This model was saved slim, without the sums that it needs to {ACTIONS[action]}. "
        "Use the full model, or train again without --slim."
    )


def select_columns(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Pick along the last axis, with zeros for -1."""
    return np.ascontiguousarray(np.where(columns >= 0, values[..., columns], 0))


class LostDigits(ModelError):
    """A subtraction would leave more rounding than data in the sums."""


def lost_digits(name: str) -> LostDigits:
    return LostDigits(
        f"{name} has targets, weights or values so much larger than the other rows' that the "
        "rounding they leave would spoil the model. It is unchanged. Give --refit with the rows "
        "that remain."
    )


def never_learned(name: str, evidence: str) -> ModelError:
    return ModelError(
        f"{name} has rows that the model never learned: {evidence}. The model is unchanged. "
        "Give the rows exactly as they were learned, with the same labels and weights."
    )


def other_rows(name: str, evidence: str) -> ModelError:
    return ModelError(
        f"{name} is not exactly the rows that the model has learned: {evidence}. "
        "Name every file that was trained or updated on, without any forgotten rows."
    )
