"""Counts, amounts and quantiles, from training to output, against scikit-learn's metrics."""

import numpy as np
import pytest
from sklearn import metrics
from support import assert_close

from ooc_elm import DataError, load_model, train
from ooc_elm.report.writing import write_report

RNG = np.random.default_rng(0)
X = RNG.normal(size=(14_000, 3))
TRAIN, TEST = slice(8000), slice(8000, None)
RATE, EXPOSURE = np.exp(0.6 * X[:, 0] - 0.3 * X[:, 1]), RNG.uniform(0.1, 2, len(X))
CLAIMS = RNG.poisson(RATE * EXPOSURE)
SPREAD = np.exp(X[:, 1])
SALES = 10 * X[:, 0] + SPREAD * RNG.normal(size=len(X))
QUICK = {"width": 32, "depth": 1, "passes": 10, "jobs": 1}


@pytest.mark.parametrize(
    ("options", "power", "y"),
    [
        ({}, 1, CLAIMS),
        ({"loss": "gamma"}, 2, RNG.gamma(3, RATE * EXPOSURE / 3)),
        ({"tweedie_power": 1.3}, 1.3, RNG.gamma(2.0 * CLAIMS, 0.5)),
    ],
    ids=["poisson, which an exposure implies", "gamma", "tweedie"],
)
def test_amounts_follow_their_exposure_and_add_up(options, power, y):
    model = train(X[TRAIN], y[TRAIN], exposure=EXPOSURE[TRAIN], **options, **QUICK)
    predicted = model.predict(X, exposure=EXPOSURE)
    assert predicted[TRAIN].sum() == pytest.approx(y[TRAIN].sum())
    assert_close(predicted, model.predict(X) * EXPOSURE)
    deviance, best = (
        metrics.mean_tweedie_deviance(y[TEST], means[TEST], power=power)
        for means in (predicted, RATE * EXPOSURE)
    )
    result = model.evaluate(X[TEST], y[TEST], exposure=EXPOSURE[TEST])
    assert result["deviance"] == pytest.approx(deviance)
    assert deviance < 1.03 * best < result["constant"]["deviance"]


@pytest.mark.parametrize(("n_rows", "options"), [(8000, QUICK), (1500, {"jobs": 1})])
def test_quantiles_are_calibrated_and_never_cross(n_rows, options, tmp_path):
    levels = [0.1, 0.5, 0.9]
    train(X[:n_rows], SALES[:n_rows], quantile=levels[::-1], output=tmp_path / "m.h5", **options)
    model = load_model(tmp_path / "m.h5")
    predicted, result = model.predict(X[TEST]), model.evaluate(X[TEST], SALES[TEST])
    assert (np.diff(model.predict(30 * X)) >= 0).all()
    assert_close(result["below"], (SALES[TEST, None] < predicted).mean(axis=0))
    assert_close(result["below"], levels, 0.04)
    pairs = zip(predicted.T, levels, strict=True)
    losses = [metrics.mean_pinball_loss(SALES[TEST], own, alpha=level) for own, level in pairs]
    assert result["pinball"] == pytest.approx(np.mean(losses))
    assert np.corrcoef(np.ptp(predicted, axis=1), SPREAD[TEST])[0, 1] > 0.7
    model.write_predictions(X[:2], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().startswith("q0.1,q0.5,q0.9\n")


def test_the_absolute_loss_gives_the_median():
    y = X[:, 0] + RNG.exponential(size=len(X))
    model = train(X[TRAIN], y[TRAIN], loss="absolute", **QUICK)
    assert np.mean(model.predict(X[TEST]) - X[TEST, 0]) == pytest.approx(np.log(2), abs=0.08)
    assert model.info()["held_out"]["metric"] == "mae"


def test_updates_importance_and_the_report_go_by_the_loss(tmp_path):
    model = train(X[TRAIN], CLAIMS[TRAIN], loss="poisson", **QUICK)
    before, doubled = model.predict(X), (X[TEST], 2 * CLAIMS[TEST])
    assert model.update(*doubled).predict(X).sum() / before.sum() == pytest.approx(10 / 7, abs=0.05)
    assert_close(model.forget(*doubled).predict(X), before, 1e-3)
    result = model.importance(X[TEST], CLAIMS[TEST], repeats=2)
    assert result["metric"] == "deviance"
    assert [column["name"] for column in result["columns"]] == ["0", "1", "2"]
    write_report(model, output=tmp_path / "report.html")
    assert "deviance" in (tmp_path / "report.html").read_text("utf-8")


def test_a_heavy_tail_gets_a_log_link_on_small_data_too():
    y = RATE**3 * RNG.lognormal(sigma=0.3, size=len(X))
    model = train(X[:1500], y[:1500], max_hidden=50, jobs=1)
    assert model.info()["network"]["link"] == "log"
    assert np.median(np.abs(np.log(model.predict(X[TEST]) / RATE[TEST] ** 3))) < 0.25


@pytest.mark.parametrize(("loss", "bad"), [("poisson", -1), ("gamma", 0)])
def test_a_target_that_the_loss_cannot_take_is_refused_with_its_row(loss, bad):
    y = np.where(np.arange(len(X)) == 7777, bad, CLAIMS + 1)
    with pytest.raises(DataError, match=f"row 7778: the target is {bad}, and"):
        train(X, y, loss=loss, **QUICK)
