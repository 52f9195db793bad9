"""Dask: scaling, overhead, and data larger than the workers' memory."""

import tempfile

import numpy as np
import pandas as pd
from measure import Row, clusters, same, timed

from kpca import KernelPCA


def local(workers, **options):
    from distributed import Client

    return Client(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        **options,
    )


def dask():
    """Fits of 2,000,000 × 28 from Parquet, with single-threaded worker processes."""
    import dask.dataframe as dd

    def write(folder, parts):
        for number, part in enumerate(parts):
            pd.DataFrame(part).add_prefix("x").to_parquet(
                f"{folder}/{number:04}.parquet"
            )

    X = clusters(2_000_000, 28)
    with tempfile.TemporaryDirectory() as folder:
        write(folder, np.split(X, 20))
        for method in ("nystrom", "fourier"):
            model, seconds = KernelPCA(10, kernel="rbf", method=method, n_jobs=2), {}
            in_memory, expected = timed(lambda m=model: m.fit(X).eigenvalues_, 2)
            for workers in (1, 2):
                with local(workers):
                    seconds[workers], values = timed(
                        lambda m=model: m.fit(dd.read_parquet(folder)).eigenvalues_, 2
                    )
                same(values, expected)
            yield Row(f"{method}, two workers beside one", seconds[2], seconds[1], 1.7)
            yield Row(
                f"{method}, two workers beside in memory", seconds[2], in_memory, 0.8
            )
    with tempfile.TemporaryDirectory() as folder, local(2, memory_limit="700MB"):
        write(folder, (X[i % 20 :: 20] + i / 1000 for i in range(250)))
        model = KernelPCA(10, kernel="rbf", method="nystrom", n_basis=300)
        seconds, _ = timed(lambda: model.fit(dd.read_parquet(folder)), 1)
        assert model.model_.n_samples == 25_000_000
    job = "nystrom, 300 landmarks, 25,000,000 × 28 (5.6 GB)"
    yield f"| {job} | {seconds:.1f} s | | | | two workers limited to 700 MB each |"


def dask_exact(sizes=(100_000, 200_000)):
    """Exact RBF fits of 20 columns, with single-threaded worker processes."""
    import dask.array as da

    model = KernelPCA(8, kernel="rbf", n_jobs=2)
    for size in sizes:
        X, seconds = clusters(size, 20), {}
        in_memory, expected = timed(lambda X=X: model.fit(X).eigenvalues_, 1)
        for workers in (1, 2):
            with local(workers) as client:
                parts, shape = client.scatter(np.split(X, 4)), (size // 4, 20)
                rows = da.vstack([da.from_delayed(p, shape, float) for p in parts])
                model.fit(rows[:5000])  # The workers' imports are not part of a fit.
                seconds[workers], values = timed(
                    lambda rows=rows: model.fit(rows).eigenvalues_, 1
                )
            same(values, expected)
        job = f"{size:,} rows, two workers beside"
        yield Row(f"{job} one", seconds[2], seconds[1], 1.7)
        yield Row(f"{job} in memory", seconds[2], in_memory, 0.8)
