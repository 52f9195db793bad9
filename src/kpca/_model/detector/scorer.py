"""A detector's score: of complete rows, of rows with missing cells, and by column."""

from dataclasses import dataclass

import numpy as np

from ..._data.arrays import FLOAT32, FLOAT64, Array, Rows, dense, host, is_sparse, place
from ..._data.blocks import join_spans
from ..._data.validation import BLOCK_ENTRIES
from ..expansion import Subspace
from ..members import BOOLEAN, DOUBLE, Members, State, require
from .distances import Join, KernelDistance, LinearDistance
from .donors import Donors

# Scores stop here, so that they are finite in either precision. An empty row gets this.
HIGHEST_SCORE = float(np.finfo(FLOAT32).max)
# Cells stop here, which gives the highest score and overflows no square.
FARTHEST_CELL = 1e30
# Filling makes many copies of a block, so it stays in cache if its rows allow.
CACHED_CELLS, FEWEST_TRIALS = 2**14, 48
FEWEST_SUSPECTS = 20  # Contributions try every column up to 1,024, and then fewer.


@dataclass(frozen=True, eq=False)
class Scorer:
    """Two distances and their join, for rows that are already scaled.

    Rows that are names or objects have no linear distance, and objects have no donors.
    """

    kernel: KernelDistance
    linear: LinearDistance | None
    join: Join
    donors: Donors | None
    held_out: Array  # These are the training rows' held-out scores, rising.

    def __call__(self, subspace: Subspace, X: Rows) -> Array:
        cells = X.data if is_sparse(X) else X
        # This one test fails for NaN too.
        if self.donors is None or (abs(cells) < FARTHEST_CELL).all():
            return self._complete(subspace, X).clip(max=HIGHEST_SCORE)

        def scores(span: slice) -> Array:
            rows = _tamed(X[span])
            empty = np.isnan(rows).all(axis=1)
            return np.where(empty, HIGHEST_SCORE, self._lowest(subspace, rows))

        joined = join_spans(scores, X.shape[0], self._block_rows)
        return place(joined.clip(max=HIGHEST_SCORE), X)

    def shares(self, subspace: Subspace, X: Rows) -> Array:
        """Give the fall in the score when each cell is taken as missing, as shares."""
        if self.donors is None:
            raise ValueError(
                "Contributions are shares of columns, but these rows are objects."
            )
        step = self._block_rows // X.shape[1] + 1
        falls = join_spans(
            lambda s: self._falls(subspace, _tamed(X[s])), X.shape[0], step
        )
        # Where nothing helps, no column stands out.
        falls += ~falls.any(axis=1, keepdims=True)
        return place(falls / falls.sum(axis=1)[:, None], X)

    @property
    def _block_rows(self) -> int:
        assert self.donors is not None
        count, width = self.donors.rows.shape
        most = BLOCK_ENTRIES // max(count, width, len(self.kernel.score_weights)) + 1
        return min(most, max(FEWEST_TRIALS, CACHED_CELLS // width))

    def _complete(self, subspace: Subspace, X: Rows) -> Array:
        distances = self.kernel(subspace, X)
        if self.linear is None:
            return distances
        return self.join(distances, self.linear(X))

    def _lowest(self, subspace: Subspace, X: Array) -> Array:
        """Score dense rows, giving missing cells the benefit of the doubt."""
        assert self.donors is not None
        partial, scores = np.isnan(X).any(axis=1), np.empty(len(X))
        if not partial.all():
            scores[~partial] = self._complete(subspace, X[~partial])
        if partial.any():
            trials = self.donors.completions(X[partial], self.linear)
            scores[partial] = np.min(
                [self._complete(subspace, T) for T in trials], axis=0
            )
        return scores

    def _falls(self, subspace: Subspace, X: Array) -> Array:
        assert self.donors is not None
        # Each trial is a whole row, so of very many columns only the furthest count.
        count = max(FEWEST_SUSPECTS, BLOCK_ENTRIES // X.shape[1])
        furthest = np.argsort(-abs(X - self.donors.centre), axis=1)[:, :count]
        rows, columns = np.arange(len(X)).repeat(furthest.shape[1]), furthest.ravel()

        def scores(span: slice) -> Array:
            trials = X[rows[span]]
            trials[np.arange(len(trials)), columns[span]] = np.nan
            return self._lowest(subspace, trials)

        falls = np.zeros(X.shape)
        righted = join_spans(scores, len(rows), self._block_rows)
        falls[rows, columns] = self._lowest(subspace, X)[rows] - righted
        return np.where(np.isnan(X), 0, falls.clip(min=0))

    def members(self) -> State:
        state: State = {
            "score_weights": self.kernel.score_weights,
            "error_weight": self.kernel.error_weight,
            "knee": self.join.knee,
            "gain": self.join.gain,
            "held_out": self.held_out,
        }
        if self.linear is not None:
            state |= {"mean": self.linear.mean, "precision": self.linear.precision}
        if self.donors is not None:
            state |= {"donors": self.donors.rows, "continuous": self.donors.continuous}
        return state

    @classmethod
    def restore(cls, members: Members, width: int, n_components: int) -> Scorer | None:
        if "held_out" not in members:
            return None
        held_out, donors = members.take("held_out", DOUBLE, None), None
        require(len(held_out) > 0, "held_out is empty")
        if (rows := members.optional("donors", DOUBLE, None, width)) is not None:
            require(len(rows) > 0, "donors is empty")
            donors = Donors(rows, members.take("continuous", BOOLEAN))
        kernel = KernelDistance.restore(members, n_components)
        linear = LinearDistance.restore(members, width)
        return cls(kernel, linear, Join.restore(members), donors, held_out)


def _tamed(X: Rows) -> Array:
    """Give dense float64 rows in main memory, with no cell that could overflow."""
    return dense(host(X)).astype(FLOAT64).clip(-FARTHEST_CELL, FARTHEST_CELL)
