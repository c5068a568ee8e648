"""The time that a job has left, and how fast this machine works."""

from __future__ import annotations

import math
import re
import time
from dataclasses import dataclass, replace
from datetime import timedelta
from numbers import Real

import numpy as np

from ooc_elm.errors import OptionError
from ooc_elm.runtime.team import Team

# A typical core's float32 operations in a second. Plans count their seconds at this speed.
FLOPS_A_SECOND = 1e11
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_PART = r"(\d+\.?\d*|\.\d+)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)\s*"
# A longer round is steadier on a busy machine; it takes this share of a limit, within bounds.
_PROBE_SIZE, _PROBE_ROUNDS, _PROBE_SHARE, _PROBE_SECONDS = 384, 3, 0.004, (0.02, 0.15)


@dataclass(frozen=True)
class Clock:
    """A deadline on `time.monotonic`. `Clock()` has none, and allows everything.

    `speed` is a core's as a share of `FLOPS_A_SECOND`, so a plan takes `seconds / speed` here.
    A choice that depends on the clock must show in the flags that repeat the run.
    """

    deadline: float = math.inf
    speed: float = 1.0

    @property
    def is_limited(self) -> bool:
        return self.deadline < math.inf

    def seconds_left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def has_run_out(self) -> bool:
        return time.monotonic() >= self.deadline

    def affordable_seconds(self) -> float:
        """The most `MemberPlan.seconds` that this machine gets through in the time left."""
        return self.seconds_left() * self.speed

    def allows(self, planned_seconds: float) -> bool:
        return planned_seconds <= self.affordable_seconds()

    def share(self, share: float) -> Clock:
        """For a step that may take this share, above 0, of the time left."""
        return replace(self, deadline=time.monotonic() + share * self.seconds_left())

    def leaving(self, planned_seconds: float) -> Clock:
        """For a step after which so much planned work is still to come."""
        return replace(self, deadline=self.deadline - planned_seconds / self.speed)


def measured_speed(cores: int, deadline: float = math.inf) -> float:
    """`Clock.speed` while all `cores` multiply matrices, so that other jobs' load counts too."""
    duration = np.clip(_PROBE_SHARE * (deadline - time.monotonic()), *_PROBE_SECONDS)

    def flops_a_second(_: int) -> float:
        matrix = np.ones((_PROBE_SIZE, _PROBE_SIZE), np.float32)
        product, n_products = matrix @ matrix.copy(), 0
        start = time.perf_counter()
        while (seconds := time.perf_counter() - start) < duration or not n_products:
            np.matmul(matrix, matrix, out=product)
            n_products += 1
        return n_products * 2 * _PROBE_SIZE**3 / seconds

    # The best round counts, since new threads share a core until the system has spread them.
    with Team(cores) as team:
        rounds = [np.mean(team.map(flops_a_second, range(team.size))) for _ in range(_PROBE_ROUNDS)]
    return float(max(rounds)) / FLOPS_A_SECOND


def parse_duration(duration: object) -> float:
    """The seconds in `90s`, `10m`, `2h`, `1h30m`, a `timedelta` or a number of seconds."""
    seconds, text = math.nan, str(duration).strip().lower()
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, Real) and not isinstance(duration, bool):
        seconds = float(duration)
    elif re.fullmatch(f"(?:{_PART})+", text):
        seconds = sum(float(n) * _UNIT_SECONDS[unit[0]] for n, unit in re.findall(_PART, text))
    elif re.fullmatch(r"\d+\.?\d*", text):
        seconds = float(text)
    if not 0 < seconds < math.inf:
        raise OptionError(
            f"--time is {duration!r}. Give a duration above zero, such as 90s, 10m, 2h or 1h30m."
        )
    return seconds
