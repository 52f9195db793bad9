# The register-blocked micro-kernel.

cdef enum:
    TILE = 192  # rows and columns of a tile: two fit in a 1 MB cache in float64
    STRIP = TILE // 4  # the fewest rows that hold whole panels of every kind
    SUMS = REGISTERS * 3 // 4  # vectors of sums that stay in registers
    VECTORS = 3  # vectors across the micro-kernel
    HEIGHT = SUMS // VECTORS  # its rows
    PANEL = VECTORS * LANES  # its columns

cpdef enum Metric:  # A test holds this equal to kpca._kernels.formula.Metric.
    DOT
    SQUARED
    MANHATTAN
    CHI_SQUARED

cdef struct Strided:
    const real* data
    Py_ssize_t row  # the distance between rows
    Py_ssize_t step  # the distance between the terms of a sum


cdef inline vec add_term(Metric metric, vec total, vec x, vec y) noexcept nogil:
    """Add one column's term of the metric to the total."""
    cdef vec difference = x - y
    if metric == DOT:
        return total + x * y
    if metric == SQUARED:
        return total + difference * difference
    if metric == MANHATTAN:
        return total + vabs(difference)
    if metric == CHI_SQUARED:
        return total + difference * (difference / vmax(x + y, splat(tiny())))
    return splat(NAN)  # A metric that nobody wrote must not pass for another.


cdef inline void weighted_micro(
    Metric metric, int height, int vectors, Py_ssize_t depth,
    Strided a, const real* b, Py_ssize_t b_step,
    const real* ahead, int pace, const real* weights, vec* sums,
) noexcept nogil:
    """sums[i, j] = the metric between row i of a and column j of b.

    Callers pass constants for the first three arguments, so the inner loops unroll.
    `ahead` is memory to prefetch meanwhile, `pace` entries for each term. Each term
    is multiplied by its entry of `weights`, unless that is NULL.
    """
    cdef vec columns[VECTORS]
    cdef vec x
    cdef vec* total
    cdef Py_ssize_t k
    cdef int i, j
    for i in range(height * vectors):
        sums[i] = splat(0)
    for k in range(depth):
        prefetch(ahead + k * pace)
        for j in range(vectors):
            columns[j] = load(b + k * b_step + j * LANES)
        for i in range(height):
            x = splat(a.data[i * a.row + k * a.step])
            for j in range(vectors):
                total = sums + i * vectors + j
                if weights:
                    total[0] += splat(weights[k]) * add_term(
                        metric, splat(-0.0), x, columns[j]
                    )
                else:
                    total[0] = add_term(metric, total[0], x, columns[j])


cdef inline void micro(
    Metric metric, int height, int vectors, Py_ssize_t depth,
    Strided a, const real* b, Py_ssize_t b_step,
    const real* ahead, int pace, vec* sums,
) noexcept nogil:
    weighted_micro(
        metric, height, vectors, depth, a, b, b_step, ahead, pace, NULL, sums
    )
