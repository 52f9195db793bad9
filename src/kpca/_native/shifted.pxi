# Products with dense rows less a centre, which is subtracted a block at a time.

from libc.string cimport memset

from cython.parallel cimport prange, threadid


cdef inline void shift_row(
    const real* x, const double* centre, double scale, Py_ssize_t depth, real* out
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(depth):
        out[k] = (x[k] - centre[k]) * scale


def shift_rows(
    const real[:, ::1] x, const double[::1] centre, const double[:] weights,
    real[:, ::1] out, double[:, ::1] sums, int threads,
):
    """out = x - centre, and sums.sum(0) += weights @ out."""
    cdef Py_ssize_t count = x.shape[0], depth = x.shape[1], parts = sums.shape[0]
    require(count == out.shape[0] == len(weights))
    require(depth == out.shape[1] == sums.shape[1] == len(centre))
    cdef Py_ssize_t part, i, k
    cdef double weight
    for part in prange(parts, nogil=True, num_threads=threads, schedule="dynamic"):
        for i in range(count * part // parts, count * (part + 1) // parts):
            shift_row(&x[i, 0], &centre[0], 1, depth, &out[i, 0])
            weight = weights[i]
            for k in range(depth):
                sums[part, k] += weight * out[i, k]


cdef void fill_rows(
    Strided x, Py_ssize_t rows, Py_ssize_t depth, const double* centre,
    const double* roots, Py_ssize_t width, real* block,
) noexcept nogil:
    """block = roots * [x - centre, 1]."""
    cdef Py_ssize_t r
    for r in range(rows):
        shift_row(x.data + r * x.row, centre, roots[r], depth, block + r * width)
        block[r * width + depth] = roots[r]


cdef void fill_columns(
    Strided x, Py_ssize_t rows, Py_ssize_t columns, const double* centre,
    Py_ssize_t width, real* block,
) noexcept nogil:
    """block = (x - centre)ᵀ, for at most SLICE columns."""
    cdef real shifted[LANES * SLICE]
    cdef real lanes[LANES]
    cdef const real* row
    cdef Py_ssize_t group, r, c
    for group in range(blocks(rows, LANES)):
        if (group + 1) * LANES > rows:
            memset(shifted, 0, sizeof(shifted))
        for r in range(min(LANES, rows - group * LANES)):
            row = x.data + (group * LANES + r) * x.row
            for c in range(SLICE // LANES):
                prefetch(row + SLICE + c * LANES)
            shift_row(row, centre, 1, columns, shifted + r * SLICE)
        for c in range(columns):
            for r in range(LANES):
                lanes[r] = shifted[r * SLICE + c]
            store(block + c * width + group * LANES, load(lanes))


cdef void add_lower_products(
    const real* block, Py_ssize_t rows, Py_ssize_t used, Py_ssize_t width,
    const real* ahead, double* out,
) noexcept nogil:
    """out += blockᵀ block, in the first `used` rows of the lower triangle."""
    cdef Py_ssize_t panel, first
    cdef Product p
    for panel in range(blocks(used, PANEL)):
        first = panel * PANEL
        p = Product(
            Strided(block + first, 1, width), block, out + first * width,
            used - first, rows, width,
            # The first two panels each fetch half of the rows that come next.
            ahead + (panel % 2) * rows * used // 2,
        )
        if p.rows > 2 * LANES:
            multiply_columns(VECTORS, p, first)
        elif p.rows > LANES:
            multiply_columns(2, p, first)
        else:
            multiply_columns(1, p, first)


def add_moments(
    const real[:, :] x, const double[::1] centre, const double[::1] roots, bint of_rows,
    double[:, :, ::1] out, int threads,
):
    """out.sum(0) += FᵀF, where F = roots * [x - centre, 1] and `roots` may be None.

    With `of_rows`, F = (x - centre)ᵀ. Only the lower triangle is right. Each slice of
    `out` takes a part of F's rows.
    """
    cdef Py_ssize_t count = x.shape[of_rows], used = x.shape[1 - of_rows] + 1 - of_rows
    cdef Py_ssize_t parts = out.shape[0], width = out.shape[2], item = sizeof(real)
    cdef bint weighted = roots is not None
    require(len(centre) == x.shape[1] and (x.strides[1] == item or x.shape[1] == 1))
    require(used == out.shape[1] <= width and width % LANES == 0)
    require(not weighted or len(roots) == count)
    cdef list memory = []
    cdef size_t size = threads * SLICE * width * sizeof(real)
    cdef real* room = <real*>memset(allocate(memory, size), 0, size)
    cdef real* block
    cdef const real* ahead
    cdef Py_ssize_t down = blocks(count, SLICE), row = x.strides[0] // item
    cdef Py_ssize_t part, b, i, rows
    cdef double ones[SLICE]
    cdef unsigned state
    for i in range(SLICE):
        ones[i] = 1
    for part in prange(parts, nogil=True, num_threads=threads, schedule="dynamic"):
        block = room + threadid() * SLICE * width
        state = flush_denormals()
        for b in range(down * part // parts, down * (part + 1) // parts):
            i = b * SLICE
            rows = min(SLICE, count - i)
            if of_rows:
                ahead = block
                fill_columns(
                    Strided(&x[0, i], row, 1), used, rows, &centre[i], width, block
                )
            else:
                ahead = &x[i, 0] + rows * row
                fill_rows(
                    Strided(&x[i, 0], row, 1), rows, used - 1, &centre[0],
                    &roots[i] if weighted else &ones[0], width, block,
                )
            add_lower_products(block, rows, used, width, ahead, &out[part, 0, 0])
        restore_denormals(state)


def project_shifted(
    const real[:, ::1] x, const double[::1] centre, const real[:, ::1] vectors,
    const double[::1] bias, double[:, ::1] out, int threads,
):
    """out = (x - centre) @ vectors - bias, where `out` may be narrower."""
    cdef Py_ssize_t width = vectors.shape[1], depth = x.shape[1], height = 24
    require(len(centre) == depth == vectors.shape[0] and is_padded(width))
    require(out.shape[0] == x.shape[0] and out.shape[1] == len(bias) <= width)
    cdef list memory = []
    cdef Py_ssize_t area = blocks(height * depth, TILE) * TILE, b, i, rows, r, c
    cdef real* room = <real*>allocate(memory, threads * area * sizeof(real))
    cdef double* totals = <double*>allocate(memory, threads * height * width * 8)
    cdef real* block
    cdef double* sums
    cdef unsigned state
    for b in prange(
        blocks(x.shape[0], height), nogil=True, num_threads=threads, schedule="static"
    ):
        i = b * height
        rows = min(height, x.shape[0] - i)
        block, sums = room + threadid() * area, totals + threadid() * height * width
        state = flush_denormals()
        for r in range(rows):
            shift_row(&x[i + r, 0], &centre[0], 1, depth, block + r * depth)
        memset(sums, 0, rows * width * 8)
        multiply_strided(Product(
            Strided(block, depth, 1), &vectors[0, 0], sums, rows, depth, width,
            &x[i, 0] + rows * depth,
        ))
        for r in range(rows):
            for c in range(out.shape[1]):
                out[i + r, c] = sums[r * width + c] - bias[c]
        restore_denormals(state)


def overlap_shifted(
    const real[:, :] x, const double[::1] centre, const real[:, ::1] vectors,
    double[:, ::1] out, int threads,
):
    """out += (x - centre)ᵀ @ vectors."""
    cdef Py_ssize_t count = x.shape[0], depth = x.shape[1], width = vectors.shape[1]
    require(len(centre) == depth == out.shape[0] and vectors.shape[0] == count)
    require(out.shape[1] == width and is_padded(width))
    require(x.strides[1] == sizeof(real) or depth == 1)
    cdef list memory = []
    cdef Py_ssize_t height = TILE // 4, strip, j, columns, b, i, rows, r, c
    cdef real* room = <real*>allocate(memory, threads * height * TILE * sizeof(real))
    cdef real* block
    cdef unsigned state
    for strip in prange(
        blocks(depth, TILE), nogil=True, num_threads=threads, schedule="static"
    ):
        j, block = strip * TILE, room + threadid() * height * TILE
        columns = min(TILE, depth - j)
        state = flush_denormals()
        for b in range(blocks(count, height)):
            i = b * height
            rows = min(height, count - i)
            for r in range(rows):
                for c in range(TILE // LANES):
                    prefetch(&x[i + r, j] + TILE + c * LANES)
                shift_row(&x[i + r, j], &centre[j], 1, columns, block + r * TILE)
            multiply_strided(Product(
                Strided(block, 1, TILE), &vectors[i, 0], &out[j, 0],
                columns, rows, width, block,
            ))
        restore_denormals(state)
