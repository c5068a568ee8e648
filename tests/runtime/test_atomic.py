import os
import stat
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from row_helpers import linux_only, run_python

from ooc_elm.errors import ModelError, OutputError
from ooc_elm.runtime.atomic import atomic_output, check_output, require_space, scratch_folder
from ooc_elm.runtime.hdf5 import MODEL_FORMAT, create_hdf5, file_format, open_hdf5


def test_failure_keeps_the_earlier_output(tmp_path):
    output = tmp_path / "out"
    output.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_output(output) as temporary:
        temporary.write_text("new")
        raise KeyboardInterrupt
    assert output.read_text() == "old"
    assert os.listdir(tmp_path) == ["out"]


def test_a_failing_input_is_not_blamed_on_the_output(tmp_path):
    with pytest.raises(FileNotFoundError), atomic_output(tmp_path / "out"):
        (tmp_path / "missing").read_text()


@linux_only
def test_links_and_permissions_survive(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with atomic_output(link) as temporary:
        temporary.write_text("new")
    assert link.is_symlink() and target.read_text() == "new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


@linux_only
@pytest.mark.parametrize("seekable", [False, True])
def test_a_pipe_is_written_and_not_replaced(tmp_path, seekable):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_text)
        with atomic_output(pipe, seekable=seekable) as temporary:
            temporary.write_text("rows")
        assert received.result() == "rows"
    assert pipe.is_fifo()


@linux_only
def test_a_descriptor_of_a_regular_file_is_not_replaced(tmp_path):
    with open(tmp_path / "out", "w+") as file:
        with atomic_output(f"/dev/fd/{file.fileno()}") as temporary:
            temporary.write_text("rows")
        assert file.read() == "rows"


def test_impossible_outputs_are_refused_before_work(tmp_path):
    (tmp_path / "data").touch()
    os.link(tmp_path / "data", tmp_path / "alias")
    for name, cause in {".": "is a folder", "no/out": "not exist", "alias": "an input"}.items():
        with pytest.raises(OutputError, match=cause):
            check_output(tmp_path / name, ["-", tmp_path / "data"])
    with pytest.raises(OutputError, match="Free some space"):
        require_space(tmp_path / "out", 2**62)


@linux_only
def test_an_unwritable_folder_is_refused(tmp_path):
    tmp_path.chmod(0o555)
    code = """
        import os
        from ooc_elm.runtime.atomic import is_writable
        if os.geteuid() == 0:
            os.setuid(65534)
        print(is_writable("."))
    """
    assert run_python(code, cwd=tmp_path).stdout == "False\n"


@linux_only
def test_only_the_temporaries_of_killed_jobs_are_cleared(tmp_path):
    code = """
        import os, sys
        from ooc_elm.runtime.atomic import atomic_output
        with atomic_output(sys.argv[1]) as temporary:
            temporary.write_text("half")
            os.kill(os.getpid(), 9)
    """
    with scratch_folder(tmp_path) as live:
        assert run_python(code, tmp_path / "out").returncode == -9
        assert len(os.listdir(tmp_path)) == 2
        with scratch_folder(tmp_path) as later:
            assert set(tmp_path.iterdir()) == {live, later}
    assert os.listdir(tmp_path) == []


def test_racing_writers_each_end_cleanly(tmp_path):
    def write(digit):
        for _ in range(25):
            with atomic_output(tmp_path / "out") as temporary:
                temporary.write_text(digit * 1000)
            assert (tmp_path / "out").read_text() in {other * 1000 for other in "123"}

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, "123"))
    assert os.listdir(tmp_path) == ["out"]


def test_hdf5_files_are_checked_on_opening(tmp_path):
    path = tmp_path / "model.h5"
    with create_hdf5(path, MODEL_FORMAT, 2, 0) as file:
        file["beta"] = np.arange(100_000)
    assert file_format(path) == MODEL_FORMAT
    with open_hdf5(path, MODEL_FORMAT, 2, ModelError) as file:
        assert (file["beta"][:] == np.arange(100_000)).all()

    def refusal(newest):
        with (
            pytest.raises(ModelError) as caught,
            open_hdf5(path, MODEL_FORMAT, newest, ModelError) as f,
        ):
            f["absent"]
        return str(caught.value)

    assert "damaged" in refusal(2)
    assert "newer" in refusal(1)
    with h5py.File(path, "r+") as file:
        del file.attrs["complete"]
    assert "never finished" in refusal(2)
    path.write_text("1 1:1\n")
    assert "not an HDF5 file" in refusal(2)
    assert file_format(path) is None


@linux_only
def test_a_full_disk_under_hdf5_ends_cleanly(tmp_path):
    code = """
        import resource, h5py, numpy as np
        from ooc_elm.errors import OutputError
        from ooc_elm.runtime.hdf5 import create_hdf5
        for limit in (10, 3000, 50_000):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, 50_000))
            try:
                with create_hdf5("out", "ooc-elm-model", 1, 0) as file:
                    for number in range(100):
                        file[str(number)] = np.arange(100)
            except OutputError as error:
                print(error)
    """
    (tmp_path / "out").write_text("old")
    done = run_python(code, cwd=tmp_path)
    assert (done.returncode, done.stderr, done.stdout.count("Free some space")) == (0, "", 3)
    assert os.listdir(tmp_path) == ["out"] and (tmp_path / "out").read_text() == "old"
