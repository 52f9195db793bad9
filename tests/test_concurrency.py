"""Many Python threads on one model. On free-threaded Python they run in parallel."""

import os
import pickle
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reference import assert_close, gaussian
from threadpoolctl import threadpool_info

from kpca import KernelPCA, NoveltyDetector
from kpca._runtime import blas

THREAD_COUNT = 12
X = gaussian(900, 4) * [3, 2, 1, 0.5]
NEW_ROWS = gaussian(40, 4, 1)


def run_concurrently(function):
    """Call `function(index)` in threads that start together."""
    barrier = Barrier(THREAD_COUNT)

    def wait_and_call(index):
        barrier.wait()
        return function(index)

    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        return list(executor.map(wait_and_call, range(THREAD_COUNT)))


def test_a_fit_leaves_the_gil_as_the_interpreter_was_built():
    code = (
        "import sys, kpca; kpca.KernelPCA(1, kernel='rbf').fit([[0], [1], [3]]);"
        "print(sys._is_gil_enabled())"
    )
    environment = {k: v for k, v in os.environ.items() if k != "PYTHON_GIL"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment)
    expected = not sysconfig.get_config_var("Py_GIL_DISABLED")
    assert output.split() == [str(expected).encode()]


@pytest.mark.parametrize("method", ["exact", "nystrom"])
def test_first_calls_race_to_fill_the_caches_of_one_model(method):
    fitted = KernelPCA(4, kernel="rbf", gamma=0.1, method=method, n_basis=60).fit(X)
    names = ["transform", "reconstruction_error", "denoise", "jacobian"]

    def call_method(model, index):
        rows = NEW_ROWS.astype("f4" if index % 3 else "f8")
        return getattr(model, names[index % len(names)])(rows)

    expected = [call_method(fitted, index) for index in range(THREAD_COUNT)]
    for _ in range(5):
        model = pickle.loads(pickle.dumps(fitted))
        results = run_concurrently(lambda index, model=model: call_method(model, index))
        for result, expected_result in zip(results, expected, strict=True):
            assert_array_equal(result, expected_result)


def test_threads_share_one_detector():
    detector = NoveltyDetector().fit(X[:300])
    rows = np.where(NEW_ROWS > 1.5, np.nan, NEW_ROWS)
    for scores in run_concurrently(lambda _: detector.score_samples(rows)):
        assert_array_equal(scores, detector.score_samples(rows))


def test_threads_that_race_to_solve_one_stream_get_one_result():
    def start_stream():
        model = KernelPCA(3, kernel="rbf", gamma="median", method="nystrom", n_basis=30)
        return model.partial_fit(X).partial_fit(2 * X)

    stream, expected = start_stream(), start_stream().transform(NEW_ROWS)
    for scores in run_concurrently(lambda _: stream.transform(NEW_ROWS)):
        assert_close(scores, expected, 1e-10)


def test_concurrent_fits_agree_with_serial_ones_and_restore_blas():
    def fit_eigenvalues(index):
        return KernelPCA(3, kernel="rbf", gamma=0.1 + index / 50).fit(X).eigenvalues_

    expected = [fit_eigenvalues(index) for index in range(THREAD_COUNT)]
    settings = threadpool_info()
    assert_close(run_concurrently(fit_eigenvalues), expected, 1e-9)
    assert threadpool_info() == settings


def test_every_loaded_blas_is_limited():
    KernelPCA(1).fit(X)
    blas.limit_blas(1)
    try:
        pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    finally:
        blas.limit_blas(None)
    assert {pool["num_threads"] for pool in pools} <= {1}
    if sys.platform != "darwin":  # There NumPy uses Accelerate.
        assert any("numpy" in pool["filepath"] for pool in pools)


def test_accelerate_is_limited_through_its_threading_switch(monkeypatch):
    modes = [0]
    accelerate = SimpleNamespace(
        BLASGetThreading=lambda: modes[-1], BLASSetThreading=modes.append
    )
    monkeypatch.setattr(blas, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(blas, "ctypes", SimpleNamespace(CDLL=lambda path: accelerate))
    (pool,) = blas._find_accelerate_pools()
    pool.set_count(1)
    assert pool.get_count() == 1
    pool.set_count(8)
    assert modes == [0, 1, 0]
