"""Eigenpairs with no pass, for a kernel matrix of low numerical rank.

The remainder K - F Fᵀ of a Cholesky factor is positive semi-definite, so its trace
bounds its norm. That in turn bounds the residual of every eigenpair of F Fᵀ, and how
far every eigenvalue of K lies above its counterpart.

Summing the factor over all rows is the costly step. So cheap sweeps first look for rows
that the pivots miss, and the sum is made only once a sample says that it will succeed.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from ..._data.arrays import Array, Rows, host
from ..._linalg.lapack import Pairs
from ..._linalg.matmul import matmul
from ..._linalg.orthogonal import orthonormal, random_block
from ..._linalg.target import RELATIVE_ZERO, Target, fewest
from . import pool
from .factor import Factor, Pivots
from .matrix import KernelMatrix

# A pool that needs more than this share of its rows as pivots shows no low rank.
MOST_PIVOTS = 0.8
ROUNDS = 6  # New rows may join the pool this many times.


def needed(factor: Factor, target: Target, share: float | None) -> int:
    """The count of pairs. The factor's values are low, so a share's count is enough."""
    if share is None:
        return target.count
    return fewest(factor.values, share * (factor.values.sum() + factor.remainder), 0)


def proves(factor: Factor, target: Target, share: float | None) -> bool:
    return bool(factor.values.size) and factor.remainder <= _tolerated(
        factor.values, needed(factor, target, share), target.tol
    )


def _tolerated(values: Array, count: int, tol: float) -> float:
    """The largest remainder that proves the first `count` of these falling values.

    If `count` exceeds the numerical rank, it has to prove that the other values are
    zero. That also bounds every residual by the threshold below which a value is zero.
    """
    zero = RELATIVE_ZERO * values[0]
    real = values[:count][values[:count] > zero]
    return float(zero if len(real) < count else tol * real[-1])


def attempt(
    matrix: KernelMatrix,
    pivots: Pivots,
    pool_size: int,
    target: Target,
    share: float | None,
) -> Factor | None:
    """The best factor that was summed, if the rows gave reason to sum one."""
    most = MOST_PIVOTS * pool_size
    if pivots.rank_for(target.tol * pivots.squares[0]) > most:
        return None
    sample = min(pool_size, max(pool.LEAST_SAMPLE, 4 * min(target.count, pivots.rank)))
    values, _ = pool.sample_spectrum(matrix, sample)
    bound = _tolerated(values, target.count, target.tol)
    factor, rng = None, np.random.default_rng(0)
    # The smallest nonzero eigenvalues need every pivot, those of outlying rows too.
    needs_all = target.count > pivots.rank
    level = 0.0 if needs_all else bound / matrix.size
    for round_index in range(ROUNDS):
        if pivots.rank_for(level) > most:
            break
        chosen = pivots.above(level)
        # Once a sum has shown that the cheap sign missed some rows, use the true one.
        sign = chosen.trailing_squares if factor is None else chosen.remainders
        rows, remainder = _check(matrix, chosen, sign(matrix.X), pool_size // 4, rng)
        if remainder <= bound / 2 and (round_index or not needs_all):
            first, factor = factor is None, None
            factor = Factor(chosen, matrix, precise=True)
            if proves(factor, target, share) or not first or not factor.values.size:
                break
            count = needed(factor, target, share)
            bound = min(bound, _tolerated(factor.values, count, target.tol))
        level = min(level / 2, bound / matrix.size)
        pivots = pivots.with_rows(rows)
    return factor


def _check(
    matrix: KernelMatrix,
    pivots: Pivots,
    signs: Array,
    count: int,
    rng: np.random.Generator,
) -> tuple[Rows, float]:
    """Estimate the remainder from the rows with the worst signs, and from a sample."""
    size, shares = matrix.size, matrix.operator.shares
    worst = np.argpartition(signs * shares, -count)[-count:]
    sample = np.setdiff1d(rng.integers(size, size=count), worst)
    chosen = np.r_[worst, sample]
    rows = host(matrix.X[chosen])
    parts = size * shares[chosen] * pivots.remainders(rows)
    rest = parts[count:].sum() * size / max(1, len(sample))
    return rows, float(parts[:count].sum() + rest)


def proven_pairs(factor: Factor, count: int) -> Pairs:
    """The factor's leading pairs, then zeros with orthonormal vectors."""
    values = factor.values[:count]
    values = values[values > RELATIVE_ZERO * values[0]]
    vectors = host(factor.combination(np.eye(len(factor.values), len(values))))
    # Rounding leaves a little of each vector in the later ones. Take it out in order.
    upper = cholesky(matmul(vectors.T, vectors), check_finite=False)
    vectors = matmul(vectors, solve_triangular(upper, np.eye(len(values))))
    if missing := count - len(values):
        rng = np.random.default_rng(0)
        block = random_block(rng, len(vectors), missing, vectors)
        vectors = np.hstack([vectors, orthonormal(block, vectors, rng)[0]])
    return np.pad(values, (0, missing)), vectors
