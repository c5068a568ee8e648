from collections.abc import Callable
from typing import Any

import numpy as np

N_SHARDS: int
N_PARTS: int

def kernels() -> list[str]: ...
def aligned(shape: int | tuple[int, ...]) -> np.ndarray: ...
def work_floats(n_rows: int, width: int, depth: int, outputs: int) -> int: ...

class Layers:
    def __init__(self, *arrays_depth_and_n_wide: Any) -> None: ...
    def outputs(self, *rows_and_out: np.ndarray) -> None: ...
    def hidden(self, *rows_and_out: np.ndarray) -> None: ...

class Batches:
    def __init__(
        self,
        state: Any,
        rows: Any,
        order: np.ndarray,
        steps: np.ndarray,
        differentiate: Callable[[np.ndarray, int], None],
        pulls: np.ndarray | None = None,
    ) -> None: ...
    def work(self, thread: object = None) -> None: ...
