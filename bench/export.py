"""Exported graphs in onnxruntime."""

import os

from measure import Row, clusters, same, timed
from sklearn import decomposition

from kpca import KernelPCA


def onnx():
    """5,000 × 32 float32, 8 components, beside the graph of scikit-learn's class."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import InferenceSession

    try:
        from skl2onnx import to_onnx
    except ImportError:
        print("Skipped: the baseline's graph needs kpca's skl2onnx extra.")
        return

    def seconds(estimator, rows):
        session = InferenceSession(to_onnx(estimator, rows[:1]).SerializeToString())
        return timed(lambda: session.run(None, {"X": rows})[0])

    X = clusters(5000, 32, "float32")
    for kernel in "rbf", "poly":
        ours = KernelPCA(8, kernel=kernel).fit(X)
        peer = decomposition.KernelPCA(8, kernel=kernel, eigen_solver="arpack").fit(X)
        for count, label in (1, "one row"), (1000, "1,000 rows"):
            our_time, scores = seconds(ours, X[:count])
            peer_time, expected = seconds(peer, X[:count])
            same(scores, expected)
            note = "ours computes in float64, the peer in float32"
            yield Row(f"{kernel}, {label}", our_time, peer_time, 1, note)
