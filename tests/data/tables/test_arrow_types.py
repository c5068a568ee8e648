"""Arrow's and Parquet's types give the cells that their writers meant, in bounded batches."""

from datetime import datetime
from uuid import UUID

import numpy as np
import pytest

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
pd = pytest.importorskip("pandas")

from ooc_elm import DataError  # noqa: E402
from ooc_elm.data.frames import holds_only_numbers  # noqa: E402
from ooc_elm.data.tables.arrow import cell_bytes  # noqa: E402
from ooc_elm.data.tables.frames import FrameTable  # noqa: E402
from ooc_elm.data.tables.parquet import ParquetTable  # noqa: E402

WORKING_BYTES = 128 << 20


def batches(table, position=0):
    return [batch.cells[position] for batch in table.batches([position], WORKING_BYTES)]


def cells(table, position=0):
    return [cell for batch in batches(table, position) for cell in batch.to_pylist()]


def parquet(folder, column, **options):
    pq.write_table(pa.table({"x": column}), folder / "a.parquet", **options)
    return ParquetTable(folder / "a.parquet", lambda _: None, WORKING_BYTES)


def coded(values):
    return pa.DictionaryArray.from_arrays(pa.array(range(len(values)), pa.int8()), values)


@pytest.mark.parametrize(
    "column",
    [
        pa.RunEndEncodedArray.from_arrays([2, 3], ["a", "b"]),
        pa.array(["a", None, "a text too long to lie in its view"], pa.string_view()),
        pa.chunked_array([coded([f"{side}{n}" for n in range(100)] + [None]) for side in "ab"]),
        pa.array(np.array([1.5, 60_000], np.float16)),
    ],
    ids=["runs", "views", "dictionaries", "halves"],
)
def test_rarer_types_become_plain_ones(column):
    table = FrameTable(pa.table({"x": column}))
    assert cells(table) == column.to_pylist()
    assert not any(word in str(batches(table)[0].type) for word in ("run", "view", "half"))


def test_codes_with_gaps_are_no_matrix():
    assert holds_only_numbers(pa.table({"x": [1, 2]}))
    assert not holds_only_numbers(pa.table({"x": pa.array([1, None]).dictionary_encode()}))


def test_the_widest_integers_keep_their_digits():
    pl = pytest.importorskip("polars", "1.19")
    frame = pl.DataFrame({"x": pl.Series([2**100], dtype=pl.Int128)})
    assert cells(FrameTable(frame)) == [str(2**100)] and not holds_only_numbers(frame)


@pytest.mark.parametrize("unit", ["Y", "Q", "Q-JAN", "M", "W", "W-WED", "D", "h", "min", "s"])
def test_periods_are_the_same_in_a_frame_and_in_its_file(unit, tmp_path):
    frame = pd.DataFrame({"x": [*pd.period_range("1969-12-01", periods=40, freq=unit), pd.NaT]})
    assert cells(parquet(tmp_path, pa.array(frame["x"]))) == cells(FrameTable(frame))


def test_an_index_is_a_column_where_it_is_wanted():
    frame = pd.DataFrame({"x": [1, 2]}, pd.Index([7, 8], name="shop"))
    assert FrameTable(frame).column_names == ["x"]
    assert cells(FrameTable(frame, ["Shop"]), 1) == [7, 8]


@pytest.mark.skipif(not hasattr(pa, "uuid"), reason="needs pyarrow 18")
def test_uuids_are_text(tmp_path):
    column = pa.array([UUID(int=5).bytes, None], pa.uuid())
    assert cells(parquet(tmp_path, column)) == [str(UUID(int=5)), None]


def test_the_timestamps_of_spark_reach_far_dates(tmp_path):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    assert cells(parquet(tmp_path, [datetime(9999, 12, 31)], **options)) == [datetime(9999, 12, 31)]


def test_a_page_must_match_its_checksum(tmp_path):
    parquet(tmp_path, [0.1, 0.7], write_page_checksum=True, compression="none").close()
    path = tmp_path / "a.parquet"
    path.write_bytes(path.read_bytes().replace(np.float64(0.7).tobytes(), bytes(8), 1))
    with pytest.raises(DataError, match="damaged"):
        cells(ParquetTable(path, lambda _: None, WORKING_BYTES))


@pytest.mark.parametrize("form", ["dictionary", "plain", "frame"])
def test_long_cells_after_short_ones_come_in_small_batches(form, tmp_path):
    column = [None] * 30_000 + ["long " * 2000] * 3000
    if form == "frame":
        table = FrameTable(pa.table({"x": column}))
    else:
        table = parquet(tmp_path, column, use_dictionary=form == "dictionary")
    read = batches(table)
    assert sum(map(len, read)) == len(column) and max(map(cell_bytes, read)) <= 4 << 20
