"""Streams as they come: sorted, drifting, unevenly mixed, or with old rows going out of date."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score
from support import assert_close, assert_same_model, blobs, fit, one_hot, ridge_scores

from ooc_elm import BudgetError, DataError, ModelError, OnlineELM, OptionError, grow
from ooc_elm.sklearn import ELMClassifier, ELMRegressor
from ooc_elm.training import holding


def clusters(labels, seed):
    means = 2.5 * np.random.default_rng(0).normal(size=(8, 10))
    return means[labels] + np.random.default_rng(seed).normal(size=(len(labels), 10))


SORTED_Y, TEST_Y = np.repeat(np.arange(8), 150), np.arange(800) % 8
SORTED_X, TEST_X = clusters(SORTED_Y, 1), clusters(TEST_Y, 2)


def timed_rows(n_rows):
    rng = np.random.default_rng(3)
    X = np.c_[rng.normal(size=(n_rows, 3)), 1.7e9 + 60 * np.arange(n_rows)]
    return X, X[:, 0] + np.sin(X[:, 1]) + 0.1 * rng.normal(size=n_rows)


def streamed(learner, X, y, chunk_rows, **keywords):
    for start in range(0, len(y), chunk_rows):
        learner.partial_fit(
            X[start : start + chunk_rows], y[start : start + chunk_rows], **keywords
        )
    return learner


def test_a_stream_sorted_by_class_is_learned_as_well_as_all_rows_at_once(caplog):
    online = streamed(OnlineELM(hidden=80, jobs=1), SORTED_X, SORTED_Y, 100)
    whole = fit(SORTED_X, SORTED_Y, method="rkelm", hidden=80, C=None)
    assert (
        np.mean(online.predict(TEST_X) == TEST_Y)
        > whole.evaluate(TEST_X, TEST_Y)["accuracy"] - 0.02
    )
    expected = ridge_scores(online.model, SORTED_X, one_hot(SORTED_Y), TEST_X)
    assert_close(online.decision_function(TEST_X), expected, 1e-3)
    assert "badly" not in caplog.text


@settings(max_examples=6)
@given(cuts=st.sets(st.integers(1, 1199), max_size=6), limit=st.sampled_from([400, 10_000]))
def test_a_longer_hold_ends_and_does_not_depend_on_the_chunks(cuts, limit, monkeypatch):
    monkeypatch.setattr(holding, "_LEAST_ROWS", limit)
    online, whole = (OnlineELM(hidden=12, C=10, jobs=1) for _ in range(2))
    for start, stop in pairwise([0, *sorted(cuts), 1200]):
        online.partial_fit(SORTED_X[start:stop], SORTED_Y[start:stop])
        assert online.model.n_rows == stop
        online = pickle.loads(pickle.dumps(online))
    assert online.frozen == (limit == 400) == (len(pickle.dumps(online)) < 50_000)
    assert_same_model(online.model, whole.partial_fit(SORTED_X, SORTED_Y).model, TEST_X)


def test_a_longer_hold_stays_inside_its_bytes(monkeypatch):
    monkeypatch.setattr(holding, "_MOST_BYTES", 12 * 5005)
    online = streamed(OnlineELM(hidden=12, C=10), SORTED_X[:500], SORTED_Y[:500], 250)
    assert not online.frozen and online.partial_fit(SORTED_X[500:502], SORTED_Y[500:502]).frozen
    assert online.model.n_rows == 502


def test_rows_forgotten_during_a_longer_hold_stay_forgotten():
    online = OnlineELM(hidden=12, C=10).partial_fit(SORTED_X[:300], SORTED_Y[:300])
    online.model.forget(SORTED_X[:50], SORTED_Y[:50])
    assert online.partial_fit(SORTED_X[300:], SORTED_Y[300:]).model.n_rows == 1150


def test_a_timestamp_does_not_stop_later_rows_from_being_learned():
    X, y = timed_rows(2200)
    recent = (np.arange(2200) >= 1800) & (np.arange(2200) % 2 == 0)
    whole = ELMRegressor(hidden=100).fit(X[~recent], y[~recent]).score(X[recent], y[recent])
    online = streamed(ELMRegressor(hidden=100), X[~recent], y[~recent], 200)
    assert online.score(X[recent], y[recent]) > whole - 0.05 > 0.85


@pytest.mark.parametrize("chunk_rows", [1, 150])
@pytest.mark.parametrize(("stream", "n_warnings"), [("sorted", 1), ("timed", 0)])
def test_only_rows_that_leave_the_nodes_behind_are_reported(stream, n_warnings, chunk_rows, caplog):
    X, y = (SORTED_X, SORTED_Y) if stream == "sorted" else timed_rows(1200)
    model = fit(X[:150], y[:150], method="rkelm", hidden=60, gamma=0.5, scale="standard")
    for start in range(150, 1200, chunk_rows):
        model.update(X[start : start + chunk_rows], y[start : start + chunk_rows], jobs=1)
    assert caplog.text.count("badly even after learning") == n_warnings


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classes", "values", "label sets"])
def test_a_steady_noisy_stream_raises_no_alarm(task, caplog):
    X, y = blobs(3000, 4)
    noise = np.random.default_rng(0).standard_t(2, 3000)
    y = {"classes": y, "values": X[:, 0] + noise, "label sets": X[:, :3] + noise[:, None] > 0}[task]
    online = streamed(OnlineELM(hidden=100, jobs=1), X, y, 40)
    assert online.frozen and "badly" not in caplog.text


def rare_positives():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(7000, 5))
    y = (X[:, 0] + X[:, 1] + rng.normal(size=7000) > 3).astype(int)
    y[:20] = 0
    return (X[:3000], y[:3000]), (X[3000:], y[3000:])


@pytest.mark.parametrize("interface", ["sklearn", "library"])
def test_balanced_holds_when_the_first_chunk_lacks_a_class(interface):
    rows, (X, y) = rare_positives()
    options = {"hidden": 40, "C": 10, "class_weight": "balanced"}
    whole = balanced_accuracy_score(y, ELMClassifier(**options).fit(*rows).predict(X))
    if interface == "sklearn":
        online = streamed(ELMClassifier(**options), *rows, 20, classes=[0, 1])
    else:
        online = streamed(OnlineELM(**options), *rows, 20)
    assert balanced_accuracy_score(y, online.predict(X)) > whole - 0.03 > 0.8


def test_class_weights_that_no_longer_balance_are_reported(caplog):
    X, y = blobs(900, 4)
    model = fit(X[:300], y[:300], class_weight="balanced").update(X[300:400], y[300:400])
    assert "balanced" not in caplog.text
    model.update(X[400:], np.zeros(500, int))
    assert "no longer make the classes balanced" in caplog.text


@settings(max_examples=12)
@given(
    cuts=st.sets(st.integers(31, 99), max_size=8),
    half_life=st.floats(5, 500),
    method=st.sampled_from(["rkelm", "fsvd"]),
)
def test_a_half_life_weighs_rows_by_their_age_whatever_the_chunks(cuts, half_life, method):
    (X, y), weights = blobs(100, 4), 1 + np.arange(100) % 3
    model = fit(X[:30], y[:30], weights=weights[:30], method=method)
    for rows in np.split(np.arange(100), [30, *sorted(cuts)])[1:]:
        model.update(X[rows], y[rows], weights=weights[rows], half_life=half_life)
    faded = weights * 0.5 ** (np.minimum(99 - np.arange(100), 70) / half_life)
    assert_close(model.decision_function(X), ridge_scores(model, X, one_hot(y), X, faded))


@pytest.mark.parametrize("options", [{}, {"direct": True, "direct_scale": "none", "direct_c": 1}])
def test_a_half_life_follows_labels_that_change_their_meaning(options):
    X, y = blobs(1500, 12)
    moved = (y + 1) % 3
    online = streamed(OnlineELM(hidden=40, half_life=50, **options), X[:1000], y[:1000], 250)
    streamed(online, X[1000:1300], moved[1000:1300], 100)
    assert np.mean(online.predict(X[1300:]) == moved[1300:]) > 0.75


def test_faded_rows_are_forgotten_only_with_a_refit():
    X, y = blobs(100, 4)
    model = fit(X[:50], y[:50]).update(X[50:], y[50:], half_life=20)
    for change in (lambda: model.forget(X[50:], y[50:]), lambda: grow(model, X, y, hidden=20)):
        with pytest.raises(ModelError, match=r"--half-life.*--refit"):
            change()
    for options in ({"half_life": 0}, {"half_life": "9"}, {"half_life": 9, "refit": (X, y)}):
        with pytest.raises(OptionError, match="--half-life"):
            model.update(X, y, **options)
    model.forget(X[50:], y[50:], refit=(X[:50], y[:50]))
    assert_same_model(model, fit(X[:50], y[:50]), X)


def test_a_refused_chunk_is_not_held():
    X, y = timed_rows(60)
    online = OnlineELM(hidden=30, task="regression").partial_fit(X[:5, :3], y[:5])
    with pytest.raises(DataError, match="too large"):
        online.partial_fit(X[5:7, :3], [1e200, 0])
    assert online.partial_fit(X[5:, :3], y[5:]).model.n_rows == 60


@pytest.mark.parametrize("method", ["predict", "decision_function", "predict_proba"])
def test_online_predictions_keep_the_budget(method):
    X, y = blobs(100)
    online = OnlineELM(hidden=20, mem="1G").partial_fit(X, y)
    online._run["mem"] = "1M"
    with pytest.raises(BudgetError):
        getattr(online, method)(X)
