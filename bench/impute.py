"""Filling gaps beside KNNImputer, and pre-images and gradients beside plain NumPy."""

import gzip
import sys
from functools import partial
from pathlib import Path

import numpy as np
from features import plain_contributions, plain_denoise, race
from measure import Row, clusters, timed
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer
from sklearn.metrics.pairwise import pairwise_distances_argmin, rbf_kernel
from sklearn.preprocessing import scale

from kpca import KernelPCA

FASHION = Path("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz")


def gappy_sets():
    """Yield a name, training rows, test rows, and which of their cells are hidden."""
    rng = np.random.default_rng(0)
    if FASHION.exists():
        with gzip.open(FASHION) as file:
            pixels = np.frombuffer(file.read(16 + 3300 * 784), np.uint8, offset=16)
        test, train = np.split(np.float32(pixels.reshape(-1, 784) / 255), [300])
        yield "Fashion-MNIST, lower half", train, test, np.indices(test.shape)[1] >= 392
        yield "Fashion-MNIST, a random half", train, test, rng.random(test.shape) < 0.5
    else:
        print("Install Debian's dataset-fashion-mnist for its rows.", file=sys.stderr)
    for name, X in [
        ("breast cancer, standardised", scale(load_breast_cancer().data)),
        ("digits", load_digits().data / 16),
    ]:
        test, train = np.split(rng.permutation(X), [len(X) // 4])
        yield f"{name}, a quarter", train, test, rng.random(test.shape) < 0.25


def imputing():
    """Mean squared error in the hidden cells, beside KNNImputer's. RBF, median gamma,
    128 components, with nothing tuned."""
    for name, train, test, hidden in gappy_sets():
        gappy = np.where(hidden, np.nan, test)

        def measure(fill, gappy=gappy, test=test, hidden=hidden):
            seconds, filled = timed(lambda: fill(gappy), repeats=1)
            return seconds, np.mean((filled - test)[hidden] ** 2)

        peer_seconds, peer_error = measure(KNNImputer().fit(train).transform)
        for method in "exact", "nystrom":
            model = KernelPCA(128, kernel="rbf", gamma="median", method=method)
            seconds, error = measure(model.fit(train).impute)
            note = f"{seconds:.2g} s, peer {peer_seconds:.2g} s"
            yield Row(f"{name}, {method}", error, peer_error, 1, note, unit="")


def alphas(model):
    return model.eigenvectors_ / np.sqrt(model.eigenvalues_)


def plain_inverse(model, Z, tol):
    """The fixed-point iteration from the training row with the nearest scores."""
    basis, scores = model.X_fit_, model.eigenvectors_ * np.sqrt(model.eigenvalues_)
    X = basis[pairwise_distances_argmin(Z, scores)]
    weights, active = Z @ alphas(model).T + 1 / len(basis), np.arange(len(Z))
    while active.size:
        pull = rbf_kernel(X[active], basis) * weights[active]
        step = pull @ basis / pull.sum(axis=1)[:, None] - X[active]
        X[active] += step
        active = active[np.linalg.norm(step, axis=1) > tol * np.sqrt(X.shape[1])]
    return X


def plain_impute(model, X, tol=1e-6):
    """The fixed-point iteration on the missing cells, from KNNImputer's values."""
    basis, weights, missing = model.X_fit_, alphas(model), np.isnan(X)
    bias = rbf_kernel(basis[:1], basis) @ weights - model.transform(basis[:1])
    X = KNNImputer().fit(basis).transform(X)
    active = np.arange(len(X))
    while active.size:
        K = rbf_kernel(X[active], basis)
        pull = K * ((K @ weights - bias) @ weights.T + 1 / len(basis))
        step = (pull @ basis / pull.sum(axis=1)[:, None] - X[active]) * missing[active]
        X[active] += step
        active = active[np.linalg.norm(step, axis=1) > tol * np.sqrt(X.shape[1])]
    return X


def plain_jacobian(model, X):
    basis, K = model.X_fit_, rbf_kernel(X, model.X_fit_)
    pulls = (K * column for column in alphas(model).T)
    slopes = [pull @ basis - pull.sum(axis=1)[:, None] * X for pull in pulls]
    return 2 * model.gamma_ * np.stack(slopes, axis=1)


def plain_laplacian_contributions(model, X):
    basis, weights = model.X_fit_, alphas(model)
    K = np.exp(-model.gamma_ * cdist(X, basis, "cityblock"))
    pull = K * (model.transform(X) @ weights.T + 1 / len(basis))
    slopes = np.array([p @ np.sign(x - basis) for p, x in zip(pull, X, strict=True)])
    return slopes**2 / (slopes**2).sum(axis=1, keepdims=True)


def rbf_races(rows, columns, count, new_rows, dtype):
    X, new = np.split(clusters(rows + new_rows, columns, dtype), [rows])
    model = KernelPCA(count, kernel="rbf").fit(X)
    gappy = np.where(np.random.default_rng(0).random(new.shape) < 0.2, np.nan, new)
    gappy[:, 0], gappy[0, 1] = new[:, 0], np.nan
    tol = 1e-4 if dtype == np.float32 else 1e-6
    shape = f"{new_rows:,} on {rows:,} × {columns:,}, {count} components"
    shape += ", float32" * (dtype == np.float32)
    Z = model.transform(new)
    few = new[: 2**22 // (count * columns) + 1]
    for ours, peer, rows, tolerance in [
        (model.denoise, partial(plain_denoise, tol=tol), new, 2e-3),
        (model.inverse_transform, partial(plain_inverse, tol=tol), Z, 2e-3),
        (model.impute, partial(plain_impute, tol=tol), gappy, 2e-2),
        (model.contributions, plain_contributions, new, None),
        (model.jacobian, plain_jacobian, few, None),
    ]:
        calls = partial(ours, rows), partial(peer, model, rows)
        yield race(f"{ours.__name__}, {shape}", *calls, 1, tolerance, "NumPy")


def preimages():
    """New rows on training rows × columns. RBF, unless stated."""
    yield from rbf_races(2000, 24, 8, 1, np.float64)
    yield from rbf_races(150, 4, 2, 20_000, np.float64)
    yield from rbf_races(200, 5000, 8, 100, np.float64)
    yield from rbf_races(2000, 32, 200, 200, np.float64)
    yield from rbf_races(2000, 784, 32, 200, np.float32)
    X, new = np.split(clusters(2500, 32), [2000])
    model = KernelPCA(8, kernel="laplacian").fit(X)
    yield race(
        "contributions, Laplacian, 500 on 2,000 × 32",
        lambda: model.contributions(new),
        lambda: plain_laplacian_contributions(model, new),
        1, note="NumPy",
    )  # fmt: skip
    for rows, columns in (100_000, 60), (300, 20_000):
        X = clusters(rows, columns)
        model, pca = KernelPCA(8).fit(X), PCA(8, svd_solver="arpack").fit(X)
        yield race(
            f"denoise, linear, {rows:,} × {columns:,}",
            lambda model=model, X=X: model.denoise(X),
            lambda pca=pca, X=X: pca.inverse_transform(pca.transform(X)),
            1, note="PCA",
        )  # fmt: skip
