"""Choosing a model: gamma, explained variance, fractions of components, `truncate`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import DTYPES, KERNELS, TOLERANCE, Reference, assert_close, gaussian
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits, make_circles
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from kpca import KernelPCA
from kpca._linalg import lapack

X = gaussian(120, 5) * [2, 1.5, 1, 0.7, 0.5]
DIGITS, LABELS = load_digits(return_X_y=True)
METHODS = ["exact", "nystrom", "fourier"]
DEFINITE = [kernel for kernel in KERNELS if kernel != "sigmoid"]
methods = pytest.mark.parametrize("method", METHODS)
dtypes = pytest.mark.parametrize("dtype", DTYPES)


def gamma_of(rows, rule, kernel="rbf", method="exact"):
    return (
        KernelPCA(1, kernel=kernel, gamma=rule, method=method, n_basis=20)
        .fit(rows)
        .gamma_
    )


@methods
@dtypes
@pytest.mark.parametrize("offset", [0, 1e4])
def test_gamma_rules_match_their_definitions(method, dtype, offset):
    rows = (X + offset * np.arange(5)).astype(dtype)
    exact = rows.astype(float)
    for rule, kernel, spread in [
        ("median", "rbf", np.median(pdist(exact, "sqeuclidean"))),
        ("median", "laplacian", np.median(pdist(exact, "cityblock"))),
        ("scale", "rbf", exact.var(axis=0).sum()),
        (None, "rbf", 5),
        (0.25, "rbf", 4),
    ]:
        assert gamma_of(rows, rule, kernel, method) == pytest.approx(1 / spread)


@pytest.mark.parametrize("rule", ["median", "scale"])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "sigmoid"])
def test_a_rule_fits_the_model_of_its_value(rule, kernel):
    model = KernelPCA(2, kernel=kernel, gamma=rule).fit(X)
    reference = Reference(X, 2, kernel=kernel, gamma=model.gamma_)
    assert model.gamma == rule
    assert_allclose(model.eigenvalues_, reference.eigenvalues)
    assert gamma_of(sparse.csr_array(X), rule, kernel) == pytest.approx(model.gamma_)


def test_the_median_of_many_sorted_rows_comes_from_a_fair_sample():
    rows = gaussian(2000, 3) * [5, 1, 1]
    rows = rows[rows[:, 0].argsort()]
    expected = 1 / np.median(pdist(rows, "sqeuclidean"))
    assert gamma_of(rows, "median") == pytest.approx(expected, rel=0.05)


def test_the_median_ignores_duplicates_and_wild_rows():
    rows = np.zeros((100, 2))
    rows[:3, 0] = 2
    assert gamma_of(rows, "median") == pytest.approx(1 / 4)
    wild = np.vstack([X, np.full(5, 1e9)])
    assert gamma_of(wild, "median") == pytest.approx(gamma_of(X, "median"), rel=0.05)


@pytest.mark.parametrize("rule", ["median", "scale"])
def test_identical_rows_give_a_gamma_of_one(rule):
    assert gamma_of(np.full((30, 2), 0.1), rule) == 1


@methods
@dtypes
@pytest.mark.parametrize(("kernel", "gamma"), [("rbf", None), ("laplacian", 0.2)])
def test_a_kernel_matrix_near_the_identity_warns(method, dtype, kernel, gamma):
    model = KernelPCA(2, kernel=kernel, gamma=gamma, method=method, n_basis=50)
    with pytest.warns(UserWarning, match='identity.*gamma="median"') as caught:
        model.fit(DIGITS[:300].astype(dtype))
    assert [warning.filename for warning in caught] == [__file__]


@methods
def test_duplicate_rows_do_not_hide_a_kernel_matrix_near_the_identity(method):
    rows = np.vstack([DIGITS[:400], DIGITS[:50]])
    with pytest.warns(UserWarning, match="identity"):
        KernelPCA(2, kernel="rbf", method=method, n_basis=50).fit(rows)


@methods
@pytest.mark.parametrize(
    ("rows", "gamma"),
    [
        (DIGITS[:300], "median"),
        (DIGITS[:300], "scale"),
        (DIGITS[:300] / 16, 0.5),
        (gaussian(30, 500), "median"),
        (make_circles(300, noise=0.05, factor=0.3, random_state=0)[0], 100),
        (np.repeat(np.eye(25), 20, axis=0), 0.5),
    ],
)
def test_useful_gammas_do_not_warn(method, rows, gamma):
    model = KernelPCA(2, kernel="rbf", gamma=gamma, method=method, n_basis=50)
    assert model.fit(rows).eigenvalues_[1] > 0


def test_the_median_rule_rescues_raw_digits():
    def accuracy(gamma):
        model = KernelPCA(30, kernel="rbf", gamma=gamma)
        pipeline = make_pipeline(model, KNeighborsClassifier())
        return pipeline.fit(DIGITS[::2], LABELS[::2]).score(DIGITS[1::2], LABELS[1::2])

    with pytest.warns(UserWarning, match="identity"):
        assert accuracy(None) < 0.5
    assert accuracy("median") > 0.96


@pytest.mark.parametrize("method", ["exact", "nystrom"])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_linear_variances_are_those_of_pca(method, offset):
    model, pca = KernelPCA(3, method=method).fit(X + offset), PCA(3).fit(X)
    assert_allclose(model.explained_variance_, pca.explained_variance_)
    assert_allclose(model.explained_variance_ratio_, pca.explained_variance_ratio_)


@pytest.mark.parametrize("kernel", DEFINITE)
@pytest.mark.parametrize("method", ["exact", "nystrom"])
@dtypes
@pytest.mark.parametrize("offset", [0, 100])
def test_ratios_are_over_the_whole_trace(kernel, method, dtype, offset):
    rows = (X + offset).astype(dtype)
    model = KernelPCA(3, kernel=kernel, gamma=0.1, method=method, landmarks=rows)
    reference = Reference(rows, 3, kernel=kernel, gamma=0.1)
    ratios = model.fit(rows).explained_variance_ratio_
    assert ratios.dtype == dtype
    assert_close(ratios, reference.eigenvalues / reference.trace, TOLERANCE[dtype])


@methods
def test_explained_variance_is_that_of_the_scores(method):
    model = KernelPCA(4, kernel="rbf", gamma=0.1, method=method, n_basis=30)
    variances = model.fit_transform(X).var(axis=0, ddof=1)
    assert_allclose(model.explained_variance_, variances)


def test_few_landmarks_do_not_claim_all_the_variance():
    model = KernelPCA(0.95, kernel="rbf", gamma=0.3, method="nystrom", n_basis=10)
    with pytest.warns(UserWarning, match="less than n_components=0.95. Raise n_basis"):
        model.fit(X)
    share = model.eigenvalues_.sum() / Reference(X, 1, kernel="rbf", gamma=0.3).trace
    assert share < 0.5
    assert model.explained_variance_ratio_.sum() == pytest.approx(share, rel=0.05)


@pytest.mark.parametrize("kernel", DEFINITE)
@pytest.mark.parametrize("method", ["exact", "nystrom"])
@dtypes
@pytest.mark.parametrize("share", [0.1, 0.95])
def test_a_fraction_keeps_the_fewest_components_that_reach_it(
    kernel, method, dtype, share
):
    reference = Reference(X, 1, kernel=kernel, gamma=0.1)
    count = np.searchsorted(reference.spectrum.cumsum(), share * reference.trace) + 1
    model = KernelPCA(share, kernel=kernel, gamma=0.1, method=method, landmarks=X)
    model.fit(X.astype(dtype))
    assert_close(model.eigenvalues_, reference.spectrum[:count], TOLERANCE[dtype])


def test_a_fraction_of_fourier_features_is_of_their_own_variance():
    model = KernelPCA(0.9, kernel="rbf", gamma=0.1, method="fourier", n_basis=200)
    totals = model.fit(X).explained_variance_ratio_.cumsum()
    assert totals[-2] < 0.9 <= totals[-1]


def test_ratios_of_an_indefinite_kernel_are_over_its_trace_too():
    """Negative eigenvalues shrink the trace, so these shares can pass 100%."""
    model = KernelPCA(3, kernel="sigmoid", gamma=0.2).fit(X)
    reference = Reference(X, 3, kernel="sigmoid", gamma=0.2)
    assert_allclose(
        model.explained_variance_ratio_, reference.eigenvalues / reference.trace
    )


def test_a_fraction_grows_the_solve_without_a_full_decomposition(monkeypatch):
    rows, settings = gaussian(2500, 4), {"kernel": "rbf", "gamma": "median"}
    expected = KernelPCA(80, **settings).fit(rows)
    count = np.searchsorted(expected.explained_variance_ratio_.cumsum(), 0.99) + 1
    monkeypatch.delattr(lapack, "largest_pairs")
    model = KernelPCA(0.99, **settings).fit(rows)
    assert count > 24  # the size of the first solve
    assert_allclose(model.eigenvalues_, expected.eigenvalues_[:count])


@methods
@dtypes
@pytest.mark.parametrize("learned", [False, True])
def test_truncate_equals_a_fit_of_fewer_components(method, dtype, learned):
    rows, new = X.astype(dtype), gaussian(10, 5, 1).astype(dtype)
    settings = {"kernel": "rbf", "gamma": 0.1, "method": method, "n_basis": 40}
    settings["fit_inverse_transform"] = learned
    large = KernelPCA(0.7, **settings).fit(rows)
    before = large.transform(new)
    small, expected = large.truncate(3), KernelPCA(3, **settings).fit(rows)

    assert small.get_params() == expected.get_params()
    assert_array_equal(small.get_feature_names_out(), expected.get_feature_names_out())
    results = [
        lambda model: model.explained_variance_ratio_,
        lambda model: model.transform(new),
        lambda model: model.reconstruction_error(new),
        lambda model: model.hotelling_t2(new),
        lambda model: model.contributions(new),
    ]
    if learned or method != "fourier":
        results.append(lambda model: model.inverse_transform(before[:, :3]))
    for result in results:
        assert_close(result(small), result(expected), 10 * TOLERANCE[dtype])
    assert_array_equal(large.transform(new), before)


@pytest.mark.parametrize("kernel", KERNELS)
def test_truncate_solves_nothing(kernel, monkeypatch):
    model = KernelPCA(4, kernel=kernel, gamma=0.02).fit(X)
    monkeypatch.delattr(lapack, "largest_pairs")
    small = model.truncate(np.int64(2))
    assert_array_equal(small.eigenvectors_, model.eigenvectors_[:, :2])
    assert_close(small.transform(X), model.transform(X)[:, :2], 1e-12)


def test_a_truncated_stream_continues_apart_from_its_source():
    settings = {"kernel": "rbf", "gamma": 0.1, "method": "nystrom", "landmarks": X[:20]}
    large = KernelPCA(5, **settings).partial_fit(X[:60])
    before = large.eigenvalues_
    small = large.truncate(2).partial_fit(X[60:])
    assert_allclose(small.eigenvalues_, KernelPCA(2, **settings).fit(X).eigenvalues_)
    assert_array_equal(large.eigenvalues_, before)


@pytest.mark.parametrize("count", [0, -1, 4, 0.5, None])
def test_truncate_names_the_counts_that_it_takes(count):
    with pytest.raises(ValueError, match="integer from 1 to the model's 3"):
        KernelPCA(3).fit(X).truncate(count)
