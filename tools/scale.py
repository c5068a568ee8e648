#!/usr/bin/env python3
"""Convert and train on generated data: larger than RAM, and shaped as KDD2010 and WEBSPAM.

Each set is piped from generate.py into `ooc-elm convert -`, and deleted after training.
`large` needs 27 GB in --work. Writes scale.json and scale.md.
"""

from __future__ import annotations

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import generate
import psutil
from experiment import (
    CommandError,
    Record,
    Results,
    make_parser,
    mebibytes,
    parse,
    run_ours,
    shown,
    table,
    train_record,
    verdict,
)

from ooc_elm.runtime.sizes import parse_size

# Nodes, and the budgets to train under. The last also serves `convert`.
_RUNS = {
    "webspam": (1500, ["1G"]),
    "kdd2010": (150, ["1G"]),
    "large": (400, ["8G", "512M"]),
}
_SETTINGS = ["--scale", "none", "--gain", "2", "--offset", "1", "-C", "1"]
_TEST_VALUES = 4_000_000


def _convert(name: str, rows: int, seed: int, store: Path, flags: list[str]) -> Record:
    command = [sys.executable, generate.__file__, name, f"--rows={rows}", f"--seed={seed}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as source:
        run = run_ours("convert", "-", "-o", store, *flags, memory=True, stdin=source.stdout)
    if source.returncode:
        raise CommandError(f"the generator ended with status {source.returncode}")
    info = json.loads(run_ours("info", store, "--json").stdout)
    return {
        **{key: info[key] for key in ("n_rows", "n_features", "nnz")},
        "seconds": run.seconds,
        "peak_bytes": run.peak_bytes,
        "text_bytes": rows * next(generate.chunks(generate.SHAPES[name], seed)).shape[1],
        "store_bytes": store.stat().st_size,
        "ram_bytes": psutil.virtual_memory().total,
    }


def _rows_that_fit(name: str, args: argparse.Namespace) -> int:
    shape = generate.SHAPES[name]
    wanted = max(200, round(shape.rows * args.fraction))
    room = int(0.9 * shutil.disk_usage(args.work).free / (8 * shape.values + 24))
    if room < wanted:
        print(f"{name}: the disk has room for only {room:,} of {wanted:,} rows", flush=True)
    return min(wanted, room)


def measure(name: str, args: argparse.Namespace, results: Results) -> None:
    hidden, budgets = _RUNS[name]
    if args.resume and all(results.get(f"train/{name}/{mem}") for mem in budgets):
        return
    rows = _rows_that_fit(name, args)
    test_rows = min(rows, max(2000, _TEST_VALUES // generate.SHAPES[name].values))
    with tempfile.TemporaryDirectory(dir=args.work) as folder:
        store, test, model = (Path(folder, f"{part}.h5") for part in ("train", "test", "model"))
        cores = ["--jobs", str(args.cores)]
        convert = partial(_convert, name, rows, 0, store, ["--mem", budgets[-1], *cores])
        if not results.measure(f"convert/{name}", convert):
            return
        if not store.exists():  # Resumed: its figures were kept, and the store was not.
            convert()
        _convert(name, test_rows, 1, test, cores)
        flags = ["--method", "fsvd", "--hidden", args.hidden or hidden]
        flags += [] if args.search else _SETTINGS
        for mem in budgets:
            words = [*flags, "--mem", mem, "--test", test, *cores]
            train = partial(train_record, store, model, words, memory=True)
            if record := results.measure(f"train/{name}/{mem}", train):
                flags = shlex.split(record["flags"])


def sections(results: Results) -> Iterator[str]:
    stores, trainings = results.under("convert/"), []
    yield table(
        "Converting generated data",
        [
            "Shape",
            "Rows",
            "Features",
            "Non-zeros",
            "Store, GB",
            "Store / RAM",
            "Seconds",
            "Text, MB/s",
            "Peak MiB",
        ],
        (
            [
                name,
                *(f"{run[key]:,}" for key in ("n_rows", "n_features", "nnz")),
                f"{run['store_bytes'] / 1e9:.1f}",
                f"{run['store_bytes'] / run['ram_bytes']:.2f}",
                f"{run['seconds']:.0f}",
                f"{run['text_bytes'] / run['seconds'] / 1e6:.0f}",
                mebibytes(run["peak_bytes"]),
            ]
            for name, run in stores.items()
        ),
        "The generator shares the cores and the pipe, so these rates are not `convert`'s limit.",
    )
    for name, store in stores.items():
        for mem, run in results.under(f"train/{name}/").items():
            gram = run["phases"]["gram"]
            trainings.append(
                [
                    name,
                    f"{run['n_hidden']:,}",
                    mem,
                    f"{run['seconds']:.0f}",
                    f"{gram:.0f} ({run['precision']})",
                    f"{run['n_rows'] / gram:,.0f}",
                    f"{store['store_bytes'] / gram / 1e6:,.0f}",
                    mebibytes(run["peak_bytes"]),
                    verdict(run["peak_bytes"] <= parse_size(mem)),
                    shown(run["score"]),
                ]
            )
    yield table(
        "Training on generated data",
        [
            "Shape",
            "L",
            "`--mem`",
            "Seconds",
            "Gram pass",
            "Rows/s",
            "Store, MB/s",
            "Peak MiB",
            "Budget",
            "Test accuracy, %",
        ],
        trainings,
        "Rates are those of the Gram pass. The method is fsvd. On these generated labels a linear "
        "model scores 50% and the best possible model 98%; the scores say nothing about the real "
        "KDD2010 and WEBSPAM.",
    )


def main() -> None:
    parser = make_parser(__doc__, _RUNS, data=False)
    parser.add_argument("--fraction", type=float, default=1.0, help="of each shape's rows (1)")
    parser.add_argument("--hidden", type=int, help="nodes (default: each shape's own)")
    parser.add_argument("--search", action="store_true", help="search for settings, not fix them")
    args = parse(parser)
    results = Results("scale", args)
    for name in [] if args.redraw else args.only or _RUNS:
        measure(name, args, results)
    results.publish(sections(results))


if __name__ == "__main__":
    main()
