"""accuracy.py's tables, from its saved records."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from statistics import mean

import accuracy_targets as targets
from experiment import Record, Results, mebibytes, shown, table, verdict

Runs = dict[str, list[Record]]


def _by_set(results: Results, prefix: str) -> Runs:
    runs: Runs = {name: [] for name in targets.REFERENCE}
    for key, record in results.under(prefix).items():
        runs.setdefault(key.split("/")[0], []).append(record)
    return {name: records for name, records in runs.items() if records}


def _mean(runs: list[Record], key: str) -> float:
    return mean(run[key] for run in runs)


def _distinct(values: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(values))


def _passes(score: float, required: float, metric: str) -> bool:
    return score <= required if metric == "rmse" else score >= required - 1e-12


def _gap(score: float, other: float, metric: str) -> float:
    """In points, or in percent of the other RMSE."""
    return 100 * (score - other) / (other if metric == "rmse" else 1)


def _gap_text(score: float, other: float, metric: str) -> str:
    return f"{_gap(score, other, metric):+.2f}{'%' * (metric == 'rmse')}"


def _scores_table(results: Results, ours: Runs) -> str:
    rows, gaps = [], []
    for name in dict.fromkeys([*ours, *_by_set(results, "peer/")]):
        runs = ours.get(name, [])
        metric = runs[0]["metric"] if runs else "rmse" if name in targets.REGRESSION else "accuracy"
        best, unit = (min, 1) if metric == "rmse" else (max, 100)
        peers = [results.get(f"peer/{name}/{peer}").get("score") for peer in ("linear", "nystroem")]
        earlier = (
            best(targets.REFERENCE[name].values()) / unit if name in targets.REFERENCE else None
        )
        score = _mean(runs, "score") if runs else None
        row = [name, *(shown(value, metric) for value in (score, *peers, earlier))]
        rival = best((value for value in (*peers, earlier) if value is not None), default=None)
        if rival is None:
            continue
        if score is None:
            rows.append([*row, "", "", ""])
            continue
        required = targets.required_score(name, rival, metric == "rmse", runs[0]["test_rows"])
        met = verdict(_passes(score, required, metric))
        rows.append([*row, _gap_text(score, rival, metric), shown(required, metric), met])
        if metric == "accuracy":
            gaps.append(_gap(score, rival, metric))
    note = (
        "Test accuracy in % or RMSE; ours is the mean over seeds. Each peer is at its best on the "
        "test set over a small grid, which flatters it. Earlier is the better peer in a separate "
        "measurement of the same kind. We are compared with the best of the three."
    )
    if gaps:
        note += (
            f"\n\nMean difference over {len(gaps)} classification sets: {mean(gaps):+.2f} points; "
            f"the target, above 0, is {verdict(mean(gaps) > 0)}."
        )
    header = ["Data", "ooc-elm", "Linear", "Nystroem", "Earlier", "Difference", "Needed", "Verdict"]
    return table("With no flags, beside tuned peers", header, rows, note)


def _run_rows(ours: Runs) -> Iterator[list[str]]:
    for name, runs in ours.items():
        nodes = sorted(run["n_hidden"] for run in runs)
        yield [
            name,
            " ".join(shown(run["score"], run["metric"]) for run in runs),
            f"{_mean(runs, 'seconds'):.1f}",
            mebibytes(max(run["peak_bytes"] for run in runs)),
            "" if runs[0]["ece"] is None else f"{_mean(runs, 'ece'):.3f}",
            _distinct(run["method"] + " + direct" * bool(run["direct"]) for run in runs),
            _distinct(run["scale"] for run in runs),
            " to ".join(dict.fromkeys(f"{count:,}" for count in (nodes[0], nodes[-1]))),
            _distinct(run["precision"] for run in runs),
        ]


def _other_targets(results: Results, ours: Runs) -> Iterator[list[str]]:
    for name, most in targets.MOST_ECE.items():
        if name in ours:
            ece = _mean(ours[name], "ece")
            work = f"Expected calibration error, {name}"
            yield [work, f"{ece:.3f}", f"at most {most}", verdict(ece <= most)]
    for name, peer in targets.GRID_SEARCHES.items():
        search = results.get(f"grid/{name}")
        if name in ours and (limit := search.get("seconds") or search.get("stopped_after")):
            seconds = _mean(ours[name], "seconds")
            target = f"{peer} search: {'more than ' * ('stopped_after' in search)}{limit:.1f} s"
            yield [f"Whole run, {name}", f"{seconds:.1f} s", target, verdict(seconds < limit)]
    if ours:
        peak = max(run["peak_bytes"] for runs in ours.values() for run in runs)
        met = verdict(peak <= targets.BUDGET_BYTES)
        yield ["Highest peak of any run", f"{mebibytes(peak)} MiB", "`--mem 1G`", met]


def _precision_rows(results: Results) -> Iterator[list[str]]:
    for name, runs in _by_set(results, "float64/").items():
        metric, auto, wide = runs[0]["metric"], _mean(runs, "auto_score"), _mean(runs, "score")
        gap = _gap(auto, wide, metric)
        met = (
            gap <= targets.PRECISION_RMSE_PERCENT
            if metric == "rmse"
            else gap >= -targets.PRECISION_POINTS
        )
        chosen = _distinct(run["auto_precision"] for run in runs)
        scores = [shown(auto, metric), shown(wide, metric), _gap_text(auto, wide, metric)]
        yield [name, chosen, *scores, verdict(met)]


def _named_rows(results: Results) -> Iterator[list[str]]:
    for name, flags, figure, kind in targets.NAMED:
        if run := results.get(f"named/{name}/{flags}"):
            metric, score = run["metric"], run["score"]
            expected = figure if metric == "rmse" else figure / 100
            if kind == "about":
                word, met = "about", abs(_gap(score, expected, metric)) <= 1
            else:
                word = "at most" if metric == "rmse" else "at least"
                met = _passes(score, expected, metric)
            figures = [f"{run['seconds']:.1f}", shown(score, metric)]
            yield [name, f"`{flags}`", *figures, f"{word} {figure:,g}", verdict(met)]


def sections(results: Results) -> Iterator[str]:
    ours = _by_set(results, "auto/")
    yield _scores_table(results, ours)
    yield table(
        "What the runs took and chose",
        ["Data", "Each seed", "Seconds", "Peak MiB", "ECE", "Method", "Scale", "L", "Precision"],
        _run_rows(ours),
        "Seconds are for the whole command on converted files, with the search and the test.",
    )
    yield table(
        "Calibration, time and memory",
        ["Figure", "Reached", "Target", "Verdict"],
        _other_targets(results, ours),
    )
    yield table(
        "`--precision auto` against float64",
        ["Data", "auto chose", "auto", "float64", "Difference", "Verdict"],
        _precision_rows(results),
        f"Means over seeds. The float64 run has auto's other settings, and chooses C again. auto "
        f"may lose {targets.PRECISION_POINTS} point, "
        f"or {targets.PRECISION_RMSE_PERCENT:g}% of RMSE.",
    )
    yield table(
        "Named methods",
        ["Data", "Flags", "Seconds", "Score", "Expected", "Verdict"],
        _named_rows(results),
        "One run each, with seed 0. About means within one point.",
    )
