"""What a report says about predictions: metrics of all rows, and a bounded sample to plot."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ooc_elm.data.source import BlockSource, RowSource
from ooc_elm.errors import DataError
from ooc_elm.model import scoring
from ooc_elm.model.importance import Shuffles, permutation_importance
from ooc_elm.model.state import State
from ooc_elm.objective.metrics import CALIBRATION_BINS
from ooc_elm.passes.draws import Draw
from ooc_elm.passes.job import Job
from ooc_elm.report.effects import Curve, Outcomes

SAMPLE_ROWS = 2000
_SAMPLE_SCORES = 400_000
# Importance scores its rows again for each column, so a page has it only for a modest table.
_IMPORTANCE = Shuffles(repeats=3, max_columns=64, n_rows=2000)


@dataclass(eq=False)
class Evidence:
    """`metrics` are as `evaluate` gives them; `actual` and `predicted` sample a regression."""

    name: str
    metrics: dict[str, Any]
    actual: np.ndarray | None = None
    predicted: np.ndarray | None = None
    importance: dict[str, Any] | None = None
    # What the curves show, and of how many sampled rows.
    quantity: str = ""
    n_sampled: int = 0
    lift: Curve | None = None
    curves: list[Curve] = field(default_factory=list)


def from_training(info: dict[str, Any]) -> list[Evidence]:
    """The scores that training recorded, the most telling last."""
    found, when = [], ", before the model was changed" * bool(info["changes"])
    if held := info.get("held_out"):
        name = f"Held out in training ({held['scheme']}){when}"
        found.append(Evidence(name, {"classes": info["classes"]} | held))
    if info.get("test"):
        found.append(Evidence(f"Test rows in training{when}", info["test"]))
    return found


def from_rows(state: State, source: RowSource, job: Job) -> Evidence:
    evidence = Evidence(source.info.name, scoring.evaluate_rows(state, source, job))
    if state.targets.is_regression:
        actual, predicted = _sample(state, source, job)
        if (is_known := ~np.isnan(actual[:, 0])).any():  # of several targets, the first
            main = state.targets.amounts.main_columns[0]
            evidence.actual, evidence.predicted = actual[is_known, 0], predicted[is_known, main]
    elif state.targets.task == "multilabel":
        truth, scores = _sample(state, source, job)
        evidence.metrics["calibration"] = _calibration(state.decision.probabilities(scores), truth)
    if (
        len(state.indexing.features_by_column()) or source.info.n_features
    ) <= _IMPORTANCE.max_columns:
        with suppress(DataError):  # the metric is undefined on these rows, as the scores show
            evidence.importance = permutation_importance(state, source, job, None, _IMPORTANCE)
    is_regression, ranked = state.targets.is_regression, evidence.importance
    if (is_regression or ranked) and (outcomes := Outcomes(state, source, job)).n_rows:
        evidence.quantity, evidence.n_sampled = outcomes.quantity, outcomes.n_rows
        evidence.lift = outcomes.lift() if is_regression else None
        evidence.curves = outcomes.curves([c["name"] for c in ranked["columns"]] if ranked else [])
    return evidence


def _sample(state: State, source: RowSource, job: Job) -> tuple[np.ndarray, np.ndarray]:
    """The targets and the scores of random rows, in the model's columns."""
    targets = state.targets.including(source.info)
    n_rows = max(1, min(SAMPLE_ROWS, _SAMPLE_SCORES // targets.n_outputs))
    block = Draw(source, 0, targets.n_outputs, hold_out=False).sample(n_rows)
    parts: list[np.ndarray] = []
    rows = BlockSource(block, "The plotted sample", source.info.labels)
    function = scoring.block_amounts if targets.is_regression else scoring.block_scores
    scoring.stream_rows(state, rows, job.holding(block.nbytes), parts.append, function)
    if targets.is_regression:
        return targets.amounts.actual(block), np.concatenate(parts)
    truth = targets.encode(block).dense()[:, targets.columns(state.targets.keys)]
    return truth, np.concatenate(parts)


def _calibration(probabilities: np.ndarray, truth: np.ndarray) -> list[dict[str, float]]:
    bins = (probabilities.ravel() * CALIBRATION_BINS).astype(np.int64).clip(0, CALIBRATION_BINS - 1)
    sums = (np.bincount(bins, weights) for weights in (None, probabilities.ravel(), truth.ravel()))
    return [
        {"rows": size, "confidence": sure / size, "accuracy": present / size}
        for size, sure, present in zip(*sums, strict=True)
        if size
    ]
