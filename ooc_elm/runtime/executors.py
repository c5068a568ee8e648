"""Where tasks run when they leave this process: local workers, or a cluster."""

from __future__ import annotations

import logging
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil

from ooc_elm.errors import OptionError, WorkerError
from ooc_elm.runtime.dask_cluster import DaskExecutor, open_client

logger = logging.getLogger("ooc_elm")
R = TypeVar("R")

MAX_RESTARTS = 2
_LIKELY_CAUSE = (
    "The likely cause is the system's out-of-memory killer: lower --mem to what is really free."
)


@dataclass(frozen=True)
class Cluster:
    """Workers that someone else started. Each has the whole `--mem` to itself."""

    executor: Executor
    n_workers: int
    threads: int


@contextmanager
def connect(cluster: Any, threads: int | None) -> Iterator[Cluster | None]:
    """Open a dask scheduler's address, or adopt a dask client or any `Executor`."""
    if cluster is None:
        yield None
    elif isinstance(cluster, str):
        with open_client(cluster) as client, connect(client, threads) as connected:
            yield connected
    elif hasattr(cluster, "get_executor"):
        executor = DaskExecutor(cluster)
        offered = executor.check_workers()
        yield Cluster(executor, len(offered), threads or min(offered))
    elif hasattr(cluster, "submit"):
        yield Cluster(cluster, getattr(cluster, "_max_workers", None) or 8, threads or 1)
    else:
        raise OptionError(f"cluster must be an address, a dask Client or an Executor: {cluster!r}")


def _serve_parent(parent: int) -> None:
    """Start a worker: leave Ctrl-C to the parent, and never outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        try:
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _local_workers(count: int) -> Iterator[Executor]:
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        count, initializer=_serve_parent, initargs=(os.getpid(),), env={"OPENBLAS_NUM_THREADS": "1"}
    )
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def in_order(
    executor: Executor, calls: Sequence[Callable[[], R]], window: int, cancel: bool = True
) -> Iterator[R]:
    pending: deque[Future[R]] = deque()
    try:
        for call in calls:
            pending.append(executor.submit(call))
            if len(pending) >= window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending if cancel else ():
            future.cancel()


def run_remotely(
    calls: Sequence[Callable[[], R]], n_workers: int, cluster: Cluster | None
) -> Generator[R, None, None]:
    """Yield the calls' results in order, repeating the calls that a dead worker took with it."""
    if cluster:
        try:
            yield from in_order(cluster.executor, calls, 2 * n_workers)
        except BrokenExecutor as error:
            raise WorkerError(f"The cluster's workers died. {_LIKELY_CAUSE}") from error
        return
    done = restarts = 0
    while done < len(calls):
        try:
            with _local_workers(n_workers) as pool:
                # loky's shutdown fails every pending future, and crashes on a cancelled one.
                for result in in_order(pool, calls[done:], 2 * n_workers, cancel=False):
                    done += 1
                    yield result
        except BrokenExecutor as error:
            restarts += 1
            if restarts > MAX_RESTARTS:
                raise WorkerError(
                    f"Workers were killed {restarts} times. {_LIKELY_CAUSE}"
                ) from error
            logger.warning("A worker was killed; its rows are being done again. %s", _LIKELY_CAUSE)
