"""All that a fit is given, and the targets that its request means."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.labels import label_key
from ooc_elm.data.source import RowSource, SourceInfo
from ooc_elm.errors import OptionError
from ooc_elm.members.learner import Learner
from ooc_elm.members.problem import Workload
from ooc_elm.members.registry import learners_for
from ooc_elm.model.fitting.amounts import amounts_for
from ooc_elm.model.indexing import Indexing
from ooc_elm.model.state import State
from ooc_elm.objective.targets import Targets
from ooc_elm.options import METRICS, Request
from ooc_elm.passes.census import Census
from ooc_elm.passes.job import Job
from ooc_elm.passes.strata import weighted_labels


@dataclass(frozen=True, eq=False, kw_only=True)
class Inputs(Workload):
    """`request` has its task and metric filled in. `template` is the model of `--like`."""

    indexing: Indexing
    template: State | None = None
    centres: Block | None = None
    validation: RowSource | None = None
    test: RowSource | None = None

    @classmethod
    def of(
        cls, source: RowSource, targets: Targets, job: Job, request: Request, **rest: Any
    ) -> Inputs:
        others = [rest.get("validation"), rest.get("test")]
        job = job.holding(200 * targets.n_outputs + sum(o.info.read_bytes for o in others if o))
        census, is_validated = Census.of(source, job.budget), others[0] is not None
        return cls(source, targets, job, request, census=census, is_validated=is_validated, **rest)

    @property
    def learners(self) -> list[Learner]:
        return learners_for(self.request, self.targets.loss)


def define_targets(request: Request, source: RowSource) -> tuple[Request, Targets]:
    """For a request with a task: resolve the loss and the metric, and list the classes."""
    targets = Targets(task := str(request.task))
    choices, default = METRICS[task], METRICS[task][0]
    if targets.is_regression:
        targets = replace(targets, amounts=amounts_for(request, source.info))
        own = targets.loss.metric
        choices = tuple(dict.fromkeys([own, "rmse", "mae", "r2"]))
        # The errors of several targets have no common unit.
        default = "r2" if own == "rmse" and targets.amounts.names else own
        default = "mae" if request.loss == "absolute" else default
    request = request.filled(metric=default)
    if request.metric not in choices:
        what = (
            f"the {request.loss or targets.loss.name} loss"
            if request.metric in METRICS[task]
            else task
        )
        raise OptionError(
            f"--metric {request.metric} is not for {what}. Use one of {', '.join(choices)}."
        )
    return request, _with_class_weights(targets.including(source.info), request, source)


def with_implied_task(request: Request, info: SourceInfo) -> Request:
    """Regression, if anything is given that only regression has."""
    causes = [f"--loss {request.loss}"] * bool(request.loss)
    causes += ["--exposure"] * ("exposure" in info.extra)
    causes += ["More than one --target"] * bool(info.target_names)
    if causes and request.task not in (None, "regression"):
        raise OptionError(f"{causes[0]} is for regression, and the task is {request.task}.")
    return request.filled(task="regression") if causes else request


def _with_class_weights(targets: Targets, request: Request, source: RowSource) -> Targets:
    if request.class_weight == "none":
        return targets
    keys, counts = source.info.labels.keys, source.info.labels.counts
    if targets.task != "classification" or keys is None or counts is None:
        raise OptionError(f"--class-weight is for classification, and the task is {targets.task}.")
    if isinstance(request.class_weight, Mapping):
        keys = np.array([label_key(label) for label in request.class_weight], np.uint64)
        weights = np.array(list(request.class_weight.values()), np.float64)
        if not ((weights >= 0) & (weights < np.inf)).all():
            raise OptionError("class_weight has a weight that is negative or not finite.")
    else:
        counts = weighted_labels(source).counts
        assert counts is not None
        weights = counts.sum() / (max(1, np.count_nonzero(counts)) * np.maximum(counts, 1))
    return replace(targets, weighted_keys=keys, class_weights=weights)
