"""A model in plain words, from its `Model.info`: for the command line, `print` and notebooks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from html import escape
from typing import Any

from ooc_elm.members.registry import LEARNERS
from ooc_elm.runtime.sizes import format_size
from ooc_elm.runtime.wording import counted, duration, figure

Info = dict[str, Any]
Lines = Iterator[tuple[str, str]]

_NAMES_SHOWN = 6
_HELD_ROWS = {
    "leave-one-out": ", each left out in turn",
    "last": ", the latest",
    "groups": ", in whole groups",
    "validation": " of --validation",
}
_KINDS = {"category": "categories", "text": "texts"}
_CHANGES = {
    "rows_learned": ("row", "learned"),
    "rows_forgotten": ("row", "forgotten"),
    "models_merged": ("model", "merged"),
    "nodes_added": ("node", "added"),
    "changes_of_c": ("change", "of C"),
}


def summary(info: Info, is_verbose: bool = False) -> Lines:
    """What was read, how good the model is, what it is made of, and what it cost."""
    yield from _data(info)
    yield from _scores(info)
    yield from parts(info, is_verbose)
    memory, cores = info["memory"], info["processes"] * info["threads"]
    planned, budget = format_size(memory["planned_bytes"]), format_size(memory["budget_bytes"])
    spent = f"{duration(info['seconds']['total'])} on {counted(cores, 'core')}"
    yield "cost", f"{spent}, and at most {planned} of the {budget} allowed"
    if is_verbose:
        yield from _details(info)


def headline(info: Info) -> str:
    said = [f"{aim(info)} from {counted(info['n_rows'], 'row')}"]
    if held := info.get("held_out"):
        said.append(f"held-out {_beside_constant(held, held['metric'])}{_age(held)}")
    shares = (f"{LEARNERS[name].title} {share:.0%}" for name, share in info["members"].items())
    return "; ".join([*said, ", ".join(shares)])


def as_html(info: Info) -> str:
    lines = [*summary(info), *(("warning", text) for text in info.get("warnings", ()))]
    left = 'style="text-align: left"'
    cells = (
        f"<th {left}>{escape(name)}</th><td {left}>{escape(text)}</td>" for name, text in lines
    )
    return f"<table><caption>ooc-elm model</caption><tr>{'</tr><tr>'.join(cells)}</tr></table>"


def aim(info: Info) -> str:
    """What the model predicts."""
    schema, n_classes = info.get("schema", {}), len(info["classes"])
    names = _listed([schema["target"]] if schema.get("target") else info["targets"])
    if info["task"] == "multilabel":
        what = f"any of {counted(n_classes, 'label')}"
    elif info["task"] == "classification":
        what = f"one of {counted(n_classes, 'class', 'classes')}"
    elif len(levels := info["quantiles"]) > 1 or levels not in ([], [0.5]):
        what = f"the quantile{'s' * (len(levels) > 1)} {', '.join(f'{q:g}' for q in levels)}"
    else:
        n_targets = len(info["targets"])
        what = f"{n_targets} numbers" if n_targets else "a number"
        what += f" by the {info['loss']} loss" * (info["loss"] != "squared")
    return f"{names} ({what})" if names else what


def parts(info: Info, is_verbose: bool = False) -> Lines:
    """The members, the largest share first, and what has changed since training."""
    label, shares = "made of", info["members"]
    for name in sorted(shares, key=shares.get, reverse=True):
        share = f", {shares[name]:.0%} of each prediction" * (len(shares) > 1)
        size = LEARNERS[name].summary(info)
        yield label, f"{LEARNERS[name].title}{f' ({size})' * bool(size)}{share}"
        label = ""
    for name, learner in LEARNERS.items():
        report = {} if name in shares else info.get(learner.report_key) or {}
        if report.get("awaits_refit"):
            yield "set aside", f"{learner.title}, until a --refit"
        elif report and is_verbose:
            yield "dropped", f"{learner.title}, for lack of gain"
    counts = [
        f"{counted(info['changes'][key], noun)} {verb}"
        for key, (noun, verb) in _CHANGES.items()
        if key in info["changes"]
    ]
    if counts:
        yield "changes", ", ".join(counts)
    if names := info["approximate"]:
        yield "approximate", f"{', '.join(names)}, until a --refit"


def _data(info: Info) -> Lines:
    rows, schema = counted(info["n_rows"], "row"), info.get("schema", {})
    if n_left_out := info.get("n_rows_left_out"):
        rows += f" ({n_left_out:,} more were left out)"
    if schema:
        kinds = Counter(column["kind"] for column in schema["columns"]).most_common()
        each = ", ".join(counted(n, kind, _KINDS.get(kind)) for kind, n in kinds)
        yield "learned", f"{rows} of {counted(len(schema['columns']), 'column')}: {each}"
    else:
        yield "learned", f"{rows} of {counted(info['n_features'], 'feature')}"
    if schema.get("left_out"):
        yield "not used", _listed(list(schema["left_out"]))
    roles = (("exposure", "in proportion to"), ("weight", "with rows weighted by"))
    clauses = [f"{words} {schema[role]}" for role, words in roles if schema.get(role)]
    yield "predicts", ", ".join([aim(info), *clauses])


def _scores(info: Info) -> Lines:
    held = info.get("held_out") or {}
    for label, scores in (("held out", held), ("test", info.get("test"))):
        if not scores:
            continue
        first, *others = main_metrics(scores, held.get("metric") or info["settings"]["metric"])
        rows = counted(scores["n_rows"], "row") + _HELD_ROWS.get(scores.get("scheme", ""), "")
        yield label, f"{_beside_constant(scores, first)} on {rows}{_age(scores)}"
        if others:
            yield "", ", ".join(_beside_constant(scores, metric) for metric in others)
        if len(scores.get("below", ())) > 1:
            yield "", f"under the quantiles: {', '.join(f'{s:.1%}' for s in scores['below'])}"
        own = "rmse" if first == "r2" else first
        for name, one in list(scores.get("targets", {}).items())[: 2 * _NAMES_SHOWN]:
            yield "", f"{name}: {_beside_constant(one or {}, own)}"


def main_metrics(scores: Info, asked: str | None) -> list[str]:
    """The metric that was asked for, and those that tell what it hides."""
    names = [asked, "accuracy", "micro_f1"]
    if "accuracy" in scores and len(scores.get("support", ())) == 2:
        is_rare = max(scores["support"]) > 19 * min(scores["support"])
        names += ["auc", "average_precision" if is_rare else "log_loss"]
    names += ["r2"] * (asked == "rmse")
    return [name for name in dict.fromkeys(names) if name and (name in scores or name == asked)]


def _beside_constant(scores: Info, metric: str) -> str:
    """A model of release 1.0.0 kept one score, and not the constant's."""
    own, constant = scores.get(metric, scores.get("score")), scores.get("constant", {}).get(metric)
    is_telling = constant is not None and metric not in ("auc", "r2")
    return f"{metric} {figure(own)}" + f" (a constant: {figure(constant)})" * is_telling


def _age(scores: Info) -> str:
    return ", before the changes" * scores.get("stale", False)


def _details(info: Info) -> Lines:
    if tried := Counter(trial["method"] for trial in info.get("search", [])):
        yield "tried", ", ".join(f"{method} x {count}" for method, count in tried.items())
    if kernel := info.get("gram_kernel"):
        yield "precision", f"{info['precision']} ({kernel.removeprefix(info['precision'] + ' ')})"
    yield "workers", workers(info)
    steps = [f"{name} {s:.1f}" for name, s in info["seconds"].items() if s >= 0.05]
    yield "seconds", ", ".join(steps) or "total 0.0"
    if "flags" in info:
        yield "repeat with", info["flags"]


def workers(plan: Info) -> str:
    processes = counted(plan["processes"], "process", "processes")
    return (
        f"{processes} x {counted(plan['threads'], 'thread')}, tiles of {plan['tile_rows']:,} rows"
    )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
    return ", ".join(name[:40] for name in names[:_NAMES_SHOWN]) + more
