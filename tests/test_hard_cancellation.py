"""Offsets, wild values and extreme scales, where textbook formulas lose digits."""

from decimal import Decimal, localcontext
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import DTYPES, SOLVERS, TOLERANCE, Reference, assert_close, gaussian
from scipy.sparse import csr_array

from kpca import KernelPCA

B = gaussian(300, 3) * [3, 2, 1]
OF_B = [42.33553, 32.50177, 29.44717]
HALF = (np.arange(300) % 2)[:, None]
TIME = 1.7e9 + np.arange(300)[:, None] / 30
SMALL = B[:90]  # for the slow decimal reference
WIDE = gaussian(200, 140) * 3 * 0.8 ** np.arange(140)  # over one tile and one slice
SPARSE = (
    gaussian(200, 150) * (gaussian(200, 150, 1) > 1.9) * (1 + 3 * 0.7 ** np.arange(150))
)
LAST = np.eye(150)[-1]
RBF = {"kernel": "rbf", "gamma": 0.1, "n_components": 3}


class DecimalReference(Reference):
    """With 60 digits, for the kernels of dot products that exhaust long double."""

    def values(self, X, Y):
        settings = {"degree": 3, "coef0": 1} | self.kernel
        kernel, degree = settings["kernel"], settings["degree"]
        X, Y = (np.frompyfunc(Decimal, 1, 1)(A.astype(float)) for A in (X, Y))
        with localcontext(prec=60):
            if kernel == "cosine":
                X, Y = (A / np.sqrt((A * A).sum(axis=1))[:, None] for A in (X, Y))
            if kernel in ("linear", "cosine"):
                return X @ Y.T
            t = Decimal(settings["gamma"]) * (X @ Y.T) + Decimal(settings["coef0"])
            if kernel == "sigmoid":
                return 1 - 2 / (np.exp(2 * t) + 1)
            return t ** int(degree) * (np.sqrt(t) if degree % 1 == 0.5 else 1)

    def centre(self, K):
        with localcontext(prec=60):
            means = self.K.sum(axis=0) / len(self.K)
            K = K - means
            return (K - K.sum(axis=1)[:, None] / len(means)).astype(float)


def wild(X, value, rows=0):
    X = X.copy()
    X[rows, 0] = value
    return X


def new_rows(X):
    """Some training rows, and some midpoints of two."""
    return np.vstack([X[:12], X[:-2:9] / 2 + X[2::9] / 2])


def assert_scores(actual, expected, tolerance):
    """Each component, relative to its own largest score."""
    sizes = abs(expected).max(axis=0)
    assert_close(actual / sizes, expected / sizes, tolerance)


def assert_right(X, settings, form=np.asarray, reference=Reference):
    """Every solver agrees with the reference, in fit and in transform."""
    settings, tolerance = RBF | settings, TOLERANCE[X.dtype.type]
    truth = reference(X, **settings)
    scores = truth.transform(new_rows(X))
    training_scores = truth.eigenvectors * truth.eigenvalues**0.5
    for solver in SOLVERS:
        model = KernelPCA(**settings, eigen_solver=solver)
        fitted = model.fit_transform(form(X))
        assert fitted.dtype == X.dtype
        assert_allclose(model.eigenvalues_, truth.eigenvalues, rtol=tolerance)
        # Two groups make the largest entries tie, and the reference breaks no ties.
        signs = np.sign((fitted * truth.eigenvectors).sum(axis=0))
        assert_scores(fitted * signs, training_scores, tolerance)
        assert_scores(model.transform(form(new_rows(X))) * signs, scores, tolerance)
        ratios = truth.eigenvalues / truth.trace
        assert_allclose(model.explained_variance_ratio_, ratios, rtol=tolerance)
    return truth


KNOWN = {
    "plain": (B, {}, OF_B),
    "offset": (B + 1e8, {}, OF_B),
    "epoch offset": (B + 1.7e9, {}, OF_B),
    "constant column": (np.c_[B, np.full(300, 1e9)], {}, OF_B),
    "time column": (np.c_[B, TIME], {}, [28.24837, 20.01174, 18.06839]),
    "two groups": (B + 1e8 * HALF, {}, [45.76521, 22.45499, 21.51217]),
    "two float32 groups": (np.float32(B + 1e4 * HALF), {}, [45.7654, 22.4559, 21.5122]),
    "wild value": (wild(B, 1e12), {}, [42.28803, 32.39794, 29.38942]),
    "linear offset": (
        np.float32(B + 1e4), {"kernel": "linear"}, [2574.72, 1144.19, 277.637]
    ),
    "cosine offset": (
        np.float32(B + 1e4), {"kernel": "cosine"}, [6.57490e-06, 2.25955e-06]
    ),
    "poly offset": (np.float32(B + 1e4), {"kernel": "poly"}, [1.32344e18, 3.88628e17]),
    "tiny gamma": (B, {"gamma": 1e-18}, [5.14950e-15, 2.28838e-15, 5.55267e-16]),
    "tiny rows": (np.float32(B * 1e-4), {}, [5.14950e-06, 2.28838e-06, 5.55267e-07]),
    "tiny linear rows": (
        B * 1e-7, {"kernel": "linear"}, [2.57475e-11, 1.14419e-11, 2.77633e-12]
    ),
}  # fmt: skip
# Where float32 cannot hold the rows beside so large an offset, a smaller one.
WITHIN_FLOAT32 = {
    "offset": B + 1e3,
    "epoch offset": B + 1.7e4,
    "time column": np.c_[B, TIME - 1.7e9 + 1e5],
    "two groups": B + 1e5 * HALF,
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", KNOWN)
def test_known_eigenvalues(name, dtype):
    X, settings, eigenvalues = KNOWN[name]
    kept = dtype == np.float64 or X.dtype == np.float32
    X = X if kept else WITHIN_FLOAT32.get(name, X)
    truth = assert_right(X.astype(dtype), settings | {"n_components": len(eigenvalues)})
    assert_allclose(truth.eigenvalues, eigenvalues, rtol=5e-6 if kept else 1e-3)


DISTANT = {
    "three groups": (B + 1e5 * (np.arange(300) % 3)[:, None], 0.1),
    "groups in separate tiles": (B + 1e5 * (np.arange(300) >= 192)[:, None], 0.1),
    "groups where float32 turns to direct differences": (B + 10 * HALF, 0.1),
    "groups where float64 turns to direct differences": (B + 180 * HALF, 0.1),
    "wide groups": (WIDE + 1e4 * HALF[:200], 0.05),
    "a sentinel in most rows": (wild(B, -1e9, np.arange(300) % 3 > 0), 0.1),
    "a wild value in the last tile": (wild(B, 1e30, 299), 0.1),
    "a wild value and a small gamma": (wild(B, 1e12, 5), 1e-8),
    "groups and a small gamma": (B + 1e6 * HALF, 1e-6),
    "a gamma below the range of float32": (B * 1e10, 1e-45),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("name", DISTANT)
def test_distances_keep_their_digits(name, kernel, dtype):
    X, gamma = DISTANT[name]
    assert_right(X.astype(dtype), {"kernel": kernel, "gamma": gamma})


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_the_largest_float_can_be_a_sentinel(kernel, dtype):
    X = wild((B / 30).astype(dtype), np.finfo(dtype).min, slice(3, None, 4))
    assert_right(X, {"kernel": kernel, "gamma": 10})


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        (np.float64, 1e-150),
        (np.float64, 1e150),
        (np.float32, 1e-30),
        (np.float32, 1e30),
    ],
)
def test_the_unit_of_length_is_free(kernel, dtype, scale):
    gamma = 0.1 / scale ** (2 if kernel == "rbf" else 1)
    X = (B + 1e3 * HALF)[:200] * scale
    assert_right(X.astype(dtype), {"kernel": kernel, "gamma": gamma})


DOT_PRODUCTS = {
    "linear, offset": (1e8, {"kernel": "linear"}),
    "cosine, offset": (1e8, {"kernel": "cosine"}),
    "poly, offset": (1e8, {"kernel": "poly", "gamma": 1e-10}),
    "poly, offset, no constant": (1e8, {"kernel": "poly", "degree": 2, "coef0": 0}),
    "poly, large constant": (0, {"kernel": "poly", "coef0": 1e12}),
    "poly, tiny gamma": (0, {"kernel": "poly", "gamma": 1e-18}),
    "poly, distant groups": (1e3 * HALF[:90], {"kernel": "poly"}),
    "fractional poly, offset": (1e3, {"kernel": "poly", "degree": 2.5}),
    "fractional poly, tiny gamma": (
        0, {"kernel": "poly", "degree": 2.5, "gamma": 1e-18}
    ),
    "high poly, tiny gamma": (0, {"kernel": "poly", "degree": 40, "gamma": 1e-18}),
    "sigmoid, offset": (1e3, {"kernel": "sigmoid", "gamma": 1e-7}),
    "sigmoid, tiny gamma": (0, {"kernel": "sigmoid", "gamma": 1e-18}),
    "sigmoid, low constant": (0, {"kernel": "sigmoid", "gamma": 1e-13, "coef0": -6}),
    "sigmoid, high constant": (0, {"kernel": "sigmoid", "gamma": 0.01, "coef0": 15}),
}  # fmt: skip


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", DOT_PRODUCTS)
def test_dot_products_keep_their_digits(name, dtype):
    offset, settings = DOT_PRODUCTS[name]
    X = SMALL + (offset if dtype == np.float64 else np.minimum(offset, 1e5))
    X = X.astype(dtype)[: 60 if settings["kernel"] == "sigmoid" else None]
    assert_right(X, settings | {"n_components": 2}, reference=DecimalReference)


@pytest.mark.parametrize("kernel", ["linear", "cosine", "poly"])
def test_an_offset_on_more_columns_than_rows(kernel):
    assert_right(np.float32(WIDE[:130] + 1e4), {"kernel": kernel})


SPARSE_ROWS = {
    "offset": SPARSE + 1e8 * LAST,
    "time column": SPARSE + TIME[:200] * LAST,
    "offset in some rows": SPARSE + 1e8 * np.outer(np.arange(200) % 3 == 0, LAST),
    "wild values": wild(SPARSE, 1e200, [5, 199]),
    "tiny rows": SPARSE * 1e-17,
    "float32 groups": np.float32(SPARSE + 1e4 * HALF[:200] * LAST),
}  # fmt: skip


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("name", SPARSE_ROWS)
def test_sparse_distances_keep_their_digits(name, kernel):
    assert np.count_nonzero(SPARSE_ROWS[name]) < SPARSE.size / 16  # so tiles are sparse
    assert_right(SPARSE_ROWS[name], {"kernel": kernel}, csr_array)


@pytest.mark.parametrize("kernel", ["linear", "cosine", "poly", "sigmoid"])
def test_sparse_dot_products_keep_their_digits(kernel):
    X = np.float32(SPARSE + 1e4 * LAST)
    assert_right(X, {"kernel": kernel, "gamma": 1e-9}, csr_array)


APPROXIMATED = {
    "clean": (B, 0.1),
    "duplicate rows": (np.repeat(B[:30], 10, axis=0), 0.1),
    "two columns": (B[:, :2], 0.05),
    "tiny gamma": (B, 1e-18),
    "float32": (np.float32(B), 0.1),
    "float32, two columns": (np.float32(B[:, :2]), 0.05),
    "float32, tiny gamma": (np.float32(B), 1e-12),
    "offset": (B + 1.7e9, 0.1),
    "float32, offset": (np.float32(B + 1e4), 0.1),
    "two groups": (B + 1e8 * HALF, 0.1),
    "float32, two groups": (np.float32(B + 1e4 * HALF), 0.1),
    "wild value": (wild(B, 1e12), 0.1),
}


@cache
def exact(name):
    X, gamma = APPROXIMATED[name]
    return Reference(X, 3, kernel="rbf", gamma=gamma)


@pytest.mark.parametrize("solver", ["dense", "arpack"])
@pytest.mark.parametrize("name", APPROXIMATED)
def test_nystrom_on_every_row_is_exact(name, solver):
    X, gamma = APPROXIMATED[name]
    model = KernelPCA(
        3, kernel="rbf", gamma=gamma, method="nystrom", eigen_solver=solver
    )
    scores, tolerance = model.fit(X).transform(new_rows(X)), TOLERANCE[X.dtype.type]
    assert_allclose(model.eigenvalues_, exact(name).eigenvalues, rtol=tolerance)
    assert_scores(scores, exact(name).transform(new_rows(X)), tolerance)


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({"method": "nystrom", "n_basis": 150}, 0.002),
        ({"method": "nystrom", "n_basis": 150, "landmarks": "uniform"}, 0.02),
        ({"method": "fourier", "n_basis": 1000}, 0.2),
    ],
    ids=["kmeans", "uniform", "fourier"],
)
@pytest.mark.parametrize("name", APPROXIMATED)
def test_approximations_are_as_accurate_as_on_clean_rows(name, settings, tolerance):
    X, gamma = APPROXIMATED[name]
    model = KernelPCA(3, kernel="rbf", gamma=gamma, **settings)
    scores = model.fit_transform(X).astype(float)
    assert_allclose(model.eigenvalues_, exact(name).eigenvalues, rtol=tolerance)
    sums = np.diag(model.eigenvalues_)
    assert_close(scores.T @ scores, sums, TOLERANCE[X.dtype.type])


def rule(name, kernel, X):
    return KernelPCA(1, kernel=kernel, gamma=name).fit(X).gamma_


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize(
    ("dtype", "offset"),
    [(np.float64, 0), (np.float64, [1.7e9, -1e8, 5]), (np.float32, [1e4, -1e3, 5])],
)
def test_rules_for_gamma_ignore_offsets(dtype, offset, kernel, form):
    X, tolerance = form((B + offset).astype(dtype)), TOLERANCE[dtype]
    gaps = abs(B[:, None] - B)[np.triu_indices(300, 1)]
    distances = (gaps**2 if kernel == "rbf" else gaps).sum(axis=1)
    assert_allclose(rule("median", kernel, X), 1 / np.median(distances), tolerance)
    assert_allclose(rule("scale", kernel, X), 1 / B.var(axis=0).sum(), tolerance)


@pytest.mark.parametrize("size", [300, 2000])
def test_rules_for_gamma_on_mostly_duplicate_rows(size):
    X = wild(np.full((size, 2), 1e8), 1e8 + 2, 7)
    scale = 1 / X.var(axis=0).sum()
    assert rule("scale", "rbf", X) == pytest.approx(scale)
    # The only distance is 4, unless the sample misses the odd row.
    assert rule("median", "rbf", X) in (1 / 4, pytest.approx(scale))
