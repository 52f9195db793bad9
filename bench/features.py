"""The other public calls, beside scikit-learn or the plain NumPy that users write."""

import tempfile
import time

import numpy as np
import pandas as pd
from measure import Row, clusters, in_new_process, same, timed
from sklearn.decomposition import KernelPCA as Peer
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import kpca
from kpca import KernelPCA


def race(job, ours, peer, target=2, tolerance=None, note=""):
    seconds, result = timed(ours)
    peer_seconds, expected = timed(peer)
    same(result, expected, tolerance)
    return Row(job, seconds, peer_seconds, target, note)


def both(job, use, target=2, **options):
    """Race `use` on each package's estimator."""
    options = {"n_components": 8, "kernel": "rbf", "tol": 1e-9} | options
    ours, peer = KernelPCA(**options), Peer(**options)
    return race(job, lambda: use(ours), lambda: use(peer), target)


def plain_denoise(model, X, tol=1e-6, max_iter=500):
    """The fixed-point iteration in NumPy. Converged rows leave the batch."""
    basis, X = model.X_fit_, X.copy()
    weights = model.transform(X) @ (model.eigenvectors_ / np.sqrt(model.eigenvalues_)).T
    weights += (1 - weights.sum(axis=1, keepdims=True)) / len(basis)
    active = np.arange(len(X))
    for _ in range(max_iter):
        pull = rbf_kernel(X[active], basis, gamma=model.gamma_) * weights[active]
        moved = pull @ basis / pull.sum(axis=1, keepdims=True)
        steps = np.linalg.norm(moved - X[active], axis=1)
        X[active] = moved
        active = active[steps > tol * np.sqrt(X.shape[1])]
        if not active.size:
            break
    return X


def plain_error(peer, X, mean):
    K = rbf_kernel(X, peer.X_fit_)
    centred = K - K.mean(axis=1, keepdims=True) - mean + mean.mean()
    scores = centred @ (peer.eigenvectors_ / np.sqrt(peer.eigenvalues_))
    return 1 - 2 * K.mean(axis=1) + mean.mean() - (scores**2).sum(axis=1)


def plain_contributions(peer, X):
    basis = peer.X_fit_
    weights = peer.transform(X) @ (peer.eigenvectors_ / np.sqrt(peer.eigenvalues_)).T
    pull = rbf_kernel(X, basis) * (weights + 1 / len(basis))
    squares = (pull.sum(axis=1, keepdims=True) * X - pull @ basis) ** 2
    return squares / squares.sum(axis=1, keepdims=True)


def calls():
    """RBF on 5,000 × 32 with 8 components, unless stated."""
    X, new = np.split(clusters(10_000, 32), 2)
    X = X - X.mean(axis=0)  # since the peer's learned inverse loses the mean
    yield race("gram", lambda: kpca.gram(X, kernel="rbf"), lambda: rbf_kernel(X))
    yield race(
        "gram, 100 rows",
        lambda: kpca.gram(X[:100], kernel="rbf"),
        lambda: rbf_kernel(X[:100]),
    )
    frame = pd.DataFrame(X).add_prefix("x")
    yield both(
        "DataFrame in and out",
        lambda m: m.set_output(transform="pandas").fit_transform(frame),
    )
    yield both(
        "fit_inverse_transform=True",
        lambda m: m.fit(X).dual_coef_,
        fit_inverse_transform=True,
    )
    ours = KernelPCA(8, kernel="rbf", fit_inverse_transform=True).fit(X)
    peer = Peer(8, kernel="rbf", fit_inverse_transform=True).fit(X)
    Z = ours.transform(new)
    yield race(
        "learned inverse_transform",
        lambda: ours.inverse_transform(Z),
        lambda: peer.inverse_transform(Z),
    )
    yield both(
        "callable kernel, 500 rows", lambda m: m.fit_transform(X[:500]), kernel=np.dot
    )

    def search(model):
        grid = {"kernelpca__gamma": [0.01, 0.03, 0.1]}
        pipeline = make_pipeline(model, RidgeClassifier())
        fitted = GridSearchCV(pipeline, grid, cv=3).fit(X, X[:, 0] > 0)
        return fitted.cv_results_["mean_test_score"]

    yield both("GridSearchCV", search)
    yield race(
        "denoise, 2,000 rows",
        lambda: ours.denoise(new[:2000]),
        lambda: plain_denoise(peer, new[:2000]),
        3, 1e-3, "NumPy",
    )  # fmt: skip
    mean = rbf_kernel(X).mean(axis=0)
    yield race(
        "reconstruction_error",
        lambda: ours.reconstruction_error(new),
        lambda: plain_error(peer, new, mean),
        note="NumPy",
    )
    variances = peer.eigenvalues_ / (len(X) - 1)
    yield race(
        "hotelling_t2",
        lambda: ours.hotelling_t2(new),
        lambda: peer.transform(new) ** 2 @ (1 / variances),
        note="NumPy",
    )
    yield race(
        "contributions",
        lambda: ours.contributions(new),
        lambda: plain_contributions(peer, new),
        note="NumPy",
    )


def latencies(function, X, count):
    times = np.empty(count)
    for i in range(count):
        start = time.perf_counter()
        function(X)
        times[i] = time.perf_counter() - start
    return np.percentile(times, [50, 99])


def serving():
    """Median latency, with 2,000 × 24 training rows and 8 components."""
    X = clusters(2032, 24)
    frame = pd.DataFrame(X).add_prefix("x")
    for job, data, rows, target in [
        ("one row", X, 1, 25),
        ("32 rows", X, 32, 5),
        ("one DataFrame row", frame, 1, 2),
    ]:
        ours, peer = (cls(8, kernel="rbf").fit(data[32:]) for cls in (KernelPCA, Peer))
        same(ours.transform(data[:rows]), peer.transform(data[:rows]))
        peer_median, peer_tail = latencies(peer.transform, data[:rows], 2000)
        time.sleep(0.2)
        median, tail = latencies(ours.transform, data[:rows], 20_000)
        note = f"99th percentile {tail * 1e6:.0f} µs, peer {peer_tail * 1e6:.0f} µs"
        yield Row(job, median, peer_median, target, note)
    with tempfile.TemporaryDirectory() as folder:
        KernelPCA(8, kernel="rbf").fit(X[32:]).save(f"{folder}/model.npz")
        pd.to_pickle(Peer(8, kernel="rbf").fit(X[32:]), f"{folder}/model.pkl")
        ours, peer = (
            timed(
                lambda load=load: in_new_process(f"{load}.transform(np.ones((1, 24)))")
            )[0]
            for load in (
                f"import kpca; kpca.load('{folder}/model.npz')",
                f"import pickle; pickle.load(open('{folder}/model.pkl', 'rb'))",
            )
        )
    yield Row("cold start: new process, load, one row", ours, peer, 2, "pickle")
