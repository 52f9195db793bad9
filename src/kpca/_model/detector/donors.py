"""Plausible values for missing cells, from a sample of a detector's training rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._data.arrays import Array
from .distances import LinearDistance


@dataclass(frozen=True, eq=False)
class Donors:
    """Complete, dense rows that lend their cells to others."""

    rows: Array
    # A cell may take a value that no donor has. A kernel on bits or codes forbids that.
    continuous: bool

    @cached_property
    def centre(self) -> Array:
        return self.rows.mean(axis=0)

    @cached_property
    def span(self) -> tuple[Array, Array]:
        """The bounds of a filled cell: each column's range, and as much on either side.

        A kernel that gets unshifted amounts may not take negative ones.
        """
        low, high = self.rows.min(axis=0), self.rows.max(axis=0)
        return np.where(low < 0, 2 * low - high, 0), 2 * high - low

    @cached_property
    def spacing(self) -> float:
        """The mean squared distance from a donor to its nearest neighbour."""
        distances = np.sort(self.distances(self.rows), axis=1)
        return float(np.ptp(distances[:, :2], axis=1).mean())

    def distances(self, X: Array) -> Array:
        """Give each row's squared distance from each donor, over its known cells.

        A term that is the same for all donors is left out.
        """
        known, donors = ~np.isnan(X), self.rows - self.centre
        return (
            known @ (donors**2).T - 2 * np.where(known, X - self.centre, 0) @ donors.T
        )

    def completions(self, X: Array, linear: LinearDistance | None) -> Iterator[Array]:
        """Yield X with its missing cells filled in a few ways.

        The conditional mean suits a single cloud, but can fall between two clusters or
        inside a curve. There the nearest donor's cells do better: as they are if they
        are discrete, and else moved along the columns' correlations.
        """
        missing, nearest = np.isnan(X), self.rows[self.distances(X).argmin(axis=1)]
        yield np.where(missing, nearest, X)
        if self.continuous and linear is not None:
            for anchors in linear.mean, nearest:
                # A wild value in a known cell must not drag the others after it.
                yield np.where(
                    missing, linear.completed(X, anchors).clip(*self.span), X
                )
