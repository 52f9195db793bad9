"""f(X, basis): the features that a model's weights multiply."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache

import numpy as np

from .._data.arrays import FLOAT64, Array, Rows, cast, place
from .._data.validation import BLOCK_ENTRIES
from .._kernels.formula import Formula, Link
from .._linalg.matmul import matmul, padded
from .._linalg.operator import Matrix, Operator
from .._native import BUILDS
from .._runtime.threads import threads_for

Projector = Callable[[Rows], Array]

READING_WORK = (
    32  # Reading an entry from memory takes as long as this many multiply-adds.
)


class Evaluator(ABC):
    """Computes f(X, basis) for one basis.

    Methods take blocks of finite float rows, on the basis's own device.
    """

    size: int  # This is the number of features.
    dtype: np.dtype = FLOAT64  # They have this precision.
    cost: float = 1e4  # One entry takes as long as this many multiply-adds.

    @abstractmethod
    def features(self, X: Rows) -> Array:
        """f(X, basis), as a new array."""

    @abstractmethod
    def diagonal(self, X: Rows) -> Array:
        """k(x, x) for each row."""

    def projector(self, weights: Array) -> Projector:
        """The function X -> f(X, basis) @ weights, in float64."""
        return lambda X: matmul(self.features(X), place(weights, X))

    def weighted_projector(
        self, weights: Array, factors: Evaluator
    ) -> Callable[[Array, Array], Array]:
        """The function (X, Z) -> (f(X, basis) * factors.features(Z)) @ weights."""
        return lambda X, Z: (self.features(X) * factors.features(Z)) @ place(weights, X)

    def block_rows(self, width: int) -> int:
        """Rows to project on `width` vectors at a time, between checks for Ctrl-C."""
        return max(1, BLOCK_ENTRIES // max(self.size, width))

    @property
    def scatter_rows(self) -> int:
        """The same for adding up their scatter matrix."""
        return max(1, 2 * BLOCK_ENTRIES // self.size // 768) * 768

    def cross_gram(self, X: Rows) -> Array:
        """`features`, for any number of rows."""
        return self.features(X)

    def gram(self) -> Array:
        """f(basis, basis)."""
        raise NotImplementedError

    def operator(self) -> Operator:
        """The same matrix, for the solvers."""
        return Matrix(self.gram())


class Columns(Evaluator):
    """The rows are their own features: a linear kernel's axes, or a precomputed one."""

    def __init__(self, formula: Formula, size: int, dtype: np.dtype) -> None:
        self.formula, self.size = formula, size
        self.precision = FLOAT64 if formula.unit else dtype  # Projections have it.

    def features(self, X: Rows) -> Array:
        self.formula.require_domain(X)
        return self.formula.apply(self.formula.shifted(X))

    def diagonal(self, X: Rows) -> Array:
        return self.formula.diagonal(X)

    def projector(self, weights: Array) -> Projector:
        formula, by_features = self.formula, super().projector(weights)
        if formula.centre is None or formula.link != Link.IDENTITY:
            return by_features
        centre, bias, dtype = formula.centre, np.zeros(weights.shape[1]), self.precision
        vectors = cache(lambda: padded(weights, dtype))

        def project(X: Rows) -> Array:
            """Shift a few dense rows at a time, which spares a shifted copy."""
            if type(X) is not np.ndarray:
                return by_features(X)
            rows = cast(formula.normalised(X), dtype)
            out = np.empty((len(X), len(bias)))
            threads = threads_for(X.size * (len(bias) + READING_WORK))
            BUILDS[dtype].project_shifted(rows, centre, vectors(), bias, out, threads)
            return out

        return project

    def block_rows(self, width: int) -> int:
        return max(1, BLOCK_ENTRIES // width)
