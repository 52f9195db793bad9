"""`compress`: the same components from few landmarks."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import KERNELS, MORE_KERNELS, Reference, assert_close, gaussian
from scipy.sparse import csr_array

import kpca
from kpca import KernelPCA

X = gaussian(900, 3) * [3, 2, 1]
NEW = gaussian(200, 3, 1) * [3, 2, 1]
RBF = {"kernel": "rbf", "gamma": 0.05}


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def whole():
    return KernelPCA(8, **RBF).fit(X)


def test_the_scores_and_errors_are_those_of_the_exact_fit(whole):
    small, exact = whole.compress(200), Reference(X, 8, **RBF)
    assert small.landmarks_.shape == (200, 3)
    assert_close(small.transform(NEW), exact.transform(NEW), 1e-3)
    assert_close(small.reconstruction_error(NEW), exact.reconstruction_error(NEW), 2e-3)
    assert_close(small.denoise(NEW[:20]), whole.denoise(NEW[:20]), 5e-3)
    assert_array_equal(small.explained_variance_ratio_, whole.explained_variance_ratio_)
    assert small.approximation_error_ == 0
    assert not hasattr(whole, "compression_error_")
    assert small.get_params() == whole.get_params()


def test_the_error_is_that_of_the_training_scores_and_falls(whole):
    scores, errors = whole.transform(X), []
    for n_basis in 9, 20, 60, 240:
        small = whole.compress(n_basis)
        errors.append(distance(small.transform(X), scores))
        assert small.compression_error_ == pytest.approx(errors[-1], rel=1e-4)
    assert errors == sorted(errors, reverse=True)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "options", [{"kernel": name} for name in KERNELS] + MORE_KERNELS[1::2], ids=str
)
def test_every_kernel(options, dtype):
    rows, new = (abs(A).astype(dtype) for A in (X[:500], NEW))
    model = KernelPCA(3, gamma=0.02, **options).fit(rows)
    small = model.compress(150)
    assert small.transform(new).dtype == dtype
    error = distance(small.transform(new), model.transform(new))
    assert error < min(0.03, 6 * small.compression_error_ + 3e-4)


@pytest.mark.parametrize("method", ["nystrom", "fourier"])
def test_an_approximate_fit_is_judged_on_rows_set_aside(method):
    rows = gaussian(5000, 6)
    model = KernelPCA(4, kernel="rbf", gamma=0.05, method=method, n_basis=400).fit(rows)
    small = model.compress(150)
    error = distance(small.transform(rows), model.transform(rows))
    assert error / 2 < small.compression_error_ < 2 * error < 0.1
    assert small.approximation_error_ == model.approximation_error_


def test_heavy_tails_sparse_rows_weights_and_callables():
    rng = np.random.default_rng(0)
    tails = rng.lognormal(0, 1, (1500, 10))
    thin = csr_array(X * (abs(X) > 1))
    for model, rows, weights in [
        (KernelPCA(2, kernel="poly"), tails, None),
        (KernelPCA(2, **RBF), thin, None),
        (KernelPCA(2, **RBF), X, rng.integers(3, size=len(X))),
        (KernelPCA(2, kernel=lambda x, y: (1 + x @ y) ** 2), X[:100], None),
    ]:
        scores = model.fit(rows, sample_weight=weights).transform(rows)
        assert distance(model.compress(80).transform(rows), scores) < 0.01


def test_the_file_and_the_pickle_hold_only_landmarks(tmp_path):
    model = KernelPCA(3, **RBF, fit_inverse_transform=True).fit(X)
    small, scores = model.compress(60), model.transform(NEW)
    assert_close(small.inverse_transform(scores), model.inverse_transform(scores), 0.01)
    small.save(tmp_path / "small.npz")
    assert_array_equal(
        kpca.load(tmp_path / "small.npz").transform(NEW), small.transform(NEW)
    )
    assert len(pickle.dumps(small)) < len(pickle.dumps(model)) / 5
    restored = pickle.loads(pickle.dumps(small))
    assert restored.compression_error_ == small.compression_error_
    assert_allclose(restored.truncate(2).transform(NEW), small.transform(NEW)[:, :2])


def test_a_model_that_is_small_already_keeps_its_scores(whole):
    small = whole.compress(len(X))
    assert small.compression_error_ == 0
    assert_array_equal(small.transform(NEW), whole.transform(NEW))


def test_refusals(whole):
    with pytest.raises(ValueError, match="n_basis must be a positive integer"):
        whole.compress(0.5)
    with pytest.raises(ValueError, match="8 landmarks cannot span 8 components"):
        whole.compress(8)
    with pytest.raises(ValueError, match="a precomputed kernel cannot"):
        KernelPCA(2, kernel="precomputed").fit(X[:50] @ X[:50].T).compress(5)
    with pytest.raises(ValueError, match="not fitted"):
        KernelPCA().compress(5)
