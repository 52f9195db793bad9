"""The interface that the Nyström and Fourier methods share: m features of each row."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass, fields
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from ..._backends.choice import kernel_evaluator
from ..._backends.evaluator import Evaluator
from ..._backends.scatter import Scatter
from ..._data.arrays import FLOAT32, FLOAT64, Array, Rows, float_dtype, place
from ..._data.blocks import spans
from ..._kernels.kernel import Kernel
from ..._linalg.matmul import matmul
from ..._model.kernel_state import get_kernel_state, restore_kernel
from ..._model.members import (
    BOOLEAN,
    DOUBLE,
    INTEGER,
    TEXT,
    Members,
    State,
    row_members,
)
from ..._runtime.threads import blas_threads
from ..sample import Sample
from .sums import Sums


@dataclass(frozen=True)
class Plan:
    """How to choose a basis, as `KernelPCA`'s parameters say."""

    method: str
    kernel: (
        Kernel  # It has no frame yet, and its rule for gamma is still to be applied.
    )
    n_basis: int
    landmarks: Literal["kmeans", "uniform"] | Rows
    seed: int

    def members(self) -> State:
        given = not isinstance(self.landmarks, str)
        return {
            "method": self.method,
            **get_kernel_state(self.kernel),
            "n_basis": self.n_basis,
            **(
                row_members("given", self.landmarks)
                if given
                else {"rule": self.landmarks}
            ),
            "seed": str(self.seed),  # It may not fit in 64 bits.
        }

    @classmethod
    def restore(cls, members: Members, width: int, methods: tuple[str, ...]) -> Self:
        given = members.rows("given", None, width)
        return cls(
            members.choice("method", *methods),
            restore_kernel(members, width),
            members.take("n_basis", INTEGER),
            members.choice("rule", "kmeans", "uniform") if given is None else given,
            int(members.take("seed", TEXT)),
        )


class Moments(NamedTuple):
    """The rows' mean and scatter in feature space."""

    scatter: Array  # This is on the orthonormal axes that `Features.embed` uses.
    mean: Array  # So is this.
    mean_weights: Array
    mean_norm: float
    trace: float


@dataclass(frozen=True, eq=False)
class Features(ABC):
    """A kernel, with the landmarks or frequencies that stand in for it."""

    method: ClassVar[str]
    # The basis lies among the rows. So it can miss some, and serves for any gamma.
    has_landmarks: ClassVar[bool]
    is_bounded: ClassVar[bool] = False  # The features lie within ±1.

    kernel: Kernel
    basis: Rows
    precision: np.dtype = FLOAT64  # The products of float32 rows have it.
    # If there is one, the sums are of f(X, basis) @ mix, which keeps more digits.
    mix: Array | None = None
    rounded: bool = False  # The sums of float32 rows may be of features in 16 bits.

    def __getstate__(self) -> State:
        """Travel to a worker without any cached matrices."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    @abstractmethod
    def require_kernel(cls, kernel: Kernel) -> None:
        """Refuse a kernel that the method cannot stand in for."""

    @classmethod
    @abstractmethod
    def basis_size(cls, plan: Plan, rows: float) -> int:
        """How large the basis can get, for data of that many rows."""

    @classmethod
    @abstractmethod
    def follows_rows(cls, plan: Plan) -> bool:
        """Whether the basis is drawn from the rows."""

    @classmethod
    @abstractmethod
    def choose(cls, plan: Plan, kernel: Kernel, rows: Rows, masses: Array) -> Self:
        """Choose a basis for a framed kernel, from a sample."""

    def covering(self, plan: Plan, sample: Sample, total: float) -> tuple[Self, float]:
        """Mend the basis where it misses rows that matter, if the plan allows that.

        Also give the share of the variance that it then misses, or 0 if the basis
        does not follow the rows. `sample` stands for rows of `total` weight.
        """
        return self, 0.0

    @property
    def function(self) -> Kernel:
        """The f of f(X, basis)."""
        return self.kernel

    def evaluator(self, X: Rows) -> Evaluator:
        dtype = self.precision if float_dtype(X) == FLOAT32 else FLOAT64
        return kernel_evaluator(self.function, place(self.basis, X), dtype)

    @property
    def width(self) -> int:
        """The number of features in the sums."""
        return int(self.basis.shape[0] if self.mix is None else self.mix.shape[1])

    def adds_up_like(self, other: Features) -> bool:
        return (
            self.basis is other.basis
            and (self.precision, self.rounded) == (other.precision, other.rounded)
            and (self.mix is None) == (other.mix is None)
        )

    def compute(self, X: Rows) -> Array:
        """Return the features that the sums hold, for a block of finite float rows."""
        evaluator = self.evaluator(X)
        return (
            evaluator.features(X)
            if self.mix is None
            else evaluator.projector(self.mix)(X)
        )

    def add_up(
        self, X: Rows, block_rows: int, first_row: int = 0, weights: Array | None = None
    ) -> Sums:
        """X is from `as_rows`, and starts at position `first_row` of the data."""
        with blas_threads(), np.errstate(over="ignore", invalid="ignore"):
            scatter = Scatter(self.evaluator(X), X, self.mix, self.rounded)
            sums = Sums.of(scatter, X, block_rows, first_row, weights)
        self.kernel.require_finite(np.append(sums.scatter.diagonal(), sums.diagonal))
        return sums

    def changed(self, **changes: object) -> Self:
        """Change the precision or mix. `replace` would drop the cached matrices."""
        changed = copy(self)
        vars(changed).update(vars(self) | changes)
        return changed

    def members(self) -> State:
        return {
            **get_kernel_state(self.kernel),
            **row_members("basis", self.basis),
            "float32_tiles": self.precision == FLOAT32,
            "mix": self.mix,
            "rounded": self.rounded,
        }

    @classmethod
    def restore(cls, members: Members, width: int) -> Self:
        basis = members.required_rows("basis", None, width)
        return cls(
            restore_kernel(members, width),
            basis,
            FLOAT32 if members.take("float32_tiles", BOOLEAN) else FLOAT64,
            members.optional("mix", DOUBLE, basis.shape[0], None),
            members.take("rounded", BOOLEAN) and cls.is_bounded,
        )

    @abstractmethod
    def precise(self) -> Self:
        """Give the features whose sums keep the most digits."""

    @property
    @abstractmethod
    def condition(self) -> float:
        """By how much `embed` stretches one direction more than another, squared."""

    @property
    @abstractmethod
    def rank(self) -> int:
        """The number of independent coordinates."""

    @property
    @abstractmethod
    def gains(self) -> Array:
        """The squared length of what `embed` makes of each single feature."""

    @abstractmethod
    def embed(self, features: Array) -> Array:
        """Turn f(X, basis) into coordinates on orthonormal axes."""

    @abstractmethod
    def weights(self, axes: Array) -> Array:
        """Turn directions in those coordinates into weights on the basis."""

    @abstractmethod
    def residuals(self, rows: Rows) -> Array:
        """Give the kernel matrix of some rows, less the features' version of it."""

    @abstractmethod
    def moments(self, sums: Sums) -> Moments: ...

    @abstractmethod
    def signs(self, weights: Array, bias: Array, sums: Sums) -> Array:
        """Choose the components' signs, in a way that the rows' order cannot affect."""


def subtract_products(matrix: Array, rows: Array) -> Array:
    """Take rows @ rows.T from a matrix, in place and with no second one."""
    for span in spans(len(rows), 192):
        matrix[:, span] -= matmul(rows, rows[span].T)
    return matrix
