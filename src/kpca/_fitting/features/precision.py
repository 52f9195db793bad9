"""The cheapest arithmetic for the sums in which every kept component is accurate.

Sums cannot be redone in a stream, so this is decided beforehand, by a small fit to a
sample. Rounding changes an entry of the scatter matrix S by about ε√(SᵢᵢSⱼⱼ), and so
the eigenvalue of a component with weights w by about ε Σ Sᵢᵢwᵢ².
"""

from dataclasses import dataclass

import numpy as np

from ..._backends.choice import kernel_evaluator
from ..._backends.scatter import ROUNDING_STEP
from ..._data.arrays import FLOAT32, FLOAT64, Array, Rows, as_float64, is_sparse
from ..._kernels.kernel import Kernel
from ..._linalg.lapack import largest_pairs
from ..._linalg.matmul import matmul
from ..._linalg.spectrum import inverse_roots
from ..sample import Sample
from .interface import Features

# These are the stated accuracies, over the factor of 20 that a gap of 5% between
# eigenvalues costs the scores.
TOLERANCES = {FLOAT32: 2e-3 / 20, FLOAT64: 1e-6 / 20}
# Sums are rounded in runs of about this many rows, whose errors then average out.
RUN_ROWS = 256
MOST_RUNS = 256  # A pilot cannot show that there are distinct rows for more.
# With a larger condition, plain sums lose the last components of the whole spectrum.
WHOLE_SPECTRUM_CONDITION = 1e8
# The features' squares must stay well inside each dtype's range.
RANGES = {FLOAT32: (1e-24, 1e24), FLOAT64: (1e-270, 1e270)}


def tuned[SomeFeatures: Features](
    features: SomeFeatures, pilot: Sample, total: float, wanted: int | float | None
) -> SomeFeatures:
    """`wanted` is `n_components`. The features start in float64, without a mix.

    The `pilot` stands for rows of `total` weight.
    """
    single = is_single(features.kernel, features.basis, pilot.rows)
    if not single and features.is_bounded:  # Nothing magnifies their errors.
        return features
    if (trial := _Trial.of(features, pilot, total, wanted)) is None:
        low, high = RANGES[FLOAT64]
        in_range = low < features.gains.max() ** -2 < high
        lossy = features.condition > WHOLE_SPECTRUM_CONDITION or not in_range
        return features.precise() if lossy else features
    if not trial.sums_suffice(FLOAT64):
        return features.precise()
    if not (single and trial.sums_suffice(FLOAT32) and trial.float32_tiles_suffice()):
        return features
    rounded = features.is_bounded and trial.steps_suffice()
    return features.changed(precision=FLOAT32, rounded=rounded)


def is_single(kernel: Kernel, basis: Rows, rows: Rows) -> bool:
    """Only float32 rows on a dense basis can have float32 tiles."""
    return bool(rows.dtype == FLOAT32 and not is_sparse(basis) and kernel.is_built_in)


def float32_errors(
    function: Kernel, basis: Rows, weights: Array, rows: Rows
) -> tuple[Array, Array] | None:
    """Give centred scores and their errors on float32 tiles, unless those are large."""
    scores = kernel_evaluator(function, basis).projector(weights)(as_float64(rows))
    errors = (
        kernel_evaluator(function, basis, FLOAT32).projector(weights)(rows) - scores
    )
    scores -= scores.mean(axis=0)
    allowed = 2 * TOLERANCES[FLOAT32] * abs(scores).max(axis=0)
    return (scores, errors) if (abs(errors) <= allowed).all() else None


@dataclass(frozen=True)
class _Trial:
    """A fit to a few rows, in float64. Its variances are for a weight of one."""

    features: Features
    rows: Rows
    shares: Array  # Each row stands for this share of the data.
    runs: float  # The data's sums take about this many equal runs.
    distinct: int  # This many of the rows differ.
    squares: Array  # These are the features' mean squares,
    spreads: Array  # and these their variances.
    variances: Array  # These belong to the components,
    weights: Array  # which have these weights on the basis.

    @classmethod
    def of(
        cls, features: Features, pilot: Sample, total: float, wanted: int | float | None
    ) -> _Trial | None:
        """Give None if the pilot is too small to show the wanted components."""
        most, shares = len(pilot) // 2, pilot.masses(total) / total
        count = min(features.rank, wanted if isinstance(wanted, int) else most + 1)
        if most == 0 or (count > most and not isinstance(wanted, float)):
            return None
        rows = as_float64(pilot.rows)
        values = features.evaluator(rows).features(rows)
        features.kernel.require_finite(values)
        centred = (values - shares @ values) * np.sqrt(shares)[:, None]
        coordinates = features.embed(centred)
        products = matmul(coordinates, coordinates.T)
        whole = products.trace()
        variances, vectors = largest_pairs(products, count)
        if isinstance(wanted, float):
            # The sample's spectrum falls faster than that of all the rows.
            needed = 1 + int((variances.cumsum() < wanted * whole).sum())
            if (count := min(features.rank, 2 * needed)) > most:
                return None
        variances = variances[:count].clip(min=0)
        axes = coordinates.T @ vectors[:, :count] * inverse_roots(variances)
        runs = max(1.0, total / float(shares @ pilot.weights) / RUN_ROWS)
        # Copies of a row repeat its errors. Their number tells how few rows differ.
        distinct = len(np.unique(values.sum(axis=1)))
        copies = len(pilot) - distinct
        kinds = distinct**2 / (2 * copies) if copies else np.inf
        return cls(
            features,
            pilot.rows,
            shares,
            runs=min(runs, MOST_RUNS, kinds / RUN_ROWS),
            distinct=distinct,
            squares=shares @ values**2,
            spreads=np.einsum("ij,ij->j", centred, centred),
            variances=variances,
            weights=features.weights(axes),
        )

    def sums_suffice(self, dtype: np.dtype) -> bool:
        noise = float(np.finfo(dtype).eps) * self.spreads / self.runs**0.5
        # An unlucky component's error is a few times the typical one.
        accurate = noise @ self.weights**2 < TOLERANCES[dtype] / 4 * self.variances
        # A component that rounding makes up is at most about a quarter of this.
        # Similar rows in one run round alike, and so err up to √RUN_ROWS times more.
        spurious = RUN_ROWS**0.5 * noise @ self.features.gains
        in_range = RANGES[dtype][0] < self.spreads.max() < RANGES[dtype][1]
        return bool(in_range and accurate.all() and spurious < self.variances[-1])

    def float32_tiles_suffice(self) -> bool:
        features, tolerance = self.features, TOLERANCES[FLOAT32]
        # The features' own rounding errors add this variance.
        blur = np.finfo(FLOAT32).eps ** 2 * self.squares @ features.gains
        if not blur < tolerance * self.variances[-1]:
            return False
        found = float32_errors(
            features.function, features.basis, self.weights, self.rows
        )
        if found is None:
            return False
        # An error that follows a score does not average out, and mixes components.
        scores, errors = (each - self.shares @ each for each in found)
        units = inverse_roots(self.variances)
        mixing = (errors * units).T * self.shares @ (scores * units)
        return bool(abs(mixing).max() < tolerance / 4)

    def steps_suffice(self) -> bool:
        """Whether 16-bit features would do. Only distinct rows average their error."""
        noise = ROUNDING_STEP**2 / 12 * self.features.gains.max() / self.distinct
        return bool(noise < (TOLERANCES[FLOAT32] / 2) ** 2 * self.variances[-1])
