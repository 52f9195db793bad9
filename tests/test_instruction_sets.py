"""The numerical tests again, on each other build that this CPU can run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from kpca._native import INSTRUCTION_SET, system

FILES = ["test_gram.py", "test_exact.py", "test_vector_maths.py", "test_approximate.py"]


def run(level, *arguments):
    return subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"KPCA_INSTRUCTION_SET": level},
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    "level", sorted(set(system.instruction_sets()) - {INSTRUCTION_SET})
)
def test_another_instruction_set(level):
    chosen = run(level, "-c", "import kpca; print(kpca._native.INSTRUCTION_SET)")
    assert chosen.stdout.strip() == level
    done = run(level, "-m", "pytest", "-q", "-p", "no:cacheprovider", *FILES)
    assert done.returncode == 0, done.stdout


def test_a_level_that_the_cpu_lacks_is_refused():
    assert "this CPU runs only baseline" in run("avx1024", "-c", "import kpca").stderr
