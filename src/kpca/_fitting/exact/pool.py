"""Samples of the rows, from which an exact fit takes its pivots and first estimates."""

from math import ceil

import numpy as np
from scipy.sparse import csc_array

from ..._backends.choice import CACHED_ENTRIES, kernel_evaluator
from ..._data.arrays import FLOAT32, Array, Rows, host, is_sparse
from ..._data.blocks import join_spans
from ..._linalg.operator import Centred, Matrix
from ..._linalg.orthogonal import finite
from ..._linalg.target import fewest
from .matrix import KernelMatrix

# One k-means step on this many rows for each landmark gives most of what more would.
ROWS_PER_LANDMARK = 8
LEAST_SAMPLE = 192  # This many rows give the leading eigenvalues to a factor of two.


def draw(size: int, count: int, chances: Array | None) -> Array:
    """The positions of distinct rows. Any first part of them is such a draw too."""
    rng, count = np.random.default_rng(0), min(count, size)
    if chances is None:
        return rng.choice(size, count, replace=False)
    # The winners of a race of exponentials are a weighted draw.
    times = rng.standard_exponential(size) / chances
    winners = np.argpartition(times, count - 1)[:count]
    return winners[np.argsort(times[winners])]


def landmarks(matrix: KernelMatrix, count: int, moved: bool) -> Rows:
    """Rows that represent all. If they may be `moved`, a k-means step moves them."""
    kernel, X, chances = matrix.kernel, matrix.X, matrix.weights
    if not kernel.is_stationary:
        # Rows of a large k(x, x) can make up a component by themselves.
        lengths = np.abs(matrix.operator.inner.diagonal())
        chances = (lengths + (finite(lengths.mean()) or 1)) * matrix.operator.shares
    if not moved or not kernel.is_stationary or is_sparse(X):
        return host(X[draw(matrix.size, count, chances)])
    sample = host(X[draw(matrix.size, ROWS_PER_LANDMARK * count, chances)])
    closeness = kernel_evaluator(kernel, sample[:count], FLOAT32).features
    owners = join_spans(
        lambda span: closeness(sample[span]).argmax(axis=1),
        len(sample),
        CACHED_ENTRIES // count,
    )
    owners[:count] = np.arange(count)  # So no cell is empty.
    shares = 1 / np.bincount(owners)[owners]
    cells = csc_array((shares, owners, np.arange(len(sample) + 1)))
    means: Array = cells @ sample
    return means.astype(sample.dtype)


def sample_spectrum(matrix: KernelMatrix, count: int) -> tuple[Array, float]:
    """From `count` rows, estimate the falling eigenvalues and the size of an entry."""
    rows = host(matrix.X[draw(matrix.size, count, matrix.weights)])
    gram = kernel_evaluator(matrix.kernel, rows).gram()
    typical = finite(float(np.abs(gram).mean()))
    values = np.linalg.eigvalsh(Centred(Matrix(gram)).dense())
    return values[::-1] * (matrix.size / count), typical


def likely_count(matrix: KernelMatrix, share: float) -> int:
    """Guess how many components hold that share, from a sample that is large enough."""
    size = LEAST_SAMPLE
    while True:
        values, _ = sample_spectrum(matrix, size)
        count = fewest(values, share * values.sum(), 0)
        if 4 * count < size or 2 * size > min(matrix.size / 4, 4 * LEAST_SAMPLE):
            # The smaller a sample, the more it understates the count.
            return ceil(count * (1 + count / size))
        size *= 2
