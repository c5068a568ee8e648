"""What a member is, what it is given to learn from, and what its fit returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import RowSource, SourceInfo
from ooc_elm.errors import ModelError
from ooc_elm.passes.census import Census
from ooc_elm.passes.draws import HELD_ROWS, Draw, HeldOut
from ooc_elm.passes.gram import Totals
from ooc_elm.passes.job import Job
from ooc_elm.passes.planner import Footprint, Plan
from ooc_elm.passes.sizing import Sizing
from ooc_elm.passes.tally import Tally
from ooc_elm.passes.targets import Targets
from ooc_elm.runtime.clock import FLOPS_A_SECOND as FLOPS_A_SECOND
from ooc_elm.runtime.clock import Clock
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.shelf import Scratch
from ooc_elm.runtime.stopwatch import Stopwatch
from ooc_elm.runtime.team import Team

T = TypeVar("T")
# What can be done to a trained model, and how a refusal says it.
ACTIONS = {
    "update": "learn more rows",
    "forget": "forget",
    "merge": "merge",
    "grow": "grow",
    "solve": "be solved again",
}


@dataclass(frozen=True)
class Verdict:
    """`value` is the metric; `loss` is its smoothed form, positive and to be minimised."""

    value: float
    loss: float


class Judge(Protocol):
    """Says how good some (n_held_out, n_outputs) scores are."""

    truth: np.ndarray
    weights: np.ndarray

    def __call__(self, scores: np.ndarray) -> Verdict: ...
    def squared_error(self, scores: np.ndarray) -> float: ...


class Recall:
    """What a run can recall after it was killed. This one recalls nothing."""

    def stage(self, name: str, compute: Callable[[], T]) -> T:
        """The record that a stage gave before, or else `compute()`."""
        return compute()

    def replace(self, name: str, record: object) -> None:
        """Keep another record for a stage, or None to let go of it."""

    def progress(self) -> tuple[Totals | None, int]:
        """The totals of an unfinished Gram pass, handed over once, and its rows done."""
        return None, 0

    def offer(self, totals: Totals, n_done: int) -> None:
        """Save the stages and these totals, if it is time to."""

    def save_if_due(self) -> None:
        """Save the stages alone, if it is time to."""

    def scratch(self) -> Scratch | None:
        """A file that outlives the process, for what a stage's record only points to."""
        return None

    def remove(self) -> None:
        """Delete what was saved, since the model is."""


@dataclass(frozen=True, eq=False)
class Workload:
    """Rows to learn or to forget, and the job that it happens in."""

    source: RowSource
    targets: Targets
    job: Job
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    checkpoints: Recall = field(default_factory=Recall)
    census: Census = field(default_factory=Census)
    judging_bytes: int = 0
    clock: Clock = field(default_factory=Clock)
    n_held: int = HELD_ROWS
    is_validated: bool = False

    @property
    def sizing(self) -> Sizing:
        source, job = self.source, self.job
        sizes = (source.info, self.targets.n_outputs, job.budget, source.shareable, job.cluster)
        return Sizing(*sizes, self.census, self.judging_bytes, self.n_held, self.is_validated)


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem(Workload):
    """A workload with its samples. All members are judged on the same held-out rows."""

    draw: Draw
    held: HeldOut
    judge: Judge
    centres: Block | None = None
    is_trial: bool = False

    def holding(self, n_bytes: int) -> Problem:
        """For steps that run while `n_bytes` more stay in memory."""
        return replace(self, job=self.job.holding(n_bytes))


@dataclass(frozen=True)
class MemberPlan:
    """The peak bytes of each phase, the likely seconds, and the shape of the longest pass."""

    phases: dict[str, int]
    seconds: float
    main_pass: Plan

    @property
    def planned_bytes(self) -> int:
        return max(self.phases.values())


@dataclass(eq=False)
class Fitted:
    """A member that has learned all rows.

    Attributes
    ----------
    scores
        For the held-out rows, from fits that had not seen them.
    options
        The training options that repeat the fit without any search.
    report
        Its entries in the summary of training.
    tally
        The rows as its pass counted them. The member with the hidden layer gives one.
    """

    member: Member
    scores: np.ndarray
    options: dict[str, Any]
    report: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    tally: Tally | None = None
    plan: MemberPlan | None = None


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


class Member(Protocol):
    """One kind of model. It is a dataclass whose fields are its record in the model file.

    Attributes
    ----------
    title
        What messages call it.
    exact
        Which of "update", "forget", "merge" and "grow" leave it as training would have.
    report_key
        Where the summary of training has its `Fitted.report`.
    absent
        The training options of a model that does not have it.
    resumes_itself
        Whether its fit keeps its own stage in the checkpoint, so that its result need not be kept.
    """

    title: ClassVar[str]
    exact: ClassVar[frozenset[str]]
    report_key: ClassVar[str]
    absent: ClassVar[dict[str, Any]]
    resumes_itself: ClassVar[bool] = False

    @classmethod
    def plan(cls, settings: Any, sizing: Sizing) -> MemberPlan:
        """What `fit` will take, from sizes alone."""

    @classmethod
    def fit(cls, settings: Any, problem: Problem) -> Fitted:
        """Learn the problem's rows. Raises `BudgetError` if that cannot be done in the budget."""

    def counts(self) -> dict[str, int]:
        """What it adds to the model's "n_cells" and "n_nodes"."""
        return {}

    def scores(self, block: Block, team: Team) -> np.ndarray:
        """A new (n_rows, n_outputs) array."""

    def scoring_footprint(self, info: SourceInfo) -> Footprint:
        """What `scores` needs for tiles of such rows."""

    def prepare(self) -> None:
        """Build now what `scores` looks up, so that threads and workers share it."""

    def refusal(self, action: str) -> str | None:
        """Why it cannot do one of the `ACTIONS`, if it cannot."""

    def frozen_parts(self) -> dict[str, Any]:
        """What two members must share to be merged, by the words that a message has for it."""

    def origins(self) -> Origins:
        """What erasing a row has to look at."""
        return Origins(has_unlisted_rows=True)

    def for_columns(self, old_columns: np.ndarray) -> Member:
        """The same for other classes, given their former columns, with -1 for a new one."""

    def emptied(self) -> Member:
        """The same frozen part and penalties, with no rows learned."""

    def plan_update(self, work: Workload) -> MemberPlan | None:
        """What `updated` will take, or None if it makes no pass. Raises `BudgetError`."""

    def updated(self, work: Workload) -> Member:
        """With more rows learned. Only the nodes may do that in place, as they come last."""

    def refit(self, work: Workload) -> Member:
        """With exactly these rows learned, and the same frozen part and penalties."""
        return self.emptied().updated(work)

    def faded(self, factor: float) -> Member:
        """With the weight of every learned row times `factor`. It is about to be `updated`."""

    def without(self, work: Workload, n_rows_left: int) -> Member:
        """With rows forgotten. Raises `ModelError` if it can tell that it never learned them."""

    def merged(self, other: Any, job: Job) -> Member:
        """With the rows of another too, not yet solved. Only for one that began as `emptied`."""

    def solved(self, C: float, former_C: float, budget: Budget) -> Member:
        """Solved again for the model's new C. A C of its own moves in proportion."""

    def slim(self) -> Member:
        """With only what scoring needs."""


def is_updatable(member: Member | type[Member]) -> bool:
    """Whether it stays exact through every change without the old rows."""
    return member.exact >= {"update", "forget", "merge"}


def select_columns(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Pick along the last axis, with zeros for -1."""
    return np.ascontiguousarray(np.where(columns >= 0, values[..., columns], 0))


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
