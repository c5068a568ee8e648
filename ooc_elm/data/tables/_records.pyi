import numpy as np

def scan_records(
    data: bytearray, sep: int, width: int, is_last: bool
) -> tuple[np.ndarray, int, int, bool]: ...
