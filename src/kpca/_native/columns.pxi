# Passes over the columns of a tall block of vectors, or of a matrix.

from libc.math cimport fabs
from libc.string cimport memset

from cython.parallel cimport prange

cdef enum:
    NOTED = 1024  # rows whose largest entries are noted together


cdef inline void note_largest(
    const double* rows, Py_ssize_t count, Py_ssize_t width, double* largest
) noexcept nogil:
    cdef Py_ssize_t i, k
    for i in range(count):
        for k in range(width):
            largest[k] = max(largest[k], fabs(rows[i * width + k]))


def extreme_signs(const double[:, ::1] x, double tie, double[::1] signs, int threads):
    """Find the sign of each column's first entry that is `tie` times its largest."""
    cdef Py_ssize_t count = x.shape[0], width = x.shape[1], runs = blocks(count, NOTED)
    require(len(signs) == width)
    cdef list memory = []
    cdef size_t size = runs * width * sizeof(double)
    cdef double* largest = <double*>memset(allocate(memory, size), 0, size)
    cdef Py_ssize_t run, i, k
    cdef double level
    for run in prange(runs, nogil=True, num_threads=threads, schedule="static"):
        i = run * NOTED
        note_largest(&x[i, 0], min(NOTED, count - i), width, largest + run * width)
    for k in range(width):
        level, run = 0, 0
        for i in range(runs):
            level = max(level, tie * largest[i * width + k])
        while run + 1 < runs and largest[run * width + k] < level:
            run += 1
        for i in range(run * NOTED, count):
            if fabs(x[i, k]) >= level:
                signs[k] = -1 if x[i, k] < 0 else 1
                break


def scale_columns(
    const double[:, ::1] x, const double[::1] factors, real[:, ::1] out, int threads
):
    """out = x * factors."""
    require(x.shape[0] == out.shape[0] and x.shape[1] == out.shape[1] == len(factors))
    cdef Py_ssize_t i, k
    for i in prange(x.shape[0], nogil=True, num_threads=threads, schedule="static"):
        for k in range(x.shape[1]):
            out[i, k] = x[i, k] * factors[k]


def centre_matrix(
    real[:, ::1] x, const double[::1] shares, const double[::1] roots, double[::1] means
):
    """Take out the rows' means, then the columns', and scale both sides by `roots`.

    The means are weighted by `shares`, and those of the rows go to `means`.
    """
    cdef Py_ssize_t size = x.shape[0], i, k
    require(x.shape[1] == size == len(shares) == len(roots) == len(means))
    cdef list memory = []
    cdef double* columns = <double*>allocate(memory, size * sizeof(double))
    cdef double mean, factor
    cdef real* row
    with nogil:
        memset(columns, 0, size * sizeof(double))
        for i in range(size):
            row, factor = &x[i, 0], shares[i]
            means[i] = mean = wide_inner(row, &shares[0], size)
            for k in range(size):
                columns[k] += factor * (row[k] - mean)
        for i in range(size):
            row, mean, factor = &x[i, 0], means[i], roots[i]
            for k in range(size):
                row[k] = (row[k] - mean - columns[k]) * (factor * roots[k])


cdef inline double wide_inner(
    const real* a, const double* b, Py_ssize_t size
) noexcept nogil:
    cdef double sums[RUNNING]
    cdef double total = 0
    cdef Py_ssize_t part, k, whole = size // RUNNING
    memset(sums, 0, sizeof(sums))
    for part in range(whole):
        for k in range(RUNNING):
            sums[k] += a[part * RUNNING + k] * b[part * RUNNING + k]
    for k in range(whole * RUNNING, size):
        sums[k % RUNNING] += a[k] * b[k]
    for k in range(RUNNING):
        total += sums[k]
    return total
