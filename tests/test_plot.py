"""Each figure draws the model's own numbers."""

import doctest
import importlib
import io
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import Reference, gaussian
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kpca
from kpca import KernelPCA, NoveltyDetector

pyplot = pytest.importorskip("matplotlib.pyplot")
date2num = pytest.importorskip("matplotlib.dates").date2num
plot = kpca.plot

X = gaussian(300, 4) * [3, 2, 1, 0.5]
FRAME = pd.DataFrame(X, columns=list("abcd"))
MODEL = KernelPCA(3, kernel="rbf", gamma=0.05).fit(X)
DETECTOR = NoveltyDetector().fit(X)


@pytest.fixture(autouse=True)
def _headless():
    pyplot.switch_backend("agg")
    pyplot.close("all")  # the docstring examples leave figures open
    yield
    pyplot.close("all")


def ratios(gamma):
    reference = Reference(X, 3, kernel="rbf", gamma=gamma)
    return reference.eigenvalues / reference.trace


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (plot.spectrum, [MODEL]),
        (plot.scores, [MODEL, X]),
        (plot.gamma_sweep, [MODEL, X[:50]]),
        (plot.loadings, [MODEL, X]),
        (plot.control_chart, [DETECTOR, X]),
        (plot.contributions, [DETECTOR, X[:5]]),
    ],
)
def test_functions_draw_on_the_given_axes_or_on_new_ones(function, arguments):
    _, ax = pyplot.subplots()
    assert function(*arguments, ax=ax) is ax
    assert len(pyplot.get_fignums()) == 1
    new = function(*arguments)
    assert new.figure is not ax.figure
    new.figure.savefig(io.BytesIO(), dpi=20)


@pytest.mark.parametrize("model", [MODEL, MODEL.model_])
def test_spectrum_shows_shares_and_their_running_total(model):
    ax, expected = plot.spectrum(model), ratios(0.05)
    assert_allclose([bar.get_height() for bar in ax.patches], expected)
    assert_allclose(ax.lines[0].get_xydata().T, [[1, 2, 3], expected.cumsum()])


def test_scores_groups_rows_by_label():
    labels = np.where(X[:, 0] > 0, "right", "left")
    ax = plot.scores(MODEL, X, list(labels), components=(2, 0))
    assert [points.get_label() for points in ax.collections] == ["left", "right"]
    expected = MODEL.transform(X)[labels == "right"][:, [2, 0]]
    assert_allclose(ax.collections[1].get_offsets(), expected)
    assert ax.get_xlabel() == f"component 3 ({ratios(0.05)[2]:.0%})"


def test_scores_gives_many_numbers_a_colour_bar():
    (points,) = plot.scores(MODEL, X, X[:, 0]).collections
    assert_array_equal(points.get_array(), X[:, 0])
    assert points.colorbar is not None


def test_scores_takes_frames():
    model = KernelPCA(2).set_output(transform="pandas").fit(FRAME)
    ax = plot.scores(model, FRAME, (FRAME.a > 0).astype("category"))
    assert_allclose(
        ax.collections[1].get_offsets(), model.transform(FRAME)[FRAME.a > 0]
    )


def test_gamma_sweep_fits_each_gamma_quietly_and_leaves_the_estimator_alone():
    total, first, _, _, rule = plot.gamma_sweep(MODEL, X, [1e3, 0.01]).lines
    expected = np.array([ratios(0.01), ratios(1e3)])
    assert_allclose(total.get_xydata().T, [[0.01, 1e3], expected.sum(axis=1)])
    assert_allclose(first.get_ydata(), expected[:, 0])
    assert (
        rule.get_xdata()[0] == KernelPCA(1, kernel="rbf", gamma="median").fit(X).gamma_
    )
    assert MODEL.gamma == MODEL.gamma_ == 0.05


def test_the_default_sweep_surrounds_the_median_rule():
    total, *_, rule = plot.gamma_sweep(MODEL, X[:50]).lines
    assert_allclose(total.get_xdata()[::6] / rule.get_xdata()[0], [0.01, 1, 100])


@pytest.mark.parametrize("detector", [DETECTOR, DETECTOR.model_])
def test_control_chart_marks_the_rows_over_the_limit(detector):
    rows = X[:30].copy()
    rows[[7, 20], 3] += 10
    errors, limit, alarms = plot.control_chart(detector, rows).lines
    assert_array_equal(errors.get_ydata(), -DETECTOR.score_samples(rows))
    assert limit.get_ydata()[0] == DETECTOR.limit_
    assert_array_equal(alarms.get_xdata(), np.flatnonzero(DETECTOR.predict(rows) == -1))
    assert {7, 20} <= set(alarms.get_xdata())


TIMES = pd.date_range("2021-03-01", periods=30, freq="h")


@pytest.mark.parametrize(
    ("index", "places", "title"),
    [
        (TIMES, date2num(TIMES), "time"),
        (TIMES.tz_localize("UTC").tz_convert("Asia/Tokyo"), date2num(TIMES), "time"),
        (TIMES.to_period("h"), date2num(TIMES), "time"),
        (TIMES - TIMES[0], range(30), "hours"),
        (range(500, 530), range(500, 530), "row"),
        ([0, 1, 2] * 10, range(30), "row"),
        (list(map(str, range(30))), range(30), "row"),
    ],
)
def test_control_chart_follows_a_frames_index(index, places, title):
    ax = plot.control_chart(DETECTOR, pd.DataFrame(X[:30], index))
    assert_allclose(ax.lines[0].get_xdata(orig=False), places, rtol=1e-12)
    assert ax.get_xlabel() == title
    ax.figure.savefig(io.BytesIO(), dpi=20)


def test_control_chart_marks_empty_rows_without_losing_its_scale():
    rows = X[:30].copy()
    rows[4] = np.nan
    ax = plot.control_chart(DETECTOR, rows)
    assert_array_equal(ax.lines[-1].get_xdata(), [4])
    assert ax.get_ylim()[1] < 100 * DETECTOR.limit_


def bars(ax):
    labels = [label.get_text() for label in ax.get_yticklabels()]
    return labels, [bar.get_width() for bar in ax.patches]


def test_contributions_average_the_alarms_and_put_the_culprit_first():
    rows = X[:30] / 2
    rows[[7, 20], 3] += 10
    labels, widths = bars(plot.contributions(DETECTOR, rows, top=2))
    expected = DETECTOR.contributions(rows[[7, 20]]).mean(axis=0)
    assert labels[0] == "column 3"
    assert_allclose(widths, np.sort(expected)[:1:-1])
    assert "7 normal row" in plot.contributions(DETECTOR, rows[:7]).get_xlabel()


def test_loadings_of_a_linear_model_are_its_axis_in_standard_deviations():
    model = KernelPCA(2).fit(FRAME)
    axis = np.linalg.lstsq(X - X.mean(axis=0), model.transform(FRAME)[:, 1])[0]
    effects = pd.Series(axis * X.std(axis=0), FRAME.columns)
    labels, widths = bars(plot.loadings(model, FRAME, component=1))
    assert labels == list(effects.abs().sort_values(ascending=False).index)
    assert_allclose(widths, effects[labels])


def test_loadings_rank_a_column_that_acts_both_ways():
    rows = np.column_stack([0.1 * X[:, 3], np.r_[X[:150, 0], -X[:150, 0]]])
    model = KernelPCA(2, kernel="rbf", gamma=0.05).fit(rows)
    ax = plot.loadings(model, rows, component=1)
    low, high = ax.collections[0].get_segments()[0][:, 0]
    assert bars(ax)[0][0] == "column 1"
    assert low < -0.1 < bars(ax)[1][0] < 0.1 < high


@pytest.mark.parametrize(
    ("function", "last"),
    [
        (lambda model, _: plot.spectrum(model), MODEL),
        (plot.scores, MODEL),
        (plot.loadings, MODEL),
        (lambda model, X: plot.gamma_sweep(model, X, [0.1, 1]), MODEL),
        (plot.control_chart, DETECTOR),
        (plot.contributions, DETECTOR),
    ],
)
def test_a_pipeline_draws_what_its_last_step_draws_of_its_own_input(function, last):
    def drawn(ax):
        parts = [line.get_xydata() for line in ax.lines]
        parts += [dots.get_offsets() for dots in ax.collections]
        return np.vstack(parts + [bar.get_bbox().get_points() for bar in ax.patches])

    pipeline = make_pipeline(StandardScaler(), make_pipeline(clone(last))).fit(FRAME)
    expected = drawn(function(pipeline[-1][-1], pipeline[0].transform(FRAME)))
    ax = function(pipeline, FRAME)
    assert_allclose(drawn(ax), expected)
    if function in (plot.loadings, plot.contributions):
        assert sorted(bars(ax)[0]) == list(FRAME)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.spectrum(KernelPCA()), "not fitted"),
        (lambda: plot.scores(MODEL, X, components=(0, 3)), "model's 3 component"),
        (lambda: plot.scores(MODEL, X, [1, 2]), "each of 300 rows"),
        (lambda: plot.gamma_sweep(KernelPCA(3), X), "kernel='linear'"),
        (lambda: plot.gamma_sweep(KernelPCA(0.9, kernel="rbf"), X), "integer"),
        (lambda: plot.control_chart(MODEL, X), "NoveltyDetector"),
        (lambda: plot.contributions(MODEL, X), "NoveltyDetector"),
        (lambda: plot.contributions(DETECTOR, X[:1], top=0), "top must"),
        (lambda: plot.loadings(MODEL, X, component=3), "model's 3 component"),
        (lambda: plot.spectrum(make_pipeline(MODEL, StandardScaler())), "ends in"),
    ],
)
def test_mistakes_are_named_and_open_no_figure(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not pyplot.get_fignums()


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    monkeypatch.delitem(sys.modules, "kpca.plot")
    with pytest.raises(ImportError, match="`plot` extra"):
        importlib.import_module("kpca.plot")


def test_the_docstring_examples_run():
    for module in plot.alarms, plot.components:
        failed, tried = doctest.testmod(module)
        assert tried > failed == 0


def test_labels_stay_text():
    rows = np.random.default_rng(0).standard_normal((200, 2))
    frame = pd.DataFrame(rows, columns=["cost_$_per_$", "_b"])
    model, labels = KernelPCA(2).fit(frame), np.resize(["_control", "$_$"], 200)
    legend = plot.scores(model, frame, labels).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["$_$", "_control"]
    legend.figure.canvas.draw()
    detector = NoveltyDetector().fit(frame)
    for ax in plot.loadings(model, frame), plot.contributions(detector, frame):
        ax.figure.canvas.draw()
        assert {text.get_text() for text in ax.get_yticklabels()} == set(frame)
