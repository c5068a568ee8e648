"""Pickles hold the records of the versioned model format, and so name no module that may move."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ooc_elm.errors import ModelError
from ooc_elm.head.sums import Addable, PackedSums
from ooc_elm.model.archive import VERSION
from ooc_elm.runtime.records import flatten, rebuild
from ooc_elm.runtime.shelf import Shelf

Packed = dict[str, Any]


def pack(record: Any, sums: Addable | None = None) -> Packed:
    """A record and its sums as nothing but built-in types and arrays."""
    arrays: dict[str, Any] = {}
    packed_sums = sums and (list(sums.pieces()), sums.cross, sums.gross_trace)
    tree = flatten(record, arrays)
    for path, shelf in arrays.items():
        if isinstance(shelf, Shelf):
            arrays[path] = np.concatenate([np.zeros(0, np.uint8), *shelf.contents()])
    return {"version": VERSION, "tree": tree, "arrays": arrays, "sums": packed_sums}


def unpack(packed: Packed, records: Iterable[type]) -> tuple[Any, Addable | None]:
    if packed["version"] > VERSION:
        raise ModelError("This pickle was made by a newer ooc-elm. Upgrade to load it.")
    record = rebuild(packed["tree"], packed["arrays"].__getitem__, records)
    return record, packed["sums"] and PackedSums(*packed["sums"])
