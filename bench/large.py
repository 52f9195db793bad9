"""Many rows: the approximations, streams and compression."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measure import Row, clusters, in_new_process, same, text, timed
from passes import FASHION, fashion, release
from scipy.sparse import csr_array
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.kernel_approximation import Nystroem, RBFSampler

from kpca import KernelPCA

IMPORTS = """
from kpca import KernelPCA
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem, RBFSampler
"""


def separately(data, call, repeats=2):
    """The seconds of a call, and the peak memory of a process that makes it."""
    return in_new_process(
        f"{IMPORTS}X = {data}\nprint(timed(lambda: {call}, {repeats})[0])"
    )


def landmark_error(name, X, gamma):
    """The mean relative error of the top 10 eigenvalues, over five seeds."""
    options = {"n_components": 10, "kernel": "rbf", "gamma": gamma}
    exact = KernelPCA(**options).fit(X)
    ours, peer = [], []
    for seed in range(5):
        model = KernelPCA(**options, method="nystrom", n_basis=300, random_state=seed)
        ours.append(model.fit(X).explained_variance_)
        features = Nystroem(gamma=exact.gamma_, n_components=300, random_state=seed)
        peer.append(
            PCA(10, svd_solver="full")
            .fit(features.fit_transform(X))
            .explained_variance_
        )
    errors = (
        100 * np.abs(v / exact.explained_variance_ - 1).mean() for v in (ours, peer)
    )
    return Row(f"Nyström eigenvalue error, 300 landmarks, {name}", *errors, 4, unit="%")


def approximate():
    """Beside Nystroem or RBFSampler and then PCA: 400,000 × 28, a basis of 1,000."""
    yield landmark_error("digits", load_digits().data, "median")
    for dtype in ("float64", "float32"):
        for method, sampler, target in [
            ("nystrom", "Nystroem", 4),
            ("fourier", "RBFSampler", 2.5),
        ]:
            data = f"clusters(400_000, 28, '{dtype}')"
            ours = separately(
                data, f"KernelPCA(10, kernel='rbf', method='{method}').fit(X)"
            )
            features = f"{sampler}(gamma=1 / 28, n_components=1000).fit_transform(X)"
            peer = separately(data, f"PCA(10).fit({features})")
            yield Row(
                f"{method} fit, {dtype}",
                ours[0],
                peer[0],
                target if dtype == "float64" else 2,
            )
            if dtype == "float64":
                yield Row(f"{method} peak memory", ours[1], peer[1], 10, unit="B")
    batches = np.split(clusters(40_000, 28), 20)

    def stream():
        model = KernelPCA(10, kernel="rbf", method="fourier")
        for batch in batches:
            model.partial_fit(batch)
        return model.eigenvalues_

    def peer_stream():
        features = RBFSampler(gamma=1 / 28, n_components=1000).fit(batches[0])
        model = IncrementalPCA(10)
        for batch in batches:
            model.partial_fit(features.transform(batch))

    job = "partial_fit, 20 batches of 2,000"
    yield Row(job, timed(stream)[0], timed(peer_stream, 1)[0], note="IncrementalPCA")


def streams():
    """Shuffled streams of 28 columns, beside release 0.2.0."""
    for rows, batches, options, read in [
        (40_000, 20, "", False),
        (200_000, 20, "gamma='median'", False),
        (200_000, 20, "n_basis=300", False),
        (200_000, 20, "n_basis=100", False),
        (40_000, 20, "", True),
    ]:
        code = f"""{IMPORTS}
batches = np.split(clusters({rows}, 28), {batches})
def feed():
    model = KernelPCA(10, kernel="rbf", method="nystrom", {options})
    for batch in batches:
        model.partial_fit(batch)
        {read} and model.transform(batch)
    return model.eigenvalues_
print(timed(feed)[0])"""
        ours = in_new_process(code)[0]
        old = in_new_process(code, os.environ | {"PYTHONPATH": release()})[0]
        job = f"{rows:,} rows in {batches} batches, {options or 'default settings'}"
        note = "each batch is transformed" if read else ""
        yield Row(job, ours, old, 0.9, note)


def wide_rows():
    """Nyström fits of wide rows, with 1,000 landmarks."""
    if FASHION.exists():
        X = fashion().astype(np.float32)
        model = KernelPCA(50, kernel="rbf", method="nystrom")
        features = Nystroem(gamma=1 / 784, n_components=1000, random_state=0)
        ours, _ = timed(lambda: model.fit(X), 2)
        peer, pca = timed(lambda: PCA(50).fit(features.fit_transform(X)), 2)
        same(model.explained_variance_, pca.explained_variance_, 0.01)
        job = "Fashion-MNIST as float32, 50 components"
        yield Row(job, ours, peer, 2, "Nystroem, then PCA")
    else:
        print("Install Debian's dataset-fashion-mnist for its rows.", file=sys.stderr)

    def sparse_fit(X):
        model = KernelPCA(10, kernel="rbf", gamma="median", method="nystrom")
        seconds, _ = timed(lambda: model.fit(X), 2)
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "model.npz"))
            return seconds, path.stat().st_size

    narrow = text(20_000, 2**14)
    places = np.sort(np.random.default_rng(0).choice(2**24, 2**14, replace=False))
    parts = narrow.data, places[narrow.indices], narrow.indptr
    figures = sparse_fit(csr_array(parts, shape=(20_000, 2**24))), sparse_fit(narrow)
    (seconds, sizes), note = zip(*figures, strict=True), "the same rows in 2¹⁴ columns"
    yield Row("20,000 sparse rows of 2²⁴ columns", *seconds, 0.67, note)
    yield Row("their model's file", *sizes, 0.67, note, "B")


def weighted():
    """Approximate fits of 200,000 × 28 with sample weights, beside those without."""
    weights = np.random.default_rng(0).uniform(0.5, 2, 200_000)
    for method, dtype in ("nystrom", "float64"), ("fourier", "float32"):
        X, model = (
            clusters(200_000, 28, dtype),
            KernelPCA(10, kernel="rbf", method=method),
        )
        ours, plain = (
            timed(partial(model.fit, X, sample_weight=w), 2)[0] for w in (weights, None)
        )
        yield Row(f"{method}, {dtype}", ours, plain, 0.91)


def compression():
    """An exact model of 30,000 × 20 with 10 components, compressed to 500 landmarks."""
    X, new = np.split(clusters(40_000, 20), [30_000])
    fitting, model = timed(lambda: KernelPCA(10, kernel="rbf").fit(X), 2)
    seconds, small = timed(lambda: model.compress(500), 2)
    yield Row("compress", seconds, fitting, 1, "the fit")
    (ours, scores), (whole, expected) = (
        timed(partial(each.transform, new), 2) for each in (small, model)
    )
    yield Row("transform of 10,000 new rows", ours, whole, 30, "the whole model")
    error = 100 * np.linalg.norm(scores - expected) / np.linalg.norm(expected)
    note = f"beside the aim; compression_error_ is {small.compression_error_:.3%}"
    yield Row("error of their scores", error, 0.3, 1, note, "%")


def scale():
    """Approximate fits of more rows than scikit-learn can take."""

    def report(job, data, options):
        seconds, peak = separately(
            data, f"KernelPCA(8, kernel='rbf', {options}).fit(X)", 1
        )
        return f"| {job} | {seconds:.1f} s | | | | peak {peak / 1e9:.2f} GB |"

    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/rows.npy"
        rows = np.lib.format.open_memmap(path, "w+", np.float32, (10_000_000, 28))
        for part in np.split(rows, 10):
            part[:] = clusters(len(part), 28)
        rows.flush()
        for method in ("nystrom", "fourier"):
            job = f"{method}, 10,000,000 × 28, from a 1.12 GB memory map"
            yield report(job, f"np.load('{path}', mmap_mode='r')", f"method='{method}'")
