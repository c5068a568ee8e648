"""Where the bytes of a store lie, as docs/store-format.md specifies."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xxhash

from ooc_elm.data.source import Extra

VERSION = 3
PAGE_BYTES = 4096

# Bits of a block's flags.
WIDE_INDICES, HAS_WEIGHTS, HAS_QID = 1, 2, 4

# One entry a block. Offsets count from the start of the ``blocks`` dataset.
TABLE_DTYPE = np.dtype(
    [
        *((name, "<i8") for name in ("offset", "n_rows", "nnz", "n_labels", "flags")),
        ("checksum", "<u8"),
    ]
)

# The root's integer attributes, in the order in which the identity covers them.
ATTRIBUTES = (
    "n_rows",
    "n_features",
    "nnz",
    "index_base",
    "longest_row",
    "value_bytes",
    "is_matrix",
    "label_kind",
    "multilabel",
    "labels_listed",
)

# The datasets beside ``blocks``, in the same order.
CATALOGUE: dict[str, np.dtype] = {
    "table": TABLE_DTYPE,
    "label_keys": np.dtype("<u8"),
    "label_counts": np.dtype("<i8"),
    "label_name_ptr": np.dtype("<i8"),
    "label_names": np.dtype("u1"),
}
# Those that follow in some stores, as JSON: a table's schema, the names of a matrix's columns,
# and those of the rows' extra arrays.
OPTIONAL: dict[str, np.dtype] = dict.fromkeys(("schema", "column_names", "extra"), np.dtype("u1"))

# A block's arrays, in the order stored. The extra ones follow.
SECTIONS = ("indptr", "label_ptr", "label_keys", "weights", "qid", "indices", "values")


def section_bytes(entry: Any, value_bytes: int, extra: Extra) -> dict[str, Any]:
    """Return the size of each array of a block, for one table entry or an array of them."""
    n_rows, flags = entry["n_rows"], entry["flags"]
    return {
        "indptr": 8 * (n_rows + 1),
        "label_ptr": 8 * (n_rows + 1),
        "label_keys": 8 * entry["n_labels"],
        "weights": 8 * n_rows * (flags & HAS_WEIGHTS != 0),
        "qid": 8 * n_rows * (flags & HAS_QID != 0),
        "indices": entry["nnz"] * (4 + 4 * (flags & WIDE_INDICES)),
        "values": entry["nnz"] * value_bytes,
        **{name: 8 * n_rows * (len(names) or 1) for name, names in extra.items()},
    }


def section_starts(entry: Any, value_bytes: int, extra: Extra) -> dict[str, Any]:
    """Return each array's offset in its block, and the block's size under ``"end"``."""
    starts, position = {}, 0 * entry["n_rows"]
    for name, size in section_bytes(entry, value_bytes, extra).items():
        starts[name] = position
        position = position + padded(size)
    return {**starts, "end": position}


def padded(n_bytes: Any) -> Any:
    return -(-n_bytes // 8) * 8


def identity_of(attributes: Mapping[str, int], catalogue: Iterable[np.ndarray]) -> str:
    """Digest the metadata, and through the table's checksums every row."""
    digest = xxhash.xxh3_128(np.array([attributes[name] for name in ATTRIBUTES], "<u8").tobytes())
    for array in catalogue:
        digest.update(len(array).to_bytes(8, "little"))
        digest.update(array.view(np.uint8).data)
    return digest.hexdigest()
