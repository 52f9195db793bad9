"""What each parameter may be, and the kernel that the parameters describe.

The rules are written by hand because scikit-learn's own validation is private to it,
and would take a fifth of the time of a 150-row fit.
"""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from .._data.arrays import Array, Rows, host
from .._data.objects import holds_objects, object_rows
from .._data.validation import checked_rows, floats
from .._kernels.names import KERNELS
from .._linalg.selection import SOLVERS

type Gamma = float | Literal["median", "scale"] | Sequence[float] | Array | None
Rule = tuple[str, Callable[[Any], bool]]


# The built-in types come first because the abstract ones are slow to test.
_INTEGERS: Any = (int, Integral)
_NUMBERS: Any = (int, float, Real)


def _integer(value: Any, least: float = 1) -> bool:
    return (
        isinstance(value, _INTEGERS) and not isinstance(value, bool) and value >= least
    )


def _number(value: Any, least: float = 0) -> bool:
    return isinstance(value, _NUMBERS) and least <= value and -inf < value < inf


def _numbers(values: Any) -> bool:
    listed = isinstance(values, list | tuple) or getattr(values, "ndim", 0) == 1
    return listed and all(map(_number, values))


def _named(value: Any, *names: str) -> bool:
    return isinstance(value, str) and value in names


def _choice(*names: str) -> Rule:
    return f"one of {', '.join(map(repr, names))}", lambda value: _named(value, *names)


_BOOLEAN: Rule = "True or False", lambda v: isinstance(v, (bool, np.bool_))
_NON_NEGATIVE: Rule = "a number >= 0", _number

RULES: dict[str, Rule] = {
    "n_components": (
        "None, a positive integer, or a fraction between 0 and 1",
        lambda v: v is None or _integer(v) or (_number(v) and 0 < v < 1),
    ),
    "kernel": (
        f"a callable or {_choice(*KERNELS)[0]}",
        lambda v: callable(v) or _named(v, *KERNELS),
    ),
    "gamma": (
        "None, a number >= 0 or one for each column, 'median' or 'scale'",
        lambda v: (
            v is None or _named(v, "median", "scale") or _number(v) or _numbers(v)
        ),
    ),
    "degree": _NON_NEGATIVE,
    "coef0": ("a finite number", lambda v: _number(v, -inf)),
    "kernel_params": ("None or a dict", lambda v: v is None or isinstance(v, dict)),
    "alpha": _NON_NEGATIVE,
    "fit_inverse_transform": _BOOLEAN,
    "eigen_solver": _choice("auto", "dense", "arpack", "randomized", *SOLVERS),
    "tol": _NON_NEGATIVE,
    "max_iter": ("None or a positive integer", lambda v: v is None or _integer(v)),
    "iterated_power": (
        "'auto' or an integer >= 0",
        lambda v: _named(v, "auto") or _integer(v, 0),
    ),
    "remove_zero_eig": _BOOLEAN,
    "random_state": (
        "None, an integer >= 0, a RandomState or a Generator",
        lambda v: (
            v is None
            or isinstance(v, np.random.RandomState | np.random.Generator)
            or _integer(v, 0)
        ),
    ),
    "copy_X": _BOOLEAN,
    "n_jobs": (
        "None or an integer other than 0",
        lambda v: v is None or (_integer(v, -inf) and v != 0),
    ),
    "method": _choice("exact", "nystrom", "fourier"),
    "n_basis": ("a positive integer", _integer),
    "landmarks": (
        "'kmeans', 'uniform' or an array of rows",
        lambda v: (
            _named(v, "kmeans", "uniform") or isinstance(v, list) or hasattr(v, "shape")
        ),
    ),
    "verbose": ("True or False", lambda v: isinstance(v, (int, np.integer, np.bool_))),
}
DETECTOR_RULES: dict[str, Rule] = {
    "false_alarm_rate": (
        "a number between 0 and 1",
        lambda v: _number(v) and 0 < v < 1,
    ),
    "standardize": _BOOLEAN,
    "shuffle": _BOOLEAN,
    "screen": _BOOLEAN,
}


def check_parameters(
    parameters: Mapping[str, Any], rules: dict[str, Rule] = RULES
) -> None:
    """Names without a rule pass."""
    for name, value in parameters.items():
        if name in rules and not rules[name][1](value):
            raise ValueError(f"{name} must be {rules[name][0]}; got {value!r}.")


def given_landmarks(
    parameters: Mapping[str, Any], width: int, names: tuple[str, ...] | None
) -> Rows | None:
    """The user's landmarks, checked against the training columns, if any are in use."""
    landmarks = parameters["landmarks"]
    if parameters["method"] != "nystrom" or isinstance(landmarks, str):
        return None
    try:
        if callable(parameters["kernel"]) and holds_objects(landmarks):
            return object_rows(landmarks)
        return floats(host(checked_rows(landmarks, width, names)))
    except ValueError as error:
        raise ValueError(f"In landmarks: {error}") from None


def seed_from(
    random_state: int | np.random.RandomState | np.random.Generator | None,
) -> int:
    """None gives a fixed seed, so that fits repeat."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4), "little")
    return int(random_state or 0)
