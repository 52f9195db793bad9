"""Reconstruction errors, T², and the contributions of a KernelPCA."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plants import correlated
from reference import (
    DTYPES,
    KERNELS,
    TOLERANCE,
    Reference,
    assert_close,
    gaussian,
)
from scipy import sparse
from sklearn.decomposition import PCA

from kpca import KernelPCA

SCALES = np.array([2, 1.5, 1, 0.7, 0.5])
TRAIN, NEW = gaussian(80, 5) * SCALES, gaussian(15, 5, 1) * SCALES
EXACT = [(kernel, "exact") for kernel in KERNELS]
NYSTROM = [(kernel, "nystrom") for kernel in KERNELS if kernel != "sigmoid"]
FOURIER = [("rbf", "fourier"), ("laplacian", "fourier")]
dtypes = pytest.mark.parametrize("dtype", DTYPES)


def gradient_shares(error, X, step=1e-5):
    moves = step * np.eye(X.shape[1])
    squares = np.transpose([error(X + move) - error(X - move) for move in moves]) ** 2
    return squares / squares.sum(axis=1)[:, None]


@pytest.mark.parametrize(("kernel", "method"), EXACT + NYSTROM)
@dtypes
@pytest.mark.parametrize("offset", [0, 100])
def test_statistics_match_their_formulas(kernel, method, dtype, offset):
    X, new = (TRAIN + offset).astype(dtype), (NEW + offset).astype(dtype)
    gamma = 1e-5 if offset and kernel == "sigmoid" else 0.02
    settings = {"kernel": kernel, "gamma": gamma, "coef0": float(kernel == "poly")}
    model = KernelPCA(2, method=method, landmarks=X, **settings).fit(X)
    reference = Reference(X, 2, **settings)
    t2 = (reference.transform(new) ** 2 / reference.eigenvalues * 79).sum(axis=1)
    for actual, expected in [
        (model.reconstruction_error(new), reference.reconstruction_error(new).clip(0)),
        (model.hotelling_t2(new), t2),
        (
            model.contributions(new),
            gradient_shares(reference.reconstruction_error, new),
        ),
    ]:
        assert actual.dtype == dtype
        assert_close(actual, expected, 10 * TOLERANCE[dtype] ** 1.2 + 1e-5)


@dtypes
@pytest.mark.parametrize("method", ["exact", "nystrom"])
def test_a_tiny_gamma_keeps_the_digits_of_the_error(dtype, method):
    X, new, kernel = TRAIN.astype(dtype), NEW.astype(dtype), {"kernel": "rbf"}
    model = KernelPCA(2, method=method, n_basis=40, gamma=1e-12, **kernel).fit(X)
    reference = Reference(X, 2, gamma=1e-12, **kernel)
    expected = reference.reconstruction_error(new)
    assert_close(model.reconstruction_error(new), expected, TOLERANCE[dtype])
    expected = gradient_shares(reference.reconstruction_error, new)
    assert_close(model.contributions(new), expected, TOLERANCE[dtype])


def test_the_linear_error_is_the_squared_residual_of_pca():
    pca = PCA(2).fit(TRAIN)
    squares = (NEW - pca.inverse_transform(pca.transform(NEW))) ** 2
    model = KernelPCA(2).fit(TRAIN)
    assert_allclose(model.reconstruction_error(NEW), squares.sum(axis=1))
    assert_allclose(model.contributions(NEW), squares / squares.sum(axis=1)[:, None])


@pytest.mark.parametrize(("kernel", "method"), EXACT + NYSTROM + FOURIER)
def test_training_rows_have_the_error_that_the_components_leave(kernel, method):
    settings = {"kernel": kernel, "gamma": 0.002, "coef0": 0.1, "n_basis": 20}
    model = KernelPCA(2, method=method, **settings).fit(TRAIN)
    kept = model.eigenvalues_.sum()
    left = kept / model.explained_variance_ratio_.sum() - kept
    if kernel == "sigmoid":  # Only the errors include its negative eigenvalues.
        spectrum = Reference(TRAIN, 2, kernel=kernel, gamma=0.002, coef0=0.1).spectrum
        left += spectrum[spectrum < 0].sum()
    assert model.reconstruction_error(TRAIN).sum() == pytest.approx(left, rel=1e-3)
    assert model.hotelling_t2(TRAIN).sum() == pytest.approx(2 * 79)


@pytest.mark.parametrize("gamma", [0.01, 0.3])
def test_nystrom_uses_the_true_kernel_of_a_row_with_itself(gamma):
    """A far row's landmark features are 0, but its true features have length 1."""
    model = KernelPCA(3, kernel="rbf", gamma=gamma, method="nystrom", n_basis=60)
    reference, far = Reference(TRAIN, 3, kernel="rbf", gamma=gamma), NEW + 1000
    errors = model.fit(TRAIN).reconstruction_error(far)
    assert_allclose(errors, reference.reconstruction_error(far), rtol=0.01)
    assert errors.min() > 1


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@dtypes
def test_fourier_errors_are_near_the_exact_ones(kernel, dtype):
    model = KernelPCA(3, kernel=kernel, gamma=0.1, method="fourier", n_basis=1000)
    errors = model.fit(TRAIN.astype(dtype)).reconstruction_error(NEW.astype(dtype))
    reference = Reference(TRAIN, 3, kernel=kernel, gamma=0.1)
    assert_close(errors, reference.reconstruction_error(NEW), 0.1)


@pytest.mark.parametrize(("kernel", "method"), NYSTROM + FOURIER)
def test_approximate_contributions_match_finite_differences(kernel, method):
    model = KernelPCA(2, kernel=kernel, gamma=0.1, method=method, n_basis=20).fit(TRAIN)
    expected = gradient_shares(model.reconstruction_error, NEW, 1e-6)
    assert_close(model.contributions(NEW), expected, 1e-5)


def test_sparse_rows_and_callable_kernels_have_the_same_errors():
    expected = Reference(TRAIN, 2, kernel="rbf", gamma=0.1).reconstruction_error(NEW)
    model = KernelPCA(2, kernel="rbf", gamma=0.1).fit(sparse.csr_array(TRAIN))
    assert_close(model.reconstruction_error(sparse.csr_array(NEW)), expected, 1e-8)
    model = KernelPCA(2, kernel=lambda x, y: np.exp(-0.1 * (x - y) @ (x - y))).fit(
        TRAIN
    )
    assert_close(model.reconstruction_error(NEW), expected, 1e-8)
    with pytest.raises(ValueError, match="named kernel"):
        model.contributions(NEW)


def test_a_precomputed_kernel_has_t2_but_refuses_the_error():
    model = KernelPCA(2, kernel="precomputed").fit(TRAIN @ TRAIN.T)
    expected = KernelPCA(2).fit(TRAIN).hotelling_t2(NEW)
    assert_allclose(model.hotelling_t2(NEW @ TRAIN.T), expected)
    with pytest.raises(ValueError, match=r"needs k\(x, x\)"):
        model.reconstruction_error(NEW @ TRAIN.T)


def test_zero_components_add_nothing_to_t2():
    expected = KernelPCA(5).fit(TRAIN).hotelling_t2(NEW)
    assert_allclose(KernelPCA(9).fit(TRAIN).hotelling_t2(NEW), expected)


def test_t2_saturates_under_rbf_while_the_error_does_not_fall():
    model = KernelPCA(3, kernel="rbf", gamma="median").fit(TRAIN)
    faults = np.outer([30, 300, 3000], np.eye(5)[0])
    t2 = model.hotelling_t2(faults)
    assert_allclose(t2, t2[0])
    assert t2[0] < np.median(model.hotelling_t2(TRAIN))
    errors = model.reconstruction_error(faults)
    assert errors.min() > model.reconstruction_error(TRAIN).max()


@pytest.mark.parametrize("method", ["exact", "nystrom"])
@dtypes
@pytest.mark.parametrize("size", [8, 300, -300, 1e8])
def test_the_gradient_names_a_fault_in_one_sensor(method, dtype, size):
    model = KernelPCA(0.9, kernel="rbf", gamma="median", method=method, n_basis=100)
    model.fit(correlated(200).astype(dtype))
    shares = model.contributions((correlated(8, 1) + size * np.eye(8)).astype(dtype))
    assert_array_equal(shares.argmax(axis=1), range(8))
    assert_allclose(shares.sum(axis=1), 1, rtol=1e-6)
    assert shares.diagonal().min() > (0.99 if abs(size) > 8 else 0.5)


def test_with_no_gradient_the_columns_share_equally():
    model = KernelPCA(1).fit([[0, 0], [1, 0], [2, 0]])
    assert_allclose(model.contributions([[1, 0]]), [[0.5, 0.5]])
