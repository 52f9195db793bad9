"""Nyström and Fourier fits end alike: in a PCA of m features, from their sums."""

from dataclasses import dataclass

import numpy as np

from ..._backends.choice import kernel_evaluator
from ..._data.arrays import FLOAT32, FLOAT64, Array, Rows, float_dtype, is_sparse
from ..._data.blocks import cached_rows, join_spans
from ..._linalg.operator import Matrix
from ..._linalg.request import Request
from ..._linalg.spectrum import solve
from ..._model.expansion import Subspace
from ..._model.members import DOUBLE, Members, State, row_members
from ..._model.model import Model
from ..._runtime.threads import blas_threads
from ..fit import Fit
from ..gamma import warn_if_near_identity
from .sizes import Sizes
from .sketch import Sketch

# float32's rounding error is this many times float64's.
COARSER = float(np.finfo(FLOAT32).eps / np.finfo(FLOAT64).eps)
SIMILARITY_ROWS = 256  # These show whether the kernel matrix is near the identity.


@dataclass(frozen=True)
class Shown:
    """The scores that a user last saw of a stream. Later ones keep their signs."""

    rows: Rows
    scores: Array  # Each row's are multiplied by its mass.

    @classmethod
    def of(cls, fit: Fit) -> Shown:
        subspace, model = fit.model.subspace, fit.model
        if not fit.has_sample:  # Fourier scores are as distinct on any scattered rows.
            scales = (2 * model.n_features * model.kernel.gamma or 1) ** -0.5
            shape = min(SIMILARITY_ROWS, subspace.size), model.n_features
            rows = subspace.centre + np.random.default_rng(0).normal(0, scales, shape)
            return cls(rows, _scores(subspace, rows))
        assert fit.masses is not None
        return cls(
            fit.rows, _scores(fit.model.subspace, fit.rows) * fit.masses[:, None]
        )

    def flips(self, scores: Array) -> Array:
        """Give -1 for each column of new scores that runs against the old one."""
        count, flips = self.scores.shape[1], np.ones(scores.shape[1])
        overlaps = np.einsum(
            "ij,ij->j", scores[:, :count], self.scores[:, : len(flips)]
        )
        flips[: len(overlaps)] = np.where(overlaps < 0, -1, 1)
        return flips

    def members(self) -> State:
        return row_members("rows", self.rows) | {"scores": self.scores}

    @classmethod
    def restore(cls, members: Members, width: int) -> Shown:
        scores = members.take("scores", DOUBLE, None, None)
        return cls(members.required_rows("rows", len(scores), width), scores)


def _scores(subspace: Subspace, rows: Rows) -> Array:
    return join_spans(
        lambda span: subspace(rows[span]), rows.shape[0], cached_rows(rows)
    )


def solve_sketch(
    sketch: Sketch, request: Request, sizes: Sizes, shown: Shown | None = None
) -> Fit:
    features, survey = sketch.features, sketch.survey
    unit = survey.weight_totals.unit
    sums, weight = sketch.sums.scale(1 / unit), survey.weight / unit
    moments, kernel = features.moments(sums), features.kernel
    operator = Matrix(moments.scatter)
    if features.precision == FLOAT32:  # The sums carry its rounding error.
        operator.hidden_norm = COARSER * float(moments.scatter.diagonal().max())
    values, axes, solver = solve(operator, request, definite=True, total=moments.trace)
    values, axes = request.sized(survey.count, values, axes * (values > 0))
    with blas_threads(len(sums.mean) ** 2 * len(values)):
        weights, bias = features.weights(axes), moments.mean @ axes
        signs = features.signs(weights, bias, sums)

    def signed(signs: Array) -> Subspace:
        return Subspace(
            features.function,
            features.basis,
            weights * signs,
            bias * signs,
            features.precision,
            mean_weights=moments.mean_weights,
            mean_norm=moments.mean_norm,
        )

    if shown is not None:
        signs = signs * shown.flips(_scores(signed(signs), shown.rows))
    sample = survey.checked(sizes)
    model = Model(
        signed(signs),
        features.method,
        values,
        moments.trace,
        n_samples=survey.count if survey.count == weight else weight,
        n_features=sample.rows.shape[1],
        sparse=is_sparse(sample.rows),
    )
    if kernel.is_stationary:
        some = kernel_evaluator(
            kernel.plain(), survey.uniform.rows[: min(SIMILARITY_ROWS, sizes.check)]
        )
        warn_if_near_identity(kernel, survey.count, some.gram().mean(axis=1))
    return Fit(
        model,
        float_dtype(sample.rows),
        sample.rows,
        row_weights=sample.weights / unit,
        masses=sample.masses(survey.weight) / unit,
        known_error=sketch.hidden_error.leading,
        solver=solver,
    )
