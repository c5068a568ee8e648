"""Large arrays whose untouched pages cost nothing."""

from __future__ import annotations

import mmap
import sys
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

_SMALL_BYTES = 1 << 20
_COLUMNS_AT_ONCE = 16


def lazy_zeros(n_rows: int, n_columns: int, dtype: DTypeLike) -> np.ndarray:
    """A Fortran-ordered matrix of zeros, of which only the upper triangle takes memory at first.

    NumPy asks for huge pages, which would make the other triangle resident too.
    """
    n_bytes = n_rows * n_columns * np.dtype(dtype).itemsize
    if n_bytes < _SMALL_BYTES or sys.platform == "win32":
        return np.zeros((n_rows, n_columns), dtype, order="F")
    pages = mmap.mmap(-1, n_bytes, flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    matrix = np.frombuffer(pages, dtype).reshape((n_rows, n_columns), order="F")
    # A page that is read before it is written faults twice, and interrupts the other threads.
    for first in range(0, n_columns, _COLUMNS_AT_ONCE):
        last = first + _COLUMNS_AT_ONCE
        matrix[:last, first:last] = 0
    return matrix


def triangle_bytes(size: int, itemsize: int) -> int:
    """The resident bytes of one triangle of `lazy_zeros`: each column ends inside a page."""
    return min(size * size * itemsize, size * size * itemsize // 2 + size * (mmap.PAGESIZE + 256))
