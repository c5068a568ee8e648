"""What is to be learned: the task that the labels mean, and its targets."""

from __future__ import annotations

import logging
from dataclasses import replace

from ooc_elm.data.labels import LabelSummary
from ooc_elm.data.source import RowSource, SourceInfo
from ooc_elm.model.fitting.inputs import define_targets
from ooc_elm.objective.targets import Targets
from ooc_elm.options import Request
from ooc_elm.passes.strata import weighted_labels
from ooc_elm.training.inference import infer_task

logger = logging.getLogger("ooc_elm")


def define_task(request: Request, source: RowSource) -> tuple[Request, Targets]:
    """Resolve the task and the metric, and list the classes."""
    task, info = request.task, source.info
    if task is None:
        labels, n_rows = _labels_that_count(source)
        task, doubtful = infer_task(labels, n_rows)
        if doubtful and labels.keys is not None:
            other = "classification" if task == "regression" else "regression"
            logger.warning(
                "%s has %d distinct whole-number labels, so the task is taken to be %s. "
                "If that is wrong, give --task %s.",
                info.name,
                len(labels.keys),
                task,
                other,
            )
    request, targets = define_targets(request.filled(task=task), source)
    if task == "classification" and targets.n_outputs == 1:
        logger.warning(
            "%s has one class only, so the model predicts no other until it learns one.", info.name
        )
    return request, targets


def _labels_that_count(source: RowSource) -> tuple[LabelSummary, int]:
    """The labels of the rows that have weight, and those rows' number."""
    info, labels = source.info, weighted_labels(source)
    if labels is info.labels or labels.keys is None or labels.counts is None:
        return labels, info.n_rows
    if not (is_met := labels.counts > 0).any():
        return info.labels, info.n_rows
    met = replace(labels, keys=labels.keys[is_met], counts=labels.counts[is_met])
    return met, int(labels.counts.sum())


def targets_like(template: Targets, info: SourceInfo) -> Targets:
    """Another model's task and class weights, with the classes of these rows."""
    return replace(template, kind="none", keys=template.keys[:0], names=[]).including(info)
