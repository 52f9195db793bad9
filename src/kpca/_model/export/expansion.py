"""An expansion's values, as NumPy expressions that a graph can record.

The new rows X are a graph's `Value`, so no code here may branch on them or read their
shape. All arithmetic is float64: a float32 graph loses most of its digits to an offset.
"""

from typing import assert_never

import numpy as np

from ..._backends.differences import direct_metric, tamed
from ..._data.arrays import FLOAT64, Array, as_float64, dense
from ..._kernels.formula import Formula, Link, Metric, phases
from ..._kernels.framing import typical_distance
from ..expansion import Expansion, Subspace

# A constant term of this many times the rows' squared spread costs one digit.
MOST_OFFSET = 10


def row_sums(X: Array) -> Array:
    return X.sum(axis=1, keepdims=True)


def scores(expansion: Expansion, X: Array) -> Array:
    """What calling the expansion gives."""
    return _project(expansion, X, expansion.weights) - expansion.bias


def locate(subspace: Subspace, X: Array) -> tuple[Array, Array]:
    """What `Subspace.locate` gives, with the errors as a column."""
    products = _project(subspace, X, subspace.all_weights)
    Z = np.take(products, range(subspace.width), 1) - subspace.bias
    overlaps = np.take(products, [subspace.width], 1)
    own = _diagonal(subspace, X)
    return Z, own - 2 * overlaps + subspace.mean_norm - row_sums(Z * Z)


def entries_per_row(expansion: Expansion) -> int:
    """The size of the largest array that one new row leads to."""
    if expansion.basis is None:
        return expansion.size
    basis = as_float64(dense(expansion.basis))
    direct = _needs_differences(expansion.kernel.formula, basis)
    return max(*basis.shape, int(direct.sum()) * basis.shape[1])


def _project(expansion: Expansion, X: Array, weights: Array) -> Array:
    """f(X, basis) @ weights."""
    formula = expansion.kernel.formula
    if expansion.basis is None:
        return formula.apply(_shifted(formula, X)) @ weights
    basis = as_float64(dense(expansion.basis))
    if formula.link == Link.POWER_STEP and _is_near_origin(formula, basis):
        # Anchored, the sum is F(x) - F(centre), where the centre joins F's basis.
        plain, centre = expansion.kernel.plain().formula, expansion.centre[None]
        basis = np.vstack([basis, centre])
        weights = np.vstack([weights, -weights.sum(0)])
        ours, at_centre = (_by_products(plain, x, basis) @ weights for x in (X, centre))
        return ours - at_centre
    direct = _needs_differences(formula, basis)
    first, *others = (
        features(formula, X, basis[rows]) @ weights[rows]
        for features, rows in ((_by_products, ~direct), (_by_differences, direct))
        if rows.any()
    )
    return sum(others, first)


def _is_near_origin(formula: Formula, basis: Array) -> bool:
    """Whether the plain power, with far fewer nodes, keeps enough digits."""
    spread = formula.scale**2 * typical_distance(basis, formula.centre)
    offset = 0 if formula.tilt is None else float(formula.tilt @ formula.tilt)
    return offset + abs(formula.constant - offset) < MOST_OFFSET * spread


def _needs_differences(formula: Formula, basis: Array) -> Array:
    """Mark the basis rows whose metric cannot come from dot products."""
    match formula.metric:
        case Metric.DOT:
            return np.zeros(len(basis), bool)
        case Metric.SQUARED:
            _, terms = _side(formula, formula.shifted(basis))
            return -terms[:, 0] >= formula.far(FLOAT64)
        case Metric.MANHATTAN | Metric.CHI_SQUARED:
            return np.ones(len(basis), bool)
    assert_never(formula.metric)


def _by_products(formula: Formula, X: Array, basis: Array) -> Array:
    shifted = _shifted(formula, X)
    if formula.link == Link.SINE:
        return formula.apply(shifted @ basis.T, b=phases(len(basis)))
    (u, a), (v, b) = _side(formula, shifted), _side(formula, formula.shifted(basis))
    t = u @ v.T
    if formula.metric == Metric.SQUARED:
        t = (t + a + b.T).clip(max=0)
    return formula.apply(t, a, b.T)


def _by_differences(formula: Formula, X: Array, basis: Array) -> Array:
    t = direct_metric(formula, np.expand_dims(X, 2), basis.T, slice(None))
    _, a = _side(formula, _shifted(formula, X))
    _, b = _side(formula, formula.shifted(basis))
    return formula.apply(t, a, b.T)


def _side(formula: Formula, shifted: Array) -> tuple[Array, Array]:
    """The formula's u, and its row terms as a column."""
    u = formula.scale * formula.weighted(shifted)
    if formula.metric == Metric.SQUARED:
        u = tamed(u)
        return u, -0.5 * row_sums(u * u)
    if formula.tilt is None:
        return u, np.zeros((1, 1))
    return u, np.expand_dims(formula.terms(shifted), 1)


def _diagonal(expansion: Expansion, X: Array) -> Array:
    """k(x, x), as a column or as one number for all rows."""
    formula = expansion.kernel.formula
    if formula.metric != Metric.DOT or formula.link == Link.SINE:
        return formula.diagonal(np.zeros((1, 1)))
    u, a = _side(formula, _shifted(formula, X))
    return formula.apply(row_sums(u * u), a, a)


def _shifted(formula: Formula, X: Array) -> Array:
    if formula.unit:
        X = _divided(X, row_sums(abs(X)))  # The squares then stay in range.
        X = _divided(X, np.sqrt(row_sums(X * X)))
    return X if formula.centre is None else X - formula.centre


def _divided(X: Array, sizes: Array) -> Array:
    """Rows of zeros stay."""
    return X / np.where(sizes > 0, sizes, 1)
