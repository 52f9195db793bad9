# Dense rows: panels of PANEL rows, stored column by column.

from libc.string cimport memcpy, memset

from cython.parallel cimport prange

cdef enum:
    # Columns summed at a time, so that a panel's share stays in the first-level cache.
    SLICE = 128
    RUNNING = 8  # A row's sum is kept in this many parts, which fill a vector.


cdef double ORIGIN[SLICE]


cdef inline void shift_run(
    Source x, Py_ssize_t count, const double* centre, double scale,
    const double* scales, real* out,
) noexcept nogil:
    """out = scale * (x - centre), for at most a SLICE of the first row."""
    cdef double run[SLICE]
    cdef const double* values = <const double*>x.data
    cdef Py_ssize_t k
    if x.single and x.step == sizeof(float) and not scales:
        for k in range(count):
            out[k] = ((<const float*>x.data)[k] - centre[k]) * scale
        return
    if x.single or x.step != sizeof(double):
        read_run(x, count, run)
        values = run
    for k in range(count):
        out[k] = (values[k] - centre[k]) * (scales[k] if scales else scale)


cdef inline void pack(
    Source x, Py_ssize_t rows, Py_ssize_t depth,
    const double* centre, double scale, const double* scales, real* panel,
) noexcept nogil:
    """panel[k, i] = scale * (x[i, k] - centre[k]), padded with zeros.

    `scales` gives each column a scale of its own, unless it is NULL. Going slice by
    slice keeps the part of the panel that is being written in the first-level cache.
    """
    cdef double run[SLICE]
    cdef real strip[LANES * SLICE]
    cdef Py_ssize_t i, k, part, start, count, group, height
    cdef double shift, factor
    if rows < PANEL:
        memset(panel, 0, depth * PANEL * sizeof(real))
    if 0 < x.row < x.step:  # The rows lie column by column already, as a frame's do.
        for k in range(depth):
            read_run(Source(x.data + k * x.step, 0, x.row, x.single), rows, run)
            shift, factor = centre[k] if centre else 0, scales[k] if scales else scale
            for i in range(rows):
                panel[k * PANEL + i] = (run[i] - shift) * factor
        return
    for part in range(blocks(depth, SLICE)):
        start = part * SLICE
        count = min(SLICE, depth - start)
        for group in range(blocks(rows, LANES)):
            height = min(LANES, rows - group * LANES)
            for i in range(height):
                shift_run(
                    source_at(x, group * LANES + i, start), count,
                    centre + start if centre else ORIGIN, scale,
                    scales + start if scales else NULL, strip + i * SLICE,
                )
            transpose(
                strip, SLICE, height, count,
                panel + start * PANEL + group * LANES, PANEL,
            )


def own_products(
    Formula formula, x, double[::1] squares, double[::1] terms, int threads
):
    """Find u · u and u · tilt for each row, in double."""
    cdef Source rows = source_of(x, formula)
    cdef Py_ssize_t i, count = x.shape[0]
    require(len(squares) == len(terms) == count)
    for i in prange(count, nogil=True, num_threads=threads):
        add_own_products(formula, source_at(rows, i, 0), &squares[i], &terms[i])


cdef void add_own_products(
    Formula formula, Source x, double* square, double* term
) noexcept nogil:
    cdef double run[SLICE]
    cdef double squares[RUNNING]
    cdef double terms[RUNNING]
    cdef Py_ssize_t depth = formula.centre.shape[0], part, group, k, start, count
    cdef const double* centre
    cdef const double* tilt
    cdef double u, scale = formula.scale
    for k in range(RUNNING):
        squares[k] = terms[k] = 0
    square[0] = term[0] = 0
    for part in range(blocks(depth, SLICE)):
        start, count = part * SLICE, min(SLICE, depth - part * SLICE)
        centre, tilt = &formula.centre[start], &formula.tilt[start]
        read_run(source_at(x, 0, start), count, run)
        for group in range(count // RUNNING):
            for k in range(RUNNING):
                u = (run[group * RUNNING + k] - centre[group * RUNNING + k]) * scale
                squares[k] += u * u
                terms[k] += u * tilt[group * RUNNING + k]
        for k in range(count // RUNNING * RUNNING, count):
            u = (run[k] - centre[k]) * scale
            square[0] += u * u
            term[0] += u * tilt[k]
    for k in range(RUNNING):
        square[0] += squares[k]
        term[0] += terms[k]


cdef inline Py_ssize_t measure_rows(
    Metric metric, int height, int vectors, Py_ssize_t row, Py_ssize_t rows,
    Py_ssize_t depth, const real* a, const real* b, const real* ahead, real factor,
    const real* a_terms, const real* b_terms, const real* weights, bint resume,
    real* tile,
) noexcept nogil:
    """Do groups of `height` rows from `row` on, and return the first row left."""
    cdef vec sums[SUMS]
    cdef vec start
    cdef real* entry
    cdef int i, j
    while row + height <= rows:
        weighted_micro(
            metric, height, vectors, depth, Strided(a + row, 1, PANEL), b, PANEL,
            ahead + row * depth, height, weights, sums,
        )
        for i in range(height):
            for j in range(vectors):
                entry = tile + (row + i) * TILE + j * LANES
                if resume:
                    start = load(entry)
                elif a_terms:
                    start = splat(a_terms[row + i]) + load(b_terms + j * LANES)
                else:
                    start = splat(0)
                store(entry, start + splat(factor) * sums[i * vectors + j])
        row += height
    return row


cdef inline void measure_panels(
    Metric metric, int vectors, Py_ssize_t rows, Py_ssize_t depth,
    const real* a, const real* b, const real* ahead, real factor,
    const real* a_terms, const real* b_terms, const real* weights, bint resume,
    real* tile,
) noexcept nogil:
    """tile = factor * metric(a, b), plus the terms or (to resume) what it holds.

    Only the first `vectors` of b's panel take part.
    """
    cdef Py_ssize_t row = measure_rows(
        metric, HEIGHT, vectors, 0, rows, depth, a, b, ahead, factor,
        a_terms, b_terms, weights, resume, tile,
    )
    measure_rows(
        metric, 1, vectors, row, rows, depth, a, b, ahead, factor,
        a_terms, b_terms, weights, resume, tile,
    )


cdef inline void measure_directly(
    Metric metric, Py_ssize_t rows, Py_ssize_t depth, const real* a, const real* b,
    const real* ahead, real factor, const real* weights, bint resume, real* tile,
) noexcept nogil:
    """This compiles the loop once with weights and once without."""
    if weights:
        measure_panels(
            metric, VECTORS, rows, depth, a, b, ahead, factor,
            NULL, NULL, weights, resume, tile,
        )
    else:
        measure_panels(
            metric, VECTORS, rows, depth, a, b, ahead, factor,
            NULL, NULL, NULL, resume, tile,
        )


cdef inline void measure_dots(
    Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t depth, const real* a, const real* b,
    const real* ahead, const real* a_terms, const real* b_terms, bint resume, real* tile
) noexcept nogil:
    """This compiles the loop for each number of vectors that a last panel may fill."""
    if columns > 2 * LANES:
        measure_panels(
            DOT, 3, rows, depth, a, b, ahead, 1, a_terms, b_terms, NULL, resume, tile
        )
    elif columns > LANES:
        measure_panels(
            DOT, 2, rows, depth, a, b, ahead, 1, a_terms, b_terms, NULL, resume, tile
        )
    else:
        measure_panels(
            DOT, 1, rows, depth, a, b, ahead, 1, a_terms, b_terms, NULL, resume, tile
        )


cdef inline bint expands(Metric metric) noexcept nogil:
    """Whether the metric can be had from dot products."""
    return metric == DOT or metric == SQUARED


cdef class DenseRows(Rows):
    """Dense rows less the formula's centre, or `frequencies` as they are.

    A frequency counts twice, for its sine and its cosine.
    """

    cdef real* shifted  # for dot products
    cdef real* exact  # for direct differences; filled only where `direct` is set
    cdef char* direct  # by panel: is a row too far out to expand its distances?

    def __init__(self, Formula formula, x, int threads, bint frequencies=False):
        cdef Source rows = source_of(x, formula)
        cdef Py_ssize_t size = self.reserve(formula, x.shape[0], x.shape[1])
        cdef Py_ssize_t p, panels = blocks(self.count, PANEL)
        cdef int far = not expands(formula.metric)
        if not far:
            for p in prange(panels, nogil=True, num_threads=threads):
                far += self.pack_shifted(rows, p, not frequencies)
        if far:
            self.exact = <real*>allocate(self.memory, size)
            for p in prange(panels, nogil=True, num_threads=threads):
                if self.direct[p]:
                    self.pack_panel(
                        rows, p, formula.narrowed, formula.exact_scale,
                        NULL if formula.scales is None else &formula.exact_scales[0],
                        self.exact,
                    )
        self.count *= 1 + frequencies

    cdef Py_ssize_t reserve(self, Formula formula, count, depth) except -1:
        """Make room for the rows, and return the bytes in a copy of them."""
        self.prepare(formula, count, depth)
        cdef Py_ssize_t panels = blocks(self.count, PANEL)
        cdef Py_ssize_t size = panels * PANEL * self.depth * sizeof(real)
        cdef bint always_direct = not expands(formula.metric)
        self.direct = <char*>allocate(self.memory, panels)
        memset(self.direct, always_direct, panels)
        if not always_direct:
            self.shifted = <real*>allocate(self.memory, size)
        return size

    cdef real* pack_panel(
        self, Source x, Py_ssize_t p, bint shift, double scale, const double* scales,
        real* panels,
    ) noexcept nogil:
        cdef real* panel = panels + p * PANEL * self.depth
        pack(
            source_at(x, p * PANEL, 0), min(PANEL, self.count - p * PANEL), self.depth,
            &self.formula.centre[0] if shift else NULL, scale, scales, panel,
        )
        return panel

    cdef bint pack_shifted(self, Source x, Py_ssize_t p, bint shift) noexcept nogil:
        """Pack a panel and find its terms. Return whether it has a far row."""
        cdef real* panel = self.pack_panel(
            x, p, shift, self.formula.scale,
            NULL if self.formula.scales is None else &self.formula.scales[0],
            self.shifted,
        )
        cdef real* terms = self.terms + p * PANEL
        cdef bint squared = self.formula.metric == SQUARED
        cdef vec sums[VECTORS]
        cdef vec u, bound = splat(1e15 if SINGLE else 1e150)  # keeps squares finite
        cdef Py_ssize_t i, k
        cdef unsigned state = flush_denormals()
        for i in range(VECTORS):
            sums[i] = splat(0)
        for k in range(self.depth):
            for i in range(VECTORS):
                u = load(panel + k * PANEL + i * LANES)
                if squared:
                    u = vmax(vmin(u, bound), -bound)
                    store(panel + k * PANEL + i * LANES, u)
                    sums[i] += u * u
                else:
                    sums[i] += u * splat(self.formula.tilt[k])
        for i in range(VECTORS):
            store(terms + i * LANES, sums[i] * splat(-0.5 if squared else 1))
        restore_denormals(state)
        for i in range(PANEL if squared else 0):
            self.direct[p] |= -terms[i] >= self.formula.far
        return self.direct[p]

    cdef void measure(
        self, Rows other, Py_ssize_t i, Py_ssize_t rows,
        Py_ssize_t j, Py_ssize_t columns, bint lower, real* tile,
    ) noexcept nogil:
        cdef Py_ssize_t k, p, q
        for k in range(blocks(self.depth, SLICE)):
            for q in range(blocks(columns, PANEL)):
                for p in range(q if lower else 0, blocks(rows, PANEL)):
                    self.measure_slice(
                        <DenseRows>other, i + p * PANEL, min(PANEL, rows - p * PANEL),
                        j + q * PANEL, columns - q * PANEL, k * SLICE, p == q,
                        tile + (p * TILE + q) * PANEL,
                    )

    cdef inline void measure_slice(
        self, DenseRows other, Py_ssize_t i, Py_ssize_t rows, Py_ssize_t j,
        Py_ssize_t columns, Py_ssize_t k, bint fetch_theirs, real* tile,
    ) noexcept nogil:
        cdef Py_ssize_t a = i * self.depth + k * PANEL, b = j * self.depth + k * PANEL
        cdef Py_ssize_t depth = min(SLICE, self.depth - k)
        cdef Metric metric = self.formula.metric
        cdef bint direct = self.direct[i // PANEL] and other.direct[j // PANEL]
        cdef const real* ours = (self.exact if direct else self.shifted) + a
        cdef const real* theirs = (other.exact if direct else other.shifted) + b
        # Each slice is fetched into cache while the one before it is in use.
        cdef const real* ahead = (theirs if fetch_theirs else ours) + depth * PANEL
        cdef real rest = self.formula.rest
        cdef const real* weights = NULL
        if self.formula.weights is not None:
            weights = &self.formula.weights[k]
        # Expanding a distance cancels only between two far rows, so one wild row
        # costs the others nothing. Each call names its metric, so that it unrolls.
        if not direct:
            measure_dots(
                rows, columns, depth, ours, theirs, ahead,
                self.terms + i if metric == SQUARED else NULL, other.terms + j, k, tile,
            )
        elif metric == SQUARED:
            measure_directly(
                SQUARED, rows, depth, ours, theirs, ahead, rest, weights, k, tile
            )
        elif metric == MANHATTAN:
            measure_directly(
                MANHATTAN, rows, depth, ours, theirs, ahead, rest, weights, k, tile
            )
        elif metric == CHI_SQUARED:
            measure_directly(
                CHI_SQUARED, rows, depth, ours, theirs, ahead, rest, weights, k, tile
            )
        else:  # A metric that nobody wrote must not pass for another.
            measure_directly(DOT, rows, depth, ours, theirs, ahead, NAN, NULL, k, tile)


include "integers.pxi"
include "wide.pxi"
