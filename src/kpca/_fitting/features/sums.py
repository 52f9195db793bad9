"""The first two moments of the rows' features. Those of two parts merge."""

from dataclasses import dataclass

import numpy as np

from ..._backends.scatter import Scatter
from ..._data.arrays import Array, Rows, as_float64, host
from ..._data.blocks import row_blocks
from ..._linalg.matmul import matmul
from ..._model.members import DOUBLE, Members, State
from ..._runtime.threads import blas_threads

SHIFT_ROWS = 24  # Their mean is near enough to that of all rows.


@dataclass(frozen=True)
class Sums:
    """All are weighted, and in float64."""

    weight: float  # Without sample weights, this is the number of rows.
    mean: Array
    scatter: Array  # It is about the mean, and only its lower triangle holds it.
    diagonal: float  # This is the sum of k(x, x).

    @classmethod
    def of(
        cls,
        sums: Scatter,
        X: Rows,
        block_rows: int,
        first_row: int = 0,
        weights: Array | None = None,
    ) -> Sums:
        """Pass X through empty `sums`, block by block."""
        evaluator, shift, diagonal, weight = sums.evaluator, None, 0.0, 0.0
        block_rows = min(block_rows, evaluator.scatter_rows)
        for span, block in row_blocks(X, block_rows, "sums", first_row):
            part = None if weights is None else weights[span]
            if part is not None and not part.all():
                if not part.any():
                    continue
                kept = np.flatnonzero(part)
                block, part = block[kept], part[kept]
            # Sums about a point near the block's mean round least, in sorted rows too.
            stride = block.shape[0] // SHIFT_ROWS + 1
            typical = slice(None, None, stride) if part is None else _heaviest(part)
            features = as_float64(sums.features(block[typical]))
            mean = features.mean(axis=0)
            variance = ((features - mean) ** 2).mean(0).sum()
            if shift is None:
                shift = mean
            elif ((mean - shift) ** 2).sum() > variance / 2:
                sums.move_origin(mean - shift, weight)
                shift = mean
            weight += block.shape[0] if part is None else float(part.sum())
            sums.add(block, shift, part)
            own = host(evaluator.diagonal(block))
            diagonal += float(own.sum() if part is None else own @ part)
        total, scatter = host(sums.total), host(sums.matrix)
        if shift is None:
            return cls(0.0, total, scatter, 0.0)
        _add_outer(scatter, total, -1 / weight)
        return cls(weight, host(shift) + total / weight, scatter, diagonal)

    def __add__(self, other: Sums) -> Sums:
        if other.weight == 0:
            return self
        weight, step = self.weight + other.weight, other.mean - self.mean
        scatter, share = self.scatter + other.scatter, other.weight / weight
        _add_outer(scatter, step, self.weight * share)
        diagonal = self.diagonal + other.diagonal
        return Sums(weight, self.mean + step * share, scatter, diagonal)

    def scale(self, factor: float) -> Sums:
        """Return the sums with every weight multiplied by `factor`."""
        if factor == 1:
            return self
        weight, diagonal = factor * self.weight, factor * self.diagonal
        return Sums(weight, self.mean, factor * self.scatter, diagonal)

    def full_scatter(self) -> Array:
        lower = np.tri(len(self.mean), dtype=bool)
        return np.where(lower, self.scatter, self.scatter.T)

    def mapped(self, matrix: Array) -> Sums:
        """Give the sums of features @ matrix."""
        scatter = matmul(matrix.T, matmul(self.full_scatter(), matrix))
        scatter = np.ascontiguousarray(scatter)
        return Sums(self.weight, self.mean @ matrix, scatter, self.diagonal)

    def members(self) -> State:
        return {
            "weight": self.weight,
            "mean": self.mean,
            "scatter": self.scatter,
            "diagonal": self.diagonal,
        }

    @classmethod
    def restore(cls, members: Members, size: int) -> Sums:
        mean = members.take("mean", DOUBLE, size)
        scatter = members.take("scatter", DOUBLE, size, size)
        weight, diagonal = (members.take(n, DOUBLE) for n in ("weight", "diagonal"))
        return cls(weight, mean, scatter, diagonal)


def _heaviest(weights: Array) -> Array:
    """A row of little weight may lie far from the mean, so these choose the shift."""
    heaviest = np.argsort(weights)[-SHIFT_ROWS:]
    return heaviest[2 * weights[heaviest] >= weights[heaviest[-1]]]


def _add_outer(matrix: Array, vector: Array, factor: float) -> None:
    """Add to the lower triangle of a C-ordered matrix, in place."""
    from scipy.linalg.blas import dsyr

    with blas_threads():
        dsyr(factor, vector, a=matrix.T, overwrite_a=True)
