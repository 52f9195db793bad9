# Checking rows, and copying them into another order.

from libc.string cimport memcpy

from cython.parallel cimport prange

cdef enum:
    CHECKED = 65536  # A task checks about this many entries.


cdef inline void transpose_square(
    const real* x, Py_ssize_t x_row, real* out, Py_ssize_t out_row
) noexcept nogil:
    """Transpose LANES rows of LANES entries, by perfect shuffles in registers."""
    cdef vec rows[LANES]
    cdef vec mixed[LANES]
    cdef int i, _
    for i in range(LANES):
        rows[i] = load(x + i * x_row)
    for _ in range(1 + (LANES > 2) + (LANES > 4) + (LANES > 8)):
        for i in range(LANES):
            mixed[i] = interleave(
                rows[i // 2], rows[(i + LANES) // 2], i % 2 * LANES // 2
            )
        for i in range(LANES):
            rows[i] = mixed[i]
    for i in range(LANES):
        store(out + i * out_row, rows[i])


cdef void transpose(
    const real* x, Py_ssize_t x_row, Py_ssize_t rows, Py_ssize_t columns,
    real* out, Py_ssize_t out_row,
) noexcept nogil:
    """out[j, i] = x[i, j]."""
    cdef Py_ssize_t i, j, down = rows // LANES, across = columns // LANES
    for i in range(down):
        for j in range(across):
            transpose_square(
                x + (i * x_row + j) * LANES, x_row,
                out + (j * out_row + i) * LANES, out_row,
            )
    for i in range(rows):
        for j in range(across * LANES if i < down * LANES else 0, columns):
            out[j * out_row + i] = x[i * x_row + j]


cdef inline bint is_finite(const real* x, Py_ssize_t size) noexcept nogil:
    cdef int wrong = 0
    cdef Py_ssize_t k
    for k in range(size):
        wrong |= x[k] - x[k] != 0
    return not wrong


def all_finite(const real[::1] x, int threads):
    cdef Py_ssize_t size = len(x), t, wrong = 0
    for t in prange(blocks(size, CHECKED), nogil=True, num_threads=threads):
        wrong += not is_finite(&x[t * CHECKED], min(CHECKED, size - t * CHECKED))
    return not wrong


def copy_finite(const real[:, :] x, real[:, ::1] out, int threads):
    """Copy x to out, and return whether every entry is finite.

    Either the rows of x are contiguous, or its columns are, as a frame's.
    """
    cdef Py_ssize_t count = x.shape[0], width = x.shape[1], item = sizeof(real)
    cdef bint by_rows = x.strides[1] == item
    require(out.shape[0] == count and out.shape[1] == width)
    require(by_rows or x.strides[0] == item)
    cdef Py_ssize_t height = blocks(CHECKED, width * 4 * LANES) * 4 * LANES
    cdef Py_ssize_t t, i, r, rows, wrong = 0
    for t in prange(blocks(count, height), nogil=True, num_threads=threads):
        i = t * height
        rows = min(height, count - i)
        if by_rows:
            for r in range(i, i + rows):
                memcpy(&out[r, 0], &x[r, 0], width * item)
        else:
            transpose(&x[i, 0], x.strides[1] // item, width, rows, &out[i, 0], width)
        wrong += not is_finite(&out[i, 0], rows * width)
    return not wrong
