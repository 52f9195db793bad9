"""The limits of this process's cgroup and its parents, for versions 1 and 2.

psutil reports the host's memory even inside a container, and joblib reads only the
root's CPU quota. Dask's reader would import all of `distributed`, and gives the memory
limit without the usage under it.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import inf
from pathlib import Path

NO_LIMIT = 2**62  # For "max", version 1 gives a number beyond this.
# The kernel reclaims these pages before it denies an allocation. Shared memory and
# tmpfs, which it cannot drop, are not among them.
PAGE_CACHE_KEYS = "active_file", "inactive_file"


def get_memory_headroom(root: Path = Path("/")) -> float:
    """Return the bytes left under the tightest limit. memory.high throttles."""
    headroom = inf
    for directory, version, limit in _find_memory_limits(root):
        usage_name, prefix = (
            ("usage_in_bytes", "total_") if version == 1 else ("current", "")
        )
        with suppress(OSError, ValueError):
            usage = int(_read(directory, f"memory.{usage_name}"))
            sizes = dict(map(str.split, _read(directory, "memory.stat").splitlines()))
            cached = sum(int(sizes.get(prefix + key, 0)) for key in PAGE_CACHE_KEYS)
            headroom = min(headroom, limit - usage + cached)
    return headroom


@cache
def _find_memory_limits(root: Path) -> list[tuple[str, int, int]]:
    """Return each limit with its directory and version. This takes a millisecond."""
    limits = []
    for directory, version in _iter_directories(root, "memory"):
        for name in ["limit_in_bytes"] if version == 1 else ["max", "high"]:
            # A container sees only some levels, and a level's limit may be "max".
            with suppress(OSError, ValueError):
                if (limit := int(_read(directory, f"memory.{name}"))) <= NO_LIMIT:
                    limits.append((directory, version, limit))
    return limits


def get_cpu_quota(root: Path = Path("/")) -> float:
    """Return the tightest CPU quota, in cores."""
    core_count = inf
    for directory, version in _iter_directories(root, "cpu"):
        names = (
            ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        )
        with suppress(OSError, ValueError):
            quota, period = " ".join(_read(directory, name) for name in names).split()
            if int(quota) > 0:
                core_count = min(core_count, int(quota) / int(period))
    return core_count


def _iter_directories(root: Path, controller: str) -> Iterator[tuple[str, int]]:
    """Yield the directory and cgroup version of each level that has `controller`."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount, version = (controller, 1) if controllers else ("", 2)
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                yield f"{root}/sys/fs/cgroup/{mount}/{level}", version


def _read(directory: str, name: str) -> str:
    with open(f"{directory}/{name}", "rb", buffering=0) as file:
        return file.read().decode()
