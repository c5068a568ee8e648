"""What a member is given to learn from, and what its plan and its fit return."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import RowSource
from ooc_elm.objective.criterion import Criterion
from ooc_elm.objective.losses import Tweedie
from ooc_elm.objective.metrics import counts_bytes
from ooc_elm.objective.targets import Targets
from ooc_elm.options import Request
from ooc_elm.passes.census import Census
from ooc_elm.passes.draws import HELD_ROWS, Draw, HeldOut
from ooc_elm.passes.gram import Totals
from ooc_elm.passes.job import Job
from ooc_elm.passes.planner import Footprint, Plan
from ooc_elm.passes.sizing import Sizing
from ooc_elm.passes.tally import Tally
from ooc_elm.runtime.clock import Clock
from ooc_elm.runtime.records import UNSTORED
from ooc_elm.runtime.shelf import Scratch
from ooc_elm.runtime.stopwatch import Stopwatch

if TYPE_CHECKING:
    from ooc_elm.members.member import Member

T = TypeVar("T")
W = TypeVar("W", bound="Workload")
# One line for each setting that was tried on a sample, with its "method" and its "score".
TrialLog = list[dict[str, Any]]
# Like the squared error it is least at the mean, and it stays finite for a prediction of 0.
_STEADY_LOSS = Tweedie(0.9)


class Checkpointer:
    """Keeps records by name, for a run that is killed and resumed. This one keeps nothing."""

    def stage(self, name: str, compute: Callable[[], T]) -> T:
        """The record that a stage gave before, or else `compute()`. Later changes to it count."""
        return compute()

    def replace(self, name: str, record: object) -> None:
        """Keep another record for a stage, or None to let go of it."""

    def save_if_due(self) -> None:
        """Save the stages, if it is time to."""

    def scratch(self, name: str) -> Scratch | None:
        """A file that outlives the process, for what the stage `name` only points to."""
        return None

    def progress(self) -> tuple[Totals | None, int]:
        """The totals of the nodes' unfinished Gram pass, handed over once, and its rows done."""
        return None, 0

    def offer(self, totals: Totals, n_done: int) -> None:
        """Save the stages and these totals, if it is time to."""

    def remove(self) -> None:
        """Delete what was saved, since the model is."""


@dataclass(frozen=True, eq=False)
class Workload:
    """Rows to learn or to forget, and the job that it happens in. Only training has a `request`."""

    source: RowSource
    targets: Targets
    job: Job
    request: Request = field(default_factory=Request)
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    checkpoints: Checkpointer = field(default_factory=Checkpointer)
    census: Census = field(default_factory=Census)
    clock: Clock = field(default_factory=Clock)
    n_held: int = HELD_ROWS
    is_validated: bool = False

    @property
    def sizing(self) -> Sizing:
        source, job, n_outputs = self.source, self.job, self.targets.n_outputs
        sizes = (source.info, n_outputs, job.budget, source.shareable, job.cluster, self.census)
        return Sizing(*sizes, counts_bytes(n_outputs), self.n_held, self.is_validated)

    def holding(self: W, n_bytes: int) -> W:
        """For steps that run while `n_bytes` more stay in memory."""
        return replace(self, job=self.job.holding(n_bytes))


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem(Workload):
    """A workload with its samples. All members are scored on the same held-out rows.

    Attributes
    ----------
    earlier, leaders
        The members that are fitted already, and those of them that were expected to lead.
    searches
        Searches that one member starts and a later one goes on with.
    lessons
        In the second fit after a split, each member's `Fitted.lesson` from the first.
    """

    draw: Draw
    held: HeldOut
    criterion: Criterion
    centres: Block | None = None
    is_trial: bool = False
    trials: TrialLog = field(default_factory=list)
    earlier: dict[str, Fitted] = field(default_factory=dict)
    leaders: frozenset[str] = frozenset()
    searches: dict[str, Any] = field(default_factory=dict)
    lessons: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, work: Workload, draw: Draw, held: HeldOut, **more: Any) -> Problem:
        shared = {f.name: getattr(work, f.name) for f in fields(Workload)}
        criterion = Criterion.of(str(work.request.metric), work.targets, held.block, held.counts)
        return cls(**shared, draw=draw, held=held, criterion=criterion, **more)

    @cached_property
    def blending(self) -> Criterion:
        """What decides between members, and between links. A named loss decides for itself."""
        if self.request.loss or not self.criterion.hangs_on_few_rows:
            return self.criterion
        targets = replace(self.targets, amounts=replace(self.targets.amounts, loss=_STEADY_LOSS))
        return Criterion.of("deviance", targets, self.held.block, self.held.counts)

    def masked(self) -> Problem:
        if (targets := self.targets.masked()) is self.targets:
            return self
        criterion = Criterion.of(self.criterion.metric, targets, self.held.block, self.held.counts)
        return replace(self, targets=targets, criterion=criterion)


@dataclass(frozen=True)
class MemberPlan:
    """The peak bytes of each phase, the likely seconds, and the shape of the longest pass.

    `facts` are its entries in `--dry-run`, and `scoring` is what testing the member will need.
    """

    phases: dict[str, int]
    seconds: float
    main_pass: Plan
    facts: dict[str, Any] = field(default_factory=dict, kw_only=True)
    scoring: Footprint | None = field(default=None, kw_only=True)

    @property
    def planned_bytes(self) -> int:
        return max(self.phases.values())

    def describe(self, job: Job) -> dict[str, Any]:
        """As the summary and `--dry-run` show it."""
        shape = ("processes", "threads", "tile_rows", "task_rows")
        memory = {
            "budget_bytes": job.budget.total_bytes,
            "planned_bytes": max([self.planned_bytes, *job.ledger]),
            "phases": self.phases,
        }
        return {name: getattr(self.main_pass, name) for name in shape} | {"memory": memory}


@dataclass(frozen=True)
class Proposal:
    """The settings that tuning chose for a member.

    Attributes
    ----------
    expected_gain
        The share of the earlier members' held-out error that it may remove, if its pilots tell.
    leads
        Whether it is expected to lead, so that later members may search less and stay small.
    """

    settings: Any
    expected_gain: float | None = None
    leads: bool = False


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
    tally, plan
        The rows, if one of its passes counted them all, and the plan that it followed.
    lesson
        What it found with the held-out rows that no option can say.
    """

    member: Member
    scores: np.ndarray
    options: dict[str, Any]
    report: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    tally: Tally | None = None
    plan: MemberPlan | None = field(default=None, metadata=UNSTORED)
    lesson: Any = None
