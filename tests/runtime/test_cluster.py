"""The same tasks on a dask scheduler and workers that these tests start on loopback."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from commands import Command
from support import assert_close, assert_same_model, blobs, fit, store, use_workers

from ooc_elm import OptionError, load_model, train

X, Y = blobs(8000)
_WORKER = """
import asyncio, sys
from distributed import Worker

async def work():
    async with Worker(
        sys.argv[1], host="127.0.0.1", nthreads=1, dashboard=False,
        dashboard_address="127.0.0.1:0", local_directory=sys.argv[2],
    ) as worker:
        await worker.finished()

asyncio.run(work())
"""


@pytest.fixture
def rows(tmp_path):
    return store(tmp_path / "rows.h5", X, Y)


@pytest.fixture
def cluster(tmp_path_factory):
    """A client, and the processes of its two workers."""
    distributed = pytest.importorskip("distributed")
    place = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            distributed.LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **place)
        )
        command = [sys.executable, "-c", _WORKER, scheduler.scheduler_address]
        command.append(str(tmp_path_factory.mktemp("dask")))
        workers = [stack.enter_context(subprocess.Popen(command)) for _ in range(2)]
        for worker in workers:
            stack.callback(worker.kill)
        client = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield client, workers


def test_a_cluster_gives_the_local_model_even_when_a_worker_dies(cluster, rows, monkeypatch):
    (client, workers), local = cluster, fit(rows)
    use_workers(monkeypatch)
    model = fit(rows, cluster=client)
    assert model.info()["processes"] == 2
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert_same_model(model, local, X[:50], 1e-9)
    assert_close(model.decision_function(rows, cluster=client), local.decision_function(X))

    args = ["train", rows, "--method", "fsvd", "--hidden", 12, "-C", 10]
    with Command([*args, "--cluster", client.scheduler.address], rows.parent, [2]) as command:
        assert command.held() < len(X) / 2
        workers[0].kill()
        command.finish()
    assert_same_model(load_model(rows.with_name("rows.model.h5")), local, X[:50], 1e-9)
    assert sorted(os.listdir(rows.parent)) == ["rows.h5", "rows.model.h5"]


def test_the_networks_head_is_summed_on_a_cluster(cluster, rows, monkeypatch):
    client, start = cluster[0], train(X[:999] + 0.1, Y[:999], method="network", passes=2, jobs=1)
    local = fit(rows, like=start)
    use_workers(monkeypatch)
    model = fit(rows, like=start, cluster=client)
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert_same_model(model, local, X[:50])
    model.update(rows, again=True, cluster=client).forget(rows, cluster=client)
    assert_same_model(model, local, X[:50])


def test_any_executor_serves_as_a_cluster(rows, monkeypatch):
    class Counting(ThreadPoolExecutor):
        n_tasks = 0

        def submit(self, call):
            self.n_tasks += 1
            return super().submit(call)

    local = fit(rows)
    use_workers(monkeypatch)
    with Counting(3) as executor:
        model = fit(rows, cluster=executor)
        assert executor.n_tasks > 3
        assert_same_model(model, local, X[:50], 1e-9)
        assert (
            model.evaluate(rows, cluster=executor)["accuracy"] == local.evaluate(X, Y)["accuracy"]
        )
        model.update(rows, again=True, cluster=executor).forget(rows, cluster=executor)
    assert_same_model(model, local, X[:50], 1e-9)
    with pytest.raises(OptionError, match="Executor"):
        fit(rows, cluster=3)
