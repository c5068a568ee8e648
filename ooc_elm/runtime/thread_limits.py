"""Holds BLAS and numexpr at one thread while a job runs, then restores the caller's settings.

MKL, and OpenBLAS built with OpenMP, have a setting for each calling thread. The other libraries
have one for the process, which is restored when the last of the jobs that overlap has ended.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from ooc_elm.runtime import blas  # noqa: F401  SciPy's BLAS must be loaded to be limited


@cache
def _libraries(*, per_thread: bool) -> ThreadpoolController:
    def is_per_thread(library: dict[str, Any]) -> bool:
        kind = library["internal_api"]
        return kind == "mkl" or (kind == "openblas" and library["threading_layer"] == "openmp")

    loaded = ThreadpoolController().select(user_api="blas")
    paths = [info["filepath"] for info in loaded.info() if is_per_thread(info) == per_thread]
    return loaded.select(filepath=paths)


def _give_up_control() -> None:
    """threadpoolctl ignores other threads until the one that set a limit leaves a `with` block."""
    with _libraries(per_thread=False).limit():
        pass


class _ProcessLimits:
    """A context manager that any number of threads may be inside at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                limit = _libraries(per_thread=False).limit(limits=1)
                _give_up_control()
                self._undo.callback(_give_up_control)
                self._undo.callback(limit.restore_original_limits)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()

    def include(self, numexpr: Any) -> None:
        with self._lock:
            if numexpr.get_num_threads() != 1:
                self._undo.callback(numexpr.set_num_threads, numexpr.set_num_threads(1))


_process_limits = _ProcessLimits()


@contextmanager
def serial_libraries() -> Iterator[None]:
    """Make BLAS serial for the calling thread."""
    with _process_limits, _libraries(per_thread=True).limit(limits=1):
        yield


def limit_this_thread() -> None:
    """Make BLAS serial for good in a thread of ours, started inside `serial_libraries`."""
    _libraries(per_thread=True).limit(limits=1)


@contextmanager
def serial_numexpr() -> Iterator[Any]:
    """Yield numexpr, which is imported only for typed formulas, without its own threads."""
    import numexpr

    with _process_limits:
        _process_limits.include(numexpr)
        yield numexpr
