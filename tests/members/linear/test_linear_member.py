from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from support import assert_close, assert_same_model, blobs, documents, fit, sigmoid

from ooc_elm import BudgetError, OptionError, grow, load_model, merge, train
from ooc_elm.members.linear.trials import LinearSearch
from ooc_elm.objective.criterion import Evaluation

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
        assert merge([model, model], again=True).n_rows == 2 * model.n_rows


def test_passes_are_capped_and_reported():
    capped, free = (fit(X, Y, **LINKS, direct_passes=n).info()["direct"]["passes"] for n in (3, 30))
    # Eight folds get two thirds of the cap each, and the fit on all rows gets it whole.
    assert capped == 8 * 2 + 3 < free


@pytest.mark.slow
def test_the_rarest_features_are_dropped_where_the_weights_cannot_fit(caplog):
    rows, y = documents(3000, 3_000_000, n_classes=200, length=40)
    options = {"mem": "200M", "direct_passes": 3, "validation": (rows[:200], y[:200])}
    report = fit(rows, y, **LINKS, **options).info()
    kept, dropped = report["direct"]["n_features"], report["direct"]["n_dropped_features"]
    assert kept + dropped == len(np.unique(rows.indices)) and min(kept, dropped) > 1000
    assert f"commonest {kept:,} of" in caplog.text and report["settings"]["direct"]


def test_where_they_cannot_fit_they_are_skipped_unless_demanded(caplog, monkeypatch):
    monkeypatch.setattr("ooc_elm.members.linear.plan._FEATURE_BYTES", 1 << 20)
    with pytest.raises(BudgetError, match="features it needs"):
        fit(X, Y, mem="200M", **LINKS)
    model = train(X, Y, mem="200M", max_hidden=100)
    assert "without direct links" in caplog.text and not model.info()["settings"]["direct"]


def linear_scores(model):
    share = model.info()["direct"]["share"]
    nodes = model.transform(TEST[0]) @ model.beta + model.intercept
    return (model.decision_function(TEST[0]) - (1 - share) * nodes) / share


def test_update_teaches_them_a_new_class_and_grow_keeps_them(tmp_path):
    known = Y > 0
    fit(X[known], Y[known], output=tmp_path / "model.h5", **LINKS)
    updated = load_model(tmp_path / "model.h5").update(X[~known], Y[~known])
    scores, best = linear_scores(updated), linear_scores(fit(X, Y, **LINKS))
    recalls = [(s.argmax(axis=1) == 0)[TEST[1] == 0].mean() for s in (scores, best)]
    assert recalls[0] > 0.8 * recalls[1] > 0.5
    assert_close(linear_scores(grow(updated, X, Y, hidden=20)), scores)


def test_like_fits_them_on_its_own_rows():
    shuffled = np.random.default_rng(0).permutation(Y)
    model = fit(X, shuffled, like=fit(X, Y, **LINKS))
    assert model.evaluate(*TEST)["accuracy"] < 0.45


def test_they_stay_when_the_model_is_solved_again():
    model = fit(X, Y, **LINKS)
    solved = merge([model], C=1)
    assert solved.C == 1 and solved.info()["members"] == model.info()["members"]


def one_hot_ids(n_rows, sizes):
    """Rows of a few ids each, and the sum of their ids' random effects."""
    rng = np.random.default_rng(0)
    ids = rng.integers(sizes, size=(n_rows, len(sizes))) + np.cumsum([0, *sizes[:-1]])
    rows = sparse.csr_array((np.ones(ids.size), ids.ravel(), np.arange(n_rows + 1) * len(sizes)))
    return rows, rows @ rng.standard_normal(rows.shape[1]) / len(sizes) ** 0.5, rng


def test_auto_is_level_with_tuned_ridge_on_ratings_and_its_flags_repeat_it():
    rows, effects, rng = one_hot_ids(50_000, [2000, 1000])
    y = 3 + 0.6 * effects + 0.8 * rng.standard_normal(50_000)
    seen, new = (rows[:40_000], y[:40_000]), (rows[40_000:], y[40_000:])
    model = train(*seen, max_hidden=50, jobs=1)
    errors = (Ridge(alpha).fit(*seen).predict(new[0]) - new[1] for alpha in (1, 3, 10))
    assert model.evaluate(*new)["rmse"] < 1.01 * min(np.mean(e**2) ** 0.5 for e in errors)
    repeated = train(*seen, **model.info()["settings"], jobs=1)
    assert not repeated.info()["search"]
    assert_same_model(repeated, model, new[0][:200])


@pytest.mark.slow
def test_ratings_as_classes_are_well_above_the_commonest_class():
    rows, effects, rng = one_hot_ids(25_000, [1000, 500])
    y = np.rint(3.5 + 0.8 * effects + 0.6 * rng.standard_normal(25_000)).clip(1, 5).astype(int)
    model = train(rows[:20_000], y[:20_000], max_hidden=50, jobs=1)
    commonest = np.bincount(y[20_000:]).max() / 5000
    assert model.evaluate(rows[20_000:], y[20_000:])["accuracy"] > commonest + 0.08


@pytest.mark.parametrize(
    ("metric", "slope", "best_C"), [("accuracy", 1, 30), ("accuracy", -1, 3), ("log_loss", -1, 30)]
)
def test_a_larger_c_must_not_lose_by_the_metric_itself(metric, slope, best_C, monkeypatch):
    real_try = LinearSearch._try

    def smoothed_best_at_30(search, settings):
        steps = np.log10(settings.C / 30)
        evaluation = Evaluation(0.5 + 0.01 * slope * steps, 1 + abs(steps))
        return replace(real_try(search, settings), evaluation=evaluation)

    monkeypatch.setattr(LinearSearch, "_try", smoothed_best_at_30)
    options = {"direct_scale": "unit", "direct_loss": "logistic", "direct_passes": 3}
    model = fit(X, Y, direct=True, metric=metric, **options)
    assert model.info()["settings"]["direct_c"] == best_C


def test_a_scaling_that_starts_behind_gets_one_trial():
    report = fit(*documents(7000, 1500), direct=True, direct_loss="squared").info()
    scales = [trial["scale"] for trial in report["search"] if trial["method"] == "linear"]
    assert scales.count(scales[0]) >= 2 and min(map(scales.count, scales)) == 1


@pytest.mark.slow
def test_auto_ranks_rare_clicks_as_tuned_logistic_regression_does():
    rows, effects, rng = one_hot_ids(150_000, [1500, 300, 30, 10])
    y = rng.random(150_000) < sigmoid(effects - 5.5)
    seen, new = (rows[:90_000], y[:90_000]), (rows[90_000:], y[90_000:])
    model = train(*seen, max_hidden=50, jobs=1)
    peers = (LogisticRegression(C=C).fit(*seen).decision_function(new[0]) for C in (0.1, 0.3))
    best = max(roc_auc_score(new[1], scores) for scores in peers)
    assert model.info()["settings"]["direct_loss"] == "logistic"
    assert model.evaluate(*new)["auc"] > best - 0.01 > 0.6


def test_a_costly_search_takes_a_sample_and_a_deadline_takes_passes(monkeypatch):
    rows, y = documents(30_000, 3000, length=10)
    monkeypatch.setattr("ooc_elm.members.rules.LINEAR_TRIAL_SECONDS", 1e-4)
    report = fit(rows, y, direct=True, time="0.01s", max_rows=30_000).info()
    assert 0 < max(trial["n_rows"] for trial in report["search"]) < 30_000 == report["n_rows"]
    assert report["direct"]["passes"] <= report["settings"]["direct_passes"] < 30


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_a_named_loss_is_tuned_and_saved(loss, tmp_path):
    model = fit(X, Y, direct=True, direct_loss=loss, output=tmp_path / "model.h5")
    assert f"--direct-loss {loss}" in model.info()["flags"]
    assert model.evaluate(*TEST)["accuracy"] > fit(X, Y, **LINKS).evaluate(*TEST)["accuracy"] - 0.02
    assert_same_model(load_model(tmp_path / "model.h5"), model, TEST[0], 0)
    with pytest.raises(OptionError, match="--direct-loss squared"):
        fit(X, Y, task="regression", direct=True, direct_loss=loss)
