"""Times of plain BLAS calls, against which a run's time can be set on any machine."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg.blas import ssyrk
from threadpoolctl import threadpool_limits

_TILE_HEIGHTS = (512, 1024, 2048)


def best_seconds(call: Callable[[], Any], repeats: int = 3) -> float:
    """The shortest wall time of `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def _random(*shape: int) -> np.ndarray:
    """A float32 matrix in Fortran order, which BLAS takes without a copy."""
    return np.random.default_rng(0).random(shape[::-1], dtype=np.float32).T


def syrk_seconds_per_row(n_hidden: int, threads: int) -> float:
    """What float32 SYRK alone takes to add one row to the Gram matrix, at its best."""
    gram = np.zeros((n_hidden, n_hidden), np.float32, order="F")

    def per_row(n_rows: int) -> float:
        tile = _random(n_hidden, n_rows)
        return best_seconds(lambda: ssyrk(1.0, tile, beta=1.0, c=gram, overwrite_c=True)) / n_rows

    with threadpool_limits(threads):
        return min(map(per_row, _TILE_HEIGHTS))


def gemm_flops(size: int = 1024) -> float:
    """One core's float32 operations in a second, on a large matrix product."""
    left, right = _random(size, size), _random(size, size)
    with threadpool_limits(1):
        return 2 * size**3 / best_seconds(lambda: left @ right, 10)
