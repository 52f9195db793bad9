"""The novelty detector beside its peers: what each finds, and how fast.

Usage: python bench/detector.py [folder]

The folder, which may also be given as KPCA_BENCH_DATA, may hold tennessee_eastman.npz
(see examples/tennessee_eastman.py) and outliers/*.npz. Each of those has rows X, and y
with 1 for an anomaly. Without a folder, the tables come from scikit-learn's own data.
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
from measure import Row, timed
from scipy.signal import lfilter
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from kpca import NoveltyDetector

RATE = 0.01
SPLITS = 5


# Each peer is fitted to standardised rows, and gives a function from rows to scores.
def pyod_kpca(Z):
    from pyod.models.kpca import KPCA

    return KPCA().fit(Z).decision_function


def isolation_forest(Z):
    forest = IsolationForest(random_state=0).fit(Z)
    return lambda new: -forest.score_samples(new)


def nearest_neighbours(Z):
    index = NearestNeighbors(n_neighbors=5).fit(Z)
    return lambda new: index.kneighbors(new)[0].mean(axis=1)


def linear_pca(Z):
    """The larger of T² and the residual, each over its limit on the training rows."""
    pca = PCA(0.95).fit(Z)

    def statistics(new):
        scores = pca.transform(new)
        residuals = ((new - pca.inverse_transform(scores)) ** 2).sum(axis=1)
        return np.c_[scores**2 @ (1 / pca.explained_variance_), residuals]

    limits = np.quantile(statistics(Z), 1 - RATE / 2, axis=0).clip(min=1e-12)
    return lambda new: (statistics(new) / limits).max(axis=1)


PEERS = {
    "PyOD's KPCA": pyod_kpca,
    "IsolationForest": isolation_forest,
    "5 nearest neighbours": nearest_neighbours,
    "linear PCA with T²": linear_pca,
}


def judge(train, X, faulty):
    """Give each method's AUC and share found at exactly 1% false alarms, in percent.

    Also give the detector's false alarms and share found at its own limit.
    """
    with warnings.catch_warnings(action="ignore"):
        detector, scaler = NoveltyDetector().fit(train), StandardScaler().fit(train)
        Z, new = scaler.transform(train), scaler.transform(X)
        scores = [-detector.score_samples(X), *(fit(Z)(new) for fit in PEERS.values())]
    areas = [roc_auc_score(faulty, s) for s in scores]
    found = [np.mean(s[faulty] > np.quantile(s[~faulty], 1 - RATE)) for s in scores]
    alarms = scores[0] > detector.limit_
    return 100 * np.r_[areas, found, alarms[~faulty].mean(), alarms[faulty].mean()]


def judge_table(X, faulty, spoiled_cells=0):
    """Train on 70% of the normal rows, 1,000 at most, and average over the splits."""
    results = []
    for seed in range(SPLITS):
        rng = np.random.default_rng(seed)
        normal = rng.permutation(np.flatnonzero(~faulty))
        fitted = normal[: min(1000, int(0.7 * len(normal)))]
        train, rest = X[fitted].astype(float), np.delete(np.arange(len(X)), fitted)
        train.flat[rng.choice(train.size, spoiled_cells, replace=False)] = -9999
        results.append(judge(train, X[rest], faulty[rest]))
    return np.mean(results, axis=0)


def tables(folder):
    """Map names to rows and their faults."""
    if paths := folder and sorted(Path(folder).glob("outliers/*.npz")):
        files = {path.stem: np.load(path) for path in paths}
        return {name: (file["X"], file["y"] == 1) for name, file in files.items()}
    cancer, digits = datasets.load_breast_cancer(), datasets.load_digits()
    return {
        "malignant cells": (cancer.data, cancer.target == 0),
        "digits 8 and 9": (digits.data, digits.target >= 8),
    }


def plant(folder):
    """Give a process's name, its training rows, later rows, and their faults."""
    if folder and (path := Path(folder, "tennessee_eastman.npz")).exists():
        data = np.load(path)
        runs, faulty = data["X_test"], np.zeros(data["X_test"].shape[:2], bool)
        faulty[1:, data["fault_start"] :] = True
        return "Tennessee Eastman", data["X_train"], np.vstack(runs), faulty.ravel()
    rng = np.random.default_rng(0)
    causes = lfilter([1], [1, -0.9], rng.standard_normal((8500, 6)), axis=0)
    X = np.tanh(causes / 3) @ rng.standard_normal((6, 30))
    X += 0.2 * rng.standard_normal(X.shape)
    X[np.arange(4500, 8500), rng.integers(30, size=4000)] += 1.5
    return "a simulated plant", X[:500], X[500:], np.arange(8000) >= 4000


def line(name, result):
    count = len(PEERS) + 1
    areas, found, (false_alarms, at_limit) = np.split(result, [count, 2 * count])
    cells = [
        f"{area:.1f}; {share:.1f}%" for area, share in zip(areas, found, strict=True)
    ]
    return f"| {name} | {false_alarms:.2f}%; {at_limit:.1f}% | {' | '.join(cells)} |"


def quality(folder):
    """Yield the lines of a table of what each method finds."""
    yield f"| data | kpca at its own limit | kpca | {' | '.join(PEERS)} |"
    yield "| --- " * (len(PEERS) + 3) + "|"
    name, *rows = plant(folder)
    yield line(name, judge(*rows))
    results = []
    for name, table in (data := tables(folder)).items():
        results.append(judge_table(*table))
        yield line(name, results[-1])
    yield line(f"mean of the {len(data)} tables", np.mean(results, axis=0))
    spoiled = [judge_table(*table, spoiled_cells=5) for table in data.values()]
    yield line("the same, with five −9999 cells in training", np.mean(spoiled, axis=0))


def detector():
    """The novelty detector on Gaussian noise of 50 columns, beside PyOD's KPCA."""
    X = np.random.default_rng(0).standard_normal((100_000, 50))
    for rows in 2000, 500:
        ours, fitted = timed(lambda rows=rows: NoveltyDetector().fit(X[:rows]), 1)
        peer, score = timed(lambda rows=rows: pyod_kpca(X[:rows]), 1)
        yield Row(f"fit {rows:,} rows", ours, peer, 1, "only ours holds rows out")
    ours, _ = timed(lambda: fitted.score_samples(X[-1:]))
    peer, _ = timed(lambda: score(X[-1:]))
    yield Row("score one row, with a model of 500", ours, peer)
    ours, _ = timed(lambda: NoveltyDetector().fit(X), 1)
    yield Row("fit 100,000 rows", ours, 10, 1, "against a budget: PyOD's needs 80 GB")


if __name__ == "__main__":
    print("AUC; share found at exactly 1% false alarms.", end=" ")
    print("At its own limit: false alarms; share found.\n")
    for text in quality(sys.argv[1] if sys.argv[1:] else os.getenv("KPCA_BENCH_DATA")):
        print(text, flush=True)
