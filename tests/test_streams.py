"""`partial_fit` on any stream, and sample weights for the approximate methods."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from crowds import crowd_eigenvalues, cubic_eigenvalues, relative_error
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_close, gaussian
from scipy.sparse import csr_array

from kpca import KernelPCA
from kpca._fitting.streaming import sizes
from kpca._fitting.streaming.sketch import Sketch

METHODS = ["nystrom", "fourier"]
X = gaussian(600, 4) * [3, 2, 1, 0.5]


def approximate(method="nystrom", n_components=3, **options):
    defaults = {"kernel": "rbf", "n_basis": 60}
    return KernelPCA(n_components, method=method, **defaults | options)


def fed(model, rows, batches):
    for batch in np.array_split(rows, batches):
        model.partial_fit(batch)
    return model


@pytest.fixture
def short_memory(monkeypatch):
    """Hold few rows, so that a short stream has to carry its sums over many times."""
    monkeypatch.setattr(sizes, "WITNESSES", 6000)
    monkeypatch.setattr(sizes, "WINDOW_ROWS", (3000, 3000))


def ordered(order, seed=0):
    """30,000 rows, of which 1,000 are distinct."""
    rng = np.random.default_rng(seed)
    rows, time = rng.standard_normal((1000, 3)), np.linspace(0, 1, 1000)[:, None]
    rows = {
        "clusters": rows + 5 * rng.standard_normal((5, 3)).repeat(200, axis=0),
        "drift": rows + time * [9, 0, 0],
        "growth": rows * (0.2 + 1.5 * time) * [2, 1.5, 1],
        "sorted": rows[np.argsort(rows[:, 0])] * [2, 1.5, 1],
    }[order]
    return rows.repeat(30, axis=0)


def test_sorted_clusters():
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.standard_normal((3000, 5)) + 6 * c for c in np.eye(5)[:4]])
    model = fed(approximate(n_basis=200), rows, 6)
    assert_allclose(model.eigenvalues_, [801.06, 794.32, 775.45], rtol=0.005)


@pytest.mark.usefixtures("short_memory")
@pytest.mark.parametrize("gamma", [0.1, "median", "scale"])
@pytest.mark.parametrize("order", ["clusters", "drift", "growth", "sorted"])
def test_landmarks_and_gamma_follow_the_stream(order, gamma):
    rows = ordered(order)
    whole = approximate(gamma=gamma).fit(rows)
    model = fed(approximate(gamma=gamma), rows, 23)
    assert model.gamma_ == pytest.approx(whole.gamma_, rel=1e-9)
    exact = crowd_eigenvalues(rows, 3, gamma=whole.gamma_)
    assert_allclose(model.eigenvalues_, exact, rtol=0.02)
    error = relative_error(model.eigenvalues_, exact)
    assert error < max(1e-4, 2.5 * model.approximation_error_)
    ratios = whole.explained_variance_ratio_
    assert_allclose(model.explained_variance_ratio_, ratios, rtol=0.02)


@pytest.mark.usefixtures("short_memory")
def test_fourier_features_follow_a_rule_for_gamma():
    rows = ordered("drift")
    whole = approximate("fourier", gamma="median").fit(rows)
    model = fed(approximate("fourier", gamma="median"), rows, 23)
    assert model.gamma_ == pytest.approx(whole.gamma_, rel=0.1)
    same = approximate("fourier", gamma=model.gamma_).fit(rows)
    assert_allclose(model.eigenvalues_, same.eigenvalues_, rtol=0.03)


@pytest.mark.usefixtures("short_memory")
def test_the_largest_rows_of_a_heavy_tail_may_come_last():
    rows = np.random.default_rng(0).lognormal(0, 1, (30_000, 8))
    rows = rows[np.argsort(rows.max(axis=1))]
    model = fed(approximate(kernel="poly"), rows, 23)
    assert_allclose(model.eigenvalues_, cubic_eigenvalues(rows, 3), rtol=0.02)


@pytest.mark.usefixtures("short_memory")
def test_a_stream_may_go_on_from_a_fit_of_a_few_rows():
    rows = ordered("clusters")
    model = fed(approximate(gamma=0.1).fit(rows[:40]), rows[40:], 9)
    assert_allclose(model.eigenvalues_, crowd_eigenvalues(rows, 3, gamma=0.1), 0.02)


@pytest.mark.usefixtures("short_memory")
def test_shuffled_rows_keep_their_basis_in_constant_memory(monkeypatch):
    monkeypatch.setattr(Sketch, "_transfer", lambda *_: pytest.fail("a new basis"))
    model = approximate(gamma=0.1)
    sizes = [
        len(pickle.dumps(fed(model, gaussian(18_000, 8, seed), 6))) for seed in range(3)
    ]
    assert max(sizes) < 1.01 * sizes[0]


@pytest.mark.parametrize("method", METHODS)
def test_one_row_at_a_time_equals_one_fit(method):
    model = approximate(method, gamma="median")
    expected, gamma = model.fit_transform(X[:200]), model.gamma_
    stream = fed(approximate(method, gamma="median"), X[:200], 200)
    assert stream.gamma_ == gamma
    assert_close(stream.transform(X[:200]), expected, 1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_a_single_row_has_no_variance(method):
    model = approximate(method, gamma="median").partial_fit(X[:1])
    assert_array_equal(model.transform(X[:2]), [[0], [0]])


@pytest.mark.usefixtures("short_memory")
@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("method", METHODS)
def test_any_split_of_a_long_stream_equals_one_fit(method, form):
    rows = ordered("drift")[::3]
    whole, parts = (approximate(method, gamma=0.1, landmarks=rows[::400]) for _ in "ab")
    for batch in np.split(rows, [1, 2, 900, 1700, 1701, 7000, 9999]):
        parts = pickle.loads(pickle.dumps(parts.partial_fit(form(batch))))
    assert_close(parts.transform(X[:, :3]), whole.fit(rows).transform(X[:, :3]), 1e-7)


@pytest.mark.usefixtures("short_memory")
@pytest.mark.parametrize("method", METHODS)
def test_scores_that_were_read_keep_their_signs(method):
    rows = gaussian(12_000, 3, 1) * [3, 2, 1]
    model, unread, previous = *(approximate(method, 2, gamma=0.02) for _ in "ab"), None
    for batch in np.split(rows, [100, 200, 400, 800, 1600, 3200, 6400, 9500]):
        unread.partial_fit(batch)
        model = pickle.loads(pickle.dumps(model.partial_fit(batch)))
        scores = model.transform(rows[:500])
        assert previous is None or ((scores * previous).sum(axis=0) > 0).all()
        previous = scores
    tolerance = 1e-9 if method == "fourier" else 1e-3  # Its landmarks may differ.
    assert_close(abs(scores), abs(unread.transform(rows[:500])), tolerance)


def test_rows_that_are_held_back_are_copied_and_checked_at_once():
    model, batch = approximate(kernel="poly"), X[:300].copy()
    model.partial_fit(batch)
    batch[:] = 1e80
    with pytest.raises(ValueError, match="poly kernel overflows"):
        model.partial_fit(batch)
    with pytest.raises(ValueError, match="negative"):
        approximate(kernel="chi2").partial_fit(X[:1])
    expected = approximate(kernel="poly").fit(X).eigenvalues_
    assert_allclose(model.partial_fit(X[300:]).eigenvalues_, expected, rtol=1e-9)


def test_settings_that_are_arrays_or_dicts_must_stay():
    options = {
        "kernel": "matern",
        "kernel_params": {"nu": 0.5},
        "gamma": np.ones(4) / 9,
    }
    model = pickle.loads(pickle.dumps(fed(approximate(**options), X, 2))).partial_fit(X)
    model.set_params(gamma=np.ones(4), kernel_params={"nu": 1.5})
    with pytest.raises(ValueError, match="gamma, kernel_params changed"):
        model.partial_fit(X)


@pytest.mark.parametrize("gamma", [0.1, "median", "scale"])
@pytest.mark.parametrize("method", METHODS)
def test_whole_weights_equal_repeated_rows(method, gamma):
    weights = np.random.default_rng(0).integers(4, size=len(X))
    weights[:100] = 0
    repeated, weighted, stream = (
        approximate(method, gamma=gamma, landmarks=X[100:130]) for _ in "abc"
    )
    repeated.fit(X.repeat(weights, axis=0))
    weighted.fit(X, sample_weight=weights)
    for part in np.split(np.arange(len(X)), 6):
        stream.partial_fit(X[part], sample_weight=weights[part])
    for model in weighted, stream:
        assert_close(model.transform(X), repeated.transform(X), 1e-8)
        assert_close(
            model.reconstruction_error(X), repeated.reconstruction_error(X), 1e-8
        )
        for name in "eigenvalues", "explained_variance", "explained_variance_ratio":
            assert_close(
                getattr(model, f"{name}_"), getattr(repeated, f"{name}_"), 1e-8
            )
        error = repeated.approximation_error_
        assert model.approximation_error_ == pytest.approx(error, rel=1e-5)


@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
@pytest.mark.parametrize("landmarks", ["kmeans", "uniform"])
def test_chosen_landmarks_follow_the_weights(landmarks, scale):
    rows = np.vstack([gaussian(9000, 4, 1) + 30, X[:100]])
    weights = np.r_[np.full(9000, 1e-7), np.ones(100)] * scale
    model = approximate(gamma=0.02, landmarks=landmarks).fit(
        rows, sample_weight=weights
    )
    assert (model.landmarks_[:, 3] < 15).sum() >= 55
    exact = crowd_eigenvalues(X[:100], 3, gamma=0.02)
    assert_allclose(model.eigenvalues_, exact * max(1, scale), rtol=2e-3)


@pytest.mark.parametrize("method", METHODS)
def test_weights_reach_the_chunks_of_a_collection(method):
    weights = np.random.default_rng(0).random(len(X)) * (np.arange(len(X)) >= 150)
    model = approximate(method, gamma="scale")
    expected = model.fit(X, sample_weight=weights).transform(X)
    with dask.config.set(scheduler="sync"):
        model.fit(da.from_array(X, 100), sample_weight=weights)
    assert_close(model.transform(X), expected, 1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_weights_that_are_all_zero_are_refused(method):
    with pytest.raises(ValueError, match="Every sample weight is zero"):
        approximate(method).fit(X, sample_weight=np.zeros(len(X)))
    stream = approximate(method).partial_fit(X, sample_weight=np.zeros(len(X)))
    with pytest.raises(ValueError, match="Every sample weight is zero"):
        stream.transform(X)
