"""What a solver has to find, and when it may stop."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._data.arrays import Array

# scikit-learn's rule: eigenvalues below this share of the largest count as zero.
RELATIVE_ZERO = 1e-12
# Eigenvalues within this many allowed residuals of each other count as equal.
TIE = 10


@dataclass(frozen=True)
class Target:
    """The largest `count` pairs or, given an `amount`, as many as add up to it.

    Then `count` is only a first guess. The amount is a function because it may depend
    on the trace, which a centred matrix learns from its first product.
    """

    count: int
    tol: float
    amount: Callable[[], float] | None = None

    def needed(self, values: Array, noise: float) -> int:
        """How many pairs will do, given falling lower bounds on the eigenvalues."""
        if self.amount is None:
            return self.count
        return fewest(values, self.amount(), noise)

    def allowed(self, values: Array, noise: float) -> Array:
        """The residuals at which pairs have converged. `noise` is the products'."""
        return np.maximum(self.tol * np.abs(values), noise or 1e-300)

    def slack(self, values: Array, noise: float) -> Array:
        """How far another eigenvalue must lie from each of these to differ from it."""
        return TIE * (self.tol * np.abs(values) + noise)


def zero_level(largest: float, noise: float) -> float:
    """Eigenvalues up to this are lost in rounding."""
    return max(RELATIVE_ZERO * largest, 2 * noise)


def fewest(values: Array, amount: float, noise: float) -> int:
    """Count falling values until they reach `amount`, or until one is zero.

    If neither happens, the count is one more than there are.
    """
    done = (values.cumsum() >= amount) | (values <= zero_level(values[0], noise))
    return 1 + (int(done.argmax()) if done.any() else len(values))
