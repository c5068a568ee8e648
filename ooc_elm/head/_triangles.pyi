from numpy import ndarray

def drain(partial: ndarray, total: ndarray, first: int, last: int, factor: float) -> None: ...
def pack(upper: ndarray, first: int, last: int, out: ndarray) -> None: ...
def add_packed(packed: ndarray, upper: ndarray, first: int, last: int, factor: float) -> None: ...
def mirror(
    upper: ndarray,
    lower: ndarray,
    u: ndarray,
    v: ndarray,
    first: int,
    last: int,
) -> None: ...
def add_rows_to_factor(lower: ndarray, rows: ndarray) -> None: ...
def add_targets(
    codes: ndarray,
    pointers: ndarray,
    columns: ndarray,
    values: ndarray,
    weights: ndarray,
    cross: ndarray,
    totals: ndarray,
    first: int,
    last: int,
) -> None: ...
