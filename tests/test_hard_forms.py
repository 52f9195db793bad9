"""The same numbers give the same result, whatever holds them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import DTYPES, SOLVERS, TOLERANCE, Reference, assert_close, gaussian
from scipy import sparse
from sklearn import decomposition

from kpca import KernelPCA

B = gaussian(300, 3) * [3, 2, 1]
RBF = {"kernel": "rbf", "gamma": 0.1}
ROUTES = {
    "dense": RBF | {"eigen_solver": "dense"},
    "arpack": RBF | {"eigen_solver": "arpack"},
    "linear": {"kernel": "linear"},
    "nystrom": RBF | {"method": "nystrom", "n_basis": 60, "landmarks": "uniform"},
    "fourier": RBF | {"method": "fourier", "n_basis": 60},
}


def read_only(X):
    return np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape)


def unaligned(X):
    return np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


def halved(X):
    """CSR with each entry split in two, and its columns out of order."""
    rows, width = X.shape
    starts = np.arange(rows + 1) * 2 * width
    columns = np.tile(np.arange(width), 2 * rows)
    return sparse.csr_matrix((np.tile(X / 2, 2).ravel(), columns, starts), X.shape)


FORMS = {
    "Fortran order": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "negative strides": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": read_only,
    "unaligned": unaligned,
    "big-endian": lambda X: X.astype(X.dtype.newbyteorder(">")),
    "list": np.ndarray.tolist,
    "objects": lambda X: X.astype(object),
    "CSR": sparse.csr_array,
    "CSR with split entries": halved,
    "CSC": sparse.csc_matrix,
    "COO": sparse.coo_array,
    "pandas": lambda X: pd.DataFrame(X, columns=list("abc")),
    "polars": lambda X: pl.DataFrame(X, schema=list("abc")),
}


def contents(X):
    if sparse.issparse(X):
        return X.data.tobytes()
    return np.array(X, float).tobytes()


def assert_same_result(given, plain, route, tolerance):
    before = contents(given)
    expected = KernelPCA(3, **ROUTES[route]).fit_transform(plain)
    model = KernelPCA(3, **ROUTES[route], copy_X=False)
    assert_close(model.fit_transform(given), expected, tolerance)
    assert_close(model.transform(given), expected, tolerance)
    assert contents(given) == before


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("form", FORMS)
def test_containers(form, route, dtype):
    X = B.astype(dtype)
    assert_same_result(FORMS[form](X), X, route, TOLERANCE[dtype])


@pytest.mark.parametrize("route", ROUTES)
def test_a_memory_map(route, tmp_path):
    np.save(tmp_path / "rows.npy", B)
    assert_same_result(np.load(tmp_path / "rows.npy", mmap_mode="r"), B, route, 1e-8)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("dtype", [np.int64, np.uint8, bool, np.float16, np.longdouble])
def test_other_types_count_as_float64(dtype, route):
    X = abs(B).round().astype(dtype)
    assert_same_result(X, X.astype(float), route, 1e-8)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("method", ["exact", "nystrom"])
def test_a_callable_sees_floats_so_differences_do_not_wrap(method, form):
    X = (128 + 10 * B[:15]).astype(np.uint8)
    model = KernelPCA(
        3, kernel=lambda x, y: np.exp(-abs(x - y).sum() / 100), method=method
    )
    truth = Reference(X, 3, kernel="laplacian", gamma=0.01)
    assert_close(model.fit(form(X)).transform(form(X)), truth.transform(X), 1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(("rows", "count"), [(1, 1), (1, 3), (2, 1), (2, 3), (4, 9)])
def test_few_rows_as_in_scikit_learn(rows, count, kernel, solver, dtype):
    settings = {"n_components": count, "kernel": kernel, "gamma": 0.1}
    theirs = decomposition.KernelPCA(**settings, eigen_solver="dense").fit(B[:rows])
    ours = KernelPCA(**settings, eigen_solver=solver).fit(B[:rows].astype(dtype))
    assert_close(ours.eigenvalues_, theirs.eigenvalues_, TOLERANCE[dtype])
    # The entries of two rows tie, and rounding decides scikit-learn's sign.
    scores = abs(ours.transform(B.astype(dtype)))
    assert_close(scores, abs(theirs.transform(B)), TOLERANCE[dtype])


@pytest.mark.parametrize("form", ["Fortran order", "CSR", "pandas"])
@pytest.mark.parametrize("route", ROUTES)
def test_a_fit_does_not_follow_later_changes(route, form):
    expected = (
        KernelPCA(3, **ROUTES[route]).fit(FORMS[form](B)).transform(FORMS[form](B))
    )
    X = FORMS[form](B.copy())
    model = KernelPCA(3, **ROUTES[route]).fit(X)
    X *= 2
    model.set_params(kernel="poly", gamma=5, n_components=1, method="exact")
    assert_array_equal(model.transform(FORMS[form](B)), expected)


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, pd.DataFrame])
def test_only_copy_x_false_shares_the_rows(wrap):
    X = B.copy()
    assert not np.shares_memory(KernelPCA(3, **RBF).fit(wrap(X)).X_fit_, X)
    assert np.shares_memory(KernelPCA(3, **RBF, copy_X=False).fit(X).X_fit_, X)


def test_given_landmarks_are_copied():
    landmarks = B[:40].copy()
    model = KernelPCA(3, **RBF, method="nystrom", landmarks=landmarks).fit(B)
    landmarks *= 2
    assert_array_equal(model.landmarks_, B[:40])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_the_learned_inverse_keeps_the_mean(solver, dtype):
    X = (B + 10).astype(dtype)
    model = KernelPCA(3, fit_inverse_transform=True, alpha=1e-6, eigen_solver=solver)
    assert_close(model.inverse_transform(model.fit_transform(X)), X, TOLERANCE[dtype])


def test_a_built_in_kernel_ignores_kernel_params_and_says_so():
    with pytest.warns(UserWarning, match="ignores it. Pass gamma= instead"):
        model = KernelPCA(3, **RBF, kernel_params={"gamma": 5}).fit(B)
    assert_allclose(model.eigenvalues_, [42.33553, 32.50177, 29.44717], rtol=1e-6)
