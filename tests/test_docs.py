"""Every example in the docs and the docstrings runs."""

import doctest
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from matplotlib import pyplot

import kpca
from kpca import plot

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    return re.findall(
        r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


def has_dependencies(block):
    """onnxruntime lacks a build for Python 3.15; skl2onnx needs scikit-learn 1.9."""
    try:
        for module_name in re.findall(r"^from (onnxruntime|skl2onnx) ", block, re.M):
            import_module(module_name)
    except ImportError:
        return False
    return True


@pytest.mark.parametrize(
    "page", [p for p in PAGES if python_blocks(p)], ids=lambda p: p.name
)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    blocks = python_blocks(page)
    runnable_blocks = [block for block in blocks if has_dependencies(block)]
    code = "\n".join(runnable_blocks)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    (tmp_path / "page.py").write_text(code, "utf-8")
    done = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    if runnable_blocks != blocks:
        pytest.skip("the other blocks passed, but some need skl2onnx or onnxruntime")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def public_objects():
    pyplot.switch_backend("Agg")
    return [getattr(module, name) for module in (kpca, plot) for name in module.__all__]


@pytest.mark.parametrize(
    "public",
    [item for item in public_objects() if item is not kpca.ConvergenceWarning],
    ids=lambda item: item.__name__,
)
def test_each_public_name_has_an_example_that_runs(public, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(public, module=False, globs={}):
        runner.run(test)
    pyplot.close("all")
    assert runner.failures == 0 < runner.tries
