"""The remedy that an error names, when followed, gives the right result."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import assert_close, gaussian
from scipy.spatial.distance import cdist
from sklearn import decomposition
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import rbf_kernel

from kpca import KernelPCA

seeds = pytest.mark.parametrize("seed", range(4))


def get_error_message(model, X):
    with pytest.raises((ValueError, MemoryError)) as caught:
        model.fit(X)
    return str(caught.value)


@seeds
@pytest.mark.parametrize("filler", [0, np.nan])
@pytest.mark.parametrize("is_lower", [True, False])
@pytest.mark.parametrize("kernel", ["precomputed", "precomputed_distance"])
def test_mirroring_a_triangle(kernel, is_lower, filler, seed):
    rows = gaussian(10 + 20 * seed, 3, seed)
    full = rbf_kernel(rows) if kernel == "precomputed" else cdist(rows, rows)
    is_kept = np.tri(len(rows), dtype=bool)
    X = np.where(is_kept if is_lower else is_kept.T, full, filler)
    model = KernelPCA(2, kernel=kernel)
    message = get_error_message(model, X)
    expression = re.search(r"triangular.*Mirror it: (.*\.T)\.", message)[1]
    mirrored = eval(expression, {"np": np, "X": X})
    assert_close(model.fit_transform(mirrored), model.fit_transform(full), 1e-10)


@seeds
def test_both_remedies_for_a_matrix_that_resembles_distances(seed):
    rows = gaussian(40, 3, seed)
    X = cdist(rows, rows)
    message = get_error_message(KernelPCA(2, kernel="precomputed"), X)
    assert 'kernel="precomputed_distance"' in message
    expected = decomposition.PCA(2).fit(rows).explained_variance_
    model = KernelPCA(2, kernel="precomputed_distance").fit(X)
    assert_allclose(model.explained_variance_, expected)
    assert "pass X + 1" in message
    X, centring = cdist(rows, rows, "chebyshev"), np.eye(40) - 1 / 40
    expected = np.linalg.eigvalsh(centring @ X @ centring)[-1:]
    assert_allclose(
        KernelPCA(1, kernel="precomputed").fit(X + 1).eigenvalues_, expected
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_zero_diagonal_affinity_needs_no_remedy(seed):
    rng = np.random.default_rng(seed)
    rows = rng.permutation(load_digits().data)[: rng.choice([30, 60, 400])]
    affinity = rbf_kernel(rows, gamma=rng.choice([1e-4, 3e-4, 1e-3, 3e-3]))
    np.fill_diagonal(affinity, 0)
    centring = np.eye(len(rows)) - 1 / len(rows)
    expected = np.linalg.eigvalsh(centring @ affinity @ centring)[-1]
    if expected > 1e-9:
        model = KernelPCA(1, kernel="precomputed").fit(affinity)
        assert model.eigenvalues_[0] == pytest.approx(expected)
    else:  # scikit-learn has no component either.
        assert "pass X + 1" in get_error_message(
            KernelPCA(1, kernel="precomputed"), affinity
        )


MEMORY_CASES = {
    "wide rows": ((200, 20_000), 3, {"kernel": "rbf", "max_memory": "20MB"}),
    "wide linear": ((1200, 3000), 3, {"max_memory": "10MB"}),
    "many components": ((3000, 5), 400, {"kernel": "rbf", "max_memory": "20MB"}),
    "all components": ((5000, 5), None, {"kernel": "rbf", "max_memory": "100MB"}),
    "linear components": ((20_000, 60), 50, {"max_memory": "30MB"}),
    "dense solver": (
        (3000, 5),
        3,
        {"kernel": "rbf", "max_memory": "20MB", "eigen_solver": "dense"},
    ),
    "large basis": (
        (3000, 5),
        3,
        {"kernel": "rbf", "max_memory": "20MB", "method": "nystrom"},
    ),
    "wide basis": (
        (200, 20_000),
        3,
        {"kernel": "rbf", "max_memory": "20MB", "method": "fourier"},
    ),
}


@pytest.mark.parametrize("case", MEMORY_CASES)
def test_every_setting_that_a_memory_error_names_fits(case):
    shape, count, options = MEMORY_CASES[case]
    X = gaussian(*shape)
    message = get_error_message(KernelPCA(count, **options), X)
    assert "Raise max_memory" in message
    settings = re.findall(r'(\w+)=(\d+|"\w+")', message)
    assert bool(settings) == ("wide" not in case), message
    for name, value in settings:
        model = KernelPCA(count, **options).set_params(**{name: eval(value)}).fit(X)
        assert model.eigenvalues_[0] > 0


@seeds
def test_dropping_or_renaming_a_saved_index(seed):
    rows = gaussian(50, 3, seed)
    frame = pd.DataFrame(rows, columns=list("abc")).reset_index(names="Unnamed: 0")
    assert "Drop it" in get_error_message(KernelPCA(2), frame)
    scores = KernelPCA(2).fit_transform(frame.drop(columns="Unnamed: 0"))
    assert_close(abs(scores), abs(decomposition.PCA(2).fit_transform(rows)), 1e-10)


@seeds
def test_subtracting_an_offset_from_large_integers(seed):
    small = np.random.default_rng(seed).integers(100, size=(50, 2))
    X = small + np.array([2**62, 0])
    assert "Subtract an offset" in get_error_message(KernelPCA(2), X)
    expected = decomposition.PCA(2).fit(small).explained_variance_
    assert_allclose(KernelPCA(2).fit(X - X.min(axis=0)).explained_variance_, expected)
