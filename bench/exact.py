"""Exact fits and transforms beside scikit-learn's fastest solver."""

from functools import partial
from unittest.mock import patch

import numpy as np
from measure import (
    Row,
    clusters,
    get_geometric_mean,
    in_new_process,
    in_turns,
    same,
    text,
    timed,
)
from scipy.linalg.blas import dsymv
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.decomposition import KernelPCA as Peer
from sklearn.metrics.pairwise import pairwise_kernels

import kpca
from kpca import KernelPCA
from kpca._kernels.formula import Formula

ROWS = 10_000


def residual(model, K):
    """The largest ‖K̃v - μv‖ / μ, leaving out what rounding alone would give."""
    values, vectors = model.eigenvalues_, model.eigenvectors_.astype(float)
    product = K @ (vectors - vectors.mean(axis=0))
    errors = np.linalg.norm(product - product.mean(axis=0) - vectors * values, axis=0)
    return (errors / (values + 1e-3 * values[0])).max()


def fit(job, X, count, target=2, kernel="rbf", **options):
    """The peer is the fastest solver that comes within ten times our tolerance."""
    tol = 1e-4 if X.dtype == np.float32 else 1e-9
    K = pairwise_kernels(X.astype(float), metric=kernel)
    seconds, ours = timed(lambda: KernelPCA(count, kernel=kernel, **options).fit(X))
    assert residual(ours, K) < 2 * tol
    if kernel == "laplacian":  # which scikit-learn's KernelPCA takes only precomputed
        kernel, rows = "precomputed", lambda: pairwise_kernels(X, metric="laplacian")
    else:
        rows = X.copy
    solvers = ["arpack", "randomized"] * bool(count) + ["dense"] * (len(K) <= 4000)
    times = {}
    for solver in solvers:
        peer = Peer(count, kernel=kernel, eigen_solver=solver, tol=tol, random_state=0)
        first, _ = timed(lambda peer=peer: peer.fit(rows()), 1)
        if residual(peer, K) < 10 * tol:
            same(ours.eigenvalues_[:8], peer.eigenvalues_[:8])
            times[solver] = first, peer
    solver, (first, peer) = min(times.items(), key=lambda item: item[1][0])
    return Row(
        job, seconds, min(first, timed(lambda: peer.fit(rows()), 2)[0]), target, solver
    )


def transform(job, X, target=2, kernel="rbf", count=8):
    training, new = X[::2], X[1::2]
    ours = KernelPCA(count, kernel=kernel).fit(training)
    peer = Peer(count, kernel=kernel).fit(training)
    seconds, scores = timed(lambda: ours.transform(new))
    peer_seconds, expected = timed(lambda: peer.transform(new))
    same(scores, expected)
    return Row(job, seconds, peer_seconds, target)


def peak_memory(job, columns):
    peaks = []
    for package in ("kpca", "sklearn.decomposition"):
        code = f"from {package} import KernelPCA; X = clusters({ROWS}, {columns})"
        peaks += in_new_process(code)
        peaks += in_new_process(f"{code}; KernelPCA(8, kernel='rbf').fit(X)")
    note = f"with Python and imports, {peaks[1] / 1e6:.0f} and {peaks[3] / 1e6:.0f} MB"
    ours, peer = np.diff(peaks)[::2]
    return Row(job, ours, peer, 1 / 0.35, note, "B")


def main_job():
    """RBF on 10,000 rows."""
    for columns in (10, 40):
        yield fit(
            f"fit, {columns} columns, 8 components, float64",
            clusters(ROWS, columns),
            8,
            5,
        )
    yield fit(
        "fit, 40 columns, 40 components, float32", clusters(ROWS, 40, "f4"), 40, 7
    )
    yield fit("fit, 700 columns, 8 components, float64", clusters(ROWS, 700), 8, 2.5)
    yield transform("transform, 40 columns", clusters(2 * ROWS, 40), 7)
    yield transform("transform, 700 columns", clusters(2 * ROWS, 700), 1.6)
    yield peak_memory("the fit's peak memory, 40 columns", 40)


def headline():
    """RBF fits of 10,000 rows by 32 columns."""
    rows = []
    for dtype in ("float64", "float32"):
        for count in (8, 48):
            X = clusters(ROWS, 32, dtype, seed=1)
            rows.append(fit(f"{dtype}, {count} components", X, count, None))
            yield rows[-1]
    yield get_geometric_mean(rows, 16)
    yield peak_memory("the peak memory of float64, 8 components", 32)


def kernels():
    """Other kernels and sizes, with 8 components unless stated."""
    X = clusters(6000, 36)
    yield fit("linear, 6,000 × 36", X, 8, 20, "linear")
    for kernel in ("poly", "sigmoid", "cosine", "laplacian"):
        yield fit(f"{kernel}, 6,000 × 36", X, 8, 2, kernel)
    for kernel in ("linear", "poly"):
        yield transform(f"{kernel} transform, 3,000 × 36", X, 2, kernel)
    yield fit("linear, 3,000 × 5,000", clusters(3000, 5000), 8, 2, "linear")
    yield fit(
        "precomputed, 6,000 rows", kpca.gram(X, kernel="rbf"), 8, 2, "precomputed"
    )
    yield fit(
        "linear, 3,000 × 3,000, 50 components, float32",
        clusters(3000, 3000, "f4"),
        50,
        2,
        "linear",
    )
    yield fit(
        "linear, 200 × 20,000, float32", clusters(200, 20_000, "f4"), 8, 2, "linear"
    )
    yield fit("sparse text, cosine, 6,000 rows", text(6000), 8, 2, "cosine")
    yield fit("sparse text, RBF, 6,000 rows", text(6000), 8)
    yield transform("sparse text transform, cosine", text(6000), 2, "cosine")
    yield transform("sparse text transform, RBF", text(6000))
    for rows in (150, 400, 1000):
        yield fit(f"RBF, {rows:,} × 20", clusters(rows, 20), 8)
    yield fit("RBF, 400 components of 4,000 rows", X[:4000], 400)
    yield fit("RBF, 400 components of 10,000 rows", clusters(ROWS, 36), 400)
    yield fit("RBF, all components of 2,000 rows", X[:2000], None, 1.3)
    yield transform(
        "RBF transform, 1,000 components of 2,000 rows", X[:4000], count=1000
    )
    job = "RBF, 10,000 × 32, almost no tile stored"
    yield fit(job, clusters(ROWS, 32), 8, max_memory="30MB")


def all_components():
    """The default `n_components=None`, and the learned inverse."""
    for job, X, parameters, target in [
        ("all components, 4,000 × 2", clusters(4000, 2), {}, 10),
        ("all components, 3,000 × 40, float32", clusters(3000, 40, "f4"), {}, 1),
        ("all components, 3,000 × 10, float32", clusters(3000, 10, "f4"), {}, 1),
        (
            "the learned inverse, 6,000 × 500, 9 components, float32",
            clusters(6000, 500, "f4"),
            {"n_components": 9, "fit_inverse_transform": True},
            2,
        ),
    ]:
        models = (each(kernel="rbf", **parameters) for each in (KernelPCA, Peer))
        (seconds, ours), (peer_seconds, peer) = in_turns(
            *(partial(model.fit, X) for model in models), repeats=1
        )
        same(ours.eigenvalues_[:9], peer.eigenvalues_[:9])
        yield Row(job, seconds, peer_seconds, target, ours.solver_)


def numpy_recipe(X, count):
    """The best that we could do in plain NumPy and SciPy."""
    norms = np.einsum("ij,ij->i", X, X)[:, None]
    ones = np.ones_like(norms)
    left = np.hstack([2 * X, -norms, ones]) / X.shape[1]
    K = left @ np.hstack([X, ones, -norms]).T
    np.exp(K, out=K)

    def product(v):
        result = dsymv(1.0, K.T, v - v.mean())
        return result - result.mean()

    operator = LinearOperator(K.shape, product, dtype=float)
    return eigsh(operator, count, which="LA", tol=1e-9, v0=X[:, 0])[0][::-1]


def hardware():
    """Beside what the machine can do."""
    X = clusters(ROWS, 32)
    seconds, model = timed(lambda: KernelPCA(8, kernel="rbf").fit(X))
    recipe, values = timed(lambda: numpy_recipe(X, 8))
    same(model.eigenvalues_, values)
    yield Row("fit, beside a tuned NumPy recipe", seconds, recipe)
    one, _ = timed(lambda: KernelPCA(8, kernel="rbf", n_jobs=1).fit(X), 7)
    two, _ = timed(lambda: KernelPCA(8, kernel="rbf", n_jobs=2).fit(X), 7)
    yield Row("fit, two threads beside one", two, one, 1.8)
    one, two = (
        timed(partial(model.set_params(n_jobs=jobs).transform, X), 7)[0]
        for jobs in (1, 2)
    )
    yield Row("transform, two threads beside one", two, one, 1.8)
    wild = X.copy()
    wild[0, 0] = 1e12
    guarded, _ = timed(lambda: KernelPCA(8, kernel="rbf").fit(wild), 7)
    with patch.object(Formula, "far", lambda *_: np.inf):
        plain, _ = timed(lambda: KernelPCA(8, kernel="rbf").fit(X), 7)
    yield Row("fit with one wild row, beside none and no guard", guarded, plain, 0.95)
    for dtype in ("float64", "float32"):
        A, B = np.split(clusters(ROWS, 700, dtype), 2)
        tiles, _ = timed(lambda A=A, B=B: kpca.gram(A, B, kernel="rbf"))
        gemm, _ = timed(lambda A=A, B=B: A @ B.T)
        yield Row(f"RBF tiles beside gemm, 700 columns, {dtype}", tiles, gemm, 0.85)


def solvers():
    """The solver that "auto" selects, beside the fastest of those that it could."""
    for rows in 150, 300, 600, 1200, 2400, 5000, 10_000:
        X = clusters(rows, 20)
        counts = rows // 75, rows // 20, rows // 8, rows // 4
        names = ["lapack", "lanczos"]
        if rows > 2400:
            counts, names = (3, 10, 20, 40), ["davidson", "lanczos"]
        for count in counts:
            (seconds, model), *others = (
                timed(partial(KernelPCA(count, kernel="rbf", eigen_solver=name).fit, X))
                for name in ["auto", *names]
            )
            best_seconds, best = min(others, key=lambda pair: pair[0])
            job = f"{count} components of {rows:,} rows"
            note = f"{model.solver_} beside {best.solver_}"
            yield Row(job, seconds, best_seconds, 0.7, note)
