# One tile of a kernel matrix: the metric, then the link while it is in cache.
# kpca._kernels.formula.Link gives each link's formula.

from libc.math cimport exp, expm1, fabs, log1p, pow


cdef inline vec power_step(vec e, vec a, vec b, vec s, int degree) noexcept nogil:
    """(s + a + b + e)^p - (s + a)^p - (s + b)^p + s^p, without cancellation."""
    cdef vec whole = s + a + b + e, s_power = s, a_step = a, b_step = b, step = e
    cdef int _
    for _ in range(degree - 1):
        step = step * whole + a_step * (b + e) + b_step * (a + e) + s_power * e
        a_step = a_step * (s + a) + s_power * a
        b_step = b_step * (s + b) + s_power * b
        s_power *= s
    return step


cdef inline vec whole_power(vec base, int degree) noexcept nogil:
    cdef vec power = splat(1)
    while degree:
        if degree & 1:
            power *= base
        base *= base
        degree >>= 1
    return power


cdef inline double power_rise(double s, double t, double degree) noexcept nogil:
    """(s + t)^p - s^p, for s > 0."""
    if fabs(t) < s / 2:
        return pow(s, degree) * expm1(degree * log1p(t / s))
    return pow(s + t, degree) - pow(s, degree)


cdef enum:
    # Below r = 1/2 this many terms give exp(r) - 1 - r to rounding.
    MATERN_TERMS = EXP_TERMS + 3


cdef inline vec matern(vec t, int degree, bint anchored) noexcept nogil:
    """P(r) exp(-r) at r = √(-2t), with P = 1, 1 + r or 1 + r + r²/3 by its degree."""
    cdef vec r = vmin(vsqrt(splat(-2) * t), splat(largest_exponent())), series, near
    cdef int i
    if degree == 0:
        return exp_less(-r, splat(anchored))
    cdef vec decay = exp_less(-r, splat(0)), square = splat((degree - 1) / 3.0)
    cdef vec value = (splat(1) + r * (splat(1) + r * square)) * decay
    if not anchored:
        return value
    # Subtracting 1 cancels at a small r, where exp(r) - P(r) is a short series.
    series = splat(1 / factorial(MATERN_TERMS))
    for i in range(MATERN_TERMS - 1, 1, -1):
        series = series * r + splat(1 / factorial(i))
    near = (square - series) * r * r * decay
    return if_less(r, splat(0.5), near, value - splat(1))


cdef inline vec rational(vec x, double degree, bint anchored) noexcept nogil:
    """(1 + x)^-degree, for x >= 0."""
    x = vmin(x, splat(1 / tiny()))
    if degree == 1:
        return (-x if anchored else splat(1)) / (splat(1) + x)
    return exp_less(splat(-degree) * log_one_plus(x), splat(anchored))


cdef inline void link_tile(
    Link link, Formula f, const real* a, Py_ssize_t rows,
    const real* b, Py_ssize_t columns, real* tile,
) noexcept nogil:
    cdef vec x, constant = splat(f.constant), offset = splat(f.offset)
    cdef vec decay = splat(exp(-2 * fabs(f.offset)) if link == TANH else 1)
    cdef vec sign = splat(-1 if f.offset < 0 else 1)
    cdef double power = f.degree
    cdef bint anchored = f.offset != 0
    cdef vec per_constant = splat(-1 / f.constant if link == RATIONAL else 0)
    cdef int degree = <int>min(fabs(f.degree), 1e9)
    cdef Py_ssize_t i, j, vector
    for i in range(rows):
        for vector in range(blocks(columns, LANES)):
            j = vector * LANES
            x = load(tile + i * TILE + j)
            if link == EXP:
                x = exp_less(vmin(x, splat(0)), offset)
            elif link == POWER and degree != f.degree:
                x = real_power(x + constant, splat(f.degree))
            elif link == POWER:
                x = whole_power(x + constant, degree)
            elif link == POWER_STEP:
                x = power_step(x, splat(a[i]), load(b + j), constant, degree)
            elif link == TANH:
                x = sign * tanh_step(sign * (x + constant), decay)
            elif link == TANH_SLOPE:
                x = tanh_step(x + constant, decay)
                x = splat(1) - x * x
            elif link == RATIONAL:
                x = rational(vmin(x, splat(0)) * per_constant, power, anchored)
            elif link == MATERN:
                x = matern(vmin(x, splat(0)), degree, anchored)
            elif link == TANIMOTO:
                x = vmin(x, splat(0))
                x = (x + x) / vmax(-(x + (splat(a[i]) + load(b + j))), splat(tiny()))
                x += splat(1) - offset
            else:  # A link that nobody wrote must not pass for another.
                x = splat(NAN)
            store(tile + i * TILE + j, x)


cdef inline void exp_tile(
    Py_ssize_t rows, Py_ssize_t columns, real* tile
) noexcept nogil:
    """The EXP link with no offset, which is the commonest, where tables speed it up."""
    cdef Py_ssize_t i, vector
    cdef real* entry
    for i in range(rows):
        for vector in range(blocks(columns, LANES)):
            entry = tile + i * TILE + vector * LANES
            store(entry, exp_by_table(vmin(load(entry), splat(0))))


cdef inline void sine_tile(
    Py_ssize_t rows, Py_ssize_t count, real* tile
) noexcept nogil:
    """Spread each row's first `count` turns into pairs of a sine and a cosine."""
    cdef Py_ssize_t i, vector
    cdef vec turns, sines, cosines
    cdef real* pairs
    for i in range(rows):
        for vector in reversed(range(blocks(count, LANES))):
            turns = load(tile + i * TILE + vector * LANES)
            sines, cosines = sine_of_turns(turns), sine_of_turns(turns + splat(0.25))
            pairs = tile + i * TILE + 2 * vector * LANES
            store(pairs, interleave(sines, cosines, 0))
            store(pairs + LANES, interleave(sines, cosines, LANES // 2))


cdef void fill_tile(
    Rows left, Py_ssize_t i, Py_ssize_t rows, Rows right, Py_ssize_t j, real* tile
) noexcept nogil:
    """The kernel between `rows` rows of left from i and a tile's worth from j."""
    cdef Py_ssize_t row, column, columns = min(TILE, right.count - j)
    cdef const real* a = left.terms + i
    cdef const real* b = right.terms + j
    cdef Link link = left.formula.link
    cdef double degree = left.formula.degree
    if link == SINE:
        left.measure(right, i, rows, j // 2, columns // 2, False, tile)
        sine_tile(rows, columns // 2, tile)
        return
    left.measure(right, i, rows, j, columns, False, tile)
    # Each call names its link, so that each compiles to a loop with no branch.
    if link == EXP and HAS_TABLES and not left.formula.offset:
        exp_tile(rows, columns, tile)
    elif link == EXP:
        link_tile(EXP, left.formula, a, rows, b, columns, tile)
    elif link == POWER_STEP:
        link_tile(POWER_STEP, left.formula, a, rows, b, columns, tile)
    elif link == TANH:
        link_tile(TANH, left.formula, a, rows, b, columns, tile)
    elif link == TANH_SLOPE:
        link_tile(TANH_SLOPE, left.formula, a, rows, b, columns, tile)
    elif link == RATIONAL:
        link_tile(RATIONAL, left.formula, a, rows, b, columns, tile)
    elif link == MATERN:
        link_tile(MATERN, left.formula, a, rows, b, columns, tile)
    elif link == TANIMOTO:
        link_tile(TANIMOTO, left.formula, a, rows, b, columns, tile)
    elif link == POWER and left.formula.offset:
        for row in range(rows):
            for column in range(row * TILE, row * TILE + columns):
                tile[column] = power_rise(left.formula.constant, tile[column], degree)
    elif link == POWER:
        link_tile(POWER, left.formula, a, rows, b, columns, tile)
    elif link != IDENTITY:
        link_tile(link, left.formula, a, rows, b, columns, tile)
