"""Seeded random streams agree with one fit, and report their own error."""

import numpy as np
import pytest
from crowds import relative_error
from numpy.testing import assert_allclose
from reference import gaussian
from scipy.sparse.linalg import eigsh
from sklearn.metrics.pairwise import rbf_kernel

from kpca import KernelPCA
from kpca._fitting.streaming import sizes

DISTINCT_ROW_COUNT, COPY_COUNT = 1200, 25
KINDS = ["sorted", "drifting", "shrinking", "collapsing", "growing", "weighted"]


def generate_stream(kind, width, rng):
    """Return distinct rows in stream order, and their weights."""
    rows = rng.standard_normal((DISTINCT_ROW_COUNT, width)) * 0.8 ** np.arange(width)
    time = np.linspace(0, 1, DISTINCT_ROW_COUNT)[:, None]
    weights = np.exp(8 * time[:, 0] - 10) if kind == "weighted" else np.ones(len(rows))
    transformed = {
        "sorted": rows[np.argsort(rows[:, 0])],
        "drifting": rows + 8 * time * np.eye(width)[0],
        "shrinking": rows * 0.05**time,
        "collapsing": rows * np.where(time < 0.3, 1, 0.1),
        "growing": rows * 20**time,
        "weighted": rows + 2 * time,
    }
    return transformed[kind], weights


def compute_exact_eigenvalues(rows, weights, gamma, count):
    weights = COPY_COUNT * weights / min(1, weights @ weights / weights.sum())
    K, fractions = rbf_kernel(rows, gamma=gamma), weights / weights.sum()
    K -= fractions @ K
    K -= (K @ fractions)[:, None]
    K *= np.sqrt(np.outer(weights, weights))
    return eigsh(K, count, v0=rows[:, 0], return_eigenvectors=False)[::-1]


@pytest.mark.parametrize("seed", range(36))
def test_any_stream_agrees_with_one_fit(seed):
    rng = np.random.default_rng(seed)
    width = rng.choice([1, 2, 3, 5, 10, 30])
    distinct_rows, distinct_weights = generate_stream(KINDS[seed % 6], width, rng)
    X = distinct_rows.repeat(COPY_COUNT, axis=0)
    weights = distinct_weights.repeat(COPY_COUNT)
    gamma = [0.5 / X.var(axis=0).sum(), "median", "scale"][seed // 6 % 3]
    options = {"kernel": "rbf", "method": "nystrom", "n_basis": 80}
    stream = KernelPCA(4, gamma=gamma, **options)
    for batch in np.array_split(np.arange(len(X)), 10):
        stream.partial_fit(X[batch], sample_weight=weights[batch])
        if seed >= 18:
            assert stream.explained_variance_ratio_.sum() <= 1 + 1e-12
    whole = KernelPCA(4, gamma=stream.gamma_, **options).fit(X, sample_weight=weights)
    exact = compute_exact_eigenvalues(distinct_rows, distinct_weights, stream.gamma_, 4)
    if np.allclose(whole.eigenvalues_, exact, rtol=0.01):
        assert_allclose(stream.eigenvalues_, whole.eigenvalues_, rtol=0.02)
    assert stream.explained_variance_ratio_.sum() <= 1 + 1e-12
    error = relative_error(stream.eigenvalues_, exact)
    assert error < 1e-4 or stream.approximation_error_ >= 0.4 * error


def test_many_transfers_to_a_narrower_kernel_do_not_compound(monkeypatch):
    monkeypatch.setattr(sizes, "WINDOW_ROWS", (9000, 9000))
    X = gaussian(200_000, 2)
    X[60_000:] *= 0.1
    stream = KernelPCA(4, kernel="rbf", gamma="median", method="nystrom", n_basis=200)
    for batch in np.split(X, 20):
        stream.partial_fit(batch)
    expected = np.array([31_389, 15_152, 15_091, 2_615])
    assert_allclose(stream.eigenvalues_, expected, rtol=0.02)
    error = relative_error(stream.eigenvalues_, expected)
    assert stream.approximation_error_ >= 0.4 * error
