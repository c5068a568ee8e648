"""A learner is all that training knows of one member: when it applies, its plan and its fit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar

from ooc_elm.members.problem import Fitted, MemberPlan, Problem, Proposal, Workload
from ooc_elm.objective.losses import Logistic, Loss, Softmax, Squared
from ooc_elm.options import Request

# With its own search, a member takes up to this many times the seconds of its fit.
_TUNED_COST = 2


class Learner(ABC):
    """Its options are the fields of `Request` that have its `name` as their group.

    Attributes
    ----------
    name, title
        The member's key in a model, and what messages call it.
    report_key
        Where the summary of training has its `Fitted.report`.
    methods
        The values of `--method` that give this member.
    absent
        The training options of a model that does not have it.
    tried
        The option that each setting in its lines of the trial log becomes.
    records, checkpoint_records
        The dataclasses that it has in a model file, and the further ones in a checkpoint.
    resumes_itself
        Whether its fit keeps its own stage in the checkpoint, so that its result need not be kept.
    masks_targets
        Whether it leaves missing targets out by `SparseTargets.known`, and so needs no marks. Its
        member must then call `Targets.masked` when it changes.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    report_key: ClassVar[str]
    methods: ClassVar[Collection[str]] = ()
    absent: ClassVar[dict[str, Any]] = {}
    tried: ClassVar[dict[str, str]] = {}
    records: ClassVar[tuple[type, ...]]
    checkpoint_records: ClassVar[tuple[type, ...]] = ()
    resumes_itself: ClassVar[bool] = False
    masks_targets: ClassVar[bool] = False

    def serves(self, loss: Loss) -> bool:
        """By default, the losses whose best scores least squares estimates."""
        return type(loss) in (Squared, Softmax, Logistic)

    def suits_updatable(self, request: Request) -> bool:
        """Whether any of its rows can be forgotten or merged exactly, without the others."""
        return False

    def is_demanded(self, request: Request) -> bool:
        """Whether the user has asked for the member, so that it stays even if it earns no share."""
        return request.method in self.methods

    def is_refused(self, request: Request) -> bool:
        """Whether the user has ruled the member out."""
        return False

    def check(self, request: Request) -> None:  # noqa: B027
        """Refuse its options if they contradict each other. No row has been read."""

    def idle_options(self, request: Request) -> Collection[str]:
        """Those of its options that would have no effect; all of them, if it takes no part."""
        is_inexact = request.updatable and not self.suits_updatable(request)
        is_free = not (request.method or request.plain or is_inexact or self.is_refused(request))
        if is_free or self.is_demanded(request):
            return ()
        given = request.given_for(self.name)
        return [name for name in given if getattr(request, name) != self.absent.get(name)]

    def holds_all_rows(self, request: Request) -> bool:
        """Whether it needs all rows in memory, as `Problem.centres` and as the held-out rows."""
        return False

    @abstractmethod
    def plan(self, work: Workload) -> MemberPlan | None:
        """The costliest run that tuning may choose, from sizes alone; None if it will not be tried.

        A plan above the budget lets training go on without the member. `BudgetError` ends the job.
        """

    def seconds(self, work: Workload) -> tuple[float, float]:
        """The least and the most that tuning and fitting may take, as `MemberPlan.seconds`."""
        seconds = plan.seconds if (plan := self.plan(work)) else 0.0
        most = seconds * (1 if work.request.is_settled else _TUNED_COST)
        return seconds * self.is_demanded(work.request), most

    @abstractmethod
    def tune(self, problem: Problem) -> Proposal | None:
        """Try settings on samples. None if the member is not worth its fit."""

    @abstractmethod
    def fit(self, settings: Any, problem: Problem) -> Fitted:
        """Learn the problem's rows. Raises `BudgetError` if that cannot be done in the budget."""

    def summary(self, info: dict[str, Any]) -> str:
        """A few plain words on its size, from the `Model.info` of a model that has it."""
        return ""
