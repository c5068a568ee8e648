"""Contributions against Shapley's formula, which is worked out here from `decision_function`."""

import csv
from datetime import datetime
from itertools import combinations
from math import factorial

import numpy as np
import pytest
from scipy import sparse
from table_helpers import NAMES, as_columns, as_csv, orders, pa, saved

import ooc_elm
from ooc_elm.errors import OptionError

NODES = {"method": "rkelm", "hidden": 80, "precision": "float64"}


def background_of(model, width):
    rows = model._state.background
    return sparse.csr_array((rows.values, rows.indices, rows.indptr), (len(rows), width)).toarray()


def enumerated(model, row):
    width = len(row)
    background, values = background_of(model, width), np.zeros(width)
    subsets = [subset for size in range(width + 1) for subset in combinations(range(width), size)]
    mixed = [np.where(np.isin(range(width), subset), row, background) for subset in subsets]
    scores = model.decision_function(np.vstack(mixed)).reshape(len(subsets), -1).mean(axis=1)
    worth = dict(zip(subsets, scores, strict=True))
    for subset in subsets[1:]:
        share = factorial(len(subset) - 1) * factorial(width - len(subset)) / factorial(width)
        for column in subset:
            values[column] += share * (
                worth[subset] - worth[tuple(c for c in subset if c != column)]
            )
    return np.r_[values, worth[()]]


@pytest.mark.parametrize(("width", "tolerance"), [(1, 1e-9), (5, 1e-9), (9, 0.03)])
def test_contributions_are_shapley_values(width, tolerance):
    X = np.random.default_rng(0).normal(size=(600, width)).round(1)
    y = X[:, 0] + X[:, :3].prod(axis=1) + np.sin(X.sum(axis=1))
    model = ooc_elm.train(X, y, **NODES)
    found = model.explain(X[:4])
    assert found.sum(axis=1) == pytest.approx(model.decision_function(X[:4]))
    expected = np.array([enumerated(model, row) for row in X[:4]])
    assert found == pytest.approx(expected, abs=tolerance * y.std())
    assert model.explain(X[2:3], jobs=1) == pytest.approx(found[2:3])


def test_the_background_has_the_columns_quantiles_and_no_row(tmp_path):
    X = np.random.default_rng(0).lognormal(size=(4000, 3)) * [1, 10, 100]
    ooc_elm.train(X, X[:, 0], output=tmp_path / "model.h5", slim=True, **NODES)
    background = background_of(ooc_elm.load_model(tmp_path / "model.h5"), 3)
    assert np.median(background, axis=0) == pytest.approx(np.median(X, axis=0), rel=0.15)
    assert not (background[:, None] == X).all(axis=2).any()


def test_absent_words_contribute_nothing():
    X = sparse.random_array((300, 3000), density=0.01, rng=0, format="csr")
    model = ooc_elm.train(X, X[:, :1000].sum(axis=1).argsort().argsort() // 100, **NODES)
    found, scores = model.explain(X[:5]), model.decision_function(X[:5])
    assert found.sum(axis=1) == pytest.approx(scores.max(axis=1))
    assert not found[:, :-1][X[:5].toarray() == 0].any()
    assert model.explain(X[:5], output=2).sum(axis=1) == pytest.approx(scores[:, 2])
    with pytest.raises(OptionError, match="Give 0, 1, 2"):
        model.explain(X[:5], output="two")


@pytest.fixture(scope="module")
def blend():
    members = {"network": True, "passes": 60, "nodes": True, "hidden": 60, "direct": True}
    rows = [[*row, number % 3] for number, row in enumerate(orders(900))]
    return ooc_elm.train(pa.table(as_columns(rows, [*NAMES, "lane"])), target="late", **members)


def test_reasons_have_the_largest_contributions_with_their_cells(blend, cli, tmp_path):
    names, rows = [*NAMES, "lane"], [[*row, 1] for row in orders(12, seed=1)]
    data = saved(tmp_path, as_csv(rows, names))
    blend.save(tmp_path / "model.h5")
    cli("predict", "model.h5", data, "--reasons", 9, "--id", "order_id", "-o", "a.csv")
    found, columns = blend.explain(data), [column.name for column in blend.schema.columns]
    assert found.sum(axis=1) == pytest.approx(blend.decision_function(data)[:, 1], abs=1e-5)
    assert {columns[at] for at in abs(found[:, :-1]).mean(axis=0).argsort()[-2:]} == {
        "city",
        "price",
    }
    lines = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8").splitlines()))
    assert [line["prediction"] for line in lines] == blend.predict(data).tolist()
    for line, row, parts in zip(lines, rows, found, strict=True):
        cells = dict(zip(names, row, strict=True)) | {"note": None}
        for rank, at in enumerate(np.argsort(-abs(parts[:-1]), kind="stable"), 1):
            cell, value = cells[columns[at]], line[f"value_{rank}"]
            assert line[f"reason_{rank}"] == columns[at]
            assert float(line[f"contribution_{rank}"]) == pytest.approx(parts[at], abs=1e-6)
            if isinstance(cell, datetime):
                assert datetime.fromisoformat(value) == cell
            else:
                assert value == ("" if cell is None else str(cell))


def test_a_model_of_an_earlier_release_is_explained_against_its_typical_row(blend, monkeypatch):
    monkeypatch.setattr(blend._state, "background", None)
    row = dict(zip(NAMES, orders(1)[0], strict=True)) | {"lane": 2}
    assert blend.explain(row).sum() == pytest.approx(blend.decision_function(row)[0, 1], abs=1e-5)
    typical = {
        c.name: c.values[0] if c.kind == "category" else c.fill for c in blend.schema.columns
    }
    typical["placed_at"] = np.datetime64(int(typical["placed_at"]), "s").item()
    assert abs(blend.explain(typical)[0, :-1]).max() < 1e-6
