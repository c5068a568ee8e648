from numpy import ndarray

def hash_features(indptr: ndarray, indices: ndarray, values: ndarray, out: ndarray) -> None:
    """Write each row's hash of its indices and float32 values to `out`."""

def hash_targets(
    label_ptr: ndarray, label_keys: ndarray, weight_bits: ndarray, hashes: ndarray
) -> None:
    """Mix each row's label set and weight into `hashes`."""

def pointers_are_valid(pointers: ndarray, n_items: int) -> bool:
    """Tell whether `pointers` run from 0 to `n_items` without falling."""

def first_bad_row(
    indptr: ndarray, indices: ndarray, values: ndarray, lowest: int, highest: int
) -> int:
    """Find a row with wild pointers, unsorted or out-of-range indices, or a zero or
    non-finite value; -1 if there is none."""

def copy_spans(
    source: ndarray,
    source_starts: ndarray,
    target: ndarray,
    target_starts: ndarray,
    lengths: ndarray,
) -> None:
    """Copy runs of bytes, raising IndexError for one that lies outside either array."""

def read_spans(
    file: int, offsets: ndarray, lengths: ndarray, target: ndarray, to: ndarray, window: ndarray
) -> int:
    """Read spans of a file, those that fit `window` together. Return how many came whole."""

def compress_dense(
    dense: ndarray, index_base: int, indptr: ndarray, indices: ndarray, values: ndarray
) -> int:
    """Fill CSR arrays of `dense.size` items; return the first non-finite row, or -1."""
