"""`--time`, `--max-rows` and the estimates. A slow machine is feigned, so no test is timed."""

import json
from datetime import timedelta

import numpy as np
import pytest
from click.testing import CliRunner
from support import blobs, fit, store

from ooc_elm import OptionError, train
from ooc_elm.cli.main import cli
from ooc_elm.data import view
from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.block import Block
from ooc_elm.runtime.clock import Clock, parse_duration
from ooc_elm.training import outline, timing
from ooc_elm.training.checkpoints import Checkpoints

DAY = 86_400


@pytest.fixture
def affording(monkeypatch):
    """Make a day worth so many planned seconds."""

    def afford(seconds):
        for module in (timing, outline):
            monkeypatch.setattr(module, "measured_speed", lambda *_: seconds / DAY)

    return afford


@pytest.mark.parametrize(
    ("duration", "seconds"),
    [
        ("90s", 90),
        ("10m", 600),
        ("2H", 7200),
        ("1h30m", 5400),
        ("1.5 min", 90),
        ("45", 45),
        (0.5, 0.5),
        (timedelta(minutes=2), 120),
    ],
)
def test_durations(duration, seconds):
    assert parse_duration(duration) == seconds


@pytest.mark.parametrize("duration", ["", "0s", "-5s", "10ms", "soon", "1:30", True, np.nan, 0])
def test_a_bad_duration_is_refused_before_the_data_is_opened(duration):
    with pytest.raises(OptionError, match=r"--time is .* such as 90s"):
        train("no such file", time=duration)


def test_a_clock_without_a_deadline_allows_everything():
    clock = Clock().share(0.1).leaving(1e6)
    assert clock.allows(1e12) and not clock.has_run_out() and not clock.is_limited


def test_less_time_means_fewer_nodes_before_fewer_rows(affording, caplog):
    X, y = blobs(20_000)
    options = {"method": "rkelm", "C": 10, "scale": "none", "gamma": 0.05, "jobs": 1}
    made = []
    for seconds in (0.2, 0.5):
        affording(seconds)
        info = train(X, y, **options, time="1d").info()
        assert info["n_rows"] == len(y) and "--max-rows" not in info["flags"]
        made.append(max(point["n_hidden"] for point in info["curve"]))
    assert made[0] < made[1] < 2000 and not caplog.records


@pytest.mark.parametrize("options", [{}, {"method": "rkelm", "hidden": 200}])
def test_fewer_rows_are_reported_and_the_settings_repeat_the_model(affording, caplog, options):
    X, y = blobs(60_000)
    order = np.argsort(y)
    X, y = X[order], y[order]
    affording(0.06)
    model = train(X, y, **options, time="1d", jobs=1)
    info = model.info()
    assert info["n_rows"] < len(y) and f"--max-rows {info['n_rows']}" in info["flags"]
    assert f"learns {info['n_rows']:,} of them" in caplog.text and "--time" not in info["flags"]
    assert info["n_rows"] + info["n_rows_left_out"] == len(y)
    assert model.n_hidden == options.get("hidden", model.n_hidden)
    assert (model.predict(X[::50]) == y[::50]).mean() > 0.75
    repeated = train(X, y, **info["settings"], max_rows=info["n_rows"], jobs=1)
    assert not repeated.info()["search"]
    np.testing.assert_allclose(
        repeated.decision_function(X[::50]), model.decision_function(X[::50]), atol=1e-5
    )


@pytest.mark.slow
def test_short_time_gives_smaller_cells_that_the_settings_repeat(affording):
    X, y = blobs(12_000)
    affording(0.1)
    model = train(X, y, map="scale", direct=False, time="1d", jobs=1)
    settings = model.info()["settings"]
    assert settings["cell_nodes"] < 250 and model.n_rows == len(y)
    repeated = train(X, y, **settings, jobs=1)
    np.testing.assert_allclose(
        repeated.decision_function(X[::50]), model.decision_function(X[::50]), atol=1e-5
    )


def test_a_resumed_run_keeps_the_rows_that_its_first_clock_chose(affording, monkeypatch, tmp_path):
    X, y = blobs(60_000)
    options = {"method": "rkelm", "hidden": 200, "C": 1, "time": "1d", "jobs": 1}
    options |= {"output": tmp_path / "model.h5", "checkpoint_every": 0}

    def dying(self, totals, n_done):
        self.save_if_due()
        raise KeyboardInterrupt

    affording(0.06)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "offer", dying)
        train(X, y, **options)
    affording(1000)
    assert train(X, y, **options, resume=True).n_rows < len(y)


def test_a_thinned_sorted_file_with_a_rare_class_gives_a_model():
    X, y = blobs(30_000)
    order = np.argsort(y)
    X, y = X[order], y[order]
    y[7000:7003] = 9
    model = fit(X, y, max_rows=8000, hidden=60)
    assert model.n_rows == 8000 and (model.predict(X[::50]) == y[::50]).mean() > 0.7


def test_a_deadline_that_has_passed_still_gives_a_model():
    X, y = blobs(3000)
    model = train(X, y, time=1e-6, jobs=1)
    assert len(model.info()["search"]) <= 2 and (model.predict(X) == y).mean() > 0.75
    assert model.n_rows == len(y)


@pytest.mark.parametrize("n_rows", [1, 7, 1500, 4999])
def test_thinned_rows_are_distinct_spread_and_the_same_however_read(n_rows):
    numbers = np.arange(1.0, 5001)[:, None]
    thinned = view.thinned(ArraySource(numbers, numbers[:, 0] % 2), n_rows)
    values = Block.concatenate(thinned.blocks()).values
    assert len(values) == n_rows and (np.diff(values) > 0).all()
    assert np.diff(np.r_[0, values, 5001]).max() <= 2 * 5000 / min(n_rows, 1000) + 1
    picks = np.random.default_rng(0).permutation(n_rows)
    np.testing.assert_array_equal(thinned.take(picks).values, values[picks])
    tail = Block.concatenate(thinned.blocks(n_rows // 3, n_rows + 5))
    np.testing.assert_array_equal(tail.values, values[n_rows // 3 :])


def test_max_rows_beyond_the_data_changes_nothing():
    X, y = blobs()
    np.testing.assert_allclose(fit(X, y, max_rows=10**9).beta, fit(X, y).beta, 1e-6, 1e-9)


@pytest.mark.parametrize("max_rows", [0, 2.5, "many", True])
def test_bad_max_rows_are_refused(max_rows):
    with pytest.raises(OptionError, match="--max-rows is"):
        train("no such file", max_rows=max_rows)


def test_estimates_are_a_number_for_given_settings_and_else_a_range(affording, tmp_path):
    affording(DAY / 100)
    path = store(tmp_path / "rows.h5", *blobs(50_000))

    def planned(*flags):
        done = CliRunner().invoke(cli, ["train", str(path), "--dry-run", "--jobs", "1", *flags])
        assert done.exit_code == 0, done.output
        return json.loads(done.output)["estimated_seconds"] if "--json" in flags else done.output

    given = ["--json", "--method", "rkelm", "-C", "1", "--precision", "float32", "--hidden"]
    small, large = planned(*given, "2000"), planned(*given, "4000")
    assert 2.5 < large / small < 8
    least, most = planned("--json")
    assert least < small < large < most
    assert planned("--json", "--time", "200s")[1] < 230
    assert " minutes" in planned()
