"""The sections of the report, in order."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from matplotlib.figure import Figure

from ooc_elm.options import METRICS
from ooc_elm.passes.planner import MIB
from ooc_elm.report import markup, plots
from ooc_elm.report.evidence import Evidence

_MODEL_COLUMNS = ("method", "task", "n_rows", "n_features", "n_hidden", "C", "precision")
_TRIAL_COLUMNS = (
    *("method", "scale", "kernel", "gamma", "degree", "activation", "gain", "offset"),
    *("n_rows", "n_hidden", "C", "score"),
)


def render(title: str, info: dict[str, Any], evidence: list[Evidence]) -> str:
    """The page for `Model.info()`. The last of `evidence` is plotted."""
    trials = info.get("search")
    with plots.styled():
        sections = [
            markup.section("Model", _model(info)),
            markup.section("Scores", _scores(info["task"], evidence)),
            markup.section("Choice of C and nodes", _choice(info)),
            markup.section("Time and memory in training", _costs(info)),
            markup.section(
                "Settings tried", markup.table(trials, _TRIAL_COLUMNS) if trials else ""
            ),
        ]
    return markup.document(title, sections)


def _shown(figure: Figure, caption: str) -> str:
    return markup.figure(plots.as_svg(figure), caption)


def _model(info: dict[str, Any]) -> Iterator[str]:
    yield markup.table([info], _MODEL_COLUMNS)
    if info.get("flags"):
        yield markup.note("Trained with", info["flags"])


def _scores(task: str, evidence: list[Evidence]) -> Iterator[str]:
    if not evidence:
        yield markup.note("This model has no recorded scores. Give DATA to evaluate it.")
        return
    rows = [{"rows": one.name} | one.metrics for one in evidence]
    yield markup.table(rows, ["rows", "n_rows", *METRICS[task], "ece", "exact_match"])
    last = evidence[-1]
    if matrix := last.metrics.get("confusion_matrix"):
        caption = f"Confusion matrix. {last.name}."
        if len(matrix) > plots.MAX_CLASSES_SHOWN:
            caption += f" The {plots.MAX_CLASSES_SHOWN} most confused of {len(matrix)} classes."
        # Classes that were learned or forgotten since training leave the old columns nameless.
        if len(last.metrics["classes"]) == len(matrix):
            yield _shown(plots.confusion(matrix, last.metrics["classes"]), caption)
    if bins := last.metrics.get("calibration"):
        what = "each label, on a sample" if task == "multilabel" else "the predicted class"
        caption = f"Calibration of {what}. {last.name}. Larger dots have more rows."
        yield _shown(plots.calibration(bins), caption)
    if last.actual is not None and last.predicted is not None:
        pairs = last.actual, last.predicted
        yield _shown(plots.residuals(*pairs), f"Residuals of {len(last.actual):,} random rows.")
        yield _shown(plots.mean_by_prediction(*pairs), "Calibration, by tenths of the predictions.")
    elif task != "classification" and not bins:
        yield markup.note("Give DATA to plot how the predictions err.")


def _choice(info: dict[str, Any]) -> Iterator[str]:
    curve = [point for point in info.get("curve") or [] if point["score"] is not None]
    if not curve:
        yield markup.note("There is no curve: this model's C and nodes came from another model.")
        return
    metric, C = f"held-out {info['settings']['metric']}", info["C"]
    if len({point["C"] for point in curve}) > 1:
        figure = plots.score_against_penalty(curve, metric, C)
        yield _shown(figure, "Score against C. The dashed line is the model's.")
    else:
        yield markup.note("Only one C was tried.")
    if len({point["n_hidden"] for point in curve}) > 1:
        figure = plots.score_against_nodes(curve, metric, C, info["n_hidden"])
        yield _shown(figure, "Score against nodes. The dashed line is the model's.")
    else:
        yield markup.note("Only one number of nodes was tried.")


def _costs(info: dict[str, Any]) -> Iterator[str]:
    seconds, memory = dict(info.get("seconds") or {}), info.get("memory") or {}
    total = seconds.pop("total", 0)
    if spent := {phase: amount for phase, amount in seconds.items() if amount}:
        yield _shown(plots.bars(spent, "seconds", "{:,.2f}"), f"Time: {total:,.1f} s in all.")
    if memory.get("phases"):
        planned = memory["phases"] | {"whole job": memory["planned_bytes"]}
        figure = plots.bars({phase: n / MIB for phase, n in planned.items()}, "MiB", "{:,.0f}")
        budget = memory["budget_bytes"] / MIB
        yield _shown(figure, f"Peak memory as planned, within a budget of {budget:,.0f} MiB.")
