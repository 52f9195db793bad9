"""The largest eigenpairs of a matrix in memory."""

import numpy as np
from scipy.linalg import eigh
from scipy.linalg.blas import ssyr
from scipy.linalg.lapack import spotrf

from .._data.arrays import FLOAT32, FLOAT64, Array
from .._runtime.threads import blas_threads
from .tridiagonal import top_pairs

Pairs = tuple[Array, Array]

# Above this share of the spectrum, all pairs cost less than a subset.
SUBSET_SHARE, PROJECTED_SHARE = 0.2, 0.4
# Our reduction sweeps the matrix for each row, on one thread. Beyond this size the
# matrix leaves the cache, and LAPACK's blocked and threaded reduction is faster.
SWEPT_SIZE = 2048
# From this size on, the workspace of divide and conquer overflows 32 bits.
DIVIDE_LIMIT = 32767
# Sound vectors are orthonormal to within this many times epsilon.
OVERLAP = 1000
# float32 gives each eigenvalue an error of about 2e-7 of the largest. For one above
# this share, that is half of the stated accuracy.
MIN_FLOAT32_SHARE = 2e-4
FLOAT32_RANGE = 1e15  # Squares of numbers within this factor of 1 are normal.
POWER_STEPS = 6  # These give the largest eigenvalue to within a small factor.


def memory(size: int, count: int, dtype: np.dtype) -> float:
    """Bytes for the matrix, the workspace and the result."""
    work = FLOAT64 if size <= SWEPT_SIZE else dtype
    return (dtype.itemsize + 2 * work.itemsize) * size**2 + 8 * size * count


def largest_pairs(
    matrix: Array, count: int, amount: float | None = None, projected: bool = False
) -> Pairs:
    """Give the `count` largest eigenvalues, falling, and their vectors.

    With an `amount`, give the fewest whose sum reaches it, and at most `count`. Only
    the upper triangle of `matrix` is read, and it may be overwritten. A matrix that is
    `projected` on a Krylov space has no quickly falling spectrum to exploit.
    """
    size = len(matrix)
    most = int((PROJECTED_SHARE if projected else SUBSET_SHARE) * size)

    def count_of(rising: Array) -> int:
        if amount is None:
            return count
        reached = np.flatnonzero(rising[::-1].cumsum() >= amount)
        return min(count, int(reached[0]) + 1) if reached.size else count

    with blas_threads(size**3):
        pairs = None
        if size <= SWEPT_SIZE and (least := count if amount is None else 1) <= most:
            pairs = top_pairs(matrix, count_of, least, most, whole=projected)
        elif count <= most:
            pairs = _bisected(matrix, count)
        if pairs is None or not _is_orthonormal(pairs[1], matrix.dtype):
            driver = "evd" if size < DIVIDE_LIMIT else "evr"
            pairs = eigh(matrix.T, driver=driver, overwrite_a=True, check_finite=False)
    values, vectors = pairs
    top = slice(None, -count_of(values) - 1, -1)
    return values[top].astype(FLOAT64), vectors[:, top].astype(FLOAT64, order="C")


def narrow_if_resolved(matrix: Array, null_vector: Array) -> Array:
    """Return a float32 matrix if that resolves every eigenvalue, else `matrix` itself.

    LAPACK takes half as long for it. It differs in one eigenvalue: that of the unit
    `null_vector` is negative, so that rounding cannot make it a component.
    """
    size = len(matrix)
    with blas_threads(size**3):
        vector = matrix[matrix.diagonal().argmax()]
        for _ in range(POWER_STEPS):
            vector = matrix @ (vector / (largest := np.linalg.norm(vector)))
        if not 1 / FLOAT32_RANGE < largest < FLOAT32_RANGE:
            return matrix
        null_vector = null_vector.astype(FLOAT32)
        shifted = matrix.astype(FLOAT32).T
        ssyr(largest, null_vector, lower=1, a=shifted, overwrite_a=1)
        shifted[np.diag_indices(size)] -= MIN_FLOAT32_SHARE * largest
        # A Cholesky factor exists only if every eigenvalue exceeds that shift.
        if spotrf(shifted, lower=1, clean=0, overwrite_a=1)[1]:
            return matrix
        shifted[:] = matrix.T
        return ssyr(-largest, null_vector, lower=1, a=shifted, overwrite_a=1).T


def _bisected(matrix: Array, count: int) -> Pairs | None:
    """Give rising pairs, or None where a tight cluster makes LAPACK lose some."""
    wanted = len(matrix) - count, len(matrix) - 1
    try:
        values, vectors = eigh(matrix.T, subset_by_index=wanted, check_finite=False)
    except np.linalg.LinAlgError:
        return None
    return (values, vectors) if len(values) == count else None


def _is_orthonormal(vectors: Array, dtype: np.dtype) -> bool:
    """Inverse iteration can fail on a tight cluster, and not say so."""
    overlaps = vectors.T @ vectors
    overlaps.ravel()[:: len(overlaps) + 1] -= 1
    return bool(abs(overlaps).max() < OVERLAP * np.finfo(dtype).eps)
