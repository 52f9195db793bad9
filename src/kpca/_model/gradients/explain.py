"""Which columns drive a row's scores, and which its reconstruction error."""

from collections.abc import Callable

import numpy as np

from ..._data.arrays import (
    Array,
    Rows,
    as_float64,
    dense,
    float_dtype,
    place,
    squared_norms,
)
from ..._kernels.formula import unit_rows
from ..._runtime.threads import blas_threads
from ..expansion import Subspace
from .interface import Gradient
from .metrics import gradient_of


def shares_function(subspace: Subspace, sparse: bool) -> Callable[[Rows], Array]:
    """The function from rows to their columns' shares of the squared gradient."""
    gradient = _gradient(subspace, sparse, "Contributions need")

    def shares(X: Rows) -> Array:
        slopes = _on_dense_rows(gradient.of_error, as_float64(X))
        subspace.kernel.require_finite(slopes)
        squares = unit_rows(slopes)
        squares *= squares
        # Where the gradient vanishes, no column stands out.
        squares[squared_norms(squares) == 0] = 1 / X.shape[1]
        return squares

    return shares


def jacobian_function(subspace: Subspace, sparse: bool) -> Callable[[Rows], Array]:
    """The function from rows to the slopes of their scores along each column."""
    gradient = _gradient(subspace, sparse, "A Jacobian needs")

    def jacobian(X: Rows) -> Array:
        if not subspace.width:
            return place(np.empty((X.shape[0], 0, X.shape[1])), X)
        slopes = _on_dense_rows(gradient.of_scores, X)
        if not subspace.kernel.is_stationary:
            subspace.kernel.require_finite(slopes, float_dtype(X))
        return slopes

    return jacobian


def _gradient(subspace: Subspace, sparse: bool, need: str) -> Gradient:
    if sparse:
        raise ValueError(
            f"{need} a fit to dense rows with a named kernel, and this one had sparse "
            "rows."
        )
    if not subspace.kernel.is_built_in:
        raise ValueError(
            f"{need} the kernel's gradient: fit dense rows with a named kernel, not a "
            "precomputed or callable one."
        )
    return gradient_of(subspace)


def _on_dense_rows(function: Callable[[Array], Array], X: Rows) -> Array:
    with blas_threads(), np.errstate(over="ignore", invalid="ignore"):
        return function(dense(X))
