"""Streamed metrics and probabilities, against scikit-learn's on whole arrays."""

import numpy as np
import pytest
from support import assert_close, blobs, fit, one_hot

from ooc_elm import ModelError
from ooc_elm.passes import planner

reference = pytest.importorskip("sklearn.metrics")


@pytest.fixture(autouse=True)
def many_tasks(monkeypatch):
    monkeypatch.setattr(planner, "TASK_FLOPS", 5e6)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_classification(n_classes):
    model, (X, y) = fit(*blobs(300, 6, n_classes)), blobs(3000, 6, n_classes, seed=1)
    X, y = X[(y > 0) | (X[:, 0] > 0)], y[(y > 0) | (X[:, 0] > 0)]
    result, chosen, proba = model.evaluate(X, y), model.predict(X), model.predict_proba(X)
    expected = {
        "n_rows": len(y),
        "accuracy": reference.accuracy_score(y, chosen),
        "balanced_accuracy": reference.balanced_accuracy_score(y, chosen),
        "f1": reference.f1_score(y, chosen, average="binary" if n_classes == 2 else "macro"),
        "macro_f1": reference.f1_score(y, chosen, average="macro"),
        "log_loss": reference.log_loss(y, proba),
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected)
    assert_close(result["auc"], reference.roc_auc_score(one_hot(y), proba), 1e-3)
    assert result["confusion_matrix"] == reference.confusion_matrix(y, chosen).tolist()


@pytest.mark.parametrize("lift", [0, 1e9])
def test_regression(lift):
    X = blobs(2000)[0]
    y = np.sort(np.sin(X[:, 0])) + X[:, 1] + lift
    model = fit(X[::10], y[::10])
    result, values = model.evaluate(X, y), model.predict(X)
    expected = {
        "rmse": reference.mean_squared_error(y, values) ** 0.5,
        "mae": reference.mean_absolute_error(y, values),
        "r2": reference.r2_score(y, values),
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected)
    with pytest.raises(ModelError, match="no probabilities"):
        model.predict_proba(X)


def test_label_sets():
    X = blobs(2000)[0]
    truth = X[:, :6] > 0.8
    model = fit(X[:300], truth[:300], hidden=40)
    chosen = np.array([np.isin(model.classes, labels) for labels in model.predict(X)])
    ranked = np.take_along_axis(truth, np.argsort(-model.decision_function(X)), axis=1)
    expected = {
        "micro_f1": reference.f1_score(truth, chosen, average="micro"),
        "macro_f1": reference.f1_score(truth, chosen, average="macro"),
        "exact_match": reference.accuracy_score(truth, chosen),
        **{f"precision_at_{k}": ranked[:, :k].mean() for k in (1, 3, 5)},
    }
    result = model.evaluate(X, truth)
    assert {name: result[name] for name in expected} == pytest.approx(expected)
    assert result["micro_f1"] > 0.8
    assert_close(model.predict_proba(X).mean(), truth.mean(), 0.03)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_are_calibrated_and_agree_with_the_labels(n_classes):
    model, (X, y) = fit(*blobs(2000, 6, n_classes), hidden=30), blobs(8000, 6, n_classes, seed=1)
    proba = model.predict_proba(X)
    assert proba.min() >= 0 and np.allclose(proba.sum(axis=1), 1)
    assert (model.classes[proba.argmax(axis=1)] == model.predict(X)).all()
    gaps = proba.max(axis=1) - (model.predict(X) == y)
    error = np.abs(np.bincount((15 * proba.max(axis=1)).astype(int), gaps)).sum() / len(y)
    assert model.evaluate(X, y)["ece"] == pytest.approx(error) and error < 0.04
