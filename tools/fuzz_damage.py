"""How the fuzzer damages its inputs, and how it reports a wrong result."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any

import h5py
import numpy as np
import xxhash

from ooc_elm.data.store import layout

_ODD_VALUES = [None, True, 0, -1, 1, 7, 2**31, 2**63, 1e308, float("nan"), "", "x", [], [1], {}]
TOKENS = [
    *b": , # . - + e E 0 9 \0 \xff \xef\xbb\xbf \xff\xfe qid: cost: nan cat 0:0 1e39 1e-46".split(),
    *b"2147483647 9223372036854775807 9007199254740993 16777217 1e999999999999999999".split(),
    *(b" ", b"\t", b"\n", b"\r", b"\r\n", b"3 4 5\n", b"0" * 70, b"7" * 900),
]


class WrongResultError(Exception):
    pass


def require(holds: object, claim: str) -> None:
    if not holds:
        raise WrongResultError(claim)


def mutate(
    rng: Random, original: bytes, keep_size: bool = False, tokens: Sequence[bytes] = TOKENS
) -> bytes:
    data = bytearray(original)
    for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
        at, span = rng.randrange(len(data) + 1), rng.choice([1, 1, 2, 4, 8, 40])
        move = rng.randrange(2 if keep_size else 8)
        if move == 0 and at < len(data):
            data[at] ^= 1 << rng.randrange(8)
        elif move == 1:
            span = len(data[at : at + span])
            data[at : at + span] = rng.choice([rng.randbytes(span), bytes(span), b"\xff" * span])
        elif move == 2:
            del data[at : at + span if rng.random() < 0.8 else None]
        elif move == 3:
            data[at:at] = data[rng.randrange(len(data) + 1) :][:span] * rng.choice([1, 2, 50])
        elif not keep_size:
            data[at : at + rng.randrange(2)] = rng.choice(tokens)
    return bytes(data)


def mutate_tree(rng: Random, tree: Any) -> None:
    """Replace or remove one entry, anywhere in parsed JSON."""
    places, pending = [], [tree]
    while pending:
        node = pending.pop()
        for key in list(node) if isinstance(node, dict) else range(min(len(node), 3)):
            places.append((node, key))
            if isinstance(node[key], dict | list):
                pending.append(node[key])
    node, key = rng.choice(places)
    if rng.random() < 0.2:
        del node[key]
    else:
        node[key] = rng.choice(_ODD_VALUES)


def replace_dataset(file: h5py.File, name: str, array: np.ndarray) -> None:
    del file[name]
    file[name] = array


def _with_other_json(content: bytes, rng: Random) -> np.ndarray:
    """In a schema, zero bytes and the categories' values follow the JSON."""
    text, zero, _ = content.partition(bytes(1))
    mutate_tree(rng, tree := json.loads(text))
    forged = json.dumps(tree).encode()
    if zero:
        forged += bytes(4 - len(forged) % 4) + content[len(text) + 4 - len(text) % 4 :]
    return np.frombuffer(forged, np.uint8)


def sign_again(path: Path, rng: Random) -> None:
    """Damage one part of a store and mend its checksums, to reach the checks behind them."""
    with h5py.File(path, "r+") as file:
        optional = [name for name in layout.OPTIONAL if name in file]
        catalogue = [*layout.CATALOGUE, *optional]
        part = rng.choice(["blocks", "blocks", "attribute", *catalogue, *optional * 8])
        attributes = {name: int(file.attrs[name]) for name in layout.ATTRIBUTES}
        size = int(layout.section_starts(file["table"][0], attributes["value_bytes"], {})["end"])
        if part == "attribute":
            name = rng.choice(layout.ATTRIBUTES)
            attributes[name] = rng.choice([0, 1, 2, 8, 2**31, 2**63, attributes[name] + 1])
            file.attrs.modify(name, np.uint64(attributes[name]))
        elif part in optional:
            replace_dataset(file, part, _with_other_json(file[part][:].tobytes(), rng))
        elif file[part].size:
            old = file[part][:size]
            file[part][:size] = np.frombuffer(mutate(rng, old.tobytes(), keep_size=True), old.dtype)
        table = file["table"][:]
        table["checksum"] = xxhash.xxh3_64_intdigest(file["blocks"][:size].tobytes())
        file["table"][:] = table
        identity = layout.identity_of(attributes, (file[name][:] for name in catalogue))
        file.attrs.modify("identity", np.bytes_(identity))
