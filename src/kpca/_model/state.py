"""From the members of a file or pickle to the checked fields of a `Model`."""

__lazy_modules__ = ["kpca._model.detector.record"]

from typing import TypedDict

import numpy as np

from .._data.arrays import Array, is_sparse
from .detector.record import Detector
from .expansion import Expansion, Subspace
from .members import (
    BOOLEAN,
    DOUBLE,
    INTEGER,
    Members,
    require,
)


class Fields(TypedDict):
    subspace: Subspace
    method: str
    eigenvalues: Array
    trace: float
    n_samples: float
    n_features: int
    sparse: bool
    feature_names: tuple[str, ...] | None
    inverse: Expansion | None
    detector: Detector | None


def model_fields(members: Members) -> Fields:
    width = members.take("n_features", INTEGER)
    method = members.choice("method", "exact", "nystrom", "fourier")
    subspace = Subspace.restore(members, width, periodic=method == "fourier")
    require(subspace.basis is not None or method == "exact", "basis is missing")
    inverse = detector = None
    if nested := members.nested("inverse"):
        inverse = Expansion.restore(nested, subspace.width)
        suits = inverse.width == width and isinstance(inverse.basis, np.ndarray)
        require(suits, "the inverse does not suit the model")
        nested.finish()
    if nested := members.nested("detector"):
        detector = Detector.restore(nested, width, subspace.width)
    fields = Fields(
        subspace=subspace,
        method=method,
        eigenvalues=members.take("eigenvalues", DOUBLE, subspace.width),
        trace=members.take("trace", DOUBLE),
        n_samples=members.take("n_samples", INTEGER + DOUBLE),
        n_features=width,
        sparse=members.take("sparse", BOOLEAN),
        feature_names=members.names(width),
        inverse=inverse,
        detector=detector,
    )
    members.finish()
    require(fields["n_samples"] > 0, "it has no rows")
    sparse, kernel = fields["sparse"], subspace.kernel.underlying
    dense_basis = not is_sparse(subspace.basis)
    require(sparse or dense_basis, "its basis is sparse, but it is not")
    framed = kernel.centre is not None or not kernel.is_built_in
    require(sparse or framed, "centre does not suit the kernel")
    return fields


def file_fields(members: Members) -> Fields:
    """Also refuse a small file that would take far more memory in use.

    Shifted sparse rows and a linear kernel's axes are made on first use, and each has
    a size that is a product of stored lengths.
    """
    fields = model_fields(members)
    subspace, width = fields["subspace"], fields["n_features"]
    kernel = subspace.kernel.underlying
    if (basis := subspace.basis) is not None:
        made = (kernel.is_linear and not fields["sparse"]) * subspace.width * width
        if is_sparse(basis) and kernel.centre is not None:
            made = subspace.size * int(np.count_nonzero(kernel.centre))
        stored = basis.size + subspace.weights.size + subspace.size + width
        problem = "using it would take far more memory than it stores"
        require(made <= 2**20 + 16 * stored, problem)
    return fields
