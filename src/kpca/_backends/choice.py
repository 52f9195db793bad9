"""Which back end computes a kernel, for rows of a given kind."""

from collections.abc import Callable

import numpy as np

from .._data.arrays import FLOAT32, FLOAT64, Array, Rows, is_tensor
from .._data.blocks import join_spans
from .._kernels.formula import Formula
from .._kernels.framing import distance_formula, spread_rows
from .._kernels.given import CallableKernel
from .._kernels.kernel import Kernel
from .callables import callable_evaluator
from .evaluator import Evaluator
from .tiles import TileEvaluator

# Sums of products of values within this factor of 1 stay in float32's range.
FLOAT32_REACH = 1e20
# float32 tiles serve if centring leaves at least this share of their largest value.
LEAST_KEPT = 1 / 20
CACHED_ENTRIES = 2**18  # A block of this many distances stays in the cache.


def formula_evaluator(
    formula: Formula, basis: Rows, dtype: np.dtype = FLOAT64
) -> Evaluator:
    """The back end for the device that `basis` is on."""
    if is_tensor(basis):
        from .gpu import TorchEvaluator

        return TorchEvaluator(formula, basis, dtype)
    return TileEvaluator(formula, basis, dtype)


def kernel_evaluator(
    kernel: Kernel, basis: Rows, dtype: np.dtype = FLOAT64
) -> Evaluator:
    if not isinstance(kernel, CallableKernel):
        return formula_evaluator(kernel.formula, basis, dtype)
    if is_tensor(basis):
        raise ValueError(
            f"A callable kernel runs on the CPU, but the rows are on {basis.device}. "
            'Move them, or compute the matrix and use kernel="precomputed".'
        )
    return callable_evaluator(kernel, basis)


def tile_dtype(kernel: Kernel, X: Rows, dtype: np.dtype) -> np.dtype:
    """`dtype`, unless float32 tiles would overflow or lose what centring keeps."""
    if dtype == FLOAT64 or not kernel.is_built_in:
        return dtype
    sample = kernel_evaluator(kernel, spread_rows(X, 24)).gram()
    size = np.abs(sample).max()
    sample -= sample.mean(axis=0)
    kept = np.abs(sample - sample.mean(axis=1)[:, None]).max()
    suits = 1 / FLOAT32_REACH < size < FLOAT32_REACH and kept > LEAST_KEPT * size
    return FLOAT32 if suits else FLOAT64


def nearest_function(rows: Rows) -> Callable[[Rows], Array]:
    """The function from points to their nearest row's index, on any device."""
    evaluator = formula_evaluator(distance_formula(rows), rows)
    step = max(24, CACHED_ENTRIES // evaluator.size)
    return lambda X: join_spans(
        lambda span: evaluator.features(X[span]).argmax(axis=1), X.shape[0], step
    )
