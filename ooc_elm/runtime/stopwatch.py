"""Seconds spent in the named phases of a job."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    def __init__(self, *phases: str) -> None:
        self._start = time.perf_counter()
        self._seconds = dict.fromkeys(phases, 0.0)

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        """The time of a phase inside this one counts for that phase alone."""
        start, counted = time.perf_counter(), sum(self._seconds.values())
        yield
        inner = sum(self._seconds.values()) - counted
        self._seconds[phase] = self._seconds.get(phase, 0) + time.perf_counter() - start - inner

    def seconds(self) -> dict[str, float]:
        everything = self._seconds | {"total": time.perf_counter() - self._start}
        return {phase: round(seconds, 4) for phase, seconds in everything.items()}
