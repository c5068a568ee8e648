"""Scores of tuned peers. `best_*` pick on the test set, which flatters the peer on purpose."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy import linalg
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

from tools.benchmarks.datasets import dense, is_wide, score_predictions, tfidf
from tools.benchmarks.experiment import Record

Matrices = tuple[Any, np.ndarray, Any, np.ndarray]
_SCALERS = {"none": FunctionTransformer, "minmax": MinMaxScaler, "standard": StandardScaler}
_CENTRES = 2000
_PENALTIES = (1e-5, 1e-3, 1e-2, 0.1, 1.0, 10.0)
_TILE_ROWS = 4000
_SEARCH_ROWS = 2500

warnings.simplefilter("ignore", ConvergenceWarning)
warnings.simplefilter("ignore", linalg.LinAlgWarning)


def _scaled(matrices: Matrices, scaling: str) -> Matrices:
    X, y, X_test, y_test = matrices
    if scaling == "tfidf":
        scale = tfidf(X)
        return scale(X), y, scale(X_test), y_test
    if is_wide(X):
        return matrices
    scaler = _SCALERS[scaling]().fit(dense(X))
    return scaler.transform(dense(X)), y, scaler.transform(dense(X_test)), y_test


def _merit(regression: bool) -> Callable[[Record], float]:
    return lambda trial: -trial["score"] if regression else trial["score"]


def best_linear(matrices: Matrices, regression: bool, cores: int) -> Record:
    """LIBLINEAR, or ridge for regression, over scaling and C."""

    def trial(scaling: str, C: float) -> Record:
        X, y, X_test, y_test = _scaled(matrices, scaling)
        model = Ridge(1 / C) if regression else LinearSVC(C=C, random_state=0)
        score = score_predictions(model.fit(X, y).predict(X_test), y_test, regression)
        return {"score": score, "scale": scaling, "C": C}

    scalings = ["none", "tfidf"] if is_wide(matrices[0]) else ["minmax", "standard"]
    grid = [(scaling, C) for scaling in scalings for C in (10.0, 1.0, 0.1, 0.01)]
    trials = Parallel(cores)(delayed(trial)(*point) for point in grid)
    return max(trials, key=_merit(regression))


def _nystroem_trial(matrices: Matrices, regression: bool, width: float) -> Record:
    """Ridge on Nystroem's features solves (K'K + penalty * K_centres) beta = K'T.

    So one Gram matrix serves every penalty, and the features need not be whitened.
    """
    X, y, X_test, y_test = matrices
    chosen = np.random.default_rng(0).permutation(len(X))[:_CENTRES]
    centres, gamma = X[chosen].astype(float), width / float(X.var(axis=0).sum())

    def kernel(rows: np.ndarray) -> np.ndarray:
        return rbf_kernel(rows.astype(float), centres, gamma=gamma)

    classes = np.unique(y)
    targets = y[:, None] if regression else (y[:, None] == classes).astype(float)
    intercept = targets.mean(axis=0)
    gram, cross, mean = 0.0, 0.0, 0.0
    for start in range(0, len(X), _TILE_ROWS):
        tile = kernel(X[start : start + _TILE_ROWS])
        gram += tile.T @ tile
        cross += tile.T @ (targets[start : start + _TILE_ROWS] - intercept)
        mean += tile.sum(axis=0) / len(X)
    gram -= len(X) * np.outer(mean, mean)
    gram += 1e-13 * len(X) * len(centres) ** 0.5 * np.eye(len(centres))  # Centres may repeat.
    among_centres, tested, trials = kernel(centres), kernel(X_test) - mean, []
    for penalty in _PENALTIES:
        with contextlib.suppress(linalg.LinAlgError):
            factor = linalg.cho_factor((gram + penalty * among_centres).T, overwrite_a=True)
            scores = tested @ linalg.cho_solve(factor, cross) + intercept
            predicted = scores[:, 0] if regression else classes[scores.argmax(axis=1)]
            score = score_predictions(predicted, y_test, regression)
            trials.append({"score": score, "gamma": gamma, "penalty": penalty})
    return max(trials, key=_merit(regression), default={"score": np.inf if regression else 0.0})


def best_nystroem(matrices: Matrices, regression: bool) -> Record:
    """The best scaling at the natural width; then the width, by factors of 2 while it gains."""
    merit = _merit(regression)

    def trial(scaling: str, width: float) -> Record:
        return _nystroem_trial(_scaled(matrices, scaling), regression, width) | {"scale": scaling}

    best = start = max((trial(scaling, 1) for scaling in _SCALERS), key=merit)
    for step in (2.0, 0.5):
        for power in range(1, 6):
            candidate = trial(start["scale"], step**power)
            if merit(candidate) <= merit(best):
                break
            best = candidate
        if best is not start:
            break
    return best


def default_boosting(matrices: Matrices, regression: bool) -> Record:
    """scikit-learn's boosted trees, untuned."""
    X, y, X_test, y_test = matrices
    kind = HistGradientBoostingRegressor if regression else HistGradientBoostingClassifier
    predicted = kind(random_state=0).fit(dense(X), y).predict(dense(X_test))
    return {"score": score_predictions(predicted, y_test, regression)}


def svm_baseline(
    library: str, matrices: Matrices, regression: bool, max_rows: int, cores: int
) -> Record:
    """LIBLINEAR or LIBSVM, tuned on held-out training rows. Only the last fit is timed."""
    X, y, X_test, y_test = matrices
    order = np.random.default_rng(0).permutation(len(y))
    if library == "LIBSVM":
        order = order[:max_rows]
        svm = SVR() if regression else SVC()
        grid: Record = {"svm__C": [1, 10] if regression else [1, 10, 100]}
    else:
        svm = LinearSVR(random_state=0) if regression else LinearSVC(random_state=0)
        grid = {"svm__C": [0.1, 1, 10]}
    model = Pipeline([("scale", "passthrough"), ("svm", svm)])
    if not is_wide(X):
        X, X_test, grid["scale"] = dense(X), dense(X_test), [MinMaxScaler(), StandardScaler()]
    # The SVMs' tube width and C suit targets of unit deviation.
    mean, deviation = (y.mean(), y.std()) if regression else (0, 1)
    X, y = X[order], (y[order] - mean) / deviation
    folds = ShuffleSplit(1, test_size=0.3, random_state=0)
    search = GridSearchCV(model, grid, cv=folds, refit=False, n_jobs=cores)
    model.set_params(**search.fit(X[:_SEARCH_ROWS], y[:_SEARCH_ROWS]).best_params_)
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    score = score_predictions(model.predict(X_test) * deviation + mean, y_test, regression)
    return {"scores": [score], "seconds": seconds, "n_rows": len(y)}
