"""Filling the missing cells of a detector's training rows.

A cell gets a draw of what it might have been, and not its likeliest value. Otherwise
the rows would look tamer than complete ones, and the limit would be too low for those.
The draws come from several models, each fitted to a random half of the rows, so they
also vary as much as the model is uncertain. This is Rubin's proper imputation.
"""

from dataclasses import dataclass

import numpy as np

from ..._data.arrays import FLOAT32, FLOAT64, Array, Rows, dense, is_sparse
from ..._data.blocks import spans
from ..._data.validation import BLOCK_ENTRIES
from ..._model.detector.distances import LinearDistance
from ..._model.detector.donors import Donors
from .moments import Moments

DONOR_ROWS = 500
SAMPLE_ROWS = 2000  # They give the covariance by which cells are filled.
MODELS = 5
ROUNDS = 3  # Each leaves about the missing share of the last one's error.
# A draw strays if it adds this many donor spacings to its squared distance from
# the donors. A third as many trimmed a Gaussian's tails, and so raised false alarms.
REACH = 12


def draw_donors(X: Rows, continuous: bool) -> Donors:
    return Donors(_sample(X, DONOR_ROWS, np.random.default_rng(0)), continuous)


def filled(X: Rows, partial: Array, continuous: bool) -> Rows:
    """Give X with the rows at `partial` completed. No column may be wholly missing."""
    if not len(partial):
        return X
    rng, fallback = np.random.default_rng(0), _known_cells(X)
    draws, models = [], min(MODELS, len(partial))
    step = BLOCK_ENTRIES // max(X.shape[1], DONOR_ROWS) + 1
    for part in np.array_split(partial, models):
        sample = _sample(X, min(SAMPLE_ROWS, X.shape[0] // 2 + 1), rng)
        filler = _Filler.of(sample, fallback, continuous, rng)
        for span in spans(len(part), step):
            rows = dense(X[part[span]])
            draws.append(filler(rows)[np.isnan(rows)])
    X = X.copy()
    cells = X.data if is_sparse(X) else X
    cells[np.isnan(cells)] = np.concatenate(draws)
    return X


@dataclass(frozen=True)
class _Filler:
    donors: Donors
    lacking: Array  # This marks the donors' cells that are draws themselves.
    linear: LinearDistance
    rng: np.random.Generator

    @classmethod
    def of(
        cls, sample: Array, fallback: Array, continuous: bool, rng: np.random.Generator
    ) -> _Filler:
        """Fit and fill in turn, starting from known cells of each column at random."""
        lacking = np.isnan(sample)
        picks = rng.random(sample.shape) * (~lacking).sum(axis=0)
        starts = np.take_along_axis(np.sort(sample, axis=0), picks.astype(int), axis=0)
        rows = np.where(lacking, np.where(np.isnan(starts), fallback, starts), sample)

        def fitted(rows: Array) -> _Filler:
            donors = Donors(rows[:DONOR_ROWS], continuous)
            return cls(donors, lacking[:DONOR_ROWS], Moments.of(rows).distance(), rng)

        filler, partial = fitted(rows), lacking.any(axis=1)
        for _ in range(ROUNDS * partial.any()):
            rows[partial] = filler(sample[partial])
            filler = fitted(rows)
        return filler

    def __call__(self, X: Array) -> Array:
        """Complete each row with a Gaussian draw, or else from the nearest donor.

        A copy of a donor's cells would vouch for that donor when it is held out, so the
        Gaussian is preferred. But it must not land where there are no rows.
        """
        donors, linear = self.donors, self.linear
        missing, distances = np.isnan(X), donors.distances(X)
        closest = distances.min(axis=1)
        # A donor should have known the cells itself, which keeps a row from its own.
        guessed = missing.astype(FLOAT32) @ self.lacking.T
        distances[guessed > guessed.min(axis=1, keepdims=True)] = np.inf
        nearest = donors.rows[distances.argmin(axis=1)]
        if not donors.continuous:
            return np.where(missing, nearest, X)
        mixes = self.rng.standard_normal(distances.shape) / len(donors.rows) ** 0.5
        draws = linear.completed(X, linear.mean + mixes @ (donors.rows - donors.centre))
        # `distances` leaves out each row's own squared length, to which the draws add.
        added = np.where(missing, (draws - donors.centre) ** 2, 0).sum(axis=1)
        further = donors.distances(draws).min(axis=1) + added - closest
        strays = further > REACH * donors.spacing
        draws[strays] = linear.completed(X[strays], nearest[strays])
        return np.where(missing, draws.clip(*donors.span), X)


def _known_cells(X: Rows) -> Array:
    """Give each column's first known cell. Zero is as good for sparse rows."""
    if is_sparse(X):
        return np.zeros(X.shape[1])
    return X[np.isnan(X).argmin(axis=0), np.arange(X.shape[1])]


def _sample(X: Rows, count: int, rng: np.random.Generator) -> Array:
    """Draw up to `count` dense rows in random order, or fewer if they are wide."""
    count = min(count, BLOCK_ENTRIES // X.shape[1] + 1)
    return dense(X[rng.permutation(X.shape[0])[:count]]).astype(FLOAT64, copy=False)
