"""`impute`: the pre-image with the known cells held fixed."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import DTYPES, MORE_KERNELS, Reference, assert_close, gaussian
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits, load_iris
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer
from sklearn.preprocessing import scale

from kpca import ConvergenceWarning, KernelPCA

RBF = {"kernel": "rbf", "gamma": 0.2}
POLY = {"kernel": "poly", "gamma": 0.1}
methods = pytest.mark.parametrize("method", ["exact", "nystrom"])
dtypes = pytest.mark.parametrize("dtype", DTYPES)


def curve(rows, seed):
    t = np.random.default_rng(seed).uniform(-2, 2, rows)
    return np.c_[t, t**2, np.sin(2 * t), np.cos(t)] + 0.03 * gaussian(rows, 4, seed)


def hidden(X, share=0.3, seed=0):
    """X with NaN in some cells, though never in a whole row."""
    rng = np.random.default_rng(seed)
    missing = rng.random(X.shape) < share
    missing[range(len(X)), rng.integers(X.shape[1], size=len(X))] = False
    return np.where(missing, np.nan, X).astype(X.dtype)


TRAIN, NEW = curve(80, 0), curve(20, 1)
GAPPY = hidden(NEW)


def fit(X=TRAIN, method="exact", n_components=5, **kernel):
    """With every row as a landmark, Nyström has the exact method's answers."""
    estimator = KernelPCA(n_components, method=method, landmarks=X, **kernel)
    return estimator.fit(X)


def mean_squared_error(filled, truth, gappy):
    return np.mean((filled - truth)[np.isnan(gappy)] ** 2)


@methods
@dtypes
@pytest.mark.parametrize(
    ("kernel", "offset"),
    [
        *product([RBF, RBF | {"gamma": 1e-3}, POLY], [0, 100]),
        *product(MORE_KERNELS, [3]),
        (RBF | {"gamma": np.array([0.1, 1, 0.3, 3])}, 0),
    ],
    ids=str,
)
def test_filled_cells_minimise_the_reconstruction_error(kernel, offset, dtype, method):
    X, gappy = (TRAIN + offset).astype(dtype), (GAPPY + offset).astype(dtype)
    filled, missing = fit(X, method, **kernel).impute(gappy), np.isnan(gappy)
    assert_array_equal(filled[~missing], gappy[~missing], strict=True)
    error = Reference(X, 5, **kernel).reconstruction_error
    for column in range(4):
        rows = filled[missing[:, column]]
        for move in 0.02 * np.eye(4)[column], -0.02 * np.eye(4)[column]:
            assert (error(rows + move) > error(rows)).all()


@pytest.mark.parametrize("method", ["exact", "nystrom"])
@pytest.mark.parametrize(
    "X", [scale(load_breast_cancer().data), load_digits().data[:700]], ids=np.shape
)
def test_it_beats_nearest_neighbours_on_real_data(X, method):
    test, train = np.split(np.random.default_rng(0).permutation(X), [100])
    gappy = hidden(test, 0.25)
    model = KernelPCA(128, kernel="rbf", gamma="median", method=method, n_basis=300)
    ours = mean_squared_error(model.fit(train).impute(gappy), test, gappy)
    peer = KNNImputer().fit(train).transform(gappy)
    assert ours < 0.9 * mean_squared_error(peer, test, gappy)


def conditional_means(mean, covariance, gappy):
    filled = gappy.copy()
    for row, gaps in zip(filled, np.isnan(gappy), strict=True):
        pull = np.linalg.solve(covariance[~gaps][:, ~gaps], (row - mean)[~gaps])
        row[gaps] = mean[gaps] + covariance[gaps][:, ~gaps] @ pull
    return filled


@methods
@pytest.mark.parametrize("same_gaps", [False, True])
@pytest.mark.parametrize("count", [2, 8, 12])
@pytest.mark.parametrize("kernel", [{}, POLY | {"degree": 1}], ids=str)
def test_linear_kernels_give_the_means_of_probabilistic_pca(
    kernel, count, same_gaps, method
):
    X = 50 + gaussian(90, 12) @ gaussian(12, 12, 1)
    gappy, pca = hidden(X[:30]), PCA(count).fit(X)
    if same_gaps:
        gappy = np.where(np.isnan(gappy[0]), np.nan, X[:30])
    expected = conditional_means(pca.mean_, pca.get_covariance(), gappy)
    assert_allclose(fit(X, method, count, **kernel).impute(gappy), expected, atol=1e-7)


@pytest.mark.parametrize("count", [2, 5, None])
@pytest.mark.parametrize("kernel", ["linear", "cosine"])
@pytest.mark.parametrize("rows", [8, 100])
def test_rows_in_a_plane_are_recovered(kernel, count, rows):
    X = gaussian(rows + 20, 2) @ gaussian(2, 12, 1)
    filled = fit(X[20:], n_components=count, kernel=kernel).impute(hidden(X[:20]))
    assert_close(filled, X[:20], 1e-5)


def test_the_cosine_kernel_fills_in_at_each_rows_own_length():
    X = 5 + gaussian(200, 1) * [1, -1, 2, 0.5, 0] + 0.01 * gaussian(200, 5, 1)
    new = X[:20] * np.logspace(-3, 3, 20)[:, None]
    filled = fit(X, n_components=2, kernel="cosine").impute(hidden(new, 0.15))
    assert_allclose(filled, new, rtol=0.1)


def test_all_linear_components_serve_columns_in_any_units():
    X = load_breast_cancer().data
    gappy, spreads = hidden(X[:30]), X.std(axis=0)
    expected = conditional_means(
        0 * spreads, np.corrcoef(X.T), (gappy - X.mean(0)) / spreads
    )
    filled = fit(X, n_components=30).impute(gappy)
    assert_allclose((filled - X.mean(0)) / spreads, expected, atol=1e-3)


@pytest.mark.parametrize("kernel", [{}, RBF, POLY], ids=str)
def test_full_rows_stay_and_empty_ones_get_the_mean(kernel):
    rows = np.vstack([NEW[:2], np.full(4, np.nan)])
    filled = fit(n_components=3, **kernel).impute(rows)
    assert_array_equal(filled[:2], NEW[:2])
    assert_allclose(filled[2], TRAIN.mean(axis=0))
    assert np.isnan(rows[2]).all()


@dtypes
@pytest.mark.parametrize("value", [30, 1e4, 1e30])
def test_a_row_far_from_all_is_filled_from_the_data(value, dtype):
    model = fit(TRAIN.astype(dtype), **RBF)
    filled = model.impute(np.array([[value, np.nan, 0, np.nan]], dtype))
    assert (abs(filled[0, 1::2]) < 2 * abs(TRAIN).max()).all()


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_filled_cells_follow_the_unit_of_the_rows(kernel, unit):
    options = {"kernel": kernel, "gamma": None if kernel == "linear" else "median"}
    expected = fit(n_components=3, **options).impute(GAPPY)
    model = fit(TRAIN * unit, n_components=3, **options)
    assert_close(model.impute(GAPPY * unit) / unit, expected, 1e-4)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_identical_training_rows_fill_every_gap(kernel):
    model = fit(np.full((10, 4), 2.0), n_components=2, kernel=kernel)
    assert_allclose(model.impute([[2, np.nan, 2, np.nan]]), 2)


@pytest.mark.parametrize("kernel", [{}, RBF])
def test_a_row_does_not_depend_on_its_batch(kernel):
    model, many = fit(n_components=3, **kernel), hidden(curve(20_000, 3))
    assert_close(model.impute(many)[-9:], model.impute(many[-9:]), 1e-4)


def test_rows_that_did_not_converge_are_reported_by_their_positions():
    with pytest.warns(ConvergenceWarning) as caught:
        filled = fit(**RBF).impute(GAPPY, max_iter=1)
    assert_array_equal(caught[0].message.rows, np.isnan(GAPPY).any(axis=1).nonzero()[0])
    assert np.isfinite(filled).all()


def test_gaps_may_be_masks_or_stored_in_sparse_rows():
    model = fit(**RBF)
    for X in np.ma.masked_invalid(GAPPY), sparse.csr_array(GAPPY):
        assert_array_equal(model.impute(X), model.impute(GAPPY))


def test_a_column_that_the_kernel_does_not_see_is_filled_from_the_neighbours():
    gappy = NEW * [1, 1, 1, np.nan]
    filled = fit(kernel="rbf", gamma=np.array([0.2, 0.2, 0.2, 0])).impute(gappy)
    assert_allclose(filled, KNNImputer().fit(TRAIN).transform(gappy))


@pytest.mark.parametrize("kernel", ["tanimoto", "chi2"])
def test_negative_amounts_are_refused(kernel):
    with pytest.raises(ValueError, match="Negative values"):
        fit(TRAIN + 3, kernel=kernel).impute([[1, -1, np.nan, 1]])


def test_infinity_and_kernels_without_preimages_are_refused():
    with pytest.raises(ValueError, match="infinity at row 0, column 1"):
        fit(**RBF).impute([[np.nan, np.inf, 0, 0]])
    with pytest.raises(ValueError, match="no pre-images for a laplacian"):
        fit(kernel="laplacian").impute(GAPPY)


def measure_relative_error(X, seed, **options):
    """The squared error with one entry missing in each row, over the column mean's."""
    rng = np.random.default_rng(seed)
    test, train = np.split(scale(rng.permutation(X)), [50])
    incomplete = test.copy()
    incomplete[range(50), rng.integers(X.shape[1], size=50)] = np.nan
    errors = (
        mean_squared_error(filled, test, incomplete)
        for filled in (
            KernelPCA(**options).fit(train).impute(incomplete),
            train.mean(0),
        )
    )
    return np.divide(*errors)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("method", ["exact", "nystrom"])
@pytest.mark.parametrize(
    "options", [{}, {"kernel": "poly"}, {"kernel": "poly", "degree": 2}], ids=str
)
def test_components_that_span_the_feature_space_still_impute(options, method, seed):
    assert (
        measure_relative_error(load_iris().data, seed, method=method, **options) < 0.6
    )


@pytest.mark.parametrize("count", [1, 3, None])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
def test_independent_columns_get_their_means(kernel, count):
    assert (
        measure_relative_error(gaussian(250, 4), 0, n_components=count, kernel=kernel)
        < 1.02
    )
