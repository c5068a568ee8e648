"""The commands and code in the README and the tutorial run as they are written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The test run has its environment already.
SET_UP = ("python3 -m venv", ". .venv", "pip install", "pytest")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_pages_commands_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    steps = [step.strip() for block in blocks(page, "sh") for step in re.split("&&|\n", block)]
    script = "\n".join(step for step in steps if not step.startswith(SET_UP))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "text": True}
    done = subprocess.run(["bash", "-ec", script], capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"^test +accuracy ([\d.]+)", done.stdout, re.M)[1]) > 0.97

    code = "\n".join(blocks(page, "python"))
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split()[0]) > 0.95


def test_ci_calls_the_readmes_test_command():
    (command,) = (block for block in blocks("README.md", "sh") if "pytest" in block)
    steps = [step.strip() for step in command.split("&&")[-2:]]
    assert "\n".join(steps) in (ROOT / ".ci/run").read_text()


def test_links_between_pages_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [(p, link) for p in pages for link in re.findall(r"\]\(([\w./-]+)[#)]", p.read_text())]
    assert links
    assert [(p.name, link) for p, link in links if not (p.parent / link).exists()] == []


@pytest.mark.slow
def test_the_page_on_counts_runs(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "text": True, "check": True}
    subprocess.run(["bash", "-ec", "".join(blocks("docs/counts.md", "sh"))], **options)
    assert (tmp_path / "range.csv").read_text().startswith("q0.1,q0.5,q0.9\n")
    code = "".join(blocks("docs/counts.md", "python"))
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, **options)
    score, shape = done.stdout.splitlines()
    assert float(score) > 0.9 and shape == "(1000, 2)"
