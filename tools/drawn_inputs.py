"""Data files of a drawn shape, in every format that the commands read."""

from __future__ import annotations

import gzip
import math
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import h5py
import numpy as np
from scipy import sparse

import ooc_elm

SPARSE_FORMATS = ("store", "store", "store", "text", "gzip", "hdf5-csr")
DENSE_FORMATS = ("npy", "npy-fortran", "hdf5", "hdf5-chunked")
TABLE_FORMATS = ("csv", "parquet")
SKEWS = ("even", "even", "heavy tail", "one long row", "denser late")


@dataclass(frozen=True)
class Shape:
    """One file, and how many times it is given. No `n_classes` means real targets."""

    format: str
    n_files: int
    n_rows: int
    width: int
    row_values: int
    skew: str
    n_classes: int
    row_labels: int
    name_length: int


def log_uniform(rng: Random, low: float, high: float) -> int:
    """A size of any order of magnitude, and one time in four the largest, where faults hide."""
    high = max(low, high)
    return int(high if rng.random() < 0.25 else math.exp(rng.uniform(*map(math.log, (low, high)))))


def draw_shape(rng: Random, n_items: int, formats: tuple[str, ...], max_classes: int) -> Shape:
    """Spend about `n_items` values and labels on files, rows, long rows or many labels."""
    form = rng.choice(formats)
    n_items //= 4 if form in TABLE_FORMATS else 1
    n_files = 1 if form.startswith("npy") or rng.random() < 0.6 else log_uniform(rng, 2, 60)
    n_rows = log_uniform(rng, 8, n_items / n_files / 20)
    room = n_items / n_files / n_rows
    n_classes = 0 if rng.random() < 0.25 else log_uniform(rng, 2, min(max_classes, n_rows // 2))
    row_labels = 1
    if n_classes and form not in TABLE_FORMATS and rng.random() < 0.3:
        widest = room if form in DENSE_FORMATS or form == "hdf5-csr" else max_classes
        n_classes = log_uniform(rng, 3, min(widest, max_classes))
        row_labels = log_uniform(rng, 2, min(n_classes - 1, room))
    row_values = log_uniform(rng, 1, min(room, 2000) if form in TABLE_FORMATS else room)
    widest = 2**31 - 2 if form in SPARSE_FORMATS else row_values if form in TABLE_FORMATS else room
    width = log_uniform(rng, row_values, widest)
    name_length = rng.choice([0, 0, 8, 200]) if n_classes and row_labels == 1 else 0
    skew = rng.choice(SKEWS)
    return Shape(form, n_files, n_rows, width, row_values, skew, n_classes, row_labels, name_length)


def write_inputs(shape: Shape, folder: Path, seed: int) -> tuple[list[str], list[str]]:
    """Write the files, and return their names and the flags that name their labels."""
    rng = np.random.default_rng(seed)
    X = _rows(shape, rng)
    name, member, flags = _write(shape, X, _labels(shape, rng), folder, rng)
    names = [name, *(f"{number}-{name}" for number in range(1, shape.n_files))]
    for other in names[1:]:
        os.link(folder / name, folder / other)
    return [name + member for name in names], flags


def _lengths(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    shares = np.ones(shape.n_rows)
    if shape.skew == "heavy tail":
        shares += rng.pareto(1.0, shape.n_rows)
    elif shape.skew == "one long row":
        shares[rng.integers(shape.n_rows)] = shape.n_rows
    elif shape.skew == "denser late":
        shares[-max(1, shape.n_rows // 10) :] = 100
    return np.clip(shares / shares.mean() * shape.row_values, 1, shape.width).astype(np.int64)


def _ragged(lengths: np.ndarray, width: int, rng: np.random.Generator) -> sparse.csr_array:
    """Ones, each in its own stripe of the columns, so that none repeats in a row."""
    pointers = np.r_[0, np.cumsum(lengths)]
    stripes = np.repeat(width // lengths, lengths)
    places = np.arange(pointers[-1]) - np.repeat(pointers[:-1], lengths)
    columns = places * stripes + rng.integers(stripes)
    ones = np.ones(len(columns), np.float32)
    return sparse.csr_array((ones, columns, pointers), (len(lengths), width))


def _rows(shape: Shape, rng: np.random.Generator) -> sparse.csr_array:
    X = _ragged(_lengths(shape, rng), shape.width, rng)
    X.data[:] = rng.integers(1, 1000, X.nnz) / 8
    return X


def _labels(shape: Shape, rng: np.random.Generator) -> Any:
    if not shape.n_classes:
        return rng.standard_normal(shape.n_rows)
    if shape.row_labels > 1:
        return _ragged(np.full(shape.n_rows, shape.row_labels), shape.n_classes, rng)
    classes = rng.permutation(shape.n_rows) % shape.n_classes
    if not shape.name_length:
        return classes
    names = [f"{number:c>{shape.name_length}}" for number in range(shape.n_classes)]
    return np.array(names, "S")[classes]


def _write(
    shape: Shape, X: sparse.csr_array, y: Any, folder: Path, rng: np.random.Generator
) -> tuple[str, str, list[str]]:
    form = shape.format
    if form in ("store", "text", "gzip"):
        return _write_libsvm(form, X, y, folder), "", []
    if form in TABLE_FORMATS:
        return _write_table(form, X, y, folder, rng), "", ["--target", "y"]
    y = y.toarray().astype(np.int8) if sparse.issparse(y) else y
    if form.startswith("npy"):
        np.save(folder / "X.npy", X.toarray(order="F" if form == "npy-fortran" else "C"))
        np.save(folder / "y.npy", y)
        return "X.npy", "", ["--labels", "y.npy"]
    with h5py.File(folder / "matrix.h5", "w") as file:
        file["y"] = y
        if form == "hdf5-csr":
            group = file.create_group("X")
            group.attrs.update({"encoding-type": "csr_matrix", "shape": X.shape})
            group.update({name: getattr(X, name) for name in ("data", "indices", "indptr")})
        elif form == "hdf5-chunked":
            chunks = tuple(max(1, size // int(rng.choice([1, 1, 7, 40]))) for size in X.shape)
            file.create_dataset("X", data=X.toarray(), chunks=chunks, compression="lzf")
        else:
            file["X"] = X.toarray()
    return "matrix.h5", ":/X", ["--labels", "/y"]


def _write_libsvm(form: str, X: sparse.csr_array, y: Any, folder: Path) -> str:
    ooc_elm.write_dataset([(X, y)], folder / "rows.h5").close()
    if form == "store":
        return "rows.h5"
    ooc_elm.export(folder / "rows.h5", folder / "rows.svm")
    if form == "text":
        return "rows.svm"
    with open(folder / "rows.svm", "rb") as text, gzip.open(folder / "rows.gz", "wb", 1) as packed:
        shutil.copyfileobj(text, packed)
    return "rows.gz"


def _write_table(
    form: str, X: sparse.csr_array, y: np.ndarray, folder: Path, rng: np.random.Generator
) -> str:
    import pyarrow as pa
    from pyarrow import csv, parquet

    columns = {"y": y.astype(str) if y.dtype.kind == "S" else y}
    for number, values in enumerate(X.toarray().T):
        if number < 20 and rng.random() < 0.3:  # Categories: few, many, or one for each row.
            levels = rng.integers(rng.choice([3, 300, len(y)]), size=len(y))
            values = np.char.add("level-" * rng.choice([1, 10]), levels.astype(str))
        columns[f"x{number}"] = values
    if form == "csv":
        csv.write_csv(pa.table(columns), folder / "rows.csv")
    else:
        group_rows = max(1, len(y) // int(rng.choice([1, 1, 30])))
        parquet.write_table(pa.table(columns), folder / "rows.parquet", row_group_size=group_rows)
    return f"rows.{form}"
