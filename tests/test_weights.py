"""A whole sample weight is that many copies of its row, through every interface."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from reference import assert_close, gaussian, inverse_quadratic, kernel_matrix
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline

import kpca
from kpca import KernelPCA

NEW = abs(gaussian(9, 3, 1))


def table(rows, seed=0):
    weights = np.random.default_rng(seed).integers(4, size=rows)
    X = abs(gaussian(rows, 3, seed) * [3, 2, 1])
    return X, weights, X.repeat(weights, axis=0)


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 2},
        {"kernel": "cosine", "n_components": 2},
        {"kernel": "rbf", "gamma": "median"},
        {"kernel": "matern", "gamma": "scale", "n_components": 0.9},
        {"kernel": "chi2", "gamma": "median"},
        {"kernel": "tanimoto"},
        {"kernel": "sigmoid", "gamma": 0.02},
        {"kernel": "poly", "gamma": 0.02, "fit_inverse_transform": True},
        {"kernel": "rbf", "gamma": "median", "fit_inverse_transform": True},
        {"kernel": kpca.blockwise(rbf_kernel), "eigen_solver": "arpack"},
        {"kernel": "rbf", "method": "nystrom", "landmarks": abs(gaussian(20, 3, 2))},
        {"kernel": "rbf", "gamma": 0.1, "method": "fourier", "n_basis": 40},
    ],
    ids=lambda options: str(options).partition(" at 0x")[0][:60],
)
@pytest.mark.parametrize("rows", [60, 700])
def test_whole_weights_equal_repeated_rows(options, rows):
    X, weights, repeated = table(rows)
    model, expected = (KernelPCA(**{"n_components": 3} | options) for _ in range(2))
    scores = model.fit_transform(X, sample_weight=weights)
    assert_close(scores, expected.fit(repeated).transform(X), 1e-6)
    for name in "gamma_", "eigenvalues_", "explained_variance_":
        assert_allclose(getattr(model, name), getattr(expected, name), 1e-7)
    assert_allclose(
        model.explained_variance_ratio_, expected.explained_variance_ratio_, 1e-7
    )
    for name in "transform", "reconstruction_error", "hotelling_t2":
        assert_close(getattr(model, name)(NEW), getattr(expected, name)(NEW), 1e-6)
    if model.fit_inverse_transform:
        Z = scores[:5]
        assert_close(model.inverse_transform(Z), expected.inverse_transform(Z), 1e-6)


def test_imputing_follows_the_weights():
    X, weights, repeated = table(120)
    gappy, model = X[:20] + 0.3, KernelPCA(3, kernel="rbf", gamma=0.1)
    gappy[:, 0] = gappy[0] = np.nan
    found = model.fit(X, sample_weight=weights).impute(gappy)
    assert_close(found, model.fit(repeated).impute(gappy), 1e-4)


def test_a_large_learned_inverse_follows_the_weights():
    X, weights, repeated = table(1700)
    model = KernelPCA(2, kernel="rbf", gamma=0.05, fit_inverse_transform=True)
    Z = model.fit(X, sample_weight=weights).transform(NEW)
    found = model.inverse_transform(Z)
    assert_close(found, model.fit(repeated).inverse_transform(Z), 1e-6)


@pytest.mark.parametrize(
    ("kernel", "form"),
    [("rbf", csr_array), (inverse_quadratic, np.asarray), ("linear", pd.DataFrame)],
)
def test_other_forms_of_rows(kernel, form):
    X, weights, repeated = table(40)
    model = KernelPCA(2, kernel=kernel)
    scores = model.fit_transform(form(X), sample_weight=pd.Series(weights))
    assert_close(scores, model.fit(repeated).transform(X), 1e-7)


@pytest.mark.parametrize(
    ("kernel", "between"),
    [
        ("precomputed", lambda A, B: kernel_matrix(A, B, "rbf", 0.1).astype(float)),
        ("precomputed_distance", lambda A, B: cdist(A, B, "cityblock")),
    ],
)
def test_a_precomputed_model_still_takes_every_column(kernel, between, tmp_path):
    X, weights, repeated = table(60)
    model = KernelPCA(2, kernel=kernel).fit(between(X, X), sample_weight=weights)
    expected = KernelPCA(2, kernel=kernel).fit(between(repeated, repeated))
    model.save(tmp_path / "model")
    scores = kpca.load(tmp_path / "model").transform(between(NEW, X))
    assert_close(scores, expected.transform(between(NEW, repeated)), 1e-8)


@pytest.mark.parametrize("rows", [200, 3000])
@pytest.mark.parametrize("unit", [1e-6, 0.37, 1e7])
def test_the_unit_of_the_weights_changes_no_score(rows, unit):
    X, weights, _ = table(rows)
    weights = weights * (1 + 20 * (X[:, 0] > 5))
    model = KernelPCA(2, kernel="rbf", gamma="median")
    gamma = model.fit(X, sample_weight=weights).gamma_
    scaled = model.fit(X, sample_weight=unit * weights).gamma_
    assert scaled == pytest.approx(gamma, rel=0.1 if rows > 512 else 0.05)
    model.set_params(gamma=gamma)
    assert_close(
        *(model.fit_transform(X, None, w) for w in (weights, unit * weights)), 1e-7
    )


@pytest.mark.parametrize("method", ["exact", "nystrom", "fourier"])
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2, -1, 1], "not negative; got -1.0 at row 2"),
        ([1, np.nan, 1, 1], "finite.*at row 1"),
        ([1, 1, 1, np.inf], "finite.*at row 3"),
        ([1, None, 1, 1], "finite.*at row 1"),
        ([1, 2, 3], "each of 4 rows"),
        (["a"] * 4, "real numbers"),
        ([0, 0, 0, 0], "Every sample weight is zero"),
    ],
)
def test_bad_weights_are_refused(weights, message, method):
    with pytest.raises(ValueError, match=message):
        KernelPCA(1, kernel="rbf", method=method).fit(NEW[:4], sample_weight=weights)


def test_metadata_routing_brings_the_weights():
    X, weights, repeated = table(60)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(
            KernelPCA(3, kernel="rbf").set_fit_request(sample_weight=True),
            Ridge().set_fit_request(sample_weight=True),
        )
        found = pipeline.fit(X, X[:, 0], sample_weight=weights).predict(NEW)
        assert_close(found, pipeline.fit(repeated, repeated[:, 0]).predict(NEW), 1e-7)
        stream = KernelPCA(method="nystrom").set_partial_fit_request(sample_weight=True)
        assert stream.get_metadata_routing().consumes("partial_fit", ["sample_weight"])


@pytest.mark.parametrize("method", ["exact", "nystrom", "fourier"])
@pytest.mark.parametrize("weight", [1e-200, 1 / 700, 0.01, 0.9])
@pytest.mark.parametrize("gamma", ["median", "scale"])
def test_equal_fractional_weights_give_the_unweighted_fit(method, weight, gamma):
    X = gaussian(700, 4)
    options = {"kernel": "rbf", "gamma": gamma, "method": method, "n_basis": 40}
    model, expected = (
        KernelPCA(2, fit_inverse_transform=True, **options) for _ in "ab"
    )
    model.fit(X, sample_weight=np.full(700, weight))
    scores = expected.fit_transform(X)
    for name in "gamma_", "eigenvalues_", "explained_variance_":
        assert_allclose(getattr(model, name), getattr(expected, name), 1e-7)
    assert_close(model.hotelling_t2(X), expected.hotelling_t2(X), 1e-6)
    assert_close(
        model.inverse_transform(scores), expected.inverse_transform(scores), 1e-6
    )


def test_normalized_weights_give_the_unbiased_weighted_variance():
    X, weights = gaussian(200, 4), np.random.default_rng(0).dirichlet(np.ones(200))
    expected = np.linalg.eigvalsh(np.cov(X.T, aweights=weights))[::-1]
    assert_allclose(
        KernelPCA().fit(X, sample_weight=weights).explained_variance_, expected
    )


@pytest.mark.parametrize("method", ["nystrom", "fourier"])
def test_a_stream_normalizes_its_weights_as_a_whole(method):
    X, weights = gaussian(600, 3), np.repeat([1e-3, 0.5, 0.01], 200)
    stream, whole = (
        KernelPCA(2, kernel="rbf", method=method, n_basis=40, landmarks=X[::20])
        for _ in "ab"
    )
    for batch in np.split(np.arange(600), 3):
        stream.partial_fit(X[batch], sample_weight=weights[batch]).transform(X[:1])
    whole.fit(X, sample_weight=weights)
    assert_allclose(stream.eigenvalues_, whole.eigenvalues_)
    assert_allclose(stream.explained_variance_, whole.explained_variance_)


def test_metadata_routing_requests_the_weights_by_default():
    pytest.importorskip("sklearn", "1.10")
    X, weights, repeated = table(60)
    pipeline = make_pipeline(KernelPCA(3, kernel="rbf"), Ridge())
    with sklearn.config_context(enable_metadata_routing=True):
        found = pipeline.fit(X, X[:, 0], sample_weight=weights).predict(NEW)
    assert_close(found, pipeline.fit(repeated, repeated[:, 0]).predict(NEW), 1e-7)
