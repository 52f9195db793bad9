"""Figures of a detector's alarms."""

from datetime import date

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import LogFormatter, PercentFormatter

from .._api.novelty import NoveltyDetector
from .._data.arrays import Array
from .._data.frames import row_labels
from .._model.detector.scorer import HIGHEST_SCORE
from .._model.model import Model
from .drawing import axes_or_new, column_bars, largest, to_numpy
from .pipelines import Pipeline, last_step, model_of, step_names


class _PlainLabels(LogFormatter):
    """This labels the same ticks as its parent, with 0.6 in place of 6e-01."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def control_chart(
    detector: NoveltyDetector | Model | Pipeline, X: object, *, ax: Axes | None = None
) -> Axes:
    """Plot each row's distance from normal in order, with the limit and the alarms.

    The distance is the negated `score_samples`. Empty rows are marked at the top.

    Parameters
    ----------
    detector : NoveltyDetector, Model or Pipeline
        Fitted, or the model that one saved.
    X : array-like or sparse matrix of shape (n_rows, n_features)
        A frame's index, if it holds times or numbers, is the horizontal axis.
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from kpca import NoveltyDetector, plot
    >>> X = np.random.default_rng(0).standard_normal((700, 3))
    >>> X[650:, 1] += 6
    >>> detector = NoveltyDetector().fit(X[:600])
    >>> plot.control_chart(detector, X[600:]).get_ylabel()
    'distance from normal'
    """
    limit = model_of(detector).limit
    last, rows = last_step(detector, X)
    distances = -to_numpy(last.score_samples(rows))
    alarms, empty = distances > limit, distances >= HIGHEST_SCORE
    distances[empty] = np.nan
    places, title = _horizontal(X, len(distances))
    ax = axes_or_new(ax)
    ax.plot(places, distances, linewidth=0.8)
    ax.axhline(limit, color="0.3", linestyle="--", linewidth=1, label="limit")
    label = f"alarms: {alarms.sum():,}"
    ax.plot(places[alarms], distances[alarms], ".", color="C3", ms=3, label=label)
    if empty.any():
        heights, frame = np.full(empty.sum(), 0.97), ax.get_xaxis_transform()
        ax.plot(places[empty], heights, "C3x", transform=frame, label="empty rows")
    ax.set(xlabel=title, ylabel="distance from normal")
    if limit > 0 and not (distances <= 0).any():
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(_PlainLabels(minor_thresholds=(2, 0.5)))
    if title == "time":
        zone = getattr(places[0], "tzinfo", None)
        locator = AutoDateLocator(zone, minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, zone))  # type: ignore[no-untyped-call]
    ax.legend()
    return ax


def contributions(
    detector: NoveltyDetector | Model | Pipeline,
    X: object,
    *,
    top: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Plot the columns behind an alarm, the one most to blame first.

    Parameters
    ----------
    detector : NoveltyDetector, Model or Pipeline
        Fitted, or the model that one saved. The columns are those that it is given.
    X : array-like or sparse matrix of shape (n_rows, n_features)
        The shares are averaged over the rows that raise an alarm, or else over all.
    top : int, default=10
        The most columns to show.
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from kpca import NoveltyDetector, plot
    >>> detector = NoveltyDetector().fit(np.random.default_rng(0).random((600, 3)))
    >>> plot.contributions(detector, [[0.5, 3, 0.5]]).get_yticklabels()[0].get_text()
    'column 1'
    """
    limit = model_of(detector).limit
    last, rows = last_step(detector, X)
    alarms = -to_numpy(last.score_samples(rows)) > limit
    chosen, noun = (alarms, "alarm") if alarms.any() else (~alarms, "normal row")
    shares = to_numpy(last.contributions(rows))[chosen].mean(axis=0)
    ax = column_bars(ax, step_names(detector, X, rows), largest(shares, top), shares)
    ax.set_xlabel(f"share of the distance, over {chosen.sum():,} {noun}(s)")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax


def _horizontal(X: object, count: int) -> tuple[Array, str]:
    """Give a frame's times or numbers, or else the rows' positions, and their title."""
    labels = row_labels(X)
    if labels is not None and hasattr(labels[0], "to_timestamp"):
        labels = np.array([period.to_timestamp() for period in labels])
    if labels is not None and isinstance(labels[0], np.datetime64 | date):
        return labels, "time"
    if labels is not None and labels.dtype.kind == "m":
        return labels / np.timedelta64(1, "h"), "hours"
    # Numbers that start again, as after joining frames, would fold the line back.
    if (
        labels is not None
        and labels.dtype.kind in "iuf"
        and (labels[1:] > labels[:-1]).all()
    ):
        return labels, "row"
    return np.arange(count), "row"
