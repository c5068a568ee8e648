"""The estimators pass scikit-learn's checks, and agree with the library."""

import pickle
import subprocess
import sys
from dataclasses import fields

import joblib
import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.datasets import load_iris, make_friedman1, make_multilabel_classification
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from ooc_elm import train
from ooc_elm.options import Request
from ooc_elm.sklearn import ELMClassifier, ELMRegressor, ELMTransformer


@pytest.fixture(scope="module")
def iris():
    data, order = load_iris(), np.random.default_rng(0).permutation(150)
    return data.data[order], data.target_names[data.target][order]


@parametrize_with_checks(
    [ELMClassifier("rkelm", 200, C=100), ELMRegressor("rkelm", 200, C=100), ELMTransformer()]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks([ELMClassifier(), ELMRegressor()])
def test_estimator_checks_with_the_search(estimator, check):
    check(estimator)


def test_every_training_option_is_a_parameter():
    options = {option.name for option in fields(Request)} - {"task", "seed"}
    assert options | {"time", "categorical"} <= set(ELMClassifier().get_params())
    X, y = make_friedman1(60, random_state=0)
    fitted = clone(ELMRegressor("rkelm", 20, C=1, kernel="polynomial", degree=2)).fit(X, y)
    assert fitted.model_.info()["settings"]["degree"] == 2


def test_with_no_arguments_the_model_is_that_of_train():
    X, y = make_friedman1(150, random_state=0)
    np.testing.assert_array_equal(ELMRegressor().fit(X, y).predict(X), train(X, y).predict(X))


def test_a_frame_of_whole_numbers_is_read_as_train_reads_a_table():
    pd = pytest.importorskip("pandas")
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": rng.integers(100, 130, 600), "price": rng.normal(size=600)})
    y, options = X["shop"] * 7 % 5 + X["price"], {"method": "rkelm", "hidden": 99, "C": 99}
    fitted = ELMRegressor(**options).fit(X, y)
    expected = train(X.assign(y=y), target="y", **options).predict(X)
    np.testing.assert_allclose(fitted.predict(X), expected)
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_allclose(fitted.predict(X.to_numpy()), expected)


@pytest.mark.parametrize("layout", [np.asarray, csr_array])
def test_a_gap_that_training_never_had_costs_only_its_own_column(layout):
    X = np.random.default_rng(0).normal([0, 50], 1, (400, 2))
    fitted = ELMRegressor("rkelm", 50, C=1e3).fit(layout(X), np.sin(X[:, 0]))
    assert fitted.score(layout(X * [1, np.nan]), np.sin(X[:, 0])) > 0.9


def test_gaps_in_a_matrix_are_learned_from():
    X = np.random.default_rng(0).normal(size=(400, 2))
    y = np.arange(400) % 3 == 0
    X[y, 1] = np.nan
    assert ELMClassifier("rkelm", 50, C=100).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.95


def test_the_regressor_is_ridge_on_the_hidden_layer():
    X, y = make_friedman1(300, random_state=0)
    weights = np.random.default_rng(0).uniform(0, 2, len(y))
    regressor = ELMRegressor("fsvd", 40, C=10).fit(X, y, weights)
    hidden = regressor.model_.transform(X)
    expected = Ridge(alpha=0.1).fit(hidden, y, weights).predict(hidden)
    np.testing.assert_allclose(regressor.predict(csr_array(X)), expected, atol=1e-6)


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_partial_fit_does_not_depend_on_the_chunks(iris, start):
    X, y = iris
    whole = getattr(ELMClassifier("rkelm", 20, C=100), start)(X[:30], y[:30])
    chunked = pickle.loads(pickle.dumps(whole))
    whole.partial_fit(X[30:], y[30:])
    for first in range(30, 150, 40):
        chunked.partial_fit(X[first : first + 40], y[first : first + 40])
    np.testing.assert_allclose(chunked.predict_proba(X), whole.predict_proba(X), atol=1e-6)
    assert whole.score(X, y) > 0.9


def test_classes_without_rows_keep_their_columns(iris):
    X, y = iris
    early = y != "setosa"
    classifier = ELMClassifier(hidden=20).partial_fit(X[early], y[early], classes=np.unique(y))
    assert not classifier.predict_proba(X)[:, 0].any()
    assert classifier.partial_fit(X[~early], y[~early]).score(X, y) > 0.9
    with pytest.raises(ValueError, match="new classes"):
        classifier.partial_fit(X[:1], ["rose"])


@pytest.mark.parametrize("layout", [np.asarray, csr_array])
def test_label_indicators(layout):
    X, y = make_multilabel_classification(300, random_state=0)
    y[:, 2] = 0
    classifier = ELMClassifier("rkelm", 100, C=100).fit(X[:200], layout(y[:200]))
    classifier.partial_fit(X[200:], layout(y[200:]))
    assert classifier.predict_proba(X).shape == y.shape
    assert f1_score(y, classifier.predict(X), average="micro") > 0.75


def test_a_searched_pipeline_survives_joblib(iris, tmp_path):
    X, y = iris
    pipeline = make_pipeline(ELMTransformer("fsvd", 20), ELMClassifier("rkelm", 30))
    search = GridSearchCV(pipeline, {"elmclassifier__C": [1e-6, 100]}, cv=2).fit(X, y)
    assert search.best_params_ == {"elmclassifier__C": 100}
    joblib.dump(search, tmp_path / "search.joblib")
    loaded = joblib.load(tmp_path / "search.joblib", mmap_mode="r")
    np.testing.assert_allclose(loaded.predict_proba(X), search.predict_proba(X))


def test_random_state_decides_the_nodes(iris):
    first = ELMTransformer(hidden=10, random_state=np.random.RandomState(1))
    same, other = clone(first), clone(first).set_params(random_state=2)
    hidden = first.fit_transform(iris[0])
    np.testing.assert_array_equal(hidden, same.fit_transform(iris[0]))
    assert not np.allclose(hidden, other.fit_transform(iris[0]))


def test_only_the_estimators_need_scikit_learn():
    script = (
        "import sys; sys.modules['sklearn'] = None\n"
        "from ooc_elm import *; print('core'); import ooc_elm.sklearn"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "core\n"
    assert "ImportError: ooc_elm.sklearn needs scikit-learn" in done.stderr


@pytest.mark.parametrize("n_rows", [60, 400])
def test_the_regressor_learns_several_targets_of_which_rows_lack_some(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 2))
    y = X * [1, 100]
    gaps = np.where(np.arange(2 * n_rows).reshape(-1, 2) % 7, y, np.nan)
    assert ELMRegressor("rkelm", 40).fit(X, gaps).score(X, y) > 0.8
