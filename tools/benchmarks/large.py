"""Test score against seconds of training, with peak memory, on large real data.

ooc-elm is `ooc-elm train` with no flags, and ooc-elm-time adds each of --times. TOOL:SECONDS gives
one tool a time limit of its own. At its limit a booster keeps the rounds that it has, and any other
tool is stopped without a score. `python -m tools.benchmarks.page` draws the results.
"""

from __future__ import annotations

import argparse
from functools import partial

from tools.benchmarks.datasets import LARGE, NEEDS_TASK_FLAG, REGRESSION, TABLES, DataFolder
from tools.benchmarks.experiment import (
    CommandError,
    Record,
    Results,
    evaluate_record,
    make_parser,
    parse,
    train_record,
)
from tools.benchmarks.peers import PeerJob, time_peer

_TABLE_TOOLS = ("lightgbm", "lightgbm-strong", "catboost", "ooc-elm", "ooc-elm-time")
TOOLS = (*_TABLE_TOOLS, "xgboost", "liblinear", "vw")
_LEAST_TIME = 5


def _ours(job: PeerJob, data: DataFolder, *flags: str) -> Record:
    model = data.work / "large.model.h5"
    words = [*flags, "--jobs", job.cores, *["--task", "regression"] * (job.name in NEEDS_TASK_FLAG)]
    table = TABLES.get(job.name)
    train, test = (
        (data.text if table else data.store)(job.name, part) for part in ("train", "test")
    )
    words += ["--tmp-dir", data.work, *table.flags] if table else []
    record = train_record(train, model, words, True, job.limit)
    if "stopped_after" in record:
        return record
    record |= evaluate_record(model, test, table and table.metric)
    record["model_bytes"] = model.stat().st_size
    model.unlink()
    if not table and (record["metric"] == "rmse") != job.regression:
        raise CommandError(f"ooc-elm was scored by {record['metric']}, unlike the peers")
    return record


def _prepare(job: PeerJob, data: DataFolder) -> None:
    """Write the files that the tool reads, which is never timed."""
    if job.name in TABLES:
        data.text(job.name, "train")
    elif job.peer.startswith("ooc-elm"):
        for part in ("train", "test"):
            data.store(job.name, part)
    elif job.peer == "vw":
        from tools.benchmarks.large_peers import vw_caches

        vw_caches(job, data)
    else:
        data.matrix(job.name, "train", mapped=True)


def _measure(job: PeerJob, data: DataFolder, times: list[float], results: Results) -> None:
    key = f"large/{job.name}/{job.peer}"
    if job.peer == "ooc-elm-time":
        quick = results.get(f"large/{job.name}/lightgbm").get("seconds", 0)
        for seconds in times or [max(_LEAST_TIME, round(quick))]:
            results.measure(f"{key}/{seconds:g}", partial(_ours, job, data, f"--time={seconds:g}s"))
    else:
        results.measure(key, partial(_ours if job.peer == "ooc-elm" else time_peer, job, data))


def _tool(text: str) -> tuple[str, float | None]:
    name, _, limit = text.partition(":")
    if name not in TOOLS:
        raise argparse.ArgumentTypeError(f"{name} is not one of {', '.join(TOOLS)}")
    return name, float(limit) if limit else None


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--sets", nargs="+", default=LARGE, metavar="NAME", help=f"({' '.join(LARGE)})")
    every_tool = [(name, None) for name in TOOLS]
    add("--tools", nargs="+", type=_tool, default=every_tool, help=f"({' '.join(TOOLS)})")
    add("--limit", type=float, metavar="SECONDS", help="for each tool without its own (none)")
    add("--times", nargs="+", type=float, metavar="SECONDS", help="(LightGBM's, or 5 if more)")
    add("--regression", nargs="+", default=[], metavar="NAME", help="further regression sets")
    add("--prepare", action="store_true", help="only convert the data for the tools")
    args = parse(parser)
    data, results = DataFolder(args.data, args.work), Results(args.results, args.resume)
    for name in args.sets:
        regression = name in REGRESSION or name in args.regression
        for tool, limit in args.tools:
            if name in TABLES and tool not in _TABLE_TOOLS:
                continue
            job = PeerJob(tool, name, args.cores, regression, limit or args.limit)
            if args.prepare:
                _prepare(job, data)
            else:
                _measure(job, data, args.times, results)
    results.finish()


if __name__ == "__main__":
    main()
