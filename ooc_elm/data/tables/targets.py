"""The columns that are no features: targets, exposure, weight and group."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ooc_elm.data.block import NO_QID
from ooc_elm.data.labels import EXACT_INTEGERS, MAX_CLASSES, label_key, number_spelled
from ooc_elm.data.schema import Schema
from ooc_elm.data.tables.arrow import Array, from_strings, is_valid, matches, pa, pc
from ooc_elm.data.tables.cells import (
    MISSING_LABELS,
    Faults,
    as_strings,
    categories_of,
    faults_where,
    is_string,
    spread,
    tidied,
    without_missing,
)
from ooc_elm.data.tables.counting import hashes_of, rows_by_value
from ooc_elm.data.tables.numbers import BOOLEAN, Notation, are_numbers, read_booleans
from ooc_elm.data.tables.roles import Roles
from ooc_elm.errors import BudgetError, DataError

_MISSING_LABELS, _EMPTY = from_strings(MISSING_LABELS), from_strings([""])
_NOUNS = {"weight": "a weight", "exposure": "an exposure"}
_NO_TARGET = "is a missing target. Fill it in, or leave such rows out with --skip-bad-lines."
_NO_EXPOSURE = (
    "is no exposure, yet the row's target is above 0. Correct it, or leave such rows out with "
    "--skip-bad-lines."
)
# Zeros in front, or more digits than float64 is sure to keep.
_CODE = r"0\d[\d.]*|-?\d{16,}"
# With more different numbers than this, and none like a code, their spellings are not followed.
_SPELLINGS_FOLLOWED = 1024
_MANY_WORDS = 20
# A class's name is held as text, as bytes and in the store's list; this much is always spare.
_NAME_COPIES, _SPARE_BYTES = 6, 8 << 20


class RoleReader:
    """Reads the columns of `roles.special`, and collects the first spelling of each class.

    Whether a target's numbers are codes shows only in the whole table. Until then each row gets
    the key of its value, and where that differs also the key of its text.
    """

    def __init__(self) -> None:
        self.spellings: dict[int, str] = {}
        self.target_names: list[str] = []
        self._keys: dict[str, int] = {}
        self._values: dict[str, float] = {}
        self._is_following, self._has_codes, self._n_rows = True, False, 0

    def start(self, roles: Roles, working_bytes: int) -> None:
        self._roles, self._room_bytes = roles, _SPARE_BYTES + working_bytes // 4
        self._is_learning = roles.target_kind is None
        self.target_names += roles.targets

    def judge(self, heads: Mapping[str, Array]) -> list[str]:
        """Look at the first cells, and return the columns that hold numbers."""
        roles = self._roles
        if (head := heads.get(roles.special.get("target", ""))) is not None:
            roles.target_kind = roles.target_kind or _kind_of(head)
            if roles.target_kind == "number" and is_string(head):
                texts = head.unique()
                is_coded = self._is_learning and matches(texts, _CODE).any()
                self._is_following &= len(texts) <= _SPELLINGS_FOLLOWED or bool(is_coded)
        others = ("group", "target" * (roles.target_kind != "number"))
        return [name for role, name in roles.special.items() if role not in others]

    @property
    def wanted_as_text(self) -> str | None:
        """The column of numbers whose spelling matters."""
        return self._roles.special.get("target") if self._is_following else None

    def read(
        self, cells_of: Callable[[str], Array], notation_of: Callable[[str], Notation]
    ) -> tuple[dict[str, np.ndarray], list[tuple[str, Faults | None]]]:
        """Return a batch's arrays for `block_fields`, and each column's faults."""
        arrays: dict[str, np.ndarray] = {}
        faults = {}
        for role, name in self._roles.special.items():
            cells, notation = cells_of(name), notation_of(name)
            if role == "group":
                arrays[role] = _read_groups(cells)
            elif role == "target":
                keys, faults[name] = self._read_target(cells, notation)
                arrays |= keys
            elif role in _NOUNS:
                arrays[role], found = notation.read(cells)
                complaint = f"is not {_NOUNS[role]}. Give a number that is 0 or more."
                faults[name] = _with_others(found, ~(arrays[role] >= 0), complaint)
            else:
                is_boolean = _kind_of(cells[:100]) == "boolean"
                arrays[role], faults[name] = (read_booleans if is_boolean else notation.read)(cells)
        if exposure := self._roles.special.get("exposure"):
            for role in (role for role in arrays if role.startswith("target")):
                impossible = (arrays["exposure"] == 0) & (arrays[role].view(np.float64) > 0)
                faults[exposure] = _with_others(faults[exposure], impossible, _NO_EXPOSURE)
        return arrays, list(faults.items())

    def described(self, schema: Schema) -> Schema:
        """`schema`, which was learned from all the rows read, with the roles of its columns."""
        roles, values = self._roles, self._values
        fractions = Counter(value for value in values.values() if value % 1)
        are_codes = self._has_codes or max(fractions.values(), default=0) > 1
        if are_codes and self._is_following and 2 * len(values) <= self._n_rows:
            roles.target_kind = "code"
            self.spellings.clear()
            self.spellings |= {self._keys[text]: text for text in values}
        named: Any = {role: roles.special.get(role) for role in ("weight", "group", "exposure")}
        named |= {"target": roles.special.get("target"), "targets": roles.targets}
        return replace(schema, target_kind=roles.target_kind, **named)

    def _read_target(
        self, cells: Array, notation: Notation
    ) -> tuple[dict[str, np.ndarray], Faults | None]:
        kind = self._roles.target_kind = self._roles.target_kind or _kind_of(cells)
        self._n_rows += len(cells)
        if kind not in ("number", "boolean"):
            return self._read_classes(cells, _EMPTY if kind == "verbatim" else _MISSING_LABELS)
        read = read_booleans if kind == "boolean" else notation.read
        arrays = {}
        if self._is_following and (kind == "boolean" or is_string(cells) or _is_huge(cells)):
            coded = as_strings(cells).dictionary_encode()
            distinct, faults = read(coded.dictionary)
            values = spread(coded, distinct, np.nan)
            faults = faults and faults.spread_over(coded)
            if (keys := self._follow(coded.dictionary, distinct, kind)) is not None:
                arrays["spelled"] = spread(coded, keys, 0)
        else:
            values, faults = read(cells)
        arrays["target"] = (values + 0.0).view(np.uint64)  # Adding 0 turns -0 into 0.
        return arrays, _with_others(faults, np.isnan(values), _NO_TARGET)

    def _follow(self, cells: Array, values: np.ndarray, kind: str) -> np.ndarray | None:
        """Note how distinct numbers are spelled. Return their texts' keys, if not their own."""
        texts = [(text or "").strip() for text in cells.to_pylist()]
        for text, value in zip(texts, values.tolist(), strict=True):
            if text not in self._values and math.isfinite(value):
                self._values[text], self._keys[text] = value, label_key(text)
                is_code = re.fullmatch(_CODE, text) and self._keys[text] != label_key(value)
                self._has_codes |= self._is_learning and bool(is_code)
                if kind == "boolean" or number_spelled(text) == value:
                    self.spellings.setdefault(label_key(value), text)
        limit = MAX_CLASSES if self._has_codes else _SPELLINGS_FOLLOWED
        self._is_following = len(self._values) <= limit
        keys = np.array([self._keys.get(text, 0) for text in texts], np.uint64)
        return keys if kind == "number" and (keys != values.view(np.uint64)).any() else None

    def _read_classes(
        self, cells: Array, missing: Array
    ) -> tuple[dict[str, np.ndarray], Faults | None]:
        coded = as_strings(cells).dictionary_encode()
        names = without_missing(pc.utf8_trim_whitespace(coded.dictionary), missing)
        keys = np.array([self._key(name) if name else 0 for name in names.to_pylist()], np.uint64)
        absent = spread(coded, ~is_valid(names), True)
        complaint = f"{_NO_TARGET} If it is a class, name the target in --categorical."
        return {"target": spread(coded, keys, 0)}, faults_where(absent, complaint)

    def _key(self, name: str) -> int:
        if name not in self._keys:
            self._room_bytes -= _NAME_COPIES * len(name) * (1 if name.isascii() else 4)
            remedy = "Check that --target names a column of classes or of numbers"
            if len(self._keys) == MAX_CLASSES:
                raise DataError(f"The target has over {MAX_CLASSES:,} different texts. {remedy}.")
            if self._room_bytes < 0:
                raise BudgetError(
                    f"The target's first {len(self._keys):,} different texts are too long for the "
                    f"memory budget. {remedy}; if it does, raise --mem."
                )
            # Not Arrow's function, which left accents decomposed up to its release 25.
            self._keys[name] = label_key(unicodedata.normalize("NFC", name))
            self.spellings.setdefault(self._keys[name], name)
        return self._keys[name]


def block_fields(arrays: Mapping[str, np.ndarray], n_rows: int, schema: Schema) -> dict[str, Any]:
    """The fields of a `Block` that the arrays of `RoleReader.read` fill."""
    keys = arrays.get("target", np.empty(0, np.uint64))
    extra = {"exposure": arrays["exposure"]} if "exposure" in arrays else {}
    if several := [array for role, array in arrays.items() if role.startswith("target ")]:
        extra["targets"] = np.column_stack(several)
    return {
        "label_ptr": np.arange(n_rows + 1, dtype=np.int64) * bool(len(keys)),
        "label_keys": arrays.get("spelled", keys) if schema.target_kind == "code" else keys,
        "weights": arrays.get("weight"),
        "qid": arrays.get("group"),
        "extra": extra,
    }


def _kind_of(cells: Array) -> str | None:
    if not is_string(cells) and not pa.types.is_timestamp(cells.type):
        return "boolean" if pa.types.is_boolean(cells.type) else "number"
    present = without_missing(tidied(as_strings(cells))).drop_null()
    if not len(present):
        return None
    values, counts = (coded := present.dictionary_encode()).dictionary, rows_by_value(coded)
    words = ~are_numbers(values)
    if words.all() and matches(values, BOOLEAN).all():
        return "boolean"
    # A few words among numbers are slips, each of which will get its message.
    limit = 0.1 if words.sum() >= _MANY_WORDS else 0.5
    return "number" if counts[words].sum() <= limit * len(present) else "category"


def _is_huge(cells: Array) -> bool:
    """Whether a typed column has numbers that float64 may round."""
    if not (pa.types.is_integer(cells.type) or pa.types.is_decimal(cells.type)):
        return False
    return any(abs(end or 0) > EXACT_INTEGERS for end in pc.min_max(cells).as_py().values())


def _read_groups(cells: Array) -> np.ndarray:
    """A hash of each cell's text, so that a group has the same qid in every file."""
    coded = categories_of(cells)
    hashes = hashes_of(coded.dictionary) >> np.uint64(1)
    return spread(coded, hashes.view(np.int64), NO_QID)


def _with_others(faults: Faults | None, mask: np.ndarray, complaint: str) -> Faults | None:
    """Join two kinds of fault, under the complaint of the one that comes first."""
    if faults is None:
        return faults_where(mask, complaint)
    if not faults.skippable:
        return faults
    mask = mask | faults.mask
    return Faults(mask, faults.complaint if faults.mask[mask.argmax()] else complaint)
