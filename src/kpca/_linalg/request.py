"""The parameters of a fit that concern its eigenproblem."""

from dataclasses import dataclass, field

import numpy as np

from .._data.arrays import FLOAT32, Array
from .._runtime.memory import Budget
from .operator import Operator
from .target import Target

# The default relative residuals give the stated accuracy, unless eigenvalues are close.
FLOAT64_TOL, FLOAT32_TOL = 1e-9, 1e-4


@dataclass(frozen=True)
class Request:
    """What to solve for, and how. Most fields are `KernelPCA`'s parameters."""

    n_components: int | float | None = None
    eigen_solver: str = "auto"
    tol: float = 0
    max_iter: int | None = None
    remove_zero_eig: bool = False
    budget: Budget = field(default_factory=Budget)
    is_float32: bool = False  # All pairs of a centred matrix, for float32 rows.

    def first_count(self, size: int) -> int:
        if isinstance(self.n_components, float):
            return min(size, 24)
        return min(size, self.n_components or size)

    def target(
        self, operator: Operator, total: float | None = None, count: int | None = None
    ) -> Target:
        """A fraction of components is one of `total`, by default the trace.

        `count` is an estimate of the number of components that it takes.
        """
        tol = self.tol or (FLOAT32_TOL if operator.dtype == FLOAT32 else FLOAT64_TOL)
        count, share = count or self.first_count(operator.size), self.n_components
        if not isinstance(share, float):
            return Target(count, tol)
        return Target(
            count, tol, lambda: share * (operator.trace() if total is None else total)
        )

    def sized(self, rows: int, *arrays: Array) -> list[Array]:
        """Results from a problem of another size, cut or padded with zero components
        to as many as the kernel matrix of `rows` rows would give."""
        count = min(rows, arrays[0].shape[-1])
        if isinstance(self.n_components, int) and not self.remove_zero_eig:
            count = min(rows, self.n_components)
        results = [np.zeros((*array.shape[:-1], count)) for array in arrays]
        for result, array in zip(results, arrays, strict=True):
            result[..., : array.shape[-1]] = array[..., :count]
        return results
