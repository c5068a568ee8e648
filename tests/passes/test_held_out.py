"""Held-out rows mean what they say: with rare classes, weights of 0, groups and time."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score
from support import assert_close, blobs, fit, ridge_scores

import ooc_elm
from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.members import rules
from ooc_elm.passes.draws import Draw
from ooc_elm.passes.strata import Strata

SMALL = {"method": "rkelm", "max_hidden": 100, "jobs": 1}


def rare_rows(n_rows, n_rare, shift=6.0, seed=0):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n_rows, 5)), np.zeros(n_rows, int)
    X[-n_rare:, :2] += shift
    y[-n_rare:] = 1
    return X, y


def subjects(n_subjects, copies=1, seed=0):
    """Near copies of each subject, whose noisy label a model can learn by heart."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_subjects, 8))
    y = (X[:, 0] + rng.normal(size=n_subjects) > 0).astype(int)
    groups = rng.permutation(np.repeat(np.arange(n_subjects), copies))
    return X[groups] + 0.03 * rng.normal(size=(len(groups), 8)), y[groups], groups


def write_grouped(path, X, y, groups):
    path.write_text(
        "".join(
            f"{label} qid:{group} " + " ".join(f"{j + 1}:{x:.5f}" for j, x in enumerate(row)) + "\n"
            for row, label, group in zip(X, y, groups, strict=True)
        )
    )
    return path


@pytest.mark.parametrize("n_rows", [3000, 30_000])
def test_every_sample_has_the_rare_class_at_its_true_weight(n_rows):
    source = ArraySource(*rare_rows(n_rows, 20))
    draw = Draw(source, 0, 2, strata=Strata.of(source, "classification", 0))
    held, sample = draw.held, draw.sample(1000)
    for block, weights in ((held.block, held.counts), (sample, sample.weights)):
        assert block.y.sum() >= 5
        assert np.average(block.y, weights=weights) == pytest.approx(20 / n_rows)
    rows = draw.strata.order(held.block, draw.rng(2))[:200]
    counts = draw.strata.recounted(held.block, held.counts, rows)
    assert held.block.y[rows].sum() == held.block.y.sum()
    assert np.average(held.block.y[rows], weights=counts) == pytest.approx(20 / n_rows)
    assert draw.node_rows().take(80).y.sum() == 10
    assert draw.statistics_rows.y.any() and draw.calibration.y.any()
    if held.scheme == "hold-out":
        assert not np.isin(held.block.row_hashes(), draw.node_rows().take(9000).row_hashes()).any()


@pytest.mark.parametrize("seed", [0, 1])
def test_ten_rare_rows_far_from_the_others_are_predicted(seed):
    model = ooc_elm.train(*rare_rows(15_000, 10), seed=seed, **SMALL)
    assert model.evaluate(*rare_rows(2000, 500, seed=1))["recall"][1] > 0.7


def two_large_classes_and(n_rare, n_rows, seed, centre, spread):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6))
    y = (X[:, 2] + 0.5 * rng.normal(size=n_rows) > 0) * 1
    X[:n_rare, :2], y[:n_rare] = centre + spread * X[:n_rare, :2], 2
    return X, y


@pytest.mark.parametrize("seed", [0, 1])
def test_a_rare_class_beside_two_large_ones_is_detected(seed, tmp_path):
    X, y = two_large_classes_and(15, 30_000, seed, 4, 1)
    ooc_elm.train(X, y, method="network", passes=1, jobs=1, output=tmp_path / "model.h5")
    model, test = (
        ooc_elm.load_model(tmp_path / "model.h5"),
        two_large_classes_and(300, 9000, 9, 4, 1),
    )
    result = model.update(X[-9:] + 0.1, [-1] * 9).evaluate(*test)  # a class that moves the columns
    assert result["recall"][-1] > 0.7 and result["precision"][-1] > 0.97


def test_a_rare_class_in_the_gap_between_two_large_ones_is_detected():
    (X, y), (new, truth) = (two_large_classes_and(n, 20_000, n, 0, 0.7) for n in (12, 200))
    X[:, 0] += np.array([-6, 6, 0])[y]
    new[:, 0] += np.array([-6, 6, 0])[truth]
    model = ooc_elm.train(X, y, method="network", passes=1, jobs=1)
    assert model.evaluate(new, truth)["recall"][2] > 0.7


def test_a_rare_class_that_does_not_stand_apart_gets_no_detector():
    X, y = two_large_classes_and(15, 12_000, 0, 0.5, 1)
    model = ooc_elm.train(X, y, method="network", passes=1, jobs=1)
    assert not model.info()["settings"]["detect_rare"]


def test_a_rare_class_that_is_never_likeliest_is_still_ranked():
    X, y = rare_rows(20_000, 100, shift=1.2)
    X_test, y_test = rare_rows(40_000, 200, shift=1.2, seed=1)
    result = ooc_elm.train(X, y, **SMALL).evaluate(X_test, y_test)
    true_odds = X_test[:, 0] + X_test[:, 1]
    # The squared loss barely orders the rows whose chance is near 0, and AUC counts those too.
    assert result["auc"] > roc_auc_score(y_test, true_odds) - 0.04
    assert result["average_precision"] > 0.8 * average_precision_score(y_test, true_odds)


@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy"])
def test_the_cut_follows_the_metric_and_is_saved(metric, tmp_path):
    rows, test = rare_rows(5000, 200, shift=0.9), rare_rows(10_000, 400, shift=0.9, seed=1)
    fit(*rows, hidden=30, metric=metric, output=tmp_path / "m.h5")
    plain = fit(*rows, hidden=30).evaluate(*test)[metric]
    assert ooc_elm.load_model(tmp_path / "m.h5").evaluate(*test)[metric] > plain + 0.1


@pytest.mark.parametrize("n_junk", [30, 20_000])
@pytest.mark.parametrize("method", ["rkelm", "fsvd"])
def test_what_rows_of_weight_0_hold_changes_nothing(method, n_junk):
    X, y = blobs(600, 5)
    weights = np.r_[np.ones(600), np.zeros(n_junk)]
    models = []
    for seed, size in enumerate([1e6, 3]):
        rng = np.random.default_rng(seed)
        junk = size * rng.normal(size=(n_junk, 5)), rng.integers(seed + 2, size=n_junk)
        rows = np.r_[X, junk[0]], np.r_[y, junk[1]]
        options = {"method": method, "hidden": 30, "scale": "standard", "class_weight": "balanced"}
        models.append(fit(*rows, weights=weights, C="auto", precision="float64", **options))
    assert_close(*(model.predict_proba(X) for model in models), 1e-4)
    assert models[0].info()["held_out"]["n_rows"] == 600


def test_groups_stay_on_one_side_and_are_learned_in_the_end(tmp_path):
    X, y, groups = subjects(120, copies=10)
    path, options = write_grouped(tmp_path / "g.svm", X, y, groups), SMALL | {"max_hidden": 200}
    grouped, mixed = (ooc_elm.train(path, holdout=how, **options) for how in ("auto", "random"))
    new = [model.evaluate(*subjects(3000, seed=1)[:2])["accuracy"] for model in (grouped, mixed)]
    held = grouped.info()["held_out"]
    assert (held["scheme"], held["n_rows"], grouped.n_rows) == ("groups", 240, 1200)
    assert held["score"] < 0.9 < mixed.info()["held_out"]["score"]
    assert new[0] > new[1] + 0.03
    assert "--holdout groups" in grouped.info()["flags"]


@pytest.mark.parametrize("method", ["rkelm", "kelm"])
def test_the_last_rows_judge_and_are_then_learned(method):
    X = blobs(500, 3)[0]
    y = X[:, 0] + 5 * (np.arange(500) >= 400)
    model = fit(X, y, method=method, holdout="last", precision="float64")
    held = model.info()["held_out"]
    assert (held["scheme"], held["n_rows"]) == ("last", 100)
    assert held["rmse"] == pytest.approx(5, abs=0.2)
    assert model.predict(X).mean() == pytest.approx(y.mean())
    if method == "rkelm":
        assert_close(model.predict(X), ridge_scores(model, X, y, X))
        assert model.forget(X[400:], y[400:]).n_rows == 400


@pytest.mark.parametrize("method", ["rkelm", "kelm"])
def test_validation_rows_steer_the_search(method):
    X, y, _ = subjects(80, copies=5)
    validation, options = subjects(500, seed=1)[:2], SMALL | {"method": method}
    steered, free = (ooc_elm.train(X, y, validation=v, **options) for v in (validation, None))
    info = steered.info()
    assert max(trial["score"] for trial in info["search"]) < 0.85
    assert max(trial["score"] for trial in free.info()["search"]) > 0.95
    assert info["held_out"]["score"] == pytest.approx(steered.evaluate(*validation)["accuracy"])
    assert info["held_out"]["score"] > free.evaluate(*validation)["accuracy"]


def test_the_cap_on_validation_rows_is_stated(caplog):
    with caplog.at_level("INFO", "ooc_elm"):
        fit(*blobs(200, 3), validation=blobs(13_000, 3))
    assert "12,000 of the 13,000 validation rows" in caplog.text


def test_a_larger_file_holds_out_more_rows(monkeypatch):
    monkeypatch.setattr(rules, "GROWN_HELD", (8, 24_000))
    assert fit(*blobs(64_000, 3)).info()["held_out"]["n_rows"] == pytest.approx(8000, rel=0.05)


def test_splits_that_cannot_be_made_are_refused(tmp_path):
    X, y = blobs(50, 3)
    with pytest.raises(ooc_elm.OptionError, match="has none"):
        fit(X, y, holdout="groups")
    with pytest.raises(ooc_elm.OptionError, match="two groups"):
        fit(write_grouped(tmp_path / "g.svm", X, y, [4] * 50), holdout="groups")
    with pytest.raises(ooc_elm.OptionError, match="Give one"):
        fit(X, y, holdout="last", validation=(X, y))
