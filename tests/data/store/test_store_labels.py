"""Stores whose checksums hold, but whose labels contradict their list."""

import h5py
import numpy as np
import pytest
from support import store

from ooc_elm import DataError, open_dataset
from ooc_elm.data.labels import KINDS
from ooc_elm.data.store import layout


@pytest.mark.parametrize(
    "changes",
    [
        {"label_kind": KINDS.index("integer")},
        {"label_kind": KINDS.index("real")},
        {"label_kind": KINDS.index("integer"), "labels_listed": 0},
        {"label_keys": 1},
    ],
)
def test_labels_that_cannot_be_decoded_are_damage(changes, tmp_path):
    path = store(tmp_path / "rows.h5", np.eye(2), ["cat", "dog"])
    with h5py.File(path, "r+") as file:
        for name, value in changes.items():
            if name in layout.ATTRIBUTES:
                file.attrs.modify(name, np.uint64(value))
            else:
                file[name][:] += np.uint64(value)
        attributes = {name: int(file.attrs[name]) for name in layout.ATTRIBUTES}
        identity = layout.identity_of(attributes, (file[name][:] for name in layout.CATALOGUE))
        file.attrs.modify("identity", np.bytes_(identity))
    for read in (lambda data: list(data.blocks()), lambda data: data.take([0])):
        with pytest.raises(DataError, match=r"damaged.*label"), open_dataset(path) as data:
            read(data)
