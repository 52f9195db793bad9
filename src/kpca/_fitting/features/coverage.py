"""Finding the rows that a uniform sample misses: heavy tails and small distant groups.

`Rarity` rates every row cheaply, so that a small sample can hold the rare ones.
`missed_rows` then picks those of them that deserve to be landmarks.
"""

from dataclasses import dataclass

import numpy as np

from ..._backends.choice import kernel_evaluator
from ..._data.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Rows,
    as_float64,
    host,
    place,
    squared_norms,
    stack_rows,
)
from ..._data.blocks import affordable_rows, join_spans
from ..._data.validation import floats
from ..._kernels.kernel import Kernel
from ..sample import Sample

# This share of k(x, x) always counts as unexplained, so that rounding decides nothing.
RIDGE = 1e-6
TINY = float(np.finfo(float).tiny)
# A row that has nothing in common with the pilots is favoured by one over this.
STRANGER = 0.01
RATED_ROWS = 4096  # The coordinates of this many rows stay in cache.
# A landmark is added if it would capture this many times the variance that a typical
# row would. On tables with light tails, no row exceeds about five times.
OUTSTANDING = 8
MOST_DIRECTIONS = 1000  # What a basis misses is taken to lie in no more than these.
# It must also capture this share of all the variance. Once one has, the sums have to be
# redone anyway, so further landmarks need far less.
FIRST_SHARE, FURTHER_SHARE = 1e-4, 1e-8
CHANCE = 4  # A shift counts beyond this many standard errors.


@dataclass(frozen=True)
class Rarity:
    """Call it on rows for their squared distances from the span of a few pilot rows.

    Sampled at these rates, a direction that the pilots miss is met in proportion to
    its variance. The distances of a stationary kernel saturate, so rows that are
    unlike every pilot are favoured further.
    """

    kernel: Kernel
    pilots: Rows
    axes: Array
    block_rows: int

    @classmethod
    def of(cls, kernel: Kernel, pilots: Rows, block_rows: int) -> Rarity:
        # Anchored, a stationary kernel is not definite.
        kernel = kernel.plain() if kernel.is_stationary else kernel
        pilots = as_float64(pilots)
        gram = kernel_evaluator(kernel, pilots).gram()
        kernel.require_finite(gram)
        lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
        values, vectors = np.linalg.eigh(gram / lengths / lengths[:, None])
        axes = vectors / lengths[:, None] / np.sqrt(values.clip(min=0) + RIDGE)
        return cls(kernel, pilots, axes, min(block_rows, RATED_ROWS))

    def __call__(self, X: Rows) -> Array:
        # Rates need few digits, and a stationary kernel cannot overflow.
        stationary = self.kernel.is_stationary
        dtype = FLOAT32 if stationary else FLOAT64
        evaluator = kernel_evaluator(self.kernel, place(self.pilots, X), dtype)
        project = evaluator.projector(self.axes)

        def rate(span: slice) -> Array:
            rows = floats(X[span])
            own = 1.0 if stationary else host(evaluator.diagonal(rows)).clip(min=TINY)
            explained = (host(squared_norms(project(rows))) / own).clip(max=1)
            return own * (1 + RIDGE - explained) / (explained + STRANGER)

        with np.errstate(all="ignore"):
            rates = join_spans(rate, X.shape[0], affordable_rows(X, self.block_rows))
        self.kernel.require_finite(rates)
        return rates


def mean_shift(kernel: Kernel, old: Sample, new: Sample, size: int) -> float:
    """Give the distance between two sets' means in feature space, over their spread.

    This is the unbiased maximum mean discrepancy (Gretton et al., 2012) of `size` rows
    of each, less what chance may give. So it is 0 for rows of one distribution.
    """
    count = min(size, len(old), len(new))
    if count < 2:
        return 0.0
    rows = as_float64(stack_rows([old.rows[:count], new.rows[:count]]))
    gram = kernel_evaluator(kernel, rows).gram()
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1)[:, None]
    spread, signs = gram.trace() / len(gram), np.repeat([1 / count, -1 / count], count)
    if not spread > 0:
        return 0.0
    np.fill_diagonal(gram, 0)
    chance = CHANCE * np.sqrt(2 * np.vdot(gram, gram)) / count**2
    return float(np.sqrt(max(0, signs @ gram @ signs - chance) / spread))


def missed_rows(
    residuals: Array, masses: Array, weights: Array, variance: float, most: int
) -> tuple[list[int], float]:
    """Pick at most `most` rows of a sample as further landmarks, by pivoted Cholesky.

    `residuals` holds the dot products of the rows' offsets from the landmarks' flat,
    and is overwritten. Also give the share of the `variance` that is then missed.
    """
    if not variance > 0:
        return [], 0.0
    residuals *= masses.sum() / variance
    masses, weights = masses / masses.sum(), weights / masses.sum()
    added: list[int] = []
    while len(added) < most:
        gains = _gains(residuals, masses, weights)
        order = np.argsort(gains)
        typical = gains[order[masses[order].cumsum().searchsorted(0.5)]]
        # With many landmarks a small sample shows few neighbours, so `typical` is low.
        typical = max(typical, masses @ residuals.diagonal() / MOST_DIRECTIONS)
        least = max(OUTSTANDING * typical, FURTHER_SHARE if added else FIRST_SHARE)
        if not gains[best := int(order[-1])] > least:
            break
        added.append(best)
        column = residuals[best] / residuals[best, best] ** 0.5
        residuals -= np.outer(column, column)
    return added, float(masses @ residuals.diagonal())


def _gains(residuals: Array, masses: Array, weights: Array) -> Array:
    """Estimate the variance along each row's offset, over all the data."""
    own = residuals.diagonal().clip(min=0)
    terms = residuals**2
    squares = terms @ masses - (residuals @ masses) ** 2
    # The rows that a sampled row stands for do not share its very offset, and one
    # neighbour may be chance. So only what these two weigh themselves is counted.
    terms *= masses - weights
    squares -= terms.diagonal()
    np.fill_diagonal(terms, 0)
    squares -= terms.max(axis=1)
    # An offset that is lost in rounding points nowhere.
    return squares / (own + RIDGE * float(masses @ own) + FURTHER_SHARE**2)
