# The weighted sums and scatter matrix of a block of features.

cdef enum:
    # Entries up to 2 become this many steps for each unit. The products of a SLICE of
    # pairs of them then just fit in 32 bits.
    STEPS = 1448
    ABOVE = 4096  # Adding this first makes truncation round down.


cdef class Transposed:
    """Room for `count` features of `depth` rows, in panels of features.

    Products are summed over a SLICE of rows at a time, and then added in double.
    """

    cdef readonly Py_ssize_t count, depth
    cdef list memory
    cdef void* panels

    def __init__(self, Py_ssize_t count, Py_ssize_t depth):
        self.reserve(count, depth, blocks(count, PANEL) * PANEL * depth * sizeof(real))

    cdef int reserve(self, count, depth, Py_ssize_t size) except -1:
        self.count, self.depth, self.memory = count, depth, []
        self.panels = memset(allocate(self.memory, size), 0, size)
        return 0

    cdef void set_tile(
        self, const real* tile, Py_ssize_t i, Py_ssize_t k, Py_ssize_t depth,
        const real* shift, const real* roots,
    ) noexcept nogil:
        """The features from i, of the rows from k, become roots * (tile - shift)."""
        cdef Py_ssize_t p, first, c
        cdef real* out
        for p in range(blocks(min(TILE, self.count - i), PANEL)):
            first = i + p * PANEL
            for c in range(depth):
                out = <real*>self.panels + first * self.depth + (k + c) * PANEL
                set_run(
                    tile + c * TILE + p * PANEL, shift + first, roots[k + c],
                    min(PANEL, self.count - first), out,
                )

    cdef void add_sums(
        self, Py_ssize_t i, Py_ssize_t count, const real* roots, double* out
    ) noexcept nogil:
        """Add feature @ roots to out, for `count` features from i."""
        cdef const real* panel
        cdef Py_ssize_t p, k, r
        for p in range(blocks(count, PANEL)):
            panel = <real*>self.panels + (i + p * PANEL) * self.depth
            for k in range(self.depth):
                for r in range(VECTORS):
                    add_to_doubles(
                        out + p * PANEL + r * LANES,
                        load(panel + k * PANEL + r * LANES) * splat(roots[k]),
                    )

    cdef void add_products(
        self, Py_ssize_t i, Py_ssize_t rows, Py_ssize_t j, Py_ssize_t columns,
        double* tile,
    ) noexcept nogil:
        """Add the features from i times those from j, on and below the diagonal."""
        cdef Py_ssize_t k, p, q
        cdef const real* start
        for k in range(blocks(self.depth, SLICE)):
            start = <real*>self.panels + k * SLICE * PANEL
            for q in range(blocks(columns, PANEL)):
                for p in range(max(0, q - (i - j) // PANEL), blocks(rows, PANEL)):
                    add_panel_products(
                        start + (i + p * PANEL) * self.depth,
                        start + (j + q * PANEL) * self.depth,
                        min(PANEL, rows - p * PANEL),
                        min(SLICE, self.depth - k * SLICE),
                        p == q, tile + (p * TILE + q) * PANEL,
                    )


cdef inline void set_run(
    const real* values, const real* shift, real root, Py_ssize_t count, real* out
) noexcept nogil:
    cdef Py_ssize_t r
    for r in range(VECTORS if count == PANEL else 0):
        store(
            out + r * LANES,
            (load(values + r * LANES) - load(shift + r * LANES)) * splat(root),
        )
    for r in range(0 if count == PANEL else count):
        out[r] = (values[r] - shift[r]) * root


cdef inline Py_ssize_t add_row_products(
    int height, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t depth,
    const real* a, const real* b, const real* ahead, double* tile,
) noexcept nogil:
    """Do groups of `height` rows from `row` on, and return the first row left."""
    cdef vec sums[SUMS]
    cdef int r, c
    while row + height <= rows:
        micro(
            DOT, height, VECTORS, depth, Strided(a + row, 1, PANEL), b, PANEL,
            ahead + row * depth, height, sums,
        )
        for r in range(height):
            for c in range(VECTORS):
                add_to_doubles(
                    tile + (row + r) * TILE + c * LANES, sums[r * VECTORS + c]
                )
        row += height
    return row


cdef inline void add_panel_products(
    const real* a, const real* b, Py_ssize_t rows, Py_ssize_t depth, bint fetch_b,
    double* tile,
) noexcept nogil:
    # Each slice is fetched into cache while the one before it is in use.
    cdef const real* ahead = (b if fetch_b else a) + depth * PANEL
    cdef Py_ssize_t row = add_row_products(HEIGHT, 0, rows, depth, a, b, ahead, tile)
    add_row_products(1, row, rows, depth, a, b, ahead, tile)


cdef class Rounded(Transposed):
    """The same for features within ±1, in 16 bits, at twice the rate of float32.

    Each word of a panel holds one feature of two neighbouring rows.
    """

    cdef Py_ssize_t pairs

    def __init__(self, Py_ssize_t count, Py_ssize_t depth):
        require(HAS_PAIR_PRODUCTS)
        self.pairs = blocks(depth, 2)
        cdef Py_ssize_t size = blocks(count, WORD_PANEL) * WORD_PANEL * self.pairs
        self.reserve(count, depth, size * sizeof(int32_t))

    @staticmethod
    def step():
        """Give the step that features are rounded to, or 0 if this build cannot."""
        return 1.0 / STEPS if HAS_PAIR_PRODUCTS else 0.0

    cdef inline int32_t* panel(self, Py_ssize_t i, Py_ssize_t pair) noexcept nogil:
        return <int32_t*>self.panels + i * self.pairs + pair * WORD_PANEL

    cdef void set_tile(
        self, const real* tile, Py_ssize_t i, Py_ssize_t k, Py_ssize_t depth,
        const real* shift, const real* roots,
    ) noexcept nogil:
        cdef Py_ssize_t p, first, pair, low, high, r
        cdef int32_t* out
        cdef const real* values
        cdef real low_root, high_root
        for p in range(blocks(min(TILE, self.count - i), WORD_PANEL)):
            first, values = i + p * WORD_PANEL, tile + p * WORD_PANEL
            for pair in range(blocks(depth, 2)):
                # An odd last row is paired with zeros.
                low, high = 2 * pair, min(2 * pair + 1, depth - 1)
                low_root, high_root = roots[k + low], roots[k + high] * (high > low)
                out = self.panel(first, k // 2 + pair)
                for r in range(min(WORD_PANEL, self.count - first)):
                    out[r] = as_word(
                        (values[low * TILE + r] - shift[first + r]) * low_root,
                        (values[high * TILE + r] - shift[first + r]) * high_root,
                    )

    cdef void add_sums(
        self, Py_ssize_t i, Py_ssize_t count, const real* roots, double* out
    ) noexcept nogil:
        cdef const int32_t* pairs
        cdef Py_ssize_t p, k, r
        cdef real low, high
        for p in range(blocks(count, WORD_PANEL)):
            for k in range(self.pairs):
                pairs = self.panel(i + p * WORD_PANEL, k)
                low = roots[2 * k] / STEPS
                high = roots[min(2 * k + 1, self.depth - 1)] / STEPS
                for r in range(WORD_PANEL):
                    out[p * WORD_PANEL + r] += (
                        low * <int16_t>pairs[r] + high * (pairs[r] >> 16)
                    )

    cdef void add_products(
        self, Py_ssize_t i, Py_ssize_t rows, Py_ssize_t j, Py_ssize_t columns,
        double* tile,
    ) noexcept nogil:
        cdef Py_ssize_t k, p, q, first
        for k in range(blocks(self.pairs, SLICE)):
            for q in range(blocks(columns, WORD_PANEL)):
                first = max(0, q - (i - j) // WORD_PANEL)
                for p in range(first, blocks(rows, WORD_PANEL)):
                    add_word_products(
                        self.panel(i + p * WORD_PANEL, k * SLICE),
                        self.panel(j + q * WORD_PANEL, k * SLICE),
                        min(SLICE, self.pairs - k * SLICE),
                        tile + (p * TILE + q) * WORD_PANEL,
                    )


cdef inline int32_t as_word(real low, real high) noexcept nogil:
    cdef real above = ABOVE + 0.5
    cdef int32_t low_steps = <int32_t>(low * STEPS + above) - ABOVE
    return (low_steps & 0xFFFF) + 0x10000 * (<int32_t>(high * STEPS + above) - ABOVE)


cdef inline void add_word_products(
    const int32_t* a, const int32_t* b, Py_ssize_t pairs, double* tile
) noexcept nogil:
    cdef int32_t dots[WORD_PANEL * WORD_PANEL]
    cdef Py_ssize_t r, c
    dot_panels(WORD_PANEL, pairs, a, b, dots)
    for r in range(WORD_PANEL):
        for c in range(WORD_PANEL):
            tile[r * TILE + c] += dots[r * WORD_PANEL + c] * (1.0 / STEPS / STEPS)


def add_scatter(
    Rows left, Rows right, const real[::1] shift, const real[::1] roots, double unit,
    Transposed features, double[:, ::1] scatter, double[::1] total, int threads,
):
    """With F = k(left, right) - shift, add FᵀWF to scatter and the rows of WF to total.

    The rows' weights W are unit * roots². Only the lower triangle of `scatter` changes.
    """
    cdef Py_ssize_t size = right.count, across = blocks(size, TILE)
    require_pair(left, right)
    require(scatter.shape[0] == scatter.shape[1] == len(total) == len(shift) == size)
    require(features.count == size and features.depth == left.count == len(roots))
    cdef list memory = []
    cdef double* tiles = <double*>allocate(memory, threads * AREA * sizeof(double))
    cdef double* tile
    cdef Py_ssize_t t, i, j, rows, r, c
    # With few tiles, threads share each one in strips of whole panels.
    cdef Py_ssize_t strips = TILE // STRIP if triangle(size) < 4 * threads else 1
    cdef Py_ssize_t height = TILE // strips
    cdef Place at
    cdef unsigned state
    for t in prange(
        blocks(left.count, TILE) * across,
        nogil=True, num_threads=threads, schedule="dynamic",
    ):
        i, j = t // across * TILE, t % across * TILE
        rows, tile = min(TILE, left.count - i), tiles + threadid() * AREA
        state = flush_denormals()
        fill_tile(left, i, rows, right, j, <real*>tile)
        features.set_tile(<real*>tile, j, i, rows, &shift[0], &roots[0])
        restore_denormals(state)
    for t in prange(
        triangle(size) * strips, nogil=True, num_threads=threads, schedule="dynamic"
    ):
        at, tile = in_triangle(t // strips, size), tiles + threadid() * AREA
        # The lowest strip of a triangle is the longest, so it goes first.
        i = at.i + (strips - 1 - t % strips) * height
        rows = min(height, size - i)
        if rows <= 0:
            continue
        state = flush_denormals()
        if at.i == at.j:
            memset(tile, 0, TILE * sizeof(double))
            features.add_sums(i, rows, &roots[0], tile)
            for r in range(rows):
                total[i + r] += unit * tile[r]
        memset(tile, 0, height * TILE * sizeof(double))
        features.add_products(i, rows, at.j, at.columns, tile)
        for r in range(rows):
            for c in range(min(at.columns, i + r + 1 - at.j)):
                scatter[i + r, at.j + c] += unit * tile[r * TILE + c]
        restore_denormals(state)
