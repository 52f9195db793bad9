# Sparse rows times a dense matrix, whose rows they gather.

from libc.stdint cimport int32_t, int64_t

from cython.parallel cimport prange

import numpy as np

cdef enum:
    GATHERED = 4  # This many panels are summed at once, to hide each sum's latency.

cdef struct Entries:
    const real* values
    const int32_t* columns
    Py_ssize_t count


cdef inline void gather(
    int groups, int vectors, Entries row, const real* b, Py_ssize_t step,
    Py_ssize_t apart, real* out,
) noexcept nogil:
    """out = row @ b, for `groups` runs of `vectors` vectors that lie `apart`."""
    cdef vec sums[GATHERED * VECTORS]
    cdef const real* entry
    cdef Py_ssize_t e
    cdef int j
    for j in range(groups * vectors):
        sums[j] = splat(0)
    for e in range(row.count):
        entry = b + row.columns[e] * step
        for j in range(groups * vectors):
            sums[j] += splat(row.values[e]) * load(
                entry + j // vectors * apart + j % vectors * LANES
            )
    for j in range(groups * vectors):
        store(out + j * LANES, sums[j])


cdef class GatheringRows(Rows):
    """Rows of a CSR matrix, as the left side of dot products with `DenseRows`.

    They are already shifted and scaled.
    """

    cdef const int64_t[::1] starts
    cdef const int32_t[::1] columns
    cdef const real[::1] values

    def __init__(self, Formula formula, x):
        require(x.shape[1] < 2**31)
        if formula is not None:
            require(formula.metric == DOT and x.shape[1] == len(formula.centre))
        self.prepare(formula, x.shape[0], x.shape[1])
        self.starts = np.ascontiguousarray(x.indptr, np.int64)
        self.columns = np.ascontiguousarray(x.indices, np.int32)
        self.values = np.ascontiguousarray(x.data, np.float32 if SINGLE else np.float64)

    cdef inline Entries row(self, Py_ssize_t i) noexcept nogil:
        cdef int64_t e = self.starts[i]
        return Entries(&self.values[e], &self.columns[e], self.starts[i + 1] - e)

    cdef void measure(
        self, Rows other, Py_ssize_t i, Py_ssize_t rows,
        Py_ssize_t j, Py_ssize_t columns, bint lower, real* tile,
    ) noexcept nogil:
        cdef Py_ssize_t panels = blocks(columns, PANEL), apart = PANEL * self.depth
        cdef Py_ssize_t r, q = 0
        cdef const real* b
        while q < panels:
            b = (<DenseRows>other).shifted + j * self.depth + q * apart
            if q + GATHERED <= panels:
                for r in range(rows):
                    gather(
                        GATHERED, VECTORS, self.row(i + r), b, PANEL, apart,
                        tile + r * TILE + q * PANEL,
                    )
                q += GATHERED
            else:
                for r in range(rows):
                    gather(
                        1, VECTORS, self.row(i + r), b, PANEL, apart,
                        tile + r * TILE + q * PANEL,
                    )
                q += 1

    def multiply(self, const real[:, ::1] vectors, real[:, ::1] out, int threads):
        """out = rows @ vectors, whose width is a whole number of vectors."""
        cdef Py_ssize_t width = out.shape[1], i
        require(vectors.shape[0] == self.depth and out.shape[0] == self.count)
        require(vectors.shape[1] == width and width % LANES == 0)
        for i in prange(
            self.count, nogil=True, num_threads=threads, schedule="guided"
        ):
            gather_row(self.row(i), &vectors[0, 0], width, &out[i, 0])


cdef inline void gather_row(
    Entries row, const real* b, Py_ssize_t width, real* out
) noexcept nogil:
    cdef Py_ssize_t j = 0
    while j + GATHERED * LANES <= width:
        gather(1, GATHERED, row, b + j, width, 0, out + j)
        j += GATHERED * LANES
    while j < width:
        gather(1, 1, row, b + j, width, 0, out + j)
        j += LANES
