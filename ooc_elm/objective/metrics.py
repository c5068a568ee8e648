"""The metrics of classes as additive counts, so that rows can be streamed and shared out."""

from __future__ import annotations

from typing import Any

import numpy as np

from ooc_elm.objective.decision import LOPSIDED_SHARE, Decision
from ooc_elm.objective.ranking import Ranking, histograms, n_cells

CALIBRATION_BINS = 15
MAX_CONFUSION_CLASSES = 1000
PRECISION_RANKS = (1, 3, 5)
LOWER_IS_BETTER = ("rmse", "mae", "log_loss", "deviance", "pinball")
_CURVE_ROWS = 10

Counts = dict[str, np.ndarray]


def counts_bytes(n_outputs: int) -> int:
    return 32 * n_outputs * n_cells(n_outputs) + 32 * min(n_outputs, MAX_CONFUSION_CLASSES) ** 2


def add_counts(total: Counts, part: Counts) -> None:
    if "target_mean" in total:  # Chan's formula, since squares about 0 would cancel
        gap = part["target_mean"] - total["target_mean"]
        share = part["weight"] / np.maximum(total["weight"] + part["weight"], 1e-300)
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
    columns = np.arange(scores.shape[1]) if columns is None else columns
    chosen = decision.chosen(scores)
    probabilities = np.zeros(truth.shape)
    probabilities[:, columns] = decision.probabilities(scores)
    counts |= histograms(probabilities, truth, weights)
    if decision.task == "multilabel":
        return counts | _count_sets(scores, chosen, truth, weights, columns)
    return counts | _count_classes(probabilities, columns[chosen], truth.argmax(axis=1), weights)


def _count_classes(
    probabilities: np.ndarray, chosen: np.ndarray, actual: np.ndarray, weights: np.ndarray
) -> Counts:
    rows, n_classes = np.arange(len(chosen)), probabilities.shape[1]
    right, confidence = weights * (chosen == actual), probabilities[rows, chosen]
    bins = (confidence * CALIBRATION_BINS).astype(np.int64).clip(0, CALIBRATION_BINS - 1)
    counts = {
        "hits": np.bincount(actual, right, n_classes),
        "actual": np.bincount(actual, weights, n_classes),
        "predicted": np.bincount(chosen, weights, n_classes),
        "log_loss": -weights @ np.log(probabilities[rows, actual].clip(1e-15, 1 - 1e-15)),
        "calibration": np.array(
            [np.bincount(bins, w, CALIBRATION_BINS) for w in (weights, weights * confidence, right)]
        ),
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
    summary = _summarise_model(task, counts) | {"constant": summarise_constant(task, counts)}
    return summary | {"rare_class": rare_class_curves(counts)}


def _summarise_model(task: str, counts: Counts) -> dict[str, Any]:
    weight = float(counts["weight"]) or 1.0
    hits, actual, predicted = counts["hits"], counts["actual"], counts["predicted"]
    f1 = 2 * hits / np.maximum(actual + predicted, 1e-300)
    ranking = Ranking.of(counts)
    average_precisions = ranking.average_precision()
    by_class = {
        "support": actual.tolist(),
        "precision": _listed(hits / np.where(predicted > 0, predicted, np.nan)),
        "recall": _listed(hits / np.where(actual > 0, actual, np.nan)),
        "class_average_precision": _listed(average_precisions),
    }
    if task == "multilabel":
        ranked = counts["hits_by_rank"]
        return {
            "micro_f1": float(2 * hits.sum() / ((actual + predicted).sum() or 1)),
            "macro_f1": float(f1.mean()),
            "exact_match": float(counts["exact"] / weight),
            **{f"precision_at_{k}": float(ranked[:k].sum() / k / weight) for k in PRECISION_RANKS},
            "average_precision": _mean(average_precisions),
            **by_class,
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
        "auc": _mean(ranking.auc()),
        "average_precision": _mean(average_precisions[1:] if len(f1) == 2 else average_precisions),
        "log_loss": float(counts["log_loss"] / weight),
        "ece": float(np.abs(confidence - right).sum() / weight),
        "calibration": [
            {"rows": float(size), "confidence": float(sure / size), "accuracy": float(ok / size)}
            for size, sure, ok in zip(sizes, confidence, right, strict=True)
            if size
        ],
        "confusion_matrix": None if confusion is None else confusion.reshape(len(f1), -1).tolist(),
        **by_class,
    }


def summarise_constant(task: str, counts: Counts) -> dict[str, float | None]:
    """For each metric, the best score of a model that gives all of these rows one answer."""
    weight = float(counts["weight"]) or 1.0
    shares = counts["actual"] / weight
    present = shares[shares > 0]
    if not len(present):
        return {}
    f1 = 2 * shares / (1 + shares)
    if task == "multilabel":
        commonest = np.sort(shares)[::-1].cumsum()
        micro_f1 = 2 * commonest / (np.arange(1, len(shares) + 1) + shares.sum())
        return {
            "micro_f1": float(micro_f1.max()),
            "macro_f1": float(f1.mean()),
            "average_precision": float(present.mean()),
            **{f"precision_at_{k}": float(commonest[:k][-1] / k) for k in PRECISION_RANKS},
        }
    is_binary, macro_f1 = len(shares) == 2, float(f1.max() / len(present))
    return {
        "accuracy": float(shares.max()),
        "balanced_accuracy": 1 / len(present),
        "f1": float(f1[1]) if is_binary else macro_f1,
        "macro_f1": macro_f1,
        "auc": 0.5,
        "average_precision": float(shares[1] if is_binary else present.mean()),
        "log_loss": float(-present @ np.log(present)),
    }


def is_lopsided(summary: dict[str, Any]) -> bool:
    return bool(LOPSIDED_SHARE < summary["constant"].get("accuracy", 0) < 1)


def rare_class_curves(counts: Counts) -> dict[str, Any] | None:
    """The curves of the rarest class that has enough rows for them, or else of the commonest."""
    actual = counts["actual"]
    if not (usable := (actual > 0) & (actual < counts["weight"])).any():
        return None
    # Cells stand in for rows, whose number the weights hide.
    ranking = Ranking.of(counts)
    enough = usable & (np.count_nonzero(ranking.positive, axis=1) >= _CURVE_ROWS)
    if len(actual) == 2 and "log_loss" in counts:
        return ranking.curves(int(actual[1] <= actual[0]))
    sizes = np.where(enough, actual, np.inf) if enough.any() else np.where(usable, -actual, 0)
    return ranking.curves(int(sizes.argmin()))


def _listed(values: np.ndarray) -> list[float | None]:
    return [None if np.isnan(value) else value for value in values.tolist()]


def _mean(values: np.ndarray) -> float | None:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None
