"""Plans, models and evaluations, as JSON or as a few readable lines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from ooc_elm.cli.printing import print_json, print_table, printable
from ooc_elm.cli.schemas import show_schema
from ooc_elm.runtime.sizes import format_size

if TYPE_CHECKING:
    from ooc_elm.data.source import SourceInfo

Result = dict[str, Any]
_SHOWN_CLASSES = 26
_LOPSIDED_SHARE = 0.95
_NODE_SETTINGS = ("activation", "kernel", "gamma", "degree", "gain", "offset", "scale")
_HEADLINES = {"classification": "accuracy", "regression": "rmse", "multilabel": "micro_f1"}
_CHANGES = {
    "rows_learned": ("row", "learned"),
    "rows_forgotten": ("row", "forgotten"),
    "models_merged": ("model", "merged"),
    "nodes_added": ("node", "added"),
    "changes_of_c": ("change", "of C"),
}


def _count(number: int, noun: str, plural: str = "s") -> str:
    return f"{number:,} {noun}{plural * (number != 1)}"


def _number(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return "undefined" if value is None else str(value)


def _settings(settings: Result) -> str:
    shown = [name for name in _NODE_SETTINGS if settings.get(name) is not None]
    return ", ".join(f"{name} {_number(settings[name])}" for name in shown)


def _resources(result: Result) -> list[tuple[str, str]]:
    planned, budget = (format_size(result["memory"][k]) for k in ("planned_bytes", "budget_bytes"))
    processes = _count(result["processes"], "process", "es")
    threads = _count(result["threads"], "thread")
    return [
        ("workers", f"{processes} x {threads}, tiles of {result['tile_rows']:,} rows"),
        ("memory", f"{planned} planned, of {budget}"),
    ]


def show_data(info: SourceInfo, as_json: bool) -> None:
    labels = info.labels
    result: Result = {
        "n_rows": info.n_rows,
        "n_features": info.n_features,
        "nnz": info.nnz,
        "index_base": None if info.is_matrix else info.index_base,
        "longest_row": info.longest_row,
        "weighted": info.weighted,
        "label_type": labels.kind,
        "multilabel": labels.multilabel,
        "n_labels": None if labels.keys is None else len(labels.keys),
    }
    if info.schema:
        result["schema"] = info.schema.describe()
    if as_json:
        print_json(result)
        return
    distinct = "many" if labels.keys is None else f"{len(labels.keys):,}"
    kind = f"{labels.kind}{' sets' * labels.multilabel}, {distinct} distinct"
    print_table(
        {
            "rows": f"{info.n_rows:,}" + ", weighted" * info.weighted,
            "features": f"{info.n_features:,}"
            + f", from index {info.index_base}" * (not info.is_matrix),
            "values": f"{info.nnz:,}, up to {info.longest_row:,} in a row",
            "labels": "none" if labels.kind == "none" else kind,
        }
    )
    if info.schema:
        show_schema(info.schema.describe())


def show_plan(plan: Result, as_json: bool) -> None:
    if as_json:
        print_json(plan)
        return
    phases = ", ".join(f"{name} {format_size(n)}" for name, n in plan["memory"]["phases"].items())
    job = f"{plan['task']}, {plan['n_rows']:,} rows, method {plan['method']}"
    job += f", precision {plan['precision']}" * bool(plan["precision"])
    seconds = plan["estimated_seconds"]
    times = dict.fromkeys(map(_duration, seconds if isinstance(seconds, list) else [seconds]))
    lines = [("job", job), *[("nodes", f"{plan['n_hidden']:,}")] * bool(plan["n_hidden"])]
    lines += _resources(plan)
    print_table([*lines, ("by phase", phases), ("time", "about " + " to ".join(times))])


def _duration(seconds: float) -> str:
    if seconds < 120:
        return _count(max(1, round(seconds)), "second")
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"


def _identity(model: Result) -> list[tuple[str, str]]:
    classes = f", {_count(len(model['classes']), 'class', 'es')}" * bool(model["classes"])
    task = f"{model['task']}{classes}, {_count(model['n_rows'], 'row')}"
    return [("task", task), *_members(model)]


def _members(model: Result) -> Iterator[tuple[str, str]]:
    from ooc_elm.members.registry import LEARNERS

    for name, learner in LEARNERS.items():
        if name in model["members"]:
            share = f"{model['members'][name]:.0%} of the score"
            yield learner.title, "; ".join(filter(None, [share, learner.summary(model)]))
        elif report := model.get(learner.report_key):
            waits = report.get("awaits_refit")
            yield learner.title, "dropped until a --refit" if waits else "dropped, no help"
    if "nodes" in model["members"]:
        yield "node settings", f"{_settings(model['settings'])}, C {model['C']:g}"


def _saved(model: Result) -> list[tuple[str, str]]:
    if "output" not in model:
        return []
    n_bytes = model["output_bytes"]
    return [("saved", model["output"] + (f", {format_size(n_bytes)}" if n_bytes else ""))]


def _since_training(model: Result) -> list[tuple[str, str]]:
    counts = [
        f"{_count(model['changes'][key], noun)} {verb}"
        for key, (noun, verb) in _CHANGES.items()
        if key in model["changes"]
    ]
    lines = [("changes", ", ".join(counts))] * bool(counts)
    if names := model["approximate"]:
        lines.append(("approximate", f"{', '.join(names)}, until a --refit"))
    return lines


def _age(score: Result) -> str:
    return ", before the changes" * score.get("stale", False)


def show_change(model: Result, as_json: bool) -> None:
    if as_json:
        print_json(model)
    else:
        print_table([*_identity(model), *_since_training(model), *_saved(model)])


def show_model(model: Result, as_json: bool, trials: bool = False) -> None:
    if as_json:
        print_json(model)
        return
    lines = _identity(model) + _since_training(model)
    if n_left_out := model.get("n_rows_left_out"):
        lines.append(("left out", f"{_count(n_left_out, 'row')} of the training data"))
    if tried := Counter(trial["method"] for trial in model.get("search", [])):
        lines.append(("tried", ", ".join(f"{method} x {count}" for method, count in tried.items())))
    if held := model.get("held_out"):
        rows = f"{held['scheme']}, {_count(held['n_rows'], 'row')}{_age(held)}"
        lines.append(("held out", f"{held['metric']} {_number(held['score'])} ({rows})"))
        lines += _against_constant(held)
    if test := model.get("test"):
        names = dict.fromkeys([_HEADLINES[model["task"]], *([held["metric"]] if held else [])])
        scores = ", ".join(f"{name} {_number(test[name])}" for name in names)
        lines.append(("test", f"{scores} ({_count(test['n_rows'], 'row')}{_age(test)})"))
    seconds, precision = model["seconds"], model["precision"]
    slow = [f"{name} {s:.1f}" for name, s in seconds.items() if name != "total" and s >= 0.05]
    if kernel := model.get("gram_kernel"):
        lines.append(("precision", f"{precision} ({kernel.removeprefix(f'{precision} ')})"))
    lines += [
        *_resources(model),
        ("seconds", f"{seconds['total']:.1f}" + f" ({', '.join(slow)})" * bool(slow)),
    ]
    if "flags" in model:
        lines.append(("repeat with", model["flags"]))
    lines += _saved(model)
    if not model["updatable"]:
        lines.append(("sums", "none, so the model only predicts"))
    print_table(lines)
    if trials and model.get("search"):
        click.echo(f"\nTrials on samples, by held-out {held['metric'] if held else 'score'}:")
        print_table(map(_trial_line, model["search"]))


def _against_constant(held: Result) -> list[tuple[str, str]]:
    """Nothing for a model of release 1.0.0, which kept no such score."""
    constant, metric = held.get("constant", {}), held["metric"]
    lines = [("a constant", f"{metric} {_number(constant.get(metric))}")] * bool(constant)
    if metric == "accuracy" and constant.get("accuracy", 0) > _LOPSIDED_SHARE and held["auc"]:
        ours, theirs = (_number(one["average_precision"]) for one in (held, constant))
        lines.append(("ranking", f"average_precision {ours} (a constant: {theirs})"))
    return lines


def _trial_line(trial: Result) -> tuple[str, str]:
    shown = (f"{name} {_number(v)}" for name, v in trial.items() if name not in ("method", "score"))
    details = ", ".join(shown)
    return f"{_number(trial['score']):<7} {trial['method']}", details


def _show_classes(result: Result) -> None:
    """Of many classes, those with the most rows missed."""
    support, recall = result["support"], result["recall"]
    by_misses = sorted(range(len(support)), key=lambda k: support[k] * ((recall[k] or 0) - 1))
    which = "Each class"
    if len(support) > _SHOWN_CLASSES:
        which = f"The {_SHOWN_CLASSES} classes with the most rows missed"
    click.echo(f"\n{which}:")
    print_table(
        (
            result["classes"][k],
            f"precision {_number(result['precision'][k]):<9} recall {_number(recall[k]):<9} "
            + _count(round(support[k]), "row"),
        )
        for k in sorted(by_misses[:_SHOWN_CLASSES])
    )


def show_evaluation(result: Result, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    headline = _HEADLINES[result["task"]]
    lines = result | {f"constant_{headline}": result["constant"].get(headline)}
    print_table(
        (name, _number(v))
        for name, v in lines.items()
        if not isinstance(v, list | dict) and name not in ("confusion_matrix", "rare_class")
    )
    if "recall" in result:
        _show_classes(result)
    matrix = result.get("confusion_matrix")
    if matrix and len(matrix) <= _SHOWN_CLASSES:
        names = [printable(name)[:12] for name in result["classes"]]
        table = [
            ["", *names],
            *([name, *map(str, row)] for name, row in zip(names, matrix, strict=True)),
        ]
        width = max(len(cell) for row in table for cell in row)
        click.echo("\nTrue class by row, predicted class by column:")
        for row in table:
            click.echo(" ".join(cell.rjust(width) for cell in row))


def show_importance(result: Result, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    metric, columns = result["metric"], result["columns"]
    click.echo(
        f"{metric} is {_number(result['score'])} on {_count(result['n_rows'], 'row')}. "
        f"With one column shuffled it worsens by (mean and deviation of {result['repeats']}):"
    )
    print_table((c["name"], f"{c['importance']:>10.4g} +- {c['spread']:.2g}") for c in columns)
    if len(columns) < result["n_columns"]:
        click.echo(
            f"These are the {len(columns):,} columns with the most values, "
            f"of {result['n_columns']:,}. See --max-columns."
        )
