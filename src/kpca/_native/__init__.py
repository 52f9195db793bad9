"""Picks the build of the native kernels that suits this CPU.

Importing a build that the CPU lacks would kill the process, so `system`, which is
built for the baseline, decides. KPCA_INSTRUCTION_SET forces a lower level.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, cast

import numpy as np

from .affinity import use_initial_affinity

# LLVM's OpenMP aborts the process if another copy of it has started, as when two
# wheels each bundle one. scikit-learn and threadpoolctl set this too, for good.
os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "True")
# Windows does not search PATH for an extension module's DLLs. A wheel that was not
# repaired needs the libomp.dll of the compiler that built it.
if sys.platform == "win32":
    from ctypes.util import find_library

    if _openmp_path := find_library("libomp"):
        os.add_dll_directory(os.path.dirname(os.path.abspath(_openmp_path)))

with use_initial_affinity():
    from . import system

if TYPE_CHECKING:
    from .products import Build

TILE = 192

INSTRUCTION_SET = os.environ.get("KPCA_INSTRUCTION_SET", system.instruction_sets()[-1])
if INSTRUCTION_SET not in system.instruction_sets():
    raise ImportError(
        f"KPCA_INSTRUCTION_SET is {INSTRUCTION_SET!r}, but this CPU runs only "
        f"{', '.join(system.instruction_sets())}."
    )

BUILDS: dict[np.dtype, Build] = {
    np.dtype(name): cast("Build", import_module(f"{__name__}.{INSTRUCTION_SET}_{name}"))
    for name in ("float32", "float64")
}

# GNU OpenMP hangs in a forked child whose parent had workers.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=system.stop_workers)

# LLVM's OpenMP hangs there too unless it installs its own fork handler, which
# scikit-learn turns off by this variable. The runtime reads it at its first call.
_setting = os.environ.pop("KMP_INIT_AT_FORK", None)
system.max_threads()
if _setting is not None:
    os.environ["KMP_INIT_AT_FORK"] = _setting
