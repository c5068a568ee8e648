import os
import pickle
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from row_helpers import (
    block_of,
    doubled,
    linux_only,
    numbered_block,
    rows_of,
    run_python,
    stored,
    whole,
)

from ooc_elm.data.block import Block
from ooc_elm.data.labels import label_key
from ooc_elm.data.opening import open_dataset
from ooc_elm.data.store import layout
from ooc_elm.data.store.dataset import Dataset
from ooc_elm.data.store.writer import StoreWriter
from ooc_elm.errors import DataError
from ooc_elm.runtime.hdf5 import MODEL_FORMAT, create_hdf5
from ooc_elm.runtime.machine import process_bytes

VERSION_1 = Path(__file__).parents[2] / "formats" / "store-v1.h5"
VERSION_1_ROWS = [
    ({1: 0.5, 3: -2}, [1], 1, 7),
    ({}, ["café", 1], 2.5, -1),
    ({2**40: 4}, [], 1, 8),
]

any_row = st.tuples(
    st.dictionaries(
        st.integers(0, 50) | st.integers(0, 2**63 - 1),
        st.floats(allow_nan=False, allow_infinity=False, width=32).filter(bool),
        max_size=4,
    ),
    st.lists(st.sampled_from([0, -1, 2.5, "cat"]), unique=True),
    st.sampled_from([1, 1, 0, 2.5]),
    st.sampled_from([-1, -1, 9]),
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.h5"


@settings(max_examples=60)
@given(rows=st.lists(any_row, min_size=1, max_size=12), data=st.data())
def test_any_rows_come_back(path, rows, data):
    block = block_of(rows)
    picks = data.draw(st.lists(st.integers(0, len(rows) - 1)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ooc_elm.data.store.writer.BLOCK_BYTES", data.draw(st.integers(1, 200)))
        dataset = stored(path, block)
    with dataset:
        assert rows_of(*dataset.blocks()) == rows_of(block)
        assert rows_of(*dataset.blocks(1, 5, owned=True)) == rows_of(block)[1:5]
        assert rows_of(dataset.take(picks)) == rows_of(block.take(picks))
        assert dataset.info.longest_row == block.longest_row


def test_the_file_does_not_depend_on_batching(path, tmp_path):
    block = numbered_block(30_000)
    padded = replace(block, weights=np.ones(30_000), indices=block.indices.astype(np.int64))
    pieces = [padded.slice(start, start + 53) for start in range(0, 30_000, 53)]
    one, other = stored(path, block), stored(tmp_path / "other.h5", *pieces)
    assert one.identity() == other.identity()
    assert one.path.read_bytes() == other.path.read_bytes()
    assert max(part.nbytes for part in one.blocks()) < 1.01 * 2**20
    assert stored(path, doubled(block)).identity() != other.identity()


@pytest.mark.parametrize("n_picks", [30, 20_000])
def test_scattered_rows_come_in_the_order_asked(path, n_picks):
    block, rows = numbered_block(30_000), np.random.default_rng(0).integers(0, 30_000, n_picks)
    assert (stored(path, block).take(rows).row_hashes() == block.row_hashes()[rows]).all()


def test_a_row_longer_than_a_block_stands_alone(path):
    short, long = numbered_block(2), numbered_block(1, 300_000)
    assert [block.n_rows for block in stored(path, short, long, short).blocks()] == [2, 1, 2]


def test_version_1_stays_readable():
    with open_dataset(VERSION_1) as dataset:
        assert rows_of(*dataset.blocks()) == rows_of(block_of(VERSION_1_ROWS))
        assert (dataset.n_rows, dataset.n_features, dataset.nnz) == (3, 2**40, 3)
        assert whole(dataset).y == [["+1"], ["café", "+1"], []]
        assert dataset.info.labels.counts.tolist() == [2, 1]
        assert dataset.identity() == "279bae8462f5266185e64705f10a5938"
        assert whole(dataset).row_hashes().tolist() == [
            788245749384139170,
            13959703265274135447,
            14967582154065871677,
        ]


def test_the_same_rows_keep_the_identity_that_they_had_in_version_1(path):
    names = {label_key(1): "+1", label_key("café"): "café"}
    dataset = stored(path, block_of(VERSION_1_ROWS), names=names)
    assert dataset.identity() == Dataset(VERSION_1).identity()


def test_the_documented_reader_works(path, monkeypatch):
    stored(path.with_name("train.h5"), numbered_block(4, 2))
    page = (Path(__file__).parents[3] / "docs" / "store-format.md").read_text()
    monkeypatch.chdir(path.parent)
    exec(page.split("```python")[-1].split("```")[0], scope := {})
    assert scope["block"]["values"].tolist() == [1, 1, 2, 2, 3, 3, 4, 4]


def test_base_is_guessed_or_checked(path):
    zero = block_of([({0: 1, 4: 1}, [1], 1, -1)])
    assert stored(path, zero).info.index_base == 0
    assert stored(path, numbered_block(1)).info.index_base == 1
    assert stored(path, numbered_block(1), index_base=0).n_features == 21
    with pytest.raises(DataError, match="index 0 appears"):
        stored(path, zero, index_base=1)


def test_values_are_fitted_to_the_dtype(path):
    tiny = block_of([({1: 1e-60, 2: 1}, [1], 1, -1)], np.float64)
    assert whole(stored(path, tiny)).indices.tolist() == [2]
    assert whole(Dataset(path)).row_hashes() == tiny.row_hashes()
    assert whole(stored(path, tiny, dtype="float64")).values.tolist() == [1e-60, 1]
    with pytest.raises(DataError, match=r"row 2: 1e\+60 is too large"):
        stored(path, tiny, block_of([({1: 1e60}, [1], 1, -1)], np.float64))


def test_no_rows_or_bad_rows_leave_no_file(path):
    with pytest.raises(DataError, match="no rows"):
        stored(path, Block.empty())
    with pytest.raises(DataError, match="malformed"):
        stored(path, block_of([({1: np.nan}, [1], 1, -1)]))
    assert os.listdir(path.parent) == []


def test_every_flipped_bit_is_refused_or_harmless(path):
    original, expected, refused = VERSION_1.read_bytes(), Dataset(VERSION_1), 0
    used = np.flatnonzero(np.frombuffer(original, np.uint8))
    for position in used[:: len(used) // 400 or 1].tolist():
        damaged = bytearray(original)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            with Dataset(path) as dataset:
                assert rows_of(dataset.take([0, 1, 2])) == rows_of(*expected.blocks())
                assert dataset.info.labels.names == expected.info.labels.names
        except DataError:
            refused += 1
    assert refused >= 350


@pytest.mark.parametrize("size", [7, 8, 100, 4096, -1])
def test_a_truncated_store_is_refused(path, size):
    path.write_bytes(VERSION_1.read_bytes()[:size])
    with pytest.raises(DataError, match=r"cut short|not an HDF5"):
        open_dataset(path)


def test_other_files_are_named_for_what_they_are(path):
    with create_hdf5(path, MODEL_FORMAT, 1, 0):
        pass
    with pytest.raises(DataError, match="is an ooc-elm model"):
        open_dataset(path)
    path.write_bytes(VERSION_1.read_bytes())
    with h5py.File(path, "r+") as file:
        file.attrs["version"] = 4
    with pytest.raises(DataError, match="version 4"):
        open_dataset(path)


def resign(file):
    catalogue = [file[name][:] for name in layout.CATALOGUE]
    attributes = {name: int(file.attrs[name]) for name in layout.ATTRIBUTES}
    file.attrs["identity"] = np.bytes_(layout.identity_of(attributes, catalogue))


@pytest.mark.parametrize("section", ["indptr", "label_ptr", "indices", "values"])
@pytest.mark.parametrize("byte", [0x7F, 0xFF])
def test_wild_contents_are_refused_even_with_right_checksums(path, section, byte):
    stored(path, numbered_block(4)).close()
    with h5py.File(path, "r+") as file:
        table = file["table"][:]
        starts = layout.section_starts(table[0], 4, {})
        file["blocks"][starts[section] + 8 : starts[section] + 16] = [0xFF, 0xFF, 0xFF, byte] * 2
        table["checksum"] = xxhash.xxh3_64_intdigest(file["blocks"][: starts["end"]].tobytes())
        file["table"][:] = table
        resign(file)
    for read in (whole, lambda dataset: dataset.take([0, 1])):
        with pytest.raises(DataError, match="damaged"):
            read(Dataset(path))


@linux_only
def test_counts_past_32_bits_fit(path):
    """The first block is a hole in a sparse file, which only the table describes."""
    huge = 2**32 + 2
    with StoreWriter(path) as writer:
        hole = np.array((0, huge, huge, 0, 0, 0), layout.TABLE_DTYPE)
        size = int(layout.section_starts(hole, 4, {})["end"])
        writer._table += hole.tobytes()
        writer._file.seek(size, os.SEEK_CUR)
        writer._written_bytes, writer.n_rows = size, huge
        writer.append(numbered_block(3))
    with Dataset(path) as dataset:
        path.unlink()
        assert (dataset.n_rows, dataset.nnz) == (huge + 3, huge + 60)
        assert rows_of(*dataset.blocks(huge)) == rows_of(numbered_block(3))
        assert dataset.take([huge + 2]).values[0] == 3


@linux_only
def test_a_replaced_store_never_mixes_rows(path):
    block = numbered_block(30_000)
    dataset = stored(path, block)
    sent = pickle.dumps(dataset)
    stored(path, doubled(block))
    assert (whole(dataset).values == block.values).all()
    with pytest.raises(DataError, match="replaced"):
        whole(pickle.loads(sent))


@pytest.mark.parametrize("keep", [0.1, 1])
def test_a_store_overwritten_during_a_pass_is_refused(path, tmp_path, keep):
    block = numbered_block(30_000)
    other = stored(tmp_path / "other.h5", doubled(block)).path.read_bytes()
    blocks = stored(path, block).blocks(owned=True)
    first = next(blocks)
    path.write_bytes(other[: int(keep * len(other))])
    assert first.values[-1] == first.n_rows
    with pytest.raises(DataError, match=r"checksum|cut short"):
        next(blocks)


def test_two_writers_of_one_store_do_not_meet(path):
    with StoreWriter(path) as slow:
        slow.append(numbered_block(10_000))
        assert stored(path, numbered_block(5)).n_rows == 5
    assert whole(Dataset(path)).n_rows == 10_000
    assert os.listdir(path.parent) == [path.name]


@linux_only
def test_a_full_disk_keeps_the_earlier_store(path):
    size = stored(path, numbered_block(10_000)).path.stat().st_size
    code = """
        import resource, sys
        from ooc_elm.data.store.dataset import Dataset
        from ooc_elm.data.store.writer import StoreWriter
        from ooc_elm.errors import OutputError
        size = int(sys.argv[1])
        for limit in (100, size // 2, size - 1):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, size))
            try:
                with StoreWriter("rows.h5") as writer:
                    for block in Dataset("rows.h5").blocks():
                        writer.append(block)
            except OutputError as error:
                print(error)
    """
    done = run_python(code, size, cwd=path.parent)
    assert (done.returncode, done.stderr, done.stdout.count("Free some space")) == (0, "", 3)
    assert whole(Dataset(path)).n_rows == 10_000 and os.listdir(path.parent) == [path.name]


def test_workers_need_neither_h5py_nor_scipy(path):
    sent = pickle.dumps(stored(path, numbered_block(10_000, n_classes=10_000)))
    code = """
        import pickle, sys
        dataset = pickle.loads(bytes.fromhex(sys.argv[1]))
        print(sum(block.n_rows for block in dataset.blocks()), {"h5py", "scipy"} & set(sys.modules))
    """
    assert len(sent) < 1000
    assert run_python(code, sent.hex()).stdout == "10000 set()\n"


@linux_only
def test_mapped_pages_are_released_and_blocks_outlive_the_file(path):
    dataset = stored(path, *[numbered_block(20_000, 50)] * 8)
    descriptors, before = len(os.listdir("/proc/self/fd")), process_bytes()
    blocks, sizes = zip(*((block, process_bytes()) for block in dataset.blocks()), strict=True)
    assert max(sizes) - before <= dataset.info.read_bytes < path.stat().st_size / 8
    assert len(os.listdir("/proc/self/fd")) <= descriptors + 1
    dataset.close()
    assert blocks[0].values[0] == 1 and not blocks[0].values.flags.writeable
    with pytest.raises(DataError, match="closed"):
        dataset.take([0])
