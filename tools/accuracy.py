#!/usr/bin/env python3
"""Score ooc-elm with no flags against tuned peers. Writes accuracy.json and accuracy.md.

auto       `ooc-elm train --mem 1G` on each set and seed
peers      LIBLINEAR and Nystroem ridge, each at its best on the test set
grid       the time of the peers' own five-fold grid searches
precision  auto's runs again in float64, on the sets with 2,000 or more test rows
named      the scores expected of the named methods
"""

from __future__ import annotations

import argparse
import shlex
from functools import partial
from statistics import mean

import accuracy_report
import accuracy_targets as targets
import tuned_peers
from experiment import (
    DataFolder,
    Record,
    Results,
    flags_without,
    make_parser,
    parse,
    train_record,
)
from peers import PeerJob, time_peer
from threadpoolctl import threadpool_limits

PARTS = ("auto", "peers", "grid", "precision", "named")


class Accuracy:
    """One method for each of `PARTS`."""

    def __init__(self, args: argparse.Namespace, results: Results) -> None:
        self._args, self._results = args, results
        self._data = DataFolder(args.data, args.work)
        self._available = args.sets or self._data.names()
        self._compared = args.sets or [n for n in targets.REFERENCE if n in self._available]
        self._regression = targets.REGRESSION | set(args.regression)

    def _train(self, name: str, flags: list[str], memory: bool = False) -> Record:
        stores = [self._data.store(name, part) for part in ("train", "test")]
        words = [*flags, "--test", stores[1], "--jobs", self._args.cores]
        if name in targets.NEEDS_TASK_FLAG or name in self._args.regression:
            words += ["--task", "regression"]
        record = train_record(stores[0], self._args.work / "accuracy.model.h5", words, memory)
        return record | {"test_rows": self._data.count_rows(name, "test")}

    def _auto_run(self, name: str, seed: int, reuse: bool = False) -> Record:
        flags = ["--mem", "1G", "--seed", str(seed), *shlex.split(self._args.flags)]
        train = partial(self._train, name, flags, memory=True)
        return self._results.measure(f"auto/{name}/{seed}", train, reuse=reuse)

    def auto(self) -> None:
        for seed in self._args.seeds:
            for name in self._compared:
                self._auto_run(name, seed)

    def peers(self) -> None:
        for name in self._compared:
            matrices, regression = self._data.matrices(name), name in self._regression
            calls = {"linear": partial(tuned_peers.best_linear, cores=self._args.cores)}
            if not tuned_peers.is_wide(matrices[0]):
                calls["nystroem"] = partial(tuned_peers.best_nystroem)
            for peer, call in calls.items():
                if peer in targets.REFERENCE.get(name, calls):
                    with threadpool_limits(self._args.cores):
                        key = f"peer/{name}/{peer}"
                        self._results.measure(key, partial(call, matrices, regression))

    def grid(self) -> None:
        for name, peer in targets.GRID_SEARCHES.items():
            if name not in self._available:
                continue
            self._auto_run(name, self._args.seeds[0], reuse=True)
            if runs := self._results.under(f"auto/{name}/").values():
                limit = self._args.patience * mean(run["seconds"] for run in runs)
                job = PeerJob(peer, name, self._args.cores)
                self._results.measure(f"grid/{name}", partial(time_peer, job, self._data, limit))

    def precision(self) -> None:
        for name in self._available:
            if self._data.count_rows(name, "test") < targets.PRECISION_TEST_ROWS:
                continue
            for seed in self._args.seeds:
                if auto := self._auto_run(name, seed, reuse=True):
                    again = partial(self._in_float64, name, auto)
                    self._results.measure(f"float64/{name}/{seed}", again)

    def _in_float64(self, name: str, auto: Record) -> Record:
        """Keeps auto's figures too, so that the pair stays one if auto is measured again."""
        wide = auto
        if auto["precision"] != "float64":
            flags = flags_without(auto["flags"], "-C", "--precision")
            wide = self._train(name, [*flags, "--precision", "float64"])
        return {
            "metric": auto["metric"],
            "score": wide["score"],
            "auto_score": auto["score"],
            "auto_precision": auto["precision"],
        }

    def named(self) -> None:
        for name, flags, _, _ in targets.NAMED:
            if name in self._available:
                train = partial(self._train, name, shlex.split(flags))
                self._results.measure(f"named/{name}/{flags}", train)


def main() -> None:
    parser = make_parser(__doc__, PARTS)
    add = parser.add_argument
    add("--sets", nargs="+", metavar="NAME", help="(default: all that each part knows)")
    add("--seeds", nargs="+", type=int, default=[0, 1, 2], metavar="N", help="(0 1 2)")
    add("--regression", nargs="+", default=[], metavar="NAME", help="further regression sets")
    add("--flags", default="", help="more flags for auto's runs, as in --flags='--max-hidden 50'")
    add(
        "--patience",
        type=float,
        default=1.5,
        help="stop a grid search at this many times our time (%(default)s)",
    )
    args = parse(parser)
    results = Results("accuracy", args)
    if not args.redraw:
        accuracy = Accuracy(args, results)
        for part in args.only or PARTS:
            getattr(accuracy, part)()
    results.publish(accuracy_report.sections(results))


if __name__ == "__main__":
    main()
