"""A symmetric matrix that Python code computes, as strips of its lower triangle."""

from collections.abc import Callable, Iterator

import numpy as np

from .._data.arrays import FLOAT64, Array
from .._data.blocks import spans
from .._linalg.matmul import matmul
from .._linalg.operator import Operator

HEIGHT = 256  # A strip has this many rows, and runs from the first column to them.
# The function that fills a strip is allowed this many bytes of its own.
FILLING_MEMORY = 2**24


class Strips(Operator):
    """The strips that `reserve` makes room for are kept, and the rest recomputed.

    Either way a product has the same bits.
    """

    dtype = FLOAT64

    def __init__(self, size: int, fill: Callable[[slice, Array], object]) -> None:
        """`fill(rows, out)` writes the first entries of those rows into `out`."""
        self.size, self.fill = size, fill
        self._diagonal: Array | None = None
        self.reserve(0)

    def _strips(self) -> Iterator[tuple[slice, Array]]:
        diagonal = np.empty(self.size)
        for span in spans(self.size, HEIGHT):
            if (strip := self.stored.get(span.start)) is None:
                self.fill(span, strip := np.empty((span.stop - span.start, span.stop)))
                # Rounding may have left the function not quite symmetric.
                square = strip[:, span]
                square[:] = (square + square.T) / 2
                if strip.nbytes <= self.room:
                    self.stored[span.start] = strip
                    self.room -= strip.nbytes
            diagonal[span] = strip[:, span].diagonal()
            yield span, strip
        self._diagonal = diagonal

    def __matmul__(self, vectors: Array) -> Array:
        product = np.zeros(vectors.shape)
        for span, strip in self._strips():
            before = slice(span.start)
            matmul(strip, vectors[: span.stop], add_to=product[span])
            matmul(strip[:, before].T, vectors[span], add_to=product[before])
        return product

    def dense(self) -> Array:
        matrix = np.empty((self.size, self.size))
        for span, strip in self._strips():
            matrix[span, : span.stop], matrix[: span.stop, span] = strip, strip.T
        return matrix

    def diagonal(self) -> Array:
        if self._diagonal is None:
            self @ np.zeros((self.size, 1))
        assert self._diagonal is not None
        return self._diagonal

    def trace(self) -> float:
        return float(self.diagonal().sum())

    def working_memory(self, width: int) -> float:
        filling = min(FILLING_MEMORY, 64 * self.size**2)
        return filling + 8 * self.size * (2 * min(HEIGHT, self.size) + 4 * width)

    def optional_memory(self) -> float:
        return 4 * self.size * (self.size + HEIGHT)

    def reserve(self, size: float) -> None:
        self.room = size
        self.stored: dict[int, Array] = {}
