"""Exact fits in few passes or none. Passes are counted, and residuals recomputed."""

import numpy as np
import pytest
from reference import assert_close, gaussian
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn.datasets import make_swiss_roll
from sklearn.metrics.pairwise import pairwise_kernels

from kpca import KernelPCA
from kpca._backends.triangle import Triangle
from kpca._fitting.exact import pool
from kpca._fitting.exact.factor import Factor

SIZE = 2400
# With gamma=0.1 a cube's corners have these eigenvalues, and 52 more of the last.
CUBE = (np.arange(2048)[:, None] >> np.arange(11) & 1).astype(float)
Q = np.exp(-0.1)
CUBE_VALUES = [(1 + Q) ** 10 * (1 - Q)] * 11 + [(1 + Q) ** 9 * (1 - Q) ** 2] * 3


def clustered(rows=SIZE, columns=8, seed=0):
    rng = np.random.default_rng(seed)
    X = gaussian(rows, columns, seed) * np.arange(1, columns + 1) ** -0.5
    return X + rng.standard_normal((12, columns))[rng.integers(12, size=rows)]


@pytest.fixture
def passes(monkeypatch):
    """The precision of each pass over the triangle, in bits."""
    seen, multiply = [], Triangle.__matmul__

    def counted(self, vectors):
        seen.append(8 * self.dtype.itemsize)
        return multiply(self, vectors)

    monkeypatch.setattr(Triangle, "__matmul__", counted)
    return seen


def centred_matrix(X, kernel="rbf", weights=None, **parameters):
    X = X.astype(float)
    if kernel == "rbf" and not sparse.issparse(X):
        X = X - np.median(X, axis=0)
    K = pairwise_kernels(X, metric=kernel, **parameters)
    K -= np.average(K, axis=0, weights=weights)
    K -= np.average(K, axis=1, weights=weights)[:, None]
    if weights is not None:
        K *= np.sqrt(weights)
        K *= np.sqrt(weights)[:, None]
    return K


def assert_solves(
    X, count, weights=None, values=None, kernel="rbf", solver="davidson", **parameters
):
    """The pairs are the largest, with true residuals, and the model agrees."""
    model = KernelPCA(count, kernel=kernel, eigen_solver=solver, **parameters)
    model.fit(X, sample_weight=weights)
    K = centred_matrix(X, kernel, weights, **parameters)
    # Rounding the results to float32 adds a little to a residual of 1e-4.
    tol = 1e-9 if X.dtype == np.float64 else 1.1e-4
    found, vectors = model.eigenvalues_.astype(float), model.eigenvectors_.astype(float)
    assert_close(model.transform(X[:200]), vectors[:200] * np.sqrt(found), 20 * tol)
    if weights is not None:
        vectors *= np.sqrt(weights)[:, None]
    residuals = np.linalg.norm(K @ vectors - vectors * found, axis=0)
    assert (residuals <= tol * found + 1e-14 * found[0]).all()
    assert_close(vectors.T @ vectors, np.eye(len(found)), tol)
    if values is None:
        values = eigsh(K, len(found), which="LA", tol=tol, v0=K[0])[0][::-1]
    assert found == pytest.approx(values, rel=10 * tol, abs=1e-12 * found[0])
    assert model.explained_variance_ratio_ == pytest.approx(found / K.trace(), 10 * tol)
    return model


class TestDavidson:
    def test_four_passes_of_which_one_is_float64(self, passes):
        assert_solves(clustered(), 8, gamma=0.06)
        assert passes == [32, 32, 64, 32]

    def test_float32_rows_take_two_passes_at_most(self, passes):
        assert_solves(clustered(columns=20).astype("f4"), 8)
        assert passes in ([32], [32, 32])

    @pytest.mark.parametrize(
        ("X", "count", "parameters", "most"),
        [
            (clustered(columns=20), 48, {}, 7),
            (gaussian(SIZE, 14), 8, {}, 9),
            (clustered(), 5, {"kernel": "laplacian"}, 6),
            (clustered(columns=30), 5, {"kernel": "poly"}, 5),
            (np.exp(gaussian(SIZE, 30)), 5, {"kernel": "poly"}, 6),
            (clustered(columns=20) + 1e7, 5, {}, 4),
            (clustered(columns=20)[np.arange(SIZE) % 800], 5, {}, 4),
        ],
        ids=["many", "flat", "laplacian", "poly", "heavy tails", "offset", "copies"],
    )
    def test_one_float64_pass_serves(self, passes, X, count, parameters, most):
        assert_solves(X, count, **parameters)
        assert passes.count(64) == 1 < len(passes) <= most

    def test_sparse_rows(self, passes):
        rng = np.random.default_rng(0)
        topics = (rng.random((12, 2000)) < 0.01)[rng.integers(12, size=SIZE)]
        X = sparse.csr_array(topics * rng.random((SIZE, 2000)))
        assert_solves(X, 5, gamma=0.1)
        assert 1 < len(passes) <= 5

    def test_groups_that_float32_cannot_resolve_fall_back_on_float64(self, passes):
        X = clustered(columns=20)
        X[::2, 0] += 3e5
        centred = X.copy()
        centred[::2, 0] -= 3e5 - 40  # This is as good as infinitely far too.
        model = KernelPCA(4, kernel="rbf", eigen_solver="davidson").fit(X)
        assert passes[-1] == 64
        vectors = model.eigenvectors_
        product = centred_matrix(centred) @ vectors
        assert_close(product / model.eigenvalues_, vectors, 1e-8)

    @pytest.mark.parametrize("dtype", ["f8", "f4"])
    @pytest.mark.parametrize("groups", [1, 2, 5])
    def test_distant_groups_that_no_landmark_sees(self, groups, dtype):
        """Equal groups give copies of one eigenvalue, just above the last requested."""
        X, size = clustered(columns=20).astype(dtype), 30
        sampled = pool.draw(SIZE, SIZE // 2 + 400, None)
        unsampled = np.setdiff1d(np.arange(SIZE), sampled)
        far = np.repeat(40 * np.eye(20)[:groups], size, axis=0)
        X[unsampled[: len(far)]] = far
        K = centred_matrix(X)
        values = np.linalg.eigvalsh(K.astype(dtype))[::-1]
        assert_solves(
            X, count := int((values > 0.9 * size).sum()), values=values[:count]
        )

    @pytest.mark.parametrize("indices", [(885, 886), (0, 9999), (4000, 77)])
    def test_isolated_rows_that_are_a_component(self, indices):
        X = gaussian(10_000, 20, 1).astype("f4")
        X[indices, (0, 1)] = -9999
        model = KernelPCA(4, kernel="rbf", gamma=3.5e-5).fit(X)
        assert model.solver_ == "davidson"
        assert model.eigenvalues_ == pytest.approx([2.997, 1, 0.763, 0.738], abs=2e-3)

    def test_repeated_eigenvalues(self):
        assert_solves(CUBE, 14, values=CUBE_VALUES, gamma=0.1)

    @pytest.mark.parametrize("seed", range(12))
    def test_random_problems(self, seed):
        rng = np.random.default_rng(seed)
        X = clustered(rng.integers(2304, 2500), rng.integers(2, 25), seed)
        X = (X * rng.lognormal(0, 0.3, (len(X), 1))).astype(["f8", "f4"][seed % 2])
        weights = rng.lognormal(0, 1, len(X)) if seed % 3 else None
        kernel = ["rbf", "rbf", "laplacian", "poly"][rng.integers(4)]
        gamma = rng.lognormal(-0.5, 1) / X.shape[1]
        assert_solves(X, int(rng.integers(1, 9)), weights, kernel=kernel, gamma=gamma)

    def test_a_share_of_the_variance_takes_the_passes_of_its_count(self, passes):
        model = assert_solves(clustered(), 0.9)
        ratios, taken = model.explained_variance_ratio_, len(passes)
        assert ratios[:-1].sum() < 0.9 <= ratios.sum()
        model.set_params(n_components=len(ratios)).fit(clustered())
        assert taken <= len(passes) - taken

    @pytest.mark.parametrize("seed", range(3))
    def test_a_share_that_the_factor_does_not_reach(self, seed):
        rng, X = np.random.default_rng(seed), 3 * np.eye(3)[np.arange(8000) % 3]
        X[rng.choice(8000, 6, replace=False)] = 30 * rng.standard_normal((6, 3))
        model = KernelPCA(0.9997, kernel="rbf", gamma=1, eigen_solver="davidson").fit(X)
        ratios = model.explained_variance_ratio_
        assert ratios[:-1].sum() < 0.9997 <= ratios.sum()

    def test_a_tolerance_below_rounding_error_ends(self, passes):
        model = KernelPCA(4, kernel="rbf", tol=1e-18, eigen_solver="davidson")
        model.fit(clustered(columns=20))
        assert len(passes) <= 10

    def test_any_budget_gives_the_same_bits(self):
        X = clustered(columns=120)
        model = KernelPCA(4, kernel="rbf", eigen_solver="davidson")
        scores = model.fit_transform(X)
        for budget in (26e6, 33e6):
            assert np.array_equal(
                model.set_params(max_memory=budget).fit_transform(X), scores
            )


class TestLowRank:
    @pytest.mark.parametrize(
        ("X", "parameters"),
        [
            (make_swiss_roll(SIZE, random_state=0)[0], {"gamma": 0.003}),
            (gaussian(SIZE, 2) + 1e6, {}),
            (gaussian(SIZE, 3).astype("f4"), {"gamma": 0.1}),
            (clustered(columns=10), {"kernel": "poly"}),
            (sparse.csr_array(clustered().clip(0)), {"kernel": "poly", "degree": 2}),
        ],
        ids=["swiss roll", "offset", "float32", "cubic", "sparse"],
    )
    @pytest.mark.parametrize("weighted", [False, True])
    def test_low_rank_is_proven(self, passes, X, parameters, weighted):
        weights = 1.0 + np.arange(SIZE) % 4 if weighted else None
        assert_solves(X, 6, weights, solver="low_rank", **parameters)
        assert passes == []

    @pytest.mark.parametrize("kernel", ["rbf", "poly"])
    def test_rows_that_the_first_pivots_miss_become_pivots(self, passes, kernel):
        X = np.c_[gaussian(SIZE, 2), np.zeros((SIZE, 6))]
        X[np.arange(6) * 7, np.arange(2, 8)] = 1e-3, 0.1, 1, 3, 10, 1e-2
        assert_solves(X, 4, kernel=kernel, solver="low_rank")
        assert passes == []

    def test_components_beyond_the_rank_are_zero_or_left_out(self, passes):
        X, options = (
            gaussian(SIZE, 3),
            {"kernel": "poly", "degree": 2, "solver": "auto"},
        )
        values = assert_solves(X, None, **options).eigenvalues_
        assert len(values) == 9
        assert_solves(X, 12, values=np.r_[values, 0, 0, 0], **options)
        assert len(assert_solves(X, 0.6, **options).eigenvalues_) < 9
        assert passes == []


@pytest.mark.parametrize("seed", range(4))
def test_all_components_of_a_low_rank_take_no_pass(passes, seed):
    X = gaussian(SIZE, 1 + seed % 2, seed) * np.random.default_rng(seed).uniform(0.3, 1)
    model, K = KernelPCA(kernel="rbf").fit(X), centred_matrix(X)
    assert (model.solver_, passes) == ("low_rank", [])
    expected = np.linalg.eigvalsh(K)[::-1]
    values, vectors, zero = model.eigenvalues_, model.eigenvectors_, 1e-12 * expected[0]
    assert values == pytest.approx(expected[: len(values)], rel=1e-9, abs=zero / 10)
    assert expected[len(values)] < 1.1 * zero
    assert np.linalg.norm(K @ vectors - vectors * values, axis=0).max() < zero
    assert_close(vectors.T @ vectors, np.eye(len(values)), 1e-9)
    assert_close(model.transform(X), vectors * np.sqrt(values), 1e-6)


@pytest.mark.parametrize("solver", ["lanczos", "davidson"])
def test_a_row_that_overflows_float32(solver):
    X, model = clustered(columns=20), KernelPCA(1, kernel="poly", eigen_solver=solver)
    X[1234] *= 1e9
    expected = (X[1234] @ X[1234] / 20) ** 3 * (1 - 1 / SIZE)
    assert model.fit(X).eigenvalues_[0] == pytest.approx(expected)
    with pytest.warns(UserWarning, match="Numerical rank"):
        model.set_params(n_components=3).fit(X)


@pytest.mark.parametrize("count", [5, 14])
def test_lanczos_finds_repeated_eigenvalues(count):
    assert_solves(CUBE, count, values=CUBE_VALUES[:count], gamma=0.1, solver="lanczos")


@pytest.mark.parametrize("solver", ["auto", "davidson"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize("distinct", [1, 2, 7])
def test_few_distinct_rows(distinct, kernel, dtype, solver):
    rows = 5 + gaussian(distinct, 3).astype(dtype)
    model = KernelPCA(3, kernel=kernel, eigen_solver=solver)
    values = model.fit(np.tile(rows, (SIZE, 1))).eigenvalues_
    expected = np.linalg.eigvalsh(centred_matrix(rows, kernel))[::-1][: distinct - 1]
    assert values == pytest.approx(SIZE * np.r_[expected, 0, 0, 0][:3], rel=1e-4)


def test_the_default_plan_makes_one_float64_pass_of_five(passes):
    KernelPCA(8, kernel="rbf").fit(clustered(10_000, 20))
    assert passes.count(64) == 1
    assert len(passes) <= 5


def test_the_default_plan_proves_a_polynomial_kernel(passes):
    KernelPCA(8, kernel="poly").fit(clustered(30_000, 6))
    assert passes == []


def test_a_proof_that_fails_sums_no_factor(monkeypatch, passes):
    monkeypatch.delattr(Factor, "_moments")
    KernelPCA(60, kernel="rbf").fit(clustered(4000, 20))
    assert passes


@pytest.mark.parametrize("share", [0.6, 0.9])
def test_lanczos_grows_with_a_share_of_the_variance(passes, share):
    X = gaussian(1400, 12)
    model = KernelPCA(share, kernel="rbf", eigen_solver="arpack").fit(X)
    values = np.linalg.eigvalsh(centred_matrix(X))[::-1]
    count = np.searchsorted(values.cumsum(), share * values.sum()) + 1
    assert_close(model.eigenvalues_, values[:count], 1e-9)
    taken = len(passes)
    model.set_params(n_components=int(count)).fit(X)
    assert taken <= 1.1 * (len(passes) - taken)


@pytest.mark.parametrize(
    ("columns", "solver", "most"), [(2, "low_rank", 0), (20, "davidson", 5)]
)
def test_on_a_card(monkeypatch, columns, solver, most):
    torch = pytest.importorskip("torch")
    from fake_cuda import FakeCard

    from kpca._backends.gpu import evaluator
    from kpca._backends.gpu.evaluator import Recomputed

    X, weights = clustered(columns=columns), 1.0 + np.arange(SIZE) % 3
    model = KernelPCA(4, kernel="rbf", gamma=0.05, eigen_solver=solver)
    expected = model.fit_transform(X, sample_weight=weights)
    widths, multiply = [], Recomputed.__matmul__
    monkeypatch.setattr(
        Recomputed,
        "__matmul__",
        lambda K, V: widths.append(V.shape[1]) or multiply(K, V),
    )
    # Triton's interpreter would take minutes over float32 tiles of this size.
    monkeypatch.setattr(evaluator, "is_fusable", lambda _: False)
    with FakeCard().installed():
        rows = torch.asarray(X, device="cuda:1")
        scores = model.fit_transform(rows, sample_weight=weights).cpu().numpy()
    assert_close(scores, expected, 1e-7)
    assert len(widths) <= most
