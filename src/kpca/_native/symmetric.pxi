# The product K @ V of a symmetric kernel matrix, from its lower triangle.
#
# The triangle is divided into square blocks, which threads take dynamically. Each block
# writes its two products, K[I, J] @ V[J] and K[I, J]ᵀ @ V[I], to a buffer of its own.
# These are then added in the order of the blocks, so thread timing changes no bit.
#
# A block is processed in strips of STRIP rows, each a sequence of STRIP × TILE tiles.
# Vectors have the layout (tile, vector, TILE). So SIMD lanes run along the matrix's
# rows, and every multiply-add has full width for any number of vectors.

from libc.string cimport memset

from cython.parallel cimport prange, threadid

cdef enum:
    STRIP_AREA = STRIP * TILE
    GROUP = SUMS // VECTORS  # the most vectors that one micro-kernel call multiplies

cdef struct Strip:
    const real* entries
    Py_ssize_t vector_stride  # the entries between two tiles of a block of vectors
    const real* prefetch_address
    Py_ssize_t prefetch_step  # the entries to prefetch in each inner iteration


cdef inline void prefetch_next(Strip* strip) noexcept nogil:
    """Spread the next strip's memory traffic evenly over this strip's arithmetic."""
    prefetch(strip.prefetch_address)
    if LANES * sizeof(real) == 64:
        prefetch(strip.prefetch_address + LANES)
    strip.prefetch_address += strip.prefetch_step


cdef inline void sum_lanes(int count, vec* sums, real* totals) noexcept nogil:
    """totals[i] = the sum of the lanes of sums[i], by pairwise reduction."""
    cdef int i, _
    for _ in range(1 + (LANES > 2) + (LANES > 4) + (LANES > 8)):
        for i in range((count + 1) // 2):
            sums[i] = add_adjacent(sums[2 * i], sums[min(2 * i + 1, count - 1)])
        count = (count + 1) // 2
    for i in range(count):
        store(totals + i * LANES, sums[i])


cdef inline void multiply_strip(
    int count, Strip* strip, Py_ssize_t column_count, const real* vectors, real* out
) noexcept nogil:
    """out[k, i] += Σⱼ strip[i, j] vectors[k, j], for `count` vectors."""
    cdef vec sums[SUMS]
    cdef vec entries[VECTORS]
    cdef real totals[SUMS + LANES]
    cdef vec operand
    cdef const real* row
    cdef const real* vector
    cdef Py_ssize_t row_group, i, chunk, tile, start, j
    cdef int k, r
    for row_group in range(STRIP // VECTORS):
        i = row_group * VECTORS
        for k in range(count * VECTORS):
            sums[k] = splat(0)
        for chunk in range(column_count // STRIP):
            tile, start = chunk // (TILE // STRIP), chunk % (TILE // STRIP) * STRIP
            row = strip.entries + tile * STRIP_AREA + i * TILE + start
            vector = vectors + tile * strip.vector_stride + start
            for j in range(STRIP // LANES):
                prefetch_next(strip)
                for r in range(VECTORS):
                    entries[r] = load_register(row + r * TILE + j * LANES)
                for k in range(count):
                    operand = load_register(vector + k * TILE + j * LANES)
                    for r in range(VECTORS):
                        sums[k * VECTORS + r] += entries[r] * operand
        sum_lanes(count * VECTORS, sums, totals)
        for k in range(count):
            for r in range(VECTORS):
                out[k * TILE + i + r] += totals[k * VECTORS + r]


cdef inline void multiply_transposed_strip(
    int count, Strip* strip, Py_ssize_t column_count, const real* vectors, real* out
) noexcept nogil:
    """out[k, j] += Σᵢ strip[i, j] vectors[k, i], for `count` vectors."""
    cdef vec sums[SUMS]
    cdef vec entries[VECTORS]
    cdef vec operand
    cdef const real* column
    cdef real* target
    cdef real* entry
    cdef Py_ssize_t panel, tile, j, i
    cdef int k, v
    for panel in range(column_count // PANEL):
        tile, j = panel // (TILE // PANEL), panel % (TILE // PANEL) * PANEL
        column = strip.entries + tile * STRIP_AREA + j
        for k in range(count * VECTORS):
            sums[k] = splat(0)
        for i in range(STRIP):
            prefetch_next(strip)
            for v in range(VECTORS):
                entries[v] = load_register(column + i * TILE + v * LANES)
            for k in range(count):
                operand = splat(vectors[k * TILE + i])
                for v in range(VECTORS):
                    sums[k * VECTORS + v] += entries[v] * operand
        target = out + tile * strip.vector_stride + j
        for k in range(count):
            for v in range(VECTORS):
                entry = target + k * TILE + v * LANES
                store(entry, load(entry) + sums[k * VECTORS + v])


cdef struct Operands:
    # The vectors and the outputs at a strip's rows, and at its columns.
    const real* row_vectors
    const real* column_vectors
    real* row_out
    real* column_out
    Py_ssize_t column_count, transposed_column_count


cdef inline Py_ssize_t multiply_groups(
    int count, Strip* strip, Operands x, Py_ssize_t k, Py_ssize_t width
) noexcept nogil:
    """Multiply groups of `count` vectors from k on, and return the next vector."""
    while count <= GROUP and k + count <= width:
        multiply_strip(
            count, strip, x.column_count,
            x.column_vectors + k * TILE, x.row_out + k * TILE,
        )
        multiply_transposed_strip(
            count, strip, x.transposed_column_count,
            x.row_vectors + k * TILE, x.column_out + k * TILE,
        )
        k += count
    return k


cdef void multiply_both_sides(
    const real* entries, Operands operands, Py_ssize_t width, bint prefetches
) noexcept nogil:
    """Multiply a strip and its transpose, and prefetch the strip that follows it."""
    cdef Strip strip = Strip(entries, width * TILE, entries, 0)
    if prefetches:
        strip.prefetch_address += blocks(operands.column_count, TILE) * STRIP_AREA
        strip.prefetch_step = blocks(PANEL, 2 * blocks(width, GROUP))
    cdef Py_ssize_t k = multiply_groups(GROUP, &strip, operands, 0, width)
    if GROUP > 4:
        k = multiply_groups(4, &strip, operands, k, width)
    k = multiply_groups(3, &strip, operands, k, width)
    k = multiply_groups(2, &strip, operands, k, width)
    multiply_groups(1, &strip, operands, k, width)


cdef void fill_strip(
    Rows rows, Py_ssize_t i, Py_ssize_t j, Py_ssize_t column_count, real* entries
) noexcept nogil:
    """Evaluate the kernel, with zeros beyond the matrix's last row and column."""
    cdef Py_ssize_t row_count = min(STRIP, rows.count - i), tile, r, valid_count
    cdef real* out
    for tile in range(blocks(column_count, TILE)):
        out = entries + tile * STRIP_AREA
        fill_tile(rows, i, row_count, rows, j + tile * TILE, out)
        for r in range(STRIP if row_count < STRIP else 0):
            valid_count = min(TILE, rows.count - j - tile * TILE) * (r < row_count)
            memset(out + r * TILE + valid_count, 0, (TILE - valid_count) * sizeof(real))


cdef void multiply_block(
    Rows rows, Py_ssize_t i, Py_ssize_t j, Py_ssize_t size, real* entries,
    bint is_stored, bint is_filled, const real* vectors, Py_ssize_t width, real* out,
) noexcept nogil:
    """out[0] = K[I, J] @ V[J] and out[1] = K[I, J]ᵀ @ V[I], for the block at (i, j).

    A block on the diagonal contributes its lower triangle and that triangle's mirror.
    """
    cdef Py_ssize_t strip, row, offset, column_count
    cdef unsigned state = flush_denormals()
    memset(out, 0, 2 * size * width * sizeof(real))
    for strip in range(blocks(min(size, rows.count - i), STRIP)):
        row = strip * STRIP
        column_count = row + STRIP if i == j else size
        if not (is_stored and is_filled):
            fill_strip(rows, i + row, j, column_count, entries)
        offset = row // TILE * TILE * width + row % TILE
        multiply_both_sides(
            entries,
            Operands(
                vectors + i * width + offset, vectors + j * width,
                out + offset, out + size * width,
                column_count, row if i == j else size,
            ),
            width, is_stored,
        )
        if is_stored:
            entries += blocks(column_count, TILE) * STRIP_AREA
    restore_denormals(state)


def pack_vectors(const double[:, :] vectors, real[:, :, ::1] out, int threads):
    """Copy column vectors to the layout (tile, vector, TILE), padded with zeros."""
    cdef Py_ssize_t size = vectors.shape[0], width = vectors.shape[1], tile, k, r, count
    require(tuple(out.shape)[:3] == (blocks(size, TILE), width, TILE))
    for tile in prange(out.shape[0], nogil=True, num_threads=threads):
        count = min(TILE, size - tile * TILE)
        for k in range(width):
            for r in range(count):
                out[tile, k, r] = vectors[tile * TILE + r, k]
            for r in range(count, TILE):
                out[tile, k, r] = 0


def symmetric_product(
    Rows rows, const Py_ssize_t[:, ::1] block_table, Py_ssize_t block_size,
    real[::1] stored, bint is_filled, const real[:, :, ::1] vectors,
    real[:, ::1] buffers, double[:, ::1] out, int threads,
):
    """Add the products of some blocks of k(rows, rows) with `vectors` to `out`.

    A row of `block_table` holds a block's first row and column, and the start and stop
    of its entries in `stored`. They are read if `is_filled`, and written otherwise.
    A block that ends beyond `stored` is evaluated each time.
    """
    cdef Py_ssize_t count = block_table.shape[0], width = vectors.shape[1]
    cdef Py_ssize_t tile_count = blocks(rows.count, TILE), capacity = stored.shape[0]
    require(block_table.shape[1] == 4 and block_size % TILE == 0)
    require(vectors.shape[0] == tile_count and vectors.shape[2] == TILE)
    require(out.shape[0] == rows.count and out.shape[1] == width)
    require(buffers.shape[0] >= count and buffers.shape[1] == 2 * block_size * width)
    cdef list memory = []
    cdef Py_ssize_t area = max(STRIP * block_size, 2 * TILE * width)
    cdef real* workspace = <real*>allocate(memory, threads * area * sizeof(real))
    cdef Py_ssize_t b, tile
    cdef bint is_stored
    for b in prange(count, nogil=True, num_threads=threads, schedule="dynamic"):
        is_stored = block_table[b, 3] <= capacity
        multiply_block(
            rows, block_table[b, 0], block_table[b, 1], block_size,
            &stored[block_table[b, 2]] if is_stored else workspace + threadid() * area,
            is_stored, is_filled, &vectors[0, 0, 0], width, &buffers[b, 0],
        )
    for tile in prange(
        tile_count, nogil=True, num_threads=threads, schedule="static", chunksize=1
    ):
        add_buffers(
            &block_table[0, 0], count, block_size, &buffers[0, 0], tile * TILE,
            min(TILE, rows.count - tile * TILE), width,
            <double*>(workspace + threadid() * area), &out[tile * TILE, 0],
        )


cdef void add_buffers(
    const Py_ssize_t* block_table, Py_ssize_t count, Py_ssize_t block_size,
    const real* buffers, Py_ssize_t row, Py_ssize_t row_count, Py_ssize_t width,
    double* sums, double* out,
) noexcept nogil:
    """Add what the blocks contribute to one tile of the output, from `row` on."""
    cdef Py_ssize_t offset = row % block_size, b, side, k, r
    cdef const real* source
    cdef bint is_empty = True
    for b in range(count):
        for side in range(2):
            if block_table[4 * b + side] != row - offset:
                continue
            if is_empty:
                memset(sums, 0, TILE * width * sizeof(double))
                is_empty = False
            source = buffers + ((2 * b + side) * block_size + offset) * width
            for k in range(TILE * width // LANES):
                add_to_doubles(sums + k * LANES, load(source + k * LANES))
    for r in range(0 if is_empty else row_count):
        for k in range(width):
            out[r * width + k] += sums[k * TILE + r]
