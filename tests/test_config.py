"""`show_config`, and the choice of instruction set that it reports."""

import os
import subprocess
import sys

import numpy as np
from threadpoolctl import threadpool_limits

import kpca
from kpca._native import INSTRUCTION_SET, system


def config_under(instruction_set):
    command = [sys.executable, "-c", "import kpca; kpca.show_config()"]
    environment = os.environ | {"KPCA_INSTRUCTION_SET": instruction_set}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_show_config_reports_the_settings_in_force(capsys):
    with threadpool_limits(1):
        kpca.show_config()
    lines = dict(line.split(": ", 1) for line in capsys.readouterr().out.splitlines())
    assert lines["numpy"] == np.__version__
    assert lines["instruction set"].split()[0] == INSTRUCTION_SET
    assert lines["OpenMP"] == str(system.openmp_version() or "not in this build")
    assert lines["threads"].split()[0] == "1"
    assert sys.platform == "darwin" or ", 1 threads, " in lines["BLAS"]


def test_the_environment_can_lower_the_instruction_set():
    assert "instruction set: baseline " in config_under("baseline").stdout


def test_an_instruction_set_that_the_cpu_lacks_is_refused():
    assert "ImportError: KPCA_INSTRUCTION_SET is 'sve'" in config_under("sve").stderr
