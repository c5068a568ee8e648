"""A dask cluster on loopback that is set up wrongly, or dies, ends the job with a clear error."""

import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pytest

import ooc_elm
from ooc_elm import WorkerError
from ooc_elm.runtime import dask_cluster
from ooc_elm.runtime.executors import connect, run_remotely

distributed = pytest.importorskip("distributed")

_NODE = """
import asyncio, logging, sys
from distributed import Scheduler, Worker

logging.disable()
place = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}

async def serve(folder, address=None):
    if address:
        node = Worker(address, nthreads=1, local_directory=folder, **place)
    else:
        sys.modules["ooc_elm"] = None  # the scheduler must not need it
        node = Scheduler(port=0, **place)
    async with node:
        print(node.address, flush=True)
        await node.finished()

asyncio.run(serve(*sys.argv[1:]))
"""


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A client, and the processes of its scheduler and its one worker."""
    monkeypatch.setattr(dask_cluster, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(dask_cluster, "NO_WORKERS_SECONDS", 0.2)
    with ExitStack() as stack:

        def start(*address):
            command = [sys.executable, "-c", _NODE, tmp_path, *address]
            node = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(node.kill)
            return node, node.stdout.readline().strip()

        scheduler, address = start()
        worker, _ = start(address)
        client = distributed.Client(address, timeout=5, set_as_default=False)
        yield stack.enter_context(client), scheduler, worker


def results(connected, *calls):
    return run_remotely(calls, 1, connected)


def test_workers_are_checked_and_the_last_ones_death_ends_the_job(cluster, monkeypatch):
    client, _, worker = cluster
    with connect(client, None) as connected:
        assert list(results(connected, partial(pow, 2, 3))) == [8]
        with pytest.raises(ZeroDivisionError):
            list(results(connected, partial(divmod, 1, 0)))

    with monkeypatch.context() as patch:
        patch.setattr(dask_cluster, "sys", SimpleNamespace(version_info=(3, 4)))
        with pytest.raises(WorkerError, match=r"this command runs 3\.4"):
            ooc_elm.train("rows.h5", cluster=client)
    with monkeypatch.context() as patch:
        patch.setattr(ooc_elm, "__version__", "0.1")
        with pytest.raises(WorkerError, match=r"has ooc-elm .* Install ooc-elm 0\.1 for every"):
            ooc_elm.train("rows.h5", cluster=client)

    client.run(exec, "import sys; sys.modules['ooc_elm'] = None")
    with pytest.raises(WorkerError, match=r"worker at tcp://.* cannot import ooc-elm"):
        ooc_elm.train("rows.h5", cluster=client)
    with pytest.raises(WorkerError, match="joined the cluster later cannot import"):
        list(results(connected, partial(pow, 2, 3)))

    worker.kill()
    with pytest.raises(WorkerError, match="workers died"):
        list(results(connected, partial(pow, 2, 3)))


def test_the_schedulers_death_ends_the_job(cluster):
    client, scheduler, _ = cluster
    with connect(client.scheduler.address, None) as connected:
        running = results(
            connected, partial(pow, 2, 3), partial(exec, "import time; time.sleep(99)")
        )
        assert next(running) == 8
        scheduler.kill()
        with pytest.raises(WorkerError, match="scheduler stopped answering"):
            next(running)
        with pytest.raises(WorkerError, match="scheduler stopped answering"):
            list(results(connected, partial(pow, 2, 3)))
