"""Monitor the Tennessee Eastman process, beside linear PCA.

    python examples/tennessee_eastman.py tennessee_eastman.npz [chart.png]

The file, from `numpy.savez`, holds three arrays:

    X_train      (500, 52)      normal operation, in time order
    X_test       (22, 960, 52)  run 0 has no fault, and run i has fault i
    fault_start  ()             the first faulty row of a run: 160

The process is by J. J. Downs and E. F. Vogel (1993). The simulated runs are by E. L.
Russell, L. H. Chiang and R. D. Braatz (2000), of the University of Illinois, who
distribute them under their own licence.

Every method aims at 1% false alarms. Linear PCA keeps 95% of the variance of the first
two thirds of the rows, and takes its limits from the last third.
"""

import argparse

import numpy as np

from kpca import KernelPCA, NoveltyDetector

RATE = 0.01
CHARTED_FAULT = 4  # This is a step in the temperature of the reactor's cooling water.
# The first 41 columns are measurements, and the others the positions of valves.
NAMES = [f"XMEAS {i}" for i in range(1, 42)] + [f"XMV {i}" for i in range(1, 12)]


def linear_pca(train, X):
    """The larger of the residual and T², each over a limit for half of the rate."""
    fitted, held_out = np.split(train, [len(train) - len(train) // 3])
    mean, deviation = fitted.mean(axis=0), fitted.std(axis=0)
    fitted, held_out, X = ((rows - mean) / deviation for rows in (fitted, held_out, X))
    pca = KernelPCA(0.95).fit(fitted)
    ratios = [
        statistic(X) / np.quantile(statistic(held_out), 1 - RATE / 2, method="weibull")
        for statistic in (pca.reconstruction_error, pca.hotelling_t2)
    ]
    return np.maximum(*ratios)


def monitors(train, X):
    """Each method's name, and its statistic over its limit for each row of X."""
    detectors = {
        "the default detector": NoveltyDetector(),
        "with a linear kernel": NoveltyDetector(KernelPCA(0.95)),
        "with shuffle=True": NoveltyDetector(shuffle=True),
    }
    for name, detector in detectors.items():
        yield name, -detector.fit(train).score_samples(X) / detector.limit_
    yield "linear PCA, error or T²", linear_pca(train, X)


def draw(train, run, path):
    """This needs matplotlib and pandas."""
    import pandas as pd
    from matplotlib.figure import Figure

    from kpca import plot

    names = NAMES[: train.shape[1]]
    times = pd.date_range("2000-01-01", periods=len(run), freq="3min")
    detector = NoveltyDetector().fit(pd.DataFrame(train, columns=names))
    run = pd.DataFrame(run, times, names)
    figure = Figure(figsize=(9, 3), layout="constrained")
    chart, bars = figure.subplots(1, 2, width_ratios=[3, 2])
    plot.control_chart(detector, run, ax=chart)
    plot.contributions(detector, run, top=6, ax=bars)
    figure.savefig(path, dpi=100)


def main(path, chart=None):
    with np.load(path) as data:
        train, runs, start = data["X_train"], data["X_test"], int(data["fault_start"])
    faulty = np.zeros(runs.shape[:2], bool)
    faulty[1:, start:] = True
    faulty = faulty.ravel()

    print(f"{'':36}false alarms   found  found at 1%")
    for name, ratio in monitors(train, np.vstack(runs)):
        normal, faults = ratio[~faulty], ratio[faulty]
        # One point of the ROC curve, which compares methods at equal false alarms.
        at_rate = np.mean(faults > np.quantile(normal, 1 - RATE))
        false_alarms, found = np.mean(normal > 1), np.mean(faults > 1)
        print(f"{name:36}{false_alarms:12.1%}{found:8.1%}{at_rate:13.1%}")
    if chart:
        draw(train, runs[min(CHARTED_FAULT, len(runs) - 1)], chart)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", help="an .npz file of the runs")
    parser.add_argument("chart", nargs="?", help="where to save a picture of one fault")
    main(**vars(parser.parse_args()))
