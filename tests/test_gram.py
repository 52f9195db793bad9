"""The kernel matrix, on sizes that leave every kind of ragged edge."""

import tracemalloc

import numpy as np
import pytest
from reference import DTYPES, KERNELS, assert_close, gaussian, kernel_matrix
from scipy import sparse

import kpca
from kpca._backends.tiles import TileEvaluator
from kpca._backends.triangle import Triangle
from kpca._kernels.formula import Formula, Link, Metric
from kpca._kernels.names import KERNELS as CLASSES
from kpca._kernels.stationary import RBF
from kpca._linalg.matmul import matmul

ROUNDING = {np.float64: 1e-13, np.float32: 1e-5}
SHAPES = [(1, 1, 1), (7, 25, 3), (49, 193, 17), (385, 47, 2), (13, 200, 131)]


def thin_rows(rows, seed):
    """Sparse enough for the sparse tiles, with some full columns and an empty row."""
    X = gaussian(rows, 400, seed)
    X *= np.random.default_rng(seed).random(X.shape) < np.r_[[0.9] * 3, [0.02] * 397]
    X[rows // 2] = 0
    return X


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("rows", "others", "columns"), SHAPES)
def test_gram_follows_the_formula(kernel, dtype, rows, others, columns):
    X, Y = (
        gaussian(rows, columns).astype(dtype),
        gaussian(others, columns, 1).astype(dtype),
    )
    for left, right in [(X, Y), (Y, None)]:
        K = kpca.gram(left, right, kernel=kernel)
        assert K.dtype == dtype
        assert_close(K, kernel_matrix(left, Y, kernel), ROUNDING[dtype])


@pytest.mark.parametrize("kernel", KERNELS)
def test_sparse_rows_give_the_dense_matrix(kernel):
    X, Y = thin_rows(30, 0), thin_rows(201, 1)
    expected = kernel_matrix(X, Y, kernel, gamma=0.05)
    assert TileEvaluator(CLASSES[kernel]().formula, sparse.csr_array(Y)).sparse
    for left, right in [
        (sparse.csr_array(X), sparse.csc_matrix(Y)),
        (X, sparse.coo_array(Y)),
        (sparse.csr_matrix(X), Y),
    ]:
        assert_close(kpca.gram(left, right, kernel=kernel, gamma=0.05), expected, 1e-13)


@pytest.mark.parametrize("degree", [0, 1, 2, 5, 2.5, 40])
def test_any_degree(degree):
    X = abs(gaussian(30, 4))
    options = {"kernel": "poly", "gamma": 0.2, "degree": degree, "coef0": 0.5}
    assert_close(kpca.gram(X, **options), kernel_matrix(X, X, **options), 1e-13)


@pytest.mark.parametrize("pairs", [1, 7, 100])
def test_sines_of_sparse_rows_equal_those_of_dense_ones(pairs):
    X, frequencies = thin_rows(31, 0), np.repeat(gaussian(pairs, 400), 2, axis=0)
    evaluator = TileEvaluator(Formula(Metric.DOT, Link.SINE), frequencies)
    expected = np.sin(2 * np.pi * (X @ frequencies.T + np.arange(2 * pairs) % 2 / 4))
    assert_close(evaluator.features(sparse.csr_array(X)), expected, 1e-12)


def test_a_callable_gets_its_parameters():
    X = gaussian(6, 3)
    K = kpca.gram(X[:2], X, kernel=lambda x, y, c: c * x @ y, kernel_params={"c": 2})
    assert_close(K, 2 * X[:2] @ X.T, 1e-15)


def test_a_rule_for_gamma_looks_at_the_second_rows():
    X, options = gaussian(50, 3), {"kernel": "rbf", "gamma": "median"}
    assert_close(kpca.gram(X[:5], X, **options), kpca.gram(X, **options)[:5], 1e-14)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="X has 2 columns, but Y calls for 3"):
        kpca.gram(np.ones((2, 2)), np.ones((2, 3)))
    with pytest.raises(ValueError, match="Y contains NaN at row 0, column 1"):
        kpca.gram(np.ones((2, 2)), [[0, np.nan]])
    with pytest.raises(ValueError, match="kernel must be a callable or one of"):
        kpca.gram(np.ones((2, 2)), kernel="gaussian")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 8, 9, 17, 50])
@pytest.mark.parametrize("rows", [1, 37, 192, 403])
def test_fused_products_equal_the_matrix_times_the_vectors(dtype, width, rows):
    X, V = gaussian(rows, 5).astype(dtype), gaussian(rows, width, 1)
    basis = TileEvaluator(CLASSES["rbf"](gamma=0.2).formula, X, np.dtype(dtype))
    expected = kernel_matrix(X, X, "rbf") @ V
    assert_close(basis.projector(V)(X), expected, ROUNDING[dtype])
    operator = basis.operator()
    recomputed = operator @ V
    assert_close(recomputed, expected, ROUNDING[dtype])
    for share in (0.5, 1):
        operator.reserve(share * operator.optional_memory())
        assert np.array_equal(operator @ V, recomputed)  # which stores the tiles
        assert np.array_equal(operator @ V, recomputed)  # which reads them


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [3, 8, 21])
def test_tall_products_in_every_layout(dtype, width):
    A = gaussian(2051, 263).astype(dtype)
    for matrix in (A, A.T, A[:, :-8], A[::-1, ::2]):
        V = gaussian(matrix.shape[1], width, 1)
        assert_close(matmul(matrix, V), matrix @ V, ROUNDING[dtype])


def test_a_corrupt_sparse_matrix_never_reaches_the_native_code():
    X = sparse.csr_array((2, 100))
    X.indptr[1] = 10**6
    with pytest.raises(ValueError, match="index pointer"):
        kpca.gram(X)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 2, 3, 8, 9, 10, 18, 25])
def test_shares_of_the_triangle_add_up_to_the_product(width, dtype):
    """Six rows of tiles make a full band and a ragged one."""
    X, vectors = gaussian(1003, 3), gaussian(1003, width, 1)
    tiles = TileEvaluator(RBF(gamma=0.2).framed(X).formula, X, np.dtype(dtype))
    expected = np.exp(-0.2 * ((X[:, None] - X) ** 2).sum(axis=2)) @ vectors
    for count in (1, 3, 30):
        shares = [Triangle(tiles, (index, count)) for index in range(count)]
        shares[0].reserve(shares[0].optional_memory() / 2)
        for _ in "store", "read":
            assert_close(sum(s @ vectors for s in shares), expected, ROUNDING[dtype])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", ["linear", "cosine", "poly", "sigmoid"])
def test_few_rows_meet_many_sparse_ones_in_either_order(kernel, dtype):
    many, few = thin_rows(500, 0).astype(dtype), gaussian(3, 400, 1).astype(dtype)
    many[7] = 0
    expected, many = kernel_matrix(few, many, kernel), sparse.csr_array(many)
    assert_close(kpca.gram(few, many, kernel=kernel), expected, ROUNDING[dtype])
    assert_close(kpca.gram(many, few, kernel=kernel), expected.T, ROUNDING[dtype])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(8))
def test_the_symmetric_product_has_the_same_bits_however_it_is_run(seed, dtype):
    rng = np.random.default_rng(seed)
    size, width = round(3200 ** rng.uniform(0.5, 1)), rng.integers(1, 24)
    rows, vectors = gaussian(size, 3, seed).astype(dtype), gaussian(size, width)
    tiles = TileEvaluator(RBF(gamma=0.3).framed(rows).formula, rows, np.dtype(dtype))
    triangle = Triangle(tiles)
    expected = triangle @ vectors
    assert_close(expected, tiles.gram() @ vectors, 50 * np.finfo(dtype).eps)
    for share in rng.random(), 1:
        triangle.reserve(share * triangle.optional_memory())
        assert triangle.stored.nbytes <= share * triangle.optional_memory()
        for _ in range(2):
            assert np.array_equal(triangle @ vectors, expected)
    assert len(triangle.stored) == triangle.block_table[-1, -1]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_product_of_a_million_rows_on_64_threads_takes_under_4_gb(dtype):
    rows = np.broadcast_to(np.zeros(20, dtype), (10**6, 20))
    triangle = Triangle(TileEvaluator(RBF(gamma=1).formula, rows, np.dtype(dtype)))
    triangle.thread_count = 64
    assert triangle.working_memory(48) < 4e9


def test_a_product_keeps_to_its_working_memory_on_many_threads():
    rows, vectors = gaussian(6000, 5), gaussian(6000, 48)
    triangle = Triangle(TileEvaluator(RBF(gamma=0.1).formula, rows))
    expected, triangle.thread_count = triangle @ vectors, 64
    tracemalloc.start()
    try:
        product = triangle @ vectors
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < triangle.working_memory(48)
    assert_close(product, expected, 1e-14)
