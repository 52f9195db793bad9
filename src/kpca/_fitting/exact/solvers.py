"""The two eigensolvers that start from a pivoted Cholesky factor F of K.

If the trace of K - F Fᵀ is small enough, the eigenpairs of F Fᵀ are the answer. If not,
F Fᵀ starts and preconditions block Davidson. Both use the same landmarks.
"""

from dataclasses import replace
from functools import cached_property
from itertools import islice
from math import ceil, log, sqrt

import numpy as np

from ..._backends.choice import FLOAT32_REACH, kernel_evaluator, tile_dtype
from ..._data.arrays import FLOAT32, FLOAT64, host, is_sparse
from ..._linalg import davidson
from ..._linalg.lapack import Pairs
from ..._linalg.operator import Centred
from ..._linalg.request import Request
from ..._linalg.selection import MIN_FACTOR_ROWS, RESULT_BYTES, SOLVERS, select_solver
from ..._linalg.spectrum import Solver, require_memory, warn_if_long
from ..._linalg.target import RELATIVE_ZERO, Target
from ..._runtime.report import progress
from . import factor, low_rank, pool
from .factor import Factor, Pivots
from .matrix import KernelMatrix

# Davidson's factor costs n m² and a pass n², so m grows with √n. It also needs some
# landmarks for each pair. Other solvers spend less on a sample that rarely succeeds.
LANDMARKS_PER_ROOT, LANDMARKS_PER_PAIR = {FLOAT32: 2, FLOAT64: 3}, 16
SAMPLE_ROWS_PER_ROOT, SAMPLE_ROWS_PER_PAIR = 2, 2
MAX_LANDMARKS, LANDMARK_MULTIPLE = 3072, 48  # Multiples fill the native panels.
# If a pass would leave more than this share of the error, block Lanczos is faster.
MAX_CONVERGENCE_RATE = 0.3
MAX_PASSES = 40  # Then block Lanczos takes over.
# float32 Ritz values and a float32 trace, which set a count, are right to this share.
AMOUNT_MARGIN = 1e-5
# Entries that cost more multiply-adds than this are stored whenever memory allows.
# Cheaper ones gain little from it, and are stored only up to these sizes in bytes.
HIGH_ENTRY_COST, MAX_TILE_BYTES, MAX_FEATURE_BYTES = 100, 1e9, 2**26
PAGE_FAULT_COST = 50  # The first write of an entry takes this many multiply-adds.
# A float64 triangle beyond this size in bytes is assumed not to fit in memory.
MAX_FLOAT64_BYTES = 8e9


class FactorSolvers:
    """Each solver returns the pairs, or None if it declines the problem."""

    def __init__(self, matrix: KernelMatrix, request: Request) -> None:
        self.matrix, self.operator, self.request = matrix, matrix.operator, request
        count = request.n_components
        self.share = count if isinstance(count, float) else None
        self.count = request.first_count(matrix.size)
        if self.share is not None and matrix.size >= MIN_FACTOR_ROWS:
            self.count = min(matrix.size, pool.likely_count(matrix, self.share))
        self.factor: Factor | None = None

    def get_solvers(self) -> dict[str, Solver]:
        return {"low_rank": self._solve_low_rank, "davidson": self._solve_davidson}

    @cached_property
    def _uses_davidson(self) -> bool:
        others = set(SOLVERS) - {"low_rank"}
        solver = select_solver(self.operator, self.count, self.request, others)
        return solver == "davidson"

    @cached_property
    def _landmark_count(self) -> int:
        size, per_pair = self.matrix.size, LANDMARKS_PER_PAIR
        per_root = LANDMARKS_PER_ROOT[self.operator.dtype]
        if self.request.eigen_solver == "low_rank":
            per_root = size
        elif not self._uses_davidson:
            per_root, per_pair = SAMPLE_ROWS_PER_ROOT, SAMPLE_ROWS_PER_PAIR
        count = max(per_root * sqrt(size), per_pair * self.count)
        count = min(count, size / 4, MAX_LANDMARKS)
        return LANDMARK_MULTIPLE * round(count / LANDMARK_MULTIPLE)

    @cached_property
    def _pivots(self) -> Pivots | None:
        matrix, budget, count = self.matrix, self.request.budget, self._landmark_count
        memory = self.operator.working_memory(0) + factor.memory(matrix.size, count)
        if not (count and budget.allows(memory) and budget.host.allows(memory)):
            return None
        rows = pool.landmarks(matrix, count, moved=self._uses_davidson)
        pivots = Pivots.among(matrix.kernel, rows)
        return pivots if pivots.rank else None

    def _solve_low_rank(self, target: Target) -> Pairs | None:
        operator, share, request = self.operator, self.share, self.request
        if self._pivots is None:
            return None
        model = low_rank.attempt(
            self.matrix, self._pivots, self._landmark_count, target, share
        )
        if model is None or not low_rank.proves(model, target, share):
            if self._uses_davidson:
                self.factor = model
            else:
                del self._pivots
            return None
        count = low_rank.needed(model, target, share)
        if not isinstance(request.n_components, int):
            count = min(count, len(model.values))
        memory = operator.working_memory(0) + model.memory
        memory += RESULT_BYTES * operator.size * count
        require_memory(memory, operator, count, request)
        operator.means = model.row_means()
        return low_rank.proven_pairs(model, count)

    def _solve_davidson(self, target: Target) -> Pairs | None:
        operator, share = self.operator, self.share
        if (model := self._take_factor(target)) is None:
            return None
        count = low_rank.needed(model, target, share)
        # The remainder's norm is about twice its trace over the number of landmarks.
        rate = 2 * model.remainder / self._landmark_count / model.values[:count][-1]
        is_exact = model.remainder <= RELATIVE_ZERO * model.values[0]
        is_slow = rate > MAX_CONVERGENCE_RATE and not is_exact
        # A share that the factor does not reach gives no bound on the count.
        is_unbounded = share is not None and count > len(model.values)
        if is_slow or is_unbounded or 4 * count > self._landmark_count:
            return None
        rate = np.clip(rate, target.tol / 2, MAX_CONVERGENCE_RATE)
        pass_count = max(1, ceil(log(target.tol) / log(rate)))
        single = self._create_float32_operator(model, count, pass_count)
        repeated, shape = single or operator, davidson.Shape(count)
        if not self._reserve_memory(model, repeated, shape, pass_count):
            return None
        seconds = repeated.estimate_seconds(pass_count - bool(single), shape.width)
        if single is not None:
            seconds += operator.estimate_seconds(1, count)
        warn_if_long(operator.size, seconds)
        target = replace(target, count=count)
        if share is not None:
            # The float64 trace would cost a pass, if it were asked for first.
            fraction = share * (1 + AMOUNT_MARGIN)
            target = replace(target, amount=lambda: fraction * repeated.trace())
        steps = davidson.Davidson(operator, single, model, target).iterate()
        try:
            return next(
                filter(None, progress(islice(steps, MAX_PASSES), "passes")), None
            )
        finally:
            repeated.reserve(0)

    def _take_factor(self, target: Target) -> Factor | None:
        """Return Davidson's factor, and release what a later solver would not use."""
        pivots, model, self.factor = self._pivots, self.factor, None
        del self._pivots
        if pivots is None:
            return None
        # The largest pivots give a float32 factor, whose products take half the time.
        largest = pivots.above(factor.LEAST_FLOAT32_PIVOT * pivots.scale)
        if self.operator.dtype == FLOAT32 or 2 * largest.rank > pivots.rank:
            pivots = largest
        model = model or Factor(pivots, self.matrix, precise=False)
        if model.values.size:
            model = self._add_isolated_rows(model, target)
        return model if model.values.size else None

    def _add_isolated_rows(self, model: Factor, target: Target) -> Factor:
        """Make pivots of the rows that could be a requested component by themselves.

        Row i alone gives an eigenvalue of about wᵢ (K - F Fᵀ)ᵢᵢ. Bounds on that usually
        rule it out, and then the diagonal is not computed.
        """
        matrix, weights = self.matrix, self.operator.roots**2
        if not matrix.kernel.is_stationary:
            return model  # Rows of a large k(x, x) are landmarks already.
        count = low_rank.needed(model, target, self.share)
        threshold = model.values[:count][-1] / 4
        # Two feature vectors of a stationary kernel are at most √2 apart.
        if min(model.remainder, 2 * weights.max()) <= threshold:
            return model
        remainders = weights * model.pivots.remainders(matrix.X)
        indices = np.argsort(-remainders)[: self._landmark_count // 4]
        indices = indices[remainders[indices] > threshold]
        if not indices.size:
            return model
        pivots = model.pivots.with_rows(host(matrix.X[indices]))
        return Factor(pivots, matrix, precise=False)

    def _create_float32_operator(
        self, model: Factor, count: int, pass_count: int
    ) -> Centred | None:
        """Return a float32 copy of a float64 operator, if it is accurate and faster."""
        matrix, operator = self.matrix, self.operator
        if operator.dtype != FLOAT64 or is_sparse(matrix.X) or pass_count == 1:
            return None
        # The copy halves the cost of all products but one, and evaluates K once more.
        saved_work = 2 * (pass_count - 1) * davidson.Shape(count).width
        is_storable = operator.optional_memory() <= MAX_FLOAT64_BYTES
        if is_storable and operator.entry_cost > saved_work + HIGH_ENTRY_COST / 2:
            return None
        norm = model.values[0] + matrix.size * model.pivots.typical_size
        max_error = davidson.MAX_FLOAT32_ERROR * model.values[:count][-1]
        if (
            np.finfo(FLOAT32).eps * norm > max_error
            or norm > FLOAT32_REACH
            or tile_dtype(matrix.kernel, matrix.X, FLOAT32) != FLOAT32
        ):
            return None
        evaluator = kernel_evaluator(matrix.kernel, matrix.X, FLOAT32)
        return matrix.centred(evaluator) if evaluator.dtype == FLOAT32 else None

    def _reserve_memory(
        self, model: Factor, repeated: Centred, shape: davidson.Shape, pass_count: int
    ) -> bool:
        """Store features and tiles where that pays. Return whether the solver fits."""
        budget, operator = self.request.budget, self.operator
        memory = model.memory + shape.memory(operator.size)
        memory += repeated.working_memory(shape.width + 1)
        if repeated is not operator:
            memory += operator.working_memory(0)
        if not budget.allows(memory):
            return False
        is_costly = self.matrix.evaluator.cost > HIGH_ENTRY_COST
        feature_bytes, tile_bytes = model.feature_bytes, repeated.optional_memory()
        if (is_costly or feature_bytes < MAX_FEATURE_BYTES) and budget.allows(
            memory + feature_bytes
        ):
            model.keep_features()
            memory += feature_bytes
        repeat_count = pass_count - 1 - (repeated is not operator)
        saves_time = repeat_count * operator.entry_cost > PAGE_FAULT_COST
        if saves_time and (is_costly or tile_bytes < MAX_TILE_BYTES):
            repeated.reserve(budget.spare(tile_bytes, memory))
        return True
