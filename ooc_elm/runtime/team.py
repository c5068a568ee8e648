"""The threads of one process.

All parallel arithmetic is split here and handed to a single-threaded BLAS. Sparse kernels and
BLAS then share the cores without two pools spinning against each other, and OpenBLAS's threaded
SYRK and Cholesky, which crash on large matrices (0.3.31, AVX-512, 16,000 columns), never run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from typing import TypeVar

import numpy as np

from ooc_elm.runtime.thread_limits import limit_this_thread, serial_libraries

T = TypeVar("T")
R = TypeVar("R")

# OpenBLAS has a fixed number of work buffers for concurrent callers.
MAX_THREADS = 64


class Team:
    """A context manager that runs pieces of work on `size` threads."""

    def __init__(self, size: int = 1) -> None:
        self.size = min(size, MAX_THREADS)
        self._pool: ThreadPoolExecutor | None = None
        self._limits = ExitStack()

    def __enter__(self) -> Team:
        self._limits.enter_context(serial_libraries())
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self._limits.close()

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        def run(item: T) -> R:
            # Overflow is found and explained once, in the sums or the scores.
            with np.errstate(all="ignore"):
                return function(item)

        items = list(items)
        if self.size == 1 or len(items) == 1:
            return [run(item) for item in items]
        return list(self._threads().map(run, items))

    def ahead(self, items: Iterator[T]) -> Iterator[T]:
        """The items, none of which is None. Another thread makes each while the last is in use."""
        if self.size == 1:
            yield from items
            return
        item = next(items, None)
        while item is not None:
            following = self._threads().submit(lambda: next(items, None))
            yield item
            item = following.result()

    def _threads(self) -> ThreadPoolExecutor:
        self._pool = self._pool or ThreadPoolExecutor(self.size, initializer=limit_this_thread)
        return self._pool

    def split(self, start: int, stop: int, least: int = 32) -> list[slice]:
        """Equal shares of a range, none much shorter than `least`."""
        count = max(1, min(self.size, (stop - start) // least))
        edges = [start + (stop - start) * i // count for i in range(count + 1)]
        return [slice(a, b) for a, b in pairwise(edges)]

    def split_triangle(self, start: int, stop: int) -> list[slice]:
        """Columns of an upper triangle, in shares of equal area."""
        count = max(1, min(self.size, (stop - start) // 96))
        area = (stop**2 - start**2) / count
        inner = [round((start**2 + area * i) ** 0.5 / 16) * 16 for i in range(1, count)]
        return [slice(a, b) for a, b in pairwise([start, *inner, stop]) if b > a]
