"""Settings for every test, and for the processes that tests start."""

import os

import pytest

# Both libraries report their use over the network unless told not to before import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

# `pytest -m core` collects only these, so it does not import optional dependencies.
CORE_MODULES = {
    "test_approximate",
    "test_compress",
    "test_concurrency",
    "test_config",
    "test_estimator",
    "test_exact",
    "test_gram",
    "test_kernels",
    "test_lapack",
    "test_linear",
    "test_migrate",
    "test_novelty",
    "test_pickles",
    "test_precomputed",
    "test_preimages",
    "test_sklearn_suite",
    "test_solvers",
    "test_storage",
    "test_vector_maths",
}


def pytest_ignore_collect(collection_path, config):
    is_test_module = collection_path.match("test_*.py")
    if config.option.markexpr == "core" and is_test_module:
        return collection_path.stem not in CORE_MODULES
    return None


def pytest_itemcollected(item):
    if item.path.stem in CORE_MODULES:
        item.add_marker(pytest.mark.core)
