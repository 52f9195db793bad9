"""Kernels that the user computes: a whole matrix, or a function of rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

from .formula import Formula, Link, Metric
from .kernel import Kernel

# Distances from expanded squares have rounding errors of up to √eps of a typical one.
DISTANCE_ROUNDING = 1e-3


class Precomputed(Kernel):
    """Each row holds its kernel values with the training rows."""

    name = "precomputed"
    is_precomputed = True
    is_built_in = gives_distances = False

    @property
    def formula(self) -> Formula:
        """This one leaves rows as they are."""
        return Formula(Metric.DOT)


class PrecomputedDistance(Precomputed):
    """Each row holds its distances d from the training rows, and k = -d² / 2.

    Its features are d², so a model's weights carry the factor.
    """

    name = "precomputed_distance"
    needs_non_negative = clips_negative_eigenvalues = True
    accepts_sparse = False
    factor: ClassVar[float] = -0.5

    @property
    def formula(self) -> Formula:
        return Formula(
            Metric.DOT,
            Link.POWER,
            degree=2,
            non_negative=True,
            negative_tolerance=DISTANCE_ROUNDING,
            complete=True,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class CallableKernel(Kernel):
    """function(x, y, **keywords), for a pair of rows or of blocks of rows."""

    name = "callable"
    is_built_in = False
    overflow_advice = "It must return a finite number for every pair of rows."

    function: Callable[..., object]
    keywords: dict[str, object] = field(default_factory=dict)
    matrix_rows: bool = False  # Sparse rows came as a matrix, where * is a product.
    takes_blocks: bool = False
    # It takes all basis rows as its second block, or None for their own matrix.
    takes_whole_basis: bool = False
    object_rows: bool = False
    row_dtype: str | None = None  # It takes rows of this dtype, and fails on floats.

    @property
    def suits_scores(self) -> bool:
        return not self.object_rows and self.row_dtype is None

    @property
    def needs_whole_matrix(self) -> bool:
        return self.takes_whole_basis or not self.takes_blocks

    @property
    def takes_objects(self) -> bool:
        return self.object_rows
