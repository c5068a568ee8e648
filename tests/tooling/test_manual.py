"""The commands and code on every page run as they are written."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

import ooc_elm

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
# The test run has its environment already.
SET_UP = ("python3 -m venv", ". .venv", "pip install", "pytest")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text("utf-8"), re.S)


def printed(command, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"cwd": folder, "env": os.environ | {"PATH": path}, "text": True}
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_page(page, folder):
    """What its commands print, and then the lines that its code prints."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    steps = [step.strip() for block in blocks(page, "sh") for step in re.split("&&|\n", block)]
    script = "\n".join(step for step in steps if not step.startswith(SET_UP))
    shown = printed(["bash", "-ec", script], folder)
    code = "\n".join(blocks(page, "python"))
    return shown, printed([sys.executable, "-c", code], folder).splitlines()


def columns(path):
    return np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8")


def accuracies(shown):
    return [float(figure) for figure in re.findall(r"\baccuracy +([\d.]+)", shown)]


def forecasts_hold_most_sales(shown, lines, folder):
    sales, forecast = columns(folder / "sales.test.csv")["sales"], columns(folder / "forecast.csv")
    return 0.7 < np.mean((forecast["q01"] <= sales) & (sales <= forecast["q09"])) < 0.9


def model_graph_and_reasons_agree(shown, lines, folder):
    predicted, exported, _, added = lines
    assert [float(exported), float(added)] == pytest.approx([float(predicted)] * 2, abs=1e-3)
    reasons = (folder / "reasons.csv").read_text()
    return 30 < float(predicted) < 52 and len(re.findall(r"^\d+,[\d.]+,km,", reasons, re.M)) > 500


# What must hold once a page's examples have run.
OUTCOMES = {
    "README": lambda shown, lines, _: "made of" in shown and float(lines[0]) > 0.9,
    "tutorial": lambda shown, lines, _: "order_id" in shown and float(lines[0]) > 0.9,
    "forecasts": forecasts_hold_most_sales,
    "counts": lambda shown, lines, _: float(lines[0]) > 0.9 and lines[1] == "(1000, 2)",
    "text": lambda shown, *_: min(accuracies(shown)) > 0.95,
    "tables": lambda shown, lines, folder: (folder / "deliveries.test.h5").exists(),
    "evaluation": lambda shown, *_: shown.rindex("km") < shown.rindex("depot"),
    "updating": lambda shown, lines, _: accuracies(shown)[-1] > 0.9 and float(lines[0]) > 0.9,
    "serving": model_graph_and_reasons_agree,
    "nightly": lambda shown, lines, folder: 'failures="0"' in (folder / "nightly.xml").read_text(),
    "scikit-learn": lambda shown, lines, _: min(map(float, lines[0][1:-1].split())) > 0.9,
    "other-inputs": lambda shown, lines, _: "347 rows" in shown and float(lines[0]) > 0.9,
    "store-format": lambda shown, *_: "1,347 rows" in shown,
}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page in ("counts", "updating", "nightly")))
        for page in PAGES
        if blocks(page, "sh") or blocks(page, "python")
    ],
)
def test_a_pages_examples_run(page, tmp_path):
    assert OUTCOMES[page](*run_page(page, tmp_path), tmp_path)


def test_ci_calls_the_readmes_test_command():
    (command,) = (block for block in blocks("README", "sh") if "pytest" in block)
    steps = [step.strip() for step in command.split("&&")[-2:]]
    assert "\n".join(steps) in (ROOT / ".ci/run").read_text()


def test_links_lead_to_files_and_headings():
    def leads_somewhere(page, name, heading):
        target = page.parent / name if name else page
        if not (heading and target.exists()):
            return target.exists()
        titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
        return heading in (re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles)

    links = [
        (page, *link)
        for page in [*PAGES.values(), ROOT / "CHANGELOG.md"]
        for link in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8"))
    ]
    assert links
    assert [link for link in links if not leads_somewhere(*link)] == []


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js")
def test_node_serves_the_same_prediction(tmp_path):
    run_page("serving", tmp_path)
    lines = blocks("serving", "console")[0].splitlines()
    install, serve, ask = (line.removeprefix("$ ") for line in lines)
    printed(install.split(), tmp_path)
    command, row = serve.replace("8080 &", "0").split(), ask.split("'")[1]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, client = server.stdout.readline().strip(), build_opener(ProxyHandler({}))
            (answer,) = json.load(client.open(address, row.encode()))
            with pytest.raises(HTTPError, match="400"):
                client.open(address, row.replace("8", '"far"').encode())
        finally:
            server.terminate()
    expected = ooc_elm.load_model(tmp_path / "deliveries.h5").predict(json.loads(row))
    assert answer["prediction"] == pytest.approx(expected[0], abs=1e-3)
