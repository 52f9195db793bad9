"""The coordinates of a search, in which the kernel treats all directions about alike.

Where a kernel takes no negative entries, they also keep every row valid with no
constraint.
"""

from dataclasses import dataclass

import numpy as np

from ..._data.arrays import Array, namespace, place
from ..._kernels.formula import Metric
from ..expansion import Subspace
from ..gradients.interface import column_scales

# A cell at 0 would stay there, so it starts at this share of its column's mean.
NUDGE = 0.01


@dataclass(frozen=True, eq=False)
class Chart:
    """The columns as the kernel scales them, relative to the largest scale."""

    stretch: Array | None  # It is 0 for the columns that the kernel does not see.

    def coordinates(self, X: Array) -> Array:
        U = self._unfolded(X)
        return U if self.stretch is None else U * (self.stretch + (self.stretch == 0))

    def rows(self, U: Array) -> Array:
        return self._folded(self._unstretched(U))

    def directions(self, U: Array, directions: Array) -> Array:
        """Apply the chain rule to directions that are gradients in the rows' cells."""
        return self._unstretched(directions)

    def seen(self, A: Array) -> Array:
        return A if self.stretch is None else A * self.stretch

    def loosened(self, X: Array) -> Array:
        """The rows as a search can start from them."""
        return X

    def _unstretched(self, U: Array) -> Array:
        return U if self.stretch is None else U / (self.stretch + (self.stretch == 0))

    def _folded(self, U: Array) -> Array:
        return U

    def _unfolded(self, X: Array) -> Array:
        return X


@dataclass(frozen=True, eq=False)
class Roots(Chart):
    """x = u², in which the chi² distance is close to a squared one."""

    means: Array

    def directions(self, U: Array, directions: Array) -> Array:
        return self._unstretched(directions * self._slopes(self._unstretched(U)))

    def loosened(self, X: Array) -> Array:
        return namespace(X).maximum(X, NUDGE * self.means)

    def _folded(self, U: Array) -> Array:
        return U**2

    def _unfolded(self, X: Array) -> Array:
        return X**0.5

    def _slopes(self, U: Array) -> Array:
        return 2 * U


class Hyperbola(Roots):
    """x = √(u² + c²) - c, where c is the column's mean. It bends only near 0."""

    def _folded(self, U: Array) -> Array:
        sums = (U**2 + self.means**2) ** 0.5 + self.means
        return U**2 / (sums + (sums == 0))

    def _unfolded(self, X: Array) -> Array:
        return (X * (X + 2 * self.means)) ** 0.5

    def _slopes(self, U: Array) -> Array:
        lengths = (U**2 + self.means**2) ** 0.5
        return U / (lengths + (lengths == 0))


def chart_for(subspace: Subspace, like: Array) -> Chart:
    scales = column_scales(subspace)
    stretch = place(scales / scales.max(), like) if np.ptp(scales) else None
    if not subspace.kernel.needs_non_negative:
        return Chart(stretch)
    kind = Roots if subspace.kernel.formula.metric == Metric.CHI_SQUARED else Hyperbola
    return kind(stretch, place(subspace.dense_basis.mean(axis=0, dtype=float), like))
