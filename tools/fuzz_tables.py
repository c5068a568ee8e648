"""The fuzzer's cases for CSV, Parquet and the schema that a store keeps."""

from __future__ import annotations

import csv
import io
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from random import Random
from typing import Any
from unittest import mock

import pyarrow as pa
from fuzz_damage import mutate, require, sign_again
from pyarrow import parquet

import ooc_elm
from ooc_elm.data.block import Block
from ooc_elm.data.store.dataset import Dataset
from ooc_elm.data.tables import delimited

TOKENS = [
    *b', ; " "" \' . - + e 0 / : % $ NA nan inf TRUE 1e999 \0 \xff \xc3 \xef\xbb\xbf'.split(),
    *b"2024-02-30 31/12/2023 9999-12-31T23:59:60Z 0000-01-01 9007199254740993".split(),
    *(b" ", b"\t", b"\n", b"\r", b"\r\n", b",,,", b"1,234.5", b"sep=;\n", b"7" * 900),
]
WORDS = ["red", "green", "café", 'say "hi"', "a,b", "two\nlines", "x;y", "東京"]


def draw_columns(rng: Random) -> dict[str, list[Any]]:
    """The target is `y`. Any other column may have missing cells."""
    n_rows, start = rng.choice([2, 10, 60]), datetime(2020, 1, 1)
    kinds = [
        lambda: rng.randrange(-5, 50),
        lambda: round(rng.gauss(0, 1) * 10 ** rng.randint(-2, 6), 2),
        lambda: rng.random() < 0.5,
        lambda: rng.choice(WORDS),
        lambda: " ".join(rng.choices(WORDS, k=12)),
        lambda: (start + timedelta(rng.randrange(900))).date(),
        lambda: start + timedelta(seconds=rng.randrange(10**8)),
    ]
    columns = {"y": [make() for make in [rng.choice(kinds[:4])] for _ in range(n_rows)]}
    for number in range(rng.randint(1, 5)):
        make, gaps = rng.choice(kinds), rng.choice([0, 0, 0.2])
        columns[f"x{number}"] = [None if rng.random() < gaps else make() for _ in range(n_rows)]
    return columns


def as_csv(columns: dict[str, list[Any]], **dialect: Any) -> bytes:
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue().encode()


def converted(path: Path, content: bytes, **options: Any) -> str | None:
    """The identity of a table's store, whose rows must be sound; None if it is refused."""
    path.write_bytes(content)
    try:
        data = ooc_elm.convert(path, path.with_suffix(".h5"), labels="y", mem="512M", **options)
    except ooc_elm.OocElmError:
        return None
    with data:
        block = Block.concatenate(data.blocks(owned=True))
        require(len(block.y) == data.n_rows, "a row has no target")
        require(data.info.schema.n_features == data.n_features, "the schema has other features")
        return data.identity()


def fuzz_csv(rng: Random, path: Path) -> None:
    """Quotes and line ends change nothing, and nor do batches, even in a damaged table."""
    columns, clean = draw_columns(rng), path.with_name("clean")
    expected = converted(clean, as_csv(columns))
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    text = as_csv(columns, quoting=quoting, lineterminator=rng.choice(["\n", "\r\n"]))
    require(converted(path, text) == expected, "quotes or line ends changed the rows")
    options: dict[str, Any] = {"skip_bad_lines": rng.random() < 0.3}
    if expected and rng.random() < 0.4:
        options["like"] = clean.with_suffix(".h5")
    text = mutate(rng, text, tokens=TOKENS)
    at_once, size = converted(path, text, **options), rng.randint(16, 400)
    with mock.patch.object(delimited, "batch_bytes", lambda *_: size):
        in_pieces = converted(path, text, **options)
    require(None in (at_once, in_pieces) or in_pieces == at_once, "the rows depend on the batches")


def fuzz_parquet(rng: Random, path: Path) -> None:
    """Parquet need not have checksums, so damage is refused or gives some sound rows."""
    columns, packed = draw_columns(rng), io.BytesIO()
    parquet.write_table(
        pa.table(columns),
        packed,
        row_group_size=rng.choice([7, 1000]),
        compression=rng.choice(["none", "snappy", "zstd"]),
        use_dictionary=rng.random() < 0.5,
    )
    converted(path, mutate(rng, packed.getvalue(), keep_size=rng.random() < 0.8))


def fuzz_schema(rng: Random, path: Path) -> None:
    """A forged schema is refused, or can be described and can encode a table."""
    table, text = path.with_name("table"), as_csv(draw_columns(rng))
    if converted(table, text) is None:
        return
    table.with_suffix(".h5").replace(path)
    sign_again(path, rng)
    with suppress(ooc_elm.OocElmError), Dataset(path) as data:
        data.info.schema.describe()
        converted(table, text, like=path)
