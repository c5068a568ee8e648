"""Names of data: paths, ``file.h5:/X`` and ``-``, and what kind of file is behind each."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ooc_elm.runtime.atomic import PathLike, is_stream, is_writable
from ooc_elm.runtime.hdf5 import is_hdf5

STANDARD_INPUT = "-"

_NPY_SIGNATURE = b"\x93NUMPY"
_HEAD_BYTES = 256
# A zip archive names its first member from byte 30 on.
_NPZ_OR_OLD_MAT = rb"(?s)PK\x03\x04.{26}[ -~]+\.npy(\x01\0|\x93NUMPY)|MATLAB 5\.0 MAT-file"


def paths_in(data: Any) -> list[PathLike]:
    """Return the paths that `data` names; none if it is arrays or a row source."""
    if isinstance(data, str | os.PathLike):
        return [data]
    if isinstance(data, list | tuple) and all(isinstance(item, str | os.PathLike) for item in data):
        return list(data)
    return []


def name_of(path: PathLike) -> str:
    return "standard input" if str(path) == STANDARD_INPUT else str(path)


def split_spec(spec: PathLike) -> tuple[Path, str | None]:
    """Split ``file.h5:/X`` into the file and the dataset; an existing file is never split."""
    text = os.fspath(spec)
    if ":" in text and not os.path.exists(text):
        for at, character in enumerate(text):
            if character == ":" and os.path.isfile(text[:at]):
                return Path(text[:at]), text[at + 1 :] or None
    return Path(text), None


def source_path(spec: PathLike) -> Path:
    """Return the file behind a name such as ``file.h5:/X``."""
    return split_spec(spec)[0]


def scratch_parent(
    tmp_dir: PathLike | None, inputs: Sequence[Any] = (), output: PathLike | None = None
) -> Path | None:
    """Where temporary files go: `tmp_dir`, or beside the output or the first input, or here.

    Every worker can reach those. The system's folder, for which None stands, may be RAM.
    """
    if tmp_dir:
        return Path(tmp_dir).absolute()
    named = (path for data in inputs for path in paths_in(data))
    files = [file for file in map(source_path, named) if file.exists()][:1]
    near = [file.parent for file in [*map(Path, paths_in(output)), *files] if not is_stream(file)]
    return next((folder.absolute() for folder in [*near, Path()] if is_writable(folder)), None)


def is_npy(path: PathLike) -> bool:
    return _head(path).startswith(_NPY_SIGNATURE)


def is_packed_arrays(path: PathLike) -> bool:
    """Whether this is a file of arrays whose rows cannot be read in place."""
    return bool(re.match(_NPZ_OR_OLD_MAT, _head(path)))


def _head(path: PathLike) -> bytes:
    if not os.path.isfile(path):
        return b""
    try:
        with open(path, "rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError:
        return b""


def is_text(path: PathLike) -> bool:
    """Tell by content whether `path` is for the LIBSVM reader; a pipe is, and is not read."""
    if os.fspath(path) == STANDARD_INPUT:
        return True
    file, member = split_spec(path)
    return member is None and not (is_hdf5(file) or is_npy(file) or is_packed_arrays(file))
