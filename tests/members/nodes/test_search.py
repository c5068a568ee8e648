"""The race over growing pilots, and how many nodes it gives to the pass."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from support import as_block, blobs, documents

from ooc_elm import train
from ooc_elm.members import rules
from ooc_elm.members.nodes.payoff import nodes_that_pay_alone, nodes_that_pay_beside
from ooc_elm.objective.criterion import Criterion
from ooc_elm.objective.targets import Targets
from ooc_elm.runtime.progress import showing_progress

N_JUDGED = 4000


@pytest.fixture(autouse=True)
def small_pilots(monkeypatch):
    monkeypatch.setattr(rules, "COARSE_PILOT", (300, 20, 100_000))
    monkeypatch.setattr(rules, "FINE_PILOT", (1000, 60, 100_000))


def trials_of(model):
    return [trial for trial in model.info()["search"] if trial["method"] in ("rkelm", "fsvd")]


def only_nodes(X, y, **options):
    return train(X, y, **{"method": "rkelm", "max_hidden": 100, "jobs": 1} | options)


@pytest.mark.slow
def test_a_clear_signal_needs_two_pilots_and_the_second_has_fewer_trials():
    X, y = blobs(8000)
    rows = [trial["n_rows"] for trial in trials_of(only_nodes(X, y, method=None, direct=False))]
    assert set(rows) == {300, 1000} and rows == sorted(rows)
    assert rows.count(1000) < rows.count(300)


def test_a_faint_signal_gets_more_rows():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 6))
    y = 0.13 * X[:, 0] + rng.standard_normal(len(X))
    model = only_nodes(X, y)
    assert max(trial["n_rows"] for trial in trials_of(model)) > 1000
    assert np.corrcoef(model.predict(X), X[:, 0])[0, 1] > 0.9


def test_pilots_of_noise_stop_growing_at_the_bound(monkeypatch):
    monkeypatch.setattr(rules, "MOST_PILOT_ROWS", 1200)
    rng = np.random.default_rng(1)
    model = only_nodes(rng.standard_normal((8000, 4)), rng.standard_normal(8000))
    assert {trial["n_rows"] for trial in trials_of(model)} == {300, 1200}


def test_the_search_finds_a_width_far_from_the_guess():
    x = np.random.default_rng(0).uniform(-1, 1, (2000, 1))
    model = only_nodes(x, np.sin(15 * x[:, 0]))
    grid = np.linspace(-0.9, 0.9, 200)[:, None]
    assert np.abs(model.predict(grid) - np.sin(15 * grid[:, 0])).max() < 0.05


def test_nodes_beside_a_leader_take_few_trials():
    X, y = documents(15_000, width=30_000, length=12)
    model = train(X, y, network=False, jobs=1)
    assert model.info()["members"]["linear"] > 0.5
    assert len(trials_of(model)) <= 4 and model.n_hidden <= 500


def test_every_phase_reports_progress():
    labels = []

    def display(label, total, unit):
        labels.append(label)
        return nullcontext(lambda amount: None)

    with showing_progress(display):
        only_nodes(*blobs(2000))
    expected = ["Drawing samples", "Searching on 300 rows", "Making nodes", "Gram pass", "Solving"]
    assert [label for label in dict.fromkeys(labels) if label in expected] == expected


def noisy_judge():
    rng = np.random.default_rng(0)
    signal, noise, *others = rng.standard_normal((4, N_JUDGED, 1))
    rows = as_block(signal, (signal + noise)[:, 0])
    return Criterion.of("rmse", Targets("regression"), rows), signal, others


def test_only_a_real_signal_beats_a_constant():
    criterion, signal, (unrelated, _) = noisy_judge()
    assert criterion.beats_constant(0.1 * signal)
    assert not criterion.beats_constant(0.01 * unrelated)
    assert not criterion.beats_constant(np.full_like(signal, criterion.truth.mean()))


@pytest.mark.parametrize(
    ("errors", "rival_error", "expected"),
    [
        ((2.0, 1.95), 0.1, 100),  # far behind, and hardly closing in
        ((1.4, 0.6), 0.55, 1000),  # about to overtake, but a trend alone pays for no more
        ((0.6, 0.5), 1.0, 4000),  # ahead already
    ],
)
def test_nodes_beside_a_rival_follow_the_trend(errors, rival_error, expected):
    criterion, signal, (own, theirs) = noisy_judge()
    small, large = (
        SimpleNamespace(
            choice=SimpleNamespace(scores=signal + error * own),
            criterion=criterion,
            n_rows=10 * n_hidden,
            n_hidden=n_hidden,
        )
        for error, n_hidden in zip(errors, (300, 1000), strict=True)
    )
    rival = signal + rival_error * theirs
    assert (
        nodes_that_pay_beside(rival, small, large, 10**6, 4000, lambda n: n / 1000)[0] == expected
    )


def test_a_flat_pilot_bounds_the_nodes_less_on_a_larger_file():
    def trial(enough, last_gain=0.05):
        choice = SimpleNamespace(n_hidden=enough, last_gain=last_gain)
        return SimpleNamespace(choice=choice, n_hidden=1000, n_rows=10**4)

    assert nodes_that_pay_alone(trial(1000), 10**4) is None
    assert nodes_that_pay_alone(trial(250), 10**4) < nodes_that_pay_alone(trial(250), 10**6)
    assert nodes_that_pay_alone(trial(1000, 0.005), 10**4) == 1000
    assert nodes_that_pay_alone(trial(1000, 0.005), 10**6) is None
