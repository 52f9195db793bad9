"""Compile the launches that models really make, for five cards. This needs no GPU.

Models serve tensors on a fake card. Each launch goes through Triton's own JIT and
ptxas, and is held to the card's limits in place of being run. The suite compiles the
largest variants on every card, and each other link on one. `--all` takes every kernel,
width of rows and block of vectors on every card, and several minutes.
"""

import sys
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, product
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
import triton
from fake_cuda import DEVICE, FakeCard, plain, unchecked
from triton.backends.compiler import GPUTarget

from kpca import KernelPCA

# The bytes that one block may have, by compute capability: A100; RTX 30 and A10, whose
# limit RTX 40, L4 and L40 share; H100; B200; RTX 50.
SHARED_MEMORY = {80: 166_912, 86: 101_376, 90: 232_448, 100: 232_448, 120: 101_376}
TENSOR_MEMORY = 512  # B200 has this many columns of it.

KERNELS = {
    "far rbf": {"kernel": "rbf"},
    "laplacian": {"kernel": "laplacian"},
    "rbf": {"kernel": "rbf"},
    "anchored rbf": {"kernel": "rbf", "gamma": 1e-3},
    "poly": {"kernel": "poly"},
    "sigmoid": {"kernel": "sigmoid", "coef0": 0},
    "matern": {"kernel": "matern", "gamma": 1e-3},
    "matern 1/2": {"kernel": "matern", "kernel_params": {"nu": 0.5}},
    "rational": {"kernel": "rational_quadratic"},
    "tanimoto": {"kernel": "tanimoto"},
    "chi2": {"kernel": "chi2", "gamma": 0.1},
    "fourier": {"kernel": "rbf", "method": "fourier", "n_basis": 256},
}
# Memory grows with the columns up to one slice of 32, and with the vectors up to 64.
# Wider rows take a loop over slices, and far rows add a branch.
LARGEST = [("far rbf", 32, 64), ("far rbf", 64, 64), ("laplacian", 32, 64)]


def cases():
    if "--all" in sys.argv:
        return product(SHARED_MEMORY, product(KERNELS, (1, 16, 32, 64), (16, 32, 64)))
    others = [(name, 32, 64) for name in list(KERNELS)[2:]]
    others.append(("far rbf", 1, 16))  # Triton compiles an argument of 1 as a constant.
    return [*product(SHARED_MEMORY, LARGEST), *zip(cycle(SHARED_MEMORY), others)]


def launch_of(arch, name, columns, width):
    """The compiled kernel behind one `transform`."""
    rows = np.random.default_rng(0).standard_normal((256, columns), np.float32)
    rows = abs(rows) if name in ("tanimoto", "chi2") else rows
    rows[0] *= 100 if "far" in name else 1
    model = KernelPCA(1, **KERNELS[name]).fit(rows).model_
    # Few columns would not give that many components above float32's rounding.
    weights, bias = np.ones((model.subspace.size, width)), np.zeros(width)
    model = replace(model, subspace=replace(model.subspace, weights=weights, bias=bias))
    card, compiled = FakeCard(capability=divmod(arch, 10)), []

    def compile_only(kernel, *args, grid, warmup, run=triton.JITFunction.run, **kwargs):
        card.check_launch(grid, args, kwargs)
        with unchecked():
            made = run(kernel, *map(plain, args), grid=grid, warmup=True, **kwargs)
        compiled.append(made)

    driver = SimpleNamespace(
        get_current_device=lambda: arch,  # Triton keeps a cache for each device.
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", arch, 32),
    )
    triton.runtime.driver.set_active(driver)
    with (
        card.installed(),
        mock.patch.object(triton.JITFunction, "run", compile_only),
        suppress(ValueError),  # Scores that nothing wrote may not be finite.
    ):
        model.transform(torch.asarray(rows, device=DEVICE))
    constants = card.launches[-1]
    assert (constants["GROUP"], constants["WIDE"]) == (width, columns > 32)
    assert constants["ANY_FAR"] or "far" not in name
    return compiled[-1]


def check(arch, case):
    kernel = launch_of(arch, *case)
    shared, tensor = kernel.metadata.shared, getattr(kernel.metadata, "tmem_size", 0)
    print(f"sm_{arch} {case}: {shared} bytes shared, {tensor} columns of tensor memory")
    assert shared <= SHARED_MEMORY[arch]
    assert (tensor or 0) <= TENSOR_MEMORY
    dots = kernel.asm["ttir"].count("tt.dot ")
    assert dots == kernel.asm["ttir"].count("inputPrecision = tf32x3") > 0
    assert "mma" in kernel.asm["ptx"]


if __name__ == "__main__":
    for arch, case in cases():
        check(arch, case)
