"""The top eigenpairs of a matrix in memory, where the reduction may stop early."""

import numpy as np
import pytest
from reference import assert_close, gaussian

from kpca import KernelPCA
from kpca._linalg import lapack, tridiagonal

SPECTRA = {
    "falling": lambda rng, n: 0.8 ** np.arange(n),
    "few values": lambda rng, n: rng.integers(1, 5, n).astype(float),
    "copies": lambda rng, n: np.repeat(rng.random(n), rng.integers(2, 9))[:n] ** 8,
    "centred identity": lambda rng, n: np.r_[np.ones(n - 1), 0],
    "low rank": lambda rng, n: np.r_[rng.random(3), np.zeros(n - 3)],
    "tight cluster": lambda rng, n: 1 + 1e-13 * rng.random(n),
    "graded": lambda rng, n: 10.0 ** -rng.integers(0, 30, n),
    "indefinite": lambda rng, n: rng.random(n) - 0.9,
    "zero": lambda rng, n: np.zeros(n),
    "huge": lambda rng, n: 1e300 * rng.random(n),
    "tiny": lambda rng, n: 1e-300 * rng.random(n),
}


def assert_top_pairs(matrix, spectrum, count, tolerance=1e-12):
    # NaN below the diagonal shows that only the upper triangle is read.
    upper = matrix + np.tril(np.full_like(matrix, np.nan), -1)
    values, vectors = lapack.largest_pairs(upper, count)
    allowed = tolerance * abs(spectrum).max()
    assert abs(values - np.sort(spectrum)[::-1][:count]).max() <= allowed
    assert abs(matrix @ vectors - vectors * values).max() <= allowed
    assert_close(vectors.T @ vectors, np.eye(count), tolerance)


@pytest.mark.parametrize("name", SPECTRA)
def test_every_spectrum_in_every_basis(name):
    for seed in range(24):
        rng = np.random.default_rng(seed)
        size = int(rng.integers(5, 140))
        spectrum = rng.permutation(SPECTRA[name](rng, size))
        # Only a leading block is rotated, so the reduction may break off and restart.
        axes, block = np.eye(size), (size, size // 2, 1)[seed % 3]
        axes[:block, :block] = np.linalg.qr(gaussian(block, block, seed))[0]
        count = int(rng.integers(1, size // 4 + 1))
        assert_top_pairs(axes * spectrum @ axes.T, spectrum, count)


@pytest.mark.parametrize("swept", [0, lapack.SWEPT_SIZE])
@pytest.mark.parametrize("name", ["falling", "copies", "centred identity"])
def test_both_reductions_in_float32(name, swept, monkeypatch):
    monkeypatch.setattr(lapack, "SWEPT_SIZE", swept)
    spectrum = SPECTRA[name](np.random.default_rng(0), 200)
    axes = np.linalg.qr(gaussian(200, 200))[0]
    assert_top_pairs(np.float32(axes * spectrum @ axes.T), spectrum, 12, 2e-5)


@pytest.mark.parametrize("share", [0.1, 0.9, 0.9999, 1.5])
@pytest.mark.parametrize("swept", [0, lapack.SWEPT_SIZE])
def test_an_amount_gives_the_fewest_pairs_that_reach_it(share, swept, monkeypatch):
    monkeypatch.setattr(lapack, "SWEPT_SIZE", swept)
    spectrum, axes = 0.9 ** np.arange(200), np.linalg.qr(gaussian(200, 200))[0]
    matrix, amount = axes * spectrum @ axes.T, share * spectrum.sum()
    values, vectors = lapack.largest_pairs(matrix.copy(), 200, amount)
    assert_close(values, spectrum[: spectrum.cumsum().searchsorted(amount) + 1], 1e-12)
    assert_close(matrix @ vectors, vectors * values, 1e-12)


def test_a_small_fit_reduces_only_the_first_rows(monkeypatch):
    steps, advance = [], tridiagonal._Reduction.advance
    monkeypatch.setattr(
        tridiagonal._Reduction,
        "advance",
        lambda self, count: steps.append(count) or advance(self, count),
    )
    KernelPCA(5, kernel="rbf", eigen_solver="dense").fit(gaussian(400, 8))
    assert 0 < max(steps) < 60


@pytest.mark.parametrize("count", [2, 9, 20])
def test_a_small_fit_finds_every_copy_among_identical_distant_groups(count):
    group = gaussian(25, 3)
    rows = np.vstack([group + 64 * i for i in range(12)])
    matrix = np.exp(-0.2 * ((rows[:, None] - rows) ** 2).sum(axis=2))
    centring = np.eye(300) - 1 / 300
    expected = np.linalg.eigvalsh(centring @ matrix @ centring)[::-1][:count]
    model = KernelPCA(count, kernel="rbf", gamma=0.2).fit(rows)
    assert_close(model.eigenvalues_, expected, 1e-11)


def test_small_pairs_of_a_float32_matrix_converge_on_their_own_scale():
    spectrum, axes = 0.9 ** np.arange(300), np.linalg.qr(gaussian(300, 300))[0]
    spectrum[0] = 3000
    matrix = np.float32(axes * spectrum @ axes.T)
    matrix = np.triu(matrix) + np.triu(matrix, 1).T
    values, vectors = lapack.largest_pairs(matrix.copy(), 4)
    assert np.linalg.norm(matrix @ vectors - vectors * values, axis=0).max() < 2e-5
