"""The rows that an approximate fit passes over, in memory or on Dask."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, NamedTuple, Self

from ..._data.arrays import Array, Rows, is_dask
from ..._data.weights import WeightTotals, checked_weights

if TYPE_CHECKING:
    from ..._data.chunks import Chunks

type AnyRows = Rows | "Chunks"


class Batch(NamedTuple):
    rows: AnyRows
    weights: Array | None  # `Chunks` hold their own weights.

    @property
    def size(self) -> int:
        return int(self.rows.shape[0])

    @property
    def weight_totals(self) -> WeightTotals:
        if hasattr(self.rows, "weight_totals"):
            return self.rows.weight_totals
        return WeightTotals.from_weights(self.weights, self.size)

    @property
    def weight(self) -> float:
        return self.weight_totals.total

    @property
    def is_lazy(self) -> bool:
        return hasattr(self.rows, "total")


def read_batch(
    X: object, sample_weight: object, read: Callable[[object], Rows]
) -> Batch:
    """Return the chunks of a Dask collection, or else `read(X)` with its weights."""
    if is_dask(X):
        from ..._data.chunks import Chunks

        return Batch(Chunks(X, sample_weight), None)
    rows = read(X)
    return Batch(rows, checked_weights(sample_weight, rows.shape[0]))


@dataclass(frozen=True)
class Source:
    """Batches that follow one another, from position `first_row` of the data."""

    batches: tuple[Batch, ...]
    first_row: int = 0

    @property
    def size(self) -> int:
        return sum(batch.size for batch in self.batches)

    @property
    def weight_totals(self) -> WeightTotals:
        return reduce(add, (batch.weight_totals for batch in self.batches))

    @property
    def is_lazy(self) -> bool:
        """Whether a pass has to fetch the rows anew."""
        return any(batch.is_lazy for batch in self.batches)

    def total[Total](self, summarise: Callable[..., Total]) -> Total:
        """Add up `summarise(rows, first_row=, weights=)` over all parts of the rows."""
        totals, start = [], self.first_row
        for batch in self.batches:
            rows, weights = batch
            if hasattr(rows, "total"):
                totals.append(rows.total(summarise, start))
            else:
                totals.append(summarise(rows, first_row=start, weights=weights))
            start += batch.size
        return reduce(add, totals)

    def totals[Total, Other](
        self, first: Callable[..., Total], second: Callable[..., Other]
    ) -> tuple[Total, Other]:
        """Find two totals in one pass."""
        both: _Both[Total, Other] = self.total(partial(_both, first, second))
        return both.first, both.second


@dataclass(frozen=True)
class _Both[Total, Other]:
    first: Total
    second: Other

    def __add__(self, other: Self) -> Self:
        return type(self)(add(self.first, other.first), add(self.second, other.second))


def _both[Total, Other](
    first: Callable[..., Total], second: Callable[..., Other], X: Rows, **place: object
) -> _Both[Total, Other]:
    return _Both(first(X, **place), second(X, **place))
