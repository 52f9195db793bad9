"""The matrix that a user gives in place of rows: kernel values, or distances."""

from dataclasses import replace

import numpy as np

from ..._data.arrays import (
    FLOAT64,
    Array,
    Rows,
    as_float64,
    cast,
    dense,
    float_dtype,
    host,
    place,
)
from ..._data.blocks import join_spans, spans
from ..._kernels.distances import has_zero_diagonal, resembles_distances
from ..._kernels.given import PrecomputedDistance
from ..._kernels.kernel import Kernel
from ..._linalg.matmul import matmul
from ..._linalg.operator import Centred, Matrix
from ..._model.model import Model
from ..._runtime.memory import Budget

# Sampling noise stays below this share of the centred matrix. A triangle does not.
MOST_ASYMMETRY = 0.1
HARMLESS = 1e-9  # The solver's own residual is as large as this asymmetry.
# A strip of X and one of its transpose stay in the cache, and use whole cache lines.
STRIP_ROWS, STRIP_ENTRIES = 16, 2**15
PROBES = 8  # This many random vectors take no longer than one.


def require_matrix(X: object) -> None:
    if getattr(X, "ndim", None) == 1:
        raise ValueError(
            "X must be a square matrix, but it is a vector. If it comes from pdist, "
            "pass scipy.spatial.distance.squareform(X)."
        )


def check_not_triangular(X: Rows) -> None:
    """Raise if one triangle holds only zeros or NaN, as Mash and FastANI write it."""
    if not X.shape[0] == X.shape[1] > 2:
        return
    for name, side in ("tril", X), ("triu", X.T):
        if (abs(dense(side[:1, 1:])) > 0).any():
            continue
        is_filled = abs(dense(host(side))) > 0
        if not np.triu(is_filled, 1).any() and np.tril(is_filled, -1).any():
            raise ValueError(
                "X is triangular, but a precomputed matrix needs both halves. Mirror "
                f"it: np.{name}(X) + np.{name}(X, {-1 if name == 'tril' else 1}).T. If "
                "its diagonal was left out too, set that with np.fill_diagonal."
            )


def require_square(kernel: Kernel, X: Rows) -> None:
    kernel.formula.require_domain(X)
    if X.shape[0] != X.shape[1]:
        raise ValueError(
            f'With kernel="{kernel.name}", X must be a square matrix, with a value for '
            f"each pair of training rows; got shape {tuple(X.shape)}."
        )


def kernel_values(kernel: Kernel, rows: Rows) -> Rows:
    """Turn precomputed rows into the kernel's values, which most already are."""
    if not isinstance(kernel, PrecomputedDistance):
        return rows
    kernel.formula.require_domain(rows)
    values = kernel.formula.apply(rows)
    values *= kernel.factor
    return values


def checked_matrix(kernel: Kernel, X: Array, budget: Budget) -> Array:
    """Give the kernel matrix that a square X stands for, symmetric once centred."""
    if isinstance(kernel, PrecomputedDistance):
        if not has_zero_diagonal(X):
            raise ValueError(
                "A matrix of distances has zeros on its diagonal, and X does not. If "
                'it holds similarities, use kernel="precomputed".'
            )
        _require_copy(
            X,
            budget,
            "Squaring the distances",
            'pass -X**2 / 2 with kernel="precomputed"',
        )
        X = kernel_values(kernel, X)
    elif resembles_distances(X):
        raise ValueError(
            "The precomputed kernel looks like distances: it is 0 between a row and "
            "itself, and larger elsewhere. If it holds distances, use "
            'kernel="precomputed_distance". If it holds similarities, pass X + 1, here '
            "and to transform; centring removes the constant."
        )
    operator = Centred(Matrix(X))
    probes = place(np.random.default_rng(0).standard_normal((len(X), PROBES)), X)
    products = operator @ probes
    # Seen through random vectors, a matrix keeps its share of asymmetry.
    seen = host(probes.T @ products)
    largest = float(abs(X[:64]).max())
    # Each of those sums has n² terms, and partial sums that grow as √n.
    growth = len(X) * (10 + 2 * len(X) ** 0.5)
    rounding = growth * float(np.finfo(operator.dtype).eps) * largest
    if abs(seen - seen.T).max() > HARMLESS * abs(seen).max() + rounding:
        _require_copy(X, budget, "Taking the symmetric part", "pass (X + X.T) / 2")
        return _symmetric_part(X)
    return X


def _require_copy(X: Array, budget: Budget, job: str, remedy: str) -> None:
    strips = 32 * max(STRIP_ROWS * len(X), min(STRIP_ENTRIES, len(X) ** 2))
    size = float_dtype(X).itemsize * len(X) ** 2 + strips
    budget.require(size, f"{job} of {len(X):,} rows", remedy)


def _symmetric_part(X: Array) -> Array:
    size, step = len(X), max(STRIP_ROWS, STRIP_ENTRIES // len(X))
    shares = place(np.full((size, 1), 1 / size), X)
    rows, columns = (matmul(side, shares)[:, 0] for side in (X, X.T))
    unit = float(max(X.max(), -X.min()))  # This keeps the squares in range.
    whole = lopsided = 0.0
    for span in spans(size, step):
        ours = as_float64(X[span]) - rows[span, None] - columns + rows.mean()
        theirs = as_float64(X.T[span]) - columns[span, None] - rows + rows.mean()
        whole += float(((ours / unit) ** 2).sum())
        lopsided += float((((ours - theirs) / unit) ** 2).sum())
    if lopsided > MOST_ASYMMETRY**2 * whole:
        raise ValueError(
            "The precomputed matrix is not symmetric, even after centring. Check it, "
            "or pass (K + K.T) / 2."
        )
    # New rows are centred by the columns' means. Where those differ from the rows' by
    # more than the noise would make them, the difference is real and must stay.
    offsets = (columns - rows) / 2
    if float(((offsets / unit) ** 2).sum()) * size**2 < lopsided:
        offsets = 0 * offsets
    return join_spans(
        lambda span: cast(X[span] / 2 + X.T[span] / 2 + offsets, float_dtype(X)),
        size,
        step,
    )


def serving(model: Model, kept: Array | None, width: int) -> Model:
    """Make a model of `checked_matrix` take new rows as the user has them.

    They have `width` columns, of which only those that are `kept` carry weight.
    """
    subspace, kernel = model.subspace, model.kernel
    if isinstance(kernel, PrecomputedDistance):
        subspace = replace(subspace, weights=kernel.factor * subspace.weights)
    if kept is not None:
        weights = np.zeros((width, subspace.width + 1), FLOAT64)
        weights[kept] = subspace.all_weights
        subspace = replace(
            subspace, weights=weights[:, :-1].copy(), mean_weights=weights[:, -1].copy()
        )
    return replace(model, subspace=subspace, n_features=width)


def column_means(matrix: Array, shares: Array) -> Array:
    """A new row is centred by these, which need not equal the means of the rows."""
    return host(matmul(matrix.T, place(shares[:, None], matrix)))[:, 0]
