"""Landmarks cover the rows that matter, and the error estimate sees what they miss."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from crowds import crowd_eigenvalues, cubic_eigenvalues, relative_error
from numpy.testing import assert_allclose
from reference import TOLERANCE, Reference, assert_close, gaussian
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris

from kpca import KernelPCA
from kpca._fitting.features.clusters import Clusters
from kpca._fitting.sample import Sample

TAILS = {
    "lognormal": lambda rng, shape: rng.lognormal(0, 1, shape),
    "student": lambda rng, shape: rng.standard_t(3, shape),
    "pareto": lambda rng, shape: rng.pareto(4, shape),
}


def nystrom(n_components=3, **options):
    return KernelPCA(n_components, method="nystrom", **options)


def with_distant_group(seed, size=30, bulk=60_000):
    """A tight group too small for a uniform sample, which is the first component."""
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((300, 4))[rng.integers(300, size=bulk)] * [3, 2, 1, 1]
    rows[rng.choice(bulk, size, replace=False)] = 3000 + rng.standard_normal((size, 4))
    return rows


def test_heavy_tails_under_a_polynomial_kernel():
    X = np.random.default_rng(2).lognormal(0, 1, (100_000, 30))
    model = nystrom(kernel="poly", n_basis=200).fit(X)
    assert model.eigenvalues_[0] == pytest.approx(1.41869e10, rel=1e-3)


@pytest.mark.parametrize("landmarks", ["kmeans", "uniform"])
@pytest.mark.parametrize("seed", range(6))
def test_the_estimated_error_holds_on_heavy_tails(seed, landmarks):
    rng = np.random.default_rng(seed)
    shape = rng.integers(5000, 20_000), rng.integers(7, 10)
    X = list(TAILS.values())[seed % 3](rng, shape)
    count, size = int(rng.integers(1, 6)), int(rng.integers(30, 70))
    model = nystrom(count, kernel="poly", n_basis=size, landmarks=landmarks).fit(X)
    error = relative_error(model.eigenvalues_, cubic_eigenvalues(X, count))
    assert error / 2.5 < model.approximation_error_ < 2.5 * error or error < 1e-6
    assert error < 0.01 or landmarks == "uniform"


@pytest.mark.parametrize("form", [np.asarray, np.float32, csr_array])
@pytest.mark.parametrize("seed", range(2))
def test_a_small_distant_group_gets_a_landmark(seed, form):
    X, options = with_distant_group(seed), {"kernel": "rbf", "gamma": 1e-5}
    model = nystrom(n_basis=20, **options).fit(form(X))
    assert_allclose(model.eigenvalues_, crowd_eigenvalues(X, 3, **options), rtol=2e-3)


def test_the_estimate_sees_a_group_that_given_landmarks_miss():
    X, options = with_distant_group(0), {"kernel": "rbf", "gamma": 1e-5}
    model = nystrom(landmarks=X[X[:, 0] < 100][:20], **options).fit(X)
    error = relative_error(model.eigenvalues_, crowd_eigenvalues(X, 3, **options))
    assert error > 0.1
    assert model.approximation_error_ == pytest.approx(error, rel=0.2)


def test_rows_that_are_objects_are_covered_too():
    words = ["ab"] * 700 + ["b"] * 800 + ["a"] * 1500 + ["z" * 30] + ["aab"] * 500

    def shared_letters(x, y):
        return sum(x.count(letter) * y.count(letter) for letter in "abz")

    counts = np.array([[word.count(letter) for letter in "abz"] for word in words])
    model = nystrom(2, kernel=shared_letters, n_basis=8).fit(words)
    assert_close(model.eigenvalues_, crowd_eigenvalues(counts, 2, "linear"), 1e-9)


@pytest.mark.parametrize("gamma", [1e-5, "scale"])
def test_dask_covers_rare_rows_as_memory_does(gamma):
    X = with_distant_group(1)
    model = nystrom(kernel="rbf", gamma=gamma, n_basis=20)
    expected = model.fit(X).transform(X[:50])
    with dask.config.set(scheduler="sync"):
        model.fit(da.from_array(X, ((1, 25_000, 0, 34_999), 4)))
    assert_close(model.transform(X[:50]), expected, 1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_a_sample_stands_for_all_rows_however_they_are_split(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.pareto(1.5, (20_000, 1)), rng.integers(4, size=20_000) * 1.0

    def draw(start, stop):
        part = slice(start, stop)
        return Sample.of(X[part], 400, start, weights[part], lambda X: 1 + X[:, 0])

    whole, cut = draw(0, 20_000), int(rng.integers(1, 20_000))
    merged = draw(0, cut) + draw(cut, 20_000)
    assert np.array_equal(merged.rows, whole.rows)
    assert_allclose(merged.chances, whole.chances)
    estimate = whole.masses(weights.sum()) @ whole.rows
    assert estimate == pytest.approx(weights @ X, rel=0.15)


@pytest.mark.parametrize("n_components", [None, 4, 12, 25])
def test_every_kept_float32_component_meets_the_bound(n_components):
    X = load_iris().data.astype(np.float32)
    model = nystrom(n_components, kernel="poly").fit(X)
    exact = Reference(X, len(model.eigenvalues_), kernel="poly")
    assert len(model.eigenvalues_) >= (n_components or 30)
    assert_allclose(model.eigenvalues_, exact.eigenvalues, rtol=2e-3)
    expected = exact.transform(X)
    errors = abs(abs(model.transform(X)) - abs(expected)).max(axis=0)
    assert (errors < 2e-3 * abs(expected).max(axis=0)).all()


@pytest.mark.parametrize("seed", range(12))
def test_float32_rows_give_the_float64_components(seed):
    rng = np.random.default_rng(seed)
    width, count = int(rng.integers(2, 40)), int(rng.integers(1, 20))
    X = rng.standard_normal((1200, width)) * rng.uniform(0.5, 1) ** np.arange(width)
    X = (X + rng.choice([0, 3])).astype(np.float32)
    X = X[rng.integers(40, size=len(X))] if seed % 3 == 0 else X
    model = KernelPCA(
        count,
        kernel=["rbf", "poly", "laplacian", "rbf"][seed % 4],
        gamma=10 ** rng.uniform(-3, 0) / width,
        method="fourier" if seed % 4 == 3 else "nystrom",
        n_basis=60,
        landmarks=X[:60],
    )
    expected, values = model.fit_transform(X.astype(float)), model.eigenvalues_
    errors = abs(model.fit_transform(X) - expected).max(axis=0)
    assert_allclose(model.eigenvalues_, values, rtol=TOLERANCE[np.float32])
    steps = np.r_[0, values[1:] / values[:-1].clip(1e-300), 1]
    apart = np.maximum(steps[1:], steps[:-1]) < 0.95
    assert (errors <= 2e-3 * abs(expected).max(axis=0))[apart].all()


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_components_far_below_the_first_are_resolved(kernel):
    X = gaussian(400, 3) * [1, 2e-2, 5e-4]
    options = {"kernel": kernel, "gamma": 1e-9}
    model = nystrom(n_basis=30, **options).fit(X)
    assert_allclose(model.eigenvalues_, Reference(X, 3, **options).eigenvalues, 1e-6)


@pytest.mark.parametrize("feed", ["fit", "partial_fit"])
@pytest.mark.parametrize("seed", range(8))
def test_every_step_keeps_to_the_budget(seed, feed):
    rng = np.random.default_rng(seed)
    width, size = [(3, 40), (30, 200), (400, 100), (600, 40)][seed % 4]
    X = rng.standard_normal(
        (3_000_000 // (width + 100), width), ["f8", "f4"][seed // 4]
    )
    X = csr_array(X * (X > 2)) if seed == 6 else X
    budget = int(rng.uniform(26e6, 36e6))
    model = KernelPCA(
        3,
        kernel="rbf",
        gamma=["median", "scale", None][seed % 3],
        method="fourier" if seed in (1, 7) else "nystrom",
        n_basis=size,
        max_memory=budget,
    )
    step = X.shape[0] if feed == "fit" else X.shape[0] // 7
    batches = [X[start : start + step] for start in range(0, X.shape[0], step)]
    tracemalloc.start()
    try:
        for batch in batches:
            getattr(model, feed)(batch)
        assert model.approximation_error_ < 2
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < budget


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [(1001, 50), (2600, 434)])
def test_float32_fourier_sums_may_be_taken_in_16_bits(shape, weighted):
    X = (gaussian(shape[0], 3) * [3, 2, 1]).astype(np.float32)
    weights = 1 + np.arange(len(X)) % 3 if weighted else None
    model = KernelPCA(3, kernel="rbf", gamma=0.05, method="fourier", n_basis=shape[1])
    expected = model.fit_transform(X.astype(float), sample_weight=weights)
    assert_close(model.fit_transform(X, sample_weight=weights), expected, 3e-4)
    assert model._stream.sketch.features.rounded


@pytest.mark.parametrize("n_components", [3, None])
@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_kernel_values_whose_squares_are_out_of_range(scale, n_components):
    X = gaussian(200, 3) * [3, 2, 1]
    model = nystrom(n_components, n_basis=20).fit(X * scale)
    assert_allclose(model.eigenvalues_ / scale**2, Reference(X, 3).eigenvalues, 1e-9)
    assert model.explained_variance_ratio_.sum() == pytest.approx(1)


@pytest.mark.parametrize("seed", range(12))
def test_clusters_know_each_rows_nearest_centre(seed):
    """Whole numbers in many columns take integer tiles, whose panels are taller."""
    rng = np.random.default_rng(seed)
    rows = 20 * gaussian(rng.integers(300, 700), rng.choice([3, 48, 150]), seed)
    rows = np.rint(rows) if seed % 2 else rows
    centres, clusters = rng.permutation(rows)[:250], Clusters(rows)
    for part in np.split(centres, [1, rng.integers(2, 250)]):
        clusters.add(part)
    squares = cdist(rows, centres, "sqeuclidean")
    assert_allclose(clusters.distances(), squares.min(axis=1), atol=1e-8)
    assert_allclose(squares[np.arange(len(rows)), clusters.owners], squares.min(axis=1))


@pytest.mark.parametrize("n_basis", [100, 700])
@pytest.mark.parametrize("order", ["sorted", "periodic"])
def test_float32_sums_of_similar_neighbours_make_up_no_component(order, n_basis):
    values = np.sort(np.random.default_rng(11).standard_normal(900))
    rows = values.repeat(100) if order == "sorted" else np.tile(values, 100)
    X = np.float32(rows[:, None])
    model = KernelPCA(2, kernel="rbf", gamma=1.1, method="nystrom", n_basis=n_basis)
    expected = crowd_eigenvalues(X.astype(float), 2, gamma=1.1)
    assert relative_error(model.fit(X).eigenvalues_, expected) < 1e-3
