"""Columns whose every cell gives many features."""

import numpy as np
import pytest
from table_helpers import as_csv, column_read, converted, typed_read

from ooc_elm import DataError
from ooc_elm.data.tables.arrow import pa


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


def test_joined_tags_and_messages_with_one_opening_are_text(tmp_path):
    tags = [f"a{n % 5}|b{n % 7}|c{n % 3}" for n in range(100)]
    messages = ["Sent from our contact form. " * 12 + f"word{n}" for n in range(100)]
    assert [column_read(tmp_path, cells)[0].kind for cells in (tags, messages)] == ["text"] * 2


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.large_list(pa.int8())])
def test_lists_of_one_length_give_a_feature_for_each_number(kind, tmp_path):
    _, read = typed_read(tmp_path, pa.array([[1, 2], None, [None, 4], []], kind))
    expected = {"x: amount 0": [1, 0, 0, 0], "x: amount 1": [2, 0, 4, 0]}
    assert read == expected | {"x: missing": [0, 1, 0, 1]}


def test_a_list_of_another_length_is_named_unless_many_are(tmp_path):
    with pytest.raises(DataError, match=r"row 201, column 'x': '\[1.0\]' is not a list of 2"):
        typed_read(tmp_path, pa.array([[1.0, 2.0]] * 200 + [[1.0]]))
    with pytest.raises(DataError, match="lists of many lengths"):
        typed_read(tmp_path, pa.array([[1.0, 2.0], [1.0]]))
