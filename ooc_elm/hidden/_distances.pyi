from numpy import ndarray

MOST_DIMENSIONS: int

def kernel(
    points: ndarray,
    centres: ndarray,
    rate: float,
    is_laplace: bool,
    out: ndarray,
    slopes: ndarray | None = None,
) -> None: ...
def nearest(points: ndarray, anchors: ndarray, out: ndarray) -> None: ...
def interpolate(columns: ndarray, knots: ndarray, slots: ndarray, shares: ndarray) -> None: ...
