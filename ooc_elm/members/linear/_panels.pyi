import numpy as np

from ooc_elm.members.linear.batches import PreparedRows

WIDE_PANEL: int

def sweep(
    point: np.ndarray,
    out: np.ndarray,
    totals: np.ndarray,
    batch: PreparedRows,
    start: int,
    stop: int,
    first_column: int,
    loss: int,
    left_out: int,
) -> None: ...
def combine(
    out: np.ndarray, a: np.ndarray, x: np.ndarray, b: np.ndarray, y: np.ndarray
) -> None: ...
def dots(x: np.ndarray, y: np.ndarray) -> np.ndarray: ...
