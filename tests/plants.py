"""Sensor readings for the tests of novelty detection."""

import numpy as np
from reference import gaussian
from scipy.signal import lfilter


def correlated(rows, seed=0):
    """Eight sensors of unit variance that follow two hidden causes."""
    X = gaussian(rows, 2, seed) @ gaussian(2, 8, 99) + 0.2 * gaussian(
        rows, 8, seed + 50
    )
    return X / np.sqrt((gaussian(2, 8, 99) ** 2).sum(axis=0) + 0.04)


def series(rows, columns, memory, seed=0):
    """Columns of unit variance, whose neighbouring rows have that correlation."""
    noise = gaussian(rows + 200, columns, seed)
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise, axis=0)[200:]


def ring(rows, seed=0):
    """Two sensors on a circle, where the mean is no normal row."""
    angles = np.random.default_rng(seed + 70).uniform(0, 2 * np.pi, rows)
    return np.c_[np.cos(angles), np.sin(angles)] + 0.03 * gaussian(rows, 2, seed)


def biased(X, column, size):
    return X + size * np.eye(X.shape[1])[column]


def with_gaps(X, share, seed=0):
    """X with about that share of its cells missing, but no row empty."""
    missing = np.random.default_rng(seed).random(X.shape) < share
    missing[missing.all(axis=1), 0] = False
    return np.where(missing, np.nan, X)


def alarms(detector, X):
    return np.mean(detector.predict(X) == -1)
