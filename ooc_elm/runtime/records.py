"""Dataclasses as a JSON tree plus named arrays, which is how files hold them without pickle."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

# The metadata of a field that is not part of its record. It needs a default.
UNSTORED = {"stored": False}


def flatten(value: Any, arrays: dict[str, np.ndarray], path: str = "") -> Any:
    """The JSON form of `value`. Its arrays go into `arrays`, under their paths in the tree."""
    if isinstance(value, np.ndarray):
        arrays[path] = value
        return {"array": path}
    if is_dataclass(value):
        members = {f.name: getattr(value, f.name) for f in fields(value) if f.metadata != UNSTORED}
        return {"record": type(value).__name__, **flatten(members, arrays, path)}
    if isinstance(value, dict):
        return {"members": {k: flatten(v, arrays, f"{path}/{k}") for k, v in value.items()}}
    if isinstance(value, list | tuple | frozenset):
        return [flatten(item, arrays, f"{path}/{i}") for i, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def rebuild(tree: Any, read_array: Callable[[str], np.ndarray], records: Iterable[type]) -> Any:
    """The inverse of `flatten`. It makes no class but those in `records`."""
    known = {record.__name__: record for record in records}

    def build(node: Any) -> Any:
        if isinstance(node, list):
            return [build(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "array" in node:
            return read_array(node["array"])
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


def array_bytes(value: Any) -> int:
    """The bytes of the arrays that `value` holds, its cached ones included."""
    seen: set[int] = set()

    def count(item: Any) -> int:
        if id(item) in seen:
            return 0
        seen.add(id(item))
        if isinstance(item, np.ndarray):
            return item.nbytes
        if isinstance(item, dict):
            return sum(map(count, item.values()))
        if isinstance(item, list | tuple):
            return sum(map(count, item))
        return sum(map(count, vars(item).values())) if hasattr(item, "__dict__") else 0

    return count(value)
