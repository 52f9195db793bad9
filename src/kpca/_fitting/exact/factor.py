"""A pivoted Cholesky factor F of the kernel matrix, and the spectrum of F Fᵀ.

Centring ignores a shift in feature space, so the origin is moved to one pivot, the
anchor a. The kernel k(x, y) - k(x, a) - k(a, y) + k(a, a) is positive semi-definite
even if k is anchored, and then so is the remainder K - F Fᵀ. F itself is never held.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri

from ..._backends.choice import formula_evaluator, kernel_evaluator
from ..._backends.scatter import Scatter
from ..._data.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Rows,
    host,
    is_tensor,
    place,
    squared_norms,
    stack_rows,
)
from ..._data.blocks import affordable_rows, join_spans, spans
from ..._kernels.formula import Formula, Metric
from ..._kernels.kernel import Kernel
from ..._linalg.lapack import largest_pairs
from ..._linalg.matmul import matmul
from ..._linalg.orthogonal import combined, finite, overlaps
from ..._runtime.threads import blas_threads
from .matrix import KernelMatrix

EPS = float(np.finfo(FLOAT64).eps)
# A pivot below this share of the largest entry is rounding error.
LEAST_PIVOT = 16 * EPS
# Summing features before they are whitened divides their rounding error by the last
# pivot. These shares of the largest entry keep the result under 1e-3 and 1e-6.
LEAST_FLOAT32_PIVOT, LEAST_FLOAT64_PIVOT = 1e-4, 1e-10
# Sums of squares of kernel values within this factor of 1 stay in float32's range.
SQUARES_REACH = 1e10
# A block of features has at most this many entries: in all, and for each row of X.
BLOCK_ENTRIES, BLOCK_ENTRIES_PER_ROW = 2**22, 96


@dataclass(frozen=True)
class Pivots:
    """Rows in main memory, the anchor first. F(x) is (k(x, rows) - anchor) @ W."""

    kernel: Kernel
    rows: Rows
    anchor: Array  # This is k(a, rows).
    typical: Array  # This is the mean of k(x, rows) over the pool.
    whitener: Array  # This is W. Its columns add up to zero.
    squares: Array  # These are the falling pivots: the largest remainders in turn.
    scale: float  # This is the size of the largest entry in the pool's matrix.

    @classmethod
    def among(cls, kernel: Kernel, pool: Rows) -> Pivots:
        """Take the row with the largest remainder in turn, down to rounding error."""
        gram = kernel_evaluator(kernel, pool).gram()
        scale, typical = finite(max(gram.max(), -gram.min())), gram.mean(axis=0)
        central = int(np.argmin(gram.diagonal() - 2 * typical))
        anchor = gram[central].copy()
        gram -= anchor
        gram -= (anchor - anchor[central])[:, None]
        with blas_threads(len(gram) ** 3):
            lower, order, rank, _ = dpstrf(
                gram.T, lower=1, tol=LEAST_PIVOT * scale, overwrite_a=1
            )
        lower, chosen = lower[:rank, :rank], np.r_[central, order[:rank] - 1]
        squares, whitener = lower.diagonal() ** 2, np.zeros((rank + 1, rank))
        if rank:
            with blas_threads(rank**3):
                whitener[1:] = np.triu(dtrtri(lower, lower=1, overwrite_c=1)[0].T)
            whitener[0] = -whitener.sum(axis=0)
        return cls(
            kernel, pool[chosen], anchor[chosen], typical[chosen],
            whitener, squares, scale,
        )  # fmt: skip

    @property
    def typical_size(self) -> float:
        return float(np.abs(self.typical).mean())

    @property
    def rank(self) -> int:
        return len(self.squares)

    def with_rows(self, rows: Rows) -> Pivots:
        """Choose again, among these pivots and more rows."""
        return self.among(self.kernel, stack_rows([self.rows, rows]))

    def rank_for(self, level: float) -> int:
        """How many pivots bring every remainder in the pool down to `level`."""
        return max(1, int((self.squares > level).sum()))

    def above(self, level: float) -> Pivots:
        rank = self.rank_for(level)
        return replace(
            self,
            rows=self.rows[: rank + 1],
            anchor=self.anchor[: rank + 1],
            typical=self.typical[: rank + 1],
            whitener=self.whitener[: rank + 1, :rank].copy(),
            squares=self.squares[:rank],
        )

    @property
    def mix(self) -> Array:
        """W, and a last column that picks k(x, a)."""
        return np.column_stack([self.whitener, np.eye(self.rank + 1, 1)])

    def remainders(self, X: Rows) -> Array:
        """The diagonal of K - F Fᵀ on these rows."""
        evaluator = kernel_evaluator(self.kernel, place(self.rows, X))
        project, origin = evaluator.projector(self.mix), self.anchor @ self.whitener

        def block(span: slice) -> Array:
            mixed = project(X[span])
            own = evaluator.diagonal(X[span]) - 2 * mixed[:, -1] + self.anchor[0]
            return host(own - squared_norms(mixed[:, :-1] - place(origin, X)))

        return join_spans(block, X.shape[0], _block_rows(X, self.rank))

    def trailing_squares(self, X: Rows) -> Array:
        """The squared length of F's last columns, large where remainders are."""
        evaluator = kernel_evaluator(self.kernel, place(self.rows, X))
        last = self.whitener[:, -8:]
        project, origin = evaluator.projector(last), place(self.anchor @ last, X)
        return join_spans(
            lambda span: host(squared_norms(project(X[span]) - origin)),
            X.shape[0],
            affordable_rows(X, evaluator.block_rows(8)),
        )


def memory(size: int, landmarks: int) -> float:
    """Bytes that it takes to build a factor."""
    block = min(BLOCK_ENTRIES, BLOCK_ENTRIES_PER_ROW * size)
    return 8 * (5 * landmarks**2 + 3 * block + 8 * size)


def _block_rows(X: Rows, rank: int) -> int:
    entries = min(BLOCK_ENTRIES, BLOCK_ENTRIES_PER_ROW * X.shape[0])
    return affordable_rows(X, max(1, entries // (rank + 1) // 48) * 48)


class Factor:
    """The centred F Fᵀ, as U diag(values) Uᵀ: `operator`, approximated from below.

    If it is `precise`, so is the trace of the remainder. Otherwise it is as rough as a
    preconditioner may be.
    """

    def __init__(self, pivots: Pivots, matrix: KernelMatrix, precise: bool) -> None:
        X, operator = matrix.X, matrix.operator
        self.pivots, self.matrix, self.X, self.operator = pivots, matrix, X, operator
        size, last = operator.size, pivots.squares[-1] / pivots.scale
        in_range = 1 / SQUARES_REACH < pivots.scale < SQUARES_REACH
        precise = precise or last < LEAST_FLOAT64_PIVOT or not in_range
        # On a card, features are float64 whatever the tiles are.
        single = not precise and last >= LEAST_FLOAT32_PIVOT and not is_tensor(X)
        dtype = FLOAT32 if single else FLOAT64
        self.evaluator = kernel_evaluator(pivots.kernel, place(pivots.rows, X), dtype)
        self.step = _block_rows(X, pivots.rank)
        self.kept: Array | None = None
        mean, scatter = self._moments(precise)
        self.mean = mean[:-1] - pivots.anchor @ pivots.whitener  # F's rows have it.
        self.mean_anchor = float(mean[-1])  # This is the mean of k(x, a).
        own = operator.inner_trace() + size * (pivots.anchor[0] - 2 * self.mean_anchor)
        held = scatter.trace() + size * self.mean @ self.mean
        # This is the trace of the remainder, with a margin for its own rounding error.
        self.remainder = finite(abs(own - held) + 4 * EPS * held)
        unit = np.abs(scatter.diagonal()).max() or 1.0
        values, axes = largest_pairs((scatter / unit).astype(dtype), len(scatter))
        rank = int((values > 8 * np.finfo(dtype).eps * values[0]).sum())
        self.values = unit * values[:rank]
        self.axes = matmul(pivots.whitener, axes[:, :rank] / np.sqrt(self.values))

    def _moments(self, whiten_first: bool) -> tuple[Array, Array]:
        """The weighted mean of k(X, pivots) @ mix, and the scatter matrix of F."""
        X, mix, weights = self.X, self.pivots.mix, self.operator.weights
        summed, shift, size = self.evaluator, self.pivots.typical, X.shape[0]
        if whiten_first:
            summed = formula_evaluator(Formula(Metric.DOT), place(mix.T, X))
            shift = shift @ mix
        sums = Scatter(summed, X)
        for span in spans(size, self.step, "landmarks"):
            block = self.evaluator.features(X[span]) if whiten_first else X[span]
            sums.add(block, place(shift, X), None if weights is None else weights[span])
        gap, scatter = host(sums.total) / size, host(sums.matrix)
        del sums
        np.copyto(scatter, scatter.T, where=~np.tri(len(gap), dtype=bool))
        mean = shift + gap
        if not whiten_first:
            mean, gap = mean @ mix, gap @ mix
            scatter = matmul(mix.T, matmul(scatter, mix))
        return mean, scatter[:-1, :-1] - np.outer(size * gap[:-1], gap[:-1])

    @property
    def memory(self) -> float:
        """Bytes that it holds, with those that a sweep takes."""
        block = self.feature_bytes * self.step / self.matrix.size
        return 2 * self.axes.nbytes + 1.5 * block + 64 * self.matrix.size

    @property
    def feature_bytes(self) -> int:
        evaluator = self.evaluator
        return evaluator.dtype.itemsize * self.matrix.size * evaluator.size

    def keep_features(self) -> None:
        """Hold k(X, pivots) for the sweeps to come. Results have the same bits."""
        self.kept = self.evaluator.cross_gram(self.X)

    def _features(self, span: slice) -> Array:
        if self.kept is None:
            return self.evaluator.features(self.X[span])
        return self.kept[span]

    def _expanded(self, weights: Array) -> Array:
        """k(X, pivots) @ weights."""
        return join_spans(
            lambda span: combined(self._features(span), weights),
            self.matrix.size,
            self.step,
        )

    def coordinates(self, vectors: Array) -> Array:
        """Uᵀ vectors, in main memory."""
        coefficients = self.operator.coefficients(vectors)
        sums = np.zeros((self.evaluator.size, vectors.shape[1]))
        for span in spans(self.matrix.size, self.step):
            sums += overlaps(self._features(span), coefficients[span])
        return matmul(self.axes.T, sums)

    def combination(self, coordinates: Array) -> Array:
        """U coordinates, on the rows' device."""
        return self.operator.centred(self._expanded(matmul(self.axes, coordinates)))

    def row_means(self) -> Array:
        """The weighted means of K's rows, as far as F Fᵀ holds them."""
        anchor, weights = self.pivots.anchor, self.pivots.whitener @ self.mean
        constant = self.mean_anchor - anchor[0] - anchor @ weights
        weights[0] += 1
        return host(self._expanded(weights[:, None]))[:, 0] + float(constant)
