"""The choice of an eigensolver, and the memory that the general solvers need."""

from collections.abc import Container

from .._data.arrays import FLOAT32, FLOAT64
from . import lapack
from .krylov import Shape
from .operator import Operator
from .request import Request

SOLVERS = "lapack", "low_rank", "davidson", "lanczos"
# The thresholds are the crossover points that `python bench/run.py solvers` measures.
MIN_FACTOR_ROWS = 1500
LAPACK_ROWS, LAPACK_ROWS_PER_PAIR = 600, 4
# In float64, Davidson also gains by making most passes in float32.
DAVIDSON_ROWS_PER_PAIR, DAVIDSON_ROWS_PER_COST = {FLOAT32: 500, FLOAT64: 350}, 20
# A larger triangle is assumed not to fit in memory, so that every pass recomputes it.
MAX_STORED_BYTES = 2e9
# Turning eigenvectors into a model takes this many bytes for each of their entries.
RESULT_BYTES = 28


def select_solver(
    operator: Operator, count: int, request: Request, available: Container[str]
) -> str:
    """Return the solver to run for `count` eigenpairs, among those `available`.

    "low_rank" and "davidson" are available only for a built-in positive semi-definite
    kernel. Each solver but "lapack" may decline the problem, and is then unavailable
    in the next call. The first rule that applies decides:

    1. The solver that `eigen_solver` names. "dense" names "lapack".
    2. "low_rank", from `MIN_FACTOR_ROWS` rows on. It needs no pass over the matrix,
       and declines after factorizing a small sample if the numerical rank is high.
    3. "lapack", if the Krylov space would span the matrix.
    4. "davidson", if there are many rows for each pair, or if the triangle is too
       large to store. It makes the fewest passes, but multiplies more vectors than
       Lanczos does, and its preconditioner must repay its set-up.
    5. "lapack", with `eigen_solver="auto"`, for a small matrix or a large share of its
       pairs, within `max_memory`.
    6. "lanczos".

    Only the problem's shape and the parameters count, never the machine's speed, its
    thread count or its free memory. So a fit is repeatable.
    """
    size, name = operator.size, request.eigen_solver
    shape = Shape.choose(request.target(operator, count=count), operator)
    can_iterate = "lanczos" in available and shape.fits_dimension(size)
    if name in ("dense", "lapack"):
        return "lapack"
    if name in available and (name == "low_rank" or can_iterate):
        return name
    if size >= MIN_FACTOR_ROWS and "low_rank" in available:
        return "low_rank"
    if not can_iterate:
        return "lapack"
    min_rows = DAVIDSON_ROWS_PER_COST * operator.entry_cost
    min_rows += DAVIDSON_ROWS_PER_PAIR[operator.dtype] * (count + 2)
    is_large = size >= min_rows or operator.optional_memory() > MAX_STORED_BYTES
    if is_large and "davidson" in available:
        return "davidson"
    if name == "auto" and size <= LAPACK_ROWS + LAPACK_ROWS_PER_PAIR * count:
        limit = request.budget.requested
        if limit is None or estimate_lapack_memory(operator, count, request) <= limit:
            return "lapack"
    return "lanczos"


def estimate_lapack_memory(operator: Operator, count: int, request: Request) -> float:
    """Return the bytes of main memory."""
    size = operator.size
    count = size if isinstance(request.n_components, float) else count
    dense = max(lapack.memory(size, count, operator.dtype), RESULT_BYTES * size * count)
    return dense + (0 if request.budget.on_card else operator.working_memory(1))


def estimate_lanczos_memory(
    operator: Operator, shape: Shape, request: Request
) -> float:
    """Return the bytes on the operator's device, without stored tiles."""
    size = operator.working_memory(shape.width) + shape.memory(operator.size)
    if isinstance(request.n_components, float):  # A space that grows is copied.
        size += 8 * operator.size * (shape.capacity - shape.kept)
    return size
