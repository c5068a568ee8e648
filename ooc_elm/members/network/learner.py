"""The network: a hidden layer that is learned from the target, and then frozen."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from ooc_elm.errors import OptionError
from ooc_elm.head.sums import PackedSums
from ooc_elm.members import rules
from ooc_elm.members.learner import Learner
from ooc_elm.members.network import _network
from ooc_elm.members.network.descent import Descent
from ooc_elm.members.network.fitting import Fitting, Lesson
from ooc_elm.members.network.links import Link
from ooc_elm.members.network.member import NetworkLayer, NetworkMember
from ooc_elm.members.network.preparing import Tokens, choose_tokens, shuffle_rows
from ooc_elm.members.network.ramps import Ramps
from ooc_elm.members.network.sizes import NetworkPlan, NetworkSizes, plan_network
from ooc_elm.members.network.training import Course
from ooc_elm.members.network.vocabulary import Vocabulary, profile
from ooc_elm.members.problem import Fitted, Problem, Proposal, Workload
from ooc_elm.objective.losses import Logistic, Loss, Softmax, Squared
from ooc_elm.options import Request
from ooc_elm.passes.draws import LEAVE_ONE_OUT_ROWS
from ooc_elm.passes.gram import Totals
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.progress import progress
from ooc_elm.runtime.records import array_bytes
from ooc_elm.runtime.team import Team

# The head's penalty is worth so many rows that agree with the network as it was frozen.
_PENALTY_ROWS = 30
# For a loss with corners, a Newton step takes its curvature to be one over this many usual losses.
_STRIDE = 4
# Texts differ in length by more than this, and rows of ids do not.
_TEXT_LENGTHS = 2.5
_FEWEST_ROWS_FOR_IDS = 500
# Distances suit measurements, and say little of categories, so there the nodes fall behind sooner.
_LEAD_ROWS_WITH_CATEGORIES = 20_000


class NetworkLearner(Learner):
    name = title = report_key = "network"
    methods = ("network",)
    absent: ClassVar[dict[str, Any]] = {"network": False} | dict.fromkeys(
        ("width", "depth", "passes")
    )
    records = (NetworkMember, NetworkLayer, Vocabulary, Link, PackedSums, Softmax, Logistic)
    checkpoint_records = (NetworkSizes, Tokens, Ramps, Descent, Course, Lesson)
    masks_targets = True

    def serves(self, loss: Loss) -> bool:
        return True

    def is_demanded(self, request: Request) -> bool:
        is_given = request.network is not False and bool(request.given_for("network"))
        return is_given or request.method == "network"

    def is_refused(self, request: Request) -> bool:
        return request.network is False

    def check(self, request: Request) -> None:
        if request.network is False and request.method == "network":
            raise OptionError("--no-network contradicts --method network. Leave one of them out.")
        if self.is_demanded(request) and (request.updatable or request.plain):
            flag = "--updatable" if request.updatable else "--plain"
            raise OptionError(f"{flag} rules out the network. Leave out one or the other.")

    def plan(self, work: Workload) -> NetworkPlan | None:
        return plan_network(work) if self._is_needed(work) or not _is_text(work) else None

    def seconds(self, work: Workload) -> tuple[float, float]:
        plan = self.plan(work)
        if plan is None:
            return 0.0, 0.0
        one_pass = (plan.seconds - plan.reading_seconds) / plan.sizes.passes
        return plan.reading_seconds + min(2, plan.sizes.passes) * one_pass, plan.seconds

    def tune(self, problem: Problem) -> Proposal | None:
        plan, n_rows = self.plan(problem), problem.draw.strata.n_rows
        is_likely = n_rows > LEAVE_ONE_OUT_ROWS or problem.blending is not problem.criterion
        if not (plan and (self._is_needed(problem) or is_likely or _has_ids(problem))):
            return None
        problem.job.require(plan.planned_bytes, "The network", "Or give a smaller --width.")
        has_categories = any(span.role == "category" for span in problem.source.info.columns)
        least = _LEAD_ROWS_WITH_CATEGORIES if has_categories else rules.CELLS_LEAD_ROWS
        return Proposal(plan.sizes, leads=n_rows >= least)

    def fit(self, sizes: NetworkSizes, problem: Problem) -> Fitted:
        try:
            return self._fit(sizes, problem)
        finally:  # After a failure too, since the next member needs their memory.
            for stage in ("network course", "network tokens"):
                problem.checkpoints.replace(stage, None)

    def _fit(self, sizes: NetworkSizes, problem: Problem) -> Fitted:
        plan, checkpoints = plan_network(problem), problem.checkpoints
        with problem.stopwatch("network"):
            tokens = checkpoints.stage("network tokens", lambda: choose_tokens(problem, sizes))
            release_memory()
            rest = shuffle_rows(problem, sizes, tokens.vocabulary)
            clock = problem.clock.leaving(plan.head_seconds)
            with Team(plan.main_pass.threads) as team, progress("The network", None) as advance:
                fitting = Fitting(problem, sizes, tokens, rest, team, advance)
                layer, scores, lesson = fitting.run(problem.lessons.get(self.name), clock)
            fitting.keep(None)
            del fitting, rest, tokens
            release_memory()
            member, totals = _with_head(layer, scores, problem)
        passes = problem.request.passes or lesson.most_passes
        options = {"network": True, "width": sizes.width, "depth": sizes.depth, "passes": passes}
        report: dict[str, Any] = {"width": sizes.width, "depth": sizes.depth}
        report["passes"] = round(lesson.passes, 2)
        report |= {"link": layer.link.loss.link, "kernel": _network.kernels()[0]}
        return Fitted(member, scores, options, report, [], totals.tally, plan, lesson)

    def summary(self, info: dict[str, Any]) -> str:
        report = info.get(self.report_key)
        return f"{info['n_tokens']:,} tokens" + (
            f", {report['passes']:.3g} passes" if report else ""
        )

    def _is_needed(self, work: Workload) -> bool:
        """Whether it is asked for, or is the only member that serves the loss."""
        request = work.request
        is_alone = request.nodes is False and request.direct is False
        return self.is_demanded(request) or is_alone or not super().serves(work.targets.loss)


def _with_head(
    layer: NetworkLayer, scores: np.ndarray, problem: Problem
) -> tuple[NetworkMember, Totals]:
    link, criterion, n_outputs = layer.link, problem.criterion, scores.shape[1]
    errors = criterion.row_errors(scores)
    stride = _STRIDE * float((np.median(errors) or errors.mean()) / np.sum(link.scale))
    zeros = np.zeros((layer.n_hidden + 1, n_outputs))
    member = NetworkMember(layer, np.arange(n_outputs), stride, 1.0, zeros, None, zeros.T)
    totals = member.totals_of(problem.holding(array_bytes(layer) + problem.sizing.sample_bytes()))
    sums = totals.sums
    a_row = sums.trace() / layer.n_hidden / problem.draw.strata.n_rows
    # No row is learned by heart through the mean, so a mean error is a bias that new rows share.
    biases = sums.cross[:, 0] / sums.weight * (type(link.loss) is Squared)
    anchor = (sums.cross - np.outer(biases, sums.gram[0])) / sums.weight
    coefficients = np.r_[biases[None], zeros[1:]]
    member = replace(member, coefficients=coefficients, anchor=anchor, anchored_weight=sums.weight)
    C = 1 / (_PENALTY_ROWS * a_row or 1)
    return replace(member, C=C, sums=PackedSums.of(sums)), totals


def _is_text(work: Workload) -> bool:
    """Bags of words, which the linear member learns better and sooner."""
    info = work.source.info
    if info.columns:
        return all(span.role in ("words", "missing") for span in info.columns)
    is_ragged = info.longest_row > _TEXT_LENGTHS * info.nnz / info.n_rows
    return is_ragged and work.census.n_distinct > rules.WIDE_FEATURES


def _has_ids(problem: Problem) -> bool:
    """Whether a small table has whole numbers that may be codes, which only the network learns."""
    n_rows, info = problem.draw.strata.n_rows, problem.source.info
    if n_rows < _FEWEST_ROWS_FOR_IDS or not info.columns:
        return False
    vocabulary = profile(problem.draw.statistics_rows, n_rows, np.zeros(0)).vocabulary
    amounts = [info.index_base + s.features.start for s in info.columns if s.role == "amount"]
    starts, is_whole = vocabulary.knot_starts, vocabulary.knots % 1 == 0
    may_be_codes = [is_whole[a:b].all() and b - a > 8 for a, b in pairwise(starts)]
    return bool(np.isin(vocabulary.numbers[np.array(may_be_codes, bool)], amounts).any())
