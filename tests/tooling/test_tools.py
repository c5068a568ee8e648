"""The measuring tools run from end to end, on tiny generated data."""

import json
import lzma
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import spatial

import ooc_elm

ROOT = Path(__file__).parents[2]
GENERATOR = runpy.run_path(str(ROOT / "tools" / "generate.py"))


def run(tool, *words):
    command = [sys.executable, "-m", f"tools.{tool}", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return done.stdout


def measure(tool, work, *words):
    run(tool, "--work", work, "--results", work / "results.json", "--cores", 1, *words)
    return json.loads((work / "results.json").read_text())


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


def test_more_local_rows_give_a_better_model():
    (X, y), (X_test, y_test) = (next(GENERATOR["batches"]("local", 100_000, s)) for s in (0, 1))
    places, probes = ((rows / rows.max(axis=0))[:, ::2] for rows in (X, X_test[:5000]))
    nearest = (spatial.KDTree(places[:n]).query(probes)[1] for n in (1000, 10_000, 100_000))
    accuracies = [np.mean(y[rows] == y_test[:5000]) for rows in nearest]
    assert accuracies[0] > 0.55 and min(np.diff(accuracies)) > 0.02


def test_generated_ids_are_one_hot_and_tell_of_the_label(tmp_path):
    run("generate", "ratings", "--rows", 50_000, "-o", tmp_path / "ratings.h5")
    with ooc_elm.open_dataset(tmp_path / "ratings.h5") as rows:
        assert (rows.n_rows, rows.nnz) == (50_000, 100_000)
        assert set(next(rows.blocks()).y) == {1, 2, 3, 4, 5}
    (X, y), (X_test, y_test) = (next(GENERATOR["batches"]("clicks", 130_000, s)) for s in (0, 1))
    assert set(X.data) == {1} and 0.0015 < y.mean() < 0.0025
    risks = X_test @ ((X.T @ y) / (X.sum(axis=0) + 500))
    assert np.mean(risks[y_test == 1] > np.quantile(risks, 0.8)) > 0.5


@pytest.mark.slow
def test_the_large_benchmark_adds_to_its_results_and_redraws_the_page(data, tmp_path):
    pytest.importorskip("matplotlib")
    words = ["--data", data, "--sets", "news20", "--tools"]
    measure("benchmarks.large", tmp_path, *words, "liblinear")
    records = measure("benchmarks.large", tmp_path, *words, "ooc-elm")
    ours, linear = (records[f"large/news20/{tool}"] for tool in ("ooc-elm", "liblinear"))
    assert ours["score"] > 0.8 > linear["score"] and ours["peak_bytes"] > 2**20

    records["large/news20/xgboost"] = ours | {"score": 1.5, "seconds": 2 * ours["seconds"]}
    records["large/news20/vw"] = {"stopped_after": 9, "version": "1", "hardware": "a mill"}
    (tmp_path / "results.json").write_text(json.dumps(records))
    page = Path(shutil.copy(ROOT / "docs" / "benchmarks.md", tmp_path))
    run("benchmarks.page", "--results", tmp_path / "results.json", "--page", page)
    text = page.read_text("utf-8")
    assert f"| news20, % | ooc-elm | {100 * ours['score']:.2f} |" in text
    times = f"{2 * ours['seconds']:.1f} s against our {ours['seconds']:.1f} s"
    assert f"- On news20: XGBoost (external memory) in {times}." in text
    assert "| Vowpal Wabbit |  | stopped at 9 |" in text
    assert (tmp_path / "benchmark.png").exists()


def test_the_page_shows_the_stored_results(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from tools.benchmarks.experiment import RESULTS, Results
    from tools.benchmarks.page import PAGE, rewritten

    text = PAGE.read_text("utf-8")
    assert rewritten(text, Results(RESULTS)) == text, "run: python -m tools.benchmarks.page"


@pytest.mark.slow
def test_speed_times_the_main_pass_beside_blas(data, tmp_path):
    words = ["--data", data, "--fraction", 0.02, "--only", "gram"]
    steps = [r for k, r in measure("benchmarks.speed", tmp_path, *words).items() if "step/" in k]
    assert [step["beside"] for step in steps] == ["float32 SYRK alone"] * 2
    assert all(step["seconds"] > 0 and step["other_seconds"] > 0 for step in steps)


@pytest.mark.slow
def test_scale_trains_on_a_piped_store_and_deletes_it(tmp_path):
    words = ["--only", "kdd2010", "--fraction", 5e-5, "--hidden", 20]
    record = measure("benchmarks.scale", tmp_path, *words)["shape/kdd2010"]
    assert record["n_rows"] == 950 and 0 < record["peak_bytes"] < 2**30
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]


@pytest.mark.slow
def test_accuracy_scores_us_and_a_peer(data, tmp_path):
    words = ["--data", data, "--sets", "news20"]
    measure("benchmarks.accuracy", tmp_path, *words, "--peers", "linear")
    records = measure("benchmarks.accuracy", tmp_path, *words, "--flags=--max-hidden 40")
    assert records["accuracy/news20/ooc-elm"]["score"] > records["accuracy/news20/linear"]["score"]


@pytest.mark.slow
def test_papers_finds_the_svd_best_at_reconstruction_and_online_equal_to_batch(data, tmp_path):
    pytest.importorskip("matplotlib")
    words = ["--only", "compare", "reconstruction", "online", "--hidden", 10, "--trials", 2]
    words += ["--online-sets", "news20", "--online-hidden", 30, "--online-trials", 1, "--chunk", 70]
    records = measure("papers", tmp_path, "--data", data, *words)
    svd, elm = (records[f"reconstruction/news20/{m}"]["errors"][-1] for m in ("svd", "elm"))
    assert 0 < svd < elm < 1
    assert records["online/news20/rkelm"]["largest_gap"] < 1e-4
    assert (tmp_path / "papers-news20.png").exists()
