"""The exact fit for the linear and cosine kernels: PCA, on its smaller side."""

from contextlib import suppress

import numpy as np

from ..._backends.choice import FLOAT32_REACH
from ..._backends.dots import FORMED_SIZE
from ..._data.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Rows,
    as_float64,
    float_dtype,
    frozen,
    host,
    is_sparse,
    sparse_rows,
)
from ..._kernels.kernel import Kernel
from ..._linalg.columns import extreme_signs, scale_columns
from ..._linalg.request import Request
from ..._model.expansion import Subspace
from ..._model.model import Model
from ..._runtime.threads import blas_threads
from ..fit import Fit
from .deviations import Deviations, dense_deviations
from .principal import Components, Level, graded_components, solve_level
from .streamed import TallDeviations, WideDeviations

# Below this many multiply-adds, float32 arithmetic would save under a millisecond.
FLOAT32_WORK = 1e8
# The kernel matrix keeps the stated accuracy down to this share of its top eigenvalue.
KERNEL_RANGE = 1e-7
# Scaling a row to length 1 leaves at most this relative error in an entry.
UNIT_ERROR = 4 * float(np.finfo(FLOAT64).eps)


def prefers_axes(X: Rows, request: Request) -> bool:
    """Whether to fit axes in input space, which for sparse rows may be too large."""
    rows, columns = X.shape
    if not is_sparse(X) or columns <= rows:
        return True
    count = request.n_components if isinstance(request.n_components, int) else rows
    if columns * count <= max(8 * X.nnz, 2**24):
        return True
    # Only axes keep the components of small columns beside those of large ones.
    squares = np.bincount(X.indices, as_float64(X.data) ** 2)
    largest = np.sort(squares[squares > 0])[-count:]
    return bool(largest.size and largest[0] < KERNEL_RANGE * largest[-1])


def fit_linear(
    kernel: Kernel, X: Rows, request: Request, row_weights: Array | None = None
) -> Fit:
    """Fit a framed linear or cosine kernel. Any `row_weights` are positive."""
    size, width = X.shape
    formula = kernel.formula
    rows, columns, level = _first_level(kernel, X, request, row_weights)
    found = level.components
    centre = (np.zeros(width) if formula.centre is None else formula.centre)[columns]
    if not level.answers(request):
        job = f"A {kernel.name} kernel on {size:,} rows with columns of mixed scales"
        memory = rows.memory + rows.held_bytes
        request.budget.require(memory, job, "standardize the columns")
        rows = rows.held()
        rows.memory = memory
        found = graded_components(rows, level, request, centre)
    if formula.unit:  # Parallel rows differ only by the rounding of their scaling.
        rounding = rows.total * (UNIT_ERROR * centre) ** 2 @ found.axes**2
        last_index = np.flatnonzero(found.values > rounding).max(initial=-1)
        found = found.first(int(last_index) + 1)
    values, axes, vectors = _sized(found, rows, request)
    signs = extreme_signs(vectors, rows.dtype)
    scale_columns(vectors, signs, out=vectors)
    axes = _widened(axes * signs, columns, width)
    mean = _widened(rows.loadings[0] / rows.total**0.5, columns, width)
    subspace = Subspace(
        kernel,
        None,
        axes,
        mean @ axes,
        rows.dtype,
        mean_weights=mean,
        mean_norm=float(mean @ mean),
    )
    model = Model(
        subspace,
        "exact",
        values,
        level.trace,
        n_samples=rows.total,
        n_features=width,
        sparse=is_sparse(X),
    )
    return Fit(
        model,
        float_dtype(X),
        frozen(host(X)),
        vectors,
        row_weights=row_weights,
        solver=level.solver,
    )


def linear_components(model: Model) -> Array:
    """Give the unit axes of a linear or cosine model, of any method, one to a row.

    A component whose eigenvalue is zero has a row of zeros, as its scores are.
    """
    subspace = model.subspace
    if subspace.basis is None:
        return subspace.weights.T
    return (subspace.kernel.formula.shifted(subspace.basis).T @ subspace.weights).T


def _first_level(
    kernel: Kernel, X: Rows, request: Request, weights: Array | None
) -> tuple[Deviations, Array | slice, Level]:
    """Solve in the rows' own float32 if that saves time and resolves all, else not."""
    narrow = type(X) is np.ndarray and X.dtype == FLOAT32 and not kernel.formula.unit
    if narrow and X.size * min(X.shape) >= FLOAT32_WORK:
        with suppress(FloatingPointError):
            rows, columns = _deviations(kernel, X, request, weights, FLOAT32)
            level = solve_level(rows, request)
            in_range = 1 / FLOAT32_REACH < level.trace < FLOAT32_REACH
            if in_range and level.answers(request):
                return rows, columns, level
            del rows, level  # The budget has no room for both attempts.
    rows, columns = _deviations(kernel, X, request, weights, FLOAT64)
    return rows, columns, solve_level(rows, request)


def _deviations(
    kernel: Kernel, X: Rows, request: Request, weights: Array | None, dtype: np.dtype
) -> tuple[Deviations, Array | slice]:
    """Give the rows less their mean, and which columns of X they have.

    The kernel's centre is a median, so the mean that remains is small.
    """
    (size, width), formula = X.shape, kernel.formula

    def required(memory: float) -> float:
        """Add room for the results, and refuse a sum that the budget lacks."""
        exact_count = isinstance(request.n_components, int)
        count = request.first_count(size if exact_count else min(X.shape))
        column_bytes = (24 if weights is None else 32) * (size + width)
        return request.budget.require_for_parameter(
            lambda count: memory + column_bytes * count,
            "n_components",
            count,
            f"A {kernel.name} kernel on {size:,} rows of {width:,} columns",
        )

    rows: Deviations
    columns: Array | slice = slice(None)
    short = type(X) is np.ndarray and min(size, width) <= FORMED_SIZE
    if is_sparse(X):
        memory = required(48 * X.nnz + 24 * width)
        shifted = sparse_rows(formula.shifted(X))
        # Hashed text leaves most columns empty. Rows of zeros alone keep one column.
        is_used = np.zeros(width, bool)
        is_used[shifted.indices if shifted.nnz else 0] = True
        columns = np.flatnonzero(is_used)
        rows = Deviations(shifted[:, columns], weights)
    elif short and (width <= size or not formula.unit):
        kind = TallDeviations if width <= size else WideDeviations
        rows = streamed = kind(X, weights, formula, dtype)
        memory = required(streamed.working_memory())
    else:
        copies = 1 + (formula.unit or (weights is not None and width <= size))
        memory = required(copies * dtype.itemsize * size * width)
        rows = dense_deviations(X, weights, formula, dtype)
    rows.memory = memory
    return rows, columns


def _widened(array: Array, columns: Array | slice, width: int) -> Array:
    """Give zeros to the columns of X that are not among `columns`."""
    if len(array) == width:
        return array
    whole = np.zeros((width, *array.shape[1:]))
    whole[columns] = array
    return whole


def _sized(found: Components, rows: Deviations, request: Request) -> Components:
    """Add the zero components that were asked for, with orthonormal vectors."""
    rank, size = len(found.values), rows.shape[0]
    exact_count = isinstance(request.n_components, int) and not request.remove_zero_eig
    if not exact_count or request.first_count(size) == rank:
        return found._replace(vectors=np.ascontiguousarray(found.vectors))
    values, axes, vectors = request.sized(size, *found)
    vectors[:, rank:] = np.random.default_rng(0).random(vectors[:, rank:].shape)
    with blas_threads(vectors.size * len(values)):
        completed = np.linalg.qr(rows.weighted(vectors, 0.5))[0]
    vectors[:, rank:] = rows.weighted(completed[:, rank:], -0.5)
    return Components(values, axes, vectors)
