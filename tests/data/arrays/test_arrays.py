import tracemalloc

import numpy as np
import pytest
from row_helpers import linux_only, whole
from scipy import sparse

from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.errors import DataError
from ooc_elm.runtime.machine import process_bytes

X = np.random.default_rng(0).integers(0, 3, (5000, 60)).astype(np.float64)


def frame(array):
    return pytest.importorskip("pandas").DataFrame(array).astype({0: int})


@pytest.mark.parametrize(
    "layout",
    [
        np.asarray,
        np.asfortranarray,
        np.ndarray.tolist,
        np.float32,
        np.uint8,
        lambda array: array.astype(">f8"),
        lambda array: array.astype(object),
        frame,
        sparse.csr_array,
        sparse.csc_matrix,
        lambda array: sparse.coo_array(array.astype(int)),
    ],
)
def test_every_layout_gives_the_same_rows(layout):
    source = ArraySource(layout(X), np.arange(5000) % 7, np.arange(5000), index_base=1)
    block = whole(source)
    assert (block.X.toarray() == X).all() and block.is_well_formed(1, 60)
    assert block.values.dtype == (np.float32 if layout is np.float32 else np.float64)
    assert (source.info.nnz, source.info.longest_row) == (block.nnz, block.longest_row)
    rows = np.random.default_rng(1).integers(0, 5000, 12_000)
    assert (source.take(rows).row_hashes() == block.row_hashes()[rows]).all()
    assert source.take([]).n_rows == 0
    assert sum(part.n_rows for part in source.blocks(10, 4990)) == 4980


def test_untidy_csr_is_read_but_not_changed():
    matrix = sparse.csr_array(([1.0, 2, 3, 0, 4, -4], [2, 0, 2, 1, 1, 1], [0, 4, 6]), (2, 3))
    block = whole(ArraySource(matrix))
    assert (block.indptr.tolist(), block.values.tolist()) == ([0, 2, 2], [2, 4])
    assert matrix.indices.tolist() == [2, 0, 2, 1, 1, 1]
    matrix.indices[0] = 99
    with pytest.raises(DataError, match="not a valid CSR"):
        whole(ArraySource(matrix))


def test_a_vector_is_one_row():
    block = whole(ArraySource([0, 2.5, 0], "cat"))
    assert (block.X.toarray().tolist(), block.y.tolist()) == ([[0, 2.5, 0]], ["cat"])


@pytest.mark.parametrize(
    ("y", "kind"),
    [
        ([1, -1], "integer"),
        ([1.0, 2.0], "real"),
        (np.array([True, False]), "integer"),
        (["b", "1"], "text"),
        (np.array(["1", "2"]), "text"),
        (np.array([2**62 + 1, 2**62 + 2]), "integer"),
        (np.array([2**64 - 1, 3], np.uint64), "integer"),
        ([10**30 + 1, -1], "integer"),
    ],
)
def test_labels_come_back_as_they_went_in(y, kind):
    source = ArraySource(X[:2], y)
    assert source.info.labels.kind == kind
    assert whole(source).y.tolist() == (y if isinstance(y, list) else y.tolist())


INDICATOR = [[1, 0, 1, 0], [0, 0, 0, 0]]


@pytest.mark.parametrize("y", [INDICATOR, np.array(INDICATOR), sparse.csr_array(INDICATOR)])
def test_indicator_matrices_list_every_column(y):
    source = ArraySource(X[:2], y)
    assert whole(source).y == [[0, 2], []]
    assert source.info.labels.counts.tolist() == [1, 0, 1, 0]


def test_label_sets_and_columns():
    assert whole(ArraySource(X[:3], [{"a"}, ["b", "b"], ()])).y == [["a"], ["b"], []]
    assert whole(ArraySource(X[:2], np.array([[4], [5]]))).y.tolist() == [4, 5]


def spoiled(array, value):
    array = array.astype(np.float64)
    array[4321] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spoiled(X, np.nan),), "row 4321"),
        ((sparse.csr_array(spoiled(X, np.inf)),), "row 4321"),
        ((X, spoiled(X[:, 0], np.nan)), "row 4321"),
        ((X, None, spoiled(X[:, 0], -1)), "Row 4321"),
        ((X[:2], ["a", None]), "row 1"),
        ((X, [1, 2]), "5,000 rows but y has 2"),
        ((X, None, [1, 2]), "one number a row"),
        (([[1, 2], [3]],), "differ in length"),
        (([["a"]],), "real numbers"),
        ((X + 1j,), "Complex"),
        ((np.ones((2, 2, 2)),), "shape"),
    ],
)
def test_bad_arrays_are_refused_with_their_place(arguments, message):
    with pytest.raises(DataError, match=message):
        whole(ArraySource(*arguments))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_reading_holds_no_more_than_promised(layout):
    source = ArraySource(layout(np.ones((40_000, 100), np.int8)), np.arange(40_000) % 2)
    tracemalloc.start()
    try:
        nnz = sum(block.nnz for block in source.blocks())
        streaming_peak = tracemalloc.get_traced_memory()[1]
        taken = source.take(np.arange(40_000)[::-2])
        taking_peak = tracemalloc.get_traced_memory()[1] - taken.nbytes
    finally:
        tracemalloc.stop()
    assert max(streaming_peak, taking_peak) <= source.info.read_bytes < 4 * nnz


@linux_only
def test_pages_of_a_memory_map_do_not_add_up(tmp_path):
    np.save(tmp_path / "X.npy", np.ones((16_000, 500)))
    source, before = ArraySource(np.load(tmp_path / "X.npy", mmap_mode="r")), process_bytes()
    assert source.take(np.arange(0, 16_000, 100)).nnz == 80_000
    assert max(process_bytes() for _ in source.blocks()) - before <= source.info.read_bytes
