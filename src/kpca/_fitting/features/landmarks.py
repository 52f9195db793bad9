"""Landmarks for the bulk of the rows, by k-means on a sample."""

from functools import partial

import numpy as np
from scipy.sparse import csr_array

from ..._backends.choice import kernel_evaluator
from ..._data.arrays import (
    Array,
    Rows,
    as_float64,
    dense,
    is_sparse,
    sparse_rows,
    squared_norms,
)
from ..._data.blocks import cached_rows, join_spans
from ..._kernels.formula import unit_rows
from ..._kernels.framing import median_row, spread_rows
from ..._kernels.kernel import Kernel
from ..._linalg.matmul import matmul
from .clusters import Clusters

ROWS_PER_LANDMARK = 20  # With fewer, k-means loses much of its lead over uniform draws.
LLOYD_STEPS = 3
# Rows whose kernel value is below this are as good as unrelated, however far apart.
UNRELATED = 0.6
# Wider rows are clustered by this many principal coordinates.
GUIDE_COLUMNS = 48
GUIDE_ROWS = 8 * GUIDE_COLUMNS  # The principal axes come from this many rows.


def uniform_landmarks(rows: Rows, masses: Array, count: int, seed: int) -> Rows:
    """Draw distinct rows, with chances that follow their masses."""
    rng = np.random.default_rng(seed)
    if np.ptp(masses) == 0:
        return rows[rng.permutation(len(masses))[:count]]
    return rows[np.argsort(rng.standard_exponential(len(masses)) / masses)[:count]]


def kmeans_landmarks(
    kernel: Kernel, rows: Rows, masses: Array, count: int, seed: int
) -> Rows:
    """Draw k-means++ seeds and move them by a few Lloyd steps.

    The landmarks that matter least come last. Sparse rows would fill in when averaged,
    and a callable may be defined only on real rows, so both keep the seeds.
    """
    if count >= len(masses):
        return rows
    if rows.dtype == object:
        return uniform_landmarks(rows, masses, count, seed)
    rng = np.random.default_rng(seed)
    guide = _guide(kernel, rows, rng)
    clusters = Clusters(guide)
    seeds = _seeds(clusters, masses, count, rng, _reach(kernel, rows))
    if is_sparse(rows) or not kernel.is_built_in:
        return rows[seeds]
    for _ in range(LLOYD_STEPS - 1):
        centres = clusters.means(guide, masses, seeds)
        clusters.clear()
        clusters.add(centres)
    means = clusters.means(rows, masses, seeds)
    return means.clip(min=0) if kernel.needs_non_negative else means


def _seen(kernel: Kernel, rows: Rows) -> Rows:
    """Give float64 rows whose Euclidean distances are like those of the kernel."""
    rows = as_float64(rows)
    if not kernel.is_built_in:
        return rows
    return kernel.formula.weighted(kernel.normalised(rows))


def _guide(kernel: Kernel, rows: Rows, rng: np.random.Generator) -> Array:
    """Give few dense columns whose distances stand for those that the kernel sees."""

    seen = partial(_seen, kernel)
    if is_sparse(rows):
        # Empty columns are left out, so that their number costs nothing.
        filled = sparse_rows(seen(rows))
        used, columns = np.unique(filled.indices, return_inverse=True)
        shape = rows.shape[0], max(1, len(used))
        filled = csr_array((filled.data, columns, filled.indptr), shape=shape)
        if len(used) <= GUIDE_COLUMNS:
            return dense(filled)
        # Adding columns up with random signs keeps distances, on average.
        places = np.arange(len(used)), rng.integers(GUIDE_COLUMNS, size=len(used))
        return dense(filled @ csr_array((rng.choice([-1.0, 1], len(used)), places)))
    if rows.shape[1] <= 2 * GUIDE_COLUMNS:
        return seen(rows)
    some = seen(spread_rows(rows, min(GUIDE_ROWS, len(rows) // 8 + 1)))
    centre = median_row(some[:63])
    # Rows of unit length keep a wild one from taking every axis.
    some = unit_rows(some - centre)
    axes = rng.standard_normal((rows.shape[1], GUIDE_COLUMNS))
    for _ in range(2):
        axes = np.linalg.qr(matmul(some.T, matmul(some, axes)))[0]
    return join_spans(
        lambda span: matmul(seen(rows[span]) - centre, axes),
        rows.shape[0],
        cached_rows(rows),
    )


def _reach(kernel: Kernel, rows: Rows) -> float:
    """Give the squared distance from which a stationary kernel finds rows unrelated."""
    if not kernel.is_stationary or is_sparse(rows):
        return np.inf
    first, last = as_float64(rows[[0, -1]])
    shares = 0.7 ** np.arange(48)[:, None]
    between = first * (1 - shares) + last * shares
    values = kernel_evaluator(kernel.plain(), first[None]).features(between)[:, 0]
    distances = squared_norms(_seen(kernel, between - first))
    return float(distances[values < UNRELATED].min(initial=np.inf))


def _seeds(
    clusters: Clusters,
    masses: Array,
    count: int,
    rng: np.random.Generator,
    reach: float,
) -> Array:
    """Draw rows with chances that follow their squared distance from those drawn.

    Each round adds an eighth, so that one pass over the rows serves many seeds.
    There are fewer than `count` only if the sample has fewer distinct rows. A pickled
    stream may draw its seeds after loading, so these draws must not change.
    """
    rows = clusters.rows
    seeds = new = rng.choice(len(rows), size=1, p=masses / masses.sum())
    while True:
        clusters.add(rows[new])
        clusters.metrics[new] = 0
        distances = clusters.distances()
        wanted = min(
            len(seeds) // 8 + 1, count - len(seeds), int((distances > 0).sum())
        )
        if wanted == 0:
            return seeds
        # The first seeds find the distant groups. Lone rows would then waste the rest.
        if len(seeds) > count // 4:
            distances = distances.clip(max=reach)
        # The winners of a race of exponentials are a weighted draw of distinct rows.
        speeds = distances * masses / rng.standard_exponential(len(rows))
        new = np.sort(np.argpartition(speeds, -wanted)[-wanted:])
        seeds = np.concatenate([seeds, new])
