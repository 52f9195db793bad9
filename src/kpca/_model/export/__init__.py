"""Models as ONNX graphs of standard operators. This is the only user of `onnx`.

graph.py      records NumPy expressions as nodes
expansion.py  the expression for an `Expansion`, by its formula's metric and link
outputs.py    what an exported model returns, and which models are refused
"""

from .graph import OPSET, Graph
from .outputs import add_outputs, build_onnx_model

__all__ = ["OPSET", "Graph", "add_outputs", "build_onnx_model"]
