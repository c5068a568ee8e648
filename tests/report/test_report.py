"""The report has the right figures for each kind of model, and shows users' text as text."""

import re
import sys
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import pytest

import ooc_elm
from ooc_elm.report import evidence, plots
from ooc_elm.report.writing import write_report

QUICK = {"method": "rkelm", "hidden": 20, "C": 100, "jobs": 1}
X = np.random.default_rng(0).uniform(-1, 1, (300, 3))


def figures(path):
    """The text in each figure, by its caption's first words."""
    found = re.findall(r'<img alt="([^".:,]*)[^"]*" src="[^,]*,([^"]*)"', path.read_text("utf-8"))
    return {name: list(ElementTree.fromstring(b64decode(svg)).itertext()) for name, svg in found}


@pytest.mark.slow
def test_the_command_shows_odd_labels_and_paths_as_they_are(cli, tmp_path):
    names = np.array([r"$\oops{$", "<script>", "猫\x01"])
    y = names[X.argmax(axis=1)]
    ooc_elm.write_dataset([(X, y)], tmp_path / "a&b.h5").close()
    ooc_elm.train(
        X,
        y,
        method="rkelm",
        max_hidden=40,
        scale="none",
        gamma=1,
        jobs=1,
        kernel="where(d2<9,exp(-gamma*d2),0)",
        output=tmp_path / "m&m.h5",
    )
    cli("report", "m&m.h5", "a&b.h5", "--mem", "300M")
    page, drawn = (tmp_path / "report.html").read_text("utf-8"), figures(tmp_path / "report.html")
    assert {r"$\oops{$", "<script>", "猫?"} <= set(drawn["Confusion matrix"])
    assert {"Score against C", "Score against nodes", "Time", "Peak memory as planned"} <= {*drawn}
    assert all(text in page for text in ("m&amp;m.h5", "a&amp;b.h5", "d2&lt;9"))
    assert not re.search("<script|http|m&m|a&b|d2<9", re.sub('base64,[^"]*', "", page))


def test_residuals_come_from_a_bounded_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(evidence, "SAMPLE_ROWS", 50)
    drawn, residuals = [], plots.residuals
    monkeypatch.setattr(plots, "residuals", lambda *pair: drawn.append(pair) or residuals(*pair))
    y = X.sum(axis=1)
    write_report(ooc_elm.train(X, y, **QUICK), tmp_path / "r.html", X, y)
    assert "Residuals of 50 random rows" in figures(tmp_path / "r.html")
    assert np.corrcoef(*drawn[0])[0, 1] > 0.9


def test_label_sets_with_a_label_that_the_model_lacks(tmp_path):
    write_report(ooc_elm.train(X, X[:, :2] > 0, **QUICK), tmp_path / "r.html", X, X > 0)
    assert "Calibration of each label" in figures(tmp_path / "r.html")
    assert "micro_f1" in (tmp_path / "r.html").read_text("utf-8")


def test_a_merged_model_needs_no_curve(tmp_path):
    y = X.argmax(axis=1)
    first = ooc_elm.train(X[:100], y[:100], **QUICK)
    parts = [ooc_elm.train(X[i : i + 100], y[i : i + 100], like=first) for i in (100, 200)]
    write_report(ooc_elm.merge(parts), tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "no curve" in page and "Give DATA" in page


def test_refusals_leave_the_files_alone(tmp_path, monkeypatch):
    model, page = tmp_path / "model.h5", tmp_path / "r.html"
    ooc_elm.train(X, X[:, 0], output=model, **QUICK)
    page.write_text("old")
    with pytest.raises(ooc_elm.OocElmError, match="also an input"):
        write_report(model, model)
    with pytest.raises(ooc_elm.DataError, match="no labels"):
        write_report(model, page, X)
    with pytest.raises(ooc_elm.BudgetError):
        write_report(model, page, mem="30M")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ooc_elm.OocElmError, match="pip install matplotlib"):
        write_report(model, page)
    assert page.read_text() == "old"


@pytest.mark.slow
def test_a_rare_event_shows_what_would_change_a_decision(tmp_path):
    rows = np.random.default_rng(1).normal(size=(3000, 3))
    y = np.where(rows[:, 1] > 2, "<fraud>", "ok")
    model = ooc_elm.train(rows, y, method="rkelm", max_hidden=30, jobs=1)
    write_report(model, tmp_path / "r.html", rows, y)
    page, drawn = (tmp_path / "r.html").read_text("utf-8"), figures(tmp_path / "r.html")
    assert {"ROC curve", "Precision against recall", "Calibration of the rare class"} <= {*drawn}
    assert "log_loss worsens by" in drawn["Importance"]
    assert f"<td>{np.mean(y == 'ok'):.4g}</td>" in page.partition("best constant")[2]
    assert f"<td>&lt;fraud&gt;</td><td>{100 * np.mean(y != 'ok'):.3g}%" in page
    assert "<fraud>" not in page and "nodes 100%" in page
    (winner,) = re.findall(r'<tr class="marked">(.*?)</tr>', page)
    assert f"<td>{model.info()['settings']['gamma']:.4g}</td>" in winner


def test_each_members_trials_have_their_own_table_and_winner(tmp_path):
    options = {"method": "rkelm", "max_hidden": 30, "direct": True, "jobs": 1}
    model = ooc_elm.train(X, X[:, 0] > 0, **options)
    write_report(model, tmp_path / "r.html")
    tried = (tmp_path / "r.html").read_text("utf-8").partition("Settings tried")[2]
    (winner,) = re.findall(
        r'"marked">(.*?)</tr>', tried.partition("linear member")[2].split("<p>")[0]
    )
    assert f"<td>{model.info()['settings']['direct_loss']}</td>" in winner
    assert tried.count('"marked"') == 2
    assert "the nodes member alone" in (tmp_path / "r.html").read_text("utf-8")


def test_warnings_are_on_the_page(tmp_path):
    write_report(ooc_elm.train(X, np.arange(300) % 2, **QUICK), tmp_path / "r.html")
    assert "no better than a constant" in (tmp_path / "r.html").read_text("utf-8")


def test_effects_follow_each_column_and_lift_the_predictions(tmp_path, monkeypatch):
    pa, rng = pytest.importorskip("pyarrow"), np.random.default_rng(0)
    age, years, shop = rng.random(3000), rng.random(3000) + 0.1, rng.choice(["a", "<b>"], 3000)
    gappy = pa.array(age, mask=rng.random(3000) < 0.1)
    claims = years * (4 * age + 2 * (shop == "a"))
    table = pa.table({"age": gappy, "shop": shop, "years": years, "claims": claims})
    model = ooc_elm.train(table, target="claims", exposure="years", method="rkelm", hidden=40)
    curves, effect, lift = {}, plots.effect, plots.lift
    for name, draw in (("effect", effect), ("lift", lift)):
        monkeypatch.setattr(
            plots, name, lambda c, *rest, draw=draw: draw(curves.setdefault(c.name, c), *rest)
        )
    write_report(model, tmp_path / "r.html", table)
    drawn = figures(tmp_path / "r.html")
    assert {"<b>", "a"} <= set(drawn["Effect of shop"]) and "(missing)" in drawn["Effect of age"]
    by_shop = dict(zip(curves["shop"].labels, curves["shop"].effects, strict=True))
    assert by_shop == pytest.approx({"a": 4, "<b>": 2}, abs=0.2)
    rising = np.r_[1 + 4 * (np.arange(12) + 0.5) / 12, 3]
    assert curves["age"].effects == pytest.approx(rising, abs=0.25)
    assert curves["age"].actual == pytest.approx(rising, abs=0.25)
    level = curves["shop"].shares @ curves["shop"].predicted
    assert curves["shop"].shares @ curves["shop"].effects == pytest.approx(level, rel=0.02)
    assert "Lift" in drawn and (np.diff(curves[""].actual) > 0).all()
    assert curves[""].shares == pytest.approx(0.1, abs=0.02)
