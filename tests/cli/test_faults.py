"""Each fault is really caused, while the command is held in the middle of its Gram pass."""

import os
import shutil
import signal
from contextlib import suppress

import psutil
import pytest
from commands import Command
from row_helpers import linux_only
from support import assert_same_model, blobs, fit, store

from ooc_elm import ModelError, load_model
from ooc_elm.passes.tally import Tally

pytestmark = linux_only

X, Y = blobs(12_000)
TRAIN = ["train", "rows.h5", "-o", "model.h5", "--method", "fsvd", "--hidden", 12, "-C", 10]


@pytest.fixture
def rows(tmp_path):
    return store(tmp_path / "rows.h5", X, Y)


@pytest.fixture
def train(rows):
    def start(*args, jobs=1, hold_at=(2,), **options):
        # Only the tests that ask for checkpoints get them, however slow the machine is.
        args += ("--checkpoint-every", 1e6) * ("--checkpoint-every" not in args)
        return Command([*TRAIN, "--jobs", jobs, *args], rows.parent, hold_at, **options)

    return start


def assert_only(rows, *names):
    assert sorted(os.listdir(rows.parent)) == sorted([rows.name, *names])


def assert_unbroken(rows, **options):
    assert_same_model(load_model(rows.with_name("model.h5")), fit(rows, **options), X[:50], 1e-9)
    assert_only(rows, "model.h5")


@pytest.mark.parametrize(("precision", "jobs"), [("float64", 2), ("int8", 1)])
def test_resume_after_a_kill_redoes_only_the_rest(train, rows, precision, jobs, monkeypatch):
    with train("--checkpoint-every", 0, "--precision", precision, jobs=jobs) as command:
        n_done = command.held()
        assert len(command.workers()) == (jobs if jobs > 1 else 0)
        command.kill()
        command.finish(-signal.SIGKILL)
    counted, count = [], Tally.count

    def spy(self, block, *others):
        counted.append(block.n_rows)
        count(self, block, *others)

    monkeypatch.setattr(Tally, "count", spy)
    model = fit(rows, precision=precision, output=rows.with_name("model.h5"), resume=True)
    assert n_done > 0 and sum(counted) == len(X) - n_done + model.info()["held_out"]["n_rows"]
    assert_unbroken(rows, precision=precision)


def test_a_checkpoint_of_another_run_is_refused(train, rows):
    with train("--checkpoint-every", 0) as command:
        command.held()
    resuming = {"output": rows.with_name("model.h5"), "resume": True}
    for options, cause in [({"seed": 1}, "--seed 0, not 1"), ({"hidden": 9}, "--hidden 12, not 9")]:
        with pytest.raises(ModelError, match=cause):
            fit(rows, **resuming, **options)
    with pytest.raises(ModelError, match="other data"):
        fit(store(rows, X, Y[::-1]), **resuming)
    os.truncate(rows.with_name("model.h5.checkpoint"), 5000)
    with pytest.raises(ModelError, match="checkpoint"):
        fit(rows, **resuming)
    fit(rows, output=resuming["output"])
    assert_unbroken(rows)


def test_resume_keeps_the_direct_links(train, rows):
    with train("--checkpoint-every", 0, "--direct", "--direct-c", 1, "--direct-scale", "none") as c:
        c.held()
    options = {"direct": True, "direct_c": 1, "direct_scale": "none"}
    fit(rows, output=rows.with_name("model.h5"), resume=True, **options)
    assert_unbroken(rows, **options)


def test_a_killed_worker_is_replaced(train, rows):
    with train(jobs=2) as command:
        command.held()
        command.workers()[0].kill()
        assert "worker was killed" in command.finish()[1]
    assert_unbroken(rows)


@pytest.mark.slow
def test_workers_that_keep_dying_are_reported(train, rows):
    with train(jobs=2, hold_at=range(1, 999), task_flops=5e6) as command:
        while command.stdout.readline():
            command.note_family()
            for worker in command.workers():
                with suppress(psutil.NoSuchProcess):  # the pool ends the others after one death
                    worker.kill()
            command.release()
        assert "killed 3 times. The likely cause" in command.finish(1)[1]
    assert_only(rows)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_workers_and_no_files(train, rows, number):
    with train(jobs=2) as command:
        command.held()
        assert len(command.workers()) == 2
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if number == signal.SIGINT else os.kill)(command.pid, number)
        assert len(command.finish(128 + number)[1].splitlines()) == 1
    assert_only(rows)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_lands_in_a_finaliser_still_stops_the_command(train, rows, number):
    setup = f"""
import time, weakref
def offer_and_signal(*arguments):
    weakref.finalize(set(), signal.raise_signal, {int(number)})
    time.sleep(30)
Checkpoints.offer = offer_and_signal
"""
    with train(hold_at=(), setup=setup) as command:
        assert len(command.finish(128 + number)[1].splitlines()) == 1
    assert_only(rows)


@pytest.mark.parametrize(("jobs", "limit"), [(1, 12_000), (2, 1000)])
def test_a_full_disk_keeps_the_earlier_model(train, rows, jobs, limit):
    fit(rows, seed=1, output=rows.with_name("model.h5"))
    setup = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))"
    with train("--checkpoint-every", 0, jobs=jobs, hold_at=(), setup=setup) as command:
        assert "too large" in command.finish(1)[1]
    assert_unbroken(rows, seed=1)


@pytest.mark.parametrize("output", ["missing/model.h5", "rows.h5/model.h5", "rows.h5"])
def test_an_unusable_output_is_found_before_the_pass(train, rows, output):
    with train("-o", output, hold_at=(1,)) as command:
        progress, errors = command.finish(1)
    assert not progress and output.split("/")[0] in errors
    assert_only(rows)


def test_a_read_only_folder_is_found_before_the_pass(train, rows):
    rows.with_name("locked").mkdir(0o500)
    if os.access(rows.with_name("locked"), os.W_OK):
        pytest.skip("this user may write anywhere")
    with train("-o", "locked/model.h5", hold_at=(1,)) as command:
        progress, errors = command.finish(1)
    assert not progress and "locked" in errors


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_closed_pipe_ends_predict_quietly(rows, jobs):
    fit(rows, output=rows.with_name("model.h5"))
    args = ["predict", "model.h5", "rows.h5", "--scores", "--jobs", jobs]
    with Command(args, rows.parent) as command:
        assert len(command.stdout.readline().split()) == 3
        command.note_family()
        command.stdout.close()
        assert command.finish(141)[1] == ""
    assert_only(rows, "model.h5")


def test_two_trainings_of_one_output_each_leave_a_whole_model(train, rows):
    with train("--checkpoint-every", 0) as slow:
        slow.held()
        fit(rows, seed=1, output=rows.with_name("model.h5"))
        assert_unbroken(rows, seed=1)
        slow.finish()
    assert_unbroken(rows)


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("change", ["replaced", "overwritten", "truncated"])
def test_a_store_changed_during_training_mixes_no_rows(train, rows, change, jobs):
    expected, other = fit(rows), store(rows.with_name("other.h5"), X[::-1] * 2, Y)
    with train(jobs=jobs) as command:
        command.held()
        if change == "truncated":
            os.truncate(rows, 5000)
        else:
            (os.replace if change == "replaced" else shutil.copyfile)(other, rows)
        if (change, jobs) == ("replaced", 1):  # The first file is still open.
            command.finish()
            assert_same_model(load_model(rows.with_name("model.h5")), expected, X[:50])
        else:
            assert "rows.h5" in command.finish(1)[1]
            assert set(os.listdir(rows.parent)) <= {"rows.h5", "other.h5"}
