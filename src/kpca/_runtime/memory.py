"""How much working memory a fit may use."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

from .cgroups import get_memory_headroom
from .threads import core_share

# Any machine that runs Python can spare this, and asking costs a small fit its lead.
ALWAYS_FREE = 2**25

# A card keeps the rest for torch's rounding of sizes and its libraries' workspaces.
CARD_SHARE = 0.9

_PREFIXES = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_bytes(size: float | str) -> int:
    """Bytes from a number, or from text such as "500MB" or "2 GiB"."""
    if isinstance(size, str):
        if found := re.fullmatch(
            r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", size.strip().lower()
        ):
            base = 1024 if found[3] else 1000
            return parse_bytes(float(found[1]) * base ** _PREFIXES[found[2] or ""])
    elif isinstance(size, Real) and size is not True and 1 <= size < float("inf"):
        return int(size)
    raise ValueError(
        "max_memory must be None, a positive number of bytes or a size such as "
        f'"500MB"; got {size!r}.'
    )


def format_bytes(size: float) -> str:
    power = min(4, (len(f"{size:.0f}") - 1) // 3)
    return f"{size / 1000**power:.3g} {['B', 'kB', 'MB', 'GB', 'TB'][power]}"


def free_memory() -> float:
    """Bytes that we could take: under the machine's, the cgroup's and ulimit's caps."""
    import psutil

    free = min(psutil.virtual_memory().available, get_memory_headroom())
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        cap, _ = process.rlimit(psutil.RLIMIT_AS)
        if cap != psutil.RLIM_INFINITY:
            free = min(free, cap - process.memory_info().vms)
    return max(free, 0)


@dataclass
class Budget:
    """The `max_memory` of one fit."""

    requested: int | None = None
    device: str | None = None  # The rows are a tensor on this device.

    @property
    def on_card(self) -> bool:
        return self.device not in (None, "cpu")

    @property
    def host(self) -> Budget:
        """The budget for the steps of a fit that allocate in main memory."""
        return Budget(self.requested) if self.on_card else self

    @cached_property
    def limit(self) -> float:
        if self.on_card:
            return min(self.requested or float("inf"), self.card_memory)
        return self.requested or free_memory() / 2 * core_share()

    @cached_property
    def card_memory(self) -> float:
        if not self.on_card:
            return float("inf")
        # To what the driver has left, add what torch holds without using it.
        cuda, card = sys.modules["torch"].cuda, self.device
        unused = cuda.memory_reserved(card) - cuda.memory_allocated(card)
        return CARD_SHARE * (cuda.mem_get_info(card)[0] + unused)

    def less(self, size: int) -> Budget:
        """What is left once `size` bytes are taken. A default sees that by itself."""
        return Budget(self.requested and max(1, self.requested - size), self.device)

    def allows(self, size: float) -> bool:
        if size <= ALWAYS_FREE and not self.requested and not self.on_card:
            return True
        return size <= self.limit

    def spare(self, wanted: float, beside: float) -> float:
        """As much of `wanted` bytes as fits `beside` bytes that are needed."""
        return wanted if self.allows(wanted + beside) else max(0, self.limit - beside)

    def require(self, size: float, job: str, *remedies: str | None) -> None:
        """Raise unless `size` bytes fit. Each remedy must help; None is skipped."""
        if self.allows(size):
            return
        source = "max_memory" if self.requested else "the default max_memory"
        remedy = "Raise max_memory"
        if size > self.card_memory:
            source, remedy = f"the free memory on {self.device}", "Fit on the CPU"
        raise TooLargeError(
            f"{job} needs {format_bytes(size)} of memory, but {source} allows "
            f"{format_bytes(self.limit)}. "
            f"{', or '.join(filter(None, [remedy, *remedies]))}."
        )

    def require_for_parameter(
        self, estimate_bytes: Callable[[int], float], name: str, value: int, job: str
    ) -> float:
        """Return the bytes for `value`, or raise and name a lower value that fits."""
        size = estimate_bytes(value)
        while value > 1 and not self.allows(estimate_bytes(value)):
            value = max(1, int(0.8 * value))
        fits = self.allows(estimate_bytes(value))
        self.require(size, job, f"set {name}={value}" if fits else None)
        return size


class TooLargeError(MemoryError, ValueError):
    """A request that cannot fit, refused before anything was allocated."""
