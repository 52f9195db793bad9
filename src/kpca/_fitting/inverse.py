"""The learned inverse: kernel ridge regression from the scores to the rows."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, solve
from scipy.linalg.blas import dtrsm

from .._backends.choice import kernel_evaluator
from .._backends.evaluator import Evaluator
from .._data.arrays import FLOAT32, FLOAT64, Array, Rows, host, squared_norms
from .._data.blocks import spans
from .._kernels.framing import spread_rows
from .._kernels.kernel import Kernel
from .._kernels.stationary import RBF
from .._linalg.lapack import largest_pairs
from .._linalg.matmul import matmul
from .._linalg.operator import Operator
from .._linalg.spectrum import inverse_roots
from .._linalg.target import RELATIVE_ZERO
from .._model.expansion import Expansion
from .._runtime.memory import Budget
from .._runtime.report import progress
from .._runtime.threads import blas_threads
from .gamma import resolve_gamma

LANDMARK_COUNT = 288  # The rank of the Nyström approximation is at most this.
# The residual's relative norm, a tenth of the stated accuracy for scores of each dtype.
TOLERANCES = {FLOAT32: 1e-4, FLOAT64: 1e-7}
GROUP_WIDTH = 128  # Conjugate gradients solve for this many columns at a time.
MAX_ITERATIONS = 1000


def require_inverse_memory(
    kernel: Kernel, shape: tuple[int, ...], alpha: float, budget: Budget
) -> float:
    """Return the least bytes for rows of this shape, or refuse them."""
    size, width = shape
    memory = _estimate_cholesky_memory(size, width)
    if _can_iterate(kernel, size, alpha):
        vector_count = 2 * width + 3 * LANDMARK_COUNT + 8 * min(width, GROUP_WIDTH)
        memory = min(memory, 8 * size * vector_count)
    budget.require(
        memory,
        f"fit_inverse_transform=True on {size:,} rows",
        "omit it, so that inverse_transform finds pre-images",
    )
    return memory


def _estimate_cholesky_memory(size: int, width: int) -> float:
    return size * (9 * size + 16 * width)


def _can_iterate(kernel: Kernel, size: int, alpha: float) -> bool:
    is_definite = kernel.is_definite or not kernel.suits_scores
    return is_definite and alpha > 0 and size > 4 * LANDMARK_COUNT


def learn_inverse(
    kernel: Kernel,
    scores: Array,
    X: Rows,
    alpha: float,
    budget: Budget,
    row_weights: Array | None = None,
) -> Expansion:
    """Find the map from scores to rows. It is fitted to the rows less their mean.

    With S the roots of the weights, this solves (S K S + αI) c = S Y, and S c are the
    coefficients that repeated rows would have between them.
    """
    if scores.shape[1] == 0:
        raise ValueError("There are no components to learn an inverse from.")
    if kernel.takes_objects:
        raise ValueError(
            "fit_inverse_transform=True needs rows of numbers, and these are objects."
        )
    memory = require_inverse_memory(kernel, X.shape, alpha, budget)
    rows = host(X).astype(FLOAT64)
    mean = np.average(rows, axis=0, weights=row_weights)
    roots = np.sqrt(np.ones(len(rows)) if row_weights is None else row_weights)[:, None]
    if not kernel.suits_scores:
        kernel = RBF(gamma_rule="median")
    # Scores have units of their own, so a rule for gamma must look at them afresh.
    kernel = replace(kernel, centre=None, anchored=False)
    # Copies of a row get scores that differ by the solver's error.
    noise = float(np.finfo(scores.dtype).eps ** 0.5 * np.median(abs(scores)))
    kernel = resolve_gamma(kernel, scores, weights=row_weights, resolution=noise)
    evaluator = kernel_evaluator(kernel, scores.astype(FLOAT64))
    rows -= mean
    rows *= roots
    weights = None
    if _can_iterate(kernel, len(rows), alpha):
        # A Cholesky factorization costs as much as this many iterations.
        max_iterations = len(rows) // (6 * (rows.shape[1] + 16))
        if not budget.allows(_estimate_cholesky_memory(*rows.shape)):
            max_iterations = MAX_ITERATIONS
        operator = evaluator.operator()
        system = _RidgeSystem(kernel, scores, operator, roots, alpha)
        if system.remainder <= TOLERANCES[scores.dtype] * alpha:
            weights = system.solve_approximation(rows)
        elif max_iterations > 1:
            memory += operator.working_memory(min(rows.shape[1], GROUP_WIDTH))
            operator.reserve(budget.spare(operator.optional_memory(), memory))
            weights = system.solve_iteratively(rows, max_iterations)
        del system, operator
    if weights is None:
        weights = _solve_directly(evaluator, roots, rows, alpha, kernel, budget)
    weights *= roots
    return Expansion(kernel, scores, weights, -mean)


class _RidgeSystem:
    """S K S + αI, with the Nyström approximation F Fᵀ of S K S.

    The kernel matrix of a few scores has nearly low rank. S K S - F Fᵀ is positive
    semi-definite, so with F Fᵀ in its place, the solution's relative residual is at
    most that matrix's trace over α. Where that is too large, F Fᵀ preconditions
    conjugate gradients (Frangella, Tropp and Udell 2023).
    """

    def __init__(
        self,
        kernel: Kernel,
        scores: Array,
        operator: Operator,
        roots: Array,
        alpha: float,
    ) -> None:
        self.operator, self.roots, self.alpha = operator, roots, alpha
        self.tolerance = TOLERANCES[scores.dtype]
        scores = scores.astype(FLOAT64)
        landmarks = kernel_evaluator(kernel, spread_rows(scores, LANDMARK_COUNT))
        gram = landmarks.gram()
        kernel.require_finite(gram)
        values, vectors = largest_pairs(gram, LANDMARK_COUNT)
        is_kept = values > RELATIVE_ZERO * values[0]
        is_kept[0] = True
        whitener = vectors[:, is_kept] * inverse_roots(values[is_kept].clip(min=0))
        factor = matmul(landmarks.cross_gram(scores), whitener)
        factor *= roots
        values, vectors = np.linalg.eigh(matmul(factor.T, factor))
        trace = float(operator.diagonal() @ roots[:, 0] ** 2)
        self.remainder = abs(trace - values.sum()) + 4 * np.finfo(FLOAT64).eps * trace
        # By Woodbury's identity, α (F Fᵀ + αI)⁻¹ = I - G Gᵀ with this G.
        self.factor = matmul(factor, vectors / np.sqrt(values.clip(min=0) + alpha))

    def solve_approximation(self, targets: Array) -> Array:
        """Return (F Fᵀ + αI)⁻¹ targets."""
        coordinates = matmul(self.factor.T, targets) / -self.alpha
        return matmul(self.factor, coordinates, add_to=targets / self.alpha)

    def solve_iteratively(self, targets: Array, max_iterations: int) -> Array | None:
        """Return None if conjugate gradients do not converge in time."""
        solution = np.zeros_like(targets)
        for span in spans(targets.shape[1], GROUP_WIDTH):
            if not self._iterate(targets[:, span], solution[:, span], max_iterations):
                return None
        return solution

    def _iterate(self, targets: Array, solution: Array, max_iterations: int) -> bool:
        roots, residual, direction = self.roots, targets.copy(), np.zeros(1)
        # The coefficients' error can be many times the residual.
        max_squares = (self.tolerance / 1000) ** 2 * squared_norms(targets.T)
        previous_energy = np.ones(targets.shape[1])
        for _ in progress(range(max_iterations), "learned inverse"):
            gradient = self.solve_approximation(residual)
            energy = np.einsum("ij,ij->j", residual, gradient)
            direction = gradient + direction * _ratio(energy, previous_energy)
            product = roots * (self.operator @ (roots * direction))
            product += self.alpha * direction
            step = _ratio(energy, np.einsum("ij,ij->j", direction, product))
            solution += step * direction
            residual -= step * product
            previous_energy = energy
            if (squared_norms(residual.T) <= max_squares).all():
                return True
        return False


def _ratio(above: Array, below: Array) -> Array:
    """0 for a column that is solved, or constant."""
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)


def _solve_directly(
    evaluator: Evaluator,
    roots: Array,
    targets: Array,
    alpha: float,
    kernel: Kernel,
    budget: Budget,
) -> Array:
    size = evaluator.size
    budget.require(
        _estimate_cholesky_memory(*targets.shape),
        f"fit_inverse_transform=True with alpha={alpha:g} on {size:,} rows",
        "omit it, so that inverse_transform finds pre-images",
    )
    matrix = evaluator.gram()
    kernel.require_finite(matrix)
    matrix *= roots
    matrix *= roots.T
    matrix.flat[:: size + 1] += alpha
    options = {"overwrite_a": True, "check_finite": False}
    try:
        with blas_threads(size**3):
            if not kernel.is_definite:
                return solve(matrix.T, targets, assume_a="sym", **options)
            factor, _ = cho_factor(matrix.T, lower=True, **options)
            # From the right, rows in C order need no copy, and BLAS is faster too.
            divide = partial(dtrsm, 1, factor, side=1, lower=1, overwrite_b=1)
            return divide(divide(targets.T, trans_a=1)).T
    except LinAlgError:
        raise ValueError(
            f"The learned inverse is singular with alpha={alpha:g}. Raise alpha."
        ) from None
