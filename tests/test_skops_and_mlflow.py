"""Estimators pass through skops and mlflow with only their public class trusted."""

import numpy as np
import pandas as pd
import pytest
import skops.io
from reference import gaussian
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skops.io.exceptions import UntrustedTypesFoundException

from kpca import KernelPCA, NoveltyDetector

# mlflow raises these warnings about its own code.
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*Any type hint is inferred",
    "ignore:codecs.open:DeprecationWarning:mlflow",
)

X = gaussian(160, 3) * [3, 2, 1]
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
SPARSE = sparse.random_array((60, 40), density=0.1, random_state=0, format="csr")


def rbf(**options):
    return KernelPCA(2, kernel="rbf", gamma="median", n_basis=20, **options)


# Each case gives a fitted estimator, and rows for it.
CASES = {
    "exact": lambda: (rbf(fit_inverse_transform=True).fit(X), X),
    "float32 poly": lambda: (KernelPCA(2, kernel="poly").fit(np.float32(X)), X),
    "linear": lambda: (KernelPCA(2).fit(X), X),
    "precomputed": lambda: (KernelPCA(2, kernel="precomputed").fit(X @ X.T), X @ X.T),
    "sparse": lambda: (rbf().fit(SPARSE), SPARSE),
    "frame": lambda: (rbf().set_output(transform="pandas").fit(FRAME), FRAME),
    "weights": lambda: (rbf().fit(X, sample_weight=1 + np.arange(160) % 3), X),
    "nystrom": lambda: (rbf(method="nystrom").fit(X), X),
    "fourier": lambda: (rbf(method="fourier").fit(X), X),
    "compressed": lambda: (rbf().fit(X).compress(20), X),
    "detector": lambda: (NoveltyDetector().fit(FRAME), FRAME),
}


def through_skops(estimator, trusted):
    written = skops.io.dumps(estimator)
    assert skops.io.get_untrusted_types(data=written) == trusted
    return skops.io.loads(written, trusted=trusted)


@pytest.mark.parametrize("case", CASES)
def test_skops_keeps_the_bits(case):
    estimator, rows = CASES[case]()
    loaded = through_skops(estimator, [f"kpca.{type(estimator).__name__}"])
    method = "transform" if hasattr(estimator, "transform") else "decision_function"
    ours, theirs = (getattr(each, method)(rows) for each in (loaded, estimator))
    assert type(ours) is type(theirs)
    assert np.array_equal(ours, theirs)


def test_skops_refuses_the_class_unless_it_is_trusted():
    with pytest.raises(UntrustedTypesFoundException, match=r"\['kpca.KernelPCA'\]"):
        skops.io.loads(skops.io.dumps(rbf().fit(X)))


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    import mlflow.pyfunc
    import mlflow.sklearn

    return mlflow


def through_mlflow(mlflow, estimator, trusted, folder):
    # Given requirements spare mlflow from inferring them in another process.
    mlflow.sklearn.save_model(
        estimator,
        folder,
        serialization_format="skops",
        skops_trusted_types=trusted,
        pip_requirements=["kpca"],
    )
    return mlflow.sklearn.load_model(str(folder))


@pytest.mark.parametrize("first", [5, 100], ids=["rows held back", "under way"])
@pytest.mark.parametrize("method", ["nystrom", "fourier"])
def test_a_stream_goes_on_after_either_round_trip(mlflow, tmp_path, method, first):
    live, trusted = rbf(method=method).partial_fit(X[:first]), ["kpca.KernelPCA"]
    copies = [
        through_skops(live, trusted),
        through_mlflow(mlflow, live, trusted, tmp_path / "model"),
    ]
    expected = live.partial_fit(X[first:]).transform(X)
    for copy in copies:
        assert np.array_equal(copy.partial_fit(X[first:]).transform(X), expected)


@pytest.mark.parametrize(
    ("steps", "trusted"),
    [
        ([rbf(), Ridge()], "kpca.KernelPCA"),
        ([NoveltyDetector()], "kpca.NoveltyDetector"),
    ],
)
def test_mlflow_serves_a_pipeline(mlflow, tmp_path, steps, trusted):
    pipeline = make_pipeline(StandardScaler(), *steps).fit(FRAME, X[:, 0] ** 2)
    loaded = through_mlflow(mlflow, pipeline, [trusted], tmp_path / "model")
    served = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    for each in loaded, served:
        assert np.array_equal(each.predict(2 * FRAME), pipeline.predict(2 * FRAME))
