"""The learned inverse solves its ridge regression, by each of its three methods."""

import tracemalloc

import numpy as np
import pytest
from reference import assert_close, gaussian
from sklearn.metrics.pairwise import rbf_kernel

from kpca import KernelPCA
from kpca._backends.triangle import Triangle


def predict_by_ridge(model, X, weights):
    scores = model.X_transformed_fit_.astype(float)
    gram = rbf_kernel(scores, gamma=model.gamma_)
    mean = np.average(X.astype(float), axis=0, weights=weights)
    return (
        gram @ np.linalg.solve(gram + np.diag(model.alpha / weights), X - mean) + mean
    )


@pytest.mark.parametrize("seed", range(10))
def test_random_problems_equal_a_dense_solve(seed):
    rng = np.random.default_rng(seed)
    size, width = rng.integers(1200, 1800), round(2 * 100 ** rng.random())
    X = gaussian(size, width, seed).astype(["f8", "f4"][seed % 2])
    weights = rng.integers(1, 4 if seed % 3 else 2, size).astype(float)
    model = KernelPCA(
        rng.integers(2, 12),
        kernel="rbf",
        alpha=10 ** rng.uniform(-3, 0),
        fit_inverse_transform=True,
    ).fit(X, sample_weight=weights)
    assert_close(
        model.inverse_transform(model.X_transformed_fit_),
        predict_by_ridge(model, X, weights),
        [1e-6, 2e-3][seed % 2],
    )


def test_scores_of_a_low_rank_need_no_pass(monkeypatch):
    shapes, multiply = [], Triangle.__matmul__
    monkeypatch.setattr(
        Triangle,
        "__matmul__",
        lambda K, V: shapes.append(K.tiles.basis.shape) or multiply(K, V),
    )
    X = gaussian(2000, 300).astype("f4")
    model = KernelPCA(9, kernel="rbf", fit_inverse_transform=True, max_memory="42MB")
    assert model.fit(X).dual_coef_.shape == X.shape
    assert set(shapes) == {X.shape}


def test_iterations_keep_to_a_budget_that_the_matrix_exceeds():
    X = gaussian(3000, 150)
    X[:, 4:] *= 0.01
    model = KernelPCA(12, kernel="rbf", gamma=0.5, fit_inverse_transform=True)
    tracemalloc.start()
    try:
        model.set_params(max_memory="60MB").fit(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 60e6 + X.nbytes
    expected = predict_by_ridge(model, X, np.ones(len(X)))
    assert_close(model.inverse_transform(model.X_transformed_fit_), expected, 1e-6)


@pytest.mark.parametrize("parameters", [{"kernel": "sigmoid"}, {"alpha": 0}])
def test_a_matrix_that_cannot_fit_is_refused_before_any_pass(monkeypatch, parameters):
    monkeypatch.delattr(Triangle, "__matmul__")
    model = KernelPCA(3, kernel="rbf", fit_inverse_transform=True, max_memory="60MB")
    with pytest.raises(MemoryError, match=r"fit_inverse_transform=True.*omit it"):
        model.set_params(**parameters).fit(gaussian(4000, 20))
