"""The linear and cosine fit: columns of any scales, sample weights, and axes."""

import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import SOLVERS, TOLERANCE, assert_close, gaussian
from scipy import sparse
from scipy.linalg.lapack import dgejsv
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from kpca import KernelPCA
from kpca._fitting.linear import fit as linear
from kpca._linalg.columns import extreme_signs

FORMS = [np.asarray, sparse.csr_array]


def jacobi(X, count):
    """Eigenvalues and scores by Jacobi's SVD, which is accurate for scaled columns."""
    A = np.longdouble(X) - np.median(X, axis=0)
    A = (A - A.mean(axis=0)).astype(float)
    tall = len(A) >= A.shape[1]
    lengths, left, right, work, _, failed = dgejsv(A if tall else A.T, joba=2, jobp=1)
    assert not failed
    lengths = (lengths * work[0] / work[1])[:count]
    return lengths**2, (left if tall else right)[:, :count] * lengths


def assert_scores(actual, expected, tolerance):
    """Each component is compared on its own scale, up to its sign."""
    sizes = abs(expected).max(axis=0)
    signs = np.sign((actual / sizes * (expected / sizes)).sum(axis=0))
    assert_close(actual * signs / sizes, expected / sizes, tolerance)


def assert_is_pca(X, count, form=np.asarray, reference=jacobi, **options):
    model, tolerance = KernelPCA(count, **options), TOLERANCE[X.dtype.type]
    scores = model.fit_transform(form(X))
    values, expected = reference(X, scores.shape[1])
    assert_allclose(model.eigenvalues_, values, rtol=tolerance)
    assert_scores(scores, expected, tolerance)
    assert_scores(model.transform(form(X)), expected, tolerance)
    return model


def timestamps(rows, columns=3):
    rng = np.random.default_rng(0)
    times = 1.7e9 + np.sort(rng.random(rows)) * 3.15e7
    scales = np.linspace(3, 1, columns)
    return np.c_[times, rng.standard_normal((rows, columns)) * scales]


def test_a_year_of_timestamps_beside_ordinary_columns():
    model = assert_is_pca(timestamps(1000), 3)
    assert_allclose(model.eigenvalues_, [8.03614e16, 9332.14, 4093.69], rtol=2e-6)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(300, 5), (40, 150), (170, 150), (150, 170)])
def test_timestamps_in_every_shape_and_form(shape, solver, form, dtype):
    assert_is_pca(timestamps(*shape).astype(dtype), 4, form, eigen_solver=solver)


@pytest.mark.parametrize("seed", range(30))
def test_any_mix_of_column_scales(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(8, 60, 2)
    X = gaussian(rows, columns, seed) + rng.random() * gaussian(rows, 1, seed + 100)
    X += rng.choice([0, 1e3], columns)
    X *= rng.random(X.shape) < rng.choice([0.5, 1])
    X *= 10.0 ** (rng.uniform(-1, 1, columns) * rng.choice([4, 12, 60]))
    count = None if seed % 3 else 6
    model = assert_is_pca(X, count, FORMS[seed % 2])
    assert len(model.eigenvalues_) == (count or min(rows - 1, columns))
    vectors = model.eigenvectors_
    assert_close(vectors.T @ vectors, np.eye(vectors.shape[1]), 1e-7)


MIXTURES = {
    "copies, a difference and zeros": [
        [1, 0, 1, 0, 0, 0, 0],
        [0, 1, 0, 0, 1, 0, 0],
        [0, 0, 0, 1, -1, 0, 0],
        [0, 0, 0, 0, 0, 1, 0],
    ],
    "copies in nanoseconds": [
        [2**30, 0, 2**30, 0, 0, 0],
        [0, 1, 0, 0, 1, 0],
        [0, 0, 0, 1, 0, 0],
        [0, 0, 0, 0, 0, 1],
    ],
    "start, end and duration": [
        [1, 1, 0, 0, 0, 0],
        [0, 1, 1, 0, 0, 0],
        [0, 0, 0, 1, 0, 0],
        [0, 0, 0, 0, 1, 0],
    ],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", MIXTURES)
def test_singular_covariances_keep_their_rank(name, form):
    """B M has the components of B C, where C Cᵀ = M Mᵀ, and B C has full rank."""
    B, M = np.round(timestamps(80) * 16), np.array(MIXTURES[name], float)
    X = np.c_[B @ M, np.full(80, 7.0)]
    expected = jacobi((B - B[0]) @ np.linalg.cholesky(M @ M.T), 4)
    assert len(assert_is_pca(X, None, form, lambda *_: expected).eigenvalues_) == 4
    model = KernelPCA(6).fit(form(X))
    assert not model.eigenvalues_[4:].any()
    assert not model.transform(X)[:, 4:].any()
    assert_close(model.eigenvectors_.T @ model.eigenvectors_, np.eye(6), 1e-7)


def test_the_rounding_of_a_large_column_is_no_component():
    X = timestamps(500) * [1e9, 1, 1, 1]
    shares = np.random.default_rng(1).dirichlet([1, 1, 1], 500)
    model = KernelPCA().fit(np.c_[X, 1.1 * X[:, 0], shares.sum(axis=1)])
    assert_allclose(model.eigenvalues_, jacobi(X, 4)[0] * [2.21, 1, 1, 1], rtol=1e-6)


@pytest.mark.parametrize(("noise", "rank"), [(1e-8, 3), (1e-5, 6)])
def test_zero_is_relative_to_the_columns_own_scales(noise, rank):
    X = gaussian(200, 3) @ gaussian(3, 6, 1) + noise * gaussian(200, 6, 2)
    for scales in 1, 1e4 ** np.arange(6):
        assert len(KernelPCA().fit(X * scales).eigenvalues_) == rank


def test_a_fraction_reaches_into_a_lower_level():
    X = gaussian(300, 4) * [1e5, 3, 2, 1]
    shares = jacobi(X, 4)[0].cumsum() / jacobi(X, 4)[0].sum()
    for count in 2, 3, 4:
        share = (shares[count - 2] + shares[count - 1]) / 2
        assert len(assert_is_pca(X, share).eigenvalues_) == count


def test_hashed_text_beside_a_timestamp():
    words = gaussian(60, 200) * (gaussian(60, 200, 1) > 1)
    X = np.c_[timestamps(60)[:, 0], words]
    empty = sparse.csr_array((60, 2**20))
    assert_is_pca(X, 17, lambda X: sparse.hstack([sparse.csr_array(X), empty]).tocsr())


@pytest.mark.parametrize("form", FORMS)
def test_parallel_rows_have_no_cosine_component(form):
    X = np.outer(np.exp(gaussian(50, 1)), [1, 2, 3, 0.1])
    assert not KernelPCA(2, kernel="cosine").fit(form(X)).eigenvalues_.any()


def test_cosine_beside_a_column_that_dwarfs_some_rows():
    X = gaussian(100, 4) * [1e9, 3, 2, 1]
    assert_is_pca(X, 4, kernel="cosine", reference=lambda X, k: jacobi(normalize(X), k))


@pytest.mark.parametrize("shape", [(900, 30), (30, 900), (260, 240), (240, 260)])
@pytest.mark.parametrize(
    ("change", "stays"),
    [
        (lambda X: X + 1e4, True),
        (lambda X: np.c_[X[:, :1] * 1e4, X[:, 1:]], False),
        (lambda X: X * 1e17, False),
        (lambda X: X * 1e-19, False),
    ],
)
def test_float32_arithmetic_is_kept_only_if_it_resolves_all(
    shape, change, stays, monkeypatch
):
    dtypes, solve_level = [], linear.solve_level
    monkeypatch.setattr(linear, "FLOAT32_WORK", 0)
    monkeypatch.setattr(
        linear,
        "solve_level",
        lambda rows, request: dtypes.append(rows.dtype) or solve_level(rows, request),
    )
    assert_is_pca(np.float32(change(gaussian(*shape) * 0.8 ** np.arange(shape[1]))), 5)
    assert dtypes == [np.float32] + [np.float64] * (not stays)


@pytest.mark.parametrize("kernel", ["linear", "cosine"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("solver", ["dense", "arpack"])
@pytest.mark.parametrize("shape", [(300, 5), (30, 200), (170, 150), (150, 170)])
@pytest.mark.parametrize("first", [0, 1])
def test_whole_weights_equal_repeated_rows(first, shape, solver, form, kernel):
    X = timestamps(*shape)[:, first:]
    copies = np.random.default_rng(0).integers(1, 5, len(X))
    model, expected = (KernelPCA(4, kernel=kernel, eigen_solver=solver) for _ in "ab")
    scores = model.fit_transform(form(X), sample_weight=copies)
    sizes = abs(expected.fit_transform(X.repeat(copies, axis=0))).max(axis=0)
    for result in scores, model.transform(form(X)):
        assert_close(result / sizes, expected.transform(X) / sizes, 1e-6)
    for name in "eigenvalues_", "explained_variance_", "explained_variance_ratio_":
        assert_allclose(getattr(model, name), getattr(expected, name), rtol=1e-7)


@pytest.mark.parametrize("shape", [(200, 4), (60, 200)])
def test_distant_rows_of_tiny_weight_change_nothing(shape):
    X = gaussian(*shape) * 0.9 ** np.arange(shape[1])
    X[20:] += 1e7
    weights = np.where(np.arange(len(X)) < 20, 1, 1e-40)
    model, expected = KernelPCA(3), KernelPCA(3).fit(X[:20])
    scores = model.fit_transform(X, sample_weight=weights)
    assert_allclose(model.eigenvalues_, expected.eigenvalues_, rtol=1e-6)
    assert_scores(scores[:20], expected.transform(X[:20]), 1e-6)
    assert_scores(scores, expected.transform(X), 1e-6)


@pytest.mark.parametrize("kernel", ["linear", "cosine"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("method", ["exact", "nystrom"])
@pytest.mark.parametrize("shape", [(80, 6), (30, 90)])
def test_the_axes_are_those_of_pca(shape, method, form, kernel):
    X = (gaussian(*shape) + 3) * (gaussian(*shape, 1) > -0.5)
    model = KernelPCA(4, kernel=kernel, method=method).fit(form(X)).model_
    pca = PCA(4, svd_solver="full").fit(normalize(X) if kernel == "cosine" else X)
    assert_scores(linear.linear_components(model).T, pca.components_.T, 1e-7)


def test_the_axes_of_a_model_that_holds_sparse_rows():
    X = gaussian(40, 90) * (gaussian(40, 90, 1) > 0.5)
    wide = sparse.hstack([sparse.csr_array(X), sparse.csr_array((40, 2**19))]).tocsr()
    model = KernelPCA(35).fit(wide).model_
    assert model.subspace.basis is not None
    axes = linear.linear_components(model)
    assert_scores(axes[:, :90].T, PCA(35).fit(X).components_.T, 1e-7)
    assert not axes[:, 90:].any()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_ragged_shapes(dtype, monkeypatch):
    monkeypatch.setattr(linear, "FLOAT32_WORK", 0)
    for short in 3, 7, 8, 15, 16, 17, 23, 24, 33, 47, 48, 49, 127, 128:
        X = gaussian(193 + short, short, short) * 0.7 ** np.arange(short) + 9
        for rows in X, X.T:
            assert_is_pca(np.ascontiguousarray(rows, dtype), 2)


def test_signs_follow_the_first_of_the_largest_entries():
    columns = gaussian(5000, 4)
    columns[[10, 4000], 0] = -9, 9 + 1e-7  # a tie
    columns[[10, 4000], 1] = -9, 9 + 1e-4
    columns[4999, 2], columns[:, 3] = -9, 0
    assert extreme_signs(columns, np.dtype(float)).tolist() == [-1, 1, -1, 1]
    assert extreme_signs(columns, np.dtype("float32")).tolist() == [-1, -1, -1, 1]


def peak_bytes(X, budget, kernel):
    tracemalloc.start()
    try:
        KernelPCA(2, kernel=kernel, copy_X=False, max_memory=budget).fit(X)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("shape", "kernel"),
    [((200_000, 30), "linear"), ((200_000, 30), "cosine"), ((60, 100_000), "linear")],
)
def test_a_fit_holds_no_shifted_copy_of_the_rows(shape, kernel):
    assert peak_bytes(gaussian(*shape), 35e6, kernel) < 35e6


@pytest.mark.parametrize("form", FORMS)
def test_lower_levels_keep_to_the_least_budget_that_is_accepted(form):
    X = form(timestamps(30_000, 9))
    for budget in 2e6 * 1.3 ** np.arange(20):
        with suppress(MemoryError):
            assert peak_bytes(X, budget, "linear") < budget
            return
    pytest.fail("Every budget was refused.")
