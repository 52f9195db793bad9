"""The expansion f(X, basis) @ weights - bias, which gives scores and inverts them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from .._backends.choice import CACHED_ENTRIES, kernel_evaluator
from .._backends.evaluator import Columns, Evaluator
from .._data.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Rows,
    cast,
    device_of,
    float_dtype,
    frozen,
    namespace,
    place,
    squared_norms,
)
from .._data.blocks import affordable_rows, join_spans
from .._data.validation import floats
from .._kernels.kernel import Kernel
from .._kernels.stationary import Sinusoids
from .._runtime.threads import THREAD_WORK, Job
from .kernel_state import get_kernel_state, restore_kernel
from .members import (
    BOOLEAN,
    DOUBLE,
    Members,
    State,
    require,
    row_members,
)

TWO_STRIPS = 48  # The native product needs this many rows to use two threads.


@dataclass(frozen=True, eq=False)
class Expansion:
    """Call it on a block of finite float rows, on any device, for float64 values."""

    kernel: Kernel  # This is f. For Fourier features it is `Sinusoids`.
    # Training rows, landmarks or frequencies. None if the rows are their own features.
    basis: Rows | None
    weights: Array
    bias: Array
    precision: np.dtype = FLOAT64  # Tiles have it when the new rows are float32 too.
    # The basis is the user's own array, which may change between calls.
    borrowed: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            vars(self)[name] = frozen(value)
        vars(self)["_cache"] = {}

    def __getstate__(self) -> State:
        """Travel to a worker without the cache, whose packed rows suit one CPU."""
        return vars(self) | {"_cache": {}}

    def __call__(self, X: Rows) -> Array:
        values = self._project(X, "weights") - place(self.bias, X)
        if not self.kernel.is_stationary:
            self.kernel.require_finite(values, float_dtype(X))
        return values

    @property
    def size(self) -> int:
        """The number of features, which is that of basis rows."""
        return len(self.weights)

    @property
    def width(self) -> int:
        """The number of values for each row."""
        return self.weights.shape[1]

    @property
    def dense_basis(self) -> Array:
        """The basis, for callers that have ruled out a sparse or missing one."""
        assert isinstance(self.basis, np.ndarray)
        return self.basis

    @property
    def centre(self) -> Array:
        """The kernel's centre. Sparse rows that need no shift have none, which is 0."""
        if self.kernel.centre is not None:
            return self.kernel.centre
        return np.zeros(self.size if self.basis is None else self.basis.shape[1])

    def map(
        self,
        function: Callable[[Rows], Array],
        X: Rows,
        label: str,
        missing: bool = False,
    ) -> Array:
        """Apply a function to X's rows as finite floats, in blocks that suit us.

        With `missing`, they may hold NaN. The joined results have the precision of X.
        """
        if self.borrowed:
            vars(self)["_cache"] = {}
        dtype = float_dtype(X)
        if X.shape[0] * self.size * (X.shape[1] + 32) < THREAD_WORK:
            return cast(function(floats(X, 0, missing)), dtype)
        with Job():
            rows = self.evaluator(floats(X[:1], 0, missing)).block_rows(self.width + 1)
            if self.basis is None and self.kernel.is_linear and type(X) is np.ndarray:
                # The work is mostly passes over the block, so it should stay in cache.
                rows = min(rows, CACHED_ENTRIES // self.size + TWO_STRIPS)
            return join_spans(
                lambda span: cast(
                    function(floats(X[span], span.start, missing)), dtype
                ),
                X.shape[0],
                affordable_rows(X, rows),
                label,
            )

    def cached[Made](
        self, name: str, X: Rows, make: Callable[[np.dtype], Made]
    ) -> Made:
        """Keep what `make` gives for the tiles' dtype and the device that suit X.

        Racing threads make the same. What is kept must not refer back to the
        expansion, or its rows would outlive it until the next garbage collection.
        """
        cache, key = self.__dict__["_cache"], (name, X.dtype, device_of(X))
        if key not in cache:
            cache[key] = make(self.precision if float_dtype(X) == FLOAT32 else FLOAT64)
        return cache[key]

    def evaluator(self, X: Rows) -> Evaluator:
        def make(dtype: np.dtype) -> Evaluator:
            if self.basis is None:
                return Columns(self.kernel.formula, self.size, dtype)
            return kernel_evaluator(self.kernel, place(self.basis, X), dtype)

        return self.cached("evaluator", X, make)

    def _project(self, X: Rows, weights: str) -> Array:
        return self.cached(
            weights, X, lambda _: self.evaluator(X).projector(getattr(self, weights))
        )(X)

    def members(self) -> State:
        return {
            **get_kernel_state(self.kernel.underlying),
            **row_members("basis", self.basis),
            "weights": self.weights,
            "bias": self.bias,
            "float32_tiles": self.precision == FLOAT32,
        }

    @staticmethod
    def restore(members: Members, n_features: int) -> Expansion:
        weights = members.take("weights", DOUBLE, None, None)
        size, width = weights.shape
        require(min(size, n_features) > 0, "it has no rows or no columns")
        kernel = restore_kernel(members, n_features)
        basis = members.rows("basis", size, n_features)
        if basis is None:
            own_features = kernel.is_linear or kernel.is_precomputed
            require(own_features and size == n_features, "basis is missing")
        else:
            require(not kernel.is_precomputed, "a precomputed kernel has no basis")
        bias = members.take("bias", DOUBLE, width)
        precision = FLOAT32 if members.take("float32_tiles", BOOLEAN) else FLOAT64
        return Expansion(kernel, basis, weights, bias, precision)


@dataclass(frozen=True, eq=False, kw_only=True)
class Subspace(Expansion):
    """An expansion whose values are scores: on orthonormal axes through the mean."""

    # The training rows' mean in feature space has these weights on the basis.
    mean_weights: Array
    mean_norm: float  # This is its squared length.

    @cached_property
    def all_weights(self) -> Array:
        """The point with scores z is these weights on the basis, times (z, 1)."""
        return np.column_stack([self.weights, self.mean_weights])

    def locate(self, X: Rows, check: bool = True) -> tuple[Array, Array]:
        """Give the scores, and the squared distances from the subspace."""
        products = self._project(X, "all_weights")
        with np.errstate(over="ignore", invalid="ignore"):
            scores = products[:, :-1] - place(self.bias, X)
            own = self.evaluator(X).diagonal(X)
            errors = own - 2 * products[:, -1] + self.mean_norm - squared_norms(scores)
        if check:
            self.kernel.require_finite(errors)
        return scores, errors

    def truncate(self, count: int) -> Self:
        weights = self.weights[:, :count].copy()
        return replace(self, weights=weights, bias=self.bias[:count])

    def members(self) -> State:
        mean = {"mean_weights": self.mean_weights, "mean_norm": float(self.mean_norm)}
        return super().members() | mean

    @staticmethod
    def restore(members: Members, n_features: int, periodic: bool = False) -> Subspace:
        """If it is `periodic`, the basis holds the kernel's frequencies."""
        plain = Expansion.restore(members, n_features)
        kernel = plain.kernel
        framed = kernel.centre is not None
        require(kernel.is_built_in or not framed, "centre does not suit the kernel")
        if periodic:
            paired = isinstance(plain.basis, np.ndarray) and plain.size % 2 == 0
            problem = "its kernel or basis does not suit Fourier features"
            require(kernel.has_frequencies and paired, problem)
        return Subspace(
            Sinusoids.of(kernel) if periodic else kernel,
            plain.basis,
            plain.weights,
            plain.bias,
            plain.precision,
            mean_weights=members.take("mean_weights", DOUBLE, plain.size),
            mean_norm=members.take("mean_norm", DOUBLE),
        )


def with_ones(Z: Array) -> Array:
    """Give (z, 1) for each row of scores, as `Subspace.all_weights` takes them."""
    xp = namespace(Z)
    return xp.column_stack([Z, xp.ones(len(Z), dtype=Z.dtype, device=Z.device)])
