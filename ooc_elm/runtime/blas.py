"""The BLAS calls of `_blas.pyx`, linked to the library that SciPy uses."""

from __future__ import annotations

import ctypes
from importlib.machinery import PathFinder
from pathlib import Path

import scipy

from ooc_elm.runtime._blas import block_diagonal_gemm, gemm, link, potrf, syrk, trsm

__all__ = ["block_diagonal_gemm", "gemm", "potrf", "syrk", "trsm"]

ROUTINES = ("sgemm", "dgemm", "ssyrk", "dsyrk", "dtrsm", "dpotrf")
# With 32-bit integers: in SciPy's wheels, in Apple's Accelerate, and everywhere else.
_SPELLINGS = ("scipy_{}_", "{}$NEWLAPACK", "{}_")


def exported_routines(extension: str, spelling: str) -> dict[str, object]:
    """The routines' addresses in the libraries that a compiled module needs; none if any lacks."""
    try:
        library = ctypes.CDLL(extension)
        found = {name: library[spelling.format(name)] for name in ROUTINES}
    except (OSError, AttributeError):
        return {}
    return {name: ctypes.cast(routine, ctypes.c_void_p).value for name, routine in found.items()}


def public_routines() -> dict[str, object]:
    """SciPy's tables for Cython, which every build has."""
    from scipy.linalg import cython_blas, cython_lapack

    return {**cython_blas.__pyx_capi__, **cython_lapack.__pyx_capi__}


def _link() -> None:
    # Importing `scipy.linalg` for its tables would add half to the start-up time of every command
    # and worker, and 16 MiB to the budget of each. So the library itself is asked first.
    build = scipy.show_config(mode="dicts")["Build Dependencies"]["blas"]
    ilp64 = bool(build.get("cython blas ilp64"))
    tables = PathFinder.find_spec("cython_lapack", [str(Path(scipy.__path__[0], "linalg"))])
    if tables and tables.origin and not (ilp64 or build.get("has ilp64")):
        for spelling in _SPELLINGS:
            if routines := exported_routines(tables.origin, spelling):
                return link(routines, ilp64=False)
    link(public_routines(), ilp64)


_link()
