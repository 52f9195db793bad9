"""Many small minimisations at once, one for each row, by limited-memory BFGS.

This is the two-loop recursion of Nocedal (1980). It differs from the textbook method in
having no line search, which would put the rows out of step. Each row has a radius
instead: a move that raises the loss is undone, and the next is shorter.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from ..._data.arrays import Array, namespace, place

# A move below this share of a row's length is lost in rounding.
RESOLUTION = 2 * float(np.finfo(float).eps)


class Slope(NamedTuple):
    """The lie of the land at each row."""

    losses: Array  # A row's search ends where its loss is not finite.
    rounding: Array  # The losses may be off by this much.
    directions: Array  # Each is minus the gradient, times any positive number.


# It takes rows, and for each row what it is to come close to.
Objective = Callable[[Array, Array], Slope]


class Outcome(NamedTuple):
    rows: Array
    losses: Array
    converged: Array


class _Pair(NamedTuple):
    """A move, how the direction fell along it, and 1 over the product of the two."""

    move: Array
    fall: Array
    weight: Array  # It is 0 where the pair shows no positive curvature.


@dataclass
class _Searches:
    """The searches that are still under way. Numbers for each row are columns."""

    places: Array  # These are the rows' positions among all.
    rows: Array
    goals: Array
    losses: Array
    directions: Array
    scale: Array  # This is the inverse curvature where the pairs say nothing.
    radius: Array
    move: Array
    pairs: list[_Pair]

    def only(self, kept: Array) -> _Searches:
        arrays = (getattr(self, field.name)[kept] for field in fields(self)[:-1])
        pairs = [_Pair(*(array[kept] for array in pair)) for pair in self.pairs]
        return _Searches(*arrays, pairs=pairs)  # type: ignore[misc]

    def try_move(self, objective: Objective, memory: int) -> None:
        """Make each move if it does no harm. Either way it shows the curvature."""
        xp, move, trial = namespace(self.rows), self.move, self.rows + self.move
        new = objective(trial, self.goals)
        fall = self.directions - new.directions
        bend, length = _inner(move, fall), _lengths(move)
        sound = xp.isfinite(bend)
        better = sound & (new.losses <= self.losses + new.rounding)[:, None]
        curved = sound & (bend > 0)
        if not sound.all():
            fall = xp.where(sound, fall, 0)
        pair = _Pair(move, fall, xp.where(curved, 1 / bend, 0))
        self.pairs = [*self.pairs, pair][-memory:]
        self.scale = xp.where(curved, bend / _inner(fall, fall), 2 * self.scale)
        self.radius = xp.where(better, xp.maximum(self.radius, 2 * length), length / 4)
        if not better.all():
            worse = ~better[:, 0]
            trial[worse], new.losses[worse] = self.rows[worse], self.losses[worse]
            new.directions[worse] = self.directions[worse]
        self.rows, self.losses, self.directions = trial, new.losses, new.directions

    def plan_move(self) -> Array:
        """Choose the next moves, and give their lengths."""
        move, shares = self.directions + 0, []
        for pair in reversed(self.pairs):
            shares.append(pair.weight * _inner(pair.move, move))
            move -= shares[-1] * pair.fall
        move *= self.scale
        for pair, share in zip(self.pairs, reversed(shares), strict=True):
            move += (share - pair.weight * _inner(pair.fall, move)) * pair.move
        wanted = _lengths(move)
        allowed = namespace(move).minimum(wanted, self.radius)
        move *= allowed / wanted
        self.move = move
        return allowed


def minimise(
    objective: Objective,
    start: Array,
    goals: Array,
    first_move: float | None,
    least_move: float,
    max_iter: int,
    memory: int,
) -> Outcome:
    """Go downhill from each row until its next move would be the `least_move` or less.

    The first move has the given length, or else that of the direction. The last
    `memory` moves tell of the curvature.
    """
    xp = namespace(start)
    losses, _, directions = objective(start, goals)
    sizes = _lengths(directions)
    scale = xp.ones_like(sizes) if first_move is None else first_move / sizes
    lengths, places = scale * sizes, place(np.arange(len(start)), start)
    live = _Searches(
        places, start, goals, losses, directions, scale, lengths, scale * directions, []
    )
    outcome = Outcome(start + 0, losses + 0, xp.ones_like(losses, dtype=bool))
    # A first direction says little of the way that is left, so every row tries it.
    moving = (lengths > 0)[:, 0] & xp.isfinite(losses + lengths[:, 0])
    for remaining in range(max_iter, -1, -1):
        if not (remaining and moving.all()):
            done = ~moving if remaining else slice(None)
            outcome.rows[live.places[done]] = live.rows[done]
            outcome.losses[live.places[done]] = live.losses[done]
            if not (remaining and moving.any()):
                break
            live = live.only(moving)
        live.try_move(objective, memory)
        worthwhile = live.plan_move() > least_move + RESOLUTION * _lengths(live.rows)
        moving = worthwhile[:, 0] & xp.isfinite(live.losses)
    outcome.converged[live.places[moving]] = False
    return outcome


def _inner(A: Array, B: Array) -> Array:
    return namespace(A).einsum("ij,ij->i", A, B)[:, None]


def _lengths(A: Array) -> Array:
    return _inner(A, A) ** 0.5
