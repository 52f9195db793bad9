"""Kernels of the distance between two rows."""

from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from .._data.arrays import Array, Rows, namespace
from .formula import Formula, Link, Metric
from .framing import typical_distance
from .kernel import Kernel

# With gamma times the typical distance below this, most values of k are above a half.
NEAR_ONE = 0.35
# exp of this is far above the denormal numbers, which are slow.
LEAST_EXPONENT = -600


@dataclass(frozen=True, eq=False, kw_only=True)
class DistanceKernel(Kernel):
    """A kernel that falls from 1 as a distance grows. Anchored, it is k - 1."""

    is_stationary = uses_gamma = True

    # With a gamma for each column, that column's is gamma times its weight.
    column_weights: Array | None = None

    @property
    def shown_gamma(self) -> float | Array:
        weights = self.column_weights
        return self.gamma if weights is None else self.gamma * weights

    @property
    def suits_scores(self) -> bool:
        return super().suits_scores and self.column_weights is None

    def should_anchor(self, rows: Rows, centre: Array | None) -> bool:
        # Small values of k would be lost beside the 1 that anchoring subtracts.
        typical = typical_distance(rows, centre, self.gamma_metric, self.column_weights)
        return self.gamma * typical < NEAR_ONE

    def check(self) -> None:
        super().check()
        if self.column_weights is not None and (self.column_weights < 0).any():
            raise ValueError("a column's gamma is negative")

    def _formula(self, metric: Metric, link: Link, scale: float) -> Formula:
        return Formula(
            metric,
            link,
            scale,
            self.centre,
            offset=self.anchored,
            column_weights=self.column_weights,
        )

    def _gaussian(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        """Draw the RBF kernel's frequencies, of which others' are scale mixtures."""
        return rng.standard_normal(shape) * (2 * self.shown_gamma) ** 0.5


def _relative_exp(t: Array) -> Array:
    xp = namespace(t)
    return xp.exp((t - xp.amax(t, axis=1)[:, None]).clip(min=LEAST_EXPONENT))


class RBF(DistanceKernel):
    """exp(-γ‖x - y‖²)"""

    name = "rbf"
    has_frequencies = has_preimages = True

    @property
    def formula(self) -> Formula:
        return self._formula(Metric.SQUARED, Link.EXP, sqrt(2 * self.gamma))

    def slope(self) -> tuple[Formula, float]:
        return self.plain().formula, 1

    def relative_slopes(self, t: Array) -> Array:
        return _relative_exp(t)

    def frequencies(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        return self._gaussian(rng, shape)


class Laplacian(DistanceKernel):
    """exp(-γ‖x - y‖₁)"""

    name = "laplacian"
    has_frequencies = True
    gamma_metric = Metric.MANHATTAN

    @property
    def formula(self) -> Formula:
        return self._formula(Metric.MANHATTAN, Link.EXP, self.gamma)

    def relative_slopes(self, t: Array) -> Array:
        return _relative_exp(t)

    def frequencies(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        return rng.standard_cauchy(shape) * self.shown_gamma


@dataclass(frozen=True, eq=False, kw_only=True)
class Matern(DistanceKernel):
    """P(r) exp(-r), at r = 2√(νγ) ‖x - y‖.

    P is 1 for ν = 1/2, 1 + r for ν = 3/2, and 1 + r + r²/3 for ν = 5/2.
    """

    name = "matern"
    options = ("nu",)
    orders = (0.5, 1.5, 2.5)
    has_frequencies = has_preimages = True

    nu: float = 1.5

    @property
    def formula(self) -> Formula:
        scale = 2 * sqrt(self.nu * self.gamma)
        formula = self._formula(Metric.SQUARED, Link.MATERN, scale)
        # At ν = 1/2, k has a cusp, and the root would halve an expansion's digits.
        return replace(formula, degree=self.nu - 0.5, direct=self.nu == 0.5)

    def slope(self) -> tuple[Formula, float]:
        if self.nu == 0.5:  # Its slope, k / r, has no bound.
            return super().slope()
        lower = replace(self.plain().formula, degree=self.nu - 1.5)
        return lower, 1 / (2 * self.nu - 2)

    def relative_slopes(self, t: Array) -> Array:
        r = namespace(t).sqrt((-2 * t).clip(min=0))
        if self.nu == 0.5:  # At the cusp itself, no direction is preferred.
            return _relative_exp(-r) * (r > 0) / (r + (r == 0))
        return _relative_exp(-r) * (1 + r * (self.nu - 1.5))

    def frequencies(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        """The spectrum is Student's t, with 2ν degrees of freedom."""
        gaussian = self._gaussian(rng, shape)
        return gaussian / np.sqrt(rng.gamma(self.nu, 1 / self.nu, (shape[0], 1)))

    def check(self) -> None:
        super().check()
        if self.nu not in self.orders:
            raise ValueError(
                f"nu must be 0.5, 1.5 or 2.5; got {self.nu!r}. For another, pass "
                "scikit-learn's Matern as the kernel"
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class RationalQuadratic(DistanceKernel):
    """(1 + γ‖x - y‖² / alpha)^-alpha"""

    name = "rational_quadratic"
    options = ("alpha",)
    has_frequencies = has_preimages = True

    alpha: float = 1.0

    @property
    def formula(self) -> Formula:
        formula = self._formula(Metric.SQUARED, Link.RATIONAL, sqrt(2 * self.gamma))
        return replace(formula, constant=self.alpha, degree=self.alpha)

    def slope(self) -> tuple[Formula, float]:
        return replace(self.plain().formula, degree=self.alpha + 1), 1

    def relative_slopes(self, t: Array) -> Array:
        logarithms = namespace(t).log1p(t.clip(max=0) / -self.alpha)
        return _relative_exp(-(self.alpha + 1) * logarithms)

    def frequencies(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        """The kernel is a mean of RBF kernels, whose γ has a gamma distribution."""
        gaussian = self._gaussian(rng, shape)
        return gaussian * np.sqrt(rng.gamma(self.alpha, 1 / self.alpha, (shape[0], 1)))

    def check(self) -> None:
        super().check()
        if not 0 < self.alpha < np.inf:
            raise ValueError(f"alpha must be a positive number; got {self.alpha!r}")


class ChiSquared(DistanceKernel):
    """exp(-γ Σ (x - y)² / (x + y))"""

    name = "chi2"
    needs_non_negative = has_preimages = True
    gamma_metric = Metric.CHI_SQUARED
    default_gamma = 1.0  # This is scikit-learn's, and suits rows that add up to 1.

    @property
    def formula(self) -> Formula:
        formula = self._formula(Metric.CHI_SQUARED, Link.EXP, self.gamma)
        return replace(formula, centre=None, non_negative=True)

    def relative_slopes(self, t: Array) -> Array:
        return _relative_exp(t)


@dataclass(frozen=True, eq=False, kw_only=True)
class Sinusoids(Kernel):
    """sin 2π(x - centre)·y and its cosine by turns, where y is a frequency.

    These are the Fourier features that stand in for a stationary kernel.
    """

    name = "Fourier"
    is_stationary = True

    stands_for: Kernel

    @classmethod
    def of(cls, kernel: Kernel) -> Sinusoids:
        return cls(gamma=kernel.gamma, centre=kernel.centre, stands_for=kernel)

    @property
    def formula(self) -> Formula:
        return Formula(Metric.DOT, Link.SINE, centre=self.centre)

    @property
    def underlying(self) -> Kernel:
        return self.stands_for
