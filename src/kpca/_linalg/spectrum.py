"""From a user's request to the eigenpairs that answer it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._data.arrays import FLOAT32, Array
from .._runtime.report import progress, warn
from . import krylov, lapack
from .krylov import Shape
from .lapack import Pairs
from .operator import Centred, Operator
from .request import Request
from .selection import estimate_lanczos_memory, estimate_lapack_memory, select_solver
from .target import Target, fewest, zero_level

type Solver = Callable[[Target], Pairs | None]  # None declines the problem.

MIN_NARROWED_ROWS = 300  # A smaller matrix does not repay the test for float32.
LONG_FIT_SECONDS = 180
LONG_LAPACK_ROWS = 10_000  # LAPACK takes minutes for this size on a few cores.


class Spectrum(NamedTuple):
    values: Array
    vectors: Array
    solver: str


def solve(
    operator: Operator,
    request: Request,
    definite: bool,
    total: float | None = None,
    extra_solvers: Mapping[str, Solver] | None = None,
    count: int | None = None,
    clip_negative: bool = False,
) -> Spectrum:
    """Return descending eigenvalues, with those lost in rounding set to 0.

    A fraction of components is one of `total`, by default the operator's trace, and
    `count` estimates their number. `extra_solvers` know more of the matrix than its
    products. Raises FloatingPointError if the operator has an entry that is not finite.
    A requested eigenvalue that is clearly negative raises ValueError, unless
    `clip_negative`.
    """
    target, share = request.target(operator, total, count), request.n_components
    solvers: dict[str, Solver] = {
        "lapack": partial(_solve_by_lapack, operator, request),
        "lanczos": partial(_solve_by_lanczos, operator, request),
        **(extra_solvers or {}),
    }
    pairs = None
    while pairs is None:
        solver = select_solver(operator, target.count, request, solvers)
        pairs = solvers.pop(solver)(target)
        operator.reserve(0)
    values, vectors = pairs
    largest = max(values[0], 0)
    noise = operator.noise(largest)
    if target.amount is not None and share:
        amount = target.amount()
        values = values[: fewest(values, amount, noise)]
        if definite and amount - values.sum() > 1e-4 * amount > 0:
            warn(
                f"All components together explain {share * values.sum() / amount:.1%} "
                f"of the variance, less than n_components={share}. Raise n_basis."
            )
    elif not (definite or clip_negative) and share is not None:
        refuse_negative(values, operator, "Ask for fewer components")
    level = max(zero_level(largest, noise), operator.resolution)
    if share is None and operator.dtype == FLOAT32:
        # Among all of LAPACK's pairs, rounding reaches about √n times the noise.
        level *= operator.size**0.5
    values[values <= level] = 0
    if request.remove_zero_eig or not isinstance(share, int):
        values = values[values > 0]
    return Spectrum(values, np.ascontiguousarray(vectors[:, : len(values)]), solver)


def refuse_negative(values: Array, operator: Operator, advice: str) -> None:
    rounded = operator.dtype == FLOAT32 or operator.resolution > 0
    relative = 5e-3 if rounded else 1e-5  # These are scikit-learn's.
    noise = max(operator.noise(float(abs(values).max())), operator.resolution)
    if values[-1] < -max(relative * values[0], 100 * noise):
        raise ValueError(
            f"There are significant negative eigenvalues (down to {values[-1]:.3g}, "
            f"beside a largest of {values[0]:.3g}): the kernel is not positive "
            f"semi-definite on these rows. {advice}, or use another kernel."
        )


def require_memory(
    size: float, operator: Operator, count: int, request: Request
) -> None:
    """Refuse `size` bytes that exceed the budget, with a remedy that fits it."""
    budget, target = request.budget, request.target(operator)
    job = f"Finding {count:,} components of {operator.size:,} rows"

    def estimate_memory(lower_count: int) -> float:
        shape = Shape.choose(replace(target, count=lower_count), operator)
        return estimate_lanczos_memory(operator, shape, request)

    if budget.allows(size):
        return
    if request.eigen_solver in ("dense", "lapack"):
        fits = budget.allows(estimate_memory(count))
        budget.require(size, job, 'set eigen_solver="auto"' if fits else None)
    budget.require_for_parameter(
        lambda value: size if value == count else estimate_memory(value),
        "n_components",
        count,
        job,
    )


def warn_if_long(size: int, seconds: float) -> None:
    if seconds > LONG_FIT_SECONDS:
        warn(
            f"This exact fit of {size:,} rows may take about {seconds / 60:,.0f} "
            'minutes. method="nystrom" approximates it in a small part of that time.'
        )


def _solve_by_lapack(operator: Operator, request: Request, target: Target) -> Pairs:
    size, count, budget = operator.size, target.count, request.budget
    memory = estimate_lapack_memory(operator, count, request)
    require_memory(memory, operator, count, replace(request, budget=budget.host))
    if budget.on_card:  # The device only forms the matrix.
        memory = operator.working_memory(1) + operator.dtype.itemsize * size**2
        require_memory(memory, operator, count, request)
    if size >= LONG_LAPACK_ROWS:
        warn(
            f"With n_components={request.n_components} and eigen_solver="
            f'"{request.eigen_solver}", this exact fit decomposes a matrix of {size:,} '
            "rows with LAPACK. That may take minutes, and cannot be interrupted. A "
            'small n_components with eigen_solver="auto" is far faster.'
        )
    amount = None
    for _ in progress(range(1), "LAPACK"):
        matrix = operator.dense()
        if not np.isfinite(matrix).all():
            raise FloatingPointError
        if target.amount is not None:
            count, amount = size, target.amount()
        elif request.is_float32 and size >= MIN_NARROWED_ROWS:
            assert isinstance(operator, Centred)
            matrix = lapack.narrow_if_resolved(matrix, operator.roots / size**0.5)
        pairs = lapack.largest_pairs(matrix, count, amount)
    return pairs


def _solve_by_lanczos(
    operator: Operator, request: Request, target: Target
) -> Pairs | None:
    """Widen the block for as long as it may hide copies of a repeated eigenvalue."""
    shape = Shape.choose(target, operator)
    _reserve_tiles(operator, request, shape)
    seconds = operator.estimate_seconds(shape.estimate_passes(target.tol), shape.width)
    warn_if_long(operator.size, seconds)
    while (pairs := _iterate(operator, request, shape, target)) is not None:
        values = pairs[0]
        slack = target.slack(values, operator.noise(float(abs(values).max())))
        if not shape.may_miss_copies(values, slack):
            return pairs
        shape, pairs = Shape(len(values), 2 * shape.width), None
        if not shape.fits_dimension(operator.size):
            break
        _reserve_tiles(operator, request, shape)
    return None


def _reserve_tiles(operator: Operator, request: Request, shape: Shape) -> None:
    """Give the operator the memory that Lanczos leaves."""
    memory = estimate_lanczos_memory(operator, shape, request)
    require_memory(memory, operator, shape.count, request)
    operator.reserve(request.budget.spare(operator.optional_memory(), memory))


def _iterate(
    operator: Operator, request: Request, shape: Shape, target: Target
) -> Pairs | None:
    """Return the pairs, or None as soon as LAPACK becomes the faster solver."""
    limit, general = request.max_iter or 1000, ("lapack", "lanczos")
    memory = estimate_lapack_memory(operator, shape.count, request)
    steps = krylov.iterate(operator, shape, target)
    for pass_count, step in enumerate(progress(steps, "passes")):
        if step.pairs is not None:
            return step.pairs
        if step.restarts >= limit:
            break
        if step.shape != shape:
            shape = step.shape
            if select_solver(operator, shape.count, request, general) == "lapack":
                return None
            _reserve_tiles(operator, request, shape)
        # A flat spectrum converges slowly. LAPACK costs as much as `size` vectors do.
        is_slow = pass_count > max(3 * shape.passes, operator.size / shape.width)
        if is_slow and request.eigen_solver == "auto":
            budget = request.budget
            if budget.allows(memory) and budget.host.allows(memory):
                return None
    raise RuntimeError(
        f"The eigensolver did not converge to tol={target.tol:g} within "
        f"max_iter={limit} restarts. Raise max_iter or tol, or use "
        'eigen_solver="dense".'
    )


def inverse_roots(values: Array) -> Array:
    """1 / sqrt(value), and 0 for a value of 0."""
    return (values > 0) / np.sqrt(values + (values == 0))
