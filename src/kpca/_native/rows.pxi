# Rows, laid out once for the tile routines.

from cpython.bytearray cimport PyByteArray_AsString, PyByteArray_FromStringAndSize
from libc.string cimport memset

import numpy as np

cdef extern from "system.h":
    void forbid(void* start, size_t size)

cpdef enum Link:  # A test holds this equal to kpca._kernels.formula.Link.
    IDENTITY
    EXP
    POWER
    POWER_STEP
    TANH
    TANH_SLOPE
    SINE
    RATIONAL
    MATERN
    TANIMOTO


cdef inline Py_ssize_t blocks(Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    return (count + size - 1) // size


cdef void* allocate(list owner, Py_ssize_t size) except NULL:
    """Memory that starts on a cache line and lives as long as `owner`."""
    cdef unsigned char[::1] pages
    cdef char* start
    if size < 2**20:
        owner.append(PyByteArray_FromStringAndSize(NULL, size + 64))
        start = PyByteArray_AsString(owner[len(owner) - 1])
    else:  # NumPy is slower to call, but asks for huge pages
        pages = np.empty(size + 64, np.uint8)
        owner.append(pages)
        start = <char*>&pages[0]
    cdef size_t skip = (-<size_t>start) % 64
    forbid(start, skip)
    forbid(start + skip + size, 64 - skip)
    return start + skip


cdef class Formula:
    """The numbers of a kpca._kernels.formula.Formula, for rows of a given width."""

    cdef Metric metric
    cdef Link link
    cdef double scale, constant, degree, offset, far
    cdef const double[::1] centre, tilt
    cdef readonly double exact_scale
    cdef double rest
    # With column weights, these scale the columns for dot products and for direct
    # differences, and weigh the terms of the latter. They are None otherwise.
    cdef const double[::1] scales, exact_scales
    cdef const real[::1] weights
    # Only the basis is float64, so even direct differences are shifted first.
    cdef bint narrowed

    def __init__(self, formula, centre, tilt, weights=None, bint narrowed=False):
        dtype = np.dtype(np.float32 if SINGLE else np.float64)
        # A lookup by name refuses a metric or link that this build lacks.
        self.metric, self.link = Metric[formula.metric.name], Link[formula.link.name]
        self.scale, self.constant = formula.scale, formula.constant
        self.degree, self.offset = formula.degree, formula.offset
        self.centre, self.tilt, self.far = centre, tilt, formula.far(dtype)
        self.exact_scale, self.rest = formula.exact_scale(dtype)
        self.scales = self.exact_scales = self.weights = None
        self.narrowed = narrowed
        if weights is not None:
            if len(weights) != len(centre):
                raise ValueError("The weights and the centre differ in width.")
            self.scales = self.scale * np.sqrt(weights)
            self.exact_scales = self.exact_scale * (weights > 0)
            self.weights = weights.astype(dtype)


cdef struct Source:
    # Dense rows of either precision, with strides in bytes.
    const char* data
    Py_ssize_t row, step
    bint single


cdef Source source_of(x, Formula formula) except *:
    """The result is valid for as long as the array x lives."""
    cdef const float[:, :] singles
    cdef const double[:, :] doubles
    if x.shape[1] != formula.centre.shape[0]:
        raise ValueError("The rows and the formula differ in width.")
    if x.itemsize == 4:
        singles = x
        return Source(<char*>&singles[0, 0], singles.strides[0], singles.strides[1], 1)
    doubles = x
    return Source(<char*>&doubles[0, 0], doubles.strides[0], doubles.strides[1], 0)


cdef inline Source source_at(Source x, Py_ssize_t i, Py_ssize_t k) noexcept nogil:
    x.data += i * x.row + k * x.step
    return x


cdef inline void read_run(Source x, Py_ssize_t count, double* out) noexcept nogil:
    """Read the first entries of the first row. Contiguous ones load as vectors."""
    cdef Py_ssize_t k
    if x.single and x.step == sizeof(float):
        for k in range(count):
            out[k] = (<const float*>x.data)[k]
    elif x.single:
        for k in range(count):
            out[k] = (<const float*>(x.data + k * x.step))[0]
    elif x.step == sizeof(double):
        for k in range(count):
            out[k] = (<const double*>x.data)[k]
    else:
        for k in range(count):
            out[k] = (<const double*>(x.data + k * x.step))[0]


cdef class Rows:
    """One side of a kernel matrix."""

    cdef readonly Formula formula
    cdef readonly Py_ssize_t count
    cdef Py_ssize_t depth
    cdef real* terms  # These are each row's own part of the link's argument.
    cdef list memory

    cdef void measure(
        self, Rows other, Py_ssize_t i, Py_ssize_t rows,
        Py_ssize_t j, Py_ssize_t columns, bint lower, real* tile,
    ) noexcept nogil:
        """Fill a tile with the metric between our rows from i and theirs from j.

        i and j are multiples of STRIP. With `lower`, entries above the tile's
        diagonal may be left out.
        """

    cdef int prepare(self, Formula formula, count, depth) except -1:
        self.formula, self.count, self.depth, self.memory = formula, count, depth, []
        cdef Py_ssize_t size = blocks(self.count, PANEL) * PANEL * sizeof(real)
        self.terms = <real*>memset(allocate(self.memory, size), 0, size)
        return 0

    def set_terms(self, const real[::1] terms):
        cdef Py_ssize_t i
        for i in range(min(self.count, terms.shape[0])):
            self.terms[i] = terms[i]
