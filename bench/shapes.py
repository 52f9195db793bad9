"""Shapes that are easy to overlook: small fits, and linear fits of every aspect."""

import numpy as np
from measure import Row, clusters, same, timed
from sklearn.decomposition import PCA
from sklearn.decomposition import KernelPCA as Peer

from kpca import KernelPCA


def beside(job, X, ours, peers, target):
    """Time `fit_transform` beside the fastest of the peers, and compare the answers."""
    seconds, scores = timed(lambda: ours.fit_transform(X))
    times = {}
    for name, peer in peers.items():
        times[name], expected = timed(lambda peer=peer: peer.fit_transform(X))
        # Close eigenvalues leave single scores loose, but not the columns' lengths.
        same(*(np.linalg.norm(Z.astype(float), axis=0) for Z in (scores, expected)),
             2e-3 if X.dtype == np.float32 else 1e-6)  # fmt: skip
    name = min(times, key=times.get)
    return Row(job, seconds, times[name], target, name)


def solvers(count, kernel, names=("arpack", "dense")):
    return {
        name: Peer(count, kernel=kernel, eigen_solver=name, random_state=0)
        for name in names
    }


def small_fits():
    """RBF `fit_transform` on few rows, beside the faster of the peer's two solvers."""
    for rows, columns in (150, 4), (300, 10), (500, 30):
        for count in 2, 10, 20:
            yield beside(
                f"{rows} × {columns}, {count} components",
                clusters(rows, columns),
                KernelPCA(count, kernel="rbf"),
                solvers(count, "rbf"),
                2,
            )
    for rows, columns, dtype, target in [
        (150, 4, "float32", 2),
        (300, 10, "float32", 2),
        (500, 30, "float32", 2),
        (300, 20_000, "float64", 1.5),
    ]:
        X, model = clusters(rows, columns, dtype), KernelPCA(10, kernel="rbf")
        job = f"{rows} × {columns:,}, 10 components" + ", float32" * (
            dtype == "float32"
        )
        yield beside(job, X, model, solvers(10, "rbf"), target)


def linear_fits():
    """Linear `fit_transform`, with 10 components unless stated."""
    tall, wide = clusters(400_000, 60), clusters(300, 20_000, "f4")
    yield beside("400,000 × 60", tall, KernelPCA(10), {"PCA": PCA(10)}, 1)
    yield beside("400,000 × 60, all components", tall, KernelPCA(), {"PCA": PCA()}, 1)
    yield beside("300 × 20,000, float32", wide, KernelPCA(10), solvers(10, "linear"), 1)
    weights = np.random.default_rng(0).integers(1, 5, len(tall)).astype(float)
    for X in tall, wide:
        model, given = KernelPCA(10), weights[: len(X)]
        plain, _ = timed(lambda X=X, model=model: model.fit(X))
        seconds, _ = timed(lambda X=X, m=model, w=given: m.fit(X, sample_weight=w))
        job = f"{len(X):,} × {X.shape[1]:,}, `fit` with weights beside none"
        yield Row(job, seconds, plain, 0.91, "kpca")
