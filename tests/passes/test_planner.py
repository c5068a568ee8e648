"""Plans are pure functions of sizes, so machines and files that we lack can be planned for."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import blobs, fit

from ooc_elm import BudgetError
from ooc_elm.data.labels import NO_LABELS
from ooc_elm.data.source import SourceInfo
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.planning import NodePlanner
from ooc_elm.passes.gram import gram_footprint
from ooc_elm.passes.sizing import Sizing
from ooc_elm.runtime.machine import Budget

MIB, GIB = 2**20, 2**30
# What merging a byte of a worker's sums costs, in float32 operations.
MERGING_FLOPS = 150


def sizing(mem, cores, n_rows=10**8, width=60_000, length=80):
    info = SourceInfo(
        "rows", n_rows, width, n_rows * length, 1, False, 4 * length, 12 * MIB, False, NO_LABELS
    )
    return NodePlanner(Sizing(info, 20, Budget(mem, 60 * MIB, cores), shareable=True))


def settings_of(method, hidden, precision=None):
    free = frozenset() if precision else frozenset({"precision"})
    return NodeSettings(method, hidden, precision=precision or "int8", free=free)


@settings(max_examples=60)
@given(
    mem=st.integers(150, 20_000),
    cores=st.integers(1, 128),
    n_rows=st.integers(1, 10**10),
    hidden=st.integers(1, 60_000),
    method=st.sampled_from(["fsvd", "rkelm", "elm"]),
    precision=st.sampled_from([None, "float32", "float64", "int8"]),
)
def test_a_plan_fits_or_its_advice_does(mem, cores, n_rows, hidden, method, precision):
    sizes = sizing(mem * MIB, cores, n_rows)
    options = settings_of(method=method, hidden=hidden, precision=precision)
    try:
        plan = sizes.checked_plan(options)
    except BudgetError as error:
        enough = int(re.search(r"--mem to (\d+)M", str(error))[1])
        assert sizing(enough * MIB, cores, n_rows).fits(options)
        if advice := re.search(r"--hidden (\d+)", str(error)):
            assert sizes.fits(replace(options, hidden=int(advice[1])))
    else:
        assert plan == sizes.plan(options) and plan.planned_bytes <= mem * MIB
        assert 1 <= plan.main_pass.processes * plan.main_pass.threads <= cores


def test_memory_does_not_grow_with_the_rows_or_the_largest_index():
    options = settings_of(method="fsvd", hidden=1000)
    plans = [
        sizing(8 * GIB, 2, n_rows, width).plan(options).planned_bytes
        for n_rows, width in [(10**7, 2**40), (10**11, 2**40), (10**7, 2**62)]
    ]
    assert max(plans) <= 1.001 * min(plans)


@pytest.mark.parametrize("cores", [32, 128])
@pytest.mark.parametrize("hidden", [1000, 4000, 10_000])
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_large_machines_are_kept_busy_and_merging_is_cheap(cores, hidden, precision):
    sizes = sizing(8 * GIB, cores)
    plan = sizes.checked_plan(
        settings_of(method="fsvd", hidden=hidden, precision=precision)
    ).main_pass
    assert plan.processes * plan.threads >= 0.9 * cores
    footprint = gram_footprint(sizes.sizing.info, hidden, 20, precision, 0)
    round_of_tasks = plan.task_rows * footprint.flops / plan.threads
    # The aim is a tenth; cutting the rows into equal rounds can halve a task.
    assert plan.processes * footprint.result * MERGING_FLOPS <= 0.2 * round_of_tasks


def test_small_jobs_stay_in_process():
    assert (
        not sizing(8 * GIB, 8, 5000).plan(settings_of(method="fsvd", hidden=500)).main_pass.remote
    )


def test_a_refusal_names_the_bytes_and_a_size_that_trains():
    X, y = blobs(300)
    with pytest.raises(BudgetError, match=r"\(\d+ bytes\)") as refusal:
        fit(X, y, method="elm", hidden=20_000, mem="60M")
    hidden = int(re.search(r"--hidden (\d+)", str(refusal.value))[1])
    model = fit(X, y, method="elm", hidden=hidden, mem="60M")
    assert model.n_hidden == hidden and model.info()["memory"]["planned_bytes"] <= 60 * MIB
    with pytest.raises(BudgetError, match="rkelm"):
        fit(*blobs(20_000), method="kelm", mem="200M")


def test_a_dry_run_plans_and_writes_nothing(tmp_path):
    plan = fit(*blobs(), dry_run=True, mem="1G", output=tmp_path / "model.h5")
    assert 0 < plan["memory"]["planned_bytes"] <= plan["memory"]["budget_bytes"] == GIB
    assert not list(tmp_path.iterdir())
