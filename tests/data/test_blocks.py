import struct
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from row_helpers import block_of, numbered_block, rows_of, whole

from ooc_elm.data import _rows
from ooc_elm.data.block import Block
from ooc_elm.data.chain import ChainedSource
from ooc_elm.data.labels import MAX_CLASSES, LabelCounter, label_key
from ooc_elm.data.source import BlockSource
from ooc_elm.data.view import shifted
from ooc_elm.errors import DataError

GOLDEN = 0x9E3779B97F4A7C15
ROWS = [({1: 0.5, 7: -2}, [3], 1, -1), ({}, [], 2, 4), ({2: 0.1}, ["cat", 1], 0.5, 4)]


def mix(x):
    x %= 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def bits(code, number):
    return int.from_bytes(struct.pack(code, number), "little")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
def test_hashes_follow_the_specification(dtype, index_dtype):
    block = block_of(ROWS, dtype, index_dtype)
    for row, (items, labels, weight, _) in enumerate(ROWS):
        features = mix(GOLDEN + sum(mix(i * GOLDEN + bits("<f", v)) for i, v in items.items()))
        labelled = mix(features + sum(mix(label_key(label) + GOLDEN) for label in labels))
        assert int(block.feature_hashes()[row]) == features
        assert int(block.row_hashes()[row]) == mix(labelled + bits("<d", weight))
    assert replace(block, weights=None).row_hashes()[0] == block.row_hashes()[0]


@given(st.lists(st.integers(0, 2)), st.integers(0, 9))
def test_taking_slicing_and_joining_keep_rows(numbers, cut):
    taken = block_of(ROWS).take(numbers)
    assert rows_of(taken) == [rows_of(block_of(ROWS))[number] for number in numbers]
    joined = Block.concatenate([taken.slice(0, cut), taken.slice(cut, len(numbers)).copy()])
    assert rows_of(joined) == rows_of(taken) and joined.is_well_formed()


@pytest.mark.parametrize("row", [-1, 3])
def test_rows_that_do_not_exist_are_refused(row):
    with pytest.raises(IndexError):
        block_of(ROWS).take([row])


def test_matrix_starts_at_the_base_and_shares_values():
    block = numbered_block(100, 3).slice(1, 3)
    assert block.X.toarray().tolist() == [[2, 2, 2], [3, 3, 3]]
    assert np.shares_memory(block.X.data, block.values)
    assert block.y.tolist() == [1, 2]


def test_a_number_and_its_plain_text_are_one_class_and_other_spellings_are_not():
    assert len({label_key(one) for one in ("1", 1, 1.0, True, b"1")}) == 1
    assert len({label_key(one) for one in ("1", "+1", "1.0", "01")}) == 4
    assert label_key(-0.0) == label_key(0) == 0
    distinct = ["nan", "inf", "1e999", "1_0", 10, "cat", "Cat", 2**53, 2**53 + 1, 10**400]
    assert len({label_key(label) for label in distinct}) == len(distinct)
    assert label_key("9007199254740993") == label_key(2**53 + 1)


def test_counter_keeps_first_spellings_and_finds_the_kind():
    counter = LabelCounter()
    for name, kind in [("+1", "integer"), ("1", "integer"), ("0.5", "real"), ("cat", "text")]:
        key = label_key(name if kind == "text" else float(name))
        counter.add(np.array([key], np.uint64), {key: name})
        assert counter.summary().kind == kind
    summary = counter.summary()
    assert (summary.names, summary.counts.tolist()) == (("0.5", "+1", "cat"), [1, 2, 1])


def test_counter_stops_listing_numbers_but_refuses_endless_text():
    counter = LabelCounter()
    counter.add(np.arange(MAX_CLASSES + 1.0).view(np.uint64))
    assert (counter.summary().kind, counter.summary().keys) == ("integer", None)
    with pytest.raises(DataError, match="distinct labels"):
        counter.add(np.array([label_key("cat")], np.uint64))


def test_chained_sources_read_as_their_concatenation():
    parts = [numbered_block(30_000), block_of(ROWS, np.float64), numbered_block(5, 40)]
    chain, joined = ChainedSource([BlockSource(part) for part in parts]), Block.concatenate(parts)
    assert (chain.info.n_rows, chain.info.index_base, chain.info.n_features) == (30_008, 0, 41)
    assert chain.info.labels.multilabel and chain.info.labels.counts.sum() == 30_008
    assert rows_of(*chain.blocks(29_998, 30_005)) == rows_of(joined.slice(29_998, 30_005))
    rows = np.random.default_rng(0).permutation(30_008)
    assert (chain.take(rows).row_hashes() == joined.row_hashes()[rows]).all()
    assert rows_of(chain.take([30_002, 0, 30_002])) == rows_of(joined.take([30_002, 0, 30_002]))


def test_shifting_widens_indices_and_leaves_the_source_alone():
    source = BlockSource(block_of([({2**31 - 1: 1}, [0], 1, -1)], index_dtype=np.int32))
    moved = shifted(source, 1)
    assert whole(moved).indices.tolist() == moved.take([0]).indices.tolist() == [2**31]
    assert moved.info.index_base == 1 and moved.identity() != source.identity()
    assert source.block.indices.tolist() == [2**31 - 1]


@given(st.lists(st.lists(st.tuples(st.integers(0, 9), st.sampled_from([1, 1, 1, 0, np.inf])))))
def test_first_bad_row_matches_a_plain_loop(rows):
    def is_bad(row):
        indices = [index for index, _ in row]
        return indices != sorted(set(indices) - {0, 9}) or any(value != 1 for _, value in row)

    items = np.array([item for row in rows for item in row]).reshape(-1, 2)
    indptr = np.cumsum([0, *map(len, rows)])
    found = _rows.first_bad_row(indptr, np.int32(items[:, 0]), np.float32(items[:, 1]), 1, 8)
    assert found == next((number for number, row in enumerate(rows) if is_bad(row)), -1)
