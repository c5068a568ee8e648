import pickle
from dataclasses import replace

import numpy as np
import pytest
from row_helpers import numbered_block, whole

import ooc_elm
from ooc_elm.data.block import Block
from ooc_elm.data.chain import ChainedSource
from ooc_elm.data.source import BlockSource
from ooc_elm.data.store.writer import StoreWriter
from ooc_elm.data.view import View, faded, shifted
from ooc_elm.errors import DataError

N_ROWS = 40_000
EXTRA = {"exposure": np.arange(N_ROWS) / 7, "targets": np.arange(3.0 * N_ROWS).reshape(-1, 3)}
EXTRA["targets"][::5, 1] = np.nan
BLOCK = replace(numbered_block(N_ROWS), extra=EXTRA)
NAMES = ("a", "b", "c")


def stored(path):
    with StoreWriter(path) as writer:
        writer.target_names = NAMES
        writer.append(BLOCK.slice(0, 11))
        writer.append(BLOCK.slice(11, N_ROWS))
    return ooc_elm.open_dataset(path)


def held(block=BLOCK):
    return BlockSource(block, target_names=NAMES)


SOURCES = {
    "block": lambda path: held(BLOCK.copy()),
    "store": stored,
    "chain": lambda path: ChainedSource([held(BLOCK.slice(0, 9)), held(BLOCK.slice(9, N_ROWS))]),
    "views": lambda path: pickle.loads(pickle.dumps(faded(shifted(stored(path), 1), 100))),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_extra_arrays_stay_with_their_rows(kind, tmp_path):
    source = SOURCES[kind](tmp_path / "rows.h5")
    assert source.info.extra == {"exposure": (), "targets": NAMES}
    assert source.info.n_items == source.info.nnz + 4 * N_ROWS
    rows = np.random.default_rng(0).integers(N_ROWS, size=5000)
    for name, array in EXTRA.items():
        np.testing.assert_array_equal(whole(source).extra[name], array)
        np.testing.assert_array_equal(source.take(rows).extra[name], array[rows])


def test_extra_arrays_count_in_row_hashes():
    rows = BLOCK.take([1, 1, 1])
    rows.extra["exposure"][1] += 1
    rows.extra["targets"][2] = rows.extra["targets"][2, ::-1]
    assert len({*rows.row_hashes(), *replace(rows, extra={}).row_hashes()}) == 4


def test_rows_with_and_without_extra_arrays_are_not_mixed(tmp_path):
    with pytest.raises(DataError, match="--exposure"):
        ChainedSource([held(), BlockSource(numbered_block(3))])
    with pytest.raises(DataError, match="from 40,001 on"), StoreWriter(tmp_path / "s.h5") as writer:
        writer.append(BLOCK)
        writer.append(numbered_block(3))


def test_a_view_gives_its_runs_of_rows_and_tells_the_map_their_numbers():
    runs = [range(5, 9), range(20, 20), range(16_000, 17_000)]
    view = View(held(), "runs", rows=runs, map=Block.weighed)
    numbers = np.array([row for run in runs for row in run])
    assert view.info.n_rows == len(numbers)
    for block, rows in (
        (Block.concatenate(view.blocks(2, 900)), numbers[2:900]),
        (view.take([1003, 4, 3]), numbers[[1003, 4, 3]]),
    ):
        assert (block.row_hashes() == BLOCK.take(rows).weighed(rows).row_hashes()).all()
