"""The FSVD-H-ELM paper's experiments, with the published formulas (`plain=True`)."""

from __future__ import annotations

import argparse
import time
from functools import partial
from statistics import mean
from typing import Any

import numpy as np
from scipy import linalg, sparse, special

import ooc_elm
from tools.benchmarks.datasets import REGRESSION, DataFolder, score_predictions
from tools.benchmarks.experiment import CommandError, Record, Results
from tools.benchmarks.tuned_peers import svm_baseline

_NODE_FACTORS = (0.25, 0.5, 1, 2, 4)
_SUBSET_ROWS = (50, 100, 200, 400, 800)
_RECONSTRUCTED_ROWS = 2000
_FEATURE_BATCH = 4000
# Beyond this, the sigmoid cannot be inverted accurately.
_SATURATED = 0.999


def reconstruction_errors(linear_nodes: Any, rows: Any, orthonormal: bool) -> np.ndarray:
    """For each count of leading nodes, the share of |[X, 1]|^2 outside their weights' span.

    `linear_nodes(X)` is `[X, 1] W`. With `W'W = R'R`, a row's coordinates in an orthonormal basis
    of the span are `h R^-1`, and `W` is read off as the response to one feature at a time.
    """
    coordinates, n_features = linear_nodes(rows), rows.shape[1]
    if not orthonormal:
        bias = linear_nodes(sparse.csr_matrix((1, n_features)))
        overlaps, identity = bias.T @ bias, sparse.identity(n_features, format="csr")
        for start in range(0, n_features, _FEATURE_BATCH):
            weights = linear_nodes(identity[start : start + _FEATURE_BATCH]) - bias
            overlaps += weights.T @ weights
        overlaps += 1e-9 * overlaps.diagonal().mean() * np.eye(len(overlaps))
        factor = linalg.cholesky(overlaps, lower=True)
        coordinates = linalg.solve_triangular(factor, coordinates.T, lower=True).T
    total = sparse.csr_matrix(rows, dtype=float).power(2).sum() + rows.shape[0]
    return (1 - np.square(coordinates).sum(axis=0).cumsum() / total).clip(0)


class Study:
    """The experiments on one data set; a public method for each."""

    def __init__(
        self, name: str, data: DataFolder, args: argparse.Namespace, results: Results
    ) -> None:
        self._name, self._args, self._results = name, args, results
        self._matrices = data.matrices(name)
        self._regression = name in REGRESSION or name in args.regression
        self._penalties: dict[str, float] = {}
        self._whole_svd: Any = None

    def _train(self, method: str, **options: Any) -> Any:
        settings = {"hidden": self._args.hidden, "scale": self._args.scale} | options
        task = "regression" if self._regression else "classification"
        try:
            return ooc_elm.train(
                *self._matrices[:2],
                method=method,
                plain=True,
                task=task,
                jobs=self._args.cores,
                **settings,
            )
        except ooc_elm.OocElmError as error:
            raise CommandError(str(error)) from error

    def _trials(self, method: str, n_trials: int, **options: Any) -> Record:
        """The whole SVD is run once, with its search for C, since it does not vary."""
        if method != "svd":
            if method not in self._penalties:
                self._penalties[method] = self._train(method).C
            options["C"] = self._penalties[method]
        _, _, X_test, y_test = self._matrices
        scores, seconds = [], []
        for seed in range(1 if method == "svd" else n_trials):
            start = time.perf_counter()
            model = self._train(method, seed=seed, **options)
            seconds.append(time.perf_counter() - start)
            scores.append(score_predictions(model.predict(X_test), y_test, self._regression))
        if method == "svd":
            self._whole_svd = model
        return {
            "metric": "rmse" if self._regression else "accuracy",
            "scores": scores,
            "seconds": mean(seconds),
            "n_hidden": model.n_hidden,
            "C": model.C,
        }

    def _measure(self, part: str, label: str, call: Any, *args: Any, **options: Any) -> None:
        self._results.measure(f"{part}/{self._name}/{label}", partial(call, *args, **options))

    def compare(self) -> None:
        args = self._args
        for method in ("fsvd", "elm", "svd"):
            self._measure("compare", method, self._trials, method, args.trials)
        # The paper gives random nodes a larger layer.
        twice = partial(self._trials, "elm", args.trials, hidden=2 * args.hidden)
        self._measure("compare", "elm, twice the nodes", twice)
        for library in ("LIBLINEAR", "LIBSVM"):
            settings = (self._matrices, self._regression, args.svm_rows, args.cores)
            self._measure("compare", library, svm_baseline, library, *settings)

    def nodes(self) -> None:
        for method in ("fsvd", "elm"):
            for factor in _NODE_FACTORS:
                hidden = max(1, round(factor * self._args.hidden))
                trials = partial(self._trials, method, self._args.sweep_trials, hidden=hidden)
                self._measure("nodes", f"{method}/{hidden}", trials)

    def subsets(self) -> None:
        for rows in _SUBSET_ROWS:
            if rows <= len(self._matrices[1]):
                trials = partial(self._trials, "fsvd", self._args.sweep_trials, subset_rows=rows)
                self._measure("subsets", str(rows), trials)

    def reconstruction(self) -> None:
        for method in ("fsvd", "elm", "svd"):
            self._measure("reconstruction", method, self._reconstruction, method)

    def _reconstruction(self, method: str) -> Record:
        """On the rows as they are, whatever --scale says."""
        rows = self._matrices[2][:_RECONSTRUCTED_ROWS]
        # Undoing the sigmoid of a model at hand saves a second SVD.
        svd = self._whole_svd if method == "svd" and self._args.scale == "none" else None
        invertible = svd and np.abs(2 * svd.transform(rows) - 1).max() < _SATURATED
        linear = {"activation": "x", "C": 1e-3, "scale": "none", "precision": "float64"}
        model = svd if invertible else self._train(method, **linear)

        def linear_nodes(X: Any) -> np.ndarray:
            outputs = model.transform(X).astype(float)
            return special.logit(outputs) if invertible else outputs

        errors = reconstruction_errors(linear_nodes, rows, orthonormal=method == "svd")
        counts = np.unique(np.linspace(len(errors) / 20, len(errors), 20).clip(1).astype(int))
        return {"nodes": counts.tolist(), "errors": errors[counts - 1].tolist()}
