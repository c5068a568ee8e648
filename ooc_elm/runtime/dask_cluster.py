"""A dask cluster as an executor that ends with a clear error where dask would wait for ever."""

from __future__ import annotations

import logging
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

from ooc_elm.errors import OptionError, WorkerError

CONNECT_SECONDS = 15.0
# Long enough for dask to restart a worker that it supervises.
NO_WORKERS_SECONDS = 30.0
POLL_SECONDS = 1.0


@contextmanager
def open_client(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise OptionError("--cluster needs dask: install ooc-elm with the extra [dask].") from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise WorkerError(
            f"{address}: no dask scheduler answers ({error}). Check the address and the port."
        ) from error
    try:
        yield client
    finally:
        # Closing a client that is trying to reconnect logs tracebacks, which would bury our error.
        log = logging.getLogger("distributed.client")
        was_disabled, log.disabled = log.disabled, True
        try:
            client.close()
        finally:
            log.disabled = was_disabled


def _our_version() -> str:
    return str(import_module("ooc_elm").__version__)


def _portable_runner() -> Callable[[bytes | None], tuple[str | None, Any]]:
    """A function that returns why a worker cannot run our calls, or else a pickled call's result.

    A nested function travels with its code, so it runs where the package is missing. The scheduler
    sees only bytes, and needs no package at all.
    """
    wanted = _our_version()

    def run(pickled_call: bytes | None) -> tuple[str | None, Any]:
        try:
            found = import_module("ooc_elm").__version__
            import_module("ooc_elm.runtime.team")  # with NumPy, SciPy and a compiled kernel
        except Exception as error:
            return f"cannot import ooc-elm ({error})", None
        if found != wanted:
            return f"has ooc-elm {found}", None
        return None, pickled_call and pickle.loads(pickled_call)()

    return run


def _unfit_worker(who: str, fault: str) -> WorkerError:
    return WorkerError(f"{who} {fault}. Install ooc-elm {_our_version()} for every worker.")


class DaskExecutor(Executor):
    """Runs calls on the workers of a dask `Client`."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._executor = client.get_executor(pure=False)
        self._run = _portable_runner()

    def check_workers(self) -> list[int]:
        """Refuse a cluster that cannot run our tasks; return each worker's number of threads."""
        with self._talking():
            self._check_python()
            for address, (fault, _) in self._client.run(self._run, None).items():
                if fault:
                    raise _unfit_worker(f"The dask worker at {address}", fault)
            offered = list(self._client.nthreads().values())
        if not offered:
            raise WorkerError("The cluster has no workers. Start some with `dask worker ADDRESS`.")
        return offered

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        import cloudpickle

        call = cloudpickle.dumps(partial(fn, *args, **kwargs))
        with self._talking():
            return _Pending(self, self._executor.submit(self._run, call))

    def result_of(self, future: Future[Any]) -> Any:
        from distributed import KilledWorker

        last_seen = time.monotonic()
        while not (future.done() or wait([future], POLL_SECONDS).done):
            with self._talking():
                if self._client.nthreads():
                    last_seen = time.monotonic()
            if time.monotonic() - last_seen > NO_WORKERS_SECONDS:
                raise BrokenExecutor(f"there has been no worker for {NO_WORKERS_SECONDS:g} s")
        try:
            fault, result = future.result()
        except KilledWorker as error:
            raise BrokenExecutor(str(error)) from error
        except CancelledError as error:
            raise self._scheduler_lost() from error
        if fault:
            raise _unfit_worker("A dask worker that joined the cluster later", fault)
        return result

    def _check_python(self) -> None:
        """Code that was pickled by one version of Python can crash another."""
        versions, ours = self._client.get_versions(), "{}.{}".format(*sys.version_info)
        places = {f"worker at {address}": found for address, found in versions["workers"].items()}
        for place, found in {"scheduler": versions["scheduler"], **places}.items():
            theirs = ".".join(found["packages"]["python"].split(".")[:2])
            if theirs != ours:
                raise WorkerError(
                    f"The dask {place} runs Python {theirs}, and this command runs {ours}. "
                    "Use one version of Python throughout the cluster."
                )

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """dask tells of a lost scheduler in many ways, depending on when it notices."""
        if self._client.status != "running":
            raise self._scheduler_lost()
        try:
            yield
        except WorkerError:
            raise
        except Exception as error:
            if isinstance(error, OSError | CancelledError) or self._client.status != "running":
                raise self._scheduler_lost() from error
            raise

    @staticmethod
    def _scheduler_lost() -> WorkerError:
        return WorkerError(
            "The dask scheduler stopped answering, or cancelled the work. Start it again and "
            "repeat the command; `train --resume` goes on from its checkpoint."
        )


class _Pending:
    """The part of a `Future` that `in_order` uses."""

    def __init__(self, executor: DaskExecutor, future: Future[Any]) -> None:
        self._executor, self._future = executor, future

    def result(self) -> Any:
        return self._executor.result_of(self._future)

    def cancel(self) -> bool:
        return self._future.cancel()
