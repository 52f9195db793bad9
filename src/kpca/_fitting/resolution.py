"""Checks for fits whose components float64 could not tell from rounding."""

import numpy as np

from .._data.arrays import Array, Rows, dense, is_sparse
from .._kernels.formula import Metric
from .._kernels.framing import median_row, spread_rows, typical_distance
from .._kernels.kernel import Kernel
from .._model.model import Model
from .._runtime.report import warn

# Eigenvalues are zero below 1e-12 of the largest, and go with the squares of scales.
LEAST_SCALE = 1e-5
# Products about 0 err by eps times the squared offset. Up to this ratio of it to the
# squared spread, that leaves the stated six digits.
MOST_OFFSET = 1e9


def require_resolved(model: Model, rows: Rows) -> None:
    """`rows` are the training rows, or a sample of them."""
    kernel, values = model.subspace.kernel, model.eigenvalues
    if kernel.takes_objects or not values.any():
        return
    if kernel.is_precomputed:
        _warn_of_zeros(values, rows)
        return
    if kernel.is_built_in:
        if kernel.is_stationary or kernel.formula.metric != Metric.DOT:
            return
        _refuse_offset(kernel, rows)
    if values[-1] == 0:
        rows = kernel.normalised(rows)
        ranges = _ranges(rows)
        cause = _wild_row(rows, ranges)
        # PCA, which gives a model with no basis, keeps each column's own scale.
        if not cause and model.subspace.basis is not None:
            cause = _dwarf(ranges)
        found = np.count_nonzero(values)
        if cause and found < _most_components(model, rows, ranges):
            warn(
                f"Numerical rank {found} is less than n_components={len(values)}, so "
                f"the other components are 0. {cause} Standardize X, remove outliers, "
                f"or set n_components <= {found}."
            )


def _warn_of_zeros(values: Array, matrix: Rows) -> None:
    """What rounding took from a given matrix is gone, and looks like a low rank."""
    found = np.count_nonzero(values)
    if found < len(values) and found < _distinct_rows(matrix, len(values)) - 1:
        warn(
            f"The positive part of the centred matrix has numerical rank {found}, so "
            f"the other {len(values) - found} component(s) are 0. Lower n_components "
            "or, if it comes "
            "from rows in which a column such as a timestamp dwarfs the others, scale "
            "those columns first."
        )


def _refuse_offset(kernel: Kernel, rows: Rows) -> None:
    """Some formulas have no form about the centre, and so multiply rows as they are."""
    if kernel.formula.centre is not None or kernel.centre is None:
        return
    with np.errstate(over="ignore"):
        offset = float(kernel.centre @ kernel.centre)
    if offset > MOST_OFFSET * typical_distance(spread_rows(rows), kernel.centre) > 0:
        raise ValueError(
            f"The rows lie too far from 0, beside their spread, for this {kernel.name} "
            "kernel: rounding would spoil the components. Centre the columns, or use a "
            "polynomial of a whole degree."
        )


def _ranges(rows: Rows) -> Array:
    """Give each column's range, and 0 for one that is constant but for rounding."""
    highest, lowest = (np.ravel(dense(end(axis=0))) for end in (rows.max, rows.min))
    ranges, sizes = highest - lowest, np.maximum(abs(highest), abs(lowest))
    return ranges * (ranges > 100 * np.finfo(rows.dtype).eps * sizes)


def _dwarf(ranges: Array) -> str:
    """Describe a column that dwarfs another, if there is one."""
    least = np.where(ranges > 0, ranges, np.inf).argmin()
    if not 0 < ranges[least] < LEAST_SCALE * ranges.max():
        return ""
    return (
        f"Column {ranges.argmax()} spans {ranges.max():.3g}, and dwarfs column {least}."
    )


def _wild_row(rows: Rows, ranges: Array) -> str:
    """Describe a row that dwarfs the others in several columns, if there is one."""
    ranges, sample = np.sort(ranges), spread_rows(rows)
    typical = typical_distance(sample, median_row(sample)) ** 0.5
    if len(ranges) < 2 or not 0 < typical < LEAST_SCALE * ranges[-2]:
        return ""
    return f"Some rows lie {ranges[-1]:.3g} apart, where most lie {typical:.3g} apart."


def _most_components(model: Model, rows: Rows, ranges: Array) -> int:
    """Zeros are right beyond the rank, which the distinct rows and columns bound."""
    count = model.n_components
    columns = np.count_nonzero(ranges) if model.kernel.is_linear else count
    return min(count, _distinct_rows(rows, count) - 1, int(columns))


def _distinct_rows(rows: Rows, wanted: int) -> int:
    """Count them in a sample that is large enough to show the `wanted` number."""
    sample = spread_rows(rows, 4 * wanted + 63)
    return int(sample.shape[0]) if is_sparse(sample) else len(np.unique(sample, axis=0))
