"""scikit-learn's own tests of its KernelPCA, run from the installed package on ours."""

import subprocess
import sys

# These expect an error where we return the right answer.
DELIBERATE = {
    "test_kernel_pca_raise_not_fitted_error",
    "test_precomputed_kernel_not_psd[randomized]",
}

SCRIPT = """
import sys, kpca, pytest, sklearn.decomposition
sklearn.decomposition.KernelPCA = kpca.KernelPCA
import sklearn.decomposition.tests.test_kernel_pca as suite
assert suite.KernelPCA is kpca.KernelPCA
plugins = ["--noconftest", "-p", "sklearn.conftest", "-p", "no:cacheprovider"]
pytest.main([suite.__file__, "-q", "-rfEp", "-c", "pytest.ini", *plugins])
"""


def test_scikit_learns_suite_passes_with_our_class(tmp_path):
    (tmp_path / "pytest.ini").touch()  # or a venv in here would get our settings
    command = [sys.executable, "-c", SCRIPT]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    results = [line.split() for line in output.stdout.splitlines() if "::" in line]
    failed = {r[1].split("::")[1] for r in results if r[0] in ("FAILED", "ERROR")}
    assert failed == DELIBERATE, output.stdout + output.stderr
    assert sum(result[0] == "PASSED" for result in results) > 30
