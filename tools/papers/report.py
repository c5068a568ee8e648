"""The experiments' tables and plots, from their saved records."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import mean, stdev
from typing import Any

from scipy import stats

from tools.benchmarks.experiment import Record, Results
from tools.benchmarks.presenting import COLOURS, panels, section, shown

# Accuracy in % by (set, method, nodes), from Deng, Bai, Huang and Zheng, Neural Networks,
# doi:10.1016/j.neunet.2015.09.003: NEWS20.MUL, partition I.
_PUBLISHED = {
    ("news20", "fsvd", 1000): 84.94,
    ("news20", "svd", 1000): 82.93,
    ("news20", "elm", 2000): 81.07,
}
_METHODS = {"fsvd": "FSVD-H-ELM", "elm": "Random nodes", "svd": "Whole SVD"}
_COLOUR = dict(zip(_METHODS, COLOURS, strict=False))


def _sets(results: Results, *parts: str) -> list[str]:
    keys = (key for part in parts for key in results.under(f"{part}/"))
    return list(dict.fromkeys(key.split("/")[0] for key in keys))


def _spread(scores: list[float] | None, metric: str) -> str:
    if not scores:
        return ""
    if len(scores) == 1:
        return shown(scores[0], metric)
    deviation = stdev(scores)
    small_rmse = metric == "rmse" and deviation < 100
    return f"{shown(mean(scores), metric)} ± " + (
        f"{deviation:.2g}" if small_rmse else shown(deviation, metric)
    )


def _t_test(ours: list[float], theirs: list[float]) -> str:
    """Welch's test; against a method that was run once, the one-sample test."""
    if len(set(ours)) < 2:
        return ""
    test = (
        stats.ttest_ind(ours, theirs, equal_var=False)
        if len(set(theirs)) > 1
        else stats.ttest_1samp(ours, theirs[0])
    )
    return f"t = {test.statistic:.1f}, p = {test.pvalue:.1g}"


def _comparison(results: Results, name: str) -> str:
    runs, rows = results.under(f"compare/{name}/"), []
    fsvd = runs.get("fsvd", {})
    for label, run in runs.items():
        method = label.split(",")[0]
        published = _PUBLISHED.get((name, method, run.get("n_hidden")))
        rows.append(
            [
                _METHODS.get(method) or f"{method}, {run['n_rows']:,} rows",
                f"{run['n_hidden']:,}" if "n_hidden" in run else "",
                len(run["scores"]),
                f"{run['seconds']:.1f}",
                _spread(run["scores"], fsvd.get("metric", "accuracy")),
                published or "",
                f"{100 * mean(run['scores']) - published:+.2f}" if published else "",
                "" if run is fsvd else _t_test(fsvd.get("scores", []), run["scores"]),
            ]
        )
    return section(
        f"FSVD-H-ELM and its baselines on {name}",
        ["Method", "L", "Trials", "Seconds", "Score", "Published", "Gap", "FSVD-H-ELM against it"],
        rows,
        "Test accuracy in % or RMSE, as mean ± standard deviation. The ELMs use `--plain`, and C "
        "from held-out training rows. The t-test covers the draw of the nodes, not of the rows.",
    )


def _sweep(results: Results, prefix: str) -> dict[int, Record]:
    return dict(sorted((int(key), run) for key, run in results.under(prefix).items()))


def _plot_sweep(panel: Any, sweep: dict[int, Record], method: str, label: str) -> None:
    if not sweep:
        return
    is_rmse = next(iter(sweep.values()))["metric"] == "rmse"
    scores = [mean(run["scores"]) * (1 if is_rmse else 100) for run in sweep.values()]
    panel.plot(list(sweep), scores, "o-", color=_COLOUR[method], label=_METHODS[method], ms=4)
    panel.set(xscale="log", xlabel=label, ylabel="Test RMSE" if is_rmse else "Test accuracy, %")
    panel.set_xticks(list(sweep), [f"{size:,}" for size in sweep])
    panel.minorticks_off()


def _sweeps(results: Results, name: str) -> Iterator[str]:
    nodes = {method: _sweep(results, f"nodes/{name}/{method}/") for method in ("fsvd", "elm")}
    subsets = _sweep(results, f"subsets/{name}/")
    curves = results.under(f"reconstruction/{name}/")
    figure, axes = panels(3)
    for method, sweep in nodes.items():
        _plot_sweep(axes[0], sweep, method, "Nodes")
    for (data, method, count), score in _PUBLISHED.items():
        if data == name and nodes.get(method):
            label = f"{_METHODS[method]}, published"
            axes[0].plot(count, score, "*", color=_COLOUR[method], ms=9, label=label)
    _plot_sweep(axes[1], subsets, "fsvd", "Rows in a subset")
    for method, curve in curves.items():
        axes[2].plot(curve["nodes"], curve["errors"], color=_COLOUR[method], label=_METHODS[method])
    axes[2].set(xlabel="Nodes", ylabel="Reconstruction error", ylim=(0, None))
    for panel in axes:
        panel.set_visible(bool(panel.lines))
        if panel.lines:
            panel.legend(frameon=False, fontsize=8)
    chart = results.path.with_name(f"papers-{name}.png")
    figure.savefig(chart)
    yield f"![Nodes, subset size and reconstruction error on {name}]({chart.name})"

    def cells(run: Record | None) -> list[str]:
        return [_spread(run["scores"], run["metric"]), f"{run['seconds']:.1f}"] if run else [""] * 2

    yield section(
        f"Number of nodes on {name}",
        ["L", _METHODS["fsvd"], "Seconds", _METHODS["elm"], "Seconds"],
        (
            [f"{count:,}", *cells(nodes["fsvd"].get(count)), *cells(nodes["elm"].get(count))]
            for count in sorted({*nodes["fsvd"], *nodes["elm"]})
        ),
        "Each method keeps one C throughout.",
    )
    yield section(
        f"Subset size on {name}",
        ["Rows in a subset", "L", "Score", "Seconds"],
        ([rows, f"{run['n_hidden']:,}", *cells(run)] for rows, run in subsets.items()),
    )
    yield section(
        f"Reconstruction error on {name}",
        ["Method", "L", "Error"],
        ([_METHODS[m], f"{c['nodes'][-1]:,}", f"{c['errors'][-1]:.3f}"] for m, c in curves.items()),
        "The share of the squared norm of test rows `[x, 1]` outside the span of the weights.",
    )


def _online(results: Results) -> Iterator[str]:
    scores, costs = [], []
    for name in _sets(results, "online"):
        runs = results.under(f"online/{name}/")
        if not (ours := runs.get("rkelm")):
            continue
        others = [runs.get(label, {}) for label in ("elm", "LIBLINEAR", "LIBSVM")]
        columns = [ours["scores"], ours["batch_scores"], *(run.get("scores") for run in others)]
        scores.append(
            [
                name,
                ours["n_hidden"],
                *(_spread(column, ours["metric"]) for column in columns),
                f"{ours['largest_gap']:.0e}",
            ]
        )
        seconds = [ours["seconds"], ours["batch_seconds"], *(run.get("seconds") for run in others)]
        svm_rows = f"{others[-1]['n_rows']:,}" if others[-1] else ""
        costs.append([name, ours["chunk"], *(f"{s:.2f}" if s else "" for s in seconds), svm_rows])
    learners = ["OS-RKELM", "Batch RKELM", "OS-ELM", "LIBLINEAR", "LIBSVM"]
    yield section(
        "OS-RKELM and its baselines",
        ["Data", "L", *learners, "Online against batch"],
        scores,
        "Test accuracy in % or RMSE, as mean ± standard deviation over orders of the rows. Batch "
        "RKELM has the online model's centres; the last column is the largest difference between "
        "their outputs, over the largest output. The ELMs scale their inputs and have an "
        "intercept. The paper's own tables were not available to compare with.",
    )
    yield section(
        "Seconds to learn",
        ["Data", "Rows a chunk", *learners, "Rows for LIBSVM"],
        costs,
        "The online learners solve and predict after every chunk. No time includes a search.",
    )


def sections(results: Results) -> Iterator[str]:
    for name in _sets(results, "compare"):
        yield _comparison(results, name)
    for name in _sets(results, "nodes", "subsets", "reconstruction"):
        yield from _sweeps(results, name)
    yield from _online(results)
