"""A dict, a few dicts and a small frame are predicted as the same rows of a large table are."""

from datetime import date, datetime, timedelta, timezone

import numpy as np
import pytest
from table_helpers import NAMES, as_columns, orders, pa

import ooc_elm
from ooc_elm.errors import BudgetError, DataError
from ooc_elm.model import model as model_module

QUICK = {"method": "rkelm", "hidden": 40}


@pytest.fixture(scope="module")
def model():
    return ooc_elm.train(pa.table(as_columns(orders(300))), target="late", **QUICK)


@pytest.fixture
def no_jobs(monkeypatch):
    return lambda: monkeypatch.delattr(model_module, "open_job")


def dicts(n_rows):
    return [dict(zip(NAMES, row, strict=True)) for row in orders(n_rows, seed=1)]


def test_plain_rows_need_no_job(model, no_jobs):
    pd, rows = pytest.importorskip("pandas"), dicts(60)
    table = pa.Table.from_pylist(rows)
    expected = model.predict_proba(table)
    assert model.predict_proba(rows) == pytest.approx(expected, abs=1e-9)
    no_jobs()
    for at, row in enumerate(rows):
        assert model.predict_proba(row) == pytest.approx(expected[at : at + 1], abs=1e-6)
    for few in (rows[:20], table[:20], pd.DataFrame(rows[:20])):
        assert model.predict_proba(few, mem="1G", jobs=1) == pytest.approx(expected[:20], abs=1e-6)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("price", ["12.5", " 1,200.5", 7, np.float32(3.3), np.nan, "NA", "", np.inf, 0]),
        ("city", ["oslo", " Oslo", "Atlantis", "", "NA", 7, np.nan, np.str_("Oslo")]),
        ("is_gift", ["TRUE", "no", 1, 0.0, None, np.True_]),
        ("note", [None, "", "NA", "Ring TWICE, ring", 5]),
        ("placed_at", ["2024-02-29", "2031-03-04T05:06", "4 March 2024", date(1969, 5, 6), None]),
        ("placed_at", [datetime(2024, 5, 6, 7, tzinfo=timezone(timedelta(hours=9)))]),
    ],
)
def test_each_way_to_write_a_cell(model, name, cells):
    for cell in cells:
        row = dicts(1)[0] | {name: cell}
        many = model.decision_function([row] * 40)
        assert model.decision_function(row) == pytest.approx(many[:1], abs=1e-6), cell


def test_faults_get_the_usual_messages(model):
    row = dicts(1)[0]
    with pytest.raises(DataError, match="column 'price': 'cheap' is not a number"):
        model.predict(row | {"price": "cheap"})
    with pytest.raises(DataError, match="column 'placed_at': '2024-02-30' is not a date"):
        model.predict(row | {"placed_at": "2024-02-30"})
    with pytest.raises(DataError, match="lacks the column 'city'"):
        model.predict({name: cell for name, cell in row.items() if name != "city"})
    with pytest.raises(BudgetError):
        model.predict(row, mem="1M")


def test_a_row_brings_its_exposure(no_jobs):
    rng = np.random.default_rng(0)
    table = {"kind": rng.choice(["a", "b"], 200), "years": rng.random(200) + 0.1}
    table = pa.table(table | {"claims": rng.poisson(2 * table["years"])})
    model = ooc_elm.train(table, target="claims", exposure="years", **QUICK)
    expected = model.predict(table)[:3]
    with pytest.raises(DataError, match="years"):
        model.predict({"kind": "a", "years": -1})
    no_jobs()
    assert model.predict(table[:3].to_pylist()) == pytest.approx(expected)


@pytest.mark.parametrize("columns", [["price", "city", "n_items"], ["price"]])
def test_estimators_take_dicts(columns, no_jobs):
    pd, estimators = pytest.importorskip("pandas"), pytest.importorskip("ooc_elm.sklearn")
    frame = pd.DataFrame(dicts(200)).dropna()
    estimator = estimators.ELMClassifier(n_jobs=1, **QUICK).fit(frame[columns], frame["late"])
    expected = estimator.predict_proba(frame[columns])[:3]
    no_jobs()
    rows = frame[:3].to_dict("records")
    assert estimator.predict_proba(rows) == pytest.approx(expected, abs=1e-6)
    assert estimator.predict_proba(frame[columns][:3]) == pytest.approx(expected, abs=1e-6)


def test_a_matrix_without_names_refuses_dicts():
    model = ooc_elm.train(np.eye(8), np.arange(8.0), **QUICK)
    with pytest.raises(DataError, match="no names"):
        model.predict({"a": 1})
