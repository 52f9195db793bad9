"""What a detector learns from its columns one at a time."""

from collections.abc import Iterator

import numpy as np

from ..._data.arrays import FLOAT32, FLOAT64, Array, Rows, dense, float_dtype, is_sparse
from ..._data.blocks import spans
from ..._data.validation import BLOCK_ENTRIES
from ..._model.detector.scaling import Scaling

# What holds for this share of the rows is a mode of the process, and not a fault.
MODE_SHARE = 0.1
# A gross gap is this many times the range inside it, and more where the tail is heavy.
# In a Gaussian column that makes about 20 standard deviations.
GROSS_GAP, WIDEST_GROSS_GAP = 2.5, 100
NINES = 10.0 ** np.arange(3, 10) - 1  # Loggers write ±999 or ±9999.9 for "no reading".
COUNTER_STEPS = 20  # Over this few, long steps, a counter outruns its jitter.
# A Gaussian series whose neighbours have a correlation of 0.5 is about this close.
SERIAL_CLOSENESS = 0.2
RARE_CELLS = 10  # With fewer non-zero cells, a column's variance is mostly chance.
# Arithmetic in float64 leaves a constant with about this relative spread.
ROUNDING = 1e-14


def missing_counts(X: Rows, axis: int) -> Array:
    """Count the missing cells of each column (axis 0) or of each row (axis 1)."""
    if X.dtype.kind != "f":
        return np.zeros(X.shape[1 - axis], np.intp)
    if is_sparse(X):
        missing = type(X)((np.isnan(X.data), X.indices, X.indptr), shape=X.shape)
        return missing.sum(axis=axis)
    return np.isnan(X).sum(axis=axis)


def are_codes(X: Rows) -> bool:
    """Say whether the cells are objects or whole numbers, which scaling would spoil."""
    cells = X.data if is_sparse(X) else X
    return X.dtype == object or not (cells % 1 > 0).any()


def are_names(X: Rows) -> bool:
    """Say whether codes look like row numbers, whose size says nothing of the row."""
    if X.shape[1] == 1:
        return True
    blocks = (np.sort(block, axis=0) for _, block in _column_blocks(X))
    return any((np.diff(block, axis=0) > 0).all(axis=0).any() for block in blocks)


def fit_scaling(X: Rows) -> Scaling:
    """Standardise each column by its known cells. Sparse columns are not shifted."""
    count, width = X.shape
    if is_sparse(X):
        values, columns = X.data, X.indices
    else:
        values, columns = X.ravel(), np.tile(np.arange(width, dtype=np.int32), count)
    zeros = count - np.bincount(columns, minlength=width)
    known = ~np.isnan(values)
    values, columns = values[known].astype(FLOAT64, copy=False), columns[known]
    counts = zeros + np.bincount(columns, minlength=width)
    # In units of the largest cell no square overflows, and a constant's mean is exact.
    sizes = np.zeros(width)
    np.maximum.at(sizes, columns, abs(values))
    values /= (sizes + (sizes == 0))[columns]
    means = np.bincount(columns, values, width) / counts
    squares = np.bincount(columns, (values - means[columns]) ** 2, width)
    spreads = np.sqrt((squares + zeros * means**2) / counts)

    # A cell that is nearly alone in its column would set its own scale, and look tamer
    # than the same cell in a new row. So all rare cells are scaled alike.
    rare = min(RARE_CELLS, MODE_SHARE * count)
    present = np.bincount(columns, values != 0, width).clip(min=1)
    boosts = np.sqrt(rare / present).clip(min=1)

    constant = spreads <= max(ROUNDING, 2 * float(np.finfo(float_dtype(X)).eps))
    # A constant may later arrive rounded to float32, and that is no move.
    slack = sizes * (float(np.finfo(FLOAT32).eps) + 4 * spreads)
    return Scaling(
        location=means * sizes * (constant | (not is_sparse(X))),
        scale=np.where(constant, 1, spreads * sizes * boosts),
        constant=np.flatnonzero(constant),
        slack=slack[constant],
        jump=(count / rare) ** 0.5,  # This is where a rare cell lies.
    )


def rare_rows(X: Rows) -> Array:
    """Mark the rows that stand out in a column of mostly one value.

    They have a rare flag, category or step of a coarse sensor, which will come again.
    """
    few, rare = max(RARE_CELLS, MODE_SHARE * X.shape[0]), np.zeros(X.shape[0], bool)
    if is_sparse(X):
        present = X != 0
        rare |= present[:, present.sum(axis=0) < few].sum(axis=1) > 0
    for _, block in _column_blocks(X):
        odd = abs(block / 2 - _middles(block) / 2) > 0
        rare |= odd[:, odd.sum(axis=0) < few].any(axis=1)
    return rare


def gross_rows(X: Rows) -> Array:
    """Mark the rows with a cell that a wide gap parts from the rest of its column."""
    gross = np.zeros(X.shape[0], bool)
    for _, block in _column_blocks(X):
        gross |= _sentinels(block)
        for values in block, -block:
            gross |= _beyond_gaps(values)
    return gross


def _middles(block: Array) -> Array:
    """Give each column's middle known cell."""
    known = np.count_nonzero(~np.isnan(block), axis=0)
    return np.sort(block, axis=0)[known // 2, np.arange(block.shape[1])]


def _sentinels(block: Array) -> Array:
    """Mark the rows with a code for "no reading" in an otherwise constant column.

    Such a column has no range to judge a gap by, and its odd cells may be flags. So a
    code must be all nines, or be rare and dwarf the constant.
    """
    levels, sizes = _middles(block), abs(block)
    odd = (block != levels) & ~np.isnan(block)
    rare = (levels != 0) & (odd.sum(axis=0) < RARE_CELLS)
    suspect = rare | ~(odd & (sizes < NINES[0])).any(axis=0)
    odd, sizes = odd[:, suspect], sizes[:, suspect]
    far = rare[suspect] & (sizes / WIDEST_GROSS_GAP > abs(levels[suspect]))
    codes = odd & (far | np.isin(np.floor(sizes), NINES))
    return (codes & (codes == odd).all(axis=0)).any(axis=1)


def _beyond_gaps(block: Array) -> Array:
    """Mark the rows that lie beyond a gross gap in some column's upper tail."""
    ordered, known = np.sort(block, axis=0), np.count_nonzero(~np.isnan(block), axis=0)
    low, middle, high, top = _quantiles(ordered, known)
    # Most columns are too short for any such gap, and need no closer look.
    with np.errstate(all="ignore"):
        least = np.minimum(GROSS_GAP * (high - low), WIDEST_GROSS_GAP * (middle - low))
        long = top - middle > least
    last = _last_before_gap(ordered[:, long], known[long])
    beyond: Array = np.any(block[:, long] > last, axis=1)
    return beyond


def _quantiles(ordered: Array, known: Array) -> Array:
    """Give the lower tail's end, the middle, the upper tail's start and the top."""
    tail = (MODE_SHARE * known).astype(np.intp)
    ranks = [tail, known // 2, known - 1 - tail, known - 1]
    return ordered[ranks, np.arange(len(known))]


def _last_before_gap(ordered: Array, known: Array) -> Array:
    """Find each sorted column's last value before a gross gap, if it has one."""
    low, middle, high, top = _quantiles(ordered, known)
    inside, outside = ordered[:-1], known - np.arange(1, len(ordered))[:, None]
    with np.errstate(all="ignore"):
        gaps = np.diff(ordered, axis=0)
        # The range leaves out the other tail, which may be gross too, if any is left.
        ranges = inside - np.where(inside > low, low, ordered[0])
        # Counts span one step more than their range shows.
        ranges += gaps.min(axis=0, where=gaps > 0, initial=np.inf)
        factors = np.fmin(GROSS_GAP * ranges / (high - low), WIDEST_GROSS_GAP)
        wide = (gaps > factors * ranges) & (outside <= MODE_SHARE * known)
        # A far code for "no reading" may fill more than the tail. Zero may mean "off".
        code = (ordered[1:] == top) & (top != 0) & (2 * outside < known)
        wide |= code & (gaps > WIDEST_GROSS_GAP * ranges)
    # In a column of mostly one value, the few others are not judged by fewer still.
    varied = (inside != middle).cumsum(axis=0)
    wide &= outside <= varied
    return np.where(wide, inside, np.inf).min(axis=0, initial=np.inf)


def counter_columns(X: Rows, shuffled: bool) -> list[int]:
    """List the columns that move one way only, as counters and timestamps do.

    Where the order means nothing, the rows may just be sorted by a column. So there its
    steps must also be even.
    """
    found = []
    for columns, block in _column_blocks(X):
        one_way = _move_one_way(block, evenly=shuffled)
        if not shuffled:
            one_way |= _move_one_way(block[:: max(1, len(block) // COUNTER_STEPS)])
        found += columns[one_way].tolist()
    return found


def _move_one_way(block: Array, evenly: bool = False) -> Array:
    # The divisions keep the sums of the largest numbers finite.
    steps = np.nan_to_num(np.diff(block / 2, axis=0)) / len(block)
    sizes, moves = abs(steps), np.count_nonzero(steps, axis=0)
    # The margin allows for a clock that is set back now and then.
    one_way = abs(steps.sum(axis=0)) > 0.9 * sizes.sum(axis=0)
    # Ten random steps all go one way in fewer than one column of a million.
    one_way &= (moves >= 10) & (abs(np.sign(steps).sum(axis=0)) > 0.9 * moves)
    if evenly:
        one_way &= sizes.max(axis=0) * moves < 10 * sizes.sum(axis=0)
    return one_way


def is_serial(X: Rows) -> bool:
    """Say whether some column is clearly closer to its next value than to later ones.

    This counts comparisons, so wild cells and steps between modes hardly move it.
    """
    count = X.shape[0]
    reach = max(3, int(MODE_SHARE * count))
    now = np.arange(count - reach)
    later = now + np.random.default_rng(0).integers(2, reach + 1, len(now))
    # Where the order means nothing, the mean sign has a standard error of about 1 / √n.
    threshold = max(SERIAL_CLOSENESS, 4 / count**0.5)
    for _, block in _column_blocks(X):
        near, far = abs(block[now + 1] - block[now]), abs(block[later] - block[now])
        if np.sign(far - near).sum(axis=0).max() > threshold * len(now):
            return True
    return False


def _column_blocks(X: Rows) -> Iterator[tuple[Array, Array]]:
    """Yield the positions and the dense float64 values of a few columns at a time.

    Sparse columns that are nearly empty are passed over, as they have little to show.
    """
    count, positions = X.shape[0], np.arange(X.shape[1])
    if is_sparse(X):
        stored = np.bincount(X.indices, minlength=X.shape[1])
        positions = positions[stored >= MODE_SHARE * count]
    for span in spans(len(positions), BLOCK_ENTRIES // count + 1):
        yield positions[span], np.asfortranarray(dense(X[:, positions[span]]), FLOAT64)
