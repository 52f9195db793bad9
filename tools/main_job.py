"""Fit, transform, denoise, save, load and fork with the installed kpca.

Given a folder, it leaves its models there, and checks those that other runs left.
It prints a digest of its results, to compare builds by.
"""

import hashlib
import multiprocessing
import pickle
import platform
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition

import kpca
from kpca._native import INSTRUCTION_SET

RANDOM = np.random.default_rng(0)
ANGLES = RANDOM.uniform(0, 2 * np.pi, 900)
RING = np.column_stack([np.cos(ANGLES), 0.8 * np.sin(ANGLES)])
X = RING + 0.05 * RANDOM.standard_normal(RING.shape)
TRAINING, NEW = X[:800], X[800:]
RBF = {"n_components": 4, "kernel": "rbf", "gamma": 1}
# Each fit's dtype, options, and largest error in scores that are of order 1.
FITS = {
    "exact": ("float64", {"eigen_solver": "arpack"}, 1e-7),
    "single": ("float32", {"eigen_solver": "arpack"}, 2e-3),
    "nystrom": ("float64", {"method": "nystrom", "n_basis": 60}, 1e-3),
    "fourier": ("float64", {"method": "fourier", "n_basis": 600}, 0.3),
}


def fit(name: str) -> kpca.KernelPCA:
    dtype, options, _ = FITS[name]
    return kpca.KernelPCA(**RBF, **options).fit(TRAINING.astype(dtype))


def results(model: kpca.KernelPCA | kpca.Model, dtype: str) -> np.ndarray:
    rows = NEW.astype(dtype)
    return np.column_stack([model.transform(rows), model.reconstruction_error(rows)])


def check_fits(folder: Path) -> str:
    expected = (
        decomposition.KernelPCA(**RBF, random_state=0).fit(TRAINING).transform(NEW)
    )
    digest = hashlib.sha256()
    for name, (dtype, _, tolerance) in FITS.items():
        found = results(estimator := fit(name), dtype)
        scores = found[:, :-1]  # whose dot products ignore signs and rotations
        assert_allclose(scores @ scores.T, expected @ expected.T, 0, tolerance)
        path = folder / f"{platform.machine()}-{INSTRUCTION_SET}-{name}.npz"
        estimator.save(path)
        assert_array_equal(results(kpca.load(path), dtype), found)
        path.with_suffix(".pickle").write_bytes(pickle.dumps((estimator, found)))
        digest.update(found.tobytes())
    return digest.hexdigest()[:16]


def check_saved(folder: Path) -> None:
    for path in folder.glob("*.npz"):
        estimator, found = pickle.loads(path.with_suffix(".pickle").read_bytes())
        tolerance = 1e-4 if found.dtype == np.float32 else 1e-8
        for model in estimator, kpca.load(path):
            assert_allclose(results(model, found.dtype), found, 0, tolerance)


def check_denoising() -> None:
    def miss(rows: np.ndarray) -> float:
        return abs(np.hypot(rows[:, 0], rows[:, 1] / 0.8) - 1).mean()

    model = kpca.KernelPCA(12, kernel="rbf", gamma=8).fit(TRAINING)
    assert miss(model.denoise(NEW)) < 0.5 * miss(NEW)


def check_fork() -> None:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for name in FITS:
            forked = pool.apply_async(fit, [name]).get(timeout=120)
            assert_array_equal(forked.eigenvalues_, fit(name).eigenvalues_)


def main(folder: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        saved = Path(folder or temporary)
        saved.mkdir(exist_ok=True)
        digest = check_fits(saved)
        check_saved(saved)
    check_denoising()
    if sys.platform == "linux":
        check_fork()
    print(f"The main job passed on {INSTRUCTION_SET}, with digest {digest}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
