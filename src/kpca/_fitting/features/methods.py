"""The approximate methods, by the names that users and model files give them."""

from .fourier import Fourier
from .interface import Features
from .nystrom import Nystrom

METHODS: dict[str, type[Features]] = {kind.method: kind for kind in (Nystrom, Fourier)}
