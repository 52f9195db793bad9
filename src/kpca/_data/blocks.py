"""The one loop over blocks of rows, which bounds memory and lets Ctrl-C through."""

from collections.abc import Callable, Iterator

from .._runtime.report import progress
from .arrays import Array, Rows, namespace, stored_entries
from .validation import BLOCK_ENTRIES, floats


def spans(count: int, size: int, label: str | None = None) -> Iterator[slice]:
    """Cut `count` rows into runs of `size`. With a label, a verbose call shows them."""
    starts = range(0, count, size)
    for start in starts if label is None else progress(starts, label):
        yield slice(start, min(start + size, count))


def join_spans(
    function: Callable[[slice], Array], count: int, size: int, label: str | None = None
) -> Array:
    """Stack what `function` gives for each of the `spans`, in one array."""
    for span in spans(count, size, label):
        part = function(span)
        if count <= size:
            joined = part
            continue
        if span.start == 0:
            shape, xp = (count, *part.shape[1:]), namespace(part)
            joined = xp.empty(shape, dtype=part.dtype, device=part.device)
        joined[span] = part
    return joined


def affordable_rows(X: Rows, size: int) -> int:
    """Lower `size` until a block of X's rows is cheap to copy."""
    return max(1, min(size, BLOCK_ENTRIES * X.shape[0] // (stored_entries(X) + 1)))


def cached_rows(X: Rows) -> int:
    """This many of X's rows stay in the cache, and so fit any budget."""
    return 1 + BLOCK_ENTRIES // 8 * X.shape[0] // (stored_entries(X) + X.shape[0])


def row_blocks(
    X: Rows, size: int, label: str, first_row: int = 0, missing: bool = False
) -> Iterator[tuple[slice, Rows]]:
    """Yield `floats` of at most `size` rows at a time, each with its place in X."""
    for span in spans(X.shape[0], affordable_rows(X, size), label):
        yield span, floats(X[span], first_row + span.start, missing)
