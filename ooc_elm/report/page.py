"""The sections of the report, in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from matplotlib.figure import Figure

from ooc_elm.members.registry import LEARNERS
from ooc_elm.options import METRICS
from ooc_elm.passes.planner import MIB
from ooc_elm.report import markup, plots
from ooc_elm.report.evidence import Evidence

_MODEL_COLUMNS = ("method", "task", "n_rows", "n_features")
_NODE_COLUMNS = ("n_hidden", "C", "precision")
_CLASS_COLUMNS = ("class", "share of rows", "precision", "recall", "average_precision")
_MOST_CLASSES_LISTED, _MOST_COLUMNS_SHOWN = 1000, 20


def render(title: str, info: dict[str, Any], evidence: list[Evidence]) -> str:
    """The page for `Model.info()`. The last of `evidence` is plotted."""
    with plots.styled():
        sections = [
            markup.section("Warnings from training", map(markup.warning, info.get("warnings", []))),
            markup.section("Model", _model(info)),
            markup.section("Scores", _scores(info["task"], evidence)),
            markup.section("Ranking", _ranking(info, evidence[-1]) if evidence else ""),
            markup.section("Classes", _classes(evidence[-1]) if evidence else ""),
            markup.section("Importance of the columns", _importance(evidence)),
            markup.section("Effects of the columns", _effects(evidence[-1]) if evidence else ""),
            markup.section("Choice of C and nodes", _choice(info)),
            markup.section("Time and memory in training", _costs(info)),
            markup.section("Settings tried", _trials(info)),
        ]
    return markup.document(title, sections)


def _shown(figure: Figure, caption: str) -> str:
    return markup.figure(plots.as_svg(figure), caption)


def _model(info: dict[str, Any]) -> Iterator[str]:
    yield markup.table([info], _MODEL_COLUMNS + _NODE_COLUMNS * ("nodes" in info["members"]))
    shares = ", ".join(f"{name} {share:.0%}" for name, share in info["members"].items())
    cells = ""
    if info.get("n_cells"):
        cells = f" There are {info['n_cells']:,} cells, and {info['n_nodes']:,} nodes in all."
    yield markup.note(f"Each member's share of the scores: {shares}.{cells}")
    if info.get("flags"):
        yield markup.note("Trained with", info["flags"])


def _scores(task: str, evidence: list[Evidence]) -> Iterator[str]:
    if not evidence:
        yield markup.note("This model has no recorded scores. Give DATA to evaluate it.")
        return
    rows = []
    for one in evidence:
        rows.append({"rows": one.name} | one.metrics)
        if constant := one.metrics.get("constant"):
            rows.append({"rows": "… the best constant on them"} | constant)
    yield markup.table(rows, ["rows", "n_rows", *METRICS[task], "ece", "exact_match"])
    last = evidence[-1]
    if targets := last.metrics.get("targets"):
        yield markup.note(f"Each target. {last.name}. Any plots below are of the first.")
        rows = [{"target": name} | (own or {}) for name, own in targets.items()]
        yield markup.table(rows, ["target", *METRICS[task]])
    if below := last.metrics.get("below"):
        pairs = zip(last.metrics["quantiles"], below, strict=True)
        rows = [{"quantile": level, "share of rows below": share} for level, share in pairs]
        yield markup.table(rows, list(rows[0]))
    if matrix := last.metrics.get("confusion_matrix"):
        caption = f"Confusion matrix. {last.name}."
        if len(matrix) > plots.MAX_CLASSES_SHOWN:
            caption += f" The {plots.MAX_CLASSES_SHOWN} most confused of {len(matrix)} classes."
        sizes = [sum(row) for row in matrix]
        if last.metrics.get("support", sizes) != sizes:
            caption += " Each row counts once here, though the scores weigh them."
        # Classes that were learned or forgotten since training leave the old columns nameless.
        if len(last.metrics["classes"]) == len(matrix):
            yield _shown(plots.confusion(matrix, last.metrics["classes"]), caption)
    if bins := last.metrics.get("calibration"):
        what = "each label, on a sample" if task == "multilabel" else "the predicted class"
        caption = f"Calibration of {what}. {last.name}. Larger dots have more rows."
        yield _shown(plots.calibration(bins), caption)
    if last.actual is not None and last.predicted is not None:
        sample = last.actual, last.predicted
        yield _shown(plots.residuals(*sample), f"Residuals of {len(last.actual):,} random rows.")
        if last.lift:
            yield _shown(
                plots.lift(last.lift, last.quantity),
                f"Lift: {last.n_sampled:,} random rows in tenths, by their prediction. A steeper "
                "rise tells rows apart better, and where the bars match the predictions are right.",
            )
    elif task != "classification" and not bins:
        yield markup.note("Give DATA to plot how the predictions err.")


def _has_classes(evidence: Evidence) -> bool:
    """Not so for regression, for scores that 1.0.0 recorded, or after the classes changed."""
    found = evidence.metrics
    return "support" in found and len(found["support"]) == len(found["classes"])


def _ranking(info: dict[str, Any], evidence: Evidence) -> Iterator[str]:
    if not (_has_classes(evidence) and (curves := evidence.metrics["rare_class"])):
        return
    name, share = evidence.metrics["classes"][curves["column"]], 100 * curves["share"]
    yield markup.note(
        f"{evidence.name}, in the order of their probability of class {name}, which has "
        f"{share:.3g}% of them. Recall is the share of that class found so far, and precision the "
        "share of the flagged rows that have it."
    )
    yield _shown(plots.roc(curves), "ROC curve. The dashed line is a constant's.")
    figure = plots.precision_against_recall(curves)
    yield _shown(figure, "Precision against recall. The dashed line is a constant's.")
    caption = f"Calibration of the rare class, {name}. On the dashed line, probabilities are right."
    if info["settings"]["class_weight"] != "none":
        caption += " Class weights shift them; predict --unshifted undoes that."
    yield _shown(plots.class_calibration(curves["calibration"]), caption)


def _classes(evidence: Evidence) -> Iterator[str]:
    if not _has_classes(evidence):
        return
    found = evidence.metrics
    total = sum(found["support"]) or 1
    shares = [f"{100 * amount / total:.3g}%" for amount in found["support"]]
    columns = (found[key] for key in ("precision", "recall", "class_average_precision"))
    values = zip(found["classes"], shares, *columns, strict=True)
    rows = [dict(zip(_CLASS_COLUMNS, row, strict=True)) for row in values]
    rows.sort(key=lambda row: 2 if row["recall"] is None else row["recall"])
    listed = rows[:_MOST_CLASSES_LISTED]
    yield markup.note(
        f"{evidence.name}. {len(listed):,} of {len(rows):,} classes, from the lowest recall up. "
        "A class without a precision was never predicted."
    )
    yield markup.table(listed, _CLASS_COLUMNS)


def _importance(evidence: list[Evidence]) -> Iterator[str]:
    result = evidence[-1].importance if evidence else None
    if not (result and result["columns"]):
        yield markup.note(
            "A report on DATA of up to 64 columns has it. For any other data, run",
            "ooc-elm importance MODEL DATA",
        )
        return
    columns = result["columns"][:_MOST_COLUMNS_SHOWN]
    yield _shown(
        plots.importance(columns, result["metric"]),
        f"Importance: the loss when a column is shuffled among {result['n_rows']:,} rows, with its "
        f"deviation over {result['repeats']} shuffles. {len(columns)} of {result['n_columns']} "
        "columns. Columns that stand in for each other share their importance.",
    )


def _effects(evidence: Evidence) -> Iterator[str]:
    if evidence.curves:
        yield markup.note(
            f"The most important columns, on {evidence.n_sampled:,} random rows. The effect is the "
            "mean prediction if every row had these values in the column, and kept its others. The "
            "actual and predicted means are of the rows that do have them. Bars show their share."
        )
    for curve in evidence.curves:
        yield _shown(plots.effect(curve, evidence.quantity), f"Effect of {curve.name}.")


def _trials(info: dict[str, Any]) -> Iterator[str]:
    """A table for each member, since their trials are judged on different rows."""
    settings, by_member = info["settings"], defaultdict(list)
    for trial in info.get("search") or []:
        method = trial.get("method")
        if method == "linear":
            trial = {"loss": "squared"} | trial  # trials on small data have no other
        by_member[method if method in LEARNERS else "nodes"].append(trial)
    for member, trials in by_member.items():
        names = LEARNERS[member].tried
        winner = _winner(trials, names, settings) if member in info["members"] else None
        yield markup.note(
            f"The {member} member. Each score is the {settings['metric']} of a small model on a "
            "sample of n_rows. "
            + "The winning trial is marked; near-ties go to the likelier setting." * bool(winner)
            + "This member is not in the model." * (member not in info["members"])
        )
        shown = [name for name in names if name != "C"]
        yield markup.table(trials, [*shown, "n_rows", "n_cells", "n_hidden", "C", "score"], winner)


def _winner(
    trials: list[dict[str, Any]], names: dict[str, str], settings: dict[str, Any]
) -> dict[str, Any] | None:
    """The largest and latest trial with the model's settings. Only its C may differ."""

    def agrees(trial: dict[str, Any], name: str) -> bool:
        return bool(trial.get(name) == settings.get(names[name]))

    alike = [t for t in reversed(trials) if all(agrees(t, name) for name in names if name != "C")]
    return max(alike, key=lambda trial: (trial["n_rows"], agrees(trial, "C")), default=None)


def _choice(info: dict[str, Any]) -> Iterator[str]:
    curve = [point for point in info.get("curve") or [] if point["score"] is not None]
    if "nodes" not in info["members"]:
        return
    if not curve:
        yield markup.note("There is no curve: this model's C and nodes came from another model.")
        return
    if len(info["members"]) > 1:
        yield markup.note(
            f"These curves score the nodes member alone, which has {info['members']['nodes']:.0%} "
            "of the blend. The method, n_hidden and C at the top of this page are its own too."
        )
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
