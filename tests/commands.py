"""Running the real command so that small data goes to workers, and so that it can be held."""

import subprocess
import sys
import time
from contextlib import suppress

import psutil

from ooc_elm.nightly.measuring import TreeWatcher

_WRAPPER = """
import itertools, signal, sys
from ooc_elm.cli.main import main
from ooc_elm.passes import planner
from ooc_elm.training.checkpoints import Checkpoints

# A test run in the background would pass on that Ctrl-C is ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
planner.WORKER_FLOPS = 0
if {task_flops}:
    planner.TASK_FLOPS, planner._FLOPS_PER_RESULT_BYTE = {task_flops}, 0
offer, tasks = Checkpoints.offer, itertools.count(1)

def offer_and_wait(self, totals, n_done):
    offer(self, totals, n_done)
    if next(tasks) in {hold_at}:
        print(n_done, flush=True)
        sys.stdin.readline()

Checkpoints.offer = offer_and_wait
{setup}
main()
"""


class Command(subprocess.Popen):
    """After each Gram task numbered in `hold_at`, the command waits for `release`."""

    def __init__(self, args, folder, hold_at=(), setup="", task_flops=3e7):
        code = _WRAPPER.format(hold_at=tuple(hold_at), setup=setup, task_flops=task_flops)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-c", code, *map(str, args)]
        super().__init__(command, cwd=folder, text=True, start_new_session=True, **pipes)
        self.family = set()

    def held(self):
        """Wait until the command is held, and return the rows done."""
        line = self.stdout.readline()
        assert line.strip().isdigit(), self.communicate(timeout=60)
        self.note_family()
        return int(line)

    def note_family(self):
        self.family.update(psutil.Process(self.pid).children(recursive=True))

    def release(self):
        self.stdin.write("\n")
        self.stdin.flush()

    def workers(self):
        return [p for p in self.family if is_alive(p) and _is_worker(p)]

    def finish(self, status=0):
        """Standard output and error, once the command and all that it started have ended."""
        output, errors = self.communicate(timeout=120)
        assert self.returncode == status and "Traceback" not in errors, errors
        wait_until(lambda: not any(map(is_alive, self.family)))
        return output, errors

    def __exit__(self, *details):
        self.kill()
        for process in self.family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        super().__exit__(*details)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _is_worker(process):
    with suppress(psutil.NoSuchProcess):  # it may end at any moment
        return "popen_loky" in " ".join(process.cmdline())
    return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "still waiting after a minute"
        time.sleep(0.01)


def peak_bytes(command):
    """The largest summed PSS of a command's process tree, sampled until it ends."""
    with TreeWatcher(command.pid) as watcher:
        command.wait()
    return watcher.peak_bytes
