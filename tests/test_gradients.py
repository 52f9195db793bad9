"""`jacobian` and `contributions`, against differences of the values that they slope."""

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import DTYPES, MORE_KERNELS, TOLERANCE, Reference, assert_close, gaussian
from scipy import sparse
from sklearn.decomposition import PCA

from kpca import KernelPCA, NoveltyDetector

TRAIN, NEW = 0.2 + abs(gaussian(60, 4)), 0.2 + abs(gaussian(9, 4, 1))
KERNELS = [
    {"kernel": "linear"},
    {"kernel": "cosine"},
    {"kernel": "rbf", "gamma": 0.3},
    {"kernel": "rbf", "gamma": 1e-3},
    {"kernel": "laplacian", "gamma": 0.3},
    {"kernel": "poly", "gamma": 0.2},
    {"kernel": "poly", "gamma": 0.2, "degree": 2.5},
    {"kernel": "sigmoid", "gamma": 0.05, "coef0": 0},
    *MORE_KERNELS,
    *(
        {"kernel": kernel, "gamma": np.array([0.1, 0, 2, 0.5])}
        for kernel in ("rbf", "laplacian", "matern", "chi2")
    ),
]
APPROXIMATE = [
    {"method": "nystrom", "n_basis": 20} | kernel
    for kernel in KERNELS
    if kernel["kernel"] != "sigmoid" and "degree" not in kernel
] + [{"method": "fourier", "n_basis": 40, "kernel": "rbf", "gamma": 0.3}]


def differences(function, X, step=1e-6):
    """The slopes along each column, in a last axis."""
    moves = step * np.eye(X.shape[1])
    return np.stack([function(X + h) - function(X - h) for h in moves], -1) / (2 * step)


def shares(gradient):
    return gradient**2 / (gradient**2).sum(axis=1, keepdims=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_exact_fits_have_the_slopes_of_the_reference(kernel, dtype):
    X, new = TRAIN.astype(dtype), NEW.astype(dtype)
    model, reference = KernelPCA(2, **kernel).fit(X), Reference(X, 2, **kernel)
    expected = differences(reference.transform, new.astype(float))
    for count in 1, len(new):  # Few rows and many take different routes.
        jacobian = model.jacobian(new[:count])
        assert jacobian.dtype == dtype
        assert_close(jacobian, expected[:count], TOLERANCE[dtype])
    slopes = differences(reference.reconstruction_error, new.astype(float))
    assert_close(model.contributions(new), shares(slopes), 10 * TOLERANCE[dtype])


@pytest.mark.parametrize("settings", APPROXIMATE, ids=str)
def test_approximate_fits_have_the_slopes_of_their_own_scores(settings):
    model = KernelPCA(2, **settings).fit(TRAIN)
    assert_close(model.jacobian(NEW), differences(model.transform, NEW), 1e-6)
    slopes = differences(model.reconstruction_error, NEW)
    assert_close(model.contributions(NEW), shares(slopes), 1e-4)


@pytest.mark.parametrize("shape", [(60, 4), (5, 30)])
def test_the_linear_jacobian_is_pcas_components(shape):
    X = gaussian(*shape)
    jacobian = KernelPCA(3).fit(X).jacobian(X[:2])
    assert_allclose(abs(jacobian), [abs(PCA(3).fit(X).components_)] * 2, atol=1e-9)


def test_a_detectors_jacobian_is_in_the_rows_own_units():
    units = [1, 10, 100, 1000]
    model = NoveltyDetector().fit(gaussian(400, 4) * units).model_
    expected = differences(lambda X: model.transform(X * units), NEW)
    assert_close(model.jacobian(NEW * units) * units, expected, 1e-5)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_a_row_where_the_kernel_underflows_still_blames_its_column(kernel):
    rows = np.vstack([NEW[0], NEW[0] + [0, 0, 1e4, 0]])
    model = KernelPCA(2, kernel=kernel, gamma=1).fit(TRAIN)
    found = model.contributions(rows)
    assert_allclose(found[:1], model.contributions(rows[:1]))
    assert found[1, 2] == found[1].max() > 0.25


def test_blocks_chunks_and_sparse_rows_give_the_same_jacobian():
    model = KernelPCA(40, kernel="rbf").fit(gaussian(3000, 50))
    X = gaussian(60, 50, 1)
    expected = np.vstack([model.jacobian(X[:30]), model.jacobian(X[30:])])
    assert_close(model.jacobian(sparse.csr_array(X)), expected, 1e-10)
    lazy = model.jacobian(dask.array.from_array(X, chunks=(55, 7)))
    assert lazy.shape == expected.shape
    assert_close(lazy.compute(), expected, 1e-10)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "laplacian"])
def test_a_model_with_no_components_has_an_empty_jacobian(kernel):
    model = KernelPCA(kernel=kernel).fit(np.ones((5, 4)))
    assert model.jacobian(NEW).shape == (9, 0, 4)


@pytest.mark.parametrize(
    ("kernel", "X"),
    [
        (np.dot, TRAIN),
        ("precomputed", TRAIN @ TRAIN.T),
        ("rbf", sparse.csr_array(TRAIN)),
    ],
)
def test_without_a_gradient_the_error_says_what_to_fit(kernel, X):
    with pytest.raises(ValueError, match=r"Jacobian needs.*dense rows with a named"):
        KernelPCA(2, kernel=kernel).fit(X).jacobian(X)
