"""F Fᵀ as an operator, for a factor F that is dense, sparse or on a GPU."""

import numpy as np

from .._data.arrays import (
    FLOAT64,
    Array,
    Rows,
    dense,
    host,
    is_sparse,
    place,
    sparse_rows,
    squared_norms,
)
from .._data.blocks import spans
from .._data.validation import BLOCK_ENTRIES
from .._kernels.formula import Formula, Metric
from .._linalg.matmul import CACHE_LINE, matmul
from .._linalg.operator import Matrix, Operator
from .._native import BUILDS
from .._runtime.threads import allowed_threads, blas_threads, running_threads
from .choice import formula_evaluator

# Up to this size, the whole product costs less than a solver's passes over F.
FORMED_SIZE = 1000
# So does a triangle of tiles, for this many more rows with each component wanted.
ROWS_PER_COMPONENT = 60
# The native moments take rows in runs of 128. Each thread should get a few at a time.
THREAD_ROWS = 512


def dot_operator(factor: Rows, count: int) -> Operator:
    """Give F Fᵀ in the form that is cheapest for finding `count` eigenpairs."""
    size, depth = factor.shape
    if type(factor) is not np.ndarray:
        return Factored(factor)
    if size <= FORMED_SIZE:
        if factor.flags.c_contiguous:
            return Matrix(row_products(factor, np.zeros(depth), factor.dtype))
        moments = Moments(depth, size + 1, factor.dtype)
        for span in spans(depth, moments.step, "products"):
            moments.add(factor.T[span], np.zeros(size))
        return Matrix(moments.total()[:-1, :-1])
    # For a large share of the pairs, LAPACK gets the matrix whole.
    if 8 * count < size < FORMED_SIZE + ROWS_PER_COMPONENT * count:
        return formula_evaluator(Formula(Metric.DOT), factor, factor.dtype).operator()
    return Factored(factor)


def row_products(X: Array, centre: Array, dtype: np.dtype) -> Array:
    """Give (X - centre) (X - centre)ᵀ in float64, from arithmetic in `dtype`."""
    moments = Moments(X.shape[1], len(X), dtype)
    for span in spans(X.shape[1], moments.step, "products"):
        moments.add(X[:, span].astype(dtype, copy=False), centre[span], of_rows=True)
    return moments.total()


class Moments:
    """Adds up FᵀF, for an F of this shape that comes in blocks of `step` rows."""

    def __init__(self, size: int, width: int, dtype: np.dtype) -> None:
        self.width, self.native = width, BUILDS[dtype]
        # Each part has sums of its own. Together they stay near the size of the rows.
        threads = allowed_threads(size * width * (width + 32) / 2)
        self.parts = min(threads, 1 + size // width)
        group = THREAD_ROWS * self.parts
        self.step = min(size, (BLOCK_ENTRIES // width // group + 1) * group)
        # Rows whose length has a large power of two would crowd into few cache sets.
        line = CACHE_LINE // dtype.itemsize
        lines = -(-width // line)
        padded = (lines + (lines % 16 == 0)) * line
        self.sums = np.zeros((self.parts, width, padded))

    def add(
        self,
        X: Array,
        centre: Array,
        weights: Array | None = None,
        of_rows: bool = False,
    ) -> None:
        """The block is √W [X - centre, 1], or (X - centre)ᵀ if it is `of_rows`."""
        roots = None if weights is None else np.sqrt(weights)
        threads = running_threads(self.parts)
        self.native.add_moments(X, centre, roots, of_rows, self.sums, threads)

    @property
    def memory(self) -> float:
        """Bytes for the sums, a converted block, and the results."""
        return self.sums.nbytes + 16 * (self.step + 2 * self.width) * self.width

    def total(self) -> Array:
        lower = self.sums.sum(axis=0)[:, : self.width]
        return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)


class Factored(Operator):
    """Multiplies by Fᵀ and then by F. The vectors stay in main memory."""

    def __init__(self, factor: Rows) -> None:
        self.factor, self.size = factor, factor.shape[0]
        self.dtype = factor.dtype if type(factor) is np.ndarray else FLOAT64
        self.transposed = factor.T
        if is_sparse(factor):  # Products are fastest row by row.
            self.factor, self.transposed = sparse_rows(factor), sparse_rows(factor.T)

    def __matmul__(self, vectors: Array) -> Array:
        vectors = place(vectors, self.factor)
        return host(matmul(self.factor, matmul(self.transposed, vectors)))

    def working_memory(self, width: int) -> float:
        return 16 * self.factor.shape[1] * width

    def dense(self) -> Array:
        work = 0 if is_sparse(self.factor) else self.size**2 * self.factor.shape[1] / 2
        with blas_threads(work):
            return host(dense(self.factor @ self.transposed))

    def trace(self) -> float:
        return float(self.diagonal().sum(dtype=FLOAT64))

    def diagonal(self) -> Array:
        return host(squared_norms(self.factor))
