"""Nyström and Fourier fits, whole and in batches."""

import pickle

import numpy as np
import pytest
from reference import (
    DTYPES,
    TOLERANCE,
    Reference,
    assert_close,
    gaussian,
    kernel_matrix,
)
from scipy import sparse
from sklearn.datasets import load_digits
from test_gram import thin_rows

from kpca import KernelPCA
from kpca._fitting.streaming import solve as _approximate

X = (gaussian(300, 4) * [3, 2, 1, 0.5]).astype("f4").astype(float)
NEW = gaussian(20, 4, 1).astype("f4").astype(float)
DIGITS = load_digits().data
METHODS = ["nystrom", "fourier"]


def approximate(method, n_components=3, **options):
    defaults = {"kernel": "rbf", "gamma": 0.1, "n_basis": 50}
    return KernelPCA(n_components, method=method, **defaults | options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "laplacian", "cosine"])
def test_every_row_as_a_landmark_is_exact(kernel, dtype):
    model = approximate("nystrom", kernel=kernel, n_basis=1000).fit(X.astype(dtype))
    expected, tolerance = Reference(X, 3, kernel=kernel, gamma=0.1), TOLERANCE[dtype]
    scores = model.transform(NEW.astype(dtype))
    assert scores.dtype == dtype
    assert_close(scores, expected.transform(NEW), tolerance)
    assert_close(
        model.explained_variance_ratio_,
        expected.eigenvalues / expected.trace,
        tolerance,
    )
    assert_close(
        model.reconstruction_error(NEW), expected.reconstruction_error(NEW), tolerance
    )
    assert model.approximation_error_ < tolerance


def test_given_landmarks_follow_the_formula():
    landmarks = gaussian(30, 4, 2)
    centring = np.eye(30) - 1 / 30
    gram = (
        centring
        @ kernel_matrix(landmarks, landmarks, "rbf", 0.1).astype(float)
        @ centring
    )
    features = kernel_matrix(X, landmarks, "rbf", 0.1).astype(float) @ centring
    features -= features.mean(axis=0)
    matrix = features @ np.linalg.pinv(gram, 1e-10, hermitian=True) @ features.T
    model = approximate("nystrom", landmarks=landmarks).fit(X)
    assert_close(model.eigenvalues_, np.linalg.eigvalsh(matrix)[:-4:-1], 1e-8)
    assert np.array_equal(model.landmarks_, landmarks)


def test_a_callable_takes_rows_as_landmarks():
    model = approximate(
        "nystrom", kernel=lambda x, y: (1 + x @ y) ** 2, gamma=None, n_basis=20
    ).fit(X)
    assert all((row == X).all(axis=1).any() for row in model.landmarks_)
    expected = Reference(X, 3, kernel="poly", gamma=1, degree=2)  # of rank 15
    assert_close(model.eigenvalues_, expected.eigenvalues, 1e-6)


def eigenvalue_error(method, seeds=3, **options):
    """The true and the estimated error on digits, each as a mean over seeds."""
    exact = KernelPCA(10, kernel=options.get("kernel", "rbf"), gamma="median").fit(
        DIGITS
    )
    errors = []
    for seed in range(seeds):
        model = approximate(method, 10, gamma="median", random_state=seed, **options)
        gaps = abs(model.fit(DIGITS).eigenvalues_ - exact.eigenvalues_)
        errors.append(
            (gaps.sum() / exact.eigenvalues_.sum(), model.approximation_error_)
        )
    return np.mean(errors, axis=0)


def test_kmeans_landmarks_beat_uniform_ones():
    uniform, _ = eigenvalue_error("nystrom", n_basis=100, landmarks="uniform")
    assert eigenvalue_error("nystrom", n_basis=100)[0] < uniform / 4


@pytest.mark.parametrize("n_basis", [30, 300])
@pytest.mark.parametrize("method", METHODS)
def test_the_estimated_error_is_near_the_true_one(method, n_basis):
    true, estimated = eigenvalue_error(method, n_basis=n_basis)
    assert true / 2 < estimated < 2.5 * true


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_fourier_error_falls_with_the_root_of_the_basis(kernel):
    reference = Reference(X[:100], 99, kernel=kernel, gamma=0.1)
    exact = reference.centre(reference.K).astype(float)

    def error(n_basis, seed):
        model = approximate(
            "fourier", None, kernel=kernel, n_basis=n_basis, random_state=seed
        )
        scores = model.fit_transform(X[:100])
        return np.linalg.norm(scores @ scores.T - exact)

    small, large = (np.mean([error(m, seed) for seed in range(10)]) for m in (30, 480))
    assert small / large == pytest.approx(4, rel=0.25)


@pytest.mark.parametrize("method", METHODS)
def test_float32_products_are_used_where_they_are_accurate(method):
    model = approximate(method, gamma=1e-3, n_basis=100, landmarks=DIGITS[:100])
    expected = model.fit_transform(DIGITS)
    assert_close(model.fit_transform(DIGITS.astype("f4")), expected, 2e-3)
    assert model.model_.subspace.precision == np.float32


@pytest.mark.parametrize("method", METHODS)
def test_sparse_rows_give_the_dense_result(method):
    rows = thin_rows(250, 0)
    model = approximate(method, landmarks="uniform")
    expected = model.fit_transform(rows)
    assert_close(model.fit_transform(sparse.csr_array(rows)), expected, 1e-8)
    model.set_params(landmarks="kmeans").fit(sparse.csr_array(rows))
    assert 0 < model.approximation_error_ < 1


@pytest.mark.parametrize("method", METHODS)
def test_fits_repeat_without_a_seed_and_follow_one(method):
    first, again, other = (
        approximate(method, random_state=seed).fit_transform(X)
        for seed in (None, None, 1)
    )
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("cuts", [[1], [100, 101, 250], list(range(7, 300, 7))])
@pytest.mark.parametrize("method", METHODS)
def test_any_split_into_batches_equals_one_fit(method, cuts):
    rows = X[np.argsort(X[:, 0])] + 1e6
    whole, parts = (approximate(method, landmarks=rows[::8]) for _ in range(2))
    for batch in np.split(rows, cuts):
        parts = pickle.loads(pickle.dumps(parts.partial_fit(batch)))
    assert_close(parts.transform(rows), whole.fit_transform(rows), 1e-7)
    assert parts.approximation_error_ == pytest.approx(
        whole.approximation_error_, rel=1e-4
    )


def test_batches_are_solved_once_and_only_when_asked(monkeypatch):
    calls, solve = [], _approximate.solve
    monkeypatch.setattr(
        _approximate, "solve", lambda *a, **k: calls.append(1) or solve(*a, **k)
    )
    model = approximate("nystrom")
    for batch in np.split(X, 5):
        model.partial_fit(batch)
    assert not calls
    assert model.transform(X).shape[1] == len(model.eigenvalues_) == 3
    assert len(calls) == 1


@pytest.mark.parametrize("method", METHODS)
def test_a_bad_batch_leaves_the_sums(method):
    model, clean = (approximate(method).fit(X[:200]) for _ in range(2))
    spoiled = X.copy()
    spoiled[-1, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 499, column 2"):
        model.partial_fit(spoiled)
    with pytest.raises(ValueError, match="X has 3 features"):
        model.partial_fit(X[:, :3])
    with pytest.raises(ValueError, match="gamma changed after the first batch"):
        model.set_params(gamma=1).partial_fit(X)
    model.set_params(gamma=0.1).partial_fit(X[200:])
    assert np.array_equal(
        model.transform(NEW), clean.partial_fit(X[200:]).transform(NEW)
    )


def test_partial_fit_needs_an_approximate_method():
    assert not hasattr(KernelPCA(), "partial_fit")


@pytest.mark.parametrize("method", METHODS)
def test_there_are_no_eigenvectors_or_training_rows(method):
    model = approximate(method).fit(X)
    assert not hasattr(model, "eigenvectors_")
    assert not hasattr(model, "X_fit_")
