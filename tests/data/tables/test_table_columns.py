"""How the columns of a whole table are told apart."""

import numpy as np
import pytest
from table_helpers import as_csv, column_read, converted, features, orders, saved

from ooc_elm import DataError
from ooc_elm.data.schema import Schema
from ooc_elm.data.tables import table


def test_every_column_gets_its_kind(tmp_path, caplog):
    caplog.set_level("INFO")
    schema, block = converted(tmp_path, as_csv(orders()), "late")
    kinds = "date category number number boolean text"
    assert [column.kind for column in schema.columns] == kinds.split()
    assert schema.left_out == {"order_id": "an identifier"}
    assert "left out 'order_id' (an identifier)" in caplog.text
    assert block.y.tolist() == [row[-1] for row in orders()]
    assert Schema.from_array(schema.to_array()) == schema


def test_large_numbers_and_instants_keep_their_digits_in_float32(tmp_path):
    column, read = column_read(tmp_path, [1_700_000_000_000 + n for n in range(5)], dtype="float32")
    assert (column.offset, read["x"]) == (1_700_000_000_002, [-2, -1, 0, 1, 2])
    _, read = column_read(tmp_path, [f"2024-05-06 12:00:0{n}" for n in range(3)], dtype="float32")
    np.testing.assert_allclose(np.array(read["x"]) * 86400, [-1, 0, 1], rtol=1e-6)


def test_a_sorted_file_shows_its_late_categories_and_late_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_MAX_BATCH_BYTES", 20_000)
    schema, block = converted(tmp_path, "x,z,y\n" + "a,,1\n" * 30_000 + "b,2.5,1\n" * 10)
    read = features(schema, block)
    assert [sum(read[name]) for name in ("x = b", "z: missing")] == [10, 30_000]


def test_identifiers_are_left_out_but_amounts_that_all_differ_are_not(tmp_path):
    rows = [[n, f"u{n}", 1000 + 7 * n, n, None, 1] for n in range(50)]
    names = ["PassengerId", "user", "price", "paid", "void", "y"]
    assert list(converted(tmp_path, as_csv(rows, names))[0].features) == ["price", "paid"]
    schema = converted(tmp_path, as_csv(rows, names), categorical="user", drop=["paid"])[0]
    assert list(schema.features) == ["user", "price"]


def test_weights_and_groups_are_not_features(tmp_path):
    text = "x,w,g,y\n1,0.5,a,True\n2,2,b,False\n3,1,a,True\n4,1,,True\n"
    schema, block = converted(tmp_path, text, weight="w", group="g")
    assert (list(schema.features), block.weights.tolist()) == (["x"], [0.5, 2, 1, 1])
    assert block.qid[0] == block.qid[2] != block.qid[1] and block.qid[3] == -1
    assert (block.y.tolist(), block.labels.names) == ([1, 0, 1, 1], ("False", "True"))


@pytest.mark.parametrize("text", ["", "[]", '{"columns":[{"name":1}]}', '{"columns":[],"x":1}'])
def test_a_malformed_schema_is_refused(text):
    with pytest.raises(ValueError):
        Schema.from_array(np.frombuffer(text.encode(), np.uint8))


def test_kinds_depend_neither_on_the_order_of_files_nor_on_the_first(tmp_path, monkeypatch):
    shops = [[f"s{n % 40}", f"{n % 9}.50", 1] for n in range(400)]
    files = [
        saved(tmp_path, as_csv(shops[:40], "xzy"), "small.csv"),
        saved(
            tmp_path, as_csv(shops + [["s1", f"V{n}", 1] for n in range(5)] * 5, "xzy"), "large.csv"
        ),
    ]
    schema = converted(tmp_path, files)[0]
    assert [len(column.values) for column in schema.columns] == [40, 14]
    monkeypatch.setattr(table, "_MAX_BATCH_BYTES", 500)
    assert converted(tmp_path, files[::-1])[0] == schema


def test_a_column_that_only_some_files_have_is_missing_in_the_others(tmp_path):
    files = [saved(tmp_path, "x,y\n1,1\n", "a.csv"), saved(tmp_path, "X,z,w,y\n2,5,1,1\n", "b.csv")]
    schema, block = converted(tmp_path, files, drop="w")
    assert features(schema, block) == {"x": [1, 2], "z": [5, 5], "z: missing": [1, 0]}
    like = (tmp_path / "table.h5").rename(tmp_path / "like.h5")
    assert (
        converted(tmp_path, files, like=like)[1].row_hashes().tolist()
        == block.row_hashes().tolist()
    )
    with pytest.raises(DataError, match="no column 'v' for --drop"):
        converted(tmp_path, files, drop="v")


def test_skipped_rows_leave_no_trace_in_the_schema(tmp_path):
    clean = "x,z,y\n1,a,1\n2,b,1\n3,a,1\n"
    schema = converted(tmp_path, clean + "oops,c,1\n,,\n4,d,\n", skip_bad_lines=True)[0]
    assert schema == converted(tmp_path, clean)[0]


def test_reading_a_table_says_what_each_column_is(tmp_path, caplog):
    caplog.set_level("INFO")
    converted(tmp_path, "a,b,c,y\n$1,u,2,1\n$2,v,3,1\n")
    assert "number:   a ($), c\n  category: b (2)" in caplog.text
