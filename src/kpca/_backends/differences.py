"""Distances from direct differences, for tensors and for exported graphs."""

from typing import assert_never

import numpy as np

from .._data.arrays import Array, place
from .._kernels.formula import TINY, Formula, Metric

LARGEST_ENTRY = 1e150  # Sums of squares of smaller numbers stay finite.


def tamed(X: Array) -> Array:
    return X.clip(-LARGEST_ENTRY, LARGEST_ENTRY)


def direct_metric(formula: Formula, x: Array, y: Array, columns: slice) -> Array:
    """Give the part of the metric that some columns make up.

    x and y hold those columns of float64 rows along their middle axis, and broadcast to
    all pairs. Scales and weights come after the subtraction, which so stays exact.
    """
    gaps = x - y
    match formula.metric:
        case Metric.SQUARED:
            gaps = tamed(formula.scale * gaps)
            terms, factor = gaps * gaps, -0.5
        case Metric.MANHATTAN:
            terms, factor = abs(gaps), -formula.scale
        case Metric.CHI_SQUARED:
            terms, factor = gaps / (x + y).clip(min=TINY) * gaps, -formula.scale
        case Metric.DOT:
            raise ValueError("A dot product is no sum of differences.")
        case _:
            assert_never(formula.metric)
    weights = formula.column_weights
    weights = np.ones(y.shape[-2]) if weights is None else weights[columns]
    return place(factor * weights, x) @ terms
