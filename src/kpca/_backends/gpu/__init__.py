"""The GPU back end: formulas on torch tensors. Imported when such a tensor arrives.

evaluator.py  the evaluator and its operator, which choose between the next two
blocked.py    float64 tiles from torch operations, for any card
fused.py      float32 products in one launch of the Triton code in kernel.py
cards.py      whether a card can run that kernel, and with which tiles
"""

from .evaluator import TorchEvaluator

__all__ = ["TorchEvaluator"]
