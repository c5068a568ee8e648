import numpy as np
from numpy.typing import NDArray

FUNCTIONS: tuple[str, ...]

def activate(
    function: str,
    products: NDArray[np.float32],
    scale: NDArray[np.float32],
    offset: NDArray[np.float32],
    row_terms: NDArray[np.float32] | None,
    row_scale: NDArray[np.float32] | None,
    shift: NDArray[np.float32],
    inverse_step: NDArray[np.float32] | None,
    out: NDArray[np.float32] | NDArray[np.int8],
) -> None: ...
