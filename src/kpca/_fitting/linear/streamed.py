"""Dense rows that are short on one side. They are shifted on the fly, with no copy."""

from functools import cached_property

import numpy as np

from ..._backends.dots import Moments, row_products
from ..._data.arrays import FLOAT64, Array
from ..._data.blocks import spans
from ..._data.validation import BLOCK_ENTRIES
from ..._kernels.formula import Formula
from ..._linalg.columns import ENTRY_WORK
from ..._linalg.matmul import padded
from ..._linalg.operator import Matrix, Operator
from ..._native import BUILDS
from ..._runtime.threads import threads_for
from .deviations import Deviations, Product, dense_deviations


class StreamedDeviations(Deviations):
    """Here `rows` holds X, and F is `formula.shifted(X)` in `dtype`."""

    def __init__(
        self, X: Array, weights: Array | None, formula: Formula, dtype: np.dtype
    ) -> None:
        super().__init__(X, weights)
        self.formula, self.dtype, self.native = formula, dtype, BUILDS[dtype]
        self.centre = np.zeros(X.shape[1]) if formula.centre is None else formula.centre
        self.held_bytes = 8 * X.size * (1 + formula.unit)

    def working_memory(self) -> float:
        return Moments(max(self.shape), min(self.shape) + 1, self.dtype).memory

    def _block(self, span: slice) -> Array:
        return self.formula.normalised(self.rows[span].astype(self.dtype, copy=False))

    def scores(self, axes: Array) -> Array:
        scores = np.empty((self.shape[0], axes.shape[1]))
        vectors = padded(axes, self.dtype)
        bias = self.loadings[0] @ axes / self.total**0.5
        threads = threads_for(self.rows.size * (axes.shape[1] + ENTRY_WORK))
        for span in spans(len(scores), BLOCK_ENTRIES // self.shape[1] + 1, "scores"):
            self.native.project_shifted(
                self._block(span), self.centre, vectors, bias, scores[span], threads
            )
        return scores

    def held(self) -> Deviations:
        return dense_deviations(self.rows, self.weights, self.formula, FLOAT64)


class TallDeviations(StreamedDeviations):
    """One pass gives the covariance and the mean."""

    @cached_property
    def _sums(self) -> Array:
        moments = Moments(self.shape[0], self.shape[1] + 1, self.dtype)
        for span in spans(self.shape[0], moments.step, "covariance"):
            weights = None if self.weights is None else self.weights[span]
            moments.add(self._block(span), self.centre, weights)
        return moments.total()

    @cached_property
    def loadings(self) -> Array:
        return self._sums[-1:, :-1] / self.total**0.5

    def operator(self, count: int) -> Operator:
        return Product(Matrix(self._sums[:-1, :-1]), self)


class WideDeviations(StreamedDeviations):
    """These are read by blocks of columns, so the formula must not scale whole rows."""

    @cached_property
    def _products(self) -> Array:
        return row_products(self.rows, self.centre, self.dtype)

    @property
    def hidden_norm(self) -> float:
        shares = self.weighted(self.removed)[:, 0]
        return float(shares @ self._products @ shares)

    def overlaps(self, scores: Array) -> Array:
        """The same pass finds the mean."""
        (size, width), count = self.shape, scores.shape[1]
        vectors = padded(self.weighted(np.hstack([scores, self.removed])), self.dtype)
        out = np.zeros((width, vectors.shape[1]))
        threads = threads_for(self.rows.size * (count + ENTRY_WORK))
        for span in spans(width, BLOCK_ENTRIES // size + 1, "axes"):
            block = self.rows[:, span].astype(self.dtype, copy=False)
            self.native.overlap_shifted(
                block, self.centre[span], vectors, out[span], threads
            )
        self.loadings = out[None, :, count].copy()
        return out[:, :count]

    def operator(self, count: int) -> Operator:
        return Product(Matrix(self._products), self)
