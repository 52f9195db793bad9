"""The weighted sum and scatter matrix of features, added up block by block."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg.blas import dsyr2

from .._data.arrays import FLOAT32, Array, Rows, as_float64, is_tensor, place
from .._kernels.formula import Formula, Metric
from .._native import BUILDS
from .._runtime.threads import threads_for
from .evaluator import Evaluator
from .tiles import TileEvaluator

if TYPE_CHECKING:
    from .._native import products

ROUNDING_STEP = BUILDS[FLOAT32].Rounded.step()
LEAST_ROOT = 0.3  # With lighter rows on average, rounding would cost them too much.


class Scatter:
    """Adds up F = f(X, basis) - shift, or (f(X, basis) @ mix) - shift, in float64.

    The sums lie on the device of `like`. Features within ±1 may be `rounded` to
    multiples of `ROUNDING_STEP`, which halves the time of float32 tiles.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        like: Rows,
        mix: Array | None = None,
        rounded: bool = False,
    ) -> None:
        self.evaluator, self.mixed, self.rounded = evaluator, mix is not None, rounded
        self.features = evaluator.features if mix is None else evaluator.projector(mix)
        size = evaluator.size if mix is None else mix.shape[1]
        self.total = place(np.zeros(size), like)  # This is Σ w F.
        # This is Σ w FᵀF. Only its lower triangle need be right.
        self.matrix = place(np.zeros((size, size)), like)
        # This holds the last block's features. Some allocators, as in Dask's workers,
        # would fetch fresh pages for every block.
        self._room: products.Transposed | None = None

    def add(self, X: Rows, shift: Array, weights: Array | None = None) -> None:
        """Take a block of finite float rows, whose weights are not all zero."""
        if isinstance(self.evaluator, TileEvaluator) and not self.mixed:
            self._add_tiles(self.evaluator, X, shift, weights)
            return
        features = as_float64(self.features(X))
        features -= shift
        roots = place(np.ones(X.shape[0]) if weights is None else np.sqrt(weights), X)
        if weights is not None:
            features *= roots[:, None]
        self.total += roots @ features
        if is_tensor(features):
            self.matrix += features.T @ features
        else:  # BLAS's threads would compete with ours.
            self.matrix += TileEvaluator(Formula(Metric.DOT), features.T).gram()

    def move_origin(self, step: Array, weight: float) -> None:
        """Make the sums so far, of rows of that total `weight`, those of F - step."""
        midpoint = self.total - weight / 2 * step
        self.total -= weight * step
        if is_tensor(step):
            self.matrix -= midpoint[:, None] * step + step[:, None] * midpoint
        else:
            dsyr2(-1, midpoint, step, a=self.matrix.T, overwrite_a=True)

    def _add_tiles(
        self, tiles: TileEvaluator, X: Rows, shift: Array, weights: Array | None
    ) -> None:
        count, native = X.shape[0], tiles.native
        # Relative to the largest, weights of any size stay in float32's range.
        unit = 1.0 if weights is None else float(weights.max())
        roots = np.ones(count) if weights is None else np.sqrt(weights / unit)
        rounded = self.rounded and tiles.dtype == FLOAT32 and ROUNDING_STEP > 0
        kind = (
            native.Rounded
            if rounded and roots.mean() > LEAST_ROOT
            else native.Transposed
        )
        if self._room is None or (self._room.depth, type(self._room)) != (count, kind):
            self._room = None  # The old room is freed before the new one is made.
            self._room = kind(tiles.size, count)
        threads = threads_for(count * tiles.size * (tiles.cost + tiles.size / 2))
        native.add_scatter(
            *tiles.pair(X, threads),
            shift.astype(tiles.dtype),
            roots.astype(tiles.dtype),
            unit,
            self._room,
            self.matrix,
            self.total,
            threads,
        )
