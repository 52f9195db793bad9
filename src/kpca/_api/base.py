"""What the two scikit-learn estimators share."""

from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from .._data.arrays import Array, detach_tensor, device_of
from .._data.signatures import row_method
from .._data.validation import column_names, require_device
from .._model.files import FilePath, refusing
from .._model.members import Members, State, versioned
from .._runtime.report import warn
from .._runtime.threads import Job
from .onnx import OnnxExport
from .output import as_columns, chosen_output


class ModelEstimator(OnnxExport, BaseEstimator):
    """An estimator whose fit ends in a `Model`.

    It pickles as its parameters and a versioned state of plain arrays and numbers.
    """

    n_features_in_: int
    feature_names_in_: Array
    _device: str | None  # The training rows were a tensor on this device.

    def _job(self) -> Job:
        raise NotImplementedError

    def _take_members(self, state: State) -> State:
        """Remove our fitted records from `state`, and give their members instead."""
        raise NotImplementedError

    def _restore(self, members: Members) -> None:
        """Set those records again."""
        raise NotImplementedError

    def __getstate__(self) -> State:
        state = dict(super().__getstate__())
        if self._is_fitted:
            members = self._take_members(state)
            state["_device"] = self._device
            state["kpca_state"] = versioned(members)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        fitted = (state := dict(state)).pop("kpca_state", None)
        super().__setstate__(state)
        if fitted is not None:
            with refusing(f"This pickle of a {type(self).__name__} cannot be read"):
                self._restore(members := Members.of(fitted))
                members.finish()
            self._device = state["_device"] if _is_present(state["_device"]) else None

    def _set_input(self, X: object, width: int, names: tuple[str, ...] | None) -> None:
        self.n_features_in_, self._device = width, device_of(X)
        self.__dict__.pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)

    @property
    def _is_fitted(self) -> bool:
        return hasattr(self, "_device")

    def _require_fitted(self) -> None:
        if not self._is_fitted:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit first."
            )

    def _require_device(self, X: object) -> None:
        if type(X) is not np.ndarray or self._device is not None:
            require_device(X, self._device, "the training rows were")

    def _apply(self, method: str, X: object, **options: object) -> Array:
        """Call one of the model's methods on rows."""
        model = self.model_
        self._require_device(X)
        named = type(X) is not np.ndarray and column_names(X) is not None
        if named != (model.feature_names is not None):
            warn(
                f"X has feature names, but {type(self).__name__} was fitted without "
                "feature names"
                if named
                else f"X does not have valid feature names, but {type(self).__name__} "
                "was fitted with feature names"
            )
        with self._job():
            return getattr(model, method)(X, **options)

    def _apply_to_columns(self, method: str, X: object, **options: object) -> Array:
        """Call a method that gives a value for each cell, and follow `set_output`."""
        output = chosen_output(self, X)
        X = X if output == "default" else detach_tensor(X)
        return as_columns(self._apply(method, X, **options), X, self.model_, output)

    @row_method
    def reconstruction_error(self, X: object) -> Array:
        """Each row's squared distance, in feature space, from the fitted subspace.

        This is the score to raise alarms on. A precomputed kernel refuses it.
        A detector gives its whole distance, ``-score_samples(X)``, which `limit_`
        bounds. Its `estimator_` has the plain error, for standardised rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._apply("reconstruction_error", X)

    @row_method
    def hotelling_t2(self, X: object) -> Array:
        """Each row's sum of squared scores, each over its explained variance.

        Under the RBF kernel all far rows get the same ordinary value, so do not raise
        alarms on this alone.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._apply("hotelling_t2", X)

    @row_method
    def contributions(self, X: object) -> Array:
        """Each column's share of the squared gradient of the reconstruction error.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            Each row sums to 1. The largest share names the column most to blame.
        """
        return self._apply_to_columns("contributions", X)

    def save(self, path: FilePath) -> None:
        """Write the fitted model to `path`, atomically and with no pickle in it.

        `kpca.load` reads it. A callable kernel cannot be saved.
        """
        self.model_.save(path)


def _is_present(device: str | None) -> bool:
    """Whether this machine has the device. Without it, a pickle serves NumPy arrays."""
    if device is None or find_spec("torch") is None:
        return False
    import torch

    index = torch.device(device).index or 0
    return device == "cpu" or index < torch.cuda.device_count()
