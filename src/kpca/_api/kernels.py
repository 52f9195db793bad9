"""From the `kernel` parameter and its companions to a `Kernel`."""

import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import update_wrapper
from math import frexp, inf
from numbers import Real
from typing import Any

import numpy as np

from .._backends.callables import suited_to_rows
from .._data.arrays import FLOAT64, Rows, is_instance, is_sparse, is_sparse_matrix
from .._data.validation import column_names
from .._kernels.given import CallableKernel
from .._kernels.kernel import Kernel
from .._kernels.names import KERNELS
from .._kernels.stationary import RBF, DistanceKernel, Matern, RationalQuadratic
from .._runtime.report import warn


class blockwise:
    """Mark a kernel function that takes two blocks of rows, and returns their matrix.

    That is far faster than a call for each pair, and the whole matrix need not fit in
    memory. It also serves as a decorator.

    Parameters
    ----------
    function : callable
        ``function(A, B, **kernel_params)`` gives an array of shape (len(A), len(B)).
        The blocks are float64 arrays, sparse matrices, or lists of the rows' objects.
        Each value must depend on its own two rows alone.

    Examples
    --------
    >>> import kpca
    >>> from scipy.spatial.distance import cdist
    >>> @kpca.blockwise
    ... def cauchy(A, B):
    ...     return 1 / (1 + cdist(A, B, "sqeuclidean"))
    >>> kpca.gram([[0.0], [1.0]], kernel=cauchy)
    array([[1. , 0.5],
           [0.5, 1. ]])
    """

    def __init__(self, function: Callable[..., object]) -> None:
        if not callable(function):
            raise TypeError(f"blockwise takes a function; got {function!r}.")
        update_wrapper(self, function, updated=())
        self.function = function

    def __call__(self, A: object, B: object, **keywords: object) -> Any:
        return self.function(A, B, **keywords)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, blockwise) and self.function == other.function

    def __hash__(self) -> int:
        return hash(self.function)

    def __repr__(self) -> str:
        return f"blockwise({self.function!r})"

    def __reduce__(self) -> str | tuple[object, ...]:
        # As a decorator, this object has taken the name that pickle finds things by.
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return blockwise, (self.function,)


blockwise.__module__ = "kpca"


def kernel_class(kernel: object) -> type[Kernel]:
    """The class that the `kernel` parameter asks for, or the bare base if none."""
    if not callable(kernel):
        return KERNELS.get(str(kernel), Kernel)
    native = _native_equivalent(kernel)
    return CallableKernel if native is None else native[0]


def make_kernel(parameters: Mapping[str, Any], X: object, rows: Rows) -> Kernel:
    """Build the kernel that checked parameters describe, for X as `rows` reads it.

    A rule for gamma is applied later.
    """
    kernel, gamma = parameters["kernel"], parameters["gamma"]
    keywords, width = parameters["kernel_params"] or {}, rows.shape[1]
    if not callable(kernel):
        kind = KERNELS[kernel]
        numbers = {name: float(parameters[name]) for name in ("degree", "coef0")}
        _require_column_order(gamma, X)
        return _built_in(kind, gamma, numbers | _options(kind, keywords), width)
    if gamma is not None:
        warn(
            "gamma is only for the named kernels, and a callable kernel ignores it. "
            'Pass kernel_params={"gamma": ...} if the function takes one.'
        )
    if not keywords and (native := _native_equivalent(kernel)):
        kind, options = native
        lengths = np.squeeze(np.asarray(kernel.length_scale, FLOAT64))
        return _built_in(kind, (0.5 / lengths**2)[()], options, width)
    is_object = _is_gaussian_process(kernel)
    if is_object and is_sparse(X):
        raise ValueError(
            f"{kernel} takes dense rows, and X is sparse. Pass X.toarray()."
        )
    given = CallableKernel(
        gamma=1 / width,
        function=snapshot(kernel),
        keywords=dict(keywords),
        takes_blocks=is_object or isinstance(kernel, blockwise),
        matrix_rows=is_sparse_matrix(X),
    )
    return suited_to_rows(given, X, rows)


def snapshot[Given](kernel: Given) -> Given:
    """Copy a kernel object, whose parameters the user may go on to change."""
    return deepcopy(kernel) if _is_gaussian_process(kernel) else kernel


def _require_column_order(gamma: object, X: object) -> None:
    """A pandas Series of gammas is read by position, so its labels must agree."""
    if not is_instance(gamma, "pandas", "Series") or not (names := column_names(X)):
        return
    labels = tuple(gamma.index)  # type: ignore[attr-defined]
    if labels != names and any(isinstance(label, str) for label in labels):
        raise ValueError(
            "The labels of gamma must be X's column names, in the same order. Pass "
            "gamma[X.columns]."
        )


def _built_in(
    kind: type[Kernel], gamma: Any, fields: dict[str, float], width: int
) -> Kernel:
    kernel = kind.from_parameters({"gamma": kind.default_gamma or 1 / width} | fields)
    if isinstance(gamma, str) and not kind.uses_gamma:
        warn(
            f'gamma="{gamma}" has no effect, because the {kind.name} kernel has no '
            'gamma. Pass kernel="rbf" or another kernel that has one, or omit gamma.'
        )
    elif isinstance(gamma, str):
        kernel = replace(kernel, gamma_rule=str(gamma))
    elif isinstance(gamma, float | Real):
        kernel = replace(kernel, gamma=float(gamma))
    elif gamma is not None:
        kernel = _with_column_gammas(kernel, np.array(gamma, FLOAT64), width)
    try:
        kernel.check()
    except ValueError as error:
        raise ValueError(f"In the {kind.name} kernel, {error}.") from None
    return kernel


def _with_column_gammas(kernel: Kernel, gammas: Any, width: int) -> Kernel:
    if not isinstance(kernel, DistanceKernel):
        raise ValueError(
            "gamma must be a single number unless the kernel is one of distances, like "
            f'"rbf"; the {kernel.name} kernel is not. Scale the columns instead.'
        )
    if gammas.shape != (width,):
        raise ValueError(
            f"gamma must be a number, or one for each of X's {width} columns; got "
            f"{gammas.size}."
        )
    # Dividing by a power of two is exact, so gamma_ gives the same numbers back.
    unit = 2.0 ** (frexp(gammas.max())[1] - 1)
    return replace(kernel, gamma=unit, column_weights=gammas / unit)


def _options(kind: type[Kernel], keywords: Mapping[str, Any]) -> dict[str, float]:
    """Take the entries of `kernel_params` that a named kernel has."""
    if unused := [key for key in keywords if key not in kind.options]:
        known = [f"{key}=" for key in unused if key in ("gamma", "degree", "coef0")]
        takes = f"only {', '.join(kind.options)}" if kind.options else "none"
        warn(
            f"kernel_params has {', '.join(map(str, unused))}, but the {kind.name} "
            f"kernel takes {takes}, and ignores it. Pass "
            f"{', '.join(known) or 'gamma=, degree= or coef0='} instead."
        )
    options = {key: keywords[key] for key in kind.options if key in keywords}
    for key, value in options.items():
        if not isinstance(value, Real):
            raise ValueError(
                f"In kernel_params, {key} must be a number; got {value!r}."
            )
    return {key: float(value) for key, value in options.items()}


def _is_gaussian_process(kernel: object) -> bool:
    # Such an object exists only once its module is loaded, and we need not load it.
    module = sys.modules.get("sklearn.gaussian_process.kernels")
    return module is not None and isinstance(kernel, module.Kernel)


def _native_equivalent(kernel: Any) -> tuple[type[Kernel], dict[str, float]] | None:
    """Find our class and options for one of scikit-learn's kernel objects."""
    if not _is_gaussian_process(kernel):
        return None
    theirs, kind = sys.modules["sklearn.gaussian_process.kernels"], type(kernel)
    if kind is theirs.RBF or (kind is theirs.Matern and kernel.nu == inf):
        return RBF, {}
    if kind is theirs.Matern and kernel.nu in Matern.orders:
        return Matern, {"nu": float(kernel.nu)}
    if kind is theirs.RationalQuadratic:
        return RationalQuadratic, {"alpha": float(kernel.alpha)}
    return None
