"""Tiles of a kernel matrix from torch operations.

They are float64, which every card has and no global precision setting affects.
"""

from dataclasses import dataclass
from typing import Self, assert_never

import numpy as np
import torch
from torch import Tensor

from ..._data.arrays import FLOAT32, FLOAT64, place, squared_norms
from ..._data.blocks import spans
from ..._kernels.formula import Formula, Link, Metric, phases
from ..differences import LARGEST_ENTRY, direct_metric

# Entries are clipped to this size, so that sums of their squares stay finite.
LARGEST = {FLOAT32: 1e15, FLOAT64: LARGEST_ENTRY}
# A small tile takes several columns at once, until a launch has this many entries.
LEAST_LAUNCH = 2**17


@dataclass(frozen=True)
class Side:
    """The rows on one side of a tile, in the terms of a formula."""

    rows: Tensor
    scaled: Tensor  # This is the formula's u or v.
    terms: Tensor  # This is its a or b. For a squared distance it is -‖u‖² / 2.
    any_far: bool = False

    @classmethod
    def of(
        cls, formula: Formula, X: Tensor, right: bool, dtype: np.dtype = FLOAT64
    ) -> Self:
        """`dtype` is that of the tiles. The basis is on the `right`."""
        if right and formula.link == Link.SINE:
            return cls(X, X.double(), place(phases(len(X)), X))
        formula.require_domain(X)
        shifted = formula.shifted(X)
        scaled: Tensor = formula.scale * formula.weighted(shifted)
        if formula.metric != Metric.SQUARED:
            return cls(X, scaled, scaled.new_zeros(len(X)) + formula.terms(shifted))
        scaled.clamp_(-LARGEST[dtype], LARGEST[dtype])
        terms = -0.5 * squared_norms(scaled)
        return cls(X, scaled, terms, bool(-terms.min() >= formula.far(dtype)))

    def __getitem__(self, span: slice) -> Side:
        return Side(self.rows[span], self.scaled[span], self.terms[span], self.any_far)


def tile(formula: Formula, left: Side, right: Side) -> Tensor:
    """The kernel between all rows of two sides."""
    return formula.apply(
        _metric(formula, left, right), left.terms[:, None], right.terms
    )


def by_products(formula: Formula) -> bool:
    """Whether dot products give the metric. If not, it is summed column by column."""
    match formula.metric:
        case Metric.DOT | Metric.SQUARED:
            return not formula.direct
        case Metric.MANHATTAN | Metric.CHI_SQUARED:
            return False
    assert_never(formula.metric)


def _metric(formula: Formula, left: Side, right: Side) -> Tensor:
    if not by_products(formula):
        return _by_differences(formula, left.rows, right.rows)
    t = left.scaled @ right.scaled.T
    if formula.metric == Metric.SQUARED:
        t.add_(left.terms[:, None]).add_(right.terms).clamp_(max=0)
    # The expansion of a distance cancels only between two far rows.
    if left.any_far and right.any_far:
        far = formula.far(FLOAT64)
        i, j = (torch.where(-side.terms >= far)[0] for side in (left, right))
        t[i[:, None], j] = _by_differences(formula, left.rows[i], right.rows[j])
    return t


def _by_differences(formula: Formula, X: Tensor, Y: Tensor) -> Tensor:
    t = X.new_zeros((len(X), len(Y)), dtype=torch.float64)
    for columns in spans(X.shape[1], max(1, LEAST_LAUNCH // (t.numel() + 1))):
        x, y = X[:, columns, None].double(), Y[:, columns].T.double()
        t += direct_metric(formula, x, y, columns)
    return t
