"""A command's time and peak memory, measured from outside it."""

from __future__ import annotations

import contextlib
import os
import platform
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import psutil
from scipy.linalg.blas import sgemm
from threadpoolctl import threadpool_limits

from ooc_elm.runtime.machine import usable_cores

_POLL_SECONDS = 0.02
_TREE_SECONDS = 0.1
_PSS_CPU_SHARE = 0.02
_PROBE_SIZE, _PROBE_CALLS = 512, 40
_NOTABLE_FLAGS = ("avx2", "avx512f", "avx_vnni", "avx512_vnni")


@dataclass(frozen=True)
class Measured:
    """A finished command. The peaks and `processes` are 0 if memory was not sampled.

    `peak_bytes` is the summed PSS, which counts a shared page once. It falls when other programs
    use the same libraries, so runs are better compared by `peak_rss_bytes`, the summed RSS.
    """

    stdout: str
    stderr: str
    returncode: int
    seconds: float
    peak_bytes: int
    peak_rss_bytes: int
    processes: int
    stopped: bool = False


class TreeWatcher(threading.Thread):
    """Follows a process tree's summed PSS, and kills the tree when `stop_when` says so.

    Reading PSS walks the page tables, which is slow, while RSS is a counter. So RSS is polled
    often, and PSS is read when RSS says that it may have a new peak, and otherwise rarely.
    """

    def __init__(self, pid: int, memory: bool = True, stop_when: Callable[[], bool] = bool) -> None:
        super().__init__(daemon=True)
        self.peak_bytes = self.peak_rss_bytes = self.processes = 0
        self.stopped = False
        self._finished = threading.Event()
        self._root = psutil.Process(pid)
        self._memory, self._stop_when = memory, stop_when
        self._shared_bytes, self._next_reading = 0, 0.0
        self._known_tree: list[psutil.Process] = []
        self._next_listing = 0.0

    def __enter__(self) -> TreeWatcher:
        self.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure:
            self.kill()
        self._finished.set()
        self.join()

    def run(self) -> None:
        while not self._finished.wait(_POLL_SECONDS if self._memory else _TREE_SECONDS):
            if self._stop_when():
                self.stopped = True
                self.kill()
                return
            if self._memory:
                self._sample()

    def kill(self) -> None:
        for process in self._tree():
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _tree(self) -> list[psutil.Process]:
        try:
            return [self._root, *_descendants(self._root)]
        except psutil.Error:
            return []

    def _sample(self) -> None:
        if time.monotonic() >= self._next_listing:
            self._known_tree, self._next_listing = self._tree(), time.monotonic() + _TREE_SECONDS
        tree = self._known_tree
        self.processes = max(self.processes, len(tree))
        rss = _total(tree, lambda process: process.memory_info().rss)
        self.peak_rss_bytes = max(self.peak_rss_bytes, rss)
        may_be_peak = rss - self._shared_bytes > 1.01 * self.peak_bytes
        if may_be_peak or time.monotonic() >= self._next_reading:
            start = time.thread_time()
            pss = _total(tree, _pss)
            self._next_reading = time.monotonic() + (time.thread_time() - start) / _PSS_CPU_SHARE
            self._shared_bytes = max(0, rss - pss)
            self.peak_bytes = max(self.peak_bytes, pss)


def _descendants(process: psutil.Process) -> list[psutil.Process]:
    """As `children(recursive=True)`, without reading every process where Linux lists them."""
    lists = list(Path(f"/proc/{process.pid}/task").glob("*/children"))
    if not lists:
        return process.children(recursive=True)
    found = []
    for path in lists:
        with contextlib.suppress(OSError, psutil.Error):
            for child in map(psutil.Process, map(int, path.read_text().split())):
                found += [child, *_descendants(child)]
    return found


def _pss(process: psutil.Process) -> int:
    info = process.memory_full_info()
    return getattr(info, "pss", info.rss)


def _total(tree: list[psutil.Process], size: Callable[[psutil.Process], int]) -> int:
    total = 0
    for process in tree:
        with contextlib.suppress(psutil.Error, OSError):
            total += size(process)
    return total


def run_measured(
    command: Sequence[Any],
    *,
    memory: bool = True,
    timeout: float | None = None,
    stop_when: Callable[[], bool] | None = None,
    stdin: IO[bytes] | int = subprocess.DEVNULL,
    env: Mapping[str, str] | None = None,
    cwd: str | Path | None = None,
) -> Measured:
    """Run a command, and measure its wall time and the peak summed PSS of its process tree.

    `memory=False` only times it. The tree is killed, and `stopped` set, after `timeout` seconds
    or once `stop_when()` is true. `env` adds to the environment. Outside Linux RSS stands for PSS.
    """
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        start = time.perf_counter()

        def is_over() -> bool:
            late = timeout is not None and time.perf_counter() - start > timeout
            return late or (stop_when is not None and stop_when())

        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env={**os.environ, **(env or {})},
            cwd=cwd,
        )
        with TreeWatcher(process.pid, memory, is_over) as watcher:
            returncode = process.wait()
            seconds = time.perf_counter() - start
        return Measured(
            _text(stdout),
            _text(stderr),
            returncode,
            seconds,
            watcher.peak_bytes,
            watcher.peak_rss_bytes,
            watcher.processes,
            watcher.stopped,
        )


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def probe_seconds() -> float:
    """What a fixed amount of arithmetic takes now on one core, whatever else is running."""
    tile, out = (np.ones((_PROBE_SIZE, _PROBE_SIZE), np.float32, order="F") for _ in range(2))
    with threadpool_limits(1):
        start = time.perf_counter()
        for _ in range(_PROBE_CALLS):
            sgemm(1.0, tile, tile, c=out, overwrite_c=True)
        return time.perf_counter() - start


def hardware() -> str:
    """One line on this machine, to print beside every figure."""
    fields: dict[str, str] = {}
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            name, _, value = line.partition(":")
            fields.setdefault(name.strip(), value.strip())
    cpu = fields.get("model name") or platform.processor() or platform.machine()
    flags = [flag for flag in _NOTABLE_FLAGS if flag in fields.get("flags", "").split()]
    return (
        f"{usable_cores()} cores of {cpu}{' (' + ', '.join(flags) + ')' if flags else ''}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB of RAM, {platform.system()}, "
        f"Python {platform.python_version()}, NumPy {np.__version__}"
    )
