"""Operations on tall arrays, written so that callers need not know their library."""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array
    from torch import Tensor

# A dense array. It may be a torch tensor, which is used only as far as it acts alike.
type Array = NDArray[Any]
# Rows of data, which may also be sparse.
type Rows = Array | "csr_array"


FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")


def is_sparse(X: object) -> TypeGuard[csr_array]:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(X)


def is_sparse_matrix(X: object) -> bool:
    """Whether X is of SciPy's older sparse classes, where * is a matrix product."""
    return is_sparse(X) and isinstance(X, sys.modules["scipy.sparse"].spmatrix)


def sparse_rows(X: Rows, matrix: bool = False) -> csr_array:
    """X as a CSR matrix or a CSR array. If it is one already, it is not copied."""
    from scipy.sparse import csr_array, csr_matrix

    kind = csr_matrix if matrix else csr_array
    return X if type(X) is kind else kind(X)


def stack_rows(parts: Sequence[Rows]) -> Rows:
    """Join rows in main memory. The result is sparse if the first part is."""
    if not any(map(is_sparse, parts)):
        return np.concatenate(parts)
    from scipy.sparse import vstack

    rows = vstack(list(map(sparse_rows, parts)), format="csr")
    return rows if is_sparse(parts[0]) else rows.toarray()


def is_tensor(X: object) -> TypeGuard[Tensor]:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(X, torch.Tensor)


def is_instance(value: object, library: str, name: str) -> bool:
    """`isinstance` for a class of a library that need not be installed or imported."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def is_xarray(X: object) -> bool:
    return is_instance(X, "xarray", "DataArray")


def is_dask(X: Any) -> bool:
    """Whether X is on Dask. xarray has Dask's methods even when it is in memory."""
    if not hasattr(type(X), "__dask_graph__") or is_instance(X, "xarray", "Dataset"):
        return False
    return not is_xarray(X) or X.chunks is not None


def detach_tensor[Value](X: Value) -> Value:
    """X without its autograd history, for results that have no gradient."""
    return X.detach() if is_tensor(X) else X


def namespace(X: Rows) -> ModuleType:
    return sys.modules["torch"] if is_tensor(X) else np


def device_of(X: object) -> str | None:
    """A tensor's device, and None for any other array."""
    return str(X.device) if type(X) is not np.ndarray and is_tensor(X) else None


def to_device(X: Rows, device: str | None) -> Array:
    """X as a tensor on `device`, or as it is if that is None."""
    if device is None or is_tensor(X):
        return X
    import torch

    return torch.asarray(np.require(dense(X), requirements=["C", "W"]), device=device)


def place(X: Rows, like: object) -> Array:
    """X on the device of `like`."""
    return X if type(like) is np.ndarray else to_device(X, device_of(like))


def host(X: Rows) -> Array:
    """X in main memory."""
    return X.detach().cpu().numpy() if is_tensor(X) else X


def float_dtype(X: Rows) -> np.dtype:
    """float32 for float32 rows, and float64 for all others."""
    if isinstance(X.dtype, np.dtype):
        return FLOAT32 if X.dtype.char == "f" else FLOAT64
    return FLOAT32 if X.dtype == namespace(X).float32 else FLOAT64


def cast(X: Array, dtype: np.dtype) -> Array:
    """X in C order with that dtype, copied only if need be."""
    if type(X) is not np.ndarray and is_tensor(X):
        return X.to(getattr(namespace(X), dtype.name)).contiguous()
    return X.astype(dtype, order="C", copy=False)


def as_float64(X: Rows) -> Rows:
    if is_tensor(X):
        return X.double()
    return X if X.dtype == object else X.astype(FLOAT64, copy=False)


def dense(X: Rows) -> Array:
    return X.toarray() if is_sparse(X) else X


def stored_entries(X: Rows) -> int:
    return X.nnz if is_sparse(X) else X.shape[0] * X.shape[1]


def squared_norms(X: Rows) -> Array:
    """The squared length of each row. Sparse rows must have no duplicate entries."""
    if is_sparse(X):
        X, sums = X.tocsr(), np.zeros(X.shape[0], X.dtype)
        filled = np.flatnonzero(np.diff(X.indptr))
        sums[filled] = np.add.reduceat(X.data**2, X.indptr[filled])
        return sums
    return namespace(X).einsum("ij,ij->i", X, X)


def frozen[Value](value: Value) -> Value:
    """A view of an array that refuses writes. Anything else is returned as it is."""
    if not isinstance(value, np.ndarray):
        return value
    if type(value) is np.ndarray and not value.flags.writeable:
        return value
    view: Any = value.view(np.ndarray)
    view.flags.writeable = False
    return view
