"""Dask collections, on a real cluster of worker processes on this machine."""

import os
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from reference import TOLERANCE, assert_close, gaussian
from scipy.sparse import csr_matrix
from sklearn.base import clone

from kpca import KernelPCA, NoveltyDetector
from kpca._backends import cluster
from kpca._backends.triangle import Triangle
from kpca._data.chunks import Chunks
from kpca._model.expansion import Expansion
from kpca._runtime import threads as _threads

X = gaussian(2000, 4) * [3, 2, 1, 0.5]
X = X[np.argsort(X[:, 0])]
FRAME = pd.DataFrame(X, columns=list("abcd"))
METHODS = ["exact", "nystrom", "fourier"]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        Client(local) as client,
    ):
        yield client


def estimator(method="nystrom", **options):
    defaults = {"kernel": "rbf", "gamma": "median", "n_basis": 40}
    return KernelPCA(3, method=method, **defaults | options)


def of_unknown_size():
    array = da.from_array(np.vstack([X, np.full((300, 4), 1e3)]), (300, 4))
    return array[array[:, 0] < 1e3]


CHUNKINGS = {
    "even": lambda: da.from_array(X, (500, 4)),
    "uneven and empty": lambda: da.from_array(X, ((0, 1, 1500, 0, 499), (4,))),
    "split by columns": lambda: da.from_array(X, (700, 3)),
    "unknown size": of_unknown_size,
}


@pytest.mark.parametrize("chunking", CHUNKINGS)
@pytest.mark.parametrize("method", METHODS)
def test_any_chunking_equals_the_fit_in_memory(client, method, chunking):
    expected, model = estimator(method), estimator(method)
    scores = model.fit_transform(CHUNKINGS[chunking]())
    assert isinstance(scores, da.Array)
    assert_close(scores.compute(), expected.fit_transform(X), 1e-8)
    assert model.gamma_ == expected.gamma_


def test_parquet_with_named_columns(client, tmp_path):
    dd.from_pandas(FRAME, npartitions=5).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    model = estimator().fit(frame)
    assert list(model.feature_names_in_) == list("abcd")
    assert_close(model.transform(frame).compute(), estimator().fit_transform(X), 1e-8)
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame[list("dcba")])


def test_batches_may_be_collections(client):
    model = estimator(landmarks=X[::50], gamma=0.1)
    expected = model.fit_transform(X)
    model.fit(X[:900]).partial_fit(da.from_array(X[900:], 400))
    assert_close(model.transform(X), expected, 1e-8)


def test_sorted_rows_are_as_accurate_as_shuffled_ones(client):
    exact = KernelPCA(3, kernel="rbf", gamma=0.1).fit(X).eigenvalues_
    in_order, shuffled = (
        abs(
            estimator(gamma=0.1).fit(da.from_array(rows, 250)).eigenvalues_ / exact - 1
        ).max()
        for rows in (X, np.random.default_rng(0).permutation(X))
    )
    assert in_order < 2 * shuffled < 0.01


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("method", ["exact", "nystrom"])
def test_every_method_on_rows_is_lazy(client, method, dtype):
    model, rows = estimator(method).fit(X), X[::20].astype(dtype)
    scores = model.transform(rows)
    detector = NoveltyDetector().fit(gaussian(600, 4))
    for function, given in [
        (model.transform, rows),
        (model.denoise, rows),
        (model.reconstruction_error, rows),
        (model.hotelling_t2, rows),
        (model.contributions, rows),
        (model.inverse_transform, scores),
        (detector.decision_function, rows),
        (detector.model_.predict, rows),
    ]:
        lazy, expected = (
            function(da.from_array(given, ((60, 0, 40), 2))),
            function(given),
        )
        assert isinstance(lazy, da.Array)
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        assert_close(lazy.compute(), expected, 1e-4)


@pytest.mark.parametrize(("known", "reads"), [(True, 2), (False, 3)])
def test_the_data_is_read_at_most_twice_and_once_more_to_count_it(known, reads):
    calls = []

    def read(start):
        calls.append(start)
        return X[start : start + 500]

    shape = 500 if known else np.nan, 4
    parts = [
        da.from_delayed(dask.delayed(read)(i), shape, float)
        for i in range(0, 2000, 500)
    ]
    with dask.config.set(scheduler="threads"):
        estimator().fit_transform(da.concatenate(parts))
    assert len(calls) == 4 * reads


def test_the_model_travels_once_and_each_task_takes_one_thread(monkeypatch):
    model, seen = estimator("exact").fit(X), []
    lazy = model.transform(da.from_array(X, 50))
    tasks = dict(lazy.__dask_graph__())
    assert sum(str(key).startswith("Model-") for key in tasks) == 1
    scores = Expansion.__call__
    monkeypatch.setattr(
        Expansion,
        "__call__",
        lambda *a: seen.append(_threads.allowed_threads()) or scores(*a),
    )
    lazy.compute(scheduler="sync")
    assert seen == [1] * 40
    with dask.config.set(scheduler="sync"):
        chunks = Chunks(da.from_array(X))
        assert chunks.total(lambda *a, **k: _threads.allowed_threads(), 0) == 1


def test_refusals(client):
    spoiled = X.copy()
    spoiled[1234, 2] = np.nan
    model = estimator().fit(X)
    with pytest.raises(ValueError, match="NaN at row 1234, column 2"):
        model.fit(da.from_array(spoiled, 500))
    with pytest.raises(ValueError, match="NaN at row 234, column 2"):
        model.transform(da.from_array(spoiled, 500)).compute()
    with pytest.raises(ValueError, match="NaN at row 1234, column 2"):
        estimator("exact").fit(da.from_array(spoiled, 500))
    with pytest.raises(ValueError, match=r"Dask collection.*\.compute\(\)"):
        NoveltyDetector().fit(da.from_array(X))
    with pytest.raises(ValueError, match="X has 3 features"):
        model.transform(da.from_array(X[:, :3]))
    with pytest.raises(ValueError, match="X is empty"):
        model.fit(dd.from_pandas(FRAME).query("a > 1000"))


def test_a_worker_that_dies_in_the_middle_changes_nothing(client, tmp_path):
    def read(start, log=str(tmp_path / "reads")):
        if start == 1000:
            with open(log, "a") as file:
                file.write("x")
            if os.path.getsize(log) == 2:  # in the second pass, which adds up the sums
                os._exit(1)
        return rows[start : start + 250]

    rows = X
    parts = [
        da.from_delayed(dask.delayed(read)(i), (250, 4), float)
        for i in range(0, 2000, 250)
    ]
    model = estimator().fit(da.concatenate(parts))
    assert len(Path(tmp_path / "reads").read_text("utf-8")) == 3
    assert_close(model.transform(X), estimator().fit_transform(X), 1e-8)


def test_sparse_chunks(client):
    model, rows = estimator(landmarks="uniform"), da.from_array(X, (500, 4))
    scores = model.fit_transform(rows.map_blocks(csr_matrix)).compute()
    assert_close(scores, model.fit_transform(X), 1e-8)


def test_output_that_could_not_be_lazy_is_refused():
    model = estimator().set_output(transform="pandas").fit(X)
    with pytest.raises(ValueError, match="pandas output would pull into memory"):
        model.transform(da.from_array(X))


def test_a_frame_is_read_as_in_memory(client):
    frame = FRAME.astype("float32").assign(flag=X[:, 1] > 0)
    model = estimator("exact").fit(frame)
    lazy = model.transform(dd.from_pandas(frame, npartitions=3).query("a > 1"))
    assert lazy.dtype == np.float32
    assert_close(lazy.compute(), model.transform(frame.query("a > 1")), 1e-5)
    gap = pd.DataFrame({"a": range(6), "b": pd.Categorical([1, 2, None, 1, 2, 1])})
    for method in "exact", "fourier":
        with pytest.raises(ValueError, match="NaN at row 2, column 1"):
            estimator(method).fit(dd.from_pandas(gap, npartitions=2))


LARGE = gaussian(4300, 12) * 0.9 ** np.arange(12)


@pytest.fixture
def passes(client, monkeypatch):
    """For each shared pass, the workers that held its parts."""
    seen, multiply = [], cluster.SharedTriangle.__matmul__

    def noted(self, vectors):
        product = multiply(self, vectors)
        homes = client.who_has(list(self.parts.values())).values()
        seen.append({worker for home in homes for worker in home})
        return product

    client.wait_for_workers(2)
    monkeypatch.setattr(cluster.SharedTriangle, "__matmul__", noted)
    return seen


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (np.asarray, {}),
        (np.asarray, {"max_memory": "60MB"}),
        (np.float32, {"kernel": "laplacian"}),
        (np.asarray, {"kernel": "sigmoid", "gamma": 0.1}),
        (
            lambda rows: csr_matrix(
                np.c_[rows * (rows > 1), np.zeros((len(rows), 80))]
            ),
            {},
        ),
    ],
)
def test_an_exact_fit_shares_every_pass(client, passes, monkeypatch, change, options):
    expected = estimator("exact", **options).fit(change(LARGE))
    rows = da.from_array(LARGE, (1700, -1)).map_blocks(
        change,
        meta=change(LARGE[:0]),
        chunks=((1700, 1700, 900), expected.n_features_in_),
    )
    monkeypatch.setattr(Triangle, "__matmul__", None)  # No pass may run in the client.
    model = estimator("exact", **options).fit(rows)
    tolerance = TOLERANCE[expected.eigenvalues_.dtype.type] / 10
    assert_close(model.eigenvalues_, expected.eigenvalues_, tolerance)
    assert_close(model.eigenvectors_, expected.eigenvectors_, tolerance)
    assert len(passes) > 1
    assert all(workers == set(client.nthreads()) for workers in passes)


def test_an_exact_fit_takes_weights(client):
    copies = np.random.default_rng(0).integers(0, 3, len(X))
    options = {"gamma": 0.1, "eigen_solver": "arpack"}
    model = estimator("exact", **options)
    scores = model.fit_transform(da.from_array(X, 700), sample_weight=copies)
    expected = estimator("exact", **options).fit(X.repeat(copies, axis=0))
    assert scores.chunks[0] == (700, 700, 600)
    assert_close(scores.compute(), expected.transform(X), 1e-6)


def test_an_exact_fit_survives_workers_lost_in_a_pass(client, monkeypatch, tmp_path):
    def deadly(part, index, vectors, log=str(tmp_path / "calls")):
        with open(f"{log}{index}", "a") as file:
            file.write("x")
        if os.path.getsize(f"{log}{index}") == 2 + 2 * index:
            os._exit(1)
        return part.multiply(index, vectors)

    client.wait_for_workers(2)
    before = set(client.nthreads())
    monkeypatch.setattr(cluster._Part, "multiply", deadly)
    model = estimator("exact", eigen_solver="arpack", gamma=0.5).fit(
        da.from_array(X, 700)
    )
    assert before - set(client.nthreads())
    assert_close(model.eigenvectors_, clone(model).fit(X).eigenvectors_, 1e-7)
    client.wait_for_workers(2)


def test_rows_too_large_for_a_worker_or_the_client_are_refused_unread(client):
    def unread(rows):
        part = dask.delayed(lambda: 1 / 0)()
        return da.from_delayed(part, (rows, 100), float)

    with pytest.raises(MemoryError, match=r"on every Dask worker.*nystrom"):
        estimator("exact", max_memory="1000TB").fit(unread(10**9))
    with pytest.raises(MemoryError, match=r"on the client.*max_memory allows 1 MB"):
        estimator("exact", max_memory="1MB").fit(unread(10**4))


def test_an_exact_fit_needs_no_cluster():
    with dask.config.set(scheduler="threads"):
        model = estimator("exact").fit(da.from_array(X, 300))
    assert (model.eigenvectors_ == estimator("exact").fit(X).eigenvectors_).all()


def create_unordered_frame(kind):
    """Each computation yields the rows of a partition in another order."""
    weights = np.random.default_rng(0).integers(4, size=len(X)) * (1 + (X[:, 0] > 0))
    table = FRAME.assign(key=np.arange(len(X)) % 50, weight=weights)
    frame = dd.from_pandas(table, npartitions=5)
    if kind == "merge":
        keys = dd.from_pandas(pd.DataFrame({"key": range(50)}), npartitions=3)
        return frame.merge(keys, on="key", broadcast=False), weights
    if kind == "shuffle":
        return frame.shuffle("key"), weights
    return frame.map_partitions(
        lambda part: part.sample(frac=1), meta=table[:0]
    ), weights


@pytest.mark.parametrize("kind", ["merge", "shuffle", "permutation"])
@pytest.mark.parametrize("method", METHODS)
def test_weights_and_scores_follow_rows_in_any_order(client, method, kind):
    frame, weights = create_unordered_frame(kind)
    model = estimator(method, gamma=0.1, landmarks=X[::40])
    expected = clone(model).fit(X, sample_weight=weights)
    rows = frame[list("abcd")]
    model.fit(rows, sample_weight=frame["weight"])
    assert_close(model.eigenvalues_, expected.eigenvalues_, 1e-8)
    rows = rows.persist()
    scores = model.fit_transform(rows).compute()
    assert_close(scores, model.transform(rows.compute()), 1e-8)


def test_an_exact_fit_transform_reads_the_rows_as_they_are_computed():
    order = np.arange(len(X))
    frame = dd.from_map(lambda _: FRAME.iloc[order], [0], meta=FRAME[:0])
    with dask.config.set(scheduler="sync"):
        scores = estimator("exact", gamma=0.1).fit_transform(frame)
        order[:] = order[::-1]
        expected = estimator("exact", gamma=0.1).fit_transform(X)[::-1]
        assert_close(scores.compute(), expected, 1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_random_samples_do_not_depend_on_the_order_after_a_shuffle(client, method):
    def fit_eigenvalues(seed):
        table = FRAME.assign(key=np.arange(len(X)) % 7).sample(
            frac=1, random_state=seed
        )
        frame = dd.from_pandas(table, npartitions=4, sort=False).shuffle("key")
        return estimator(method).fit(frame[list("abcd")]).eigenvalues_

    assert_close(fit_eigenvalues(0), fit_eigenvalues(1), 1e-9)


def test_weights_in_memory_cannot_follow_a_shuffle():
    frame, weights = create_unordered_frame("shuffle")
    with pytest.raises(ValueError, match=r"no fixed order.*pass that column"):
        estimator().fit(frame[list("abcd")], sample_weight=weights)


@pytest.mark.parametrize("method", METHODS)
def test_lazy_weights_may_have_other_chunks_than_the_rows(method):
    weights, model = np.arange(len(X)) % 3 / 10, estimator(method, gamma=0.1)
    expected = clone(model).fit(X, sample_weight=weights).eigenvalues_
    with dask.config.set(scheduler="sync"):
        for rows in da.from_array(X, 300), of_unknown_size():
            model.fit(rows, sample_weight=da.from_array(weights, 700))
            assert_close(model.eigenvalues_, expected, 1e-8)


def test_a_row_counter_is_reported_on_the_client(client):
    with pytest.warns(UserWarning, match="'Id' of X numbers the rows"):
        estimator().fit(dd.from_pandas(FRAME.reset_index(names="Id"), npartitions=3))
