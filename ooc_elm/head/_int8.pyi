import numpy as np
from numpy.typing import NDArray

MAX_ROWS: int
WORK_BYTES: int

def kernels() -> list[str]: ...
def add_gram(
    kernel: str, codes: NDArray[np.int8], out: NDArray[np.int32], first: int, last: int
) -> None: ...
