"""Sample weights. A whole weight stands for that many copies of its row."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .arrays import FLOAT64, Array, host, is_dask


def checked_weights(sample_weight: object, count: int) -> Array | None:
    """Give float64 weights for `count` rows, or None if every row counts once.

    All may be zero, as in one batch of a stream. `require_weight` refuses that.
    """
    if sample_weight is None:
        return None
    try:
        given = sample_weight if is_dask(sample_weight) else host(sample_weight)
        weights = np.array(np.ma.filled(np.ma.array(given, FLOAT64), np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold real numbers: {error}") from None
    if weights.ndim == 0:
        weights = np.full(count, weights)
    if weights.shape != (count,):
        raise ValueError(
            f"sample_weight needs one number for each of {count} rows; got shape "
            f"{weights.shape}."
        )
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        row = int(valid.argmin())
        raise ValueError(
            f"sample_weight must be finite and not negative; got {weights[row]} at row "
            f"{row}."
        )
    return None if (weights == 1).all() else weights


@dataclass(frozen=True)
class WeightTotals:
    """Σw and Σw² / Σw of some rows. The totals of two sets of rows add."""

    total: float
    size_biased_mean: float = 1.0

    @classmethod
    def from_weights(cls, weights: Array | None, row_count: int) -> Self:
        if weights is None:
            return cls(float(row_count))
        if not (largest := float(weights.max(initial=0))):
            return cls(0.0)
        relative = weights / largest  # This keeps the squares in range.
        mean = largest * float(relative @ relative / relative.sum())
        return cls(float(weights.sum()), mean)

    def __add__(self, other: Self) -> Self:
        total = self.total + other.total
        if not self.total:
            return other
        step = (other.size_biased_mean - self.size_biased_mean) * (other.total / total)
        return type(self)(total, self.size_biased_mean + step)

    @property
    def unit(self) -> float:
        """The weight that counts as one row: min(1, Σw² / Σw).

        Whole weights remain counts. Smaller ones are divided by this, so that they add
        up to Kish's effective sample size, (Σw)² / Σw².
        """
        return min(1.0, self.size_biased_mean)


def normalize_weights(weights: Array | None) -> Array | None:
    """Express the weights of a whole data set in their `WeightTotals.unit`."""
    if weights is None:
        return None
    weights = weights / WeightTotals.from_weights(weights, len(weights)).unit
    return None if (weights == 1).all() else weights


def require_weight(total: float) -> None:
    if not total > 0:
        raise ValueError(
            "Every sample weight is zero. sample_weight needs at least one non-zero "
            "number."
        )
