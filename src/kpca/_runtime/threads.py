"""How many threads a call may use, in our kernels and in BLAS."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from math import ceil

from .._native import system
from .blas import limit_blas, openmp_limit, requested_blas
from .cgroups import get_cpu_quota

# Multiply-adds, about 30 µs of them. Less than this is not worth waking a thread for.
THREAD_WORK = 2e6


class Job:
    """The settings of the public call that this Python thread is in.

    A job entered inside another changes nothing, so that a `Model` method follows
    the estimator that called it.
    """

    __slots__ = ("n_jobs", "verbose")

    def __init__(self, n_jobs: int | None = None, verbose: bool = False) -> None:
        self.n_jobs, self.verbose = n_jobs, verbose

    def __enter__(self) -> None:
        _jobs.setdefault(threading.get_ident(), self)

    def __exit__(self, *error: object) -> None:
        if _jobs.get(thread := threading.get_ident()) is self:
            del _jobs[thread]


_NO_JOB = Job()
_jobs: dict[int, Job] = {}


def current_job() -> Job:
    return _jobs.get(threading.get_ident(), _NO_JOB)


_get_cached_cpu_quota = cache(get_cpu_quota)


def usable_cores() -> int:
    """The cores that the affinity mask and a container's quota leave us.

    OpenMP gives the mask from before it bound this thread to a core, if it has.
    """
    return ceil(min(system.processors(), _get_cached_cpu_quota()))


def allowed_threads(work: float = float("inf")) -> int:
    """Threads to plan `work` multiply-adds for. This fixes the order of every sum."""
    if work < 2 * THREAD_WORK:
        return 1
    limit = openmp_limit()
    if "OMP_NUM_THREADS" not in os.environ:
        limit = min(limit, usable_cores())
    if n_jobs := current_job().n_jobs:
        limit = min(limit, n_jobs if n_jobs > 0 else max(1, limit + 1 + n_jobs))
    return int(min(limit, work / THREAD_WORK))


def running_threads(allowed: int) -> int:
    """How many of those to start now: concurrent calls share the cores."""
    if allowed == 1 or len(_jobs) < 2:
        return allowed
    return max(1, min(allowed, usable_cores() // max(1, len(_jobs))))


def threads_for(work: float) -> int:
    """How many threads to start now, where their number cannot change the result."""
    return running_threads(allowed_threads(work))


def core_share() -> float:
    """This call's fraction of the usable cores."""
    return min(
        running_threads(allowed_threads()) / usable_cores(), 1 / (len(_jobs) or 1)
    )


def blas_threads(work: float = 0) -> AbstractContextManager[None]:
    """Limit BLAS to the threads that `work` multiply-adds deserve: by default, one.

    Its workers spin for a while after each call, and would slow our own by 1.6x.
    """
    return _request_blas_threads(threads_for(work / 500))


@contextmanager
def restore_blas_threads() -> Iterator[None]:
    """Give BLAS the user's own thread count, while the user's code runs."""
    with _request_blas_threads(None):
        yield


@contextmanager
def _request_blas_threads(thread_count: int | None) -> Iterator[None]:
    previous = requested_blas()
    try:
        if thread_count != previous:
            limit_blas(thread_count)
        yield
    finally:
        if thread_count != previous:
            limit_blas(previous)


# A forked child has none of the threads whose calls were under way.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_jobs.clear)
