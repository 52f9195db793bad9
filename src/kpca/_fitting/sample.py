"""Samples of rows that merge, and that stand for all the rows without bias.

This is priority sampling (Duffield, Lund and Thorup, 2007). Each position in the data
has a fixed uniform draw, and a sample holds the rows whose draw over their rate is
lowest. So it does not depend on how the data is split into batches or chunks.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._data.arrays import Array, Rows, host, is_sparse, stack_rows
from .._data.blocks import cached_rows, row_blocks, spans
from .._data.validation import floats
from .._model.members import DOUBLE, INTEGER, Members, State, require, row_members

SCAN_ROWS = 2**15  # The keys of this many rows take about a megabyte.


@dataclass(frozen=True)
class Sample:
    """Rows in main memory. Their keys rise, so any first part is a sample too."""

    size: int  # This is the most rows that it may hold.
    rows: Rows
    draws: Array
    weights: Array  # These are the user's, or ones.
    rates: Array  # A row's chance of being held is in proportion to this, up to 1.
    chances: Array

    @classmethod
    def of(
        cls,
        X: Rows,
        size: int,
        first_row: int = 0,
        weights: Array | None = None,
        rarity: Callable[[Rows], Array] | None = None,
    ) -> Sample:
        """Draw from rows that start at position `first_row` of the data.

        A row's rate is its weight, times its `rarity` if that is given. Otherwise only
        the rows that are kept are read.
        """
        try:
            chosen, draws, rates, limit = _scan(X, size, first_row, weights, rarity)
            rows = floats(host(X[chosen]))
        except ValueError:
            for _ in row_blocks(X, SCAN_ROWS, "checking", first_row):
                pass  # This raises the same error, with the row's true position.
            raise
        given = np.ones(len(chosen)) if weights is None else weights[chosen]
        return cls(size, rows, draws, given, rates, np.minimum(1, limit * rates))

    def __len__(self) -> int:
        return len(self.draws)

    def __add__(self, other: Sample) -> Sample:
        """Merge with a sample of other rows."""
        return self.beside(other).thinned(min(self.size, other.size))

    def thinned(self, size: int) -> Sample:
        """Keep the `size` rows of lowest key."""
        kept, limit = _lowest(self.draws / self.rates, size)
        chances = np.minimum(self.chances, limit * self.rates)
        return replace(self, size=size, chances=chances).take(kept)

    def rerated(self, rarity: Callable[[Rows], Array], size: int) -> Sample:
        """Let a new `rarity` decide which rows stay when more are added."""
        rates = self.weights * rarity(self.rows) if len(self) else self.rates
        return replace(self, size=size, rates=rates)

    def union(self, other: Sample) -> Sample:
        """Join a sample of the same rows that was drawn at other rates.

        The two share their draws, so a row's chance is the larger of its two.
        """
        _, ours, theirs = np.intersect1d(self.draws, other.draws, return_indices=True)
        chances = self.chances.copy()
        chances[ours] = np.maximum(chances[ours], other.chances[theirs])
        extra = other.take(np.delete(np.arange(len(other)), theirs))
        joined = replace(self, chances=chances)
        return joined.beside(extra) if len(extra) else joined

    def masses(self, total: float) -> Array:
        """Give the weight that each row stands for, out of the data's `total`."""
        masses, lucky = self.weights / self.chances, self.chances < 1
        if lucky.any():
            left = total - masses[~lucky].sum()
            masses[lucky] *= max(left / masses[lucky].sum(), self.chances[lucky].min())
        elif len(masses):  # This changes them only if a pickle removed earlier rows.
            masses *= total / masses.sum()
        return masses

    def take(self, index: Array | slice) -> Sample:
        columns = (column[index] for column in self.numbers)
        return Sample(self.size, self.rows[index], *columns)

    @property
    def numbers(self) -> tuple[Array, ...]:
        return self.draws, self.weights, self.rates, self.chances

    def beside(self, other: Sample) -> Sample:
        """Put the other's rows after ours."""
        columns = map(np.concatenate, zip(self.numbers, other.numbers, strict=True))
        return Sample(self.size, stack_rows([self.rows, other.rows]), *columns)

    def members(self) -> State:
        numbers = {"size": self.size, "numbers": np.stack(self.numbers)}
        return row_members("rows", self.rows) | numbers

    @classmethod
    def restore(cls, members: Members, width: int) -> Sample:
        numbers = members.take("numbers", DOUBLE, 4, None)
        rows = members.required_rows("rows", None, width)
        require(rows.shape[0] == numbers.shape[1], "a sample's numbers miss its rows")
        return cls(members.take("size", INTEGER), rows, *numbers)


def _scan(
    X: Rows,
    size: int,
    first_row: int,
    weights: Array | None,
    rarity: Callable[[Rows], Array] | None,
) -> tuple[Array, Array, Array, float]:
    """Give the places, draws and rates of the lowest keys, and the next key."""
    stream = np.random.Generator(np.random.PCG64(0).advance(first_row))
    chosen, draws, rates, limit = np.empty(0, np.intp), np.empty(0), np.empty(0), np.inf
    # A slice of sparse rows is a copy.
    step = min(SCAN_ROWS, cached_rows(X)) if rarity and is_sparse(X) else SCAN_ROWS
    for span in spans(X.shape[0], step):
        drawn = stream.random(span.stop - span.start)
        rated = np.ones(len(drawn)) if rarity is None else rarity(X[span])
        if weights is not None:
            rated *= weights[span]
        with np.errstate(divide="ignore", over="ignore"):
            entering = np.flatnonzero(drawn / rated < limit)
        chosen = np.concatenate([chosen, span.start + entering])
        draws = np.concatenate([draws, drawn[entering]])
        rates = np.concatenate([rates, rated[entering]])
        if len(chosen) > 2 * size or span.stop == X.shape[0]:
            kept, limit = _lowest(draws / rates, size, limit)
            chosen, draws, rates = chosen[kept], draws[kept], rates[kept]
    return chosen, draws, rates, limit


def _lowest(keys: Array, count: int, limit: float = np.inf) -> tuple[Array, float]:
    """Give the places of the lowest keys in rising order, and the next key."""
    if len(keys) <= count:
        return np.argsort(keys), limit
    lowest = np.argpartition(keys, count)[: count + 1]
    return lowest[np.argsort(keys[lowest[:count]])], keys[lowest[count]]
