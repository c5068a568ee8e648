"""From a chunk's table of labels to keys, and to the spellings that the store has not yet seen."""

from __future__ import annotations

import re

import numpy as np

from ooc_elm.data.labels import MAX_CLASSES, label_key
from ooc_elm.data.text._libsvm import Chunk
from ooc_elm.data.text.diagnosis import ENCODING_HINT
from ooc_elm.errors import DataError

MAX_TEXT_BYTES = 4 << 20  # of all distinct text labels together
_MAX_NUMBER_BYTES = 32  # a longer number is given back in its shortest form
_FEW_LABELS = 1000  # more fractions than this are measurements, however they are written
_REMEDY = "Check that each row starts with its class, and not with an identifier."


class Spellings:
    """Remembers which labels have been met, until there are too many to be classes."""

    def __init__(self) -> None:
        self._seen = np.empty(0, np.uint64)
        self._text_keys: dict[bytes, int] = {}
        self._text_bytes = 0
        self._fractions: dict[float, bytes] = {}
        self._padded = 0.0

    def resolve(self, chunk: Chunk, file_name: str) -> tuple[np.ndarray, dict[int, str]]:
        """Return the keys of the chunk's rows, and the spellings of the keys that are new."""
        lengths = np.diff(chunk.label_ends)
        is_text = np.isnan(chunk.label_numbers)
        keys = chunk.label_numbers.view(np.uint64).copy()
        for at in np.flatnonzero(is_text & (lengths > 0)).tolist():
            keys[at] = self._text_key(_spelling(chunk, at), file_name)
        names: dict[int, str] = {}
        if len(self._seen) <= MAX_CLASSES:
            new = np.flatnonzero((lengths > 0) & ~self._is_seen(keys))
            if len(new):
                merged = np.sort(np.concatenate([self._seen, keys[new]]))
                self._seen = merged[np.append(True, merged[1:] != merged[:-1])]
            if len(self._seen) <= MAX_CLASSES:
                for at in new[is_text[new] | (lengths[new] <= _MAX_NUMBER_BYTES)].tolist():
                    names.setdefault(int(keys[at]), _spelling(chunk, at).decode())
        if self._text_keys and len(self._seen) > MAX_CLASSES:
            raise _too_many(file_name)
        if len(self._seen) <= _FEW_LABELS:
            self._compare_fractions(chunk, np.flatnonzero(~is_text & (lengths > 0)))
        return keys[chunk.label_ids], names

    @property
    def padded_fraction(self) -> float:
        """A label written both like 3.1 and like 3.10, which may be two classes; or 0."""
        return self._padded if len(self._seen) <= _FEW_LABELS else 0.0

    def _compare_fractions(self, chunk: Chunk, numbered: np.ndarray) -> None:
        self._padded = self._padded or chunk.padded_label
        for at in numbered[chunk.label_numbers[numbered] % 1 != 0].tolist():
            number, spelling = float(chunk.label_numbers[at]), _spelling(chunk, at)
            first = self._fractions.setdefault(number, spelling)
            if len(first) != len(spelling) and b"0" in (first[-1:], spelling[-1:]):
                self._padded = self._padded or number

    def _is_seen(self, keys: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._seen, keys) != np.searchsorted(self._seen, keys, "right")

    def _text_key(self, text: bytes, file_name: str) -> int:
        if text not in self._text_keys:
            try:
                text.decode()
            except UnicodeDecodeError:
                raise DataError(
                    f"{file_name}: cannot read the label {text!r}. {ENCODING_HINT}"
                ) from None
            is_whole = re.fullmatch(rb"[-+]?\d{1,308}", text)  # and too long for float64
            self._text_keys[text] = label_key(int(text) if is_whole else text)
            self._text_bytes += len(text)
            if len(self._text_keys) > MAX_CLASSES or self._text_bytes > MAX_TEXT_BYTES:
                raise _too_many(file_name)
        return self._text_keys[text]

    @property
    def texts(self) -> list[bytes]:
        """The distinct labels that are kept as text."""
        return list(self._text_keys)


def _spelling(chunk: Chunk, at: int) -> bytes:
    return chunk.label_text[chunk.label_ends[at] : chunk.label_ends[at + 1]]


def _too_many(file_name: str) -> DataError:
    return DataError(
        f"{file_name}: some labels are text, and there are more than the limit of "
        f"{MAX_CLASSES:,} distinct labels or {MAX_TEXT_BYTES >> 20} MiB of their names. {_REMEDY}"
    )
