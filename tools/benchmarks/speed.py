"""Time one hidden layer of a given size beside the peers that fit one, and time its steps.

news20, news20x10, mnistx4  beside hpelm, scikit-elm and Nystroem; x10 repeats the rows ten times
gram                        the main pass, in float32 and int8, beside float32 SYRK alone
cores                       all the cores beside one
convert, compressed         beside scikit-learn's loader, and beside decompression alone
predict                     one row, beside LinearSVC
network                     its passes, beside one core and beside a matrix product
serving                     one row and a batch of a table, beside strong LightGBM

`python -m tools.benchmarks.page` writes the tables.
"""

from __future__ import annotations

import argparse
import bz2
import gzip
import lzma
import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import ooc_elm
from tools.benchmarks.datasets import TABLES, DataFolder
from tools.benchmarks.experiment import (
    CommandError,
    Record,
    Results,
    evaluate_record,
    flags_without,
    make_parser,
    parse,
    run_ours,
    train_record,
)
from tools.benchmarks.peers import PeerJob, time_peer
from tools.benchmarks.yardsticks import best_seconds, gemm_flops, syrk_seconds_per_row


@dataclass(frozen=True)
class Race:
    name: str
    repeats: int
    hidden: int


RACES = {
    "news20": Race("news20", 1, 4000),
    "news20x10": Race("news20", 10, 1000),
    "mnistx4": Race("mnist", 4, 2000),
}
STEPS = ("gram", "cores", "convert", "compressed", "predict", "network", "serving")
# Each peer's C for the unrepeated rows.
_PEER_C = {
    "news20": {"nystroem": 10.0, "scikit-elm": 1e-3, "hpelm": 1e-3},
    "mnist": {"nystroem": 100.0, "scikit-elm": 0.1, "hpelm": 0.1},
}
_SEARCH_HIDDEN, _SHORT_SECONDS = 2000, 12
_TARGET = TABLES["walmart"].flags
_MOST_DENSE_BYTES = 16 * 10**9
# The opener, its quickest setting, and copies of news20 that take seconds to decompress.
_CODECS: dict[str, tuple[Callable[..., Any], Record, int]] = {
    "gz": (gzip.open, {"compresslevel": 1}, 40),
    "bz2": (bz2.open, {"compresslevel": 1}, 8),
    "xz": (lzma.open, {"preset": 0}, 16),
}


def _middle_run(run: Callable[..., Record], *arguments: Any) -> Record:
    """Of three runs if they are short, since a busy moment can double a short one."""
    first = run(*arguments)
    if first.get("seconds", math.inf) > _SHORT_SECONDS:
        return first
    runs = [first, run(*arguments), run(*arguments)]
    return sorted(runs, key=lambda record: record.get("seconds", math.inf))[1]


class Benchmark:
    """`race` measures one of `RACES`, and there is a method for each of `STEPS`."""

    def __init__(self, args: argparse.Namespace, results: Results) -> None:
        self._args, self._results = args, results
        self._data = DataFolder(args.data, args.work)
        self._model = args.work / "speed.model.h5"

    def _scaled(self, size: int) -> int:
        return max(1, round(size * self._args.fraction))

    def _train(self, race: Race, *flags: Any, memory: bool = False, cores: int = 0) -> Record:
        """fsvd, with settings from one search on held-out training rows, which is not timed."""
        searched = ["--method", "fsvd", "--hidden", self._scaled(_SEARCH_HIDDEN)]
        search = partial(train_record, self._data.store(race.name, "train"), self._model, searched)
        if not (settings := self._results.measure(f"settings/{race.name}", search)):
            raise CommandError(f"the search for settings failed on {race.name}")
        repeats = self._scaled(race.repeats)
        words = [
            *flags_without(settings["flags"], "--hidden", "-C", "--precision"),
            *("--hidden", self._scaled(race.hidden), "-C", settings["C"] / repeats),
            *("--jobs", cores or self._args.cores, *flags),
        ]
        store = self._data.store(race.name, "train", repeats)
        return train_record(store, self._model, words, memory)

    def race(self, part: str) -> None:
        race = RACES[part]

        def ours() -> Record:
            record = self._train(race, memory=True)
            return record | evaluate_record(self._model, self._data.store(race.name, "test"))

        self._results.measure(f"race/{part}/ooc-elm", partial(_middle_run, ours))
        copies, nodes = self._scaled(race.repeats), self._scaled(race.hidden)
        job = PeerJob("", race.name, self._args.cores, False, self._args.limit, nodes, copies)
        for peer, C in _PEER_C[race.name].items():
            timed = partial(_middle_run, self._peer, replace(job, peer=peer, C=C / copies))
            self._results.measure(f"race/{part}/{peer}", timed, reuse=self._args.keep_peers)

    def _peer(self, job: PeerJob) -> Record:
        n_rows, n_features = self._data.matrix(job.name, "train", mapped=True)[0].shape
        dense_bytes = 4 * n_rows * job.repeats * n_features
        room = min(_MOST_DENSE_BYTES, 0.8 * shutil.disk_usage(self._data.work).free)
        if job.peer == "hpelm" and dense_bytes > room:
            return {"not_run": f"needs {dense_bytes / 1e9:.0f} GB of dense rows"}
        return time_peer(job, self._data)

    def _step(self, work: str, beside: str, times: Callable[[], tuple[float, float]]) -> None:
        """Record our seconds for some work, and those of what it is compared with."""

        def record() -> Record:
            return dict(zip(("seconds", "other_seconds"), times(), strict=True), beside=beside)

        self._results.measure(f"step/{work}", record)

    def gram(self) -> None:
        race = Race("news20", 10, 4000)

        def times(precision: str) -> tuple[float, float]:
            run = self._train(race, "--precision", precision)
            alone = syrk_seconds_per_row(run["n_hidden"], self._args.cores)
            return run["phases"]["gram"], run["n_rows"] * alone

        for precision in ("float32", "int8"):
            work = f"The main pass in {precision}, news20 x10, 4,000 nodes"
            self._step(work, "float32 SYRK alone", partial(times, precision))

    def cores(self) -> None:
        def times() -> tuple[float, float]:
            race = Race("news20", 10, 4000)
            return self._train(race)["seconds"], self._train(race, cores=1)["seconds"]

        self._step("`train` on all the cores, news20 x10, 4,000 nodes", "one core", times)

    def _text(self, copies: int, suffix: str = "", opener: Any = open, **level: Any) -> Path:
        copies, text = self._scaled(copies), self._data.text("news20", "train").read_bytes()

        def write(path: Path) -> None:
            with opener(path, "wb", **level) as file:
                for _ in range(copies):
                    file.write(text)

        return self._data.cached(f"news20.x{copies}.svm{suffix}", write)

    def _convert_seconds(self, text: Path) -> float:
        """Of a first run, since nobody converts a file twice."""
        store = self._args.work / "converted.h5"
        seconds = run_ours("convert", text, "-o", store, "--jobs", self._args.cores).seconds
        store.unlink()
        return seconds

    def convert(self) -> None:
        from sklearn.datasets import load_svmlight_file

        def times() -> tuple[float, float]:
            large, small = self._text(100), self._text(2)
            peer = best_seconds(lambda: load_svmlight_file(str(small)), 3)
            return self._convert_seconds(large), peer * large.stat().st_size / small.stat().st_size

        beside = "scikit-learn's loader, scaled up from x2"
        self._step("`convert`, news20 x100 as plain text", beside, times)

    def compressed(self) -> None:
        def times(codec: str) -> tuple[float, float]:
            opener, level, copies = _CODECS[codec]
            path = self._text(copies, f".{codec}", opener, **level)

            def decompress() -> None:
                with opener(path, "rb") as file:
                    while file.read(1 << 20):
                        pass

            return self._convert_seconds(path), best_seconds(decompress, 1)

        for codec, (*_, copies) in _CODECS.items():
            work = f"`convert`, news20 x{copies} as {codec}"
            self._step(work, "Python's decompression alone", partial(times, codec))

    def predict(self) -> None:
        from sklearn.svm import LinearSVC

        def times() -> tuple[float, float]:
            self._train(Race("news20", 1, 1000))
            X, y, X_test, _ = self._data.matrices("news20")
            rows = [X_test[[at]] for at in range(min(200, X_test.shape[0]))]

            def per_row(model: Any) -> float:
                return best_seconds(lambda: [model.predict(row) for row in rows], 5) / len(rows)

            return per_row(ooc_elm.load_model(self._model)), per_row(LinearSVC().fit(X, y))

        self._step("`Model.predict` on one row of news20, 1,000 nodes", "`LinearSVC`", times)

    def _network(self, *flags: Any) -> Record:
        store = self._data.cached(
            "walmart.h5",
            partial(run_ours, "convert", self._data.text("walmart", "train"), *_TARGET, "-o"),
        )
        return train_record(store, self._model, ["--method", "network", *flags])

    def network(self) -> None:
        @cache
        def a_pass(cores: int) -> float:
            """From the best of three runs at two lengths, so that what happens once drops out."""

            def seconds(passes: int) -> float:
                runs = (self._network("--passes", passes, "--jobs", cores) for _ in range(3))
                return min(run["phases"]["network"] for run in runs)

            return (seconds(12) - seconds(2)) / 10

        def products() -> float:
            info = ooc_elm.load_model(self._model).info()
            shape = info["network"]
            return info["n_rows"] * 18 * shape["width"] ** 2 * shape["depth"] / gemm_flops()

        work = "The network's pass over walmart"
        beside = "its products at float32 GEMM's rate"
        self._step(f"{work}, on one core", beside, lambda: (a_pass(1), products()))
        self._step(work, "one core", lambda: (a_pass(self._args.cores), a_pass(1)))

    def serving(self) -> None:
        import pandas as pd

        from tools.benchmarks.table_peers import Reader, fitted_lightgbm

        job = PeerJob("lightgbm-strong", "walmart", self._args.cores)
        reader, test = Reader(job, self._data), self._data.text("walmart", "test")
        peer, X = fitted_lightgbm(job, reader, strong=True), reader.read("test")[0]
        frame = pd.read_csv(test).drop(columns=TABLES["walmart"].target)

        def one_row() -> tuple[float, float]:
            train_record(self._data.text("walmart", "train"), self._model, _TARGET)
            model, rows = ooc_elm.load_model(self._model), frame[:200].to_dict("records")
            frames = [X[at : at + 1] for at in range(200)]
            return (
                best_seconds(lambda: list(map(model.predict, rows)), 3) / 200,
                best_seconds(lambda: list(map(peer.predict, frames)), 3) / 200,
            )

        def batch() -> tuple[float, float]:
            self._network()
            ours = partial(ooc_elm.load_model(self._model).predict, frame)
            return best_seconds(ours, 3), best_seconds(partial(peer.predict, X), 2)

        self._step("One row of walmart as a dict", "strong LightGBM on a frame", one_row)
        self._step("walmart's test rows, by `--method network`", "strong LightGBM", batch)


def main() -> None:
    parser = make_parser(__doc__)
    add, parts = parser.add_argument, [*RACES, *STEPS]
    add("--only", nargs="+", choices=parts, default=parts, metavar="PART", help="(default: all)")
    add("--limit", type=float, metavar="SECONDS", help="stop a peer after this long (none)")
    add("--keep-peers", action="store_true", help="reuse the peers' stored figures")
    add("--fraction", type=float, default=1.0, help="shrink nodes and repeats, for a smoke test")
    args = parse(parser)
    results = Results(args.results, args.resume)
    benchmark = Benchmark(args, results)
    for part in args.only:
        if part in RACES:
            benchmark.race(part)
        else:
            getattr(benchmark, part)()
    results.finish()


if __name__ == "__main__":
    main()
