"""A nightly run passes the real model, and catches a broken one."""

import json
import runpy
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pin_release
import pytest
from support import libsvm

from ooc_elm import OptionError
from ooc_elm.cli.main import main
from ooc_elm.nightly import commands, judging, run_nightly
from ooc_elm.nightly.config import Tolerance, read_config
from ooc_elm.nightly.results import read_baseline

ROOT = Path(__file__).parents[2]
CONFIG = """
[tolerance]
seconds = 1e6
memory = 10

[[dataset]]
name = "digits <&>\\u0001"
{source}
rows = 400
test_rows = 200
seeds = 1
methods = ["rkelm"]
flags = ["--hidden", "100", "-C", "100", "--jobs", "1"]
"""
# The real command, with a solver that all but ignores the rows.
BROKEN = """
from ooc_elm.cli.main import main
from ooc_elm.head.solver import Factor
factorise = Factor.factorise
Factor.factorise = lambda self, C, team: factorise(self, C * 1e-8, team)
main()
"""
FIGURES = {
    "metric": "rmse",
    "score": 1.0,
    "scores": {"rmse": [1.0]},
    "peak_bytes": 100,
    "peak_rss_bytes": 150,
    "budget_bytes": 200,
    "gram_seconds": 10,
    "total_seconds": 40,
    "probe_seconds": 5,
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # the command would set it for good


def status(*words):
    with pytest.raises(SystemExit) as end:
        main(["nightly", "c.toml", *words])
    return end.value.code


def problems(now, before):
    return [*judging.regressions(now, before, Tolerance()), *judging.faults(now)]


def seeded(metric, *scores):
    figures = {"metric": metric, "score": np.mean(scores), "scores": {metric: list(scores)}}
    return FIGURES | figures


@pytest.mark.slow
def test_a_broken_solver_is_caught(monkeypatch):
    Path("c.toml").write_text(CONFIG.format(source='built_in = "digits"'))
    assert status() == 2
    assert status("--record") == 0
    assert status() == 0
    monkeypatch.setattr(commands, "COMMAND", [sys.executable, "-c", BROKEN])
    assert status() == 1
    assert json.loads(Path("nightly.json").read_text())["passed"] is False
    case = ElementTree.parse("nightly.xml").find("testcase")
    assert case.get("classname").startswith("digits <&>")
    assert case.find("failure").get("message").startswith("accuracy is 0.")


def test_a_failed_run_is_an_error_and_is_not_recorded():
    Path("c.toml").write_text(CONFIG.format(source='path = "missing.svm"'))
    assert status("--record") == 1
    assert "missing.svm" in ElementTree.parse("nightly.xml").find("testcase/error").get("message")
    assert not Path("baseline.json").exists()


@pytest.mark.slow
def test_the_example_passes_after_recording(tmp_path):
    for name in ("test_nightly.py", "nightly.toml"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    with open("nightly.toml", "a") as config:
        config.write("seeds = 2\ntolerance = { seconds = 1e6, memory = 10 }\n")
    (case,) = run_nightly("nightly.toml", record=True).cases
    assert len(set(case.figures["scores"]["log_loss"])) == 2
    runpy.run_path("test_nightly.py")["test_the_model_is_as_good_small_and_fast_as_before"]()
    assert {path.suffix for path in tmp_path.iterdir()} == {".py", ".toml", ".json"}


def test_a_useless_model_cannot_hide_behind_its_accuracy():
    """The rows are all alike, so accuracy stays that of the common class while AUC is a half."""
    Path("rows.svm").write_text(libsvm(np.ones((600, 2)), np.arange(600) % 20 // 19) + "bad\n")
    config = CONFIG.format(source='path = "rows.svm"\nstratify = true')
    flags = '["--metric", "auc", "--skip-bad-lines", '
    Path("c.toml").write_text(config.replace("flags = [", "flags = " + flags))
    (case,) = run_nightly("c.toml", record=True).cases
    assert case.problems == ["auc is 0.5, which is no better than a constant's 0.5"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"scores": {"rmse": [0.5]}}, []),
        ({"scores": {"rmse": [1.1]}}, ["rmse"]),
        ({"peak_rss_bytes": 190}, ["peak"]),
        ({"peak_bytes": 140}, []),  # other programs that share our libraries move this figure
        ({"budget_bytes": 90}, ["peak"]),
        ({"gram_seconds": 25}, ["gram"]),
        ({"gram_seconds": 30, "total_seconds": 120, "probe_seconds": 15}, []),
        ({"constant_score": 1.0}, ["rmse"]),
        ({"constant_score": 1.1}, []),
    ],
)
def test_what_counts_as_a_regression(change, expected):
    assert [problem.split()[0] for problem in problems(FIGURES | change, FIGURES)] == expected


@pytest.mark.parametrize("seconds", [0.2, 3, 3000])
def test_a_threefold_slowdown_fails_unless_the_machine_is_as_much_slower(seconds):
    before = FIGURES | {"gram_seconds": 0, "total_seconds": seconds, "probe_seconds": 0.1}
    slower = before | {"total_seconds": 3 * seconds}
    assert [problem.split()[0] for problem in problems(slower, before)] == ["total"]
    assert problems(slower | {"probe_seconds": 0.3}, before) == []


@pytest.mark.parametrize(
    ("before", "now", "fails"),
    [
        (seeded("auc", 0.90, 0.90, 0.90), seeded("auc", 0.87, 0.87, 0.87), True),
        (seeded("auc", 0.88, 0.90, 0.92), seeded("auc", 0.87, 0.87, 0.87), False),
        (seeded("auc", 0.88, 0.90, 0.92), seeded("auc", 0.70, 0.80, 0.95), True),
        (seeded("log_loss", 0.3), seeded("log_loss", 0.4), True),
        (seeded("log_loss", 0.3), seeded("log_loss", 0.2), False),
        (seeded("r2", -0.5), seeded("r2", -0.5), False),
        (seeded("auc", 0.5), seeded("auc", 0.48, 0.51, 0.54) | {"constant_score": 0.5}, True),
        (seeded("rmse", 0.5), seeded("accuracy", 0.5), True),
    ],
)
def test_scores_are_judged_in_their_direction_and_against_their_spread(before, now, fails):
    assert bool(problems(now, before)) == fails


def test_a_table_is_read_by_its_flags_and_judged_by_the_metric_asked_for():
    pytest.importorskip("pyarrow")
    rng = np.random.default_rng(0)
    sizes, towns = rng.random(600), rng.choice(["Ayr", "Ely"], 600)
    prices = sizes + (towns == "Ely") + 0.1 * rng.random(600)
    lines = (f"{s:.3f};{t};{p:.3f};{p:.3f}\n" for s, t, p in zip(sizes, towns, prices, strict=True))
    Path("rows.csv").write_text("size;town;leak;price\n" + "".join(lines))
    config = CONFIG.format(source='path = "rows.csv"\ntarget = "price"')
    flags = 'flags = ["--drop", "leak", "--sep=;", "--metric", "mae", '
    Path("c.toml").write_text(config.replace("flags = [", flags))
    (case,) = run_nightly("c.toml", record=True).cases
    assert (case.problems, case.figures["metric"]) == ([], "mae")
    assert 0.02 < case.figures["score"] < 0.04 < 0.4 < case.figures["constant_score"]


def test_flags_for_reading_go_to_the_sampling():
    flags = ["--drop", "--sep", "-C", "1", "--sep=;", "--multilabel", "--hidden", "5"]
    reading, others = commands.take_flags(flags, commands.READING_FLAGS)
    assert reading == ["--drop", "--sep", "--sep=;", "--multilabel"]
    assert others == ["-C", "1", "--hidden", "5"]
    known = pin_release.flags()
    about_the_run = {"data", "-o", "--output", "--seed", "--tmp-dir", "--mem", "--jobs", "--json"}
    shared = known["sample"].keys() & known["train"].keys()
    assert shared - about_the_run == commands.READING_FLAGS.keys()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rows = 400", 'rows = "400"', r"rows of \[\[dataset\]\] 1 is '400'. Give a whole"),
        ("rows = 400", "", "needs rows"),
        ("seeds = 1", "seeds = 0", "needs seeds"),
        ("seeds = 1", "sedes = 1", "unknown key 'sedes'"),
        ("memory = 10", "memory = -1", "memory of .tolerance. is -1"),
        ('["rkelm"]', '"rkelm"', "Give a list"),
        ("[[dataset]]", "[dataset]", "two pairs of brackets"),
        ('"digits"', '"digit"', "must be one of digits"),
        ("rows = 400", "rows 400", "line 9"),
    ],
)
def test_a_bad_config_is_explained(old, new, message):
    Path("c.toml").write_text(CONFIG.format(source='built_in = "digits"').replace(old, new))
    with pytest.raises(OptionError, match=f"^c.toml: .*{message}"):
        run_nightly("c.toml", record=True)


@pytest.mark.parametrize("cases", [[], {"a": {}}, {"a": FIGURES | {"probe_seconds": 0}}])
def test_a_damaged_baseline_is_refused(cases):
    Path("b.json").write_text(json.dumps({"cases": cases}))
    with pytest.raises(OptionError, match="not a baseline"):
        read_baseline(Path("b.json"))


def test_the_shipped_baseline_covers_the_shipped_config():
    baseline = read_baseline(ROOT / "tools/nightly/baseline.json")
    datasets = read_config(ROOT / "tools/nightly/config.toml")
    assert {f"{d.name}/{method}" for d in datasets for method in d.methods} == {*baseline}
