"""Memory and descriptors do not grow with the number of inputs, nor with their rows' sizes."""

import io
import os
import pickle
import shutil
import sys
import tracemalloc
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace

import h5py
import numpy as np
import pytest
from row_helpers import doubled, linux_only, numbered_block, rows_of, run_python, stored, whole
from support import blobs, fit, libsvm, store

import ooc_elm
from ooc_elm.cli.mistakes import refuse_output_given_as_data
from ooc_elm.cli.printing import print_json
from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.opening import open_rows
from ooc_elm.data.raw_file import RawFile
from ooc_elm.errors import BudgetError, DataError, OptionError, OutputError
from ooc_elm.passes.loop import tiles
from ooc_elm.passes.planner import Footprint, plan_pass
from ooc_elm.runtime.machine import Budget

MIB = 1 << 20


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(paths, mem="1G"):
    return open_rows(paths, budget=Budget.resolve(mem, 1))


def copies(path, count):
    return [shutil.copy(path, f"{number}-{path}") for number in range(count)]


@contextmanager
def allocating_at_most(n_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] <= n_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@linux_only
def test_more_inputs_than_descriptors_train_as_one_file_does():
    X, y = blobs(320)
    names = []
    for part in range(80):
        rows = slice(4 * part, 4 * part + 4)
        names.append(f"{part}.svm" if part % 2 else store(f"{part}.h5", X[rows], y[rows]))
        if part % 2:
            with open(names[-1], "w") as file:
                file.write(libsvm(X[rows], y[rows]))
    code = """
        import resource, sys, ooc_elm
        resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
        ooc_elm.train(sys.argv[1:], like="like.h5", jobs=1, output="parts.h5")
    """
    expected = fit(store("all.h5", X, y), output="like.h5", index_base=1).decision_function(X)
    assert run_python(code, *names).stderr == ""
    assert np.allclose(ooc_elm.load_model("parts.h5").decision_function(X), expected, atol=1e-4)


def test_lists_of_labels_do_not_add_up():
    rng = np.random.default_rng(0)
    paths = copies(store("rows.h5", rng.random((3000, 1)), rng.random(3000)), 20)
    with allocating_at_most(4 * MIB), opened(paths) as source:
        assert source.info.labels.counts.tolist() == [20] * 3000
        assert source.info.name == "0-rows.h5, 1-rows.h5, 2-rows.h5 and 17 more"
        assert sum(block.n_rows for block in source.blocks()) == 60_000


def test_decompressed_chunks_do_not_add_up():
    with h5py.File("rows.h5", "w") as file:
        file.create_dataset("X", data=np.eye(500, 1000), chunks=(500, 1000), compression="gzip")
    paths = [f"{path}:/X" for path in copies("rows.h5", 10)]
    with allocating_at_most(16 * MIB), opened(paths) as source:
        assert sum(block.nnz for block in source.blocks()) == 5000
        assert source.take([4999, 0]).indices.tolist() == [499, 0]


def test_a_chain_reads_in_another_process_and_refuses_a_replaced_file():
    block = numbered_block(10)
    for name in ("a.h5", "b.h5"):
        stored(name, block).close()
    with opened(["a.h5", "b.h5"]) as source:
        assert rows_of(whole(pickle.loads(pickle.dumps(source)))) == 2 * rows_of(block)
        stored("b.h5", doubled(block)).close()
        with pytest.raises(DataError, match=r"b\.h5 is damaged, or was changed or replaced"):
            whole(source)


def test_rows_are_not_picked_from_a_store_that_was_overwritten():
    other = stored("other.h5", doubled(numbered_block(10))).path.read_bytes()
    with stored("rows.h5", numbered_block(10)) as dataset:
        assert dataset.take([3]).values[0] == 4
        dataset.path.write_bytes(other)
        os.utime("rows.h5", (1, 1))  # The clock may not have ticked.
        with pytest.raises(DataError, match="changed"):
            dataset.take([3])


def test_no_command_maps_a_store_which_could_be_truncated_under_it(monkeypatch):
    monkeypatch.delattr(RawFile, "view")
    path = store("rows.h5", *blobs())
    ooc_elm.export(path, "rows.svm")
    ooc_elm.convert([path, "rows.svm"], "twice.h5").close()
    ooc_elm.sample(path, "some.h5", rows=10).close()
    assert fit(path, index_base=1).update("some.h5").evaluate("twice.h5")["n_rows"] == 400


@pytest.mark.parametrize("command", ["convert", "export", "sample"])
@pytest.mark.parametrize("name", ["wide.npy", "wide.h5"])
def test_very_wide_rows_are_refused_before_they_are_read(command, name):
    X = np.ones((2, 1_000_000), np.float32)
    np.save(name, X) if name.endswith("npy") else store(name, X)
    options = {"rows": 1} if command == "sample" else {}
    with allocating_at_most(MIB), pytest.raises(BudgetError, match="Raise --mem to"):
        getattr(ooc_elm, command)(name, "out.h5", mem="24M", **options)
    assert not os.path.exists("out.h5")


def test_long_names_of_labels_are_counted_before_they_are_read():
    store("rows.h5", np.ones((300, 1)), [f"{number:x>20000}" for number in range(300)])
    with allocating_at_most(MIB), pytest.raises(BudgetError, match=r"Opening rows\.h5"):
        ooc_elm.export("rows.h5", "out.svm", mem="20M")


def test_blocks_are_cut_by_labels_as_by_values():
    source = ArraySource(np.ones((2000, 1)), np.ones((2000, 500), np.int8))
    assert (source.info.n_items, source.info.most_items) == (2000 * 501, 501)
    assert max(block.nbytes for block in source.blocks()) < 1.1 * MIB


def test_tiles_are_cut_and_planned_by_labels_as_by_values():
    X, y = np.ones((3000, 1)), np.zeros((3000, 1000), np.int8)
    y[:300] = 1
    sets, classes = ArraySource(X, y), ArraySource(X, y[:, 0])
    plan, lighter = (plan_pass(s.info, Footprint(), Budget(1 << 30, 0, 1)) for s in (sets, classes))
    sizes = [(tile.n_rows, tile.nnz + len(tile.label_keys)) for tile in tiles(sets, 0, 3000, plan)]
    assert np.sum(sizes, axis=0).tolist() == [3000, 303_000]
    assert plan.planned_bytes - lighter.planned_bytes > 50 * np.max(sizes)
    small = replace(plan, tile_values=10_000)
    assert max(len(tile.label_keys) for tile in tiles(sets, 0, 3000, small)) == 10_000


def test_json_is_written_in_pieces():
    matrix = {"confusion_matrix": [[0] * 300 for _ in range(300)]}
    with open(os.devnull, "w") as sink, redirect_stdout(sink), allocating_at_most(MIB):
        print_json(matrix)
    with redirect_stdout(io.StringIO()) as text:
        print_json({"a": [np.float32("nan"), 1]})
    assert text.getvalue() == '{\n  "a": [\n    null,\n    1\n  ]\n}\n'


@pytest.mark.parametrize("what", ["labels", "scores", "proba"])
@pytest.mark.parametrize("name", ["out", "out.h5"])
def test_earlier_predictions_are_not_taken_for_data(what, name):
    X, y = blobs()
    with open("rows.svm", "w") as file:
        file.write(libsvm(X, np.array(["a", "b", "c"])[y]))
    with pytest.raises(OptionError, match=f"no such file.*-o {name}"):
        refuse_output_given_as_data(["rows.svm", name], "abc")
    fit("rows.svm").write_predictions("rows.svm", name, what=what)
    with pytest.raises(OptionError, match=f"holds predictions.*-o {name}"):
        refuse_output_given_as_data(["rows.svm", name], "abc")
    refuse_output_given_as_data([store("rows.h5", X, y), "rows.svm"], "abc")


def test_predict_refuses_its_output_as_a_second_input(cli):
    X, y = blobs()
    fit(store("rows.h5", X, y), output="model.h5").write_predictions("rows.h5", "out")
    done = cli("predict", "model.h5", "rows.h5", "out", ok=False)
    assert done.stdout == "" and "give -o out" in done.stderr


def test_predictions_need_standard_output_only_if_they_go_there(monkeypatch):
    X, y = blobs()
    model = fit(X, y)
    monkeypatch.setattr(sys, "stdout", None)
    model.write_predictions(X, "out")
    assert np.loadtxt("out").tolist() == model.predict(X).tolist()
    with pytest.raises(OutputError, match="closed"):
        model.write_predictions(X)
