"""A small table with every kind of column, and ways to write and read it."""

import csv
import io
from datetime import datetime, timedelta

import numpy as np
import pytest
from row_helpers import whole

import ooc_elm

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

NAMES = ["order_id", "placed_at", "city", "price", "n_items", "is_gift", "note", "late"]
CITIES = ["Zürich", "São Paulo", "Oslo", "New York"]
WORDS = ["leave", "at", "door", "call", "first", "fragile", "ring", "twice", "no", "rush", "gate"]


def orders(n_rows=120, seed=0):
    """Rows of Python values, with None where a cell is missing."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(n_rows):
        placed = datetime(2024, 1, 1) + timedelta(minutes=int(rng.integers(500_000)))
        city, price = CITIES[rng.integers(4)], round(float(rng.normal(900, 700)), 2)
        note = " ".join(rng.choice(WORDS, 4))
        late = "yes" if (city == "Oslo") != (price > 900) else "no"
        gaps = (None if number % 11 == 5 else city, None if number % 7 == 3 else price)
        counts = (int(rng.integers(1, 9)), bool(rng.integers(2)))
        rows.append([f"{number + 1000 * seed:05}", placed, *gaps, *counts, note, late])
    return rows


def as_csv(rows, names=NAMES, spell=str, missing="", **dialect):
    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n"} | dialect)
    writer.writerow(names)
    writer.writerows([missing if cell is None else spell(cell) for cell in row] for row in rows)
    return text.getvalue()


def as_columns(rows, names=NAMES):
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def saved(folder, content, name="table.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def converted(folder, content, target="y", **options):
    """The schema and the rows of a file, or of text that is saved first."""
    path = saved(folder, content) if isinstance(content, str | bytes) else content
    with ooc_elm.convert(path, folder / "table.h5", target=target, **options) as store:
        return store.schema, whole(store)


def features(schema, block):
    """Each feature's values by its name."""
    names = [name for column in schema.columns for name in column.feature_names()]
    return dict(zip(names, block.X.toarray().T.tolist(), strict=True))


def column_read(folder, cells, sep=",", **options):
    """The schema's entry for a column of these cells, and its features."""
    text = as_csv([[cell, 1] for cell in cells], ["x", "y"], delimiter=sep)
    schema, block = converted(folder, text, **{"dtype": "float64"} | options)
    return schema.columns[0], features(schema, block)


def later_read(folder, trained, cells, **options):
    """The features of some cells, by the schema of others."""
    column_read(folder, trained, **options)
    return column_read(folder, cells, like=(folder / "table.h5").replace(folder / "like.h5"))[1]


def typed_read(folder, cells, **options):
    """As `column_read`, for an Arrow array that is saved as Parquet."""
    pq.write_table(pa.table({"x": cells, "y": [1] * len(cells)}), folder / "table.parquet")
    schema, block = converted(folder, folder / "table.parquet", dtype="float64", **options)
    return schema.columns[0], features(schema, block)
