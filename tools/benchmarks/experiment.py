"""What the measuring tools share: their options, our command, and the saved results."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ooc_elm
from ooc_elm.nightly.measuring import Measured, hardware, run_measured
from ooc_elm.runtime.atomic import atomic_output
from ooc_elm.runtime.machine import usable_cores
from tools.benchmarks.presenting import mebibytes

OOC_ELM = (sys.executable, "-m", "ooc_elm")
RESULTS = Path(__file__).with_name("results.json")
Record = dict[str, Any]


class CommandError(Exception):
    """A measured command failed."""


def make_parser(description: str, results: Path = RESULTS, data: bool = True) -> Any:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    if data:
        add(
            "--data",
            type=Path,
            default=os.environ.get("OOC_ELM_DATA"),
            help="the folder of the data sets (default: OOC_ELM_DATA)",
        )
    add("--work", type=Path, default="build/work", help="for stores and models (%(default)s)")
    add("--results", type=Path, default=results, help="the JSON file to add to (%(default)s)")
    add("--resume", action="store_true", help="skip what the JSON already holds")
    add("--cores", type=int, default=usable_cores(), help="for every tool (%(default)s)")
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    args = parser.parse_args()
    needs_data = "data" in args and not getattr(args, "redraw", False)
    if needs_data and not (args.data and args.data.is_dir()):
        parser.error("give the folder of the data sets by --data or OOC_ELM_DATA")
    for folder in (args.work, args.results.parent):
        folder.mkdir(parents=True, exist_ok=True)
    return args


class Results:
    """Records by key, each added to a JSON file as soon as it is measured."""

    def __init__(self, path: Path, resume: bool = False) -> None:
        self.path, self._resume = path, resume
        self._records = self._read()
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
            record = call()
        except CommandError as error:
            print(f"{key}: FAILED: {error}", file=sys.stderr, flush=True)
            self._failed.append(key)
            self._save(key, None)  # an earlier figure would pass for this code's
        else:
            print(f"{key}: {_brief(record)}", flush=True)
            self._save(key, record | {"version": ooc_elm.__version__, "hardware": hardware()})
        return self.get(key)

    def finish(self) -> None:
        """Exit with an error if a measurement failed."""
        if self._failed:
            sys.exit(f"Failed: {', '.join(self._failed)}")

    def _read(self) -> dict[str, Record]:
        return json.loads(self.path.read_text()) if self.path.exists() else {}

    def _save(self, key: str, record: Record | None) -> None:
        # Read again, since another tool may have added to the file meanwhile.
        self._records = {k: v for k, v in (self._read() | {key: record}).items() if v is not None}
        lines = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in self._records.items())
        with atomic_output(self.path) as scratch:
            scratch.write_text("{\n" + ",\n".join(lines) + "\n}\n")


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


def score_of(evaluation: Record, metric: str | None = None) -> Record:
    metric = metric or next(name for name in ("accuracy", "rmse", "micro_f1") if name in evaluation)
    return {"metric": metric, "score": evaluation[metric]}


def train_record(
    store: Path,
    model: Path,
    flags: Sequence[Any],
    memory: bool = False,
    limit: float | None = None,
) -> Record:
    """Run `ooc-elm train`, and keep the figures that the tools report."""
    run = run_ours("train", store, "-o", model, "--json", *flags, memory=memory, timeout=limit)
    if run.stopped:
        return {"stopped_after": limit}
    report = json.loads(run.stdout)
    test = report.get("test")
    return {
        **(score_of(test) | {"ece": test.get("ece")} if test else {}),
        "seconds": run.seconds,
        "peak_bytes": run.peak_bytes or None,
        **{name: report.get(name) for name in ("n_rows", "n_hidden", "n_nodes", "precision", "C")},
        "members": report.get("members"),
        "phases": report["seconds"],
        "flags": report["flags"],
    }


def evaluate_record(model: Path, test: Path, metric: str | None = None) -> Record:
    return score_of(json.loads(run_ours("evaluate", model, test, "--json").stdout), metric)


def flags_without(flags: str, *names: str) -> list[str]:
    """The flags that `train` printed, less the named ones and their values."""
    words = shlex.split(flags)
    for name in names:
        if name in words:
            del words[words.index(name) : words.index(name) + 2]
    return words
