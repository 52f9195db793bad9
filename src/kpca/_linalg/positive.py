"""The sum of the positive eigenvalues: an indefinite matrix's total variance."""

import numpy as np
from scipy.linalg import eigh

from .._data.arrays import FLOAT64
from .._runtime.memory import Budget
from .._runtime.report import progress
from .._runtime.threads import blas_threads
from .krylov import KrylovSpace
from .operator import Operator
from .orthogonal import finite, random_block

EXACT_UP_TO = 2000  # Larger matrices get an estimate.
PROBES = 16
# These numbers of passes kept the estimate within 1% on the matrices in the tests.
DEFLATING_PASSES, PROBING_PASSES = 10, 20


def positive_sum(
    operator: Operator, budget: Budget, is_for_count: bool = False
) -> float:
    size = operator.size
    exact, vectors = size <= EXACT_UP_TO, PROBES * (DEFLATING_PASSES + PROBING_PASSES)
    needed: float = (
        20 * size**2 if exact else 8 * (vectors + 6 * PROBES) * (size + 3 * vectors)
    )
    needed += operator.working_memory(PROBES)
    job = f"The total variance of an indefinite kernel on {size:,} rows"
    budget.require(
        needed, job, "set n_components to an integer" if is_for_count else None
    )
    if not exact:
        operator.reserve(budget.spare(operator.optional_memory(), needed))
        return _estimate(operator, vectors)
    matrix = operator.dense().astype(FLOAT64, copy=False)
    finite(matrix.sum())
    with blas_threads(size**3):
        values = eigh(matrix.T, eigvals_only=True, overwrite_a=True, check_finite=False)
    return float(values[values > operator.noise(np.abs(values).max())].sum())


def _estimate(operator: Operator, capacity: int) -> float:
    """Stochastic Lanczos quadrature, on what is left outside a Krylov space.

    That space holds the large eigenvalues of either sign, which would otherwise cause
    most of the estimate's variance.
    """
    size, like, rng = operator.size, operator.like, np.random.default_rng(0)
    start = operator.start(random_block(rng, size, PROBES, like))
    space = KrylovSpace(operator, start, capacity, rng)
    for _ in progress(range(DEFLATING_PASSES), "total variance"):
        space.extend()
    large, _ = space.ritz(deflated := space.used)
    if large[-1] > -10 * space.noise():
        return operator.trace()
    space.begin(random_block(rng, size, PROBES, like))
    for _ in progress(range(PROBING_PASSES), "total variance"):
        space.extend()
    nodes, rotation = np.linalg.eigh(space.projected[deflated:, deflated:], "U")
    counts = (size - deflated) * (rotation[:PROBES] ** 2).mean(axis=0)
    values = np.r_[large, space.unit * nodes * counts]
    positive, negative = values.clip(min=0).sum(), -values.clip(max=0).sum()
    # The trace is exact, so only the smaller side need be estimated.
    return float(operator.trace() + negative if negative < positive else positive)
