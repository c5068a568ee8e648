"""A folder gives all its rows once, or is refused."""

import gzip

import pytest
from table_helpers import NAMES, as_columns, as_csv, converted, orders, saved

import ooc_elm
from ooc_elm import DataError
from ooc_elm.data.tables.folders import parts_of

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

ROWS = orders()
WHOLE = pa.table(as_columns(ROWS))


def hashes(folder, content, **options):
    return converted(folder, content, "late", **options)[1].row_hashes().tolist()


def tree(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x,y\n1,2\n")
    return root


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_parts_are_read_in_order_without_their_markers(form, tmp_path):
    folder = tree(tmp_path / "parts", "_SUCCESS", ".part-2.crc", "_temporary/part-3.csv")
    if form == "parquet":
        pq.write_table(WHOLE[:70], folder / "part-2.parquet")
        pq.write_table(WHOLE[70:].select(NAMES[::-1]), folder / "part-10.parquet")
    else:
        saved(folder, as_csv(ROWS[:70]), "part-2.csv"), saved(folder, "", "part-3.csv")
        saved(folder, gzip.compress(as_csv(ROWS[70:]).encode()), "part-10.csv.gz")
    assert hashes(tmp_path, folder) == hashes(tmp_path, as_csv(ROWS))


def test_partitions_are_columns_also_when_linked_or_named_one_by_one(tmp_path):
    pq.write_to_dataset(WHOLE, folder := tmp_path / "parts", partition_cols=["city"])
    (folder / "city=Oslo").rename(tmp_path / "elsewhere")
    (folder / "city=Oslo").symlink_to(tmp_path / "elsewhere")
    like = ooc_elm.convert(saved(tmp_path, as_csv(ROWS)), tmp_path / "like.h5", target="late")
    expected = sorted(hashes(tmp_path, as_csv(ROWS)))
    assert sorted(hashes(tmp_path, folder, like=like)) == expected
    assert hashes(tmp_path, sorted(folder.iterdir())) == hashes(tmp_path, folder)


def test_a_folder_above_is_a_column_only_if_it_varies_or_is_wanted(tmp_path):
    root = tree(tmp_path / "rate=1", "_day=1/a.csv", "_day=2/a.csv")
    by_day = [{"_day": "1"}, {"_day": "2"}]
    assert [part.partitions for part in parts_of([root], [])] == by_day
    assert [part.partitions for part in parts_of(sorted(root.glob("*/*")), [])] == by_day
    assert parts_of([root / "_day=1"], ["rate"])[0].partitions == {"rate": "1"}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.parquet", "_delta_log/0.json"], "Delta Lake"),
        (["data/a.parquet", "metadata/v1.metadata.json"], "Iceberg"),
        (["a.parquet", "a.csv"], "may be the same rows"),
        (["day1.csv", "day2.json"], r"day2\.json is named like the other parts"),
        (["notes.txt"], "no Parquet or CSV files"),
    ],
)
def test_a_doubtful_folder_is_refused(names, message, tmp_path):
    with pytest.raises(DataError, match=message):
        parts_of([tree(tmp_path, *names)], [])


@pytest.mark.parametrize(("to", "message"), [("a", "twice"), (".", "twice"), ("b", "to nothing")])
def test_a_link_neither_doubles_rows_nor_loses_them(to, message, tmp_path):
    (tree(tmp_path, "a/1.csv") / "latest").symlink_to(to)
    with pytest.raises(DataError, match=message):
        parts_of([tmp_path], [])


def test_other_files_are_named(tmp_path, caplog):
    assert len(parts_of([tree(tmp_path, "1.csv", "README.md")], [])) == 1
    assert "left out 'README.md'" in caplog.text
