"""The OS-RKELM paper's experiment: learning in chunks, against batch learning and OS-ELM."""

from __future__ import annotations

import argparse
import time
from functools import partial
from statistics import mean

import numpy as np

import ooc_elm
from tools.benchmarks.datasets import REGRESSION, DataFolder, score_predictions
from tools.benchmarks.experiment import CommandError, Record, Results
from tools.benchmarks.tuned_peers import Matrices, svm_baseline

SETS = [
    *("abalone", "mpg", "cadata", "mackey-glass"),
    *("segment", "satimage", "dna", "waveform", "usps", "a9a"),
]
_SEARCHED = ("C", "scale", "kernel", "gamma", "activation", "gain", "offset")


def mackey_glass(n_train: int = 4000, n_test: int = 500) -> Matrices:
    """Predict x(t + 85) from x(t - 18), x(t - 12), x(t - 6) and x(t).

    dx/dt = 0.2 x(t - 17) / (1 + x(t - 17)^10) - 0.1 x(t), from x(0) = 1.2, by Heun's method.
    """
    steps, settling, horizon = 10, 200, 85
    times = np.arange(settling, settling + n_train + n_test)
    delay, x = 17 * steps, [0.0] * (17 * steps) + [1.2]

    def slope(now: float, then: float) -> float:
        return 0.2 * then / (1 + then**10) - 0.1 * now

    for _ in range(steps * (times[-1] + horizon)):
        first = slope(x[-1], x[-1 - delay])
        x.append(x[-1] + (first + slope(x[-1] + first / steps, x[-delay])) / (2 * steps))
    series = np.array(x[delay::steps])
    X, y = series[times[:, None] - [18, 12, 6, 0]], series[times + horizon]
    return X[:n_train], y[:n_train], X[n_train:], y[n_train:]


def _online_trials(
    method: str, matrices: Matrices, regression: bool, args: argparse.Namespace
) -> Record:
    """Each trial streams the rows in a new order, then trains in one batch on the same nodes."""
    X, y, X_test, y_test = matrices
    common = {
        "method": method,
        "hidden": min(args.online_hidden, len(y) // 2),
        "task": "regression" if regression else "classification",
        "precision": "float64",
        "jobs": args.cores,
    }
    found = ooc_elm.train(X, y, **common).info()["settings"]
    settings = {name: found[name] for name in _SEARCHED}
    trials = []
    for seed in range(args.online_trials):
        order = np.random.default_rng(seed).permutation(len(y))
        learner = ooc_elm.OnlineELM(seed=seed, **common, **settings)
        start = time.perf_counter()
        for at in range(0, len(y), args.chunk):
            chunk = order[at : at + args.chunk]
            learner.partial_fit(X[chunk], y[chunk]).predict(X_test[:1])
        halfway = time.perf_counter()
        batch = ooc_elm.train(X, y, like=learner.model, jobs=args.cores)
        seconds = [halfway - start, time.perf_counter() - halfway]
        models = (learner.model, batch)
        scores = [score_predictions(m.predict(X_test), y_test, regression) for m in models]
        online_outputs, batch_outputs = (m.decision_function(X_test) for m in models)
        gap = np.abs(online_outputs - batch_outputs).max() / np.abs(batch_outputs).max()
        trials.append((*scores, *seconds, float(gap)))
    scores, batch_scores, seconds, batch_seconds, gaps = map(list, zip(*trials, strict=True))
    return {
        "metric": "rmse" if regression else "accuracy",
        "scores": scores,
        "batch_scores": batch_scores,
        "seconds": mean(seconds),
        "batch_seconds": mean(batch_seconds),
        "largest_gap": max(gaps),
        "n_hidden": common["hidden"],
        "chunk": args.chunk,
        "settings": settings,
    }


def measure(name: str, data: DataFolder, args: argparse.Namespace, results: Results) -> None:
    regression = name in {*REGRESSION, *args.regression, "mackey-glass"}

    def matrices() -> Matrices:
        return mackey_glass() if name == "mackey-glass" else data.matrices(name)

    def ours(method: str) -> Record:
        try:
            return _online_trials(method, matrices(), regression, args)
        except ooc_elm.OocElmError as error:
            raise CommandError(str(error)) from error

    def svm(library: str) -> Record:
        return svm_baseline(library, matrices(), regression, args.svm_rows, args.cores)

    for method in ("rkelm", "elm"):
        results.measure(f"online/{name}/{method}", partial(ours, method))
    for library in ("LIBLINEAR", "LIBSVM"):
        results.measure(f"online/{name}/{library}", partial(svm, library))
