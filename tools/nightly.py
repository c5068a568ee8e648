"""Train on sampled data, and compare score, memory and time with a stored baseline.

Exits with 1 on a regression, and with 2 if the run cannot start. See docs/nightly.md.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from measuring import hardware, run_measured, syrk_seconds_per_row

import ooc_elm
from ooc_elm.cli.printing import printable
from ooc_elm.runtime.atomic import atomic_output, check_output
from ooc_elm.training.options import METRICS

try:
    import tomllib
except ImportError:  # Python 3.10
    import tomli as tomllib  # type: ignore[no-redef]

COMMAND = [sys.executable, "-m", "ooc_elm"]
DEFAULT_CONFIG = Path(__file__).with_name("nightly") / "config.toml"


@dataclass(frozen=True)
class Tolerance:
    """How much worse than the baseline a run may be, as shares of the baseline's figures."""

    score: float = 0.01
    memory: float = 0.25
    time: float = 1.0
    # Added to the allowed time, since short runs are mostly noise.
    seconds: float = 1.0


@dataclass(frozen=True)
class DataSet:
    """One [[dataset]] table of the config. `flags` go to `ooc-elm train`."""

    name: str
    methods: list[str]
    rows: int
    test_rows: int
    path: str | None = None
    built_in: str | None = None
    labels: str | None = None
    stratify: bool = False
    seed: int = 0
    flags: list[str] = field(default_factory=list)
    timeout: float = 3600
    tolerance: Tolerance = Tolerance()


@dataclass
class Case:
    """One method on one data set. It has no figures if it could not be trained."""

    dataset: str
    method: str
    figures: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    @property
    def key(self) -> str:
        return f"{self.dataset}/{self.method}"


def read_config(path: Path) -> list[DataSet]:
    config = tomllib.loads(path.read_text(encoding="utf-8"))
    if unknown := config.keys() - {"tolerance", "dataset"}:
        raise ValueError(f"unknown key {min(unknown)!r}. Use [tolerance] and [[dataset]]")
    datasets = []
    for table in config.get("dataset", []):
        tolerance = Tolerance(**config.get("tolerance", {}) | table.get("tolerance", {}))
        dataset = DataSet(**table | {"tolerance": tolerance})
        if (dataset.path is None) == (dataset.built_in is None):
            raise ValueError(f"{dataset.name} needs either path or built_in")
        if not (dataset.methods and all(type(x) is list for x in (dataset.methods, dataset.flags))):
            raise ValueError(f"{dataset.name} needs lists for methods and flags, and a method")
        files = {"path": dataset.path and str(path.parent / dataset.path)}
        # A file of labels lies beside the config too; the name of a column stays as it is.
        if dataset.labels and (path.parent / dataset.labels.split(":")[0]).exists():
            files["labels"] = str(path.parent / dataset.labels)
        datasets.append(replace(dataset, **files))  # type: ignore[arg-type]
    if not datasets or len({dataset.name for dataset in datasets}) < len(datasets):
        raise ValueError("give at least one [[dataset]], and each a name of its own")
    return datasets


def split_sample(dataset: DataSet, folder: Path) -> None:
    """Write train.h5 and test.h5, which share no row."""
    data: Any = dataset.path
    if dataset.built_in:
        from nightly_data import BUILT_IN  # only these need scikit-learn

        if dataset.built_in not in BUILT_IN:
            raise ooc_elm.OptionError(f"built_in must be one of {', '.join(BUILT_IN)}.")
        data = folder / "all.h5"
        ooc_elm.write_dataset([BUILT_IN[dataset.built_in]()], data).close()
    draw: dict[str, Any] = {"seed": dataset.seed, "stratify": dataset.stratify, "tmp_dir": folder}
    n_rows, both = dataset.rows + dataset.test_rows, folder / "both.h5"
    with ooc_elm.sample(data, both, rows=n_rows, labels=dataset.labels, **draw) as rows:
        rest = folder / "test.h5"
        ooc_elm.sample(rows, folder / "train.h5", rows=dataset.rows, rest=rest, **draw).close()


def measure(dataset: DataSet, method: str, folder: Path) -> Case:
    files = [folder / "train.h5", "--test", folder / "test.h5", "-o", folder / "model.h5"]
    command = [*COMMAND, "train", *files, "--method", method, "--json", *dataset.flags]
    run = run_measured(command, timeout=dataset.timeout)
    if run.returncode:
        cause = (
            f"timed out after {dataset.timeout} s" if run.stopped else run.stderr[-2000:].strip()
        )
        return Case(dataset.name, method, problems=[f"status {run.returncode}: {cause}"])
    result = json.loads(run.stdout)
    metric, cores = METRICS[result["task"]][0], result["processes"] * result["threads"]
    figures = {
        "metric": metric,
        "score": result["test"][metric],
        "peak_bytes": run.peak_bytes,
        "budget_bytes": result["memory"]["budget_bytes"],
        "gram_seconds": result["seconds"]["gram"],
        "total_seconds": result["seconds"]["total"],
        "syrk_seconds": result["n_rows"] * syrk_seconds_per_row(result["n_hidden"], cores),
    }
    return Case(dataset.name, method, figures)


def run_dataset(dataset: DataSet, tmp_dir: Path) -> Iterator[Case]:
    with tempfile.TemporaryDirectory(prefix=".nightly-", dir=tmp_dir) as folder:
        try:
            split_sample(dataset, Path(folder))
        except (ooc_elm.OocElmError, OSError) as error:
            for method in dataset.methods:
                yield Case(dataset.name, method, problems=[f"cannot sample: {error}"])
            return
        for method in dataset.methods:
            yield measure(dataset, method, Path(folder))


def regressions(
    now: dict[str, Any], before: dict[str, Any] | None, tolerance: Tolerance
) -> Iterator[str]:
    if not before or before["metric"] != now["metric"]:
        yield f"the baseline has no {now['metric']} for this case. Run with --record"
        return
    sign = -1 if now["metric"] == "rmse" else 1
    if now["score"] is None or (
        sign * (before["score"] - now["score"]) > tolerance.score * before["score"]
    ):
        yield f"{now['metric']} is {now['score']}, and was {before['score']}"
    peak, old_peak = now["peak_bytes"] / 2**20, before["peak_bytes"] / 2**20
    if peak > (1 + tolerance.memory) * old_peak:
        yield f"peak memory is {peak:,.0f} MiB, and was {old_peak:,.0f} MiB"
    if now["peak_bytes"] > now["budget_bytes"]:
        yield f"peak memory is {peak:,.0f} MiB, which is over the budget"
    for phase in ("gram", "total"):
        ratio, old_ratio = (run[f"{phase}_seconds"] / run["syrk_seconds"] for run in (now, before))
        if ratio > (1 + tolerance.time) * old_ratio + tolerance.seconds / now["syrk_seconds"]:
            yield f"{phase} time is {ratio:.1f} times SYRK's, and was {old_ratio:.1f} times"


def as_junit(cases: list[Case]) -> str:
    failed = [case for case in cases if case.problems]
    n_errors = sum(not case.figures for case in failed)
    counts = {"tests": len(cases), "failures": len(failed) - n_errors, "errors": n_errors}
    suite = ElementTree.Element("testsuite", {k: str(n) for k, n in counts.items()}, name="nightly")
    for case in cases:
        # ElementTree escapes markup, but not control characters, which XML forbids.
        names = {"classname": printable(case.dataset), "name": printable(case.method)}
        seconds = str(case.figures.get("total_seconds", 0))
        element = ElementTree.SubElement(suite, "testcase", names, time=seconds)
        if case.problems:
            message = printable("; ".join(case.problems))
            ElementTree.SubElement(element, "failure" if case.figures else "error", message=message)
        ElementTree.SubElement(element, "system-out").text = json.dumps(case.figures)
    ElementTree.indent(suite)
    return ElementTree.tostring(suite, encoding="unicode")


def write(path: Path, text: str) -> None:
    with atomic_output(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, nargs="?", default=DEFAULT_CONFIG)
    parser.add_argument("--baseline", type=Path, help="default: baseline.json beside the config")
    parser.add_argument("--record", action="store_true", help="store this run as the baseline")
    parser.add_argument("--json", type=Path, default="nightly.json", help="default: %(default)s")
    parser.add_argument("--junit", type=Path, default="nightly.xml", help="default: %(default)s")
    args = parser.parse_args(argv)
    args.baseline = args.baseline or args.config.with_name("baseline.json")
    return args


def main(argv: list[str] | None = None) -> int:
    args = parse_arguments(argv)
    try:
        datasets = read_config(args.config)
        if not (args.record or args.baseline.exists()):
            raise ValueError(f"there is no baseline at {args.baseline}. Run with --record")
        baseline = {} if args.record else json.loads(args.baseline.read_bytes())["cases"]
        for output in [args.json, args.junit] + [args.baseline] * args.record:
            check_output(output, [args.config] + [args.baseline] * (output is not args.baseline))
    except (OSError, ValueError, TypeError, KeyError) as error:
        print(f"Cannot run {args.config}: {error}", file=sys.stderr)
        return 2
    cases = []
    for dataset in datasets:
        # Samples go in the working folder, since the system's temporary one may be RAM.
        for case in run_dataset(dataset, Path.cwd()):
            if case.figures and not args.record:
                case.problems += regressions(
                    case.figures, baseline.get(case.key), dataset.tolerance
                )
            print(printable(f"{case.key}: {'; '.join(case.problems) or 'ok'}"), flush=True)
            cases.append(case)
    passed, about = not any(case.problems for case in cases), {"hardware": hardware()}
    results = {**about, "passed": passed, "cases": [asdict(case) for case in cases]}
    write(args.json, json.dumps(results, indent=2))
    write(args.junit, as_junit(cases))
    if args.record and passed:
        recorded = {**about, "cases": {case.key: case.figures for case in cases}}
        write(args.baseline, json.dumps(recorded, indent=2))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
