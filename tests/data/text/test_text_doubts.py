"""Text that can be read, but not as it was meant: rounded values, padded labels, changing files."""

import gzip
import io
import os
import sys

import numpy as np
import pytest
from row_helpers import whole

import ooc_elm
from ooc_elm import DataError
from ooc_elm.data.opening import open_rows
from ooc_elm.data.text import chunks, reader
from ooc_elm.runtime.machine import Budget

BUDGET = Budget(2**30, 0, 1)
FILLER = "0 1:0.5 2:0.123456789012\n" * 4000  # longer than the head that is looked at first


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(text):
    with open("a.svm", "w") as file:
        file.write(text)
    return "a.svm"


def column(values):
    return "".join(f"{row % 2} 1:0.5 3:{value}\n" for row, value in enumerate(values))


MERGED = {
    "dates": ("", ["20250611", "20250612", "20250613"]),
    "late dates": (FILLER, ["20250612", "20250613"]),
    "seconds": (FILLER, ["1718000000.25", "-1718000001"]),
    "exponents": (FILLER, ["1.718000001000000000e+09", "1.718000002000000000e+09"]),
    "latitudes": ("", ["40.7128001", "40.7128002", "40.7128099"]),
}


@pytest.mark.parametrize(("before", "values"), MERGED.values(), ids=MERGED)
def test_values_that_float32_merges_are_kept(before, values):
    path, expected = written(before + column(values)), [float(value) for value in values]
    with open_rows(path, budget=BUDGET) as rows:
        assert whole(rows).X.toarray()[-len(values) :, 2].tolist() == expected
    with ooc_elm.convert(path) as store:
        X = whole(store).X.toarray()
    assert X[-len(values) :, 2].tolist() == expected
    np.save("a.npy", np.r_[np.tile(X[:1], (40_000 * bool(before), 1)), X])
    with ooc_elm.convert("a.npy") as store:
        assert whole(store).X.toarray()[-len(values) :, 2].tolist() == expected
    with ooc_elm.convert(path, dtype="float32") as store:
        assert store.dtype == "float32"


@pytest.mark.parametrize(
    "values",
    [
        ["0.123456789012", "0.123456789013", "7"],
        ["1.23457e+09", "2.5e+12", "1e30", "1073741824"],
        ["1.0000000000000002", "0.9999999999999999", "1"],
        ["16777216", "-16777215"],
    ],
)
def test_harmless_rounding_is_passed_over(values, caplog):
    with open_rows(written(column(values)), budget=BUDGET) as rows:
        assert whole(rows).values.dtype == np.float32
    ooc_elm.convert("a.svm").close()
    assert not caplog.messages


def test_a_pipe_keeps_early_dates_and_refuses_to_round_late_ones(monkeypatch):
    def piped(before):
        text = before + column([20250611, 20250613])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        with open_rows("-", budget=BUDGET) as rows:
            return whole(rows).values[-1].item()

    assert piped("") == 20250613
    with pytest.raises(DataError, match=r"line 4001: float32 would round.*--dtype float64"):
        piped(FILLER)


def test_a_model_learns_which_day_it_is():
    days = 20250611 + np.arange(400) % 4
    path = written("".join(f"{int(day == 20250612)} 1:{day}\n" for day in days))
    model = ooc_elm.train(path, method="rkelm", hidden=20, C=100, jobs=1)
    assert (model.predict(path) == (days == 20250612)).all()


@pytest.mark.parametrize("chunk_bytes", [8, 1 << 16])
@pytest.mark.parametrize(
    ("labels", "expected"),
    [("3.1 3.2 3.10", ["3.1", "3.2", "3.10"]), ("+1 1.0 1.00 0.5 .5", [1, 1, 1, 0.5, 0.5])],
)
def test_a_trailing_zero_sets_a_fraction_apart(labels, expected, chunk_bytes, monkeypatch):
    plan = chunks.ReadPlan(chunk_bytes, 0, 1 << 20)
    monkeypatch.setattr(reader, "plan_reading", lambda free_bytes, cores: plan)
    with ooc_elm.convert(written("".join(f"{y} 1:1\n" for y in labels.split()))) as store:
        assert whole(store).y.tolist() == expected


def overwrite(path):
    with open(path, "r+b") as file:
        file.write(b"1")


@pytest.mark.parametrize("pack", [bytes, lambda text: gzip.compress(text, 0)], ids=["plain", "gz"])
@pytest.mark.parametrize(
    "change",
    [
        lambda path: os.truncate(path, 30 * len(FILLER)),
        lambda path: os.truncate(path, 30 * len(FILLER) + 4),
        lambda path: os.truncate(path, 50 * len(FILLER)),
        overwrite,
    ],
    ids=["cut at a line end", "cut in a pair", "grown", "overwritten"],
)
def test_a_file_that_changes_while_it_is_read(change, pack, monkeypatch):
    with open("a.svm", "wb") as file:
        file.write(pack(FILLER.encode() * 40))
    os.utime("a.svm", (0, 0))
    plan = chunks.ReadPlan(1 << 16, 0, 1 << 20)
    monkeypatch.setattr(reader, "plan_reading", lambda *_: change("a.svm") or plan)
    with pytest.raises(DataError, match=r"a\.svm changed while it was being read"):
        ooc_elm.convert("a.svm")
    assert os.listdir() == ["a.svm"]
