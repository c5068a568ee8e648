"""Times one peer's fit in a process of its own, which can be stopped if it takes too long."""

from __future__ import annotations

import contextlib
import json
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from ooc_elm.nightly.measuring import run_measured
from tools.benchmarks.datasets import TABLES, DataFolder, score_predictions
from tools.benchmarks.experiment import CommandError, Record, checked

_PREDICTED_ROWS = 2000


@dataclass(frozen=True)
class Peer:
    """`learner` is a function in this package, as module.name, that returns a `Learner`."""

    title: str
    package: str
    learner: str
    # It ends its own fit at the time limit, with the model that it has by then.
    keeps_time: bool = False


PEERS = {
    "lightgbm": Peer("LightGBM", "lightgbm", "large_peers.lightgbm", keeps_time=True),
    "lightgbm-strong": Peer(
        "LightGBM, strong", "lightgbm", "large_peers.strong_lightgbm", keeps_time=True
    ),
    "catboost": Peer("CatBoost", "catboost", "large_peers.catboost", keeps_time=True),
    "xgboost": Peer("XGBoost, external memory", "xgboost", "large_peers.xgboost", keeps_time=True),
    "liblinear": Peer("LIBLINEAR", "sklearn", "large_peers.liblinear"),
    "vw": Peer("Vowpal Wabbit", "vowpalwabbit", "large_peers.vowpal_wabbit"),
    "hpelm": Peer("hpelm", "hpelm", "elm_peers.hpelm"),
    "scikit-elm": Peer("scikit-elm", "skelm", "elm_peers.scikit_elm"),
    "nystroem": Peer("Nystroem + Ridge", "sklearn", "elm_peers.nystroem"),
}


@dataclass(frozen=True)
class PeerJob:
    """`limit` is in seconds of fitting. The last three are for the peers with a hidden layer."""

    peer: str
    name: str
    cores: int
    regression: bool = False
    limit: float | None = None
    hidden: int = 2000
    repeats: int = 1
    C: float = 1.0


@dataclass(frozen=True)
class Learner:
    """A peer with its data ready. Only `fit` is timed.

    `predict` takes some test rows. A peer that scores otherwise gives `test`, which takes all of
    the test's X and y, and returns a record with a score.
    """

    fit: Callable[[], Any]
    predict: Callable[[Any], np.ndarray] | None = None
    test: Callable[[Any, np.ndarray], Record] | None = None


def time_peer(job: PeerJob, data: DataFolder) -> Record:
    """Fit seconds, peak memory and test score; or, if it was killed, `stopped_after` seconds."""
    peer = PEERS[job.peer]
    if not find_spec(peer.package):
        raise CommandError(f"{peer.title} is missing: pip install -r tools/requirements.txt")
    if job.name in TABLES:
        data.text(job.name, "train")
    else:  # reading the text must not count in the peak
        data.matrix(job.name, "train", mapped=True)
    started = data.work / "peer-started"
    started.unlink(missing_ok=True)
    # One that keeps time is left to finish its round.
    patience = job.limit and (1.5 * job.limit + 5 if peer.keeps_time else job.limit)

    def is_late() -> bool:
        try:
            return bool(patience and time.time() - started.stat().st_mtime > patience)
        except FileNotFoundError:
            return False

    folders = [data.folder.absolute(), data.work.absolute()]
    command = [sys.executable, "-m", __name__, json.dumps(asdict(job)), *folders]
    try:
        root = Path(__file__).parents[2]
        run = checked(run_measured(command, memory=False, stop_when=is_late, cwd=root))
    finally:
        for path in data.work.glob("peer-*"):
            path.unlink()
    return {"stopped_after": patience} if run.stopped else json.loads(run.stdout.splitlines()[-1])


def _own_peak_bytes() -> int | None:
    """Peak PSS without sampling, which would slow the fit: peak RSS less what is shared."""
    with contextlib.suppress(OSError):
        status = Path("/proc/self/status").read_text()
        now = psutil.Process().memory_full_info()
        return 1024 * int(status.split("VmHWM:")[1].split()[0]) - (now.rss - now.pss)
    return None


def _forget_peak() -> None:
    """Start the peak again from what is held now, so that preparing the data does not count."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def _fit_and_test(job: PeerJob, data: DataFolder) -> Record:
    module, function = PEERS[job.peer].learner.split(".")
    module = "table_peers" if job.name in TABLES else module
    learner = getattr(import_module(f"tools.benchmarks.{module}"), function)(job, data)
    started = data.work / "peer-started"
    with threadpool_limits(job.cores):
        _forget_peak()
        started.touch()
        start = time.perf_counter()
        learner.fit()
        record = {"seconds": time.perf_counter() - start, "peak_bytes": _own_peak_bytes()}
        started.unlink()
        record["metric"] = "rmse" if job.regression else "accuracy"
        X, y = (None, None) if job.name in TABLES else data.matrix(job.name, "test")
        if learner.test:
            return record | learner.test(X, y)
        batches = (X[at : at + _PREDICTED_ROWS] for at in range(0, len(y), _PREDICTED_ROWS))
        predicted = np.concatenate([learner.predict(batch) for batch in batches])
    return record | {"score": score_predictions(predicted, y, job.regression)}


if __name__ == "__main__":
    job_text, *folder_names = sys.argv[1:]
    found = _fit_and_test(PeerJob(**json.loads(job_text)), DataFolder(*map(Path, folder_names)))
    print(f"\n{json.dumps(found)}")
