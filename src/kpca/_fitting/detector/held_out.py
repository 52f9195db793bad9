"""A detector's kernel distance, and what training rows would get if they were new."""

import numpy as np
from scipy import sparse

from ..._data.arrays import FLOAT64, Array, Rows, dense, is_sparse, sparse_rows
from ..._model.detector.distances import KernelDistance
from ..._model.model import Model
from ..._runtime.threads import blas_threads

# This is a share of the whole variance in feature space. Tenfold changes moved the mean
# AUC on ten tables of outliers by under one point.
KERNEL_RIDGE = 1e-5
FEW_COPIES = 10


def telling_components(model: Model) -> int:
    """Count the components that matter. The others move a distance by under 0.1%."""
    return max(1, int((model.eigenvalues > 1e-3 * _kernel_ridge(model)).sum()))


def kernel_distance(model: Model) -> KernelDistance:
    """Give it in the units of the reconstruction error, which it never falls below."""
    ridge = _kernel_ridge(model)
    return KernelDistance(ridge / (model.eigenvalues + ridge), 1.0)


def _kernel_ridge(model: Model) -> float:
    """This is on the scale of the eigenvalues. Equal rows have none to go by."""
    return KERNEL_RIDGE * (max(model.eigenvalue_sum, 0) or model.n_samples)


def kernel_distances(refit: Model, X: Rows, model: Model) -> Array:
    """Give the distances from a fit to some rows, in the units of the whole `model`."""
    distance, subspace = kernel_distance(refit), refit.subspace
    found = subspace.map(lambda rows: distance(subspace, rows), X, "held-out rows")
    return found * (kernel_unit(model) / kernel_unit(refit))


def kernel_unit(model: Model) -> float:
    """Give the kernel distance of a row one standard deviation from the mean."""
    return _kernel_ridge(model) / model.n_samples


def block_places(X: Rows, shuffle: bool) -> Array:
    """Give each row a place from 0 up to 1, by which it is dealt to a block.

    A few copies of a row share the first one's place, or they would vouch for each
    other. Many copies are a common state of the process, which new rows will repeat.
    """
    count = X.shape[0]
    places = (
        np.random.default_rng(0).permutation(count) if shuffle else np.arange(count)
    )
    _, firsts, kinds, copies = np.unique(
        _fingerprints(X), return_index=True, return_inverse=True, return_counts=True
    )
    few = copies[kinds] <= min(FEW_COPIES, count // 20)
    places[few] = places[firsts[kinds[few]]]
    distinct, ranks = np.unique(places, return_inverse=True)
    return (ranks + 0.5) / len(distinct)


def landmarks_without(landmarks: Rows, unseen: Rows, others: Rows) -> Rows:
    """Swap the landmarks that are `unseen` rows for some of the `others`.

    A row that stayed a landmark would not be held out, and would score too low.
    """
    leaked = np.isin(_fingerprints(landmarks), _fingerprints(unseen))
    spares = np.random.default_rng(0).permutation(others.shape[0])[: leaked.sum()]
    parts = [landmarks[np.flatnonzero(~leaked)], others[spares]]
    if is_sparse(others):
        return sparse.vstack([sparse_rows(part) for part in parts], format="csr")
    return np.vstack([dense(part) for part in parts])


def _fingerprints(X: Rows) -> Array:
    """Give each row a number that equal rows share, whatever their storage."""
    if X.dtype == object:
        return np.array([hash(repr(row)) for row in X[:, 0]])
    # Whole numbers add up alike in any order, and a cell of 0 adds nothing.
    bits = np.add(X.data if is_sparse(X) else X, 0, dtype=FLOAT64).view(np.uint64)
    bits ^= bits >> 32  # Round numbers end in zeros, which a product would keep.
    cells = (
        type(X)((bits, X.indices, X.indptr), shape=X.shape) if is_sparse(X) else bits
    )
    return cells @ np.random.default_rng(0).integers(
        2**64, size=X.shape[1], dtype=np.uint64
    )


def downdated_distances(model: Model, eigenvectors: Array, block: Array) -> Array:
    """Give the kernel distances that a block of rows would get from a fit without them.

    The model must be exact, with every component. The distance is then the predictive
    variance of ridge regression with an intercept, whose hat matrix is
    H = 11ᵀ / n + U Λ (Λ + ρ)⁻¹ Uᵀ. A held-out block b has the covariance
    ρ (I - H[b, b])⁻¹, from which the noise and the mean's own variance are taken.
    """
    count, values = len(eigenvectors), model.eigenvalues
    ridge = _kernel_ridge(model)
    factor = eigenvectors[block] * np.sqrt(values / (values + ridge))
    with blas_threads(len(block) * factor.size):
        inverse = np.linalg.inv(np.eye(len(block)) - 1 / count - factor @ factor.T)
    return ridge * (inverse.diagonal() - 1 - 1 / (count - len(block)))
