"""The tools that people use on large data: boosted trees, and linear models."""

from __future__ import annotations

import math
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse

from tools.benchmarks.datasets import DataFolder, dense, is_wide, score_predictions, tfidf
from tools.benchmarks.experiment import Record
from tools.benchmarks.peers import Learner, PeerJob

_STOPPING_ROWS = 20_000
_PATIENCE_ROUNDS = 50
_BATCH_ROWS = 100_000
_VW_PASSES = 5


class _Labels:
    """Targets as they are, or classes numbered from 0."""

    def __init__(self, y: np.ndarray, regression: bool) -> None:
        self.classes = None if regression else np.unique(y)
        self.n_classes = 0 if regression else len(self.classes)

    def encode(self, y: np.ndarray) -> np.ndarray:
        return np.array(y) if self.classes is None else np.searchsorted(self.classes, y)

    def decode(self, margins: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return margins
        return self.classes[margins.argmax(axis=1) if margins.ndim > 1 else (margins > 0) * 1]

    def pick(self, regression: Any, binary: Any, multiclass: Any) -> Any:
        return {0: regression, 2: binary}.get(self.n_classes, multiclass)


class Rounds:
    """When each round of boosting ended, and whether the time limit ended them."""

    def __init__(self, limit: float | None) -> None:
        self._limit, self._start = limit or math.inf, time.perf_counter()
        self._seconds: list[float] = []

    def is_time_up(self) -> bool:
        """Call after each round."""
        self._seconds.append(time.perf_counter() - self._start)
        return self._seconds[-1] > self._limit

    @property
    def was_cut_short(self) -> bool:
        return self._seconds[-1] > self._limit

    def record(self, n_rounds: int, score_after: Callable[[int, int], float]) -> Record:
        """The score, and a curve of (seconds, score). `score_after` adds a range of rounds."""
        ends = sorted({max(1, n_rounds // share) for share in (16, 8, 4, 2, 1)})
        curve = [(self._seconds[b - 1], score_after(a, b)) for a, b in pairwise([0, *ends])]
        return {"score": curve[-1][1], "curve": curve[:-1], "cut_short": self.was_cut_short}


def lightgbm(job: PeerJob, data: DataFolder, strong: bool = False) -> Learner:
    import lightgbm as lgb

    X, y = data.matrix(job.name, "train")
    if not sparse.issparse(X) and np.count_nonzero(X) < X.size / 2:
        X = sparse.csr_matrix(X)  # the smaller form, since the rows count in its peak
    labels, state = _Labels(y, job.regression), {}
    y = labels.encode(y)
    objective = labels.pick("regression", "binary", "multiclass")
    settings = {"objective": objective, "num_threads": job.cores, "verbose": -1, "seed": 0}
    settings |= {"num_class": labels.pick(1, 1, labels.n_classes)}
    if strong:
        settings |= {"num_leaves": 255, "lambda_l2": 1, "early_stopping_round": _PATIENCE_ROUNDS}
        order = np.random.default_rng(0).permutation(len(y))
        held, kept = map(np.sort, np.split(order, [min(_STOPPING_ROWS, len(y) // 5)]))
        held_out, X, y = (X[held], y[held]), X[kept], y[kept]

    def stop_in_time(env: Any) -> None:
        if state["rounds"].is_time_up():
            raise lgb.callback.EarlyStopException(env.iteration, env.evaluation_result_list or [])

    def fit() -> None:
        state["rounds"], rows = Rounds(job.limit), lgb.Dataset(X, y)
        stopping = [rows.create_valid(*held_out)] if strong else None
        n_rounds = 1000 if strong else 100
        state["model"] = lgb.train(settings, rows, n_rounds, stopping, callbacks=[stop_in_time])

    def test(X_test: Any, y_test: np.ndarray) -> Record:
        model, margins = state["model"], []

        def score_after(first: int, last: int) -> float:
            options = {"raw_score": True, "num_threads": job.cores}
            margins.append(model.predict(X_test, first, last - first, **options))
            return score_predictions(labels.decode(sum(margins)), y_test, job.regression)

        record = state["rounds"].record(model.current_iteration(), score_after)
        return record | {"model_bytes": len(model.model_to_string())}

    return Learner(fit, test=test)


def strong_lightgbm(job: PeerJob, data: DataFolder) -> Learner:
    return lightgbm(job, data, strong=True)


def catboost_callback(rounds: Rounds) -> Any:
    return SimpleNamespace(after_iteration=lambda _: not rounds.is_time_up())


def catboost(job: PeerJob, data: DataFolder) -> Learner:
    from catboost import CatBoost

    X, y = data.matrix(job.name, "train")
    labels, state = _Labels(y, job.regression), {}
    settings = {"loss_function": labels.pick("RMSE", "Logloss", "MultiClass"), "verbose": False}
    model = CatBoost(settings | {"thread_count": job.cores, "allow_writing_files": False})

    def fit() -> None:
        state["rounds"] = Rounds(job.limit)
        model.fit(X, labels.encode(y), callbacks=[catboost_callback(state["rounds"])])

    def test(X_test: Any, y_test: np.ndarray) -> Record:
        def score_after(_: int, last: int) -> float:
            margins = model.predict(X_test, "RawFormulaVal", ntree_end=last)
            return score_predictions(labels.decode(margins), y_test, job.regression)

        model.save_model(path := data.work / "peer-model")
        record = state["rounds"].record(model.tree_count_, score_after)
        return record | {"model_bytes": path.stat().st_size}

    return Learner(fit, test=test)


def xgboost(job: PeerJob, data: DataFolder) -> Learner:
    """Default trees, on batches that are read from disk and cached there."""
    import xgboost as xgb

    y = np.array(data.matrix(job.name, "train", mapped=True)[1])
    labels, n_rows, state = _Labels(y, job.regression), len(y), {}

    class Batches(xgb.DataIter):
        first = 0

        def reset(self) -> None:
            self.first = 0

        def next(self, input_data: Callable[..., None]) -> bool:
            if self.first >= n_rows:
                return False
            # Mapped afresh, so that the pages of earlier batches are let go.
            X, y = data.matrix(job.name, "train", mapped=True)
            rows = slice(self.first, self.first + _BATCH_ROWS)
            input_data(data=X[rows].copy(), label=labels.encode(y[rows]))
            self.first = rows.stop
            return True

    class StopInTime(xgb.callback.TrainingCallback):
        def after_iteration(self, *_: Any, **__: Any) -> bool:
            return state["rounds"].is_time_up()

    def fit() -> None:
        state["rounds"] = Rounds(job.limit)
        batches = Batches(cache_prefix=str(data.work / "peer-pages"))
        rows = xgb.ExtMemQuantileDMatrix(batches, nthread=job.cores)
        objective = labels.pick("reg:squarederror", "binary:logistic", "multi:softprob")
        settings = {"objective": objective, "nthread": job.cores}
        settings |= labels.pick({}, {}, {"num_class": labels.n_classes})
        state["model"] = xgb.train(settings, rows, 100, callbacks=[StopInTime()])

    def test(X_test: Any, y_test: np.ndarray) -> Record:
        model, rows = state["model"], xgb.DMatrix(X_test, nthread=job.cores)

        def score_after(_: int, last: int) -> float:
            margins = model.predict(rows, output_margin=True, iteration_range=(0, last))
            return score_predictions(labels.decode(margins), y_test, job.regression)

        record = state["rounds"].record(model.num_boosted_rounds(), score_after)
        return record | {"model_bytes": len(model.save_raw())}

    return Learner(fit, test=test)


def _standard(X: Any) -> Callable[[Any], Any]:
    """As `--scale standard`: only common features are centred, so that rows stay sparse."""
    X = sparse.csr_matrix(X, dtype=np.float64)
    mean, squares = (np.asarray(rows.mean(axis=0)).ravel() for rows in (X, X.multiply(X)))
    deviation = np.sqrt(np.maximum(squares - mean**2, 0))
    common = X.getnnz(axis=0) >= X.shape[0] / 2
    floor = np.where(common, 0, dense(abs(X).max(axis=0)).ravel() / 3)
    factors = 1 / np.where(deviation > 0, np.maximum(deviation, floor), 1)

    def scale(rows: Any) -> Any:
        rows = sparse.csr_matrix(rows)
        centred = (dense(rows[:, common]) - mean[common]) * factors[common]
        return sparse.hstack([centred, rows[:, ~common].multiply(factors[~common])], "csr")

    return scale


def liblinear(job: PeerJob, data: DataFolder) -> Learner:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC, LinearSVR

    warnings.simplefilter("ignore", ConvergenceWarning)
    X, y = data.matrix(job.name, "train")
    wide = is_wide(X) and sparse.issparse(X)
    scale = tfidf(X) if wide else _standard(X)
    # The dual solver suits text, and the primal one a table with many more rows than columns.
    settings = {"C": 0.3 if wide else 1, "dual": wide, "random_state": 0}
    if job.regression:
        model, shift = LinearSVR(loss="squared_epsilon_insensitive", **settings), y.mean()
    else:
        model, shift = LinearSVC(**settings), 0
    X = scale(X)
    return Learner(lambda: model.fit(X, y - shift), lambda rows: model.predict(scale(rows)) + shift)


def _vw_cache(job: PeerJob, data: DataFolder, part: str, labels: _Labels, bits: int) -> Path:
    """The rows in Vowpal Wabbit's binary form, which stands to its text as our store does."""

    def write(cache: Path) -> None:
        text = data.work / "peer-rows.vw"
        y = data.matrix(job.name, part)[1]
        numbered = labels.encode(y)
        numbers = labels.pick(y, 2 * numbered - 1, numbered + 1).tolist()
        with data.text(job.name, part).open() as lines, text.open("w") as out:
            for number, line in zip(numbers, lines, strict=True):
                out.write(f"{number} | {line.strip().partition(' ')[2]}\n")
        task = labels.pick([], [], ["--oaa", labels.n_classes])
        words = ["-d", text, "--cache_file", cache, "-b", bits, *task, "-t", "--quiet"]
        subprocess.run([sys.executable, "-m", "vowpalwabbit", *map(str, words)], check=True)

    return data.cached(f"{job.name}.{part}.vw", write)


def vw_caches(job: PeerJob, data: DataFolder) -> tuple[Path, Path, _Labels, list[Any]]:
    """The training and test caches, the labels, and the flags for training on them."""
    X, y = data.matrix(job.name, "train", mapped=True)
    labels = _Labels(y, job.regression)
    # Products of features make it nonlinear; among words they would be far too many.
    n_weights = X.shape[1] ** (1 if is_wide(X) else 2) * labels.pick(1, 1, labels.n_classes)
    bits = min(24, max(18, math.ceil(math.log2(n_weights)) + 1))
    logistic = ["--loss_function", "logistic"]
    flags = ["-b", bits, *labels.pick([], logistic, ["--oaa", labels.n_classes, *logistic])]
    flags += [] if is_wide(X) else ["-q", "::"]
    train, test = (_vw_cache(job, data, part, labels, bits) for part in ("train", "test"))
    return train, test, labels, flags


def vowpal_wabbit(job: PeerJob, data: DataFolder) -> Learner:
    from vowpalwabbit import Workspace

    train, test_cache, labels, flags = vw_caches(job, data)
    model, predictions = data.work / "peer-model", data.work / "peer-predictions"

    def run(*words: Any) -> None:
        workspace = Workspace(arg_list=[*map(str, words), "--quiet"])
        if not workspace.parser_ran:  # it starts by itself for several passes
            workspace.run_parser()
        workspace.finish()

    def test(_: Any, y_test: np.ndarray) -> Record:
        run("--cache_file", test_cache, "-t", "-i", model, "-p", predictions)
        answers = np.loadtxt(predictions)
        if labels.n_classes > 2:
            predicted = labels.classes[answers.astype(int) - 1]
        else:
            predicted = labels.decode(answers)
        return {"score": score_predictions(predicted, y_test, job.regression)}

    return Learner(
        lambda: run("--cache_file", train, "--passes", _VW_PASSES, "-f", model, *flags), test=test
    )
