"""Exact fits beside those of release 0.2.0, each in a process of its own.

The release is built from its commit into a temporary folder. To use a build that you
have, point KPCA_BENCH_RELEASE at the folder that holds its `kpca` package.
"""

import atexit
import gzip
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache, partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
from measure import Row, clusters, get_geometric_mean, in_new_process, timed

RELEASE = "154c795"
FASHION = Path("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz")
CHECKED_ROWS = 400


@cache
def release():
    """The folder from which to import the release."""
    if folder := os.environ.get("KPCA_BENCH_RELEASE"):
        return folder
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    archive = ["git", "archive", "-o", folder / "kpca.tar", "--prefix=kpca/", RELEASE]
    subprocess.run(archive, cwd=Path(__file__).parents[1], check=True)
    install = ["pip", "install", "-q", "--no-deps", "--target", "site", "kpca.tar"]
    subprocess.run([sys.executable, "-m", *install], cwd=folder, check=True)
    return str(folder / "site")


def standardised(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def fashion(pooled=False):
    """60,000 images, as 784 pixels or as the standardised means of 49 squares."""
    with gzip.open(FASHION) as file:
        X = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 7, 4, 7, 4)
    if pooled:
        return standardised(X.mean(axis=(2, 4)).reshape(-1, 49))
    return X.reshape(-1, 784) / 255


def skewed(rows, columns, seed):
    """Correlated columns with heavy tails, as tables of measurements have."""
    rng = np.random.default_rng(seed)
    factors = clusters(rows, columns, seed=seed) * np.arange(1, columns + 1) ** -0.7
    mixed = standardised(factors @ rng.standard_normal((columns, columns)))
    return standardised(np.exp(mixed * rng.uniform(0.05, 0.8, columns)))


def noise(rows, columns):
    return np.random.default_rng(0).standard_normal((rows, columns))


def swiss_roll(rows):
    from sklearn.datasets import make_swiss_roll

    return standardised(make_swiss_roll(rows, noise=0.05, random_state=0)[0])


def residual(model, X):
    """The largest ‖K̃v - λv‖ / λ, from scikit-learn's kernel on sampled rows."""
    from sklearn.metrics.pairwise import pairwise_kernels

    size, values = X.shape[0], model.eigenvalues_.astype(float)
    X, vectors = X.astype(float), model.eigenvectors_.astype(float)
    centred = vectors - vectors.mean(axis=0)
    chosen = np.random.default_rng(1).choice(size, CHECKED_ROWS, replace=False)
    products = sum(
        pairwise_kernels(X[chosen], X[part], model.kernel, gamma=model.gamma_)
        @ centred[part]
        for part in np.array_split(np.arange(size), size // 5000 + 1)
    )
    # Centring would take out the same number from every row of a product.
    spreads = (products - vectors[chosen] * values).std(axis=0)
    return (spreads * size**0.5 / values).max()


def report(X, n_components, repeats, **options):
    """Print a fit's seconds, processor seconds, peak memory and residual."""
    from kpca import KernelPCA

    warnings.filterwarnings("ignore", "This exact fit")
    model = KernelPCA(n_components, **{"kernel": "rbf"} | options)
    times = []
    for _ in range(repeats):
        start = np.array([time.perf_counter(), time.process_time()])
        model.fit(X)
        times.append([time.perf_counter(), time.process_time()] - start)
    seconds, busy = min(times, key=lambda pair: pair[0])
    peak = Path("/proc/self/status").read_text("utf-8").split("VmHWM:")[1].split()[0]
    exact = model.method == "exact"
    print(seconds, busy, 1024 * int(peak), residual(model, X) if exact else 0)


def fit(data, arguments, is_release=False, repeats=1, **environment):
    """Seconds, processor seconds and peak bytes, once the residual has been checked."""
    code = f"from passes import *; report({data}, {arguments}, repeats={repeats})"
    if is_release:
        environment["PYTHONPATH"] = release()
        code = f"import kpca; assert kpca.__file__.startswith({release()!r}); {code}"
    *figures, error, _ = in_new_process(code, os.environ | environment)
    # The sample's estimate may be twice the residual.
    assert error < (2e-4 if "f4" in data else 2e-9), f"the residual is {error:.1e}"
    return figures


def compare_fits(data, arguments, repeats=1, turn_count=2, **environment):
    """Return the best figures of this build and of the release, run in turns."""
    turns = [
        [fit(data, arguments, side, repeats, **environment) for side in (False, True)]
        for _ in range(turn_count)
    ]
    return map(min, zip(*turns, strict=True))


def beside_release(job, data, arguments, target, repeats=1, turn_count=2):
    ours, theirs = compare_fits(data, arguments, repeats, turn_count)
    note = f"peak {ours[2] / 1e9:.2f} GB, beside {theirs[2] / 1e9:.2f}"
    return Row(job, ours[0], theirs[0], target, note)


def release_headline():
    """The headline's four fits, beside release 0.2.0."""
    rows = []
    for dtype, count in product(["f8", "f4"], [8, 48]):
        job = f"{np.dtype(dtype)}, {count} components"
        data = f"clusters(10_000, 32, '{dtype}', 1)"
        rows.append(beside_release(job, data, count, None, repeats=4))
        yield rows[-1]
    yield get_geometric_mean(rows, 1.4)


def few_columns(seed=0):
    """Random shapes of 10,000 to 60,000 skewed rows, beside release 0.2.0."""
    rng, rows = np.random.default_rng(seed), []
    for index in range(5):
        size, width = round(10_000 * 6 ** rng.random()), rng.integers(7, 14)
        count, dtype = rng.integers(2, 20), ["f8", "f4"][index % 2]
        job = f"{size:,} × {width}, {count} components, {np.dtype(dtype)}"
        data = f"skewed({size}, {width}, {index}).astype('{dtype}')"
        rows.append(beside_release(job, data, count, None, repeats=2))
        yield rows[-1]
    yield get_geometric_mean(rows, 1.3)


def few_passes():
    """Large fits beside release 0.2.0. Peaks are the whole process's."""
    yield beside_release("100,000 × 20", "clusters(100_000, 20)", "8", 1.25)
    limit = "max_memory='500MB'"
    jobs = [
        ("60,000 × 32 of noise, in 500 MB", "noise(60_000, 32)", f"8, {limit}"),
        ("a million rows of a swiss roll", "swiss_roll(10**6)", "8"),
        ("a million × 10, the cubic kernel", "clusters(10**6, 10)", "8, kernel='poly'"),
    ]
    if FASHION.exists():
        pooled = "Fashion-MNIST pooled to 60,000 × 49, 48 components, in 500 MB"
        jobs += [
            (pooled, "fashion(pooled=True)", f"48, {limit}"),
            ("Fashion-MNIST, 50 components", "fashion()", "50, gamma='median'"),
        ]
    else:
        print("Install Debian's dataset-fashion-mnist for its rows.", file=sys.stderr)
    for job in jobs:
        yield beside_release(*job, 0.9, turn_count=1)


def no_slower():
    """Smaller exact fits beside release 0.2.0, with 8 components unless stated."""
    for job, data, arguments in [
        ("3,000 × 20", "clusters(3000, 20)", "8"),
        ("10,000 × 10", "clusters(10_000, 10)", "8"),
        ("10,000 × 32, 48 components", "clusters(10_000, 32)", "48"),
        ("10,000 × 40, 40 components, float32", "clusters(10_000, 40, 'f4')", "40"),
        ("10,000 × 32, in 30 MB", "clusters(10_000, 32)", "8, max_memory='30MB'"),
        ("10,000 × 700", "clusters(10_000, 700)", "8"),
        ("20,000 × 300", "clusters(20_000, 300)", "8"),
        ("poly, 6,000 × 36", "clusters(6000, 36)", "8, kernel='poly'"),
        ("sigmoid, 6,000 × 36", "clusters(6000, 36)", "8, kernel='sigmoid'"),
        ("laplacian, 6,000 × 36", "clusters(6000, 36)", "8, kernel='laplacian'"),
        ("sparse text, 6,000 rows", "text(6000)", "8"),
        ("400 components of 4,000 rows", "clusters(4000, 36)", "400"),
    ]:
        yield beside_release(job, data, arguments, 0.9, repeats=3)


def serial_fraction():
    """The share of a fit that runs on one of two threads, beside release 0.2.0."""
    # Idle threads sleep here, so the time that a second thread is missing shows.
    sleeping = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}
    for job, data, arguments, repeats in [
        ("10,000 × 32", "clusters(10_000, 32)", "8", 8),
        ("80,000 × 20", "clusters(80_000, 20)", "8", 1),
        ("a million rows of low rank", "swiss_roll(10**6)", "8", 1),
        ("Nyström, 400,000 × 20", "clusters(400_000, 20)", "8, method='nystrom'", 1),
    ]:
        sides = compare_fits(data, f"{arguments}, n_jobs=2", repeats, 1, **sleeping)
        ours, theirs = (100 * (2 * wall / busy - 1) for wall, busy, _ in sides)
        yield Row(job, ours, theirs, None if ours < 3 else 2, unit="%")


def scaling():
    """The gain from all cores over one, and in the note scikit-learn's."""
    from sklearn.decomposition import KernelPCA as Peer
    from threadpoolctl import threadpool_limits

    from kpca import KernelPCA

    def time_fits(model, X, repeats):
        for thread_count in os.process_cpu_count(), 1:
            with threadpool_limits(thread_count):
                yield timed(partial(model.fit, X), repeats)[0]

    core_count, X = os.process_cpu_count(), clusters(10_000, 32)
    many, one = time_fits(Peer(8, kernel="rbf", eigen_solver="arpack"), X, 1)
    model, job = KernelPCA(8, kernel="rbf"), f"rows, {core_count} cores beside one"
    yield Row(
        f"10,000 {job}", *time_fits(model, X, 3), core_count / 2, f"{one / many:.1f}×"
    )
    yield Row(
        f"100,000 {job}", *time_fits(model, clusters(100_000, 20), 1), 0.75 * core_count
    )


def solver_costs():
    """What a share of the variance costs, and the estimate of a long fit's time."""
    from kpca import KernelPCA
    from kpca._fitting.exact import solvers

    for rows, columns in (2000, 20), (6000, 6), (30_000, 4):
        X = clusters(rows, columns)
        seconds, model = timed(lambda X=X: KernelPCA(0.95, kernel="rbf").fit(X))
        model = KernelPCA(len(model.eigenvalues_), kernel="rbf")
        job = f"n_components=0.95 beside {model.n_components}, {rows:,} × {columns}"
        yield Row(job, seconds, timed(lambda X=X, m=model: m.fit(X))[0], 0.8)

    jobs = [("clusters", clusters(120_000, 20), {"n_components": 8})]
    if FASHION.exists():
        jobs.append(
            ("Fashion-MNIST", fashion(), {"n_components": 50, "gamma": "median"})
        )
    for job, X, options in jobs:
        with patch.object(solvers, "warn_if_long") as warning:
            seconds, _ = timed(partial(KernelPCA(kernel="rbf", **options).fit, X), 1, 0)
        estimate = warning.call_args.args[1]
        note = f"it says {estimate:.0f} s, and takes {seconds:.0f}"
        pair = sorted([estimate, seconds], reverse=True)
        yield Row(f"the estimate for a long fit, {job}", *pair, 0.5, note)
