"""How a model's methods take rows of any kind, and answer in kind."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Concatenate, Protocol

import numpy as np

from .._data.arrays import Array, Rows, is_dask, place
from .._data.objects import object_rows
from .._data.signatures import RowMethod
from .._data.validation import check_no_gradient, checked_rows, new_rows
from .expansion import Subspace


class _Served(Protocol):
    @property
    def subspace(self) -> Subspace: ...
    @property
    def n_features(self) -> int: ...
    @property
    def feature_names(self) -> tuple[str, ...] | None: ...


def on_any_rows[Served: _Served, **Options](
    takes: str = "n_features", gives: str | None = None, public_name: str | None = None
) -> Callable[
    [Callable[Concatenate[Served, Rows, Options], Array]], RowMethod[Options]
]:
    """Check a method's input, and answer tensors with tensors and Dask with Dask.

    `takes` and `gives` name the attributes that hold the widths of input and result.
    Errors call a private method by its `public_name`.
    """

    def check(model: _Served, X: object, read: Callable[[Any], Rows]) -> Rows:
        if takes == "n_features":
            return checked_rows(X, model.n_features, model.feature_names, read)
        if (scores := read(X)).shape[1] != model.subspace.width:
            raise ValueError(
                f"The scores have {scores.shape[1]} columns, but the model has "
                f"{model.subspace.width} components."
            )
        return scores

    def decorate(method: Callable[..., Array]) -> Any:
        name = public_name or method.__name__

        @wraps(method)
        def public(self: _Served, X: object, **options: Any) -> Array:
            if type(X) is np.ndarray or not is_dask(X):
                check_no_gradient(name, X)
                objects = takes == "n_features" and self.subspace.kernel.takes_objects
                read = object_rows if objects else new_rows
                return place(method(self, check(self, X, read), **options), X)
            from .._data.dask import as_array, lazily

            width = getattr(self, gives) if gives else None
            return lazily(
                partial(public, **options), check(self, X, as_array), width, self
            )

        return public

    return decorate
