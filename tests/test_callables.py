"""Kernels that users write: for pairs, for blocks, and as scikit-learn objects."""

import pickle
import tracemalloc
from collections import Counter
from itertools import pairwise

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_close, gaussian
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn import decomposition
from sklearn.base import clone
from sklearn.gaussian_process import kernels as gp
from sklearn.metrics.pairwise import rbf_kernel

import kpca
from kpca import KernelPCA

B = gaussian(120, 3) * [3, 2, 1]
NEW = gaussian(9, 3, 1)
WORDS = ["".join(w) for w in np.random.default_rng(0).choice(list("acgt"), (70, 12))]


@kpca.blockwise
def cauchy(A, B, width=1.0):
    return 1 / (1 + cdist(A, B, "sqeuclidean") / width)


def shared_pairs(x, y):
    ours, theirs = (Counter(pairwise(s)) for s in (x, y))
    return sum(count * theirs[pair] for pair, count in ours.items())


def from_matrix(function, rows, new, count=2):
    """The scores of new rows, by scikit-learn from the whole matrices."""
    K, later = ([[function(x, y) for y in rows] for x in A] for A in (rows, new))
    model = decomposition.KernelPCA(count, kernel="precomputed", eigen_solver="dense")
    return model.fit(np.array(K, float)).transform(np.array(later, float))


@pytest.mark.parametrize("solver", ["dense", "arpack"])
@pytest.mark.parametrize("size", [120, 777])
def test_a_blockwise_kernel_equals_its_matrix(size, solver):
    rows = gaussian(size, 3) * [3, 2, 1]
    model = KernelPCA(3, kernel=cauchy, kernel_params={"width": 4}, eigen_solver=solver)
    peer = decomposition.KernelPCA(3, kernel="precomputed", eigen_solver="dense")
    K, new = cauchy(rows, rows, width=4), cauchy(NEW, rows, width=4)
    assert_close(model.fit(rows).transform(NEW), peer.fit(K).transform(new), 1e-7)
    errors = (
        1 - 2 * new.mean(axis=1) + K.mean() - (peer.transform(new) ** 2).sum(axis=1)
    )
    assert_close(model.reconstruction_error(NEW), errors, 1e-7)


def test_it_needs_no_whole_matrix_and_any_budget_gives_the_same_bits():
    rows, kernel = gaussian(3000, 2), kpca.blockwise(lambda A, B: (1 + A @ B.T) ** 2)
    expected = KernelPCA(2, kernel=kernel).fit_transform(rows)
    tracemalloc.start()
    try:
        scores = KernelPCA(2, kernel=kernel, max_memory="40MB").fit_transform(rows)
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()
    assert_array_equal(scores, expected)


@pytest.mark.parametrize(
    "kernel", [cauchy, kpca.blockwise(rbf_kernel)], ids=["pairs", "blocks"]
)
def test_it_pickles_clones_and_approximates(kernel):
    model = KernelPCA(2, kernel=kernel).fit(B)
    for twin in pickle.loads(pickle.dumps(model)), clone(model).fit(B):
        assert_array_equal(twin.transform(NEW), model.transform(NEW))
    nystrom = KernelPCA(2, kernel=kernel, method="nystrom").fit(B)
    assert_close(nystrom.transform(NEW), model.transform(NEW), 1e-6)


def test_a_callable_fits_a_dask_array():
    model = KernelPCA(2, kernel=np.dot, method="nystrom", n_basis=20)
    with dask.config.set(scheduler="sync"):
        model.fit(da.from_array(B, 50))
    assert_allclose(model.eigenvalues_, KernelPCA(2).fit(B).eigenvalues_, 1e-8)


def test_it_gets_sparse_blocks():
    model = KernelPCA(2, kernel=kpca.blockwise(lambda A, B: A @ B.T))
    assert_close(model.fit_transform(csr_array(B)), KernelPCA(2).fit_transform(B), 1e-9)


def test_the_wrong_kind_of_function_is_named():
    with pytest.raises(ValueError, match=r"matrix of shape \(8, 8\)"):
        KernelPCA(kernel=kpca.blockwise(lambda A, B: 1.0)).fit(B)
    with pytest.raises(ValueError, match=r"kpca\.blockwise"):
        KernelPCA(kernel=np.outer).fit(B)


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        (gp.RBF(2.0), "rbf"),
        (gp.RBF([1, 2, 3]), "rbf"),
        (gp.RBF([2.0]), "rbf"),
        (gp.Matern(2.0), "matern"),
        (gp.Matern([3, 2, 1], nu=0.5), "matern"),
        (gp.Matern(2.0, nu=np.inf), "rbf"),
        (gp.RationalQuadratic(2.0, 0.7), "rational_quadratic"),
        (gp.Matern(2.0, nu=1), "callable"),
        (2 * gp.RBF(3) + gp.DotProduct() * gp.Matern() + gp.WhiteKernel(), "callable"),
        (gp.RBF(2) ** 2, "callable"),
        (gp.PairwiseKernel(0.1, metric="laplacian"), "callable"),
    ],
    ids=str,
)
def test_gaussian_process_kernels_give_scikit_learns_scores(kernel, name):
    ours = KernelPCA(2, kernel=kernel).fit(B)
    theirs = decomposition.KernelPCA(2, kernel=kernel).fit(B)
    assert ours.model_.kernel.name == name
    assert_close(ours.transform(NEW), theirs.transform(NEW), 1e-7)


@pytest.mark.parametrize("kernel", [gp.Matern(2.0), gp.Matern(2.0) * 1], ids=str)
def test_such_a_kernel_is_fixed_at_the_fit(kernel):
    model = KernelPCA(2, kernel=clone(kernel)).fit(B)
    assert_allclose(model.eigenvalues_, [13.98996, 10.49209], atol=1e-5)
    before = model.transform(NEW)
    model.kernel.theta = model.kernel.theta + 1
    assert_array_equal(model.transform(NEW), before)


@pytest.mark.parametrize("method", ["exact", "nystrom"])
def test_an_asymmetric_function_is_refused_but_a_noisy_one_is_not(method):
    def one_sided(x, y):
        return np.exp(-np.maximum(x - y, 0).sum())

    with pytest.raises(ValueError, match="not symmetric"):
        KernelPCA(2, kernel=one_sided, method=method).fit(B)
    rng = np.random.default_rng(0)
    noisy = kpca.blockwise(lambda A, B: rng.binomial(8192, cauchy(A, B)) / 8192)
    assert KernelPCA(2, kernel=noisy).fit(B).eigenvalues_[0] == pytest.approx(
        6.936, 0.01
    )


def test_a_distance_is_refused_as_a_kernel():
    with pytest.raises(ValueError, match="looks like a distance"):
        KernelPCA(2, kernel=lambda x, y: abs(x - y).max()).fit(B)


def test_a_timestamp_that_zeroes_the_other_components_is_named():
    rows = np.c_[1.7e9 + 3e7 * np.linspace(0, 1, 120), B]
    with pytest.warns(UserWarning, match="Column 0 spans"):
        KernelPCA(3, kernel=gp.DotProduct()).fit(rows)


def test_a_kernel_object_may_not_change_within_a_stream():
    model = KernelPCA(2, kernel=gp.RBF(1.0), method="nystrom").partial_fit(B)
    assert model.partial_fit(B).model_.n_samples == 240
    with pytest.raises(ValueError, match="kernel changed"):
        model.set_params(kernel__length_scale=5.0).partial_fit(B)
    with pytest.raises(ValueError, match="takes dense rows"):
        KernelPCA(kernel=gp.RBF() + gp.DotProduct()).fit(csr_array(B))


def test_gamma_beside_a_callable_gives_a_warning():
    with pytest.warns(UserWarning, match="callable kernel ignores it"):
        KernelPCA(2, kernel=np.dot, gamma=0.5).fit(B[:9])


TABLE = cauchy(B, B)
BITS = gaussian(40, 30) > 0
PACKED = np.random.default_rng(0).integers(2**64, size=(40, 2), dtype=np.uint64)


@pytest.mark.parametrize("method", ["exact", "nystrom"])
@pytest.mark.parametrize(
    ("function", "rows"),
    [
        (lambda x, y: (x & y).sum() / (x | y).sum(), BITS),
        (lambda x, y: TABLE[x[0], y[0]], np.arange(40)[:, None]),
        (lambda x, y: np.bitwise_count(x & y).sum(), PACKED),
        (shared_pairs, WORDS),
        (shared_pairs, np.array(WORDS)),
        (shared_pairs, pd.Series(WORDS, range(100, 170))),
        (
            shared_pairs,
            [list(word.encode()[: 5 + i % 7]) for i, word in enumerate(WORDS)],
        ),
        (lambda x, y: len(x & y), [set(pairwise(w)) for w in WORDS]),
        (
            lambda x, y: x["a"] * y["a"] + x["b"] * y["b"],
            [{"a": a, "b": b} for a, b, _ in B[:30]],
        ),
        (lambda x, y: np.trace(x @ y.T), gaussian(60, 3).reshape(30, 2, 3)),
    ],
)
def test_rows_reach_a_callable_in_a_form_that_it_takes(function, rows, method):
    model = KernelPCA(2, kernel=function, method=method).fit(rows)
    expected = from_matrix(function, list(rows), list(rows)[:5])
    assert_close(model.transform(rows[:5]), expected, 1e-6)
    assert kpca.gram(rows[:2], rows[:3], kernel=function).shape == (2, 3)


def test_floats_stay_the_rule_because_integers_wrap():
    pixels = np.uint8(abs(B[:30]) * 20)
    model = KernelPCA(2, kernel=lambda x, y: np.exp(-1e-3 * ((x - y) ** 2).sum()))
    expected = KernelPCA(2, kernel="rbf", gamma=1e-3).fit_transform(pixels)
    assert_close(model.fit_transform(pixels), expected, 1e-8)


def test_a_kernel_of_integers_refuses_fractions():
    model = KernelPCA(2, kernel=lambda x, y: TABLE[x[0], y[0]]).fit([[0], [1], [2]])
    with pytest.raises(ValueError, match="takes rows of int64"):
        model.transform([[0.5]])


def test_objects_are_passed_untouched_in_batches_and_pickles():
    seen = set()

    def blocks(A, B):
        seen.update(map(id, A))
        return [[shared_pairs(x, y) for y in B] for x in A]

    model = KernelPCA(2, kernel=kpca.blockwise(blocks)).fit(WORDS)
    assert seen == set(map(id, WORDS))
    assert list(model.X_fit_) == WORDS
    stream = KernelPCA(2, kernel=shared_pairs, method="nystrom", n_basis=70)
    stream = pickle.loads(pickle.dumps(stream.partial_fit(WORDS[:30])))
    stream.partial_fit(WORDS[30:])
    assert_allclose(stream.eigenvalues_, model.eigenvalues_, 1e-6)
    given = KernelPCA(2, kernel=shared_pairs, method="nystrom", landmarks=WORDS)
    assert_allclose(given.fit(WORDS).eigenvalues_, model.eigenvalues_, 1e-6)
    with pytest.raises(ValueError, match="Put a single row in a list"):
        model.transform(WORDS[0])
