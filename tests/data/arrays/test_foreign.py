import os
import pickle
import tracemalloc

import h5py
import numpy as np
import pytest
from row_helpers import numbered_block, stored, whole
from scipy import sparse

from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.locations import is_text, source_path
from ooc_elm.data.opening import open_dataset, open_rows
from ooc_elm.errors import DataError, OptionError
from ooc_elm.passes.job import open_job
from ooc_elm.runtime.machine import Budget

RANDOM = np.random.default_rng(0)
X = (RANDOM.integers(1, 9, (4000, 90)) * (RANDOM.random((4000, 90)) < 0.5)).astype(np.float32)
Y = RANDOM.integers(0, 3, 4000)
NAMES = np.array(["T cell", "B cell", "naïve"])[Y]
BUDGET = Budget(2**30, 0, 1)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_reads(spec, labels, y):
    expected = whole(ArraySource(X, y)).row_hashes()
    rows = np.random.default_rng(1).integers(0, 4000, 300)
    with open_dataset(spec, labels) as opened, pickle.loads(pickle.dumps(opened)) as copy:
        assert (whole(opened).row_hashes() == expected).all()
        assert whole(copy).y.tolist() == y.tolist()
        assert (copy.take(rows).row_hashes() == expected[rows]).all()
        assert opened.info.nnz == pytest.approx(np.count_nonzero(X), rel=0.05)
        assert copy.identity() == opened.identity()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": ">f8"},
        {"dtype": "u1", "chunks": (7, 90)},
        {"chunks": (1500, 8), "compression": "gzip", "shuffle": True},
        {"chunks": (4000, 90), "compression": "lzf"},
    ],
)
def test_dense_hdf5(options):
    with h5py.File("data.h5", "w", userblock_size=512) as file:
        file.create_dataset("group/X", data=X, **options)
        file["y"], file["names"] = Y, NAMES.astype(object)
    assert_reads("data.h5:/group/X", "data.h5:/y", Y)
    assert_reads("data.h5:/group/X", "names", NAMES)


@pytest.mark.parametrize("targets", [np.eye(3)[Y], Y[:, None]])
def test_a_pair_of_pytables_files_as_hpelm_writes_them(targets):
    tables = pytest.importorskip("tables")
    for name, array in (("x.h5", X), ("t.h5", targets)):
        with tables.open_file(name, "w") as file:
            file.create_carray("/", "data", obj=array, filters=tables.Filters(1, "zlib"))
    assert_reads("x.h5", "t.h5", Y)


def test_a_missing_filter_is_named():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("X", (4, 4), "f4", compression=511, allow_unknown_filter=True)
    with pytest.raises(DataError, match=r"filter 511.*hdf5plugin"):
        open_dataset("x.h5")


def write_anndata(matrix, compression=None):
    anndata, pandas = pytest.importorskip("anndata"), pytest.importorskip("pandas")
    columns = {
        "type": pandas.Categorical(NAMES),
        "code": pandas.Categorical(Y),
        "age": Y / 2,
        "id": [f"cell {row}" for row in range(4000)],
        "whole": pandas.array(Y, dtype="Int64"),
        "gaps": pandas.array([1, None] * 2000, dtype="Int64"),
        "unknown": pandas.Categorical(["a", None] * 2000),
    }
    obs = pandas.DataFrame(columns, index=[str(row) for row in range(4000)])
    anndata.AnnData(matrix, obs=obs).write_h5ad("cells.h5ad", compression=compression)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_anndata(layout, compression):
    write_anndata(layout(X), compression)
    assert_reads("cells.h5ad", "type", NAMES)


def test_anndata_columns_of_every_type():
    write_anndata(sparse.csr_matrix(X))
    ids = np.array([f"cell {row}" for row in range(4000)])
    for column, y in {"code": Y, "age": Y / 2, "whole": Y, "id": ids}.items():
        assert_reads("cells.h5ad", column, y)
    for column, cause in {
        "gaps": "row 1: .* missing",
        "unknown": "row 1",
        "no": "has: .*age",
    }.items():
        with pytest.raises(DataError, match=cause):
            open_dataset("cells.h5ad", column)


def test_anndata_by_columns_is_refused_with_the_remedy():
    write_anndata(sparse.csc_matrix(X))
    with pytest.raises(DataError, match="tocsr"):
        open_dataset("cells.h5ad", "type")


@pytest.mark.parametrize("order", "CF")
def test_npy(order):
    np.save("X.npy", np.asarray(X, order=order))
    np.save("y.npy", NAMES)
    assert_reads("X.npy", "y.npy", NAMES)


def test_bad_npy_files_are_refused():
    np.save("X.npy", X.astype(object))
    with pytest.raises(DataError, match="pickled"):
        open_dataset("X.npy")
    for size, cause in ((5000, "cut short"), (30, "header")):
        np.save("X.npy", X)
        os.truncate("X.npy", size)
        with pytest.raises(DataError, match=cause):
            open_dataset("X.npy")


def test_a_file_changed_in_use_is_refused():
    np.save("X.npy", X)
    source = open_dataset("X.npy")
    np.save("X.npy", np.vstack([X, X]))
    for reader in (source, pickle.loads(pickle.dumps(source))):
        with pytest.raises(DataError, match="changed"):
            whole(reader)


def test_wrong_names_list_what_the_file_has():
    with h5py.File("data.h5", "w") as file:
        file["X"], file["y"], file["short"] = X, Y, Y[:5]
    for spec, labels, cause in [
        ("data.h5", None, "It has: /X, /short, /y"),
        ("data.h5:/Z", None, "no '/Z'"),
        ("data.h5:/y", None, "two-dimensional"),
        ("data.h5:/X", "data.h5:/short", "4,000 rows"),
        ("absent.h5:/X", None, "no such file"),
    ]:
        with pytest.raises(DataError, match=cause):
            open_dataset(spec, labels)
    assert source_path("data.h5:/X").name == "data.h5" and not is_text("data.h5:/X")
    os.truncate("data.h5", 3000)
    with pytest.raises(DataError, match="cut short"):
        open_dataset("data.h5:/X")


def test_memory_follows_the_chunks_and_not_the_rows():
    with h5py.File("data.h5", "w") as file:
        file.create_dataset("X", (200_000, 100), "f4", chunks=(5000, 25), fillvalue=1)
        file.create_dataset("giant", (200_000, 100), "f4", chunks=(200_000, 100), fillvalue=1)
        file["y"] = np.arange(200_000) % 2
    tracemalloc.start()
    try:
        source = open_dataset("data.h5:/X", "/y")
        assert sum(block.nnz for block in source.blocks()) == 20_000_000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < source.info.read_bytes < 40e6
    assert open_dataset("data.h5:/giant").info.read_bytes > 160e6


def test_files_of_every_kind_chain_and_text_leaves_nothing_behind(tmp_path):
    (tmp_path / "a.svm").write_text("1 1:5\n")
    stored("b.h5", numbered_block(2, 1))
    np.save("c.npy", np.array([[7.0]]))
    with open_rows(["a.svm", "b.h5", "c.npy"], index_base=1, budget=BUDGET) as source:
        assert whole(source).X.toarray().tolist() == [[5], [1], [2], [7]]
        assert source.shareable and source.info.name == "a.svm, b.h5, c.npy"
    assert sorted(os.listdir()) == ["a.svm", "b.h5", "c.npy"]


@pytest.mark.parametrize(
    ("data", "y", "labels"), [("b.h5", [1], None), ("b.h5", None, "y"), (X, None, "y")]
)
def test_labels_that_would_be_ignored_are_refused(data, y, labels):
    stored("b.h5", numbered_block(1))
    with (
        pytest.raises(OptionError, match="labels"),
        open_job(data, labels=labels) as job,
        job.rows(data, y),
    ):
        pass
