"""`KernelPCA`'s fitted attributes, which are views of its `Fit`."""

from contextlib import suppress
from copy import copy
from types import SimpleNamespace
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils import estimator_html_repr

from .._data.arrays import Array, Rows, frozen, is_sparse, sparse_rows, to_device
from .._fitting.fit import Fit, working
from .._fitting.linear.fit import linear_components
from .._fitting.streaming.redaction import recover_sample, remove_sample
from .._fitting.streaming.stream import Stream
from .._model.expansion import Expansion
from .._model.members import Members, State, prefixed
from .._model.model import Model
from .base import ModelEstimator
from .descriptors import Fixed, Reported

PRIVATE_PROPERTIES = {"_fit", "_n_features_out", "_centerer"}
COMPUTED_ATTRIBUTES = {
    "approximation_error_",
    "explained_variance_ratio_",
    "components_",
}


class FittedAttributes(ModelEstimator):
    # After `partial_fit` there is only a stream, until a result is first asked for.
    _solved: Fit | None
    _stream: Stream | None
    _matrix_rows: bool  # Sparse rows came as a SciPy matrix, and not as an array.

    @property
    def _fit(self) -> Fit:
        return self._solve().read()

    def _solve(self) -> Fit:
        self._require_fitted()
        # Threads may race here. In this order of reads and writes, each one that finds
        # no solution solves the same stream, and so gets the same result.
        stream = self._stream
        if self._solved is None:
            assert stream is not None
            stream, self._solved = stream.solved()
            self._stream = stream
        return self._solved

    def _forget_reports(self) -> None:
        """Drop the values that were assigned over, or kept from, an earlier fit."""
        for name in vars(self).keys() & Reported.names:
            del self.__dict__[name]

    def _unfitted_state(self) -> State:
        fitted = {"_solved", "_stream", "_device", *Reported.names}
        return {name: value for name, value in vars(self).items() if name not in fitted}

    def _take_members(self, state: State) -> State:
        del state["_solved"], state["_stream"]
        fit, stream = remove_sample(self._solved, self._stream)
        members = prefixed("fit", fit.members() if fit else {})
        return members | prefixed("stream", stream.members() if stream else {})

    def _restore(self, members: Members) -> None:
        fit, stream = members.nested("fit"), members.nested("stream")
        self._solved, self._stream = recover_sample(
            Fit.restore(fit) if fit or not stream else None,
            Stream.restore(stream) if stream else None,
        )

    @property
    def model_(self) -> Model:
        return self._fit.model

    @Fixed
    def eigenvalues_(self) -> Array:
        return self._shown(self.model_.eigenvalues)

    @Fixed
    def eigenvectors_(self) -> Array:
        return self._shown(self._fit.eigenvectors)

    @Reported
    def explained_variance_(self) -> Array:
        return self._shown(self.model_.explained_variance)

    @Reported
    def explained_variance_ratio_(self) -> Array:
        with self._job():
            return self._shown(self.model_.explained_variance_ratio)

    @Reported
    def n_components_(self) -> int:
        return self.model_.n_components

    @Reported
    def solver_(self) -> str | None:
        return self._fit.solver

    @Reported
    def components_(self) -> Array:
        with working(self._job(), self.model_.kernel):
            return self._shown(linear_components(self.model_))

    @Reported
    def approximation_error_(self) -> float:
        with working(self._job(), self.model_.kernel):
            return self._fit.error

    @Reported
    def compression_error_(self) -> float:
        return self._fit.compression_error or 0.0

    @Fixed
    def gamma_(self) -> float | Array:
        return self.model_.kernel.shown_gamma

    @Fixed
    def X_fit_(self) -> Rows:
        return self._shown_rows(self._fit.rows)

    @Fixed
    def landmarks_(self) -> Rows:
        assert self.model_.subspace.basis is not None
        return self._shown_rows(self.model_.subspace.basis)

    @Fixed
    def dual_coef_(self) -> Array:
        return self._shown(self._get_inverse().weights)

    @Reported
    def intercept_(self) -> Array:
        return self._shown(-self._get_inverse().bias)

    @Fixed
    def X_transformed_fit_(self) -> Array:
        return self._shown(self._get_inverse().basis)

    @property
    def _n_features_out(self) -> int:
        """scikit-learn's HTML display reads this, so it solves only if it must."""
        self._require_fitted()
        if self._solved is not None:
            return self._solved.model.n_components
        assert self._stream is not None
        return self._stream.known_component_count or self._solve().model.n_components

    def _shown(self, array: Rows | None) -> Array:
        """Give an array the dtype of the training rows, and put it on their device."""
        assert array is not None
        return to_device(
            frozen(array.astype(self._fit.dtype, copy=False)), self._device
        )

    def _shown_rows(self, rows: Rows) -> Rows:
        """Show rows in the form that they were given, but closed to writes."""
        if self.model_.kernel.takes_objects:
            return frozen(rows[:, 0])
        if not is_sparse(rows) or self._device is not None:
            return to_device(frozen(rows), self._device)
        parts = frozen(rows.data), frozen(rows.indices), frozen(rows.indptr)
        return sparse_rows(type(rows)(parts, shape=rows.shape), self._matrix_rows)

    def _get_inverse(self) -> Expansion:
        assert self.model_.inverse is not None
        return self.model_.inverse

    def _check_attribute_exists(self, name: str) -> None:
        """Raise AttributeError unless this kind of fit has it. This solves nothing."""
        self._require_fitted()
        if (fit := self._solved) is not None:
            method, kernel, alpha = fit.model.method, fit.model.kernel, fit.alpha
        else:
            assert self._stream is not None
            plan, alpha = self._stream.plan, self._stream.goal.alpha
            method, kernel = plan.method, plan.kernel
        match name:
            case "eigenvectors_" | "X_fit_" | "_centerer" if method != "exact":
                condition = 'with method="exact"'
            case "landmarks_" if method != "nystrom":
                condition = 'with method="nystrom"'
            case "dual_coef_" | "intercept_" | "X_transformed_fit_" if alpha is None:
                condition = "with fit_inverse_transform=True"
            case "compression_error_" if fit is None or fit.compression_error is None:
                condition = "after compress"
            case "components_" if not kernel.is_linear:
                condition = (
                    "for the linear and cosine kernels, whose axes lie among the "
                    "columns. For other kernels, see jacobian"
                )
            case _:
                return
        raise AttributeError(f"{name} exists only {condition}.")

    def __dir__(self) -> list[str]:
        """scikit-learn's version evaluates every attribute, to see if it exists."""
        names = []
        for name in set(object.__dir__(self)) - PRIVATE_PROPERTIES:
            with suppress(AttributeError):
                if name in Reported.names - vars(self).keys() or name == "model_":
                    self._check_attribute_exists(name)
                else:
                    getattr(self, name)
                names.append(name)
        return names

    def _get_fitted_attr_html(self, doc_link: str = "") -> Any:
        """Give scikit-learn's HTML display the attributes that take no computation."""
        names = {name for name in dir(self) if name.endswith("_") and name[0] != "_"}
        names -= COMPUTED_ATTRIBUTES
        estimator = self._copy_for_display()
        if self._solved is None:
            names &= vars(self).keys()
        values = SimpleNamespace(**{name: getattr(estimator, name) for name in names})
        table = BaseEstimator._get_fitted_attr_html(values, doc_link)  # noqa: SLF001
        table.estimator_class = type(self)
        return table

    def _html_repr(self) -> str:
        return estimator_html_repr(self._copy_for_display())

    def _copy_for_display(self) -> Self:
        """Reading this copy neither solves a stream nor fixes the signs of a fit."""
        estimator = object.__new__(type(self))
        estimator.__dict__.update(vars(self))
        if getattr(self, "_solved", None) is not None:
            estimator._solved = copy(self._solved)
        elif self._is_fitted:
            estimator._solve = _raise_unsolved  # type: ignore[method-assign]
        return estimator


def _raise_unsolved() -> Fit:
    raise AttributeError("The stream has not been solved.")
