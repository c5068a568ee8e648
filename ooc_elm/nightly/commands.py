"""The `ooc-elm` commands of a nightly run. Each has a process of its own, to be measured."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import ooc_elm
from ooc_elm.data.reading import ReadingOptions
from ooc_elm.nightly.config import DataSetConfig
from ooc_elm.nightly.measuring import Measured, run_measured
from ooc_elm.options import flag_of

COMMAND = [sys.executable, "-m", "ooc_elm"]
# The flags that say how to read a file, and how many values each takes. Only `sample` reads it.
READING_FLAGS = {"--labels": 1} | {
    flag_of(option.name): int(option.default is not False) for option in fields(ReadingOptions)
}


class CommandError(Exception):
    """A command failed or timed out. That fails its case, and the run goes on."""


@dataclass(frozen=True)
class Samples:
    """Stores of training and test rows, which share no row."""

    train: Path
    test: Path


def take_flags(flags: Sequence[str], wanted: dict[str, int]) -> tuple[list[str], list[str]]:
    """The wanted flags with their values, and the other words."""
    taken: list[str] = []
    others: list[str] = []
    n_values_due = 0
    for word in flags:
        if n_values_due or word.partition("=")[0] in wanted:
            taken.append(word)
            n_values_due = n_values_due - 1 if n_values_due else wanted.get(word, 0)
        else:
            others.append(word)
    return taken, others


def draw_samples(dataset: DataSetConfig, folder: Path, mem: str | int | None) -> Samples:
    data = dataset.path or _write_built_in(str(dataset.built_in), folder / "all.h5")
    both, samples = folder / "both.h5", Samples(folder / "train.h5", folder / "test.h5")
    reading, _ = take_flags(dataset.flags, READING_FLAGS)
    reading += [f"--labels={dataset.labels}"] * bool(dataset.labels)
    draw = ["--seed", dataset.seed, "--tmp-dir", folder, *["--stratify"] * dataset.stratify]
    draw += ["--mem", mem] * (mem is not None)
    _run("sample", data, "--rows", dataset.rows + dataset.test_rows, "-o", both, *draw, *reading)
    _run("sample", both, "--rows", dataset.rows, "-o", samples.train, "--rest", samples.test, *draw)
    return samples


def _write_built_in(name: str, path: Path) -> Path:
    try:
        from ooc_elm.nightly.built_in import BUILT_IN
    except ImportError as error:
        raise CommandError(f"built_in needs ooc-elm's extra [sklearn] ({error})") from error
    ooc_elm.write_dataset([BUILT_IN[name]()], path).close()
    return path


def train(
    dataset: DataSetConfig, method: str, samples: Samples, repeat: int
) -> tuple[dict[str, Any], Measured]:
    """The JSON summary and the measurements. Each `repeat` has the next seed."""
    _, flags = take_flags(dataset.flags, READING_FLAGS)
    seed_words, flags = take_flags(flags, {"--seed": 1})
    first_seed = seed_words[-1].removeprefix("--seed=") if seed_words else "0"
    # `train` itself explains a seed that is not a number.
    seed = int(first_seed) + repeat if first_seed.isdecimal() else first_seed
    files = [samples.train, "--test", samples.test, "-o", samples.train.with_name("model.h5")]
    words = [*files, "--method", method, "--seed", seed, "--json", *flags]
    run = _run("train", *words, memory=True, timeout=dataset.timeout)
    summary = json.loads(run.stdout)
    if not summary.get("test"):
        raise CommandError("`train` scored no test rows. Take --dry-run out of the flags")
    return summary, run


def _run(*words: Any, memory: bool = False, timeout: float | None = None) -> Measured:
    run = run_measured([*COMMAND, *words], memory=memory, timeout=timeout)
    if run.stopped:
        raise CommandError(f"`{words[0]}` timed out after {timeout} s")
    if run.returncode:
        cause = run.stderr[-2000:].strip()
        raise CommandError(f"`{words[0]}` ended with status {run.returncode}: {cause}")
    return run
