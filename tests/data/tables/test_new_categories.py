"""`update` gives features to the categories that it brings, and learns their effects."""

import numpy as np
import pytest
from table_helpers import pa

import ooc_elm
from ooc_elm.errors import ModelError

EFFECTS = {"ash": 0, "birch": 1, "cedar": 3, "elm": -2, "fir": 5, "day": 0, "night": 2, "dawn": -4}
NODES = {"method": "rkelm", "hidden": 60, "direct": False, "C": 100.0}


def sales(shops, shifts=("day", "night"), n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    shop, shift, x = rng.choice(shops, n_rows), rng.choice(shifts, n_rows), rng.random(n_rows)
    y = x + [EFFECTS[a] + EFFECTS[b] for a, b in zip(shop, shift, strict=True)]
    return pa.table({"shop": shop, "shift": shift, "x": x, "y": y})


FIRST = sales(["ash", "birch"])
SECOND = sales(["ash", "cedar", "elm"], ["day", "dawn"], seed=1)
THIRD = sales(["birch", "elm", "fir"], ["night", "dawn"], seed=2)


def test_new_categories_get_their_effects_and_old_ones_keep_theirs(tmp_path):
    model = ooc_elm.train(FIRST, target="y", **NODES).update(SECOND).update(THIRD)
    assert [column.name for column in model.schema.added] == ["shop", "shift", "shop"]
    model.save(tmp_path / "model.h5")
    test = sales(["ash", "birch", "cedar", "elm", "fir"], ["day", "night", "dawn"], seed=3)
    assert ooc_elm.load_model(tmp_path / "model.h5").evaluate(test)["rmse"] < 0.15
    grown = ooc_elm.grow(model, pa.concat_tables([FIRST, SECOND, THIRD]), hidden=90)
    assert grown.evaluate(test)["rmse"] < 0.15


def test_an_update_is_forgotten_whole_or_with_a_refit():
    model = ooc_elm.train(FIRST, target="y", **NODES)
    before = model.predict(FIRST)
    with pytest.raises(ModelError, match=r"categories that an update added.*--refit"):
        model.update(SECOND).forget(SECOND.slice(0, 50))
    np.testing.assert_allclose(model.forget(SECOND).predict(FIRST), before, atol=1e-3)


def test_a_refit_takes_rows_whose_value_was_rare_when_they_were_learned():
    first = pa.concat_tables([FIRST, sales(["cedar"], n_rows=1)])
    model = ooc_elm.train(first, target="y", **NODES)
    model.update(SECOND, refit=pa.concat_tables([first, SECOND]))
    assert model.evaluate(SECOND)["rmse"] < 0.3


def test_a_stream_learns_categories_that_its_first_chunk_lacks():
    online = ooc_elm.OnlineELM("rkelm", 60, C=100.0)
    for table in (FIRST.slice(0, 30), SECOND.slice(0, 60), FIRST.slice(30), THIRD):
        online.partial_fit(table.drop(["y"]), table["y"].to_numpy())
    assert np.std(online.predict(THIRD.drop(["y"])) - THIRD["y"].to_numpy()) < 0.5
