"""The nightly tool passes the real model, and catches a broken one."""

import importlib
import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

CONFIG = """
[tolerance]
seconds = 1e6

[[dataset]]
name = "digits <&>\\u0001"
{source}
rows = 400
test_rows = 200
methods = ["rkelm"]
flags = ["--hidden", "100", "-C", "100", "--jobs", "1"]
"""
# The real command, with a solver that all but ignores the rows.
BROKEN = """
from ooc_elm.cli.main import main
from ooc_elm.ridge.solver import Factor
factorise = Factor.factorise
Factor.factorise = lambda self, C, team: factorise(self, C * 1e-8, team)
main()
"""
FIGURES = {
    "metric": "rmse",
    "score": 1.0,
    "peak_bytes": 100,
    "budget_bytes": 200,
    "gram_seconds": 10,
    "total_seconds": 40,
    "syrk_seconds": 5,
}


@pytest.fixture
def nightly(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "tools")
    monkeypatch.chdir(tmp_path)
    return importlib.import_module("nightly")


def test_a_broken_solver_is_caught(nightly, monkeypatch):
    Path("c.toml").write_text(CONFIG.format(source='built_in = "digits"'))
    assert nightly.main(["c.toml"]) == 2
    assert nightly.main(["c.toml", "--record"]) == 0
    assert nightly.main(["c.toml"]) == 0
    monkeypatch.setattr(nightly, "COMMAND", [sys.executable, "-c", BROKEN])
    assert nightly.main(["c.toml"]) == 1
    assert json.loads(Path("nightly.json").read_text())["passed"] is False
    case = ElementTree.parse("nightly.xml").find("testcase")
    assert case.get("classname").startswith("digits <&>")
    assert case.find("failure").get("message").startswith("accuracy is 0.")


def test_a_failed_run_is_an_error_and_is_not_recorded(nightly):
    Path("c.toml").write_text(CONFIG.format(source='path = "missing.svm"'))
    assert nightly.main(["c.toml", "--record"]) == 1
    assert "missing.svm" in ElementTree.parse("nightly.xml").find("testcase/error").get("message")
    assert not Path("baseline.json").exists()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"score": 0.5}, []),
        ({"score": 1.1}, ["rmse"]),
        ({"peak_bytes": 130}, ["peak"]),
        ({"budget_bytes": 90}, ["peak"]),
        ({"gram_seconds": 25}, ["gram"]),
        ({"gram_seconds": 30, "total_seconds": 120, "syrk_seconds": 15}, []),
    ],
)
def test_what_counts_as_a_regression(nightly, change, expected):
    found = nightly.regressions(FIGURES | change, FIGURES, nightly.Tolerance())
    assert [problem.split()[0] for problem in found] == expected


def test_the_shipped_baseline_covers_the_shipped_config(nightly):
    baseline = json.loads(nightly.DEFAULT_CONFIG.with_name("baseline.json").read_text())
    datasets = nightly.read_config(nightly.DEFAULT_CONFIG)
    assert {f"{d.name}/{method}" for d in datasets for method in d.methods} == {*baseline["cases"]}
