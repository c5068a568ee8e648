"""Rows as plain Python values, to build blocks from and to compare blocks with."""

import subprocess
import sys
import textwrap
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from ooc_elm.data.block import NO_QID, Block
from ooc_elm.data.labels import label_key
from ooc_elm.data.store.dataset import Dataset
from ooc_elm.data.store.writer import StoreWriter

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's /proc or limits")


def block_of(rows, dtype=np.float32, index_dtype=np.int64):
    """Build a block from (features dict, labels, weight, qid) tuples."""
    items = [item for row in rows for item in sorted(row[0].items())]
    return Block(
        np.cumsum([0, *(len(row[0]) for row in rows)], dtype=np.int64),
        np.array([index for index, _ in items], index_dtype),
        np.array([value for _, value in items], dtype),
        np.cumsum([0, *(len(row[1]) for row in rows)], dtype=np.int64),
        np.array([label_key(label) for row in rows for label in row[1]], np.uint64),
        np.array([row[2] for row in rows], np.float64),
        np.array([row[3] for row in rows], np.int64),
        0,
        max((index + 1 for index, _ in items), default=0),
    )


def rows_of(*blocks):
    rows = []
    for block in blocks:
        spans = zip(pairwise(block.indptr), pairwise(block.label_ptr), strict=True)
        for row, ((start, stop), (first, last)) in enumerate(spans):
            rows.append(
                (
                    block.indices[start:stop].tolist(),
                    block.values[start:stop].tolist(),
                    block.label_keys[first:last].tolist(),
                    1.0 if block.weights is None else float(block.weights[row]),
                    NO_QID if block.qid is None else int(block.qid[row]),
                )
            )
    return rows


def numbered_block(n_rows, width=20, n_classes=3):
    """Rows whose values are all their row number plus one."""
    return Block(
        np.arange(n_rows + 1) * width,
        np.tile(np.arange(1, width + 1, dtype=np.int32), n_rows),
        np.repeat(np.arange(1, n_rows + 1, dtype=np.float32), width),
        np.arange(n_rows + 1),
        (np.arange(n_rows, dtype=np.float64) % n_classes).view(np.uint64),
        None,
        None,
        1,
        width,
    )


def doubled(block):
    return replace(block, values=2 * block.values)


def stored(path, *blocks, names=None, **options):
    with StoreWriter(path, **options) as writer:
        for block in blocks:
            writer.append(block, names)
    return Dataset(path)


def whole(source):
    return Block.concatenate(source.blocks())


def run_python(code, *args, **options):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
