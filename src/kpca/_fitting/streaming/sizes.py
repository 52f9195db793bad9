"""How many rows an approximate fit holds at a time, so that it keeps to its budget."""

from dataclasses import dataclass
from math import isqrt
from typing import NamedTuple

from ..._data.arrays import FLOAT64, Rows, float_dtype, is_sparse
from ..._runtime.memory import Budget
from ..features.interface import Plan
from ..features.landmarks import GUIDE_COLUMNS, ROWS_PER_LANDMARK
from ..features.methods import METHODS
from ..gamma import MEDIAN_ROWS

CHECK_ROWS = 1500  # The approximation's error is estimated on this many uniform rows.
LEAST_ROWS = 64  # No budget makes a sample smaller.
BLOCK_ROWS = 2**14
SCRATCH = 6 * 10**6  # Tiles, the scan for samples and the median rule take this.
PLENTY = 2**32  # More bytes than this would change nothing.
# A larger sample of wide rows would cost more time and memory than its landmarks gain.
POOL_ENTRIES = 2**23
# Carried over to another basis by this many rows, sums err by well under a percent.
WITNESSES = 2**15
# A stream takes in rows by this many multiply-adds, which dwarf its checks for drift.
WINDOW_WORK = 2**33
WINDOW_ROWS = 2**12, 2**17
WINDOW_BYTES = 2**25


@dataclass(frozen=True)
class Sizes:
    """All are numbers of rows. Only a tight budget lowers them."""

    basis: int
    pool: int  # This uniform sample is held. A stream waits until it is full.
    drawn: int  # Gamma and the landmarks come from this many of its rows.
    kept: int  # A fit keeps this many of them, in case more rows follow.
    check: int  # Its first rows estimate the error, with a third as many rare ones.
    inspected: int  # This many uniform and rare rows show what the basis misses.
    pilots: int  # These rate how rare a row is.
    block: int  # These are evaluated together.
    window: int  # A stream that has begun holds these back, to add them together.

    @property
    def rare(self) -> int:
        return self.check // 3

    @classmethod
    def of(
        cls, plan: Plan, X: Rows, count: int, budget: Budget, stream: bool = False
    ) -> Sizes:
        """Plan for `count` rows like X's, or refuse. A `stream` needs more memory."""
        kind, native = METHODS[plan.method], plan.kernel.is_built_in
        size, row = kind.basis_size(plan, count), _RowBytes.of(X)
        ruled = MEDIAN_ROWS if plan.kernel.gamma_rule else 0
        # A stream holds its old sums and samples while it makes the new ones.
        squares, copies = (10, 2) if stream else (7, 1)
        held = 2 * copies * row.stored

        def estimate_parts(size: int) -> tuple[int, float, float]:
            """Return the smallest sample, the basis's bytes and all fixed bytes."""
            least = max(LEAST_ROWS, ruled, size if kind.follows_rows(plan) else 0)
            # Frequencies are dense, and a few of them are padded to a whole panel.
            frequencies = 24 * X.shape[1] * max(size, 16)
            basis = copies * (size * row.packed if kind.has_landmarks else frequencies)
            return least, basis, 8 * squares * size**2 + basis + SCRATCH

        def estimate_bytes(size: int) -> float:
            least, basis, fixed = estimate_parts(size)
            passing = min(count, max(2 * LEAST_ROWS, ruled)) * row.packed
            sample = min(count, least) * held
            return max(fixed + passing, SCRATCH + basis + sample) + stream * sample

        job = f"A basis of {size:,} for {X.shape[1]:,} columns"
        for memory in budget, budget.host:
            memory.require_for_parameter(estimate_bytes, "n_basis", size, job)
        least, basis, fixed = estimate_parts(size)
        spare = budget.host.spare(PLENTY, fixed)

        # A third as many rare rows join these, in one matrix of all their pairs.
        check = min(
            CHECK_ROWS, isqrt(int(spare) // 50), spare / 3 / (row.packed + held)
        )
        check = max(LEAST_ROWS, int(check) // (1 if native else 5))
        # Until a fit has its landmarks, it needs no memory for their matrices.
        room = (spare / 4 if stream else (spare + fixed - basis) / 2) / (
            held + row.guide
        )
        drawn = min(ROWS_PER_LANDMARK * size, max(3 * size, POOL_ENTRIES / row.entries))
        drawn = max(least, check, min(room, check + drawn * kind.follows_rows(plan)))
        pool = drawn
        if stream and native and (kind.follows_rows(plan) or ruled):
            pool = max(
                drawn,
                min(
                    room,
                    WITNESSES,
                    WINDOW_BYTES / row.stored,
                ),
            )
        window = min(max(WINDOW_WORK / size**2, WINDOW_ROWS[0]), WINDOW_ROWS[1])
        return cls(
            size,
            int(pool),
            int(drawn),
            kept=max(check, ruled),
            check=check,
            inspected=max(16, min(max(size // 2, 128 if native else 0), check // 3)),
            pilots=min(48 if size > 400 else 24, size if native else size // 4 + 1),
            block=int(max(24, min(BLOCK_ROWS, spare / 3 / (row.packed + 24 * size)))),
            window=int(min(window, min(WINDOW_BYTES, spare / 12) / row.stored)) + 1,
        )


class _RowBytes(NamedTuple):
    """The memory that one row takes."""

    entries: float
    stored: float  # This is in a sample, with its draw, weight, rate and chance.
    packed: float  # This is while it is evaluated: in float64, and packed two ways.
    guide: float  # This is while it is clustered.

    @classmethod
    def of(cls, X: Rows) -> _RowBytes:
        # A sparse entry also takes its column, and a place in an index.
        entries = 1 + 2 * X.nnz / max(1, X.shape[0]) if is_sparse(X) else X.shape[1]
        stored = entries * (FLOAT64 if is_sparse(X) else float_dtype(X)).itemsize
        columns = min(X.shape[1], 2 * GUIDE_COLUMNS)
        guide = 16 * columns + 400 + (32 * entries if is_sparse(X) else 0)
        return cls(entries, stored + 64, 24 * entries, guide)
