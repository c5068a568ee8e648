"""What is to be learned: the task, the metric, the classes and their weights."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ooc_elm.data.labels import LabelSummary, label_key
from ooc_elm.data.source import RowSource, SourceInfo
from ooc_elm.errors import OptionError
from ooc_elm.options import METRICS, Request
from ooc_elm.passes.strata import weighted_labels
from ooc_elm.passes.targets import Targets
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
    request = request.filled(task=task, metric=METRICS[task][0])
    if request.metric not in METRICS[task]:
        raise OptionError(
            f"--metric {request.metric} is not for {task}. Use one of {', '.join(METRICS[task])}."
        )
    targets = _with_class_weights(Targets(task).including(info), request, source)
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


def targets_like(template: Targets, info: SourceInfo) -> Targets:
    """Another model's task and class weights, with the classes of these rows."""
    return replace(template, kind="none", keys=template.keys[:0], names=[]).including(info)
