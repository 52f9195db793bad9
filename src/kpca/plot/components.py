"""Figures of a model's components."""

import warnings
from collections.abc import Iterable
from math import ceil
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .._api.estimator import KernelPCA
from .._api.kernels import kernel_class
from .._data.arrays import dense, host
from .._data.validation import checked_rows
from .._model.model import Model
from .drawing import axes_or_new, column_bars, largest, to_numpy
from .pipelines import Pipeline, last_step, model_of, step_names

_MOST_CLASSES = 10  # Matplotlib's default cycle has this many colours.
_MOST_SLOPES = 1000  # This many rows fix a percentile well enough to draw.


def spectrum(model: KernelPCA | Model | Pipeline, *, ax: Axes | None = None) -> Axes:
    """Plot each component's share of the variance, and the running total.

    Parameters
    ----------
    model : KernelPCA, Model or Pipeline
        Fitted.
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from kpca import KernelPCA, plot
    >>> model = KernelPCA(10, kernel="rbf", gamma="median").fit(load_iris().data)
    >>> plot.spectrum(model).get_xlabel()
    'component'
    """
    shares = model_of(model).explained_variance_ratio
    numbers = np.arange(1, len(shares) + 1)
    ax = axes_or_new(ax)
    ax.bar(numbers, shares, label="each")
    ax.plot(numbers, shares.cumsum(), ".-", color="C1", label="running total")
    ax.set(xlabel="component", ylabel="explained variance")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend()
    return ax


def scores(
    model: KernelPCA | Model | Pipeline,
    X: object,
    y: Any = None,
    *,
    components: tuple[int, int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Scatter rows by their scores on two components.

    Parameters
    ----------
    model : KernelPCA, Model or Pipeline
        Fitted.
    X : array-like or sparse matrix of shape (n_rows, n_features)
    y : array-like of shape (n_rows,), default=None
        Colours the rows. Labels get a legend, and numbers with more than ten distinct
        values a colour bar.
    components : pair of int, default=(0, 1)
        Columns of the scores. The axes' labels count from 1, as in `spectrum`.
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from kpca import KernelPCA, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> model = KernelPCA(2, kernel="rbf", gamma="median").fit(X)
    >>> plot.scores(model, X, y).get_xlabel()
    'component 1 (58%)'
    """
    shares = model_of(model).explained_variance_ratio
    if len(components) != 2 or not all(i in range(len(shares)) for i in components):
        raise ValueError(
            f"components must be two positions, from 0, among the model's "
            f"{len(shares)} component(s); got {components!r}."
        )
    last, rows = last_step(model, X)
    points = to_numpy(last.transform(rows))[:, list(components)]
    y = None if y is None else to_numpy(y)
    if y is not None and y.shape != (len(points),):
        raise ValueError(
            f"y needs a value for each of {len(points)} rows; got shape {y.shape}."
        )
    ax = axes_or_new(ax)
    style: dict[str, Any] = {"s": 12, "linewidths": 0}
    if y is None:
        ax.scatter(*points.T, **style)
    elif len(labels := np.unique(y)) > _MOST_CLASSES and y.dtype.kind in "iuf":
        dots = ax.scatter(points[:, 0], points[:, 1], c=y, **style)
        ax.figure.colorbar(dots, ax=ax)
    else:
        handles = [
            ax.scatter(*points[y == label].T, label=str(label), **style)
            for label in labels
        ]
        # Matplotlib omits a label that starts with "_", unless it is passed here.
        legend = ax.legend(
            handles,
            list(map(str, labels)),
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            markerscale=2,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    across, up = (f"component {i + 1} ({shares[i]:.0%})" for i in components)
    ax.set(xlabel=across, ylabel=up)
    return ax


def loadings(
    model: KernelPCA | Model | Pipeline,
    X: object,
    *,
    component: int = 0,
    top: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """Plot which columns drive a component, the strongest first.

    A column's effect on a row is the slope of the row's score, times the column's
    standard deviation. Bars show the mean effect, and lines its 5th to 95th percentile.
    A long line about zero marks a column that pushes some rows up and others down.

    Parameters
    ----------
    model : KernelPCA, Model or Pipeline
        Fitted, with a differentiable kernel. The columns are those that it is given.
    X : array-like of shape (n_rows, n_features)
        Typical rows. At most 1,000 of them are used, evenly spaced.
    component : int, default=0
        A column of the scores. The axis label counts from 1, as in `spectrum`.
    top : int, default=15
        The most columns to show.
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from kpca import KernelPCA, plot
    >>> X = load_iris(as_frame=True).data
    >>> model = KernelPCA(2, kernel="rbf", gamma="median").fit(X)
    >>> plot.loadings(model, X).get_yticklabels()[0].get_text()
    'petal length (cm)'
    """
    fitted = model_of(model)
    if component not in range(fitted.n_components):
        raise ValueError(
            f"component must be a position, from 0, among the model's "
            f"{fitted.n_components} component(s); got {component!r}."
        )
    _, given = last_step(model, X)
    rows = checked_rows(given, fitted.n_features, fitted.feature_names)
    sample = dense(host(rows[:: ceil(rows.shape[0] / _MOST_SLOPES)]))
    slopes = fitted.truncate(component + 1).jacobian(sample)[:, component]
    # One row has no spread, so its slopes are shown as they are.
    effects = slopes * (sample.std(axis=0) if len(sample) > 1 else 1)
    shown = largest((effects**2).mean(axis=0), top)
    ax = column_bars(ax, step_names(model, X, given), shown, effects.mean(axis=0))
    low, high = np.quantile(effects[:, shown], [0.05, 0.95], axis=0)
    ax.hlines(range(len(shown)), low, high, color="0.2", linewidth=1)
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.set_xlabel(f"change in component {component + 1} per standard deviation")
    return ax


def gamma_sweep(
    estimator: KernelPCA | Pipeline,
    X: object,
    gammas: Iterable[float] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot each component's share of the variance against gamma, with one fit for each.

    On the left the shares level off at linear PCA's. On the right they fall together,
    as the kernel matrix nears the identity. Useful values lie between.

    Parameters
    ----------
    estimator : KernelPCA or Pipeline
        With an integer `n_components`, and a kernel that has a gamma. It is cloned.
    X : array-like or sparse matrix of shape (n_rows, n_features)
    gammas : iterable of float, default=None
        None means 13 values, from a hundredth of the median rule's to 100 times it.
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from kpca import KernelPCA, plot
    >>> plot.gamma_sweep(KernelPCA(4, kernel="rbf"), load_iris().data).get_xscale()
    'log'
    """
    model, X = last_step(estimator.__sklearn_clone__(), X, fit=True)
    count, kernel = model.n_components, model.kernel
    if not isinstance(count, Integral) or not kernel_class(kernel).uses_gamma:
        raise ValueError(
            "A sweep needs an integer n_components and a kernel that has a gamma; "
            f"got n_components={count!r} and kernel={kernel!r}."
        )
    model.set_params(remove_zero_eig=False)
    with warnings.catch_warnings():
        # The plot itself shows where the matrix nears the identity.
        warnings.filterwarnings("ignore", ".*close to the identity")
        median = model.set_params(gamma="median").fit(X).gamma_
        values = sorted(median * np.logspace(-2, 2, 13) if gammas is None else gammas)
        shares = [
            model.set_params(gamma=gamma).fit(X).model_.explained_variance_ratio
            for gamma in values
        ]
    ax = axes_or_new(ax)
    ax.plot(values, np.sum(shares, axis=1), ".-", color="C1", label="total")
    ax.plot(values, shares, color="C0", linewidth=1)[0].set_label("each component")
    ax.axvline(median, color="0.3", linestyle="--", linewidth=1, label="median rule")
    ax.set(xscale="log", xlabel="gamma", ylabel="explained variance")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend()
    return ax
