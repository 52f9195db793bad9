"""First guesses at missing cells, and final ones for the linear kernels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._backends.choice import CACHED_ENTRIES, formula_evaluator
from ..._data.arrays import Array, as_float64, host, namespace, place
from ..._data.blocks import join_spans
from ..._data.validation import BLOCK_ENTRIES
from ..._kernels.formula import Formula, Link, Metric
from ..expansion import Subspace
from ..gradients.interface import linear_axes
from .descent import Descent

NEIGHBOURS = 5  # A search starts from the mean of this many, as in KNNImputer.
# For the neighbours, a cell counts as no further out than this many radii, so
# that its square stays in range.
FURTHEST = 1e6
# A variance below this share of the others is rounding. It leaves six digits.
LEAST_VARIANCE = 1e-10


class Spectrum(NamedTuple):
    """The variances of the kept components, and that of all the others together."""

    kept: Array
    rest: float


def neighbours_mean(
    descent: Descent,
    X: Array,
    missing: Array,
    like: Array,
    copies: Array,
    excluded: Array | None = None,
) -> Array:
    """The mean of the basis rows that are nearest to each row in its known cells.

    Each basis row counts as its number of `copies`, which is at least 1. A mask
    of rows by basis rows marks the pairs that are `excluded`.
    """
    subspace, xp = descent.subspace, namespace(X)

    def scaled(rows: Array) -> Array:
        rows = descent.chart.seen(rows - descent.centre) / (descent.radius or 1)
        return rows.clip(-FURTHEST, FURTHEST)

    basis = subspace.cached("basis", X, lambda _: place(subspace.dense_basis, X))

    def make(dtype: np.dtype) -> Callable[[Array], Array]:
        rows = scaled(as_float64(basis))
        terms = xp.column_stack([2 * rows, -(rows**2)])
        return formula_evaluator(Formula(Metric.DOT), terms, dtype).features

    # Over the known cells, -‖x - y‖² is (x, 1) · (2y, -y²), less a term in x alone.
    closeness_of = subspace.cached("neighbours", like, make)
    known = as_float64(~missing)
    terms = xp.column_stack([xp.where(missing, 0, scaled(X)), known])
    copies, count = place(copies, X), min(NEIGHBOURS, float(copies.sum()))

    def block(span: slice) -> Array:
        closeness = closeness_of(terms[span])
        if excluded is not None:
            closeness[excluded[span]] = -np.inf
        each, total = place(np.arange(len(closeness)), X), xp.zeros_like(X[span])
        left = xp.full_like(total[:, 0], count)
        for _ in range(NEIGHBOURS):
            nearest = closeness.argmax(axis=1)
            closeness[each, nearest] = -np.inf
            taken = xp.minimum(copies[nearest], left)
            total += taken[:, None] * basis[nearest]
            left -= taken
        return total / count

    means = join_spans(block, len(X), max(24, CACHED_ENTRIES // len(basis)))
    if (blank := known.sum(axis=1) == 0).any():
        means[blank] = place(compute_column_means(subspace, host(copies)), X)
    return means


def compute_column_means(subspace: Subspace, copies: Array) -> Array:
    return copies @ as_float64(subspace.dense_basis) / copies.sum()


def is_affine(subspace: Subspace) -> bool:
    """Whether the scores are those of PCA, of the rows or of their directions."""
    formula = subspace.kernel.formula
    first_power = formula.link in (Link.POWER, Link.POWER_STEP) and formula.degree == 1
    return subspace.kernel.is_linear or first_power


class Gaussian:
    """Probabilistic PCA (Tipping and Bishop, 1999), which fills in conditional means.

    Rows are mean + u @ factors + noise, where the noise has the mean variance of the
    directions that were left out. Without noise this is the pre-image with the known
    cells held fixed. With noise, that pre-image would follow it far out along whatever
    component the known cells hardly see.
    """

    def __init__(self, subspace: Subspace, spectrum: Spectrum) -> None:
        formula, kept = subspace.kernel.formula, spectrum.kept
        axes = linear_axes(subspace, kept)
        width = axes.shape[1]
        self.mean = axes[-1] + (0 if formula.centre is None else formula.centre)
        least = LEAST_VARIANCE * kept[kept > 0].min(initial=1 + kept.sum())
        self.noise = max(spectrum.rest / max(1, width - len(kept)), least)
        sizes = (kept - self.noise).clip(min=0) ** 0.5
        self.factors = formula.scale * sizes[:, None] * axes[:-1]
        if formula.unit:  # The row's length is one more unknown, along the mean.
            self.factors, self.mean = (
                np.vstack([self.factors, self.mean]),
                0 * self.mean,
            )
        # A row's system has an unknown for each factor, or else for each missing cell.
        many = width <= 4 * len(self.factors)
        self.precision = self._precision() if many else None

    def fill(self, X: Array, missing: Array) -> Array:
        gaps = host(missing)
        known = np.where(gaps, 0, host(X) - self.mean)
        if self.precision is None:
            solve, entries = self._by_factors, self.factors.size
        else:
            solve, entries = self._by_gaps, int(gaps.sum(axis=1).max()) ** 2
        if (gaps == gaps[0]).all():  # Then one system serves all rows.
            return place(self.mean + solve(known, gaps[:1]), X)
        filled = join_spans(
            lambda span: solve(known[span], gaps[span]),
            len(known),
            BLOCK_ENTRIES // (entries + X.shape[1]) + 1,
        )
        return place(self.mean + filled, X)

    def _precision(self) -> Array:
        """The inverse covariance, found in units in which every column varies by 1."""
        covariance = self.factors.T @ self.factors + self.noise * np.eye(len(self.mean))
        spreads = covariance.diagonal() ** 0.5
        values, vectors = np.linalg.eigh(covariance / spreads / spreads[:, None])
        root = vectors / spreads[:, None] / values.clip(min=LEAST_VARIANCE) ** 0.5
        return root @ root.T

    def _by_factors(self, known: Array, gaps: Array) -> Array:
        """Ridge regression of the known cells on the factors gives u."""
        factors = self.factors
        systems = (factors * ~gaps[:, None]) @ factors.T
        systems += self.noise * np.eye(len(factors))
        return _solve(systems, known @ factors.T) @ factors

    def _by_gaps(self, known: Array, gaps: Array) -> Array:
        """The missing cells minimise x · precision · x."""
        assert self.precision is not None
        count = gaps.sum(axis=1).max()
        # Rows with fewer gaps are padded with known cells, whose equations are 0 = 0.
        cells = np.argsort(~gaps, axis=1, kind="stable")[:, :count]
        real = np.take_along_axis(gaps, cells, axis=1)
        systems = np.where(
            real[:, :, None] & real[:, None],
            self.precision[cells[:, :, None], cells[:, None]],
            np.eye(count),
        )
        pull = np.take_along_axis(known @ self.precision, cells, axis=1) * real
        filled = np.zeros_like(known)
        np.put_along_axis(filled, cells, -_solve(systems, pull), axis=1)
        return filled


def _solve(systems: Array, sides: Array) -> Array:
    """Solve each row's own system, or one system for all rows."""
    if len(systems) == 1:
        return np.linalg.solve(systems[0], sides.T).T
    return np.linalg.solve(systems, sides[..., None])[..., 0]
