"""Finding our estimator, and the rows that it gets, at the end of a pipeline."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol, runtime_checkable

from .._api.estimator import KernelPCA
from .._api.novelty import NoveltyDetector
from .._data.arrays import detach_tensor
from .._data.validation import column_names
from .._model.model import Model


@runtime_checkable
class Pipeline(Protocol):
    """What we use of a scikit-learn pipeline."""

    steps: list[tuple[str, Any]]

    def __getitem__(self, index: int | slice) -> Any: ...
    def __sklearn_clone__(self) -> object: ...


def last_step(model: object, X: object, fit: bool = False) -> tuple[Any, object]:
    """Give the estimator at the end of any pipelines, and X as it arrives there."""
    while isinstance(model, Pipeline):
        if len(model.steps) > 1:
            X = model[:-1].fit_transform(X) if fit else model[:-1].transform(X)
        model = model[-1]
    return _ours(model), detach_tensor(X)


def model_of(fitted: object) -> Model:
    while isinstance(fitted, Pipeline):
        fitted = fitted[-1]
    last = _ours(fitted)
    return last if isinstance(last, Model) else last.model_


def _ours(model: object) -> KernelPCA | NoveltyDetector | Model:
    if not isinstance(model, KernelPCA | NoveltyDetector | Model):
        raise ValueError(
            "The plots need a KernelPCA, NoveltyDetector or Model of kpca, or a "
            f"pipeline that ends in one; got {type(model).__module__}."
            f"{type(model).__name__}."
        )
    return model


def step_names(model: object, X: object, rows: object) -> Sequence[str] | None:
    """Name the columns of `rows`, which X has become at the end of any pipeline."""
    names = column_names(rows) or model_of(model).feature_names
    if names is None and column_names(X) and isinstance(model, Pipeline):
        # A step that cannot name its columns leaves them with their positions.
        with suppress(AttributeError):
            return list(model[:-1].get_feature_names_out(column_names(X)))
    return names
