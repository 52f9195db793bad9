"""What several figures draw alike."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._data.arrays import Array, host


def largest(values: Array, top: int) -> Array:
    if not isinstance(top, Integral) or top < 1:
        raise ValueError(f"top must be a positive integer; got {top!r}.")
    return np.argsort(-values, kind="stable")[:top]


def column_bars(
    ax: Axes | None, names: Sequence[str] | None, shown: Array, values: Array
) -> Axes:
    ax = axes_or_new(ax)
    labels = [names[j] if names else f"column {j}" for j in shown]
    ax.barh(range(len(shown)), values[shown])
    ax.set_yticks(range(len(shown)), labels, parse_math=False)
    ax.yaxis.set_inverted(True)
    ax.locator_params(axis="x", nbins=5)  # Long names leave the bars little room.
    return ax


def to_numpy(values: Any) -> Array:
    return np.asarray(host(values))


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    # Importing pyplot picks a window system, which a caller with axes may not want.
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
