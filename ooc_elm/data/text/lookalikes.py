"""Valid LIBSVM text that was probably meant as something else."""

from __future__ import annotations

import numpy as np

from ooc_elm.data.text._libsvm import Chunk

_ROWS_COMPARED = 10_000
# Fewer rows than this have distinct whole numbers by chance, unless the matrix is square too.
_CONVINCING_ROWS = 10


class KernelFormat:
    """Recognises LIBSVM's precomputed kernels, in which index 0 holds each row's serial number."""

    WARNING = (
        "this looks like LIBSVM's format for a precomputed kernel (svm-train -t 4), since index 0 "
        "numbers the rows. That number and the kernel's values are read as ordinary features. "
        "Give the rows' own features instead."
    )

    def __init__(self) -> None:
        self._serials = np.empty(0)
        self._possible = True
        self._max_index = -1

    def add(self, chunk: Chunk) -> None:
        self._max_index = max(self._max_index, chunk.max_index)
        if self._possible and len(self._serials) < _ROWS_COMPARED:
            pointers = chunk.indptr[: _ROWS_COMPARED - len(self._serials) + 1]
            starts = pointers[:-1]
            self._possible = bool(np.diff(pointers).all() and not chunk.indices[starts].any())
            if self._possible:
                self._serials = np.append(self._serials, chunk.values[starts])

    def is_likely(self) -> bool:
        serials, n_rows = self._serials, len(self._serials)
        return (
            self._possible
            and (n_rows >= _CONVINCING_ROWS or n_rows == self._max_index > 2)
            and bool(((serials >= 1) & (serials <= self._max_index) & (serials % 1 == 0)).all())
            and len(set(serials.tolist())) == n_rows
        )
