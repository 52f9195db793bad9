"""The rows of a linear fit, less their mean and any components already found."""

from functools import cached_property

import numpy as np

from ..._backends.dots import dot_operator
from ..._data.arrays import FLOAT64, Array, Rows, host, place
from ..._kernels.formula import Formula
from ..._linalg.columns import ENTRY_WORK
from ..._linalg.matmul import matmul
from ..._linalg.operator import Operator
from ..._native import BUILDS
from ..._runtime.threads import allowed_threads, running_threads


class Deviations:
    """F - Z L, where F holds rows, Z the scores to take out, and L = Zᵀ W F.

    W holds the sample weights, and Zᵀ W Z = I. At first Z is one constant column, which
    takes out the mean. The difference is never formed, so sparse rows stay sparse. Only
    F may be on a GPU.
    """

    memory: float = 0  # The fit holds this many bytes by now, beside its solver's.
    held_bytes: float = 0  # `held` adds this many.

    def __init__(
        self, rows: Rows, weights: Array | None, removed: Array | None = None
    ) -> None:
        self.rows, self.weights = rows, weights
        self.shape: tuple[int, ...] = tuple(rows.shape)
        self.dtype: np.dtype = rows.dtype if type(rows) is np.ndarray else FLOAT64
        self.total = self.shape[0] if weights is None else float(weights.sum())
        constant = np.full((self.shape[0], 1), self.total**-0.5)
        self.removed = constant if removed is None else removed

    @property
    def is_tall(self) -> bool:
        """Whether the eigenproblem is that of the columns, whose vectors are axes."""
        return self.shape[1] <= self.shape[0]

    @cached_property
    def loadings(self) -> Array:
        """This is L."""
        return self.overlaps(self.removed).T

    @property
    def hidden_norm(self) -> float:
        """The weighted sum of squares that is subtracted from F's."""
        return float((self.loadings**2).sum())

    def weighted(self, array: Array, power: float = 1) -> Array:
        """Multiply each row by a power of its weight."""
        return array if self.weights is None else array * self.weights[:, None] ** power

    def overlaps(self, scores: Array) -> Array:
        """Give Fᵀ W scores."""
        return host(matmul(self.rows.T, place(self.weighted(scores), self.rows)))

    def scores(self, axes: Array) -> Array:
        """Give (F - Z L) axes."""
        products = host(matmul(self.rows, place(axes, self.rows)))
        return products - self.removed @ (self.loadings @ axes)

    def axes(self, scores: Array) -> Array:
        """Give (F - Z L)ᵀ W scores."""
        shares = self.weighted(self.removed).T @ scores
        return self.overlaps(scores - self.removed @ shares)

    def operator(self, count: int) -> Operator:
        """Give AᵀA or AAᵀ, whichever is smaller, where A = √W (F - Z L)."""
        rows = self.rows
        if not self.is_tall:
            return Product(dot_operator(rows, count), self)
        if self.weights is not None:
            rows = rows * place(np.sqrt(self.weights).astype(self.dtype)[:, None], rows)
        return Product(dot_operator(rows.T, count), self)

    def held(self) -> Deviations:
        """Give the same, with F whole in main memory."""
        return Deviations(host(self.rows), self.weights, self.removed)


def dense_deviations(
    X: Array, weights: Array | None, formula: Formula, dtype: np.dtype
) -> Deviations:
    """Hold `formula.shifted(X)` in `dtype`. On the CPU, that finds the mean too."""
    if type(X) is not np.ndarray or formula.centre is None:
        return Deviations(formula.shifted(X), weights)
    given = formula.normalised(X.astype(dtype, copy=False))
    rows = Deviations(np.empty(X.shape, dtype) if given is X else given, weights)
    parts = min(allowed_threads(ENTRY_WORK * X.size), 1 + len(X) // 8)
    shares, sums = rows.weighted(rows.removed)[:, 0], np.zeros((parts, X.shape[1]))
    BUILDS[dtype].shift_rows(
        given, formula.centre, shares, rows.rows, sums, running_threads(parts)
    )
    rows.loadings = sums.sum(axis=0, keepdims=True)
    return rows


class Product(Operator):
    """The operator of `Deviations`, around that of F alone: FᵀWF or F Fᵀ."""

    def __init__(self, inner: Operator, rows: Deviations) -> None:
        self.inner, self.size, self.dtype = inner, inner.size, rows.dtype
        self.rows = rows
        self.hidden_norm = rows.hidden_norm

    def _projected(self, vectors: Array) -> Array:
        """Make vectors orthogonal to √W Z."""
        removed = self.rows.weighted(self.rows.removed, 0.5)
        return vectors - np.dot(removed, removed.T @ vectors)

    def __matmul__(self, vectors: Array) -> Array:
        rows = self.rows
        if rows.is_tall:
            return self.inner @ vectors - rows.loadings.T @ (rows.loadings @ vectors)
        product = self.inner @ rows.weighted(self._projected(vectors), 0.5)
        return self._projected(rows.weighted(product, 0.5))

    def dense(self) -> Array:
        rows, matrix = self.rows, self.inner.dense()
        if rows.is_tall:
            matrix -= rows.loadings.T @ rows.loadings
            return matrix
        for _ in range(2):
            matrix = self._projected(rows.weighted(matrix, 0.5)).T
        # The matrix is symmetric, so its transpose serves.
        return matrix.T.astype(self.inner.dtype, order="C", copy=False)

    def trace(self) -> float:
        rows = self.rows
        if rows.is_tall or rows.weights is None:
            return self.inner.trace() - self.hidden_norm
        return float(rows.weights @ self.inner.diagonal()) - self.hidden_norm

    def working_memory(self, width: int) -> float:
        return self.rows.memory + self.inner.working_memory(width)

    def optional_memory(self) -> float:
        return self.inner.optional_memory()

    def reserve(self, size: float) -> None:
        self.inner.reserve(size)
