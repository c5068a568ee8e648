"""Compile every Cython kernel in the package; the metadata is in setup.cfg."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# The fuzzer builds with OOC_ELM_CHECKED=1, which turns on Cython's bounds checks.
CHECKED = os.environ.get("OOC_ELM_CHECKED") == "1"
FLAGS = [] if sys.platform == "win32" else ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math"]
# Cython's own support code is most of each kernel's compile time, so it is built once.
SHARED = "ooc_elm.runtime._cython_shared"

extensions = [
    Extension(
        ".".join(path.with_suffix("").parts),
        [path.as_posix()],
        include_dirs=[path.parent.as_posix(), "ooc_elm/runtime"],
        depends=[header.as_posix() for header in path.parent.glob("*.h")],
        extra_compile_args=FLAGS,
    )
    for path in sorted(Path("ooc_elm").rglob("*.pyx"))
]
directives = {
    "language_level": 3,
    "boundscheck": CHECKED,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
}
setup(
    ext_modules=cythonize(
        [Extension(SHARED, sources=[]), *extensions],
        compiler_directives=directives,
        build_dir="build/cython",
        shared_utility_qualified_name=SHARED,
    ),
    options={"build_ext": {"parallel": min(4, os.cpu_count() or 1)}},
)
