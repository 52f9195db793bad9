"""How far an approximate fit's eigenvalues are from the exact ones."""

import numpy as np

from ..._data.arrays import Array, Rows, as_float64
from ..._linalg.matmul import matmul
from ..._linalg.operator import Matrix
from ..._linalg.request import Request
from ..._linalg.spectrum import inverse_roots, solve
from ..._model.model import Model
from .interface import subtract_products
from .methods import METHODS

# For later components the error is taken to first order, which costs no eigensolve.
LEADING = 64


def approximation_error(
    model: Model, rows: Rows, masses: Array, weights: Array
) -> float:
    """Estimate Σ|μ - μ̂| / Σμ over the model's components, from a sample.

    The exact kernel matrix is the model's plus a residual. The sample gives that
    residual, with each pair of rows standing for the product of their masses. Adding it
    to the model's spectrum shows how the eigenvalues move, and which ones are missing.
    """
    rows, found = as_float64(rows), model.eigenvalues
    features = METHODS[model.method](model.kernel, model.subspace.basis)
    missed, shares = features.residuals(rows), masses / masses.sum()
    missed -= shares @ missed
    missed -= (missed @ shares)[:, None]
    # A row is its own pair only once, however many rows it stands for.
    own = missed.diagonal() * weights
    missed *= np.sqrt(masses)
    missed *= np.sqrt(masses)[:, None]
    np.fill_diagonal(missed, own)
    if not found.sum() > 0:  # The model is wholly wrong if there is any variance.
        return float(own.sum() > 0)
    missed /= found[0]
    vectors = model.subspace(rows) * np.sqrt(masses)[:, None] * inverse_roots(found)
    found, count = found / found[0], min(len(found), LEADING, len(own))
    later = vectors[:, count:]
    errors = np.einsum("ij,ij->j", later, matmul(missed, later))
    factor = np.linalg.qr(vectors[:, :count])[0] * np.sqrt(found[:count])
    missed *= -1
    whole = Matrix(np.negative(subtract_products(missed, factor), missed))
    exact = solve(whole, Request(count, "lanczos"), definite=True).values
    errors = np.concatenate([exact - found[:count], errors])
    return float(abs(errors).sum() / (found.sum() + max(0, errors.sum())))
