# Weighted sums of the slopes of a distance's terms, where those are not linear in y.

cdef enum:
    SLOPE_ROWS = 8  # This many rows use a column of the basis while it is in cache.


cdef inline vec term_slope(vec x, vec y, bint chi_squared) noexcept nogil:
    """The slope along x of -(x - y)² / (x + y), or else of -|x - y|."""
    cdef vec share, zero = splat(0), one = splat(1)
    if chi_squared:
        share = (y + y) / if_less(zero, x + y, x + y, one)
        return share * share - one
    return if_less(x, y, one, if_less(y, x, -one, zero))


cdef inline real sum_slopes(
    real x, const real* column, const real* pull, Py_ssize_t count, bint chi_squared
) noexcept nogil:
    cdef vec sums = splat(0)
    cdef real lanes[LANES]
    cdef real total = 0
    cdef Py_ssize_t j, part, whole = count // LANES
    for part in range(whole):
        j = part * LANES
        sums += load(pull + j) * term_slope(splat(x), load(column + j), chi_squared)
    for j in range(whole * LANES, count):
        store(lanes, term_slope(splat(x), splat(column[j]), chi_squared))
        total += pull[j] * lanes[0]
    store(lanes, sums)
    for j in range(LANES):
        total += lanes[j]
    return total


def column_slopes(
    const real[:, ::1] x,
    const real[:, ::1] columns,
    const real[:, ::1] pull,
    bint chi_squared,
    real[:, ::1] out,
    int threads,
):
    """out[i, c] = Σⱼ pull[i, j] * slope(x[i, c], columns[c, j])"""
    cdef Py_ssize_t rows = x.shape[0], width = x.shape[1], count = pull.shape[1]
    require(pull.shape[0] == out.shape[0] == rows and out.shape[1] == width)
    require(columns.shape[0] == width and columns.shape[1] == count > 0)
    cdef Py_ssize_t task, first, i, c
    for task in prange(
        blocks(rows, SLOPE_ROWS) * width,
        nogil=True, num_threads=threads, schedule="static",
    ):
        first, c = task // width * SLOPE_ROWS, task % width
        for i in range(first, min(first + SLOPE_ROWS, rows)):
            out[i, c] = sum_slopes(
                x[i, c], &columns[c, 0], &pull[i, 0], count, chi_squared
            )
