"""The total variance of rows that come in parts, which gamma="scale" needs."""

from dataclasses import dataclass, replace

import numpy as np

from ..._data.arrays import Array, Rows, as_float64, host, is_sparse, place, stack_rows
from ..._data.blocks import cached_rows, row_blocks
from ..._model.members import DOUBLE, Members, State, row_members
from ..gamma import total_variance


@dataclass(frozen=True)
class Spread:
    weight: float
    mean: Rows  # This single row is sparse if the rows are.
    variance: float

    @classmethod
    def of(cls, X: Rows, first_row: int = 0, weights: Array | None = None) -> Spread:
        shares = np.broadcast_to(1.0, X.shape[0]) if weights is None else weights
        total = float(shares.sum())
        mean = sum(
            _weighted_sum(block, shares[span] / (total or 1))
            for span, block in row_blocks(X, cached_rows(X), "mean", first_row)
        )
        return cls(total, mean, total and total_variance(X, weights))

    def __add__(self, other: Spread) -> Spread:
        weights = np.array([self.weight, other.weight])
        between = Spread.of(stack_rows([self.mean, other.mean]), weights=weights)
        within = weights @ [self.variance, other.variance] / (between.weight or 1)
        return replace(between, variance=between.variance + float(within))

    def members(self) -> State:
        scalars: State = {"weight": self.weight, "variance": self.variance}
        return scalars | row_members("mean", self.mean)

    @classmethod
    def restore(cls, members: Members, width: int) -> Spread:
        weight, variance = (members.take(n, DOUBLE) for n in ("weight", "variance"))
        return cls(weight, members.required_rows("mean", 1, width), variance)


def _weighted_sum(rows: Rows, shares: Array) -> Rows:
    if not is_sparse(rows):
        return host(place(shares, rows) @ as_float64(rows))[None]
    from scipy.sparse import csr_array

    # A sparse product would take time for every column, filled or not.
    terms = rows.data * np.repeat(shares, np.diff(rows.indptr))
    places = np.zeros_like(rows.indices), rows.indices
    return csr_array((terms, places), shape=(1, rows.shape[1]))
