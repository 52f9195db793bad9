"""Block Davidson, started from and preconditioned by a low-rank approximation A of K.

A Ritz pair (θ, x) with residual r gets the correction t = (θ - A)⁻¹ r (Davidson 1975;
Morgan and Scott 1986). With E = K - A, the residual of x + t is E t, so each pass
divides the error by about θ / ‖E‖. Three things are added to the textbook method.

Mixed precision. Where K has a float32 copy, that makes all passes but one. The float64
pass multiplies the Ritz vectors once they are nearly converged, so that later float32
products enter only through tiny corrections. The search space records how much of each
vector was multiplied in float32, and that error counts towards its residual.

Probes. An eigenvector h that A misses would never enter the space. So the solver also
solves (σ - K) y = z, for Gaussian z and σ just above the last requested eigenvalue. The
residual of that system keeps its component along h, a standard normal number, until
the space contains h. The solve ends only when all such residuals are too small for it.

No pass for the last correction. After p passes the probes' residuals are about
(E / σ)ᵖ z. So they estimate ‖Eᵖ‖_F (Hutchinson 1989), whose p-th root bounds ‖E‖. Once
‖E‖ ‖t‖ is within the tolerance, the vectors x + t are the result.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .._data.arrays import Array, host, namespace, place
from .lapack import Pairs, largest_pairs
from .operator import Centred
from .orthogonal import combined, compute_column_norms, orthonormal, overlaps
from .search_space import SearchSpace
from .target import Target, zero_level

PROBE_COUNT = 4
# The probability of missing an eigenvalue just above σ. Larger ones are found sooner.
MISS_PROBABILITY = 5e-7
# A is too inexact to divide by a gap that is a smaller share of θ than this.
MIN_GAP = 0.01
# Only a probe can have found a direction if A has under this share of its eigenvalue.
MIN_APPROXIMATED_SHARE = 0.25
# The corrections after the float64 pass were measured to stay under this many expected
# residuals. They are longer where close eigenvalues make each pass gain little.
MIN_CORRECTION_NORM, CORRECTION_NORM_PER_RATE = 30, 1e4
# The bound on a float32 product's error is about this many times a typical error.
BOUND_RATIO = 200
# A float32 error beyond this share of the allowed residual calls for a float64 pass.
MAX_ERROR_SHARE = 0.8
# The float32 copy is dropped if that bound exceeds this share of an eigenvalue.
MAX_FLOAT32_ERROR = 1e-3


class Approximation(Protocol):
    """A = U diag(values) Uᵀ, with orthonormal U and descending positive values."""

    values: Array

    def coordinates(self, vectors: Array) -> Array:
        """Uᵀ vectors, in main memory."""

    def combination(self, coordinates: Array) -> Array:
        """U coordinates, on the operator's device."""


@dataclass(frozen=True)
class Shape:
    """The sizes of an iteration. They follow the problem alone, never free memory."""

    count: int

    @property
    def start_count(self) -> int:
        """A ranks close eigenvalues wrongly, so the first pass takes a few more."""
        return self.count + 2 + self.count // 8

    @property
    def width(self) -> int:
        """The most vectors in a pass."""
        return self.start_count + PROBE_COUNT

    @property
    def capacity(self) -> int:
        return max(56, self.width + 2 * (self.count + PROBE_COUNT))

    def memory(self, size: int) -> float:
        vector_count = 2 * self.capacity + 2.5 * self.width
        return 8 * (size * vector_count + 6 * self.capacity**2)


class Davidson:
    """One solve. Its values, residuals and errors are in the unit of the space."""

    def __init__(
        self,
        operator: Centred,
        float32_operator: Centred | None,
        approximation: Approximation,
        target: Target,
    ) -> None:
        self.operator, self.float32_operator = operator, float32_operator
        self.approximation, self.target = approximation, target
        self.shape, self.count = Shape(target.count), target.count
        self.rng = np.random.default_rng(0)
        probes = self.rng.standard_normal((operator.size, PROBE_COUNT))
        self.probes = place(probes, operator.like)
        unit = approximation.values[0]
        self.space = SearchSpace(self.probes, self.shape.capacity, unit)
        self.noise = 0.0  # The rounding error of a product with `operator`.
        self.float32_error = 0.0  # A bound on that of a product with the copy.
        self.remainder_norm = np.inf  # An estimated upper bound on ‖E‖.
        self.probe_pass_count = 1  # The passes that have improved the probes.
        self.max_residual = 1.0  # The largest relative residual.
        self.excess = np.inf  # The largest ratio of a residual to its tolerance.
        self.previous = np.zeros((0, 0))  # The last step's Ritz coordinates.

    def iterate(self) -> Iterator[Pairs | None]:
        """Yield after each pass, at last with the pairs.

        It stops without them if copies of a repeated eigenvalue may be missing.
        """
        block, _ = orthonormal(self._create_first_block(), self.space.vectors, self.rng)
        is_accurate = False
        while True:
            self._extend_space(block, is_accurate)
            del block
            self._compute_ritz_pairs()
            residuals, norms = self._compute_residuals()
            self._check_probes(norms[self.count :])
            errors = self.float32_error * self.space.get_float32_norms(self.coordinates)
            errors[self.count :] = 0  # A probe needs only a few digits.
            if (vectors := self._get_result(residuals, norms, errors)) is not None:
                break
            yield None
            is_accurate = self._needs_accurate_pass(norms, errors)
            if is_accurate:
                block = self._remove_ritz_vectors(residuals)
            else:
                active = self._select_active(norms, errors)
                block = self._compute_directions(residuals, norms, active)
            del residuals
            block, _ = orthonormal(block, self.space.vectors, self.rng)
        del residuals
        if self._count_probed_directions(vectors) < PROBE_COUNT:
            yield self.values[: self.count] * self.space.unit, host(vectors)

    def _create_first_block(self) -> Array:
        """Return A's leading eigenvectors, and the probes' solutions for A."""
        approximation, count = self.approximation, self.shape.start_count
        probes = self.probes / self.operator.size**0.5
        last = approximation.values[: self.count][-1:] / self.space.unit
        solutions = self._compute_gains(last) * approximation.coordinates(probes)
        leading = np.eye(len(solutions), count)
        block = approximation.combination(np.hstack([leading, solutions]))
        block[:, count:] += probes
        return block

    def _extend_space(self, block: Array, is_accurate: bool) -> None:
        space, single = self.space, self.float32_operator
        if single is not None and not is_accurate:
            space.extend(block, single, is_float32=True)
            bound = single.noise(space.unit) / space.unit
            self.float32_error = max(self.float32_error, bound)
            return
        space.extend(block, self.operator, is_float32=False)
        self.noise = self.operator.noise(space.unit) / space.unit
        if single is not None:
            measured = single.distance_from(self.operator) / space.unit
            self.float32_error = max(self.float32_error, measured)
            if not self.float32_error < MAX_FLOAT32_ERROR * self.values[self.count - 1]:
                space.rotate(np.eye(len(space))[:, -block.shape[1] :])
                self.float32_operator, self.float32_error = None, 0.0
                self.previous = np.zeros((0, 0))

    def _compute_ritz_pairs(self) -> None:
        """Also set the coordinates, shift and tolerance of each pair and probe."""
        space, target = self.space, self.target
        values, rotation = largest_pairs(space.projected.copy(), len(space))
        required_count = target.needed(values * space.unit, self.noise * space.unit)
        count = self.count = min(self.count, required_count)
        last = values[count - 1 : count]
        zero = zero_level(max(values[0], 1), self.noise)
        sigma = max((last + target.slack(last, self.noise))[0], zero)
        # A probe's y is the Galerkin solution among the other Ritz vectors.
        self.probe_coordinates = overlaps(space.vectors, self.probes)
        others, gaps = rotation[:, count:], sigma - values[count:, None]
        solutions = others @ (others.T @ self.probe_coordinates / gaps)
        self.values, self.rotation = values, rotation
        self.coordinates = np.hstack([rotation[:, :count], solutions])
        probe_count = solutions.shape[1]
        self.shifts = np.r_[np.maximum(values[:count], zero), [sigma] * probe_count]
        self.tolerances = target.allowed(values[:count], self.noise)

    def _compute_residuals(self) -> tuple[Array, Array]:
        """Return the pairs' K x - θ x and the probes' z - (σ - K) y, with norms."""
        space, count = self.space, self.count
        inside = space.projected @ self.coordinates
        inside[:, count:] += self.probe_coordinates
        residuals = combined(space.products, self.coordinates)
        residuals[:, count:] += self.probes
        residuals = combined(space.vectors, -inside, add_to=residuals)
        norms = compute_column_norms(residuals)
        if (norms[:count] / self.tolerances).max() > self.excess / 2:
            # What lies within the space is rounding error, which no pass can remove.
            inside = overlaps(space.vectors, residuals)
            residuals = combined(space.vectors, -inside, add_to=residuals)
            norms = compute_column_norms(residuals)
        self.excess = (norms[:count] / self.tolerances).max()
        return residuals, norms

    def _check_probes(self, norms: Array) -> None:
        """Drop the probes once they rule out a missed eigenvalue. σ can only rise."""
        if not norms.size:
            return
        power = np.sqrt(np.mean(norms**2)) ** (1 / self.probe_pass_count)
        self.remainder_norm = self.shifts[-1] * power
        # A standard normal number lies within ±t with a probability under 0.8 t.
        if (0.8 * norms.max()) ** PROBE_COUNT < MISS_PROBABILITY:
            self.probes = self.probes[:, :0]

    def _get_result(
        self, residuals: Array, norms: Array, errors: Array
    ) -> Array | None:
        """Return the eigenvectors, if they meet the tolerance with or without t."""
        count, approximation = self.count, self.approximation
        norms, errors, shifts = norms[:count], errors[:count], self.shifts[:count]
        rates = np.minimum(self.remainder_norm / shifts, 1)
        if self.probes.shape[1] or (rates * norms + errors > self.tolerances).any():
            return None
        vectors = combined(self.space.vectors, self.rotation[:, :count])
        if (norms + errors <= self.tolerances).all():
            return vectors
        # t = (r + U g Uᵀ r) / θ leaves a part of r unsolved, where g was clipped.
        residuals, gains = residuals[:, :count], self._compute_gains(shifts)
        coordinates = approximation.coordinates(residuals)
        values = approximation.values[:, None] / self.space.unit
        unsolved = (values * (1 + gains) / shifts - gains) * coordinates
        corrections = approximation.combination(gains * coordinates / shifts)
        corrections = combined(residuals, np.diag(1 / shifts), add_to=corrections)
        bounds = self.remainder_norm * compute_column_norms(corrections)
        bounds += np.linalg.norm(unsolved, axis=0) + errors
        if (bounds > self.tolerances).any():
            return None
        # Removing the components along the Ritz vectors keeps the result orthonormal.
        mixing = np.eye(count) - overlaps(vectors, corrections)
        return combined(vectors, mixing, add_to=corrections)

    def _needs_accurate_pass(self, norms: Array, errors: Array) -> bool:
        """Whether to make the float64 pass now, so that one such pass will do."""
        count, tol, previous = self.count, self.target.tol, self.max_residual
        self.max_residual = (norms / self.shifts)[:count].max()
        if (errors[:count] <= MAX_ERROR_SHARE * self.tolerances).all():
            return False
        rate = min(1, self.max_residual / previous) if previous else 0
        error = self.float32_error / self.shifts[count - 1]
        threshold = tol / (
            error * (MIN_CORRECTION_NORM + CORRECTION_NORM_PER_RATE * rate)
        )
        if self.noise:  # A float64 pass was made, and another must be the last.
            threshold = min(threshold, tol)
        typical_error = (errors / self.shifts).max() / BOUND_RATIO
        return bool(self.max_residual * rate < max(threshold, typical_error, tol))

    def _select_active(self, norms: Array, errors: Array) -> Array:
        """Pairs that are down to the float32 error wait for the float64 pass."""
        count = self.count
        is_unconverged = np.full(len(norms), bool(self.probes.shape[1]))
        is_unconverged[:count] = (norms + errors)[:count] > self.tolerances
        is_improvable = is_unconverged & (norms > errors / BOUND_RATIO)
        return np.flatnonzero(is_improvable if is_improvable.any() else is_unconverged)

    def _compute_gains(self, shifts: Array) -> Array:
        """θ (θ - A)⁻¹ is I + U diag(g) Uᵀ. Return a column g for each shift θ."""
        values = self.approximation.values[:, None] / self.space.unit
        gains: Array = shifts / np.maximum(shifts - values, MIN_GAP * shifts) - 1
        gains[: self.shape.start_count] = 0  # The space has better pairs than these.
        return gains

    def _precondition(self, residuals: Array, shifts: Array) -> Array:
        """Multiply each column by θ (θ - A)⁻¹, in place."""
        coordinates = self.approximation.coordinates(residuals)
        coordinates *= self._compute_gains(shifts)
        residuals += self.approximation.combination(coordinates)
        return residuals

    def _remove_ritz_vectors(self, residuals: Array) -> Array:
        """Take the requested vectors out of the space, and return them corrected."""
        count, shifts = self.count, self.shifts[: self.count]
        relative = combined(residuals[:, :count], np.diag(1 / shifts))
        block = self._precondition(relative, shifts)
        block = combined(self.space.vectors, self.rotation[:, :count], add_to=block)
        # Close eigenvalues would mix their float32 products into the requested vectors.
        gaps = shifts[-1] - self.values[count : self.shape.start_count]
        is_close = self.float32_error**2 / BOUND_RATIO > gaps * self.tolerances[-1] / 4
        if close_count := int(is_close.sum()):
            neighbours = self.rotation[:, count : count + close_count]
            block = namespace(block).hstack(
                [block, combined(self.space.vectors, neighbours)]
            )
        self._restart(0, dropped_count=count + close_count)
        self.previous = np.zeros((0, 0))
        return block

    def _compute_directions(
        self, residuals: Array, norms: Array, active: Array
    ) -> Array:
        self.probe_pass_count += int(active[-1] >= self.count)
        divisors = norms[active] + (norms[active] == 0)
        block = combined(residuals, np.eye(len(norms))[:, active] / divisors)
        current = self.rotation[:, active[active < self.count]]
        if len(self.space) + len(active) > self.shape.capacity:
            current = self._restart(len(active)).T @ current
        self.previous = current
        return self._precondition(block, self.shifts[active])

    def _restart(self, width: int, dropped_count: int = 0) -> Array:
        """Free `width` columns. As in LOBPCG, the last step's Ritz vectors stay too.

        The first `dropped_count` Ritz vectors go. Returns the applied rotation.
        """
        size = len(self.space)
        kept_count = min(size, self.shape.capacity - width)
        previous = np.pad(self.previous, ((0, size - len(self.previous)), (0, 0)))
        others = np.hstack([self.coordinates[:, self.count :], previous])
        others = others[:, : kept_count - self.count if kept_count < size else 0]
        leading = self.rotation[:, : kept_count - others.shape[1]]
        rotation = np.linalg.qr(np.hstack([leading, others]))[0][:, dropped_count:]
        self.space.rotate(rotation)
        return rotation

    def _count_probed_directions(self, vectors: Array) -> int:
        """Count the directions that only the probes can have found.

        A probe finds one copy of a repeated eigenvalue, and cannot detect the others.
        """
        approximation, values = self.approximation, self.values[: self.count]
        is_nonzero = values >= self.shifts[: self.count]
        roots = np.sqrt(approximation.values / self.space.unit)[:, None]
        factor = (roots * approximation.coordinates(vectors))[:, is_nonzero]
        factor /= np.sqrt(values[is_nonzero])
        shares = np.linalg.eigvalsh(factor.T @ factor)
        return int((shares < MIN_APPROXIMATED_SHARE).sum())
