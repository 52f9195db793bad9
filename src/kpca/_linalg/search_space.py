"""The space in which block Davidson looks for eigenvectors."""

import numpy as np

from .._data.arrays import Array
from .matmul import copy_block, empty_block
from .operator import Operator
from .orthogonal import combined, finite, overlaps


class SearchSpace:
    """Orthonormal vectors V, with their products in a unit that keeps squares in range.

    For coordinates y, the part of V y that was multiplied in float32 has the squared
    length yᵀ float32_gram y.
    """

    def __init__(self, like: Array, capacity: int, unit: float) -> None:
        self._vectors, self._products = (empty_block(like, capacity) for _ in range(2))
        self.projected = self.float32_gram = np.zeros((0, 0))
        self.unit = unit

    def __len__(self) -> int:
        return len(self.projected)

    @property
    def vectors(self) -> Array:
        return self._vectors[:, : len(self)]

    @property
    def products(self) -> Array:
        return self._products[:, : len(self)]

    def extend(self, block: Array, operator: Operator, is_float32: bool) -> None:
        """Add a block that is orthonormal to the space, in one pass."""
        old, size = len(self), len(self) + block.shape[1]
        product = operator @ block
        product *= 1 / self.unit
        copy_block(block, self._vectors[:, old:size])
        copy_block(product, self._products[:, old:size])
        # An entry that two products give is taken from the more accurate one.
        if is_float32:
            entries = overlaps(self._products[:, :size], block)
        else:
            entries = overlaps(self._vectors[:, :size], product)
        finite(entries.sum())
        projected, float32_gram = np.empty((size, size)), is_float32 * np.eye(size)
        projected[:old, :old], float32_gram[:old, :old] = (
            self.projected,
            self.float32_gram,
        )
        projected[:, old:], projected[old:, :old] = entries, entries[:old].T
        projected[old:, old:] = (entries[old:] + entries[old:].T) / 2
        self.projected, self.float32_gram = projected, float32_gram

    def rotate(self, rotation: Array) -> None:
        """Keep only these orthonormal combinations."""
        kept = rotation.shape[1]
        copy_block(combined(self.vectors, rotation), self._vectors[:, :kept])
        copy_block(combined(self.products, rotation), self._products[:, :kept])
        self.projected = rotation.T @ self.projected @ rotation
        self.float32_gram = rotation.T @ self.float32_gram @ rotation

    def get_float32_norms(self, rotation: Array) -> Array:
        return np.sqrt(np.abs((self.float32_gram @ rotation * rotation).sum(axis=0)))
