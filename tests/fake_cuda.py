"""A strict stand-in for a CUDA card, so that GPU code is tested without one.

Its tensors compute on the CPU, but behave as a card's do: they report `cuda:1`, do not
turn into arrays, and do not meet arrays, CPU tensors or another card's tensors. Their
bytes are counted, and `torch.cuda` reports them. Triton kernels run in its interpreter.
Nothing of kpca is patched.
"""

import weakref
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

# Not the current card, so that code which forgets to name the device is caught.
DEVICE = "cuda:1"
unchecked = torch._C.DisableTorchFunction


class CardTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    place: torch.device


def plain(value):
    """The CPU tensor behind a card's. Anything else stays."""
    with unchecked():
        return value.as_subclass(torch.Tensor) if type(value) is CardTensor else value


class FakeCard(TorchFunctionMode):
    """Sees every torch call. Enter it through `installed`."""

    def __init__(self, memory=24e9, capability=(9, 0)):
        super().__init__()
        self.memory, self.capability = memory, capability
        self.current = torch.device("cuda", 0)
        self.storages, self.peak = {}, 0
        self.launches = []  # the keyword arguments of each Triton launch

    @property
    def used(self):
        return sum(self.storages.values())

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__name__
        name = function.__self__.__name__ if name == "__get__" else name
        if name == "to" and any(isinstance(a, str | torch.device) for a in args[1:2]):
            args, kwargs["device"] = (args[0], *args[2:]), args[1]
        if name == "cpu":
            function, kwargs = torch.Tensor.to, {"device": "cpu"}
        leaves = tree_leaves((args, kwargs))
        places = {leaf.place for leaf in leaves if type(leaf) is CardTensor}
        if kwargs.get("device") is not None:
            return self._moved(function, args, kwargs, places)
        if not places:
            return function(*args, **kwargs)
        place = places.pop()
        facts = {"device": place, "is_cuda": True, "is_cpu": False}
        if name in facts:
            return facts[name]
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {place} device type tensor to numpy.")
        if name in ("__getitem__", "__setitem__"):
            # A card takes indices from the host, and copies assigned tensors over.
            leaves = [args[0], *(a for a in args[2:] if isinstance(a, np.ndarray))]
        if places or any(map(_is_on_host, leaves)):
            raise RuntimeError(f"{name}: expected all tensors on the same device.")
        return self._adopted(function(*args, **kwargs), place)

    def _moved(self, function, args, kwargs, sources):
        """A call that makes a tensor on a named device."""
        place = torch.device(kwargs["device"])
        if place.type == "cuda":
            place = self.current if place.index is None else place
            kwargs["device"] = "cpu"
        elif not sources:
            return function(*args, **kwargs)
        made = function(*tree_map(plain, args), **kwargs)
        copies = function.__name__ in ("to", "asarray", "as_tensor")
        made = made.clone() if copies and sources != {place} else made
        return self._adopted(made, place) if place.type == "cuda" else made

    def _adopted(self, result, place):
        if isinstance(result, tuple | list) and not isinstance(result, torch.Size):
            return type(result)([self._adopted(part, place) for part in result])
        if type(result) is not torch.Tensor:
            return result
        storage = result.untyped_storage()
        if (address := storage.data_ptr()) not in self.storages:
            self.storages[address] = storage.nbytes()
            weakref.finalize(storage, self.storages.pop, address, None)
            self.peak = max(self.peak, self.used)
            if self.used > self.memory:
                raise torch.OutOfMemoryError("CUDA out of memory.")
        result = result.as_subclass(CardTensor)
        result.place = place
        return result

    @contextmanager
    def selected(self, device):
        before, self.current = self.current, torch.device(device)
        try:
            yield
        finally:
            self.current = before

    def check_launch(self, grid, args, kwargs):
        """What a driver would refuse, or would answer with other memory's bytes."""
        assert 0 < grid[0] < 2**31
        assert all(0 < size < 2**16 for size in grid[1:])
        for tensor in (arg for arg in args if isinstance(arg, torch.Tensor)):
            assert type(tensor) is CardTensor
            assert tensor.place == self.current
            assert tensor.is_contiguous()
        self.launches.append(kwargs)

    @contextmanager
    def interpreting(self):
        """Check each launch, and run it on the CPU. Needs TRITON_INTERPRET=1."""
        from triton.runtime.interpreter import GridExecutor

        def launch(executor, *args, run=GridExecutor.__call__, **kwargs):
            self.check_launch(executor.grid, args, kwargs)
            # Unlike a card, NumPy reports the overflows of lanes that are not used.
            with unchecked(), np.errstate(all="ignore"):
                run(executor, *map(plain, args), **kwargs)

        with mock.patch.object(GridExecutor, "__call__", launch):
            yield

    @contextmanager
    def installed(self):
        with (
            mock.patch.multiple(
                torch.cuda,
                device=self.selected,
                device_count=lambda: 2,
                get_device_capability=lambda _: self.capability,
                mem_get_info=lambda _: (self.memory - self.used, self.memory),
                memory_allocated=lambda _: self.used,
                memory_reserved=lambda _: self.used,
                max_memory_allocated=lambda _: self.peak,
                reset_peak_memory_stats=lambda _: setattr(self, "peak", self.used),
            ),
            self,
        ):
            yield self


def _is_on_host(value):
    """A CPU tensor with no axes counts as a number."""
    return isinstance(value, np.ndarray) or (type(value) is torch.Tensor and value.ndim)
