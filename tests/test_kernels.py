"""Matérn, rational quadratic, Tanimoto, chi², column gammas and integer rows."""

import numpy as np
import pandas as pd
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
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist, pdist
from sklearn import decomposition
from sklearn.gaussian_process import kernels as gp
from sklearn.metrics.pairwise import chi2_kernel
from test_gram import ROUNDING, thin_rows

import kpca
from kpca import KernelPCA
from kpca._backends.tiles import TileEvaluator
from kpca._kernels.names import KERNELS

X = abs(gaussian(210, 4) * [3, 2, 1, 0.5]).astype("f4").astype(float)
NEW = abs(gaussian(25, 4, 1)).astype("f4").astype(float)
GAMMAS = [0.3, 0, 0.02, 1.5]
DISTANCES = ["rbf", "laplacian", "matern", "rational_quadratic", "chi2"]

kernels = pytest.mark.parametrize("kernel", MORE_KERNELS, ids=str)
dtypes = pytest.mark.parametrize("dtype", DTYPES)


def assert_fits(rows, new, dtype, count=3, **kernel):
    rows, new = rows.astype(dtype), new.astype(dtype)
    expected, tolerance = Reference(rows, count, **kernel), TOLERANCE[dtype]
    model = KernelPCA(count, **kernel).fit(rows)
    assert_allclose(model.eigenvalues_, expected.eigenvalues, tolerance)
    assert_close(model.transform(new), expected.transform(new), tolerance)
    errors = expected.reconstruction_error(new).clip(0)
    assert_close(model.reconstruction_error(new), errors, tolerance)


def test_the_definitions_are_those_of_scikit_learn_and_scipy():
    length = (2 * 0.3) ** -0.5
    for options, expected in [
        *(
            (
                {"kernel": "matern", "kernel_params": {"nu": nu}},
                gp.Matern(length, nu=nu),
            )
            for nu in (0.5, 1.5, 2.5)
        ),
        ({"kernel": "matern"}, gp.Matern(length)),
        ({"kernel": "rational_quadratic"}, gp.RationalQuadratic(length)),
        (
            {"kernel": "rational_quadratic", "kernel_params": {"alpha": 0.4}},
            gp.RationalQuadratic(length, 0.4),
        ),
        ({"kernel": "chi2"}, lambda A, B: chi2_kernel(A, B, gamma=0.3)),
        ({"kernel": "polynomial"}, lambda A, B: (0.3 * A @ B.T + 1) ** 3),
    ]:
        assert_close(kpca.gram(NEW, X, gamma=0.3, **options), expected(NEW, X), 1e-13)
    assert_close(kpca.gram(X, kernel="chi2"), chi2_kernel(X), 1e-13)
    bits = gaussian(60, 100) > 1
    bits[:2] = False
    jaccard = 1 - cdist(bits, bits, "jaccard")
    assert_close(kpca.gram(bits, kernel="tanimoto"), jaccard, 1e-15)
    assert_array_equal(kpca.gram(bits[:3], kernel="tanimoto")[0], [1, 1, 0])


@kernels
@dtypes
@pytest.mark.parametrize("shape", [(1, 1, 1), (49, 193, 17), (13, 200, 131)])
def test_gram_follows_the_formula(kernel, dtype, shape):
    A, B = (abs(gaussian(n, shape[2], n)).astype(dtype) for n in shape[:2])
    K = kpca.gram(A, B, gamma=0.1, **kernel)
    assert K.dtype == dtype
    assert_close(K, kernel_matrix(A, B, gamma=0.1, **kernel), ROUNDING[dtype])


@kernels
def test_sparse_rows_give_the_dense_matrix(kernel):
    A, B = abs(thin_rows(30, 0)), abs(thin_rows(201, 1))
    A[0] = B[0] * (1 + 1e-9)
    K = kpca.gram(csr_array(A), csr_array(B), gamma=0.05, **kernel)
    assert_close(K, kernel_matrix(A, B, gamma=0.05, **kernel), 1e-13)


@kernels
@dtypes
@pytest.mark.parametrize(
    ("offset", "gamma"), [(0, 0.1), (1e4, 0.1), (0, 1e-12), ("groups", 0.1)]
)
def test_fits_keep_their_accuracy(kernel, dtype, offset, gamma):
    shift = 1e4 * (np.arange(210) % 3 == 0)[:, None] if offset == "groups" else offset
    rows = X + shift
    count = 1 if offset == "groups" and kernel["kernel"] == "tanimoto" else 3
    assert_fits(rows, rows[:25] + NEW / 4, dtype, count, gamma=gamma, **kernel)


@kernels
def test_a_timestamp_sized_offset_changes_nothing(kernel):
    assert_fits(X + 1.7e9, NEW + 1.7e9, np.float64, gamma=0.1, **kernel)


@kernels
@dtypes
def test_rows_that_nearly_coincide(kernel, dtype):
    rows = (X * 2).astype(dtype)
    near = rows + dtype(1e-7 if dtype == np.float64 else 1e-4) * rows[::-1]
    for new in rows, near:
        K = kpca.gram(new.copy(), rows, gamma=0.1, **kernel)
        assert_close(K, kernel_matrix(new, rows, gamma=0.1, **kernel), ROUNDING[dtype])


@kernels
@pytest.mark.parametrize("anchored", [False, True])
def test_the_array_form_of_a_link_equals_the_native_one(kernel, anchored):
    fields = kernel.get("kernel_params", {}) | {"gamma": 0.1, "anchored": anchored}
    fields["centre"] = np.ones(1)
    formula = KERNELS[kernel["kernel"]].from_parameters(fields).formula
    rows = np.geomspace(1e-9, 30, 200)[:, None] + 1
    expected = kernel_matrix(rows, [[1]], gamma=0.1, less_one=anchored, **kernel)
    native = TileEvaluator(formula, np.ones((1, 1))).features(rows)
    gaps = formula.scale * (rows - 1)
    t = (
        -gaps * (rows - 1) / (rows + 1)
        if kernel["kernel"] == "chi2"
        else -(gaps**2) / 2
    )
    for values in native, formula.apply(t, -(rows**2) / 2, -0.5):
        assert_allclose(values, expected.astype(float), 1e-12, 0 if anchored else 1e-15)


@kernels
def test_nystrom_rules_and_files(kernel, tmp_path):
    gamma = None if kernel["kernel"] == "tanimoto" else "median"
    model = KernelPCA(3, gamma=gamma, method="nystrom", **kernel).fit(X)
    expected = Reference(X, 3, gamma=model.gamma_, **kernel).transform(NEW)
    assert_close(model.transform(NEW), expected, 1e-6)
    model.save(tmp_path / "model")
    loaded = kpca.load(tmp_path / "model")
    assert_array_equal(loaded.transform(NEW), model.transform(NEW))
    few = model.set_params(n_basis=80).fit(X)
    assert_allclose(few.explained_variance_, loaded.explained_variance, 0.05)


def test_the_median_rule_of_chi2_measures_its_own_distance():
    distances = pdist(X, lambda x, y: ((x - y) ** 2 / (x + y)).sum())
    model = KernelPCA(2, kernel="chi2", gamma="median").fit(X)
    assert model.gamma_ == pytest.approx(1 / np.median(distances))


@pytest.mark.parametrize("gamma", [0.1, GAMMAS], ids=str)
@pytest.mark.parametrize(
    "kernel", [*MORE_KERNELS[:5], {"kernel": "rbf"}, {"kernel": "laplacian"}], ids=str
)
def test_fourier_features_estimate_the_kernel(kernel, gamma):
    model = KernelPCA(gamma=gamma, method="fourier", n_basis=500, **kernel)
    reference = Reference(X[:30], 1, gamma=gamma, **kernel)
    runs = [model.set_params(random_state=i).fit_transform(X[:30]) for i in range(4)]
    estimate = np.mean([scores @ scores.T for scores in runs], axis=0)
    assert_allclose(estimate, reference.centre(reference.K).astype(float), atol=0.07)


@dtypes
@pytest.mark.parametrize("name", DISTANCES)
def test_each_column_may_have_its_own_gamma(name, dtype):
    rows = X + 1e4 * (np.arange(210) % 3 == 0)[:, None]
    rows[::7, 1] = np.finfo(dtype).max  # A column with a gamma of 0 counts for nothing.
    expected = Reference(
        rows.astype(dtype)[:, [0, 2, 3]], 3, kernel=name, gamma=[0.3, 0.02, 1.5]
    )
    model = KernelPCA(3, kernel=name, gamma=GAMMAS).fit(rows.astype(dtype))
    assert_array_equal(model.gamma_, GAMMAS)
    scores = model.transform(rows.astype(dtype))
    assert_close(scores, expected.transform(expected.X), TOLERANCE[dtype])


@pytest.mark.parametrize("name", DISTANCES)
def test_column_gammas_on_sparse_rows_and_in_files(name, tmp_path):
    rows, gammas = abs(thin_rows(60, 0)), np.arange(400) % 3 / 20
    model = KernelPCA(2, kernel=name, gamma=gammas).fit(csr_array(rows))
    model.save(tmp_path / "model")
    expected = Reference(rows, 2, kernel=name, gamma=gammas).transform(rows)
    assert_close(kpca.load(tmp_path / "model").transform(rows), expected, 1e-8)


@dtypes
@pytest.mark.parametrize("name", ["rbf", "poly", "linear", "tanimoto", "matern"])
@pytest.mark.parametrize("shape", [(49, 193, 25), (7, 50, 257), (100, 3, 512)])
@pytest.mark.parametrize("largest", [1, 255, 4000, 70_000])
def test_rows_of_integers_in_any_range(name, dtype, shape, largest):
    rng = np.random.default_rng(largest)
    A, B = (rng.integers(largest + 1, size=(n, shape[2])) for n in shape[:2])
    A, B, gamma = A.astype(dtype), B.astype(dtype), 1 / (shape[2] * largest**2)
    mixed = A.copy()
    mixed[-1, -1] += 0.5
    for new in A, mixed:
        K = kpca.gram(new, B, kernel=name, gamma=gamma)
        assert_close(K, kernel_matrix(new, B, name, gamma), ROUNDING[dtype])


@dtypes
@pytest.mark.parametrize("name", ["rbf", "poly", "tanimoto"])
def test_fits_of_pixels(name, dtype):
    rows = np.rint(abs(gaussian(230, 3) @ gaussian(3, 41, 1)) * 30)
    assert_fits(rows[:200], rows[200:], dtype, kernel=name, gamma=1e-5)
    assert_fits(rows[:200], rows[200:] + 0.25, dtype, kernel=name, gamma=1e-5)


@dtypes
@pytest.mark.parametrize("name", ["rbf", "cosine", "sigmoid", "matern", "tanimoto"])
@pytest.mark.parametrize("groups", [0, 1e4])
def test_a_few_very_wide_rows(name, dtype, groups):
    rows = abs(gaussian(197, 1403)) + groups * (np.arange(197) % 2)[:, None]
    rows = rows.astype(dtype)
    K = kpca.gram(rows, kernel=name)
    assert_close(K, K.T, ROUNDING[dtype])
    assert_close(K[::13], kernel_matrix(rows[::13], rows, name), ROUNDING[dtype])


@pytest.mark.parametrize("name", ["tanimoto", "chi2"])
@pytest.mark.parametrize("method", ["exact", "nystrom"])
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_negative_entries_are_refused(name, method, form):
    model, spoiled = KernelPCA(2, kernel=name, method=method, n_basis=9), X.copy()
    spoiled[150, 2] = -0.5
    for call in model.fit(form(X)).transform, model.fit:
        with pytest.raises(ValueError, match=r"Negative values.*-0.5 in column 2"):
            call(form(spoiled))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "matern", "kernel_params": {"nu": 1}}, "nu must be 0.5, 1.5 or"),
        ({"kernel": "matern", "kernel_params": {"nu": "a"}}, "nu must be a number"),
        ({"kernel": "rational_quadratic", "kernel_params": {"alpha": 0}}, "positive"),
        ({"kernel": "rbf", "gamma": [1, 2]}, "one for each of X's 4 columns; got 2"),
        ({"kernel": "rbf", "gamma": [1, 2, -1, 1]}, "gamma must be"),
        ({"kernel": "poly", "gamma": GAMMAS}, "gamma must be a single number"),
        ({"kernel": "chi2", "method": "fourier"}, "shift-invariant"),
        ({"kernel": "tanimoto", "method": "fourier"}, "shift-invariant"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        KernelPCA(2, **options).fit(X)


def test_an_option_that_the_kernel_lacks_gives_a_warning():
    with pytest.warns(
        UserWarning, match="has length, but the matern kernel takes only nu"
    ):
        KernelPCA(2, kernel="matern", kernel_params={"length": 2}).fit(X)


@dtypes
@pytest.mark.parametrize("name", ["rbf", "linear", "laplacian"])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, csr_array])
def test_gram_of_few_rows_with_many_in_any_layout(name, dtype, form):
    few, many = thin_rows(3, 0).astype(dtype), thin_rows(101, 1).astype(dtype)
    for A, B in (few, many), (many, few):
        K = kpca.gram(form(A), form(B), kernel=name)
        assert (K.dtype, K.flags.c_contiguous) == (dtype, True)
        assert_close(K, kernel_matrix(A, B, name), ROUNDING[dtype])


def test_gram_checks_names_places_and_overflow():
    frame = pd.DataFrame(X, columns=list("abcd"))
    with pytest.raises(ValueError, match="same order"):
        kpca.gram(frame[list("dcba")], frame)
    with pytest.raises(ValueError, match="NaN at row 5, column 0"):
        kpca.gram(frame.mask(frame == X[5, 0]))
    with pytest.raises(ValueError, match="overflows"):
        kpca.gram(np.float32(X * 1e20))


TIMED = np.c_[1.7e9 + 3e7 * np.linspace(0, 1, 210), X]


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "poly"},
        {"kernel": "poly", "method": "nystrom"},
        {"method": "nystrom"},
    ],
    ids=str,
)
def test_components_that_one_column_hides_are_zero_with_a_warning(options, form):
    with pytest.warns(UserWarning, match=r"rank 1.*Column 0 spans 3e\+07, and dwarfs"):
        KernelPCA(5, **options).fit(form(TIMED))
    assert KernelPCA(1, **options).fit(form(TIMED)).eigenvalues_[0] > 0


@pytest.mark.parametrize("name", ["linear", "poly"])
def test_components_that_a_wild_row_hides_are_zero_with_a_warning(name):
    with pytest.warns(UserWarning, match=r"Some rows lie 1e\+12 apart.*outliers"):
        KernelPCA(3, kernel=name).fit(np.vstack([X, np.full(4, -1e12)]))


def test_unscaled_columns_give_the_components_of_scikit_learn_and_their_rank():
    rows = np.random.default_rng(0).lognormal(0, 1, (400, 4)) * [1e4, 1e3, 1e-3, 1e-3]
    expected = decomposition.KernelPCA(10, kernel="poly", eigen_solver="dense")
    rank = np.count_nonzero(expected.fit(rows).eigenvalues_)
    with pytest.warns(UserWarning, match=f"Numerical rank {rank} is less than"):
        model = KernelPCA(10, kernel="poly").fit(rows)
    assert_close(model.eigenvalues_, expected.eigenvalues_, 1e-12)


def test_zeros_beyond_the_rank_are_still_right():
    few = KernelPCA(3, kernel="poly").fit(np.repeat(TIMED[:2], 50, axis=0))
    assert np.count_nonzero(few.eigenvalues_) == 1


@pytest.mark.parametrize(
    "kernel",
    [{"kernel": "poly", "degree": 2.5}, {"kernel": "sigmoid", "gamma": 1e-15}],
    ids=str,
)
def test_an_offset_that_no_frame_can_remove_is_refused(kernel):
    with pytest.raises(ValueError, match=r"too far from 0.*Centre the columns"):
        KernelPCA(3, **kernel).fit(X + 1e7)
    assert_fits(X + 1e3, NEW + 1e3, np.float64, **kernel | {"gamma": 1e-7})
