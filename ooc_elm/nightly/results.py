"""What a nightly run found, as objects, JSON and JUnit XML; and the baseline's file."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from ooc_elm.errors import OptionError
from ooc_elm.nightly.judging import Figures
from ooc_elm.runtime.atomic import atomic_output
from ooc_elm.runtime.sizes import format_size


@dataclass(frozen=True)
class Case:
    """One method on one data set. It has no figures if it could not be trained."""

    dataset: str
    method: str
    figures: Figures = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    @property
    def key(self) -> str:
        return f"{self.dataset}/{self.method}"

    def __str__(self) -> str:
        return _printable(f"{self.key}: {'; '.join(self.problems) or self._success}")

    @property
    def _success(self) -> str:
        found = self.figures
        costs = f"{format_size(found['peak_bytes'])}, {found['total_seconds']:.3g} s"
        return f"ok ({found['metric']} {found['score']:.4g}, {costs})"


@dataclass(frozen=True)
class NightlyResult:
    """All the cases of a run. As text, it has one line for each."""

    cases: list[Case]
    hardware: str

    @property
    def passed(self) -> bool:
        return not any(case.problems for case in self.cases)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n".join(map(str, self.cases))

    def write_json(self, path: Path) -> None:
        cases = [asdict(case) for case in self.cases]
        results = {"hardware": self.hardware, "passed": self.passed, "cases": cases}
        _write(path, json.dumps(results, indent=2))

    def write_baseline(self, path: Path) -> None:
        cases = {case.key: case.figures for case in self.cases}
        _write(path, json.dumps({"hardware": self.hardware, "cases": cases}, indent=2))

    def write_junit(self, path: Path) -> None:
        failed = [case for case in self.cases if case.problems]
        n_errors = sum(not case.figures for case in failed)
        counts = {"tests": len(self.cases), "failures": len(failed) - n_errors, "errors": n_errors}
        totals = {name: str(count) for name, count in counts.items()}
        suite = ElementTree.Element("testsuite", totals, name="nightly")
        for case in self.cases:
            names = {"classname": _printable(case.dataset), "name": _printable(case.method)}
            seconds = str(case.figures.get("total_seconds", 0))
            element = ElementTree.SubElement(suite, "testcase", names, time=seconds)
            if case.problems:
                kind = "failure" if case.figures else "error"
                ElementTree.SubElement(element, kind, message=_printable("; ".join(case.problems)))
            ElementTree.SubElement(element, "system-out").text = json.dumps(case.figures)
        ElementTree.indent(suite)
        _write(path, ElementTree.tostring(suite, encoding="unicode"))


def read_baseline(path: Path) -> dict[str, Figures]:
    if not path.exists():
        raise OptionError(f"There is no baseline at {path}. Run with --record.")
    try:
        cases = json.loads(path.read_bytes())["cases"]
        for key, figures in cases.items():
            if not _is_whole(figures):
                raise ValueError(f"the figures of {key} are damaged")
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise OptionError(
            f"{path} is not a baseline of this release. Run with --record."
        ) from error
    return dict(cases)


def _is_whole(figures: Figures) -> bool:
    names = ("score", "peak_rss_bytes", "gram_seconds", "total_seconds", "probe_seconds")
    scores = [score for scores in figures["scores"].values() for score in scores]
    numbers = [*(figures[name] for name in names), *(s for s in scores if s is not None)]
    return all(type(number) in (int, float) for number in numbers) and figures["probe_seconds"] > 0


def _printable(text: str) -> str:
    """Escape control characters, which XML forbids and a terminal obeys."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _write(path: Path, text: str) -> None:
    with atomic_output(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")
