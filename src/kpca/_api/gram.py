"""The kernel matrix itself."""

import re
from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from .._backends.choice import kernel_evaluator
from .._data.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Rows,
    cast,
    dense,
    device_of,
    float_dtype,
    is_sparse,
    to_device,
)
from .._data.blocks import join_spans
from .._data.objects import holds_objects, object_rows
from .._data.validation import (
    BLOCK_ENTRIES,
    as_rows,
    check_no_gradient,
    checked_rows,
    column_names,
    floats,
    new_rows,
    own_copy,
    require_device,
)
from .._fitting.exact.precomputed import kernel_values
from .._fitting.gamma import resolve_gamma
from .._kernels.formula import Metric
from .._kernels.kernel import Kernel
from .._kernels.names import KernelName
from .._runtime.threads import Job
from .kernels import make_kernel
from .parameters import Gamma, check_parameters

SMALL_ENTRIES = 2**15
FEW = 8  # One size is small beside another from this ratio on.


def gram(
    X: object,
    Y: object = None,
    *,
    kernel: KernelName | Callable[..., object] = "linear",
    gamma: Gamma = None,
    degree: float = 3,
    coef0: float = 1,
    kernel_params: dict[str, Any] | None = None,
    n_jobs: int | None = None,
) -> Array:
    """Compute the kernel between each row of X and each row of Y, with no centring.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_features)
    Y : array-like or sparse matrix of shape (n_others, n_features), default=X
    kernel, gamma, degree, coef0, kernel_params, n_jobs
        As for `KernelPCA`. A rule for `gamma` looks at Y, so that ``gram(X)`` and
        ``gram(X_new, X)`` agree. ``"precomputed"`` returns a copy of X.

    Returns
    -------
    ndarray of shape (n_rows, n_others)
        float32 if all rows are, and float64 otherwise.

    Examples
    --------
    >>> import kpca
    >>> kpca.gram([[0.0], [1.0]], kernel="rbf", gamma=1).round(3)
    array([[1.   , 0.368],
           [0.368, 1.   ]])
    """
    check_parameters(parameters := dict(locals()))
    check_no_gradient("gram", X, Y)
    same, device = Y is None or Y is X, device_of(X)
    require_device(X, device if same else device_of(Y), "Y is")
    Y = X if same else Y
    objects = callable(kernel) and holds_objects(Y)
    try:
        basis = _finite(given := object_rows(Y) if objects else as_rows(Y))
    except ValueError as error:
        if same:
            raise
        # The rows' own values are quoted, and must stay as they are.
        raise ValueError(re.sub(r"'.*'|\bX\b", _as_y, str(error))) from None
    function = make_kernel(parameters, Y, given)
    rows = basis if same else _finite(object_rows(X) if objects else new_rows(X))
    if rows.shape[1] != (wanted := basis.shape[0 if function.is_precomputed else 1]):
        raise ValueError(f"X has {rows.shape[1]} columns, but Y calls for {wanted}.")
    if function.is_precomputed:
        return to_device(kernel_values(function, own_copy(rows)), device)
    if not (same or objects) and (names := column_names(Y)) is not None:
        checked_rows(X, wanted, names, lambda _: rows)
    with Job(n_jobs), np.errstate(over="ignore", invalid="ignore"):
        if function.is_built_in:
            rows, basis = _plain(function, rows, basis)
        function = resolve_gamma(function, basis)
        if function.is_stationary:  # Unanchored, no other kernel has use for a centre.
            function = function.framed(basis).plain()
        return to_device(_matrix(function, rows, basis), device)


def _finite(rows: Rows) -> Rows:
    """The tiles read either order, so a frame's columns need no copy."""
    if type(rows) is np.ndarray and rows.flags.fnc:
        with suppress(ValueError):  # The error below then gives the true place.
            return floats(rows.T).T
    return floats(rows)


def _plain(kernel: Kernel, rows: Rows, basis: Rows) -> tuple[Rows, Rows]:
    """On a small matrix, SciPy's checks take longer than dense arithmetic."""
    few_rows, few_basis = (prod(side.shape) <= SMALL_ENTRIES for side in (rows, basis))
    if kernel.formula.metric != Metric.DOT and not (few_rows and few_basis):
        return rows, basis  # Only dot products join sparse rows and dense ones fast.
    left = dense(rows) if few_rows else rows
    if basis is rows:
        return left, left
    return left, dense(basis) if few_basis else basis


def _matrix(kernel: Kernel, rows: Rows, basis: Rows) -> Array:
    dtype = FLOAT32 if float_dtype(rows) == float_dtype(basis) == FLOAT32 else FLOAT64
    if kernel.is_built_in and _is_better_basis(kernel, rows, basis):
        return cast(_matrix(kernel, basis, rows).T, dtype)
    evaluator = kernel_evaluator(kernel, basis, dtype)
    if rows is basis:
        matrix = cast(evaluator.gram(), dtype)
    elif evaluator.dtype == dtype:
        matrix = evaluator.cross_gram(rows)
    else:
        matrix = join_spans(
            lambda span: cast(evaluator.cross_gram(rows[span]), dtype),
            rows.shape[0],
            BLOCK_ENTRIES // evaluator.size + 1,
        )
    if kernel.is_stationary:
        return matrix
    if kernel.is_definite and FEW * rows.shape[1] < min(matrix.shape):
        # No entry of a definite kernel exceeds the largest on its diagonal.
        for side in rows, basis:
            kernel.require_finite(evaluator.diagonal(side), dtype)
    else:
        kernel.require_finite(matrix)
    return matrix


def _is_better_basis(kernel: Kernel, rows: Rows, basis: Rows) -> bool:
    """A basis is packed whole, but rows go by in blocks that stay in the cache."""
    gathered = is_sparse(basis) and kernel.formula.metric == Metric.DOT
    few = FEW * rows.shape[0] < basis.shape[0] and rows.shape[0] < rows.shape[1]
    return few and (gathered or is_sparse(rows) == is_sparse(basis))


def _as_y(found: re.Match[str]) -> str:
    return "Y" if found[0] == "X" else found[0]
