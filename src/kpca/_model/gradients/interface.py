"""Gradients in input space: of the scores, and of distances in feature space.

Both are weighted sums Σ wⱼ ∇k(x, yⱼ) over the basis. A score's weights are a column of
the expansion's. The squared distance to the point Σ wⱼ φ(yⱼ) has the gradient
∇k(x, x) - 2 Σ wⱼ ∇k(x, yⱼ), and with the point at the projection of φ(x), that is also
the gradient of the reconstruction error.

For k = g(t), ∇k is g'(t) ∇t. The kernel supplies g', and a class for each metric
supplies ∇t, in metrics.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._backends.choice import formula_evaluator
from ..._backends.evaluator import Evaluator
from ..._data.arrays import (
    FLOAT64,
    Array,
    as_float64,
    namespace,
    place,
    squared_norms,
)
from ..._data.blocks import join_spans
from ..._data.validation import BLOCK_ENTRIES
from ..._kernels.formula import Formula, Link, Metric, unit_rows
from ..._linalg.matmul import matmul
from ..expansion import Subspace, with_ones

# A gradient below this may be made of terms that have underflowed.
FAINT = 1e-200


class Gradient(ABC):
    """The gradients for one subspace. Methods take dense float64 rows."""

    def __init__(self, subspace: Subspace) -> None:
        self.subspace = subspace

    @abstractmethod
    def of_sums(self, X: Array, weights: Array) -> Array:
        """Σⱼ weights[i, m, j] ∇k(xᵢ, yⱼ). A first axis of 1 serves all rows."""

    def of_scores(self, X: Array) -> Array:
        """The Jacobian, as rows by components by columns. X may be float32."""
        X, weights = as_float64(X), place(self.subspace.weights.T, X)[None]
        return join_spans(
            lambda span: self.of_sums(X[span], weights), len(X), self.jacobian_rows(X)
        )

    def jacobian_rows(self, X: Array) -> int:
        """How many rows to weight for every component at a time."""
        entries = self.subspace.width * (self.subspace.size + 2 * X.shape[1])
        return BLOCK_ENTRIES // entries + 1

    def of_distance(self, X: Array, Z: Array) -> Array:
        """Of the squared distance to the points with scores Z, where k(x, x) = 1."""
        return -2 * self.by_blocks(self.of_sums, X, Z)

    def of_error(self, X: Array) -> Array:
        """Of the reconstruction error, up to a positive factor for each row."""
        return self.of_distance(X, self.subspace(X))

    def by_blocks(
        self, of_sums: Callable[[Array, Array], Array], X: Array, Z: Array
    ) -> Array:
        """Apply `of_sums` to the weights of the points with scores Z."""
        factors = self.subspace.cached(
            "factors", X, lambda _: point_factors(self.subspace, X, FLOAT64)
        )

        def block(span: slice) -> Array:
            weights = factors.features(with_ones(Z[span]))
            return of_sums(X[span], weights[:, None])[:, 0]

        return join_spans(block, len(X), BLOCK_ENTRIES // self.subspace.size + 1)

    def basis(self, like: Array) -> Array:
        basis = self.subspace.dense_basis
        return self.subspace.cached(
            "rows", like, lambda _: place(as_float64(basis), like)
        )

    def evaluator(
        self, name: str, formula: Formula, like: Array, dtype: np.dtype = FLOAT64
    ) -> Evaluator:
        basis = self.subspace.dense_basis
        return self.subspace.cached(
            name, like, lambda _: formula_evaluator(formula, place(basis, like), dtype)
        )


class OfLinear(Gradient):
    """The features are the shifted rows, which may first be scaled to length 1."""

    def of_sums(self, X: Array, weights: Array) -> Array:
        """Here the weights are on the columns themselves."""
        ones = namespace(X).ones_like(X[:, None, :1])
        if not self.subspace.kernel.formula.unit:
            return ones * weights
        # Such a kernel does not change along the row itself.
        unit = unit_rows(X)[:, None]
        lengths = (unit * X[:, None]).sum(axis=2)[..., None]
        across = weights - (weights * unit).sum(axis=2)[..., None] * unit
        return across * (lengths > 0) / (lengths + (lengths == 0))

    def of_scores(self, X: Array) -> Array:
        return self.of_sums(as_float64(X), linear_axes(self.subspace, X)[None, :-1])

    def of_distance(self, X: Array, Z: Array) -> Array:
        formula = self.subspace.kernel.formula
        residual = formula.shifted(X) - with_ones(Z) @ linear_axes(self.subspace, X)
        return 2 * (
            self.of_sums(X, residual[:, None])[:, 0] if formula.unit else residual
        )


class OfSinusoids(Gradient):
    """The slope of each sine is its cosine, and that of each cosine minus its sine."""

    def of_sums(self, X: Array, weights: Array) -> Array:
        features = self.subspace.evaluator(X).features(X)
        slopes = namespace(X).stack([features[:, 1::2], -features[:, ::2]], axis=2)
        pull = weights * slopes.reshape(len(X), 1, -1)
        return 2 * np.pi * contract(pull, self.basis(X))


class OfTanimoto(Gradient):
    """∇k = (1 + k) ((1 + k) y - 2 k x) / (‖x‖² + ‖y‖²)"""

    def of_sums(self, X: Array, weights: Array) -> Array:
        basis, plain = self.basis(X), self.subspace.kernel.plain().formula
        k = self.evaluator("plain", plain, X).features(X)[:, None]
        squares = self.subspace.cached("squares", X, lambda _: squared_norms(basis))
        sizes = squared_norms(X)[:, None, None] + squares
        pull = weights * ((1 + k) / (sizes + (sizes == 0)))
        back = 2 * (pull * k).sum(axis=2)[..., None] * X[:, None]
        return contract(pull * (1 + k), basis) - back


class OfMetric(Gradient):
    """A kernel g(t), whose slope g'(t) is a formula times a factor."""

    def __init__(self, subspace: Subspace) -> None:
        super().__init__(subspace)
        self.slope, self.factor = self.slope_formula()

    def slope_formula(self) -> tuple[Formula, float]:
        plain = self.subspace.kernel.plain().formula  # exp is its own slope.
        return (plain, 1) if plain.link == Link.EXP else self.subspace.kernel.slope()

    def slopes(self, X: Array) -> Array:
        return self.evaluator("slopes", self.slope, X).features(X)

    @abstractmethod
    def of_metric(self, X: Array, pull: Array) -> Array:
        """Σⱼ pull[i, m, j] ∇t(xᵢ, yⱼ)"""

    def of_sums(self, X: Array, weights: Array) -> Array:
        return self.of_metric(X, weights * (self.factor * self.slopes(X))[:, None])

    def of_error(self, X: Array) -> Array:
        """Far from the basis every slope underflows, but their ratios do not."""
        scores = self.subspace(X)
        gradient = self.of_distance(X, scores)
        faint = namespace(X).amax(abs(gradient), axis=1) < FAINT
        if self.slope.metric != Metric.DOT and faint.any():
            far = self.by_blocks(self._of_relative_sums, X[faint], scores[faint])
            gradient[faint] = -far
        return gradient

    def _of_relative_sums(self, X: Array, weights: Array) -> Array:
        metric = replace(self.slope, link=Link.IDENTITY)
        t = self.evaluator("metric", metric, X).features(X)
        slopes = self.subspace.kernel.relative_slopes(t)
        return self.of_metric(X, weights * slopes[:, None])


def column_scales(subspace: Subspace) -> Array:
    """What the kernel multiplies each column by. It does not see those with 0."""
    formula = subspace.kernel.formula
    return formula.scale * formula.weighted(np.ones((1, len(subspace.centre))))[0]


def linear_axes(subspace: Subspace, like: Array) -> Array:
    """The components and then the mean, for a kernel whose features are the rows."""

    def axes(_: np.dtype) -> Array:
        weights = subspace.all_weights.T
        if subspace.basis is not None:
            weights = weights @ subspace.kernel.formula.shifted(subspace.basis)
        return place(weights, like)

    return subspace.cached("axes", like, axes)


def point_factors(subspace: Subspace, like: Array, dtype: np.dtype) -> Evaluator:
    """Its features of (z, 1) are the weights of the point with scores z."""
    weights = place(subspace.all_weights, like)
    return formula_evaluator(Formula(Metric.DOT), weights, dtype)


def contract(pull: Array, targets: Array) -> Array:
    """pull @ targets, as one product for all rows."""
    flat = matmul(pull.reshape(-1, len(targets)), targets)
    return flat.reshape(*pull.shape[:2], -1)
