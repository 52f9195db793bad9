"""Data, timing and reporting for the benchmarks."""

import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Row(NamedTuple):
    """One line of a table: our figure, the peer's, and the ratio that we aim for."""

    job: str
    ours: float
    peer: float
    target: float | None = 2
    note: str = ""
    unit: str = "s"

    @property
    def ratio(self):
        return self.peer / self.ours

    def __str__(self):
        target = "" if self.target is None else f"{self.target:.3g}×"
        if self.target is not None and self.ratio < self.target:
            target += " missed"
        ours, peer = (show(value, self.unit) for value in (self.ours, self.peer))
        cells = self.job, ours, peer, f"{self.ratio:.2f}×", target, self.note
        return f"| {' | '.join(cells)} |"


def get_geometric_mean(rows, target):
    ours, peer = np.exp(np.log([(row.ours, row.peer) for row in rows]).mean(axis=0))
    return Row("geometric mean", ours, peer, target)


def show(value, unit):
    for size, prefix in [(1e9, "G"), (1e6, "M"), (1, ""), (1e-3, "m"), (0, "µ")]:
        if unit in ("s", "B") and value >= size:
            return f"{value / (size or 1e-6):.3g} {prefix}{unit}"
    return f"{value:.3g}{unit}"


def clusters(rows, columns, dtype=np.float64, seed=0):
    """Twenty overlapping, stretched Gaussian clusters, with standardised columns."""
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((20, columns))
    X = rng.standard_normal((rows, columns))
    X *= np.arange(1, columns + 1) ** -0.3
    for part in np.array_split(X, rows // 10_000 + 1):  # so that memory stays at X's
        part += centres[rng.integers(20, size=len(part))]
    X -= X.mean(axis=0)
    X /= np.sqrt(np.einsum("ij,ij->j", X, X) / rows)
    return X.astype(dtype, copy=False)


def text(rows, words=50_000):
    """Word counts of documents on twenty topics, with Zipf's law in each."""
    from scipy.sparse import csr_array

    rng = np.random.default_rng(0)
    ranks = (words ** rng.random((rows, 150))).astype(int)
    topics = rng.integers(20, size=(rows, 1))
    columns = np.where(ranks < 30, ranks, (ranks + 2477 * topics) % words)
    places = np.repeat(np.arange(rows), 150), columns.ravel()
    return csr_array((np.ones(columns.size), places), shape=(rows, words))


def timed(function, repeats=3, least=0.6):
    """The shortest time, from `repeats` calls or `least` seconds, and the result."""
    time.sleep(0.2)  # for the last contestant's idle threads to stop spinning
    times = []
    while len(times) < repeats or sum(times) < least:
        result = None
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def in_turns(*functions, repeats=3, least=0.6):
    """`timed` for each function, twice over: a shared machine stalls for seconds."""
    turns = [[timed(f, repeats, least) for f in functions] for _ in range(2)]
    return [min(pair, key=lambda found: found[0]) for pair in zip(*turns, strict=True)]


def same(ours, theirs, tolerance=None):
    """Check two results against each other, relative to the largest entry."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    tolerance = tolerance or (2e-3 if ours.dtype == np.float32 else 1e-6)
    error = np.abs(ours - theirs).max() / np.abs(theirs).max()
    assert error <= tolerance, f"the answers differ by {error:.1e}"


def in_new_process(code, env=None):
    """The numbers that `code` prints, then its process's peak memory in bytes."""
    peak = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    command = [sys.executable, "-c", f"from measure import *\n{code}\n{peak}"]
    output = subprocess.check_output(command, cwd=Path(__file__).parent, env=env)
    *numbers, kilobytes = map(float, output.split())
    return *numbers, 1024 * kilobytes
