"""Runs ONNX graphs in onnxruntime, or in onnx's reference evaluator without it."""

from importlib.util import find_spec

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator


class ReferenceSession(ReferenceEvaluator):
    @np.errstate(all="ignore")  # A graph signals invalid rows by NaN.
    def run(self, *arguments, **options):
        return super().run(*arguments, **options)


def create_session(graph):
    onnx.checker.check_model(graph, full_check=True)
    if find_spec("onnxruntime") is None:
        return ReferenceSession(graph)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph.SerializeToString(), options)
