"""Labels as 64-bit keys, which need no vocabulary and are the same in every file.

A number's key is its float64 bit pattern. A text's key is a quiet NaN that carries 51 bits of
its hash, and so is that of an integer which float64 cannot hold.
"""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import xxhash

from ooc_elm.errors import DataError

MAX_CLASSES = 65536
EXACT_INTEGERS = 2**53
TEXT_KEY_MARK = 0x7FF8_0000_0000_0000

LabelKind = Literal["none", "integer", "real", "text"]
# A mixture of kinds has the later one.
KINDS: tuple[LabelKind, ...] = ("none", "integer", "real", "text")

_HASH_BITS = 51
# A listed label's key and count, its name as a Python string, and its entry among the spellings.
_LISTED_BYTES = 176
_INTEGER = re.compile(r"[+-]?\d{1,308}", re.ASCII)
_LONG_INTEGER = re.compile(r"[+-]?0*[1-9]\d{15,307}", re.ASCII)
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def label_key(value: Any) -> int:
    """Return the key of a number, a bool or a text.

    ``1``, ``1.0`` and ``"1"`` share one. Other spellings, such as ``"01"``, are other labels.
    """
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, str):
        number = number_spelled(value)
        is_plain = number is not None and spell_number(number) == value
        return _number_key(float(value)) if is_plain else _text_key(value)
    if isinstance(value, Integral | np.bool_):
        whole = int(value)
        exact = whole.bit_length() < 1024 and float(whole) == whole
        return _number_key(float(whole)) if exact else _text_key(str(whole))
    if isinstance(value, Real) and math.isfinite(value):
        return _number_key(float(value))
    raise DataError(f"{value!r} cannot be a label. Use a finite number or a string.")


def number_spelled(text: str) -> float | None:
    """The finite number that a text spells, if any."""
    return float(text) if _NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def is_hashed(keys: np.ndarray) -> np.ndarray:
    """Tell which keys are hashes, and so need a name to be read."""
    return np.isnan(keys.view(np.float64))


def spell_number(number: float) -> str:
    """Write a numeric label that has no spelling of its own."""
    return str(int(number)) if number.is_integer() and abs(number) < 2.0**64 else repr(number)


def listing_bytes(n_labels: int, text_bytes: int) -> int:
    """Return the memory of a `LabelSummary` whose names come to `text_bytes`."""
    return _LISTED_BYTES * n_labels + text_bytes


def _names_bytes(names: Collection[str]) -> int:
    # One wide character makes Python widen all those of its string.
    return listing_bytes(
        len(names), sum(len(name) * (1 if name.isascii() else 4) for name in names)
    )


def _number_key(number: float) -> int:
    return int.from_bytes(struct.pack("<d", number + 0.0), "little")  # Adding 0 turns -0 into 0.


def _text_key(text: str) -> int:
    digest = xxhash.xxh3_64_intdigest(text.encode(errors="surrogateescape"))
    return TEXT_KEY_MARK | digest % 2**_HASH_BITS


@dataclass(frozen=True, eq=False)
class LabelSummary:
    """The labels of a whole source.

    Attributes
    ----------
    kind
        The type in which labels are handed back.
    multilabel
        Whether rows carry sets of labels.
    keys, counts, names
        The distinct labels sorted by key, how often each occurs, and its first spelling. All
        are None when there are more than `MAX_CLASSES` distinct numbers.
    """

    kind: LabelKind
    multilabel: bool
    keys: np.ndarray | None
    counts: np.ndarray | None
    names: tuple[str, ...] | None

    @staticmethod
    def join(summaries: Sequence[LabelSummary]) -> LabelSummary:
        """Summarise several sources as one."""
        if len(summaries) == 1:
            return summaries[0]
        counter = LabelCounter()
        for summary in summaries:
            counter.add_summary(summary)
        kind = KINDS[max(KINDS.index(summary.kind) for summary in summaries)]
        return counter.summary(kind, any(summary.multilabel for summary in summaries))

    @cached_property
    def spellings(self) -> dict[int, str]:
        """The names by key."""
        if self.keys is None or self.names is None:
            return {}
        return dict(zip(self.keys.tolist(), self.names, strict=True))

    @cached_property
    def nbytes(self) -> int:
        """The memory that the list takes."""
        return _names_bytes(self.names or ())

    def can_decode(self, keys: np.ndarray) -> bool:
        """Tell whether these keys, read from a file, are all finite numbers or listed labels."""
        odd = keys[~np.isfinite(keys.view(np.float64))]
        return not len(odd) or (self.keys is not None and bool(np.isin(odd, self.keys).all()))

    def is_consistent(self) -> bool:
        """Tell whether every listed label that is not a plain number has a name of its kind."""
        if self.keys is None or self.names is None:
            return True
        names = (self.names[i] for i in np.flatnonzero(is_hashed(self.keys)))
        named = self.kind == "text" or all(map(_INTEGER.fullmatch, names))
        return named and not np.isinf(self.keys.view(np.float64)).any()

    def decode(self, keys: np.ndarray) -> np.ndarray:
        """Turn keys back into integers, reals or strings."""
        numbers, hashed = keys.view(np.float64), is_hashed(keys)
        if self.kind == "real" and not hashed.any():
            return numbers.copy()
        if self.kind != "text" and (np.abs(numbers) < 2.0**63).all():
            return numbers.astype(np.int64)
        distinct, positions = np.unique(keys, return_inverse=True)
        pairs = zip(distinct.tolist(), distinct.view(np.float64).tolist(), strict=True)
        if self.kind == "text":
            texts = [self.spellings.get(key, spell_number(number)) for key, number in pairs]
            return np.array(texts, dtype=str)[positions]
        exact = [int(self.spellings[key]) if math.isnan(x) else x for key, x in pairs]
        if self.kind == "real":
            return np.array(exact, dtype=np.float64)[positions]
        return _integer_array([int(number) for number in exact])[positions]


NO_LABELS = LabelSummary("none", False, np.empty(0, np.uint64), np.empty(0, np.int64), ())


def _integer_array(integers: list[int]) -> np.ndarray:
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= min(integers) and max(integers) <= np.iinfo(dtype).max:
            return np.array(integers, dtype=dtype)
    return np.array(integers, dtype=object)


class LabelCounter:
    """Builds a `LabelSummary` from a stream of keys, in bounded memory."""

    def __init__(self) -> None:
        self._keys = np.empty(0, np.uint64)
        self._counts = np.empty(0, np.int64)
        self._names: dict[int, str] = {}
        self._overflowed = False
        self._any_hashed = False
        self._all_whole = True
        self.nbytes = 0  # The memory of the names kept.

    def add(
        self,
        keys: np.ndarray,
        names: Mapping[int, str] | None = None,
        counts: np.ndarray | None = None,
    ) -> None:
        """Count `keys`, or take `counts` for keys that are already sorted and distinct."""
        if counts is None and not self._overflowed:
            keys, counts = np.unique(keys, return_counts=True)
        numbers, hashed = keys.view(np.float64), is_hashed(keys)
        self._any_hashed |= bool(hashed.any())
        self._all_whole = self._all_whole and bool((hashed | (np.floor(numbers) == numbers)).all())
        if counts is not None and not self._overflowed:
            self._merge(keys, counts)
        if len(self._keys) > MAX_CLASSES:
            self._overflow()
        if self._overflowed and self._any_hashed:
            raise DataError(
                f"There are more than {MAX_CLASSES:,} distinct labels, and not all are plain "
                "numbers. Check that the labels are classes and not row identifiers."
            )
        if names and not self._overflowed:
            new = {int(key): name for key, name in names.items() if int(key) not in self._names}
            self._names.update(new)
            self.nbytes += _names_bytes(new.values())

    def add_summary(self, summary: LabelSummary) -> None:
        """Count all the labels of another source."""
        if summary.keys is None:
            self._overflow()
            self._all_whole &= summary.kind == "integer"
            self.add(np.empty(0, np.uint64))
        else:
            self.add(summary.keys, summary.spellings, summary.counts)

    def summary(self, kind: LabelKind | None = None, multilabel: bool = False) -> LabelSummary:
        """Summarise what was counted; without `kind`, it follows from the values."""
        numeric: LabelKind = "integer" if self._all_whole else "real"
        if self._overflowed:
            return LabelSummary(kind if kind == "real" else numeric, multilabel, None, None, None)
        if not len(self._keys):
            return LabelSummary("none", multilabel, self._keys, self._counts, ())
        names, any_text = [], False
        for key, number in zip(
            self._keys.tolist(), self._keys.view(np.float64).tolist(), strict=True
        ):
            name = self._names.get(key)
            if math.isnan(number):
                name = f"label-{key:x}" if name is None else name
                any_text = any_text or not _LONG_INTEGER.fullmatch(name)
            names.append(spell_number(number) if name is None else name)
        kind = max(kind or "none", "text" if any_text else numeric, key=KINDS.index)
        return LabelSummary(kind, multilabel, self._keys, self._counts.copy(), tuple(names))

    def _merge(self, keys: np.ndarray, counts: np.ndarray) -> None:
        places = np.searchsorted(self._keys, keys)
        known = places < len(self._keys)
        known[known] = self._keys[places[known]] == keys[known]
        self._counts[places[known]] += counts[known]
        if not known.all():
            self._keys = np.insert(self._keys, places[~known], keys[~known])
            self._counts = np.insert(self._counts, places[~known], counts[~known])

    def _overflow(self) -> None:
        self._overflowed, self.nbytes = True, 0
        self._keys, self._counts, self._names = np.empty(0, np.uint64), np.empty(0, np.int64), {}
