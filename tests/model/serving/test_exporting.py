"""ONNX Runtime answers as the model does, for each kind of column, member and loss."""

import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from table_helpers import NAMES, as_columns, orders, pa, saved

import ooc_elm
from ooc_elm.data.tables.dates import calendar_parts
from ooc_elm.data.tables.kinds.date import _parts_by_arithmetic
from ooc_elm.errors import BudgetError, ModelError
from ooc_elm.members.linear.member import LinearMember
from ooc_elm.model.serving import exporting

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

FORMATS = Path(__file__).parents[2] / "formats"
NETWORK = {"method": "network", "passes": 2, "width": 32}
NODES = {"method": "rkelm", "hidden": 60}
ALONE = {"network": False, "nodes": False}
CELLS = ALONE | {"cells": 5, "cell_nodes": 30, "map_steps": 20, "direct": False}
LINEAR = ALONE | {"direct": True, "cells": 0}


def sales(n_rows, later=False):
    """Every kind of column that can be exported. Later rows have values that are new."""
    rng = np.random.default_rng(later)

    def gappy(cells):
        return [None if rng.random() < 0.1 else cell for cell in np.asarray(cells).tolist()]

    hours = rng.integers(-9000 * later, 20_000 * (1 + later), n_rows)
    shop, price = rng.integers(1, 150 + 50 * later, n_rows), rng.lognormal(0, 1 + later, n_rows)
    city = rng.choice(["Oslo", "Zürich", "Rome", *["Atlantis"] * later], n_rows)
    level = np.sin(shop) + np.log(price) + (city == "Oslo") + np.cos(hours / 1400)
    return pa.table(
        {
            "day": gappy([datetime(2021, 1, 1) + timedelta(hours=int(h)) for h in hours]),
            "shop": shop,
            "till": gappy(rng.integers(1, 5 + later, n_rows)),
            "price": gappy(np.where(rng.random(n_rows) < 0.02, np.inf, price)),
            "serial": 5e9 + rng.normal(size=n_rows),
            "city": gappy(city),
            "sale": gappy(rng.random(n_rows) < 0.3),
            "size": gappy([f"{x:.2f}" if x < 0.9 else "large" for x in rng.random(n_rows)]),
            "place": [None if x[0] > 1.5 else x.tolist() for x in rng.normal(size=(n_rows, 2))],
            "years": rng.random(n_rows) + 0.1,
            "amount": np.exp(level / 2),
            "count": rng.poisson(np.exp(level / 3)),
            "grade": np.array(["low", "mid", "high"])[np.digitize(level, [0, 1])],
        }
    )


def trained(target, **options):
    named = [options.get("exposure"), *np.atleast_1d(target)]
    unused = [name for name in ("years", "amount", "count", "grade") if name not in named]
    how = {"drop": unused, "categorical": ["till"], "holdout": "random", "jobs": 1}
    return ooc_elm.train(sales(1200), target=target, **how | options)


def feed_of(table, session):
    feed = {}
    for given in session.get_inputs():
        cells = table[given.name].to_pylist()
        if given.name == "day":
            cells = [cell and (cell - datetime(1970, 1, 1)).total_seconds() for cell in cells]
        elif given.name == "place":
            cells = [cell or [None, None] for cell in cells]
        is_text = given.type == "tensor(string)"
        feed[given.name] = np.array(
            [c or "" for c in cells] if is_text else cells, (is_text and object) or float
        )
    return feed


def exported(model, folder):
    model.to_onnx(folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return onnxruntime.InferenceSession(folder / "model.onnx")


def assert_agrees(model, rows, session, feed):
    found = dict(zip([o.name for o in session.get_outputs()], session.run(None, feed), strict=True))
    expected = model.predict(rows)
    if model.task == "regression":
        assert list(found) == ["prediction"]
        assert found["prediction"] == pytest.approx(expected, abs=1e-3 * expected.std())
        return
    assert found["probabilities"] == pytest.approx(model.predict_proba(rows), abs=5e-4)
    if model.task == "multilabel":
        assert [model.classes[row].tolist() for row in found["prediction"]] == expected
    else:
        assert found["prediction"].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("amount", NETWORK),
        ("grade", NETWORK),
        ("count", NETWORK | {"loss": "poisson", "exposure": "years"}),
        ("amount", NETWORK | {"quantile": [0.1, 0.5, 0.9]}),
        (["amount", "count"], NETWORK),
        (["amount", "count"], NODES),
        ("amount", NODES | {"scale": "standard"}),
        ("grade", NODES | {"scale": "unit", "kernel": "laplace"}),
        ("amount", {"method": "elm", "hidden": 40, "scale": "minmax"}),
        ("amount", CELLS),
        ("grade", CELLS | {"cell_kernel": "rbf"}),
        ("grade", LINEAR | {"direct_loss": "hinge"}),
        ("grade", {"passes": 1, "nodes": True, "hidden": 40, "direct": True, "network": True}),
    ],
    ids=str,
)
def test_a_table_with_missing_and_new_values(target, options, tmp_path):
    model = trained(target, **options)
    session, table = exported(model, tmp_path), pa.concat_tables([sales(70), sales(130, True)])
    assert_agrees(model, table, session, feed_of(table, session))


def test_inputs_are_the_columns_and_batches_have_any_length(tmp_path):
    model = trained("grade", **NODES)
    session = exported(model, tmp_path)
    types = {given.name: given.type for given in session.get_inputs()}
    assert list(types) == [column.name for column in model.schema.columns]
    assert [name for name in types if types[name] != "tensor(double)"] == ["city", "size"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["outputs"]) == list(model.classes)
    feed = feed_of(sales(65), session)
    _, whole = session.run(None, feed)
    for n_rows in (0, 1, 64):
        _, part = session.run(None, {name: cells[:n_rows] for name, cells in feed.items()})
        assert part == pytest.approx(whole[:n_rows], abs=1e-5)


def test_categories_that_an_update_brought(tmp_path):
    model = trained("amount", **NODES).update(sales(300, later=True))
    assert model.schema.added
    session, table = exported(model, tmp_path), sales(100, later=True)
    assert_agrees(model, table, session, feed_of(table, session))


@pytest.mark.parametrize(
    "options",
    [
        *({"method": "elm", "activation": name} for name in ("sigmoid", "relu", "sin", "gaussian")),
        *({"method": "kelm", "kernel": name} for name in ("polynomial", "cosine", "linear")),
        {"method": "fsvd", "activation": "tanh", "precision": "float32"},
        {"method": "svd", "plain": True},
    ],
    ids=str,
)
def test_a_matrix(options, tmp_path):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(300, 9)) * (rng.random((300, 9)) < np.linspace(0.1, 1, 9))).astype("f4")
    hidden = {} if options["method"] == "kelm" else {"hidden": 8}
    model = ooc_elm.train(X[:200], np.sin(X[:200].sum(axis=1)), **options, **hidden)
    assert_agrees(model, X, exported(model, tmp_path), {"features": X})


@pytest.mark.parametrize(
    "options",
    [
        NODES | {"scale": "tfidf"},
        {"method": "fsvd", "hidden": 50},
        NETWORK,
        LINEAR | {"direct_loss": "logistic"},
    ],
    ids=str,
)
def test_wide_rows_with_sets_of_labels(options, tmp_path):
    rng = np.random.default_rng(0)
    indices = np.sort([rng.choice(4000, 30, replace=False) ** 2 // 1000 for _ in range(400)])
    values = (rng.integers(1, 4, indices.shape) * (np.diff(indices, prepend=-1) > 0)).astype("f4")
    X = sparse.csr_array((values.ravel(), indices.ravel(), 30 * np.arange(401)), copy=True)
    X.sum_duplicates()
    labels = [[n for n in range(3) if n in row] for row in indices]
    model = ooc_elm.train(X[:300], labels[:300], task="multilabel", **options)
    assert_agrees(model, X, exported(model, tmp_path), {"indices": indices, "values": values})


def test_amounts_that_were_written_with_units_come_as_numbers(tmp_path):
    rows = [f"{n % 9},5%;{n % 7},25 €;{n % 9 + n % 7}" for n in range(99)]
    path = saved(tmp_path, "\n".join(["rate;fee;y", *rows]))
    model, steps = ooc_elm.train(path, target="y", **NODES), np.arange(99)
    feed = {"rate": (steps % 9 + 0.5) / 100, "fee": steps % 7 + 0.25}
    assert_agrees(model, path, exported(model, tmp_path), feed)


@pytest.mark.parametrize("path", sorted(FORMATS.glob("**/model-[!v]*.h5")), ids=lambda p: p.name)
def test_models_of_an_earlier_release(path, tmp_path):
    model = ooc_elm.load_model(path)
    session = exported(model, tmp_path)
    if table := next(path.parent.glob("*.csv"), None):
        rows = pd.read_csv(table, parse_dates=["day"])
        feed = {
            "day": (rows.day - datetime(1970, 1, 1)).dt.total_seconds().to_numpy(),
            "city": rows.city.fillna("").to_numpy(object),
            "price": rows.price.to_numpy(),
        }
        return assert_agrees(model, table, session, feed)
    (given,) = session.get_inputs()
    X = np.random.default_rng(0).normal(size=(50, given.shape[1])).astype("f4")
    assert_agrees(model, X, session, {"features": X})


def test_a_rare_class_with_its_detector(tmp_path):
    rng = np.random.default_rng(0)
    y = np.r_[rng.integers(2, size=12_000), [2] * 15]
    X = (rng.normal(size=(len(y), 4)) + np.array([[0, 1, 0, 0], [0] * 4, [4, 0, 4, 4]])[y]).astype(
        "f4"
    )
    model = ooc_elm.train(X, y, **NETWORK | {"passes": 0.2})
    assert model._state.detector
    assert_agrees(model, X[-99:], exported(model, tmp_path), {"features": X[-99:]})


def test_the_calendar_by_arithmetic():
    seconds = np.random.default_rng(0).uniform(-3e10, 3e10, 50_000).round()
    found = _parts_by_arithmetic(seconds)
    for part, expected in calendar_parts(seconds).items():
        assert np.array_equal(found[part], expected), part


def test_training_rows_are_not_exported_in_silence(tmp_path, caplog):
    trained("amount", **NETWORK).to_onnx(tmp_path / "network.onnx")
    assert "training rows" not in caplog.text
    trained("amount", **NODES).to_onnx(tmp_path / "nodes.onnx")
    assert "holds training rows: its nodes" in caplog.text
    assert "--method network" in caplog.text


def test_refusals_name_their_cause_and_leave_no_file(tmp_path, monkeypatch):
    def assert_refused(model, message, error=ModelError, **run):
        with pytest.raises(error, match=message):
            model.to_onnx(tmp_path / "model.onnx", **run)
        assert not list(tmp_path.iterdir())

    table = pa.table(as_columns(orders()))
    assert_refused(ooc_elm.train(table, target="late", **NODES), "text column 'note'.*--drop")
    renamed = table.rename_columns([name.replace("price", "prediction") for name in NAMES])
    clashing = ooc_elm.train(renamed, target="late", drop=["note"], **NODES)
    assert_refused(clashing, "column 'prediction'.*Rename")
    formula = trained("amount", method="elm", hidden=9, activation="x / (1 + abs(x))", scale="none")
    assert_refused(formula, "typed formula.*--activation tanh")
    model, right = (
        trained("amount", direct_c=1, direct_scale="maxabs", **LINEAR),
        LinearMember.traced,
    )
    assert_refused(model, "Raise --mem", BudgetError, mem="50M")
    monkeypatch.setattr(LinearMember, "traced", lambda *given: 1.02 * right(*given))
    assert_refused(model, "answers differ")
    monkeypatch.setattr(exporting, "_LARGEST_FILE", 1000)
    assert_refused(model, "holds 2 GiB.*--hidden")
