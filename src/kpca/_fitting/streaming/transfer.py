"""Transfers the sums of a stream to other features, without its past rows.

A sample of those rows gives the new features g directly, but with sampling error. The
old features f are known on the sample and, through their sums, on all rows. So they
serve as control variates, as in the regression estimator of survey sampling (Cochran,
Sampling Techniques, 1977). With g ≈ Bᵀf fitted on the sample,

    scatter(g) ≈ sample_scatter(g) + Bᵀ (scatter(f) - sample_scatter(f)) B

Only the residual g - Bᵀf then has sampling error. The estimate is positive
semi-definite, and at most 1 + MAX_EXTRAPOLATION times the sample's own.
"""

from dataclasses import replace
from math import hypot
from typing import NamedTuple

import numpy as np

from ..._data.arrays import Array
from ..._data.blocks import row_blocks
from ..._linalg.lapack import largest_pairs
from ..._linalg.matmul import matmul
from ..._linalg.spectrum import inverse_roots
from ..features.interface import Features
from ..features.sums import Sums
from ..sample import Sample

# A direction of f may have this many times the variance that the sample shows. Beyond
# that, its coefficients in B rest on too few rows, and are shrunk.
MAX_EXTRAPOLATION = 8
# Directions of f count above this many times the rounding error of its sums.
ROUNDING_MARGIN = 100
# The error estimate is this many standard errors, which allows for heavy tails and for
# the spreading of a repeated eigenvalue.
STANDARD_ERROR_COUNT = 3


class TransferError(NamedTuple):
    """The relative errors that transfers have left in a stream's sums."""

    leading: float = 0.0  # Of the requested eigenvalues.
    overall: float = 0.0  # Of the whole scatter matrix.

    def scale(self, factor: float) -> TransferError:
        return TransferError(factor * self.leading, factor * self.overall)


def transfer_sums(
    sums: Sums,
    error: TransferError,
    old: Features,
    new: Features,
    sample: Sample,
    block_rows: int,
    component_count: int,
) -> tuple[Sums, TransferError]:
    """Estimate the sums of `new`, and their error. `error` is that of `sums`."""
    masses = sample.masses(sums.weight)
    direct = new.add_up(sample.rows, block_rows, weights=masses)
    sampling_variance = (1 - sample.chances) @ (masses / sums.weight) ** 2
    if not sampling_variance:  # The sample holds every row.
        return direct, TransferError()
    control = old.add_up(sample.rows, block_rows, weights=masses)
    axes, sampled = _diagonalize_jointly(control, sums, old.precision, error.overall)
    mean_gap, control_mean = (sums.mean - control.mean) @ axes, control.mean
    del control
    cross = np.zeros((old.width, new.width))
    for span, block in row_blocks(sample.rows, block_rows // 2 + 1, "transfer"):
        weighted = (new.compute(block) - direct.mean) * masses[span, None]
        matmul((old.compute(block) - control_mean).T, weighted, add_to=cross)
    denominators = np.maximum(sampled, (1 - sampled) / MAX_EXTRAPOLATION)
    coefficients = matmul(axes.T, cross) / denominators[:, None]
    del axes, cross

    def add_to_scatter(variances: Array) -> Sums:
        scatter = matmul(coefficients.T, variances[:, None] * coefficients)
        return replace(direct, scatter=np.add(scatter, direct.scatter, order="C"))

    residual = add_to_scatter(sampled - 2 * denominators)
    # The fit of B uses up one degree of freedom for each direction.
    sampling_variance *= len(sample) / max(1, len(sample) - len(sampled))
    added = _estimate_error(
        new.moments(direct).scatter,
        new.moments(residual).scatter,
        min(component_count, new.rank),
    ).scale(STANDARD_ERROR_COUNT * sampling_variance**0.5)
    del residual
    estimate = replace(
        add_to_scatter(1 - 2 * sampled),
        weight=sums.weight,
        mean=direct.mean + mean_gap @ coefficients,
        diagonal=sums.diagonal if new.kernel is old.kernel else direct.diagonal,
    )
    # Successive transfers share most of their sample, and mostly their leading axes.
    leading = error.leading + added.leading
    return estimate, TransferError(leading, hypot(error.overall, added.overall))


def _estimate_error(scatter: Array, residual: Array, count: int) -> TransferError:
    """Return one row's standard errors: twice the covariance of g and its residual."""
    if not (total := scatter.trace()) > 0:
        return TransferError()
    values, vectors = largest_pairs(scatter, count)
    values = values.clip(min=0)
    residuals = (vectors * matmul(residual, vectors)).sum(axis=0).clip(0, values)
    leading = np.sqrt(values * residuals).sum() / values.sum()
    overall = np.sqrt(np.clip(residual.trace() / total, 0, 1))
    return TransferError(2 * float(leading), 2 * float(overall))


def _diagonalize_jointly(
    sample: Sums, whole: Sums, precision: np.dtype, error: float
) -> tuple[Array, Array]:
    """Find V and a with Vᵀ sample V = diag(a) and Vᵀ whole V = diag(1 - a)."""
    joint = replace(whole, scatter=whole.scatter + sample.scatter).full_scatter()
    scales = inverse_roots(joint.diagonal().clip(min=0))
    joint *= scales
    joint *= scales[:, None]
    values, vectors = largest_pairs(joint, len(joint))
    rounding = np.finfo(precision).eps * len(joint) ** 0.5
    # Directions within the error of earlier transfers would amplify that error.
    threshold = max(ROUNDING_MARGIN * rounding, values[0] * error**2)
    rank = max(1, int(np.count_nonzero(values > threshold)))
    whitener = vectors[:, :rank] * scales[:, None] * inverse_roots(values[:rank])
    del joint, vectors
    fractions, rotation = largest_pairs(sample.mapped(whitener).scatter, rank)
    return matmul(whitener, rotation), fractions.clip(0, 1)
