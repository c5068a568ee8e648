"""The linear member, which the flags call direct links: a weight for each raw feature."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any, ClassVar

from ooc_elm.errors import OptionError
from ooc_elm.hidden.scaling import Scaling
from ooc_elm.members import rules
from ooc_elm.members.learner import Learner
from ooc_elm.members.linear.fitting import Folds, LinearSettings, fit_linear
from ooc_elm.members.linear.member import LinearMember, plan_fit
from ooc_elm.members.linear.model import LinearModel
from ooc_elm.members.linear.priors import Moments
from ooc_elm.members.linear.tuning import first_settings, propose
from ooc_elm.members.problem import Fitted, MemberPlan, Problem, Proposal, Workload
from ooc_elm.options import Request
from ooc_elm.runtime.machine import release_memory


class LinearLearner(Learner):
    name, title, report_key = "linear", "direct links", "direct"
    tried: ClassVar[dict[str, str]] = {
        "scale": "direct_scale",
        "loss": "direct_loss",
        "C": "direct_c",
    }
    absent: ClassVar[dict[str, Any]] = {"direct": False} | dict.fromkeys(tried.values())
    records = (LinearMember, Moments, Scaling)
    checkpoint_records = (LinearSettings,)

    def is_demanded(self, request: Request) -> bool:
        return bool(request.direct)

    def is_refused(self, request: Request) -> bool:
        return request.direct is False

    def plan(self, work: Workload) -> MemberPlan:
        request = work.request
        if request.task == "regression" and request.direct_loss not in (None, "squared"):
            raise OptionError(
                f"--direct-loss {request.direct_loss} is for classes, and the task is regression. "
                "Use --direct-loss squared, or --task classification."
            )
        return plan_fit(first_settings(request, "none"), work.sizing)

    def seconds(self, work: Workload) -> tuple[float, float]:
        least, most = super().seconds(work)
        return _shortest_seconds(work) if work.clock.is_limited else least, most

    def tune(self, problem: Problem) -> Proposal | None:
        return propose(problem)

    def fit(self, settings: LinearSettings, problem: Problem) -> Fitted:
        source, job = problem.source, problem.job.holding(problem.sizing.sample_bytes())
        with problem.stopwatch("direct"):
            scaling = problem.draw.statistics.scaling(settings.scale)
            folds = Folds.of(problem.held, source.info.n_rows)
            outcome = fit_linear(source, problem.targets, scaling, settings, folds, job)
            release_memory()
        member = LinearMember(
            *(getattr(outcome.model, field.name) for field in fields(LinearModel))
        )
        options = {
            "direct": True,
            "direct_scale": settings.scale,
            "direct_loss": settings.loss,
            "direct_c": settings.C,
            "direct_passes": settings.passes,
        }
        report = {
            "passes": outcome.passes,
            "converged": outcome.converged,
            "loss": settings.loss,
            "n_features": len(member.features),
            "n_dropped_features": outcome.n_used - len(member.features),
        }
        return Fitted(
            member, outcome.scores, options, report, plan=plan_fit(settings, problem.sizing)
        )

    def summary(self, info: dict[str, Any]) -> str:
        report = info.get(self.report_key)
        return f"a linear model of {report['n_features']:,} features" if report else ""


def _shortest_seconds(work: Workload) -> float:
    """On rows of many features, auto keeps the linear member however short the time is."""
    request, settings = work.request, first_settings(work.request, "none")
    if not (request.direct or work.census.n_distinct > rules.WIDE_FEATURES):
        return 0.0
    if "direct_passes" not in request.given():
        settings = replace(settings, passes=rules.FEWEST_LINEAR_PASSES)
    is_searched = not (request.direct_scale and request.direct_c)
    search_share = rules.LINEAR_SEARCH_TIME_SHARE * is_searched
    if is_searched and request.task != "regression":
        settings = replace(settings, loss=request.direct_loss or "hinge")
    return plan_fit(settings, work.sizing).seconds / (1 - search_share)
