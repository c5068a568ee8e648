"""A date beyond training keeps its weekday's effect, and its trend does not run away."""

import numpy as np
import pandas as pd
import pytest

import ooc_elm

DAYS = np.repeat(np.arange(680), 12)
SHOPS = np.resize(np.arange(12), len(DAYS))
TABLE = pd.DataFrame(
    {
        "day": pd.Timestamp("2020-01-06") + pd.to_timedelta(DAYS, "D"),
        "shop": [f"shop {number}" for number in SHOPS],
        "sales": 100 + DAYS / 10 + 3 * SHOPS + 20 * (DAYS % 7 == 5),
    }
)
TABLE["sales"] += np.random.default_rng(0).normal(0, 2, len(DAYS))


@pytest.mark.parametrize(
    "member",
    [
        {"method": "network", "width": 32, "depth": 1},
        {"method": "rkelm", "hidden": 400},
        {"cells": 2, "cell_nodes": 200, "nodes": False, "network": False, "direct": False},
    ],
    ids=["network", "nodes", "cells"],
)
def test_half_a_year_ahead_stays_near_the_last_level(member):
    past, future = TABLE[DAYS < 500], TABLE[DAYS >= 500]
    model = ooc_elm.train(past, target="sales", jobs=1, **member)
    assert model.info()["held_out"]["scheme"] == "last"
    assert 0.93 * past["sales"][-84:].mean() < model.predict(future).mean() < future["sales"].mean()

    def saturdays_lead(rows):
        predicted, is_saturday = model.predict(rows), rows["day"].dt.weekday == 5
        return predicted[is_saturday].mean() - predicted[~is_saturday].mean()

    assert saturdays_lead(future) == pytest.approx(saturdays_lead(past), rel=0.25)
    assert saturdays_lead(past) > 10
