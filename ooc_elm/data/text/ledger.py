"""What only all the lines together can tell: line numbers, skipped lines, kinds that cannot mix."""

from __future__ import annotations

import logging
from collections import Counter
from typing import NamedTuple

import numpy as np

from ooc_elm.data.text._libsvm import FAULTS_LISTED, Chunk
from ooc_elm.data.text.diagnosis import CSV_HINT, NUL_HINT, TABLE_HINT, Fault, explain
from ooc_elm.data.text.header import CountsLine
from ooc_elm.errors import DataError

logger = logging.getLogger("ooc_elm")

# A file that has shown label sets but no pair by this line is a CSV; no need to read the rest.
_CSV_VERDICT_LINE = 100_000
_MISSING_LABELS = {b"?", b"-", b"na", b"n/a", b"null", b"none", b"<na>", b"\\n"}


class Place(NamedTuple):
    position: int  # of the file among the inputs, so that places sort
    name: str
    line: int

    def __str__(self) -> str:
        return f"{self.name}, line {self.line}"


class OddRowsError(DataError):
    """Rows of this kind proved to be bad lines only when the whole input had been read."""

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind


class LineLedger:
    """Follows the chunks of all inputs in order. Its verdicts do not depend on where they part."""

    def __init__(self, multilabel: bool, skip_bad_lines: bool) -> None:
        self._declared_sets = multilabel
        self._skip_bad_lines = skip_bad_lines
        self._names: list[str] = []
        self._first: dict[str, Place] = {}
        self._rows: Counter[str] = Counter()
        self._n_skipped = 0
        self._skipped: list[str] = []

    @property
    def multilabel(self) -> bool:
        return self._declared_sets or "set" in self._first

    def start_file(self, name: str, header: CountsLine | None) -> None:
        self._names.append(name)
        self._header = header
        self._declared_sets |= header is not None
        self._n_lines = header.line if header else 0
        self._file_rows = 0  # skipped lines included
        self._file_first: dict[str, Place] = {}

    def place(self, line_in_chunk: int) -> Place:
        """Where a line of the next chunk is."""
        return Place(len(self._names), self._names[-1], self._n_lines + line_in_chunk)

    def add(self, chunk: Chunk) -> int:
        """Refuse the chunk's fault, or return how many of its rows to keep."""
        for kind, (line, n_rows) in chunk.kinds.items():
            self._first.setdefault(kind, self.place(line))
            self._file_first.setdefault(kind, self.place(line))
            self._rows[kind] += n_rows
        self._refuse_long_csv(self._n_lines + chunk.n_lines)
        for fault in map(Fault._make, chunk.faults):
            if not self._skip_bad_lines:
                raise DataError(self._blame(fault))
            if len(self._skipped) < FAULTS_LISTED:
                self._skipped.append(f"{self.place(fault.line)}: {explain(fault)}")
        self._n_skipped += chunk.n_faults
        self._file_rows += chunk.n_faults
        n_kept = self._without_trailing_blanks(chunk)
        self._file_rows += n_kept
        self._n_lines += chunk.n_lines
        return n_kept

    def end_file(self) -> None:
        header = self._header
        if header and header.n_rows != self._file_rows:
            raise DataError(
                f"{self._names[-1]}, line {header.line}: the header promises {header.n_rows:,} "
                f"rows, but {self._file_rows:,} follow. The file may be cut short; fetch it again, "
                "or correct the header."
            )

    def finish(self, text_labels: list[bytes]) -> None:
        """Refuse what does not add up to a data set, and report what was skipped."""
        if "any" not in self._first:
            if self._skipped:
                raise DataError(f"{self._skipped[0]} No line could be read.")
            raise DataError(
                f"{', '.join(self._names)}: there are no rows. The file is empty or holds only "
                "comments; check the download or the command that wrote it."
            )
        if "with pairs" not in self._first:
            raise self._no_pairs(self._first)
        self._check_unlabelled()
        self._check_words(text_labels)
        if self._n_skipped:
            count = f"{self._n_skipped:,} bad line{'s' * (self._n_skipped > 1)}"
            shown = ", starting with" if self._n_skipped > len(self._skipped) else ""
            logger.warning("skipped %s%s:\n  %s", count, shown, "\n  ".join(self._skipped))

    def _without_trailing_blanks(self, chunk: Chunk) -> int:
        """Under a header a blank line is a row, but not once all the promised rows have come."""
        if not self._header:
            return chunk.n_rows
        promised = max(0, self._header.n_rows - self._file_rows)
        if chunk.n_rows <= promised:
            return chunk.n_rows
        filled = np.flatnonzero(np.diff(chunk.indptr) + np.diff(chunk.label_ptr))
        return max(promised, int(filled[-1]) + 1 if len(filled) else 0)

    def _blame(self, fault: Fault) -> str:
        """A table's first line can pass for a header or a label set; its second line cannot."""
        first = self._file_first
        message = f"{self.place(fault.line)}: {explain(fault)}"
        if "with pairs" in first or b":" in fault.start or NUL_HINT in message:
            return message
        if self._header and TABLE_HINT in message:
            return (
                f"{self._names[-1]}, line {self._header.line}: expected index:value. {TABLE_HINT}"
            )
        if "set" in first and CSV_HINT in message:
            return f"{first['any']}: expected index:value. {CSV_HINT}"
        return message

    def _refuse_long_csv(self, n_lines: int) -> None:
        sets, pairs = self._file_first.get("set"), self._file_first.get("with pairs")
        if sets and sets.line <= _CSV_VERDICT_LINE < (pairs.line - 1 if pairs else n_lines):
            raise self._no_pairs(self._file_first)

    def _no_pairs(self, first: dict[str, Place]) -> DataError:
        hint = CSV_HINT if "set" in first else "It may be a list of labels, or a CSV file."
        return DataError(f"{first['any']}: no row has an index:value pair. {hint}")

    def _check_unlabelled(self) -> None:
        n_unlabelled = self._rows["unlabelled"]
        n_labelled = self._rows["any"] - n_unlabelled
        if self.multilabel or not (n_unlabelled and n_labelled):
            return
        labelled = min(self._first[kind] for kind in ("numbered", "named") if kind in self._first)
        raise OddRowsError(
            f"{self._first['unlabelled']}: the row has no label, though {labelled} has one "
            f"({n_unlabelled:,} without, {n_labelled:,} with). Add the missing labels, or pass "
            "--multilabel if such rows have an empty set of labels.",
            "unlabelled",
        )

    def _check_words(self, text_labels: list[bytes]) -> None:
        if "named" not in self._first or "numbered" not in self._first:
            return
        place = self._first["named"]
        if "named with pairs" not in self._first:
            raise OddRowsError(
                f"{place}: found only a word, where other rows start with a number. "
                "Start headings and remarks with '#'.",
                "named",
            )
        if all(label.lower() in _MISSING_LABELS for label in text_labels):
            raise OddRowsError(
                f"{place}: the label marks a missing value ({text_labels[0].decode()!r}), "
                "where other rows have numbers. Drop such rows, or pass --skip-bad-lines.",
                "named",
            )
        logger.warning(
            "%s: the label is text, though other labels are numbers; all are read as classes.",
            place,
        )
