"""The exact fit: the centred kernel matrix's eigenvectors."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._backends.choice import tile_dtype
from ..._data.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Rows,
    dense,
    float_dtype,
    frozen,
    host,
    is_sparse,
)
from ..._kernels.framing import spread_rows
from ..._kernels.kernel import Kernel
from ..._linalg.columns import extreme_signs, scale_columns
from ..._linalg.operator import Centred, Matrix, Widened
from ..._linalg.positive import positive_sum
from ..._linalg.request import FLOAT32_TOL, Request
from ..._linalg.spectrum import Spectrum, inverse_roots, solve
from ..._model.expansion import Subspace
from ..._model.model import Model
from ..._runtime.report import warn
from ..._runtime.threads import Job, current_job
from ..fit import Fit, working
from ..gamma import warn_if_near_identity
from ..linear.fit import fit_linear, prefers_axes
from .matrix import KernelMatrix, OperatorOf, own_operator
from .precomputed import column_means
from .solvers import FactorSolvers

# float32 serves if the last eigenvalue is this many times its rounding error.
LEAST_SIGNAL = 1000
# Rows under this share of the mean weight hardly show in the eigenvectors.
LIGHT = 1e-4


@dataclass(frozen=True)
class Problem:
    """A framed kernel on rows whose weights, if they have any, average 1."""

    kernel: Kernel
    X: Rows
    weights: Array | None
    request: Request
    triangle: OperatorOf = own_operator

    def matrix(self, dtype: np.dtype) -> tuple[Centred, FactorSolvers | None]:
        """Return the operator, and its Cholesky factor's solvers if it has one."""
        kernel, X = self.kernel, self.X
        if kernel.is_precomputed:
            held = Matrix if float_dtype(X) == dtype else Widened
            return Centred(held(dense(X)), self.weights), None
        if kernel.needs_whole_matrix:
            job, size = f"A callable kernel on {X.shape[0]:,} rows", 8 * X.shape[0] ** 2
            self.request.budget.require(size, job)
        matrix = KernelMatrix(kernel, X, self.weights, dtype, self.triangle)
        has_factor = kernel.is_built_in and kernel.is_definite
        solvers = FactorSolvers(matrix, self.request) if has_factor else None
        return matrix.operator, solvers

    def solve(self, dtype: np.dtype) -> tuple[Centred, Spectrum, float | None]:
        """The operator, its pairs, and its total variance if that is known by now."""
        (operator, factor), request = self.matrix(dtype), self.request
        total, definite = None, self.kernel.is_definite
        if not definite and isinstance(request.n_components, float):
            total = positive_sum(operator, request.budget, is_for_count=True)
        spectrum = solve(
            operator,
            request,
            definite,
            total,
            None if factor is None else factor.get_solvers(),
            None if factor is None else factor.count,
            self.kernel.clips_negative_eigenvalues,
        )
        return operator, spectrum, operator.trace() if definite else total

    def total_variance(self, dtype: np.dtype, unit: float, n_jobs: int | None) -> float:
        """For an indefinite kernel, once the fit is over."""
        with working(Job(n_jobs), self.kernel):
            return unit * positive_sum(self.matrix(dtype)[0], self.request.budget)


def fit_exact(
    kernel: Kernel,
    X: Rows,
    request: Request,
    row_weights: Array | None = None,
    triangle: OperatorOf = own_operator,
) -> Fit:
    """`X` holds finite floats, and belongs to the fit from here on.

    `row_weights` are positive. `triangle` makes the operator for every pass.
    """
    kernel, size = kernel.framed(X), X.shape[0]
    if kernel.is_linear and prefers_axes(X, request):
        return fit_linear(kernel, X, request, row_weights)
    if is_sparse(X) and X.dtype == FLOAT32:  # Even float64 tiles need no more digits.
        request = replace(request, tol=request.tol or FLOAT32_TOL)
    if request.n_components is None and float_dtype(X) == FLOAT32:
        request = replace(request, is_float32=True)
    unit = 1.0 if row_weights is None else float((row_weights / size).sum())
    weights = None if row_weights is None else row_weights / unit
    problem = Problem(kernel, X, weights, request, triangle)
    # float32 resolves only the larger components, and all of them reach far below.
    dtype = FLOAT64 if request.n_components is None else float_dtype(X)
    dtype = tile_dtype(kernel, X, dtype)
    operator, (values, vectors, solver), total = problem.solve(dtype)
    if _is_swamped(operator, values):
        del operator, vectors
        operator, (values, vectors, solver), total = problem.solve(FLOAT64)
    means = (
        column_means(dense(X), operator.shares)
        if kernel.is_precomputed
        else operator.means
    )
    # A row's share of its own mean says nothing of its neighbours.
    alike = means + kernel.anchored + (1 / size - operator.shares)
    warn_if_near_identity(kernel, size, alike)
    _warn_if_constant(kernel, X, values)
    rows = frozen(host(X))
    subspace, vectors = _subspace(kernel, rows, operator, means, values, vectors)
    if row_weights is not None:
        vectors /= unit**0.5
    later = replace(problem, X=rows, triangle=own_operator).total_variance
    model = Model(
        subspace,
        "exact",
        unit * values,
        partial(later, operator.dtype, unit, current_job().n_jobs)
        if total is None
        else unit * total,
        n_samples=size if row_weights is None else float(row_weights.sum()),
        n_features=X.shape[1],
        sparse=is_sparse(X),
    )
    return Fit(model, float_dtype(X), rows, vectors, solver=solver)


def _subspace(
    kernel: Kernel,
    rows: Rows,
    operator: Centred,
    means: Array,
    values: Array,
    vectors: Array,
) -> tuple[Subspace, Array]:
    """Also give the eigenvectors as scores over √λ, which repeated rows would have."""
    scales = inverse_roots(values)
    weights = operator.coefficients(vectors)  # This centres a new row's kernel values.
    subspace = partial(
        Subspace,
        kernel,
        None if kernel.is_precomputed else rows,
        precision=operator.dtype,
        mean_weights=operator.shares,
        mean_norm=float(operator.shares @ means),
    )
    if operator.weights is not None:
        light = np.flatnonzero(operator.weights < LIGHT)
        vectors /= operator.roots[:, None].clip(min=LIGHT**0.5)
        if light.size:
            unsigned = subspace(weights=weights * scales, bias=means @ weights * scales)
            vectors[light] = unsigned.map(unsigned, rows[light], "light rows") * scales
    signs = extreme_signs(vectors, operator.dtype)
    scale_columns(vectors, signs, vectors)
    scale_columns(weights, signs * scales, weights)
    return subspace(weights=weights, bias=means @ weights), vectors


def _is_swamped(operator: Centred, values: Array) -> bool:
    """Whether float32's rounding spoils a component that was asked for.

    A sample cannot tell: one wild row is enough to dwarf all the other components.
    """
    if operator.dtype != FLOAT32 or not values.size:
        return False
    return bool(values[-1] < LEAST_SIGNAL * operator.noise(values[0]))


def _warn_if_constant(kernel: Kernel, X: Rows, values: Array) -> None:
    """A sigmoid saturates on unscaled rows, and then tells none of them apart."""
    if values.any() or not kernel.uses_gamma:
        return
    rows = spread_rows(X)
    if abs(rows[1:] - rows[:-1]).sum() > 0:
        warn(
            f"With gamma={kernel.gamma:.3g} the {kernel.name} kernel has the same "
            "value for all these rows, so every component is zero. Scale the columns, "
            "or choose a gamma that suits them."
        )
