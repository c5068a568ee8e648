"""The measuring tools run from end to end, on tiny generated data."""

import json
import lzma
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

TOOLS = Path(__file__).parents[1] / "tools"


def run(tool, *words):
    done = subprocess.run(
        [sys.executable, TOOLS / f"{tool}.py", *map(str, words)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def generate(rows, seed=0):
    return run("generate", "large", "--rows", rows, "--features=60", "--values=10", "--seed", seed)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    pytest.importorskip("sklearn")
    folder = tmp_path_factory.mktemp("data")
    lines = generate(400).splitlines(keepends=True)
    (folder / "news20.train.svm").write_text("".join(lines[:300]))
    (folder / "news20.test.svm.xz").write_bytes(lzma.compress("".join(lines[300:]).encode()))
    return folder


def test_generated_rows_are_distinct_sorted_and_long_tailed():
    lines = run("generate", "kdd2010", "--rows", 3000).splitlines()
    assert len(set(lines)) == 3000
    indices = np.array([[int(pair.split(":")[0]) for pair in line.split()[1:]] for line in lines])
    assert (np.diff(indices) > 0).all()
    assert np.median(indices) < 100_000 and 29_000_000 < indices.max() <= 30_000_000


def test_benchmark_reports_a_target_and_redraws_it(data, tmp_path):
    words = ["--data", data, "--work", tmp_path, "--fraction", 0.02, "--only", "gram-1000"]
    run("benchmark", *words)
    report = (tmp_path / "benchmark.md").read_text()
    assert "| at most 2.2x |" in report
    assert run("benchmark", "--work", tmp_path, "--redraw").strip() == report.strip()


def test_scale_trains_on_a_piped_store_and_deletes_it(tmp_path):
    run("scale", "--work", tmp_path, "--only", "kdd2010", "--fraction", 5e-5, "--hidden", 20)
    record = json.loads((tmp_path / "scale.json").read_text())["train/kdd2010/1G"]
    assert record["n_rows"] == 950 and 0 < record["peak_bytes"] < 2**30
    assert sorted(path.name for path in tmp_path.iterdir()) == ["scale.json", "scale.md"]


def test_accuracy_scores_us_and_a_peer(data, tmp_path):
    words = ["--only", "auto", "peers", "--seeds", 0, "--flags=--max-hidden 40", "--cores", 1]
    assert "Mean difference" in run("accuracy", "--data", data, "--work", tmp_path, *words)
    records = json.loads((tmp_path / "accuracy.json").read_text())
    assert records["auto/news20/0"]["score"] > records["peer/news20/linear"]["score"]


def test_papers_finds_the_svd_best_at_reconstruction_and_online_equal_to_batch(data, tmp_path):
    pytest.importorskip("matplotlib")
    words = ["--only", "compare", "reconstruction", "online", "--hidden", 10, "--trials", 2]
    words += ["--online-sets", "news20", "--online-hidden", 30, "--online-trials", 1, "--chunk", 70]
    run("papers", "--data", data, "--work", tmp_path, "--cores", 1, *words)
    records = json.loads((tmp_path / "papers.json").read_text())
    svd, elm = (records[f"reconstruction/news20/{m}"]["errors"][-1] for m in ("svd", "elm"))
    assert 0 < svd < elm < 1
    assert records["online/news20/rkelm"]["largest_gap"] < 1e-4
    assert (tmp_path / "papers-news20.png").exists()
