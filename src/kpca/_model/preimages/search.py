"""Pre-images: the rows whose features lie closest to given points of the subspace."""

import sys
from collections.abc import Callable
from numbers import Integral, Real
from typing import Self

import numpy as np

from ..._backends.choice import nearest_function
from ..._data.arrays import (
    Array,
    Rows,
    as_float64,
    dense,
    float_dtype,
    host,
    namespace,
    place,
    squared_norms,
)
from ..._data.blocks import row_blocks
from ..._kernels.formula import unit_rows
from ..._kernels.kernel import Kernel
from ..._kernels.stationary import Sinusoids
from ..._linalg.matmul import matmul
from ..._runtime.report import ConvergenceWarning, warn
from ..._runtime.threads import blas_threads
from ..expansion import Subspace, with_ones
from ..gradients.interface import linear_axes
from .descent import LOST, Descent, descent_for, in_span, is_wide
from .impute import Gaussian, Spectrum, compute_column_means, is_affine, neighbours_mean
from .lbfgs import Outcome
from .validation import ImputationRule, select_imputation_rule

# The searches remember this many moves. On real tables and images, more saved under a
# sixth of the steps. Imputing needs more, since its valleys are long and narrow.
POINT_MEMORY, SUBSPACE_MEMORY = 1, 3
VALIDATION_LIMITS = 50, 1e-3  # This max_iter and tol give an error to two digits.


class Search:
    """One call's search for pre-images, block by block."""

    def __init__(
        self, subspace: Subspace, sparse: bool, max_iter: int, tol: float | None
    ) -> None:
        _require_preimages(subspace, sparse)
        if not isinstance(max_iter, Integral) or max_iter < 1:
            raise ValueError(f"max_iter must be a positive integer; got {max_iter!r}.")
        if tol is not None and not (isinstance(tol, Real) and tol >= 0):
            raise ValueError(f"tol must be None or a number >= 0; got {tol!r}.")
        self.subspace: Subspace = subspace
        self.kernel: Kernel = subspace.kernel
        self.max_iter: int = max_iter
        self.tol: float | None = tol
        self.converged: list[Array] = []

    def denoise(self, X: Rows) -> Array:
        X = dense(X)
        rows = self.invert(self.subspace(X), X)
        if self.kernel.formula.unit:  # It sees directions only, so lengths stay.
            rows *= squared_norms(as_float64(X))[:, None] ** 0.5
        return rows

    def invert(self, Z: Rows, start: Array | None = None) -> Array:
        Z = dense(Z)
        if self.kernel.is_linear:
            axes = self.subspace.cached("uncentred", Z, lambda _: self._uncentred(Z))
            with blas_threads():
                rows = with_ones(as_float64(Z)) @ axes
            return unit_rows(rows) if self.kernel.formula.unit else rows
        like = Z if start is None else start
        with blas_threads(), np.errstate(all="ignore"):
            if is_wide(self.subspace):
                return self._search_in_span(as_float64(Z), start, like)
            return self._search(self.subspace, as_float64(Z), start, like)

    def impute(self, X: Rows, spectrum: Callable[[], Spectrum], copies: Array) -> Array:
        """Fill in NaN so that each row lies as close to the subspace as it can."""
        like = dense(X)
        xp, rows = namespace(like), as_float64(like) + 0
        missing = xp.isnan(rows)
        gappy = xp.where(xp.any(missing, axis=1))[0]
        converged = np.ones(len(rows), bool)
        if len(gappy):
            with blas_threads(), np.errstate(all="ignore"):
                filled, done = self._fill(
                    rows[gappy], missing[gappy], like, spectrum, copies
                )
            self.kernel.require_finite(filled, float_dtype(like))
            rows[gappy] = xp.where(missing[gappy], filled, rows[gappy])
            converged[host(gappy)] = done
        self.converged.append(converged)
        return rows

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """Warn of the rows that ran out of iterations."""
        converged = np.concatenate([np.ones(0, bool), *self.converged])
        if (rows := np.flatnonzero(~converged)).size and error is None:
            shown = ", ".join(map(str, rows[:10])) + ", ..." * (len(rows) > 10)
            advice = "" if self.kernel.gives_distances else _NO_MINIMUM
            warning = ConvergenceWarning(
                f"{len(rows)} of {len(converged)} pre-images did not converge within "
                f"max_iter={self.max_iter} (rows {shown}). Each is the best point "
                f"found. Raise max_iter or tol.{advice}"
            )
            warning.rows = rows
            warn(warning)

    def _uncentred(self, like: Array) -> Array:
        """The components of a linear kernel, and then the mean of the rows."""
        axes = linear_axes(self.subspace, like) + 0
        axes[-1] += place(self.subspace.centre, like)
        return axes

    def _search_in_span(self, Z: Array, start: Array | None, like: Array) -> Array:
        narrow, axes = self.subspace.cached(
            "span", like, lambda _: in_span(self.subspace, like)
        )
        centre = place(self.subspace.centre, like)
        if start is not None:
            start = matmul(axes, (as_float64(start) - centre).T).T
        rows = matmul(self._search(narrow, Z, start, like), axes)
        rows += centre
        return rows

    def _search(
        self, subspace: Subspace, Z: Array, start: Array | None, like: Array
    ) -> Array:
        descent = descent_for(subspace, like)

        def descend(start: Array, Z: Array) -> Outcome:
            objective, start = descent.towards_points, descent.chart.loosened(start)
            return descent.run(
                objective, POINT_MEMORY, start, Z, self.max_iter, self.tol
            )

        best = as_float64(place(subspace.dense_basis[host(_nearest(subspace, Z))], Z))
        if start is None:
            rows, losses, converged = descend(best, Z)
        else:
            start = as_float64(start)
            if (
                stretch := descent.chart.stretch
            ) is not None:  # What the kernel does not see stays.
                best = namespace(Z).where(stretch > 0, best, start)
            rows, losses, converged = descend(start, Z)
            bar = descent.towards_points(best, Z)
            again = ~(losses <= bar.losses + bar.rounding) | (losses == LOST)
            if again.any():
                rows[again], losses[again], converged[again] = descend(
                    best[again], Z[again]
                )
        lost = losses == LOST
        rows[lost] = best[lost]
        self.converged.append(host(converged & ~lost))
        return rows

    def _fill(
        self,
        X: Array,
        missing: Array,
        like: Array,
        spectrum: Callable[[], Spectrum],
        copies: Array,
    ) -> tuple[Array, Array | bool]:
        """Values for the missing cells, and which rows' searches converged."""
        subspace, xp = self.subspace, namespace(X)
        if is_affine(subspace):
            gaussian = subspace.cached(
                "gaussian", X, lambda _: Gaussian(subspace, spectrum())
            )
            return gaussian.fill(X, missing), True
        self.kernel.formula.require_domain(xp.where(missing, 0, X))
        descent = descent_for(subspace, like)
        guess = neighbours_mean(descent, X, missing, like, copies)
        rule = subspace.cached("rule", copies, lambda _: self._select_rule(copies))
        if not rule.uses_search:
            means = place(compute_column_means(subspace, copies), X)
            return means + rule.neighbour_weight * (guess - means), True
        start = xp.where(missing, guess, X)
        return _search_entries(descent, start, missing, self.max_iter, self.tol)

    def _select_rule(self, copies: Array) -> ImputationRule:
        descent = descent_for(self.subspace, copies)

        def search(start: Array, missing: Array) -> Array:
            return _search_entries(descent, start, missing, *VALIDATION_LIMITS)[0]

        return select_imputation_rule(descent, copies, search)


def _search_entries(
    descent: Descent, start: Array, missing: Array, max_iter: int, tol: float | None
) -> tuple[Array, Array]:
    """Minimize the reconstruction error over the missing entries of `start`."""
    xp = namespace(start)
    start = xp.where(missing, descent.chart.loosened(start), start)
    # A row with no known entry keeps the mean.
    free = missing & xp.any(~missing, axis=1)[:, None]
    rows, losses, converged = descent.run(
        descent.towards_subspace, SUBSPACE_MEMORY, start, free, max_iter, tol
    )
    return xp.where((losses == LOST)[:, None], start, rows), host(converged)


def _nearest(subspace: Subspace, Z: Array) -> Array:
    """The index of the basis row closest in feature space to each point.

    Its squared distance is its reconstruction error plus that of the scores.
    """
    xp = namespace(Z)

    def prepare(_: np.dtype) -> Callable[[Rows], Array]:
        rows = place(subspace.dense_basis, Z)
        step = subspace.evaluator(rows).block_rows(subspace.width + 1)
        located = [subspace.locate(x) for _, x in row_blocks(rows, step, "basis")]
        scores, errors = (xp.concatenate(part) for part in zip(*located, strict=True))
        return nearest_function(
            xp.column_stack([scores, (errors - errors.min()) ** 0.5])
        )

    points = with_ones(Z)
    points[:, -1] = 0
    return subspace.cached("nearest", Z, prepare)(points)


def _require_preimages(subspace: Subspace, sparse: bool) -> None:
    kernel = subspace.kernel
    if sparse:
        problem = "after a fit to sparse rows. Fit dense rows instead"
    elif kernel.is_precomputed:
        problem = "for a precomputed kernel. Pass the rows and name a kernel instead"
    elif isinstance(kernel, Sinusoids):
        problem = 'with method="fourier". Use method="nystrom"' + _LEARNED
    elif not kernel.has_preimages:
        problem = f'for a {kernel.name} kernel: it has no gradient. Use "rbf"{_LEARNED}'
    else:
        return
    # scikit-learn's error is a ValueError, which serves where it is not imported.
    error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", ValueError)
    raise error(f"There are no pre-images {problem}.")


_NO_MINIMUM = (
    " A sigmoid kernel often has no pre-image, and the best training row then stands "
    'in: prefer "rbf".'
)
_LEARNED = ", or fit with fit_inverse_transform=True and call inverse_transform"
