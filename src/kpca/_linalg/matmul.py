"""Products of a large matrix with a few vectors, on the native micro-kernel."""

import numpy as np

from .._data.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Rows,
    is_sparse,
    is_tensor,
    namespace,
)
from .._data.blocks import join_spans
from .._native import BUILDS
from .._runtime.threads import allowed_threads, running_threads, threads_for
from .columns import ENTRY_WORK

CACHE_LINE = 64
# Below this many multiply-adds, BLAS is done before our threads would have started.
NATIVE_WORK = 2**19
NATIVE_ENTRIES = 2**12  # Smaller blocks are copied before a native call could begin.
# A float32 tensor is widened to float64 this many entries at a time.
WIDENED_ENTRIES = 2**20


def aligned(size: int, dtype: np.dtype) -> Array:
    """An empty array that starts on a cache line.

    NumPy asks for huge pages; without them, page faults would rival the arithmetic.
    """
    memory = np.empty(size + 16, dtype)
    return memory[-memory.ctypes.data % CACHE_LINE // dtype.itemsize :][:size]


def get_padded_length(size: int) -> int:
    """Return a length above `size` float64 entries: an odd number of cache lines.

    Vectors of that stride fall into different sets of the cache.
    """
    line = CACHE_LINE // FLOAT64.itemsize
    return (size // line + 1 | 1) * line


def empty_block(like: Array, width: int) -> Array:
    """Allocate `width` float64 vectors of the same length, on the same device.

    Each vector is contiguous, so a product with the first few reads memory in order.
    """
    xp, size = namespace(like), len(like)
    shape = width, get_padded_length(size)
    block: Array = xp.empty(shape, dtype=xp.float64, device=like.device).T[:size]
    return block


def _is_tall_block(block: Array) -> bool:
    """Whether to copy it natively. NumPy has one thread, and is slow on short rows."""
    if type(block) is not np.ndarray or block.size < NATIVE_ENTRIES:
        return False
    return block.dtype == FLOAT64 and block.strides[1] == FLOAT64.itemsize


def copy_block(block: Array, out: Array) -> Array:
    """Fill `out` with a block of vectors, and any further columns with zeros."""
    if not _is_tall_block(block):
        out[:, : block.shape[1]] = block
        out[:, block.shape[1] :] = 0
    elif out.strides[1] == out.itemsize:
        BUILDS[out.dtype].copy_block(block, out, threads_for(ENTRY_WORK * out.size))
    else:  # An `empty_block` has no padding.
        BUILDS[FLOAT64].transpose_block(block, out, threads_for(ENTRY_WORK * out.size))
    return out


def less_outer(scales: Array, block: Array, left: Array, right: Array) -> Array:
    """scales[:, None] * block - outer(left, right), as a new array."""
    if not _is_tall_block(block):
        out: Array = scales[:, None] * block
        out -= left[:, None] * right
        return out
    out, threads = np.empty(block.shape), threads_for(ENTRY_WORK * block.size)
    BUILDS[FLOAT64].copy_block(block, out, threads, scales, left, right)
    return out


def padded(vectors: Array, dtype: np.dtype) -> Array:
    """A block of vectors as the native products take it."""
    rows, full = len(vectors), BUILDS[dtype].padded_width(vectors.shape[1])
    return copy_block(vectors, aligned(rows * full, dtype).reshape(rows, full))


def _is_long_csr(A: Rows, width: int) -> bool:
    """Whether our product beats SciPy's, although it may have to pad the vectors."""
    if not is_sparse(A) or A.format != "csr":
        return False
    return bool(A.nnz >= max(NATIVE_ENTRIES, A.shape[1]) and width > 1)


def sparse_product(A: Rows, vectors: Array) -> Array:
    """A @ vectors in float64, for a CSR matrix."""
    build, width = BUILDS[FLOAT64], vectors.shape[1]
    vectors = padded(vectors, FLOAT64)
    out = np.empty((A.shape[0], vectors.shape[1]))
    threads = threads_for(8 * A.size * vectors.shape[1])
    build.GatheringRows(None, A).multiply(vectors, out, threads)
    return out[:, :width]


def matmul(A: Rows, vectors: Array, add_to: Array | None = None) -> Array:
    """A @ vectors, for a large A and few vectors; in float64, from sums in A's dtype.

    For these shapes BLAS spends most of its time packing A, and its threads would
    compete with ours.
    """
    (rows, depth), width = A.shape, vectors.shape[1]
    widening = 8 * (A.dtype == FLOAT32)  # NumPy would first copy A to float64.
    if is_tensor(A) and A.dtype != vectors.dtype:
        step = WIDENED_ENTRIES // depth + 1
        product = join_spans(lambda span: A[span].double() @ vectors, rows, step)
    elif _is_long_csr(A, width):
        product = sparse_product(A, vectors)
    elif type(A) is not np.ndarray or rows * depth * (width + widening) < NATIVE_WORK:
        product = A @ vectors
    else:
        build, threads = BUILDS[A.dtype], allowed_threads(8 * A.size * max(width, 8))
        parts = threads if depth > 4 * rows else 1
        ready = build.padded_width(width) == width
        if not (ready and vectors.flags.c_contiguous and vectors.dtype == A.dtype):
            vectors = padded(vectors, A.dtype)
        if add_to is not None and parts == 1 and _is_tall_block(add_to):
            build.matmul(A, vectors, add_to[None], running_threads(threads))
            return add_to
        out = np.empty((parts, rows, width))
        build.matmul(A, vectors, out, running_threads(threads), add=False)
        product = out.sum(axis=0) if parts > 1 else out[0]
    if add_to is not None:
        add_to += product
    return product if add_to is None else add_to
