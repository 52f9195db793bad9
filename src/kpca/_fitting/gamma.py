"""Rules that choose gamma from the rows, and the warning for a poor choice."""

from dataclasses import replace

import numpy as np

from .._backends.tiles import TileEvaluator
from .._data.arrays import FLOAT64, Array, Rows, host, is_sparse, place, squared_norms
from .._data.blocks import cached_rows, row_blocks
from .._data.validation import floats
from .._kernels.formula import Formula, Metric
from .._kernels.framing import full_columns, median_row, some_columns, spread_rows
from .._kernels.kernel import Kernel
from .._runtime.report import warn
from .sample import Sample

MEDIAN_ROWS = 512
MOST_COPIES = 2**20  # Listing this many repeated rows takes a few milliseconds.


def resolve_gamma(
    kernel: Kernel,
    X: Rows,
    sample: Rows | None = None,
    weights: Array | None = None,
    variance: float | None = None,
    resolution: float = 0,
) -> Kernel:
    """Apply the kernel's rule, if it has one, to rows that may have `weights`.

    `sample` is a uniform one of X, if that is already drawn. X may itself be only
    a sample, if the `variance` of all the rows is known. Rows whose entries differ by
    less than `resolution` count as copies.
    """
    if (rule := kernel.gamma_rule) is None:
        return kernel
    spread, masses = 0.0, None
    if rule == "median":
        if sample is None or weights is not None:
            sample, masses = _median_sample(X, weights)
        spread = _median_distance(kernel, sample[:MEDIAN_ROWS], masses, resolution)
    spread = spread or variance or total_variance(X, weights) or 1
    if not 0 < 1 / spread < np.inf:
        raise ValueError(f'gamma="{rule}" is out of range on these rows. Scale them.')
    return replace(kernel, gamma=1 / spread)


def _median_sample(X: Rows, weights: Array | None) -> tuple[Rows, Array | None]:
    """Draw rows, and give their weights if they still have any.

    Whole weights give the very sample that the repeated rows would.
    """
    if weights is None:
        return Sample.of(X, MEDIAN_ROWS).rows, None
    total = float(weights.sum())
    if total <= max(MOST_COPIES, 4 * len(weights)) and not (weights % 1).any():
        places = np.repeat(np.arange(len(weights)), weights.astype(np.intp))
        chosen = Sample.of(places[:, None], MEDIAN_ROWS).rows[:, 0].astype(np.intp)
        return floats(host(X[chosen])), None
    if len(weights) <= MEDIAN_ROWS:
        return floats(host(X)), weights / total
    # Equal steps along the running weight pick each row as often as it deserves.
    steps = np.arange(MEDIAN_ROWS) + np.random.default_rng(0).random(MEDIAN_ROWS)
    chosen = weights.cumsum().searchsorted(steps * (total / MEDIAN_ROWS), "right")
    return floats(host(X[chosen.clip(max=len(weights) - 1)])), None


def _median_distance(
    kernel: Kernel, rows: Rows, masses: Array | None, resolution: float
) -> float:
    """The median of the non-zero distances, or 0 if there are none."""
    metric = kernel.gamma_metric
    formula = Formula(metric, direct=True, non_negative=kernel.needs_non_negative)
    distances = -TileEvaluator(formula, rows).gram()
    least = rows.shape[1] * resolution ** (2 if metric == Metric.SQUARED else 1)
    apart = np.tri(len(distances), dtype=bool) & (distances > least)
    if not apart.any():
        return 0.0
    if masses is None:
        median = np.median(distances[apart])
    else:
        shares = np.outer(masses, masses)[apart]
        median = np.quantile(
            distances[apart], 0.5, weights=shares, method="inverted_cdf"
        )
    return float(median) * (2 if metric == Metric.SQUARED else 1)  # That one is halved.


def total_variance(X: Rows, weights: Array | None) -> float:
    if is_sparse(X):
        X = some_columns(X, full_columns(X, 0))
        if X.shape[1] == 0:
            return 0.0
    around = Formula(Metric.DOT, centre=median_row(spread_rows(X)))
    shares = np.broadcast_to(1.0, X.shape[0]) if weights is None else weights
    mean, squares, total = np.zeros(X.shape[1], FLOAT64), 0.0, shares.sum()
    for span, block in row_blocks(X, cached_rows(X), "variance"):
        shifted, share = around.shifted(block), place(shares[span] / total, X)
        mean += host(share @ shifted)
        squares += float(share @ squared_norms(shifted))
    return max(0.0, squares - float(mean @ mean))


def warn_if_near_identity(kernel: Kernel, rows: float, means: Array) -> None:
    """`means` are the row means of the kernel matrix, of all `rows` or of a sample."""
    # A typical row's mean k with the others. A few duplicates would swamp an average.
    typical = np.sort(means)[len(means) // 2]
    similarity = (len(means) * typical - 1) / max(1, len(means) - 1)
    if kernel.is_stationary and rows >= 20 and similarity * max(rows, 200) < 0.2:
        warn(
            f"With gamma={kernel.gamma:.3g} the kernel matrix is close to the "
            "identity: each row is similar only to itself, so the components say "
            'little. Use gamma="median", or scale the columns.'
        )
