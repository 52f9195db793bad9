"""Orthonormal axes for the flat that landmarks span in feature space."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dnrm2
from scipy.linalg.lapack import dpotrf, dtrtri

from ..._data.arrays import Array
from ..._kernels.kernel import Kernel
from ..._linalg.lapack import largest_pairs
from ..._linalg.operator import Matrix
from ..._linalg.spectrum import refuse_negative
from ..._runtime.threads import blas_threads

# Sums of kernel values hold the squares of the landmarks' eigenvalues. Below this share
# of the largest, an axis would magnify their rounding error past a millionth.
COARSE_CUT = 1e-10
# An eigenvalue is told from rounding error if it is this many times larger.
NOISE_MARGIN = 100
# A landmark is scaled down if its squared distance is this many times the usual one.
FAR = 16


class _Factor(NamedTuple):
    axes: Array
    signs: Array
    coarse: int
    condition: float


@dataclass(frozen=True)
class Span:
    """The kernel values of a row with the landmarks, times `axes`, are coordinates.

    Each axis has weights that add up to 0, so anchoring the kernel changes nothing. One
    axis may depend on the others; dot products of coordinates are right all the same.
    """

    axes: Array
    signs: Array  # These are their squared lengths, which are 1 for a definite kernel.
    coarse: int  # This many first axes are above `COARSE_CUT`.
    condition: float  # This is at least the ratio of their extreme eigenvalues.
    origin: Array  # These weights add up to 1, and give a point of the flat.

    @classmethod
    def of(cls, kernel: Kernel, gram: Array, indefinite: bool = False) -> Span:
        """Factor the landmarks' kernel matrix. Refuse it if wrongly `indefinite`."""
        kernel.require_finite(gram)
        # A few far landmarks would set every threshold, were they not scaled down.
        scales = _scales(gram)
        origin = scales**2 / (scales @ scales)
        at_origin = gram @ origin
        matrix = gram - at_origin[:, None]
        matrix -= origin @ matrix
        matrix *= scales
        matrix *= scales[:, None]
        operator = Matrix(matrix)
        operator.hidden_norm = float(
            (abs(gram.diagonal()) + abs(at_origin)) @ scales**2
        )
        with blas_threads(len(gram) ** 3):
            factor = _by_cholesky(operator, scales)
            factor = factor or _by_eigenpairs(kernel, operator, indefinite)
        axes = factor.axes
        axes *= scales[:, None]
        axes -= np.outer(origin, axes.sum(axis=0))
        return cls(*factor, origin)

    def interpolant(self, values: Array) -> Array:
        """Give the weights of the direction that has these values at the landmarks.

        They are met up to a constant, and only along the coarse axes.
        """
        axes, signs = self.axes[:, : self.coarse], self.signs[: self.coarse]
        return axes @ (signs * (values @ axes))


def _scales(gram: Array) -> Array:
    """Give 1 for most landmarks, and less for those far out in feature space."""
    own, some = gram.diagonal(), slice(None, None, len(gram) // 32 + 1)
    distances = np.sort(own[:, None] - 2 * gram[:, some] + own[some], axis=1)
    # Up to half of the landmarks may be far ones, so a median would not do.
    distances = distances[:, (distances.shape[1] + 2) // 4]
    usual = FAR * np.sort(distances)[len(gram) // 4]
    return (
        np.sqrt(usual / distances.clip(min=usual)) if usual > 0 else np.ones(len(own))
    )


def _by_cholesky(operator: Matrix, null: Array) -> _Factor | None:
    """This is several times cheaper, and serves if no axis needs to be cut.

    `null` is the vector that centring has sent to 0.
    """
    largest = dnrm2(operator.matrix.ravel())
    filled = np.outer(null, null * (largest / (null @ null)))
    filled += operator.matrix
    factor, failed = dpotrf(filled.T, lower=True, overwrite_a=True)
    if failed:
        return None
    inverse, _ = dtrtri(factor, lower=True, overwrite_c=True)
    smallest = np.float64(dnrm2(inverse.T.ravel())) ** -2
    if not smallest > max(COARSE_CUT * largest, NOISE_MARGIN * operator.noise(largest)):
        return None
    return _Factor(inverse.T, np.ones(len(null)), len(null), largest / smallest)


def _by_eigenpairs(kernel: Kernel, operator: Matrix, indefinite: bool) -> _Factor:
    values, vectors = largest_pairs(operator.matrix, operator.size)
    if not (kernel.is_definite or indefinite):
        refuse_negative(values, operator, 'Use method="exact"')
    sizes = abs(values) if indefinite else values
    order = np.argsort(-sizes, kind="stable")
    noise = operator.noise(float(abs(values).max()))
    order = order[sizes[order] > NOISE_MARGIN * noise]
    if len(order) == 0:
        return _Factor(np.zeros((operator.size, 1)), np.ones(1), 1, 1.0)
    sizes, axes = sizes[order], vectors.take(order, axis=1)
    axes /= np.sqrt(sizes)
    coarse = int((sizes > COARSE_CUT * sizes[0]).sum())
    return _Factor(axes, np.sign(values[order]), coarse, sizes[0] / sizes[coarse - 1])
