"""Symmetric matrices as the solvers see them: by their products."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from .._data.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Rows,
    as_float64,
    host,
    place,
)
from .._data.blocks import join_spans, spans
from .._native import BUILDS
from .matmul import copy_block, empty_block, less_outer, matmul

CACHED_ENTRIES = 2**18  # A block of this many entries stays in the cache.


class Operator(ABC):
    """A symmetric matrix that may be stored, recomputed, factored or on a GPU."""

    size: int
    dtype: np.dtype  # Its entries have this precision.
    like: Rows | None = None  # Its vectors live on this array's device.
    free_width = 8  # A product with fewer vectors than this is no faster.
    entry_cost: float = 0  # Recomputing an entry takes this many multiply-adds.
    # The norm of a part that was subtracted, but whose rounding error remains.
    hidden_norm: float = 0
    resolution: float = 0  # Smaller eigenvalues come from the rounding of its entries.

    @abstractmethod
    def __matmul__(self, vectors: Array) -> Array:
        """The product with a float64 block of vectors, as a new float64 array."""

    @abstractmethod
    def dense(self) -> Array:
        """The matrix in main memory, as a new array."""

    @abstractmethod
    def trace(self) -> float: ...

    def diagonal(self) -> Array:
        """The diagonal, in main memory. Only weighted centring needs it."""
        raise NotImplementedError

    def start(self, vectors: Array) -> Array:
        """A block to start an iteration from, given a random one."""
        return vectors

    def working_memory(self, width: int) -> float:
        """Bytes that products with `width` vectors cannot do without."""
        return 0

    def optional_memory(self) -> float:
        """Further bytes that would make products faster."""
        return 0

    def reserve(self, size: float) -> None:  # noqa: B027
        """Take at most `size` of those bytes, in place of any taken before."""

    def estimate_seconds(self, pass_count: float, width: int) -> float:
        """Return the time of these products, or 0 if they are certainly short."""
        return 0

    def noise(self, largest: float) -> float:
        """How far rounding may move an eigenvalue, given the largest in magnitude."""
        return float(np.finfo(self.dtype).eps) * (largest + self.hidden_norm)


class Matrix(Operator):
    """A matrix that is held whole."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = self.like = matrix
        self.size, self.dtype = len(matrix), host(matrix[:1]).dtype

    def __matmul__(self, vectors: Array) -> Array:
        return matmul(self.matrix, vectors)

    def dense(self) -> Array:
        return host(self.matrix).copy()

    def trace(self) -> float:
        return float(self.diagonal().sum(dtype=FLOAT64))

    def diagonal(self) -> Array:
        return host(self.matrix.diagonal())


class Widened(Matrix):
    """A float32 matrix, with float64 arithmetic and no float64 copy."""

    def __init__(self, matrix: Array) -> None:
        super().__init__(matrix)
        self.dtype, self.step = FLOAT64, CACHED_ENTRIES // self.size + 1
        blocks = (matrix[span] for span in spans(self.size, self.step))
        # The errors of the entries are at most eps times these sums, in norm.
        largest = max(float(abs(as_float64(B)).sum(axis=1).max()) for B in blocks)
        self.resolution = float(np.finfo(FLOAT32).eps) * largest

    def __matmul__(self, vectors: Array) -> Array:
        return join_spans(
            lambda span: matmul(as_float64(self.matrix[span]), vectors),
            self.size,
            self.step,
        )

    def dense(self) -> Array:
        return host(self.matrix).astype(FLOAT64)

    def working_memory(self, width: int) -> float:
        return 16 * self.step * self.size


class Centred(Operator):
    """S H K Hᵀ S around any operator K, where H takes out the rows' weighted mean.

    The rows' weights must average 1, and S holds their square roots. With weights in
    the ratio of whole numbers, this has the spectrum of K with its rows repeated.
    """

    def __init__(self, inner: Operator, weights: Array | None = None) -> None:
        self.inner, self.size, self.dtype = inner, inner.size, inner.dtype
        self.like, self.entry_cost = inner.like, inner.entry_cost
        self.free_width, self.resolution = inner.free_width, inner.resolution
        self.weights = weights
        weights = np.ones(self.size) if weights is None else weights
        self.shares, self.roots = weights / self.size, np.sqrt(weights)

    @cached_property
    def means(self) -> Array:
        """The weighted means of K's rows. Products and `dense` find them on the way."""
        return host(self.inner @ place(self.shares[:, None], self.like))[:, 0]

    def coefficients(self, vectors: Array) -> Array:
        """Hᵀ S vectors, which is what K multiplies. Each column adds up to zero."""
        roots, shares = place(self.roots, vectors), place(self.shares, vectors)
        return less_outer(roots, vectors, shares, roots @ vectors)

    def centred(self, products: Array) -> Array:
        """S H products."""
        # A product sums the columns of a narrow block several times faster than mean().
        roots, shares = place(self.roots, products), place(self.shares, products)
        return less_outer(roots, products, roots, shares @ products)

    def __matmul__(self, vectors: Array) -> Array:
        if "means" in vars(self):
            return self.centred(self.inner @ self.coefficients(vectors))
        block = empty_block(vectors, vectors.shape[1] + 1)
        copy_block(self.coefficients(vectors), block[:, :-1])
        block[:, -1] = place(self.shares, vectors)
        product = self.inner @ block
        del block
        self.means = host(product[:, -1]).copy()
        return self.centred(product[:, :-1])

    def start(self, vectors: Array) -> Array:
        """The pass that finds the means also takes the other vectors a step on."""
        vectors = self.coefficients(vectors)
        vectors[:, 0] = place(self.shares, vectors)
        product = self.inner @ vectors
        self.means = host(product[:, 0]).copy()
        return self.centred(product)

    def dense(self) -> Array:
        matrix = np.ascontiguousarray(self.inner.dense())
        self.means = np.empty(self.size)
        BUILDS[matrix.dtype].centre_matrix(matrix, self.shares, self.roots, self.means)
        return matrix

    def inner_trace(self) -> float:
        """The weighted sum of K's diagonal."""
        if self.weights is None:
            return self.inner.trace()
        return float(self.weights @ self.inner.diagonal())

    def trace(self) -> float:
        return self.inner_trace() - self.size * float(self.shares @ self.means)

    def working_memory(self, width: int) -> float:
        return self.inner.working_memory(width)

    def optional_memory(self) -> float:
        return self.inner.optional_memory()

    def reserve(self, size: float) -> None:
        self.inner.reserve(size)

    def estimate_seconds(self, pass_count: float, width: int) -> float:
        return self.inner.estimate_seconds(pass_count, width)

    def noise(self, largest: float) -> float:
        removed = self.size * float(self.shares @ np.abs(self.means))
        return self.inner.noise(largest + removed)

    def distance_from(self, other: Centred) -> float:
        """Estimate the norm of the difference from another rounding of the same K.

        Independent differences of size σ have the norm 2σ√n, and their largest row sum
        is about twice that. Differences of one sign cancel in the centring.
        """
        return self.size * float(np.abs(self.means - other.means).max()) / 2
