"""Loads the OpenMP runtime with the process's initial affinity mask.

Under OMP_PROC_BIND or OMP_PLACES, each copy of libgomp reads the loading thread's mask
and then binds that thread to one core. scikit-learn and torch bundle copies of their
own, so every runtime but the first would see a single core.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

BINDING_VARIABLES = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"}


@contextmanager
def use_initial_affinity() -> Iterator[None]:
    if not (BINDING_VARIABLES & os.environ.keys() and hasattr(os, "sched_setaffinity")):
        yield
        return
    current_mask = os.sched_getaffinity(0)
    os.sched_setaffinity(0, current_mask | _find_cores_of_loaded_runtimes())
    try:
        yield
    finally:
        os.sched_setaffinity(0, current_mask)


def _find_cores_of_loaded_runtimes() -> set[int]:
    """The first runtime's places cover the initial mask."""
    from ctypes import c_int

    from threadpoolctl import ThreadpoolController

    cores: set[int] = set()
    for runtime in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        for place in range(runtime.dynlib.omp_get_num_places()):
            core_ids = (c_int * runtime.dynlib.omp_get_place_num_procs(place))()
            runtime.dynlib.omp_get_place_proc_ids(place, core_ids)
            cores.update(core_ids)
    return cores
