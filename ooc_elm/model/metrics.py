"""Metrics as additive counts, so that rows can be streamed and shared among workers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ooc_elm.model.decision import Decision

CALIBRATION_BINS = 15
MAX_CONFUSION_CLASSES = 1000
PRECISION_RANKS = (1, 3, 5)
_AUC_CELLS = 1 << 17
_LOGIT_RANGE = 36

Counts = dict[str, np.ndarray]


def counts_bytes(n_outputs: int) -> int:
    return 32 * max(_AUC_CELLS, 64 * n_outputs) + 32 * min(n_outputs, MAX_CONFUSION_CLASSES) ** 2


def add_counts(total: Counts, part: Counts) -> None:
    if "target_mean" in total:  # Chan's formula, since squares about 0 would cancel
        gap = part["target_mean"] - total["target_mean"]
        share = part["weight"] / ((total["weight"] + part["weight"]) or 1)
        spread = part["target_squares"] + gap**2 * total["weight"] * share
        part = {**part, "target_mean": gap * share, "target_squares": spread}
    for name, amount in part.items():
        total[name] = total[name] + amount if name in total else np.array(amount)


def count(
    decision: Decision,
    scores: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray,
    columns: np.ndarray | None = None,
) -> Counts:
    """Count (n_rows, n_outputs) scores against the matrix T.

    If T has classes that the model lacks, `columns` says which of T's columns the scores are.
    """
    counts = {"weight": weights.sum()}
    if decision.task == "regression":
        errors = scores[:, 0] - truth[:, 0]
        mean = weights @ truth[:, 0] / (counts["weight"] or 1)
        return counts | {
            "squared": weights @ errors**2,
            "absolute": weights @ np.abs(errors),
            "target_mean": mean,
            "target_squares": weights @ (truth[:, 0] - mean) ** 2,
        }
    columns = np.arange(scores.shape[1]) if columns is None else columns
    chosen = decision.chosen(scores)
    if decision.task == "multilabel":
        return counts | _count_sets(scores, chosen, truth, weights, columns)
    probabilities = np.zeros(truth.shape)
    probabilities[:, columns] = decision.probabilities(scores)
    return counts | _count_classes(probabilities, columns[chosen], truth.argmax(axis=1), weights)


def _count_classes(
    probabilities: np.ndarray, chosen: np.ndarray, actual: np.ndarray, weights: np.ndarray
) -> Counts:
    rows, n_classes = np.arange(len(chosen)), probabilities.shape[1]
    right, confidence = weights * (chosen == actual), probabilities[rows, chosen]
    bins = (confidence * CALIBRATION_BINS).astype(np.int64).clip(0, CALIBRATION_BINS - 1)
    n_cells = max(64, _AUC_CELLS // n_classes)
    clipped = probabilities.clip(1e-15, 1 - 1e-15)
    position = np.log(clipped / (1 - clipped)) / (2 * _LOGIT_RANGE) + 0.5
    cells = (position * n_cells).astype(np.int64) + np.arange(n_classes) * n_cells
    counts = {
        "hits": np.bincount(actual, right, n_classes),
        "actual": np.bincount(actual, weights, n_classes),
        "predicted": np.bincount(chosen, weights, n_classes),
        "log_loss": -weights @ np.log(clipped[rows, actual]),
        "calibration": np.array(
            [np.bincount(bins, w, CALIBRATION_BINS) for w in (weights, weights * confidence, right)]
        ),
        "ranked": np.bincount(cells.ravel(), np.repeat(weights, n_classes), n_classes * n_cells),
        "ranked_positive": np.bincount(cells[rows, actual], weights, n_classes * n_cells),
    }
    if n_classes <= MAX_CONFUSION_CLASSES:
        counts["confusion"] = np.bincount(actual * n_classes + chosen, minlength=n_classes**2)
    return counts


def _count_sets(
    scores: np.ndarray,
    chosen: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray,
    columns: np.ndarray,
) -> Counts:
    predicted = np.zeros(truth.shape)
    predicted[:, columns] = chosen
    best = np.argsort(-scores, axis=1, kind="stable")[:, : max(PRECISION_RANKS)]
    return {
        "hits": weights @ (predicted * truth),
        "actual": weights @ truth,
        "predicted": weights @ predicted,
        "exact": weights @ (predicted == truth).all(axis=1),
        "hits_by_rank": weights @ np.take_along_axis(truth, columns[best], axis=1),
    }


def summarise(task: str, counts: Counts) -> dict[str, Any]:
    """The metrics of a task as plain numbers and lists; one that is undefined is None."""
    weight = float(counts["weight"]) or 1.0
    if task == "regression":
        spread = float(counts["target_squares"])
        return {
            "rmse": float(counts["squared"] / weight) ** 0.5,
            "mae": float(counts["absolute"] / weight),
            "r2": 1 - float(counts["squared"]) / spread if spread else None,
        }
    hits, actual, predicted = counts["hits"], counts["actual"], counts["predicted"]
    f1 = 2 * hits / np.maximum(actual + predicted, 1e-300)
    if task == "multilabel":
        ranked = counts["hits_by_rank"]
        return {
            "micro_f1": float(2 * hits.sum() / ((actual + predicted).sum() or 1)),
            "macro_f1": float(f1.mean()),
            "exact_match": float(counts["exact"] / weight),
            **{f"precision_at_{k}": float(ranked[:k].sum() / k / weight) for k in PRECISION_RANKS},
        }
    macro_f1 = float(f1.sum() / max(1, np.count_nonzero(actual + predicted)))
    recalls = hits[actual > 0] / actual[actual > 0]
    sizes, confidence, right = counts["calibration"]
    confusion = counts.get("confusion")
    return {
        "accuracy": float(hits.sum() / weight),
        "balanced_accuracy": float(recalls.sum() / max(1, len(recalls))),
        "f1": float(f1[1]) if len(f1) == 2 else macro_f1,
        "macro_f1": macro_f1,
        "auc": _auc(*(counts[name].reshape(len(f1), -1) for name in ("ranked", "ranked_positive"))),
        "log_loss": float(counts["log_loss"] / weight),
        "ece": float(np.abs(confidence - right).sum() / weight),
        "calibration": [
            {"rows": float(size), "confidence": float(sure / size), "accuracy": float(ok / size)}
            for size, sure, ok in zip(sizes, confidence, right, strict=True)
            if size
        ],
        "confusion_matrix": None if confusion is None else confusion.reshape(len(f1), -1).tolist(),
    }


def _auc(everything: np.ndarray, positive: np.ndarray) -> float | None:
    """One class against the rest, averaged, from histograms of the probabilities."""
    negative = everything - positive
    pairs = positive.sum(axis=1) * negative.sum(axis=1)
    ordered = (positive * (negative.cumsum(axis=1) - negative / 2)).sum(axis=1)
    defined = pairs > 1e-9
    return float((ordered[defined] / pairs[defined]).mean()) if defined.any() else None
