"""Orthonormal blocks of tall vectors, from products and small eigenproblems alone.

This is the SVQB method of Stathopoulos and Wu, repeated until nothing cancels.
"""

from math import isfinite

import numpy as np
from scipy.linalg.lapack import dsyevd

from .._data.arrays import Array, host, place
from .lapack import Pairs
from .matmul import matmul

# A squared length below this share of the largest is rounding error.
LOST = 1e-15
# One round leaves an error of eps over the ratio of the extreme squared lengths.
WELL_CONDITIONED = 1e-4
# Removing an overlap shortens the vectors by its square, which must stay below this.
NEGLIGIBLE = 1e-11


def finite(value: float) -> float:
    if not isfinite(value):
        raise FloatingPointError
    return value


def magnitude(block: Array) -> float:
    """The largest entry's size, or 1 for a block of zeros."""
    return finite(float(abs(block).max())) or 1.0


def random_block(
    rng: np.random.Generator, size: int, width: int, like: object
) -> Array:
    return place(rng.random((size, width)) - 0.5, like)


def combined(vectors: Array, coefficients: Array, add_to: Array | None = None) -> Array:
    """vectors @ coefficients, for coefficients in main memory."""
    return matmul(vectors, place(coefficients, vectors), add_to)


def overlaps(left: Array, right: Array) -> Array:
    """leftᵀ right, in main memory."""
    return host(matmul(left.T, right))


def compute_column_norms(block: Array) -> Array:
    """Return them in main memory. The native product is parallel, unlike einsum."""
    return np.sqrt(overlaps(block, block).diagonal())


def orthonormal(
    block: Array, space: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """An orthonormal block, orthogonal to `space`, that spans what `block` adds to it.

    Where it adds less than rounding error, a random direction takes the place. Also
    returns a square C with ‖block s‖ = ‖sᵀC‖ for every s.
    """
    squares, axes = _principal_axes(block)
    lengths = np.sqrt(np.maximum(squares, LOST * squares[-1]))
    coupling = axes * lengths
    block = combined(block, axes / lengths if squares[-1] else axes)
    accurate = squares[0] > WELL_CONDITIONED * squares[-1]
    while True:
        overlap = matmul(space.T, block)
        block = matmul(space, -overlap, add_to=block)
        if accurate and (overlap * overlap).sum() < NEGLIGIBLE:
            return block, coupling
        squares, axes = _principal_axes(block)
        block = combined(block, axes / np.sqrt(np.maximum(squares, LOST)))
        if squares[0] > 0.1:  # Little cancelled, so this round was accurate.
            return block, coupling
        if lost := int((squares < LOST).sum()):
            size = len(block)
            block[:, :lost] = random_block(rng, size, lost, block) / size**0.5
        accurate = False


def _principal_axes(block: Array) -> Pairs:
    """The rising eigenvalues of blockᵀ block, and their vectors."""
    gram = overlaps(block, block)
    finite(gram.trace())
    squares, axes, _ = dsyevd(gram)
    return squares, axes
