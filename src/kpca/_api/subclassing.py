"""The private members of scikit-learn's class that published code relies on."""

import numpy as np
from sklearn.preprocessing import KernelCenterer

from .._data.arrays import Array, Rows, host, is_sparse_matrix
from .._data.blocks import join_spans
from .._data.validation import BLOCK_ENTRIES
from .._fitting.gamma import resolve_gamma
from .._kernels.given import CallableKernel
from .._kernels.kernel import Kernel
from .attributes import FittedAttributes
from .descriptors import Reported
from .gram import gram
from .kernels import kernel_class, make_kernel


class Subclassable(FittedAttributes):
    def _get_kernel(self, X: object, Y: object = None) -> Array:
        """Give the kernel between rows. A subclass may override this with its own."""
        parameters = vars(self)
        names = "kernel", "degree", "coef0", "kernel_params", "n_jobs"
        gamma = getattr(self, "gamma_", parameters["gamma"])
        if callable(parameters["kernel"]):
            gamma = None
        return gram(X, Y, gamma=gamma, **{name: parameters[name] for name in names})

    @Reported
    def _centerer(self) -> KernelCenterer:
        """This takes a pass over the kernel matrix, so the result is kept."""
        rows, shares = self.X_fit_, self.model_.subspace.mean_weights
        count = rows.shape[0]
        if self.model_.subspace.basis is None:  # Its mean is then in the rows' space.
            weights = self._fit.row_weights
            shares = np.ones(count) if weights is None else weights
            shares = shares / shares.sum()
        centerer = KernelCenterer()
        centerer.K_fit_rows_ = join_spans(
            lambda span: host(self._get_kernel(rows[span], rows)) @ shares,
            count,
            4 * BLOCK_ENTRIES // count + 1,
        )
        centerer.K_fit_all_ = centerer.K_fit_rows_ @ shares
        centerer.n_features_in_ = count
        self._centerer = centerer
        return centerer

    @property
    def _has_own_kernel(self) -> bool:
        return type(self)._get_kernel is not Subclassable._get_kernel  # noqa: SLF001

    def _make_kernel(self, X: object, rows: Rows) -> Kernel:
        if not self._has_own_kernel:
            return make_kernel(vars(self), X, rows)
        # An override may give `kernel` and `kernel_params` meanings of its own.
        parameters = vars(self) | {"kernel_params": None}
        if not kernel_class(parameters["kernel"]).uses_gamma:
            parameters["kernel"] = "rbf"
        if callable(parameters["kernel"]):
            parameters["gamma"] = None
        named = resolve_gamma(make_kernel(parameters, X, rows), rows)
        # The model calls an unfitted twin, so that it neither holds this estimator in
        # a cycle nor changes with its parameters.
        twin = object.__new__(type(self))
        twin.__dict__.update(self._unfitted_state(), gamma_=named.shown_gamma)
        return CallableKernel(
            gamma=named.gamma,
            function=twin._get_kernel,
            takes_blocks=True,
            takes_whole_basis=True,
            matrix_rows=is_sparse_matrix(X),
        )
