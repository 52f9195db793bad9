"""Data frames of any library, as rows of numbers and the names of their columns.

A library's own `to_numpy` cannot be trusted with a mixed frame: pandas turns a missing
category into -9.2e18, Arrow turns it into another category, and polars turns dates
into integers. So frames are read column by column through narwhals, which reports
types and nulls alike for all. That costs some 100 µs even for one row, so pandas and
polars frames of plain numbers are converted whole.
"""

import sys
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import FLOAT32, FLOAT64, Array, Rows, is_instance, is_xarray, sparse_rows
from .cells import with_gaps

if TYPE_CHECKING:
    from narwhals import DataFrame, Series

# A table of pandas, polars, Arrow or another library that narwhals knows.
type Frame = Any

# float32 holds these types exactly. Libraries differ in how nulls widen them.
_NARROW = {
    name: np.dtype(name.lower())
    for name in ("Int8", "UInt8", "Int16", "UInt16", "Float32")
} | {"Boolean": np.dtype(bool)}
_last_listed: tuple[object, Sequence[Any]] = None, ()  # An index never changes.


def is_frame(X: object) -> bool:
    return hasattr(type(X), "columns")


def column_labels(X: Any) -> Sequence[Any]:
    """The labels of a frame's or an xarray's columns. Other input has none."""
    if is_frame(X):
        _require_eager(X)
        labels = X.column_names if hasattr(type(X), "column_names") else X.columns
    elif is_xarray(X) and X.ndim == 2:
        labels = X.indexes.get(X.dims[1], ())
    else:
        return ()
    return _listed(labels) if hasattr(labels, "tolist") else labels


def _listed(index: Any) -> Sequence[Any]:
    """A call asks twice, and listing a pandas index takes a tenth of a one-row call."""
    global _last_listed
    if (last := _last_listed)[0] is not index:
        last = _last_listed = index, tuple(index.tolist())
    return last[1]


def row_labels(X: object) -> Array | None:
    """A pandas frame's index."""
    return np.asarray(X.index) if is_instance(X, "pandas", "DataFrame") else None  # type: ignore[attr-defined]


def labelled(values: Array, like: Any, columns: Sequence[str] | None = None) -> Any:
    """Put values in a frame with the labels of `like`, if that is a frame in memory."""
    if not is_frame(like) or not isinstance(values, np.ndarray):
        return values
    if is_instance(like, "pandas", "DataFrame"):
        labels = like.columns if columns is None else columns
        return sys.modules["pandas"].DataFrame(values, like.index, labels)
    import narwhals.stable.v2 as narwhals

    names = list(column_labels(like) if columns is None else columns)
    library = _wrapped(like).implementation
    return narwhals.from_numpy(values, names, backend=library).to_native()


def frame_shape(X: Frame) -> tuple[int, int]:
    _require_eager(X)
    return X.shape


def frame_rows(X: Frame) -> Rows:
    """A frame that is not empty as an array of numbers, with NaN where it has nulls."""
    if is_instance(X, "pandas", "DataFrame"):
        # Asking for the types would add a third to the time of serving one row.
        if len(X) == 1 and (row := X.to_numpy()).dtype.kind == "f":
            return row
        dtypes = set(X.dtypes.tolist())
        if all(isinstance(t, np.dtype) and t.kind in "fiub" for t in dtypes):
            return X.to_numpy(_common_dtype(dtypes))
        if all(is_instance(t, "pandas", "SparseDtype") for t in dtypes) and all(
            t.subtype.kind in "fiub" and t.fill_value == 0 for t in dtypes
        ):
            dtype = _common_dtype({t.subtype for t in dtypes})
            if len(dtypes) > 1:  # pandas would join bools and numbers as objects.
                X = X.astype(sys.modules["pandas"].SparseDtype(dtype, 0))
            return sparse_rows(X.sparse.to_coo())
    elif is_instance(X, "polars", "DataFrame") and _converts_whole(set(X.dtypes)):
        return X.to_numpy()
    from narwhals.dependencies import is_into_dataframe

    known = is_into_dataframe(X) or is_instance(X, "pyarrow", "RecordBatch")
    return _column_by_column(X) if known else np.asarray(X)


def exact_column(X: Frame, position: int) -> np.ndarray:
    """One column, before it is converted to the type that it shares with the rest."""
    series = _wrapped(X)[:, position]
    if _is_128_bit(series):
        return np.array(series.to_list(), object)
    return series.to_numpy()


def _is_128_bit(series: Series[Any]) -> bool:
    """NumPy has no such integers."""
    return type(series.dtype).__name__ in ("Int128", "UInt128")


def _require_eager(X: Frame) -> None:
    if hasattr(type(X), "collect"):
        raise ValueError(
            f"X is a lazy frame ({type(X).__name__}), whose rows have not been "
            "computed. Pass X.collect()."
        )


def _common_dtype(dtypes: Collection[np.dtype]) -> np.dtype:
    """float32 if it is among them and holds all the others exactly."""
    common = np.result_type(*dtypes)
    if common.kind != "f" or (common == FLOAT32 and FLOAT32 in dtypes):
        return common
    return FLOAT64


def _converts_whole(dtypes: set[Any]) -> bool:
    """Does polars join columns of these types as `_common_dtype` would?"""
    polars = sys.modules["polars"]
    return (polars.Float64 in dtypes or polars.Float32 in dtypes) and all(
        dtype.is_float() or dtype.is_integer() for dtype in dtypes
    )


def _wrapped(X: Frame) -> DataFrame[Any]:
    import narwhals.stable.v2 as narwhals

    if is_instance(X, "pyarrow", "RecordBatch"):
        X = sys.modules["pyarrow"].table(X)
    # narwhals needs the names to differ, and pandas and Arrow do not.
    if is_instance(X, "pandas", "DataFrame"):
        X = X.set_axis(range(X.shape[1]), axis=1)
    elif is_instance(X, "pyarrow", "Table"):
        X = X.rename_columns([str(position) for position in range(X.shape[1])])
    return narwhals.from_native(X, eager_only=True)


def _column_by_column(X: Frame) -> np.ndarray:
    names, columns, dtypes = column_labels(X), [], set()
    for position, series in enumerate(_wrapped(X).iter_columns()):
        name = names[position]
        label = f"{position} ({name!r})" if isinstance(name, str) else str(position)
        values, dtype = _column(series, label)
        columns.append(values)
        dtypes.add(dtype)
    dtype = _common_dtype(dtypes)
    if dtype.kind != "f" and any(column.dtype.kind == "f" for column in columns):
        dtype = FLOAT64  # Integers cannot hold the NaN of a null.
    return np.array(columns, dtype).T


def _column(series: Series[Any], label: str) -> tuple[np.ndarray, np.dtype]:
    """A column's numbers, and the dtype that they would have without nulls."""
    if _is_128_bit(series):
        from narwhals.stable.v2 import Float64

        series = series.cast(Float64)
    cells = series.to_numpy()
    if cells.ndim != 1:
        raise ValueError(
            f"Column {label} of X holds several values in each row ({series.dtype}). "
            "Give each value a column of its own."
        )
    if cells.dtype.kind in "SUT":  # Other libraries give text as objects.
        cells = cells.astype(object)
    nulls = series.is_null().to_numpy() if series.null_count() else np.zeros(1, bool)
    values = with_gaps(cells[:, None], nulls[:, None], lambda _: label)[:, 0]
    return values, _NARROW.get(type(series.dtype).__name__, values.dtype)
