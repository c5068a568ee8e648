"""A damaged or foreign model file is refused, and never gives other answers."""

import h5py
import numpy as np
import pytest
from support import assert_same_model, blobs, fit, store

from ooc_elm import ModelError, load_model

X, Y = blobs(100)


@pytest.fixture
def path(tmp_path):
    fit(X, Y, output=tmp_path / "model.h5")
    return tmp_path / "model.h5"


def flip(path, offset, bit=0):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1 << bit
    path.write_bytes(content)


def test_a_truncated_file(path):
    content = path.read_bytes()
    for size in [0, 7, *range(100, len(content), 1999), len(content) - 1]:
        path.write_bytes(content[:size])
        with pytest.raises(ModelError, match=r"model\.h5"):
            load_model(path)


def test_a_flipped_bit_is_found_or_harmless(path):
    expected, rng, refusals = load_model(path), np.random.default_rng(0), 0
    for offset in rng.choice(np.flatnonzero(np.fromfile(path, np.uint8)), 150):
        flip(path, offset, bit := rng.integers(8))
        try:
            model = load_model(path).solve(10)
        except ModelError:
            refusals += 1
        else:
            assert_same_model(model, expected, X, 1e-12)
        flip(path, offset, bit)
    assert refusals > 100


def test_large_sums_are_read_and_checked_only_when_needed(path):
    model = fit(X, Y, method="elm", hidden=600, output=path)
    opened_before = load_model(path)
    model.save(path)
    with h5py.File(path) as file:
        offset = file["sums/gram"].id.get_offset()
    flip(path, offset + 5000)
    damaged = load_model(path)
    for n_rows in (1, 50):
        with pytest.raises(ModelError, match="Gram matrix"):
            damaged.update(X[:n_rows], Y[:n_rows])
    with pytest.raises(ModelError, match="Gram matrix"):
        damaged.save(path)
    assert_same_model(damaged, model, X, 1e-12)
    assert_same_model(opened_before.update(X, Y), model.update(X, Y), X)


def test_foreign_files(tmp_path):
    (tmp_path / "text").write_text("1 1:1\n")
    store(tmp_path / "store", X, Y)
    (tmp_path / "folder").mkdir()
    with h5py.File(tmp_path / "matrix", "w") as file:
        file["header"] = X
    for name in ("text", "store", "folder", "matrix", "missing"):
        with pytest.raises(ModelError, match=name):
            load_model(tmp_path / name)


def test_a_newer_version(path, cli):
    with h5py.File(path, "r+") as file:
        (name,) = (name for name in file.attrs if "version" in name)
        file.attrs.modify(name, file.attrs[name] + 1)
    assert "newer" in cli("info", path, ok=False).stderr
