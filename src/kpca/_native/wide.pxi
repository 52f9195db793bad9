# Dot products among a few very wide rows, which are packed a slice at a time.
#
# Packing such rows whole would write them to memory and read them back, and that takes
# as long as the arithmetic.

from cython.parallel cimport prange


def wide_dots(Formula formula, x, real[:, :, :, :, ::1] out, int threads):
    """out.sum(0)[a, b] += the tile (a, b) of u · v, at and below the diagonal.

    Each slice of `out` takes a part of the columns.
    """
    cdef Source source = source_of(x, formula)
    cdef Py_ssize_t count = x.shape[0], depth = x.shape[1], parts = out.shape[0]
    cdef Py_ssize_t across = blocks(count, TILE), panels = blocks(count, PANEL)
    if tuple(out.shape)[1:5] != (across, across, TILE, TILE):
        raise ValueError("The rows and their tiles do not match.")
    cdef list memory = []
    cdef Py_ssize_t area = PANEL * SLICE, slices = blocks(depth, SLICE)
    cdef real* room = <real*>allocate(memory, parts * panels * area * sizeof(real))
    cdef const double* scales = NULL if formula.scales is None else &formula.scales[0]
    cdef real* packed
    cdef Py_ssize_t part, piece, k, length, p, q, i, j
    cdef unsigned state
    for part in prange(parts, nogil=True, num_threads=threads, schedule="dynamic"):
        packed = room + part * panels * area
        state = flush_denormals()
        for piece in range(slices * part // parts, slices * (part + 1) // parts):
            k = piece * SLICE
            length = min(SLICE, depth - k)
            for q in range(panels):
                pack(
                    source_at(source, q * PANEL, k), min(PANEL, count - q * PANEL),
                    length, &formula.centre[k], formula.scale,
                    scales + k if scales else NULL, packed + q * area,
                )
            for q in range(panels):
                for p in range(q, panels):
                    i, j = p * PANEL, q * PANEL
                    measure_panels(
                        DOT, VECTORS, min(PANEL, count - i), length, packed + p * area,
                        packed + q * area, packed + (p + 1) * area, 1, NULL, NULL, NULL,
                        True, &out[part, i // TILE, j // TILE, i % TILE, j % TILE],
                    )
        restore_denormals(state)
