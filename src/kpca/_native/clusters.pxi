# The two steps of k-means: finding each row's nearest centre, and averaging rows.

from cython.parallel cimport prange, threadid


cdef inline void note_nearest(
    const real* tile, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t columns,
    real* best, Py_ssize_t* owners,
) noexcept nogil:
    cdef Py_ssize_t r, c
    cdef bint nearer
    for r in range(rows):
        for c in range(columns):
            nearer = tile[r * TILE + c] > best[c]
            owners[c] = first + r if nearer else owners[c]
            best[c] = tile[r * TILE + c] if nearer else best[c]


def nearest_centres(
    Rows centres, Rows rows, Py_ssize_t first, real[::1] best, Py_ssize_t[::1] owners,
    int threads,
):
    """Where a centre's value with a row exceeds `best`, note it and the centre.

    The centres are numbered from `first`. Of equal ones, the earliest wins.
    """
    require_pair(centres, rows)
    require(len(best) == len(owners) == rows.count)
    cdef list memory = []
    cdef real* tiles = <real*>allocate(memory, threads * AREA * sizeof(real))
    cdef real* tile
    cdef Py_ssize_t t, strip, i, j, height
    cdef unsigned state
    for t in prange(
        blocks(rows.count, TILE), nogil=True, num_threads=threads, schedule="dynamic"
    ):
        j, tile = t * TILE, tiles + threadid() * AREA
        state = flush_denormals()
        for strip in range(blocks(centres.count, STRIP)):
            i = strip * STRIP
            height = min(STRIP, centres.count - i)
            fill_tile(centres, i, height, rows, j, tile)
            note_nearest(
                tile, first + i, height, min(TILE, rows.count - j), &best[j], &owners[j]
            )
        restore_denormals(state)


def add_gaps(
    const real[:, ::1] x, const Py_ssize_t[::1] owners, const double[::1] shares,
    const double[:, ::1] members, double[:, ::1] out,
):
    """For each row, out[owner] += share * (row - members[owner])."""
    cdef Py_ssize_t width = x.shape[1], i, k, owner
    cdef double share
    require(len(owners) == len(shares) == x.shape[0] and len(members) == len(out))
    require(members.shape[1] == out.shape[1] == width)
    for i in range(x.shape[0]):
        owner, share = owners[i], shares[i]
        require(0 <= owner < out.shape[0])
        for k in range(width):
            out[owner, k] += share * (x[i, k] - members[owner, k])
