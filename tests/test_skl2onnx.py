"""skl2onnx converts pipelines that hold the estimators, with no registration."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from onnx_sessions import create_session
from reference import assert_close, gaussian
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

from kpca import KernelPCA, NoveltyDetector

# skl2onnx 1.20 cannot be imported together with scikit-learn 1.10.
to_onnx = pytest.importorskip("skl2onnx", exc_type=ImportError).to_onnx

B = (gaussian(150, 3) * [3, 2, 1]).astype("f4").astype(float)
RBF = partial(KernelPCA, 2, kernel="rbf", gamma=0.1)


@pytest.mark.parametrize("opset", [None, 13, 18])
def test_a_whole_pipeline_in_standard_operators(opset):
    X, y = np.float32(B + 50), np.linalg.norm(B, axis=1) > 3
    both = make_union(RBF(gamma=0.5), RBF(kernel="poly"))
    pipeline = make_pipeline(StandardScaler(), both, LogisticRegression()).fit(X, y * 1)
    graph = to_onnx(pipeline, X[:1], options={"zipmap": False}, target_opset=opset)
    assert {each.domain for each in graph.opset_import} <= {"", "ai.onnx.ml"}
    labels, chances = create_session(graph).run(None, {"X": X})
    assert (labels == pipeline.predict(X)).all()
    assert_close(chances, pipeline.predict_proba(X), 1e-4)


def test_a_frame_gives_one_input_for_each_column():
    frame = pd.DataFrame(np.float32(B), columns=["a", "b b", "c"])
    frame["c"] = (10 * B[:, 2]).astype("int64")
    model = RBF().fit(frame)
    graph = to_onnx(model, frame[:1])
    runner = create_session(graph)
    columns = (frame[[name]].to_numpy() for name in frame)
    feed = dict(zip((each.name for each in graph.graph.input), columns, strict=True))
    assert_close(runner.run(None, feed)[0], model.transform(frame), 1e-6)
    with pytest.raises(ValueError, match="but the model was fitted to"):
        to_onnx(model, frame[["c", "a", "b b"]][:1])


def test_a_column_transformer_may_pick_the_columns():
    frame = pd.DataFrame(np.float32(B), columns=["a", "b", "c"])
    picker = make_column_transformer((RBF(), ["c", "a"]), remainder="passthrough")
    runner = create_session(to_onnx(picker.fit(frame), frame[:1]))
    (scores,) = runner.run(None, {name: frame[[name]].to_numpy() for name in frame})
    assert_close(scores, picker.transform(frame), 1e-5)


@pytest.mark.parametrize("estimator", [RBF(), NoveltyDetector()], ids=repr)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_hooks_give_the_outputs_of_to_onnx(estimator, dtype):
    X = (2 * B).astype(dtype)
    graphs = to_onnx(estimator.fit(B), X[:1]), estimator.to_onnx(dtype)
    names = [output.name for output in graphs[0].graph.output]
    actual, expected = (create_session(graph).run(names, {"X": X}) for graph in graphs)
    for actual_output, expected_output in zip(actual, expected, strict=True):
        assert actual_output.dtype == expected_output.dtype
        assert_close(actual_output, expected_output, 1e-12)


def test_a_pipeline_may_end_in_a_detector():
    pipeline = make_pipeline(StandardScaler(), NoveltyDetector()).fit(B)
    X = np.float32([[0, 0, 0], [0, 1e6, 0]])
    labels, _ = create_session(to_onnx(pipeline, X[:1])).run(None, {"X": X})
    assert labels[:, 0].tolist() == [1, -1]


def test_what_cannot_be_converted_raises_with_its_reason():
    class Doubled(KernelPCA):
        def transform(self, X):
            return 2 * super().transform(X)

    for estimator, options, reason in [
        (Doubled(2).fit(B), {}, "Doubled cannot be exported.*overrides transform"),
        (RBF().fit(B[:, :2]), {}, r"rows of 2 columns.*\[None, 3\]"),
        (RBF().fit(B), {"target_opset": 12}, "target_opset=13 or later"),
    ]:
        with pytest.raises(ValueError, match=reason):
            to_onnx(estimator, B[:1], **options)
    with pytest.raises(NotFittedError):
        to_onnx(KernelPCA(), B[:1])
