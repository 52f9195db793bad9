"""Principal components of columns whose scales differ by any factor.

An eigensolver's error is a share of the largest eigenvalue, so a column of timestamps
would leave nothing of the ordinary columns beside it. The components are therefore
found in levels. Those that a solve resolves are taken out of the rows themselves, where
rounding is a share of each column's own scale, and the next solve sees only the rest.
Most data needs one level.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from ..._data.arrays import FLOAT32, FLOAT64, Array, Rows, dense, is_sparse, sparse_rows
from ..._linalg.request import Request
from ..._linalg.spectrum import inverse_roots, solve
from ..._runtime.memory import Budget
from ..._runtime.threads import blas_threads
from .deviations import Deviations

EPSILON = float(np.finfo(FLOAT64).eps)
# An eigenvalue is resolved if it is this many times the solver's rounding error. With
# gaps of a few percent, its scores then meet the dtype's bound of 2e-3 or 1e-6.
RESOLVED = {FLOAT32: 1e3, FLOAT64: 1e9}
# A component is zero if it explains less than this share of what the best one does,
# with the columns standardised. For columns of one scale that is scikit-learn's rule.
ZERO = 1e-12
# A column is spent when this share of its variance is left. The rest has under six
# digits, and may be the rounding of a copy in other units, yet dwarf the other columns.
SPENT = 1e-20
# A sparse column is filled in once less than this share of its squared norm is left,
# since the implicit subtraction would cancel.
FILLED = 1e-2
# Below this share of the largest weight, a root would cost a score over two digits.
TINY_WEIGHT = 1e-4


class Components(NamedTuple):
    """Eigenvalues, with unit axes and the scores over the eigenvalues' roots."""

    values: Array
    axes: Array
    vectors: Array

    def first(self, count: int) -> Components:
        return Components(*(array[..., :count] for array in self))


class Level(NamedTuple):
    """What one solve gives."""

    components: Components
    resolved: int  # This many of the first components are accurate.
    rank: int  # There are no more components than this.
    trace: float
    solver: str

    def answers(self, request: Request) -> bool:
        """Whether every component that is wanted is resolved."""
        if isinstance(request.n_components, float):
            return 0 < self.resolved == len(self.components.values)
        return self.resolved >= min(request.n_components or self.rank, self.rank)


def solve_level(rows: Deviations, request: Request) -> Level:
    size, width = rows.shape
    rank = min(size, width + 1) - rows.removed.shape[1]
    operator = rows.operator(request.first_count(min(rows.shape)))
    values, vectors, solver = solve(operator, request, definite=True)
    kept = min(rank, int(np.count_nonzero(values)))
    values, vectors, scales = values[:kept], vectors[:, :kept], values[:kept] ** -0.5
    if rows.is_tall:
        axes, vectors = vectors, rows.scores(vectors * scales)
    else:
        vectors = rows.weighted(vectors, -0.5)
        axes = rows.axes(vectors * scales)
        # Dividing by a tiny weight's root has magnified the error in that row's scores.
        weights = rows.weights
        if weights is not None and weights.min() < TINY_WEIGHT * weights.max():
            vectors = rows.scores(axes * scales)
    floor = RESOLVED[operator.dtype] * operator.noise(values.max(initial=0))
    resolved = int(np.count_nonzero(values > floor))
    components = Components(values, axes, vectors)
    return Level(components, resolved, rank, operator.trace(), solver)


def graded_components(
    rows: Deviations, level: Level, request: Request, centre: Array
) -> Components:
    """Go on from a first `level` that left wanted components unresolved.

    The rows were shifted by `centre`, and have the rounding error of its size.
    """
    squares = _column_squares(rows)
    variances = np.maximum(squares - rows.loadings[0] ** 2, EPSILON * squares)
    rounding = EPSILON**2 * squares + rows.total * (EPSILON * centre) ** 2
    spent = np.maximum(SPENT * variances, rounding)
    scales = inverse_roots(variances)
    found, loadings = [], []
    # Skewed weights can leave even the first component unresolved, until the mean has
    # been taken out of the rows. On later levels the first is as good as it can be.
    count, is_last = level.resolved, False
    while True:
        found.append(part := level.components.first(count))
        removed = _extended(rows, rows.scores(part.axes / np.sqrt(part.values)))
        overlaps = rows.overlaps(removed).T
        loadings.append(overlaps[len(overlaps) - count :])
        if is_last:
            break
        rows = _without(rows, removed, overlaps, spent, request.budget)
        if (squares := _column_squares(rows)) @ scales**2 <= ZERO:
            break
        request = _after(request, part.values, level.trace)
        level = solve_level(rows, request)
        # In the whole rows, a spent column would magnify the solver's rounding.
        level.components.axes[squares == 0] = 0
        count = min(max(level.resolved, 1), len(level.components.values))
        is_last = not count or level._replace(resolved=count).answers(request)
    explained = ((np.vstack(loadings) * scales) ** 2).sum(axis=1)
    real = np.flatnonzero(explained > ZERO * explained.max(initial=0))
    return _joined(found, loadings).first(int(real.max(initial=-1)) + 1)


def _after(request: Request, values: Array, trace: float) -> Request:
    """Ask for what is still missing, once `values` have been taken from `trace`."""
    wanted = request.n_components
    if isinstance(wanted, float):
        rest = max(trace - values.sum(), EPSILON * trace)
        wanted = float(np.clip(1 - (1 - wanted) * trace / rest, EPSILON, wanted))
    elif wanted is not None:
        wanted -= len(values)
    return replace(request, n_components=wanted)


def _column_squares(rows: Deviations) -> Array:
    F = rows.rows
    weights = np.ones(F.shape[0]) if rows.weights is None else rows.weights
    if is_sparse(F):
        return weights @ F.power(2)
    return np.einsum("i,ij,ij->j", weights, F, F)


def _extended(rows: Deviations, vectors: Array) -> Array:
    """Add nearly orthonormal scores to those removed, and make them exactly so."""
    scores = np.hstack([rows.removed, vectors])
    with blas_threads(scores.size * scores.shape[1]):
        factor = cholesky(scores.T @ rows.weighted(scores))
        return scores @ solve_triangular(factor, np.eye(len(factor)))


def _without(
    rows: Deviations, removed: Array, loadings: Array, spent: Array, budget: Budget
) -> Deviations:
    """Take the scores `removed` out of the columns, and clear the spent columns."""
    F: Rows = rows.rows
    chosen: Array | slice = slice(None)
    if is_sparse(F):
        squares = _column_squares(rows)
        is_chosen = squares - (loadings**2).sum(axis=0) < FILLED * squares
        chosen = np.flatnonzero(is_chosen)
    # The first rows, these and the next are held together, with the scores so far.
    filled = len(removed) * len(spent[chosen])
    size = 12 * F.nnz + 36 * filled if is_sparse(F) else 8 * filled
    budget.require(
        rows.memory + 2 * size + 24 * removed.size,
        f"Separating components of very different sizes in {len(removed):,} rows",
        "standardize the columns",
    )
    with blas_threads(filled * removed.shape[1]):
        rest = removed @ -loadings[:, chosen]
    rest += dense(F[:, chosen])
    rest *= _column_squares(Deviations(rest, rows.weights)) > spent[chosen]
    if is_sparse(F):
        places = sparse_rows(rest)
        entries = places.data, np.arange(F.shape[1])[chosen][places.indices]
        rest = F * ~is_chosen + type(F)((*entries, places.indptr), shape=F.shape)
    left = Deviations(rest, rows.weights, removed)
    left.memory = rows.memory + size * (1 + (rows.weights is not None))
    return left


def _joined(levels: list[Components], loadings: list[Array]) -> Components:
    """Join the levels, with axes that apply to the rows as they first were.

    A later axis sees rows from which earlier components were gone. It needs tiny and
    exact entries on the large columns, to cancel those components in the whole rows.
    """
    axes = levels[-1].axes
    for level, overlaps in zip(levels[-2::-1], loadings[-2::-1], strict=True):
        # The second round removes what the first left by rounding.
        for _ in range(2):
            axes = axes - level.axes / np.sqrt(level.values) @ (overlaps @ axes)
        axes = np.hstack([level.axes, axes])
    values = np.concatenate([level.values for level in levels])
    vectors = np.hstack([level.vectors for level in levels])
    # Copies of one eigenvalue may lie on two levels, and differ by rounding.
    return Components(np.minimum.accumulate(values), axes, vectors)
