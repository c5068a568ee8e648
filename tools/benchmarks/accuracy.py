"""Score ooc-elm with no flags on small real data sets.

The peers' scores do not depend on our code or on the machine, so the stored ones serve until
--peers measures them again. `python -m tools.benchmarks.page` writes the table.
"""

from __future__ import annotations

import argparse
import shlex
from functools import partial

from threadpoolctl import threadpool_limits

from tools.benchmarks.datasets import NEEDS_TASK_FLAG, REGRESSION, SMALL, DataFolder, is_wide
from tools.benchmarks.experiment import Record, Results, make_parser, parse, train_record

PEERS = ("linear", "nystroem", "boosting")


def _ours(name: str, data: DataFolder, args: argparse.Namespace) -> Record:
    """The first seed's record, with every seed's score."""
    train, test = (data.store(name, part) for part in ("train", "test"))
    flags = ["--test", test, "--mem", "1G", "--jobs", args.cores, *shlex.split(args.flags)]
    if name in NEEDS_TASK_FLAG or name in args.regression:
        flags += ["--task", "regression"]
    model = data.work / "accuracy.model.h5"
    runs = [train_record(train, model, [*flags, "--seed", seed], True) for seed in args.seeds]
    return runs[0] | {"scores": [run["score"] for run in runs]}


def _peers(name: str, data: DataFolder, args: argparse.Namespace, results: Results) -> None:
    from tools.benchmarks import tuned_peers

    matrices, regression = data.matrices(name), name in REGRESSION or name in args.regression
    calls = {"linear": partial(tuned_peers.best_linear, cores=args.cores)}
    if not is_wide(matrices[0]):
        calls |= {"nystroem": tuned_peers.best_nystroem, "boosting": tuned_peers.default_boosting}
    for peer, call in calls.items():
        if peer in (args.peers or PEERS):
            with threadpool_limits(args.cores):
                results.measure(f"accuracy/{name}/{peer}", partial(call, matrices, regression))


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--sets", nargs="+", default=SMALL, metavar="NAME", help=f"({' '.join(SMALL)})")
    add("--seeds", nargs="+", type=int, default=[0], metavar="N", help="(0)")
    add("--peers", nargs="*", choices=PEERS, help="measure these peers, or all, in place of us")
    add("--regression", nargs="+", default=[], metavar="NAME", help="further regression sets")
    add("--flags", default="", help="more flags for our runs, as in --flags='--max-hidden 50'")
    args = parse(parser)
    data, results = DataFolder(args.data, args.work), Results(args.results, args.resume)
    for name in args.sets:
        if args.peers is None:
            results.measure(f"accuracy/{name}/ooc-elm", partial(_ours, name, data, args))
        else:
            _peers(name, data, args, results)
    results.finish()


if __name__ == "__main__":
    main()
