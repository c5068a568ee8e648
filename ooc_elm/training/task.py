"""What is to be learned: the task that the labels mean, and its targets."""

from __future__ import annotations

import logging
from dataclasses import replace

from ooc_elm.data.relabel import as_amounts
from ooc_elm.data.source import RowSource, SourceInfo
from ooc_elm.model.fitting.inputs import define_targets
from ooc_elm.objective.targets import Targets
from ooc_elm.options import Request
from ooc_elm.training.inference import task_of

logger = logging.getLogger("ooc_elm")


def define_task(request: Request, source: RowSource) -> tuple[Request, Targets, RowSource]:
    """Resolve the task and the metric, and list the classes. The rows may be relabelled."""
    task = request.task or task_of(source)
    source = as_amounts(source) if task == "regression" else source
    request, targets = define_targets(request.filled(task=task), source)
    if task == "classification" and targets.n_outputs == 1:
        logger.warning(
            "%s has one class only, so the model predicts no other until it learns one.",
            source.info.name,
        )
    return request, targets, source


def targets_like(template: Targets, info: SourceInfo) -> Targets:
    """Another model's task and class weights, with the classes of these rows."""
    return replace(template, kind="none", keys=template.keys[:0], names=[]).including(info)
