"""From the rows that a user gave to an exact fit of them."""

from dataclasses import replace

import numpy as np

from ..._data.arrays import Array, Rows, dense, frozen, host, place
from ..._data.weights import normalize_weights, require_weight
from ..._kernels.kernel import Kernel
from ..._linalg.request import Request
from ..._runtime.threads import current_job
from ..fit import Fit, working
from ..gamma import resolve_gamma
from .fit import fit_exact
from .matrix import OperatorOf
from .precomputed import checked_matrix, require_square, serving


def fit_rows(
    kernel: Kernel,
    X: Rows,
    weights: Array | None,
    request: Request,
    borrowed: bool,
    triangle: OperatorOf | None = None,
) -> Fit:
    """X holds finite floats. If it is `borrowed`, the user may still change it.

    A row of weight zero is dropped, as if it had never been there. A cluster's
    `triangle` makes the operator for every pass over the kernel matrix.
    """
    count, kept = X.shape[0], None
    if kernel.is_precomputed:
        require_square(kernel, X)
    if weights is not None and not weights.all():
        require_weight(weights.sum())
        kept = np.flatnonzero(weights)
        X, weights, borrowed = X[place(kept, X)], weights[kept], False
    weights = normalize_weights(weights)
    kernel = resolve_gamma(kernel, X, weights=weights)
    with working(current_job(), kernel):
        if kernel.is_precomputed:
            square = dense(X if kept is None else X[:, place(kept, X)])
            matrix = checked_matrix(kernel, square, request.budget)
            if matrix is not square:
                request = replace(request, budget=request.budget.less(matrix.nbytes))
            fit = fit_exact(kernel, matrix, request, weights)
            model = serving(fit.model, kept, count)
            fit = replace(fit, model=model, rows=frozen(host(X)))
        elif triangle is None:
            fit = fit_exact(kernel, X, request, weights)
        else:
            fit = fit_exact(kernel, X, request, weights, triangle)
    if borrowed and (subspace := fit.model.subspace).basis is not None:
        model = replace(fit.model, subspace=replace(subspace, borrowed=True))
        fit = replace(fit, model=model)
    return fit if weights is None else replace(fit, row_weights=weights)
