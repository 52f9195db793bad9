"""The back end for a kernel that is a Python function, of two rows or two blocks."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._data.arrays import (
    FLOAT64,
    Array,
    Rows,
    as_float64,
    dense,
    frozen,
    is_sparse,
    sparse_rows,
)
from .._data.blocks import join_spans, spans
from .._kernels.distances import resembles_distances
from .._kernels.framing import spread_rows
from .._kernels.given import CallableKernel
from .._linalg.operator import Centred, Matrix, Operator
from .._runtime.report import progress
from .._runtime.threads import restore_blas_threads
from .evaluator import Evaluator
from .strips import Strips

# A block of the matrix has this many rows and columns. Its 2 MB, and the function's
# temporary arrays of that size, stay in the cache.
BLOCK = 512
TRIAL_ROWS = 8
# A kernel that is estimated by sampling differs from its mirror image by less.
MOST_ASYMMETRY = 0.2
DIAGONAL_BLOCK = 32  # Only the diagonal of such a block is used.


def callable_evaluator(kernel: CallableKernel, basis: Rows) -> Evaluator:
    if kernel.takes_whole_basis:
        return WholeEvaluator(kernel, basis)
    return (BlockEvaluator if kernel.takes_blocks else PairEvaluator)(kernel, basis)


def suited_to_rows(kernel: CallableKernel, X: Any, rows: Rows) -> CallableKernel:
    """Settle the form in which the function gets rows, by trying it on a few.

    Floats are the rule, since differences of integers wrap around. A function that
    cannot take floats, as when it uses & or indexes a table, gets the rows' own dtype.
    """
    if not (type(rows) is np.ndarray or is_sparse(rows)):
        return kernel  # They are on a cluster or a card.
    dtype = X.dtype if is_sparse(X) else rows.dtype
    kernel = replace(kernel, object_rows=dtype.kind == "O")
    sample = spread_rows(rows, TRIAL_ROWS)
    if sample.shape[0] < TRIAL_ROWS and dtype.kind not in "iub":
        return kernel  # There is nothing to learn from so few.
    if not kernel.object_rows and not np.isfinite(abs(sample).max()):
        return kernel  # Such rows are about to be refused.
    try:
        _require_kernel(kernel, sample)
    except TypeError, IndexError:
        if dtype.kind not in "iub":
            raise
        kernel = replace(kernel, row_dtype=dtype.name)
        _require_kernel(kernel, sample)
    return kernel


def _require_kernel(kernel: CallableKernel, sample: Rows) -> None:
    """Refuse a function that is clearly asymmetric, or clearly a distance."""
    matrix = callable_evaluator(kernel, sample).features(sample)
    if len(matrix) < TRIAL_ROWS or not np.isfinite(matrix).all():
        return
    centred = Centred(Matrix(matrix)).dense()
    rounding = np.finfo(np.float32).eps * np.linalg.norm(matrix)
    lopsided = np.linalg.norm(matrix - matrix.T)
    if lopsided > MOST_ASYMMETRY * np.linalg.norm(centred) + 10 * rounding:
        raise ValueError(
            "The callable kernel is not symmetric: k(x, y) differs from k(y, x). "
            "Return the mean of the two."
        )
    if resembles_distances(matrix):
        raise ValueError(
            "The callable kernel looks like a distance: it is 0 between a row and "
            "itself, and larger elsewhere. Return a similarity, such as -d**2 / 2 or "
            "np.exp(-gamma * d**2). If it is a similarity already, add 1 to it, which "
            "centring removes."
        )


class _CallableEvaluator(Evaluator):
    def __init__(self, kernel: CallableKernel, basis: Rows) -> None:
        self.kernel, self.size, self.sparse = kernel, basis.shape[0], is_sparse(basis)
        self.basis = self._as_given(basis)

    def _as_given(self, X: Rows) -> Any:
        """Put rows in the form that the function takes."""
        kernel = self.kernel
        if kernel.object_rows:
            return list(X[:, 0])
        X = sparse_rows(X, kernel.matrix_rows) if self.sparse else dense(X)
        if kernel.row_dtype is None:
            return frozen(as_float64(X) if kernel.takes_blocks else X)
        with np.errstate(invalid="ignore"):
            given = X.astype(kernel.row_dtype)
        if (given != X).sum():
            raise ValueError(
                f"The kernel takes rows of {kernel.row_dtype}, like the training rows, "
                "but X holds other values."
            )
        return frozen(given)


class PairEvaluator(_CallableEvaluator):
    """Calls the function once for each pair of rows."""

    def _as_given(self, X: Rows) -> list[Any]:
        rows = super()._as_given(X)
        if self.sparse:
            return [rows[i : i + 1] for i in range(rows.shape[0])]
        return list(rows)

    def _values(self, x: object, rows: list[object]) -> Array:
        function, keywords = self.kernel.function, self.kernel.keywords
        values = [function(x, y, **keywords) for y in rows]
        try:
            if is_sparse(values[0]):
                values = [dense(value) for value in values]
            return np.array(values, FLOAT64).reshape(len(rows))
        except TypeError, ValueError:
            raise ValueError(
                "A callable kernel takes two rows and must return one number; this one "
                f"returned {values[0]!r}. If it takes blocks of rows, pass "
                "kpca.blockwise(function)."
            ) from None

    @restore_blas_threads()
    def features(self, X: Rows) -> Array:
        return np.array([self._values(x, self.basis) for x in self._as_given(X)])

    @restore_blas_threads()
    def diagonal(self, X: Rows) -> Array:
        return np.concatenate([self._values(x, [x]) for x in self._as_given(X)])

    @restore_blas_threads()
    def gram(self) -> Array:
        matrix = np.empty((self.size, self.size))
        for i in progress(range(self.size), "kernel rows"):
            matrix[i, i:] = matrix[i:, i] = self._values(self.basis[i], self.basis[i:])
        return matrix


class BlockEvaluator(_CallableEvaluator):
    """Calls the function on blocks, and need not hold the whole matrix."""

    cost = 300

    def _values(self, A: Any, B: Any) -> Array:
        with restore_blas_threads():
            result = self.kernel.function(A, B, **self.kernel.keywords)
        values, shape = (
            np.asarray(dense(result), FLOAT64),
            (_count(A), _count(A if B is None else B)),
        )
        if values.shape != shape:
            raise ValueError(
                f"A blockwise kernel must return a matrix of shape {shape} for blocks "
                f"of those many rows; this one returned shape {values.shape}."
            )
        return values

    def _fill(self, A: Any, out: Array) -> Array:
        """Write the kernel between A and as many basis rows as `out` has columns."""
        for columns in spans(out.shape[1], BLOCK * BLOCK // len(out)):
            out[:, columns] = self._values(A, self.basis[columns])
        return out

    def features(self, X: Rows) -> Array:
        rows, out = self._as_given(X), np.empty((X.shape[0], self.size))
        for span in spans(len(out), BLOCK):
            self._fill(rows[span], out[span])
        return out

    def block_rows(self, width: int) -> int:
        return max(super().block_rows(width), 64)

    def diagonal(self, X: Rows) -> Array:
        rows = self._as_given(X)
        return join_spans(
            lambda span: self._values(rows[span], rows[span]).diagonal(),
            X.shape[0],
            DIAGONAL_BLOCK,
        )

    def gram(self) -> Array:
        return self.operator().dense()

    def operator(self) -> Operator:
        return Strips(self.size, lambda span, out: self._fill(self.basis[span], out))


class WholeEvaluator(BlockEvaluator):
    """Gives the function all basis rows at once, as its values may depend on them."""

    def features(self, X: Rows) -> Array:
        return self._values(self._as_given(X), self.basis).copy()

    def gram(self) -> Array:
        return self._values(self.basis, None).copy()

    def operator(self) -> Operator:
        return Evaluator.operator(self)


def _count(rows: Any) -> int:
    return len(rows) if isinstance(rows, list) else rows.shape[0]
