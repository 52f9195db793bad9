"""Passes over the columns of a tall block, where NumPy's short inner loops are slow."""

import numpy as np

from .._data.arrays import FLOAT32, FLOAT64, Array
from .._native import BUILDS
from .._runtime.threads import threads_for

# Entries within this share of the largest are tied, as the stated accuracy allows.
TIES = {FLOAT32: 1e-3, FLOAT64: 1e-6}
ENTRY_WORK = 16  # An entry in main memory takes as long as this many multiply-adds.


def extreme_signs(columns: Array, dtype: np.dtype) -> Array:
    """Give the sign of each column's largest entry. Near-ties go to the first row."""
    signs, threads = np.ones(columns.shape[1]), threads_for(ENTRY_WORK * columns.size)
    columns = np.ascontiguousarray(columns, FLOAT64)
    BUILDS[FLOAT64].extreme_signs(columns, 1 - TIES[dtype], signs, threads)
    return signs


def scale_columns(columns: Array, factors: Array, out: Array) -> Array:
    """Fill `out`, which may be float32 or `columns` itself, with columns * factors."""
    columns, threads = np.ascontiguousarray(columns), threads_for(ENTRY_WORK * out.size)
    BUILDS[out.dtype].scale_columns(columns, factors, out, threads)
    return out
