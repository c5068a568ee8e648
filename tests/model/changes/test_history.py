"""A model remembers what was done to it, and several hands can change it at once."""

import copy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, assert_same_model, blobs, fit, libsvm, one_hot, ridge_scores

from ooc_elm import DataError, ModelError, OptionError, grow, load_model, merge, train
from ooc_elm.cli import summaries
from ooc_elm.model.changes import history
from ooc_elm.report.writing import write_report

X, Y = blobs(600, 6)
VALUES = np.sin(X[:, 0]) + X[:, 1]
PRECISIONS = ("float64", "float32", "int8")


def test_a_retried_update_counts_once_in_any_order_and_format(tmp_path, caplog):
    (tmp_path / "new.svm").write_text(libsvm(X[:99:-1], Y[:99:-1]))
    once = fit(X[:100], Y[:100], index_base=1).update(X[100:], Y[100:])
    once.save(tmp_path / "model.h5")
    model = load_model(tmp_path / "model.h5")
    for rows in ([tmp_path / "new.svm"], (X[:100], Y[:100])):
        for keywords in ({}, {"half_life": 50}, {"refit": (X, Y)}):
            model.update(*rows, **keywords)
    assert caplog.text.count("already learned the rows") == 6
    assert_same_model(model, once, X)
    assert model.update(tmp_path / "new.svm", again=True).n_rows == 1100
    assert model.forget(X[100:], Y[100:]).forget(X[100:], Y[100:]).n_rows == 100


def test_of_a_file_that_has_grown_only_the_new_rows_are_learned(caplog):
    model = fit(X[:200], Y[:200]).update(X[:400], Y[:400]).update(X, Y)
    assert caplog.text.count("already learned the first") == 2 and model.n_rows == 600
    assert_close(model.decision_function(X), ridge_scores(model, X, one_hot(Y), X))


def test_a_stream_may_repeat_a_row():
    assert fit(X, Y).update(X[:1], Y[:1]).update(X[:1], Y[:1]).n_rows == 602


@pytest.mark.parametrize("came_by_update", [True, False])
def test_a_second_forget_is_refused_until_the_rows_come_back(came_by_update, tmp_path):
    model = fit(X[10:], Y[10:]).update(X[:10], Y[:10]) if came_by_update else fit(X, Y)
    model.forget(X[:10], Y[:10]).save(tmp_path / "model.h5")
    model = load_model(tmp_path / "model.h5").update(X[10:20] + 1, Y[10:20])
    with pytest.raises(ModelError, match="already forgotten"):
        model.forget(X[:10], Y[:10])
    assert model.update(X[:30], Y[:30]).forget(X[:10], Y[:10]).n_rows == 620


def test_refit_proves_that_another_copy_was_learned():
    twice = np.r_[:10, :600]
    model = fit(X[twice], Y[twice]).forget(X[:10], Y[:10])
    assert model.forget(X[:10], Y[:10], refit=(X[10:], Y[10:])).n_rows == 590


@settings(max_examples=20)
@given(steps=st.lists(st.tuples(st.integers(0, 3), st.integers(1, 3)), max_size=14))
def test_rows_that_the_model_has_can_always_be_forgotten(steps):
    """Runs of neighbouring groups of rows are learned if absent, and forgotten if present."""
    model, present = fit(X[100:], Y[100:]), np.zeros(6, bool)
    for first, count in steps:
        groups, rows = slice(first, first + count), slice(5 * first, 5 * (first + count))
        if len(set(present[groups])) == 1:
            (model.forget if present[first] else model.update)(X[rows], Y[rows])
            present[groups] ^= True
    assert model.n_rows == 500 + 5 * present.sum()


def test_only_the_latest_batches_are_remembered(monkeypatch):
    monkeypatch.setattr(history, "MOST_BATCHES", 5)
    model = fit(X[100:], Y[100:])
    for rows in [*np.split(np.arange(100), 10), np.arange(10)]:
        model.update(X[rows], Y[rows])
    assert model.n_rows == 610 and len(model._state.history.batches.table) == 5


def test_merging_shards_with_a_batch_in_common_is_refused():
    a = fit(X[:100], Y[:100])
    b = fit(X[100:200], Y[100:200], like=a)
    shards = [a.update(X[200:], Y[200:]), b.update(X[200:], Y[200:])]
    with pytest.raises(ModelError, match=r"already learned.*--again"):
        merge(shards)
    assert merge(shards, again=True).n_rows == 1000
    assert merge([a, a]).n_rows == a.n_rows


@pytest.mark.parametrize(
    "member",
    [
        *({"method": "rkelm", "hidden": 60, "C": 100, "precision": one} for one in PRECISIONS),
        {"nodes": False, "cells": 2, "cell_nodes": 30, "map": "none"},
    ],
)
@pytest.mark.parametrize(("target", "weight"), [(1e20, 1), (1e16, 1), (1, 1e20)])
def test_a_forget_that_would_leave_only_rounding_needs_refit(member, target, weight):
    old, batch, weights = (X[:500], VALUES[:500]), VALUES[500:].copy(), np.ones(100)
    start = train(*old, jobs=1, loss="squared", **member)  # which takes every target as it is
    batch[9], weights[9] = target, weight
    model = copy.deepcopy(start).update(X[500:], batch, weights=weights)
    with pytest.raises(ModelError, match=r"would spoil.*--refit"):
        model.forget(X[500:], batch, weights=weights)
    model.forget(X[500:], batch, weights=weights, refit=old)
    expected = start.predict(X) if model.C == start.C else ridge_scores(model, *old, X)
    assert_close(model.predict(X), expected, 1e-3)


def test_wild_targets_of_later_rows_count_as_missing(caplog):
    start = fit(X[:400], VALUES[:400], method="rkelm", hidden=60)
    clean = copy.deepcopy(start).update(X[402:], VALUES[402:])
    later = X[400:], np.r_[-99999, 1e20, VALUES[402:]]
    assert_close(merge([start, fit(*later, like=start)]).predict(X), clean.predict(X))
    model = copy.deepcopy(start).update(*later)
    assert_close(model.predict(X), clean.predict(X))
    assert caplog.text.count("-99999, 1e+20, far from all others") == 2
    assert_same_model(model.forget(*later), start, X)


def test_a_large_target_that_leaves_no_trace_is_forgotten():
    model, batch = fit(X[:500], VALUES[:500], method="rkelm", hidden=60, C=100), VALUES[500:] * 1e6
    before = model.predict(X)
    assert_close(model.update(X[500:], batch).forget(X[500:], batch).predict(X), before, 1e-4)


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        (lambda m: m.update(X[:5], Y[:5]).forget(X[:2], Y[:2]), "5 rows learned, 2 rows forgotten"),
        (lambda m: merge([m, m], again=True), "1 model merged"),
        (lambda m: grow(m, X, Y, hidden=15), "3 nodes added"),
        (lambda m: m.solve(3), "1 change of C"),
    ],
)
def test_scores_from_before_a_change_are_marked(change, counts, capsys):
    model = fit(X, Y, test=(X, Y))
    assert "stale" not in model.info()["held_out"] and not model.info()["changes"]
    info = change(model).info()
    assert info["held_out"]["stale"] and info["test"]["stale"]
    summaries.show_model(info, as_json=False)
    shown = capsys.readouterr().out
    assert counts in shown and shown.count("before the changes") == 2


def test_the_report_marks_them_too(tmp_path):
    write_report(fit(X, Y).update(X[:5], Y[:5]), output=tmp_path / "report.html")
    assert "before the model was changed" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("chunk_rows", [2, 50])
def test_updates_from_several_threads_are_all_learned_while_others_predict(chunk_rows):
    y = np.r_[Y[:100], Y[100:] + np.arange(500) // 200]
    model, is_done = fit(X[:100], y[:100], method="rkelm", hidden=40), threading.Event()

    def predict():
        while not is_done.wait(0.002):
            assert set(model.predict(X[:3])) <= set(y)
            assert np.abs(model.decision_function(X[:20]).sum(axis=1) - 1).max() < 1e-6

    with ThreadPoolExecutor(5) as pool:
        reader = pool.submit(predict)
        chunks = np.arange(100, 600).reshape(-1, chunk_rows)
        try:
            list(pool.map(lambda rows: model.update(X[rows], y[rows], jobs=1), chunks))
        finally:
            is_done.set()
        reader.result()
    assert model.n_rows == 600
    assert_close(model.decision_function(X), ridge_scores(model, X, one_hot(y), X))


@pytest.mark.skipif(sys.platform == "win32", reason="needs flock")
def test_overlapping_jobs_on_one_file_take_turns(tmp_path):
    fit(X[:100], Y[:100], index_base=1, output=tmp_path / "m.h5")
    (tmp_path / "b.svm").write_text(libsvm(X[200:], Y[200:]))

    def job(data):
        command = [sys.executable, "-m", "ooc_elm", "update", "m.h5", data, "-o", "m.h5"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(command, cwd=tmp_path, text=True, **pipes)

    with job("-") as slow:
        # More than a pipe holds, so the job is reading, and has the model, once this returns.
        slow.stdin.write("# a comment\n" * 50_000)
        slow.stdin.flush()
        with job("b.svm") as fast:
            said = fast.stderr.readline()
            slow.communicate(libsvm(X[100:200], Y[100:200]))
            fast.communicate()
    assert "Waiting" in said and (slow.returncode, fast.returncode) == (0, 0)
    model = load_model(tmp_path / "m.h5")
    assert_close(model.decision_function(X), ridge_scores(model, X, one_hot(Y), X))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b.svm", "m.h5"]


def test_saving_over_another_programs_change_warns(tmp_path, caplog):
    fit(X[:100], Y[:100], output=(path := tmp_path / "m.h5"))
    first, second = load_model(path), load_model(path)
    first.update(X[100:200], Y[100:200]).save(path)
    first.update(X[200:300], Y[200:300]).save(path)
    assert "was replaced" not in caplog.text
    second.update(X[300:], Y[300:]).save(path)
    assert "was replaced" in caplog.text


@pytest.mark.parametrize("n_rows", [1, 30])
def test_a_refused_update_leaves_not_even_its_class(n_rows):
    model = fit(X, Y, method="rkelm", kernel="linear", plain=True)
    before = copy.deepcopy(model)
    with pytest.raises(DataError, match="overflow"):
        model.update(X[:n_rows] * 1e200, [7] * n_rows)
    assert model.info() == before.info()
    assert_same_model(model.update(X[:2], Y[:2]), before.update(X[:2], Y[:2]), X)


def test_growing_stops_where_the_rows_run_out(caplog):
    rows, y = X[np.r_[:40, :10]], Y[np.r_[:40, :10]]
    model = grow(fit(X[:40], Y[:40], method="rkelm").update(X[:10], Y[:10]), rows, y, hidden=99)
    assert model.n_hidden == model.info()["n_stored_rows"] == 40 and "not 99" in caplog.text
    with pytest.raises(OptionError, match="centre already"):
        grow(model, rows, y, hidden=41)


@pytest.mark.parametrize("weights", [{0: 2, 1: 0.5}, {0.0: 2.0, "1": 0.5}, {False: 2, True: 0.5}])
def test_like_takes_the_same_class_weights_again(weights):
    model = fit(X, Y, class_weight=weights)
    assert_same_model(fit(X, Y, like=model, class_weight=weights), model, X)
    with pytest.raises(OptionError, match="contradicts"):
        fit(X, Y, like=model, class_weight={0: 3})
