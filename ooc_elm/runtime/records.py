"""Dataclasses as a JSON tree plus named arrays, which is how files hold them without pickle."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from ooc_elm.runtime.shelf import Shelf

# The metadata of a field that is not part of its record. It needs a default.
UNSTORED = {"stored": False}
# The last part of the path of every shelf's bytes.
SHELF_NAME = "bundles"


def flatten(value: Any, arrays: dict[str, Any], path: str = "") -> Any:
    """The JSON form of `value`. Arrays and shelves go into `arrays`, under their paths."""
    if isinstance(value, np.ndarray):
        arrays[path] = value
        return {"array": path}
    if isinstance(value, Shelf):
        arrays[f"{path}/{SHELF_NAME}"] = value
        listing = flatten(value.listing(), arrays, f"{path}/listing")
        return {"shelf": f"{path}/{SHELF_NAME}", "listing": listing}
    if is_dataclass(value):
        members = {f.name: getattr(value, f.name) for f in fields(value) if f.metadata != UNSTORED}
        return {"record": type(value).__name__, **flatten(members, arrays, path)}
    if isinstance(value, dict):
        return {"members": {k: flatten(v, arrays, f"{path}/{k}") for k, v in value.items()}}
    if isinstance(value, list | tuple | frozenset):
        return [flatten(item, arrays, f"{path}/{i}") for i, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def rebuild(
    tree: Any,
    read_array: Callable[[str], np.ndarray],
    records: Iterable[type],
    open_shelf: Callable[[str, np.ndarray], Shelf] | None = None,
) -> Any:
    """The inverse of `flatten`. It makes no class but those in `records`.

    `open_shelf` takes a path and a listing. Without it, a shelf's bytes are read as one array.
    """
    known = {record.__name__: record for record in records}

    def build(node: Any) -> Any:
        if isinstance(node, list):
            return [build(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "array" in node:
            return read_array(node["array"])
        if "shelf" in node:
            path, listing = node["shelf"], build(node["listing"])
            if open_shelf:
                return open_shelf(path, listing)
            return Shelf.laid_out(read_array(path), 0, listing)
        members = {name: build(member) for name, member in node["members"].items()}
        return known[node["record"]](**members) if "record" in node else members

    return build(tree)


def digest(value: Any) -> str:
    """A fingerprint that is equal for records of equal content."""
    arrays: dict[str, np.ndarray] = {}
    hasher = hashlib.sha256(json.dumps(flatten(value, arrays), sort_keys=True).encode())
    for array in arrays.values():
        hasher.update(str(array.shape).encode())
        hasher.update(np.ascontiguousarray(array).data if array.size else b"")
    return hasher.hexdigest()


def stored_bytes(value: Any) -> int:
    """The bytes of a record's arrays in a file."""
    arrays: dict[str, Any] = {}
    flatten(value, arrays)
    return sum(array.nbytes for array in arrays.values())


def array_bytes(value: Any) -> int:
    """The bytes of the arrays that `value` holds, its cached ones included."""
    seen: set[int] = set()

    def count(item: Any) -> int:
        if id(item) in seen:
            return 0
        seen.add(id(item))
        if isinstance(item, np.ndarray):
            return item.nbytes
        if isinstance(item, Shelf):
            return item.resident_bytes + 256 * len(item)
        if isinstance(item, dict):
            return sum(map(count, item.values()))
        if isinstance(item, list | tuple):
            return sum(map(count, item))
        return sum(map(count, vars(item).values())) if hasattr(item, "__dict__") else 0

    return count(value)
