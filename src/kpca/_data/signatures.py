"""What type checkers are told of the public methods that take rows."""

from collections.abc import Callable
from typing import Any, Concatenate, Protocol, cast, overload

from .arrays import Array


class _Tensor(Protocol):
    """This matches a torch tensor, whether or not torch is installed."""

    def is_contiguous(self) -> bool: ...


class _Lazy(Protocol):
    def __dask_graph__(self) -> object: ...


class RowMethod[**Options](Protocol):
    """A tensor gives a tensor, Dask gives a Dask array, and all else an ndarray."""

    @overload
    def __call__(self, X: Array, *a: Options.args, **k: Options.kwargs) -> Array: ...
    @overload
    def __call__[Tensor: _Tensor](  # type: ignore[overload-overlap]
        self, X: Tensor, *a: Options.args, **k: Options.kwargs
    ) -> Tensor: ...
    @overload
    def __call__(self, X: _Lazy, *a: Options.args, **k: Options.kwargs) -> Any: ...
    @overload
    def __call__(self, X: object, *a: Options.args, **k: Options.kwargs) -> Array: ...


def row_method[Owner, **Options](
    method: Callable[Concatenate[Owner, Any, Options], Array],
) -> RowMethod[Options]:
    """Give a method that type. At run time this changes nothing."""
    return cast("RowMethod[Options]", method)
