#!/usr/bin/env python3
"""Draw commands, inputs and budgets, and check every real peak against its budget.

    python tools/budget_cases.py --cases 300

A case passes if the command fits its budget, or is refused within it with a message. A refusal
that advises a budget is run again with that one, where the plan has the least room to spare.
`--first N --cases 1 --keep FOLDER` runs one case again and keeps its files. Linux only.
"""

from __future__ import annotations

import argparse
import re
import shlex
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from random import Random

from drawn_inputs import (
    DENSE_FORMATS,
    SPARSE_FORMATS,
    TABLE_FORMATS,
    Shape,
    draw_shape,
    log_uniform,
    write_inputs,
)

from ooc_elm.nightly.measuring import run_measured

MIB = 1 << 20
FORMATS = (*SPARSE_FORMATS, *DENSE_FORMATS, *TABLE_FORMATS)
DATA_COMMANDS = ("info", "convert", "export", "sample")
CHANGING_COMMANDS = ("update", "forget", "merge")
READING_COMMANDS = ("predict", "evaluate", "importance", "report", "info-model")
MODEL_COMMANDS = (*CHANGING_COMMANDS, "grow", *READING_COMMANDS)
COMMANDS = (*DATA_COMMANDS, *MODEL_COMMANDS, "predict", "train", "train", "train", "train")
# Each refusal names the need of the step that it has reached: reading, loading or training.
_MOST_REFUSALS = 5
# The interpreter and its libraries take nearly the least before any budget is looked at.
_LEAST_BUDGET_MIB, _LARGEST_BUDGET_MIB = 68, 1200
_TIMEOUT_SECONDS = 900
_CPU_SECONDS = 60  # The cases are small, so a command that takes longer is at fault too.

# The kernel keeps a process's highest resident size, so even the shortest spike is seen.
_COMMAND = f"""
import atexit, pathlib, resource
resource.setrlimit(resource.RLIMIT_CPU, ({_CPU_SECONDS}, {_CPU_SECONDS}))
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: pathlib.Path("status").write_text(status.read_text()))
from ooc_elm.cli.main import main
main()
"""


@dataclass(frozen=True)
class Case:
    seed: int
    command: str
    shape: Shape
    training: list[str]
    flags: list[str]
    budget_mib: int
    refits: bool

    def __str__(self) -> str:
        traits = [flag for flag in ("--cells", "--direct", "--time") if flag in self.training]
        traits = [] if self.command in DATA_COMMANDS else traits + ["--refit"] * self.refits
        return " ".join([str(self.seed), self.command, self.shape.format, *traits])


@dataclass(frozen=True)
class Run:
    arguments: list[str]
    budget_mib: int
    peak_bytes: int
    status: int
    errors: str

    @property
    def advised_mib(self) -> int | None:
        advice = re.search(r"Raise --mem to (\d+)M", self.errors)
        return int(advice[1]) if self.status and advice else None

    @property
    def fault(self) -> str | None:
        if "Traceback" in self.errors:
            return "a traceback"
        if self.status and not (self.status == 1 and re.search("^error: ", self.errors, re.M)):
            return f"exit status {self.status}"
        if self.advised_mib and self.advised_mib <= self.budget_mib:
            return "advice that raises nothing"
        return "a peak over the budget" if self.peak_bytes > self.budget_mib * MIB else None

    def __str__(self) -> str:
        outcome = "refused" if self.status else "ran"
        return f"{outcome} at {self.peak_bytes / MIB:.0f} of {self.budget_mib} MiB"


def draw_case(seed: int, n_items: int, formats: tuple[str, ...] = FORMATS) -> Case:
    rng = Random(seed)
    command = rng.choice(COMMANDS)
    max_classes = 60_000 if command in DATA_COMMANDS else 2000
    shape = draw_shape(rng, n_items, formats, max_classes)
    flags = ["--jobs", str(rng.choice([1, 1, 2, 4]))]
    if command == "sample":
        flags += ["--rows", str(shape.n_rows // 2), *rng.choice([[], ["--rest", "rest.h5"]])]
        flags += ["--stratify"] * (shape.n_classes > 0 and shape.row_labels == 1)
    elif command == "predict":
        extras = [["--scores"], ["--proba"]] if shape.n_classes else [["--interval", "0.9"]]
        flags += rng.choice([[], *extras])
    elif command == "importance":
        flags += ["--repeats", "2", "--max-columns", "2", *rng.choice([[], ["--all-rows"]])]
    elif command not in ("export", "report"):
        flags += rng.choice([[], ["--json"]])
    training = _draw_training(rng, shape, n_items, command)
    least = _LEAST_BUDGET_MIB + 12 * (command not in DATA_COMMANDS)
    budget = rng.choice([least, least + rng.randrange(20), log_uniform(rng, least, 300)])
    refits = command in CHANGING_COMMANDS and rng.random() < 0.5
    return Case(seed, command, shape, training, flags, budget, refits)


def _draw_training(rng: Random, shape: Shape, n_items: int, command: str) -> list[str]:
    """Options whose work stays in proportion to `n_items`."""
    n_rows = shape.n_rows * shape.n_files
    most_nodes = min(1500, shape.n_rows, (2000 * n_items / n_rows) ** 0.5)
    hidden = str(log_uniform(rng, 2, most_nodes))
    if command == "train" and rng.random() < 0.2:
        return ["--max-hidden", hidden, *rng.choice([[], ["--time", "5s"]])]
    method = rng.choice(["rkelm", "rkelm", "fsvd", "elm"])
    precision = rng.choice(["float32", "float64", "int8"])
    options = ["--method", method, "--hidden", hidden, "--precision", precision, "-C", "1"]
    options += ["--gamma", "1"] * (method == "rkelm")
    options += ["--scale", rng.choice(["unit", "maxabs"])]
    if command in ("train", *CHANGING_COMMANDS) and rng.random() < 0.2:
        options += ["--direct", "--direct-passes", "4"]
    if rng.random() < 0.4:
        options += _draw_cells(rng, n_rows, most_nodes)
    return options


def _draw_cells(rng: Random, n_rows: int, most_nodes: float) -> list[str]:
    n_cells = log_uniform(rng, 1, min(600, n_rows / 4))
    n_nodes = log_uniform(rng, 2, min(most_nodes, 2000 / n_cells ** (1 / 3)))
    options = ["--cells", str(n_cells), "--cell-nodes", str(n_nodes)]
    options += ["--map", rng.choice(["none", "scale", "full"]), "--map-steps", "4"]
    if rng.random() < 0.6:  # The others are searched for.
        options += ["--cell-kernel", "laplace", "--cell-width", "2", "--cell-c", "10"]
    return options


def run_case(case: Case, folder: Path) -> list[Run]:
    """Run the command at the drawn budget, then at each budget that a refusal advises."""
    data, reading = write_inputs(case.shape, folder, case.seed)
    runs = []
    if case.command in MODEL_COMMANDS:
        learned = data * 2 if case.command == "forget" else data
        training = ["train", *learned, *reading, *case.training, "--jobs", "1", "-o", "model.h5"]
        training += ["--test", data[0]] * (case.command == "info-model" and not reading)
        runs.append(measure(training, _LARGEST_BUDGET_MIB, folder))
        if runs[0].status:
            return runs
    arguments, budget = [*_arguments(case, data, reading), *case.flags], case.budget_mib
    for _ in range(_MOST_REFUSALS):
        runs.append(measure(arguments, budget, folder))
        budget = runs[-1].advised_mib or 0
        if runs[-1].fault or not 0 < budget <= _LARGEST_BUDGET_MIB:
            break
    return runs


def _arguments(case: Case, data: list[str], reading: list[str]) -> list[str]:
    command, output = case.command, ["-o", "output.h5"]
    one, every = [data[0], *reading], [*data, *reading]
    if command == "train":
        test = ["--test", data[0]] * (case.seed % 3 == 0 and not reading)
        return ["train", *every, *case.training, *test, *output]
    if command == "grow":
        hidden = int(case.training[case.training.index("--hidden") + 1])
        return ["grow", "model.h5", *every, "--hidden", str(hidden + hidden // 2), *output]
    n_merged = 1 + case.seed % (2 if case.refits else 8)
    if case.refits:
        n_copies = {"update": 2, "forget": 1, "merge": n_merged}[command]
        output += [word for name in data * n_copies for word in ("--refit", name)]
        output += ["--refit-labels", reading[1]] if reading else []
    return {
        "info": ["info", *one],
        "info-model": ["info", "model.h5"],
        "convert": ["convert", *(one if "--labels" in reading else every), *output],
        "export": ["export", *one, "-o", "output.svm"],
        "sample": ["sample", *one, *output],
        "predict": ["predict", "model.h5", *every, *output * (case.seed % 2)],
        "evaluate": ["evaluate", "model.h5", *every],
        "importance": ["importance", "model.h5", *every],
        "report": ["report", "model.h5", *every],
        "update": ["update", "model.h5", *every, *output],
        "forget": ["forget", "model.h5", *every, *output],
        "merge": ["merge", *["model.h5"] * n_merged, *output],
    }[command]


def measure(arguments: list[str], budget_mib: int, folder: Path) -> Run:
    """The peak is the command's own highest resident size, or its tree's summed PSS if more."""
    command = [sys.executable, "-c", _COMMAND, *arguments, "--mem", f"{budget_mib}M"]
    status = folder / "status"
    status.write_text("")
    done = run_measured(command, timeout=_TIMEOUT_SECONDS, cwd=folder)
    highest = re.search(r"VmHWM:\s*(\d+)", status.read_text())
    peak = max(done.peak_bytes, 1024 * int(highest[1]) if highest else 0)
    return Run(arguments, budget_mib, peak, done.returncode, done.stderr)


def describe_fault(case: Case, run: Run) -> str:
    words = re.sub(r"( --refit)? \d+-\S+", "", shlex.join(run.arguments))
    return (
        f"case {case.seed} has {run.fault}: {run}\n  {case.shape}\n"
        f"  ooc-elm {words}\n{run.errors[-1500:]}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", type=int, default=300, help="how many to run (300)")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first (0)")
    parser.add_argument("--items", type=int, default=4_000_000, help="values a case (4,000,000)")
    parser.add_argument("--formats", nargs="+", default=FORMATS, choices=sorted(set(FORMATS)))
    parser.add_argument("--commands", nargs="+", default=COMMANDS, choices=sorted(set(COMMANDS)))
    parser.add_argument("--cells", action="store_true", help="only models that have cells")
    parser.add_argument("--keep", type=Path, help="a new folder for the files of all cases")
    options = parser.parse_args()
    outcomes: Counter[str] = Counter()
    seed = options.first
    while outcomes.total() < options.cases:
        case, seed = draw_case(seed, options.items, tuple(options.formats)), seed + 1
        if case.command not in options.commands or (options.cells and "--cells" not in str(case)):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)) / str(case.seed)
            folder.mkdir(parents=True)
            runs = run_case(case, folder.absolute())
        faulty = [run for run in runs if run.fault]
        outcomes["faulty" if faulty else "refused" if runs[-1].status else "ran"] += 1
        reason = (
            f": {runs[-1].errors.splitlines()[-1][:150]}"
            if runs[-1].errors and runs[-1].status
            else ""
        )
        print(case, ", ".join(map(str, runs)) + reason)
        print(*(describe_fault(case, run) + "\n" for run in faulty), sep="", end="", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    return int(outcomes["faulty"] > 0)


if __name__ == "__main__":
    sys.exit(main())
