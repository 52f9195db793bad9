"""Rows, packed for the native tiles of one formula."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .._data.arrays import FLOAT64, Array, Rows, dense, is_sparse, sparse_rows
from .._kernels.formula import Formula, Link, Metric
from .._kernels.framing import full_columns, some_columns
from .._native import BUILDS
from .._runtime.threads import threads_for

if TYPE_CHECKING:
    from .._native import products

# A thread does this many multiply-adds between two checks for Ctrl-C: 0.03 s with
# AVX-512, and well under a second on the baseline.
STRETCH = 2e9
# Dense tiles are faster unless fewer than this share of the entries are filled.
SPARSE_SHARE = 1 / 16
# Among sparse rows, a column that is fuller than this goes to dense tiles.
COMMON_SHARE = 1 / 6
COMMON_ROWS = 24  # Fewer basis rows do not repay setting those columns apart.
# Sparse rows with fewer entries than this share multiply a dense basis as they are.
GATHERED_SHARE = 1 / 3
# From this many columns on, integer dot products repay the search for them.
INTEGER_DEPTH = 24


class PackedBasis:
    """A basis that is packed once, and the way to pack other rows to meet it."""

    def __init__(
        self, formula: Formula, basis: Rows, dtype: np.dtype = FLOAT64
    ) -> None:
        self.formula, self.basis = formula, basis
        self.size, depth = basis.shape
        self.sparse = is_sparse(basis) and SPARSE_SHARE * depth > max(
            4, basis.size / self.size
        )
        self.dtype = FLOAT64 if self.sparse else dtype
        self.native = BUILDS[self.dtype]
        # One entry takes as long as this many multiply-adds.
        self.cost = 24 + (64 + 4 * basis.size // self.size if self.sparse else depth)
        if formula.metric == Metric.CHI_SQUARED:  # Each term has a division.
            self.cost *= 8
        if formula.link == Link.POWER and formula.offset:  # This is not vectorised.
            self.cost += 1000
        self.numbers = self._native_formula()
        # Among sparse rows, the fullest columns are worth dense dot products.
        self.common = np.empty(0, np.intp)
        expands = formula.metric in (Metric.DOT, Metric.SQUARED)
        if self.sparse and expands and self.size >= COMMON_ROWS:
            self.common = full_columns(basis, COMMON_SHARE)
        self.integers = (
            depth >= INTEGER_DEPTH
            and not self.sparse
            and formula.column_weights is None
            and formula.link != Link.SINE
            and not formula.unit
            and bool(self.native.IntegerRows.attempt(self.numbers, dense(basis[:1]), 1))
        )
        if self.integers:
            self.cost = 24 + depth * 2 // self.dtype.itemsize

    @cached_property
    def packed(self) -> products.Rows:
        threads = threads_for(self.basis.size * 32)
        if self.formula.link == Link.SINE:  # Each frequency stands twice in the basis.
            return self.native.DenseRows(self.numbers, self.basis[::2], threads, True)
        return self._pack(self.basis, threads, self.integers, right=True)

    def _native_formula(self) -> products.Formula:
        formula = self.formula
        if self.sparse:  # Such rows are shifted and weighted before they are packed.
            return self.native.Formula(formula, np.empty(0), np.empty(0))
        centre, tilt = (
            np.zeros(self.basis.shape[1]) if vector is None else vector
            for vector in (formula.centre, formula.tilt)
        )
        narrowed = self.basis.dtype.itemsize > self.dtype.itemsize
        weights = formula.column_weights
        return self.native.Formula(formula, centre, tilt, weights, narrowed)

    def dot_formula(self, depth: int) -> products.Formula:
        zeros = np.zeros(depth)
        return self.native.Formula(Formula(Metric.DOT), zeros, zeros)

    def pair(self, X: Rows, threads: int) -> tuple[products.Rows, products.Rows]:
        """Pack X, and give it with the basis packed in the same way."""
        if self.gathers(X):
            return self._gathering(X), self._floats if self.integers else self.packed
        right = self.packed
        left = self._pack(X, threads, type(right) is self.native.IntegerRows)
        return left, right if type(left) is type(right) else self._floats

    def gathers(self, X: Rows) -> bool:
        """Whether X stays sparse to meet a dense basis. A full centre would fill it."""
        if type(X) is np.ndarray or self.sparse or self.formula.metric != Metric.DOT:
            return False
        depth, centre = X.shape[1], self.formula.centre
        shifted = 0 if centre is None else np.count_nonzero(centre)
        return bool(X.size / X.shape[0] + shifted < GATHERED_SHARE * depth)

    def _gathering(self, X: Rows) -> products.Rows:
        formula = self.formula
        formula.require_domain(X)
        rows = sparse_rows(formula.shifted(X))
        scaled = rows if formula.scale == 1 else rows * formula.scale
        packed = self.native.GatheringRows(self.numbers, scaled)
        if formula.tilt is not None:
            packed.set_terms(np.asarray(formula.terms(rows), self.dtype))
        return packed

    def diagonal(self, X: Rows) -> Array:
        """k(x, x) for each row. Dense rows need no shifted copy."""
        formula = self.formula
        plain = formula.metric == Metric.DOT and formula.link != Link.SINE
        if (
            not plain
            or self.sparse
            or type(X) is not np.ndarray
            or X.dtype not in BUILDS
        ):
            return formula.diagonal(X)
        squares, terms = np.empty((2, len(X)))
        rows, threads = formula.normalised(X), threads_for(32 * X.size)
        self.native.own_products(self.numbers, rows, squares, terms, threads)
        with np.errstate(over="ignore", invalid="ignore"):
            return formula.apply(squares, terms, terms)

    @cached_property
    def _floats(self) -> products.Rows:
        """A basis of integers needs this form to meet other rows."""
        return self._pack(self.basis, threads_for(self.basis.size * 32), integers=False)

    def _pack(
        self, X: Rows, threads: int, integers: bool, right: bool = False
    ) -> products.Rows:
        """Only the basis is packed as the `right` side of the matrix."""
        if self.formula.non_negative:
            self.formula.require_domain(X)
        if self.sparse:
            return self._pack_sparse(X, threads, right)
        if type(X) is not np.ndarray:
            X = dense(X)
        if self.formula.unit:
            X = self.formula.normalised(X)
        if integers and (
            packed := self.native.IntegerRows.attempt(self.numbers, X, threads)
        ):
            if self.formula.tilt is not None:
                terms = self.formula.terms(self.formula.shifted(X))
                packed.set_terms(np.asarray(terms, self.dtype))
            return packed
        return self.native.DenseRows(self.numbers, X, threads)

    def _pack_sparse(self, X: Rows, threads: int, right: bool) -> products.Rows:
        formula = self.formula
        rows = sparse_rows(formula.weighted(formula.shifted(sparse_rows(X))))
        rows.sum_duplicates()
        common = None
        if self.common.size:
            columns = dense(some_columns(rows, self.common)) * self.numbers.exact_scale
            dots = self.dot_formula(len(self.common))
            common = self.native.DenseRows(dots, columns, threads)
        packed = self.native.SparseRows(self.numbers, rows, self._marks, common, right)
        if formula.tilt is not None:
            packed.set_terms(np.asarray(formula.terms(rows)))
        return packed

    @cached_property
    def _marks(self) -> Array:
        """Pages that hold no mark are never written, and so take no memory."""
        marks = np.zeros(self.basis.shape[1], np.uint8)
        marks[self.common] = 1
        return marks
