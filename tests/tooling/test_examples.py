"""Every example runs in an empty folder, and gives what it promises."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    """Run a script, and return the last word of each line that it prints."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return [line.split()[-1] for line in capsys.readouterr().out.splitlines()]

    return run


def test_digits_only_writes_its_two_files(run_example, tmp_path):
    run_example("digits.py")
    lengths = {path.name: len(path.read_text().splitlines()) for path in tmp_path.iterdir()}
    assert lengths == {"digits.train.svm": 1347, "digits.test.svm": 450}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_command_line(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["bash", EXAMPLES / "command_line.sh"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    actual = np.loadtxt(tmp_path / "digits.test.svm", usecols=0)
    assert np.mean(np.loadtxt(tmp_path / "predictions.txt") == actual) > 0.96
    assert "Confusion matrix" in (tmp_path / "report.html").read_text("utf-8")


def test_hdf5_library(run_example, tmp_path):
    assert float(run_example("hdf5_library.py")[-1]) < 0.12
    assert (tmp_path / "waves.predictions.h5").exists()


def test_online_learning(run_example):
    *_, learned, spoiled, restored = map(float, run_example("online_learning.py"))
    assert restored == learned > 0.96 > spoiled


def test_sliding_window(run_example):
    everything, *recent = map(float, run_example("sliding_window.py"))
    assert max(recent) < 0.25 < 0.5 < everything


def test_sklearn_pipeline(run_example):
    assert float(run_example("sklearn_pipeline.py")[-1]) > 0.96
