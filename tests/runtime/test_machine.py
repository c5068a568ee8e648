import multiprocessing

import numpy as np
import pytest
from support import blobs, fit, store, use_workers

from ooc_elm.errors import OptionError
from ooc_elm.runtime import machine
from ooc_elm.runtime.machine import Budget, cgroup_cores, cgroup_memory, whole_process
from ooc_elm.runtime.sizes import format_size, parse_size


@pytest.mark.parametrize(
    ("text", "n_bytes"),
    [("8G", 8 << 30), ("512m", 512 << 20), ("1.5GiB", 3 << 29), ("2 KB", 2048), (np.int64(7), 7)],
)
def test_sizes_are_powers_of_1024(text, n_bytes):
    assert parse_size(text) == parse_size(format_size(n_bytes)) == n_bytes


@pytest.mark.parametrize("text", ["", "G", "-1G", "0", "8X", "1,5G", "nan", 0, True, None])
def test_bad_sizes_are_refused(text):
    with pytest.raises(OptionError, match="not a size"):
        parse_size(text)


def test_budget_covers_the_interpreter_only_in_a_command():
    assert Budget.resolve("1G", 300) == Budget(1 << 30, 0, 300)
    with whole_process():
        budget = Budget.resolve(None, None)
    assert budget.total_bytes == machine.memory_limit() // 2
    assert budget.cores == machine.usable_cores()
    assert budget.free_bytes == budget.total_bytes - budget.baseline_bytes
    assert budget.baseline_bytes > 1 << 20
    with pytest.raises(OptionError, match="--jobs"):
        Budget.resolve(None, 0)


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


def test_version_2_takes_the_tightest_ancestor(tmp_path):
    files = {
        "proc/self/cgroup": "0::/a/b",
        "proc/self/mountinfo": "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw",
        "sys/fs/cgroup/a/memory.max": "1000",
        "sys/fs/cgroup/a/cpu.max": "150000 100000",
        "sys/fs/cgroup/a/b/memory.max": "max",
        "sys/fs/cgroup/a/b/cpu.max": "max 100000",
        "sys/fs/cgroup/other/memory.max": "5",
    }
    assert (cgroup_memory(tree(tmp_path, files)), cgroup_cores(tmp_path)) == (1000, 2)


def test_version_1_inside_a_container(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/docker/x/job\n3:cpu,cpuacct:/docker/x\n2:cpuset:/",
        "proc/self/mountinfo": "1 0 0:1 /docker/x /cg/memory rw - cgroup cgroup rw,memory\n"
        "2 0 0:2 /docker/x /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct",
        "cg/memory/memory.limit_in_bytes": "9223372036854771712",
        "cg/memory/job/memory.limit_in_bytes": "2000",
        "cg/cpu/cpu.cfs_quota_us": "50000",
        "cg/cpu/cpu.cfs_period_us": "100000",
    }
    assert (cgroup_memory(tree(tmp_path, files)), cgroup_cores(tmp_path)) == (2000, 1)


def test_version_1_finds_the_limit_of_an_ancestor_that_is_not_mounted(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/pod/x",
        "proc/self/mountinfo": "1 0 0:1 /pod/x /cg/memory rw - cgroup cgroup rw,memory",
        "cg/memory/memory.limit_in_bytes": "9223372036854771712",
        "cg/memory/memory.stat": "rss 7\nhierarchical_memory_limit 30\nhierarchical_memsw_limit 9",
    }
    assert cgroup_memory(tree(tmp_path, files)) == 30


def train_as_if_large(path, pipe):
    with pytest.MonkeyPatch.context() as patch:
        use_workers(patch)
        pipe.send(fit(path, jobs=2).info()["processes"])


def test_a_daemon_process_trains_on_threads(tmp_path):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    rows = store(tmp_path / "rows.h5", *blobs(8000))
    child = context.Process(target=train_as_if_large, args=(rows, theirs), daemon=True)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert ours.recv() == 1


def test_no_cgroups_means_no_limit(tmp_path):
    assert (cgroup_memory(tmp_path), cgroup_cores(tmp_path)) == (None, None)
