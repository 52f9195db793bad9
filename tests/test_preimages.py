"""`denoise` and `inverse_transform`: the rows closest to points in feature space."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import (
    DTYPES,
    MORE_KERNELS,
    TOLERANCE,
    Reference,
    assert_close,
    gaussian,
    kernel_matrix,
)
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.decomposition import PCA

from kpca import ConvergenceWarning, KernelPCA
from kpca._model.preimages.descent import FixedPoint

RBF = {"kernel": "rbf", "gamma": 0.2}
POLY = {"kernel": "poly", "gamma": 0.1}
SEARCHED = {
    "rbf": RBF,
    "narrow rbf": RBF | {"gamma": 3},
    "wide rbf": RBF | {"gamma": 1e-7},
    "poly": POLY,
    "homogeneous poly": POLY | {"degree": 2, "coef0": 0},
}
searched = pytest.mark.parametrize("kernel", SEARCHED.values(), ids=SEARCHED)
methods = pytest.mark.parametrize("method", ["exact", "nystrom"])
dtypes = pytest.mark.parametrize("dtype", DTYPES)


def clusters(rows, seed):
    return 2 * gaussian(3, 4, 9)[np.arange(rows) % 3] + 0.5 * gaussian(rows, 4, seed)


TRAIN, NEW = clusters(60, 0), clusters(12, 1)


def fit(X=TRAIN, method="exact", n_components=3, **kernel):
    """With every row as a landmark, Nyström has the exact method's answers."""
    return KernelPCA(n_components, method=method, landmarks=X, **kernel).fit(X)


def best_distance(reference, rows, Z):
    return np.array([reference.distance(rows, z[None]).min() for z in Z])


def assert_local_minima(reference, rows, Z, step):
    here = reference.distance(rows, Z)
    for move in step * np.vstack([np.eye(4), -np.eye(4)]):
        assert (reference.distance(rows + move, Z) > here).all()


@methods
@dtypes
@pytest.mark.parametrize("offset", [0, 1000])
def test_linear_preimages_are_those_of_pca(method, dtype, offset):
    X, new = (TRAIN + offset).astype(dtype), (NEW + offset).astype(dtype)
    model, pca = fit(X, method, 2), PCA(2, svd_solver="full").fit(X.astype(float))
    expected = pca.inverse_transform(pca.transform(new.astype(float))) - offset
    for rows in model.denoise(new), model.inverse_transform(model.transform(new)):
        assert rows.dtype == dtype
        assert_close(rows - offset, expected, 1e-10 if dtype == np.float64 else 1e-4)


@methods
def test_cosine_preimages_have_the_direction_of_pca_on_unit_rows(method):
    def unit(X):
        return X / np.linalg.norm(X, axis=1)[:, None]

    model, pca = fit(TRAIN, method, 2, kernel="cosine"), PCA(2).fit(unit(TRAIN))
    expected = unit(pca.inverse_transform(pca.transform(unit(NEW))))
    assert_close(model.inverse_transform(model.transform(NEW)), expected, 1e-9)
    lengths = np.linalg.norm(NEW, axis=1)[:, None]
    assert_close(model.denoise(NEW), expected * lengths, 1e-9)


@methods
@dtypes
@pytest.mark.parametrize("offset", [0, 1000])
def test_rbf_preimages_are_the_plain_fixed_points(method, dtype, offset):
    X, new = (TRAIN + offset).astype(dtype), (NEW + offset).astype(dtype)
    reference = Reference(X, 3, **RBF)
    weights = reference.transform(new) @ reference.alphas.T
    weights += (1 - weights.sum(axis=1)[:, None]) / len(X)
    expected = new
    for _ in range(100):
        pull = weights * kernel_matrix(expected, X, **RBF)
        expected = pull @ X / pull.sum(axis=1)[:, None]
    model = fit(X, method, **RBF)
    for rows in model.denoise(new), model.inverse_transform(model.transform(new)):
        assert rows.dtype == dtype
        assert_close(rows - offset, expected - offset, TOLERANCE[dtype])


def test_nystrom_preimages_with_few_landmarks_are_near_the_exact_ones():
    X = clusters(600, 0)
    model = KernelPCA(3, method="nystrom", n_basis=60, **RBF).fit(X)
    assert_close(model.denoise(NEW), fit(X, **RBF).denoise(NEW), 0.01)


@searched
@methods
@dtypes
@pytest.mark.parametrize("offset", [0, 100])
def test_preimages_are_minima_that_beat_every_training_row(
    kernel, method, dtype, offset
):
    X, new = (TRAIN + offset).astype(dtype), (NEW + offset).astype(dtype)
    model, reference = fit(X, method, **kernel), Reference(X, 3, **kernel)
    Z = reference.transform(new)
    bar = best_distance(reference, X, Z)
    for rows in model.denoise(new), model.inverse_transform(model.transform(new)):
        assert (reference.distance(rows, Z) < bar).all()
        assert_local_minima(reference, rows, Z, 0.003)


@pytest.mark.parametrize(
    "kernel",
    [
        {"kernel": "sigmoid", "gamma": 0.005, "coef0": 0},
        {"kernel": "poly", "gamma": 0.01, "degree": 2.5},
    ],
)
def test_indefinite_kernels_reach_minima_where_there_are_some(kernel):
    reference = Reference(TRAIN, 3, **kernel)
    rows = fit(**kernel).denoise(NEW)
    assert_local_minima(reference, rows, reference.transform(NEW), 1e-3)


@methods
@dtypes
@pytest.mark.parametrize("kernel", MORE_KERNELS, ids=str)
def test_the_other_kernels_reach_minima_too(kernel, dtype, method):
    X, new = (TRAIN + 7).astype(dtype), (NEW + 7).astype(dtype)
    model, reference = fit(X, method, **kernel), Reference(X, 3, **kernel)
    Z = reference.transform(new)
    bar = best_distance(reference, X, Z)
    for rows in model.denoise(new), model.inverse_transform(model.transform(new)):
        assert (reference.distance(rows, Z) <= bar + TOLERANCE[dtype] / 100).all()
        assert_local_minima(reference, rows, Z, 0.01)


@dtypes
@pytest.mark.parametrize("kernel", ["rbf", "matern"])
def test_rows_with_many_columns_have_the_preimages_of_their_span(kernel, dtype):
    axes = np.linalg.qr(gaussian(400, 5))[0].T
    X, new = (50 + TRAIN @ axes[:4]), (50 + NEW @ axes[:4] + 0.3 * axes[4])
    model = fit(X.astype(dtype), kernel=kernel, gamma=0.2)
    narrow = fit(np.c_[TRAIN, np.zeros(60)], kernel=kernel, gamma=0.2)
    expected = narrow.denoise(np.c_[NEW, np.full(12, 0.3)]) @ axes
    Z = model.transform(new.astype(dtype))
    for rows in model.denoise(new.astype(dtype)), model.inverse_transform(Z):
        assert rows.dtype == dtype
        assert_close(rows - 50, expected, 10 * TOLERANCE[dtype])


@pytest.mark.parametrize("kernel", ["tanimoto", "chi2"])
def test_amounts_stay_non_negative_and_zeros_can_fill(kernel):
    rng = np.random.default_rng(0)
    means = 6 * rng.random((3, 12)) * (rng.random((3, 12)) < 0.6)
    X = rng.poisson(means[np.arange(180) % 3]) / 30
    train, new, truth = X[:150], X[150:], means[np.arange(30) % 3] / 30
    model, reference = (
        fit(train, n_components=2, kernel=kernel),
        Reference(train, 2, kernel=kernel),
    )
    rows, Z = model.denoise(new), reference.transform(new)
    assert (rows >= 0).all()
    assert np.mean((rows - truth) ** 2) < 0.2 * np.mean((new - truth) ** 2)
    here = reference.distance(rows, Z)
    for move in 1e-3 * np.vstack([np.eye(12), -np.eye(12)]):
        assert (reference.distance((rows + move).clip(0), Z) > here - 1e-9).all()


def test_tanimoto_searches_converge_on_columns_of_very_different_sizes():
    X = load_breast_cancer().data
    model = fit(X[40:], n_components=12, kernel="tanimoto")
    restored = model.inverse_transform(model.transform(X[:40]), max_iter=80)
    assert_close(model.denoise(X[:40], max_iter=80), restored, 1e-4)


@pytest.mark.parametrize("kernel", ["rbf", "matern", "rational_quadratic"])
def test_a_gamma_for_each_column_is_a_change_of_units(kernel):
    units, gamma = np.array([1e-3, 1, 1e4, 1]), np.array([0.2, 0.2, 0.2, 0])
    plain = fit(TRAIN[:, :3], kernel=kernel, gamma=0.2)
    model = fit(TRAIN * units, kernel=kernel, gamma=gamma / units**2)
    rows = model.denoise(NEW * units) / units
    assert_close(rows[:, :3], plain.denoise(NEW[:, :3]), 1e-5)
    assert_array_equal(rows[:, 3], NEW[:, 3])  # The kernel does not see that column.
    restored = model.inverse_transform(model.transform(NEW * units)) / units
    assert_close(restored[:, :3], rows[:, :3], 1e-5)
    assert np.isin(restored[:, 3], TRAIN[:, 3]).all()


@pytest.mark.parametrize("n_components", [16, 48])
def test_sigmoid_searches_with_no_minimum_do_not_run_away(n_components):
    """Its "distance" can be negative, and can fall without end as a row moves out."""
    X = load_digits().data / 16
    clean, noisy = X[500:560], X[500:560] + 0.25 * gaussian(60, 64)
    model = KernelPCA(n_components, kernel="sigmoid").fit(X[:500])
    with pytest.warns(ConvergenceWarning) as caught:
        rows = model.denoise(noisy)
    assert np.mean((rows - clean) ** 2) < np.mean((noisy - clean) ** 2)
    assert "sigmoid" in str(caught[0].message)


@searched
@methods
@dtypes
@pytest.mark.parametrize("distance", [10, 1e3])
def test_far_starts_end_no_worse_than_the_best_training_row(
    kernel, method, dtype, distance
):
    X, far = TRAIN.astype(dtype), (distance * gaussian(8, 4, 2)).astype(dtype)
    reference = Reference(X, 3, **kernel)
    Z, rows = reference.transform(far), fit(X, method, **kernel).denoise(far)
    assert (reference.distance(rows, Z) <= best_distance(reference, X, Z)).all()


@methods
@pytest.mark.parametrize(
    ("dtype", "value"),
    [(np.float64, 1e3), (np.float64, 1e300), (np.float32, 1e3), (np.float32, 1e38)],
)
def test_a_vanishing_denominator_restarts_from_the_best_row(method, dtype, value):
    model = fit(TRAIN.astype(dtype), method, **RBF)
    rows = NEW.astype(dtype)
    rows[0] = value
    denoised = model.denoise(rows)
    restarted = model.inverse_transform(model.transform(rows[:1]))
    assert_close(denoised[:1], restarted, TOLERANCE[dtype])
    assert_close(denoised[1:], model.denoise(rows[1:]), TOLERANCE[dtype])


@searched
@methods
@pytest.mark.parametrize("size", [0, 1, 1e3])
def test_scores_that_no_row_has_still_get_a_good_preimage(kernel, method, size):
    model, reference = fit(TRAIN, method, **kernel), Reference(TRAIN, 3, **kernel)
    Z = size * gaussian(8, 3) * np.sqrt(model.explained_variance_)
    signs = np.sign((model.transform(TRAIN) * reference.transform(TRAIN)).sum(axis=0))
    rows = model.inverse_transform(Z * signs)
    bar = best_distance(reference, TRAIN, Z)
    assert (reference.distance(rows, Z) <= bar * (1 + 1e-12)).all()


@pytest.mark.parametrize("kernel", [RBF, POLY])
def test_with_all_components_training_rows_are_their_own_preimages(kernel):
    model = fit(n_components=None, **kernel)
    assert_close(model.inverse_transform(model.transform(TRAIN)), TRAIN, 1e-5)
    assert_close(model.denoise(TRAIN), TRAIN, 1e-5)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_preimages_follow_the_unit_of_the_rows(kernel, unit):
    gamma = None if kernel == "linear" else "median"
    expected = fit(kernel=kernel, gamma=gamma).denoise(NEW)
    model = fit(TRAIN * unit, kernel=kernel, gamma=gamma)
    assert_close(model.denoise(NEW * unit) / unit, expected, 1e-5)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_identical_training_rows_are_the_only_preimage(kernel):
    model = fit(np.full((10, 4), 2.0), kernel=kernel)
    assert_allclose(model.denoise(NEW), 2, atol=1e-5)


@pytest.mark.parametrize("kernel", [RBF, POLY])
def test_a_row_does_not_depend_on_its_batch(kernel):
    model, many = fit(**kernel), clusters(30_000, 3)
    assert_close(model.denoise(many)[-5:], model.denoise(many[-5:]), 1e-5)


def test_converged_rows_leave_the_batch(monkeypatch):
    model, sizes = fit(n_components=None, **RBF), []
    evaluate = FixedPoint.towards_points

    def counted(self, X, Z):
        sizes.append(len(X))
        return evaluate(self, X, Z)

    monkeypatch.setattr(FixedPoint, "towards_points", counted)
    model.denoise(np.vstack([TRAIN, NEW[:1]]))
    assert sizes.count(61) == 3  # the starts, one step, and the best training rows
    assert set(sizes) == {61, 1}


@pytest.mark.parametrize("kernel", [RBF, POLY])
def test_rows_that_did_not_converge_are_reported(kernel):
    model, rows = fit(n_components=None, **kernel), TRAIN[:6].copy()
    rows[[1, 4]] += 0.4
    if kernel is POLY:  # all of whose feature space the components span
        model = model.truncate(3)
    with pytest.warns(
        ConvergenceWarning, match="max_iter=1 .*Raise max_iter"
    ) as caught:
        result = model.denoise(rows, max_iter=1)
    assert list(caught[0].message.rows) == ([1, 4] if kernel is RBF else [*range(6)])
    assert caught[0].filename == __file__
    reference = Reference(TRAIN, model.model_.n_components, **kernel)
    Z = reference.transform(rows)
    bar = best_distance(reference, TRAIN, Z)
    assert (reference.distance(result, Z) <= bar + 1e-9).all()


@pytest.mark.parametrize("kernel", [RBF, POLY])
@pytest.mark.parametrize("tol", [1e-2, 1e-5, 1e-8])
def test_tol_sets_the_accuracy(kernel, tol):
    model = fit(**kernel)
    assert_close(model.denoise(NEW, tol=tol), model.denoise(NEW, tol=1e-12), 20 * tol)


@pytest.mark.parametrize("option", [{"max_iter": 0}, {"max_iter": 2.5}, {"tol": -1}])
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        fit(**RBF).denoise(NEW, **option)


def test_bad_scores_are_refused():
    with pytest.raises(ValueError, match=r"4 columns.*3 components"):
        fit(**RBF).inverse_transform(NEW)
    with pytest.raises(ValueError, match="NaN"):
        fit(**RBF).inverse_transform([[0, np.nan, 0]])


def test_the_input_is_left_alone_and_denoise_ignores_the_learned_inverse():
    rows = NEW.copy()
    denoised = fit(fit_inverse_transform=True, **RBF).denoise(rows)
    assert_array_equal(rows, NEW)
    assert_array_equal(denoised, fit(**RBF).denoise(NEW))


@pytest.mark.parametrize(
    ("parameters", "X", "advice"),
    [
        ({"kernel": "laplacian"}, TRAIN, "fit_inverse_transform=True"),
        ({"kernel": np.dot}, TRAIN, "fit_inverse_transform=True"),
        (RBF | {"method": "fourier", "n_basis": 50}, TRAIN, 'method="nystrom"'),
        ({"kernel": "precomputed"}, TRAIN @ TRAIN.T, "name a kernel"),
        (RBF, sparse.csr_array(TRAIN), "dense rows"),
    ],
)
def test_elsewhere_the_error_names_what_to_use(parameters, X, advice):
    model = KernelPCA(3, **parameters).fit(X)
    with pytest.raises(ValueError, match=advice):
        model.denoise(X)
    with pytest.raises(ValueError, match=advice):
        model.inverse_transform(model.transform(X))
