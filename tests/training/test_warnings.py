"""A model that is no better than a constant, misses a class or had few judges says so."""

import numpy as np
import pytest
from support import blobs, fit

from ooc_elm.model.fitting.diagnostics import evidence

X, CLASSES = blobs(1500, 6, 4)
TARGETS = {
    "classes": CLASSES,
    "two": CLASSES == 0,
    "rare": X[:, 0] > np.quantile(X[:, 0], 0.97),
    "values": X[:, 0] + X[:, 1],
    "sets": X[:, :4] > 0.5,
}


def warnings_of(X, y, **options):
    return " ".join(fit(X, y, **{"hidden": 40, "C": "auto"} | options).info()["warnings"])


@pytest.mark.parametrize("name", TARGETS)
def test_only_shuffled_labels_are_no_better_than_a_constant(name, caplog):
    y = TARGETS[name]
    assert warnings_of(X, y) == ""
    assert "no better than a constant" in warnings_of(X, np.random.default_rng(0).permutation(y))
    assert "no better than a constant" in caplog.text


@pytest.mark.parametrize("shape", [(300, 2), (40, 60)])
def test_unrelated_scores_give_evidence_of_deviation_1(shape):
    rng = np.random.default_rng(0)
    truth, weights = np.eye(shape[1])[rng.integers(shape[1], size=shape[0])], rng.random(shape[0])
    found = [evidence(rng.normal(size=shape), truth, weights) for _ in range(300)]
    assert np.std(found) == pytest.approx(1, abs=0.15)


def test_a_class_that_is_never_predicted_is_named():
    y = np.where(np.random.default_rng(0).random(1500) < 0.15 * (X[:, 0] > 0), "fraud", "ok")
    said = warnings_of(X, y, C=0.1)
    assert "never predicts the class 'fraud'" in said and "predict --proba" in said
    assert "never" not in warnings_of(X, y, C=0.1, metric="balanced_accuracy")


def test_many_small_classes_that_are_never_predicted_are_counted():
    y = np.where(np.arange(1500) < 600, 4 + np.arange(1500) % 120, CLASSES)
    assert "and 115 more on held-out rows" in warnings_of(X, y, C=0.01, task="classification")


def test_few_judging_rows_are_counted():
    assert "too few rows: 40 held-out rows" in warnings_of(X[:40], CLASSES[:40])
    assert "12 held-out rows" in warnings_of(X, CLASSES, validation=(X[:12], CLASSES[:12]))
    assert "4 held-out rows outside" in warnings_of(X, np.arange(1500) < 4)
