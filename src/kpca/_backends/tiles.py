"""The CPU back end: formulas on the native tiles."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from .._data.arrays import FLOAT64, Array, Rows, cast, dense, is_sparse
from .._data.blocks import join_spans, spans
from .._data.validation import BLOCK_ENTRIES
from .._kernels.formula import Metric
from .._linalg.matmul import padded
from .._linalg.operator import Operator
from .._native import TILE
from .._runtime.threads import allowed_threads, running_threads, threads_for
from .evaluator import Evaluator, Projector
from .packing import STRETCH
from .triangle import PackedEvaluator, Triangle

if TYPE_CHECKING:
    from .._native import products

# The dot products among this many rows stay in the cache while their columns go by.
WIDE_ROWS = 3 * TILE
PACKED_ENTRIES = 2**17  # A block of rows this large is still in the cache once packed.


class TileEvaluator(PackedEvaluator):
    """Forms 192 × 192 tiles of f(X, basis), and uses each while it is in cache."""

    def _fill(self, X: Rows | None, out: Array, threads: int) -> Array:
        """Write f(X, basis) into `out`. With no X, use the basis and its symmetry."""
        left, right = (self.packed, self.packed) if X is None else self.pair(X, threads)
        self.native.gram(left, right, out, threads)
        return out

    def _empty(self, rows: int) -> Array:
        return np.empty((rows, self.size), self.dtype)

    def features(self, X: Rows) -> Array:
        threads = threads_for(X.shape[0] * self.size * self.cost)
        return self._fill(X, self._empty(X.shape[0]), threads)

    def cross_gram(self, X: Rows) -> Array:
        out = self._empty(X.shape[0])
        step = self.block_rows(0)
        if not (is_sparse(X) and (self.sparse or self.gathers(X))):
            step = min(
                step, max(PACKED_ENTRIES // X.shape[1], TILE * allowed_threads())
            )
        threads = threads_for(out.size * self.cost)
        for span in spans(len(out), step, "kernel rows"):
            self._fill(X if len(out) <= step else X[span], out[span], threads)
        return out

    def gram(self) -> Array:
        if self._is_wide and (matrix := self._wide_gram()) is not None:
            return matrix
        work = self.size**2 * self.cost / 2
        if work > 3 * STRETCH * allowed_threads(work):
            return self.cross_gram(self.basis)
        return self._fill(None, self._empty(self.size), threads_for(work))

    @property
    def _is_wide(self) -> bool:
        few = self.size <= min(WIDE_ROWS, self.basis.shape[1] / 4)
        formula = self.formula
        expands = formula.metric in (Metric.DOT, Metric.SQUARED) and not formula.direct
        plain = type(self.basis) is np.ndarray and formula.tilt is None
        short = self.size**2 * self.cost < 6 * STRETCH  # Ctrl-C need not wait long.
        return (
            few and expands and plain and short and self.basis.size > BLOCK_ENTRIES / 4
        )

    def _wide_gram(self) -> Array | None:
        """Give None if some rows are too far out for their distances to be expanded."""
        formula, size, across = self.formula, self.size, -(-self.size // TILE)
        formula.require_domain(self.basis)
        parts = allowed_threads(size**2 * self.cost / 2)
        tiles = np.zeros((parts, across, across, TILE, TILE), self.dtype)
        rows = formula.normalised(self.basis)
        self.native.wide_dots(self.numbers, rows, tiles, running_threads(parts))
        grid = tiles.sum(axis=0, dtype=FLOAT64).swapaxes(1, 2)
        lower = grid.reshape(across * TILE, -1)[:size, :size]
        t = np.where(np.tri(size, dtype=bool), lower, lower.T)
        terms = -0.5 * t.diagonal()
        if formula.metric == Metric.SQUARED:
            if not (-terms < formula.far(self.dtype)).all():
                return None
            t = (t + (terms[:, None] + terms)).clip(max=0)
        with np.errstate(all="ignore"):
            return cast(formula.apply(t, terms[:, None], terms), self.dtype)

    def block_rows(self, width: int) -> int:
        group = TILE * allowed_threads()
        rows = STRETCH * allowed_threads() / (self.size * (self.cost + width))
        rows = min(max(rows, 8), 4 * BLOCK_ENTRIES / (width + 8), 2**14)
        rows = min(rows, self._count_cached_rows(width))
        return max(1, int(rows // group * group or rows))

    @property
    def scatter_rows(self) -> int:
        rows = super().scatter_rows
        # Each block also updates the whole scatter matrix, which more rows must repay.
        return min(rows, max(self._count_cached_rows(self.size), 4 * self.size))

    def _count_cached_rows(self, width: int) -> int:
        """Return the rows whose packed copy and `width` results stay in the cache.

        Such blocks also reuse their memory, so they cause no page faults.
        """
        depth = self.basis.size // self.size + 1
        tile_count = 2 * PACKED_ENTRIES // (depth + width) // TILE
        return TILE * max(tile_count, 2) * allowed_threads()

    def _project(self, X: Rows, vectors: Array, *factors: products.Rows) -> Array:
        rows, width = X.shape[0], vectors.shape[1]
        # One row takes as long as four, since it uses little of the micro-kernel.
        allowed = allowed_threads((rows + 3) * self.size * (self.cost + width))
        threads = running_threads(allowed)
        # Threads share the rows in strips of a quarter tile, or else share the basis.
        parts = allowed if 4 * rows < TILE * allowed < self.size else 1
        out = np.zeros((parts, rows, width))
        left, right = self.pair(X, threads)
        self.native.project(left, right, vectors, out, threads, *factors)
        return out[0] if parts == 1 else out.sum(axis=0)

    def projector(self, weights: Array) -> Projector:
        vectors, width = padded(weights, self.dtype), weights.shape[1]

        def project(X: Rows) -> Array:
            if self.sparse or type(X) is np.ndarray or self.gathers(X):
                return self._project(X, vectors)[:, :width]
            # Sparse rows meet a dense basis in blocks that are small once dense.
            return join_spans(
                lambda span: self._project(dense(X[span]), vectors)[:, :width],
                X.shape[0],
                BLOCK_ENTRIES // X.shape[1] + 1,
            )

        return project

    def weighted_projector(
        self, weights: Array, factors: Evaluator
    ) -> Callable[[Array, Array], Array]:
        assert isinstance(factors, TileEvaluator)
        vectors, width = padded(weights, self.dtype), weights.shape[1]

        def project(X: Rows, Z: Array) -> Array:
            return self._project(X, vectors, *factors.pair(Z, 1))[:, :width]

        return project

    def operator(self) -> Operator:
        return Triangle(self)
