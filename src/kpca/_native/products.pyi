# The interface of each build of products.pyx, such as avx2_float32.

from enum import IntEnum
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

type _Reals = NDArray[np.floating[Any]]  # of the build's precision
type _Doubles = NDArray[np.float64]

class _Numbers(Protocol):
    @property
    def metric(self) -> IntEnum: ...
    @property
    def link(self) -> IntEnum: ...
    @property
    def scale(self) -> float: ...
    @property
    def constant(self) -> float: ...
    @property
    def degree(self) -> float: ...
    @property
    def offset(self) -> float: ...
    def far(self, dtype: np.dtype) -> float: ...
    def exact_scale(self, dtype: np.dtype) -> tuple[float, float]: ...

class Formula:
    def __init__(
        self,
        formula: _Numbers,
        centre: _Doubles,
        tilt: _Doubles,
        weights: _Doubles | None = None,
        narrowed: bool = False,
    ) -> None: ...
    @property
    def exact_scale(self) -> float: ...

class Rows:
    @property
    def formula(self) -> Formula: ...
    @property
    def count(self) -> int: ...
    def set_terms(self, terms: _Reals) -> None: ...

class DenseRows(Rows):
    def __init__(
        self, formula: Formula, x: _Reals, threads: int, frequencies: bool = False
    ) -> None: ...

class IntegerRows(Rows):
    @staticmethod
    def attempt(formula: Formula, x: _Reals, threads: int) -> IntegerRows | None: ...

class Transposed:
    def __init__(self, count: int, depth: int) -> None: ...
    @property
    def count(self) -> int: ...
    @property
    def depth(self) -> int: ...

class Rounded(Transposed):
    @staticmethod
    def step() -> float: ...

class SparseRows(Rows):
    def __init__(
        self,
        formula: Formula,
        x: csr_array,
        common: NDArray[np.uint8],
        common_rows: DenseRows | None,
        indexed: bool,
    ) -> None: ...

class GatheringRows(Rows):
    def __init__(self, formula: Formula | None, x: csr_array) -> None: ...
    def multiply(self, vectors: _Reals, out: _Reals, threads: int) -> None: ...

type _Formula = Formula
type _DenseRows = DenseRows
type _IntegerRows = IntegerRows
type _SparseRows = SparseRows
type _GatheringRows = GatheringRows
type _Transposed = Transposed
type _Rounded = Rounded

# A build is a module, which this protocol describes. A test holds the two alike.
class Build(Protocol):
    Metric: type[IntEnum]
    Link: type[IntEnum]
    Formula: type[_Formula]
    DenseRows: type[_DenseRows]
    IntegerRows: type[_IntegerRows]
    SparseRows: type[_SparseRows]
    GatheringRows: type[_GatheringRows]
    Transposed: type[_Transposed]
    Rounded: type[_Rounded]
    def wide_dots(
        self, formula: _Formula, x: _Reals, out: _Reals, threads: int
    ) -> None: ...
    def own_products(
        self,
        formula: _Formula,
        x: _Reals,
        squares: _Doubles,
        terms: _Doubles,
        threads: int,
    ) -> None: ...
    def nearest_centres(
        self,
        centres: Rows,
        rows: Rows,
        first: int,
        best: _Reals,
        owners: NDArray[np.intp],
        threads: int,
    ) -> None: ...
    def add_gaps(
        self,
        x: _Reals,
        owners: NDArray[np.intp],
        shares: _Doubles,
        members: _Doubles,
        out: _Doubles,
    ) -> None: ...
    def padded_width(self, width: int) -> int: ...
    def gram(self, left: Rows, right: Rows, out: _Reals, threads: int) -> None: ...
    def project(
        self,
        left: Rows,
        right: Rows,
        vectors: _Reals,
        out: _Doubles,
        threads: int,
        left_factor: Rows | None = None,
        right_factor: Rows | None = None,
    ) -> None: ...
    def symmetric_product(
        self,
        rows: Rows,
        block_table: NDArray[np.intp],
        block_size: int,
        stored: _Reals,
        is_filled: bool,
        vectors: _Reals,
        buffers: _Reals,
        out: _Doubles,
        threads: int,
    ) -> None: ...
    def transpose_block(self, x: _Reals, out: _Reals, threads: int) -> None: ...
    def pack_vectors(self, vectors: _Doubles, out: _Reals, threads: int) -> None: ...
    def begin_reduction(self, matrix: _Reals, work: _Reals) -> float: ...
    def reduce_rows(
        self, work: _Reals, factors: _Reals, start: int, stop: int
    ) -> float: ...
    def extreme_signs(
        self, x: _Doubles, tie: float, signs: _Doubles, threads: int
    ) -> None: ...
    def scale_columns(
        self, x: _Doubles, factors: _Doubles, out: _Reals, threads: int
    ) -> None: ...
    def centre_matrix(
        self, x: _Reals, shares: _Doubles, roots: _Doubles, means: _Doubles
    ) -> None: ...
    def all_finite(self, x: _Reals, threads: int) -> bool: ...
    def copy_finite(self, x: _Reals, out: _Reals, threads: int) -> bool: ...
    def shift_rows(
        self,
        x: _Reals,
        centre: _Doubles,
        weights: _Doubles,
        out: _Reals,
        sums: _Doubles,
        threads: int,
    ) -> None: ...
    def add_moments(
        self,
        x: _Reals,
        centre: _Doubles,
        roots: _Doubles | None,
        of_rows: bool,
        out: _Doubles,
        threads: int,
    ) -> None: ...
    def overlap_shifted(
        self, x: _Reals, centre: _Doubles, vectors: _Reals, out: _Doubles, threads: int
    ) -> None: ...
    def project_shifted(
        self,
        x: _Reals,
        centre: _Doubles,
        vectors: _Reals,
        bias: _Doubles,
        out: _Doubles,
        threads: int,
    ) -> None: ...
    def column_slopes(
        self,
        x: _Reals,
        columns: _Reals,
        pull: _Reals,
        chi_squared: bool,
        out: _Reals,
        threads: int,
    ) -> None: ...
    def matmul(
        self, a: _Reals, vectors: _Reals, out: _Doubles, threads: int, add: bool = True
    ) -> None: ...
    def copy_block(
        self,
        x: _Doubles,
        out: _Reals,
        threads: int,
        scales: _Doubles | None = None,
        left: _Doubles | None = None,
        right: _Doubles | None = None,
    ) -> None: ...
    def add_scatter(
        self,
        left: Rows,
        right: Rows,
        shift: _Reals,
        roots: _Reals,
        unit: float,
        features: _Transposed,
        scatter: _Doubles,
        total: _Doubles,
        threads: int,
    ) -> None: ...
