#!/usr/bin/env python3
"""Time ooc-elm beside its peers and the BLAS limit, on news20 and mnist.

Our times are whole commands, with start-up and saving the model; the peers' are the fit alone.
Writes benchmark.json, benchmark.md and benchmark.png. tools/requirements.txt lists the peers.
"""

from __future__ import annotations

import argparse
import bz2
import gzip
import json
import lzma
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import benchmark_report
from experiment import (
    CommandError,
    DataFolder,
    Record,
    Results,
    flags_without,
    make_parser,
    parse,
    run_ours,
    score_of,
    train_record,
)
from peers import PeerJob, time_peer

from ooc_elm.nightly.yardsticks import best_seconds, gemm_seconds_per_row, syrk_seconds_per_row

# Each peer's C for the unrepeated rows. The likely fastest is first, as it sets the others' limit.
_PEER_C = {
    "news20": {"Nystroem + Ridge": 10.0, "scikit-elm": 1e-3, "hpelm": 1e-3},
    "mnist": {"hpelm": 0.1, "scikit-elm": 0.1, "Nystroem + Ridge": 100.0},
}
_SEARCH_HIDDEN = 2000
_REPEAT_SECONDS = 5.0
# For us and the limit alike. A virtual machine's first use of memory can triple a reading's time.
_READINGS = 3
# The opener, its quickest setting, and copies of news20 that take seconds to decompress.
_CODECS: dict[str, tuple[Callable[..., Any], Record, int]] = {
    "gz": (gzip.open, {"compresslevel": 1}, 40),
    "bz2": (bz2.open, {"compresslevel": 1}, 8),
    "xz": (lzma.open, {"preset": 0}, 16),
}


def _fastest(call: Callable[[], Record]) -> Record:
    """The best of up to three runs; a long run is not repeated."""
    runs = [call()]
    while len(runs) < 3 and sum(run["seconds"] for run in runs) < _REPEAT_SECONDS:
        runs.append(call())
    return min(runs, key=lambda run: run["seconds"])


class Benchmark:
    """Each public method measures one kind of row, and returns its record."""

    def __init__(self, args: argparse.Namespace, results: Results) -> None:
        self._args, self._results = args, results
        self._data = DataFolder(args.data, args.work)
        self._model = args.work / "benchmark.model.h5"

    def _scaled(self, size: int) -> int:
        return max(1, round(size * self._args.fraction))

    def _settings(self, name: str, method: str) -> Record:
        """Search once, on held-out training rows, so that no timed run has to."""
        flags = ["--method", method, "--hidden", self._scaled(_SEARCH_HIDDEN)]
        search = partial(train_record, self._data.store(name, "train"), self._model, flags)
        found = self._results.measure(f"settings/{name}/{method}", search, reuse=True)
        if not found:
            raise CommandError(f"the search for settings failed on {name}")
        return found

    def _trainer(
        self, name: str, repeats: int, hidden: int, *flags: Any, method: str = "fsvd"
    ) -> Callable[..., Record]:
        settings, repeats = self._settings(name, method), self._scaled(repeats)
        words = [
            *flags_without(settings["flags"], "--hidden", "-C", "--precision"),
            *("--hidden", self._scaled(hidden), "-C", settings["C"] / repeats),
            *("--jobs", self._args.cores, *flags),
        ]
        return partial(train_record, self._data.store(name, "train", repeats), self._model, words)

    def _test_score(self, name: str) -> Record:
        run = run_ours("evaluate", self._model, self._data.store(name, "test"), "--json")
        return score_of(json.loads(run.stdout))

    def _timed_and_sampled(self, train: Callable[..., Record]) -> Record:
        """Memory is sampled in a run of its own, since sampling takes time from the cores."""
        peak_bytes = train(memory=True)["peak_bytes"]
        return _fastest(train) | {"peak_bytes": peak_bytes}

    def race(self, name: str, repeats: int, hidden: int, frugal: bool = False) -> Record:
        """Us beside the peers. If `frugal`, under a third of the least peak among them."""
        peers: dict[str, Record] = {}
        copies, nodes = self._scaled(repeats), self._scaled(hidden)
        for peer, C in _PEER_C[name].items():
            times = [record["seconds"] for record in peers.values() if "seconds" in record]
            limit = self._args.patience * min(times) if times and not frugal else None
            job = PeerJob(peer, name, self._args.cores, nodes, copies, C / copies)
            peers[peer] = self._results.measure(
                f"peer/{name} x{copies}, L = {nodes}/{peer}",
                partial(time_peer, job, self._data, limit),
                reuse=self._args.keep_peers,
            ) or {"not_run": "failed"}
        peaks = [record["peak_bytes"] for record in peers.values() if record.get("peak_bytes")]
        budget = min(peaks) // 3 if frugal and peaks and self._args.fraction == 1 else None
        flags = ["--mem", f"{budget >> 20}M"] if budget else []
        ours = self._timed_and_sampled(self._trainer(name, repeats, hidden, *flags))
        return {"ours": ours | self._test_score(name), "peers": peers, "budget_bytes": budget}

    def gram(
        self, name: str, repeats: int, hidden: int, precision: str, method: str = "fsvd"
    ) -> Record:
        """The Gram pass beside float32 BLAS alone, which is timed just before and after it."""
        train = self._trainer(name, repeats, hidden, "--precision", precision, method=method)
        nodes, cores = self._scaled(hidden), self._args.cores
        n_features = self._data.matrices(name)[0].shape[1] if name == "mnist" else 0

        def limit() -> float:
            gemm = gemm_seconds_per_row(n_features, nodes, cores, 2) if n_features else 0
            return gemm + syrk_seconds_per_row(nodes, cores, 1 if nodes > 4000 else 3)

        before, ours, after = limit(), _fastest(train), limit()
        return {"limit_seconds": ours["n_rows"] * (before + after) / 2, "ours": ours}

    def int8_against_float32(self, name: str, repeats: int, hidden: int) -> Record:
        return {
            precision: _fastest(self._trainer(name, repeats, hidden, "--precision", precision))
            | self._test_score(name)
            for precision in ("int8", "float32")
        }

    def cores(self, repeats: int) -> Record:
        return {
            label: _fastest(self._trainer("news20", repeats, 4000, "--jobs", jobs))
            | {"syrk_seconds": syrk_seconds_per_row(self._scaled(4000), jobs)}
            for label, jobs in (("one", 1), ("two", 2))
        }

    def rows(self) -> Record:
        # One plan for both. Otherwise only the longer job would take int8, start workers and
        # write checkpoints.
        flags = ("--precision", "float32", "--mem", "256M", "--checkpoint-every", "0")
        return {
            label: self._timed_and_sampled(self._trainer("news20", repeats, 1000, *flags))
            for label, repeats in (("few", 10), ("many", 100))
        }

    def _text(self, copies: int, suffix: str = "", opener: Any = open, **level: Any) -> Path:
        copies, text = self._scaled(copies), self._data.text("news20", "train").read_bytes()

        def write(path: Path) -> None:
            with opener(path, "wb", **level) as file:
                for _ in range(copies):
                    file.write(text)

        return self._data.cached(f"news20.x{copies}.svm{suffix}", write)

    def _convert_seconds(self, text: Path) -> float:
        store = self._args.work / "converted.h5"

        def convert() -> float:
            seconds = run_ours("convert", text, "-o", store, "--jobs", self._args.cores).seconds
            store.unlink()
            return seconds

        return min(convert() for _ in range(_READINGS))

    def convert(self) -> Record:
        """Bytes a second. scikit-learn gets a smaller file, to save time."""
        from sklearn.datasets import load_svmlight_file

        large, small = self._text(100), self._text(2)
        peer_seconds = best_seconds(lambda: load_svmlight_file(str(small)), _READINGS)
        return {
            "text_bytes": large.stat().st_size,
            "rate": large.stat().st_size / self._convert_seconds(large),
            "peer_rate": small.stat().st_size / peer_seconds,
        }

    def compressed(self) -> Record:
        def decompress(opener: Any, path: Path) -> None:
            with opener(path, "rb") as file:
                while file.read(1 << 20):
                    pass

        record = {}
        for codec, (opener, level, copies) in _CODECS.items():
            path = self._text(copies, f".{codec}", opener, **level)
            alone = best_seconds(partial(decompress, opener, path), _READINGS)
            record[codec] = {"limit_seconds": alone, "seconds": self._convert_seconds(path)}
        return record

    def predict(self) -> Record:
        """Seconds for one row: the mean over test rows, at the best of five rounds."""
        from sklearn.svm import LinearSVC

        import ooc_elm

        self._trainer("news20", 1, 1000)()
        X, y, X_test, _ = self._data.matrices("news20")
        rows = [X_test[[at]] for at in range(min(200, X_test.shape[0]))]
        models = {"seconds": ooc_elm.load_model(self._model), "peer_seconds": LinearSVC().fit(X, y)}
        return {
            label: best_seconds(lambda m=model: [m.predict(row) for row in rows], 5) / len(rows)
            for label, model in models.items()
        }


PARTS: dict[str, Callable[[Benchmark], Record]] = {
    "news20": lambda b: b.race("news20", 1, 4000, frugal=True),
    "news20x10": lambda b: b.race("news20", 10, 1000),
    "mnistx4": lambda b: b.race("mnist", 4, 2000),
    "gram-4000": lambda b: b.gram("news20", 10, 4000, "float32"),
    "gram-1000": lambda b: b.gram("news20", 10, 1000, "float32"),
    "gram-fsvd": lambda b: b.gram("mnist", 4, 2000, "float32"),
    "gram-rkelm": lambda b: b.gram("mnist", 4, 2000, "float32", "rkelm"),
    "cores": lambda b: b.cores(10),
    "cores-long": lambda b: b.cores(50),
    "convert": Benchmark.convert,
    "compressed": Benchmark.compressed,
    "predict": Benchmark.predict,
    "rows": Benchmark.rows,
    "int8-4000": lambda b: b.gram("news20", 10, 4000, "int8"),
    "int8-8000": lambda b: b.gram("news20", 10, 8000, "int8"),
    "int8-mnist": lambda b: b.int8_against_float32("mnist", 4, 4000),
    "gram-2gb": lambda b: b.gram("news20", 200, 4000, "float32"),
}
_ON_REQUEST = {"gram-2gb"}


def main() -> None:
    parser = make_parser(f"{__doc__}gram-2gb takes minutes, and runs only if named.", PARTS)
    add = parser.add_argument
    add(
        "--patience",
        type=float,
        default=1.5,
        help="stop a peer at this many times the fastest peer's time (%(default)s)",
    )
    add("--keep-peers", action="store_true", help="reuse the peers' saved figures")
    add("--fraction", type=float, default=1.0, help="shrink nodes and repeats, for a smoke test")
    args = parse(parser)
    results = Results("benchmark", args)
    if not args.redraw:
        benchmark = Benchmark(args, results)
        for part in args.only or [part for part in PARTS if part not in _ON_REQUEST]:
            record = results.measure(part, partial(PARTS[part], benchmark))
            for row in benchmark_report.target_rows(part, record):
                print("  => " + " | ".join(row), flush=True)
    results.publish(benchmark_report.sections(results, list(PARTS)))


if __name__ == "__main__":
    main()
