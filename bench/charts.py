"""Draw the charts of the docs.

Usage: python bench/charts.py methods    error against time, measured now
       python bench/charts.py ratios     the ratios in docs/benchmarks.md
"""

import re
import sys
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from measure import clusters, timed

from kpca import KernelPCA

DOCS = Path(__file__).parents[1] / "docs"
BESIDE_PEERS = {
    *("headline", "main_job", "kernels", "more_kernels", "pixels", "small_fits"),
    *("linear_fits", "random_shapes", "calls", "serving", "preimages", "detector"),
    *("onnx", "approximate", "wide_rows", "all_components"),
}


def methods():
    X = clusters(100_000, 28)
    make = partial(KernelPCA, 10, kernel="rbf", gamma="median")
    seconds, exact = timed(lambda: make().fit(X).eigenvalues_, 1)
    _, ax = plt.subplots(figsize=(7, 4.6), layout="constrained")
    for label, options in [
        ("Nyström, k-means landmarks", {"method": "nystrom"}),
        ("Nyström, uniform landmarks", {"method": "nystrom", "landmarks": "uniform"}),
        ("Fourier features", {"method": "fourier"}),
    ]:
        sizes, points = (30, 100, 300, 1000, 3000), []
        for size in sizes:
            runs = []
            for seed in range(3):
                model = make(n_basis=size, random_state=seed, **options)
                time, _ = timed(partial(model.fit, X), 1)
                error = abs(model.eigenvalues_ - exact).sum() / exact.sum()
                runs.append((time, error, model.approximation_error_))
            points.append(np.mean(runs, axis=0))
        times, errors, estimates = np.transpose(points)
        (line,) = ax.loglog(times, errors, "o-", label=label)
        ax.loglog(times, estimates, ":", color=line.get_color())
        for size, *place in zip(sizes, times, errors, strict=True):
            ax.annotate(size, place, (4, 4), textcoords="offset points", fontsize=8)
    ax.plot([], [], ":", color="grey", label="approximation_error_")
    ax.axvline(seconds, color="black", label="exact")
    ax.set(xlabel="seconds to fit", ylabel="relative error of the top 10 eigenvalues")
    ax.set_title("100,000 × 28, RBF; points are labelled with n_basis")
    ax.figure.legend(loc="outside lower center", ncols=3, fontsize=9)


def ratios():
    page = (DOCS / "benchmarks.md").read_text("utf-8")
    tables = dict(re.findall(r"^## `(\w+)`\n(.*?)(?=^## )", page, re.M | re.S))
    timed_row = (
        r"^\| .+? \| [\d.]+ [mµ]?s \|.+?\| ([\d.]+)× \| (?:([\d.]+)×)?( missed)?"
    )
    names = [name for name in tables if name in BESIDE_PEERS]
    _, ax = plt.subplots(figsize=(7, 0.3 * len(names) + 1), layout="constrained")
    for name in names:
        for ratio, target, missed in re.findall(timed_row, tables[name], re.M):
            if float(target or 1) >= 1:  # The others set kpca beside itself.
                colour = "tab:red" if missed else "tab:blue"
                ax.plot(float(ratio), name, "o", color=colour, alpha=0.7)
    ax.axvline(1, color="black", linewidth=1)
    ax.grid(axis="y", color="0.9")
    ax.set(xscale="log", xlabel="the peer's time over ours", axisbelow=True)
    ax.set_title("Each dot is a job; red ones miss their target")
    ax.invert_yaxis()
    ax.xaxis.set_major_formatter("{x:g}×")


if __name__ == "__main__":
    charts = {"methods": methods, "ratios": ratios}
    if len(sys.argv) != 2 or sys.argv[1] not in charts:
        sys.exit(__doc__)
    charts[sys.argv[1]]()
    plt.savefig(DOCS / f"images/{sys.argv[1]}.png", dpi=90)
