"""The values of a category column, as two arrays, so that a million of them take little room."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash

# While rows are encoded, a value has two hashes and two places as well as its text.
_LOOKUP_BYTES = 28


class Vocabulary(Sequence[str]):
    """Strings in order: string `i` is the UTF-8 of ``text[offsets[i]:offsets[i + 1]]``."""

    def __init__(self, offsets: np.ndarray, text: np.ndarray) -> None:
        self.offsets, self.text = offsets, text
        # What encoding has built to find values, kept for the next call.
        self.lookups: dict[Any, tuple[np.ndarray, np.ndarray]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.offsets, self.text)

    @classmethod
    def of(cls, values: Iterable[str] = ()) -> Vocabulary:
        encoded = [str.encode(value) for value in values]
        offsets = np.cumsum([0, *map(len, encoded)]).astype("<i4")
        return cls(offsets, np.frombuffer(b"".join(encoded), np.uint8))

    @classmethod
    def joined(cls, parts: Sequence[Vocabulary]) -> Vocabulary:
        lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        return cls(lengths.cumsum().astype("<i4"), np.concatenate([part.text for part in parts]))

    @classmethod
    def at_start_of(cls, data: np.ndarray, n_values: int) -> Vocabulary:
        """A view of what `parts` gave; raises ValueError if the bytes are anything else."""
        offsets = np.frombuffer(data, "<i4", max(n_values, 0) + 1)
        text = data[offsets.nbytes :][: offsets[-1]]
        if offsets[0] or offsets[-1] != len(text) or (np.diff(offsets) <= 0).any():
            raise ValueError("the offsets of a column's values are out of order")
        str(text.data, "utf-8")
        if (text[offsets[:-1]] & 0xC0 == 0x80).any():
            raise ValueError("a value starts inside a character")
        return cls(offsets, text)

    def parts(self) -> list[np.ndarray]:
        """Its stored bytes, which are padded so that the next offsets are aligned."""
        return [self.offsets.view(np.uint8), self.text, np.zeros(-len(self.text) % 4, np.uint8)]

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.text.nbytes + _LOOKUP_BYTES * len(self)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return tuple(self[place] for place in range(len(self))[at])
        place = range(len(self))[at]
        return str(self.text[self.offsets[place] : self.offsets[place + 1]].data, "utf-8")

    def __iter__(self) -> Iterator[str]:
        text = self.text.data
        return (str(text[start:stop], "utf-8") for start, stop in pairwise(self.offsets.tolist()))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Vocabulary):
            return self._digest == other._digest
        return isinstance(other, tuple) and self[: len(other) + 1] == other

    def __hash__(self) -> int:
        return self._digest

    def __repr__(self) -> str:
        return f"Vocabulary({len(self):,} values, from {self[:4]})"

    @cached_property
    def _digest(self) -> int:
        return xxhash.xxh3_128_intdigest(
            self.text.data, xxhash.xxh3_64_intdigest(self.offsets.data)
        )
