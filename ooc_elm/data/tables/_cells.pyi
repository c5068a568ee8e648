import numpy as np

def hash_cells(offsets: np.ndarray, data: np.ndarray) -> np.ndarray: ...
def hash_words(offsets: np.ndarray, data: np.ndarray, n_buckets: int) -> np.ndarray: ...
def count_values(rows: np.ndarray, values: np.ndarray, lengths: np.ndarray) -> None: ...
def place_values(
    rows: np.ndarray,
    steps: np.ndarray | None,
    first_index: int,
    values: np.ndarray,
    cursors: np.ndarray,
    all_indices: np.ndarray,
    all_values: np.ndarray,
) -> None: ...
