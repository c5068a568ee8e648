"""Train on generated rows: more of them than RAM holds, and more and more of one kind.

large, kdd2010, webspam  sparse text piped into `ooc-elm convert -`; large needs 27 GB in --work
local                    `ooc-elm train` with only --mem, on each of --rows
ids, products            the same with two million ids, beside the linear member alone

Each store is deleted after training. `python -m tools.benchmarks.page` writes the tables.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import ooc_elm
from tools import generate
from tools.benchmarks.experiment import (
    CommandError,
    Record,
    Results,
    evaluate_record,
    make_parser,
    parse,
    run_ours,
    train_record,
)

# Each shape's nodes and budget.
_SHAPES = {"webspam": (1500, "1G"), "kdd2010": (150, "1G"), "large": (400, "512M")}
_SETTINGS = ["--method", "fsvd", "--scale", "none", "--gain", "2", "--offset", "1", "-C", "1"]
_TEST_VALUES = 4_000_000
_BUDGET, _TEST_ROWS = "512M", 200_000
_ROWS = {"local": [50_000, 500_000, 5_000_000], "ids": [5_000_000, 50_000_000]}
_ROWS["products"] = _ROWS["ids"]
_MEMBERS = {"auto": [], "linear": ["--direct", "--no-network", "--no-nodes", "--cells", "0"]}


def _convert(name: str, rows: int, seed: int, store: Path, flags: list[str]) -> Record:
    command = [sys.executable, generate.__file__, name, f"--rows={rows}", f"--seed={seed}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as source:
        run = run_ours("convert", "-", "-o", store, *flags, memory=True, stdin=source.stdout)
    if source.returncode:
        raise CommandError(f"the generator ended with status {source.returncode}")
    return {"convert_seconds": run.seconds, "convert_peak_bytes": run.peak_bytes}


def _trained(folder: Path, flags: list[str], mem: str, cores: int) -> Record:
    store, model = folder / "train.h5", folder / "model.h5"
    record = train_record(store, model, [*flags, "--mem", mem, "--jobs", cores], memory=True)
    record |= evaluate_record(model, folder / "test.h5")
    with ooc_elm.open_dataset(store) as rows:
        sizes = {"n_features": rows.n_features, "store_bytes": store.stat().st_size}
    return record | sizes | {"mem": mem}


def _sparse(name: str, args: argparse.Namespace) -> Record:
    shape, (hidden, mem) = generate.SHAPES[name], _SHAPES[name]
    rows = max(200, round(shape.rows * args.fraction))
    if rows * (8 * shape.values + 24) > 0.9 * shutil.disk_usage(args.work).free:
        raise CommandError(f"{args.work} lacks room for {rows:,} rows. Lower --fraction")
    reading = ["--mem", mem, "--jobs", str(args.cores)]
    with tempfile.TemporaryDirectory(dir=args.work) as folder:
        converted = _convert(name, rows, 0, Path(folder, "train.h5"), reading)
        test_rows = min(rows, max(2000, _TEST_VALUES // shape.values))
        _convert(name, test_rows, 1, Path(folder, "test.h5"), reading)
        flags = [*_SETTINGS, "--hidden", str(args.hidden or hidden)]
        return converted | _trained(Path(folder), flags, mem, args.cores)


def _generated(kind: str, n_rows: int, args: argparse.Namespace, *flags: str) -> Record:
    with tempfile.TemporaryDirectory(dir=args.work) as folder:
        for seed, (part, count) in enumerate({"train": n_rows, "test": _TEST_ROWS}.items()):
            rows = generate.batches(kind, count, seed)
            ooc_elm.write_dataset(rows, Path(folder, f"{part}.h5")).close()
        return _trained(Path(folder), list(flags), _BUDGET, args.cores)


def main() -> None:
    parser = make_parser(__doc__, data=False)
    add, parts = parser.add_argument, [*_SHAPES, *_ROWS]
    add("--only", nargs="+", choices=parts, default=parts, metavar="PART", help="(default: all)")
    add("--rows", nargs="+", type=int, metavar="N", help=f"({_ROWS})")
    add("--fraction", type=float, default=1.0, help="of each shape's rows (1)")
    add("--hidden", type=int, help="nodes (default: each shape's own)")
    args = parse(parser)
    results = Results(args.results, args.resume)
    for part in args.only:
        if part in _SHAPES:
            results.measure(f"shape/{part}", partial(_sparse, part, args))
            continue
        for n_rows in args.rows or _ROWS[part]:
            run = partial(_generated, part, n_rows, args)
            if part == "local":
                results.measure(f"local/{n_rows}", run)
            for name, flags in _MEMBERS.items() if part != "local" else ():
                results.measure(f"{part}/{n_rows}/{name}", partial(run, *flags))
    results.finish()


if __name__ == "__main__":
    main()
