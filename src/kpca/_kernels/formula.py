"""The one shape that every built-in kernel has: k(x, y) = link(metric(u, v)).

Here u = scale * (x - centre), and v likewise. A distance may weigh its columns. Back
ends compute formulas, and know nothing of named kernels.
"""

from dataclasses import dataclass
from enum import IntEnum
from math import factorial, frexp, inf
from typing import assert_never

import numpy as np

from .._data.arrays import (
    FLOAT64,
    Array,
    Rows,
    as_float64,
    is_sparse,
    namespace,
    place,
    squared_norms,
)

VANISHED = 1000  # exp of minus this is 0.
TINY = 1e-300  # Dividing 0 by this gives 0, where 0 / 0 would give NaN.


class Metric(IntEnum):
    DOT = 0  # u · v
    SQUARED = 1  # -‖u - v‖² / 2
    MANHATTAN = 2  # -‖u - v‖₁
    CHI_SQUARED = 3  # -Σ (u - v)² / (u + v), with 0 / 0 as 0, and no centre


class Link(IntEnum):
    """Functions of the metric t, the constant s, the degree p and row terms a, b."""

    IDENTITY = 0  # t
    EXP = 1  # exp(t) - offset
    POWER = 2  # (s + t)^p, less s^p if there is an offset
    POWER_STEP = 3  # (s + a + b + t)^p - (s + a)^p - (s + b)^p + s^p, a = u · tilt
    TANH = 4  # tanh(offset + s + t) - tanh(offset)
    TANH_SLOPE = 5  # 1 - tanh²(s + t)
    # The basis of SINE holds each frequency twice, unshifted, and b is its `phases`.
    SINE = 6  # sin 2π(t + b)
    RATIONAL = 7  # (1 - t / s)^-p - offset
    MATERN = 8  # P(r) exp(-r) - offset, r = √(-2t), P = 1 + r + r²/3 cut to degree p
    TANIMOTO = 9  # 1 - offset - 2t / (t + a + b), a = -‖u‖² / 2, with 0 / 0 as 0


@dataclass(frozen=True, eq=False)
class Formula:
    metric: Metric
    link: Link = Link.IDENTITY
    scale: float = 1.0
    centre: Array | None = None
    constant: float = 0.0
    degree: float = 1.0
    offset: float = 0.0
    unit: bool = False  # Rows are first scaled to length 1.
    direct: bool = False  # Every distance must be a sum of direct differences.
    column_weights: Array | None = None  # These multiply a distance's terms.
    non_negative: bool = False  # Negative entries are refused.
    # Negative entries up to this fraction of their row's mean are rounding errors.
    negative_tolerance: float = 0.0
    complete: bool = False  # Sparse rows are refused, as an absent entry is not 0.

    @property
    def tilt(self) -> Array | None:
        if self.link == Link.POWER_STEP and self.centre is not None:
            return self.scale * self.centre
        return None

    def far(self, dtype: np.dtype) -> float:
        """The ‖u‖² / 2 from which a distance is not expanded into dot products.

        Below it, the expansion's relative error in k is under 1e-5 in float32 and
        1e-11 in float64.
        """
        if self.direct:
            return 0
        if self.link == Link.TANIMOTO:  # It divides the error by the rows' own size.
            return inf
        return 1e4 if dtype == FLOAT64 else 32

    def exact_scale(self, dtype: np.dtype) -> tuple[float, float]:
        """Direct differences use rows times a power of two, which is exact. This gives
        that power, and the factor from the sum of differences to the metric."""
        rest, exponent = frexp(self.scale)
        # Scale up only rows so small that they need it: a sentinel such as the largest
        # float would overflow, and its difference from itself be NaN.
        if 0 < exponent <= (400 if dtype == FLOAT64 else 32):
            rest, exponent = self.scale, 0
        match self.metric:
            case Metric.SQUARED:
                return 2.0**exponent, -0.5 * rest**2
            case Metric.MANHATTAN | Metric.CHI_SQUARED | Metric.DOT:
                return 2.0**exponent, -rest
        assert_never(self.metric)

    def normalised(self, X: Rows) -> Rows:
        """The rows as the centre sees them."""
        return unit_rows(as_float64(X)) if self.unit else X

    def shifted(self, X: Rows) -> Rows:
        """x - centre for each row, in float64. Sparse rows stay sparse."""
        X = self.normalised(X)
        if self.centre is None or not self.centre.any():
            return as_float64(X)
        if is_sparse(X):
            return X - type(X)(np.ones((X.shape[0], 1))) @ type(X)(self.centre[None])
        return X - place(self.centre, X)

    def weighted(self, X: Rows) -> Rows:
        """Scale float64 columns so that a plain distance is the weighted one."""
        if (weights := self.column_weights) is None:
            return X
        if is_sparse(X):
            weights = weights[X.indices]
        factors = np.sqrt(weights) if self.metric == Metric.SQUARED else weights
        if is_sparse(X):
            return type(X)((X.data * factors, X.indices, X.indptr), shape=X.shape)
        return X * place(factors, X)

    def require_domain(self, X: Rows) -> None:
        """Every back end calls this on the rows that it is given."""
        if self.complete and is_sparse(X):
            raise ValueError(
                "X is sparse, and its absent entries would count as distances of 0. "
                "Pass every distance, in a dense array."
            )
        values = X.data if is_sparse(X) else X
        if self.non_negative and 0 not in values.shape and values.min() < 0:
            if self.negative_tolerance:
                limits = -self.negative_tolerance * X.mean(axis=1)
                if (namespace(X).amin(X, axis=1) >= limits).all():
                    return
            first = int(values.argmin())
            column = X.indices[first] if is_sparse(X) else first % X.shape[1]
            raise ValueError(
                f"Negative values in data: X holds {float(values.min()):g} in column "
                f"{column}, but this kernel takes only bits, counts, distances and "
                "other amounts that are not negative. Do not centre them."
            )

    def terms(self, shifted: Rows) -> Array | float:
        """The row terms of POWER_STEP."""
        return (
            0.0
            if self.tilt is None
            else shifted @ place(self.scale * self.tilt, shifted)
        )

    def apply(self, t: Array, a: Array | float = 0, b: Array | float = 0) -> Array:
        """The link, on arrays."""
        xp, s = namespace(t), self.constant
        match self.link:
            case Link.IDENTITY:
                return t
            case Link.EXP:
                return xp.expm1(t) if self.offset else xp.exp(t)
            case Link.POWER if self.offset:
                start = np.float64(s) ** self.degree
                near = start * xp.expm1(self.degree * xp.log1p((t / s).clip(min=-0.5)))
                return xp.where(abs(t) < s / 2, near, (s + t) ** self.degree - start)
            case Link.POWER:
                return (s + t) ** self.degree
            case Link.POWER_STEP:
                step, a_step, b_step, power = t, a, b, s
                for _ in range(int(self.degree) - 1):
                    step = step * (s + a + b + t) + power * t
                    step += a_step * (b + t) + b_step * (a + t)
                    a_step = a_step * (s + a) + power * a
                    b_step = b_step * (s + b) + power * b
                    power *= s
                return step
            case Link.TANH:
                sign = -1 if self.offset < 0 else 1
                decay = float(np.exp(-2 * abs(self.offset)))
                q = decay * xp.expm1((-2 * sign * (s + t)).clip(max=80))
                return -2 * sign * q / ((1 + decay) * (1 + decay + q))
            case Link.TANH_SLOPE:
                return 1 - xp.tanh(s + t) ** 2
            case Link.SINE:
                return xp.sin(2 * np.pi * (t + b))
            case Link.RATIONAL:
                exponent = -self.degree * xp.log1p(t.clip(max=0) / -s)
                return xp.expm1(exponent) if self.offset else xp.exp(exponent)
            case Link.MATERN:
                return self._matern(xp.sqrt((-2 * t).clip(0, VANISHED**2)))
            case Link.TANIMOTO:
                t = t.clip(max=0)
                return 2 * t / (-t - (a + b)).clip(min=TINY) + (1 - self.offset)
        assert_never(self.link)

    def _matern(self, r: Array) -> Array:
        xp = namespace(r)
        if self.degree == 0:
            return xp.expm1(-r) if self.offset else xp.exp(-r)
        decay, square = xp.exp(-r), (self.degree - 1) / 3
        value = (1 + r * (1 + r * square)) * decay
        if not self.offset:
            return value
        # Subtracting 1 cancels at a small r, where exp(r) - P(r) is a short series.
        small = r.clip(max=0.5)
        series = small / factorial(15)
        for n in range(14, 2, -1):
            series = (series + 1 / factorial(n)) * small
        return xp.where(r < 0.5, (square - 0.5 - series) * r * r * decay, value - 1)

    def diagonal(self, X: Rows) -> Array:
        """k(x, x) for each row."""
        if self.link == Link.SINE:  # as the kernel that the features stand for has it
            return place(np.ones(X.shape[0]), X)
        if self.metric != Metric.DOT:
            return self.apply(place(np.zeros(X.shape[0]), X))
        shifted = self.shifted(X)
        terms = self.terms(shifted)
        with np.errstate(over="ignore", invalid="ignore"):
            return self.apply(self.scale**2 * squared_norms(shifted), terms, terms)


def unit_rows(X: Rows) -> Rows:
    """float64 rows scaled to length 1. Rows of zeros stay."""
    xp = namespace(X)
    with np.errstate(over="ignore"):
        squares = squared_norms(X)
    if not ((squares > 1e-200) & (squares < 1e200)).all():
        X = _divide_rows(X, abs(X).sum(axis=1))  # so that the squares stay in range
        squares = squared_norms(X)
    return _divide_rows(X, xp.sqrt(squares))


def _divide_rows(X: Rows, sizes: Array) -> Rows:
    sizes = sizes + (sizes == 0)
    if is_sparse(X):
        data = X.data / np.repeat(sizes, np.diff(X.indptr))
        return type(X)((data, X.indices, X.indptr), shape=X.shape)
    return X / sizes[:, None]


def phases(count: int) -> Array:
    """The basis terms of SINE, which make pairs of a sine and a cosine."""
    return np.arange(count) % 2 / 4
