"""Columns that are valid numbers, but that a fit would take for something else.

Only training rows are checked. A few new rows may lie close together, and a model
that was fitted to a column must go on taking it.
"""

import re
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from .._runtime.report import warn
from .arrays import FLOAT64, Array, Rows, dense, host, is_sparse
from .frames import column_labels, exact_column, is_frame

EXACT_INTEGERS = 2**53  # float64 holds every integer up to here.
# Conversion may move a value by this share of its column's spread, which is the
# accuracy that scores have in float64.
MOST_ROUNDING = 1e-6
# pandas, polars, Arrow and fastexcel give a saved index one of these labels.
PLACEHOLDER_LABEL = re.compile(r"(Unnamed: [\d.]+|__index_level_\d+__|__UNNAMED__\d+)?")
# Independent integers look like a counter with a probability of about exp(-14) = 1e-6.
MIN_LOG_ODDS = 14
HEAD_ROW_COUNT = 32  # These rule out most columns.


def find_counters(frame: Any, rows: Rows) -> list[object]:
    """Return the labels of the columns that number the rows of a frame."""
    labels, head = column_labels(frame), dense(rows[:HEAD_ROW_COUNT]).astype(FLOAT64)
    with np.errstate(invalid="ignore"):
        is_whole = (head % 1 == 0).all(axis=0)
    indices = np.flatnonzero(is_whole)
    distinct_steps = np.diff(np.sort(head[:, indices], axis=0), axis=0) > 0
    unit_steps = np.diff(head[:, indices], axis=0) == 1
    has_steps = 2 * unit_steps.sum(axis=0) > len(unit_steps)
    return [
        labels[index]
        for index in indices[distinct_steps.all(axis=0) | has_steps].tolist()
        if _is_counter(dense(rows[:, [index]])[:, 0], _is_placeholder(labels[index]))
    ]


def _is_placeholder(label: object) -> bool:
    return isinstance(label, str) and PLACEHOLDER_LABEL.fullmatch(label) is not None


def _is_counter(column: Array, has_placeholder: bool) -> bool:
    """Whether integers count up, with restarts, or are a subset of such a count.

    Only a column that has a name of its own needs more evidence than chance gives.
    """
    values, row_count = column.astype(FLOAT64), len(column)
    if not np.isfinite(values).all() or (values % 1).any():
        return False
    unit_step_count = np.count_nonzero(np.diff(values) == 1)
    is_distinct = len(np.unique(values)) == row_count
    if has_placeholder:
        return bool(is_distinct or 2 * unit_step_count >= row_count)
    # Hours and months also count up, but in many short runs.
    run_count = row_count - unit_step_count
    if unit_step_count >= MIN_LOG_ODDS / 2 and 4 * run_count**2 <= row_count:
        return True
    # This is the birthday problem's expected number of collisions.
    collision_count = row_count**2 / 2 / (float(np.ptp(values)) + 1)
    return is_distinct and collision_count > MIN_LOG_ODDS


def report_counters(labels: Sequence[object]) -> None:
    for label in labels:
        if _is_placeholder(label):
            raise ValueError(
                f"Column {label!r} of X numbers the rows: it is an index that was "
                "saved with the table. Drop it, or give it a name if it is data."
            )
        warn(
            f"Column {label!r} of X numbers the rows, and the fit treats it as data. "
            "Drop it if it is an index or an identifier."
        )


def check_integer_precision(X: Any, rows: Rows) -> None:
    """Raise if float64 loses the spread of a column. `rows` were read from X."""
    if not is_frame(X) and hasattr(X, "dtype") and not _may_round(X.dtype):
        return
    few = host(rows[:: rows.shape[0] // 16 + 1])
    if is_sparse(few):
        large = few.indices[abs(few.data) > EXACT_INTEGERS]
    else:
        large = np.flatnonzero((abs(few.astype(FLOAT64)) > EXACT_INTEGERS).any(axis=0))
    for position in map(int, np.unique(large)):
        _require_spread(_exact_column(X, position), position)


def _may_round(dtype: object) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iuO" and dtype.itemsize == 8
    return str(dtype) == "torch.int64"


def _exact_column(X: Any, position: int) -> Array:
    if is_frame(X):
        return exact_column(X, position)
    if is_sparse(X):
        return X.tocsr()[:, [position]].toarray()[:, 0]
    return np.asarray(host(X), None if hasattr(X, "dtype") else object)[:, position]


def _require_spread(column: Array, position: int) -> None:
    from decimal import Decimal

    sample = column[:: len(column) // 1000 + 1].tolist()
    exact = sorted(int(cell) for cell in sample if isinstance(cell, Integral | Decimal))
    if not exact:
        return
    # Quartiles keep a sentinel, such as a timestamp of 0, from passing for spread.
    quarter = len(exact) // 4
    spread = exact[-1 - quarter] - exact[quarter] or exact[-1] - exact[0]
    rounding = max(abs(cell - int(float(cell))) for cell in exact)
    if rounding and len(column) == 1:  # A stream's later batches are not checked.
        raise ValueError(
            f"Column {position} of X holds the integer {exact[0]}, which float64 must "
            "round, and one row cannot show whether that loses the column's spread. "
            "Subtract an offset first, or start with more rows."
        )
    if 0 < MOST_ROUNDING * spread < rounding:
        raise ValueError(
            f"Column {position} of X holds integers near {exact[len(exact) // 2]:.3g} "
            f"that differ by about {spread:.3g}, and converting them to float64 loses "
            "that spread: it lacks the precision. Subtract an offset first, such as "
            "the column's smallest value."
        )
