"""A cell of unusually long rows is handed out in pieces no larger than those of any other."""

import numpy as np
import pytest
from scipy import sparse

from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.block import Block
from ooc_elm.passes.buckets import CHUNK_VALUES, Buckets, n_items

N_SHORT, N_LONG, WIDTH = 20_000, 1000, 600


@pytest.mark.parametrize("long_part", ["values", "labels"])
def test_chunks_and_samples_are_bounded_where_long_rows_share_a_cell(long_part):
    short = sparse.eye_array(1, WIDTH, format="csr")[[0] * (N_SHORT + N_LONG)]
    skewed = sparse.vstack([short[:N_SHORT], np.ones((N_LONG, WIDTH))], format="csr")
    X, y = (skewed, np.zeros(N_SHORT + N_LONG)) if long_part == "values" else (short, skewed)
    rows = Block.concatenate(ArraySource(X, y).blocks())
    sizes, items = np.zeros((2, 2), np.int64)
    buckets = Buckets(sizes, items, n_items(rows) / rows.n_rows, None, None)
    buckets.add_run([(rows, np.repeat([0, 1], [N_SHORT, N_LONG]))])

    chunks = list(buckets.chunks(1))
    assert sum(chunk.n_rows for chunk in chunks) == N_LONG
    assert max(map(n_items, chunks)) <= 2 * CHUNK_VALUES
    rng = np.random.default_rng(0)
    assert buckets.sample(0, 1000, rng).n_rows == 1000
    assert CHUNK_VALUES - WIDTH <= n_items(buckets.sample(1, 1000, rng)) <= CHUNK_VALUES
