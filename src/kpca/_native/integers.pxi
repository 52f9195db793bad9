# Rows of small whole numbers, such as pixels, counts and bits, held in 16 bits.
#
# One instruction multiplies two such pairs in each 32-bit lane. That is four times the
# rate of float64, and the sums are exact, so no distance cancels.

from libc.stdint cimport int16_t, int32_t, int64_t
from libc.string cimport memcpy, memset

from cython.parallel cimport prange

cdef enum:
    WORD_PANEL = VECTORS * WORDS  # A panel holds this many rows, pair by pair.
    LARGEST_ENTRY = 32767
    # Below this squared length, every dot product and squared distance fits 32 bits.
    LARGEST_NORM = 1 << 29
    RUN = 256  # This many entries of a row are converted at a time.


cdef inline bint to_integers(
    Source x, Py_ssize_t count, const double* centre, int16_t* out, int64_t* norm
) noexcept nogil:
    """Convert a run of one row, less the centre. Return whether it was exact."""
    cdef double values[RUN]
    cdef double value
    cdef int32_t whole, inexact = 0
    cdef int64_t total = 0
    cdef Py_ssize_t k
    read_run(x, count, values)
    for k in range(count):
        value = values[k] - centre[k]
        whole = <int32_t>max(min(value, <double>LARGEST_ENTRY), -<double>LARGEST_ENTRY)
        inexact |= whole != value
        out[k] = <int16_t>whole
        total += whole * whole
    norm[0] += total
    return not inexact


cdef inline Py_ssize_t dot_words(
    bint fused, int height, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t pairs,
    const int32_t* a, const int32_t* b, int32_t* out,
) noexcept nogil:
    """The micro-kernel for pairs. Return the first row that is left to do."""
    cdef words sums[SUMS]
    cdef words columns[VECTORS]
    cdef words x
    cdef Py_ssize_t k
    cdef int i, j, at
    while row + height <= rows:
        for i in range(height * VECTORS):
            sums[i] = splat_word(0)
        for k in range(pairs):
            prefetch(<const real*>(a + (pairs + k) * WORD_PANEL + row))
            for j in range(VECTORS):
                columns[j] = load_words(b + k * WORD_PANEL + j * WORDS)
            for i in range(height):
                x = splat_word(a[k * WORD_PANEL + row + i])
                for j in range(VECTORS):
                    at = i * VECTORS + j
                    if fused:
                        sums[at] = fuse_pair_products(sums[at], x, columns[j])
                    else:
                        sums[at] = add_pair_products(sums[at], x, columns[j])
        for i in range(height * VECTORS):
            store_words(out + row * WORD_PANEL + i * WORDS, sums[i])
        row += height
    return row


cdef inline void dot_panels(
    Py_ssize_t rows, Py_ssize_t pairs, const int32_t* a, const int32_t* b, int32_t* out
) noexcept nogil:
    cdef Py_ssize_t row
    if has_fused_pair_products():
        row = dot_words(True, HEIGHT, 0, rows, pairs, a, b, out)
    else:
        row = dot_words(False, HEIGHT, 0, rows, pairs, a, b, out)
    dot_words(False, 1, row, rows, pairs, a, b, out)


cdef class IntegerRows(Rows):
    """Dense rows whose differences from the formula's centre are small integers."""

    cdef int32_t* panels
    cdef int32_t* norms
    cdef Py_ssize_t pairs

    @staticmethod
    def attempt(Formula formula, x, int threads):
        """Pack the rows, or return None if they are not of that kind."""
        if not HAS_PAIR_PRODUCTS or formula.metric not in (DOT, SQUARED):
            return None
        cdef Source source = source_of(x, formula)
        cdef int16_t run[RUN]
        cdef int64_t norm = 0
        # Most rows of floats fail on their first entries, before any memory is taken.
        if not to_integers(
            source, min(RUN, x.shape[1]), &formula.centre[0], run, &norm
        ):
            return None
        cdef IntegerRows rows = IntegerRows.__new__(IntegerRows)
        rows.prepare(formula, x.shape[0], x.shape[1])
        rows.pairs = blocks(rows.depth, 2)
        cdef Py_ssize_t p, panels = blocks(rows.count, WORD_PANEL), failed = 0
        cdef Py_ssize_t size = panels * WORD_PANEL * sizeof(int32_t)
        rows.panels = <int32_t*>allocate(rows.memory, size * rows.pairs)
        rows.norms = <int32_t*>memset(allocate(rows.memory, size), 0, size)
        for p in prange(panels, nogil=True, num_threads=threads):
            failed += not rows.pack(source, p * WORD_PANEL)
        return None if failed else rows

    cdef bint pack(self, Source x, Py_ssize_t first) noexcept nogil:
        cdef int32_t* panel = self.panels + first * self.pairs
        cdef int16_t run[RUN]
        cdef int64_t norms[WORD_PANEL]
        cdef Py_ssize_t i, k, block, start, count
        cdef Py_ssize_t rows = min(WORD_PANEL, self.count - first)
        cdef double scale = self.formula.scale
        memset(norms, 0, sizeof(norms))
        if rows < WORD_PANEL:
            memset(panel, 0, self.pairs * WORD_PANEL * sizeof(int32_t))
        for block in range(blocks(self.depth, RUN)):
            start = block * RUN
            count = min(RUN, self.depth - start)
            run[count // 2 * 2 % RUN + 1] = 0  # This completes an odd row's last pair.
            for i in range(rows):
                if not to_integers(
                    source_at(x, first + i, start), count, &self.formula.centre[start],
                    run, norms + i,
                ):
                    return False
                for k in range(blocks(count, 2)):
                    memcpy(panel + (start // 2 + k) * WORD_PANEL + i, run + 2 * k, 4)
        for i in range(rows):
            if norms[i] >= LARGEST_NORM:
                return False
            self.norms[first + i] = <int32_t>norms[i]
            if self.formula.metric == SQUARED:
                self.terms[first + i] = -0.5 * scale * scale * norms[i]
        return True

    cdef void measure(
        self, Rows other, Py_ssize_t i, Py_ssize_t rows,
        Py_ssize_t j, Py_ssize_t columns, bint lower, real* tile,
    ) noexcept nogil:
        cdef Py_ssize_t p, q
        for q in range(blocks(columns, WORD_PANEL)):
            for p in range(blocks(rows, WORD_PANEL)):
                self.measure_panels(
                    <IntegerRows>other, i + p * WORD_PANEL,
                    min(WORD_PANEL, rows - p * WORD_PANEL), j + q * WORD_PANEL,
                    tile + (p * TILE + q) * WORD_PANEL,
                )

    cdef inline void measure_panels(
        self, IntegerRows other, Py_ssize_t i, Py_ssize_t rows, Py_ssize_t j, real* tile
    ) noexcept nogil:
        cdef int32_t dots[WORD_PANEL * WORD_PANEL]
        cdef const int32_t* a = self.panels + i * self.pairs
        cdef const int32_t* b = other.panels + j * self.pairs
        cdef const int32_t* theirs = other.norms + j
        cdef real factor = self.formula.scale * self.formula.scale
        cdef Py_ssize_t r, c
        cdef int32_t own
        dot_panels(rows, self.pairs, a, b, dots)
        for r in range(rows):
            own = self.norms[i + r]
            if self.formula.metric == SQUARED:
                for c in range(WORD_PANEL):
                    tile[r * TILE + c] = (factor / 2) * (
                        2 * dots[r * WORD_PANEL + c] - own - theirs[c]
                    )
            else:
                for c in range(WORD_PANEL):
                    tile[r * TILE + c] = factor * dots[r * WORD_PANEL + c]
