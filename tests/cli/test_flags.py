"""Every flag is honoured or refused, by the command line and by the library."""

import click
import numpy as np
import pytest
from support import blobs

import ooc_elm
from ooc_elm import OptionError
from ooc_elm.cli.main import cli

X, Y = blobs(90, 4)
FIXED = {"method": "rkelm", "hidden": 20, "C": 1}


def run(line):
    cli.main(line.split(), standalone_mode=False)


@pytest.mark.parametrize("name", cli.commands)
def test_no_flag_silently_replaces_its_first_value(name):
    for option in cli.commands[name].params:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            with pytest.raises(OptionError, match="is both 0 and 1"):
                run(f"{name} {option.opts[0]} 0 {option.opts[-1]} 1")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train a.svm --direct --no-direct", "--direct and --no-direct are both given"),
        ("train a.svm --test-labels z", "--test-labels has the labels of --test"),
        ("train a.svm --slim --updatable", "--slim drops the sums"),
        ("convert a.csv --drop z --categorical z", "both name 'z'"),
    ],
)
def test_flags_that_void_each_other_are_refused(line, message):
    with pytest.raises(OptionError, match=message):
        run(line)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"direct": False, "direct_c": 5}, "--direct-c would have no effect"),
        ({"method": "rkelm", "direct_c": 5}, "--direct-c would have no effect"),
        ({"cells": 0, "cell_nodes": 5}, "--cell-nodes would have no effect"),
        ({"cells": 2, "map": "none", "map_steps": 5}, "--map-steps would have no effect"),
        ({"method": "elm", "kernel": "rbf"}, "--kernel would have no effect"),
        ({"slim": True}, "slim needs output="),
        ({"sep": ";"}, "--sep is for CSV text"),
        ({"encoding": "cp1252"}, "--encoding is for text files"),
        ({"drop": "x"}, "--drop is for tables"),
    ],
)
def test_an_option_without_effect_is_refused(options, message):
    with pytest.raises(OptionError, match=message):
        ooc_elm.train(X, Y, **options)


@pytest.mark.parametrize("option", ["drop", "weight", "group", "categorical", "exposure"])
def test_a_store_takes_only_the_roles_that_it_was_converted_with(option, tmp_path):
    pytest.importorskip("pyarrow")
    table = tmp_path / "a.csv"
    np.savetxt(table, np.c_[X[:, :2], Y + 1, Y], "%g", ",", header="a,b,z,y", comments="")
    ooc_elm.convert(table, store := tmp_path / "a.h5", target="y").close()
    for call in (ooc_elm.train, ooc_elm.export):
        with pytest.raises(OptionError, match=f"converted without --{option} z"):
            call(store, **{option: "z"})
    ooc_elm.convert(table, store, target="y", **{option: "z"}).close()
    assert ooc_elm.sample(store, tmp_path / "b.h5", rows=5, **{option: "z"}).n_rows == 5


def test_a_model_has_no_rows_to_read(tmp_path):
    model = ooc_elm.train(X, Y, output=tmp_path / "m.h5", **FIXED)
    with pytest.raises(OptionError, match="--target is for reading rows"):
        run(f"info {tmp_path / 'm.h5'} --target y")
    with pytest.raises(TypeError, match="'output'"):
        model.predict(X, output="lost.txt")
