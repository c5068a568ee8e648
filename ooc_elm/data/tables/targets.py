"""The target, weight and group columns as label keys, weights and qids."""

from __future__ import annotations

import numpy as np

from ooc_elm.data.block import NO_QID
from ooc_elm.data.labels import MAX_CLASSES, label_key, warn_of_merged_texts
from ooc_elm.data.tables._cells import hash_cells
from ooc_elm.data.tables.arrow import Array, from_strings, pa, pc, string_buffers, to_numpy
from ooc_elm.data.tables.cells import (
    MISSING_LABELS,
    Faults,
    as_strings,
    categories_of,
    faults_where,
    is_string,
    spread,
    without_missing,
)
from ooc_elm.data.tables.kinds import kind_of
from ooc_elm.data.tables.numbers import Notation, read_booleans
from ooc_elm.errors import DataError

_MISSING = {"category": from_strings(MISSING_LABELS), "verbatim": from_strings([""])}
_NO_TARGET = "is a missing target. Fill it in, or leave such rows out with --skip-bad-lines."


class LabelReader:
    """Makes label keys, and collects the first spelling of each class."""

    def __init__(self) -> None:
        self.spellings: dict[int, str] = {}
        self._keys: dict[str, int] = {}

    @staticmethod
    def kind_of(cells: Array) -> str | None:
        if not is_string(cells) and not pa.types.is_timestamp(cells.type):
            return "boolean" if pa.types.is_boolean(cells.type) else "number"
        kind = kind_of("", cells, None)
        return kind if kind in (None, "number", "boolean") else "category"

    def read(
        self, cells: Array, kind: str | None, notation: Notation
    ) -> tuple[np.ndarray, Faults | None]:
        if kind not in ("number", "boolean"):
            return self._read_classes(cells, _MISSING.get(kind or "", _MISSING["category"]))
        values, faults = read_booleans(cells) if kind == "boolean" else notation.read(cells)
        keys = (values + 0.0).view(np.uint64)  # Adding 0 turns -0 into 0.
        if kind == "boolean":
            for value in (0, 1):
                for row in np.flatnonzero(values == value)[:1]:
                    text = as_strings(cells.slice(row, 1)).to_pylist()[0]
                    self.spellings.setdefault(label_key(value), text.strip())
        return keys, _with_others(faults, np.isnan(values), _NO_TARGET)

    def _read_classes(self, cells: Array, missing: Array) -> tuple[np.ndarray, Faults | None]:
        coded = as_strings(cells).dictionary_encode()
        names = pc.utf8_trim_whitespace(pc.utf8_normalize(coded.dictionary, "NFC"))
        names = without_missing(names, missing)
        keys = np.array([self._key(name) if name else 0 for name in names.to_pylist()], np.uint64)
        absent = spread(coded, to_numpy(names.is_null()), True)
        complaint = f"{_NO_TARGET} If it is a class, name the target in --categorical."
        return spread(coded, keys, 0), faults_where(absent, complaint)

    def _key(self, name: str) -> int:
        if name not in self._keys:
            if len(self._keys) == MAX_CLASSES:
                raise DataError(
                    f"The target has more than {MAX_CLASSES:,} different texts. Check that "
                    "--target names a column of classes or of numbers."
                )
            self._keys[name] = label_key(name)
            first = self.spellings.setdefault(self._keys[name], name)
            if first != name and len(self._keys) == len(self.spellings) + 1:  # the first such pair
                warn_of_merged_texts("The target", first, name)
        return self._keys[name]


def read_weights(cells: Array, notation: Notation) -> tuple[np.ndarray, Faults | None]:
    values, faults = notation.read(cells)
    complaint = "is not a weight. Give a number that is 0 or more."
    return values, _with_others(faults, ~(values >= 0), complaint)


def read_groups(cells: Array) -> np.ndarray:
    """A hash of each cell's text, so that a group has the same qid in every file."""
    coded = categories_of(cells)
    hashes = hash_cells(*string_buffers(coded.dictionary)) >> np.uint64(1)
    return spread(coded, hashes.view(np.int64), NO_QID)


def _with_others(faults: Faults | None, mask: np.ndarray, complaint: str) -> Faults | None:
    """Join two kinds of fault, under the complaint of the one that comes first."""
    if faults is None:
        return faults_where(mask, complaint)
    if not faults.skippable:
        return faults
    mask = mask | faults.mask
    return Faults(mask, faults.complaint if faults.mask[mask.argmax()] else complaint)
