"""What a novelty detector adds to a model."""

from dataclasses import dataclass, replace
from math import ceil
from numbers import Real

import numpy as np

from ..._data.arrays import Array, Rows
from ..._runtime.report import warn
from ..expansion import Subspace
from ..members import DOUBLE, Members, State
from .scaling import Scaling
from .scorer import Scorer


@dataclass(frozen=True, eq=False)
class Detector:
    """Rows are scaled and scored, and those that score above the limit are novel."""

    scaling: Scaling | None = None
    limit: float | None = None  # A truncated model has none.
    # A detector from version 1 has none: its score is the reconstruction error.
    scorer: Scorer | None = None

    def scaled(self, X: Rows) -> Rows:
        if self.scaling is None:
            return X
        # A cell that overflows is still far away, and the scorer takes it so.
        with np.errstate(over="ignore"):
            return self.scaling.apply(X)

    def unscaled(self, X: Array) -> Array:
        return X if self.scaling is None else self.scaling.undo(X)

    def scores(self, subspace: Subspace, X: Rows) -> Array:
        """Score a block of scaled rows. The higher, the more novel."""
        if self.scorer is None:
            return subspace.locate(X)[1].clip(min=0)
        return self.scorer(subspace, X)

    def with_false_alarm_rate(self, rate: float) -> Detector:
        """Set the limit from the held-out scores.

        A new row exceeds the i-th largest of n of them with a chance of i / (n + 1).
        """
        if not (isinstance(rate, Real) and 0 < rate < 1):
            raise ValueError(
                f"false_alarm_rate must be a number between 0 and 1; got {rate!r}."
            )
        if self.scorer is None:
            raise ValueError(
                "This detector was fitted by kpca 0.1, which kept no held-out scores "
                "to set another limit by. Fit it again."
            )
        count = len(self.scorer.held_out)
        if (count + 1) * rate < 1:
            warn(
                f"{count} held-out rows are too few for false_alarm_rate={rate:g}, "
                f"which needs {ceil(1 / rate) - 1} rows. The limit is their largest "
                f"score, for a rate near {1 / (count + 1):.2g}."
            )
        limit = np.quantile(self.scorer.held_out, 1 - rate, method="weibull")
        return replace(self, limit=float(limit))

    def truncated(self) -> Detector:
        """Keep what still holds once the model has lost components."""
        return Detector(self.scaling)

    def members(self) -> State:
        state: State = {"limit": self.limit}
        for part in self.scaling, self.scorer:
            state |= {} if part is None else part.members()
        return state

    @classmethod
    def restore(cls, members: Members, width: int, n_components: int) -> Detector:
        detector = cls(
            Scaling.restore(members, width),
            members.optional("limit", DOUBLE),
            Scorer.restore(members, width, n_components),
        )
        members.finish()
        return detector
