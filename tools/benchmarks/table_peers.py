"""Boosted trees on CSV tables. They are told the ids, and their time includes reading the file."""

from __future__ import annotations

from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd

from tools.benchmarks.datasets import TABLES, DataFolder, Table
from tools.benchmarks.experiment import Record
from tools.benchmarks.large_peers import Rounds, catboost_callback
from tools.benchmarks.peers import Learner, PeerJob

_STOPPING_ROWS, _PATIENCE_ROUNDS = 50_000, 50


class Reader:
    """Features, targets and exposures. The first file that it reads fixes the categories."""

    def __init__(self, job: PeerJob, data: DataFolder) -> None:
        self._table: Table = TABLES[job.name]
        self._paths = {part: data.text(job.name, part) for part in ("train", "test")}
        self.categories: dict[str, pd.Index] = {}

    def read(self, part: str) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        table = self._table
        frame = pd.read_csv(self._paths[part], engine="pyarrow").drop(columns=list(table.drop))
        for name in table.dates:
            date = pd.to_datetime(frame.pop(name)).dt
            day = date.year * 366 + date.dayofyear
            frame = frame.assign(day=day, yearday=date.dayofyear, dow=date.weekday, hour=date.hour)
        for name in frame:
            if name in table.ids or frame[name].dtype.kind == "O":
                known = self.categories.setdefault(name, pd.Index(frame[name].dropna().unique()))
                frame[name] = known.get_indexer(frame[name])
        exposure = frame.pop(table.exposure).to_numpy() if table.exposure else np.ones(len(frame))
        y = frame.pop(table.target).to_numpy()
        return frame, y, exposure

    @property
    def categorical(self) -> list[str]:
        return [name for name in self.categories if name != self._table.target]

    def scored(self, model: Any, predict: Any, size: int) -> Record:
        from sklearn.metrics import log_loss, mean_poisson_deviance, root_mean_squared_error

        X, y, exposure = self.read("test")
        predicted, metric = predict(model, X), self._table.metric
        if metric == "deviance":
            score = mean_poisson_deviance(y, predicted * exposure)
        else:
            score = (log_loss if metric == "log_loss" else root_mean_squared_error)(y, predicted)
        return {"metric": metric, "score": float(score), "model_bytes": size}


def fitted_lightgbm(job: PeerJob, reader: Reader, strong: bool) -> Any:
    """Strong is the better of 31 and 255 leaves, stopped early on the last tenth of the rows."""
    metric, (X, y, exposure) = TABLES[job.name].metric, reader.read("train")
    objective = {"rmse": "regression", "deviance": "poisson", "log_loss": "multiclass"}[metric]
    settings = {"objective": objective, "num_threads": job.cores, "verbose": -1, "seed": 0}
    settings["num_class"] = int(y.max()) + 1 if metric == "log_loss" else 1
    weights = exposure if metric == "deviance" else None
    y = y if weights is None else y / weights

    def rows(part: slice) -> Any:
        own = None if weights is None else weights[part]
        return lgb.Dataset(X[part], y[part], weight=own, categorical_feature=reader.categorical)

    if not strong:
        return lgb.train(settings, rows(slice(None)), 100)
    cut = len(y) - min(_STOPPING_ROWS, len(y) // 10)
    learned, stopping = rows(slice(cut)), [rows(slice(cut, None))]
    settings |= {"lambda_l2": 1, "early_stopping_round": _PATIENCE_ROUNDS}
    models = [lgb.train(settings | {"num_leaves": n}, learned, 1000, stopping) for n in (31, 255)]
    return min(models, key=lambda model: min(model.best_score["valid_0"].values()))


def lightgbm(job: PeerJob, data: DataFolder, strong: bool = False) -> Learner:
    reader, models = Reader(job, data), []

    def test(*_: Any) -> Record:
        return reader.scored(models[0], lgb.Booster.predict, len(models[0].model_to_string()))

    return Learner(lambda: models.append(fitted_lightgbm(job, reader, strong)), test=test)


def strong_lightgbm(job: PeerJob, data: DataFolder) -> Learner:
    return lightgbm(job, data, strong=True)


def catboost(job: PeerJob, data: DataFolder) -> Learner:
    from catboost import CatBoost

    reader, metric, rounds = Reader(job, data), TABLES[job.name].metric, []
    loss = {"rmse": "RMSE", "deviance": "Poisson", "log_loss": "MultiClass"}[metric]
    kind = {"rmse": "RawFormulaVal", "deviance": "Exponent", "log_loss": "Probability"}[metric]
    quiet = {"verbose": False, "allow_writing_files": False}
    model = CatBoost({"loss_function": loss, "thread_count": job.cores} | quiet)

    def fit() -> None:
        rounds.append(Rounds(job.limit))
        X, y, exposure = reader.read("train")
        callbacks = [catboost_callback(rounds[0])]
        model.fit(X, y / exposure, reader.categorical, sample_weight=exposure, callbacks=callbacks)

    def test(*_: Any) -> Record:
        model.save_model(path := data.work / "peer-model")
        record = reader.scored(model, lambda _, X: model.predict(X, kind), path.stat().st_size)
        return record | {"cut_short": rounds[0].was_cut_short}

    return Learner(fit, test=test)
