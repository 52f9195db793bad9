"""Random Fourier features (Rahimi and Recht, 2007), in pairs of a sine and a cosine."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._backends.choice import kernel_evaluator
from ..._data.arrays import FLOAT64, Array, Rows, as_float64
from ..._kernels.kernel import Kernel
from ..._kernels.stationary import Sinusoids
from ..._linalg.columns import extreme_signs
from .interface import Features, Moments, Plan, subtract_products
from .sums import Sums


@dataclass(frozen=True, eq=False)
class Fourier(Features):
    """The basis holds each frequency twice, in turns."""

    method = "fourier"
    has_landmarks = False
    is_bounded = True

    @classmethod
    def require_kernel(cls, kernel: Kernel) -> None:
        if not kernel.has_frequencies:
            raise ValueError(
                'method="fourier" needs a shift-invariant kernel, such as "rbf", and '
                f'the {kernel.name} kernel is not. Use method="nystrom" or "exact".'
            )

    @classmethod
    def basis_size(cls, plan: Plan, rows: float) -> int:
        return 2 * max(1, plan.n_basis // 2)

    @classmethod
    def follows_rows(cls, plan: Plan) -> bool:
        return False

    @classmethod
    def choose(cls, plan: Plan, kernel: Kernel, rows: Rows, masses: Array) -> Self:
        shape = cls.basis_size(plan, len(masses)) // 2, rows.shape[1]
        radians = kernel.frequencies(np.random.default_rng(plan.seed), shape)
        return cls(kernel, np.repeat(radians / (2 * np.pi), 2, axis=0))

    @property
    def function(self) -> Kernel:
        return Sinusoids.of(self.kernel)

    @property
    def share(self) -> float:
        """The features' dot product, times this, is the kernel on average."""
        return 2 / len(self.basis)

    def precise(self) -> Self:
        return self.changed(precision=FLOAT64)

    @property
    def condition(self) -> float:
        return 1.0

    @property
    def rank(self) -> int:
        return len(self.basis)

    @property
    def gains(self) -> Array:
        return np.full(len(self.basis), self.share)

    def embed(self, features: Array) -> Array:
        return features * self.share**0.5

    def weights(self, axes: Array) -> Array:
        return axes * self.share**0.5

    def residuals(self, rows: Rows) -> Array:
        rows = as_float64(rows)
        features = self.evaluator(rows).cross_gram(rows)
        features -= features.mean(axis=0)
        features *= self.share**0.5
        return subtract_products(kernel_evaluator(self.kernel, rows).gram(), features)

    def moments(self, sums: Sums) -> Moments:
        scatter, mean = sums.full_scatter(), self.embed(sums.mean)
        scatter *= self.share
        norm, trace = float(mean @ mean), float(scatter.trace())
        return Moments(scatter, mean, self.weights(mean), norm, trace)

    def signs(self, weights: Array, bias: Array, sums: Sums) -> Array:
        """Another centre turns each pair of weights as it turns the pair of means.

        So their products, as complex numbers, depend on the rows alone.
        """
        means = sums.mean[::2] - 1j * sums.mean[1::2]
        products = (weights[::2] + 1j * weights[1::2]) * means[:, None]
        return extreme_signs(np.vstack([products.real, products.imag]), FLOAT64)
