"""The rules of the layout that import-linter cannot hold."""

import ast
import inspect
import pydoc
import subprocess
import sys
from enum import IntEnum
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import kpca
from kpca._kernels.formula import Formula, Link, Metric
from kpca._kernels.kernel import Kernel
from kpca._kernels.names import KERNELS, KernelName
from kpca._native import BUILDS

PACKAGE = Path(kpca.__file__).parent
builds = pytest.mark.parametrize("build", BUILDS.values(), ids=map(str, BUILDS))


@builds
def test_the_native_enums_equal_pythons(build):
    for ours, native in (Metric, build.Metric), (Link, build.Link):
        assert dict(native.__members__) == dict(ours.__members__)


@builds
def test_an_unknown_link_or_metric_is_refused(build):
    unknown, zeros = IntEnum("Unknown", {"NEW": 99}).NEW, np.zeros(2)
    for formula in Formula(Metric.DOT, unknown), Formula(unknown):
        with pytest.raises(KeyError, match="NEW"):
            build.Formula(formula, zeros, zeros)
    with pytest.raises(AssertionError):
        Formula(Metric.DOT, unknown).apply(zeros)


def test_a_kernel_with_no_formula_does_not_become_linear():
    with pytest.raises(NotImplementedError, match="no formula"):
        type("New", (Kernel,), {"name": "new"})().formula  # noqa: B018


@builds
def test_the_stub_lists_each_native_function_with_its_arguments(build):
    stub = ast.parse((PACKAGE / "_native/products.pyi").read_text("utf-8"))
    (protocol,) = (node for node in stub.body if getattr(node, "name", "") == "Build")
    declared = {
        node.name: [argument.arg for argument in node.args.args[1:]]
        for node in protocol.body
        if isinstance(node, ast.FunctionDef)
    }
    assert declared == {
        name: list(inspect.signature(function).parameters)
        for name, function in vars(build).items()
        if type(function) is type(build.gram) and not name.startswith("_")
    }


def test_only_the_kernels_folder_compares_a_kernels_name():
    found = [
        f"{path.name}:{node.lineno}"
        for path in PACKAGE.rglob("*.py")
        if path.parent.name != "_kernels"
        for test in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(test, ast.Compare | ast.MatchValue)
        for node in ast.walk(test)
        if isinstance(node, ast.Constant) and node.value in {*KERNELS, "callable"}
    ]
    assert found == []


def test_the_type_of_kernel_names_lists_them_all():
    assert set(get_args(KernelName)) == set(KERNELS)


def test_help_opens_with_the_public_names():
    opening = pydoc.render_doc(kpca, renderer=pydoc.plaintext).splitlines()[:18]
    assert all(name in "".join(opening) for name in kpca.__all__)


USER_CODE = """
from typing import Any, assert_type
import numpy as np
from numpy.typing import NDArray
import kpca

X = np.ones((4, 2))
model = kpca.KernelPCA(2, kernel="rbf", gamma="median").fit(X)
assert_type(model.transform(X), NDArray[Any])
assert_type(model.denoise([[1, 2]], max_iter=3), NDArray[Any])
assert_type(model.eigenvalues_, NDArray[Any])
assert_type(kpca.load("model.npz").transform(X), NDArray[Any])
assert_type(kpca.NoveltyDetector().fit(X).predict(X), NDArray[Any])
kpca.KernelPCA(kernel="rfb")  # error
kpca.KernalPCA()  # error
model.denoise(X, iterations=3)  # error
"""


def test_a_users_code_is_checked_by_its_types(tmp_path):
    (tmp_path / "user.py").write_text(USER_CODE)
    # kpca's own check of its source is in CI, and torch would take a minute to read.
    skipped = "[mypy-torch.*,triton.*,dask.*,onnx.*,matplotlib.*,narwhals.*,polars.*]"
    options = "follow_imports = skip\nfollow_imports_for_stubs = True"
    (tmp_path / "mypy.ini").write_text(f"[mypy]\n{skipped}\n{options}\n")
    command = [sys.executable, "-m", "mypy", "--strict", "user.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    lines = [line for line in output.stdout.splitlines() if ": error" in line]
    assert {line.split(": ")[0] for line in lines} == {
        f"user.py:{number}"
        for number, line in enumerate(USER_CODE.splitlines(), 1)
        if line.endswith("# error")
    }, output.stdout
