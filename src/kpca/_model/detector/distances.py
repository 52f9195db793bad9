"""A detector's two Mahalanobis distances: in feature space, and among the columns."""

from dataclasses import dataclass

import numpy as np

from ..._data.arrays import Array, Rows, dense, is_sparse, namespace, place
from ..._data.blocks import spans
from ..._data.validation import BLOCK_ENTRIES
from ..expansion import Subspace
from ..members import DOUBLE, Members, require

# Up to this width, a matrix over the columns is small and quick to apply.
WIDE_COLUMNS = 1000


@dataclass(frozen=True, eq=False)
class KernelDistance:
    """Σ z² / (λ + r) + error / r, for scores z of variance λ, and a ridge r.

    So directions outside the components' span are taken to have the variance r.
    """

    score_weights: Array
    error_weight: float

    def __call__(self, subspace: Subspace, X: Rows) -> Array:
        scores, errors = subspace.locate(X)
        inside = (scores * scores) @ place(self.score_weights, X)
        return inside + self.error_weight * errors.clip(min=0)

    @classmethod
    def restore(cls, members: Members, n_components: int) -> KernelDistance:
        weights = members.take("score_weights", DOUBLE, n_components)
        distance = cls(weights, members.take("error_weight", DOUBLE))
        positive = (weights >= 0).all() and distance.error_weight > 0
        require(positive, "score_weights or error_weight is negative")
        return distance


@dataclass(frozen=True, eq=False)
class LinearDistance:
    """(x - mean)ᵀ P (x - mean), which goes on growing where a kernel levels off.

    The precision P is a matrix, or beyond `WIDE_COLUMNS` only a diagonal.
    """

    mean: Array
    precision: Array

    def __call__(self, X: Rows) -> Array:
        if is_sparse(X) and self.precision.ndim == 1:
            pull = self.precision * self.mean
            return (X * X) @ self.precision - 2 * (X @ pull) + self.mean @ pull
        gaps, precision = dense(X) - place(self.mean, X), place(self.precision, X)
        pulls = gaps @ precision if precision.ndim == 2 else gaps * precision
        return (pulls * gaps).sum(axis=1)

    def times(self, factor: float) -> LinearDistance:
        return LinearDistance(self.mean, self.precision * factor)

    def completed(self, X: Array, anchors: Array) -> Array:
        """Fill each row's missing cells so as to bring it nearest to its anchor.

        With the mean as the anchor, these are a Gaussian's conditional means. The gaps
        g from the anchor, in the missing cells M and the known K, have
        P[M, M] g[M] = -P[M, K] g[K].
        """
        missing = np.isnan(X)
        gaps = np.where(missing, 0, X - anchors)
        if self.precision.ndim == 2:
            pulls, counts = -gaps @ self.precision, missing.sum(axis=1)
            for count in np.unique(counts[counts > 0]):
                alike = np.flatnonzero(counts == count)
                for span in spans(len(alike), BLOCK_ENTRIES // count**2 + 1):
                    columns = missing[alike[span]].nonzero()[1].reshape(-1, count)
                    blocks = self.precision[columns[:, :, None], columns[:, None]]
                    cells = alike[span, None], columns
                    moves = np.linalg.solve(blocks, pulls[cells][:, :, None])
                    gaps[cells] = moves[:, :, 0]
        return np.where(missing, anchors + gaps, X)

    @classmethod
    def restore(cls, members: Members, width: int) -> LinearDistance | None:
        if "mean" not in members:
            return None
        shape = (width,) if width > WIDE_COLUMNS else (width, width)
        precision = members.take("precision", DOUBLE, *shape)
        diagonal = precision if precision.ndim == 1 else precision.diagonal()
        require((diagonal > 0).all(), "precision is not positive")
        return cls(members.take("mean", DOUBLE, width), precision)


@dataclass(frozen=True)
class Join:
    """The score max(k + l, gain (l - knee)), of the kernel and linear distances.

    Normal rows give k a long tail, which would drown a small break in a tight linear
    relation. So l takes over where it is far out for a normal row.
    """

    knee: float
    gain: float

    def __call__(self, kernel: Array, linear: Array) -> Array:
        alone = self.gain * (linear - self.knee)
        return namespace(kernel).maximum(kernel + linear, alone)

    @classmethod
    def restore(cls, members: Members) -> Join:
        join = cls(members.take("knee", DOUBLE), members.take("gain", DOUBLE))
        require(min(join.knee, join.gain) >= 0, "knee or gain is negative")
        return join
