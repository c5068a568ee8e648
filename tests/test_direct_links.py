import numpy as np
import pytest
from support import assert_close, assert_same_model, blobs, documents, fit

from ooc_elm import ModelError, grow, load_model, merge, train

X, Y = documents(900, 1500, length=30)
TEST = documents(600, 1500, length=30, seed=1)
LINKS = {"direct": True, "direct_scale": "unit", "direct_c": 1}


def test_auto_uses_them_on_text_and_reports_an_honest_score():
    model = train(X, Y, max_hidden=30)
    report, accuracy = model.info(), model.evaluate(*TEST)["accuracy"]
    assert report["direct"]["used"]
    assert accuracy > fit(X, Y, hidden=30).evaluate(*TEST)["accuracy"] + 0.1
    assert abs(report["held_out"]["score"] - accuracy) < 0.07


def test_they_are_left_out_where_they_do_not_help_or_are_not_asked_for():
    rows = blobs(300, 2)[0]
    circles = np.linalg.norm(rows, axis=1) > 1.3
    for model in (train(rows, circles, max_hidden=60), fit(X, Y)):
        assert not model.info()["settings"]["direct"]
        assert merge([model, model]).n_rows == 2 * model.n_rows


def test_passes_are_capped_and_reported():
    capped, free = (fit(X, Y, **LINKS, direct_passes=n).info()["direct"]["passes"] for n in (3, 30))
    # Eight folds get two thirds of the cap each, and the fit on all rows gets it whole.
    assert capped == 8 * 2 + 3 < free


def test_they_are_skipped_when_they_cannot_fit(caplog):
    rows, y = documents(3000, 3_000_000, n_classes=100, length=40)
    model = fit(rows, y, mem="200M", **LINKS)
    assert "without direct links" in caplog.text and not model.info()["settings"]["direct"]
    assert_same_model(model, fit(rows, y), rows[:20])


def test_update_and_grow_keep_the_linear_part_frozen(tmp_path):
    def linear_scores(model):
        nodes = model.transform(TEST[0]) @ model.beta + model.intercept
        return model.decision_function(TEST[0]) - (1 - model.info()["direct"]["share"]) * nodes

    y = np.r_[Y[:600], Y[600:] - 1]
    before = linear_scores(fit(X[:600], y[:600], output=tmp_path / "model.h5", **LINKS))
    updated = load_model(tmp_path / "model.h5").update(X[600:], y[600:])
    for model in (updated, grow(updated, X, y, hidden=20)):
        assert_close(linear_scores(model), np.c_[np.zeros(600), before])
        assert_same_model(model, fit(X, y, like=model), X)


def test_what_cannot_be_exact_is_refused_with_the_flag():
    model = fit(X, Y, **LINKS)
    for change in (lambda: model.forget(X, Y), lambda: merge([model, model])):
        with pytest.raises(ModelError, match="--no-direct"):
            change()
    assert merge([model], C=1).C == 1
