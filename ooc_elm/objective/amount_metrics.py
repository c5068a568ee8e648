"""A regression's metrics, as additive counts with one entry for each target."""

from __future__ import annotations

from typing import Any

import numpy as np

from ooc_elm.objective.amounts import Amounts

Counts = dict[str, np.ndarray]


def count(
    amounts: Amounts,
    predicted: np.ndarray,
    actual: np.ndarray,
    row_weights: np.ndarray,
    constants: dict[str, np.ndarray],
) -> Counts:
    """`actual` has NaN where a target is missing. `constants` has other predictions, by metric."""
    loss, main = amounts.loss, predicted[:, amounts.main_columns]
    weights = row_weights[:, None] * ~np.isnan(actual)
    actual = np.where(weights > 0, actual, 1.0)

    def total(values: np.ndarray) -> np.ndarray:
        return (weights * values).sum(axis=0)

    def total_loss(scores: np.ndarray) -> np.ndarray:
        sums = total(loss.value(scores, actual))
        return sums if amounts.names else sums.mean(keepdims=True)

    weight = weights.sum(axis=0)
    mean = total(actual) / np.where(weight > 0, weight, 1)
    counts = {
        "weight": weight,
        "squared": total((main - actual) ** 2),
        "mae": total(np.abs(main - actual)),
        "predicted_total": total(main),
        "target_mean": mean,
        "target_squares": total((actual - mean) ** 2),
    }
    if loss.metric != "rmse":
        counts[loss.metric] = total_loss(predicted)
    if loss.quantiles:
        counts["below"] = total(actual < predicted)
    for metric, constant in constants.items():
        is_mae = metric == "mae"
        counts[f"constant {metric}"] = (
            total(abs(constant - actual)) if is_mae else total_loss(constant)
        )
    return counts


def summarise(amounts: Amounts, counts: Counts) -> dict[str, Any]:
    """With several targets, each metric is the mean of theirs, which are under "targets"."""
    if not amounts.names:
        return _of_target(amounts, counts, slice(None))
    each = {
        name: _of_target(amounts, counts, slice(i, i + 1)) for i, name in enumerate(amounts.names)
    }
    met = [one for one, weight in zip(each.values(), counts["weight"], strict=True) if weight]
    unmet = {name: None for name, weight in zip(each, counts["weight"], strict=True) if not weight}
    names = dict.fromkeys(["rmse", "mae", "r2", amounts.loss.metric])

    def means(parts: list[dict[str, Any]]) -> dict[str, float | None]:
        defined = {name: [p[name] for p in parts if p.get(name) is not None] for name in names}
        return {
            name: float(np.mean(values)) if values else None for name, values in defined.items()
        }

    return means(met) | {
        "constant": means([one["constant"] for one in met]),
        "targets": each | unmet,
    }


def _of_target(amounts: Amounts, counts: Counts, place: slice) -> dict[str, Any]:
    own = {name: value[place] for name, value in counts.items() if np.ndim(value)}
    weight, metric = float(own["weight"][0]) or 1.0, amounts.loss.metric
    means = {name: float(value[0]) / weight for name, value in own.items()}
    variance = means["target_squares"]
    summary: dict[str, Any] = {
        "rmse": means["squared"] ** 0.5,
        "mae": means["mae"],
        "r2": 1 - means["squared"] / variance if variance else None,
    }
    if metric in means:
        summary = {metric: means[metric]} | summary
    if "below" in own:
        summary["quantiles"] = list(amounts.loss.quantiles)
        summary["below"] = (own["below"] / weight).tolist()
    else:
        summary["total"] = float(own["target_mean"][0] * own["weight"][0])
        summary["predicted_total"] = float(own["predicted_total"][0])
    constants = {
        name: means[key] for name in ("mae", metric) if (key := f"constant {name}") in means
    }
    return summary | {"constant": {"rmse": variance**0.5, "r2": 0.0} | constants}
