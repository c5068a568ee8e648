"""Model files of every released format version keep opening, predicting and learning."""

import json
from pathlib import Path

import numpy as np
import pytest

import ooc_elm

FOLDER = Path(__file__).parents[1] / "formats"


def rows():
    """The 30 rows that the kept models learned: two common features and 120 rare ones."""
    number = np.arange(30)
    X = np.zeros((30, 122))
    X[:, 0], X[:, 1] = number % 3 + number / 16, 5 - number % 4
    for k in range(4):
        X[number, 2 + 4 * number + k] = 1 + (number + k) % 3
    return X, number % 3


@pytest.mark.parametrize(
    "name", ["fsvd-direct", "rkelm-int8-grown", "elm-formula", "svd-multilabel"]
)
def test_version_1(name):
    expected = json.loads((FOLDER / "model-v1.json").read_text())[name]
    model, X = ooc_elm.load_model(FOLDER / f"model-v1-{name}.h5"), rows()[0][:2]
    labels = model.predict(X)
    if model.task != "regression":
        assert list(labels) == expected["labels"]
        np.testing.assert_allclose(model.predict_proba(X), expected["proba"], atol=1e-7)
    np.testing.assert_allclose(model.decision_function(X), expected["scores"], atol=1e-7)

    model.solve(model.C)  # from the stored sums
    np.testing.assert_allclose(model.decision_function(X), expected["scores"], atol=1e-7)
    assert model.update(X, labels).n_rows == 32
