"""The outputs of an exported model: scores, or a detector's labels and decisions."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike
from onnx import ModelProto, TensorProto, helper

from ..._data.arrays import FLOAT32, Array
from ..._kernels.given import CallableKernel
from ..._runtime.memory import format_bytes
from ..detector.scorer import FARTHEST_CELL, HIGHEST_SCORE
from ..model import Model
from .expansion import entries_per_row, locate, row_sums, scores
from .graph import DOUBLE, OPSET, Graph, Value

LARGEST_FILE = 2**31  # Protocol buffers hold no more bytes than this.
BLOCK_ENTRIES = 2**18  # Arrays of this size stay in the cache from node to node.


def build_onnx_model(model: Model, dtype: DTypeLike | None) -> ModelProto:
    """Build a whole graph. Its outputs have the names that skl2onnx gives them."""
    dtype = np.dtype(dtype or np.float64)
    if dtype.kind not in "fiub" or dtype.itemsize > 8:
        raise ValueError(
            "dtype must be a floating-point, integer or boolean type of at most 64 "
            f"bits; got {dtype}."
        )
    graph, describe = Graph("kpca"), helper.make_tensor_value_info
    score_type = TensorProto.FLOAT if dtype == FLOAT32 else DOUBLE
    values = add_outputs(graph, model, ["X"], score_type)
    outputs = [describe("variable", score_type, [None, model.n_components])]
    if _has_limit(model):
        outputs = [
            describe("label", TensorProto.INT64, [None, 1]),
            describe("scores", score_type, [None, 1]),
        ]
    nodes = graph.nodes + [
        helper.make_node("Identity", [value.name], [output.name])
        for value, output in zip(values, outputs, strict=True)
    ]
    input_type = helper.np_dtype_to_tensor_dtype(dtype)
    inputs = [describe("X", input_type, [None, model.n_features])]
    return helper.make_model_gen_version(
        helper.make_graph(nodes, "kpca", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="kpca",
    )


def add_outputs(
    graph: Graph, model: Model, inputs: Sequence[str], score_type: int
) -> list[Value]:
    """Compute the model on the named inputs, whose columns stand side by side.

    A detector gives a column each of `predict` and `decision_function`, and any other
    model gives `transform`. `score_type` is the ONNX type of those that are floats.
    """
    _require_exportable(model)
    columns = [graph.op("Cast", Value(graph, name), to=DOUBLE) for name in inputs]
    X = graph.op("Concat", *columns, axis=1)
    rows = max(1, BLOCK_ENTRIES // entries_per_row(model.subspace))

    def on_rows(function: Callable[[Array], Array]) -> Value:
        return graph.in_blocks(lambda X: function(X) + _refusals(model, X), X, rows)

    if not _has_limit(model):
        Z = on_rows(lambda X: scores(model.subspace, _scaled(model, X)))
        return [graph.op("Cast", Z, to=score_type)]
    decisions = on_rows(lambda X: _decisions(model, X))
    labels = graph.op("Where", graph.op("GreaterOrEqual", decisions, 0.0), 1.0, -1.0)
    return [
        graph.op("Cast", labels, to=TensorProto.INT64),
        graph.op("Cast", decisions, to=score_type),
    ]


def _has_limit(model: Model) -> bool:
    """A truncated detector has no limit, and exports its `transform`."""
    return model.detector is not None and model.detector.limit is not None


def _require_exportable(model: Model) -> None:
    subspace = model.subspace
    if isinstance(model.kernel, CallableKernel):
        raise ValueError(
            "A callable kernel cannot be exported to ONNX, because a graph holds no "
            'Python code. Use a named kernel, or kernel="precomputed".'
        )
    if model.n_components == 0:
        raise ValueError("A model with no components cannot be exported to ONNX.")
    columns = 0 if subspace.basis is None else model.n_features
    size = 8 * subspace.size * (columns + subspace.width + 2)
    if size >= LARGEST_FILE:
        raise ValueError(
            f"This model cannot be exported to ONNX: with dense rows it takes "
            f"{format_bytes(size)}, and an ONNX file holds 2 GB. Use compress(), or "
            "fewer columns."
        )


def _refusals(model: Model, X: Array) -> Array:
    """A graph cannot raise, so give NaN for rows that would be refused, and else 0."""
    if tolerance := model.kernel.formula.negative_tolerance:
        X = X + tolerance / model.n_features * row_sums(X)
    return row_sums(0 * (np.sqrt(X) if model.kernel.needs_non_negative else X))


def _decisions(model: Model, X: Array) -> Array:
    """The limit less the score, for complete rows."""
    detector = model.detector
    assert detector is not None
    assert detector.limit is not None
    X = _scaled(model, X).clip(-FARTHEST_CELL, FARTHEST_CELL)
    Z, errors = locate(model.subspace, X)
    if (scorer := detector.scorer) is None:
        return detector.limit - errors.clip(min=0)
    score = (Z * Z) @ scorer.kernel.score_weights[:, None]
    score += scorer.kernel.error_weight * errors.clip(min=0)
    if scorer.linear is not None:
        gaps, precision = X - scorer.linear.mean, scorer.linear.precision
        pulls = gaps @ precision if precision.ndim == 2 else gaps * precision
        score = scorer.join(score, row_sums(pulls * gaps))
    return detector.limit - score.clip(max=HIGHEST_SCORE)


def _scaled(model: Model, X: Array) -> Array:
    if model.detector is None or (scaling := model.detector.scaling) is None:
        return X
    X = (X - scaling.location) / scaling.scale
    if not len(scaling.constant):
        return X
    constant, slack = np.zeros((2, len(scaling.scale)))
    constant[scaling.constant], slack[scaling.constant] = 1, scaling.slack
    jumps = np.where(abs(X) > slack, np.sign(X) * scaling.jump, 0)
    return np.where(constant > 0, jumps, X)
