"""Kernel matrices and their products, tile by tile, in parallel and without the GIL.

This one source is compiled for each instruction set and precision:

    simd.pxi      vector primitives, from simd.h
    maths.pxi     exp, tanh and sine
    micro.pxi     the micro-kernel
    multiply.pxi  a block of a matrix times a block of vectors
    copies.pxi    checks for NaN, and transposing
    rows.pxi      the two sides of a kernel matrix: dense.pxi, integers.pxi and
                  sparse.pxi. wide.pxi packs a few wide rows slice by slice
    gather.pxi    sparse rows times a dense matrix
    tile.pxi      one tile of a kernel matrix
    symmetric.pxi the product of a symmetric kernel matrix with vectors
    shifted.pxi   products with rows less a centre, for the linear kernel
    columns.pxi   signs, scaling and centring
    reduction.pxi the tridiagonal form of a small matrix
    scatter.pxi   the sums of the approximate methods
    slopes.pxi    gradients of the Manhattan and chi² distances
    clusters.pxi  the two steps of k-means
    this file     the loops over tiles

Every sum has an order fixed by the shapes of the arguments, so results do not depend
on how many threads run or on their timing. Blocks of vectors have one vector to a
column, and are padded to `padded_width` columns.
"""

from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from cython.parallel cimport prange, threadid

include "simd.pxi"
include "maths.pxi"
include "micro.pxi"
include "multiply.pxi"
include "copies.pxi"
include "rows.pxi"
include "dense.pxi"
include "sparse.pxi"
include "gather.pxi"
include "tile.pxi"
include "symmetric.pxi"
include "shifted.pxi"
include "columns.pxi"
include "reduction.pxi"
include "scatter.pxi"
include "slopes.pxi"
include "clusters.pxi"

cdef enum:
    AREA = TILE * TILE

cdef struct Place:
    Py_ssize_t i, j, rows, columns


cdef inline Place in_triangle(Py_ssize_t index, Py_ssize_t count) noexcept nogil:
    """The place of a tile in the lower triangle, which is numbered row by row."""
    cdef Py_ssize_t row = <Py_ssize_t>((sqrt(8.0 * index + 1) - 1) / 2)
    cdef Py_ssize_t i = row * TILE, j = (index - row * (row + 1) // 2) * TILE
    return Place(i, j, min(TILE, count - i), min(TILE, count - j))


cdef inline Py_ssize_t triangle(Py_ssize_t count) noexcept nogil:
    return blocks(count, TILE) * (blocks(count, TILE) + 1) // 2


cdef inline Py_ssize_t strip_height(
    Py_ssize_t rows, Py_ssize_t tasks, int threads
) noexcept nogil:
    """A tile's height, halved up to twice if threads would otherwise stand idle.

    Each strip of rows makes `tasks` tasks.
    """
    cdef Py_ssize_t height = TILE, rounds
    while threads > 1 and height > STRIP:
        rounds = blocks(blocks(rows, height) * tasks, threads)
        if rounds * threads * height <= 1.15 * rows * tasks:
            break
        height //= 2
    return height


cdef int require(bint condition) except -1:
    if not condition:
        raise ValueError("The arguments of a native product do not match.")
    return 0


cdef int require_pair(Rows left, Rows right) except -1:
    require(not isinstance(right, SparseRows) or (<SparseRows>right).buckets != NULL)
    kind = DenseRows if isinstance(left, GatheringRows) else type(left)
    return require(kind is type(right) and left.formula is right.formula)


def padded_width(Py_ssize_t width):
    width = max(width, 1)
    return HALF if LANES == 16 and width <= HALF else blocks(width, LANES) * LANES


def gram(Rows left, Rows right, real[:, ::1] out, int threads):
    """out = k(left, right). If left is right, mirror the lower triangle."""
    require_pair(left, right)
    require(out.shape[0] == left.count and out.shape[1] == right.count)
    cdef list memory = []
    cdef real* tiles = <real*>allocate(memory, threads * AREA * sizeof(real))
    cdef real* tile
    cdef bint mirror = left is right
    cdef Py_ssize_t across = blocks(right.count, TILE), t, i, j, rows, columns, r
    cdef Py_ssize_t height = strip_height(left.count, across, threads)
    cdef unsigned state
    for t in prange(
        blocks(left.count, height) * across,
        nogil=True, num_threads=threads, schedule="dynamic",
    ):
        i, j = t // across * height, t % across * TILE
        rows, columns = min(height, left.count - i), min(TILE, right.count - j)
        if mirror and j >= i + rows:
            continue
        tile = tiles + threadid() * AREA
        state = flush_denormals()
        fill_tile(left, i, rows, right, j, tile)
        for r in range(rows):
            memcpy(&out[i + r, j], tile + r * TILE, columns * sizeof(real))
        if mirror and j + columns <= i:
            transpose(tile, TILE, rows, columns, &out[j, i], right.count)
        restore_denormals(state)


def project(
    Rows left, Rows right, const real[:, ::1] vectors, double[:, :, ::1] out,
    int threads, Rows left_factor=None, Rows right_factor=None,
):
    """out.sum(0) += k(left, right) @ vectors, without storing the kernel matrix.

    Each slice of `out` takes a part of `right`, which keeps threads busy when `left`
    is short. The factors give a second matrix, multiplied in entry by entry.
    """
    cdef Py_ssize_t parts = out.shape[0], width = out.shape[2]
    cdef bint weighted = left_factor is not None
    require_pair(left, right)
    require(out.shape[1] == left.count and vectors.shape[0] == right.count)
    require(vectors.shape[1] == width and is_padded(width))
    if weighted:
        require_pair(left_factor, right_factor)
        require(left_factor.count == left.count and right_factor.count == right.count)
    cdef list memory = []
    cdef Py_ssize_t height = strip_height(left.count, parts, threads)
    cdef Py_ssize_t area = min(height, left.count) * TILE
    cdef real* tiles = <real*>allocate(memory, threads * 2 * area * sizeof(real))
    cdef real* tile
    cdef Py_ssize_t across = blocks(right.count, TILE), t, part, i, j, rows, columns
    cdef Py_ssize_t block, r, c
    cdef unsigned state
    for t in prange(
        blocks(left.count, height) * parts,
        nogil=True, num_threads=threads, schedule="dynamic",
    ):
        i, part = t // parts * height, t % parts
        rows = min(height, left.count - i)
        tile = tiles + threadid() * 2 * area
        state = flush_denormals()
        for block in range(across * part // parts, across * (part + 1) // parts):
            j = block * TILE
            columns = min(TILE, right.count - j)
            fill_tile(left, i, rows, right, j, tile)
            if weighted:
                fill_tile(left_factor, i, rows, right_factor, j, tile + area)
                for r in range(rows):
                    for c in range(r * TILE, r * TILE + columns):
                        tile[c] *= tile[area + c]
            multiply_strided(Product(
                Strided(tile, TILE, 1), &vectors[j, 0], &out[part, i, 0],
                rows, columns, width, tile,
            ))
        restore_denormals(state)


def matmul(
    const real[:, :] a, const real[:, ::1] vectors, double[:, :, :] out, int threads,
    bint add=True,
):
    """out.sum(0) += a @ vectors, or = without `add`. `out` need not be padded.

    Each slice of `out` takes a part of the sum.
    """
    cdef Py_ssize_t parts = out.shape[0], width = vectors.shape[1], depth = a.shape[1]
    cdef Py_ssize_t columns = out.shape[2], item = sizeof(real)
    require(out.shape[1] == a.shape[0] and vectors.shape[0] == depth)
    require(columns <= width and is_padded(width))
    require(columns < 2 or out.strides[2] == sizeof(double))
    cdef Py_ssize_t row = a.strides[0] // item, step = a.strides[1] // item
    # Walk `a` in blocks that are long in the direction in which it is contiguous.
    # A few float64 sums are cheap to update, so they can follow few, long streams.
    cdef bint is_narrow = not SINGLE and width <= 24
    cdef Py_ssize_t height = 24 if step == 1 else 4 * TILE if is_narrow else TILE
    cdef Py_ssize_t length = 1024 if step == 1 else 16 if is_narrow else 64
    if step != 1:
        height = min(height, STRIP * blocks(a.shape[0] * parts, STRIP * threads))
    cdef Py_ssize_t across = blocks(depth, length), t, part, i, rows, block, k, r, c
    cdef Py_ssize_t area = min(height, a.shape[0]) * width
    cdef list memory = []
    cdef double* room = <double*>allocate(memory, threads * area * sizeof(double))
    cdef double* sums
    cdef double* target
    cdef unsigned state
    for t in prange(
        blocks(a.shape[0], height) * parts,
        nogil=True, num_threads=threads, schedule="static",
    ):
        part = t // blocks(a.shape[0], height)
        i = t % blocks(a.shape[0], height) * height
        rows = min(height, a.shape[0] - i)
        sums = <double*>memset(room + threadid() * area, 0, area * sizeof(double))
        state = flush_denormals()
        for block in range(across * part // parts, across * (part + 1) // parts):
            k = block * length
            multiply_strided(Product(
                Strided(&a[i, k], row, step), &vectors[k, 0], sums,
                rows, min(length, depth - k), width, &vectors[k, 0],
            ))
        restore_denormals(state)
        for r in range(rows):
            target = &out[part, i + r, 0]
            for c in range(columns):
                target[c] = sums[r * width + c] + (target[c] if add else 0)


def copy_block(
    const double[:, :] x, real[:, :] out, int threads, const double[::1] scales=None,
    const double[::1] left=None, const double[::1] right=None,
):
    """out = scales[:, None] * x - outer(left, right), padded with zeros.

    The rows of both blocks are contiguous. The three vectors come together.
    """
    cdef Py_ssize_t width = x.shape[1], full = out.shape[1], i, j
    cdef bint plain = scales is None
    require(out.shape[0] == x.shape[0] and width <= full)
    require(width < 2 or x.strides[1] == sizeof(double))
    require(full < 2 or out.strides[1] == sizeof(real))
    require(plain or (len(scales) == len(left) == x.shape[0] and len(right) == width))
    cdef const double* source
    cdef real* target
    for i in prange(x.shape[0], nogil=True, num_threads=threads, schedule="static"):
        source, target = &x[i, 0], &out[i, 0]
        if plain:
            for j in range(width):
                target[j] = source[j]
        else:
            for j in range(width):
                target[j] = scales[i] * source[j] - left[i] * right[j]
        for j in range(width, full):
            target[j] = 0


def transpose_block(const real[:, :] x, real[:, :] out, int threads):
    """out = x, where the rows of x are contiguous and the columns of `out` are."""
    cdef Py_ssize_t size = x.shape[0], width = x.shape[1], item = sizeof(real), tile, i
    require(out.shape[0] == size and out.shape[1] == width)
    require(out.strides[0] == item and x.strides[1] == item)
    for tile in prange(blocks(size, TILE), nogil=True, num_threads=threads):
        i = tile * TILE
        transpose(
            &x[i, 0], x.strides[0] // item, min(TILE, size - i), width,
            &out[i, 0], out.strides[1] // item,
        )
