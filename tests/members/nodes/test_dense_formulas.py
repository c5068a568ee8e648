"""Every method, node and scaling against its formula, written densely in NumPy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import (
    UPDATABLE,
    assert_close,
    assert_same_model,
    blobs,
    dense,
    documents,
    fit,
    one_hot,
    ridge,
    ridge_scores,
    sigmoid,
    with_ones,
)

import ooc_elm
from ooc_elm.data.arrays.in_memory import ArraySource

X, Y = blobs()
PROBE = blobs(30, seed=1)[0]
PLAIN = {"plain": True, "precision": "float64"}


def low_rank(n_rows, seed=0):
    rows, y = blobs(n_rows, 3, seed=seed)
    return rows @ np.random.default_rng(5).standard_normal((3, 40)), y


def drawn_rows(model, rows):
    """The numbers of the rows that the nodes were made from, in order."""
    hashes = np.concatenate([block.feature_hashes() for block in ArraySource(rows).blocks()])
    numbers = {value: number for number, value in enumerate(hashes.tolist())}
    (nodes,) = model._state.nodes.layer.parts
    return np.array([numbers[value] for value in nodes.row_hashes.tolist()])


def node_inputs(model, rows):
    outputs = model.transform(rows)
    return np.log(outputs / (1 - outputs))


@pytest.mark.parametrize("make", [blobs, documents, low_rank])
def test_plain_fsvd_is_the_published_algorithm(make):
    (rows, y), probe = make(400), make(30, seed=1)[0]
    model = fit(rows, y, hidden=35, subset_rows=30, **PLAIN)
    drawn, vectors = drawn_rows(model, rows), []
    assert len(set(drawn)) == len(drawn)
    for subset in drawn.reshape(-1, 30):
        matrix = with_ones(rows[subset])
        left, _, right = np.linalg.svd(matrix, full_matrices=False)
        signs = np.sign(left[np.abs(left).argmax(axis=0), np.arange(left.shape[1])])
        vectors += list(signs[:, None] * right)[: min(15, np.linalg.matrix_rank(matrix))]
    W = np.array(vectors[:35]).T
    H, H_probe = sigmoid(with_ones(rows) @ W), sigmoid(with_ones(probe) @ W)
    beta = np.linalg.solve(np.eye(35) / 10 + H.T @ H, H.T @ one_hot(y))
    assert_close(model.transform(probe), H_probe, 1e-9)
    assert_close(model.beta, beta, 1e-7)
    assert_close(model.decision_function(probe), H_probe @ beta, 1e-8)
    assert not model.intercept.any()


@pytest.mark.parametrize("make", [blobs, documents])
def test_plain_svd_projects_on_the_singular_vectors_of_all_rows(make):
    rows, y = make(150)
    expected = with_ones(rows) @ np.linalg.svd(with_ones(rows), full_matrices=False)[2][:4].T
    actual = node_inputs(fit(rows, y, method="svd", hidden=4, **PLAIN), rows)
    # Wide data gets a few passes of subspace iteration, so its vectors are approximate.
    singular = np.linalg.norm(expected, axis=0)
    assert_close(np.abs(actual.T @ expected) / singular**2, np.eye(4), 0.01)
    assert_close(np.linalg.norm(actual, axis=0) / singular, np.ones(4), 1e-4)


@pytest.mark.parametrize("make", [blobs, documents])
def test_plain_elm_has_uniform_weights(make):
    rows, y = make(100)
    model = fit(rows, y, method="elm", hidden=200, **PLAIN)
    biases = node_inputs(model, np.zeros((1, rows.shape[1])))
    weights = node_inputs(model, np.eye(rows.shape[1])) - biases
    for values in (weights, biases):
        assert np.abs(values).max() <= 1
        assert_close(np.quantile(values, [0.25, 0.5, 0.75]), [-0.5, 0, 0.5], 0.2)
    assert np.linalg.matrix_rank(weights[:12]) == 12
    assert_close(model.transform(rows), sigmoid(rows @ weights + biases), 1e-9)


ACTIVATIONS = {
    "tanh": np.tanh,
    "sin": np.sin,
    "relu": lambda z: np.maximum(z, 0),
    "hardlimit": lambda z: 1.0 * (z >= 0),
    "where(x > 0, x, expm1(x)) / 2": lambda z: np.where(z > 0, z, np.expm1(z)) / 2,
}


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(name, precision):
    expected = ACTIVATIONS[name](node_inputs(fit(X, Y, **PLAIN), PROBE))
    model = fit(X, Y, activation=name, plain=True, precision=precision)
    assert_close(model.transform(PROBE), expected, 1e-9 if precision == "float64" else 1e-5)


def test_the_gaussian_activation_measures_distance_to_the_weights():
    sigmoids = fit(X, Y, **PLAIN)
    weights = node_inputs(sigmoids, np.eye(12)) - node_inputs(sigmoids, np.zeros((1, 12)))
    model = fit(X, Y, activation="gaussian", gamma=0.1, **PLAIN)
    assert_close(model.transform(PROBE), np.exp(-0.1 * cdist(PROBE, weights.T) ** 2), 1e-9)


KERNELS = {
    "rbf": lambda a, b: np.exp(-0.05 * cdist(a, b) ** 2),
    "linear": lambda a, b: a @ b.T,
    "polynomial": lambda a, b: (0.05 * a @ b.T + 0.5) ** 3,
    "sigmoid": lambda a, b: np.tanh(0.05 * a @ b.T + 0.5),
    "cosine": lambda a, b: 1 - cdist(a, b, "cosine"),
    "exp(-gamma * d)": lambda a, b: np.exp(-0.05 * cdist(a, b)),
    "dot / (1 + d2)": lambda a, b: a @ b.T / (1 + cdist(a, b) ** 2),
}


@pytest.mark.parametrize("make", [blobs, documents])
@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("name", KERNELS)
def test_kernels(name, precision, make):
    rows, y = make(80)
    options = {"kernel": name, "precision": precision}
    options |= {"gamma": 0.05} if name not in ("linear", "cosine", "dot / (1 + d2)") else {}
    options |= {"offset": 0.5} if name in ("polynomial", "sigmoid") else {}
    options |= {"degree": 3} if name == "polynomial" else {}
    model = fit(rows, y, method="rkelm", hidden=40, plain=True, **options)
    expected = KERNELS[name](dense(rows), dense(rows[drawn_rows(model, rows)]))
    tolerance = 1e-9 if precision == "float64" else 1e-5 * np.abs(expected).max()
    assert_close(model.transform(rows), expected, tolerance)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


SCALINGS = {
    "none": lambda rows, seen: rows,
    "maxabs": lambda rows, seen: rows / np.abs(seen).max(axis=0),
    "minmax": lambda rows, seen: 2 * (rows - seen.min(axis=0)) / np.ptp(seen, axis=0) - 1,
    "standard": lambda rows, seen: (rows - seen.mean(axis=0)) / seen.std(axis=0),
    "unit": lambda rows, seen: unit(rows),
    "tfidf": lambda rows, seen: unit(
        np.sign(rows)
        * np.log1p(np.abs(rows))
        * (np.log((1 + len(seen)) / (1 + (seen != 0).sum(axis=0))) + 1)
    ),
}


@pytest.mark.parametrize("name", SCALINGS)
def test_scalings(name):
    rows, probe = (np.where(np.abs(a) < 0.3, 0, a) * np.arange(1, 13) for a in (X, PROBE))
    model = fit(rows, Y, method="rkelm", kernel="linear", centres=rows[:12], scale=name, **PLAIN)
    expected = SCALINGS[name](probe, rows) @ SCALINGS[name](rows[:12], rows).T
    assert_close(model.transform(probe), expected, 1e-9)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("method", UPDATABLE)
def test_output_weights_are_weighted_ridge(method, plain):
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 3], len(X))
    model = fit(X, Y, method=method, plain=plain, weights=weights)
    scores = model.decision_function(PROBE)
    assert_close(scores, ridge_scores(model, X, one_hot(Y), PROBE, weights))
    assert_close(scores, model.transform(PROBE) @ model.beta + model.intercept)


def test_held_out_rows_are_learned_with_all_their_copies():
    rows, y = blobs(5000)
    rows, y = np.r_[rows, rows[:2000]], np.r_[y, y[:2000]]
    weights = np.resize([1, 2, 0.5, 1], len(y))
    model = fit(rows, y, hidden=None, max_hidden=40, C=None, weights=weights)
    assert model.info()["held_out"]["scheme"] == "hold-out" and model.n_rows == 7000
    assert_close(
        model.decision_function(PROBE), ridge_scores(model, rows, one_hot(y), PROBE, weights)
    )


def test_the_intercept_is_not_penalised():
    model, lifted = (fit(X, X[:, 0] + lift, C=1e-3, task="regression") for lift in (0, 1e6))
    assert_close(lifted.predict(PROBE) - 1e6, model.predict(PROBE))


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3.0, 1: 0.25}])
def test_class_weights_are_row_weights(class_weight):
    y = np.minimum(Y, 1)
    by_class = len(y) / 2 / np.bincount(y) if class_weight == "balanced" else np.array([3, 0.25])
    model = fit(X, y, class_weight=class_weight)
    assert_close(
        model.decision_function(PROBE), ridge_scores(model, X, one_hot(y), PROBE, by_class[y])
    )


def test_a_whole_weight_is_that_many_copies():
    template, copies = fit(X, Y), np.resize([1, 2, 3], len(X))
    repeated = fit(np.repeat(X, copies, axis=0), np.repeat(Y, copies), like=template)
    weighted = fit(X, Y, weights=copies, like=template)
    assert_close(weighted.decision_function(PROBE), repeated.decision_function(PROBE))


def kernel_ridge(rows, T, probe, intercept):
    system, constant = KERNELS["rbf"](rows, rows) + np.eye(len(rows)) / 10, 0
    if intercept:
        ones = np.linalg.solve(system, np.ones(len(rows)))
        constant = ones @ T / ones.sum()
    return KERNELS["rbf"](probe, rows) @ np.linalg.solve(system, T - constant) + constant


@pytest.mark.parametrize("plain", [False, True])
def test_kelm_is_kernel_ridge_with_exact_leave_one_out(plain):
    rows, y = X[:50], np.sin(X[:50, 0])
    model = fit(rows, y, method="kelm", gamma=0.05, scale="none", plain=plain)
    assert_close(model.predict(PROBE), kernel_ridge(rows, y, PROBE, not plain))
    errors = [
        kernel_ridge(np.delete(rows, i, 0), np.delete(y, i), rows[[i]], not plain) - y[i]
        for i in range(50)
    ]
    assert_close(model.info()["held_out"]["rmse"], np.sqrt(np.mean(np.square(errors))))


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("n_copied", [0, 20])
def test_leave_one_out_equals_refitting_without_each_row(plain, n_copied):
    owners = np.r_[:60, :n_copied]
    rows, y = X[owners], np.sin(X[owners, 0])
    model = fit(rows, y, plain=plain)
    H, errors = model.transform(rows), []
    for i in range(60):
        beta, constant = ridge(H[owners != i], y[owners != i], 10, intercept=not plain)
        errors.append(H[i] @ beta + constant - y[i])
    assert_close(model.info()["held_out"]["rmse"], np.sqrt(np.mean(np.square(errors))))


def test_choices_are_scored_on_the_validation_rows():
    validation = (PROBE, np.sin(PROBE[:, 0]))
    model = fit(X, np.sin(X[:, 0]), C=None, validation=validation)
    assert_close(model.info()["held_out"]["rmse"], model.evaluate(*validation)["rmse"])
    assert_same_model(model, fit(X, np.sin(X[:, 0]), like=model), PROBE)


def test_the_linear_part_is_ridge_on_the_features():
    rows, y = documents(150, 300)
    model = fit(rows, y, direct=True, direct_scale="none", direct_c=0.1, direct_passes=200)
    share, probe = model.info()["members"]["linear"], documents(20, 300, seed=1)[0]
    beta, constant = ridge(dense(rows), one_hot(y), 0.1)
    nodes = model.transform(probe) @ model.beta + model.intercept
    assert share > 0
    expected = (1 - share) * nodes + share * (probe @ beta + constant)
    assert_close(model.decision_function(probe), expected, 1e-3)


@pytest.mark.parametrize("n_rows", [1, 4, 5])
def test_a_few_rows_score_as_they_do_among_many(n_rows):
    rows, y = documents()
    model = ooc_elm.train(rows, y, method="fsvd", hidden=120, C=1)
    assert_close(model.decision_function(rows[:n_rows]), model.decision_function(rows)[:n_rows])
