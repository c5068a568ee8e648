"""The best score that a model can get while ignoring the features: the floor for any model."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

import ooc_elm


def constant_scores(test: Path, task: str) -> dict[str, float]:
    """For each of the task's metrics, the score of the best constant answer on the test rows."""
    weight_by_label: dict[Any, float] = defaultdict(float)
    total_weight = 0.0
    with ooc_elm.open_dataset(test) as rows:
        for block in rows.blocks():
            weights = np.ones(block.n_rows) if block.weights is None else block.weights
            total_weight += weights.sum()
            for labels, weight in zip(block.y, weights, strict=True):
                for label in labels if isinstance(labels, list) else [labels]:
                    weight_by_label[label] += weight
    labels = sorted(label for label, weight in weight_by_label.items() if weight)
    if not labels:
        return {}
    shares = np.array([weight_by_label[label] for label in labels]) / total_weight
    if task == "regression":
        scores = _for_targets(np.array(labels, float), shares)
    else:
        scores = _for_label_sets(shares) if task == "multilabel" else _for_classes(shares)
    return {metric: float(score) for metric, score in scores.items()}


def _for_targets(rising_values: np.ndarray, shares: np.ndarray) -> dict[str, Any]:
    mean = shares @ rising_values
    median = rising_values[np.searchsorted(shares.cumsum(), 0.5)]
    return {
        "rmse": np.sqrt(shares @ (rising_values - mean) ** 2),
        "mae": shares @ np.abs(rising_values - median),
        "r2": 0,
    }


def _f1_if_always_chosen(shares: np.ndarray) -> np.ndarray:
    return 2 * shares / (1 + shares)


def _for_classes(shares: np.ndarray) -> dict[str, Any]:
    is_binary, f1 = len(shares) == 2, _f1_if_always_chosen(shares)
    return {
        "accuracy": shares.max(),
        "balanced_accuracy": 1 / len(shares),
        "f1": f1[1] if is_binary else f1.max() / len(shares),
        "macro_f1": f1.max() / len(shares),
        "auc": 0.5,
        "average_precision": shares[1] if is_binary else shares.mean(),
        "log_loss": -shares @ np.log(shares),
    }


def _for_label_sets(shares: np.ndarray) -> dict[str, Any]:
    """The best constant set is some number of the commonest labels."""
    hits = np.sort(shares)[::-1].cumsum()
    sizes = np.arange(1, len(shares) + 1)
    return {
        "micro_f1": (2 * hits / (sizes + shares.sum())).max(),
        "macro_f1": _f1_if_always_chosen(shares).mean(),
        "average_precision": shares.mean(),
        **{f"precision_at_{k}": hits[min(k, len(hits)) - 1] / k for k in (1, 3, 5)},
    }
