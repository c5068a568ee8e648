"""The BLAS calls of `_blas.pyx`, linked to SciPy's library without importing `scipy.linalg`.

That package would nearly double the start-up time of every command and worker, and the calls need
only its two tables of function pointers.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

import scipy

_TABLES = ("scipy.linalg.cython_blas", "scipy.linalg.cython_lapack")


@contextmanager
def _tables_alone() -> Iterator[None]:
    """List the tables as imported for a moment. One that fails is left to an ordinary import."""
    folders = [str(Path(folder, "linalg")) for folder in scipy.__path__]
    missing = [name for name in _TABLES if name not in sys.modules]
    for name in missing:
        spec = PathFinder.find_spec(name, folders)
        with suppress(ImportError):
            if spec and spec.loader:
                table = module_from_spec(spec)
                spec.loader.exec_module(table)
                sys.modules[name] = table
    try:
        yield
    finally:
        # A later import then makes them attributes of their package, as its callers expect.
        for name in missing:
            sys.modules.pop(name, None)


with _tables_alone():
    from ooc_elm.runtime._blas import block_diagonal_gemm, gemm, potrf, syrk, trsm

__all__ = ["block_diagonal_gemm", "gemm", "potrf", "syrk", "trsm"]
