"""Exact Gram matrices of 8-bit codes, by a kernel chosen for the CPU at run time."""

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport INT32_MAX, int8_t, int32_t
from libc.stdlib cimport free, malloc


cdef extern from "int8_gram.h":
    enum:
        GRAM_MAX_KERNELS
        GRAM_WORK_BYTES

    ctypedef struct gram_job:
        const int8_t *codes
        int32_t *out
        ptrdiff_t n_rows, n_nodes, first, last
        void *work

    ctypedef struct gram_kernel:
        const char *name
        void (*add_gram)(const gram_job *job) noexcept nogil

    int find_gram_kernels(gram_kernel *found)


WORK_BYTES = GRAM_WORK_BYTES
MAX_ROWS = INT32_MAX // (127 * 127)

cdef gram_kernel found[GRAM_MAX_KERNELS]
cdef list names = [found[k].name.decode("ascii") for k in range(find_gram_kernels(found))]


def kernels():
    """Return the names of the kernels that this CPU can run, best first; there may be none."""
    return list(names)


def add_gram(
    str kernel,
    const int8_t[:, ::1] codes not None,
    int32_t[::1, :] out not None,
    Py_ssize_t first,
    Py_ssize_t last,
):
    """Add columns ``first:last`` of the upper triangle of ``codes.T @ codes`` to `out`.

    Entries of those columns up to 64 places below the diagonal may change too. Nothing else does,
    so threads may work on disjoint ranges at once. Each call allocates `WORK_BYTES`.

    Parameters
    ----------
    kernel : str
        One of `kernels()`.
    codes : int8 array of shape (n_rows, n_nodes), in C order
        Values from -127 to 127.
    out : int32 array of shape (n_nodes, n_nodes), in Fortran order
        It can hold the sums of `MAX_ROWS` rows, counted over all calls.
    first, last : int
        The range of columns.
    """
    cdef Py_ssize_t n_rows = codes.shape[0], n_nodes = codes.shape[1]
    if kernel not in names:
        raise ValueError(f"This CPU cannot run the kernel {kernel!r}; choose from {names}.")
    if out.shape[0] != n_nodes or out.shape[1] != n_nodes:
        raise ValueError(
            f"out has shape ({out.shape[0]}, {out.shape[1]}); expected ({n_nodes}, {n_nodes})."
        )
    if not 0 <= first <= last <= n_nodes:
        raise ValueError(f"Columns {first}:{last} are not a range within 0:{n_nodes}.")
    if n_rows > MAX_ROWS:
        raise ValueError(f"{n_rows} rows could overflow 32-bit sums; pass at most {MAX_ROWS}.")
    if n_rows == 0 or first == last:
        return

    cdef int chosen = names.index(kernel)
    cdef gram_job job = gram_job(
        codes=&codes[0, 0],
        out=&out[0, 0],
        n_rows=n_rows,
        n_nodes=n_nodes,
        first=first,
        last=last,
        work=malloc(GRAM_WORK_BYTES),
    )
    if job.work == NULL:
        raise MemoryError(f"No room for the integer kernel's {WORK_BYTES} bytes of work space.")
    with nogil:
        found[chosen].add_gram(&job)
        free(job.work)
