"""Fast, accurate kernel principal component analysis at any size.

KernelPCA           the estimator, a drop-in for scikit-learn's
NoveltyDetector     flags rows that are unlike the training rows
Model, load         a fitted model, saved and served without scikit-learn
gram                the kernel matrix itself
blockwise           marks a kernel function that takes blocks of rows
plot                figures of spectra, scores and alarms
show_config         the build and its threads, for a bug report
ConvergenceWarning  lists the pre-images that ran out of iterations

Names that serving a saved model does not need load on first use, so it imports neither
scikit-learn nor matplotlib.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._model.loading import load
from ._model.model import Model
from ._runtime.report import ConvergenceWarning

__all__ = [
    "ConvergenceWarning",
    "KernelPCA",
    "Model",
    "NoveltyDetector",
    "blockwise",
    "gram",
    "load",
    "show_config",
]

if TYPE_CHECKING:
    from . import plot as plot
    from ._api.config import show_config
    from ._api.estimator import KernelPCA
    from ._api.gram import gram
    from ._api.kernels import blockwise
    from ._api.novelty import NoveltyDetector

    __version__: str
else:
    _HOMES = {
        "KernelPCA": "estimator",
        "NoveltyDetector": "novelty",
        "blockwise": "kernels",
        "gram": "gram",
        "show_config": "config",
    }

    # A type checker that saw this function would accept any misspelt name.
    def __getattr__(name: str) -> object:
        if name in _HOMES:
            module = import_module(f"._api.{_HOMES[name]}", __name__)
            return globals().setdefault(name, getattr(module, name))
        if name == "plot":
            return import_module(".plot", __name__)
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "plot", "__version__"]
