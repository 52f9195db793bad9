"""Measures whether a model's reconstruction error predicts missing entries.

It need not. If the components span the feature space, the error is rounding noise, and
with independent columns the column mean is best. So some entries of the basis rows are
masked and imputed, once for each model.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._data.arrays import Array, as_float64
from .descent import Descent
from .impute import NEIGHBOURS, compute_column_means, neighbours_mean

VALIDATION_ROW_COUNT = 96
MASKED_FRACTION = 0.25
# Both are fractions of the column means' squared error. Above the first, the columns
# count as independent. Below the second, the search stays even if neighbours do better.
MAX_DEPENDENT_ERROR, MAX_USEFUL_ERROR = 0.9, 0.5


class ImputationRule(NamedTuple):
    """Without the search, an entry is mean + neighbour_weight (neighbours - mean)."""

    uses_search: bool
    neighbour_weight: float = 1.0


def select_imputation_rule(
    descent: Descent, copies: Array, search: Callable[[Array, Array], Array]
) -> ImputationRule:
    """`search(start, missing)` gives the completed rows. All arrays are on the host."""
    basis = as_float64(descent.subspace.dense_basis)
    rng, width = np.random.default_rng(0), basis.shape[1]
    # Duplicates of a row share a key, and are held out together.
    keys = basis @ rng.random(width)
    distinct = np.unique(keys, return_index=True)[1]
    if len(distinct) < 4 * NEIGHBOURS or width < 2:
        return ImputationRule(uses_search=True)
    indices = np.resize(rng.permutation(distinct), VALIDATION_ROW_COUNT)
    rows = basis[indices]
    ranks = rng.random(rows.shape).argsort(axis=1)
    missing = ranks < max(1, round(MASKED_FRACTION * width))
    excluded = keys[indices, None] == keys
    neighbours = neighbours_mean(descent, rows, missing, rows, copies, excluded)
    searched = search(np.where(missing, neighbours, rows), missing)
    means = compute_column_means(descent.subspace, copies)
    expected, neighbours, searched = (
        descent.chart.seen(each - means)[missing] / (descent.radius or 1)
        for each in (rows, neighbours, searched)
    )
    if not (mean_error := expected @ expected):
        return ImputationRule(uses_search=True)
    weight = np.clip(neighbours @ expected / (neighbours @ neighbours or 1), 0, 1)
    neighbour_error = ((weight * neighbours - expected) ** 2).sum() / mean_error
    search_error = ((searched - expected) ** 2).sum() / mean_error
    # The search has seen these rows, so only the neighbours can show a dependence.
    is_useful = search_error <= max(float(neighbour_error), MAX_USEFUL_ERROR)
    is_dependent = neighbour_error < MAX_DEPENDENT_ERROR
    return ImputationRule(bool(is_useful and is_dependent), float(weight))
