"""A smaller model with the same components, by least squares on a few landmarks."""

from dataclasses import replace

import numpy as np

from .._backends.choice import kernel_evaluator
from .._data.arrays import FLOAT32, Array, Rows, as_float64, host, squared_norms
from .._data.blocks import row_blocks
from .._data.weights import WeightTotals
from .._linalg.matmul import matmul
from .._model.expansion import Expansion, Subspace
from .._runtime.memory import Budget
from .features.coverage import Rarity
from .features.interface import Plan
from .features.landmarks import ROWS_PER_LANDMARK
from .features.nystrom import Nystrom
from .features.precision import float32_errors, is_single
from .features.span import Span
from .fit import Fit
from .sample import Sample
from .streaming.sizes import Sizes
from .streaming.survey import Survey

# If the rows are only a sample, one in this many is set aside to measure the error.
HELD_OUT = 5
FLOAT32_ROWS = 512  # These show whether float32 tiles would do.
# Even a basis that misses nothing is held this much to its values at the landmarks,
# which is about the rounding error of its whitened sums.
LEAST_RIDGE = 1e-9


def compress(fit: Fit, n_basis: int, seed: int, budget: Budget) -> Fit:
    """Give the fit on `n_basis` landmarks whose scores are nearest to this one's."""
    model, old = fit.model, fit.model.subspace
    if model.kernel.is_precomputed:
        raise ValueError(
            "compress needs to evaluate the kernel on landmarks, which a precomputed "
            "kernel cannot. Fit the rows with a named or callable kernel."
        )
    if not fit.has_sample:
        raise ValueError(
            "compress needs a sample of the training rows, and a pickle of a Fourier "
            "fit holds none. Fit again, and call compress before pickling."
        )
    if old.basis is None:  # It holds no rows, only an axis for each component.
        return replace(fit, compression_error=0.0)
    if n_basis <= (count := int((model.eigenvalues > 0).sum())):
        raise ValueError(
            f"{n_basis} landmarks cannot span {count} components. Raise n_basis to "
            "several times that, or truncate the model first."
        )
    subspace, error = old, 0.0
    if n_basis < old.size or old.kernel is not model.kernel:
        plan = Plan("nystrom", model.kernel, n_basis, "kmeans", seed)
        subspace, error = _compressed_scores(fit, plan, budget)
    inverse = model.inverse
    if inverse is not None and n_basis < inverse.size:
        plan = Plan("nystrom", inverse.kernel, n_basis, "kmeans", seed)
        inverse = _compressed_inverse(inverse, plan, budget)
    smaller = replace(
        model,
        subspace=subspace,
        method="nystrom",
        trace=model.eigenvalue_sum,
        inverse=inverse,
    )
    assert subspace.basis is not None
    return Fit(
        smaller,
        fit.dtype,
        subspace.basis,
        alpha=fit.alpha,
        # Errors of repeated compressions are about independent.
        compression_error=float(np.hypot(error, fit.compression_error or 0)),
        known_error=fit.error,
    )


def _compressed_scores(fit: Fit, plan: Plan, budget: Budget) -> tuple[Subspace, float]:
    """Also give the relative error of the scores, over the training rows."""
    rows, old = host(fit.rows), fit.model.subspace
    masses = fit.row_weights if fit.masses is None else fit.masses
    masses = np.ones(rows.shape[0]) if masses is None else masses
    exact = fit.eigenvectors is not None
    scores = as_float64(fit.scores()) if exact else _values(old, rows)
    fitted = judged = masses
    if fit.masses is not None and (fit.masses != fit.row_weights).any():
        # Each of these rows stands for others, which the new model has not seen.
        aside = np.arange(len(masses)) % HELD_OUT == HELD_OUT - 1
        fitted, judged = masses * ~aside, masses * (aside if aside.any() else 1)
    subspace = _regression(old, plan, rows, fitted, scores, budget)
    if is_single(plan.kernel, subspace.basis, rows):
        some = rows[:: rows.shape[0] // FLOAT32_ROWS + 1]
        if float32_errors(plan.kernel, subspace.basis, subspace.weights, some):
            subspace = replace(subspace, precision=FLOAT32)
    size = judged @ squared_norms(scores)
    scores -= _values(subspace, rows)
    return subspace, float(np.sqrt(judged @ squared_norms(scores) / (size or np.inf)))


def _compressed_inverse(inverse: Expansion, plan: Plan, budget: Budget) -> Expansion:
    scores = Sample.of(inverse.basis, ROWS_PER_LANDMARK * plan.n_basis).rows
    rows, masses = _values(inverse, scores), np.ones(len(scores))
    new = _regression(inverse, plan, scores, masses, rows, budget)
    return Expansion(new.kernel, new.basis, new.weights, new.bias)


def _values(expansion: Expansion, rows: Rows) -> Array:
    """Evaluate in float64, whatever the rows' dtype."""
    parts = row_blocks(
        rows, expansion.evaluator(as_float64(rows[:1])).block_rows(1), "scores"
    )
    return np.concatenate([expansion(as_float64(block)) for _, block in parts])


def _regression(
    old: Expansion,
    plan: Plan,
    rows: Rows,
    masses: Array,
    targets: Array,
    budget: Budget,
) -> Subspace:
    """Fit the `targets`, which are old(rows), by an expansion on landmarks.

    Least squares alone would be free to swing between the rows. So it is held towards
    the projection of `old` on the landmarks, as much as a row's unexplained variance
    warrants. That is the posterior mean of a Gaussian process with this kernel.
    """
    kernel, sizes = plan.kernel, Sizes.of(plan, rows, rows.shape[0], budget)
    features = _landmarks(plan, rows, masses, sizes)
    landmarks, gram = features.basis, features.gram
    definite = kernel.is_definite
    span = features.span if definite else Span.of(kernel, gram, indefinite=True)
    axes, signs = span.axes[:, : span.coarse], span.signs[: span.coarse]
    sums = features.add_up(rows, sizes.block, weights=masses)
    centre = masses @ targets / sums.weight
    products = np.zeros((len(gram), targets.shape[1]))
    for part, block in row_blocks(rows, sizes.block, "products"):
        weighted = (targets[part] - centre) * masses[part, None]
        project = kernel_evaluator(kernel, as_float64(block)).projector(weighted)
        products += project(landmarks)

    mean = span.origin + span.interpolant(sums.mean - gram @ span.origin)
    variance = sums.diagonal - sums.weight * (2 * sums.mean - gram @ mean) @ mean
    scatter = sums.mapped(axes).scatter
    missed = abs(variance - signs @ scatter.diagonal()) / np.count_nonzero(masses)
    ridge = max(missed, LEAST_RIDGE * scatter.diagonal().max()) or 1.0
    projection = signs[:, None] * matmul(axes.T, _values(old, landmarks) - centre)
    scatter.flat[:: len(scatter) + 1] += ridge
    right = matmul(axes.T, products) + ridge * projection
    weights = matmul(axes, np.linalg.solve(scatter, right))

    if isinstance(old, Subspace) and old.kernel is kernel and old.basis is not rows:
        # The old model knows the mean of all the training rows.
        whole = Expansion(kernel, old.basis, old.mean_weights[:, None], np.zeros(1))
        values = _values(whole, landmarks)[:, 0]
        mean = span.origin + span.interpolant(values - gram @ span.origin)
    bias, norm = sums.mean @ weights - centre, float(mean @ gram @ mean)
    return Subspace(kernel, landmarks, weights, bias, mean_weights=mean, mean_norm=norm)


def _landmarks(plan: Plan, rows: Rows, masses: Array, sizes: Sizes) -> Nystrom:
    kernel, total = plan.kernel, float(masses.sum())
    uniform = Sample.of(rows, sizes.drawn, weights=masses)
    features = Nystrom.choose(plan, kernel, uniform.rows, uniform.masses(total))
    if not kernel.is_definite:  # Without distances, no row can be called distant.
        return features
    rarity = Rarity.of(kernel, uniform.rows[: sizes.pilots], sizes.block)
    rare = Sample.of(rows, sizes.inspected, weights=masses, rarity=rarity)
    inspected = Survey(uniform, rare, rows.shape[0], WeightTotals(total)).inspected(
        sizes
    )
    return features.covering(plan, inspected, total)[0]
