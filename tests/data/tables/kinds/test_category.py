"""Which values get features, however many there are."""

import unicodedata
from collections import Counter
from datetime import datetime

import numpy as np
import pytest
from table_helpers import (
    as_csv,
    column_read,
    converted,
    later_read,
    saved,
    typed_read,
)

import ooc_elm
from ooc_elm import BudgetError
from ooc_elm.data.tables import survey, table
from ooc_elm.data.tables.arrow import from_strings, pa
from ooc_elm.data.tables.kinds import category
from ooc_elm.data.vocabulary import Vocabulary


def test_rare_unseen_and_missing_categories_have_their_places(tmp_path):
    column, read = column_read(tmp_path, ["a", "B"] * 300 + ["b", " a ", "rare", "NA"])
    assert column.values == ("a", "B")
    assert np.array(list(read.values()))[[1, 0, 2, 3], -4:].tolist() == np.eye(4).tolist()
    like = (tmp_path / "table.h5").rename(tmp_path / "like.h5")
    assert column_read(tmp_path, ["new"], like=like)[1]["x: other"] == [1]


def test_an_unseen_category_without_a_place_sets_no_feature_and_is_reported(tmp_path, caplog):
    like = ooc_elm.convert(saved(tmp_path, "x,y\na,1\nb,2\n", "like.csv"), target="y")
    assert column_read(tmp_path, ["c", "a"], like=like)[1] == {"x = a": [0, 1], "x = b": [0, 0]}
    assert "column 'x': 1 of 2 rows have a value that training did not" in caplog.text


def test_codes_match_however_they_are_typed(tmp_path):
    column, _ = column_read(tmp_path, ["00123", "7"], categorical="x")
    assert column.values == ("00123", "7")
    like = (tmp_path / "table.h5").rename(tmp_path / "like.h5")
    assert column_read(tmp_path, ["7.0", "123"], like=like)[1]["x = 00123"] == [0, 1]


def test_the_vocabulary_is_the_commonest_values_for_any_order_batches_and_room(
    tmp_path, monkeypatch
):
    cells = [f"v{n}" for n in np.random.default_rng(0).zipf(1.3, 20_000)]
    ranked = sorted(Counter(cells).items(), key=lambda pair: (-pair[1], pair[0]))
    monkeypatch.setattr(category, "MAX_CATEGORIES", 50)
    expected = tuple(cell for cell, _ in ranked[:50])
    assert column_read(tmp_path, cells)[0].values == expected
    monkeypatch.setattr(table, "_MAX_BATCH_BYTES", 7001)
    monkeypatch.setattr(category, "_MAX_COUNTING_BYTES", 20_000)
    assert column_read(tmp_path, sorted(cells))[0].values == expected


def test_each_of_many_ids_has_its_own_feature(tmp_path):
    cells = [f"id{n}" for n in np.random.default_rng(0).permutation(np.arange(150_000) // 3)]
    schema, block = converted(tmp_path, as_csv([[cell, 1] for cell in cells], "xy"))
    assert np.array(list(schema.columns[0].values))[block.indices - 1].tolist() == cells


def test_categories_that_outgrow_the_budget_are_refused(tmp_path, monkeypatch):
    learned = survey.learned
    monkeypatch.setattr(survey, "learned", lambda rows, parser, _: learned(rows, parser, 1 << 19))
    with pytest.raises(BudgetError, match=r"Column 'x': keeping its categories .* Raise --mem"):
        column_read(tmp_path, [f"id{n // 2}" for n in range(30_000)])


def test_weights_count_towards_being_common(tmp_path):
    rows = [["often", 0.01, 1]] * 600 + [["heavy", 40, 1], ["light", 1, 1]] + [["void", 0, 1]] * 9
    schema = converted(tmp_path, as_csv(rows, "xwy"), weight="w")[0]
    assert schema.columns[0].values == ("often", "heavy")


def test_none_is_a_category_beside_another_way_to_be_missing(tmp_path):
    assert column_read(tmp_path, ["a", "None"])[1] == {"x = a": [1, 0], "x: missing": [0, 1]}
    for blank in ("", "?"):
        read = later_read(tmp_path, ["a", "None", blank], ["None", "", "N/A"])
        assert (read["x = None"], read["x: missing"]) == ([1, 0, 0], [0, 1, 1])


def test_a_day_is_one_category_in_every_unit(tmp_path):
    moments = [datetime(2024, 3, 1), datetime(2024, 3, 1, 9, 30)]
    for unit in ("s", "ns"):
        column, _ = typed_read(tmp_path, pa.array(moments, pa.timestamp(unit)), categorical="x")
        assert column.values == ("2024-03-01", "2024-03-01 09:30:00")


def test_accents_match_in_whichever_form_a_schema_stored_them():
    stored = Vocabulary.of(["a", unicodedata.normalize("NFD", "é")])
    assert category.places_in(stored, from_strings(["é", "e"])).tolist() == [1, category.UNSEEN]
