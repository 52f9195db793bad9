"""How a detector puts its columns in common units."""

from dataclasses import dataclass, field

import numpy as np

from ..._data.arrays import Array, Rows, dense, is_sparse, namespace, place, sparse_rows
from ..members import DOUBLE, INTEGER, Members, State, require


@dataclass(frozen=True, eq=False)
class Scaling:
    """Rows become (x - location) / scale.

    A column that was constant has no scale of its own. So that its units do not matter,
    any move beyond its `slack` counts as `jump` standard deviations.
    """

    location: Array
    scale: Array
    # These are the positions of the constant columns, rising. Their scale is 1.
    constant: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    slack: Array = field(default_factory=lambda: np.zeros(0))
    jump: float = 0.0

    def apply(self, X: Rows) -> Rows:
        """Give float64 rows. Sparse ones stay so, unless shifting would fill them."""
        if is_sparse(X) and 2 * np.count_nonzero(self.location) < len(self.location):
            ones = sparse_rows(np.ones((X.shape[0], 1)))
            S = X - ones @ sparse_rows(self.location[None])
            S.sort_indices()
            S.data /= self.scale[S.indices]
            moved = np.isin(S.indices, self.constant)
            slack = self.slack[self.constant.searchsorted(S.indices[moved])]
            S.data[moved] = self._jumps(S.data[moved], slack)
            return S
        Z = (dense(X) - place(self.location, X)) / place(self.scale, X)
        if len(self.constant):
            columns = place(self.constant, Z)
            Z[:, columns] = self._jumps(Z[:, columns], place(self.slack, Z))
        return Z

    def undo(self, Z: Array) -> Array:
        return Z * place(self.scale, Z) + place(self.location, Z)

    def _jumps(self, moves: Array, slack: Array) -> Array:
        xp = namespace(moves)
        jumps = xp.sign(moves) * (abs(moves) > slack) * self.jump
        return xp.where(xp.isnan(moves), moves, jumps)

    def members(self) -> State:
        return {
            "location": self.location,
            "scale": self.scale,
            "constant": self.constant,
            "slack": self.slack,
            "jump": self.jump,
        }

    @classmethod
    def restore(cls, members: Members, width: int) -> Scaling | None:
        location = members.optional("location", DOUBLE, width)
        scale = members.optional("scale", DOUBLE, width)
        require((scale is None) == (location is None), "location and scale must pair")
        if scale is None:
            return None
        require((scale > 0).all(), "scale is not positive")
        if "constant" not in members:  # Version 1 did not mark constant columns.
            return cls(location, scale)
        constant = members.take("constant", INTEGER, None)
        rising = (np.diff(constant, prepend=-1, append=width) > 0).all()
        require(rising, "constant does not list columns in order")
        slack = members.take("slack", DOUBLE, len(constant))
        return cls(location, scale, constant, slack, members.take("jump", DOUBLE))
