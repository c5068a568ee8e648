"""The generated parts of docs/benchmarks.md. Each function yields one part's paragraphs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from statistics import geometric_mean, mean

from tools.benchmarks.accuracy import PEERS as TUNED_PEERS
from tools.benchmarks.datasets import LARGE, SMALL
from tools.benchmarks.experiment import Record, Results
from tools.benchmarks.large import TOOLS
from tools.benchmarks.peers import PEERS
from tools.benchmarks.presenting import ERRORS, mebibytes, megabytes, shown, table
from tools.benchmarks.speed import RACES

OURS = "ooc-elm"
Runs = dict[str, Record]


def by_set(results: Results, prefix: str, order: Iterable[str]) -> dict[str, Runs]:
    """Each data set's records by tool, with the sets in `order` first."""
    sets: dict[str, Runs] = {name: {} for name in order}
    for key, record in results.under(f"{prefix}/").items():
        name, tool = key.split("/", 1)
        sets.setdefault(name, {})[tool] = record
    return {name: runs for name, runs in sets.items() if runs}


def large_runs(results: Results) -> dict[str, Runs]:
    """As `by_set`, with us first, the peers in their order, and our time limits rising."""

    def position(entry: tuple[str, Record]) -> tuple[bool, int, float]:
        tool, _, seconds = entry[0].partition("/")
        return not tool.startswith(OURS), TOOLS.index(tool), float(seconds or 0)

    sets = by_set(results, "large", LARGE)
    return {name: dict(sorted(runs.items(), key=position)) for name, runs in sets.items()}


def metric_of(runs: Runs) -> str:
    return next((run["metric"] for run in runs.values() if "metric" in run), "accuracy")


def title_of(tool: str) -> str:
    if seconds := tool.partition("/")[2]:
        return f"{OURS} `--time {seconds}s`"
    return PEERS[tool].title if tool in PEERS else tool


def _merit(score: float, metric: str) -> float:
    return -score if metric in ERRORS else score


def _score_cells(scores: list[float | None], metric: str) -> list[str]:
    """With the best in bold."""
    known = (score for score in scores if score is not None)
    best = shown(max(known, key=lambda score: _merit(score, metric), default=None), metric)
    cells = [shown(score, metric) for score in scores]
    return [f"**{cell}**" if cell and cell == best else cell for cell in cells]


def _seconds(run: Record) -> str:
    if "stopped_after" in run:
        return f"stopped at {run['stopped_after']:.0f}"
    return run.get("not_run") or f"{run['seconds']:.1f}{', cut short' * run.get('cut_short', 0)}"


def _run_rows(label: str, runs: Runs) -> Iterator[list[str]]:
    scores = _score_cells([run.get("score") for run in runs.values()], metric_of(runs))
    for (tool, run), score in zip(runs.items(), scores, strict=True):
        yield [label, title_of(tool), score, _seconds(run), mebibytes(run.get("peak_bytes"))]
        label = ""


def _provenance(records: Iterable[Record]) -> str:
    stamps = sorted({(record["version"], record["hardware"]) for record in records})
    return f"Measured with {'; and with '.join(f'{OURS} {v} on {h}' for v, h in stamps)}."


def provenance(results: Results) -> Iterator[str]:
    yield _provenance(results.under("large/").values())


def _elsewhere(results: Results, record: Record) -> str:
    """A mark for a record that is not from the release and machine at the top of the page."""
    return " †" * (_provenance([record]) not in provenance(results))


def _if_elsewhere(results: Results, prefix: str) -> str:
    others = [record for record in results.under(prefix).values() if _elsewhere(results, record)]
    return f"† {_provenance(others)}" if others else ""


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _where_peers_win(name: str, runs: Runs) -> str:
    """A sentence on the peers that score better than we do with no flags, if any does."""
    ours, metric = runs.get(OURS, {}), metric_of(runs)
    if "score" not in ours:
        return ""
    winners = [
        f"{title_of(tool).replace(', ', ' (') + ')' * (',' in title_of(tool))} in "
        f"{run['seconds']:.1f} s against our {ours['seconds']:.1f} s"
        for tool, run in runs.items()
        if tool in PEERS
        and "score" in run
        and _merit(run["score"], metric) > _merit(ours["score"], metric)
    ]
    return f"- On {name}: {_listed(winners)}." if winners else ""


def large(results: Results) -> Iterator[str]:
    sets = large_runs(results)
    if wins := "\n".join(filter(None, map(_where_peers_win, sets, sets.values()))):
        yield from ("These peers score better than ooc-elm does with no flags:", wins)
    rows = (
        [*row, megabytes(run.get("model_bytes"))]
        for name, runs in sets.items()
        for row, run in zip(
            _run_rows(f"{name}, {ERRORS.get(metric_of(runs), '%')}", runs),
            runs.values(),
            strict=True,
        )
    )
    yield table(["Data", "Tool", "Test score", "Seconds", "Peak MiB", "Model, MB"], rows)
    ratios = [
        runs[OURS]["seconds"] / runs["lightgbm-strong"]["seconds"]
        for runs in sets.values()
        if {OURS, "lightgbm-strong"} <= runs.keys() and metric_of(runs) in ERRORS
    ]
    if ratios:
        yield (
            f"On the {len(ratios)} sets that are scored by an error, ooc-elm takes "
            f"{geometric_mean(ratios):.2f} times as long as strong LightGBM, as a geometric mean."
        )


def accuracy(results: Results) -> Iterator[str]:
    rows, behind, ours = [], [], []
    for name, runs in by_set(results, "accuracy", SMALL).items():
        if not (run := runs.get(OURS)):
            continue
        scores = [mean(run["scores"]), *(runs.get(peer, {}).get("score") for peer in TUNED_PEERS)]
        cells = _score_cells(scores, run["metric"])
        ece = "" if run.get("ece") is None else f"{run['ece']:.3f}"
        label = f"{name}, RMSE" if run["metric"] == "rmse" else name
        rows.append([label, *cells, _seconds(run), mebibytes(run["peak_bytes"]), ece])
        behind += [name] * (not cells[0].startswith("**"))
        ours.append(run)
    peers = [peer.capitalize() for peer in TUNED_PEERS]
    yield table(["Data", OURS, *peers, "Our seconds", "Our peak MiB", "Our ECE"], rows)
    if behind:
        yield f"A peer is ahead on {len(behind)} of the {len(rows)} sets: {_listed(behind)}."
    if ours:
        counts = " or ".join(sorted({str(len(run["scores"])) for run in ours}))
        yield f"Seeds behind each of our scores: {counts}."


def races(results: Results) -> Iterator[str]:
    rows = []
    for part, runs in by_set(results, "race", RACES).items():
        race = RACES[part]
        copies = f" x{race.repeats}" * (race.repeats > 1)
        mark = _elsewhere(results, next(iter(runs.values())))
        rows += _run_rows(f"{race.name}{copies}, {race.hidden:,} nodes{mark}", runs)
    yield table(["Work", "Tool", "Test accuracy, %", "Seconds", "Peak MiB"], rows)
    yield _if_elsewhere(results, "race/")


def steps(results: Results) -> Iterator[str]:
    def duration(seconds: float) -> str:
        return f"{seconds:.3g} s" if seconds >= 0.001 else f"{1e6 * seconds:.0f} µs"

    records = results.under("step/")
    rows = (
        [
            work + _elsewhere(results, run),
            duration(run["seconds"]),
            run["beside"],
            duration(run["other_seconds"]),
        ]
        for work, run in records.items()
    )
    yield table(["Step", OURS, "Beside", "Its time"], rows)
    yield _if_elsewhere(results, "step/")


def _training_cells(run: Record) -> list[str]:
    costs = [f"{run['seconds']:.0f}", run["mem"], mebibytes(run["peak_bytes"])]
    return [f"{run['store_bytes'] / 1e9:.3g}", *costs, shown(run["score"])]


_TRAINING = ["Store, GB", "Seconds to train", "`--mem`", "Peak MiB", "Test accuracy, %"]


def shapes(results: Results) -> Iterator[str]:
    records = results.under("shape/")
    rows = (
        [
            name + _elsewhere(results, run),
            *(f"{run[size]:,}" for size in ("n_rows", "n_features")),
            f"{run['convert_seconds']:.0f} s, {mebibytes(run['convert_peak_bytes'])} MiB",
            *_training_cells(run),
        ]
        for name, run in records.items()
    )
    yield table(["Shape", "Rows", "Features", "`convert`", *_TRAINING], rows)
    yield _if_elsewhere(results, "shape/")


def local(results: Results) -> Iterator[str]:
    runs = sorted(results.under("local/").values(), key=lambda run: run["n_rows"])
    rows = ([f"{r['n_rows']:,}{_elsewhere(results, r)}", *_training_cells(r)] for r in runs)
    yield table(["Rows", *_TRAINING], rows)
    yield _if_elsewhere(results, "local/")


def ids(results: Results) -> Iterator[str]:
    rows = (
        [
            kind,
            f"{run['n_rows']:,}",
            "No flags" if key.endswith("auto") else "Linear only",
            ", ".join(f"{name} {share:.0%}" for name, share in run["members"].items()),
            shown(run["score"], "rmse"),
            _seconds(run),
            mebibytes(run["peak_bytes"]),
        ]
        for kind in ("ids", "products")
        for key, run in results.under(f"{kind}/").items()
    )
    yield table(["Kind", "Rows", "Run", "Members", "Test RMSE", "Seconds", "Peak MiB"], rows)


PARTS = {p.__name__: p for p in (provenance, large, accuracy, races, steps, shapes, local, ids)}
