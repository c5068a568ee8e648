from collections.abc import Iterable

import numpy as np

PADDING: int
LABEL_BYTES_LIMIT: int
ROW_LABELS_LIMIT: int
FAULTS_LISTED: int
FAULT_NAMES: tuple[str, ...]
ROW_KINDS: tuple[str, ...]

class Chunk:
    """The rows of some whole lines. Line numbers count from 1 within the chunk."""

    n_lines: int
    n_rows: int
    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None
    qid: np.ndarray | None
    max_index: int  # -1 without pairs; explicit zeros count
    zero_line: int  # the first line with index 0, or 0
    label_ptr: np.ndarray
    label_ids: np.ndarray  # positions in the table of distinct labels that follows
    label_numbers: np.ndarray  # NaN for text, and for integers from 2^53 on
    label_text: bytes  # the first spellings, joined; empty for a label met only on bad lines
    label_ends: np.ndarray  # where they part, starting with 0
    kinds: dict[str, tuple[int, int]]  # kind of row: its first line and its number of rows
    padded_label: float  # a fraction met with and without a trailing zero, or 0
    rounded: tuple[int, int, float] | None  # line, index and value of a large one that lost digits
    n_faults: int
    # The first few: cause, line, the line's start, its text from the bad field, repeated index.
    faults: list[tuple[str, int, bytes, bytes, int]]

def scan_lines(
    text: bytearray,
    size: int,
    *,
    single: bool,
    label_weights: bool,
    multilabel: bool,
    blank_rows: bool,
    skip_bad_lines: bool,
    unwanted_kinds: Iterable[str],
    padded_as_text: bool = False,
) -> Chunk:
    """Scan `text[:size]` without the GIL. The PADDING bytes after it are overwritten."""

def format_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    label_ptr: np.ndarray,
    label_ids: np.ndarray,
    label_numbers: np.ndarray,
    label_names: list[bytes | None],
    weights: np.ndarray | None,
    qid: np.ndarray | None,
    index_base: int,
    pair_needed: bool,
) -> bytes:
    """Write rows as lines. With `pair_needed`, an empty first row gets an explicit zero."""
