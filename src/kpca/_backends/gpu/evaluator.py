"""An evaluator and its operator on torch tensors.

Products in float32 are fused where the card allows. All else is made of blocked float64
tiles. The sizes of blocks follow the problem and never the free memory, so that any
budget gives the same bits.
"""

from collections.abc import Callable
from functools import cached_property
from math import isqrt

import numpy as np
from torch import Tensor

from ..._data.arrays import FLOAT32, FLOAT64, Array, cast, host, place
from ..._data.blocks import join_spans, spans
from ..._kernels.formula import Formula
from ..._linalg.operator import Operator
from ..duration import estimate_pass_seconds
from ..evaluator import Evaluator, Projector
from .blocked import Side, tile
from .cards import tile_width
from .fused import (
    HEIGHT,
    LEAST_GROUP,
    PROGRAMS,
    PackedRows,
    fused_projector,
    is_fusable,
)

# Multiply-adds between two checks for Ctrl-C: under a second on a small card.
STRETCH = {FLOAT32: 2**42, FLOAT64: 2**36}
LINK_COST = 64  # A link takes as long as this many multiply-adds.
# A tile has this many entries for each basis row, within the bounds. Larger tiles need
# fewer launches, and a large basis has the memory of as many vectors anyway.
TILE_SHARE, LEAST_TILE, LARGEST_TILE = 16, 2**19, 2**24
TILE_COPIES = 12  # Matérn's link holds this many arrays of a tile's size at once.


class TorchEvaluator(Evaluator):
    def __init__(self, formula: Formula, basis: Tensor, dtype: np.dtype) -> None:
        self.formula, self.basis, self.size = formula, basis, len(basis)
        self.fused_width: int | None = None
        if dtype == FLOAT32 and is_fusable(formula):
            self.fused_width = tile_width(basis.device)
        self.dtype = FLOAT64 if self.fused_width is None else FLOAT32
        self.cost = LINK_COST + basis.shape[1]
        self.tile_entries = min(LARGEST_TILE, max(LEAST_TILE, TILE_SHARE * self.size))

    @cached_property
    def side(self) -> Side:
        return Side.of(self.formula, self.basis, right=True)

    @cached_property
    def packed(self) -> PackedRows:
        return PackedRows(self.formula, self.basis, right=True)

    def _in_blocks(
        self, function: Callable[..., Tensor], across: int, *arrays: Tensor
    ) -> Tensor:
        """Apply a function that makes `across` entries a row, to a tile at a time."""
        return join_spans(
            lambda span: function(*(array[span] for array in arrays)),
            len(arrays[0]),
            max(1, self.tile_entries // max(across, self.basis.shape[1])),
        )

    def _whole_rows(self, X: Tensor) -> Tensor:
        return tile(self.formula, Side.of(self.formula, X, right=False), self.side)

    def features(self, X: Tensor) -> Tensor:
        return self._in_blocks(self._whole_rows, self.size, X)

    def cross_gram(self, X: Tensor) -> Tensor:
        return self._in_blocks(
            lambda X: cast(self._whole_rows(X), self.dtype), self.size, X
        )

    def gram(self) -> Tensor:
        return self.cross_gram(self.basis)

    def diagonal(self, X: Tensor) -> Tensor:
        return self._in_blocks(self.formula.diagonal, 1, X)

    def projector(self, weights: Array) -> Projector:
        formula, weights = self.formula, place(weights, self.basis)
        if self.fused_width is not None:
            fused = fused_projector(formula, self.packed, weights, self.fused_width)
            return lambda X: fused(PackedRows(formula, X, right=False))
        across = min(self.size, isqrt(self.tile_entries))

        def project(X: Tensor) -> Tensor:
            left = Side.of(formula, X, right=False)
            out = left.scaled.new_zeros((len(X), weights.shape[1]))
            for span in spans(self.size, max(across, self.tile_entries // len(X))):
                out.addmm_(tile(formula, left, self.side[span]), weights[span])
            return out

        return lambda X: self._in_blocks(project, across, X)

    def weighted_projector(
        self, weights: Array, factors: Evaluator
    ) -> Callable[[Tensor, Tensor], Tensor]:
        project = super().weighted_projector(place(weights, self.basis), factors)
        return lambda X, Z: self._in_blocks(project, self.size, X, Z)

    def block_rows(self, width: int) -> int:
        timely = STRETCH[self.dtype] // (self.size * (self.cost + width))
        small = self.tile_entries // max(width, self.basis.shape[1], LEAST_GROUP)
        return max(1, int(min(timely, small)) // HEIGHT) * HEIGHT

    @property
    def scatter_rows(self) -> int:
        return max(1, self.tile_entries // max(self.basis.shape))

    def operator(self) -> Operator:
        return Recomputed(self)


class Recomputed(Operator):
    """The kernel matrix of a basis. No part of it is stored."""

    free_width = LEAST_GROUP

    def __init__(self, evaluator: TorchEvaluator) -> None:
        self.evaluator, self.like = evaluator, evaluator.basis
        self.size, self.dtype = evaluator.size, evaluator.dtype

    def __matmul__(self, vectors: Tensor) -> Tensor:
        if self.dtype == FLOAT64:
            return self._by_lower_triangle(vectors)
        project, rows = self.evaluator.projector(vectors), self.evaluator.basis
        step = self.evaluator.block_rows(vectors.shape[1])
        return join_spans(lambda span: project(rows[span]), self.size, step, "tiles")

    def _by_lower_triangle(self, vectors: Tensor) -> Tensor:
        """Each blocked tile also serves as its mirror image, which halves the work."""
        formula, side = self.evaluator.formula, self.evaluator.side
        out, step = vectors.new_zeros(vectors.shape), isqrt(self.evaluator.tile_entries)
        for i in spans(self.size, step, "tiles"):
            for j in spans(i.stop, step):
                values = tile(formula, side[i], side[j])
                out[i].addmm_(values, vectors[j])
                if j != i:
                    out[j].addmm_(values.T, vectors[i])
        return out

    def estimate_seconds(self, pass_count: float, width: int) -> float:
        return estimate_pass_seconds(self.evaluator, self.like, pass_count, width)

    def dense(self) -> Array:
        return host(self.evaluator.gram())

    def diagonal(self) -> Array:
        return host(self.evaluator.diagonal(self.evaluator.basis))

    def trace(self) -> float:
        return float(self.diagonal().sum())

    def working_memory(self, width: int) -> float:
        columns, width = self.evaluator.basis.shape[1], max(width, LEAST_GROUP)
        # Up to four float64 copies of the rows are alive while they are packed.
        tall = 32 * self.size * (columns + width)
        if self.dtype == FLOAT32:
            return tall + 8 * width * min(PROGRAMS * HEIGHT, self.size**2 // HEIGHT)
        return tall + 8 * TILE_COPIES * min(self.evaluator.tile_entries, self.size**2)
