"""Kernels of the dot product of two rows."""

from dataclasses import dataclass, replace
from math import sqrt

from .._data.arrays import Array, Rows
from .formula import Formula, Link, Metric
from .framing import typical_distance
from .kernel import Kernel

# Each step of the expansion about the centre costs as much as a whole plain power.
MOST_STEPS = 32
# tanh is 1 to rounding from here on, and the anchored form would divide 0 by 0.
SATURATED = 20


class Linear(Kernel):
    """x · y. Anchored, it is (x - centre) · (y - centre)."""

    name = "linear"
    is_linear = has_preimages = True

    @property
    def formula(self) -> Formula:
        return Formula(Metric.DOT, centre=self.centre if self.anchored else None)

    def should_anchor(self, rows: Rows, centre: Array | None) -> bool:
        return True


class Cosine(Linear):
    """x · y / ‖x‖‖y‖, which is the linear kernel of rows scaled to length 1."""

    name = "cosine"

    @property
    def formula(self) -> Formula:
        return replace(super().formula, unit=True)

    def normalised(self, rows: Rows) -> Rows:
        return self.formula.normalised(rows)


@dataclass(frozen=True, eq=False, kw_only=True)
class Polynomial(Kernel):
    """(γ x · y + coef0)^degree

    Anchored at the centre c, it is k - k(x, c) - k(c, y) + k(c, c). A degree that
    cannot be expanded so subtracts only coef0^degree.
    """

    name = "poly"
    uses_gamma = has_preimages = True
    overflow_advice = (
        "Scale the columns, or lower gamma or degree; a fractional degree needs "
        "gamma * x·y + coef0 >= 0."
    )

    degree: float = 3.0
    coef0: float = 1.0

    @property
    def formula(self) -> Formula:
        scale, centre, degree = sqrt(self.gamma), self.centre, self.degree
        if self.anchored and self._has_steps:
            length = 0 if centre is None else float(centre @ centre)
            base = self.gamma * length + self.coef0
            return Formula(Metric.DOT, Link.POWER_STEP, scale, centre, base, degree)
        return Formula(
            Metric.DOT, Link.POWER, scale, None, self.coef0, degree, self.anchored
        )

    @property
    def is_definite(self) -> bool:
        return self.degree % 1 == 0 and self.coef0 >= 0

    @property
    def _has_steps(self) -> bool:
        return self.degree in range(1, MOST_STEPS + 1)

    def slope(self) -> tuple[Formula, float]:
        return replace(self.plain().formula, degree=self.degree - 1), self.degree

    def should_anchor(self, rows: Rows, centre: Array | None) -> bool:
        # Subtracting coef0^degree is slow, so it waits until three digits are at stake.
        return self._has_steps or (
            self.gamma * typical_distance(rows, None) < 1e-3 * self.coef0
        )

    def check(self) -> None:
        super().check()
        if self.degree < 0:
            raise ValueError("degree is negative")
        if self.anchored and not self._has_steps and self.coef0 <= 0:
            raise ValueError("coef0 does not suit an anchored degree")


@dataclass(frozen=True, eq=False, kw_only=True)
class Sigmoid(Kernel):
    """tanh(γ x · y + coef0). Anchored, it is k - tanh(coef0)."""

    name = "sigmoid"
    uses_gamma = has_preimages = True
    gives_distances = False

    coef0: float = 1.0

    @property
    def formula(self) -> Formula:
        constant, offset = (0, self.coef0) if self.anchored else (self.coef0, 0)
        return Formula(
            Metric.DOT, Link.TANH, sqrt(self.gamma), None, constant, offset=offset
        )

    def slope(self) -> tuple[Formula, float]:
        return replace(self.plain().formula, link=Link.TANH_SLOPE), 1

    def should_anchor(self, rows: Rows, centre: Array | None) -> bool:
        return abs(self.coef0) <= SATURATED


class Tanimoto(Kernel):
    """x · y / (‖x‖² + ‖y‖² - x · y), and 1 for two empty rows.

    That equals 1 - 2d / (d + ‖x‖² + ‖y‖²) with d = ‖x - y‖², which is how it is
    computed. Anchored, it is k - 1, from direct differences.
    """

    name = "tanimoto"
    is_definite = needs_non_negative = has_preimages = True

    @property
    def formula(self) -> Formula:
        return Formula(
            Metric.SQUARED,
            Link.TANIMOTO,
            offset=self.anchored,
            direct=self.anchored,
            non_negative=True,
        )

    def should_anchor(self, rows: Rows, centre: Array | None) -> bool:
        # Direct differences are slower, so they wait until two digits are at stake.
        return typical_distance(rows, centre) < 1e-2 * typical_distance(rows, None)
