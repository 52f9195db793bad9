"""Good manners inside someone else's process: threads, forks, signals and limits."""

import gc
import os
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from textwrap import dedent
from threading import Barrier

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reference import assert_close, gaussian
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

import kpca
from kpca import KernelPCA
from kpca._native import system
from kpca._runtime import threads as _threads
from kpca._runtime.cgroups import get_cpu_quota, get_memory_headroom

METHODS = ["exact", "nystrom", "fourier"]
X = gaussian(1500, 8) * 0.8 ** np.arange(8)  # enough work for several threads

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and fork")
openmp = pytest.mark.skipif(not system.openmp_version(), reason="needs OpenMP")
two_cores = pytest.mark.skipif(_threads.usable_cores() < 2, reason="needs two cores")


def model(method, **settings):
    return KernelPCA(4, kernel="rbf", method=method, **{"n_basis": 200} | settings)


def blas_settings():
    return [i["num_threads"] for i in threadpool_info() if i["user_api"] == "blas"]


PRELUDE = f"""
import os
import numpy as np
from kpca import KernelPCA

METHODS = {METHODS}
X = np.random.default_rng(0).standard_normal((1500, 8)) * 0.8 ** np.arange(8)

def scores(method, rows=X, **settings):
    model = KernelPCA(4, kernel="rbf", method=method, n_basis=200, **settings)
    return model.fit(rows).transform(rows)

def threads_used(**settings):
    "By each method, as the operating system counts them. Workers outlive a call."
    from kpca._native import system
    import time
    counts = []
    for method in METHODS:
        system.stop_workers()
        time.sleep(0.02)
        before = set(os.listdir("/proc/self/task"))
        scores(method, **settings)
        counts.append(1 + len(set(os.listdir("/proc/self/task")) - before))
    return max(counts)
"""


def run(script, **variables):
    """The words that a script prints in a new interpreter. A hang fails the test."""
    inherited = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    result = subprocess.run(
        [sys.executable, "-c", PRELUDE + dedent(script)],
        env=inherited | {"OMP_WAIT_POLICY": "passive"} | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.mark.parametrize("method", METHODS)
def test_threads_share_one_model(method):
    batches = [X[i : i + size] for i, size in enumerate([1, 7, 200, 1400] * 4)]
    batches += [np.float32(batch) for batch in batches]
    expected = map(model(method).fit(X).transform, batches)
    shared = model(method).fit(X)  # whose caches the threads race to fill
    with ThreadPoolExecutor(8) as pool:
        for scores, alone in zip(
            pool.map(shared.transform, batches), expected, strict=True
        ):
            assert_array_equal(scores, alone)


def test_threads_fit_their_own_models_and_restore_blas():
    def scores(case):
        return model(METHODS[case % 3], gamma=0.05 * (1 + case)).fit_transform(X)

    expected = [scores(case) for case in range(12)]
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(6) as pool:
        before = blas_settings()
        for actual, alone in zip(pool.map(scores, range(12)), expected, strict=True):
            assert_close(actual, alone, 1e-8)
        assert blas_settings() == before


OVERLAP = """
    import threading
    from concurrent.futures import ThreadPoolExecutor
    from threadpoolctl import threadpool_info, threadpool_limits
    from kpca._fitting.exact import fit as exact_fit

    def blas():
        return {i["num_threads"] for i in threadpool_info() if i["user_api"] == "blas"}

    class Paused:
        "A fit on a thread that stays alive, as joblib's do."

        def __init__(self):
            self.inside, self.resume = threading.Event(), threading.Event()
            self.pool = ThreadPoolExecutor(1)
            exact_fit._warn_if_constant = self.pause
            self.fit = self.pool.submit(KernelPCA(kernel="rbf").fit, X[:1])
            assert self.inside.wait(60)

        def pause(self, *arguments):
            assert blas() == {1}
            self.inside.set()
            self.resume.wait(60)

        def finish(self):
            self.resume.set()
            self.fit.result()

    before = blas()
    assert 1 not in before
"""


@linux
@two_cores
def test_blas_is_restored_in_whatever_order_fits_and_the_users_limits_end():
    """The process is fresh, since a limit of the tests' own would hide the fault."""
    script = """
    for order in (0, 1), (1, 0):
        fits = Paused(), Paused()
        fits[order[0]].finish()
        print(blas() == {1})
        fits[order[1]].finish()
        print(blas() == before)
        with threadpool_limits(1):
            print(blas() == {1})
        print(blas() == before)

    with threadpool_limits(1):
        fit = Paused()
    fit.finish()
    print(blas() == before)
    """
    assert run(OVERLAP + script) == ["True"] * 9


@linux
@openmp
def test_a_blas_built_on_openmp_leaves_our_kernels_their_threads():
    """threadpoolctl limits such a build through OpenMP, for the calling thread."""
    script = """
        from types import SimpleNamespace
        from threadpoolctl import ThreadpoolController
        from kpca._native import system
        from kpca._runtime import blas, threads

        runtimes = ThreadpoolController().select(user_api="openmp").lib_controllers
        blas.find_blas_libraries = lambda: [
            SimpleNamespace(
                internal_api="openblas",
                threading_layer="openmp",
                get_num_threads=runtime.get_num_threads,
                set_num_threads=runtime.set_num_threads,
            )
            for runtime in runtimes
        ]
        with threads.blas_threads():
            print(system.max_threads(), threads.allowed_threads())
        print(system.max_threads())
    """
    assert run(script, OMP_NUM_THREADS="4", OPENBLAS_NUM_THREADS="1") == ["1", "4", "4"]


@linux
@openmp
def test_kpca_imports_after_another_copy_of_libomp_has_started(tmp_path):
    """Preloading makes LLVM's runtime ours, as it is on macOS and Windows."""
    found = glob("/usr/lib/*/libomp.so.5") + glob("/usr/lib64/libomp.so")
    if not found:
        pytest.skip("needs LLVM's OpenMP")
    copy = shutil.copy(found[0], tmp_path / "libother.so")
    script = f"""
        import ctypes, os
        ctypes.CDLL({str(copy)!r}, os.RTLD_DEEPBIND).omp_get_max_threads()
        import kpca
        print(kpca.gram([[2.0]])[0, 0])
    """
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("KMP_")}
    command = [sys.executable, "-c", dedent(script)]
    output = subprocess.check_output(command, env=inherited | {"LD_PRELOAD": found[0]})
    assert float(output) == 4


@pytest.mark.parametrize(
    ("line", "mount", "limit", "usage", "prefix"),
    [
        ("0::/", "", "max", "current", ""),
        ("4:memory:/", "memory", "limit_in_bytes", "usage_in_bytes", "total_"),
    ],
)
def test_a_containers_page_cache_counts_as_free(
    tmp_path, line, mount, limit, usage, prefix
):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"{line}\n")
    (folder := tmp_path / "sys/fs/cgroup" / mount).mkdir(parents=True)
    for name in limit, usage:
        (folder / f"memory.{name}").write_text("1000\n")
    sizes = {"anon": 100, "shmem": 50, "active_file": 800, "inactive_file": 50}
    lines = (f"{prefix}{name} {size}\n" for name, size in sizes.items())
    (folder / "memory.stat").write_text("".join(lines))
    assert get_memory_headroom(tmp_path) == 850


def test_blas_is_restored_after_a_failed_fit():
    with threadpool_limits(3, "blas"):
        before = blas_settings()
        with pytest.raises(ValueError, match="overflows"):
            KernelPCA(2, kernel="poly", degree=900).fit(X)
        assert blas_settings() == before


def seen_during_a_fit(look, **settings):
    """What `look` returns when a kernel calls it."""
    seen = []
    KernelPCA(kernel=lambda x, y: seen.append(look()) or 1, **settings).fit(X[:1])
    return seen[0]


def test_overlapping_calls_share_the_cores(monkeypatch):
    monkeypatch.setattr(_threads, "usable_cores", lambda: 8)
    together = Barrier(4, timeout=60)

    def look():
        together.wait()
        threads = _threads.running_threads(8)
        together.wait()
        return threads

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(seen_during_a_fit, [look] * 4)) == [2] * 4
    assert seen_during_a_fit(lambda: _threads.running_threads(8)) == 8


@pytest.mark.parametrize(("limit", "n_jobs"), [(1, None), (4, 1)])
def test_blas_stays_within_the_users_limits_on_a_large_problem(limit, n_jobs):
    def look():
        with _threads.blas_threads(1e15):
            return blas_settings()

    with threadpool_limits(limit, "blas"):
        assert set(seen_during_a_fit(look, n_jobs=n_jobs)) == {1}


@linux
@openmp
def test_omp_num_threads_n_jobs_and_threadpoolctl_set_the_threads():
    script = """
        from threadpoolctl import threadpool_limits
        print(*(threads_used(n_jobs=n) for n in (None, -1, -2, 2, 1, 9)))
        with threadpool_limits(2):
            print(threads_used())
        print(threads_used())
    """
    counts = run(script, OMP_NUM_THREADS="4", OPENBLAS_NUM_THREADS="1")
    assert list(map(int, counts)) == [4, 4, 3, 2, 1, 4, 2, 4]


@linux
@openmp
@two_cores
def test_cpu_affinity_is_followed_as_it_changes():
    script = """
        cores = sorted(os.sched_getaffinity(0))
        for count in 2, 1, 2:
            os.sched_setaffinity(0, cores[:count])
            print(threads_used())
    """
    assert run(script, OPENBLAS_NUM_THREADS="1") == ["2", "1", "2"]


@openmp
@pytest.mark.parametrize("quota", [1, 3])
def test_a_containers_cpu_quota_limits_the_threads(quota, monkeypatch):
    """OpenMP sees only the host's cores."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(_threads, "_get_cached_cpu_quota", lambda: quota - 0.5)
    monkeypatch.setattr(system, "processors", lambda: 64)
    with threadpool_limits(64, "openmp"):
        assert seen_during_a_fit(_threads.allowed_threads) == quota


@linux
def test_forked_workers_after_a_threaded_fit():
    script = """
        import multiprocessing
        expected = [scores(method) for method in METHODS]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            forked = pool.map_async(scores, METHODS).get(90)
        print(np.array_equal(forked, expected))
        print(np.array_equal([scores(method) for method in METHODS], expected))
    """
    assert run(script, OMP_NUM_THREADS="4") == ["True", "True"]


@linux
def test_a_fork_while_another_thread_is_in_a_fit():
    script = """
        import multiprocessing, threading
        from threadpoolctl import threadpool_info

        def state(_):
            results = [scores(method).tobytes() for method in METHODS]
            return results, [library["num_threads"] for library in threadpool_info()]

        def kernel(x, y):
            if threading.current_thread() is thread and pause:
                inside.set()
                forked.wait()
            return x @ y

        expected, pause = state(0), False
        inside, forked = threading.Event(), threading.Event()
        # A stream is solved on first use, which here waits in the learned inverse.
        stream = KernelPCA(
            1, kernel=kernel, method="nystrom", n_basis=3, fit_inverse_transform=True
        )
        thread = threading.Thread(target=lambda: stream.eigenvalues_, daemon=True)
        stream.partial_fit(X[:5])
        pause = True
        thread.start()
        assert inside.wait(60)

        def child(_):
            other = KernelPCA(1, kernel="rbf", method="fourier", n_basis=8)
            other.partial_fit(X).transform(X)
            return state(0)

        with multiprocessing.get_context("fork").Pool(1) as pool:
            forked.set()
            print(pool.apply_async(child, [0]).get(20) == expected)
    """
    assert run(script, OMP_NUM_THREADS="2") == ["True"]


@linux
def test_joblib_workers_take_models_and_their_share_of_the_cores():
    script = """
        from joblib import Parallel, cpu_count, delayed
        models = [KernelPCA(4, kernel="rbf", method=m, n_basis=200) for m in METHODS]
        expected = [model.fit(X).transform(X) for model in models]
        with Parallel(2) as parallel:
            moved = parallel(delayed(model.transform)(X) for model in models)
            fitted = parallel(delayed(model.fit_transform)(X) for model in models)
            threads, = parallel([delayed(threads_used)()])
        print(np.allclose([moved, fitted], expected, rtol=0, atol=1e-7))
        print(threads <= max(1, cpu_count() // 2))
    """
    assert run(script) == ["True", "True"]


@pytest.mark.parametrize("threads", ["1", "8"])
def test_fits_repeat_to_the_bit_with_no_seed(threads):
    script = """
        from zlib import crc32
        for repeat in range(2):
            for rows in X, np.float32(X):
                print(*(crc32(scores(method, rows)) for method in METHODS))
    """
    first, second = (run(script, OMP_NUM_THREADS=threads) for _ in range(2))
    assert first[:6] == first[6:] == second[:6] == second[6:]


@pytest.mark.parametrize("method", METHODS)
def test_the_number_of_threads_changes_only_rounding(method):
    alone = model(method, n_jobs=1).fit_transform(X)
    assert_close(model(method).fit_transform(X), alone, 1e-8)


def interrupt(call, after=0.15):
    """Press Ctrl-C after some CPU time. Return the CPU time until the call is over.

    Unlike the wall clock, that does not depend on what else the machine is doing.
    """
    previous = signal.signal(signal.SIGPROF, signal.default_int_handler)
    start = time.process_time()
    try:
        signal.setitimer(signal.ITIMER_PROF, after)
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
    return time.process_time() - start - after


@linux
@pytest.mark.parametrize("call", ["fit", "transform"])
@pytest.mark.parametrize("method", METHODS)
def test_ctrl_c_stops_a_call_and_leaves_everything_as_it_was(method, call):
    fitted = model(method, n_basis=600, n_jobs=1, max_memory="200MB").fit(X)
    scores, blas = fitted.transform(X), blas_settings()
    size = 30_000 if (method, call) == ("exact", "fit") else 10_000_000
    rows = np.broadcast_to(X[0], (size, 8)) if size > 1e6 else gaussian(size, 8)
    gc.disable()  # memory must not wait for a collection
    tracemalloc.start()
    try:
        delay = interrupt(lambda: getattr(fitted, call)(rows))
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert delay < 1
    assert held < peak / 20
    assert blas_settings() == blas
    assert_array_equal(fitted.transform(X), scores)


@linux
def test_a_failed_allocation_is_a_memory_error():
    """Rising caps on the address space make one allocation after another fail."""
    script = """
        import resource, psutil
        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        wide = np.tile(X, 20)
        for method in METHODS:
            expected, outcomes = scores(method, wide), set()
            for spare in [*range(0, 12 * 2**20, 2**19), 2**28]:
                cap = psutil.Process().memory_info().vms + spare
                resource.setrlimit(resource.RLIMIT_AS, (cap, hard))
                try:
                    result = scores(method, wide, max_memory="100GB")
                except MemoryError:
                    result = None
                resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
                assert result is None or np.array_equal(result, expected)
                outcomes.add("refused" if result is None else "right")
            print(*sorted(outcomes))
    """
    # A fixed threshold makes glibc return freed blocks, so that each fit asks anew.
    outcomes = run(script, OMP_NUM_THREADS="2", MALLOC_MMAP_THRESHOLD_="65536")
    assert outcomes == ["refused", "right"] * 3


@pytest.mark.parametrize(
    ("line", "mount", "limited", "unlimited"),
    [
        ("0::/pod/job", "", {"max": "150000 100000"}, {"max": "max 100000"}),
        (
            "3:cpu,cpuacct:/pod/job",
            "cpu",
            {"cfs_quota_us": "150000", "cfs_period_us": "100000"},
            {"cfs_quota_us": "-1", "cfs_period_us": "100000"},
        ),
    ],
)
def test_a_nested_cgroups_cpu_quota_is_read(tmp_path, line, mount, limited, unlimited):
    assert get_cpu_quota(tmp_path) == np.inf
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"{line}\n")
    for group, files in ("", unlimited), ("pod", limited), ("pod/job", unlimited):
        (directory := tmp_path / "sys/fs/cgroup" / mount / group).mkdir(parents=True)
        for name, contents in files.items():
            (directory / f"cpu.{name}").write_text(f"{contents}\n")
    assert get_cpu_quota(tmp_path) == 1.5


def test_memory_high_limits_the_headroom(tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/job\n")
    (directory := tmp_path / "sys/fs/cgroup/job").mkdir(parents=True)
    files = {"max": "max", "high": "1000", "current": "300", "stat": "anon 300"}
    for name, contents in files.items():
        (directory / f"memory.{name}").write_text(f"{contents}\n")
    assert get_memory_headroom(tmp_path) == 700


@linux
@openmp
@two_cores
@pytest.mark.parametrize("first_import", ["kpca", "sklearn.cluster"])
@pytest.mark.parametrize(
    "setting", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "cores"}]
)
def test_thread_binding_leaves_every_core_of_the_initial_mask(first_import, setting):
    code = (
        f"import {first_import}, kpca; kpca.KernelPCA;"
        "from kpca._runtime.threads import allowed_threads; print(allowed_threads())"
    )
    inherited = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    output = subprocess.check_output(
        [sys.executable, "-c", code], env=inherited | setting
    )
    assert int(output) == _threads.usable_cores()


@pytest.mark.parametrize("method", ["exact", "nystrom"])
@pytest.mark.parametrize("wrap", [kpca.blockwise, lambda function: function])
def test_a_callable_kernel_runs_with_the_users_blas_threads(method, wrap):
    controller, seen = ThreadpoolController().select(user_api="blas"), set()

    def kernel(A, B):
        seen.update(library.num_threads for library in controller.lib_controllers)
        return A @ B.T

    with threadpool_limits(2, "blas"):
        KernelPCA(2, kernel=wrap(kernel), method=method).fit(X[:20]).transform(X[:2])
    assert seen == {2}
