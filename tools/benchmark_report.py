"""The benchmark's targets, tables and chart, from its saved records."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from experiment import COLOURS, Record, Results, mebibytes, panels, shown, table, verdict

# The work, and the least speed-up over the fastest peer.
_RACES = {
    "news20": ("news20, L = 4,000", 5.0),
    "news20x10": ("news20 x10, L = 1,000", 4.0),
    "mnistx4": ("mnist x4, L = 2,000", 2.2),
}
# The work, the float32 calls that are its limit, and the most that it may take over them.
_GRAM_PASSES = {
    "gram-4000": ("news20 x10, L = 4,000", "SYRK", 1.35),
    "gram-1000": ("news20 x10, L = 1,000", "SYRK", 2.2),
    "gram-2gb": ("news20 x200, L = 4,000", "SYRK", 1.6),
    "gram-fsvd": ("mnist x4, L = 2,000, fsvd", "GEMM + SYRK", 1.2),
    "gram-rkelm": ("mnist x4, L = 2,000, rkelm", "GEMM + SYRK", 1.2),
    "int8-4000": ("news20 x10, L = 4,000", "SYRK", 0.7),
    "int8-8000": ("news20 x10, L = 8,000", "SYRK", 0.5),
}
_CORES = {"cores": "news20 x10, L = 4,000", "cores-long": "news20 x50, L = 4,000"}
_SAME_PEAK = 1.05
Row = tuple[str, str, str, str, str]


def _faster(work: str, measured: str, ratio: float, least: float) -> Row:
    return work, measured, f"at least {least:g}x", f"{ratio:.2f}x as fast", verdict(ratio >= least)


def _within(work: str, measured: str, ratio: float, most: float, of: str = "time") -> Row:
    return work, measured, f"at most {most:g}x", f"{ratio:.2f}x the {of}", verdict(ratio <= most)


def _race_rows(work: str, least: float, record: Record) -> Iterator[Row]:
    ours = record["ours"]
    times = [(run["seconds"], peer) for peer, run in record["peers"].items() if "seconds" in run]
    if times:
        seconds, peer = min(times)
        measured = f"{ours['seconds']:.2f} s; {peer} {seconds:.2f} s"
        yield _faster(
            f"{work}, against the fastest peer", measured, seconds / ours["seconds"], least
        )
    if budget := record["budget_bytes"]:
        work += ", under a third of the peers' least peak"
        measured = f"{mebibytes(ours['peak_bytes'])} MiB; `--mem {budget >> 20}M`"
        yield _within(work, measured, ours["peak_bytes"] / budget, 1, "budget")


def target_rows(part: str, record: Record) -> Iterator[Row]:
    """Work, measurements, target, figure reached and verdict."""
    if not record:
        return
    if part in _RACES:
        yield from _race_rows(*_RACES[part], record)
    elif part in _GRAM_PASSES:
        work, calls, most = _GRAM_PASSES[part]
        ours, limit = record["ours"], record["limit_seconds"]
        seconds = ours["phases"]["gram"]
        measured = f"{seconds:.2f} s ({ours['kernel']}); float32 {calls} alone {limit:.2f} s"
        yield _within(f"Gram pass, {ours['precision']}, {work}", measured, seconds / limit, most)
    elif part == "int8-mnist":
        int8, float32 = (record[name]["phases"]["gram"] for name in ("int8", "float32"))
        scores = [shown(record[name]["score"]) for name in ("int8", "float32")]
        measured = f"{int8:.2f} s ({scores[0]}%); float32 {float32:.2f} s ({scores[1]}%)"
        yield _faster("Gram pass, int8, mnist x4, L = 4,000", measured, float32 / int8, 1.7)
    elif part in _CORES:
        one, two = record["one"]["seconds"], record["two"]["seconds"]
        work = f"Two cores against one, {_CORES[part]}"
        syrk = record["one"]["syrk_seconds"] / record["two"]["syrk_seconds"]
        measured = f"{two:.2f} s; one core {one:.2f} s; SYRK alone gains {syrk:.2f}x"
        yield _faster(work, measured, one / two, 1.8)
    elif part == "convert":
        ours, peer = record["rate"] / 1e6, record["peer_rate"] / 1e6
        work = f"`convert`, {record['text_bytes'] / 1e6:,.0f} MB of plain text"
        yield _faster(
            work, f"{ours:,.0f} MB/s; `load_svmlight_file` {peer:.0f} MB/s", ours / peer, 25
        )
    elif part == "compressed":
        for codec, run in record.items():
            ours, limit = run["seconds"], run["limit_seconds"]
            measured = f"{ours:.2f} s; decompression alone {limit:.2f} s"
            yield _within(f"`convert`, {codec}", measured, ours / limit, 1.2)
    elif part == "predict":
        ours, peer = 1e6 * record["seconds"], 1e6 * record["peer_seconds"]
        measured = f"{ours:,.0f} µs; `LinearSVC.predict` {peer:,.0f} µs"
        yield _within("`predict`, one news20 row, L = 1,000", measured, ours / peer, 3)
    elif part == "rows":
        work = "Ten times the rows, news20 x100 against x10, L = 1,000"
        few, many = (record[name]["seconds"] for name in ("few", "many"))
        yield _within(work, f"{many:.2f} s; {few:.2f} s", many / few, 10.5)
        few, many = (record[name]["peak_bytes"] for name in ("few", "many"))
        measured = f"{mebibytes(many)} MiB; {mebibytes(few)} MiB"
        yield _within(work, measured, many / few, _SAME_PEAK, "peak")


def _entrants(record: Record) -> dict[str, Record]:
    return {"ooc-elm": record["ours"], **dict(sorted(record["peers"].items(), key=_by_name))}


def _by_name(entry: tuple[str, Record]) -> str:
    return entry[0].lower()


def _seconds(run: Record) -> str:
    if "stopped_after" in run:
        return f"stopped at {run['stopped_after']:.1f}"
    return run.get("not_run") or f"{run['seconds']:.1f}"


def _draw(races: dict[str, Record], path: Path) -> None:
    figure, axes = panels(len(races), height=2.5)
    for panel, (work, record) in zip(axes, races.items(), strict=True):
        runs = _entrants(record)
        lengths = [run.get("seconds") or run.get("stopped_after", 0) for run in runs.values()]
        bars = panel.barh(list(runs), lengths, 0.6, color=[COLOURS[0]] + [COLOURS[-1]] * 3)
        labels = []
        for bar, run in zip(bars, runs.values(), strict=True):
            bar.set_alpha(1 if "seconds" in run else 0.35)
            peak = f", {mebibytes(run['peak_bytes'])} MiB" if run.get("peak_bytes") else ""
            labels.append(run.get("not_run") or f"{_seconds(run)} s{peak}")
        panel.bar_label(bars, labels, padding=3, fontsize=8)
        panel.set_xlim(0, 1.75 * max(lengths))
        panel.set_xlabel("Seconds to train (and peak memory)", fontsize=9)
        panel.set_title(work, fontsize=10, loc="left")
        panel.tick_params(left=False, labelleft=panel is axes[0])
        panel.invert_yaxis()
    figure.savefig(path)


def sections(results: Results, parts: list[str]) -> Iterator[str]:
    races = {work: results.get(part) for part, (work, _) in _RACES.items() if results.get(part)}
    if races:
        chart = results.path.with_suffix(".png")
        _draw(races, chart)
        yield f"![Training time and peak memory beside the peers]({chart.name})"
    yield table(
        "Beside the peers",
        ["Work", "Tool", "Seconds", "Peak MiB", "Test accuracy, %"],
        (
            [work, tool, _seconds(run), mebibytes(run.get("peak_bytes")), shown(run.get("score"))]
            for work, record in races.items()
            for tool, run in _entrants(record).items()
        ),
        "x10 means the training rows repeated ten times. Our times are whole commands on a "
        "converted file, the best of up to three; the peers' are one fit, with the data loaded. "
        "Our settings come from an earlier search on training rows, and the peers' are fixed, "
        "not tuned. A peer is stopped once it is well behind the fastest peer.",
    )
    yield table(
        "Targets",
        ["Work", "Measured", "Target", "Reached", "Verdict"],
        (row for part in parts for row in target_rows(part, results.get(part))),
        "BLAS alone is timed just before and after each run. The int8 targets are set for a CPU "
        "with VNNI.",
    )
