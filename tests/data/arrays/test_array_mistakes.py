"""Arrays that NumPy or float32 would quietly turn into something else."""

import numpy as np
import pytest
from row_helpers import whole

import ooc_elm
from ooc_elm import DataError
from ooc_elm.data.arrays.in_memory import ArraySource

X = np.arange(12.0).reshape(6, 2)
MASKED = np.ma.masked_equal([1.0, 2, 3, -9999, 5, 6], -9999)
MASKED_ROWS = np.ma.masked_equal(X, 7)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("y", (X, MASKED)),
        ("y", (X, list(MASKED))),
        ("y", (X, MASKED[:, None].astype(int))),
        ("weights", (X, np.arange(6), MASKED)),
        ("X", (MASKED_ROWS, np.arange(6))),
        ("X", (list(MASKED_ROWS), np.arange(6))),
    ],
)
def test_what_lies_under_a_mask_is_never_learned(name, arguments):
    estimators = pytest.importorskip("ooc_elm.sklearn")
    for learn in (ArraySource, estimators.ELMRegressor().fit, estimators.ELMClassifier().fit):
        with pytest.raises(DataError, match=f"^{name} has masked values, the first in row 3"):
            learn(*arguments)


def test_a_mask_that_hides_nothing():
    assert whole(ArraySource(X[:3], MASKED[:3])).y.tolist() == [1, 2, 3]


def as_objects(rows):
    objects = np.empty(len(rows), object)
    objects[:] = [list(row) for row in rows]
    return objects


@pytest.mark.parametrize("nest", [np.ndarray.tolist, list, as_objects])
@pytest.mark.parametrize(
    "y",
    [
        X[:, :1] / 7,
        X[:, :1].astype(int),
        np.array([list("abcabc")]).T,
        np.eye(2, dtype=int)[[0, 1, 1, 0, 1, 1]],
        np.eye(2, dtype=bool)[[0, 1, 1, 0, 1, 1]],
        np.eye(3)[[0, 1, 2, 0, 1, 1]],
    ],
    ids=["reals", "integers", "texts", "two columns", "bools", "three columns"],
)
def test_nested_lists_mean_what_their_array_means(y, nest):
    expected, found = ArraySource(X, y), ArraySource(X, nest(y))
    assert (whole(found).row_hashes() == whole(expected).row_hashes()).all()
    assert found.info.labels.multilabel == expected.info.labels.multilabel
    assert found.info.labels.kind == expected.info.labels.kind


def test_lists_that_are_label_sets_or_several_targets(caplog):
    for y in ([{1}, {2}], [[1], []], [[1, 2], [0, 5]], [["a", "b"], ["b", "c"]], [[], []]):
        assert [set(labels) for labels in whole(ArraySource(X[:2], y)).y] == list(map(set, y))
    assert not caplog.messages
    assert whole(ArraySource(X[:1], [[0, 1]])).y == [[0, 1]]
    assert "Every row of y is [0, 1]" in caplog.text
    np.testing.assert_array_equal(whole(ArraySource(X, (X / 7).tolist())).y, X / 7)


@pytest.mark.parametrize("pair", [("3.1", "3.10"), ("7", "007"), ("1000", "1e3")])
@pytest.mark.parametrize("gap", [0, 20_000])
def test_texts_that_spell_one_number_stay_apart(pair, gap):
    y = [pair[0], *["other"] * gap, pair[1]]
    assert whole(ArraySource(np.ones((len(y), 1)), y)).y.tolist() == y


@pytest.mark.parametrize("column", [1718000000 + np.arange(50), 40.7128 + 1e-7 * np.arange(50)])
def test_a_store_of_arrays_keeps_what_float32_would_merge(column, tmp_path):
    X = np.c_[np.linspace(0, 1, 50), column]
    with ooc_elm.write_dataset([X[:, :1]], tmp_path / "a.h5") as store:
        assert store.dtype == "float32"
    with ooc_elm.write_dataset([X, X], tmp_path / "a.h5") as store:
        assert (whole(store).X.toarray()[50:] == X).all()


def test_rows_that_differ_only_beyond_float32_are_all_learned():
    estimators = pytest.importorskip("ooc_elm.sklearn")
    seconds = 1718000000 + np.linspace(0, 60, 300)[:, None]
    y = np.sin(np.linspace(0, 6, 300)) > 0
    fitted = estimators.ELMClassifier(hidden=30).fit(seconds, y)
    assert fitted.score(seconds, y) > 0.95
    block = whole(ArraySource(seconds, y))
    assert len(set(block.row_hashes())) < 5 and len(set(block.exact_hashes())) == 300
    exact = whole(ArraySource(X, np.arange(6)))
    assert (exact.exact_hashes() == exact.row_hashes()).all()
