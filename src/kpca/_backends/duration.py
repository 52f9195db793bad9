"""The time that passes over a kernel matrix will take, from timing a few rows."""

from time import perf_counter

import numpy as np

from .._data.arrays import Rows, host
from .evaluator import Evaluator

# No machine takes minutes for fewer multiply-adds than this, so they are not timed.
MIN_TIMED_WORK = 3e11
TIMED_FRACTION = 1 / 200


def estimate_pass_seconds(
    evaluator: Evaluator,
    basis: Rows,
    pass_count: float,
    width: int,
    stored_fraction: float = 0,
) -> float:
    """The first pass evaluates every entry, and later ones those not stored."""
    size, entry_work = evaluator.size, evaluator.cost + 2 * width
    saved_work = (pass_count - 1) * stored_fraction * evaluator.cost
    full_pass_count = pass_count - saved_work / entry_work
    if full_pass_count * entry_work * size**2 / 2 < MIN_TIMED_WORK:
        return 0
    rows = basis[: min(evaluator.block_rows(width), int(TIMED_FRACTION * size) + 1)]
    # An entry of the triangle is multiplied twice, so these rows get twice the width.
    project = evaluator.projector(np.zeros((size, 2 * width)))
    seconds = []
    for _ in range(3):
        start = perf_counter()
        host(project(rows))
        seconds.append(perf_counter() - start)
    return full_pass_count * min(seconds) * size / rows.shape[0] / 2
