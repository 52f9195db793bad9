"""The kernel matrix of a basis as an operator, on the native symmetric product."""

from functools import cached_property
from math import ceil

import numpy as np

from .._data.arrays import FLOAT32, FLOAT64, Array
from .._linalg.columns import ENTRY_WORK
from .._linalg.matmul import aligned
from .._linalg.operator import Operator
from .._native import TILE
from .._runtime.report import progress
from .._runtime.threads import allowed_threads, running_threads, threads_for
from .duration import estimate_pass_seconds
from .evaluator import Evaluator
from .packing import STRETCH, PackedBasis

STRIP = TILE // 4  # The native product stores strips of this many rows.
# Longer rows repay the horizontal sums better; two longer strips would exceed L2.
MAX_BLOCK_TILES = {FLOAT32: 4, FLOAT64: 2}
# One native call gives each thread this many blocks. A thread idles for half a block
# at the end of the call, and every block needs a buffer until then.
MIN_BLOCKS_PER_THREAD, MAX_BLOCKS_PER_THREAD = 4, 32


class PackedEvaluator(PackedBasis, Evaluator):
    """An evaluator whose basis is packed for the native products."""


class Triangle(Operator):
    """The kernel matrix of a basis, as square blocks of its lower triangle.

    The blocks that fit the memory given to `reserve` are stored by the first product,
    and the rest are recomputed. Either way the product has the same bits.

    With `share=(index, count)`, products cover one of `count` equal subsets of the
    blocks, so the shares' products add up to the whole's.
    """

    def __init__(self, tiles: PackedEvaluator, share: tuple[int, int] = (0, 1)) -> None:
        self.share, self.entry_cost = share, tiles.cost
        self.tiles, self.size, self.dtype = tiles, tiles.size, tiles.dtype
        self.thread_count = allowed_threads(self.size**2 * 8)
        # Each thread needs several blocks, and each block must end soon after Ctrl-C.
        block_count = MIN_BLOCKS_PER_THREAD * self.thread_count * share[1]
        area = min(self.size**2 / 2 / block_count, STRETCH / tiles.cost / 4)
        tile_count = min(int(area**0.5 / TILE), MAX_BLOCK_TILES[self.dtype])
        self.block_size = TILE * max(tile_count, 1)
        self.stored, self.is_filled = np.empty(0, self.dtype), False

    @cached_property
    def block_table(self) -> Array:
        """Each block's first row and column, and the range of its stored entries.

        The order is by diagonals. So consecutive blocks add to different rows of the
        product, and the half blocks of the main diagonal come last.
        """
        index, count = self.share
        size, side = self.block_size, ceil(self.size / self.block_size)
        lengths, columns = np.tril_indices(side)
        rows = size * (side - 1 - lengths + columns)[index::count]
        columns = size * columns[index::count]
        strip_counts = -(np.minimum(size, self.size - rows) // -STRIP)
        lower_tile_counts = np.cumsum(np.arange(size // STRIP) * STRIP // TILE + 1)
        entry_counts = STRIP * np.where(
            rows == columns,
            TILE * lower_tile_counts[strip_counts - 1],
            size * strip_counts,
        )
        stops = entry_counts.cumsum()
        return np.column_stack([rows, columns, stops - entry_counts, stops])

    def _count_blocks_per_call(self, width: int) -> int:
        count = STRETCH // (self.block_size**2 * (self.tiles.cost + 2 * width))
        count = min(max(count, MIN_BLOCKS_PER_THREAD), MAX_BLOCKS_PER_THREAD)
        side = ceil(self.size / self.block_size)
        # The buffers of 2 `side` blocks take as much memory as 4 blocks of vectors.
        max_count = max(2 * MIN_BLOCKS_PER_THREAD * self.thread_count, 2 * side)
        return int(min(count * self.thread_count, max_count, side * (side + 1) // 2))

    def working_memory(self, width: int) -> float:
        rows, item = self.tiles.basis, self.dtype.itemsize
        packed = 32 * rows.size if self.tiles.sparse else 2 * item * np.prod(rows.shape)
        buffers = 2 * width * self._count_blocks_per_call(width)
        workspace = max(STRIP * self.block_size, 2 * TILE * width) * self.thread_count
        per_block = item * (self.block_size * buffers + workspace)
        table = 64 * (self.size / self.block_size) ** 2
        vectors = self.size * width * (FLOAT64.itemsize + item)
        return float(packed + per_block + table + vectors)

    def optional_memory(self) -> float:
        return self.dtype.itemsize * (self.size + TILE) ** 2 / 2

    def reserve(self, size: float) -> None:
        entry_count = 0
        if size:
            stops = self.block_table[:, 3]
            entry_count = stops[stops <= size / self.dtype.itemsize].max(initial=0)
        if entry_count != len(self.stored):
            del self.stored  # The old entries and the new would not fit side by side.
            self.stored, self.is_filled = aligned(entry_count, self.dtype), False

    def estimate_seconds(self, pass_count: float, width: int) -> float:
        tiles, stored_fraction = self.tiles, self.stored.nbytes / self.optional_memory()
        return estimate_pass_seconds(
            tiles, tiles.basis, pass_count, width, stored_fraction
        )

    def __matmul__(self, vectors: Array) -> Array:
        native, width = self.tiles.native, vectors.shape[1]
        packed = aligned(ceil(self.size / TILE) * width * TILE, self.dtype)
        packed = packed.reshape(-1, width, TILE)
        native.pack_vectors(vectors, packed, threads_for(ENTRY_WORK * packed.size))
        count, out = self._count_blocks_per_call(width), np.zeros(vectors.shape)
        buffers = aligned(count * 2 * self.block_size * width, self.dtype)
        starts = range(0, len(self.block_table), count)
        for start in progress(starts, "tiles", leave=False):
            native.symmetric_product(
                self.tiles.packed, self.block_table[start : start + count],
                self.block_size, self.stored, self.is_filled, packed,
                buffers.reshape(count, -1), out, running_threads(self.thread_count),
            )  # fmt: skip
        self.is_filled = True
        return out

    def dense(self) -> Array:
        return self.tiles.gram()

    def trace(self) -> float:
        return float(self.diagonal().sum())

    def diagonal(self) -> Array:
        return self._diagonal

    @cached_property
    def _diagonal(self) -> Array:
        """A fit asks for it up to three times."""
        return self.tiles.diagonal(self.tiles.basis)
