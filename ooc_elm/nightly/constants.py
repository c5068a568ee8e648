"""The best score that a model can get while ignoring the features: the floor for any model."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

import ooc_elm


def constant_score(metric: str, evaluation: dict[str, Any], test: Path) -> float | None:
    """The score of the best constant answer on the test rows, which gave `evaluation`."""
    # An evaluation streams its rows, so it lacks the one score that needs their median.
    return _median_error(test) if metric == "mae" else evaluation["constant"].get(metric)


def _median_error(test: Path) -> float:
    with ooc_elm.open_dataset(test) as rows:
        parts = [
            (block.y, np.ones(block.n_rows) if block.weights is None else block.weights.copy())
            for block in rows.blocks()
        ]
    targets, weights = np.concatenate(parts, axis=1)
    order = targets.argsort()
    median = targets[order[weights[order].cumsum().searchsorted(weights.sum() / 2)]]
    return float(np.average(np.abs(targets - median), weights=weights))
