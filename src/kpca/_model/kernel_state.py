"""The stored members of a kernel. Each key is part of the file format."""

from typing import Any

from .._kernels.dot import Polynomial, Sigmoid
from .._kernels.given import CallableKernel
from .._kernels.kernel import Kernel
from .._kernels.names import KERNELS
from .._kernels.stationary import DistanceKernel, Matern, RationalQuadratic
from .members import BOOLEAN, DOUBLE, TEXT, Members, State


def get_kernel_state(kernel: Kernel) -> State:
    state: State = {
        "kernel": kernel.name,
        "gamma": kernel.gamma,
        "gamma_rule": kernel.gamma_rule,
        "centre": kernel.centre,
        "anchored": kernel.anchored,
    }
    if isinstance(kernel, DistanceKernel):
        state["column_weights"] = kernel.column_weights
    match kernel:
        case Polynomial():
            state |= {"degree": kernel.degree, "coef0": kernel.coef0}
        case Sigmoid():
            state["coef0"] = kernel.coef0
        case Matern():
            state["nu"] = kernel.nu
        case RationalQuadratic():
            state["alpha"] = kernel.alpha
        case CallableKernel():
            state |= {
                "function": kernel.function,
                "keywords": kernel.keywords,
                "matrix_rows": kernel.matrix_rows,
                "takes_blocks": kernel.takes_blocks,
                "takes_whole_basis": kernel.takes_whole_basis,
                "object_rows": kernel.object_rows,
                "row_dtype": kernel.row_dtype,
            }
    return state


def restore_kernel(members: Members, n_features: int) -> Kernel:
    """Remove and validate the members that `get_kernel_state` wrote."""
    classes = KERNELS
    if callable(members.get("function")):  # Only a pickle can hold a function.
        classes = {"callable": CallableKernel}
    kernel_class = classes[members.choice("kernel", *classes)]
    arguments: dict[str, Any] = {}
    arguments.update(
        gamma=members.take("gamma", DOUBLE),
        gamma_rule=members.optional("gamma_rule", TEXT),
        centre=members.optional("centre", DOUBLE, n_features),
        anchored=members.take("anchored", BOOLEAN),
    )
    if issubclass(kernel_class, DistanceKernel):
        weights = members.optional("column_weights", DOUBLE, n_features)
        arguments.update(column_weights=weights)
    if kernel_class is Polynomial:
        arguments.update(degree=members.take("degree", DOUBLE))
    if kernel_class in (Polynomial, Sigmoid):
        arguments.update(coef0=members.take("coef0", DOUBLE))
    if kernel_class is Matern:
        arguments.update(nu=members.take("nu", DOUBLE))
    if kernel_class is RationalQuadratic:
        arguments.update(alpha=members.take("alpha", DOUBLE))
    if kernel_class is CallableKernel:
        arguments.update(
            function=members.take_object("function"),
            keywords=members.take_object("keywords"),
            matrix_rows=members.take("matrix_rows", BOOLEAN),
            takes_blocks=members.take("takes_blocks", BOOLEAN),
            takes_whole_basis=members.take("takes_whole_basis", BOOLEAN),
            object_rows=members.take("object_rows", BOOLEAN),
            row_dtype=members.optional("row_dtype", TEXT),
        )
    kernel = kernel_class(**arguments)
    kernel.check()
    return kernel
