"""Lowers the thread counts of the BLAS libraries, and puts them back.

threadpoolctl finds the libraries, but its context manager does not suit calls that
overlap: each would restore the count that another had lowered. So requests are merged
here, for the whole process or for one Python thread, as each library counts.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from .._native import system

if TYPE_CHECKING:
    from threadpoolctl import LibController


ACCELERATE_PATH = "/System/Library/Frameworks/Accelerate.framework/Accelerate"


class _Pool(NamedTuple):
    """The worker threads of one library."""

    get_count: Callable[[], int]
    set_count: Callable[[int], object]
    per_thread: bool  # Each Python thread has a count of its own.


def _pool(library: LibController) -> _Pool:
    set_count, per_thread = library.set_num_threads, library.internal_api == "mkl"
    if library.internal_api == "openblas":
        per_thread = library.threading_layer == "openmp"
        if not per_thread:
            # From threadpoolctl 3.8 on, the first thread to set this count owns it,
            # and calls from others do nothing. OpenBLAS's own function has no owner.
            names = (name.replace("_get_", "_set_") for name in library.check_symbols)
            found = (getattr(library.dynlib, name, None) for name in names)
            set_count = next(filter(None, found))
    return _Pool(library.get_num_threads, set_count, per_thread)


@cache
def _pools(per_thread: bool) -> list[_Pool]:
    pools = [*map(_pool, find_blas_libraries()), *_find_accelerate_pools()]
    return [pool for pool in pools if pool.per_thread == per_thread]


def _find_accelerate_pools() -> list[_Pool]:
    """threadpoolctl does not control Apple's Accelerate.

    From macOS 15 on, it has a switch for each thread: 1 is single-threaded, and 0 is
    multi-threaded.
    """
    library = ctypes.CDLL(ACCELERATE_PATH) if sys.platform == "darwin" else None
    if library is None or not hasattr(library, "BLASSetThreading"):
        return []
    return [
        _Pool(
            lambda: 1 if library.BLASGetThreading() else system.processors(),
            lambda count: library.BLASSetThreading(int(count == 1)),
            per_thread=True,
        )
    ]


@cache
def find_blas_libraries() -> list[LibController]:
    import scipy.linalg  # noqa: F401  (Its BLAS must be loaded to be found.)
    from threadpoolctl import OpenBLASController, ThreadpoolController, register

    class NumPyOpenBLASController(OpenBLASController):
        """threadpoolctl 3.8 does not know this name of NumPy's DLL on Windows."""

        filename_prefixes = ("scipy_openblas",)

    register(NumPyOpenBLASController)
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if library.num_threads]


class _Limit:
    """Holds some pools to the least that any Python thread has asked for."""

    def __init__(self, per_thread: bool) -> None:
        self.per_thread, self.lock = per_thread, threading.Lock()
        self.requests: dict[int, int] = {}
        self.original: list[int] = []

    def request(self, threads: int | None) -> None:
        if not (pools := _pools(self.per_thread)):
            return
        with self.lock:
            counts = [pool.get_count() for pool in pools]
            # A count above the one that we first saw means that someone else's limit
            # has ended meanwhile, and that limit must not be put back.
            self.original = (
                list(map(max, counts, self.original, strict=True))
                if self.requests
                else counts
            )
            self.requests.pop(threading.get_ident(), None)
            if threads is not None:
                self.requests[threading.get_ident()] = threads
            for pool, original in zip(pools, self.original, strict=True):
                pool.set_count(min([original, *self.requests.values()]))


class _ThisThread(threading.local):
    requested: int | None = None
    openmp_limit = 0  # While there is a request, this is the limit from before it.

    def __init__(self) -> None:
        self.limit = _Limit(per_thread=True)


_shared, _own = _Limit(per_thread=False), _ThisThread()


def requested_blas() -> int | None:
    """This Python thread's request."""
    return _own.requested


def limit_blas(threads: int | None) -> None:
    """Replace this Python thread's request, or withdraw it with None."""
    _own.openmp_limit = 0 if threads is None else openmp_limit()
    _own.requested = threads
    _shared.request(threads)
    _own.limit.request(threads)


def openmp_limit() -> int:
    """OpenMP's limit as the user left it. Limiting a BLAS built on OpenMP lowers it."""
    return _own.openmp_limit or system.max_threads()


def _forget_other_threads() -> None:
    """A forked child has none of the threads whose calls were under way."""
    _shared.lock = threading.Lock()
    if _shared.requests:
        _shared.requests = {threading.get_ident(): 1}
        _shared.request(_own.requested)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
