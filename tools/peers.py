"""Times one peer's fit in a process of its own, which can be stopped if it takes too long."""

from __future__ import annotations

import argparse
import contextlib
import json
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from experiment import DataFolder, Record, checked
from scipy import sparse
from threadpoolctl import threadpool_limits

from ooc_elm.nightly.measuring import run_measured

_MODULES = {"hpelm": "hpelm", "scikit-elm": "skelm"}
_DENSE_LIMIT = 16 * 10**9
_BATCH_ROWS = 500
Fit = tuple[Callable[[], Any], Callable[[Any], np.ndarray]]


@dataclass(frozen=True)
class PeerJob:
    peer: str
    name: str
    cores: int
    hidden: int = 2000
    repeats: int = 1
    C: float = 1.0


def time_peer(job: PeerJob, data: DataFolder, limit: float | None = None) -> Record:
    """Fit seconds, peak memory and test accuracy; or `stopped_after` seconds; or why `not_run`."""
    if not find_spec(_MODULES.get(job.peer, "sklearn")):
        return {"not_run": "not installed"}
    n_rows, n_features = data.matrices(job.name)[0].shape
    dense_bytes = 4 * n_rows * job.repeats * n_features
    room = min(_DENSE_LIMIT, 0.8 * shutil.disk_usage(data.work).free)
    if job.peer == "hpelm" and dense_bytes > room:
        return {"not_run": f"needs {dense_bytes / 1e9:.0f} GB of dense rows"}
    started = data.work / "peer-started"
    started.unlink(missing_ok=True)

    def is_late() -> bool:
        try:
            return limit is not None and time.time() - started.stat().st_mtime > limit
        except FileNotFoundError:
            return False

    command = [sys.executable, __file__, json.dumps(asdict(job)), data.folder, data.work]
    try:
        run = checked(run_measured(command, memory=False, stop_when=is_late))
    finally:
        for path in data.work.glob("peer-*"):
            path.unlink()
    return {"stopped_after": limit} if run.stopped else json.loads(run.stdout.splitlines()[-1])


def total_variance(X: Any) -> float:
    """Half the mean squared distance between rows, the natural scale of an RBF kernel."""
    if sparse.issparse(X):
        return float(X.multiply(X).sum() / X.shape[0] - np.square(X.mean(axis=0)).sum())
    return float(X[:: max(1, len(X) // 5000)].var(axis=0).sum())


def _repeated(X: Any, repeats: int) -> Any:
    if repeats == 1:
        return X
    return sparse.vstack([X] * repeats, "csr") if sparse.issparse(X) else np.tile(X, (repeats, 1))


def _dense(X: Any) -> np.ndarray:
    return X.toarray() if sparse.issparse(X) else X


def _hpelm(job: PeerJob, X: Any, y: np.ndarray, work: Path) -> Fit:
    import h5py
    from hpelm import HPELM

    classes = np.unique(y)
    paths = [str(work / f"peer-{part}.h5") for part in "XT"]
    for path, rows in zip(paths, (X, y[:, None] == classes), strict=True):
        n_rows, width = rows.shape
        with h5py.File(path, "w") as file:
            values = file.create_dataset("data", (n_rows * job.repeats, width), "f4")
            for start in range(0, n_rows, _BATCH_ROWS):
                batch = _dense(rows[start : start + _BATCH_ROWS]).astype("f4")
                for at in range(start, len(values), n_rows):
                    values[at : at + len(batch)] = batch
    n_features = X.shape[1]
    model = HPELM(n_features, len(classes), precision="single", norm=1 / job.C, tprint=10**6)

    def fit() -> None:
        # Its default weights shrink with the number of features, which starves unit rows.
        weights = np.random.default_rng(0).standard_normal((n_features, job.hidden), "f4")
        model.add_neurons(job.hidden, "tanh", W=weights)
        model.train(*paths)

    return fit, lambda rows: classes[model.nnet._predict(_dense(rows)).argmax(axis=1)]


def _scikit_elm(job: PeerJob, X: Any, y: np.ndarray, work: Path) -> Fit:
    from skelm import ELMRegressor

    classes = np.unique(y)
    gain = np.float32(np.sqrt(job.hidden))  # Its weights have a variance of 1 / nodes.
    X, targets = (_repeated(rows, job.repeats) for rows in (X * gain, y[:, None] == classes))
    targets = targets.astype("f4")
    model = ELMRegressor(alpha=1 / job.C, n_neurons=job.hidden, random_state=0)
    return (
        lambda: model.fit(X, targets),
        lambda rows: classes[model.predict(rows * gain).argmax(axis=1)],
    )


def _nystroem_pipeline(job: PeerJob) -> Any:
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import RidgeClassifier
    from sklearn.pipeline import make_pipeline

    features = Nystroem(gamma=1.0, n_components=job.hidden, random_state=0)
    return make_pipeline(features, RidgeClassifier(alpha=1 / job.C, copy_X=False))


def _nystroem(job: PeerJob, X: Any, y: np.ndarray, work: Path) -> Fit:
    X, y, model = _repeated(X, job.repeats), np.tile(y, job.repeats), _nystroem_pipeline(job)
    return lambda: model.fit(X, y), model.predict


def _grid_search(job: PeerJob, X: Any, y: np.ndarray, work: Path) -> Fit:
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import LinearSVC

    if job.peer == "LIBLINEAR grid":
        model, grid = LinearSVC(), {"C": 2.0 ** np.arange(-4, 5)}
    else:
        model = _nystroem_pipeline(job)
        grid = {"nystroem__gamma": [0.5, 1, 2], "ridgeclassifier__alpha": [0.001, 0.01, 0.1]}
    search = GridSearchCV(model, grid, cv=5, n_jobs=job.cores)
    return lambda: search.fit(X, y), search.predict


_PEERS = {
    "hpelm": _hpelm,
    "scikit-elm": _scikit_elm,
    "Nystroem + Ridge": _nystroem,
    "LIBLINEAR grid": _grid_search,
    "Nystroem grid": _grid_search,
}


def _own_peak_bytes() -> int | None:
    """Peak PSS without sampling, which would slow the fit: peak RSS less what is shared."""
    with contextlib.suppress(OSError):
        status = Path("/proc/self/status").read_text()
        now = psutil.Process().memory_full_info()
        return 1024 * int(status.split("VmHWM:")[1].split()[0]) - (now.rss - now.pss)
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=lambda text: PeerJob(**json.loads(text)))
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    args = parser.parse_args()
    X, y, X_test, y_test = DataFolder(args.data, args.work).matrices(args.job.name)
    # Rows of total variance 1 suit tanh nodes with standard normal weights, and gamma = 1.
    spread = np.float32(np.sqrt(total_variance(X)))
    X /= spread
    X_test /= spread
    fit, predict = _PEERS[args.job.peer](args.job, X, y, args.work)
    del X
    started = args.work / "peer-started"
    with threadpool_limits(args.job.cores):
        started.touch()
        start = time.perf_counter()
        fit()
        record = {"seconds": time.perf_counter() - start, "peak_bytes": _own_peak_bytes()}
        started.unlink()
        batches = (X_test[at : at + 2000] for at in range(0, len(y_test), 2000))
        predicted = np.concatenate([predict(batch) for batch in batches])
    print(json.dumps(record | {"score": float(np.mean(predicted == y_test))}))


if __name__ == "__main__":
    main()
