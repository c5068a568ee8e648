"""Plans, models and evaluations, as JSON or as a few readable lines."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from ooc_elm.cli.printing import print_json, print_table, printable
from ooc_elm.cli.schemas import show_schema
from ooc_elm.runtime.sizes import format_size
from ooc_elm.runtime.wording import counted, duration, figure

if TYPE_CHECKING:
    from ooc_elm.data.source import SourceInfo

Result = dict[str, Any]
_SHOWN_CLASSES = 26
# The first of these that a result has is shown beside a constant's.
_HEADLINES = ("accuracy", "micro_f1", "deviance", "pinball", "rmse")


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
    from ooc_elm.model.summary import workers

    if as_json:
        print_json(plan)
        return
    memory, seconds = plan["memory"], plan["estimated_seconds"]
    planned, budget = format_size(memory["planned_bytes"]), format_size(memory["budget_bytes"])
    method = plan["method"] + f", up to {plan['n_hidden']:,} nodes" * bool(plan["n_hidden"])
    times = dict.fromkeys(map(duration, seconds if isinstance(seconds, list) else [seconds]))
    print_table(
        {
            "job": f"{plan['task']}, {counted(plan['n_rows'], 'row')}",
            "time": "about " + " to ".join(times),
            "memory": f"at most {planned} of the {budget} allowed",
            "by step": ", ".join(f"{k} {format_size(n)}" for k, n in memory["phases"].items()),
            "method": method,
            "workers": workers(plan),
        }
    )


def _saved(model: Result) -> list[tuple[str, str]]:
    lines = [("changing", "not possible: this model only predicts")] * (not model["updatable"])
    if "output" in model:
        size = f", {format_size(model['output_bytes'])}" if model["output_bytes"] else ""
        lines.append(("saved", model["output"] + size))
    return lines


def show_change(model: Result, as_json: bool) -> None:
    from ooc_elm.model.summary import parts

    if as_json:
        print_json(model)
    else:
        print_table([("learned", counted(model["n_rows"], "row")), *parts(model), *_saved(model)])


def show_model(model: Result, as_json: bool, is_verbose: bool = False) -> None:
    from ooc_elm.model.summary import summary

    if as_json:
        print_json(model)
        return
    print_table([*summary(model, is_verbose), *_saved(model)])
    if is_verbose and model.get("search"):
        click.echo(f"\nTrials on samples, by held-out {model['settings']['metric']}:")
        print_table(map(_trial_line, model["search"]))


def _trial_line(trial: Result) -> tuple[str, str]:
    shown = (f"{name} {figure(v)}" for name, v in trial.items() if name not in ("method", "score"))
    details = ", ".join(shown)
    return f"{figure(trial['score']):<7} {trial['method']}", details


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
            f"precision {figure(result['precision'][k]):<9} recall {figure(recall[k]):<9} "
            + counted(round(support[k]), "row"),
        )
        for k in sorted(by_misses[:_SHOWN_CLASSES])
    )


def show_evaluation(result: Result, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    lines = {name: v for name, v in result.items() if not isinstance(v, list | dict)}
    first = next(name for name in _HEADLINES if name in result)
    lines[f"constant_{first}"] = result["constant"].get(first)
    for level, share in zip(result.get("quantiles", ()), result.get("below", ()), strict=True):
        lines[f"below q{level:g}"] = share
    shown = lines.keys() - {"confusion_matrix", "rare_class"}
    print_table((name, figure(v)) for name, v in lines.items() if name in shown)
    if "targets" in result:
        click.echo("\nEach target; the figures above are their means:")
        metrics = dict.fromkeys([first, "rmse", "mae", "r2"])
        print_table(
            (name, ", ".join(f"{metric} {figure((own or {}).get(metric))}" for metric in metrics))
            for name, own in result["targets"].items()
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
        f"{metric} is {figure(result['score'])} on {counted(result['n_rows'], 'row')}. "
        f"With one column shuffled it worsens by (mean and deviation of {result['repeats']}):"
    )
    print_table((c["name"], f"{c['importance']:>10.4g} +- {c['spread']:.2g}") for c in columns)
    if len(columns) < result["n_columns"]:
        click.echo(
            f"These are the {len(columns):,} columns with the most values, "
            f"of {result['n_columns']:,}. See --max-columns."
        )
