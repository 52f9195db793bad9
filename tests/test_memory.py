"""Budgets: what is stored, what is refused, and what users are told."""

import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from reference import assert_close, gaussian
from scipy import sparse

from kpca import KernelPCA, gram
from kpca._backends import duration
from kpca._backends.triangle import Triangle
from kpca._linalg import spectrum
from kpca._runtime import memory as _memory
from kpca._runtime.cgroups import get_memory_headroom
from kpca._runtime.memory import Budget, parse_bytes
from kpca._runtime.threads import Job, usable_cores


def peak_of(function, *arguments):
    tracemalloc.start()
    try:
        result = function(*arguments)
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_any_budget_is_kept_and_gives_the_same_bits(dtype):
    X = gaussian(6000, 6).astype(dtype)
    scores = KernelPCA(4, kernel="rbf").fit_transform(X)
    for budget in (25e6, 50e6):
        model = KernelPCA(4, kernel="rbf", max_memory=budget)
        peak, result = peak_of(model.fit_transform, X)
        assert 0.7 * budget < peak < budget
        assert np.array_equal(result, scores)


@pytest.mark.filterwarnings("ignore:.*close to the identity")
@pytest.mark.parametrize("seed", range(24))
def test_every_exact_fit_keeps_to_the_least_budget_that_it_accepts(seed):
    """Each refusal names the bytes needed, so following them finds that budget."""
    rng = np.random.default_rng(seed)
    kernel = ["rbf", "poly", "rbf", "sigmoid", "laplacian", "precomputed"][seed % 6]
    count = [2, 12, 40, 0.7, None][seed % 5]
    rows = int(rng.integers(500, 900) if count is None else rng.integers(900, 3000))
    X = gaussian(rows, int(rng.choice([2, 9, 150])), seed).astype(
        rng.choice(["f4", "f8"])
    )
    X *= 0.8 ** np.arange(X.shape[1])
    if kernel == "precomputed":
        X = gram(X[:1500], kernel="rbf")
    elif seed % 4 == 3:
        X = sparse.csr_array(X * (rng.random(X.shape) < 2 / X.shape[1]))
    weights = rng.random(X.shape[0]) if rng.random() < 0.3 else None
    model = KernelPCA(count, kernel=kernel, max_memory=1, copy_X=False)
    model.set_params(eigen_solver=rng.choice(["auto", "auto", "arpack"]))
    for _ in range(12):
        try:
            peak, _ = peak_of(lambda: model.fit(X, sample_weight=weights))
            break
        except MemoryError as refusal:
            needed = parse_bytes(re.search(r"needs (.*) of memory", str(refusal))[1])
            model.set_params(max_memory=1.01 * needed)
    assert peak < model.max_memory


@pytest.mark.parametrize("method", ["nystrom", "fourier"])
def test_streaming_memory_does_not_grow_with_the_rows(method, tmp_path):
    np.save(tmp_path / "rows.npy", (9 * gaussian(2_400_000, 3)).astype(np.int8))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model = KernelPCA(1, kernel="rbf", gamma=0.01, method=method, n_basis=24)
    half, whole = (peak_of(model.fit, X)[0] for X in (rows[:1_200_000], rows))
    assert whole < 1.5 * half
    peak, scores = peak_of(model.transform, rows)
    assert peak - scores.nbytes < 5e6
    assert_close(scores[-3:], model.transform(rows[-3:]), 1e-12)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_an_impossible_request_is_refused_before_allocating():
    script = """
import resource, numpy as np, psutil
from kpca import KernelPCA, gram
X = np.random.default_rng(0).random((200_000, 4))
KernelPCA(2, kernel="rbf").fit(X[:2000])
cap = psutil.Process().memory_info().vms + 2**29
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
print(KernelPCA(2, kernel="rbf").fit(X[:14_000]).eigenvalues_.size, flush=True)
KernelPCA(kernel="rbf").fit(X)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    )
    assert done.stdout == "2\n"  # a triangle of 790 MB, under a cap of 540
    assert "200,000 components of 200,000 rows needs 1.28 TB" in done.stderr
    assert 'method="nystrom" approximates it' in done.stderr


@pytest.mark.parametrize(
    "options",
    [
        {"eigen_solver": "dense"},
        {"method": "nystrom"},
        {"kernel": np.dot},
        {"kernel": "sigmoid", "fit_inverse_transform": True},
    ],
)
def test_each_large_allocation_is_checked(options):
    model = KernelPCA(2, kernel="rbf", max_memory="20MB").set_params(**options)
    with pytest.raises(MemoryError, match=r"needs .* but max_memory allows 20 MB"):
        model.fit(gaussian(2000, 3))


def test_sizes():
    sizes = [parse_bytes(size) for size in ("500MB", "1.5 GiB", "2k", "100", 3e6)]
    assert sizes == [500_000_000, 3 * 2**29, 2000, 100, 3_000_000]


@pytest.mark.parametrize(
    ("line", "mount", "limit", "usage", "cache"),
    [
        ("0::/pod/job", "", "max", "current", "inactive_file"),
        (
            "4:memory:/pod/job",
            "memory",
            "limit_in_bytes",
            "usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_a_parent_cgroup_limits_the_headroom(
    tmp_path, line, mount, limit, usage, cache
):
    assert get_memory_headroom(tmp_path / "empty") == np.inf
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"1:cpu:/\n{line}\n")
    for group, size in [("pod", "1000"), ("pod/job", "max")]:
        folder = tmp_path / "sys/fs/cgroup" / mount / group
        folder.mkdir(parents=True)
        (folder / f"memory.{limit}").write_text(f"{size}\n")
        (folder / f"memory.{usage}").write_text("700\n")
        (folder / "memory.stat").write_text(f"anon 500\n{cache} 200\n")
    assert get_memory_headroom(tmp_path) == 500


def test_the_default_is_half_of_this_calls_share(monkeypatch):
    monkeypatch.setattr(_memory, "free_memory", lambda: 1e9)
    with Job(n_jobs=1):
        assert Budget().limit == pytest.approx(5e8 / usable_cores())


@pytest.mark.parametrize("kernel", ["rbf", "sigmoid"])
def test_a_long_fit_warns_once_before_its_first_pass(monkeypatch, kernel):
    def stop(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Triangle, "__matmul__", stop)
    monkeypatch.setattr(spectrum, "LONG_FIT_SECONDS", 0.01)
    monkeypatch.setattr(duration, "MIN_TIMED_WORK", 0)
    message = r'may take about [\d,]+ minutes. method="nystrom"'
    with (
        pytest.warns(UserWarning, match=message) as caught,
        pytest.raises(KeyboardInterrupt),
    ):
        KernelPCA(2, kernel=kernel, max_memory="200MB").fit(gaussian(20_000, 12))
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_a_fit_that_needs_no_pass_does_not_warn(monkeypatch):
    monkeypatch.setattr(spectrum, "LONG_FIT_SECONDS", 0.01)
    monkeypatch.setattr(duration, "MIN_TIMED_WORK", 0)
    assert KernelPCA(2, kernel="poly").fit(gaussian(20_000, 3)).eigenvalues_.all()


@pytest.mark.parametrize(
    ("method", "label"), [("exact", "passes"), ("nystrom", "sums")]
)
def test_verbose_shows_progress(method, label, capsys):
    X = gaussian(1000, 3)
    model = KernelPCA(2, kernel="rbf", method=method, n_basis=100)
    model.fit(X).transform(X)
    assert capsys.readouterr().err == ""
    model.set_params(verbose=True).fit(X).transform(X)
    shown = capsys.readouterr().err
    assert label in shown
    assert "transform: 100%" in shown


def test_dense_rows_meet_a_sparse_basis_in_small_blocks():
    X, Y = gaussian(6000, 500), sparse.eye_array(20, 500, format="csr")
    peak, matrix = peak_of(gram, X, Y)
    assert_close(matrix, X[:, :20], 1e-15)
    assert peak < X.nbytes
