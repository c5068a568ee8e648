"""What each kind of column becomes, against plain Python."""

from collections import Counter
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_helpers import as_csv, column_read, converted, features, orders, saved

import ooc_elm
from ooc_elm import DataError
from ooc_elm.data.schema import Schema
from ooc_elm.data.tables import survey, table
from ooc_elm.data.tables.arrow import from_strings
from ooc_elm.data.tables.dates import Calendar, calendar_parts
from ooc_elm.data.tables.numbers import Notation


def test_every_column_gets_its_kind(tmp_path, caplog):
    caplog.set_level("INFO")
    schema, block = converted(tmp_path, as_csv(orders()), "late")
    kinds = "date category number number boolean text"
    assert [column.kind for column in schema.columns] == kinds.split()
    assert schema.left_out == {"order_id": "an identifier"}
    assert "left out 'order_id' (an identifier)" in caplog.text
    assert block.y.tolist() == [row[-1] for row in orders()]
    assert Schema.from_array(schema.to_array()) == schema


def test_a_missing_number_is_the_median_and_a_mark(tmp_path):
    _, read = column_read(tmp_path, [1, "NA", 0, 30, ""])
    assert read == {"x": [1, 1, 0, 30, 1], "x: missing": [0, 1, 0, 0, 1]}


def test_large_numbers_and_instants_keep_their_digits_in_float32(tmp_path):
    column, read = column_read(tmp_path, [1_700_000_000_000 + n for n in range(5)], dtype="float32")
    assert (column.offset, read["x"]) == (1_700_000_000_002, [-2, -1, 0, 1, 2])
    _, read = column_read(tmp_path, [f"2024-05-06 12:00:0{n}" for n in range(3)], dtype="float32")
    np.testing.assert_allclose(np.array(read["x"]) * 86400, [-1, 0, 1], rtol=1e-6)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,234", "5"], {"decimal": "."}, [1234, 5]),
        (["1,234", "5"], {"decimal": ","}, [1.234, 5]),
        (["1,234", "5.5"], {}, [1234, 5.5]),
        (["1,234", "0,125"], {}, [1.234, 0.125]),
        (["1.234", "5"], {}, [1.234, 5]),
        (["1.234", "5,5"], {"sep": ";"}, [1234, 5.5]),
        (["1,234,567", "1'000", "12,34,567"], {}, [1234567, 1000, 1234567]),
        (["+1", "-.5e1", "\uff11\uff12"], {}, [1, -5, 12]),
    ],
)
def test_spellings_of_numbers(cells, options, expected, tmp_path):
    assert column_read(tmp_path, cells, **options)[1]["x"] == expected


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["5", "1,234"], {}, "'1,234' could have a decimal mark .* --decimal"),
        (["5", "1,234"], {"skip_bad_lines": True}, "'1,234' .* --decimal"),
        (["5", "1.234"], {"sep": ";"}, "'1.234' .* --decimal"),
        (["0.5", "1,5", "2.5"], {}, "'1,5' does not have the column's decimal mark"),
        (["5", "#DIV/0!", "6"], {}, "'#DIV/0!' is not a number"),
        (["5", "inf"], {}, "'inf' is infinite"),
        (["5", "(6)", "(7)"], {}, "is not a plain number"),
        (["", "$6", "7%"], {}, "is not a plain number"),
        (["01/01/2024", "01/02/2024"], {}, "'01/02/2024' could have its day .* --date-format"),
        (["13/01/2024", "01/13/2024", "14/01/2024"], {}, "is not a date with the day first"),
        (["2024-01-05", "2024-02-30", "2024-01-06"], {}, "'2024-02-30' is not a date"),
    ],
)
def test_an_ambiguous_or_wrong_cell_is_named(cells, options, message, tmp_path):
    with pytest.raises(DataError, match=f"line 3, column 'x': .*{message}"):
        column_read(tmp_path, cells, **options)


@settings(max_examples=100)
@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=5), st.sampled_from(".,"))
def test_numbers_read_back_exactly(numbers, mark):
    swap = str.maketrans(",.", ".," if mark == "," else ",.")
    values, faults = Notation(mark, ";").read(
        from_strings([f"{x:,}".translate(swap) for x in numbers])
    )
    assert (values.tolist(), faults) == (numbers, None)


@settings(max_examples=100)
@given(
    st.datetimes(datetime(1000, 1, 2), datetime(2200, 1, 1)),
    st.integers(-12 * 60, 12 * 60),
    st.sampled_from(["%Y-%m-%dT", "%d/%m/%Y ", "%m-%d-%Y ", "%d %b %Y ", "%j of %Y "]),
)
def test_dates_are_those_of_pythons_datetime(moment, zone, form):
    moment = moment.replace(microsecond=250_000, tzinfo=timezone(timedelta(minutes=zone)))
    form += "%H:%M:%S.%f%z"
    seconds, faults = Calendar(form).read(from_strings([moment.strftime(form)]))
    assert (seconds.tolist(), faults) == ([moment.timestamp()], None)
    utc = moment.astimezone(timezone.utc)
    hour = utc.hour + utc.minute / 60 + (utc.second + 0.25) / 3600
    parts = [part[0] for part in calendar_parts(seconds).values()]
    assert parts == pytest.approx([utc.month, utc.day, utc.weekday(), hour])


def test_a_format_settles_dates_and_the_schema_remembers_the_order(tmp_path):
    assert column_read(tmp_path, [20240102, 20240305], date_format="%Y%m%d")[1]["x: day"] == [2, 5]
    _, read = column_read(tmp_path, ["01/02/2024", "03/05/2024"], date_format="%m/%d/%Y")
    assert read["x: day"] == [2, 5]
    like = (tmp_path / "table.h5").rename(tmp_path / "like.h5")
    assert column_read(tmp_path, ["04/07/2024"], like=like)[1]["x: day"] == [7]


def test_rare_unseen_and_missing_categories_have_their_places(tmp_path):
    column, read = column_read(tmp_path, ["a", "B"] * 300 + ["b", " a ", "rare", "NA"])
    assert column.values == ("B", "a")
    assert np.array(list(read.values()))[:, -4:].tolist() == np.eye(4).tolist()
    like = (tmp_path / "table.h5").rename(tmp_path / "like.h5")
    assert column_read(tmp_path, ["new"], like=like)[1]["x: other"] == [1]


def test_an_unseen_category_without_a_place_sets_no_feature_and_is_reported(tmp_path, caplog):
    like = ooc_elm.convert(saved(tmp_path, "x,y\na,1\nb,2\n", "like.csv"), target="y")
    assert column_read(tmp_path, ["c", "a"], like=like)[1] == {"x = a": [0, 1], "x = b": [0, 0]}
    assert "column 'x': 1 of 2 rows have a value that training did not" in caplog.text


def test_a_sorted_file_shows_its_late_categories_and_late_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_MAX_BATCH_BYTES", 20_000)
    schema, block = converted(tmp_path, "x,z,y\n" + "a,,1\n" * 30_000 + "b,2.5,1\n" * 10)
    read = features(schema, block)
    assert [sum(read[name]) for name in ("x = b", "z: missing")] == [10, 30_000]


def test_the_vocabulary_is_bounded_and_the_same_for_any_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "MAX_CATEGORIES", 10)
    monkeypatch.setattr(survey, "_MAX_COUNTED", 200)
    rng = np.random.default_rng(0)
    cells = [f"v{n}" for n in rng.zipf(1.3, 20_000)]
    text = as_csv(zip(cells, rng.random(20_000), cells, strict=True), "xzy")
    schema = converted(tmp_path, text)[0]
    assert set(schema.columns[0].values) == {cell for cell, _ in Counter(cells).most_common(10)}
    monkeypatch.setattr(table, "_MAX_BATCH_BYTES", 7001)
    assert converted(tmp_path, text)[0] == schema


def test_codes_match_however_they_are_typed(tmp_path):
    column, _ = column_read(tmp_path, ["00123", "7"], categorical="x")
    assert column.values == ("00123", "7")
    like = (tmp_path / "table.h5").rename(tmp_path / "like.h5")
    assert column_read(tmp_path, ["7.0", "123"], like=like)[1]["x = 00123"] == [0, 1]


def test_text_is_its_set_of_words_at_unit_length(tmp_path):
    cells = [f"word{n} and some more" for n in range(30)] + [
        "Größe: «groß», GROẞ!",
        "groß größe",
        "NA",
    ]
    X = converted(tmp_path, as_csv([[cell, 1] for cell in cells], "xy"))[1].X
    products = (X @ X.T).toarray()
    np.testing.assert_allclose(products[0, :2], [1, 0.75], rtol=1e-6)
    np.testing.assert_allclose(products[30, 29:], [0, 1, 1, 0], rtol=1e-6)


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


def test_a_column_follows_its_own_decimal_mark_before_the_files(tmp_path):
    block = converted(tmp_path, "a;b;y\n1,5;2.5;1\n1,250;1.250;2\n")[1]
    assert block.X.toarray().tolist() == [[1.5, 2.5], [1.25, 1.25]]
    block = converted(tmp_path, "a;b;y\n1,5;1.250;1\n2;7;2\n")[1]
    assert block.X.toarray().tolist() == [[1.5, 1250], [2, 7]]
    with pytest.raises(DataError, match=r"column 'c': '1,250' .* --decimal"):
        converted(tmp_path, "a;b;c;y\n1,5;2.5;1,250;1\n")
