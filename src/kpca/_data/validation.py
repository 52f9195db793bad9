"""Plain, sparse and named input, checked without scikit-learn.

`as_rows` and `new_rows` check the form of an input and copy no array, so that a memory
map stays on disk. `floats` converts rows and checks their values, a block at a time if
need be.

This is written by hand for three reasons. Serving a saved model must not import
scikit-learn, which takes longer than all the rest of a cold start. Its `check_array`
takes longer than a whole one-row transform does here. And it converts a memory map
whole, drops masks and reads dates as numbers. Some phrases in the messages are those
that its estimator checks look for.
"""

from collections.abc import Buffer, Callable, Sequence
from copy import copy
from numbers import Number
from typing import Any

import numpy as np

from .._native import BUILDS
from .._runtime.memory import Budget
from .._runtime.threads import threads_for
from .arrays import (
    FLOAT64,
    Array,
    Rows,
    cast,
    device_of,
    float_dtype,
    host,
    is_dask,
    is_instance,
    is_sparse,
    is_tensor,
    is_xarray,
    namespace,
    sparse_rows,
)
from .cells import COMPLEX, numbers
from .columns import check_integer_precision, find_counters, report_counters
from .frames import column_labels, frame_rows, frame_shape, is_frame

BLOCK_ENTRIES = 2**20  # A block of rows, or what is computed from it, is this large.
NATIVE_ENTRIES = 2**13  # NumPy checks fewer before a native call could begin.
COPY_WORK = 16  # Copying an entry takes as long as this many multiply-adds.


ARRAY_PROTOCOLS = "__array__", "__array_interface__", "to_numpy"


def as_rows(X: Any) -> Rows:
    """`new_rows`, for rows that a model is to be fitted to."""
    rows = new_rows(X)
    if is_frame(X):
        report_counters(find_counters(X, rows))
    check_integer_precision(X, rows)
    return rows


def new_rows(X: Any) -> Rows:
    """X as a two-dimensional array of real numbers, canonical CSR, or a GPU tensor.

    Missing values of every kind become NaN.
    """
    if type(X) is not np.ndarray and not is_sparse(X):
        X = _tensor(X) if is_tensor(X) else _array(X)
    if X.ndim != 2 or 0 in X.shape:
        require_shape(tuple(X.shape))
    if type(X) is np.ndarray and X.dtype.kind in "fiub":
        return X
    if isinstance(X, np.ndarray):
        return numbers(X)
    return _canonical(X) if is_sparse(X) else X


def require_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2D array of rows by columns, but X has shape {shape}. "
            "Reshape your data: X.reshape(1, -1) for a single row, or "
            "X.reshape(-1, 1) for a single column."
        )
    if 0 in shape:
        what = "feature" if shape[0] else "sample"
        raise ValueError(
            f"X is empty: it has 0 {what}(s) (shape={shape}) while a minimum of 1 "
            "is required."
        )


def _array(X: Any) -> Rows:
    """X as sparse rows or a NumPy array of any dtype, which may have a mask."""
    if is_instance(X, "xarray", "Dataset"):
        raise ValueError(
            "X is an xarray Dataset. Pass a DataArray of rows by columns, such as "
            "X.to_dataarray().T."
        )
    if is_dask(X):
        X = _computed(X)
    if is_frame(X):
        if 0 in (shape := frame_shape(X)):
            require_shape(shape)
        return frame_rows(X)
    # NumPy would index any other object entry by entry, which can take minutes.
    if not any(hasattr(X, name) for name in ARRAY_PROTOCOLS) and not isinstance(
        X, Sequence | Buffer | Number
    ):
        raise _create_type_error(X)
    try:
        if _has_masks(X):
            return np.ma.asarray(X)
        array = np.asarray(X.to_numpy() if hasattr(X, "to_numpy") else X)
    except ValueError as error:
        raise ValueError(f"The rows of X must have one length: {error}") from None
    if array.ndim == 0 and array.dtype == object:
        raise _create_type_error(X)
    return array


def _create_type_error(X: object) -> ValueError:
    return ValueError(
        f"Expected a 2D array, but X has the type {type(X).__name__}, which is not a "
        "table of rows. Pass the array that it holds, such as X.data, X.X or list(X)."
    )


def _computed(X: Any) -> Any:
    """xarray computes its values on demand, whereas Dask's own types do not."""
    if is_xarray(X) and Budget().allows(X.nbytes):
        return X.compute()
    raise ValueError(
        "X is a Dask collection, but this needs rows in memory: only KernelPCA fits on "
        "Dask. Pass X.compute(), or a sample of the rows if they are too many."
    )


def _has_masks(X: object) -> bool:
    kinds = set(map(type, X)) if isinstance(X, list | tuple) else {type(X)}
    return any(
        kind is not list and issubclass(kind, np.ma.MaskedArray) for kind in kinds
    )


def _tensor(X: Any) -> Array:
    """A NumPy view of a CPU tensor, which takes the native path."""
    if X.is_complex():
        raise ValueError(COMPLEX)
    if X.layout != namespace(X).strided or X.device.type not in ("cpu", "cuda"):
        raise ValueError(
            f"X is a {X.layout} tensor on {X.device}, but tensors must be dense and on "
            "the CPU or a CUDA device. Sparse rows go in a SciPy matrix."
        )
    X = X.detach() if float_dtype(X) != FLOAT64 else X.detach().double()
    return X if X.device.type == "cuda" else host(X)


def _canonical(X: Any) -> Rows:
    if X.dtype.kind == "c":
        raise ValueError(COMPLEX)
    # The check may rebind the object's arrays, so it must not be the user's own.
    X = sparse_rows(copy(X).astype(float_dtype(X), copy=False))
    X.check_format(full_check=True)  # The native code trusts the indices.
    if not X.nnz and X.indptr.any():  # SciPy lets this through.
        raise ValueError("The index pointer of X must not decrease.")
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def floats(X: Rows, first_row: int = 0, missing: bool = False) -> Rows:
    """Rows from `new_rows` as finite floats in C order, or also NaN if `missing`."""
    if type(X) is np.ndarray:
        if X.dtype.kind == "O":  # These are from `object_rows`, for a callable kernel.
            return X
        if X.size >= NATIVE_ENTRIES and (rows := _finite_floats(X)) is not None:
            return rows
        X = values = cast(X, float_dtype(X))
        if not X.flags.aligned:
            X = X.copy()
    elif is_sparse(X):
        values = X.data
    else:
        assert is_tensor(X)
        if (~X.isinf() if missing else X.isfinite()).all():
            return X.contiguous()
        return floats(host(X), first_row, missing)
    is_valid = _is_not_infinite if missing else np.isfinite
    if values.size <= BLOCK_ENTRIES:
        valid = np.count_nonzero(is_valid(values)) == values.size
    else:
        parts = np.array_split(values.ravel(), values.size // BLOCK_ENTRIES)
        valid = all(is_valid(part).all() for part in parts)
    if not valid:
        raise _not_finite(X, values, int(is_valid(values).argmin()), first_row)
    return X


def _finite_floats(X: np.ndarray, copy: bool = False) -> Array | None:
    """The quick way to `floats`. None if it does not suit X, or X is not finite."""
    if X.dtype not in BUILDS or not X.flags.aligned or X.itemsize not in X.strides:
        return None
    native, threads = BUILDS[X.dtype], threads_for(COPY_WORK * X.size)
    if X.flags.c_contiguous and not copy:
        return X if native.all_finite(X.ravel(), threads) else None
    rows = np.empty(X.shape, X.dtype)
    return rows if native.copy_finite(X, rows, threads) else None


def _is_not_infinite(values: Array) -> Array:
    return ~np.isinf(values)


def _not_finite(X: Rows, values: Array, first: int, first_row: int) -> ValueError:
    """Describe the entry at position `first` among X's stored values."""
    what, advice = "NaN", "Impute or drop missing values first."
    if is_sparse(X):
        row, column = X.indptr.searchsorted(first, "right") - 1, X.indices[first]
    else:
        row, column = divmod(first, X.shape[1])
        if X.shape[1] > 1 and np.isnan(X[row]).all():
            advice += " That whole row is empty."
        elif len(X) > 1 and np.isnan(X[:, column]).all():
            advice += f" That column is empty in {len(X)} rows on end."
    if not np.isnan(values.flat[first]):
        what, advice = "infinity", "Replace or drop such values first."
    return ValueError(
        f"Input X contains {what} at row {first_row + row}, column {column}. {advice}"
    )


def own_copy(X: Rows) -> Rows:
    """`floats`, in memory that the caller cannot change."""
    if type(X) is np.ndarray and (rows := _finite_floats(X, copy=True)) is not None:
        return rows
    rows = floats(X)
    if is_tensor(rows):
        return rows.clone()
    return rows.copy() if is_sparse(rows) or np.may_share_memory(rows, X) else rows


def column_names(X: Any) -> tuple[str, ...] | None:
    """The names of a data frame's columns, if they are all strings."""
    names = tuple(column_labels(X))
    named = {issubclass(kind, str) for kind in set(map(type, names))}
    if len(named) > 1:
        raise TypeError(
            "Feature names are only supported if all input features have string "
            "names. Convert them with X.columns = X.columns.astype(str)."
        )
    return names if True in named else None


def checked_rows(
    X: Any,
    width: int,
    names: tuple[str, ...] | None,
    read: Callable[[Any], Rows] = new_rows,
) -> Rows:
    """`read(X)`, for rows that must have the columns that a model was fitted to."""
    check_column_names(X, names)
    check_width(X := read(X), width)
    return X


def check_column_names(X: object, names: tuple[str, ...] | None) -> None:
    if names is not None and (given := column_names(X)) not in (None, names):
        raise ValueError(_name_mismatch(set(given or ()), set(names)))


def check_width(X: Rows, width: int) -> None:
    if X.shape[1] != width:
        if type(X) is np.ndarray:
            floats(X[:64])  # scikit-learn reports NaN first.
        raise ValueError(
            f"X has {X.shape[1]} features, but KernelPCA is expecting {width} features "
            "as input."
        )


def check_no_gradient(name: str, *arguments: object) -> None:
    """Raise if autograd expects a gradient that the function `name` does not give."""
    for argument in arguments:
        if is_tensor(argument) and argument.requires_grad:
            if not namespace(argument).is_grad_enabled():
                return
            raise RuntimeError(
                f"{name} is not differentiable, but its input requires a gradient. "
                "Pass X.detach(), or call it under torch.no_grad()."
            )


def require_device(X: object, device: str | None, other: str) -> None:
    ours, theirs = device_of(X) or "cpu", device or "cpu"
    if ours != theirs:
        raise ValueError(
            f"Mixed devices: X is on {ours}, but {other} on {theirs}. Move X there."
        )


def _name_mismatch(given: set[str], fitted: set[str]) -> str:
    lines = ["The feature names should match those that were passed during fit."]
    for title, names in (
        ("Feature names unseen at fit time:", sorted(given - fitted)),
        ("Feature names seen at fit time, yet now missing:", sorted(fitted - given)),
    ):
        if names:
            shown = names[:5] + ["..."] * (len(names) > 5)
            lines += [title, *(f"- {name}" for name in shown)]
    if given == fitted:
        lines.append("Feature names must be in the same order as they were in fit.")
    return "\n".join(lines) + "\n"
