"""Real peaks of the whole process tree, against the plan and the budget."""

import json

import pytest
from commands import Command, peak_bytes
from row_helpers import linux_only
from support import blobs, documents, fit, store

import ooc_elm

pytestmark = linux_only


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    store(folder / "dense.h5", *blobs(10_000, 100, 10))
    store(folder / "text.h5", *documents(1500, 9000, length=60))
    store(folder / "wide.h5", *documents(8000, 2 * 10**9, length=100))
    ooc_elm.write_dataset([blobs(10_000, 100, 10)] * 25, folder / "long.h5").close()
    fit(folder / "dense.h5", method="elm", hidden=100, output=folder / "start.h5")
    yield folder
    (folder / "long.h5").unlink()


def measured(folder, line, megabytes):
    with Command([*line.split(), "--mem", f"{megabytes}M"], folder, task_flops=None) as command:
        peak = peak_bytes(command)
        return peak, command.finish()[0]


@pytest.mark.parametrize(
    ("flags", "megabytes", "processes"),
    [
        ("dense.h5 --method fsvd --hidden 1500 -C 1 --precision float32 --jobs 2", 230, 1),
        ("dense.h5 --method rkelm --hidden 1500 -C 1 --precision int8 --jobs 1", 230, 1),
        ("dense.h5 --method rkelm --hidden 800 -C 1 --jobs 2", 600, 2),
        ("text.h5 --max-hidden 200 --jobs 1", 200, 1),
        ("wide.h5 --method fsvd --hidden 500 -C 1 --jobs 1", 300, 1),
        ("long.h5 --method elm --hidden 100 -C 1 --jobs 1", 160, 1),
    ],
)
def test_training_stays_within_its_plan(folder, flags, megabytes, processes):
    peak, output = measured(folder, f"train {flags} -o model.h5 --json", megabytes)
    report = json.loads(output)
    assert 0 < peak <= report["memory"]["planned_bytes"] <= megabytes << 20
    assert report["processes"] == processes
    assert bool(report["direct"]) == flags.startswith("text")


@pytest.mark.parametrize("command", ["predict --proba", "update"])
def test_a_store_larger_than_the_budget_is_streamed(folder, command):
    peak, _ = measured(folder, f"{command} start.h5 long.h5 -o output.h5 --jobs 1", 128)
    assert 0 < peak <= 128 << 20 < (folder / "long.h5").stat().st_size
