"""The torch back end: on a GPU if there is one, and else on a strict fake card."""

import os
import pickle
import subprocess
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from reference import (
    DTYPES,
    KERNELS,
    MORE_KERNELS,
    TOLERANCE,
    Reference,
    assert_close,
    gaussian,
    kernel_matrix,
)
from sklearn.base import clone

import kpca
from kpca import KernelPCA, NoveltyDetector

torch = pytest.importorskip("torch")
REAL = torch.cuda.is_available()
if not REAL:
    os.environ["TRITON_INTERPRET"] = "1"

import fake_cuda  # noqa: E402

from kpca._backends.gpu import TorchEvaluator, cards  # noqa: E402
from kpca._backends.gpu.evaluator import Recomputed  # noqa: E402
from kpca._kernels.names import KERNELS as CLASSES  # noqa: E402
from kpca._runtime import memory  # noqa: E402

DEVICE = "cuda:0" if REAL else fake_cuda.DEVICE
TRITON = find_spec("triton") is not None
needs_triton = pytest.mark.skipif(not TRITON, reason="needs Triton")
needs_fake = pytest.mark.skipif(REAL, reason="changes or watches the fake card")

B = (gaussian(300, 3) * [3, 2, 1]).astype("f4").astype(float)
NEW = gaussian(9, 3, 1).astype("f4").astype(float)
HALF = (np.arange(300) % 2)[:, None]


@pytest.fixture
def card():
    """The fake card, or None beside a real one."""
    if REAL:
        yield None
        return
    cards._triton_runs.cache_clear()
    fake = fake_cuda.FakeCard()
    with fake.installed(), fake.interpreting() if TRITON else nullcontext():
        yield fake


@pytest.fixture
def gpu(card):
    return lambda X, dtype=None: torch.asarray(np.array(X, dtype), device=DEVICE)


def back(tensor):
    assert str(tensor.device) == DEVICE
    return tensor.cpu().numpy()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", KERNELS)
def test_exact_fits_follow_the_reference(gpu, kernel, dtype):
    expected, tolerance = Reference(B, 2, kernel=kernel, gamma=0.1), TOLERANCE[dtype]
    model = KernelPCA(2, kernel=kernel, gamma=0.1, eigen_solver="arpack")
    scores = back(model.fit_transform(gpu(B, dtype)))
    assert scores.dtype == dtype
    assert_close(scores, expected.transform(B), tolerance)
    assert_close(back(model.eigenvalues_), expected.eigenvalues, tolerance)
    assert_close(
        back(model.transform(gpu(NEW, dtype))), expected.transform(NEW), tolerance
    )
    errors = back(model.reconstruction_error(gpu(NEW, dtype)))
    assert_close(errors, expected.reconstruction_error(NEW).clip(0), tolerance)
    K = kpca.gram(gpu(NEW, dtype), gpu(B, dtype), kernel=kernel)
    assert_close(back(K), kernel_matrix(NEW, B, kernel), tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("gamma", [1, 1e-6, np.array([3, 0, 0.1])], ids=str)
@pytest.mark.parametrize(
    "options", [{"kernel": "rbf"}, {"kernel": "laplacian"}, *MORE_KERNELS], ids=str
)
def test_kernels_of_distances_keep_their_digits(gpu, options, gamma, dtype):
    """Rows have zeros, near copies and a far group. A tiny gamma anchors the kernel."""
    X = np.vstack([B[:60].clip(0), B[:20].clip(0) + 1e-3, B[:20] + 1e4]).astype(dtype)
    if options["kernel"] != "tanimoto":
        options = options | {"gamma": gamma}
    elif np.ndim(gamma) or gamma < 1:
        X = X + dtype(1e3 if np.ndim(gamma) else 1e5)
    kernel = KernelPCA(1, **options).fit(X).model_.kernel
    evaluator = TorchEvaluator(kernel.formula, gpu(X), X.dtype)
    expected = kernel_matrix(X, X[:16], **options, less_one=kernel.anchored)
    products = back(evaluator.operator() @ gpu(np.eye(100, 16)))
    assert_close(products, expected, {np.float32: 1e-5, np.float64: 1e-10}[dtype])


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly"])
@pytest.mark.parametrize(("columns", "width"), [(1, 1), (33, 17), (70, 70)])
def test_the_fused_kernel_at_any_width(gpu, kernel, columns, width):
    X, V = gaussian(321, columns).astype("f4"), gaussian(321, width, 1)
    formula = CLASSES[kernel](gamma=1 / columns, centre=np.zeros(columns)).formula
    project = TorchEvaluator(formula, gpu(X), X.dtype).projector(V)
    assert_close(
        back(project(gpu(X[:130]))), kernel_matrix(X[:130], X, kernel) @ V, 1e-5
    )


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (B + 1.7e9, {}),
        (B + 1e8 * HALF, {}),
        (B, {"gamma": 1e-18}),
        (np.float32(B + 1e4 * HALF), {}),
        (np.float32(B + 1e4 * HALF), {"kernel": "laplacian"}),
        (np.float32(np.vstack([[1e30, 0, 0], B])), {}),
        (np.float32(B * 1e-4), {}),
        (np.float32(B + 1e4), {"kernel": "poly"}),
        (np.float32(B + 1e4), {"kernel": "linear"}),
        (np.float32(B + 1e4), {"kernel": "cosine"}),
        (np.float32(abs(B)), {"kernel": "poly", "degree": 2.5}),
    ],
)
def test_hard_inputs(gpu, rows, options):
    options = {"kernel": "rbf", "gamma": 0.1} | options
    expected, tolerance = Reference(rows, 2, **options), TOLERANCE[rows.dtype.type]
    model = KernelPCA(2, eigen_solver="arpack", **options).fit(gpu(rows))
    assert back(model.eigenvalues_) == pytest.approx(
        expected.eigenvalues, rel=tolerance
    )
    assert_close(back(model.transform(gpu(rows))), expected.transform(rows), tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "poly"},
        {"kernel": "cosine", "gamma": None},
        {"kernel": "laplacian", "fit_inverse_transform": True},
        {"gamma": "scale", "n_components": 0.6},
        {"method": "nystrom"},
        {"method": "fourier", "fit_inverse_transform": True},
    ],
    ids=str,
)
def test_every_call_equals_the_cpus(gpu, options, dtype, tmp_path):
    options = {
        "n_components": 2,
        "kernel": "rbf",
        "gamma": "median",
        "n_basis": 20,
    } | options
    cpu, model = KernelPCA(**options).fit(B), KernelPCA(**options).fit(gpu(B, dtype))
    tolerance = 10 * TOLERANCE[dtype]
    calls = ["transform", "reconstruction_error", "hotelling_t2", "contributions"]
    for name in calls + ["denoise"] * ("fit_inverse_transform" not in options):
        result = back(getattr(model, name)(gpu(NEW, dtype)))
        assert_close(result, getattr(cpu, name)(NEW), tolerance)
    Z = cpu.transform(NEW)
    assert_close(
        back(model.inverse_transform(gpu(Z, dtype))),
        cpu.inverse_transform(Z),
        tolerance,
    )
    assert model.approximation_error_ == pytest.approx(
        cpu.approximation_error_, rel=0.01
    )
    model.save(tmp_path / "model.npz")
    assert_close(kpca.load(tmp_path / "model.npz").transform(NEW), Z, tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", ["rbf", "matern", "poly"])
def test_jacobians_and_imputing_equal_the_cpus(gpu, kernel, dtype):
    cpu, gaps = KernelPCA(3, kernel=kernel, gamma=0.1).fit(B[:100]), NEW.copy()
    model, gaps[::2, 1] = clone(cpu).fit(gpu(B[:100], dtype)), np.nan
    assert_close(back(model.jacobian(gpu(NEW, dtype))), cpu.jacobian(NEW), 2e-3)
    assert_close(back(model.impute(gpu(gaps, dtype))), cpu.impute(gaps), 2e-2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "linear"},
        {"eigen_solver": "dense"},
        {"eigen_solver": "arpack"},
        {"method": "nystrom", "landmarks": B[:20]},
        {"method": "fourier", "n_basis": 20},
    ],
    ids=["linear", "dense", "iterative", "nystrom", "fourier"],
)
def test_whole_weights_on_the_card_equal_repeated_rows(gpu, options, dtype):
    weights = np.arange(300) % 3
    model = KernelPCA(2, **{"kernel": "rbf", "gamma": 0.1} | options)
    repeated = clone(model).fit(B.repeat(weights, axis=0))
    scores = back(model.fit_transform(gpu(B, dtype), sample_weight=gpu(weights)))
    assert_close(back(model.eigenvalues_), repeated.eigenvalues_, TOLERANCE[dtype])
    assert_close(abs(scores), abs(repeated.transform(B)), TOLERANCE[dtype])


def test_a_compressed_model_stays_on_the_card(gpu):
    model = KernelPCA(2, kernel="rbf", gamma=0.1).fit(gpu(B, "f4"))
    scores = (each.transform(gpu(B, "f4")) for each in (model.compress(100), model))
    assert_close(*map(back, scores), 1e-2)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_detector_equals_the_cpus(gpu, dtype):
    rows, new = np.c_[B, np.ones(300)], np.c_[3 * NEW, np.ones(9)]
    new[0, 1], new[1, 3] = np.nan, 2
    cpu, detector = NoveltyDetector().fit(rows), NoveltyDetector().fit(gpu(rows, dtype))
    for name in "predict", "score_samples", "contributions":
        result = back(getattr(detector, name)(gpu(new, dtype)))
        assert result == pytest.approx(getattr(cpu, name)(new), rel=2e-3, abs=1e-4)


def test_precomputed_matrices_and_batches(gpu):
    D = gpu(np.linalg.norm(B[:, None] - B, axis=2))
    model = KernelPCA(2, kernel="precomputed_distance").fit(D)
    assert_close(back(model.transform(D)), Reference(B, 2).transform(B), 1e-6)
    K = kernel_matrix(B, B, "rbf", 0.1).astype("f4")
    model = KernelPCA(2, kernel="precomputed", eigen_solver="arpack").fit(gpu(K))
    assert_close(
        back(model.transform(gpu(K))),
        Reference(B, 2, kernel="rbf", gamma=0.1).transform(B),
        2e-3,
    )
    model = KernelPCA(2, kernel="rbf", method="nystrom", landmarks=gpu(B[:20]))
    expected = model.fit_transform(B)
    model.fit(gpu(B[:100])).partial_fit(gpu(B[100:]))
    assert_close(back(model.transform(gpu(B))), expected, 1e-8)


def test_refusals(gpu):
    spoiled = B.copy()
    spoiled[7, 1] = np.inf
    with pytest.raises(ValueError, match="infinity at row 7, column 1"):
        KernelPCA().fit(gpu(spoiled))
    for kernel, dtype in ("chi2", "f4"), ("tanimoto", "f8"):
        model = KernelPCA(2, kernel=kernel).fit(gpu(abs(B), dtype))
        with pytest.raises(ValueError, match="Negative values in data"):
            model.transform(gpu(NEW, dtype))
    with pytest.raises(ValueError, match="callable kernel runs on the CPU"):
        KernelPCA(kernel=np.dot).fit(gpu(B))
    elsewhere = torch.empty(B.shape, device="meta")
    with pytest.raises(ValueError, match="must be dense and on the CPU or a CUDA"):
        KernelPCA().fit(elsewhere)
    with pytest.raises(ValueError, match="X is on meta, but the training rows were on"):
        KernelPCA().fit(gpu(B)).transform(elsewhere)
    with pytest.raises(ValueError, match=r"Mixed devices: .* Y is on meta"):
        kpca.gram(gpu(B), elsewhere)


def test_a_cpu_tensor_takes_the_native_path():
    rows = torch.tensor(B, dtype=torch.float32, requires_grad=True)
    model, native = (KernelPCA(3, kernel="rbf").fit(X) for X in (rows, np.float32(B)))
    assert torch.equal(
        model.transform(rows.detach()), torch.asarray(native.transform(np.float32(B)))
    )
    assert isinstance(model.eigenvalues_, torch.Tensor)
    assert isinstance(model.transform(NEW), np.ndarray)


def without_triton(card, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    return nullcontext()


def on_rocm(card, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "6.4")
    return nullcontext()


def on_turing(card, monkeypatch):
    card.capability = 7, 5
    return nullcontext()


def without_a_compiler(card, monkeypatch):
    def fail(*_):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(card, "check_launch", fail)
    return pytest.warns(UserWarning, match="slower path.*Failed to find C compiler")


@needs_fake
@needs_triton
@pytest.mark.parametrize(
    "machine", [without_triton, on_rocm, on_turing, without_a_compiler]
)
def test_blocked_tiles_serve_where_the_fused_kernel_cannot(
    gpu, card, monkeypatch, machine
):
    options = {"kernel": "rbf", "gamma": 0.1}
    served = KernelPCA(2, **options).fit(np.float32(B)).model_
    with machine(card, monkeypatch):
        model = KernelPCA(2, eigen_solver="arpack", **options).fit(gpu(B, "f4"))
    for scorer in model, served:
        scores = back(scorer.transform(gpu(NEW, "f4")))
        assert scores.dtype == np.float32
        assert_close(scores, Reference(B, 2, **options).transform(NEW), 2e-3)
    assert card.launches == []


@needs_fake
@needs_triton
@pytest.mark.parametrize("capability", [(8, 0), (8, 9), (9, 0), (10, 0), (12, 0)])
def test_each_cards_tiles_give_the_same_scores(gpu, card, capability):
    card.capability = capability
    model = KernelPCA(2, kernel="rbf", gamma=0.1).fit(np.float32(B)).model_
    assert_close(back(model.transform(gpu(NEW, "f4"))), model.transform(NEW), 1e-5)
    assert card.launches[-1]["WIDTH"] == (64 if capability == (9, 0) else 32)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly"])
def test_blocked_products_span_many_tiles(gpu, kernel):
    X, V = gaussian(2100, 2), gaussian(2100, 3, 1)
    X[::500] += 1e4 * (kernel != "poly")
    formula = CLASSES[kernel](gamma=0.5, centre=np.zeros(2)).formula
    evaluator = TorchEvaluator(formula, gpu(X), X.dtype)
    expected = kernel_matrix(X[::50], X, kernel) @ V
    assert_close(back(evaluator.operator() @ gpu(V))[::50], expected, 1e-11)
    assert_close(back(evaluator.projector(V)(gpu(X)))[::50], expected, 1e-11)


def peak_of(job):
    """The bytes that a job takes on the card, beyond those held before."""
    torch.cuda.reset_peak_memory_stats(DEVICE)
    before = torch.cuda.memory_allocated(DEVICE)
    job()
    return torch.cuda.max_memory_allocated(DEVICE) - before


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (20_000, {"method": "nystrom", "landmarks": "uniform"}),
        (40_000, {"method": "nystrom", "n_basis": 200, "kernel": "poly"}),
        (40_000, {"method": "fourier", "n_basis": 200}),
        (3000, {}),
        (3000, {"kernel": "matern", "gamma": 1e-3}),
        (3000, {"kernel": "sigmoid", "gamma": 0.01}),
    ],
    ids=str,
)
def test_a_fit_keeps_to_max_memory_on_the_card(gpu, rows, options):
    X = gpu(gaussian(rows, 8) * 0.7 ** np.arange(8))
    model = KernelPCA(2, max_memory="100MB", **{"kernel": "rbf"} | options)
    assert 1e6 < peak_of(lambda: model.fit_transform(X)) < 100e6


@needs_fake
def test_the_budget_is_the_cards_and_not_the_hosts(gpu, card, monkeypatch):
    class Started(Exception):
        pass

    def stop(*_):
        raise Started

    monkeypatch.setattr(Recomputed, "__matmul__", stop)
    monkeypatch.setattr(memory, "free_memory", lambda: 2e8)
    monkeypatch.setattr("kpca._backends.duration.MIN_TIMED_WORK", np.inf)
    model, X = KernelPCA(2, kernel="sigmoid"), gpu(gaussian(100_000, 20), "f4")
    with pytest.raises(Started):
        model.fit(X)
    card.memory = card.used + 1e8
    with pytest.raises(MemoryError, match=f"free memory on {DEVICE}"):
        model.fit(X)


@pytest.mark.parametrize(
    "estimator",
    [
        KernelPCA(2, kernel="rbf", fit_inverse_transform=True),
        KernelPCA(2, kernel="rbf", method="nystrom", n_basis=20),
        NoveltyDetector(shuffle=True),
    ],
    ids=["exact", "nystrom", "detector"],
)
def test_a_pickle_from_a_card_serves_arrays_without_one(gpu, estimator, monkeypatch):
    estimator = clone(estimator).fit(gpu(B))
    pickled = pickle.dumps(estimator)
    expected = back(pickle.loads(pickled).reconstruction_error(gpu(NEW)))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    loaded = pickle.loads(pickled)
    assert_close(loaded.reconstruction_error(NEW), expected, 1e-6)
    assert type(loaded).__name__ in loaded._repr_html_()
    inner = getattr(loaded, "estimator_", loaded)
    assert isinstance(inner.eigenvalues_, np.ndarray)
    fitted = [getattr(inner, name, None) for name in dir(inner) if name[-1] == "_"]
    assert not any(map(torch.is_tensor, fitted))


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("method", ["exact", "nystrom"])
def test_set_output_gives_frames_for_rows_on_a_card(gpu, library, method):
    model = KernelPCA(2, kernel="rbf", method=method, n_basis=20)
    expected = clone(model).fit_transform(B)
    model.set_output(transform=library)
    for frame in model.fit_transform(gpu(B)), model.transform(gpu(B)):
        assert type(frame).__module__.startswith(library)
        assert list(frame.columns) == ["kernelpca0", "kernelpca1"]
        assert_close(frame.to_numpy(), expected, 1e-6)


@needs_fake
def test_the_fake_card_is_strict(gpu, card):
    X = gpu(np.ones((100, 10)))
    elsewhere = torch.ones(10, device="cuda:0")
    for stranger in torch.ones(10), elsewhere:
        with pytest.raises(RuntimeError, match="same device"):
            X[0] = X[0] * stranger
    with pytest.raises(TypeError, match="to numpy"):
        np.asarray(X)
    with pytest.raises(TypeError):
        X * np.ones(10)
    assert peak_of(lambda: (X + 1)[:5].T) == 8000
    assert card.used == 8040


def test_real_launches_keep_to_the_limits_of_five_cards():
    pytest.importorskip("triton")
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_for_cards.py")
    done = subprocess.run(
        [sys.executable, script], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    cards = {line.split()[0] for line in done.stdout.splitlines()}
    assert cards == {"sm_80", "sm_86", "sm_90", "sm_100", "sm_120"}


def test_no_method_silently_drops_a_gradient():
    rows = torch.tensor(B)
    model = KernelPCA(2, kernel="rbf").fit(rows)
    detector = NoveltyDetector().fit(rows)
    X = rows[:5].clone().requires_grad_()
    names = "transform reconstruction_error hotelling_t2 contributions denoise impute"
    functions = [getattr(model, name) for name in [*names.split(), "jacobian"]]
    functions += [detector.score_samples, detector.decision_function, kpca.gram]
    functions += [
        lambda X: model.inverse_transform(X[:, :2]),
        clone(model).fit_transform,
    ]
    for function in functions:
        with pytest.raises(RuntimeError, match=r"not differentiable.*detach"):
            function(X)
        with torch.no_grad():
            assert torch.equal(function(X), function(X.detach()))
    assert detector.predict(X).tolist() == detector.predict(X.detach()).tolist()
    assert model.set_output(transform="pandas").transform(X).shape == (5, 2)
