"""A detector's fit: set bad rows aside, calibrate on the others, and report."""

from dataclasses import dataclass, replace

import numpy as np

from ..._data.arrays import Array, Rows
from ..._model.model import Model
from ..._runtime.report import warn
from .calibration import Fitted, Recipe, calibrate
from .columns import counter_columns, gross_rows, missing_counts

FEWEST_ROWS = 3  # Two are left when one is held out, and fewer have no variance.
# Setting faults aside changes the scales, which can bring smaller ones to light.
SCREENINGS = 2


@dataclass(frozen=True)
class DetectorFit[Estimator: Fitted]:
    estimator: Estimator
    model: Model
    excluded: Array  # These are the positions of the rows that were set aside.
    labels: Array  # They come from held-out scores, and are -1 for the excluded rows.


def fit_detector[Estimator: Fitted](
    X: Rows, names: tuple[str, ...] | None, recipe: Recipe[Estimator], rate: float
) -> DetectorFit[Estimator]:
    """Fit rows in main memory, whose cells are finite or missing."""
    count, width = X.shape
    empty, gross = missing_counts(X, axis=1) == width, np.zeros(count, bool)
    if recipe.measured and recipe.screen:
        gross = gross_rows(X)
    kept = np.flatnonzero(~(empty | gross))
    found = calibrate(_usable(X, kept, names), recipe)
    for _ in range(SCREENINGS):
        if recipe.screen and found.faulty.any():
            kept = kept[~found.faulty]
            found = calibrate(_usable(X, kept, names), recipe)

    excluded = np.delete(np.arange(count), kept)
    _warn_of_excluded(excluded, int(empty.sum()), int(gross.sum()))
    if recipe.measured:
        _warn_of_counters(X[kept], recipe.shuffle, names)
    detector = found.detector.with_false_alarm_rate(rate)
    labels = np.full(count, -1)
    labels[kept[found.held_out <= detector.limit]] = 1
    model = replace(found.estimator.model_, detector=detector, feature_names=names)
    return DetectorFit(found.estimator, model, excluded, labels)


def _usable(X: Rows, kept: Array, names: tuple[str, ...] | None) -> Rows:
    """Take the kept rows, if there is enough in them to learn from."""
    if len(kept) < FEWEST_ROWS:
        raise ValueError(
            f"A detector holds rows out to set its limit, so it needs at least "
            f"{FEWEST_ROWS} with something in them; got {len(kept)} sample(s)."
        )
    X = X[kept]
    if unknown := np.flatnonzero(missing_counts(X, axis=0) == len(kept)).tolist():
        raise ValueError(
            f"X has nothing but missing values (NaN) in {_named(unknown, names)}, so "
            "nothing can be learned of it. Drop it."
        )
    return X


def _warn_of_excluded(excluded: Array, empty: int, gross: int) -> None:
    counts = {
        "with nothing in them": empty,
        "with a cell far from the rest of its column": gross,
        "in short episodes or far from all other rows": len(excluded) - empty - gross,
    }
    if len(excluded):
        reasons = ", ".join(f"{n:,} {reason}" for reason, n in counts.items() if n)
        remedy = " If they are normal, pass screen=False." * (len(excluded) > empty)
        warn(
            f"{len(excluded):,} training row(s) were set aside: {reasons}. "
            f"excluded_ lists them.{remedy}"
        )


def _warn_of_counters(X: Rows, shuffled: bool, names: tuple[str, ...] | None) -> None:
    if columns := counter_columns(X, shuffled):
        remedy = " If the rows are just sorted, pass shuffle=True." * (not shuffled)
        warn(
            f"The values of {_named(columns, names)} move one way only, as those of a "
            "counter or timestamp do, so later rows will raise false alarms. Drop it, "
            f"or use its differences.{remedy}"
        )


def _named(columns: list[int], names: tuple[str, ...] | None) -> str:
    shown = [f"column {names[j] if names else j!r}" for j in columns[:5]]
    return ", ".join(shown) + (f" and {len(columns) - 5} more" * (len(columns) > 5))
