"""The training rows of a Dask collection and their weights, chunk by chunk.

A shuffle or a merge yields a partition's rows in another order in each computation.
So rows and weights come from one task, and such partitions are sorted by content.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import dask
import dask.array
import numpy as np

from .._runtime.threads import Job
from .arrays import Array, Rows, float_dtype, is_dask, is_sparse, stack_rows
from .columns import check_integer_precision, find_counters, report_counters
from .dask import Collection, Task, as_array, create_empty_rows, share_value, tree_sum
from .frames import is_frame
from .validation import new_rows, require_shape
from .weights import WeightTotals, checked_weights

WEIGHT_COLUMN = "__kpca_sample_weight__"


class _Chunk(NamedTuple):
    source: Any  # An array, or a partition of a frame.
    sample_weight: object

    def read(self, dtype: np.dtype) -> tuple[Rows, Array | None]:
        rows = new_rows(self.source)
        check_integer_precision(self.source, rows)
        if is_frame(self.source):
            rows = rows.astype(dtype, copy=False)
        return rows, checked_weights(self.sample_weight, rows.shape[0])

    def describe(self) -> tuple[int, WeightTotals, list[object]]:
        """Return the row count, the weight totals and the labels of row counters."""
        row_count = self.source.shape[0]
        weights = checked_weights(self.sample_weight, row_count)
        counters = []
        if row_count > 1 and is_frame(self.source):
            counters = find_counters(self.source, new_rows(self.source))
        return row_count, WeightTotals.from_weights(weights, row_count), counters


class Chunks:
    """Construction takes a pass if the chunk sizes or the weights are unknown."""

    def __init__(self, X: Collection, sample_weight: Any = None) -> None:
        has_lazy_weights = is_dask(sample_weight)
        sizes: tuple[Any, ...]
        if is_frame(X):
            meta, sizes, width = create_empty_rows(X), (np.nan,), len(X.columns)
            self.tasks = _create_frame_tasks(X, sample_weight)
        else:
            array = as_array(X)
            meta, sizes = dask.array.utils.meta_from_array(array), array.chunks[0]
            self.tasks, width = (
                _create_array_tasks(array, sample_weight),
                array.shape[1],
            )
        self.dtype, self.is_sparse = float_dtype(meta), is_sparse(meta)
        if has_lazy_weights or np.isnan(sizes).any():
            descriptions = dask.compute(*map(dask.delayed(_Chunk.describe), self.tasks))
            sizes, totals, counters = zip(*descriptions, strict=True)
            report_counters(counters[int(np.argmax(sizes))])
        self.sizes, self.shape = sizes, (sum(sizes), width)
        require_shape(self.shape)
        if has_lazy_weights:
            self.weight_totals: WeightTotals = reduce(add, totals)
            return
        weights = checked_weights(sample_weight, self.shape[0])
        self.weight_totals = WeightTotals.from_weights(weights, self.shape[0])
        if weights is not None:
            parts = np.split(weights, np.cumsum(sizes)[:-1])
            self.tasks = list(
                map(dask.delayed(_set_weights), self.tasks, parts, strict=True)
            )

    def _map(self, function: Callable[..., Any], first_row: int = 0) -> list[Task]:
        shared = share_value(partial(_summarise, function, self.dtype))
        starts = first_row + np.cumsum([0, *self.sizes[:-1]])
        return [
            shared(task, int(start))
            for task, size, start in zip(self.tasks, self.sizes, starts, strict=True)
            if size
        ]

    def total(self, summarise: Callable[..., Any], first_row: int) -> Any:
        """Add `summarise(rows, first_row=, weights=)` over the chunks, in a tree."""
        return tree_sum(self._map(summarise, first_row))

    def stored_entries(self) -> int:
        """Count the entries. Only sparse chunks must be read for that."""
        if not self.is_sparse:
            return self.shape[0] * self.shape[1]
        return self.total(lambda rows, **_: rows.size, 0)

    def gather(self) -> tuple[Rows, Array | None]:
        """Bring all rows and their weights into this process."""
        parts = dask.compute(*self._map(lambda rows, weights, **_: (rows, weights)))
        rows = stack_rows([rows for rows, _ in parts])
        weights = [np.ones(part.shape[0]) if w is None else w for part, w in parts]
        return rows, checked_weights(np.concatenate(weights), self.shape[0])


def _create_frame_tasks(frame: Collection, sample_weight: Any) -> list[Task]:
    is_unordered = _has_shuffle(frame)
    is_series = is_dask(sample_weight) and hasattr(sample_weight, "expr")
    if is_unordered and not is_series and np.ndim(sample_weight):
        raise ValueError(
            "X is a Dask frame after a shuffle or a merge, so its rows have no fixed "
            "order to match sample_weight by. Add the weights to the frame before that "
            'step, and pass that column: sample_weight=frame["weight"].'
        )
    if is_dask(sample_weight):
        frame = frame.assign(**{WEIGHT_COLUMN: sample_weight})
    split = dask.delayed(_split_partition)
    return [split(partition, is_unordered) for partition in frame.to_delayed()]


def _has_shuffle(frame: Collection) -> bool:
    """Dask has no public way to ask whether the order of rows is defined."""
    names = (type(node).__name__ for node in frame.expr.lower_completely().walk())
    return any("Shuffle" in name or "Join" in name for name in names)


def _split_partition(partition: Any, is_unordered: bool) -> _Chunk:
    if is_unordered:
        from pandas.util import hash_pandas_object

        hashes = hash_pandas_object(partition, index=False).to_numpy()
        partition = partition.iloc[np.argsort(hashes)]
    if WEIGHT_COLUMN not in partition.columns:
        return _Chunk(partition, None)
    return _Chunk(partition.drop(columns=WEIGHT_COLUMN), partition[WEIGHT_COLUMN])


def _create_array_tasks(array: Collection, sample_weight: Any) -> list[Task]:
    # Optimized apart, the graphs of rows and weights would share no task.
    blocks = array.to_delayed(optimize_graph=not is_dask(sample_weight)).ravel()
    weights = [None] * len(blocks)
    if is_dask(sample_weight):
        weights = _align_weights(sample_weight, array).to_delayed(optimize_graph=False)
    return list(map(dask.delayed(_Chunk), blocks, weights, strict=True))


def _align_weights(sample_weight: Collection, array: Collection) -> Collection:
    if hasattr(sample_weight, "expr"):
        sample_weight = sample_weight.to_dask_array()
    weights = dask.array.asarray(sample_weight)
    sizes_known = not np.isnan(array.shape[0] + weights.size)
    if weights.ndim != 1 or (sizes_known and len(weights) != len(array)):
        raise ValueError(
            f"sample_weight needs one number for each of {array.shape[0]} rows; got "
            f"shape {weights.shape}."
        )
    if not sizes_known:
        if weights.numblocks[0] == array.numblocks[0]:
            return weights
        weights, array = (x.copy().compute_chunk_sizes() for x in (weights, array))
    return weights.rechunk(array.chunks[:1])


def _set_weights(chunk: _Chunk, weights: Array) -> _Chunk:
    return chunk._replace(sample_weight=weights)


def _summarise(
    summarise: Callable[..., Any], dtype: np.dtype, chunk: _Chunk, first_row: int
) -> Any:
    with Job(1):  # Dask runs one task for each core.
        rows, weights = chunk.read(dtype)
        return summarise(rows, first_row=first_row, weights=weights)
