from numpy import ndarray

def fill_table(keys: ndarray, cells: ndarray) -> None: ...
def look_up(keys: ndarray, cells: ndarray, wanted: ndarray, slots: ndarray) -> None: ...
def look_up_directly(cells: ndarray, wanted: ndarray, slots: ndarray) -> None: ...
def mark(bits: ndarray, indices: ndarray) -> None: ...
def count_unmarked(bits: ndarray, largest: int, indices: ndarray) -> int: ...
def squared_norms(indptr: ndarray, values: ndarray, out: ndarray) -> None: ...
def dampen(values: ndarray) -> None: ...
def normalise(indptr: ndarray, values: ndarray) -> None: ...
def subtract_row(
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    features: ndarray,
    centres: ndarray,
    new_indptr: ndarray,
    new_indices: ndarray,
    new_values: ndarray,
) -> None: ...
def squash(values: ndarray, slots: ndarray, fences: ndarray, most_widths: float) -> None: ...
def complete_columns(
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    factors: ndarray,
    columns: ndarray,
    totals: ndarray,
) -> None: ...
def densify(indptr: ndarray, slots: ndarray, values: ndarray, out: ndarray) -> None: ...
def add_weight_rows(
    indptr: ndarray, slots: ndarray, values: ndarray, weights: ndarray, out: ndarray, first: int = 0
) -> None: ...
def add_transposed(
    indptr: ndarray,
    slots: ndarray,
    values: ndarray,
    factors: ndarray,
    out: ndarray,
    share: int,
    n_shares: int,
) -> None: ...
def add_random_weights(
    indptr: ndarray,
    indices: ndarray,
    slots: ndarray,
    values: ndarray,
    seed: int,
    first_node: int,
    out: ndarray,
) -> None: ...
def fill_postings(
    indptr: ndarray,
    slots: ndarray,
    values: ndarray,
    first_row: int,
    n_dense: int,
    cursors: ndarray,
    rows: ndarray,
    entries: ndarray,
) -> None: ...
def row_products(
    indptr: ndarray,
    slots: ndarray,
    values: ndarray,
    n_dense: int,
    starts: ndarray,
    rows: ndarray,
    entries: ndarray,
    out: ndarray,
) -> None: ...
def mix_blocks(
    a: ndarray, blocks: ndarray, starts: ndarray, out: ndarray, lanes: int = 16
) -> bool: ...
