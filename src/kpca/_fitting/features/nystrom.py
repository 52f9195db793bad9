"""Nyström features: each row's projection on the flat that some landmarks span."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..._backends.choice import kernel_evaluator
from ..._data.arrays import (
    FLOAT64,
    Array,
    Rows,
    as_float64,
    dense,
    is_sparse,
    squared_norms,
    stack_rows,
)
from ..._data.blocks import join_spans
from ..._kernels.kernel import Kernel
from ..._linalg.columns import extreme_signs
from ..._linalg.matmul import matmul
from ..sample import Sample
from .coverage import missed_rows
from .interface import Features, Moments, Plan, subtract_products
from .landmarks import kmeans_landmarks, uniform_landmarks
from .span import Span
from .sums import Sums


@dataclass(frozen=True, eq=False)
class Nystrom(Features):
    """The basis holds the landmarks. A mix is all the axes, then the scaled origin."""

    method = "nystrom"
    has_landmarks = True

    @classmethod
    def require_kernel(cls, kernel: Kernel) -> None:
        if not kernel.gives_distances:
            raise ValueError(
                'method="nystrom" needs a positive semi-definite kernel that it can '
                f"evaluate on landmarks, and a {kernel.name} kernel is not one. Use "
                'method="exact".'
            )

    @classmethod
    def basis_size(cls, plan: Plan, rows: float) -> int:
        if isinstance(plan.landmarks, str):
            return int(min(plan.n_basis, rows))
        return int(plan.landmarks.shape[0])

    @classmethod
    def follows_rows(cls, plan: Plan) -> bool:
        return isinstance(plan.landmarks, str)

    @classmethod
    def choose(cls, plan: Plan, kernel: Kernel, rows: Rows, masses: Array) -> Self:
        if not isinstance(plan.landmarks, str):
            basis = plan.landmarks if is_sparse(rows) else dense(plan.landmarks)
        elif plan.landmarks == "uniform":
            basis = uniform_landmarks(rows, masses, plan.n_basis, plan.seed)
        else:
            basis = kmeans_landmarks(kernel, rows, masses, plan.n_basis, plan.seed)
        return cls(kernel, as_float64(basis))

    def covering(self, plan: Plan, sample: Sample, total: float) -> tuple[Self, float]:
        if not isinstance(plan.landmarks, str):
            return self, 0.0
        # The other half of the landmarks still serves the bulk of the rows.
        most = plan.n_basis // 2 if plan.landmarks == "kmeans" else 0
        gram = kernel_evaluator(self.kernel, as_float64(sample.rows)).gram()
        masses = sample.masses(total)
        variance = masses @ gram.diagonal() - masses @ gram @ masses / total
        residuals = self._less_projections(gram, sample.rows)
        added, missed = missed_rows(residuals, masses, sample.weights, variance, most)
        if not added:
            return self, missed
        # The last landmarks matter least, so they make way.
        basis = stack_rows([as_float64(sample.rows[added]), self.basis])[: plan.n_basis]
        return type(self)(self.kernel, basis), missed

    @cached_property
    def gram(self) -> Array:
        return self.evaluator(self.basis).gram()

    @cached_property
    def span(self) -> Span:
        return Span.of(self.kernel, self.gram)

    @property
    def axes(self) -> Array:
        if self.mix is None:
            return self.span.axes[:, : self.span.coarse]
        return self.mix[:, :-1]

    @property
    def origin(self) -> Array:
        if self.mix is None:
            return self.span.origin
        return self.mix[:, -1] / self.mix[:, -1].sum()

    def precise(self) -> Self:
        # Scaled like the coordinates, the origin's values can be squared as they can.
        scale = float(abs(self.gram).max()) ** 0.5 or 1.0
        mix = np.column_stack([self.span.axes, self.span.origin / scale])
        return self.changed(precision=FLOAT64, mix=mix)

    @property
    def condition(self) -> float:
        cut = self.span.coarse < self.span.axes.shape[1]
        return np.inf if cut else self.span.condition

    @property
    def rank(self) -> int:
        return min(self.span.axes.shape[1], max(1, len(self.gram) - 1))

    @property
    def gains(self) -> Array:
        return squared_norms(self.axes)

    def embed(self, features: Array) -> Array:
        return matmul(features, self.axes)

    def weights(self, axes: Array) -> Array:
        return self.axes @ axes

    def residuals(self, rows: Rows) -> Array:
        gram = kernel_evaluator(self.kernel, as_float64(rows)).gram()
        return self._less_projections(gram, rows)

    def _less_projections(self, gram: Array, rows: Rows) -> Array:
        """Leave the dot products of the rows' offsets from the flat, in place."""
        at_origin = self.gram @ self.origin
        project = self.evaluator(self.basis).projector(
            np.column_stack([self.axes, self.origin])
        )
        values = join_spans(
            lambda span: project(as_float64(rows[span])), len(gram), 192
        )
        terms = values[:, -1] - at_origin @ self.origin / 2
        gram -= terms
        gram -= terms[:, None]
        values[:, :-1] -= at_origin @ self.axes
        return subtract_products(gram, values[:, :-1])

    def _whitened(self, sums: Sums) -> Sums:
        """Give the sums of the coordinates alone."""
        if self.mix is None:
            return sums.mapped(self.axes)
        return replace(sums, mean=sums.mean[:-1], scatter=sums.scatter[:-1, :-1])

    def moments(self, sums: Sums) -> Moments:
        whitened, at_origin = self._whitened(sums), self.gram @ self.origin
        start = at_origin @ self.axes
        step = whitened.mean - start
        mean_norm = float(at_origin @ self.origin + (2 * start + step) @ step)
        # The trace is Σ‖φ(x) - mean‖². Ours is not the true mean, so no term cancels.
        if self.mix is None:
            overlap = sums.mean @ self.origin
        else:
            overlap = sums.mean[-1] / self.mix[:, -1].sum()
        overlap += step @ whitened.mean
        trace = float(sums.diagonal - sums.weight * (2 * overlap - mean_norm))
        mean_weights = self.origin + self.axes @ step
        scatter = whitened.full_scatter()
        # Estimated sums need not keep this bound by themselves.
        trace = max(trace, float(scatter.trace()))
        return Moments(scatter, whitened.mean, mean_weights, mean_norm, trace)

    def signs(self, weights: Array, bias: Array, sums: Sums) -> Array:
        # With every row as a landmark, this is the exact method's rule.
        return extreme_signs(self.gram @ weights - bias, FLOAT64)
