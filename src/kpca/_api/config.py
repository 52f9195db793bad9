"""What a bug report should say about this installation."""

import platform

from .._native import INSTRUCTION_SET, system
from .._runtime.blas import find_blas_libraries
from .._runtime.threads import allowed_threads, usable_cores


def show_config() -> None:
    """Print the versions, instruction set, OpenMP, threads and BLAS in use.

    Examples
    --------
    >>> import kpca
    >>> kpca.show_config()  # doctest: +ELLIPSIS
    Python: ...
    """
    from importlib.metadata import distributions

    from threadpoolctl import threadpool_info

    print(f"Python: {platform.python_version()} on {platform.platform()}")
    for package in ("kpca", "numpy", "scipy", "scikit-learn"):
        versions = ", ".join(found.version for found in distributions(name=package))
        print(f"{package}: {versions or 'not installed'}")
    available = ", ".join(system.instruction_sets())
    print(f"instruction set: {INSTRUCTION_SET} (this CPU runs {available})")
    print(f"OpenMP: {system.openmp_version() or 'not in this build'}")
    print(f"threads: {allowed_threads()} (usable cores: {usable_cores()})")
    find_blas_libraries()  # This loads them, and registers them with threadpoolctl.
    for pool in threadpool_info():
        label = "BLAS" if pool["user_api"] == "blas" else "OpenMP runtime"
        name = f"{pool['internal_api']} {pool['version'] or ''}".strip()
        print(f"{label}: {name}, {pool['num_threads']} threads, {pool['filepath']}")
