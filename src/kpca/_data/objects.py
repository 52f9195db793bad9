"""Rows that are not numbers, such as strings or graphs, for a callable kernel.

They travel as an object array with one column, so that they can be counted, sliced and
sampled like any other rows.
"""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from .arrays import Array, is_dask, is_sparse, is_tensor


def holds_objects(X: Any) -> bool:
    """Whether X is a sequence of rows that do not make a table of numbers."""
    if is_sparse(X) or is_tensor(X) or is_dask(X) or isinstance(X, str | bytes):
        return False
    if not isinstance(X, Sequence):
        if not hasattr(X, "__array__") or hasattr(X, "columns"):
            return False
        if (X := np.asarray(X)).ndim > 2 or _beyond_floats(X):
            return True
        if X.ndim == 0 or X.dtype.kind not in "OSUT":
            return False
    if all(map(_is_number, X)):  # This is a column with no shape, which is refused.
        return False
    return not all(map(_is_vector, X)) or len(set(map(len, X))) > 1


def object_rows(X: Any) -> Array:
    """Hold each item of X, untouched, as one row."""
    if isinstance(X, str | bytes) or not hasattr(X, "__len__") or not len(X):
        raise ValueError(
            f"X must be a sequence of at least one row; got a {type(X).__name__}. Put "
            "a single row in a list."
        )
    return np.fromiter(X, object, len(X))[:, None]


def _beyond_floats(X: Array) -> bool:
    """Whether X holds integers that float64 would round, as packed bits do."""
    whole = X.dtype.kind in "iu" and X.ndim == 2 and X.size > 0
    return whole and max(int(X.max()), -int(X.min())) > 2**53


def _is_number(value: object) -> bool:
    return value is None or isinstance(value, Real | np.bool_)


def _is_vector(row: object) -> bool:
    if isinstance(row, np.ndarray) and row.dtype != object:
        return row.ndim == 1 and row.dtype.kind in "fiub"
    return isinstance(row, list | tuple | np.ndarray) and all(map(_is_number, row))
