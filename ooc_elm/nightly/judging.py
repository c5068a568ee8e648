"""What counts as a regression. A case's figures are plain values, as the baseline stores them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from statistics import mean, stdev
from typing import Any

from ooc_elm.nightly.config import Tolerance
from ooc_elm.objective.metrics import LOWER_IS_BETTER

Figures = dict[str, Any]

# A drop in the mean score within this many standard errors is put down to the seeds.
STANDARD_ERRORS = 3


def regressions(now: Figures, before: Figures | None, tolerance: Tolerance) -> Iterator[str]:
    """Every way in which `now` is worse than the baseline's `before`."""
    if not before:
        yield "the baseline lacks this case. Run with --record"
        return
    yield from _worse_score(now, before, tolerance)
    peak, old_peak = now["peak_rss_bytes"] / 2**20, before["peak_rss_bytes"] / 2**20
    if peak > (1 + tolerance.memory) * old_peak:
        yield f"peak memory is {peak:,.0f} MiB, and was {old_peak:,.0f} MiB"
    yield from slowdowns(now, before, tolerance)


def faults(now: Figures) -> Iterator[str]:
    """What is wrong with a run whatever the baseline says."""
    if now["peak_bytes"] > now["budget_bytes"]:
        peak, budget = now["peak_bytes"] / 2**20, now["budget_bytes"] / 2**20
        yield f"peak memory is {peak:,.0f} MiB, which is over the budget of {budget:,.0f} MiB"
    metric, score, constant = now["metric"], now["score"], now.get("constant_score")
    if score is None:
        yield f"{metric} is not defined on these test rows. Raise test_rows, or set stratify"
    # A score that is close to the constant's is luck or rounding.
    elif constant is not None and _gain(metric, score, constant) <= _luck(now):
        yield f"{metric} is {score:.5g}, which is no better than a constant's {constant:.5g}"


def slowdowns(now: Figures, before: Figures, tolerance: Tolerance) -> Iterator[str]:
    for phase in ("gram", "total"):
        seconds = now[f"{phase}_seconds"]
        expected = before[f"{phase}_seconds"] * now["probe_seconds"] / before["probe_seconds"]
        if seconds > (1 + tolerance.time) * expected + tolerance.seconds:
            yield f"{phase} time is {seconds:.3g} s, and was {expected:.3g} s at today's speed"


def _worse_score(now: Figures, before: Figures, tolerance: Tolerance) -> Iterator[str]:
    metric = now["metric"]
    new, old = (
        [score for score in figures["scores"].get(metric, []) if score is not None]
        for figures in (now, before)
    )
    if not (new and old):
        yield f"{metric} cannot be compared with the baseline's. Run with --record"
        return
    spread = stdev(old) * math.sqrt(1 / len(old) + 1 / len(new)) if len(old) > 1 else 0
    allowed = max(tolerance.score * abs(mean(old)), STANDARD_ERRORS * spread)
    if -_gain(metric, mean(new), mean(old)) > allowed:
        yield f"{metric} is {mean(new):.5g}, and was {mean(old):.5g}; {allowed:.2g} is tolerated"


def _gain(metric: str, score: float, other: float) -> float:
    return other - score if metric in LOWER_IS_BETTER else score - other


def _luck(now: Figures) -> float:
    """By how much a model that knows nothing may still beat the best constant."""
    rounding = 1e-9 * abs(now["constant_score"])
    scores = [score for score in now["scores"][now["metric"]] if score is not None]
    return rounding + (2 * stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else 0)
