# A tile or other block, times a block of vectors.

cdef struct Product:
    # out (rows x width) += a (rows x depth) @ b (depth x width), with a width
    # that `is_padded`. Each sum is formed in `real` and added in double.
    Strided a
    const real* b
    double* out
    Py_ssize_t rows, depth, width
    const real* ahead  # rows * depth / 2 entries to prefetch meanwhile


cdef inline Py_ssize_t multiply_rows(
    int height, int vectors, Product p, Py_ssize_t row, Py_ssize_t column, Strided b
) noexcept nogil:
    """Do groups of `height` rows from `row` on, and return the first row left."""
    cdef vec sums[SUMS]
    cdef int i, j
    while row + height <= p.rows:
        micro(
            DOT, height, vectors, p.depth,
            Strided(p.a.data + row * p.a.row, p.a.row, p.a.step),
            b.data, b.step, p.ahead + row * p.depth // 2, height // 2, sums,
        )
        for i in range(height):
            for j in range(vectors):
                add_to_doubles(
                    p.out + (row + i) * p.width + column + j * LANES,
                    sums[i * vectors + j],
                )
        row += height
    return row


cdef inline Strided gathered_panel(
    Strided b, Py_ssize_t depth, real* room
) noexcept nogil:
    """Copy together a panel's rows, which lie too far apart to stay in the cache."""
    cdef Py_ssize_t k, j
    for k in range(depth):
        for j in range(VECTORS):
            store(room + k * PANEL + j * LANES, load(b.data + k * b.step + j * LANES))
            prefetch(b.data + k * b.step + PANEL + j * LANES)
    return Strided(room, 1, PANEL)


cdef inline void multiply_columns(
    int vectors, Product p, Py_ssize_t column, real* room=NULL
) noexcept nogil:
    """Do `vectors` of p.b from a column on. With `room`, that is a whole panel."""
    cdef Strided b = Strided(p.b + column, 1, p.width)
    if room and p.width >= 4 * PANEL and p.depth <= TILE and p.rows >= STRIP:
        b = gathered_panel(b, p.depth, room)
    cdef int height = min(SUMS // vectors, 12)
    cdef Py_ssize_t row = multiply_rows(height, vectors, p, 0, column, b)
    row = multiply_rows(4, vectors, p, row, column, b)
    multiply_rows(1, vectors, p, row, column, b)


cdef enum:
    HALF = 8  # where a vector holds 16 numbers, half of one is a width too


cdef inline bint is_padded(Py_ssize_t width) noexcept nogil:
    return width % LANES == 0 or width == HALF


cdef inline Py_ssize_t multiply_pairs(
    bint of_rows, int height, Product p, Py_ssize_t row
) noexcept nogil:
    """multiply_rows for a width of HALF, which would leave half of each vector idle.

    Two neighbouring entries of `a` share a vector. They belong either to two rows,
    or to two terms of one row, and then a last odd term is left out.
    """
    cdef vec sums[SUMS]
    cdef real halves[2 * HALF]
    cdef vec b
    cdef Py_ssize_t k, rows = 1 + of_rows, terms = 2 - of_rows
    cdef const real* a
    cdef int i, j
    while row + height * rows <= p.rows:
        for i in range(height):
            sums[i] = splat(0)
        for k in range(p.depth // terms):
            prefetch(p.ahead + row * p.depth // 2 + k * height)
            b = zip_halves(
                splat_half(p.b + k * HALF) if of_rows else load(p.b + k * LANES)
            )
            a = p.a.data + row * p.a.row + k * terms * p.a.step
            for i in range(height):
                sums[i] += splat_pair(a + i * rows * p.a.row) * b
        for i in range(height):
            if of_rows:
                add_to_doubles(p.out + (row + 2 * i) * HALF, unzip(sums[i]))
            else:
                store(halves, unzip(sums[i]))
                for j in range(HALF):
                    p.out[(row + i) * HALF + j] += halves[j] + halves[HALF + j]
        row += height * rows
    return row


cdef inline void multiply_half(Product p) noexcept nogil:
    cdef Py_ssize_t i, j, k, rows_done = 0, terms_done = 0
    cdef double x
    if p.a.row == 1:
        rows_done = multiply_pairs(True, 1, p, multiply_pairs(True, 12, p, 0))
    elif p.a.step == 1:
        multiply_pairs(False, 1, p, multiply_pairs(False, 12, p, 0))
        terms_done = p.depth // 2 * 2
    for k in range(terms_done, p.depth if rows_done < p.rows else 0):
        for i in range(rows_done, p.rows):
            x = p.a.data[i * p.a.row + k * p.a.step]
            for j in range(HALF):
                p.out[i * HALF + j] += x * p.b[k * HALF + j]


cdef inline void multiply(Product p) noexcept nogil:
    cdef vec room[TILE * VECTORS]
    cdef Py_ssize_t column = 0
    if LANES == 16 and p.width == HALF:
        multiply_half(p)
        return
    while column + PANEL <= p.width:
        multiply_columns(VECTORS, p, column, <real*>room)
        column += PANEL
    if p.width - column == 2 * LANES:
        multiply_columns(2, p, column)
    elif p.width - column == LANES:
        multiply_columns(1, p, column)


cdef void multiply_strided(Product p) noexcept nogil:
    """`multiply`, compiled once for each layout that gains from constant strides."""
    if p.a.row == TILE and p.a.step == 1:
        multiply(p)
    elif p.a.row == 1:
        multiply(p)
    else:
        multiply(p)
