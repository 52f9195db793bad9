"""Two samples that stand for all the rows: a uniform one, and the rare rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..._data.arrays import Array, Rows
from ..._data.weights import WeightTotals, normalize_weights
from ..._kernels.kernel import Kernel
from ..._model.members import DOUBLE, INTEGER, Members, State, prefixed
from ..gamma import resolve_gamma
from ..sample import Sample
from .sizes import Sizes
from .source import Source
from .spread import Spread

GLANCE_ROWS = 192  # They give the share that a basis misses to within about a tenth.
FEW_WORK = 2**30  # These multiply-adds take a few milliseconds.


@dataclass(frozen=True)
class Survey:
    uniform: Sample
    rare: Sample  # It is empty for a method that has no use for it.
    count: int  # They stand for this many rows,
    weight_totals: WeightTotals  # which have these weights.
    spread: Spread | None = None  # Only gamma="scale" needs it.

    @classmethod
    def of(cls, kernel: Kernel, source: Source, draw: Callable[..., Sample]) -> Survey:
        """Pass over the rows to `draw` the uniform sample. None is known to be rare."""
        spread = None
        if kernel.gamma_rule == "scale":
            uniform, spread = source.totals(draw, Spread.of)
        else:
            uniform = source.total(draw)
        none = uniform.take(np.arange(0))
        return cls(uniform, none, source.size, source.weight_totals, spread)

    @property
    def weight(self) -> float:
        return self.weight_totals.total

    def __add__(self, later: Survey) -> Survey:
        """Add the survey of further rows, and keep our rare ones."""
        return Survey(
            replace(self.uniform, size=later.uniform.size) + later.uniform,
            self.rare,
            self.count + later.count,
            self.weight_totals + later.weight_totals,
            self.spread + later.spread if self.spread and later.spread else None,
        )

    def ruled(self, kernel: Kernel, source: Source | None = None) -> Kernel:
        """Apply any rule for gamma as an exact fit would. `source` has all the rows."""
        sample, variance = self.uniform, self.spread.variance if self.spread else None
        rows, weights = sample.rows, None
        if source is not None and len(source.batches) == 1 and not source.is_lazy:
            rows, weights = source.batches[0]
            weights = normalize_weights(weights)
        elif (sample.weights != self.weight_totals.unit).any():
            weights = sample.masses(self.weight) / self.weight_totals.unit
        return resolve_gamma(kernel, rows, sample.rows, weights, variance)

    def first(self, uniform: int, rare: int) -> Sample:
        """Join at most that many rows of each kind."""
        return self.uniform.thinned(uniform).union(self.rare.thinned(rare))

    def whole(self) -> Sample:
        return self.uniform.union(self.rare)

    def checked(self, sizes: Sizes) -> Sample:
        """Give the rows that judge a finished fit."""
        return self.first(sizes.check, sizes.rare)

    def few(self, sizes: Sizes) -> Sample:
        """Give the sample for a transfer to a close gamma, which must cost little."""
        count = max(sizes.check, 4 * sizes.basis, FEW_WORK // sizes.basis**2)
        return self.first(count, sizes.rare)

    def inspected(self, sizes: Sizes) -> Sample:
        """Give the fewer rows that judge a basis beforehand."""
        return self.first(min(sizes.inspected, GLANCE_ROWS), sizes.inspected)

    def glanced(self, sizes: Sizes) -> Sample:
        """Give still fewer, to check a basis in use."""
        return self.first(*[min(sizes.inspected, GLANCE_ROWS)] * 2)

    def members(self) -> State:
        return {
            **prefixed("uniform", self.uniform.members()),
            **prefixed("rare", self.rare.members()),
            "count": self.count,
            "weight": self.weight,
            "size_biased_mean_weight": self.weight_totals.size_biased_mean,
            **prefixed("spread", self.spread.members() if self.spread else {}),
        }

    @classmethod
    def restore(cls, members: Members, width: int) -> Survey:
        spread = members.nested("spread")
        return cls(
            Sample.restore(members.nested("uniform"), width),
            Sample.restore(members.nested("rare"), width),
            members.take("count", INTEGER),
            WeightTotals(
                members.take("weight", DOUBLE),
                members.take("size_biased_mean_weight", DOUBLE),
            ),
            Spread.restore(spread, width) if spread else None,
        )


def candidates(uniform: Sample, total: float, sizes: Sizes) -> tuple[Rows, Array]:
    """Give the rows that landmarks are drawn from, and their masses.

    Landmarks fit these better than others. So the rows that will judge the fit are left
    out if there are enough, unless they stand only for themselves.
    """
    if len(uniform) > sizes.drawn:
        uniform = uniform.thinned(sizes.drawn)
    masses, spare = uniform.masses(total), len(uniform) - 2 * sizes.basis
    if spare <= 0 or uniform.chances.min() == 1:
        return uniform.rows, masses
    judges = uniform.thinned(min(sizes.check, spare)).chances < 1
    if judges.all():  # A slice copies nothing.
        return uniform.rows[len(judges) :], masses[len(judges) :]
    kept = np.delete(np.arange(len(uniform)), np.flatnonzero(judges))
    return uniform.rows[kept], masses[kept]
