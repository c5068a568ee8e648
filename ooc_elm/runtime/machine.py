"""What this process may use: memory and cores, as the machine and its cgroups limit them."""

from __future__ import annotations

import ctypes
import math
import multiprocessing
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral
from pathlib import Path, PurePosixPath

import psutil

from ooc_elm.errors import BudgetError, OptionError
from ooc_elm.runtime.sizes import format_size, parse_size

SLACK_BYTES = 14 << 20  # what the allocator keeps, and modules imported late
_LIKELY_WITHOUT_UNIT = 999
_INHERITED_LIMIT = re.compile(r"^hierarchical_memory_limit ([1-9]\d*)$", re.MULTILINE)
_owns_process: ContextVar[bool] = ContextVar("owns_process", default=False)


@dataclass(frozen=True)
class Budget:
    """The memory and cores that one job may use.

    Attributes
    ----------
    total_bytes
        The bound on the whole process tree.
    baseline_bytes
        The part already in use when the job started; 0 in a library call.
    cores
        Cores to keep busy.
    may_start_workers
        False in a daemon process, which Python forbids to have children; it uses threads.
    """

    total_bytes: int
    baseline_bytes: int
    cores: int
    may_start_workers: bool = True

    @property
    def free_bytes(self) -> int:
        return max(0, self.total_bytes - self.baseline_bytes)

    def holding(self, n_bytes: int) -> Budget:
        """This budget, for steps that run while `n_bytes` more stay in memory."""
        return replace(self, baseline_bytes=self.baseline_bytes + n_bytes)

    def require(self, n_bytes: int, what: str, remedy: str = "") -> None:
        """Refuse a step that adds `n_bytes` to what is in use, unless that fits."""
        self.require_total(self.baseline_bytes + SLACK_BYTES + n_bytes, what, remedy)

    def require_total(self, peak_bytes: int, what: str, remedy: str = "") -> None:
        """Refuse a planned peak that is over the budget, and name a budget that is enough."""
        if peak_bytes > self.total_bytes:
            enough = (peak_bytes >> 20) + 4  # The interpreter's size varies between runs.
            raise BudgetError(
                f"{what} needs {format_size(peak_bytes)} ({peak_bytes} bytes), and the budget is "
                f"{format_size(self.total_bytes)}. Raise --mem to {enough}M{remedy}."
            )

    @classmethod
    def resolve(cls, mem: str | int | None = None, jobs: int | None = None) -> Budget:
        """Fill in the defaults: half of the memory allowed, and every usable core."""
        if jobs is not None and (not isinstance(jobs, Integral) or jobs < 1):
            raise OptionError(f"--jobs is {jobs!r}. Give 1 or more, or leave it out for all cores.")
        if str(mem).isdecimal() and 0 < int(str(mem)) <= _LIKELY_WITHOUT_UNIT:
            raise BudgetError(f"--mem {mem} means {mem} bytes. Give a unit, as in 512M or 8G.")
        return cls(
            memory_limit() // 2 if mem is None else parse_size(mem),
            process_bytes() if _owns_process.get() else 0,
            usable_cores() if jobs is None else int(jobs),
            not multiprocessing.current_process().daemon,
        )


@contextmanager
def whole_process() -> Iterator[None]:
    """Make the budgets resolved inside cover the interpreter too, as a command's do."""
    token = _owns_process.set(True)
    try:
        yield
    finally:
        _owns_process.reset(token)


@cache
def memory_limit() -> int:
    """Return the bytes of RAM, or the tightest limit of this process's cgroups if less."""
    ram = int(psutil.virtual_memory().total)
    return min(ram, cgroup_memory() or ram)


def usable_cores() -> int:
    """Return the smaller of the CPU affinity and the cgroup quota.

    `loky.cpu_count` reads only the root's quota, and so misses that of a service or a batch job.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, cgroup_cores() or cores or 1)


def process_bytes() -> int:
    """Return this process's resident bytes."""
    return int(psutil.Process().memory_info().rss)


def release_memory() -> None:
    """Hand freed heap pages back to the system, where the C library can."""
    if trim := _malloc_trim():
        trim(ctypes.c_size_t(0))


@cache
def _malloc_trim() -> Callable[[ctypes.c_size_t], int] | None:
    try:
        return ctypes.CDLL(None).malloc_trim
    except (AttributeError, OSError, TypeError):
        return None


def cgroup_memory(root: Path = Path("/")) -> int | None:
    """Return the smallest memory limit of any enclosing cgroup, in bytes."""
    limits = []
    for folder in _cgroup_folders(root, "memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(folder / name)
        # Under version 1, only this line tells of ancestors that a container does not mount.
        limits += map(int, _INHERITED_LIMIT.findall(_read(folder / "memory.stat")))
    return min(limits, default=None)


@cache
def cgroup_cores(root: Path = Path("/")) -> int | None:
    """Return the smallest CPU quota of any enclosing cgroup, rounded up to whole cores."""
    quotas = []
    for folder in _cgroup_folders(root, "cpu"):
        version_1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        for pair in (_numbers(folder / "cpu.max"), version_1):
            if len(pair) == 2:
                quotas.append(math.ceil(pair[0] / pair[1]))
    return min(quotas, default=None)


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup and its ancestors, of both versions."""
    groups = {}
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, system = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or not system or system[0] not in groups:
            continue
        if system[0] == "cgroup" and controller not in system[-1].split(","):
            continue
        # A container mounts only its own subtree, so the path is relative to the mount's root.
        group = groups[system[0]]
        inside = group.relative_to(mount[3]) if group.is_relative_to(mount[3]) else PurePosixPath()
        for ancestor in (inside, *inside.parents):
            yield root / mount[4].lstrip("/") / ancestor


def _numbers(path: Path) -> list[int]:
    """Read a file's positive integers; "max" and -1 mean no limit."""
    return [int(word) for word in _read(path).split() if word.isdigit() and int(word) > 0]


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
