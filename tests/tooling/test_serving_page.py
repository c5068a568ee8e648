"""The examples in docs/serving.md run as they are written, and all give one prediction."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

import ooc_elm

pytest.importorskip("onnxruntime")

ROOT = Path(__file__).parents[2]


def code(language):
    page = (ROOT / "docs/serving.md").read_text()
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page, re.S))


def printed(command, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"cwd": folder, "env": os.environ | {"PATH": path}, "text": True}
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    shutil.copytree(ROOT / "examples", folder / "examples")
    printed(["bash", "-ec", code("sh")], folder)
    return folder


def test_the_model_the_graph_and_the_reasons_agree(folder):
    predicted, exported, _, added = printed([sys.executable, "-c", code("python")], folder)
    assert 30 < float(predicted) < 52
    assert [float(exported), float(added)] == pytest.approx([float(predicted)] * 2, abs=1e-3)
    lines = list(csv.DictReader((folder / "reasons.csv").read_text().splitlines()))
    assert sum(line["reason_1"] == "km" for line in lines) > len(lines) / 2 == 500


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js")
def test_node_serves_the_same_prediction(folder):
    install, serve, ask = (line.removeprefix("$ ") for line in code("console").splitlines())
    printed(install.split(), folder)
    command, row = serve.replace("8080 &", "0").split(), ask.split("'")[1]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, client = server.stdout.readline().strip(), build_opener(ProxyHandler({}))
            (answer,) = json.load(client.open(address, row.encode()))
            with pytest.raises(HTTPError, match="400"):
                client.open(address, row.replace("8", '"far"').encode())
        finally:
            server.terminate()
    expected = ooc_elm.load_model(folder / "deliveries.h5").predict(json.loads(row))
    assert answer["prediction"] == pytest.approx(expected[0], abs=1e-3)
