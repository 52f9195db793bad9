"""Matrices in place of rows: kernel values, and distances."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import DTYPES, TOLERANCE, assert_close, gaussian, kernel_matrix
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_iris, load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import kneighbors_graph
from sklearn.pipeline import make_pipeline

import kpca
from kpca import KernelPCA

B = gaussian(120, 3) * [3, 2, 1]
NEW = gaussian(9, 3, 1)
G = kernel_matrix(B, B, "rbf", 0.1).astype(float)
# These are the counts of four species at six sites.
SITES = [
    [9, 0, 3, 1],
    [7, 2, 2, 0],
    [0, 8, 1, 5],
    [1, 6, 0, 7],
    [4, 4, 4, 4],
    [0, 1, 9, 2],
]


@pytest.mark.parametrize("dtype", DTYPES)
def test_euclidean_distances_give_pca(dtype, tmp_path):
    model = KernelPCA(3, kernel="precomputed_distance").fit(cdist(B, B).astype(dtype))
    pca, new = PCA(3).fit(B), cdist(NEW, B).astype(dtype)
    scores, expected = model.transform(new), pca.transform(NEW)
    assert_close(scores * np.sign(scores[0] * expected[0]), expected, TOLERANCE[dtype])
    for name in "explained_variance_", "explained_variance_ratio_":
        assert_allclose(getattr(model, name), getattr(pca, name), TOLERANCE[dtype])
    assert_array_equal(model.X_fit_, cdist(B, B).astype(dtype))
    model.save(tmp_path / "model")
    assert_array_equal(kpca.load(tmp_path / "model").transform(new), scores)


def test_bray_curtis_coordinates_are_those_of_scikit_bio():
    """The figures are from skbio.stats.ordination.pcoa, in scikit-bio 0.7.4."""
    model = KernelPCA(2, kernel="precomputed_distance")
    scores = model.fit_transform(cdist(SITES, SITES, "braycurtis"))
    assert_allclose(model.eigenvalues_, [0.6305291547, 0.2932179611], 1e-7)
    assert_allclose(model.explained_variance_ratio_, [0.6554223801, 0.3047941757], 1e-7)
    assert_allclose(abs(scores[0]), [0.4384460255, 0.0681162273], 1e-7)


def test_cross_validation_cuts_a_distance_matrix_both_ways():
    pipeline = make_pipeline(
        KernelPCA(3, kernel="precomputed_distance"), LinearRegression()
    )
    assert_allclose(cross_val_score(pipeline, cdist(B, B), B.sum(axis=1)), 1)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (pdist(B), "squareform"),
        (kneighbors_graph(B, 9, mode="distance"), "absent entries"),
        (object(), "such as X.data"),
        (G, "zeros on its diagonal"),
        (cdist(B, NEW), "square matrix"),
        (-cdist(B, B), "Negative values"),
        (np.tril(cdist(B, B)), "triangular"),
    ],
)
def test_what_is_no_distance_matrix_is_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        KernelPCA(2, kernel="precomputed_distance").fit(matrix)


@pytest.mark.parametrize("count", [None, 2])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", ["euclidean", "chebyshev", "sqeuclidean", "cosine"])
def test_distances_are_refused_as_a_kernel(metric, dtype, count):
    with pytest.raises(ValueError, match=r"looks like distances.*precomputed_distance"):
        KernelPCA(count, kernel="precomputed").fit(cdist(B, B, metric).astype(dtype))


def test_other_matrices_with_a_zero_diagonal_are_kernels():
    graph, centring = kneighbors_graph(B, 8).toarray(), np.eye(120) - 1 / 120
    for K in G - np.eye(120), np.maximum(graph, graph.T), -(cdist(B, B) ** 2) / 2:
        expected = np.linalg.eigvalsh(centring @ K @ centring)[:-3:-1]
        assert_allclose(
            KernelPCA(2, kernel="precomputed").fit(K).eigenvalues_, expected
        )


@pytest.mark.parametrize("solver", ["dense", "arpack"])
@pytest.mark.parametrize("offsets", [0, 1])
def test_sampling_noise_gives_the_symmetric_part(solver, offsets):
    K = np.random.default_rng(0).binomial(8192, G) / 8192
    shift = offsets * gaussian(1, 120)
    model = KernelPCA(2, kernel="precomputed", eigen_solver=solver).fit(K + shift)
    symmetric = KernelPCA(2, kernel="precomputed").fit((K + K.T) / 2)
    assert_allclose(model.eigenvalues_, [18.8320, 13.7173], atol=1e-4)
    tolerance = 1e-3 if offsets else 1e-8
    assert_close(model.transform(G + shift), symmetric.transform(G), tolerance)


@pytest.mark.parametrize("kernel", ["precomputed", "precomputed_distance"])
def test_components_that_a_timestamp_rounded_away_are_reported(kernel):
    rows = np.column_stack([1.7e9 + 1e6 * np.arange(len(B)), B])
    matrix = rows @ rows.T if kernel == "precomputed" else cdist(rows, rows)
    with pytest.warns(UserWarning, match="rank 1, so the other 2 .* timestamp"):
        model = KernelPCA(3, kernel=kernel).fit(matrix)
    assert_allclose(model.explained_variance_, [rows[:, 0].var(ddof=1), 0, 0], 1e-6)


def test_zeros_that_copies_of_rows_explain_are_not_reported():
    copies = np.arange(30) % 3
    model = KernelPCA(4, kernel="precomputed").fit(G[np.ix_(copies, copies)])
    assert np.count_nonzero(model.eigenvalues_) == 2


@pytest.mark.parametrize("dtype", DTYPES)
def test_distances_may_be_negative_by_rounding(dtype):
    distances = 1 - cosine_similarity(load_iris().data.astype(dtype))
    assert distances.min() < 0
    model = KernelPCA(2, kernel="precomputed_distance")
    scores = model.fit_transform(distances)
    assert_allclose(model.eigenvalues_, [0.372555, 0.007500], 1e-4)
    assert_close(model.transform(distances), scores, 1e-4)
    assert_close(model.transform(distances[:1]), scores[:1], 1e-4)


def test_components_beyond_the_positive_ones_of_distances_are_zero():
    rows = load_wine().data[::9]
    with pytest.warns(UserWarning, match="numerical rank 11"):
        model = KernelPCA(15, kernel="precomputed_distance").fit(
            cdist(rows, rows, "braycurtis")
        )
    assert (model.eigenvalues_ > 0).tolist() == [True] * 11 + [False] * 4
    assert not model.eigenvalues_[11:].any()
