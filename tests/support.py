"""Small data sets, dense reference formulas and shortcuts for the tests of learning."""

import numpy as np
from scipy import sparse

import ooc_elm
from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.block import Block
from ooc_elm.passes import planner

UPDATABLE = ("fsvd", "rkelm", "elm", "svd")
METHODS = (*UPDATABLE, "kelm")


def blobs(n_rows=200, width=12, n_classes=3, seed=0):
    """Overlapping classes of dense rows, whose values float32 holds exactly."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(n_rows) % n_classes
    centres = np.random.default_rng(99).standard_normal((n_classes, width))
    X = 0.7 * centres[y] + rng.standard_normal((n_rows, width))
    return X.astype(np.float32).astype(np.float64), y


def documents(n_rows=300, width=3000, n_classes=3, length=20, seed=0):
    """Sparse counts of words: a few common ones, and many that lean towards one class."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(n_rows) % n_classes
    words = rng.integers(width // n_classes, size=(n_rows, length)) * n_classes
    words += np.where(
        rng.random(words.shape) < 0.4, y[:, None], rng.integers(n_classes, size=words.shape)
    )
    words[:, :2] = rng.integers(6, size=(n_rows, 2))
    rows = np.repeat(np.arange(n_rows), length)
    return sparse.csr_array((np.ones(words.size), (rows, words.ravel())), (n_rows, width)), y


def dense(X):
    return X.toarray() if sparse.issparse(X) else X


def fit(data, y=None, **options):
    """Train with enough given that nothing is searched for."""
    given = {"method": "fsvd", "hidden": 12, "C": 10.0, "jobs": 1}
    if "like" in options:
        given = {"jobs": 1}
    elif options.get("method") == "kelm":
        del given["hidden"]
    return ooc_elm.train(data, y, **given | options)


def as_block(X, y=None):
    return Block.concatenate(ArraySource(X, y).blocks())


def store(path, X, y=None, **options):
    ooc_elm.write_dataset([(X, y)], path, **options).close()
    return path


def libsvm(X, labels, base=1):
    return "".join(
        " ".join([str(label), *(f"{i + base}:{x!r}" for i, x in enumerate(row) if x)]) + "\n"
        for label, row in zip(labels, dense(X).tolist(), strict=True)
    )


def one_hot(y):
    return (np.asarray(y)[:, None] == np.unique(y)).astype(float)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def with_ones(X):
    return np.column_stack([dense(X), np.ones(X.shape[0])])


def ridge(H, T, C, weights=None, intercept=True):
    """The weights and the unpenalised intercept."""
    weights = np.ones(len(H)) if weights is None else weights
    mean_h, mean_t = (intercept * np.average(a, axis=0, weights=weights) for a in (H, T))
    weighted = (H - mean_h).T * weights
    beta = np.linalg.solve(
        np.eye(H.shape[1]) / C + weighted @ (H - mean_h), weighted @ (T - mean_t)
    )
    return beta, mean_t - mean_h @ beta


def ridge_scores(model, X, T, probe, weights=None):
    """What dense ridge on the model's hidden layer says about `probe`."""
    plain = model.info()["settings"]["plain"]
    beta, constant = ridge(model.transform(X), T, model.C, weights, not plain)
    return model.transform(probe) @ beta + constant


def assert_close(actual, expected, tolerance=1e-6):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def assert_same_model(a, b, probe, tolerance=1e-6):
    assert (a.n_rows, a.n_hidden, a.classes.tolist()) == (b.n_rows, b.n_hidden, b.classes.tolist())
    assert_close(a.decision_function(probe), b.decision_function(probe), tolerance)


def use_workers(monkeypatch):
    """Make small data go the way of large data: to workers, in many tasks."""
    monkeypatch.setattr(planner, "WORKER_FLOPS", 0)
    monkeypatch.setattr(planner, "TASK_FLOPS", 3e7)
    monkeypatch.setattr(planner, "_FLOPS_PER_RESULT_BYTE", 0)
