"""ONNX export of an estimator: on its own, or in a pipeline through skl2onnx."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from .._model.model import Model, OnnxModel

if TYPE_CHECKING:
    from skl2onnx.common._container import ModelComponentContainer
    from skl2onnx.common._topology import Operator, Scope

type ShapeCalculator = Callable[[Operator], None]
type Converter = Callable[[Scope, Operator, ModelComponentContainer], None]

# The graph stands for these methods, so a subclass must not have changed them.
EXPORTED_METHODS = (
    "transform",
    "_get_kernel",
    "predict",
    "decision_function",
    "score_samples",
)


class OnnxExport:
    """Adds `to_onnx`, and the two hooks that skl2onnx calls with no registration."""

    @property
    def model_(self) -> Model:
        raise NotImplementedError

    def to_onnx(self, dtype: DTypeLike | None = None) -> OnnxModel:
        """Export the fitted model as an ONNX graph. This needs only the onnx package.

        Parameters
        ----------
        dtype : dtype, default=None
            The type of the graph's input, "X". None means float64.

        Returns
        -------
        onnx.ModelProto
            Its output "variable" is `transform(X)`. A detector's outputs are "label"
            and "scores": `predict(X)` and `decision_function(X)`, as columns.

        Examples
        --------
        >>> from kpca import KernelPCA
        >>> exported = KernelPCA(1).fit([[0, 0], [3, 4]]).to_onnx("float32")
        >>> [tensor.name for tensor in exported.graph.input]
        ['X']
        """
        _require_own_methods(self)
        return self.model_.to_onnx(dtype)

    def onnx_shape_calculator(self) -> ShapeCalculator:
        """Give skl2onnx the function that finds the shapes of the outputs."""
        return _set_shapes

    def onnx_converter(self) -> Converter:
        """Give skl2onnx the function that adds the fitted model to a graph."""
        return _add_nodes


def _set_shapes(operator: Operator) -> None:
    model: Model = operator.raw_operator.model_
    _require_columns(model, operator)
    rows = operator.inputs[0].get_first_dimension()
    for output in operator.outputs:
        output.type.shape = [rows, 1 if model.detector else model.n_components]


def _require_columns(model: Model, operator: Operator) -> None:
    """A data frame arrives as one input for each column, under the column's name."""
    shapes = [variable.type.shape for variable in operator.inputs]
    widths = [shape[1] if len(shape) == 2 else 0 for shape in shapes]
    if None not in widths and (0 in widths or sum(widths) != model.n_features):
        raise ValueError(
            f"The model takes rows of {model.n_features} columns, but its ONNX input "
            f"has the shape {', '.join(map(str, shapes))}."
        )
    given = tuple(variable.raw_name for variable in operator.inputs)
    if len(given) > 1 and model.feature_names not in (None, given):
        raise ValueError(
            f"The ONNX inputs are the columns {given}, but the model was fitted to "
            f"{model.feature_names}."
        )


def _require_own_methods(estimator: object) -> None:
    for kind in type(estimator).__mro__:
        if kind.__module__.partition(".")[0] == "kpca":
            return
        if changed := [name for name in EXPORTED_METHODS if name in vars(kind)]:
            raise ValueError(
                f"{kind.__name__} cannot be exported to ONNX: it overrides "
                f"{changed[0]}, and a graph holds no Python code."
            )


def _add_nodes(
    scope: Scope, operator: Operator, container: ModelComponentContainer
) -> None:
    from onnx.helper import get_attribute_value

    from .._model.export import OPSET, Graph, add_outputs

    _require_own_methods(operator.raw_operator)
    if container.target_opset < OPSET:
        raise ValueError(
            f"kpca's ONNX graphs need target_opset={OPSET} or later; got "
            f"{container.target_opset}."
        )
    graph = Graph(scope.get_unique_variable_name("kpca"))
    score_type = operator.outputs[-1].type.to_onnx_type().tensor_type.elem_type
    model, inputs = operator.raw_operator.model_, operator.input_full_names
    values = add_outputs(graph, model, inputs, score_type)
    for constant in graph.constants:
        container.add_initializer(constant.name, None, None, constant)
    for node in graph.nodes:
        container.add_node(
            node.op_type,
            list(node.input),
            list(node.output),
            op_version=OPSET,
            name=node.name,
            **{each.name: get_attribute_value(each) for each in node.attribute},
        )
    for value, output in zip(values, operator.outputs, strict=True):
        container.add_node("Identity", value.name, output.full_name, op_version=OPSET)
