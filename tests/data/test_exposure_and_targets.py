from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from row_helpers import whole

import ooc_elm
from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.errors import DataError
from ooc_elm.passes.job import open_job

TABLE = pd.DataFrame(
    {"x": np.arange(60.0), "years": np.arange(60) / 4, "a": np.arange(60) % 4, "b": 0.5}
)
TABLE.loc[7, "b"] = np.nan
NAMED = {"target": ["b", "a"], "exposure": "years"}
TABLE.loc[0, "b"] = 0


def read(data, y=None, wanted=(), **options):
    with open_job(data, **options) as job, job.rows(data, y, **dict(wanted)) as source:
        return source.info, whole(source)


def assert_has_them(info, block, rows=slice(None)):
    assert info.extra == {"exposure": (), "targets": ("b", "a")} and info.n_features == 1
    np.testing.assert_array_equal(block.extra["targets"], TABLE[["b", "a"]].iloc[rows])
    np.testing.assert_array_equal(block.extra["exposure"], TABLE["years"].iloc[rows])


def test_tables_arrays_stores_and_samples_give_the_same(tmp_path):
    TABLE.to_csv(path := tmp_path / "rows.csv", index=False)
    assert_has_them(*read(path, **NAMED))
    assert_has_them(*read(TABLE, **NAMED))
    assert_has_them(*read(TABLE[["x"]].to_numpy(), TABLE[["b", "a"]], exposure=TABLE["years"]))
    assert_has_them(*read(TABLE[["x", "years"]], TABLE[["b", "a"]], exposure="years"))
    with ooc_elm.convert(path, **NAMED) as store:
        assert_has_them(*read(store.path, **NAMED))
        assert_has_them(*read(TABLE.iloc[:, ::-1], wanted={"schema": store.info.schema}))
        with ooc_elm.sample(store, tmp_path / "few.h5", rows=9) as few:
            block = whole(few)
            assert_has_them(few.info, block, (4 * block.extra["exposure"]).astype(int))


def test_predicting_reads_the_exposure_alone_and_needs_it():
    wanted = {"schema": read(TABLE, **NAMED)[0].schema, "labelled": False}
    assert list(read(TABLE[["years", "x"]], wanted=wanted)[1].extra) == ["exposure"]
    with pytest.raises(DataError, match="no column 'years'"):
        read(TABLE[["x"]], wanted=wanted)


@pytest.mark.parametrize("target", ["a", ["a", "b"]])
@pytest.mark.parametrize("years", [-1, 0, np.nan])
def test_an_impossible_exposure_is_refused_with_its_place(tmp_path, years, target):
    table = TABLE.assign(years=TABLE["years"].mask(TABLE["x"] == 5, years))
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(DataError, match="line 7, column 'years'"):
        read(path, target=target, exposure="years")
    assert read(path, target=target, exposure="years", skip_bad_lines=True)[0].n_rows == 59
    with pytest.raises(DataError, match="Row 5 has exposure"):
        read(table[["x"]], table[target], exposure=table["years"])


def test_only_zeros_and_ones_in_several_columns_are_label_sets():
    X = np.ones((2, 1))
    assert ArraySource(X, np.eye(2)).info.labels.multilabel
    assert ArraySource(X, 2 * np.eye(2, dtype=int)).info.target_names == ("0", "1")
    assert whole(ArraySource(X, [Decimal("0.1"), Decimal(2)])).y.tolist() == [0.1, 2]
    with pytest.raises(DataError, match="target 1 is infinite"):
        ArraySource(X, [[0.5, 1], [2, np.inf]])
