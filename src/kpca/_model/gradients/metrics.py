"""The gradient ∇t of each metric, and the choice of a kernel's `Gradient`."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import assert_never

import numpy as np

from ..._data.arrays import (
    FLOAT64,
    Array,
    as_float64,
    cast,
    is_tensor,
    namespace,
    place,
)
from ..._data.blocks import join_spans, spans
from ..._data.validation import BLOCK_ENTRIES
from ..._kernels.formula import Formula, Link, Metric
from ..._kernels.stationary import Sinusoids
from ..._linalg.matmul import padded
from ..._native import BUILDS
from ..._runtime.threads import threads_for
from ..expansion import Subspace, with_ones
from .interface import (
    Gradient,
    OfLinear,
    OfMetric,
    OfSinusoids,
    OfTanimoto,
    column_scales,
    contract,
    point_factors,
)

CACHED_ENTRIES = 2**16  # A few arrays of this size stay in the cache together.
# With more columns than this, weighting the slopes costs little beside their product.
FEW_COLUMNS = 100
# A row this near a basis row, in widths of the kernel, differs from it by rounding.
AT_CUSP = 1e-10

Moments = Callable[[Array, Array], Array]


class OfMoments(OfMetric):
    """∇t is linear in y, so all that counts is Σⱼ pullⱼ (yⱼ - centre, 1).

    The back ends form those moments tile by tile, with no matrix in between.
    """

    @abstractmethod
    def from_moments(self, X: Array, moments: Array) -> Array:
        """`of_metric`, from moments that are rows by sums by columns plus one."""

    def precision(self, like: Array) -> np.dtype:
        """That of the tiles, for rows like these."""
        return FLOAT64

    def moments(self, like: Array) -> Moments:
        """The function (X, Z) -> the moments of slopes times the weights of points."""
        subspace, dtype = self.subspace, self.precision(like)
        project = subspace.cached(
            "moments",
            like,
            lambda _: self.evaluator(
                "slopes", self.slope, like, dtype
            ).weighted_projector(self._targets(), point_factors(subspace, like, dtype)),
        )
        return lambda X, Z: project(X, with_ones(Z))

    def of_metric(self, X: Array, pull: Array) -> Array:
        return self.from_moments(X, self._moments_of(pull))

    def of_scores(self, X: Array) -> Array:
        rows, dtype = as_float64(X), self.precision(X)
        evaluator = self.evaluator("slopes", self.slope, X, dtype)
        weights, width = self.factor * self.subspace.weights, X.shape[1]
        if width < FEW_COLUMNS and len(X) > 4 * width:
            # Weighting the targets, once for all rows, is cheaper than the slopes.
            targets, parts = self._targets(), []
            for span in spans(weights.shape[1], 4 * BLOCK_ENTRIES // targets.size + 1):
                weighted = weights[:, span, None] * targets[:, None]
                moments = evaluator.projector(weighted.reshape(len(targets), -1))(X)
                moments = moments.reshape(len(X), *weighted.shape[1:])
                parts.append(self.from_moments(rows, moments))
            return namespace(X).concatenate(parts, axis=1)
        factors = place(cast(weights.T, dtype), X)
        shape = len(X), len(factors), width
        jacobian = namespace(X).empty(shape, dtype=X.dtype, device=X.device)
        for block in spans(len(X), BLOCK_ENTRIES // evaluator.size + 1):
            slopes = evaluator.features(X[block])[:, None]
            for span in spans(len(slopes), self.jacobian_rows(X)):
                pull = factors * slopes[span]
                jacobian[block][span] = self.of_metric(rows[block][span], pull)
        return jacobian

    def of_distance(self, X: Array, Z: Array) -> Array:
        moments = self.moments(X)(X, Z)[:, None]
        return -2 * self.factor * self.from_moments(X, moments)[:, 0]

    def _moments_of(self, pull: Array) -> Array:
        def make(_: np.dtype) -> Array:
            if is_tensor(pull):
                return place(self._targets(), pull)
            return padded(self._targets(), pull.dtype)

        moments = contract(pull, self.subspace.cached("targets", pull, make))
        return moments[..., : len(self.subspace.centre) + 1]

    def _targets(self) -> Array:
        return with_ones(self.subspace.dense_basis - self.subspace.centre)


class OfSquared(OfMoments):
    """t = -‖s (x - y)‖² / 2, so ∇t = s² (y - x)."""

    def precision(self, like: Array) -> np.dtype:
        return self.subspace.cached("dtype", like, np.dtype)

    def from_moments(self, X: Array, moments: Array) -> Array:
        gradient = moments[..., -1:] * (place(self.subspace.centre, X) - X)[:, None]
        gradient += moments[..., :-1]
        gradient *= place(column_scales(self.subspace) ** 2, X)
        return gradient


class OfCusp(OfSquared):
    """k = exp(-r), with r = √(-2t). Its slope k / r has no bound, and so no formula.

    At the cusp itself no direction is preferred, and the slope counts as 0.
    """

    def slope_formula(self) -> tuple[Formula, float]:
        return self.subspace.kernel.plain().formula, 1

    def slopes(self, X: Array) -> Array:
        metric = replace(self.slope, link=Link.IDENTITY)
        r = self.evaluator("metric", metric, X).features(X)
        r = namespace(X).sqrt(abs(2 * r))
        return namespace(X).exp(-r) * (r > AT_CUSP) / r.clip(min=AT_CUSP)

    def precision(self, like: Array) -> np.dtype:
        return FLOAT64

    def moments(self, like: Array) -> Moments:
        def of_sums(X: Array, weights: Array) -> Array:
            return self._moments_of(weights * self.slopes(X)[:, None])

        return lambda X, Z: self.by_blocks(of_sums, X, Z)

    def of_scores(self, X: Array) -> Array:
        return Gradient.of_scores(self, X)


class OfDot(OfMoments):
    """t = s² x · y, so ∇t = s² y."""

    def from_moments(self, X: Array, moments: Array) -> Array:
        centre = place(self.subspace.centre, X)
        return self.slope.scale**2 * (moments[..., :-1] + moments[..., -1:] * centre)

    def of_distance(self, X: Array, Z: Array) -> Array:
        """k(x, x) varies, and its gradient is twice that of a basis row at x."""
        shifted = with_ones(X - place(self.subspace.centre, X))
        own = self.slope.diagonal(X)[:, None] * shifted
        moments = (own - self.moments(X)(X, Z))[:, None]
        return 2 * self.factor * self.from_moments(X, moments)[:, 0]


class OfColumns(OfMetric):
    """t is a sum over the columns, whose terms' slopes are found one by one.

    Where a term has a kink its slope is the mean of those on either side, and at the
    edge of its domain it is that from within.
    """

    def of_metric(self, X: Array, pull: Array) -> Array:
        one_sum = pull.shape[1] == 1 and not is_tensor(X)
        sums = self._natively(X, pull[:, 0]) if one_sum else self._in_blocks(X, pull)
        return sums * place(column_scales(self.subspace), X)

    def _natively(self, X: Array, pull: Array) -> Array:
        basis, sums = self.subspace.dense_basis, np.empty(X.shape)
        BUILDS[FLOAT64].column_slopes(
            cast(X, FLOAT64),
            self.subspace.cached("columns", X, lambda _: cast(basis.T, FLOAT64)),
            cast(pull, FLOAT64),
            self.slope.metric == Metric.CHI_SQUARED,
            sums,
            threads_for(8 * X.size * len(basis)),
        )
        return sums[:, None]

    def _in_blocks(self, X: Array, pull: Array) -> Array:
        basis = self.basis(X)
        step = (BLOCK_ENTRIES if is_tensor(X) else CACHED_ENTRIES) // X.shape[1] + 1

        def block(rows: slice) -> Array:
            return sum(  # type: ignore[return-value]
                pull[rows, :, span] @ self._term_slopes(X[rows, None], basis[span])
                for span in spans(len(basis), step)
            )

        return join_spans(block, len(X), step // len(basis) + 1)

    def _term_slopes(self, x: Array, y: Array) -> Array:
        """The slope along x of -(x - y)² / (x + y), or else of -|x - y|."""
        if self.slope.metric == Metric.CHI_SQUARED:
            total = x + y
            return (2 * y / (total + (total == 0))) ** 2 - 1
        return namespace(x).sign(y - x)


def gradient_of(subspace: Subspace) -> Gradient:
    kernel, formula = subspace.kernel, subspace.kernel.formula
    if kernel.is_linear:
        return OfLinear(subspace)
    if isinstance(kernel, Sinusoids):
        return OfSinusoids(subspace)
    match formula.metric:
        case Metric.DOT:
            return OfDot(subspace)
        case Metric.SQUARED if formula.link == Link.TANIMOTO:
            return OfTanimoto(subspace)
        case Metric.SQUARED if formula.link == Link.MATERN and formula.degree == 0:
            return OfCusp(subspace)
        case Metric.SQUARED:
            return OfSquared(subspace)
        case Metric.MANHATTAN | Metric.CHI_SQUARED:
            return OfColumns(subspace)
    assert_never(formula.metric)
