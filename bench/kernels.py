"""Kernels that scikit-learn's class lacks, rows of integers, and weights."""

from functools import partial

import numpy as np
from measure import Row, clusters, in_turns, same, timed
from scipy.spatial.distance import cdist
from sklearn.decomposition import KernelPCA as Peer
from sklearn.gaussian_process.kernels import Matern, RationalQuadratic
from sklearn.metrics.pairwise import chi2_kernel, euclidean_distances

import kpca
from kpca import KernelPCA

ROWS = 6000


def beside_recipes(job, X, target, recipes, **options):
    """The peer is the fastest of the ways to the matrix, and then ARPACK."""
    seconds, ours = timed(lambda: KernelPCA(8, **options).fit(X))
    times = {name: timed(partial(make, X), 2) for name, make in recipes.items()}
    name, (forming, K) = min(times.items(), key=lambda item: item[1][0])
    peer = Peer(8, kernel="precomputed", eigen_solver="arpack", tol=1e-9, copy_X=False)
    solving = min(timed(partial(peer.fit, K.copy()), 1)[0] for _ in range(2))
    same(ours.eigenvalues_, Peer(**peer.get_params()).fit(K).eigenvalues_)
    return Row(job, seconds, forming + solving, target, name)


def matern(A, B=None):
    r = euclidean_distances(A, B)
    r *= (6 / A.shape[1]) ** 0.5
    decay = np.exp(-r)
    r += 1
    return np.multiply(r, decay, out=r)


def rational_quadratic(X):
    K = euclidean_distances(X, squared=True)
    K += X.shape[1]
    return np.divide(X.shape[1], K, out=K)


def tanimoto(bits):
    rows = bits.astype(np.float32)  # These dot products are exact.
    shared, counts = rows @ rows.T, rows.sum(axis=1, dtype=float)
    union = counts[:, None] + counts
    union -= shared
    return np.divide(shared, union, out=union)


def fingerprints(count, bits):
    """Twenty families of molecules, with about one bit in twenty set."""
    rng = np.random.default_rng(0)
    chances = rng.beta(0.1, 2, (20, bits))[rng.integers(20, size=count)]
    return rng.random(chances.shape) < chances


def more_kernels():
    """Fits of 6,000 rows with 8 components, beside NumPy and then ARPACK."""
    X, length = clusters(ROWS, 36), 18**0.5
    recipes = {"NumPy": matern, "scikit-learn": Matern(length)}
    yield beside_recipes("Matérn, 36 columns", X, 8, recipes, kernel="matern")
    yield beside_recipes(
        "rational quadratic, 36 columns",
        X,
        2,
        {"NumPy": rational_quadratic, "scikit-learn": RationalQuadratic(length)},
        kernel="rational_quadratic",
    )
    for bits in 1024, 2048:
        job, rows = f"Tanimoto, {bits:,} bits", fingerprints(ROWS, bits)
        yield beside_recipes(job, rows, 5, {"NumPy": tanimoto}, kernel="tanimoto")
    shares = np.exp(X) / np.exp(X).sum(axis=1, keepdims=True)
    recipes = {"scikit-learn": chi2_kernel}
    yield beside_recipes("chi², 36 columns", shares, 5, recipes, kernel="chi2")
    job, kernel = "a blockwise callable (Matérn)", kpca.blockwise(matern)
    yield beside_recipes(job, X, 1.5, {"NumPy": matern}, kernel=kernel)
    job, recipes = "precomputed distances", {"NumPy": lambda D: D * D * -0.5}
    D = cdist(shares, shares, "braycurtis")
    yield beside_recipes(job, D, 2, recipes, kernel="precomputed_distance")


def images(count):
    """Rows of 784 bytes, like small grey pictures."""
    rng = np.random.default_rng(0)
    smooth = clusters(count, 40) @ rng.standard_normal((40, 784)) / 40**0.5
    return np.uint8((60 + 90 * smooth + rng.normal(0, 15, smooth.shape)).clip(0, 255))


def pixels():
    """RBF on 10,000 images of 784 bytes, with 8 components."""
    X, new = np.split(images(20_000), 2)
    options = {"n_components": 8, "kernel": "rbf", "gamma": 1e-7}
    ours, peer = KernelPCA(**options), Peer(**options, eigen_solver="arpack", tol=1e-9)
    fits = [timed(partial(model.fit, X), 2)[0] for model in (ours, peer)]
    yield Row("fit, uint8 images", *fits, 6, "arpack")
    (seconds, scores), (theirs, expected) = (
        timed(partial(model.transform, new), 2) for model in (ours, peer)
    )
    same(scores, expected)
    yield Row("transform, uint8 images", seconds, theirs, 4)


def weights():
    """An exact fit with sample weights, beside the same fit without."""
    X, model = clusters(10_000, 32), KernelPCA(8, kernel="rbf")
    given = np.random.default_rng(0).uniform(0.5, 3, len(X))
    fits = (partial(model.fit, X, sample_weight=w) for w in (given, None))
    (weighted, _), (plain, _) = in_turns(*fits)
    yield Row("weights: exact RBF, 10,000 × 32", weighted, plain, 0.91)
