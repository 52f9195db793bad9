"""Exact eigenvalues of far more rows than a kernel matrix could hold, without kpca."""

import numpy as np
from scipy.sparse.linalg import eigsh
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.preprocessing import PolynomialFeatures


def crowd_eigenvalues(X, count, kernel="rbf", **parameters):
    """X has few distinct rows. Each enters once, with the root of its multiplicity."""
    rows, copies = np.unique(X, axis=0, return_counts=True)
    K = pairwise_kernels(rows, metric=kernel, **parameters)
    K -= copies @ K / len(X)
    K -= (K @ copies / len(X))[:, None]
    K *= np.sqrt(np.outer(copies, copies))
    start = np.random.default_rng(0).random(len(K))
    return eigsh(K, count, which="LA", v0=start, return_eigenvectors=False)[::-1]


def cubic_eigenvalues(X, count):
    """Of (x·y / d + 1)³, from its explicit features."""
    expansion = PolynomialFeatures(3).fit(X)
    powers = np.c_[expansion.powers_, 3 - expansion.powers_.sum(axis=1)]
    terms = 6 / np.array([1, 1, 2, 6])[powers].prod(axis=1)
    features = expansion.transform(X / X.shape[1] ** 0.5) * np.sqrt(terms)
    features -= features.mean(axis=0)
    return np.linalg.eigvalsh(features.T @ features)[::-1][:count]


def relative_error(found, exact):
    """This is what `approximation_error_` estimates."""
    return abs(found - exact).sum() / exact.sum()
