"""Input with no right answer raises an error that names the cause and the way out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import DTYPES, SOLVERS, TOLERANCE, gaussian, kernel_matrix
from scipy.sparse import csr_array

from kpca import KernelPCA

B = gaussian(300, 3) * [3, 2, 1]
K = kernel_matrix(B, B, "rbf", 0.1).astype(float)
METHODS = ["exact", "nystrom", "fourier"]
ROUTES = [{"eigen_solver": solver} for solver in SOLVERS] + [{"method": "nystrom"}]


def fitted(**settings):
    return KernelPCA(
        3, **{"kernel": "rbf", "gamma": 0.1, "n_basis": 40} | settings
    ).fit(B)


def assert_refused(X, message, **settings):
    """The refusal leaves an earlier fit as it was."""
    model = fitted()
    before = model.transform(B)
    if callable(settings.get("kernel")):
        settings["gamma"] = None
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(X)
    assert_array_equal(model.transform(B), before)


def spoiled(value, dtype=float):
    X = B.astype(dtype)
    X[250, 1] = value
    return X


BAD_ROWS = {
    "NaN": (spoiled(np.nan), "NaN at row 250, column 1. Impute"),
    "float32 infinity": (spoiled(-np.inf, "f"), "infinity at row 250, column 1"),
    "sparse NaN": (csr_array(spoiled(np.nan)), "NaN at row 250, column 1"),
    "masked": (np.ma.masked_equal(spoiled(7), 7), "NaN at row 250, column 1"),
    "None": (spoiled(None, object), "NaN at row 250, column 1"),
    "pandas NA": (pd.DataFrame(spoiled(np.nan), dtype="Float64"), "row 250, column 1"),
    "text": (B.astype(str), "text. Encode"),
    "one word": (spoiled("n/a", object), "'n/a', at row 250, column 1. Encode"),
    "complex": (B + 1j, "Complex data not supported"),
    "sparse complex": (csr_array(B + 1j), "Complex data not supported"),
    "no rows": (B[:0], "0 sample"),
    "no columns": (B[:, :0], "0 feature"),
    "one dimension": (B[0], "Reshape your data"),
    "ragged": ([[1, 2, 3], [4, 5]], "one length"),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", BAD_ROWS)
def test_bad_rows(name, method):
    X, message = BAD_ROWS[name]
    assert_refused(X, message, method=method)
    with pytest.raises(ValueError, match=message):
        fitted(method=method).transform(X)


@pytest.mark.parametrize("gamma", [0.1, "median", "scale"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("row", [0, 24_721, 39_999])
def test_nan_is_located_in_any_block_whether_sampled_or_not(row, method, gamma):
    X = gaussian(40_000, 3)
    X[row, 2] = np.nan
    assert_refused(X, f"NaN at row {row}, column 2", method=method, gamma=gamma)
    with pytest.raises(ValueError, match=f"NaN at row {row}, column 2"):
        fitted(method=method).transform(X)


@pytest.mark.parametrize("method", METHODS)
def test_wrong_columns(method):
    frame = pd.DataFrame(B, columns=list("abc"))
    with pytest.raises(ValueError, match=r"2 features, but .* is expecting 3"):
        fitted(method=method).transform(B[:, :2])
    with pytest.raises(ValueError, match="must be in the same order"):
        fitted(method=method).fit(frame).transform(frame[list("bac")])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("route", ROUTES, ids=str)
@pytest.mark.parametrize("degree", [400, 2.5])
def test_a_poly_kernel_that_overflows_or_is_undefined(degree, route, dtype):
    message = "poly kernel overflows or is undefined.*lower gamma or degree"
    assert_refused(B.astype(dtype), message, kernel="poly", degree=degree, **route)


@pytest.mark.parametrize("route", ROUTES, ids=str)
def test_results_beyond_the_range_of_float32(route):
    assert_refused(np.float32(B), "overflows", kernel="poly", degree=60, **route)
    assert_refused(np.float32(B * 1e30), "overflows.*float64", kernel="linear", **route)


@pytest.mark.parametrize("method", ["exact", "nystrom"])
@pytest.mark.parametrize(
    ("degree", "row"),
    [(3, np.float64(1e150)), (3, np.float32(1e20)), (2.5, np.float64(-100))],
)
def test_a_new_row_on_which_the_kernel_overflows_or_is_undefined(degree, row, method):
    model = fitted(kernel="poly", degree=degree, gamma=0.001, method=method)
    with pytest.raises(ValueError, match="poly kernel overflows or is undefined"):
        model.transform(np.full((1, 3), row * 10))


@pytest.mark.parametrize("method", ["exact", "nystrom"])
def test_a_callable_that_returns_nan(method):
    assert_refused(B[:9], "finite number", kernel=lambda x, y: np.nan, method=method)


def test_a_precomputed_kernel_must_be_square():
    assert_refused(K[:, :200], "must be a square matrix", kernel="precomputed")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("matrix", [K + 0.05 * gaussian(300, 300), 1000 + np.tril(K)])
def test_an_asymmetric_precomputed_kernel(matrix, solver, dtype):
    message = r"not symmetric.*\(K \+ K.T\) / 2"
    assert_refused(
        matrix.astype(dtype), message, kernel="precomputed", eigen_solver=solver
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_asymmetry_that_centring_removes_is_accepted(solver, dtype):
    lopsided = (K + gaussian(300, 1) + gaussian(1, 300, seed=1)).astype(dtype)
    model = KernelPCA(3, kernel="precomputed", eigen_solver=solver).fit(lopsided)
    expected = fitted().transform(B)
    assert_allclose(model.transform(lopsided), expected, atol=TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [1, 1e-12])
def test_requested_components_with_negative_eigenvalues(scale, solver, dtype):
    message = "There are significant negative eigenvalues.*fewer components"
    matrix = (scale * (B @ B.T - 100 * np.eye(300))).astype(dtype)
    assert_refused(
        matrix, message, kernel="precomputed", n_components=5, eigen_solver=solver
    )


def test_all_pairs_of_a_sigmoid_kernel_cannot_be_requested():
    message = "There are significant negative eigenvalues"
    assert_refused(B, message, kernel="sigmoid", gamma=1, n_components=300)


@pytest.mark.parametrize(
    "kernel",
    [
        {"kernel": "sigmoid"},
        {"kernel": "precomputed"},
        {"kernel": "poly", "coef0": -1},
        {"kernel": lambda x, y: np.tanh(x @ y + 1)},
    ],
)
def test_nystrom_needs_a_definite_kernel_of_rows(kernel):
    X = K if kernel["kernel"] == "precomputed" else B
    assert_refused(X, 'semi-definite.*Use method="exact"', method="nystrom", **kernel)


@pytest.mark.parametrize("kernel", ["linear", "poly", "sigmoid", "cosine", np.dot])
def test_fourier_features_need_a_shift_invariant_kernel(kernel):
    assert_refused(B, "shift-invariant.*Use method", method="fourier", kernel=kernel)
