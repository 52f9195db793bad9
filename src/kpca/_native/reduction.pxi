# Householder's reduction of a symmetric matrix to a tridiagonal one, which can pause.
#
# It works on the upper triangle of a matrix whose rows are padded with zeros to whole
# vectors, and leaves its reflectors there as LAPACK's sytrd would. The squares of LANES
# by LANES entries on the diagonal are held whole, so that no vector is cut short.

from libc.math cimport copysign, frexp, ldexp, sqrt
from libc.string cimport memcpy, memset

cdef enum:
    # Rows swept together: no more than LANES, and each takes four registers.
    SWEPT = 2 + 2 * (LANES * REGISTERS >= 128)


cdef inline double lane_sum(vec v) noexcept nogil:
    cdef real lanes[LANES]
    cdef int i, half = LANES // 2
    store(lanes, v)
    while half:
        for i in range(half):
            lanes[i] += lanes[half + i]
        half //= 2
    return lanes[0]


cdef inline double inner(const real* a, const real* b, Py_ssize_t size) noexcept nogil:
    cdef vec total = splat(0)
    cdef Py_ssize_t k
    for k in range(size // LANES):
        total += load(a + k * LANES) * load(b + k * LANES)
    return lane_sum(total)


cdef inline void sweep_rows(
    real* a, Py_ssize_t size, Py_ssize_t i,
    const real* v, const real* w, const real* u, real* product,
) noexcept nogil:
    """On SWEPT rows from i: A -= v wᵀ + w vᵀ, and then product += A u."""
    cdef vec vs[SWEPT]
    cdef vec ws[SWEPT]
    cdef vec us[SWEPT]
    cdef vec sums[SWEPT]
    cdef vec entries, total, v_k, w_k, u_k
    cdef Py_ssize_t block, k
    cdef int r
    for r in range(SWEPT):
        vs[r], ws[r], us[r] = splat(v[i + r]), splat(w[i + r]), splat(u[i + r])
        sums[r] = splat(0)
    for block in range(i // LANES, size // LANES):
        k = block * LANES
        v_k, w_k, total = load(v + k), load(w + k), load(product + k)
        # The square on the diagonal has no mirror image to stand for.
        u_k = load(u + k) if k > i else splat(0)
        for r in range(SWEPT):
            entries = load(a + (i + r) * size + k) - vs[r] * w_k - ws[r] * v_k
            store(a + (i + r) * size + k, entries)
            total += entries * us[r]
            sums[r] += entries * u_k
        store(product + k, total)
    for r in range(SWEPT):
        product[i + r] += lane_sum(sums[r])


cdef double reflect(
    real* row, Py_ssize_t size, Py_ssize_t first, real* u
) noexcept nogil:
    """Find the I - τ u uᵀ that leaves one entry of row[first:], and return τ.

    That entry goes to row[first], and the rest of u after it.
    """
    cdef Py_ssize_t k
    memcpy(u + first + 1, row + first + 1, (size - first - 1) * sizeof(real))
    cdef double head = row[first], tail = inner(u, u, size)
    # The matrix's largest entry is about 1. Smaller squares may have underflowed.
    if tail < (1e-25 if SINGLE else 1e-250):
        return 0
    cdef double length = -copysign(sqrt(head * head + tail), head)
    cdef real factor = 1 / (head - length)
    for k in range(first + 1, size):
        u[k] *= factor
        row[k] = u[k]
    u[first], row[first] = 1, length
    return (length - head) / length


def begin_reduction(const real[:, :] matrix, real[:, ::1] work):
    """Copy the upper triangle to `work`, over the power of two that this returns."""
    cdef Py_ssize_t count = matrix.shape[0], size = work.shape[0], i, k, first
    require(matrix.shape[1] == count <= size == work.shape[1] and size % LANES == 0)
    require(matrix.strides[1] == sizeof(real) or count == 1)
    cdef real lanes[LANES]
    cdef vec most = splat(0)
    cdef double largest = 0
    cdef int exponent
    for i in range(size):
        first = i // LANES * LANES
        memset(&work[i, first], 0, (size - first) * sizeof(real))
        if i < count:
            memcpy(&work[i, i], &matrix[i, i], (count - i) * sizeof(real))
        for k in range(first, i):
            work[i, k] = work[k, i]
        for k in range(i // LANES, size // LANES):
            most = vmax(most, vabs(load(&work[i, k * LANES])))
    store(lanes, most)
    for k in range(LANES):
        largest = max(largest, lanes[k])
    frexp(max(largest, 1e-37 if SINGLE else 1e-307), &exponent)
    cdef real factor = ldexp(1, 1 - exponent)
    for i in range(count):
        for k in range(i // LANES * LANES, size):
            work[i, k] *= factor
    return ldexp(1, exponent - 1)


def reduce_rows(
    real[:, ::1] work, real[::1] factors, Py_ssize_t start, Py_ssize_t stop
):
    """Reduce rows start:stop, and return the squared norm of the square after them."""
    cdef Py_ssize_t size = work.shape[0], j, k, group, first
    require(size == work.shape[1] and size % LANES == 0)
    require(0 <= start <= stop <= len(factors) < size)
    cdef list memory = []
    cdef size_t length = size * sizeof(real)
    cdef real* v = <real*>memset(allocate(memory, 4 * length), 0, 4 * length)
    cdef real* w = v + size
    cdef real* u = w + size
    cdef real* product = u + size
    cdef real* row
    cdef real v_j, w_j, overlap, factor = 0
    cdef double squares = 0
    cdef unsigned state
    with nogil:
        state = flush_denormals()
        # Each reflection is applied in the sweep that prepares the next one, so the
        # matrix is read once for each row. The last sweep has no next one.
        for j in range(start, stop + 1):
            row, v_j, w_j = &work[j, 0], v[j], w[j]
            for k in range(j, size):
                row[k] -= v_j * w[k] + w_j * v[k]
            v[j] = w[j] = 0
            memset(u, 0, length)
            memset(product, 0, length)
            if j < stop:
                factor = factors[j] = reflect(row, size, j + 1, u)
            for group in range((j + 1) // SWEPT, size // SWEPT):
                sweep_rows(&work[0, 0], size, group * SWEPT, v, w, u, product)
            memset(product, 0, (j + 1) * sizeof(real))
            overlap = factor / 2 * inner(product, u, size)
            for k in range(size):
                product[k] = factor * (product[k] - overlap * u[k])
            v, w, u, product = u, product, v, w
        for j in range(stop, size):
            row, first = &work[j, 0], blocks(j + 1, LANES) * LANES
            squares += row[j] * row[j]
            squares += 2 * inner(row + first, row + first, size - first)
            for k in range(j + 1, first):
                squares += 2 * row[k] * row[k]
        restore_denormals(state)
    return squares
