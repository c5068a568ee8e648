"""The fuzzer's cases for model files."""

from __future__ import annotations

import json
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import h5py
import numpy as np
import xxhash
from fuzz_damage import mutate, mutate_tree, replace_dataset, require
from scipy import sparse

import ooc_elm
from ooc_elm.runtime.records import SHELF_NAME

CELLS = {"cells": 3, "cell_nodes": 5, "cell_kernel": "laplace", "cell_width": 2, "cell_c": 10}
RECIPES: list[dict[str, Any]] = [
    {"method": "fsvd", "hidden": 8, "direct": True},
    {"method": "rkelm", "hidden": 8, "precision": "int8", "gamma": 1, "scale": "tfidf"},
    {"method": "elm", "hidden": 8, "activation": "tanh(z)**2", "task": "regression"},
    {"method": "kelm", "gamma": 1, "task": "multilabel"},
    {"method": "rkelm", "hidden": 8, "gamma": 1, "map": "full", "map_steps": 4} | CELLS,
    {"method": "elm", "hidden": 8, "map": "none", "task": "regression"} | CELLS,
]
X = sparse.csr_array(sparse.random(60, 200, 0.05, random_state=0))
Y = np.arange(60) % 3


@cache
def sound_model(recipe: int, path: Path) -> tuple[bytes, np.ndarray]:
    """A model's file, and its scores."""
    model = ooc_elm.train(X, Y, C=1, jobs=1, output=path, **RECIPES[recipe])
    return path.read_bytes(), model.decision_function(X, jobs=1)


def forge(path: Path, rng: Random) -> None:
    """Damage the header, an array or a cell, and mend the checksums to reach the code behind."""
    with h5py.File(path, "r+") as file:
        header = json.loads(file["header"][:].tobytes())
        listings = [name for name in header["checksums"] if name.endswith("/listing")]
        if rng.random() < 0.4:
            mutate_tree(rng, header)
        else:
            if listings and rng.random() < 0.5:
                name = rng.choice(listings)
                array = _damage_bundle(rng, file[name].parent[SHELF_NAME], file[name][()])
            else:
                name = rng.choice(list(header["checksums"]))
                array = _damaged_array(rng, file[name][()])
            replace_dataset(file, name, array)
            header["checksums"][name] = xxhash.xxh3_64_hexdigest(array.tobytes())
        sign(file, header)


def sign(file: h5py.File, header: dict[str, Any]) -> None:
    text = json.dumps(header).encode()
    replace_dataset(file, "header", np.frombuffer(text, np.uint8))
    file.attrs.modify("header_checksum", np.bytes_(xxhash.xxh3_64_hexdigest(text)))


def _damage_bundle(rng: Random, shelf: h5py.Dataset, listing: np.ndarray) -> np.ndarray:
    """Change one cell's bytes, as often its shapes as its numbers, and return the new listing."""
    cell = rng.choice(np.flatnonzero(listing[:, 0]).tolist())
    start, length = int(listing[:cell, 0].sum()), int(listing[cell, 0])
    part = slice(start, start + rng.choice([length, min(length, 104)]))
    shelf[part] = np.frombuffer(mutate(rng, shelf[part].tobytes(), keep_size=True), np.uint8)
    listing[cell, 1] = xxhash.xxh3_64_intdigest(shelf[start : start + length].tobytes())
    return listing


def _damaged_array(rng: Random, array: np.ndarray) -> np.ndarray:
    if array.size and rng.random() < 0.6:
        content = mutate(rng, array.tobytes(), keep_size=True)
        return np.frombuffer(content, array.dtype).reshape(array.shape)
    with np.errstate(all="ignore"):
        retyped = array.astype(rng.choice(["i1", "i4", "u8", "f4"]))
    return np.ascontiguousarray(rng.choice([array[1:], array[..., :0], array[None], retyped]))


def fuzz_model(rng: Random, path: Path) -> None:
    """A damaged model is refused or unchanged. A forged one cannot crash or stall the process."""
    content, expected = sound_model(rng.randrange(len(RECIPES)), path)
    forged = rng.random() < 0.7
    path.write_bytes(content if forged else mutate(rng, content, keep_size=rng.random() < 0.8))
    if forged:
        forge(path, rng)
    try:
        model = ooc_elm.load_model(path, mem="256M")
    except ooc_elm.OocElmError:
        return
    # Parts that were forged not to fit each other may raise any error once they are used.
    with suppress(Exception if forged else ooc_elm.OocElmError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scores = model.decision_function(X, mem="256M", jobs=1)
        require(forged or np.allclose(scores, expected), "damage changed the scores")
        model.update(X[:3], Y[:3], mem="256M", jobs=1).update(X, Y, mem="256M", jobs=1)
