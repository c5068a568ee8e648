"""Rows can be added, removed and shared out in any way, and the model is the batch model."""

import copy
import os
import pickle
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    UPDATABLE,
    assert_close,
    assert_same_model,
    blobs,
    documents,
    fit,
    libsvm,
    one_hot,
    ridge_scores,
    store,
)

from ooc_elm import DataError, ModelError, OnlineELM, OptionError, grow, load_model, merge

N = 60
X, Y = blobs(N, 20)
DATA = {
    "classes": (X, Y),
    "values": (X, np.sin(X[:, 0])),
    "text": documents(N, 900),
    "label sets": (X, X[:, :3] > 0.5),
}
chunkings = st.builds(
    lambda order, cuts: np.split(np.array(order), sorted(cuts)),
    st.permutations(range(N)),
    st.sets(st.integers(1, N - 1), min_size=1, max_size=6),
)
cases = st.tuples(st.sampled_from(list(DATA)), st.sampled_from(UPDATABLE), st.booleans())


@cache
def batch(name="classes", method="fsvd", plain=False, **options):
    """A model of all rows, which tests must not change."""
    return fit(*DATA[name], method=method, plain=plain, **options)


def shard(case, rows, **options):
    data, y = DATA[case[0]]
    return fit(data[rows], y[rows], like=batch(*case, **options))


@settings(max_examples=25)
@given(case=cases, chunks=chunkings)
def test_chunks_and_merged_shards_equal_batch(case, chunks):
    (data, y), shards = DATA[case[0]], [shard(case, rows) for rows in chunks]
    assert_same_model(merge(shards), batch(*case), data)
    for rows in chunks[1:]:
        shards[0].update(data[rows], y[rows])
    assert_same_model(shards[0], batch(*case), data)


@settings(max_examples=10)
@given(case=cases, order=st.permutations(range(N)))
def test_one_by_one_equals_batch(case, order):
    (data, y), model = DATA[case[0]], shard(case, order[:1])
    for row in order[1:]:
        assert np.isfinite(model.decision_function(data[[row]])).all()
        model.update(data[[row]], y[[row]])
    assert_same_model(model, batch(*case), data)


@settings(max_examples=10)
@given(case=cases, chunks=chunkings)
def test_saving_between_updates_changes_nothing(case, chunks, tmp_path):
    (data, y), path = DATA[case[0]], tmp_path / "model.h5"
    shard(case, chunks[0]).save(path)
    for rows in chunks[1:]:
        load_model(path).update(data[rows], y[rows]).save(path)
    assert_same_model(load_model(path), batch(*case), data)


@settings(max_examples=25)
@given(case=cases, chunks=chunkings)
def test_forgetting_equals_never_learning(case, chunks):
    (data, y), model = DATA[case[0]], copy.deepcopy(batch(*case))
    for rows in chunks[1:]:
        model.forget(data[rows], y[rows])
    assert_same_model(model, shard(case, chunks[0]), data)


@settings(max_examples=10)
@given(method=st.sampled_from(UPDATABLE), chunks=chunkings)
def test_updating_and_forgetting_follow_the_recursive_formulas(method, chunks):
    case, y = ("values", method, True), DATA["values"][1]
    model, H = shard(case, chunks[0]), batch(*case).transform(X)
    P = np.linalg.inv(np.eye(12) / 10 + H[chunks[0]].T @ H[chunks[0]])
    beta = P @ H[chunks[0]].T @ y[chunks[0]]
    for sign, rows in [*((1, rows) for rows in chunks[1:]), (-1, chunks[0])]:
        K = H[rows]
        P = P - sign * P @ K.T @ np.linalg.solve(np.eye(len(K)) + sign * K @ P @ K.T, K @ P)
        beta = beta + sign * P @ K.T @ (y[rows] - K @ beta)
        (model.update if sign > 0 else model.forget)(X[rows], y[rows])
        assert_close(model.predict(X), H @ beta)


@settings(max_examples=25)
@given(case=cases, order=st.permutations(range(N)), more=st.integers(1, 4))
def test_growing_equals_training_on_the_grown_layer(case, order, more):
    (data, y), model = DATA[case[0]], batch(*case)
    for _ in range(2):
        model = grow(model, data[order], y[order], hidden=model.n_hidden + more)
    assert model.n_hidden == 12 + 2 * more and batch(*case).n_hidden == 12
    assert_close(model.transform(data)[:, :12], batch(*case).transform(data))
    assert_same_model(model, fit(data, y, like=model), data)


@settings(max_examples=10)
@given(case=cases, C=st.floats(1e-3, 1e4))
def test_solving_for_another_c_equals_training_with_it(case, C):
    (data, y), model = DATA[case[0]], batch(*case)
    expected = fit(data, y, like=model, C=C)
    assert_same_model(merge([model], C=C), expected, data)
    assert_same_model(copy.deepcopy(model).solve(C), expected, data)
    assert model.C == 10


@pytest.mark.slow
@settings(max_examples=40)
@given(
    name=st.sampled_from(list(DATA)),
    method=st.sampled_from(UPDATABLE),
    precision=st.sampled_from(["float32", "int8"]),
    activation=st.sampled_from(["sigmoid", "hardlimit", "gaussian"]),
    chunks=chunkings,
)
def test_rounding_never_gets_a_rightful_forget_refused(name, method, precision, activation, chunks):
    data, y = DATA[name]
    options = {} if method == "rkelm" else {"activation": activation}
    model = copy.deepcopy(batch(name, method, precision=precision, **options))
    for rows in [*chunks[1:], *chunks[0][:, None]]:
        model.forget(data[rows], y[rows])
    assert model.n_rows == 0
    assert_same_model(model.update(data, y), fit(data, y, like=model), data)


@pytest.mark.parametrize("precision", ["float64", "float32", "int8"])
def test_nearly_all_of_many_rows_can_be_forgotten(precision):
    rows, y = blobs(20_000)
    model = fit(rows, y, method="rkelm", hidden=50, precision=precision)
    assert model.forget(rows[:2:-1], y[:2:-1]).n_rows == 3


@pytest.mark.parametrize(
    ("rows", "y", "weights", "evidence"),
    [
        (X[:2], [0, 7], None, "class"),
        (X[:30], [0] * 30, None, "negative"),
        (X + 1, Y, None, "hashes differ"),
        (X[:3], Y[:3], [50, 50, 50], "weights"),
        (np.repeat(9 * X[:1], 15, axis=0), [0] * 15, None, "indefinite"),
    ],
)
def test_rows_never_learned_are_refused_and_change_nothing(rows, y, weights, evidence):
    model = fit(X[:-1], Y[:-1], like=batch()).update(X[-1:], Y[-1:])
    with pytest.raises(ModelError, match=f"never learned.*{evidence}"):
        model.forget(rows, y, weights=weights)
    assert_same_model(model, batch(), X)
    assert_same_model(model.update(X[:1], Y[:1]).forget(X[:1], Y[:1]), batch(), X)


@pytest.mark.parametrize("n_rows", [1, 30])
@pytest.mark.parametrize("label", [1e308, "text"])
def test_a_refused_update_changes_nothing(n_rows, label):
    model = copy.deepcopy(batch("values"))
    with pytest.raises(DataError):
        model.update(X[:n_rows], [label] * n_rows, weights=[100] * n_rows)
    assert_same_model(model, batch("values"), X)


def test_forgetting_a_centre_is_pointed_out(caplog):
    fit(X, Y, method="rkelm", hidden=N).forget(X[:5], Y[:5])
    assert "5 of the forgotten rows are still held" in caplog.text


@pytest.mark.parametrize("method", UPDATABLE)
@pytest.mark.parametrize("step", [1, 30])
@pytest.mark.filterwarnings("ignore:X has 20 columns")
def test_classes_and_features_may_come_late(method, step):
    rows, y = X.copy(), np.r_[Y[:30] + 5, 3 * Y[30:]]
    rows[:30, 15:] = 0
    model = fit(rows[:30, :15], y[:30], method=method)
    for start in range(30, N, step):
        model.update(rows[start : start + step], y[start : start + step])
    assert model.classes.tolist() == [0, 3, 5, 6, 7] and model.info()["n_features"] == 20
    assert_close(model.decision_function(rows), ridge_scores(model, rows, one_hot(y), rows))


def test_class_weights_stay_frozen_through_changes():
    y = np.minimum(Y, 1)
    whole = fit(X, y, class_weight="balanced")
    part = fit(X[:20], y[:20], like=whole)
    assert_same_model(copy.deepcopy(whole).forget(X[20:], y[20:]), part, X)
    assert_same_model(part.update(X[20:22], y[20:22]).update(X[22:], y[22:]), whole, X)


@pytest.mark.slow
def test_single_rows_do_not_drift():
    """Set OOC_ELM_SLOW for 100,000 rows, which takes a minute or two."""
    rows, y = blobs(50 + (100_000 if os.environ.get("OOC_ELM_SLOW") else 2000), 4)
    model = fit(rows[:50], y[:50], method="rkelm", hidden=8, C=1e4)
    for row in range(50, len(y)):
        model.update(rows[row : row + 1], y[row : row + 1], mem="1G", jobs=1)
    assert_same_model(model, fit(rows, y, like=model), rows[:100])


def test_a_hundred_thousand_rotations_keep_the_batch_factor():
    rows, y = blobs(100_050, 4)
    start = fit(rows[:50], y[:50], method="rkelm", hidden=8, C=1e4)
    factor, whole = start._state.nodes.factor, fit(rows, y, like=start)._state.nodes.factor
    codes, weight = (
        start.transform(rows[50:]) - start._state.nodes.coding.shift,
        np.ones(1),
    )
    for row in codes[:, None]:
        factor.add_rows(row, weight)
    assert_close(np.tril(factor.sums.spare), np.tril(whole.sums.spare), 1e-8)


@settings(max_examples=12)
@given(
    method=st.sampled_from(["rkelm", "elm", "fsvd"]),
    cuts=st.sets(st.integers(1, N - 1), max_size=8),
)
def test_online_learning_does_not_depend_on_the_chunks(method, cuts):
    y = np.where(np.arange(N) < 30, Y, Y + 1)
    online = OnlineELM(method, 10, C=10)
    for start, stop in pairwise([0, *sorted(cuts), N]):
        online.partial_fit(X[start:stop], y[start:stop])
        assert online.model.n_rows == stop and set(online.predict(X)) <= set(y[:stop])
    assert online.frozen
    assert_same_model(online.model, OnlineELM(method, 10, C=10).partial_fit(X, y).model, X)
    assert_close(online.decision_function(X), ridge_scores(online.model, X, one_hot(y), X))


@pytest.mark.slow
def test_online_learning_row_by_row_keeps_no_archive():
    (rows, y), online, sizes = blobs(300), OnlineELM(hidden=30), []
    names, right = np.array(["ant", "bee", "cat"])[y], 0
    with pytest.raises(ModelError, match="No rows"):
        online.predict(rows)
    for row in range(300):
        right += row and online.predict(rows[[row]])[0] == names[row]
        online.partial_fit(rows[[row]], names[[row]])
        sizes += [len(pickle.dumps(online))] if row in (100, 299) else []
    assert right > 200 and sizes[1] < sizes[0] + 100


def test_online_learning_takes_centres_and_files(tmp_path):
    online = OnlineELM(centres=X[:10], gamma=0.05, C=10, plain=True)
    for rows in np.split(np.arange(N), [4, 30]):
        online.partial_fit(store(tmp_path / "rows.h5", X[rows], Y[rows]))
    expected = fit(X, Y, method="rkelm", hidden=10, centres=X[:10], gamma=0.05, plain=True)
    assert_same_model(online.model, expected, X)


@pytest.mark.parametrize("reason", ["slim", "kelm"])
def test_a_model_without_sums_predicts_and_says_why_it_cannot_change(reason, tmp_path):
    model = batch() if reason == "slim" else fit(X, Y, method="kelm")
    model.save(tmp_path / "model.h5", slim=reason == "slim")
    loaded = load_model(tmp_path / "model.h5")
    assert_same_model(loaded, model, X, 1e-12)
    assert not loaded.info()["updatable"]
    for change in (
        lambda: loaded.update(X, Y),
        lambda: loaded.forget(X, Y),
        lambda: loaded.solve(1),
        lambda: merge([loaded, loaded]),
        lambda: grow(loaded, X, Y, hidden=99),
    ):
        with pytest.raises(ModelError, match=reason):
            change()


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        ({"method": "elm"}, "method"),
        ({"hidden": 13}, "number of hidden nodes"),
        ({"seed": 1}, "seed"),
        ({"activation": "tanh"}, "activation"),
        ({"scale": "unit"}, "scale"),
        ({"task": "regression"}, "task"),
        ({"precision": "float32"}, "precision"),
        ({"class_weight": {0: 2}}, "class weights"),
        ({"data": X[::-1] * 1.5}, "their rows"),
    ],
)
def test_merge_names_the_difference(options, difference):
    with pytest.raises(ModelError, match=f"differ in .*{difference}"):
        merge([batch(), fit(**{"data": X, "y": Y} | options)])


def test_grow_needs_exactly_the_rows_learned():
    for rows, y in [(X[1:], Y[1:]), (X + 1, Y), (X, Y[::-1]), (X, Y + 5)]:
        with pytest.raises(ModelError, match="not exactly"):
            grow(batch(), rows, y, hidden=20)
    with pytest.raises(OptionError, match="new total"):
        grow(batch(), X, Y, hidden=12)
    with pytest.raises(OptionError, match="contradicts --like"):
        fit(X, Y, like=batch(), hidden=20)


@pytest.mark.slow
def test_the_commands_change_a_model_as_the_library_does(cli, tmp_path):
    first, rest = store(tmp_path / "a.h5", X[:30], Y[:30]), libsvm(X[30:], Y[30:])
    (tmp_path / "b.svm").write_text(rest)
    start = fit(first, output=tmp_path / "a.model.h5")
    cli("update", "a.model.h5", "-", "-o", "updated.h5", input=rest)
    cli("train", "b.svm", "--like", "a.model.h5")
    cli("merge", "a.model.h5", "b.model.h5", "-o", "merged.h5")
    for name in ("updated.h5", "merged.h5"):
        assert_same_model(load_model(tmp_path / name), fit(X, Y, like=start), X)
    cli("grow", "merged.h5", "b.svm", "a.h5", "--hidden", 15, "-o", "merged.h5")
    cli("forget", "merged.h5", "b.svm", "-o", "merged.h5")
    grown = load_model(tmp_path / "merged.h5")
    assert grown.n_hidden == 15
    assert_same_model(grown, fit(first, like=grown), X)
