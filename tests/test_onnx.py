"""Exported graphs give the estimators' answers."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from onnx_sessions import create_session
from reference import (
    DTYPES,
    KERNELS,
    MORE_KERNELS,
    Reference,
    assert_close,
    gaussian,
    kernel_matrix,
)
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError

import kpca
from kpca import KernelPCA, NoveltyDetector
from kpca._kernels.formula import Formula, Link, Metric
from kpca._model.export import Graph
from kpca._model.export.graph import Value

B = (gaussian(150, 3) * [3, 2, 1]).astype("f4").astype(float)
NEW = gaussian(9, 3, 1).astype("f4").astype(float)
HALF = (np.arange(150) % 2)[:, None]
# Against the same model in float64. The graph computes in float64 whatever it is given.
ROUNDING = {np.float64: 1e-9, np.float32: 2e-7}
NAMED = [*({"kernel": kernel} for kernel in KERNELS), *MORE_KERNELS]
NAMED += [
    {"kernel": kernel, "gamma": np.array([0.3, 0, 0.01])}
    for kernel in ("rbf", "laplacian", "matern", "chi2")
]
RBF = partial(KernelPCA, 2, kernel="rbf", gamma=0.1)


def outputs(estimator, X):
    return create_session(estimator.to_onnx(X.dtype)).run(None, {"X": X})


def assert_exports(estimator, X):
    (scores,) = outputs(estimator, X)
    assert scores.dtype == X.dtype
    expected = estimator.transform(X.astype(float))
    assert_close(scores, expected, ROUNDING[X.dtype.type])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("options", NAMED, ids=str)
def test_exact_graphs_follow_the_reference(options, offset, dtype):
    rows, new = (abs(B) + offset).astype(dtype), (abs(NEW) + offset).astype(dtype)
    options = {"gamma": 1e-5 if options["kernel"] == "sigmoid" else 0.1} | options
    (scores,) = outputs(KernelPCA(2, **options).fit(rows), new)
    expected = Reference(rows, 2, **options).transform(new)
    assert_close(scores, expected, {np.float64: 1e-6, np.float32: 2e-3}[dtype])


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (B + 1.7e9, {}),
        (B + 1e8 * HALF, {}),
        (B, {"gamma": 1e-18}),
        (np.vstack([[1e300, 0, 0], B]), {}),
        (np.float32(B + 1e4 * HALF), {"kernel": "laplacian"}),
        (np.float32(np.vstack([[1e30, 0, 0], B])), {}),
        (np.float32(B + 1e4), {"kernel": "poly"}),
        (B + 1e6, {"kernel": "poly", "degree": 4}),
        (np.float32(B + 1e4), {"kernel": "linear"}),
        (B.T + 1e4, {"kernel": "linear"}),
        (np.vstack([[0, 0, 0], B * 1e-200]), {"kernel": "cosine"}),
        (abs(B), {"kernel": "poly", "degree": 2.5}),
        (abs(B), {"kernel": "poly", "degree": 2.5, "gamma": 1e-12}),
        (B, {"kernel": "sigmoid", "gamma": 1e-3, "coef0": -8}),
        (np.float32(B + 1e4), {"method": "nystrom"}),
        (np.float32(B + 1e4), {"method": "nystrom", "kernel": "poly"}),
        (B, {"method": "nystrom", "kernel": "laplacian"}),
        (B, {"method": "nystrom", "kernel": "cosine"}),
        (B, {"method": "nystrom", "kernel": "linear"}),
        (np.float32(B + 1e4), {"method": "fourier"}),
        (B + 1e8, {"method": "fourier", "kernel": "laplacian"}),
        (B + 1e8 * HALF, {"gamma": [0.3, 0, 0.01]}),
        (B, {"kernel": "matern", "gamma": 1e-12}),
        (B + 1e8 * HALF, {"kernel": "rational_quadratic"}),
        (1.0 * (B > 0), {"kernel": "tanimoto"}),
        (B.clip(0), {"kernel": "chi2"}),
        *((abs(B), {"method": "nystrom"} | options) for options in MORE_KERNELS),
        *((B, {"method": "fourier"} | options) for options in MORE_KERNELS[:5]),
        (cdist(B, B), {"kernel": "precomputed_distance"}),
        (kernel_matrix(B, B, "rbf").astype("f4"), {"kernel": "precomputed"}),
    ],
)
def test_hard_inputs_and_every_method(rows, options):
    assert_exports(RBF(n_basis=20).set_params(**options).fit(rows), rows)


@pytest.mark.parametrize("seed", range(20))
def test_drawn_shapes_units_and_offsets(seed):
    rng = np.random.default_rng(seed)
    count, columns = rng.integers(30, 200), rng.integers(3, 40)
    unit, offset = 10.0 ** rng.integers(-12, 12), 10.0 ** rng.integers(5)
    rows = unit * (abs(gaussian(count + 7, columns, seed)) + offset)
    rows = rows.astype(DTYPES[seed % 2])
    options = rng.choice([{"kernel": "rbf"}, {"kernel": "laplacian"}, *MORE_KERNELS])
    if options["kernel"] != "tanimoto":
        options = options | {"gamma": "median"}
    model = KernelPCA(2, method=str(rng.choice(["exact", "nystrom"])), n_basis=20)
    assert_exports(model.set_params(**options).fit(rows[:count]), rows[count - 7 :])


def test_a_coef0_that_cancels_the_offset_costs_no_digits():
    rows = B + 1e8
    centre = KernelPCA(2, kernel="poly").fit(rows).model_.kernel.centre
    model = KernelPCA(2, kernel="poly", degree=1, gamma=1, coef0=-(centre @ centre))
    assert_exports(model.fit(rows), NEW + 1e8)


@pytest.mark.parametrize("link", Link)
def test_every_link_can_be_recorded(link):
    graph = Graph("test")
    t = Value(graph, "t")
    for offset in 0, 1:
        formula = Formula(Metric.DOT, link, constant=1, degree=3, offset=offset)
        assert formula.apply(t, t, t).graph is graph


def test_streams_and_truncated_compressed_weighted_or_sparse_fits():
    stream = RBF(method="nystrom", n_basis=20)
    assert_exports(stream.partial_fit(B[:80]).partial_fit(B[80:]), NEW)
    assert_exports(RBF().fit(B).truncate(1), NEW)
    assert_exports(RBF().fit(B).compress(20), NEW)
    assert_exports(RBF().fit(B, sample_weight=1 + HALF[:, 0]), NEW)
    rows = sparse.random_array((60, 200), density=0.03, random_state=0, format="csr")
    for kernel in "rbf", "cosine", "linear":
        assert_exports(RBF(kernel=kernel).fit(rows), rows[:5].toarray())


def test_any_number_of_rows_runs_in_blocks():
    model = RBF(kernel="laplacian").fit(B)
    runner = create_session(model.to_onnx())
    for count in 1, 582, 583, 2001:  # A block holds 582.
        X = gaussian(count, 3)
        assert_close(runner.run(None, {"X": X})[0], model.transform(X), 1e-9)
    assert runner.run(None, {"X": B[:0]})[0].shape == (0, 2)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "cosine", "chi2", "tanimoto"])
def test_a_row_that_would_be_refused_gets_nan_and_spoils_no_other(kernel):
    model, X = RBF(kernel=kernel).fit(abs(B)), abs(NEW)
    X[0, 1], X[1, 2] = np.nan, -1 if kernel in ("chi2", "tanimoto") else np.inf
    (scores,) = outputs(model, X)
    assert np.isnan(scores[:2]).all()
    assert_close(scores[2:], model.transform(X[2:]), 1e-9)


def test_integer_rows_give_float_scores():
    rows = (10 * B).astype("int64")
    model = RBF(gamma=1e-3).fit(rows)
    assert_close(outputs(model, rows)[0], model.transform(rows), 1e-9)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"standardize": False},
        {"estimator": RBF(kernel="poly")},
        {"estimator": RBF(kernel="linear")},
        {"estimator": RBF(kernel="cosine")},
        {"estimator": RBF(kernel="chi2")},
        {"estimator": KernelPCA(2, kernel="tanimoto")},
        {"estimator": RBF(kernel="matern", kernel_params={"nu": 0.5})},
        {"estimator": RBF(kernel="laplacian", method="nystrom", n_basis=30)},
        {"estimator": RBF(method="fourier", n_basis=64)},
    ],
    ids=str,
)
def test_a_detector_gives_its_labels_and_decisions(options, dtype):
    rows = np.c_[B + 1e3, np.full(150, 7)].astype(dtype)
    detector = NoveltyDetector(false_alarm_rate=0.05, **options).fit(rows)
    X = np.c_[3 * gaussian(40, 3, 2) + 1e3, np.full(40, 7)].astype(dtype)
    X[0, 3], X[1, 0] = 8, 1e4
    labels, decisions = outputs(detector, X)
    assert labels.dtype == np.int64
    assert set(labels[:, 0]) == {-1, 1}
    assert (labels[:, 0] == detector.predict(X.astype(float))).all()
    expected = detector.decision_function(X.astype(float))
    assert decisions[:, 0] == pytest.approx(expected, 1e-6, 1e-6 * detector.limit_)


def test_a_detector_of_very_wide_rows():
    rows = gaussian(120, 1001)
    detector = NoveltyDetector().fit(rows)
    expected = detector.decision_function(1.1 * rows[:5])
    assert_close(outputs(detector, 1.1 * rows[:5])[1][:, 0], expected, 1e-6)


def test_a_detector_flags_missing_cells_and_ranks_huge_ones():
    detector = NoveltyDetector().fit(B)
    X = np.float32([[0, 0, 0], [0, np.nan, 0], [0, 1e6, 0], [0, 1e38, 0]])
    labels, decisions = outputs(detector, X)
    assert labels[:, 0].tolist() == [1, -1, -1, -1]
    assert np.isnan(decisions[1])
    assert -np.inf < decisions[3] < decisions[2] < 0


def test_what_cannot_be_exported_is_refused_with_its_reason():
    class Doubled(KernelPCA):
        def transform(self, X):
            return 2 * super().transform(X)

    wide = sparse.eye_array(100, 2**22, format="csr")
    for estimator, dtype, reason in [
        (KernelPCA(2, kernel=np.dot).fit(B[:20]), None, "callable kernel cannot be"),
        (Doubled(2).fit(B), None, "Doubled cannot be exported.*overrides transform"),
        (KernelPCA().fit(0 * B), None, "no components"),
        (RBF().fit(wide), None, "takes 3.36 GB, and an ONNX file holds 2 GB"),
        (RBF().fit(B), complex, "dtype must be.*got complex128"),
        (RBF().fit(B), "U4", "dtype must be"),
    ]:
        with pytest.raises(ValueError, match=reason):
            estimator.to_onnx(dtype)
    with pytest.raises(NotFittedError):
        KernelPCA().to_onnx()


def test_the_input_is_named_x_and_is_float64_by_default():
    (tensor,) = RBF().fit(np.float32(B)).to_onnx().graph.input
    assert (tensor.name, tensor.type.tensor_type.elem_type) == ("X", TensorProto.DOUBLE)


@pytest.mark.parametrize("name", ["v1_detector", "v2_detector"])
def test_a_loaded_detector_exports_its_score_and_a_truncated_one_its_transform(name):
    model = kpca.load(Path(__file__).parent / f"data/{name}.npz")
    X = 3 * gaussian(30, model.n_features)
    labels, decisions = outputs(model, X)
    assert (labels[:, 0] == model.predict(X)).all()
    assert_close(decisions[:, 0], model.decision_function(X), 1e-9)
    assert_exports(model.truncate(2), X)


def test_a_loaded_model_exports_with_only_onnx():
    code = (
        "import sys, kpca; sys.modules.update(skl2onnx=None, sklearn=None);"
        "assert kpca.load('data/v2_matern.npz').to_onnx('float32').graph.node"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parent)


def test_onnx_is_imported_only_for_an_export():
    code = (
        "import sys, kpca; kpca.KernelPCA(1).fit([[0], [1]]).onnx_converter();"
        "assert not any('onnx' in name.partition('.')[0] for name in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
