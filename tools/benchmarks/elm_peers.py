"""The peers that fit one hidden layer and a ridge, given the same number of nodes as we are."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from tools.benchmarks.datasets import DataFolder, dense
from tools.benchmarks.peers import Learner, PeerJob

_BATCH_ROWS = 500


def _rows(job: PeerJob, data: DataFolder) -> tuple[Any, np.ndarray, np.float32]:
    """X, y and what X was divided by.

    A total variance of 1 suits tanh nodes with standard normal weights, and gamma = 1.
    """
    X, y = data.matrix(job.name, "train")
    spread = np.float32(np.sqrt(_total_variance(X)))
    X /= spread
    return X, y, spread


def _total_variance(X: Any) -> float:
    """Half the mean squared distance between rows, the natural scale of an RBF kernel."""
    if sparse.issparse(X):
        return float(X.multiply(X).sum() / X.shape[0] - np.square(X.mean(axis=0)).sum())
    return float(X[:: max(1, len(X) // 5000)].var(axis=0).sum())


def _repeated(X: Any, repeats: int) -> Any:
    if repeats == 1:
        return X
    return sparse.vstack([X] * repeats, "csr") if sparse.issparse(X) else np.tile(X, (repeats, 1))


def hpelm(job: PeerJob, data: DataFolder) -> Learner:
    import h5py
    from hpelm import HPELM

    X, y, spread = _rows(job, data)
    classes = np.unique(y)
    paths = [str(data.work / f"peer-{part}.h5") for part in "XT"]
    for path, rows in zip(paths, (X, y[:, None] == classes), strict=True):
        n_rows, width = rows.shape
        with h5py.File(path, "w") as file:
            values = file.create_dataset("data", (n_rows * job.repeats, width), "f4")
            for start in range(0, n_rows, _BATCH_ROWS):
                batch = dense(rows[start : start + _BATCH_ROWS]).astype("f4")
                for at in range(start, len(values), n_rows):
                    values[at : at + len(batch)] = batch
    n_features = X.shape[1]
    model = HPELM(n_features, len(classes), precision="single", norm=1 / job.C, tprint=10**6)

    def fit() -> None:
        # Its default weights shrink with the number of features, which starves unit rows.
        weights = np.random.default_rng(0).standard_normal((n_features, job.hidden), "f4")
        model.add_neurons(job.hidden, "tanh", W=weights)
        model.train(*paths)

    return Learner(
        fit, lambda rows: classes[model.nnet._predict(dense(rows / spread)).argmax(axis=1)]
    )


def scikit_elm(job: PeerJob, data: DataFolder) -> Learner:
    from skelm import ELMRegressor

    X, y, spread = _rows(job, data)
    classes = np.unique(y)
    gain = np.float32(np.sqrt(job.hidden))  # Its weights have a variance of 1 / nodes.
    X, targets = (_repeated(rows, job.repeats) for rows in (X * gain, y[:, None] == classes))
    targets = targets.astype("f4")
    model = ELMRegressor(alpha=1 / job.C, n_neurons=job.hidden, random_state=0)
    return Learner(
        lambda: model.fit(X, targets),
        lambda rows: classes[model.predict(rows * (gain / spread)).argmax(axis=1)],
    )


def nystroem(job: PeerJob, data: DataFolder) -> Learner:
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import RidgeClassifier
    from sklearn.pipeline import make_pipeline

    X, y, spread = _rows(job, data)
    X, y = _repeated(X, job.repeats), np.tile(y, job.repeats)
    features = Nystroem(gamma=1.0, n_components=job.hidden, random_state=0)
    model = make_pipeline(features, RidgeClassifier(alpha=1 / job.C, copy_X=False))
    return Learner(lambda: model.fit(X, y), lambda rows: model.predict(rows / spread))
