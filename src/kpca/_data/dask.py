"""Dask collections: maps the functions that serve arrays over their chunks."""

from collections.abc import Callable
from operator import add
from typing import Any

import dask
import dask.array
import numpy as np

from .._runtime.threads import Job
from .arrays import Array, Rows, float_dtype, is_xarray
from .frames import frame_rows, is_frame
from .validation import new_rows, require_shape

type Collection = Any  # This is a Dask array or frame, or an xarray on Dask.
type Task = Any  # This is a delayed value or a future.


def as_array(X: Collection) -> Collection:
    """Give a Dask array of whole rows."""
    if is_xarray(X):
        X = X.data
    if is_frame(X):
        # Dask's own conversion would turn a missing category into -9.2e18.
        no_rows = create_empty_rows(X)
        X = X.map_partitions(_read_partition, no_rows, meta=no_rows)
    elif hasattr(X, "to_dask_array"):
        X = X.to_dask_array()
    elif not isinstance(X, dask.array.Array):
        raise ValueError(
            f"X is a Dask {type(X).__name__}, and not a Dask array or DataFrame."
        )
    require_shape(X.shape)
    if np.isnan(X.shape[1]):
        X = X.copy().compute_chunk_sizes()
    return X.rechunk({1: -1})


def create_empty_rows(frame: Collection) -> Array:
    from dask.dataframe.utils import make_meta

    empty = make_meta(frame)
    return np.empty(empty.shape, float_dtype(frame_rows(empty)))


def _read_partition(partition: Any, no_rows: Array) -> Rows:
    if not len(partition):
        return no_rows
    return new_rows(partition).astype(no_rows.dtype, copy=False)


def tree_sum(parts: list[Task]) -> Any:
    """Add up in a fixed order. Only the total travels to the client."""
    parts = [dask.delayed(part) for part in parts]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        odd = parts[len(parts) // 2 * 2 :]
        parts = [dask.delayed(add)(*pair) for pair in pairs] + odd
    return parts[0].compute()


def share_value(value: Any) -> Task:
    """One task for `value`, so that it travels once to each worker that needs it."""
    return dask.delayed(value, traverse=False)


def lazily(method: Callable[..., Array], X: Any, width: int | None, model: Any) -> Any:
    """`method(model, rows)` for each chunk of an array from `as_array`.

    It gives `width` numbers for each row, or a single one if `width` is None.
    """
    tail = () if width is None else (width,)
    empty = np.empty((0, *tail), float_dtype(X))
    return X.map_blocks(
        _apply,
        share_value(model),
        method=method,
        empty=empty,
        chunks=(X.chunks[0], *((size,) for size in tail)),
        drop_axis=[] if tail else [1],
        meta=empty,
    )


def _apply(
    block: Array,
    model: Any,
    method: Callable[..., Array],
    empty: np.ndarray,
    block_id: tuple[int, ...] = (0,),
) -> Array:
    if block.shape[0] == 0:
        return empty
    try:
        with Job(1):
            return method(model, block)
    except ValueError as error:
        error.add_note(f"Rows are counted from the start of chunk {block_id[0]}.")
        raise
