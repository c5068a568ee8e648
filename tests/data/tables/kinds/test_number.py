"""Amounts, with their marks, units and remarks."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_helpers import column_read, converted, later_read, saved, typed_read

from ooc_elm import DataError
from ooc_elm.data.tables.arrow import from_strings, pa
from ooc_elm.data.tables.numbers import Notation


def test_a_missing_number_is_the_median_and_a_mark(tmp_path):
    _, read = column_read(tmp_path, [1, "NA", 0, 30, ""])
    assert read == {"x": [1, 1, 0, 30, 1], "x: missing": [0, 1, 0, 0, 1]}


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


@settings(max_examples=100)
@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=5), st.sampled_from(".,"))
def test_numbers_read_back_exactly(numbers, mark):
    swap = str.maketrans(",.", ".," if mark == "," else ",.")
    values, faults = Notation(mark, ";").read(
        from_strings([f"{x:,}".translate(swap) for x in numbers])
    )
    assert (values.tolist(), faults) == (numbers, None)


def test_a_column_follows_its_own_decimal_mark_before_the_files(tmp_path):
    block = converted(tmp_path, "a;b;y\n1,5;2.5;1\n1,250;1.250;2\n")[1]
    assert block.X.toarray().tolist() == [[1.5, 2.5], [1.25, 1.25]]
    block = converted(tmp_path, "a;b;y\n1,5;1.250;1\n2;7;2\n")[1]
    assert block.X.toarray().tolist() == [[1.5, 1250], [2, 7]]
    with pytest.raises(DataError, match=r"column 'c': '1,250' .* --decimal"):
        converted(tmp_path, "a;b;c;y\n1,5;2.5;1,250;1\n")


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["5", "1,234"], {}, "'1,234' could have a decimal mark .* --decimal"),
        (["5", "1,234"], {"skip_bad_lines": True}, "'1,234' .* --decimal"),
        (["5", "1.234"], {"sep": ";"}, "'1.234' .* --decimal"),
        (["0.5", "1,5", "2.5"], {}, "'1,5' does not have the column's decimal mark"),
        (["5", "#DIV/0!", "6"], {}, "'#DIV/0!' is not a number"),
        (["5", "$6", "7"], {}, "'[$]6' is not a plain number"),
        (["$5", "€6", "$7"], {}, "'€6' is not a number in [$]"),
        (["5%", "6", "7%"], {}, "'6' is not a number in %"),
        (["5 kg", "6 g", "7 kg"], {}, "'6 g' is not a number in kg"),
    ],
)
def test_an_ambiguous_or_wrong_cell_is_named(cells, options, message, tmp_path):
    with pytest.raises(DataError, match=f"line 3, column 'x': .*{message}"):
        column_read(tmp_path, cells, **options)


@pytest.mark.parametrize(
    ("cells", "unit", "expected"),
    [
        (["$1,234.50", "-$2", "($3.25)", "$-4", "0"], "$", [1234.5, -2, -3.25, -4, 0]),
        (["1.234,50 €", "-2 €", "3,25-"], "€", [1234.5, -2, -3.25]),
        (["R$ 5", "R$ 6"], "R$", [5, 6]),
        (["7%", "12.5 %", "0", "-50%"], "%", [0.07, 0.125, 0, -0.5]),
        (["12.5 kg", "3kg", "1e3 kg"], "kg", [12.5, 3, 1000]),
        (["20 m²", "31 m²"], "m2", [20, 31]),
        (["5", "(6)"], "", [5, -6]),
    ],
)
def test_numbers_that_share_a_sign_or_unit_are_amounts(cells, unit, expected, tmp_path):
    column, read = column_read(tmp_path, cells)
    assert (column.unit, read) == (unit, {"x": expected})


def test_a_target_may_carry_a_currency(tmp_path):
    assert converted(tmp_path, 'x,y\n1,"$1,200.50"\n2,$3\n')[1].y.tolist() == [1200.5, 3]


@pytest.mark.parametrize(
    "cells",
    [
        ["0", "1", "2", "3+"] * 30,
        [*range(300)] * 20 + [f"V{n}" for n in range(10)] * 2,
        ["4G", "5G"],
        [f"s{n}" for n in range(30)] * 9,
        ["1 year", "2 years", "3 years", "4 years", "10+ years"] * 9,
    ],
)
def test_codes_are_categories(cells, tmp_path):
    assert column_read(tmp_path, cells)[0].kind == "category"


def test_a_word_that_amounts_repeat_gets_a_feature_and_a_lone_one_its_line(tmp_path):
    cells = [n / 4 for n in range(5000)] + ["<0.1"] * 9
    column, read = column_read(tmp_path, cells)
    assert list(read) == ["x", "x = <0.1"]
    assert (read["x"][:3], sum(read["x = <0.1"]), read["x"][-1]) == ([0, 0.25, 0.5], 9, column.fill)
    with pytest.raises(DataError, match=r"line 5,011, column 'x': '1O\.5' is not a number"):
        column_read(tmp_path, [*cells, "1O.5"])


def test_an_infinite_ratio_is_the_most_extreme_number_and_a_mark(tmp_path):
    _, read = column_read(tmp_path, ["1,000.5", "inf", 3, "-Infinity", ""])
    assert read == {
        "x": [1000.5, 1000.5, 3, 3, 1000.5],
        "x: infinite": [0, 1, 0, 1, 0],
        "x: missing": [0, 0, 0, 0, 1],
    }
    assert later_read(tmp_path, [1, 2], ["inf"]) == {"x": [2]}


def test_whole_numbers_stay_apart_in_float32(tmp_path):
    ids = [10**9 + step for step in (0, 1, 2, 30_000_000, 30_000_001)]
    column, read = column_read(tmp_path, ids, dtype="float32")
    assert [value + column.offset for value in read["x"]] == ids
    for ids in ([10**9, 10**9 + 1, 5, 6, 7], [2**62, 2**62 + 1]):
        for column, _ in (column_read(tmp_path, ids * 5), typed_read(tmp_path, pa.array(ids * 5))):
            assert set(column.values) == set(map(str, ids))
    assert column_read(tmp_path, [10**6, 10**8, 10**9] * 5)[0].kind == "number"


def test_a_flag_may_be_spelled_out_later(tmp_path):
    assert later_read(tmp_path, [0, 1], ["True", "false"]) == {"x": [1, 0]}
    with pytest.raises(DataError, match="'True' is not a number"):
        later_read(tmp_path, [0, 7], ["True"])


def test_the_decimal_mark_is_remembered_for_files_that_do_not_show_theirs(tmp_path):
    column_read(tmp_path, ["12.000", "7"], sep="\t", decimal=",")
    like = (tmp_path / "table.h5").rename(tmp_path / "like.h5")
    assert column_read(tmp_path, ["1.500"], sep="\t", like=like)[1] == {"x": [1500]}
    assert column_read(tmp_path, ["1.500", "2.5"], sep="\t", like=like)[1] == {"x": [1.5, 2.5]}
    with pytest.raises(DataError, match="--decimal"):
        column_read(tmp_path, ["1.500"], like=like)


def test_any_file_can_show_the_decimal_mark(tmp_path):
    unsure, sure = (
        saved(tmp_path, "x\ty\n1.500\t1\n", "a.tsv"),
        saved(tmp_path, "x\ty\n2,5\t1\n", "b.tsv"),
    )
    for files in ([unsure, sure], [sure, unsure]):
        assert sorted(converted(tmp_path, files)[1].values) == [2.5, 1500]
