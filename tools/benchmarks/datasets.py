"""The real data sets, as text, stores and matrices."""

from __future__ import annotations

import lzma
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tools.benchmarks.experiment import CommandError, run_ours


@dataclass(frozen=True)
class Table:
    """A CSV data set. Only the peers are told its `ids` and `dates`."""

    target: str
    metric: str = "rmse"
    ids: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    exposure: str | None = None

    @property
    def flags(self) -> list[str]:
        counted = ["--exposure", self.exposure, "--loss", "poisson"] if self.exposure else []
        return ["--target", self.target, *(f"--drop={name}" for name in self.drop), *counted]


_WALMART = Table("Weekly_Sales", ids=("Store", "Dept"), dates=("Date",))
TABLES = {
    "walmart": _WALMART,
    "walmart-later": _WALMART,
    "grocery": Table(
        "sales_value",
        ids=("household_id", "store_id", "product_id", "manufacturer_id"),
        dates=("transaction_timestamp",),
    ),
    "beijing-air": Table("PM2.5", drop=("SO2", "NO2", "CO", "O3", "PM10")),
    "flights": Table("arr_delay"),
    "diabetes-130": Table(
        "readmitted",
        "log_loss",
        ids=("admission_type_id", "discharge_disposition_id", "admission_source_id"),
    ),
    "fremtpl2": Table("ClaimNb", "deviance", exposure="Exposure"),
}
LARGE = (*TABLES, "nyc-taxi", "flights-3m", "covtype", "reddit-topics", "reddit-titles-sample")
SMALL = (
    *("news20", "news20-counts", "r8", "sector-sample", "url-sample", "rcv1-sample"),
    *("mnist", "letter", "covtype-sample", "a9a", "dna", "satimage", "usps", "segment"),
    *("waveform", "abalone", "mpg", "cadata"),
)
REGRESSION = {"abalone", "mpg", "cadata", "flights-3m", "nyc-taxi"}
# Its few whole-number targets would be taken for classes.
NEEDS_TASK_FLAG = {"abalone"}
_WIDE_FEATURES = 2000


@dataclass(frozen=True)
class DataFolder:
    """Data sets as text, stores and matrices. What is derived is kept in `work`."""

    folder: Path
    work: Path

    def text(self, name: str, part: str) -> Path:
        plain = self.folder / f"{name}.{part}.{'csv' if name in TABLES else 'svm'}"
        packed = plain.with_name(f"{plain.name}.xz")
        if plain.exists():
            return plain
        if not packed.exists():
            raise CommandError(f"there is neither {plain} nor {packed.name}")

        def unpack(path: Path) -> None:
            with lzma.open(packed) as source, path.open("wb") as target:
                shutil.copyfileobj(source, target)

        return self.cached(plain.name, unpack)

    def store(self, name: str, part: str, repeats: int = 1) -> Path:
        convert = partial(run_ours, "convert", *[self.text(name, part)] * repeats, "-o")
        return self.cached(f"{name}.{part}.x{repeats}.h5", convert)

    def matrices(self, name: str) -> tuple[Any, np.ndarray, Any, np.ndarray]:
        """X, y, X_test, y_test."""
        return (*self.matrix(name, "train"), *self.matrix(name, "test"))

    def matrix(self, name: str, part: str, mapped: bool = False) -> tuple[Any, np.ndarray]:
        """X in float32 and y, read by scikit-learn. X is dense from 10% non-zeros."""
        import joblib

        def read(test_path: Path) -> None:
            from sklearn.datasets import load_svmlight_files

            files = [str(self.text(name, part)) for part in ("train", "test")]
            X, y, X_test, y_test = load_svmlight_files(files, dtype=np.float32)
            for rows in (X, X_test):  # LIBLINEAR takes only 32-bit indices.
                rows.indices, rows.indptr = rows.indices.astype("i4"), rows.indptr.astype("i4")
            if X.nnz >= 0.1 * X.shape[0] * X.shape[1]:
                X, X_test = X.toarray(), X_test.toarray()
            joblib.dump((X, y), self.work / f"{name}.train.joblib")
            joblib.dump((X_test, y_test), test_path)

        self.cached(f"{name}.test.joblib", read)
        return joblib.load(self.work / f"{name}.{part}.joblib", mmap_mode="r" if mapped else None)

    def cached(self, file_name: str, write: Callable[[Path], Any]) -> Path:
        """A file in `work`, written on first use."""
        path = self.work / file_name
        if not path.exists():
            unfinished = path.with_name(f"unfinished-{file_name}")
            write(unfinished)
            unfinished.replace(path)
        return path


def score_predictions(predicted: np.ndarray, truth: np.ndarray, regression: bool) -> float:
    if regression:
        return float(np.sqrt(np.mean((predicted - truth) ** 2)))
    return float(np.mean(predicted == truth))


def is_wide(X: Any) -> bool:
    return X.shape[1] > _WIDE_FEATURES


def dense(X: Any) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.toarray()


def tfidf(X: Any) -> Callable[[Any], Any]:
    """The scaling of `--scale tfidf`, fitted to the sparse rows X."""
    from sklearn.feature_extraction.text import TfidfTransformer

    def damped(rows: Any) -> Any:
        rows = rows.copy()
        rows.data = np.sign(rows.data) * np.log1p(np.abs(rows.data))
        return rows

    weights = TfidfTransformer().fit(X)
    return lambda rows: weights.transform(damped(rows), copy=False)
