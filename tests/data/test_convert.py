"""`convert`, `write_dataset` and `export` as library calls."""

import io

import numpy as np
import pytest
from scipy import sparse

import ooc_elm
from ooc_elm import DataError, OocElmError, OptionError
from ooc_elm.data.names import default_output


def exported(data, **options):
    text = io.BytesIO()
    ooc_elm.export(data, text, **options)
    return text.getvalue().decode()


@pytest.mark.parametrize(
    ("name", "stem"),
    [
        ("train.svm.xz", "train"),
        ("a9a", "a9a"),
        ("a9a.t", "a9a.t"),
        ("news20.t.bz2", "news20.t"),
        ("data/set.v2.TXT.tar.gz", "data/set.v2"),
        ("train.h5", "train"),
    ],
)
def test_default_names_drop_only_known_suffixes(name, stem):
    assert default_output(name, ".model.h5").as_posix() == f"{stem}.model.h5"


def test_outputs_that_cannot_be_named_or_would_destroy_the_input(tmp_path):
    path = tmp_path / "a.svm"
    path.write_text("1 1:1\n")
    for source in ("-", [path, path]):
        with pytest.raises(OptionError, match="-o"):
            ooc_elm.convert(source)
    for call in (ooc_elm.convert, ooc_elm.export):
        with pytest.raises(OocElmError, match="also an input"):
            call(path, path)
    assert path.read_text() == "1 1:1\n"


def test_a_malformed_line_leaves_the_earlier_output_whole(tmp_path):
    (tmp_path / "a.svm").write_text("1 1:1\n1 1:\n")
    (tmp_path / "a.h5").write_text("earlier")
    with pytest.raises(DataError, match="line 2"):
        ooc_elm.convert(tmp_path / "a.svm")
    assert (tmp_path / "a.h5").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2


def test_matrices_are_numbered_from_one_unless_told(tmp_path):
    np.save(tmp_path / "X.npy", np.array([[0, 1.5, 0], [2, 0, 0]]))
    np.save(tmp_path / "y.npy", np.array(["a", "b"]))
    with ooc_elm.convert(tmp_path / "X.npy", labels=tmp_path / "y.npy") as data:
        assert (exported(data), data.n_features) == ("a 2:1.5\nb 1:2\n", 3)
    with ooc_elm.convert(tmp_path / "X.npy", index_base=0) as data:
        assert exported(data) == " 1:1.5\n 0:2\n"


def test_stores_and_text_join(tmp_path):
    (tmp_path / "a.svm").write_text("+1 3:0.1\n")
    (tmp_path / "b.svm").write_text("2 0:0.1\n")
    ooc_elm.convert(tmp_path / "a.svm").close()
    with ooc_elm.convert([tmp_path / "a.h5", tmp_path / "b.svm"], tmp_path / "c.h5") as data:
        assert exported(data) == "+1 3:0.1\n2 0:0.1\n"
        assert (data.info.index_base, data.n_features) == (0, 4)


def test_write_dataset_from_batches(tmp_path):
    batches = [(np.eye(2), ["a", "b"]), (sparse.csr_array([[0, 3.0, 0]]), ["a"], [0.25])]
    with ooc_elm.write_dataset(iter(batches), tmp_path / "a.h5") as data:
        assert (exported(data), data.n_features) == ("a 1:1\nb 2:1\na cost:0.25 2:3\n", 3)
    with pytest.raises(DataError, match=r"Batch 2: .*labels"):
        ooc_elm.write_dataset([batches[0], np.eye(2)], tmp_path / "b.h5")
    assert not (tmp_path / "b.h5").exists()


def test_rows_without_values_read_back(tmp_path):
    with ooc_elm.write_dataset([(np.zeros((2, 1)), [1, 2])], tmp_path / "a.h5") as data:
        ooc_elm.export(data, tmp_path / "b.svm")
    with ooc_elm.convert(tmp_path / "b.svm") as again:
        assert (again.n_rows, again.nnz) == (2, 0)


def test_a_label_that_would_not_read_back_is_refused(tmp_path):
    with (
        ooc_elm.write_dataset([(np.eye(1), ["New York"])], tmp_path / "a.h5") as data,
        pytest.raises(DataError, match="'New York' cannot be written"),
    ):
        exported(data)
