"""Tells a matrix of distances from a matrix of similarities."""

import numpy as np

from .._data.arrays import Array, as_float64, host
from .given import DISTANCE_ROUNDING

MAX_SAMPLE_SIZE = 256  # A principal submatrix of this size is decomposed.


def has_zero_diagonal(matrix: Array) -> bool:
    typical = float(abs(matrix[:: len(matrix) // 64 + 1]).max())
    return float(abs(matrix.diagonal()).max()) <= DISTANCE_ROUNDING * typical


def resembles_distances(matrix: Array) -> bool:
    """Whether a matrix has a zero diagonal, and the centred spectrum of distances.

    That spectrum is mostly negative. So may that of affinities be, since zeroing their
    diagonal lowers every eigenvalue. But that shift leaves the spectrum's skewness,
    which is positive for affinities and negative for distances.
    """
    if len(matrix) < 3 or not has_zero_diagonal(matrix):
        return False
    step = len(matrix) // MAX_SAMPLE_SIZE + 1
    sample = as_float64(host(matrix[::step, ::step]))
    if not sample.min() >= -DISTANCE_ROUNDING * (largest := sample.max()) < 0:
        return False
    # These orthonormal columns span the complement of the constant vector.
    basis = np.linalg.qr(np.ones((len(sample), 1)), "complete")[0][:, 1:]
    values = np.linalg.eigvalsh(
        basis.T @ (sample / largest + sample.T / largest) @ basis
    )
    skewness = ((values - values.mean()) ** 3).sum()
    return bool(values[-1] < -values[0] / 2 and (skewness <= 0 or values[-1] <= 0))
