"""Fitting a detector's linear distance, to all its rows or to all but a block."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._data.arrays import FLOAT64, Array, Rows, dense, is_sparse
from ..._data.blocks import join_spans, spans
from ..._data.validation import BLOCK_ENTRIES
from ..._model.detector.distances import WIDE_COLUMNS, LinearDistance
from ..._runtime.threads import blas_threads

# These are shares of a column's variance. The last allows for a thousandth of a
# standard deviation, so that rounding breaks no exact relation.
LINEAR_RIDGES = np.logspace(-2, -6, 5)


@dataclass
class Moments:
    """Sums of the rows' gaps from a centre, and of their products.

    Beyond `WIDE_COLUMNS`, the products are only the squares.
    """

    centre: Array
    count: int
    total: Array
    products: Array
    ridge_share: float = LINEAR_RIDGES[0]

    @classmethod
    def of(cls, X: Rows, centre: Array | None = None) -> Moments:
        count, width = X.shape
        sums = X.sum(axis=0, dtype=FLOAT64)
        centre = sums / count if centre is None else centre
        if is_sparse(X) and width > WIDE_COLUMNS:
            squares = (X * X).sum(axis=0) - 2 * centre * sums + count * centre**2
            return cls(centre, count, sums - count * centre, squares)
        total = np.zeros(width)
        products = np.zeros(width if width > WIDE_COLUMNS else (width, width))
        for span in spans(count, BLOCK_ENTRIES // width + 1):
            gaps = dense(X[span]) - centre
            total += gaps.sum(axis=0)
            products += gaps.T @ gaps if products.ndim == 2 else (gaps**2).sum(axis=0)
        return cls(centre, count, total, products)

    def distance(self) -> LinearDistance:
        """Fit the linear distance to these rows."""
        if self.products.ndim == 1:
            return self.inverted(self._ridge)
        values, axes = self._spectrum
        root = axes / np.sqrt(values / self.count + self._ridge)
        return LinearDistance(self.centre + self.shift, root @ root.T)

    def inverted(self, ridge: float) -> LinearDistance:
        """The same with any ridge, and without the cost of `_spectrum`."""
        if (covariance := self.covariance).ndim == 2:
            precision = np.linalg.inv(covariance + ridge * np.eye(len(covariance)))
        else:
            precision = 1 / (covariance + ridge)
        return LinearDistance(self.centre + self.shift, precision)

    def choose_ridge(self, blocks: Iterable[Rows]) -> None:
        """Take the ridge under which a Gaussian best predicts each held-out block.

        A large one would hide a fault among sensors that agree closely. A small one
        would let the rows that break a chance relation set the limit.
        """
        if self.products.ndim == 2:
            self.ridge_share = LINEAR_RIDGES[np.argmin(sum(map(self._losses, blocks)))]

    def _losses(self, block: Rows) -> Array:
        """Give twice a held-out block's negative log-likelihood under each ridge."""
        count, ridges = block.shape[0], LINEAR_RIDGES * self._mean_variance
        # Constant columns would always favour the smallest ridge.
        varying = np.flatnonzero(self.products.diagonal())
        if self._is_few(block):
            losses = -count * (len(self.centre) - len(varying)) * np.log(ridges)
            coordinates = self._coordinates(block)
            for k, ridge in enumerate(ridges):
                distances, log_determinant = self._downdated(coordinates, ridge)
                losses[k] += distances.sum() + count * log_determinant
            return losses
        part, cells = Moments.of(block, self.centre), np.ix_(varying, varying)
        rest = self - part
        gap = part.shift - rest.shift
        values, axes = np.linalg.eigh(rest.covariance[cells])
        seen = (axes * ((part.covariance + np.outer(gap, gap))[cells] @ axes)).sum(0)
        expected = values + ridges[:, None]
        return count * (seen / expected + np.log(expected)).sum(axis=1)

    def _is_few(self, block: Rows) -> bool:
        """Whether a matrix over the block's rows costs less than the columns' one."""
        return self.products.ndim == 2 and 2 * block.shape[0] < block.shape[1]

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        with blas_threads(len(self.centre) ** 3):
            return np.linalg.eigh(self.count * self.covariance)

    def _coordinates(self, block: Rows) -> Array:
        return (dense(block) - self.centre - self.shift) @ self._spectrum[1]

    def _downdated(self, Z: Array, ridge: float) -> tuple[Array, float]:
        """Give a block's distances from the m other rows, and their log determinant.

        The block has `_coordinates` Z. With M = I + 11ᵀ / m, its gaps from the others'
        mean are M Z, and their scatter is Λ - Zᵀ M Z. By Woodbury's identity, both
        results follow from H = Z (Λ + m ridge)⁻¹ Zᵀ.
        """
        others = self.count - len(Z)
        values = self._spectrum[0] + others * ridge
        hat, mixing = (Z / values) @ Z.T, np.eye(len(Z)) + 1 / others
        pulls = mixing @ hat
        rest = np.eye(len(Z)) - pulls
        distances = others * np.linalg.solve(rest, pulls @ mixing).diagonal()
        return distances, np.log(values / others).sum() + np.linalg.slogdet(rest)[1]

    def __sub__(self, part: Moments) -> Moments:
        count, total = self.count - part.count, self.total - part.total
        return Moments(self.centre, count, total, self.products - part.products)

    @property
    def shift(self) -> Array:
        """The mean's gap from the centre."""
        return self.total / self.count

    @property
    def covariance(self) -> Array:
        if self.products.ndim == 1:
            return (self.products / self.count - self.shift**2).clip(min=0)
        return self.products / self.count - np.outer(self.shift, self.shift)

    @property
    def _mean_variance(self) -> float:
        squares = self.products.diagonal() if self.products.ndim == 2 else self.products
        return squares[squares > 0].mean() / self.count if squares.any() else 1.0

    @property
    def _ridge(self) -> float:
        return self.ridge_share * self._mean_variance

    def held_out_distances(self, X: Rows) -> Array:
        """Give the distances that some of these rows get from the others."""
        with blas_threads(X.shape[0] * self.products.size):
            if self._is_few(X):
                return self._downdated(self._coordinates(X), self._ridge)[0]
            distance = (self - Moments.of(X, self.centre)).inverted(self._ridge)
            step = BLOCK_ENTRIES // min(X.shape[1], WIDE_COLUMNS)
            return join_spans(lambda span: distance(X[span]), X.shape[0], step)
