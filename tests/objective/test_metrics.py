"""Streamed metrics and probabilities, against scikit-learn's on whole arrays."""

import numpy as np
import pytest
from support import assert_close, blobs, fit, one_hot

from ooc_elm import ModelError
from ooc_elm.objective import metrics
from ooc_elm.objective.decision import Decision, fit_cut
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
    assert result["precision"] == pytest.approx(reference.precision_score(y, chosen, average=None))
    assert result["recall"] == pytest.approx(reference.recall_score(y, chosen, average=None))
    each = reference.average_precision_score(one_hot(y), proba, average=None)
    assert_close(result["class_average_precision"], each, 1e-3)
    assert_close(result["average_precision"], each[1] if n_classes == 2 else each.mean(), 1e-3)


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
    expected = reference.average_precision_score(truth, model.decision_function(X))
    assert_close(result["average_precision"], expected, 1e-3)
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


def rare_scores(n_rows=1500):
    rng = np.random.default_rng(0)
    y = (rng.random(n_rows) < 0.04).astype(int)
    second = 0.2 * y + 0.08 * rng.normal(size=n_rows)
    return np.c_[1 - second, second], y, rng.uniform(0.5, 2, n_rows)


@pytest.mark.parametrize("metric", ["f1", "macro_f1", "balanced_accuracy"])
def test_no_cut_beats_the_fitted_one(metric):
    scores, y, weights = rare_scores()

    def value(cut):
        counts = metrics.count(Decision("classification", cut=cut), scores, one_hot(y), weights)
        return metrics.summarise("classification", counts)[metric]

    fitted = value(fit_cut(metric, scores, one_hot(y), weights))
    assert fitted >= max(map(value, np.linspace(-1, -0.4, 25))) > value(0) + 0.2


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_constant_scores_as_the_best_constant_does(n_classes):
    y = np.repeat(np.arange(n_classes), [70, 10, 20][:n_classes])
    truth, task = one_hot(y), "classification"
    counts = metrics.count(Decision(task), truth, truth, np.ones(len(y)))
    answers, shares = [np.full(len(y), k) for k in range(n_classes)], truth * 0 + truth.mean(axis=0)
    average = "binary" if n_classes == 2 else "macro"
    expected = {
        "accuracy": max(reference.accuracy_score(y, answer) for answer in answers),
        "balanced_accuracy": reference.balanced_accuracy_score(y, answers[0]),
        "f1": max(reference.f1_score(y, answer, average=average) for answer in answers),
        "log_loss": reference.log_loss(y, shares),
    }
    constant = metrics.summarise_constant(task, counts)
    assert {name: constant[name] for name in expected} == pytest.approx(expected)


def test_the_rare_class_curves_lie_on_the_exact_ones():
    scores, y, weights = rare_scores()
    decision = Decision("classification")
    curves = metrics.rare_class_curves(metrics.count(decision, scores, one_hot(y), weights))
    false, found, _ = reference.roc_curve(y, scores[:, 1], sample_weight=weights)
    assert curves["column"] == 1
    for point in zip(curves["false_positive_rate"], curves["recall"], strict=True):
        assert ((np.abs(false - point[0]) < 0.05) & (np.abs(found - point[1]) < 0.01)).any()
    groups = curves["calibration"]
    expected = weights @ decision.probabilities(scores)[:, 1]
    assert sum(g["rows"] * g["confidence"] for g in groups) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("rare", [0, 1])
def test_a_rare_class_is_predicted_where_it_is_likelier_whatever_its_score(rare):
    X = blobs(8000, 3)[0]
    y = np.where(X[:, 0] > np.quantile(X[:, 0], 0.98), rare, 1 - rare)
    model = fit(X[:3000], y[:3000], method="rkelm", kernel="linear")
    assert model.decision_function(X)[:, rare].max() < 0.5
    assert model.evaluate(X[3000:], y[3000:])["recall"][rare] > 0.7
    assert (model.predict_proba(X).argmax(axis=1) == model.predict(X)).all()
