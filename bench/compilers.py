"""Builds of this source tree by clang and by GCC. It takes minutes to build them."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import Row, in_new_process

ROOT = Path(__file__).parents[1]
ROUND_COUNT = 5
TIMING_CODE = """
from kpca import KernelPCA
X = clusters(20_000, 32, {dtype!r})
for count in 48, 8:
    seconds, model = timed(lambda: KernelPCA(count, kernel="rbf").fit(X[::2]))
    print(seconds)
print(timed(lambda: model.transform(X[1::2]))[0])
"""
JOBS = "fit, 48 components", "fit, 8 components", "transform"


def install_build(compiler, output_directory):
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
    command += ["--target", output_directory, ROOT]
    subprocess.run(command, env=os.environ | {"CC": compiler}, check=True)


def compare_builds(clang_directory, gcc_directory):
    for dtype in "float64", "float32":
        seconds = {clang_directory: [], gcc_directory: []}
        for directory in [*seconds] * ROUND_COUNT:
            environment = os.environ | {"PYTHONPATH": str(directory)}
            code = TIMING_CODE.format(dtype=dtype)
            seconds[directory].append(in_new_process(code, environment))
        for index, job in enumerate(JOBS):
            best = (min(run[index] for run in runs) for runs in seconds.values())
            yield Row(f"{job}, {dtype}", *best, target=0.9)


def compilers():
    """RBF on 10,000 × 32: a build by $CLANG (by default clang), versus one by GCC."""
    with tempfile.TemporaryDirectory() as root:
        clang_directory, gcc_directory = Path(root, "clang"), Path(root, "gcc")
        install_build(os.environ.get("CLANG", "clang"), clang_directory)
        install_build("gcc", gcc_directory)
        yield from compare_builds(clang_directory, gcc_directory)
