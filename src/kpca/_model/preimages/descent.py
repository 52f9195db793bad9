"""Moves rows downhill, towards points in feature space or towards the subspace."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._data.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    as_float64,
    cast,
    namespace,
    place,
    squared_norms,
)
from ..._data.blocks import spans
from ..._kernels.formula import Link
from ..._kernels.framing import median_row, spread_rows, typical_distance
from ..._runtime.threads import blas_threads
from ..expansion import Subspace
from ..gradients.interface import column_scales
from ..gradients.metrics import OfSquared, gradient_of
from .charts import Chart, chart_for
from .lbfgs import Objective, Outcome, Slope, minimise

# A move below this share of the data's spread ends a search. These are the accuracies
# that scores have in each precision, or better.
TOLERANCES = {FLOAT32: 1e-4, FLOAT64: 1e-6}
# Losses are sums, which are taken to be right to this many units in their last place.
ROUNDING_UNITS = 8
# Sums of slopes below this have lost their digits to underflow in float32.
VANISHING = 1e-30
LOST = -np.inf  # This is the loss of a search that has run away from the data.
# A search holds some fifteen arrays of its rows' size, so it takes this many entries.
SEARCH_ENTRIES = 2**18


class Extent(NamedTuple):
    """The sizes that a search goes by."""

    chart: Chart
    length: float  # A typical basis row is this far from the middle, on the chart.
    radius: float  # None is further from the centre than this, as the kernel sees it.


class Descent(ABC):
    """The search that suits one kernel, for rows `like` the given ones."""

    first_move: float | None = None

    def __init__(self, subspace: Subspace, like: Array, dtype: np.dtype) -> None:
        self.subspace, self.dtype = subspace, dtype
        self.rounding = ROUNDING_UNITS * float(np.finfo(dtype).eps)
        self.centre = place(subspace.centre, like)
        self.chart, self.length, self.radius = subspace.cached(
            "extent", like, lambda _: _extent(subspace, like)
        )

    @abstractmethod
    def directions(self, X: Array, Z: Array) -> Array:
        """Minus the gradient of the distance to each point, times a positive number."""

    def towards_points(self, X: Array, Z: Array) -> Slope:
        """The objective of a pre-image: the squared distance to the point."""
        scores, errors, rounding = self._locate(X)
        losses = errors + squared_norms(scores - Z)
        rounding += self.rounding * abs(losses)
        # An indefinite kernel's loss can fall for ever.
        if not self.subspace.kernel.gives_distances:
            losses[self._is_lost(X - self.centre)] = LOST
        return Slope(losses, rounding, self.directions(X, Z))

    def towards_subspace(self, X: Array, free: Array) -> Slope:
        """The objective of imputing: the reconstruction error, over the free cells."""
        scores, errors, rounding = self._locate(X)
        # If the known cells are unlike any row's, the error may be least at infinity.
        errors[self._is_lost((X - self.centre) * free)] = LOST
        return Slope(errors, rounding, self.directions(X, scores) * free)

    def run(
        self,
        objective: Objective,
        memory: int,
        start: Array,
        goals: Array,
        max_iter: int,
        tol: float | None,
    ) -> Outcome:
        """Go downhill from each row, for one of the two objectives."""
        chart = self.chart

        def charted(U: Array, goals: Array) -> Slope:
            losses, rounding, directions = objective(chart.rows(U), goals)
            return Slope(losses, rounding, chart.directions(U, directions))

        U = chart.coordinates(start)
        least = self.length * (TOLERANCES[self.dtype] if tol is None else tol)
        outcomes = (
            minimise(
                charted, U[span], goals[span], self.first_move, least, max_iter, memory
            )
            for span in spans(len(U), SEARCH_ENTRIES // U.shape[1] + 1)
        )
        U, losses, converged = map(
            namespace(U).concatenate, zip(*outcomes, strict=True)
        )
        return Outcome(chart.rows(U), losses, converged)

    def _locate(self, X: Array) -> tuple[Array, Array, Array]:
        """The scores, the reconstruction errors, and the rounding in those."""
        scores, errors = self.subspace.locate(cast(X, self.dtype), check=False)
        terms = abs(errors) + squared_norms(scores) + abs(self.subspace.mean_norm)
        return scores, errors, self.rounding * terms

    def _is_lost(self, shifted: Array) -> Array:
        """Whether rows lie twice as far out as any of the basis."""
        return squared_norms(self.chart.seen(shifted)) > (2 * self.radius) ** 2


class FixedPoint(Descent):
    """For kernels of the squared distance, after Mika et al. (1999).

    The gradient vanishes where x = Σ wⱼ g'ⱼ yⱼ / Σ wⱼ g'ⱼ, and the direction is the
    step to there. Unlike the gradient, it does not fade far from the data.
    """

    def __init__(self, gradient: OfSquared, like: Array) -> None:
        subspace = gradient.subspace
        super().__init__(subspace, like, gradient.precision(like))
        self.moments = gradient.moments(like)
        if scale := float(column_scales(subspace).max()):
            self.length = min(
                self.length, 2**0.5 / scale
            )  # That is the kernel's width.

    def directions(self, X: Array, Z: Array) -> Array:
        return self._step(X, self.moments(X, Z))

    def towards_points(self, X: Array, Z: Array) -> Slope:
        if self.subspace.kernel.formula.link != Link.EXP:
            return super().towards_points(X, Z)
        # exp is its own slope, so the last moment is the part of the loss that varies.
        moments = self.moments(X, Z)
        total = moments[:, -1]
        losses = namespace(X).where(total > VANISHING, -total, np.inf)
        return Slope(losses, self.rounding * abs(total), self._step(X, moments))

    def _step(self, X: Array, moments: Array) -> Array:
        """Negative weights can make the denominator so, and the way must stay down."""
        total = moments[:, -1:]
        step = (moments[:, :-1] - total * (X - self.centre)) / abs(total)
        return self.chart.seen(self.chart.seen(step))


class GradientSteps(Descent):
    """For any kernel with a gradient."""

    def __init__(self, subspace: Subspace, like: Array) -> None:
        super().__init__(subspace, like, FLOAT64)
        self.gradient, self.first_move = gradient_of(subspace), 0.1 * self.length

    def directions(self, X: Array, Z: Array) -> Array:
        return -self.gradient.of_distance(X, Z)


def descent_for(subspace: Subspace, like: Array) -> Descent:
    if isinstance(gradient := gradient_of(subspace), OfSquared):
        return FixedPoint(gradient, like)
    return GradientSteps(subspace, like)


def is_wide(subspace: Subspace) -> bool:
    """Whether pre-images lie in the span of the basis, and that is far the smaller.

    A fixed point is a weighted mean of the basis rows.
    """
    size, width = subspace.dense_basis.shape
    return (
        width > 4 * size
        and subspace.kernel.formula.column_weights is None
        and isinstance(gradient_of(subspace), OfSquared)
    )


def in_span(subspace: Subspace, like: Array) -> tuple[Subspace, Array]:
    """The same model on orthonormal axes that span its shifted basis, and the axes."""
    shifted = subspace.dense_basis - subspace.centre
    with blas_threads(shifted.size * len(shifted)):
        axes, coordinates = np.linalg.qr(shifted.T)
    kernel = replace(subspace.kernel, centre=np.zeros(len(shifted)))
    narrow = replace(subspace, kernel=kernel, basis=cast(coordinates.T, FLOAT64))
    return narrow, place(cast(axes.T, FLOAT64), like)


def _extent(subspace: Subspace, like: Array) -> Extent:
    basis = as_float64(subspace.dense_basis)
    chart = chart_for(subspace, basis)
    radius = float(squared_norms(chart.seen(basis - subspace.centre)).max()) ** 0.5
    sample = chart.coordinates(spread_rows(basis)) * (column_scales(subspace) > 0)
    length = typical_distance(sample, median_row(sample)) ** 0.5 or radius
    return Extent(chart_for(subspace, like), length, radius)
