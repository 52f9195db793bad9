"""Block Lanczos, with full reorthogonalisation and thick restarts.

It needs nothing but products, and the fewest multiplied vectors, but many passes.
Tall arrays stay on the operator's device. The projected problem goes to LAPACK.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, log10
from typing import NamedTuple

import numpy as np

from .._data.arrays import Array, host, squared_norms
from .lapack import Pairs, largest_pairs
from .matmul import copy_block, empty_block
from .operator import Operator
from .orthogonal import (
    combined,
    magnitude,
    orthonormal,
    overlaps,
    random_block,
)
from .target import Target


@dataclass(frozen=True)
class Shape:
    """The sizes of an iteration. They follow the problem alone, never free memory."""

    count: int  # This many pairs are wanted.
    width: int  # A block has this many vectors.

    @classmethod
    def choose(cls, target: Target, operator: Operator) -> Shape:
        """Wide blocks need more arithmetic but fewer steps: good for many pairs."""
        many = target.count > 100 or target.amount is not None
        return cls(target.count, max(operator.free_width, 16 if many else 0))

    @property
    def capacity(self) -> int:
        """Vectors in the space before a restart."""
        return (int(2.5 * self.count) // self.width + 13) * self.width

    @property
    def kept(self) -> int:
        """Ritz vectors that survive a restart."""
        return self.count + (self.capacity - self.count) // 3

    @property
    def passes(self) -> float:
        """Products that a typical spectrum needs."""
        return 8 + 3 * self.count / self.width

    def estimate_passes(self, tol: float) -> float:
        """Most passes go to finding the pairs, and few to further digits."""
        return (6 + 4 * self.count / self.width) * (0.5 - 0.065 * log10(tol))

    def fits_dimension(self, size: int) -> bool:
        """Whether a matrix of `size` rows has room for the space and one more block."""
        return self.capacity + self.width <= size

    def get_check_interval(self, size: int) -> int:
        """Return the steps that balance convergence checks against needless steps."""
        return max(1, round(40 * (self.count / size) ** 0.5), self.count**2 // size)

    def memory(self, size: int) -> float:
        vectors = self.capacity + self.kept + 6 * self.width
        return 8 * (size * vectors + 6 * self.capacity**2)

    def may_miss_copies(self, values: Array, slack: Array) -> bool:
        """Whether a repeated eigenvalue fills the block, with smaller ones after it.

        A block finds no more copies than it has random vectors, and the start spends
        one vector on the means.
        """
        copies = self.width - 1
        first, slack = values[:-copies], slack[:-copies]
        filled = first - values[copies - 1 : -1] <= slack
        return bool((filled & (first - values[-1] > slack)).any())


class KrylovSpace:
    """Orthonormal vectors V, the upper triangle of VᵀKV / unit, and the next block."""

    def __init__(
        self, operator: Operator, block: Array, capacity: int, rng: np.random.Generator
    ) -> None:
        self.operator, self.rng = operator, rng
        self.vectors = empty_block(block, capacity)
        self.projected = np.zeros((capacity, capacity))
        self.used, self.unit = 0, 0.0
        self.begin(block)

    @property
    def taken(self) -> Array:
        return self.vectors[:, : self.used]

    def begin(self, block: Array) -> None:
        """Start a sequence of blocks, in the complement of the space so far."""
        self.block, _ = orthonormal(block / magnitude(block), self.taken, self.rng)
        self.coupled = self.used

    def extend(self) -> None:
        """Add the next block, in one pass."""
        new = slice(self.used, self.used + self.block.shape[1])
        copy_block(self.block, self.vectors[:, new])
        self.used = new.stop
        product = self.operator @ self.block
        # The first product sets a unit that keeps squares in range.
        self.unit = self.unit or magnitude(product)
        product *= 1 / self.unit
        neighbours = self.vectors[:, self.coupled : self.used]
        overlap = overlaps(neighbours, product)
        self.projected[self.coupled : self.used, new] = overlap
        product = combined(neighbours, -overlap, add_to=product)
        self.block, self.coupling = orthonormal(product, self.taken, self.rng)
        self.coupled = new.start

    def ritz(self, count: int) -> Pairs:
        """The largest Ritz values, and the coordinates of their vectors."""
        values, rotation = largest_pairs(
            self.projected[: self.used, : self.used].copy(), count, projected=True
        )
        return values * self.unit, rotation

    def residuals(self, rotation: Array) -> Array:
        last = rotation[self.coupled :].T
        return self.unit * np.sqrt(squared_norms(last @ self.coupling))

    def combination(self, rotation: Array) -> Array:
        return combined(self.taken, rotation)

    def noise(self) -> float:
        return self.operator.noise(self.unit * np.abs(self.projected.diagonal()).max())

    def restart(self, values: Array, rotation: Array) -> None:
        """Keep only these Ritz pairs."""
        copy_block(self.combination(rotation), self.vectors[:, : len(values)])
        self.used, self.coupled = len(values), 0
        self.projected[:] = 0
        self.projected[: self.used, : self.used] = np.diag(values / self.unit)

    def grow(self, capacity: int) -> None:
        old, self.vectors = self.vectors, empty_block(self.vectors, capacity)
        copy_block(old[:, : self.used], self.vectors[:, : self.used])
        self.projected = np.pad(self.projected, (0, capacity - len(self.projected)))


class Step(NamedTuple):
    restarts: int
    shape: Shape  # If this has grown, the next step takes the memory for it.
    pairs: Pairs | None = None


def iterate(operator: Operator, shape: Shape, target: Target) -> Iterator[Step]:
    """Yield after each product, at last with the pairs.

    For a target with an amount, the space grows until it suits the count, so no
    product is made twice.
    """
    width, rng = shape.width, np.random.default_rng(0)
    start = operator.start(random_block(rng, operator.size, width, operator.like))
    space, restarts = KrylovSpace(operator, start, shape.capacity, rng), 0
    del start
    amount = None if target.amount is None else target.amount()
    # A few steps come first: a flat spectrum gives any vector a small residual.
    wait = shape.get_check_interval(operator.size)
    next_check = max(shape.count + width * wait, 3 * width)
    while True:
        space.extend()
        full = space.used + width > shape.capacity
        # The projected trace is the sum of all Ritz values.
        short = amount is not None and space.unit * space.projected.trace() < amount
        if not full and (short or space.used < next_check):
            yield Step(restarts, shape)
            continue
        values, rotation = space.ritz(
            space.used if amount is not None else shape.kept if full else shape.count
        )
        noise = space.noise()
        count = target.needed(values, noise)
        wait = shape.get_check_interval(operator.size)
        if count <= space.used:
            residuals = space.residuals(rotation[:, :count])
            excess = (residuals / target.allowed(values[:count], noise)).max()
            if excess <= 1:
                vectors = host(space.combination(rotation[:, :count]))
                yield Step(restarts, shape, (values[:count], vectors))
                return
            digits_per_step = min(3, 2.2 * (width / count) ** 0.5)  # This is at best.
            wait = min(wait, ceil(np.log10(excess) / digits_per_step))
        if full and amount is not None and count > shape.count:
            del rotation
            if count > space.used:
                count = _count_beyond(values, amount, operator.size)
            shape = Shape(max(count, shape.count + width), width)
            yield Step(restarts, shape)
            space.grow(shape.capacity)
        else:
            if full:
                space.restart(values[: shape.kept], rotation[:, : shape.kept])
                restarts += 1
            yield Step(restarts, shape)
        next_check = space.used + width * wait


def _count_beyond(values: Array, amount: float, size: int) -> int:
    """A low guess at the count, when all Ritz values together fall short.

    The first third have settled, and no later eigenvalue exceeds the last of those.
    """
    settled = values[: len(values) // 3]
    bound = len(settled) + (amount - settled.sum()) / settled[-1]
    return int(min(size, max(bound, 2 * len(settled))))
