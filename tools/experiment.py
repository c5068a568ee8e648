"""What the measuring tools share: options, data sets, our command, saved results and tables."""

from __future__ import annotations

import argparse
import json
import lzma
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ooc_elm.nightly.measuring import Measured, hardware, run_measured
from ooc_elm.runtime.machine import usable_cores

OOC_ELM = (sys.executable, "-m", "ooc_elm")
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#777777")
Record = dict[str, Any]


class CommandError(Exception):
    """A measured command failed."""


def make_parser(description: str, parts: Iterable[str], data: bool = True) -> Any:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, parts = parser.add_argument, list(parts)
    if data:
        add(
            "--data",
            type=Path,
            default=os.environ.get("OOC_ELM_DATA"),
            help="the folder of NAME.train.svm[.xz] and NAME.test.svm[.xz] (default: OOC_ELM_DATA)",
        )
    add("--work", type=Path, default="build/work", help="for stores and models (%(default)s)")
    add("--out", type=Path, help="for the JSON, Markdown and charts (default: --work)")
    add("--only", nargs="+", choices=parts, metavar="PART", help=f"of: {', '.join(parts)}")
    add("--resume", action="store_true", help="skip what the JSON already holds")
    add("--redraw", action="store_true", help="measure nothing; write the report from the JSON")
    add("--cores", type=int, default=usable_cores(), help="for every tool (%(default)s)")
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    args = parser.parse_args()
    if "data" in args and not args.redraw and not (args.data and args.data.is_dir()):
        parser.error("give the folder of the data sets by --data or OOC_ELM_DATA")
    args.out = args.out or args.work
    for folder in (args.work, args.out):
        folder.mkdir(parents=True, exist_ok=True)
    return args


class Results:
    """Records by key, printed and saved to OUT/NAME.json as soon as each is measured."""

    def __init__(self, name: str, args: argparse.Namespace) -> None:
        self.path, self._resume = args.out / f"{name}.json", args.resume
        self._records = json.loads(self.path.read_text()) if self.path.exists() else {}
        self._fresh: set[str] = set()
        self._failed: list[str] = []

    def get(self, key: str) -> Record:
        """The record, or an empty one."""
        return self._records.get(key, {})

    def under(self, prefix: str) -> dict[str, Record]:
        """The records whose keys start with `prefix`, by the rest of their keys."""
        items = self._records.items()
        return {key.removeprefix(prefix): value for key, value in items if key.startswith(prefix)}

    def measure(self, key: str, call: Callable[[], Record], *, reuse: bool = False) -> Record:
        """Record `call()`, once a run. A failure is reported and gives an empty record."""
        if key in self._fresh or ((reuse or self._resume) and key in self._records):
            return self.get(key)
        self._fresh.add(key)
        try:
            self._records[key] = call()
            print(f"{key}: {_brief(self._records[key])}", flush=True)
        except CommandError as error:
            print(f"{key}: FAILED: {error}", file=sys.stderr, flush=True)
            self._records.pop(key, None)
            self._failed.append(key)
        self._records["hardware"] = {"description": hardware()}
        unfinished = self.path.with_suffix(".tmp")
        unfinished.write_text(json.dumps(self._records, indent=1) + "\n")
        unfinished.replace(self.path)
        return self.get(key)

    def publish(self, sections: Iterable[str]) -> None:
        """Print the report and write it beside the JSON. Exits if a measurement failed."""
        machine = self.get("hardware").get("description")
        text = "\n\n".join([*filter(None, sections), f"Measured on {machine}."]) + "\n"
        self.path.with_suffix(".md").write_text(text)
        print("\n" + text, end="")
        if self._failed:
            sys.exit(f"Failed: {', '.join(self._failed)}")


def _brief(value: Any, name: str = "") -> str:
    if isinstance(value, dict):
        return ", ".join(f"{k} {_brief(v, k)}" for k, v in value.items() if v is not None)
    if isinstance(value, list):
        return "[" + " ".join(map(_brief, value)) + "]"
    if name.endswith("_bytes"):
        return f"{mebibytes(value)} MiB"
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def checked(run: Measured) -> Measured:
    if run.returncode and not run.stopped:
        raise CommandError(f"status {run.returncode}\n{run.stderr[-800:]}")
    return run


def run_ours(*words: Any, memory: bool = False, **options: Any) -> Measured:
    return checked(run_measured([*OOC_ELM, *words], memory=memory, **options))


def score_of(evaluation: Record) -> Record:
    metric = next(name for name in ("accuracy", "rmse", "micro_f1") if name in evaluation)
    return {"metric": metric, "score": evaluation[metric]}


def train_record(store: Path, model: Path, flags: Sequence[Any], memory: bool = False) -> Record:
    """Run `ooc-elm train`, and keep the figures that the tools report."""
    run = run_ours("train", store, "-o", model, "--json", *flags, memory=memory)
    report = json.loads(run.stdout)
    test = report.get("test")
    return {
        **(score_of(test) | {"ece": test.get("ece")} if test else {}),
        "seconds": run.seconds,
        "peak_bytes": run.peak_bytes or None,
        **{name: report.get(name) for name in ("n_rows", "n_hidden", "method", "precision", "C")},
        **{name: report["settings"].get(name) for name in ("direct", "scale")},
        "kernel": report.get("gram_kernel"),
        "phases": report["seconds"],
        "flags": report["flags"],
    }


def flags_without(flags: str, *names: str) -> list[str]:
    """The flags that `train` printed, less the named ones and their values."""
    words = shlex.split(flags)
    for name in names:
        if name in words:
            del words[words.index(name) : words.index(name) + 2]
    return words


@dataclass(frozen=True)
class DataFolder:
    """Data sets as text, stores and matrices. What is derived is kept in `work`."""

    folder: Path
    work: Path

    def names(self) -> list[str]:
        return sorted({path.name.split(".train.")[0] for path in self.folder.glob("*.train.svm*")})

    def text(self, name: str, part: str) -> Path:
        plain = self.folder / f"{name}.{part}.svm"
        packed = plain.with_suffix(".svm.xz")
        if plain.exists():
            return plain
        if not packed.exists():
            raise CommandError(f"there is neither {plain} nor {packed.name}")

        def unpack(path: Path) -> None:
            with lzma.open(packed) as source, path.open("wb") as target:
                shutil.copyfileobj(source, target)

        return self.cached(plain.name, unpack)

    def count_rows(self, name: str, part: str) -> int:
        with self.text(name, part).open("rb") as lines:
            return sum(1 for _ in lines)

    def store(self, name: str, part: str, repeats: int = 1) -> Path:
        convert = partial(run_ours, "convert", *[self.text(name, part)] * repeats, "-o")
        return self.cached(f"{name}.{part}.x{repeats}.h5", convert)

    def matrices(self, name: str) -> tuple[Any, np.ndarray, Any, np.ndarray]:
        """X, y, X_test, y_test in float32, read by scikit-learn; dense from 10% non-zeros."""
        import joblib
        from sklearn.datasets import load_svmlight_files

        def read(path: Path) -> None:
            files = [str(self.text(name, part)) for part in ("train", "test")]
            X, y, X_test, y_test = load_svmlight_files(files, dtype=np.float32)
            for rows in (X, X_test):  # LIBLINEAR takes only 32-bit indices.
                rows.indices, rows.indptr = rows.indices.astype("i4"), rows.indptr.astype("i4")
            if X.nnz >= 0.1 * X.shape[0] * X.shape[1]:
                X, X_test = X.toarray(), X_test.toarray()
            joblib.dump((X, y, X_test, y_test), path)

        return joblib.load(self.cached(f"{name}.joblib", read))

    def cached(self, file_name: str, write: Callable[[Path], Any]) -> Path:
        """A file in `work`, written on first use."""
        path = self.work / file_name
        if not path.exists():
            unfinished = path.with_name(f"unfinished-{file_name}")
            write(unfinished)
            unfinished.replace(path)
        return path


def score_predictions(predicted: np.ndarray, truth: np.ndarray, regression: bool) -> float:
    if regression:
        return float(np.sqrt(np.mean((predicted - truth) ** 2)))
    return float(np.mean(predicted == truth))


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]], note: str = "") -> str:
    """A Markdown section; nothing if there are no rows."""
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    if len(lines) == 1:
        return ""
    lines.insert(1, "|---" * len(header) + "|")
    return "\n\n".join(filter(None, [f"## {title}", "\n".join(lines), note]))


def mebibytes(n_bytes: float | None) -> str:
    return f"{n_bytes / 2**20:,.0f}" if n_bytes else ""


def shown(score: float | None, metric: str = "accuracy") -> str:
    """A share in percent, or an RMSE to about four digits."""
    if score is None:
        return ""
    if metric != "rmse":
        return f"{100 * score:.2f}"
    return f"{score:,.0f}" if score >= 1000 else f"{score:.4g}"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def panels(count: int, height: float = 3.0) -> tuple[Any, list[Any]]:
    """A figure with a row of axes, in the style of all our charts."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(max(6.0, 3.7 * count), height), dpi=100, layout="constrained")
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=9)
    return figure, axes
