"""What every kernel says about itself."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

import numpy as np

from .._data.arrays import FLOAT64, Array, Rows, namespace, stored_entries
from .formula import Formula, Metric
from .framing import median_row, spread_rows


@dataclass(frozen=True, eq=False, kw_only=True)
class Kernel:
    """A kernel, and the frame in which it is computed.

    The frame is a `centre` that rows are shifted by, and a choice of anchoring.
    Centring removes any term that depends on x alone or on y alone. An `anchored`
    kernel leaves such terms out from the start, where they would swamp the rest.

    A subclass overrides what it has. Whatever it leaves alone is refused. It
    needs the dataclass decorator only if it adds fields.
    """

    name: ClassVar[str]
    is_built_in: ClassVar[bool] = True  # It has a `formula`.
    is_precomputed: ClassVar[bool] = False  # Its rows are the kernel's values.
    is_linear: ClassVar[bool] = False  # Its features are the shifted rows.
    # It depends on a distance alone, and lies between 0 and k(x, x) = 1.
    is_stationary: ClassVar[bool] = False
    uses_gamma: ClassVar[bool] = False
    # It can be evaluated on any rows, and may be definite on them. Nyström and the
    # detector need that.
    gives_distances: ClassVar[bool] = True
    needs_non_negative: ClassVar[bool] = False  # It refuses negative entries.
    accepts_sparse: ClassVar[bool] = True
    # Requested components with negative eigenvalues become 0, rather than an error.
    clips_negative_eigenvalues: ClassVar[bool] = False
    has_frequencies: ClassVar[bool] = False
    # The distance that the median rule for gamma measures.
    gamma_metric: ClassVar[Metric] = Metric.SQUARED
    default_gamma: ClassVar[float | None] = None  # None is 1 over the columns.
    options: ClassVar[tuple[str, ...]] = ()  # `kernel_params` may set these fields.
    overflow_advice: ClassVar[str] = "Scale the columns, or pass float64 rows."

    gamma: float = 1.0
    gamma_rule: str | None = None  # "median" or "scale", if one of them chooses gamma
    centre: Array | None = None
    anchored: bool = False

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, object]) -> Self:
        """Build the kernel from those of `parameters` that are its fields."""
        names = parameters.keys() & {field.name for field in fields(cls)}
        return cls(**{name: parameters[name] for name in names})  # type: ignore[arg-type]

    @property
    def formula(self) -> Formula:
        raise NotImplementedError(f"The {self.name} kernel has no formula.")

    @property
    def is_definite(self) -> bool:
        """Whether it is positive semi-definite on all data."""
        return self.is_linear or self.is_stationary

    @property
    def has_preimages(self) -> bool:
        return False

    @property
    def takes_objects(self) -> bool:
        """Whether its rows are any objects, as `object_rows` holds them."""
        return False

    @property
    def needs_whole_matrix(self) -> bool:
        """Whether an exact fit must compute and hold the matrix all at once."""
        return False

    @property
    def underlying(self) -> Kernel:
        """The kernel that this one stands in for, which is usually itself."""
        return self

    @property
    def shown_gamma(self) -> float | Array:
        """Gamma as users give it."""
        return self.gamma

    @property
    def suits_scores(self) -> bool:
        """Whether it also makes sense on scores, as a learned inverse would have it."""
        return not self.needs_non_negative

    def slope(self) -> tuple[Formula, float]:
        """For k = g(t), where t is the metric: g'(t), as a formula and a factor."""
        raise NotImplementedError(f"The {self.name} kernel has no gradient.")

    def relative_slopes(self, t: Array) -> Array:
        """Give g'(t) up to a positive factor for each row, so that none underflows."""
        raise NotImplementedError(f"The {self.name} kernel has no gradient.")

    def frequencies(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        """Draw rows from the kernel's spectrum, in radians."""
        raise NotImplementedError(f"The {self.name} kernel has no spectrum.")

    def should_anchor(self, rows: Rows, centre: Array | None) -> bool:
        """Whether anchoring gains digits on rows like these."""
        return False

    def normalised(self, rows: Rows) -> Rows:
        """The rows as the centre sees them."""
        return rows

    def framed(self, X: Rows) -> Self:
        """Give this kernel a centre for X's rows, and anchor it if that helps."""
        if not self.is_built_in:
            return self
        # The sample stays small beside a fit of few rows, or of very wide ones.
        count, entries = X.shape[0], stored_entries(X) + 1
        rows = spread_rows(X, 9 + min(54, count // 16, 2**17 * count // entries))
        centre = median_row(self.normalised(rows))
        return replace(self, centre=centre, anchored=self.should_anchor(rows, centre))

    def plain(self) -> Self:
        return replace(self, anchored=False) if self.anchored else self

    def check(self) -> None:
        """Raise ValueError if no fit could have given these fields."""
        if self.gamma < 0:
            raise ValueError("gamma is negative")

    def require_finite(self, values: Array, dtype: np.dtype = FLOAT64) -> None:
        """Refuse values that are not finite, or would not be once cast to `dtype`."""
        if dtype == FLOAT64:
            finite = namespace(values).isfinite(values)
        else:
            finite = abs(values) <= float(np.finfo(dtype).max)
        if not finite.all():
            raise self.overflow_error()

    def overflow_error(self) -> ValueError:
        return ValueError(
            f"The {self.name} kernel overflows or is undefined (infinity or NaN) "
            f"on these rows. {self.overflow_advice}"
        )
