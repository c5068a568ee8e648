"""HDF5 data that lies in other files, and the layouts of MATLAB, AnnData, 10x, Loom and NumPy."""

import os
import pickle
import tracemalloc

import h5py
import numpy as np
import psutil
import pytest
from row_helpers import linux_only, run_python, whole
from scipy import io, sparse
from test_foreign import NAMES, X, Y, assert_reads, write_anndata

import ooc_elm
from ooc_elm import DataError, open_dataset
from ooc_elm.data.arrays import foreign, in_files
from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.raw_file import RawFile

GENES = np.array([f"gene {number}" for number in range(90)], "S8")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, options=None, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **(options or {}))
    os.utime(path, (0, 0))


def write_virtual(n_parts, options=None, folder="."):
    layouts = {"X": h5py.VirtualLayout(X.shape, X.dtype), "y": h5py.VirtualLayout(Y.shape, Y.dtype)}
    for number, rows in enumerate(np.array_split(np.arange(len(X)), n_parts)):
        save(f"{folder}/{number}.h5", options, X=X[rows], y=Y[rows])
        for name, layout in layouts.items():
            source = h5py.VirtualSource(f"{number}.h5", name, (len(rows), *layout.shape[1:]))
            layout[rows[0] : rows[-1] + 1] = source
    with h5py.File(f"{folder}/all.h5", "w") as file:
        for name, layout in layouts.items():
            file.create_virtual_dataset(name, layout)


@pytest.mark.parametrize("options", [None, {"compression": "gzip"}])
def test_a_virtual_dataset_beside_its_sources(options):
    os.mkdir("data")
    write_virtual(7, options, "data")
    assert_reads("data/all.h5:/X", "/y", Y)


def test_a_virtual_dataset_of_columns_and_slices():
    save("left.h5", stack=np.stack([0 * X[:, :50], X[:, :50]]))
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:, :50] = h5py.VirtualSource("left.h5", "stack", (2, 4000, 50))[1]
    layout[:, 50:89] = h5py.VirtualSource(".", "whole", X.shape)[:, 50:89]
    layout[:, 89] = h5py.VirtualSource(".", "last", (4005,))[5:]
    with h5py.File("all.h5", "w") as file:
        file["whole"], file["last"], file["y"] = X, np.r_[np.ones(5), X[:, 89]], Y
        file.create_virtual_dataset("X", layout)
    assert_reads("all.h5:/X", "/y", Y)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: os.remove("1.h5"), r"1\.h5, which is missing"),
        (lambda: save("1.h5", other=X), "no such dataset"),
        (lambda: save("1.h5", X=X[:10]), r"1\.h5:/X, which has shape \(10, 90\)"),
        (lambda: os.truncate("1.h5", 5000), "cut short"),
    ],
)
def test_a_lost_source_is_never_read_as_zeros(spoil, message):
    write_virtual(3)
    with open_dataset("all.h5:/X") as opened:
        spoil()
        with pytest.raises(DataError, match=r"1\.h5"):
            whole(opened)
    with pytest.raises(DataError, match=message):
        open_dataset("all.h5:/X")
    with h5py.File("all.h5") as file, pytest.raises(DataError):
        ArraySource(file["X"])


@pytest.mark.parametrize(
    ("rows", "message"), [(slice(0, 2000), "no source fills"), (slice(0, 4000, 2), "strided")]
)
def test_other_virtual_datasets_are_refused_with_a_remedy(rows, message):
    save("0.h5", X=X[:2000])
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[rows] = h5py.VirtualSource("0.h5", "X", (2000, 90))
    with h5py.File("all.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    with pytest.raises(DataError, match=f"{message}.*ordinary dataset"):
        open_dataset("all.h5")


@linux_only
def test_sources_are_open_one_at_a_time():
    write_virtual(40)
    before = psutil.Process().num_fds()
    with open_dataset("all.h5:/X", "/y") as opened:
        assert max(psutil.Process().num_fds() for _ in opened.blocks()) <= before + 6
    assert psutil.Process().num_fds() <= before


def test_external_storage_must_be_whole_and_stay_so():
    parts = [("a.bin", 16, 100_000), ("b.bin", 0, h5py.h5f.UNLIMITED)]
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("X", data=X, external=parts)
        file["y"] = Y
    assert_reads("x.h5:/X", "/y", Y)
    with open_dataset("x.h5:/X") as opened:
        os.truncate("b.bin", X.nbytes - 100_004)
        with pytest.raises(DataError, match=r"b\.bin changed while"):
            whole(opened)
    with pytest.raises(DataError, match=r"b\.bin, which is missing or cut short"):
        open_dataset("x.h5:/X")


@pytest.mark.parametrize("options", [None, {"chunks": (100, 90)}])
def test_the_target_of_an_external_link_is_watched(options):
    os.mkdir("data")
    save("data/target.h5", options, X=X)
    with h5py.File("data/links.h5", "w") as file:
        file["X"], file["y"] = X + 1, Y
        file["there"] = h5py.ExternalLink("target.h5", "/")
        file["soft"], file["circle"] = h5py.SoftLink("there/X"), h5py.SoftLink("/circle")
    assert_reads("data/links.h5:/soft", "/y", Y)
    with open_dataset("data/links.h5:/there/X") as opened:
        with h5py.File("data/target.h5", "r+") as file:
            file["X"][0] = 7
        for reader in (opened, pickle.loads(pickle.dumps(opened))):
            with pytest.raises(DataError, match=r"target\.h5 changed while"):
                whole(reader)
    os.remove("data/target.h5")
    for name, message in (("soft", r"target\.h5, which is missing"), ("circle", "in a circle")):
        with pytest.raises(DataError, match=message):
            open_dataset(f"data/links.h5:/{name}")


@pytest.mark.parametrize("options", [{}, {"locking": False}])
def test_the_caller_can_open_the_same_file(options):
    save("x.h5", {"compression": "gzip"}, X=X, y=Y)
    with open_dataset("x.h5:/X") as opened, h5py.File("x.h5", **options) as own:
        assert (whole(opened).X.toarray() == own["X"]).all()
        assert_reads("x.h5:/X", "/y", Y)
    with h5py.File("new.h5", "w", **options) as own:
        own["X"], own["y"] = X, Y
        assert_reads("new.h5:/X", "/y", Y)


def test_a_source_that_is_left_open_lets_python_exit():
    save("x.h5", {"compression": "gzip"}, X=X)
    done = run_python("import ooc_elm; kept = ooc_elm.open_dataset('x.h5')")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("options", [{}, {"chunks": (1, 1000), "compression": "gzip"}])
def test_matlab_saves_transposed(options):
    with h5py.File("d.mat", "w", userblock_size=512) as file:
        arrays = {"X": X.T, "column": Y[None] + 0.0, "one_hot": np.eye(3)[Y].T}
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)
        file["row"], file["words"] = Y[:, None] + 0.0, np.full((1, 4000), 97, "u2")
        file.create_group("S").attrs["MATLAB_sparse"] = 4000
        for name in file:
            file[name].attrs["MATLAB_class"] = np.bytes_("char" if name == "words" else "double")
    for labels in ("column", "row", "one_hot"):
        assert_reads("d.mat:/X", labels, Y)
    for spec, labels, remedy in (("d.mat:/S", None, "full"), ("d.mat:/X", "words", "grp2idx")):
        with pytest.raises(DataError, match=remedy):
            open_dataset(spec, labels)


def write_csr(group):
    for part in ("indptr", "indices", "data"):
        group[part] = getattr(sparse.csr_array(X), part)


def test_anndata_with_records_for_obs():
    obs = np.zeros(4000, [("index", "S8"), ("type", "i1"), ("age", "f8"), ("name", "S9")])
    obs["type"], obs["age"], obs["name"] = Y, Y / 2, np.char.encode(NAMES, "utf-8")
    with h5py.File("old.h5ad", "w") as file:
        file["obs"], file["var"] = obs, GENES.astype([("index", "S8")])
        file["uns/type_categories"] = np.char.encode(["T cell", "B cell", "naïve"], "utf-8")
        write_csr(file.create_group("X"))
        file["X"].attrs.update(h5sparse_format="csr", h5sparse_shape=X.shape)
    for column, y in {"type": NAMES, "age": Y / 2, "name": NAMES}.items():
        assert_reads("old.h5ad", column, y)
    with open_dataset("old.h5ad") as opened:
        assert opened.info.column_names[89] == "gene 89"
    with pytest.raises(DataError, match="It has: index, type, age, name"):
        open_dataset("old.h5ad", "kind")


@pytest.mark.parametrize("group", ["matrix", "GRCh38"])
def test_10x_has_a_row_for_each_cell(group):
    with h5py.File("tenx.h5", "w") as file:
        write_csr(file.create_group(group))
        file[group]["shape"], file[group]["barcodes"] = X.T.shape, np.full(4000, b"AAAC-1")
        file[group]["features/name" if group == "matrix" else "gene_names"] = GENES
    with open_dataset("tenx.h5") as opened:
        assert opened.info.column_names[89] == "gene 89"
    np.save("y.npy", Y)
    assert_reads("tenx.h5", "y.npy", Y)
    assert_reads(f"tenx.h5:/{group}", "y.npy", Y)


def test_loom_has_a_row_for_each_cell():
    arrays = {"matrix": X.T, "col_attrs/type": Y, "row_attrs/gene": np.arange(90)}
    save("cells.loom", {"compression": "gzip"}, **arrays)
    assert_reads("cells.loom", "type", Y)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_the_matrix_of_a_backed_anndata_object(layout):
    write_anndata(layout(X), "gzip")
    cells = pytest.importorskip("anndata").read_h5ad("cells.h5ad", backed="r")
    if layout is sparse.csc_matrix:
        with pytest.raises(DataError, match="tocsr"):
            ArraySource(cells.X)
    else:
        source = ArraySource(cells.X, cells.obs["type"])
        assert (whole(source).row_hashes() == whole(ArraySource(X, NAMES)).row_hashes()).all()
        assert (source.take([7, 3999, 7]).X.toarray() == X[[7, 3999, 7]]).all()
    cells.file.close()


@pytest.mark.parametrize(
    ("write", "remedy"),
    [
        (lambda file: sparse.save_npz(file, sparse.csr_array(X)), "load_npz"),
        (lambda file: sparse.save_npz(file, sparse.coo_array(X), compressed=False), "load_npz"),
        (lambda file: np.savez_compressed(file, X=X, y=Y), "numpy.load"),
        (lambda file: np.savez(file, X), "numpy.load"),
        (lambda file: io.savemat(file, {"X": X}), r"-v7\.3"),
    ],
)
def test_files_that_cannot_be_read_in_place_get_their_own_remedy(write, remedy):
    with open("data", "wb") as file:
        write(file)
    np.save("y.npy", Y)
    for spec, labels in (("data", None), ("data", "y.npy"), ("data:/X", "y")):
        with pytest.raises(DataError, match=remedy):
            ooc_elm.convert(spec, "out.h5", labels=labels)


def test_a_wide_array_in_column_order_is_read_once(monkeypatch):
    wide = np.asfortranarray(np.random.default_rng(0).random((300, 20_000), "f4"))
    np.save("X.npy", wide)
    monkeypatch.setattr(in_files, "BAND_BYTES", wide.nbytes // 3)
    reads, read_into = [], RawFile.read_into
    with open_dataset("X.npy") as opened:
        monkeypatch.setattr(RawFile, "read_into", lambda *a: reads.append(1) or read_into(*a))
        tracemalloc.start()
        try:
            assert sum(block.nnz for block in opened.blocks()) == np.count_nonzero(wide)
            assert tracemalloc.get_traced_memory()[1] < opened.info.read_bytes
        finally:
            tracemalloc.stop()
        assert len(reads) < 20_000
        assert (opened.take([299, 0, 100]).X.toarray() == wide[[299, 0, 100]]).all()


def test_density_is_counted_or_bounded(monkeypatch):
    late = np.zeros((6000, 500), "f4")
    late[:, 0], late[4800:] = 1, 1
    np.save("X.npy", late)
    with open_dataset("X.npy") as opened:
        assert opened.nnz == np.count_nonzero(late)
    monkeypatch.setattr(foreign, "_COUNTED_BYTES", late.nbytes // 2)
    with open_dataset("X.npy") as opened:
        assert np.count_nonzero(late) <= opened.nnz < 0.6 * late.size
        assert opened.info.longest_row == 500


def test_a_chunk_beyond_the_budget_is_refused_before_it_is_read():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("X", (4000, 10_000), "f4", chunks=(4000, 10_000), compression="gzip")
        file["X"].id.write_direct_chunk((0, 0), b"reading this would be another error")
        layout = h5py.VirtualLayout((4000, 10_000), "f4")
        layout[:] = h5py.VirtualSource(".", "X", layout.shape)
        file.create_virtual_dataset("virtual", layout)
    for name in ("X", "virtual"):
        with pytest.raises(ooc_elm.BudgetError):
            ooc_elm.convert(f"x.h5:/{name}", "out.h5", mem="128M")
