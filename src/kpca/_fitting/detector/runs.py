"""Rows with high held-out scores: a few are faults, and a long run is a mode."""

import numpy as np
from scipy.ndimage import median_filter

from ..._data.arrays import Array
from .columns import MODE_SHARE

SHORTEST_EPISODE = 3  # Two high rows in a row are common among normal ones.
MOST_EPISODES = 100  # Each that is tried costs a pass over the scores.
# Holding out more of a steady series raises its scores by well under this factor.
UNSEEN_MODE = 4
SMOOTHING_ROWS = 15
LIMIT_SHARE = 0.01  # Faults are judged against the limit for this rate of false alarms.
NARROWEST_STRAY_GAP = 2  # Single rows give less evidence than a run does.


def episode_rows(scores: Array) -> Array:
    """Mark the runs whose scores lie well over the limit that the other rows would set.

    Like Rosner's test for many outliers, it takes runs away from the top down, and
    keeps the last cut that leaves a clear gap. So episodes do not hide each other.
    """
    high = _runs(scores > np.quantile(scores, 1 - MODE_SHARE))
    runs = [run for run in high if len(run) >= SHORTEST_EPISODE]
    levels = np.array([np.median(scores[run]) for run in runs])
    taken, episodes = np.zeros((2, len(scores)), bool)
    for number in np.argsort(-levels)[:MOST_EPISODES]:
        taken[runs[number][0] : runs[number][-1] + 1] = True
        limit, gap = _limit_and_gap(scores[~taken])
        if levels[number] > limit * gap:
            episodes = taken.copy()
    return episodes


def stray_rows(kernel: Array, linear: Array) -> Array:
    """Mark the rows above a clear gap in linear distance, if they would set the limit.

    Fewer do no harm, and may be the true tail. A rare but compact state is spared, as
    the kernel distance shows that its rows have company.
    """
    count, order = len(linear), np.argsort(-linear)
    strays, falling = np.zeros(count, bool), linear[order]
    sizes = np.arange(max(1, int(LIMIT_SHARE * count)), int(MODE_SHARE * count))
    for size in sizes[falling[sizes - 1] > NARROWEST_STRAY_GAP * falling[sizes]]:
        gap = max(NARROWEST_STRAY_GAP, _limit_and_gap(falling[size:])[1])
        # By chance, the logarithm of the gap under the top k rows shrinks as 1 / k.
        if falling[size - 1] > gap ** (1 + 2 / size) * falling[size]:
            above, others = np.split(order, [size])
            strays[above] = kernel[above] > _limit_and_gap(kernel[others])[0]
    return strays


def _limit_and_gap(normal: Array) -> tuple[float, float]:
    """Give the limit, and a factor that is clearly more: wider for a longer tail."""
    typical, limit = np.quantile(normal, [0.5, 1 - LIMIT_SHARE])
    return limit, (limit / typical) ** 0.5


def lone_mode_rows(long: Array, short: Array) -> Array:
    """Mark the long runs that look novel only if their whole stretch is held out.

    The arguments are the rows' scores with long and with short blocks held out.
    """
    modes = np.zeros(len(long), bool)
    for run in _runs(median_filter(long > UNSEEN_MODE * short, SMOOTHING_ROWS)):
        if len(run) >= MODE_SHARE * len(long):
            modes[run[0] : run[-1] + 1] = True
    return modes


def _runs(marked: Array) -> list[Array]:
    """Group the marked positions, bridging gaps of one."""
    positions = np.flatnonzero(marked)
    return np.split(positions, np.flatnonzero(np.diff(positions) > 2) + 1)
