# Sparse rows: CSR, with a hash index of each tile's rows by column.

from libc.math cimport fabs
from libc.stdint cimport int64_t
from libc.string cimport memset

import numpy as np

cdef struct Entry:
    real value
    int column
    int row  # within its tile


cdef inline real distance(Metric metric, real x, real y) noexcept nogil:
    """This is one column's term of a distance, with the metric's sign left out."""
    if metric == SQUARED:
        return 0.5 * (x - y) * (x - y)
    if metric == MANHATTAN:
        return fabs(x - y)
    if metric == CHI_SQUARED:
        return (x - y) * ((x - y) / max(x + y, tiny()))
    return NAN


cdef class SparseRows(Rows):
    """Rows of a canonical CSR matrix, already less the formula's centre.

    The columns that `common` marks are so full that dense tiles multiply them faster:
    `common_rows` holds them. Only rows that are `indexed` can be the right side.
    """

    cdef const int64_t[::1] starts, columns
    cdef const real[::1] values
    cdef DenseRows common_rows
    cdef Entry* entries  # of the other columns, sorted by tile and then by hash
    cdef int64_t* buckets  # where each run of `entries` starts
    cdef int64_t mask

    def __init__(
        self, Formula formula, x, const unsigned char[::1] common,
        DenseRows common_rows, bint indexed,
    ):
        if not len(common) == x.shape[1] < 2**31:
            raise ValueError("Sparse rows must have fewer than 2**31 columns.")
        self.prepare(formula, x.shape[0], x.shape[1])
        self.starts = np.ascontiguousarray(x.indptr, np.int64)
        self.columns = np.ascontiguousarray(x.indices, np.int64)
        self.values, self.common_rows = x.data * formula.exact_scale, common_rows
        cdef Py_ssize_t i, e, tiles = blocks(self.count, TILE)
        for i in range(self.count if formula.metric != DOT else 0):
            for e in range(self.starts[i], self.starts[i + 1]):
                self.terms[i] -= distance(formula.metric, self.values[e], 0)
        if indexed:
            self.mask = (1 << int(x.nnz // tiles).bit_length()) - 1
            self.entries = <Entry*>allocate(self.memory, x.nnz * sizeof(Entry))
            self.index(tiles * (self.mask + 1), &common[0])

    cdef inline int64_t bucket(self, Py_ssize_t row, int64_t column) noexcept nogil:
        return row // TILE * (self.mask + 1) + (column & self.mask)

    cdef int index(self, Py_ssize_t size, const unsigned char* common) except -1:
        """Sort the entries into `size` buckets, by counting."""
        cdef Py_ssize_t i, e, length = (size + 2) * sizeof(int64_t)
        cdef int64_t column
        cdef int64_t* place
        self.buckets = <int64_t*>memset(allocate(self.memory, length), 0, length)
        with nogil:
            for i in range(self.count):
                for e in range(self.starts[i], self.starts[i + 1]):
                    column = self.columns[e]
                    self.buckets[self.bucket(i, column) + 2] += not common[column]
            for i in range(size):
                self.buckets[i + 2] += self.buckets[i + 1]
            for i in range(self.count):
                for e in range(self.starts[i], self.starts[i + 1]):
                    column = self.columns[e]
                    if not common[column]:
                        place = self.buckets + self.bucket(i, column) + 1
                        self.entries[place[0]] = Entry(self.values[e], column, i % TILE)
                        place[0] += 1
        return 0

    cdef void measure(
        self, Rows other, Py_ssize_t i, Py_ssize_t rows,
        Py_ssize_t j, Py_ssize_t columns, bint lower, real* tile,
    ) noexcept nogil:
        cdef Py_ssize_t row
        if self.common_rows is None:
            memset(tile, 0, rows * TILE * sizeof(real))
        else:
            self.common_rows.measure(
                (<SparseRows>other).common_rows, i, rows, j, columns, False, tile
            )
        for row in range(rows):
            self.measure_row(<SparseRows>other, i + row, j, columns, tile + row * TILE)

    cdef inline void join(
        self, Metric metric, SparseRows other, Py_ssize_t i, Py_ssize_t j, real* out
    ) noexcept nogil:
        """Add what each column that row i shares with a row of their tile gives."""
        cdef const int64_t* runs = other.buckets + other.bucket(j, 0)
        cdef const Entry* entries = other.entries
        cdef int64_t e, f, column, mask = other.mask
        cdef real x, y
        for e in range(self.starts[i], self.starts[i + 1]):
            x, column = self.values[e], self.columns[e]
            for f in range(runs[column & mask], runs[(column & mask) + 1]):
                y = entries[f].value if entries[f].column == column else 0
                if metric == DOT:
                    out[entries[f].row] += x * y
                else:
                    out[entries[f].row] += fabs(x) + fabs(y) - distance(metric, x, y)

    cdef void measure_row(
        self, SparseRows other, Py_ssize_t i, Py_ssize_t j, Py_ssize_t columns,
        real* out,
    ) noexcept nogil:
        cdef Metric metric = self.formula.metric
        cdef double scale = self.formula.scale / self.formula.exact_scale
        cdef Py_ssize_t f
        cdef real apart, gap
        if expands(metric):
            self.join(DOT, other, i, j, out)
            scale *= scale
        elif metric == MANHATTAN:
            self.join(MANHATTAN, other, i, j, out)
        else:
            self.join(metric, other, i, j, out)
        for f in range(columns):
            if metric != DOT:
                # The rows would be this far apart if they shared no column.
                apart = -(self.terms[i] + other.terms[j + f])
                gap = apart - out[f]
                if apart * scale >= self.formula.far and not gap > 1e-4 * apart:
                    gap = self.direct_distance(other, i, j + f)
                out[f] = -gap
            out[f] *= scale

    cdef real direct_distance(
        self, SparseRows other, Py_ssize_t i, Py_ssize_t j
    ) noexcept nogil:
        cdef int64_t e = self.starts[i], e_end = self.starts[i + 1]
        cdef int64_t f = other.starts[j], f_end = other.starts[j + 1], ours, theirs
        cdef real total = 0, x, y
        while e < e_end or f < f_end:
            ours = self.columns[e] if e < e_end else self.depth
            theirs = other.columns[f] if f < f_end else self.depth
            x = y = 0
            if ours <= theirs:
                x = self.values[e]
                e += 1
            if theirs <= ours:
                y = other.values[f]
                f += 1
            total += distance(self.formula.metric, x, y)
        return total
