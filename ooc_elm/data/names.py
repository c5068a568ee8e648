"""Default names of outputs."""

from __future__ import annotations

import os
from pathlib import Path

from ooc_elm.errors import OptionError

_TABLES = (".csv", ".tsv", ".parquet")
# From the outside in, at most one of each group is dropped. Anything else, such as the ".t" of
# "a9a.t", may be all that tells a test set from its training set.
_KNOWN_SUFFIXES = (
    (".gz", ".bz2", ".xz", ".lzma", ".zst", ".zstd", ".zip", ".tgz", ".tbz2", ".txz"),
    (".tar",),
    (".svm", ".libsvm", ".svmlight", ".txt", ".h5", ".hdf5", ".h5ad", ".npy", *_TABLES),
)


def default_output(path: str | os.PathLike[str], suffix: str) -> Path:
    """Name an output beside its input.

    >>> default_output("train.svm.xz", ".h5").name, default_output("a9a.t", ".model.h5").name
    ('train.h5', 'a9a.t.model.h5')
    """
    stem = Path(path)
    if os.fspath(path) == "-" or not stem.name or stem.parts[:2] == ("/", "dev"):
        raise OptionError(f"no output can be named after {os.fspath(path)!r}. Give one with -o.")
    for group in _KNOWN_SUFFIXES:
        if stem.suffix.lower() in group:
            stem = stem.with_suffix("")
    return stem.with_name(stem.name + suffix)
