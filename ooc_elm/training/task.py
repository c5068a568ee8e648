"""What is to be learned: the task, the metric, the classes and their weights."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ooc_elm.data.labels import LabelSummary, is_hashed, label_key
from ooc_elm.data.source import SourceInfo
from ooc_elm.errors import OptionError
from ooc_elm.options import METRICS, Request
from ooc_elm.passes.targets import Targets

logger = logging.getLogger("ooc_elm")

_ALWAYS_CLASSES = 20
_MANY_CLASSES = 100
_SURELY_A_QUANTITY = 1000


def infer_task(labels: LabelSummary, n_rows: int) -> tuple[str, bool]:
    """The task that such labels most likely mean, and whether that is doubtful."""
    if labels.multilabel:
        return "multilabel", False
    if labels.keys is None or labels.counts is None:
        return "regression", False
    if labels.kind in ("text", "none") or is_hashed(labels.keys).any():
        return "classification", False
    numbers = labels.keys.view(np.float64)
    if (numbers % 1).any():
        return "regression", False
    distinct = len(numbers)
    scattered = distinct > _MANY_CLASSES and np.ptp(numbers) > 2 * distinct
    met_once = np.count_nonzero(labels.counts == 1)
    sparse = 2 * distinct > n_rows or (4 * distinct > n_rows and 5 * met_once > distinct)
    if distinct > _ALWAYS_CLASSES and (scattered or sparse):
        return "regression", distinct <= _SURELY_A_QUANTITY
    # Counts and ages thin out to values that hardly occur; classes seldom do.
    thin_tails = labels.counts.min() < min(20, 0.05 * labels.counts.max())
    return "classification", bool(
        (distinct > 5 and thin_tails) or (distinct > _ALWAYS_CLASSES and met_once)
    )


def define_task(request: Request, info: SourceInfo) -> tuple[Request, Targets]:
    """Resolve the task and the metric, and list the classes."""
    task = request.task
    if task is None:
        task, doubtful = infer_task(info.labels, info.n_rows)
        if doubtful and info.labels.keys is not None:
            other = "classification" if task == "regression" else "regression"
            logger.warning(
                "%s has %d distinct whole-number labels, so the task is taken to be %s. "
                "If that is wrong, give --task %s.",
                info.name,
                len(info.labels.keys),
                task,
                other,
            )
    request = request.filled(task=task, metric=METRICS[task][0])
    if request.metric not in METRICS[task]:
        raise OptionError(
            f"--metric {request.metric} is not for {task}. Use one of {', '.join(METRICS[task])}."
        )
    targets = _with_class_weights(Targets(task).including(info), request, info)
    if task == "classification" and targets.n_outputs == 1:
        logger.warning(
            "%s has one class only, so the model predicts no other until it learns one.", info.name
        )
    return request, targets


def _with_class_weights(targets: Targets, request: Request, info: SourceInfo) -> Targets:
    if request.class_weight == "none":
        return targets
    keys, counts = info.labels.keys, info.labels.counts
    if targets.task != "classification" or keys is None or counts is None:
        raise OptionError(f"--class-weight is for classification, and the task is {targets.task}.")
    if isinstance(request.class_weight, Mapping):
        keys = np.array([label_key(label) for label in request.class_weight], np.uint64)
        weights = np.array(list(request.class_weight.values()), np.float64)
        if not ((weights >= 0) & (weights < np.inf)).all():
            raise OptionError("class_weight has a weight that is negative or not finite.")
    else:
        weights = counts.sum() / (len(counts) * np.maximum(counts, 1))
    return replace(targets, weighted_keys=keys, class_weights=weights)


def targets_like(template: Targets, info: SourceInfo) -> Targets:
    """Another model's task and class weights, with the classes of these rows."""
    return replace(template, kind="none", keys=template.keys[:0], names=[]).including(info)
