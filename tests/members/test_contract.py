"""What every registered member must keep to. A new one joins with no more than its options."""

import json
import pickle
from functools import cache

import numpy as np
import pytest
from commands import Command, peak_bytes
from row_helpers import linux_only
from support import assert_close, assert_same_model, blobs, store

from ooc_elm import ModelError, load_model, merge, train
from ooc_elm.members.registry import LEARNERS
from ooc_elm.options import Request

X, CLASSES = blobs(3000, 6)
LABELS = {"classes": CLASSES, "values": 50 + 10 * np.sin(X[:, 0]) + 5 * X[:, 1]}
FIRST, REST = slice(2000), slice(2000, None)
_OFF = {name: value for one in LEARNERS.values() for name, value in one.absent.items()}
# The options that give one member alone, quickly. By default they are `--method NAME`.
ALONE = {
    "nodes": {"method": "rkelm", "hidden": 100, "C": 10.0},
    "cells": _OFF | {"cells": 3, "cell_nodes": 60, "map": "full", "map_steps": 4},
    "linear": _OFF | {"direct": True},
}

pytestmark = pytest.mark.parametrize("name", LEARNERS)
each_task = pytest.mark.parametrize("task", LABELS)


def options_of(name):
    return ALONE.get(name, {"method": name})


@cache
def _pickled(name, task):
    return pickle.dumps(train(X[FIRST], LABELS[task][FIRST], jobs=1, **options_of(name)))


def trained(name, task):
    return pickle.loads(_pickled(name, task))


def tolerance(task):
    return 1e-3 * LABELS[task].std()


@each_task
def test_it_is_the_whole_model_and_beats_a_constant(name, task):
    model = trained(name, task)
    result = model.evaluate(X[REST], LABELS[task][REST])
    assert model.info()["members"] == {name: 1.0} and LEARNERS[name].title in repr(model)
    assert result["accuracy" if task == "classes" else "r2"] > 0.6


@each_task
@pytest.mark.parametrize("slim", [False, True])
def test_it_scores_the_same_after_saving_and_loading(name, task, slim, tmp_path):
    model = trained(name, task)
    model.save(tmp_path / "model.h5", slim=slim)
    assert_same_model(load_model(tmp_path / "model.h5"), model, X, 0)


@each_task
def test_a_rows_score_depends_on_no_other_row(name, task):
    model = trained(name, task)
    pieces = [model.decision_function(part) for part in np.split(X, [1, 4, 11, 300])]
    assert_close(np.concatenate(pieces), model.decision_function(X, jobs=2), tolerance(task) / 10)


def test_its_flags_repeat_it_whatever_the_blocks_threads_and_budget(name, tmp_path, monkeypatch):
    monkeypatch.setattr("ooc_elm.data.store.writer.BLOCK_BYTES", 20_000)
    model = trained(name, "classes")
    rows = store(tmp_path / "rows.h5", X[FIRST], CLASSES[FIRST], index_base=0)
    again = train(rows, **model.info()["settings"], jobs=2, mem="300M")
    assert_same_model(again, model, X, tolerance("classes"))


@each_task
@pytest.mark.parametrize("change", ["update", "forget", "merge"])
def test_each_change_is_exact_if_it_claims_so_and_otherwise_keeps_a_sound_model(name, task, change):
    start, model, y = trained(name, task), trained(name, task), LABELS[task]
    is_exact = change in start._state.members[name].exact
    try:
        if change == "merge":
            model = merge([model, train(X[REST], y[REST], like=start, jobs=1)])
        else:
            model.update(X[REST], y[REST])
        if change == "forget":
            model.forget(X[REST], y[REST])
    except ModelError:
        assert not is_exact
        return
    expected = start if change == "forget" else train(X, y, like=start, jobs=1)
    assert_same_model(model, expected, X, tolerance(task) * (1 if is_exact else 500))


@linux_only
def test_its_peak_is_within_its_plan(name, tmp_path):
    store(tmp_path / "rows.h5", *blobs(20_000, 20, 4))
    flags = Request.take_from(options_of(name)).flags().split()
    line = ["train", "rows.h5", *flags, "--test", "rows.h5", "--mem", "200M", "--json"]
    with Command(line, tmp_path, task_flops=None) as command:
        peak, report = peak_bytes(command), json.loads(command.finish()[0])
    assert 0 < peak <= report["memory"]["planned_bytes"] <= 200 << 20
