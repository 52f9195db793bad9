"""Repeated, flat, zero and negative eigenvalues, and eigenvectors that tie."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import (
    DTYPES,
    KERNELS,
    SOLVERS,
    TOLERANCE,
    Reference,
    assert_close,
    gaussian,
)
from sklearn.datasets import load_digits

from kpca import KernelPCA

pytestmark = pytest.mark.parametrize("dtype", DTYPES)

B = gaussian(300, 3) * [3, 2, 1]
CUBE = np.array(list(product([0.0, 1.0], repeat=9)))
ANGLES = 2 * np.pi * np.arange(400) / 400
CIRCLE = np.c_[np.cos(ANGLES), np.sin(ANGLES)]


def assert_eigenpairs(X, count, **kernel):
    """Each solver finds the largest pairs, in any basis of a repeated eigenvalue."""
    truth, tolerance = Reference(X, count, **kernel), TOLERANCE[X.dtype.type]
    centred = truth.centre(truth.K).astype(float)
    for solver in SOLVERS:
        model = KernelPCA(count, eigen_solver=solver, **kernel).fit(X)
        values, vectors = model.eigenvalues_, model.eigenvectors_.astype(float)
        assert_allclose(values, truth.eigenvalues, rtol=tolerance)
        assert_close(vectors.T @ vectors, np.eye(count), tolerance)
        assert_close(centred @ vectors, vectors * values, tolerance)
        assert_close(model.transform(X), vectors * np.sqrt(values), tolerance)
    return truth.eigenvalues


KNOWN = {
    "cube": (CUBE, 0.5, [17.45915] * 9 + [4.27607]),
    "cube, ending inside a cluster": (CUBE, 0.5, [17.45915] * 9 + [4.27607] * 20),
    "simplex": (np.repeat(np.eye(25), 20, 0), 0.5, [12.64241] * 24),
    "circle": (CIRCLE, 2, [71.50034] * 2 + [47.05060] * 2),
    "flat": (gaussian(600, 10), 3, [1.08741, 1.03821, 1.03623]),
}


@pytest.mark.filterwarnings("ignore:.*close to the identity")
@pytest.mark.parametrize("name", KNOWN)
def test_known_spectra(name, dtype):
    X, gamma, eigenvalues = KNOWN[name]
    found = assert_eigenpairs(
        X.astype(dtype), len(eigenvalues), kernel="rbf", gamma=gamma
    )
    assert_allclose(found, eigenvalues, rtol=5e-6)


@pytest.mark.parametrize("blur", [0, 1e-8, 1e-4])
@pytest.mark.parametrize("copies", [7, 8, 16, 33])
def test_no_copy_of_an_eigenvalue_is_missed(copies, blur, dtype):
    """Beneath the cluster lies a long slope, so that the iteration never runs dry."""
    rng = np.random.default_rng(copies)
    axes = gaussian(400, 399)
    axes = np.linalg.qr(axes - axes.mean(axis=0))[0]
    cluster = np.sort(2 + blur * rng.random(copies))[::-1]
    spectrum = np.r_[3, cluster, 1.9 * 0.7 ** np.arange(398 - copies)]
    K = ((axes * spectrum) @ axes.T).astype(dtype)
    model = KernelPCA(copies + 3, kernel="precomputed", eigen_solver="arpack").fit(K)
    assert_allclose(model.eigenvalues_, spectrum[: copies + 3], rtol=TOLERANCE[dtype])


def test_a_kernel_matrix_close_to_the_identity_gives_every_component(dtype):
    with pytest.warns(UserWarning, match='close to the identity.*gamma="median"'):
        found = assert_eigenpairs(
            load_digits().data[:300].astype(dtype), 32, kernel="rbf", gamma=1
        )
    assert_allclose(found, 1)


@pytest.mark.parametrize("method", ["exact", "nystrom"])
@pytest.mark.parametrize(
    ("X", "kernel", "rank"),
    [
        (B + 1000, {}, 3),
        (B * 1e-12, {}, 3),
        (np.tile(B[:40] + 1000, 30), {}, 3),
        (B, {"kernel": "cosine"}, 3),
        (B, {"kernel": "poly", "degree": 2}, 9),
        (B, {"kernel": "poly", "degree": 3, "coef0": 0}, 10),
        (np.repeat(B[:7], 40, axis=0), {"kernel": "rbf"}, 6),
        (np.repeat(B[:2], 200, axis=0), {"kernel": "laplacian"}, 1),
    ],
)
def test_all_components_are_as_many_as_the_rank(X, kernel, rank, method, dtype):
    model = KernelPCA(method=method, **kernel)
    assert model.fit_transform(X.astype(dtype)).shape == (len(X), rank)


@pytest.mark.parametrize("solver", SOLVERS)
def test_components_beyond_the_rank_are_zero(solver, dtype):
    X = np.repeat(B[:4], 75, axis=0).astype(dtype)
    model = KernelPCA(8, kernel="rbf", eigen_solver=solver).fit(X)
    expected = Reference(X, 3, kernel="rbf").eigenvalues
    assert_allclose(model.eigenvalues_, np.r_[expected, [0] * 5], TOLERANCE[dtype])
    assert_array_equal(model.transform(B.astype(dtype))[:, 3:], 0)


@pytest.mark.parametrize(
    "settings",
    [{"kernel": k, "eigen_solver": s} for k in KERNELS for s in ("dense", "arpack")]
    + [
        {"kernel": "rbf", "gamma": gamma, "method": method, "n_basis": 50}
        for gamma in ("median", "scale")
        for method in ("exact", "nystrom", "fourier")
    ],
    ids=str,
)
def test_identical_rows_have_no_variance(settings, dtype):
    X = np.tile(B[0], (300, 1)).astype(dtype)
    model = KernelPCA(3, **settings)
    assert_array_equal(model.fit_transform(X), np.zeros((300, 3)))
    assert_array_equal(model.eigenvalues_, 0)
    assert_array_equal(model.explained_variance_ratio_, 0)
    assert_array_equal(model.transform(B.astype(dtype)), 0)


def test_an_indefinite_kernel_gives_its_largest_algebraic_eigenvalues(dtype):
    found = assert_eigenpairs(B.astype(dtype), 3, kernel="sigmoid", gamma=1)
    assert_allclose(found, [204.35871, 138.76031, 45.88786], rtol=5e-6)


def test_all_components_of_an_indefinite_kernel_are_its_positive_part(dtype):
    X = B.astype(dtype)
    spectrum = Reference(X, 3, kernel="sigmoid", gamma=1).spectrum
    found = KernelPCA(kernel="sigmoid", gamma=1).fit(X).eigenvalues_
    assert spectrum[-1] < -10
    assert found.min() > 0
    assert (spectrum > 1e-5 * spectrum[0]).sum() <= len(found) <= (spectrum > 0).sum()
    assert_close(found, spectrum[: len(found)], TOLERANCE[dtype])


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_tied_entries_give_every_solver_the_same_signs(kernel, dtype):
    X = np.vstack([B[:150], -B[:150]]).astype(dtype)
    vectors = Reference(X, 3, kernel=kernel, gamma=0.1).eigenvectors
    first = abs(vectors[:150]).argmax(axis=0)  # ties with its mirror image
    expected = vectors * np.sign(vectors[first, range(3)])
    for solver in SOLVERS:
        model = KernelPCA(3, kernel=kernel, gamma=0.1, eigen_solver=solver).fit(X)
        assert_close(model.eigenvectors_, expected, TOLERANCE[dtype])


@pytest.mark.parametrize("solver", [*SOLVERS, "randomized"])
def test_even_an_arbitrary_basis_of_a_cluster_repeats_with_no_seed(solver, dtype):
    model = KernelPCA(10, kernel="rbf", gamma=0.5, eigen_solver=solver)
    X = CUBE.astype(dtype)
    assert_array_equal(model.fit_transform(X), model.fit_transform(X))
