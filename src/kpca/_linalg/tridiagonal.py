"""A few top eigenpairs, from a tridiagonal reduction that stops once they are proven.

After m of Householder's steps, the matrix is similar to

    [ T         β eₘ e₁ᵀ ]
    [ β e₁ eₘᵀ  B        ]

with T tridiagonal. The steps are a Lanczos process, so T's top pairs soon have
residuals at rounding level. A Lanczos process can miss an eigenvalue, and does miss its
copies, but here B is at hand to rule that out. By Haynsworth's inertia formula, the
matrix has as many eigenvalues above σ as T has, if B + β² [(σ - T)⁻¹]ₘₘ e₁ e₁ᵀ has
none above σ.
"""

from collections.abc import Callable
from math import sqrt

import numpy as np
from scipy.linalg.lapack import dgtsv, dormqr, dpotrf, dstein, dsterf, spotrf

from .._data.arrays import FLOAT64, Array
from .._native import BUILDS
from .matmul import aligned, get_padded_length

EPSILON = float(np.finfo(FLOAT64).eps)
# These two are in units of the reduction's rounding error, the norm times EPSILON.
RESIDUAL = 4  # LAPACK's own pairs have residuals of about this size.
TIE = 100  # Copies of one eigenvalue come out no further apart than this.
# With this factor between tries, failed tries cost about as much as needless steps.
GROWTH = 1.3
# A sum of a few thousand float64 squares has at most this relative error.
SUM_ERROR = 1e-12


@np.errstate(over="ignore", invalid="ignore")  # Casts take the unset triangle along.
def top_pairs(
    matrix: Array, count_of: Callable[[Array], int], least: int, most: int, whole: bool
) -> tuple[Array, Array] | None:
    """Give rising pairs, or None if there are over `most` or inverse iteration fails.

    `count_of` says from rising eigenvalues how many are wanted, which is at least
    `least`. With `whole`, no early stop is tried. Only the upper triangle is read.
    """
    reduction, eps = _Reduction(matrix), float(np.finfo(matrix.dtype).eps)
    # A kernel's spectrum usually needs about this many.
    steps = len(matrix) if whole else 2 * least + 20
    while reduction.steps < len(matrix):
        values = reduction.advance(min(steps, len(matrix)))
        rounding = EPSILON * max(values[-1], -values[0])
        if (count := count_of(values * reduction.unit)) <= min(most, len(values)):
            values = values[-count:]
            # A float32 matrix deserves fewer digits, but of even its least eigenvalue.
            slack = TIE * eps * abs(values[0])
            vectors = reduction.converged_vectors(values, slack + RESIDUAL * rounding)
            level = values[0] + slack + TIE * rounding
            if vectors is not None and reduction.holds_all(level):
                return values * reduction.unit, reduction.restore(vectors)
        steps = int(GROWTH * steps)
    return None


class _Reduction:
    """A matrix over its `unit`, after some of Householder's steps."""

    def __init__(self, matrix: Array) -> None:
        self.size, self.dtype, self.steps = len(matrix), matrix.dtype, 0
        side = get_padded_length(self.size)
        # One block serves all. With several, malloc would return them to the system
        # after each fit, and the page faults would double the time of the next.
        memory = aligned(2 * side**2, FLOAT64)
        self.work, self.spare = memory[: side**2].reshape(side, side), memory[side**2 :]
        self.factors = np.zeros(self.size)
        self.native = BUILDS[FLOAT64]
        if matrix.dtype != FLOAT64 or not matrix.flags.c_contiguous:
            given, matrix = matrix, self._spare_square(self.size, FLOAT64)
            matrix[:] = given
        self.unit = self.native.begin_reduction(matrix, self.work)

    def _spare_square(self, size: int, dtype: np.dtype) -> Array:
        return self.spare.view(dtype)[: size**2].reshape(size, size)

    def advance(self, steps: int) -> Array:
        """Go on until T has `steps` rows, and give its eigenvalues."""
        work = self.work
        self.squares = self.native.reduce_rows(work, self.factors, self.steps, steps)
        self.steps, self.beta = steps, float(work[steps - 1, steps])
        self.diagonal = work.diagonal()[:steps].copy()
        self.band = work.diagonal(1)[: steps - 1].copy()
        return dsterf(self.diagonal, self.band)[0]

    def converged_vectors(self, values: Array, residual: float) -> Array | None:
        """Give T's vectors for `values`, if they are the matrix's within `residual`."""
        blocks = np.ones(self.steps, np.intc)
        ends = blocks * self.steps
        # The lowest pair converges last, so a try of that alone saves most failures.
        for tried in values[:1], values:
            vectors, failed = dstein(self.diagonal, self.band, tried, blocks, ends)
            if failed or not abs(self.beta * vectors[-1]).max() <= residual:
                return None
        return vectors

    def holds_all(self, level: float) -> bool:
        """Whether T has as many eigenvalues above `level` as the matrix has."""
        rest = self.work[self.steps : self.size, self.steps : self.size]
        if not rest.size:
            return True
        band, last = -self.band, np.zeros(self.steps)
        last[-1] = self.beta**2
        *_, solution, singular = dgtsv(band, level - self.diagonal, band, last)
        if singular:
            return False
        # No eigenvalue of B is further from their mean than all of them are together.
        mean, lift = rest.trace() / len(rest), solution[-1]
        spread = sqrt(max(self.squares - (1 - SUM_ERROR) * len(rest) * mean**2, 0))
        if mean + spread + max(lift, 0) < level:
            return True
        gaps = np.negative(rest, out=self._spare_square(len(rest), self.dtype))
        gaps.ravel()[:: len(rest) + 1] += level
        gaps[0, 0] -= lift
        cholesky = dpotrf if self.dtype == FLOAT64 else spotrf
        return not cholesky(gaps.T, lower=1, clean=0, overwrite_a=1)[1]

    def restore(self, vectors: Array) -> Array:
        """Turn vectors of T into vectors of the matrix."""
        side, count = len(self.work), vectors.shape[1]
        full = np.zeros((side, count), order="F")
        full[: self.steps] = vectors
        # The reflectors act on all rows but the first, so view them from one entry on.
        entries = self.work.ravel()[1 : 1 + side * self.steps]
        reflectors, factors = entries.reshape(-1, side).T, self.factors[: self.steps]
        # More workspace makes LAPACK group the reflectors, which pays for many vectors.
        room = count if count < 32 else 64 * count + 4160
        full[1:] = dormqr("L", "N", reflectors, factors, full[1:], room)[0]
        return full[: self.size]
