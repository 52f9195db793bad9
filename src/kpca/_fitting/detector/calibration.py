"""One fit of a detector to rows that are taken as they are, with held-out scores.

Training rows score far lower than new ones, so each is scored as if its block had been
left out. Neighbours in a time series are alike, and there the blocks must be long.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..._data.arrays import Array, Rows, host
from ..._model.detector.distances import Join
from ..._model.detector.record import Detector
from ..._model.detector.scorer import Scorer
from ..._model.model import Model
from ..._runtime.threads import blas_threads
from .columns import fit_scaling, is_serial, missing_counts, rare_rows
from .held_out import (
    block_places,
    downdated_distances,
    kernel_distance,
    kernel_distances,
    kernel_unit,
    landmarks_without,
)
from .missing import draw_donors, filled
from .moments import Moments
from .runs import episode_rows, lone_mode_rows, stray_rows

EXACT_ROWS = 2000  # Up to here, every component of an exact fit takes about a second.
LONG_BLOCKS, SHORT_BLOCKS = 3, 20
# Where each fold takes a fit, the blocks are dealt out to this many folds. With plenty
# of rows a third can be spared, and then the fewer folds do.
REFITS, FEWER_REFITS, PLENTY_OF_ROWS = 5, 3, 20_000
# These weigh the linear distance against the kernel's, each in units of its median. A
# series keeps wandering to new places, where only its linear relations still hold.
INDEPENDENT_WEIGHT, SERIAL_WEIGHT = 0.25, 2
# The linear distance must pass its knee by this share, even if normal rows are tied.
LEAST_ROOM = 0.1
# Filled cells are guesses, so this many complete rows set the limit on their own.
ENOUGH_COMPLETE = 200
FULLEST_ROWS = 100  # They are just enough for a 1% limit.
# A squared distance of a thousandth of a standard deviation is as good as none.
LEAST_DISTANCE = 1e-6


class Fitted(Protocol):
    @property
    def model_(self) -> Model: ...
    @property
    def eigenvectors_(self) -> Array: ...


@dataclass(frozen=True, kw_only=True)
class Recipe[Estimator: Fitted]:
    """How to fit a detector."""

    # This fits a new estimator to scaled rows. It is given any landmarks to use, and
    # any number that a rule for gamma should stand for.
    learn: Callable[[Rows, Rows | None, float | None], Estimator]
    landmarks: Rows | None  # The user gave them, in the units of the rows.
    keeps_all: bool  # The estimator is exact, and keeps every component.
    standardize: bool
    shuffle: bool
    screen: bool
    continuous: bool  # The kernel takes any real numbers, and not just bits or codes.
    measured: bool  # The cells are quantities, and not names of things or objects.


@dataclass(frozen=True)
class Calibration[Estimator: Fitted]:
    estimator: Estimator
    detector: Detector  # It has no limit yet.
    held_out: Array  # These scores are in the rows' order.
    faulty: Array  # This marks the rows whose held-out scores set them apart.


def calibrate[Estimator: Fitted](
    X: Rows, recipe: Recipe[Estimator]
) -> Calibration[Estimator]:
    scaling = fit_scaling(X) if recipe.standardize else None
    rows, donors = X if scaling is None else scaling.apply(X), None
    gaps = missing_counts(rows, axis=1)
    if X.dtype != object:
        rows = filled(rows, np.flatnonzero(gaps), recipe.continuous)
        donors = draw_donors(rows, recipe.continuous)
    landmarks = recipe.landmarks
    if landmarks is not None and scaling is not None:
        landmarks = scaling.apply(landmarks)
    estimator = recipe.learn(rows, landmarks, None)
    places = block_places(rows, recipe.shuffle)
    short_blocks, long_blocks = np.outer([SHORT_BLOCKS, LONG_BLOCKS], places).astype(
        int
    )
    moments = None
    if recipe.measured:
        with blas_threads():
            moments = Moments.of(rows)
            moments.choose_ridge(rows[block] for block in _groups(long_blocks))
    held_out = _HeldOut(rows, landmarks, recipe, estimator, moments)

    serial = recipe.measured and not recipe.shuffle and is_serial(rows)
    short = held_out.distances(short_blocks)
    weight = (SERIAL_WEIGHT if serial else INDEPENDENT_WEIGHT) * recipe.measured
    weights = np.array([1, weight * np.divide(*np.median(short, axis=0))])
    long, faulty = short, np.zeros(len(places), bool)
    if recipe.measured:
        common = ~rare_rows(X)
        faulty[common] = stray_rows(*short[common].T)
    if serial or (recipe.screen and not recipe.shuffle):
        long = held_out.distances(long_blocks)
        # A mode that lies within one long block would otherwise set the limit.
        modes = lone_mode_rows(long @ weights, short @ weights)
        long[modes] = short[modes]
        # An episode that one block's edge cuts in two is whole in the other blocks.
        peaks = np.maximum(long, short)
        # The linear distance alone is the sharper judge of a plain shift.
        faulty |= episode_rows(peaks @ weights) | episode_rows(peaks[:, 1])

    distances = (long if serial else short) * weights
    join = _fit_join(distances, gaps) if moments else Join(0.0, 0.0)
    scores = join(*distances.T)
    with blas_threads():
        linear = moments.distance().times(weights[1]) if moments else None
    kernel = kernel_distance(estimator.model_)
    scorer = Scorer(kernel, linear, join, donors, _witnesses(scores, gaps))
    return Calibration(estimator, Detector(scaling, None, scorer), scores, faulty)


def _witnesses(scores: Array, gaps: Array) -> Array:
    """Give the scores that stand for those of new, complete rows, rising.

    What makes a row unusual may lie in its missing cells, which no draw brings back.
    So no quantile is let fall below that of the rows with the fewest `gaps`.
    """
    if np.count_nonzero(gaps == 0) >= min(ENOUGH_COMPLETE, len(gaps)):
        return np.sort(scores[gaps == 0])
    fullest = scores[gaps <= np.sort(gaps)[:FULLEST_ROWS][-1]]
    shares = np.arange(1, len(scores) + 1) / (len(scores) + 1)
    return np.maximum(np.sort(scores), np.quantile(fullest, shares, method="weibull"))


def _fit_join(distances: Array, gaps: Array) -> Join:
    """Let the linear distance alone reach the sum's 1% limit at its own 0.1% limit.

    So it takes about a tenth of the false alarms. Few tables have the rows to show
    that limit, so the tail is taken to grow by the same factor as from 10% to 1%.
    """
    kernel, linear = distances.T
    limit = np.quantile(_witnesses(kernel + linear, gaps), 0.99)
    knee, high = np.quantile(_witnesses(linear, gaps), [0.9, 0.99], method="weibull")
    room = max(high * (high / knee) - knee, LEAST_ROOM * knee)
    return Join(float(knee), float(limit / room))


@dataclass(frozen=True)
class _HeldOut[Estimator: Fitted]:
    rows: Rows
    landmarks: Rows | None
    recipe: Recipe[Estimator]
    estimator: Estimator
    moments: Moments | None

    def distances(self, blocks: Array) -> Array:
        """Give each row's kernel and linear distance from the other blocks' rows."""
        model, distances = self.estimator.model_, np.zeros((len(blocks), 2))
        # A downdate is cubic in the block, so it must not outgrow the fit itself.
        affordable = len(blocks) <= max(EXACT_ROWS, LONG_BLOCKS * model.n_components)
        if self.recipe.keeps_all and affordable:
            vectors = host(self.estimator.eigenvectors_)
            for block in _groups(blocks):
                distances[block, 0] = downdated_distances(model, vectors, block)
        else:
            refits = REFITS if len(blocks) < PLENTY_OF_ROWS else FEWER_REFITS
            for fold in _groups(blocks % refits):
                distances[fold, 0] = self._refitted_distances(fold)
        if self.moments is not None:
            for block in _groups(blocks):
                distances[block, 1] = self.moments.held_out_distances(self.rows[block])
        return distances.clip(min=LEAST_DISTANCE * np.array([kernel_unit(model), 1]))

    def _refitted_distances(self, fold: Array) -> Array:
        unseen, landmarks = self.rows[fold], self.landmarks
        others = self.rows[np.delete(np.arange(self.rows.shape[0]), fold)]
        if landmarks is not None:
            landmarks = landmarks_without(landmarks, unseen, others)
        # With many columns, the sampling error of a new gamma would shift every score.
        refit = self.recipe.learn(others, landmarks, self.estimator.model_.kernel.gamma)
        return kernel_distances(refit.model_, unseen, self.estimator.model_)


def _groups(labels: Array) -> list[Array]:
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]
