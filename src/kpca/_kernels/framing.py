"""Cheap, robust summaries of rows, from which a kernel chooses its frame."""

from typing import assert_never

import numpy as np

from .._data.arrays import Array, Rows, as_float64, dense, host, is_sparse
from .formula import TINY, Formula, Metric

# Steps of this share of a circle never fall in with a period in the rows' order.
GOLDEN_SHARE = (5**0.5 - 1) / 2
DWARFS = 10  # An offset this many times the spread costs two digits of a square.


def spread_rows(X: Rows, count: int = 63) -> Rows:
    """Take at most `count` rows from all over X, in float64 and in main memory."""
    if X.shape[0] > count:
        places = np.arange(count) * GOLDEN_SHARE % 1
        X = X[np.sort((places * X.shape[0]).astype(np.intp))]
    return as_float64(host(X))


def some_columns(rows: Rows, columns: Array) -> Rows:
    """Take rising columns. On sparse rows SciPy would spend time on the whole width."""
    if not is_sparse(rows):
        return rows[:, columns]
    kept = np.isin(rows.indices, columns, kind="sort")
    starts = np.append(0, kept.cumsum())[rows.indptr]
    entries = rows.data[kept], columns.searchsorted(rows.indices[kept]), starts
    return type(rows)(entries, shape=(rows.shape[0], len(columns)))


def full_columns(rows: Rows, share: float) -> Array:
    """List the columns in which more than this share of sparse rows has an entry."""
    assert is_sparse(rows)
    if rows.shape[1] <= 8 * rows.nnz:  # Counting is then cheaper than sorting.
        return np.flatnonzero(np.bincount(rows.indices) > share * rows.shape[0])
    columns, counts = np.unique(rows.indices, return_counts=True)
    return columns[counts > share * rows.shape[0]]


def median_row(rows: Rows) -> Array | None:
    """The median of each column: unlike the mean, one wild row cannot move it.

    Shifting fills a sparse column in, so there it is 0 unless it dwarfs the spread.
    Sparse rows that need no shift get None, which costs nothing however wide they are.
    """
    if not is_sparse(rows):
        return _medians(rows)
    columns = full_columns(rows, 1 / 2)
    values = dense(some_columns(rows, columns))
    medians = _medians(values)
    spreads = _medians(abs(values - medians))
    offset = abs(medians) > DWARFS * spreads
    # A column with no spread, such as a word that is always there, needs a shift only
    # if it dwarfs the other columns.
    with np.errstate(over="ignore"):
        constant = float((medians[spreads == 0] ** 2).sum())
    if not (offset & (spreads > 0)).any() and (
        constant <= DWARFS**2 * (typical_distance(rows, None) - constant) < np.inf
    ):
        return None
    centre = np.zeros(rows.shape[1])
    centre[columns] = medians * offset
    return centre


def _medians(rows: Array) -> Array:
    return np.sort(rows, axis=0)[len(rows) // 2].copy()


def typical_distance(
    rows: Rows,
    centre: Array | None,
    metric: Metric = Metric.SQUARED,
    column_weights: Array | None = None,
) -> float:
    """The median distance from the centre. A squared one is not halved."""
    formula = Formula(metric, centre=centre, column_weights=column_weights)
    gaps = abs(formula.weighted(formula.shifted(rows)))
    with np.errstate(over="ignore"):
        match metric:
            case Metric.SQUARED | Metric.DOT:
                terms = gaps**2
            case Metric.MANHATTAN:
                terms = gaps
            case Metric.CHI_SQUARED:
                terms = _chi_squared_bound(gaps, formula)
            case _:
                assert_never(metric)
        distances = terms.sum(axis=1)
    return float(np.sort(distances)[len(distances) // 2])


def distance_formula(X: Rows) -> Formula:
    """Give the squared metric in a frame where typical rows of X are about 1 apart."""
    sample = spread_rows(X)
    centre = median_row(sample)
    unit = typical_distance(sample, centre) or 1.0
    return Formula(Metric.SQUARED, scale=unit**-0.5, centre=centre)


def _chi_squared_bound(gaps: Rows, formula: Formula) -> Rows:
    """g² / (g + c) is within a factor of two of a term at a gap g from the centre c."""
    if formula.centre is None:
        return gaps
    centre = abs(formula.weighted(formula.centre))
    if is_sparse(gaps):
        gaps.data *= gaps.data / (gaps.data + centre[gaps.indices] + TINY)
        return gaps
    return gaps * (gaps / (gaps + centre + TINY))
