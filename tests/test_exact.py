"""Exact fits against the reference, and against scikit-learn's PCA and KernelPCA."""

from functools import cache

import numpy as np
import pytest
from reference import (
    DTYPES,
    KERNELS,
    SOLVERS,
    TOLERANCE,
    Reference,
    assert_close,
    gaussian,
    kernel_matrix,
)
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from sklearn import decomposition, preprocessing
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from test_gram import thin_rows

from kpca import KernelPCA

# float32 values, so that both precisions see the same rows.
X = (gaussian(397, 5) * [3, 2, 1.5, 1, 0.5] + 0.5).astype("f4").astype(float)
NEW = 2 * gaussian(31, 5, 1).astype("f4").astype(float)


@cache
def reference(kernel):
    return Reference(X, 4, kernel=kernel, gamma=0.05)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_solver_and_dtype(kernel, solver, dtype):
    expected, tolerance = reference(kernel), TOLERANCE[dtype]
    model = KernelPCA(4, kernel=kernel, gamma=0.05, eigen_solver=solver)
    fitted, new = (
        model.fit_transform(X.astype(dtype)),
        model.transform(NEW.astype(dtype)),
    )
    assert fitted.dtype == new.dtype == model.eigenvalues_.dtype == dtype
    assert model.eigenvalues_ == pytest.approx(expected.eigenvalues, rel=tolerance)
    assert_close(model.eigenvectors_, expected.eigenvectors, tolerance)
    assert_close(fitted, expected.transform(X), tolerance)
    assert_close(new, expected.transform(NEW), tolerance)
    errors = model.reconstruction_error(NEW.astype(dtype))
    assert_close(errors, expected.reconstruction_error(NEW).clip(0), tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_precomputed(solver, dtype):
    K, new = (kernel_matrix(A, X, "rbf", 0.05).astype(dtype) for A in (X, NEW))
    model = KernelPCA(4, kernel="precomputed", eigen_solver=solver).fit(K)
    assert_close(
        model.transform(new), reference("rbf").transform(NEW), TOLERANCE[dtype]
    )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_callable(solver, form):
    def kernel(x, y, power):
        return (1 + (x @ y.T).sum()) ** power

    rows = X[: 150 if form is np.asarray else 12]
    model = KernelPCA(3, kernel=kernel, kernel_params={"power": 2}, eigen_solver=solver)
    expected = Reference(rows, 3, kernel="poly", gamma=1, degree=2).transform(NEW[:3])
    assert_close(model.fit(form(rows)).transform(form(NEW[:3])), expected, 1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kernel", KERNELS)
def test_sparse_rows(kernel, solver):
    rows, new = thin_rows(210, 0), thin_rows(9, 1)
    expected = Reference(rows, 3, kernel=kernel, gamma=0.05).transform(new)
    model = KernelPCA(3, kernel=kernel, gamma=0.05, eigen_solver=solver)
    model.fit(sparse.csr_array(rows))
    assert_close(model.transform(sparse.csr_array(new)), expected, 1e-6)
    assert_close(model.transform(new), expected, 1e-6)


def test_many_components_of_wide_sparse_rows_need_no_dense_axes():
    rows = sparse.csr_array(thin_rows(60, 0))
    wide = sparse.hstack([rows, sparse.csr_array((60, 2**20))], format="csr")
    model = KernelPCA(kernel="cosine").fit(wide)
    assert model.model_.subspace.weights.shape == (60, 59)
    assert_close(
        model.transform(wide), KernelPCA(kernel="cosine").fit_transform(rows), 1e-9
    )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(400, 6), (30, 200), (500, 300), (300, 500)])
def test_a_linear_kernel_is_pca(shape, solver):
    rows = gaussian(*shape) * 0.9 ** np.arange(shape[1]) + 5
    ours = KernelPCA(4, eigen_solver=solver).fit(rows)
    pca = decomposition.PCA(4, svd_solver="full").fit(rows)
    scores, expected = ours.transform(rows), pca.transform(rows)
    assert_close(scores * np.sign(scores[0] * expected[0]), expected, 1e-8)
    assert_close(ours.explained_variance_, pca.explained_variance_, 1e-10)
    assert_close(ours.explained_variance_ratio_, pca.explained_variance_ratio_, 1e-10)
    assert_close(ours.denoise(rows), pca.inverse_transform(expected), 1e-8)


def test_components_beyond_the_rank_are_zero_with_orthonormal_vectors():
    model = KernelPCA(8).fit(X)
    assert np.count_nonzero(model.eigenvalues_) == 5
    assert not model.transform(NEW)[:, 5:].any()
    assert_close(model.eigenvectors_.T @ model.eigenvectors_, np.eye(8), 1e-12)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "cosine"])
@pytest.mark.parametrize("rows", [200, 1500])  # factorised, and by conjugate gradients
def test_signs_and_the_learned_inverse_match_scikit_learn(kernel, rows):
    data = gaussian(rows, 4) * [3, 2, 1, 0.5]
    data -= data.mean(axis=0)  # since scikit-learn's inverse loses the mean
    options = {
        "kernel": kernel,
        "gamma": 0.1,
        "fit_inverse_transform": True,
        "alpha": 0.5,
    }
    ours, theirs = (
        estimator(3, **options).fit(data)
        for estimator in (KernelPCA, decomposition.KernelPCA)
    )
    for name in (
        "eigenvalues_",
        "eigenvectors_",
        "X_fit_",
        "X_transformed_fit_",
        "dual_coef_",
    ):
        assert_close(getattr(ours, name), getattr(theirs, name), 1e-6)
    Z = theirs.transform(NEW[:, :4])
    assert_close(ours.transform(NEW[:, :4]), Z, 1e-7)
    assert_close(ours.inverse_transform(Z), theirs.inverse_transform(Z), 1e-6)


@pytest.mark.parametrize("method", ["exact", "nystrom"])
def test_a_callable_sees_the_sparse_class_that_was_given(method):
    rows = sparse.csr_matrix(X[:12])
    model = KernelPCA(2, kernel=lambda x, y: (x * y.T)[0, 0], method=method)
    expected = Reference(X[:12], 2).transform(X[:12])
    assert_close(model.fit(rows).transform(rows), expected, 1e-9)
    assert type(KernelPCA(2).fit(rows).X_fit_) is sparse.csr_matrix


WEIGHTS = 1 + np.arange(len(X)) % 4


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("solver", ["dense", "arpack"])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid", "precomputed"])
def test_whole_weights_equal_repeated_rows(kernel, solver, dtype):
    name, tolerance = kernel.replace("precomputed", "rbf"), TOLERANCE[dtype]
    rows, weights = X[:220], WEIGHTS[:220]
    expected = Reference(rows.repeat(weights, axis=0), 3, kernel=name, gamma=0.05)
    given, new = rows, NEW
    if kernel == "precomputed":
        given, new = (kernel_matrix(A, rows, name, 0.05) for A in (rows, NEW))
    model = KernelPCA(3, kernel=kernel, gamma=0.05, eigen_solver=solver)
    scores = model.fit_transform(given.astype(dtype), sample_weight=weights)
    assert_close(model.eigenvalues_, expected.eigenvalues, tolerance)
    assert_close(scores, expected.transform(rows), tolerance)
    assert_close(model.transform(new.astype(dtype)), expected.transform(NEW), tolerance)
    shares = expected.eigenvalues / expected.spectrum.clip(min=0).sum()
    assert_close(model.explained_variance_ratio_, shares, tolerance)


@pytest.mark.parametrize("solver", ["dense", "arpack"])
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_rows_of_almost_no_weight_get_the_scores_of_new_rows(scale, solver):
    weights = scale * np.r_[np.ones(len(X)), np.logspace(-12, -90, len(NEW))]
    model = KernelPCA(4, kernel="rbf", gamma=0.05, eigen_solver=solver)
    scores = model.fit_transform(np.vstack([X, NEW]), sample_weight=weights)
    expected = reference("rbf").transform(np.vstack([X, NEW]))
    assert_close(scores * np.sign(scores[0] * expected[0]), expected, 1e-6)
    assert_close(model.eigenvalues_ / max(scale, 1), reference("rbf").eigenvalues, 1e-6)


@pytest.mark.parametrize("count", [None, 0.9999999, 3, 8, 14, 30])
@pytest.mark.parametrize("kernel", ["poly", "rbf", "precomputed"])
def test_every_component_of_float32_rows_meets_the_bound(kernel, count):
    rows = given = load_iris().data.astype("f4")
    if kernel == "precomputed":
        given = kernel_matrix(rows, rows, "poly").astype("f4")
        K = given.astype(float)
    else:
        K = kernel_matrix(rows, rows, kernel)
    K = K - K.mean(axis=0)
    spectrum = np.linalg.eigvalsh((K - K.mean(axis=1)[:, None]).astype(float))[::-1]
    found = (
        KernelPCA(count, kernel=kernel, remove_zero_eig=True).fit(given).eigenvalues_
    )
    assert len(found) >= 3
    assert found == pytest.approx(spectrum[: len(found)], rel=TOLERANCE[np.float32])


@pytest.mark.parametrize("seed", range(8))
def test_all_components_of_float32_rows_of_full_rank(seed):
    rng = np.random.default_rng(seed)
    rows = gaussian(rng.integers(300, 600), 4 + 3 * seed, seed).astype("f4")
    weights = rng.integers(1, 2 + seed % 2, len(rows))
    model, expected = (
        KernelPCA(kernel="rbf").fit(X, sample_weight=weights)
        for X in (rows, rows.astype(float))
    )
    assert model.n_components_ == len(rows) - 1
    assert model.eigenvalues_ == pytest.approx(expected.eigenvalues_, rel=1e-3)
    scores = model.eigenvectors_ * np.sqrt(model.eigenvalues_)
    errors = abs(model.transform(rows) - scores).max(axis=0)
    assert (errors < TOLERANCE[np.float32] * abs(scores).max(axis=0)).all()


def bray_curtis(rows):
    counts = np.random.default_rng(0).poisson(np.exp(gaussian(rows, 12)))
    return -(squareform(pdist(counts + 0.1, "braycurtis")) ** 2) / 2


@pytest.mark.parametrize(
    ("rows", "kernel"),
    [
        (load_iris().data, "sigmoid"),
        (bray_curtis(200), "precomputed"),
        (gaussian(2100, 8) * 2, "sigmoid"),
        (gaussian(2100, 4) + 2, "sigmoid"),
        (bray_curtis(2100), "precomputed"),
    ],
    ids=["iris", "Bray-Curtis", "estimated", "mostly negative", "long tails"],
)
def test_shares_of_an_indefinite_matrix_are_of_its_positive_part(rows, kernel):
    K = rows if kernel == "precomputed" else np.tanh(rows @ rows.T / rows.shape[1] + 1)
    K = K - K.mean(axis=0)
    spectrum = np.linalg.eigvalsh(K - K.mean(axis=1)[:, None])[::-1]
    assert spectrum[-1] < -0.01 * spectrum[0]
    shares = KernelPCA(2, kernel=kernel).fit(rows).explained_variance_ratio_
    expected = spectrum[:2] / spectrum.clip(min=0).sum()
    assert shares == pytest.approx(expected, rel=0.01 if len(rows) > 2000 else 1e-6)


def test_a_share_of_an_indefinite_matrix_is_of_its_positive_part():
    rows = preprocessing.scale(load_breast_cancer().data)
    assert KernelPCA(0.95, kernel="sigmoid").fit(rows).eigenvalues_.size == 28


@pytest.mark.parametrize("count", [None, 2, 0.9])
def test_a_saturated_sigmoid_warns(count):
    with pytest.warns(UserWarning, match=r"gamma=0\.0769 the sigmoid kernel"):
        model = KernelPCA(count, kernel="sigmoid").fit(load_wine().data)
    assert not model.eigenvalues_.any()


def test_sparse_rows_with_under_one_entry_each():
    rows = gaussian(1600, 1).clip(min=0)
    expected = KernelPCA(2, kernel="laplacian").fit(rows).eigenvalues_
    model = KernelPCA(2, kernel="laplacian").fit(sparse.csr_array(rows))
    assert_close(model.eigenvalues_, expected, 1e-8)
