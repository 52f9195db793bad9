"""The names by which users and model files ask for kernels."""

from typing import Literal

from .dot import Cosine, Linear, Polynomial, Sigmoid, Tanimoto
from .given import Precomputed, PrecomputedDistance
from .kernel import Kernel
from .stationary import RBF, ChiSquared, Laplacian, Matern, RationalQuadratic

KernelName = Literal[
    "linear",
    "cosine",
    "poly",
    "polynomial",
    "sigmoid",
    "tanimoto",
    "rbf",
    "laplacian",
    "matern",
    "rational_quadratic",
    "chi2",
    "precomputed",
    "precomputed_distance",
]

KERNELS: dict[str, type[Kernel]] = {
    kind.name: kind
    for kind in (
        *(Linear, Cosine, Polynomial, Sigmoid, Tanimoto),
        *(RBF, Laplacian, Matern, RationalQuadratic, ChiSquared),
        *(Precomputed, PrecomputedDistance),
    )
} | {"polynomial": Polynomial}
