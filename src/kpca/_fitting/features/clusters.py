"""The two steps of k-means, on the native tiles."""

import numpy as np

from ..._backends.packing import STRETCH, PackedBasis
from ..._data.arrays import FLOAT64, Array
from ..._data.blocks import spans
from ..._kernels.framing import distance_formula
from ..._native import BUILDS, TILE
from ..._runtime.threads import threads_for


class Clusters:
    """Rows that are packed once, each with the nearest of the centres so far."""

    def __init__(self, rows: Array) -> None:
        self.rows, self.tiles = rows, PackedBasis(distance_formula(rows), rows)
        self.clear()

    def clear(self) -> None:
        self.count, self.owners = 0, np.zeros(len(self.rows), np.intp)
        self.metrics = np.full(len(self.rows), -np.inf)

    def add(self, centres: Array) -> None:
        tiles = self.tiles
        threads = threads_for((len(centres) + 8) * tiles.size * tiles.cost)
        for span in spans(len(centres), int(STRETCH / tiles.size / tiles.cost) + TILE):
            pair, first = tiles.pair(centres[span], 1), self.count + span.start
            tiles.native.nearest_centres(
                *pair, first, self.metrics, self.owners, threads
            )
        self.count += len(centres)

    def distances(self) -> Array:
        """Give the squared distances from the nearest centres."""
        return (-2 / self.tiles.formula.scale**2 * self.metrics).clip(min=0)

    def means(self, rows: Array, masses: Array, seeds: Array) -> Array:
        """Average `rows`, which stand for ours, by owner. An empty one keeps its seed.

        The sums are of gaps from a member, so copies of a row give exactly that row.
        """
        owners, members = self.owners, seeds.copy()
        members[owners] = np.arange(len(rows))
        shares = masses / np.bincount(owners, masses)[owners]
        starts, rows = rows[members].astype(FLOAT64), np.ascontiguousarray(rows)
        gaps = np.zeros_like(starts)
        BUILDS[rows.dtype].add_gaps(rows, owners, shares, starts, gaps)
        return np.add(starts, gaps, gaps)
