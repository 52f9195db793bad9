"""Run the native tiles and products on sizes at the edges of vectors and panels.

The argument is the number of seeded trials. Results are compared with NumPy's.
"""

import sys

import numpy as np
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import additive_chi2_kernel

from kpca._backends import triangle
from kpca._backends.scatter import Scatter
from kpca._backends.tiles import TileEvaluator
from kpca._data.arrays import FLOAT32, FLOAT64, dense
from kpca._fitting.features.clusters import Clusters
from kpca._kernels.formula import Formula, Link, Metric, phases
from kpca._linalg import matmul
from kpca._linalg.operator import Centred, Matrix
from kpca._native import BUILDS, INSTRUCTION_SET
from kpca._runtime import threads as _threads

COUNTS = [1, 2, 3, 5, 7, 11, 13, 23, 24, 25, 47, 48, 49, 191, 192, 193, 385]
DEPTHS = [1, 2, 3, 7, 17, 127, 128, 129, 257, 1501]
WIDTHS = [1, 2, 3, 5, 8, 9, 16, 17, 33, 49, 209]
FORMULAS = [
    (Metric.SQUARED, Link.EXP, {}),
    (Metric.SQUARED, Link.EXP, {"offset": 1, "direct": True}),
    (Metric.MANHATTAN, Link.EXP, {}),
    (Metric.DOT, Link.IDENTITY, {}),
    (Metric.DOT, Link.POWER, {"constant": 1, "degree": 3}),
    (Metric.DOT, Link.POWER, {"constant": 30, "degree": 1.5}),
    (Metric.DOT, Link.POWER_STEP, {"constant": 1, "degree": 3}),
    (Metric.DOT, Link.TANH, {"offset": 0.5}),
    (Metric.DOT, Link.TANH_SLOPE, {}),
    (Metric.DOT, Link.SINE, {}),
    (Metric.CHI_SQUARED, Link.EXP, {}),
    (Metric.SQUARED, Link.RATIONAL, {"constant": 0.7, "degree": 0.7}),
    (Metric.SQUARED, Link.MATERN, {"degree": 0, "direct": True}),
    (Metric.SQUARED, Link.MATERN, {"degree": 2, "offset": 1}),
    (Metric.SQUARED, Link.TANIMOTO, {}),
]


def plain_features(formula: Formula, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    U, V = (formula.shifted(dense(rows)) for rows in (X, Y))
    a, b = np.reshape(formula.terms(U), (-1, 1)), formula.terms(V)
    if formula.link == Link.SINE:
        V, b = Y, phases(len(Y))
    U, V = (formula.weighted(rows) * formula.scale for rows in (U, V))
    if formula.metric == Metric.DOT:
        return formula.apply(U @ V.T, a, b)
    if formula.metric == Metric.SQUARED:
        a, b = (-(rows**2).sum(axis=1) / 2 for rows in (U, V))
        return formula.apply(-cdist(U, V, "sqeuclidean") / 2, a[:, None], b)
    if formula.metric == Metric.CHI_SQUARED:
        return formula.apply(additive_chi2_kernel(U, V))
    return formula.apply(-cdist(U, V, "cityblock"))


def trial(seed: int) -> None:
    """Any 45 seeds in a row try each formula on float32, float64 and sparse rows."""
    random = np.random.default_rng(seed)
    metric, link, numbers = FORMULAS[seed % len(FORMULAS)]
    kind = seed // len(FORMULAS) % 3
    dtype, sparse = FLOAT64 if kind else FLOAT32, kind == 2
    count, size = map(int, random.choice(COUNTS, 2))
    depth = int(random.choice(DEPTHS)) + 200 * sparse
    width = int(random.choice(WIDTHS))

    def draw(*shape: int) -> np.ndarray:
        return random.uniform(-1, 1, shape).astype(dtype)

    def check(actual: np.ndarray, expected: np.ndarray) -> None:
        error = (1e-3 if dtype == FLOAT32 else 1e-9) * max(1, abs(expected).max())
        assert_allclose(actual, expected, 0, error, err_msg=f"seed {seed}")

    X, Y, centre = draw(count, depth), draw(size, depth), draw(depth).astype(float)
    if seed % 4 == 1:  # Whole numbers take the 16-bit products.
        X, Y, centre = np.rint(X), np.rint(Y), np.rint(centre)
    elif seed % 4 == 2 and metric != Metric.DOT:
        numbers = numbers | {"column_weights": random.integers(3, size=depth) / 2}
    if metric == Metric.SQUARED and seed % 7 < 4:  # Far rows take direct differences.
        X[-1, -1] = Y[-1, -1] = 1e4
    if sparse:  # with no full column, or some
        filled = np.where(np.arange(depth) >= depth - random.integers(4), 1, 0.02)
        X, Y = (csr_array(A * (random.random(A.shape) < filled)) for A in (X, Y))
        centre *= filled == 1
        if seed % 2 or link == Link.SINE:  # Dot products with a dense basis gather.
            Y = Y.toarray()
    if link == Link.SINE:
        Y, size = np.repeat(Y, 2, axis=0), 2 * size
    scale = 1.0 if link == Link.SINE else depth**-0.5
    if metric == Metric.CHI_SQUARED or link == Link.TANIMOTO:
        X, Y, centre, scale = (
            abs(X),
            abs(Y),
            None,
            1 if link == Link.TANIMOTO else scale,
        )
    formula = Formula(metric, link, scale, centre, **numbers)
    basis, vectors = TileEvaluator(formula, Y, dtype), draw(size, width)
    F = plain_features(formula, X, Y)
    check(basis.features(X), F)
    check(basis.diagonal(X), formula.diagonal(X))
    check(basis.projector(vectors)(X), F @ vectors)

    Z, W = draw(count, width), draw(size, width)
    factors = TileEvaluator(Formula(Metric.DOT), W, dtype)
    check(basis.weighted_projector(vectors, factors)(X, Z), F * (Z @ W.T) @ vectors)

    shift, weights, sums = draw(size), random.random(count), Scatter(basis, X)
    sums.add(X, shift, weights)
    check(np.tril(sums.matrix), np.tril((F - shift).T * weights @ (F - shift)))
    check(sums.total, weights @ (F - shift))

    if link != Link.SINE:
        K, operator = plain_features(formula, Y, Y), basis.operator()
        check(basis.gram(), K)
        operator.reserve(operator.optional_memory() * random.choice([0, 0.5, 1]))
        for _ in "fill", "reuse":
            check(operator @ vectors.astype(float), K @ vectors)

    block = matmul.padded(vectors, dtype)
    for A in draw(count, size), draw(size, count).T, draw(count, 2 * size - 1)[:, ::2]:
        out = np.zeros((random.integers(1, 4), count, block.shape[1]))
        BUILDS[dtype].matmul(A, block, out, 2)
        check(out.sum(axis=0)[:, :width], A @ vectors)
    rows = draw(count, size)
    check_plain_passes(
        random, np.rint(99 * rows) if seed % 2 and size > 7 else rows, vectors
    )


def check_plain_passes(
    random: np.random.Generator, A: np.ndarray, V: np.ndarray
) -> None:
    """Copies, centring, sparse products and the steps of k-means."""
    native, copy = BUILDS[A.dtype], np.empty_like(A)
    for ordered in A, np.asfortranarray(A):
        assert native.copy_finite(ordered, copy, 2)
        assert (copy == A).all()
    copy.flat[random.integers(A.size)] = np.nan
    assert native.all_finite(A.ravel(), 2)
    assert not native.all_finite(copy.ravel(), 2)

    square, weights = A @ A.T, random.random(len(A))
    H = np.sqrt(weights / weights.mean())[:, None] * (
        np.eye(len(A)) - weights / weights.sum()
    )
    centred = Centred(Matrix(square), weights / weights.mean()).dense()
    assert_allclose(centred, H @ square @ H.T, 0, 1e-6 * abs(square).max())

    rows = csr_array(A * (A > 0.8))
    assert_allclose(matmul.sparse_product(rows, V), rows @ V.astype(float), 0, 1e-10)

    clusters, seeds = Clusters(A), random.permutation(len(A))[:120]
    for part in np.array_split(seeds, min(2, len(seeds))):
        clusters.add(A[part])
    distances = cdist(A, A[seeds], "sqeuclidean")
    assert_allclose(clusters.distances(), distances.min(axis=1), 1e-9, 1e-7)
    assert_allclose(
        distances[np.arange(len(A)), clusters.owners], distances.min(axis=1)
    )
    means = [
        A[clusters.owners == k].mean(axis=0, dtype=float) for k in range(len(seeds))
    ]
    assert_allclose(clusters.means(A, np.ones(len(A)), seeds), means, 0, 1e-12)


if __name__ == "__main__":
    _threads.THREAD_WORK = 1e3  # so that small jobs run in parallel too
    matmul.aligned = triangle.aligned = np.empty  # slack would hide an overrun
    for seed in range(trials := int(sys.argv[1])):
        trial(seed)
    print(f"{trials} trials of ragged sizes passed on {INSTRUCTION_SET}.")
