"""The linear member's solver, against dense NumPy and scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from support import assert_close, blobs, dense, documents, one_hot, ridge, sigmoid

from ooc_elm.data.block import Block
from ooc_elm.data.source import BlockSource
from ooc_elm.errors import BudgetError, DataError
from ooc_elm.hidden.scaling import FeatureStatistics, Scaling
from ooc_elm.members.linear import fitting, losses, plan
from ooc_elm.members.linear.descent import Stopping
from ooc_elm.members.linear.fitting import Folds, LinearSettings
from ooc_elm.members.linear.priors import Penalty
from ooc_elm.objective.targets import Targets
from ooc_elm.options import LOSSES
from ooc_elm.passes import feature_counts, planner
from ooc_elm.passes.job import Job, open_job
from ooc_elm.runtime.machine import Budget

MIB = 1 << 20


def job_of(megabytes=1000, cores=1):
    return Job(Budget(megabytes * MIB, 0, cores))


def rows_of(X, y, weights=None):
    with open_job(X) as job, job.rows(X, y) as source:
        block = Block.concatenate(source.blocks(owned=True))
        return BlockSource(replace(block, weights=weights), labels=source.info.labels)


def fitted(
    source, loss="squared", C=0.1, task="classification", folds=None, job=None, scale="none"
):
    targets = Targets(task).including(source.info)
    scaling = FeatureStatistics(source.block).scaling(scale)
    folds = folds or Folds(source.block.slice(0, 50), 0)
    settings = LinearSettings(scale, C, 300, loss)
    return fitting.fit_linear(source, targets, scaling, settings, folds, job or job_of())


def reference(loss, X, T, C, weights):
    """Each column of T against the rest. A large constant feature leaves the intercept free."""
    X = dense(X)
    if loss == "squared":
        beta, constant = ridge(X, T, C, weights)
        return X @ beta + constant
    if loss == "hinge":
        peer = LinearSVC(C=C / 2, dual=False, intercept_scaling=100, tol=1e-10, max_iter=10_000)
    else:
        peer = LogisticRegression(C=C, solver="newton-cholesky", tol=1e-10)
    margins = np.column_stack([peer.fit(X, t, weights).decision_function(X) for t in T.T])
    return losses.to_codes(loss, (margins + 1) / 2) if loss == "hinge" else sigmoid(margins)


@pytest.mark.parametrize("n_classes", [2, 3, 19])
@pytest.mark.parametrize("loss", LOSSES)
def test_classes_with_row_weights_match_scikit_learn(loss, n_classes):
    X, y = documents(300, 95, n_classes, length=8)
    weights = np.random.default_rng(0).integers(0, 4, 300) / 2
    outcome = fitted(source := rows_of(X, y, weights), loss)
    expected = reference(loss, X, one_hot(y), 0.1, weights)
    assert outcome.converged
    assert_close(outcome.model.codes(source.block), expected, 2e-3 if n_classes > 4 else 2e-4)


@pytest.mark.parametrize("loss", LOSSES)
def test_label_sets_match_scikit_learn(loss):
    X, _ = blobs(200, 6)
    T = X > 0.8
    source = rows_of(X, [set(np.flatnonzero(row).tolist()) for row in T])
    model = fitted(source, loss, 1.0, "multilabel").model
    assert_close(model.codes(source.block), reference(loss, X, T * 1.0, 1.0, None), 3e-3)


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_regression_far_from_zero_on_features_of_any_size_is_ridge(scale):
    X, _ = blobs(300, 5)
    y = 1e6 + X @ np.arange(5.0) + np.sin(np.arange(300))
    X = np.c_[X * [1e-3, 1, 1e3, 1, 1] + [0, 0, 0, 500, 0], np.full(300, 7.0)]
    source = rows_of(X := X.astype(np.float32).astype(float), y)
    model = fitted(source, task="regression", C=10.0, scale=scale).model
    rows = model.scaling.apply(source.block)
    scaled = sparse.csr_array((rows.values, rows.indices, rows.indptr))
    assert_close(
        model.codes(source.block), reference("squared", scaled, y[:, None], 10, None), 1e-3
    )


@pytest.mark.parametrize("distinct", [True, False])
def test_held_out_scores_come_from_fits_without_the_fold(distinct):
    X, y = documents(120, 60)
    X, y = sparse.vstack([X, X[:10]]).tocsr(), np.r_[y, y[:10]]
    source = rows_of(X, y)
    scores = fitted(source, folds=Folds(source.block.slice(0, 30), 3, distinct)).scores
    for fold in range(3):
        weights = np.ones(130)
        weights[fold:30:3], weights[120 + fold :: 3] = 0, not distinct
        expected = reference("squared", X, one_hot(y), 0.1, weights)
        assert_close(scores[fold::3], expected[fold:30:3], 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 35])
@pytest.mark.parametrize("keeps_rows", [True, False])
def test_order_threads_and_streaming_change_only_rounding(n_classes, keeps_rows, monkeypatch):
    X, y = documents(2500, 700, n_classes)
    source, order = rows_of(X, y), np.argsort(y)
    expected = fitted(source, "hinge").model.codes(source.block)
    monkeypatch.setattr(plan, "_SHARD_SECONDS", 1e-9)
    if not keeps_rows:
        monkeypatch.setattr(plan, "VALUE_BYTES", 10**6)
        monkeypatch.setattr(planner, "_THREAD_TASK_FLOPS", 0 if n_classes == 2 else np.inf)
        monkeypatch.setattr(planner, "_FLOPS_PER_RESULT_BYTE", 0)
    model = fitted(rows_of(X[order], y[order]), "hinge", job=job_of(cores=3)).model
    assert_close(model.codes(source.block), expected, 1e-5 if n_classes == 2 else 2e-3)


def test_a_warm_start_saves_passes_and_a_limit_ends_them():
    source = rows_of(*documents(600, 300))
    targets = Targets("classification").including(source.info)
    solver = fitting.open_solver(source, targets, Scaling(), np.arange(300), job_of())
    reported = []

    def solve(weights, C, passes=99):
        stopping = Stopping(passes, 1e-6)
        return solver.solve(weights, "hinge", Penalty(C), stopping, advance=reported.append)

    cold, weights = solve(solver.start("hinge"), 0.12), solver.start("hinge")
    solve(weights, 0.1)
    assert solve(weights, 0.12).passes < cold.passes < 99 and cold.converged
    capped = solve(solver.start("hinge"), 0.12, 3)
    assert (capped.passes, capped.converged, sum(reported)) == (3, False, 3 * 99 + 3)


@pytest.mark.parametrize("limit", [1, 40, 10_000])
def test_the_commonest_features_are_found_exactly_in_little_memory(limit, monkeypatch):
    X, y = documents(400, 900)
    monkeypatch.setattr(feature_counts, "_PENDING_VALUES", 50)
    monkeypatch.setattr(feature_counts, "_COUNTING_BYTES", 70_000)
    census = feature_counts.count_features(rows_of(X, y), limit, job_of(60 if limit < 99 else 1000))
    counts = (dense(X) != 0).sum(axis=0)
    kept = np.sort(np.argsort(-counts, kind="stable")[: min(limit, np.count_nonzero(counts))])
    assert census.features.tolist() == kept.tolist()
    assert (census.counts == counts[kept]).all() and census.n_used == np.count_nonzero(counts)


def test_rare_features_are_dropped_with_a_note_before_giving_up(caplog, monkeypatch):
    X, y = documents(300, 30_000, 5, length=30)
    source, job = rows_of(X, y), job_of(100)
    monkeypatch.setattr(plan, "_FEATURE_BYTES", 70_000)
    outcome = fitted(source, job=job)
    kept = outcome.model.features
    assert 1000 < len(kept) < outcome.n_used and f"commonest {len(kept):,} of" in caplog.text
    assert max(job.ledger) <= job.budget.total_bytes
    beta, constant = ridge(dense(X[:, kept]), one_hot(y), 0.1)
    assert_close(outcome.scores, X[:50][:, kept] @ beta + constant, 1e-3)
    with pytest.raises(BudgetError, match="With 1,000 features it needs"):
        fitted(source, job=job_of(30))


def test_hundreds_of_classes_over_100_000_features_fit_a_gigabyte():
    source = rows_of(*documents(600, 1000, 500))
    info = replace(source.info, n_rows=10**7, nnz=10**9, n_features=100_000, longest_row=5000)
    shape = plan.Shape.of(info, Targets("classification").including(info), 100_000)
    budget = Budget(1 << 30, 100 * MIB, 8)
    assert plan.feature_limit(shape, budget) == 100_000
    assert plan.plan_linear(shape, budget).planned_bytes <= 1 << 30


def test_overflow_is_named():
    X, y = blobs()
    with pytest.raises(DataError, match="--direct-scale"):
        fitted(rows_of(X * 1e60, y))


def learned_on(change, model, old, new):
    known = Targets("classification").including(old.info)
    targets = known.including(new.info)
    weights, moments = model.in_columns(known.columns(targets.keys))
    return change(replace(model, weights=weights, moments=moments), new, targets, job_of())


@pytest.mark.parametrize("loss", LOSSES)
def test_a_refit_with_new_classes_and_features_is_the_fit_on_those_rows(loss):
    X, y = documents(400, 600, 5)
    old, new = rows_of(X[y > 2][:60], y[y > 2][:60]), rows_of(X[100:], y[100:])
    model = learned_on(fitting.refit_linear, fitted(old, loss).model, old, new)
    expected = fitted(new, loss).model
    assert model.features.tolist() == expected.features.tolist()
    assert_close(model.codes(old.block), expected.codes(old.block), 2e-3)


def test_an_update_is_exact_for_ridge_on_one_feature():
    X, y = blobs(300, 1)
    first = (np.arange(300) < 100) & (y > 0)
    old, new = rows_of(X[first] + 3, y[first]), rows_of(X[~first] + 3, y[~first])
    model = learned_on(fitting.update_linear, fitted(old).model, old, new)
    expected = reference("squared", X + 3, one_hot(y), 0.1, None)
    assert_close(model.codes(rows_of(X + 3, y).block), expected, 1e-5)


@pytest.mark.parametrize("sorted_by_class", [False, True])
@pytest.mark.parametrize(("loss", "C"), [("squared", 1.0), ("hinge", 1.0), ("logistic", 10.0)])
def test_updates_come_close_to_training_on_everything(loss, C, sorted_by_class):
    (X, y), (probe, truth) = (documents(2400, 3000, 6, seed=seed) for seed in (0, 1))
    is_first = (np.arange(2400) < 1200) & (y < 5)
    rest, old = np.flatnonzero(~is_first), rows_of(X[is_first], y[is_first])
    rest = rest[np.argsort(y[rest], kind="stable")] if sorted_by_class else rest
    everything, probe = rows_of(X, y), rows_of(probe, truth).block
    model = fitted(old, loss, C, scale="unit").model
    for rows in np.array_split(rest, 5):
        batch = BlockSource(everything.block.take(rows), labels=everything.info.labels)
        model, old = learned_on(fitting.update_linear, model, old, batch), everything
    right, best = (
        m.codes(probe).argmax(axis=1) == truth
        for m in (model, fitted(everything, loss, C, scale="unit").model)
    )
    assert right.mean() > best.mean() - (0.05 if sorted_by_class else 0.02)
    assert right[truth == 5].mean() > 0.8 * best[truth == 5].mean()
