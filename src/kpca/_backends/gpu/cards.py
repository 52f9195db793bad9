"""Whether a card can run the fused kernel, and with which tiles."""

from functools import cache
from importlib.util import find_spec

import torch

from ..._runtime.report import warn

AMPERE, HOPPER = 8, 9  # These are the major numbers of their compute capabilities.


def tile_width(device: torch.device) -> int | None:
    """The basis rows in a tile of the fused kernel, or None if it cannot run there."""
    # The kernel's tf32x3 products exist only on NVIDIA's cards, from Ampere on.
    generation = 0 if torch.version.hip else torch.cuda.get_device_capability(device)[0]
    if generation < AMPERE or not _triton_runs(device):
        return None
    # At 64, Ampere and Ada spill registers and come close to the end of their shared
    # memory, and Blackwell takes all of its tensor memory.
    return 64 if generation == HOPPER else 32


@cache
def _triton_runs(device: torch.device) -> bool:
    """Only a launch can tell: the first one builds C code against Python's headers."""
    if find_spec("triton") is None:
        return False
    try:
        from .kernel import OPTIONS, probe

        with torch.cuda.device(device):
            probe[(1,)](torch.empty(1, device=device), **OPTIONS)
    except Exception as error:  # Each missing tool raises a type of its own.
        warn(
            f"Triton cannot run on {device}, so float32 rows take a slower path. It "
            f"needs a C compiler and Python's headers. It said: {error}"
        )
        return False
    return True
