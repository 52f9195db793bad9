"""A seeded random draw of shapes, kernels and interfaces, for every public call.

`python bench/draw.py SEED DRAWS [CALL ...]` prints each draw, for finding slow ones.
"""

import re
import sys
import tempfile
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from detector import pyod_kpca
from features import plain_contributions, plain_denoise, plain_error
from impute import plain_jacobian
from measure import Row, clusters, in_turns, same
from scipy.sparse import csr_array
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.decomposition import KernelPCA as Peer
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale

import kpca
from kpca import KernelPCA, NoveltyDetector

KERNELS = ["rbf", "rbf", "rbf", "poly", "linear", "cosine", "sigmoid"]
BRIEF = 0.1  # Each side of a draw is repeated for at least this many seconds.


@dataclass
class Draw:
    X: object
    new: object
    options: dict
    dtype: str
    label: str


def between(rng, low, high):
    return round(low * (high / low) ** rng.random())


def draw(rng, rows=(100, 6000), kernels=KERNELS, forms=("array", "frame", "sparse")):
    count, fresh = between(rng, *rows), between(rng, 1, 5000)
    width = between(rng, 2, min(3000, 6e6 / count))
    dtype, kernel = (
        rng.choice(["float64", "float64", "float32"]),
        str(rng.choice(kernels)),
    )
    form, data = rng.choice(["array", *forms]), "clusters"
    if rng.random() < 0.15 and rows[0] < 500:
        data, load = [("digits", load_digits), ("cancer", load_breast_cancer)][
            count % 2
        ]
        table = scale(load().data)
        (count, width), X = (
            table.shape,
            table[np.arange(len(table) + fresh) % len(table)],
        )
    else:
        X = clusters(count + fresh, width, seed=count)
    X = X.astype(dtype)
    if form == "sparse":
        X = csr_array(X * (rng.random(X.shape) < min(0.5, 0.02 + 5 / width)))
    elif form == "frame":
        X = pd.DataFrame(X).add_prefix("x")
    flat = kernel in ("linear", "cosine")
    components = min(between(rng, 2, 50), count // 10, width if flat else 2 * width)
    options = {"n_components": components, "kernel": kernel, "gamma": 1 / width}
    shape = f"{count:,} × {width:,} {data}"
    label = f"{kernel}, {shape}, {components} components, {dtype} {form}"
    return Draw(X[:count], X[count:], options, dtype, label)


def race(ours, *peers):
    """Time our call and the fastest of the peer's, and give both results."""
    (seconds, result), *theirs = in_turns(ours, *peers, repeats=2, least=BRIEF)
    peer_seconds, expected = min(theirs, key=lambda found: found[0])
    return seconds, peer_seconds, result, expected


def peers(case, **options):
    tol = 1e-4 if case.dtype == "float32" else 1e-9
    solvers = ["arpack"] + ["dense"] * (case.X.shape[0] <= 1500)
    return [Peer(**case.options, **options, eigen_solver=s, tol=tol) for s in solvers]


def fit_transform(rng):
    return race_fits(draw(rng))


def race_fits(case):
    models = KernelPCA(**case.options), *peers(case)
    *times, _, _ = race(*(partial(model.fit_transform, case.X) for model in models))
    same(models[0].eigenvalues_, models[1].eigenvalues_)
    return case.label, *times


def transform(rng, through=lambda model: model.transform):
    case = draw(rng)
    ours, peer = KernelPCA(**case.options).fit(case.X), peers(case)[0].fit(case.X)
    *times, scores, expected = race(
        partial(through(ours), case.new), partial(peer.transform, case.new)
    )
    same(*(np.square(Z).sum(axis=1) for Z in (scores, expected)), 1e-2)
    return f"{case.label}, {case.new.shape[0]:,} new rows", *times


def loaded_transform(rng):
    def reloaded(model):
        with tempfile.TemporaryDirectory() as folder:
            model.save(f"{folder}/model")
            return kpca.load(f"{folder}/model").transform

    return transform(rng, reloaded)


def dask_transform(rng):
    import dask.array as da

    case = draw(rng, forms=[])
    ours, peer = KernelPCA(**case.options).fit(case.X), peers(case)[0].fit(case.X)
    count = int(min(1e8 / len(case.X), 1e7 / case.X.shape[1]))
    rows = da.from_array(
        np.resize(case.new, (count, case.X.shape[1])), (count // 8, -1)
    )
    mapped = partial(rows.map_blocks, peer.transform, meta=np.empty((0, 0), rows.dtype))
    times = race(lambda: ours.transform(rows).compute(), lambda: mapped().compute())
    return f"{case.label}, {count:,} new rows", *times[:2]


def gram(rng):
    case = draw(rng, kernels=[*KERNELS, "laplacian"])
    kernel = case.options["kernel"]
    *times, ours, expected = race(
        partial(kpca.gram, case.new, case.X, kernel=kernel),
        partial(pairwise_kernels, case.new, case.X, metric=kernel),
    )
    same(ours, expected)
    return f"{case.label}, {case.new.shape[0]:,} new rows", *times


def learned_inverse(rng):
    case = draw(rng, (100, 3000), ["rbf", "poly"], ["frame"])
    options = {"fit_inverse_transform": True}

    def use(model):
        return model.inverse_transform(model.fit(case.X).transform(case.new))

    models = KernelPCA(**case.options, **options), *peers(case, **options)
    times = race(*(partial(use, model) for model in models))
    return f"{case.label}, {case.new.shape[0]:,} new rows", *times[:2]


def precomputed(rng):
    case = draw(rng, kernels=["rbf"], forms=[])
    case.X, case.options["kernel"] = kpca.gram(case.X, kernel="rbf"), "precomputed"
    return race_fits(case)


def beside_numpy(rng, method, plain):
    """A call that scikit-learn lacks, beside the NumPy that a user would write."""
    case = draw(rng, (100, 3000), ["rbf"], ["frame"])
    model, new = KernelPCA(**case.options).fit(case.X), case.new[:500]
    twin = KernelPCA(**case.options).fit(np.asarray(case.X))
    if method == "reconstruction_error":
        plain = partial(plain, mean=rbf_kernel(twin.X_fit_).mean(axis=0))
    elif method == "denoise":
        plain = partial(plain, tol=1e-4 if case.dtype == "float32" else 1e-6)
    times = race(
        partial(getattr(model, method), new), lambda: plain(twin, np.array(new))
    )
    return f"{case.label}, {len(new):,} new rows", *times[:2]


def detector(rng):
    case = draw(rng, (100, 2000), ["rbf"], ["frame"])
    scaled = scale(case.X), np.asarray(case.new)
    times = race(
        lambda: NoveltyDetector().fit(case.X).score_samples(case.new),
        lambda: pyod_kpca(scaled[0])(scaled[1]),
    )
    shape = re.sub(r", \d+ components", "", case.label)
    return f"{shape}, {len(case.new):,} new rows", *times[:2]


def approximate(rng, method, equal_accuracy=False):
    case = draw(rng, (3000, 60_000), ["rbf"] + ["poly"] * (method == "nystrom"))
    size, (count, kernel, gamma) = between(rng, 100, 1000), case.options.values()
    ours = KernelPCA(**case.options, method=method, n_basis=size)
    features = RBFSampler(gamma=gamma, n_components=size)
    if method == "nystrom":
        features = Nystroem(kernel, gamma=gamma, n_components=size, random_state=0)
    solvers = "covariance_eigh", "arpack"
    rivals = [make_pipeline(features, PCA(count, svd_solver=s)) for s in solvers]
    label = f"{case.label}, a basis of {size}"
    if equal_accuracy:
        label += f" beside {grow_to_match(rivals[0], ours, case.X):,}"
    times = race(*(partial(model.fit_transform, case.X) for model in (ours, *rivals)))
    return label, *times[:2]


def grow_to_match(peer, ours, X):
    """Give the peer more landmarks until it is as accurate, up to four times ours.

    Nyström's eigenvalues are too low, so the larger sum is the better one. A sum within
    a thousandth of ours counts as equal.
    """
    variance = ours.fit(X).explained_variance_.sum()
    for factor in 1, 1.4, 2, 2.8, 4:
        peer[0].n_components = min(round(factor * ours.n_basis), X.shape[0])
        if peer.fit(X)[1].explained_variance_.sum() >= 0.999 * variance:
            break
    return peer[0].n_components


def partial_fit(rng):
    case = draw(rng, (3000, 20_000), ["rbf"], ["frame"])
    size, (count, _, gamma) = between(rng, 100, 500), case.options.values()
    step = between(rng, size, 3000)
    batches = [case.X[i : i + step] for i in range(0, len(case.X) - step + 1, step)]

    def ours():
        model = KernelPCA(**case.options, method="nystrom", n_basis=size)
        for batch in batches:
            model.partial_fit(batch)
        return model.eigenvalues_

    def peer():
        features = Nystroem(gamma=gamma, n_components=size).fit(batches[0])
        model = IncrementalPCA(count)
        for batch in batches:
            model.partial_fit(features.transform(batch))

    return f"{case.label}, a basis of {size}, batches of {step}", *race(ours, peer)[:2]


CALLS = {
    "fit_transform": fit_transform,
    "transform": transform,
    "loaded": loaded_transform,
    "dask": dask_transform,
    "gram": gram,
    "inverse": learned_inverse,
    "nystrom": partial(approximate, method="nystrom"),
    "nystrom_at_equal_accuracy": partial(
        approximate, method="nystrom", equal_accuracy=True
    ),
    "fourier": partial(approximate, method="fourier"),
    "partial_fit": partial_fit,
    "precomputed": precomputed,
    **{
        method: partial(beside_numpy, method=method, plain=plain)
        for method, plain in [
            ("denoise", plain_denoise),
            ("reconstruction_error", plain_error),
            ("contributions", plain_contributions),
            ("jacobian", plain_jacobian),
        ]
    },
    "detector": detector,
}


def draws(name, seed, count):
    with warnings.catch_warnings(action="ignore"):
        for number in range(count):
            rng = np.random.default_rng([seed, number, *name.encode()])
            yield Row(*CALLS[name](rng), 1)


def random_shapes(seed=7):
    """The worst of each call's draws, beside scikit-learn, or else NumPy or PyOD."""
    for name in CALLS:
        rows = list(draws(name, seed, 24 if name == "fit_transform" else 10))
        worst, median = (
            min(rows, key=lambda r: r.ratio),
            np.median([r.ratio for r in rows]),
        )
        note = f"median of {len(rows)}: {median:.1f}×"
        yield worst._replace(job=f"{name}: {worst.job}", note=note)


if __name__ == "__main__":
    seed, count = map(int, sys.argv[1:3])
    for name in sys.argv[3:] or CALLS:
        for row in draws(name, seed, count):
            print(name, row, flush=True)
