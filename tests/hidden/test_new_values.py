"""A row that is new in one column keeps the effects of its other columns, in every member."""

import numpy as np
import pytest

import ooc_elm

pd = pytest.importorskip("pandas")

MEMBERS = {
    "rkelm": {"method": "rkelm", "hidden": 300, "C": 1e4},
    "fsvd": {"method": "fsvd", "hidden": 300, "C": 1e4},
    "elm": {"method": "elm", "hidden": 300, "C": 1e4},
    "network": {"method": "network"},
    "cells": {
        "nodes": False,
        "network": False,
        "cells": 2,
        "cell_nodes": 150,
        "map": "scale",
        "map_steps": 20,
    },
    "linear": {"nodes": False, "network": False, "cells": 0, "direct": True},
}
NOVELTIES = {
    "date": {"day": pd.Timestamp("2027-03-05")},
    "constant": {"version": 9.5},
    "constant zero": {"is_remote": 40.0},
    "dropped to zero": {"version": 0.0},
    "category": {"team": "zeta"},
    "missing category": {"team": None},
}


def rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    days, team = rng.integers(200, size=n_rows), rng.choice(5, n_rows, p=[0.4, *[0.15] * 4])
    load = rng.uniform(-1, 1, n_rows)
    table = {
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, unit="D"),
        "version": 2.5,
        "is_remote": 0.0,
        "team": np.array(["ant", "bee", "cat", "dog", "eel"])[team],
        "load": load,
    }
    effects = np.array([-2, -1, -0.5, 1, 2])[team] + days / 200
    return pd.DataFrame(table), 5 * load + effects + 0.1 * rng.normal(size=n_rows)


@pytest.fixture(scope="module", params=MEMBERS)
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("new") / "model.h5"
    ooc_elm.train(*rows(1500, 0), jobs=1, output=path, **MEMBERS[request.param])
    return ooc_elm.load_model(path)


@pytest.mark.parametrize("novelty", NOVELTIES)
def test_the_other_columns_still_count_and_the_level_holds(model, novelty):
    X, y = rows(300, 1)
    errors = model.predict(X.assign(**NOVELTIES[novelty])) - y
    assert abs(np.polyfit(X["load"], errors, 1)[0]) < 0.5
    assert abs(errors.mean()) < 0.8


def test_a_new_column_of_a_matrix_changes_nothing():
    X = np.random.default_rng(2).normal(size=(300, 3)) * [1, 1, 0]
    model = ooc_elm.train(X, np.sin(X[:, 0]), method="rkelm", hidden=50, C=1e3)
    np.testing.assert_allclose(model.predict(X + np.array([0, 0, 7])), model.predict(X))


def test_a_word_among_amounts_keeps_its_own_effect():
    amounts = np.random.default_rng(3).uniform(-1, 1, 900).round(4)
    is_withheld = np.arange(900) % 9 == 0
    X = pd.DataFrame({"dose": np.where(is_withheld, "withheld", amounts.astype(str))})
    y = np.where(is_withheld, 4, amounts)
    model = ooc_elm.train(X, y, method="rkelm", hidden=60, C=1e3)
    assert model.evaluate(X, y)["rmse"] < 0.1
