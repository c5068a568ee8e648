"""What a run, a model's repr and its HTML say, and what they keep for -v."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import blobs, fit, store

from ooc_elm import OnlineELM, load_model

X, Y = blobs(400, 4, 2)


def test_the_summary_has_the_data_the_scores_the_parts_the_cost_and_the_place(cli, tmp_path):
    store(tmp_path / "rows.h5", X, Y)
    flags = ("train", "rows.h5", "--method", "rkelm", "--hidden", 20, "--test", "rows.h5")
    shown, verbose = cli(*flags).stdout, cli(*flags, "-v").stdout
    labels = [line[:9].strip() for line in shown.splitlines() if line[0] != " "]
    assert labels == ["learned", "predicts", "held out", "test", "made of", "cost", "saved"]
    assert "400 rows of 4 features" in shown
    assert re.search(r"accuracy 0\.\d+ \(a constant: 0.5\).*\n +auc 0\.\d+, log_loss", shown)
    assert not any(word in shown for word in ("gamma", "tiles", "float64"))
    assert all(word in verbose for word in ("gamma", "tiles", "float64", "Trials"))


def test_help_starts_with_ten_flags_and_groups_the_rest(cli):
    sections = re.split(r"\n\n(?=\w.*:\n)", cli("train", "--help").stdout)[1:]
    flags = [re.findall(r"^  (-[\w-]+)", section, re.M) for section in sections]
    assert len(flags[0]) == 10 and flags[0][:3] == ["--target", "-o", "--mem"]
    assert {"--cells", "--cell-nodes", "--map"} <= set(next(f for f in flags if "--cells" in f))


def test_a_table_is_told_by_its_names_which_stay_text_in_html():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"size": X[:, 0], "<b>price": X[:, 0] + 3, "shop": ["a", "b"] * 200})
    model = fit(table, target="<b>price")
    assert "400 rows of 2 columns: 1 number, 1 category" in str(model)
    assert re.fullmatch(
        r"<Model of <b>price \(a number\) from 400 rows; held-out rmse .*; hidden nodes 100%>",
        repr(model),
    )
    assert "&lt;b&gt;price" in model._repr_html_() and "<b>" not in model._repr_html_()


def test_several_targets_are_scored_one_by_one():
    shown = str(fit(X, np.column_stack([X[:, 0], 100 * X[:, 1]])))
    assert len(re.findall(r"[01]: rmse [\d.]+ \(a constant", shown)) == 2


def test_models_of_every_origin_have_a_summary():
    online = OnlineELM(hidden=10, C=1)
    online.partial_fit(X, Y)
    files = sorted((Path(__file__).parents[1] / "formats").glob("**/model-*.h5"))
    for model in (online.model, fit(X, Y, like=fit(X, Y)), *map(load_model, files)):
        assert f"{model.n_rows} rows" in repr(model) and "made of" in model._repr_html_()
