"""The kernel matrix of the training rows."""

from collections.abc import Callable

import numpy as np

from ..._backends.choice import kernel_evaluator
from ..._backends.evaluator import Evaluator
from ..._data.arrays import Array, Rows
from ..._kernels.kernel import Kernel
from ..._linalg.operator import Centred, Operator

OperatorOf = Callable[[Evaluator], Operator]


def own_operator(evaluator: Evaluator) -> Operator:
    return evaluator.operator()


class KernelMatrix:
    """`operator` is the centred matrix of a framed kernel. Any weights average 1."""

    def __init__(
        self,
        kernel: Kernel,
        X: Rows,
        weights: Array | None,
        dtype: np.dtype,
        triangle: OperatorOf,
    ) -> None:
        self.kernel, self.X, self.weights, self.triangle = kernel, X, weights, triangle
        self.size = X.shape[0]
        self.evaluator = kernel_evaluator(kernel, X, dtype)
        self.operator = self.centred(self.evaluator)

    def centred(self, evaluator: Evaluator) -> Centred:
        return Centred(self.triangle(evaluator), self.weights)
