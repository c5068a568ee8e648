"""Names of data: paths, ``file.h5:/X`` and ``-``, and what kind of file is behind each."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ooc_elm.runtime.atomic import PathLike
from ooc_elm.runtime.hdf5 import is_hdf5

STANDARD_INPUT = "-"

_NPY_SIGNATURE = b"\x93NUMPY"


def paths_in(data: Any) -> list[PathLike]:
    """Return the paths that `data` names; none if it is arrays or a row source."""
    if isinstance(data, str | os.PathLike):
        return [data]
    if isinstance(data, list | tuple) and all(isinstance(item, str | os.PathLike) for item in data):
        return list(data)
    return []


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


def is_npy(path: PathLike) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return file.read(len(_NPY_SIGNATURE)) == _NPY_SIGNATURE
    except OSError:
        return False


def is_text(path: PathLike) -> bool:
    """Tell by content whether `path` is for the LIBSVM reader; a pipe is, and is not read."""
    if os.fspath(path) == STANDARD_INPUT:
        return True
    file, member = split_spec(path)
    return member is None and not is_hdf5(file) and not is_npy(file)
