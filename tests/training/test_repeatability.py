"""The model follows from the data, the settings and the seed, and not from how the job ran."""

import json
import shlex

import numpy as np
import pytest
from support import (
    METHODS,
    UPDATABLE,
    assert_close,
    assert_same_model,
    blobs,
    documents,
    fit,
    store,
    use_workers,
)

from ooc_elm import load_model, train
from ooc_elm.passes import planner


@pytest.mark.parametrize("make", [blobs, documents])
@pytest.mark.parametrize("method", UPDATABLE)
def test_budget_threads_and_blocks_change_only_rounding(method, make, tmp_path, monkeypatch):
    X, y = make(6500, 300 if make is documents else 12)
    expected = fit(X, y, method=method)
    monkeypatch.setattr("ooc_elm.data.store.writer.BLOCK_BYTES", 20_000)
    use_workers(monkeypatch)
    monkeypatch.setattr(planner, "WORKER_FLOPS", np.inf)
    rows = store(tmp_path / "rows.h5", X, y, index_base=0)
    model = fit(rows, **expected.info()["settings"], mem="120M", jobs=3)
    assert_same_model(model, expected, X[:50])


def test_workers_give_what_one_process_gives(tmp_path, monkeypatch):
    X, y = documents(6500)
    rows = store(tmp_path / "rows.h5", X, y)
    expected = fit(rows, hidden=120, subset_rows=60)
    use_workers(monkeypatch)
    model = fit(rows, hidden=120, subset_rows=60, jobs=2)
    assert (model.info()["processes"], expected.info()["processes"]) == (2, 1)
    assert_close(model.decision_function(rows, jobs=2), expected.decision_function(X), 1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_resolved_settings_repeat_a_search(method):
    X, y = blobs(120)
    searched = train(X, y, method=method, max_hidden=40, jobs=1)
    repeated = train(X, y, **searched.info()["settings"], jobs=2)
    assert not repeated.info()["search"]
    assert_same_model(repeated, searched, X)


@pytest.mark.parametrize("make", [blobs, documents])
def test_the_printed_flags_repeat_the_model(make, cli, tmp_path):
    X, y = make(300)
    searched = train(store(tmp_path / "rows.h5", X, y), max_hidden=60, seed=3)
    flags = shlex.split(searched.info()["flags"])
    report = json.loads(cli("train", "rows.h5", *flags, "--mem", "200M", "--json").stdout)
    assert searched.info()["search"] and not report["search"]
    assert_same_model(load_model(tmp_path / "rows.model.h5"), searched, X)


def test_the_seed_decides_the_draws():
    X, y = blobs()
    first, again, other = (fit(X, y, seed=seed).transform(X) for seed in (1, 1, 2))
    assert (first == again).all() and not np.allclose(first, other)


@pytest.mark.parametrize("method", ["fsvd", "rkelm"])
def test_rows_sorted_by_label_score_as_shuffled_ones(method):
    (X, y), test = blobs(12_000, 30, 10), blobs(3000, 30, 10, seed=1)
    order = np.argsort(y)
    shuffled, ordered = (
        fit(X[rows], y[rows], method=method, hidden=100).evaluate(*test)["accuracy"]
        for rows in (slice(None), order)
    )
    assert shuffled > 0.8 and abs(ordered - shuffled) < 0.015
