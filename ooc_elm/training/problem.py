"""What is to be learned: the task, the classes and their weights, and which options apply."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ooc_elm.data.labels import LabelSummary, is_hashed, label_key
from ooc_elm.data.source import SourceInfo
from ooc_elm.errors import OptionError
from ooc_elm.hidden.responses import Response
from ooc_elm.passes.targets import Targets
from ooc_elm.training.options import KERNEL_METHODS, METRICS, Options, flag_of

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


def pose(options: Options, info: SourceInfo) -> tuple[Options, Targets]:
    """Resolve the task and the metric, and list the classes."""
    task = options.task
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
    options = options.filled(task=task, metric=METRICS[task][0])
    if options.metric not in METRICS[task]:
        raise OptionError(
            f"--metric {options.metric} is not for {task}. Use one of {', '.join(METRICS[task])}."
        )
    targets = _with_class_weights(Targets(task).including(info), options, info)
    if task == "classification" and targets.n_outputs == 1:
        logger.warning(
            "%s has one class only, so the model predicts no other until it learns one.", info.name
        )
    return options, targets


def _with_class_weights(targets: Targets, options: Options, info: SourceInfo) -> Targets:
    if options.class_weight == "none":
        return targets
    keys, counts = info.labels.keys, info.labels.counts
    if targets.task != "classification" or keys is None or counts is None:
        raise OptionError(f"--class-weight is for classification, and the task is {targets.task}.")
    if isinstance(options.class_weight, Mapping):
        keys = np.array([label_key(label) for label in options.class_weight], np.uint64)
        weights = np.array(list(options.class_weight.values()), np.float64)
        if not ((weights >= 0) & (weights < np.inf)).all():
            raise OptionError("class_weight has a weight that is negative or not finite.")
    else:
        weights = counts.sum() / (len(counts) * np.maximum(counts, 1))
    return replace(targets, weighted_keys=keys, class_weights=weights)


def methods_to_try(options: Options, has_centres: bool = False) -> list[str]:
    """The named method, or those that the other options leave to auto."""
    if has_centres and options.method not in (None, "rkelm"):
        raise OptionError(f"centres are for the method rkelm, not {options.method}.")
    if options.method or has_centres:
        return [options.method or "rkelm"]
    kernel = (
        options.kernel or options.degree or (options.gamma and options.activation != "gaussian")
    )
    nodes = (
        options.activation or options.gain or {"subset_rows", "subset_ratio"} & {*options.given()}
    )
    if kernel and not nodes:
        return ["rkelm"]
    return ["fsvd"] if (nodes or options.plain) and not kernel else ["rkelm", "fsvd"]


def response_of(options: Options) -> Response:
    if options.method in KERNEL_METHODS:
        return Response(options.kernel or "rbf", True, options.gamma, options.degree)
    return Response(options.activation or "sigmoid", False, options.gamma)


def applicable(options: Options) -> Options:
    """Without the options that mean nothing for the method and its activation or kernel."""
    response = response_of(options)
    gaussian = response.name == "gaussian" and not response.is_kernel
    calibrated = not (response.is_kernel or options.plain)
    used = {
        "activation": not response.is_kernel,
        "kernel": response.is_kernel,
        "gamma": response.uses_gamma or gaussian,
        "degree": response.function == "power",
        "gain": calibrated,
        "offset": (calibrated and not gaussian)
        or (response.is_kernel and response.name in ("polynomial", "sigmoid")),
        "subset_rows": options.method == "fsvd",
        "subset_ratio": options.method == "fsvd",
        "hidden": options.method != "kelm",
    }
    return replace(options, **{name: getattr(Options, name) for name in used if not used[name]})


def check_options(options: Options, methods: list[str]) -> None:
    """Refuse bad formulas and contradictions now, and name the options that will have no effect."""
    if options.plain and options.direct:
        raise OptionError("--plain is the published formula alone, so it cannot have --direct.")
    kept = {name for m in methods for name in applicable(replace(options, method=m)).given()}
    for name in options.given():
        if name not in kept:
            logger.warning("%s has no effect on this kind of model.", flag_of(name))
