"""Check that kpca limits and restores the BLAS threads of NumPy and of SciPy.

The thread counts are read from the DLLs directly, so that a library that
threadpoolctl does not detect fails the check.
"""

import ctypes
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import numpy as np
import scipy.linalg

from kpca._runtime.blas import limit_blas

INITIAL_THREAD_COUNT = 2


def find_openblas_function(package: ModuleType, name: str) -> Callable[..., int]:
    """Return the function `name` of the OpenBLAS that `package` bundles."""
    (path,) = Path(f"{package.__path__[0]}.libs").glob("*openblas*.dll")
    library = ctypes.CDLL(str(path))
    symbol = f"scipy_openblas_{name}"
    # Builds with 64-bit integers add a suffix to each symbol.
    return getattr(library, f"{symbol}64_", None) or getattr(library, symbol)


def check_thread_limit(package: ModuleType) -> None:
    get_thread_count = find_openblas_function(package, "get_num_threads")
    find_openblas_function(package, "set_num_threads")(INITIAL_THREAD_COUNT)
    for limit, expected in (1, 1), (None, INITIAL_THREAD_COUNT):
        limit_blas(limit)
        assert (actual := get_thread_count()) == expected, (
            f"After limit_blas({limit}), the BLAS of {package.__name__} has "
            f"{actual} threads; expected {expected}."
        )
    print(f"kpca limits the BLAS of {package.__name__} {package.__version__}.")


if __name__ == "__main__":
    check_thread_limit(np)
    check_thread_limit(scipy)
