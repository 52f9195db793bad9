"""ONNX nodes, recorded from NumPy expressions.

A `Value` answers operators and ufuncs by adding nodes to its `Graph`. So the code that
computes a link on arrays also exports it, and no formula is written a second time.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

# The first in which Unsqueeze takes its axes as an input. No operator used here has
# changed its signature since.
OPSET = 13
DOUBLE = TensorProto.DOUBLE

type Operand = "Value | ArrayLike"


class Graph:
    """Nodes and constants, whose names all start with a prefix."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._names = (f"{prefix}_{number}" for number in count())

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> Value:
        """Add a standard operator that has one output."""
        names = [self._value(operand).name for operand in inputs]
        name = next(self._names)
        self.nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
        return Value(self, name)

    def _value(self, operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand
        name = next(self._names)
        self.constants.append(numpy_helper.from_array(np.asarray(operand), name))
        return Value(self, name)

    def in_blocks(self, function: Callable[[Any], Any], X: Value, rows: int) -> Value:
        """`function` of at most `rows` rows at a time, so that memory stays bounded.

        Scan needs blocks of one size, so X is padded: by less than a row a block.
        """
        body = Graph(next(self._names))
        block = Value(body, next(self._names))
        result = function(block)
        takes, gives = (
            [helper.make_tensor_value_info(value.name, DOUBLE, [None, None])]
            for value in (block, result)
        )
        subgraph = helper.make_graph(
            body.nodes, block.name, takes, gives, body.constants
        )

        def ceiling(number: Value, divisor: Operand) -> Value:
            """Of the quotient, and at least 1."""
            less = self.op("Max", self.op("Sub", number, _ints(1)), _ints(0))
            return self.op("Add", self.op("Div", less, divisor), _ints(1))

        def joined(*parts: Operand) -> Value:
            return self.op("Concat", *parts, axis=0)

        length = self.op("Gather", self.op("Shape", X), _ints(0))
        blocks = ceiling(length, _ints(rows))
        size = ceiling(length, blocks)
        total = self.op("Mul", blocks, size)
        spare = self.op("Sub", total, length)
        X = self.op("Pad", X, joined(_ints(0, 0), spare, _ints(0)))
        X = self.op("Reshape", X, joined(blocks, size, _ints(-1)))
        results = self.op("Scan", X, body=subgraph, num_scan_inputs=1)
        return self.op("Slice", self.op("Flatten", results, axis=2), _ints(0), length)


def _ints(*numbers: int) -> np.ndarray:
    return np.array(numbers, np.int64)


class Value(NDArrayOperatorsMixin):
    """A tensor in a graph: of float64, or of bools if it comes from a comparison.

    Like a torch tensor, it passes for an `Array` as far as it acts alike.
    """

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: object = None
    ) -> Value:
        """`out` is passed over: `a += b` names a new value, as it does for numbers."""
        if method == "__call__" and ufunc in COMPOSED:
            return COMPOSED[ufunc](*inputs)
        if method == "__call__" and ufunc in OPERATORS:
            return self.graph.op(OPERATORS[ufunc], *_doubles(inputs))
        raise NotImplementedError(f"{ufunc.__name__}.{method} has no ONNX form.")

    def __array_function__(
        self, function: Callable[..., Any], types: object, args: Any, kwargs: Any
    ) -> Value:
        if function is np.where:
            return self.graph.op("Where", args[0], *_doubles(args[1:]))
        if function is np.take:
            return self.graph.op("Gather", args[0], _ints(*args[1]), axis=args[2])
        if function is np.expand_dims:
            return self.graph.op("Unsqueeze", args[0], _ints(args[1]))
        raise NotImplementedError(f"{function.__name__} has no ONNX form.")

    def __bool__(self) -> bool:
        raise TypeError("A graph cannot branch on values that it does not have yet.")

    def clip(self, min: float = -np.inf, max: float = np.inf) -> Value:
        low = self if min == -np.inf else self.graph.op("Max", self, float(min))
        return low if max == np.inf else self.graph.op("Min", low, float(max))

    def sum(self, axis: int, keepdims: bool = False) -> Value:
        return self.graph.op("ReduceSum", self, _ints(axis), keepdims=int(keepdims))


def _doubles(operands: Sequence[Operand]) -> list[Operand]:
    return [x if isinstance(x, Value) else np.asarray(x, np.float64) for x in operands]


def _expm1(t: Any) -> Value:
    """tanh(t / 2) is (eᵗ - 1) / (eᵗ + 1), and keeps its digits near 0."""
    return np.tanh(t / 2) * (np.exp(t) + 1)


def _log1p(t: Any) -> Value:
    """The second term puts back what rounding 1 + t took away."""
    rounded = 1 + t
    return np.log(rounded) + (t - (rounded - 1)) / rounded


OPERATORS: dict[np.ufunc, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.power: "Pow",
    np.matmul: "MatMul",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.minimum: "Min",
    np.maximum: "Max",
    np.less: "Less",
    np.greater: "Greater",
    np.equal: "Equal",
    np.sign: "Sign",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.log: "Log",
    np.sin: "Sin",
    np.tanh: "Tanh",
}
COMPOSED: dict[np.ufunc, Callable[..., Value]] = {np.expm1: _expm1, np.log1p: _log1p}
