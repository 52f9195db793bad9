"""From an estimator's parameters and a batch of rows to a stream."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.arrays import Rows
from .._data.objects import holds_objects, object_rows
from .._data.validation import (
    as_rows,
    check_column_names,
    check_width,
    column_names,
    new_rows,
)
from .._fitting.features.interface import Plan
from .._fitting.features.methods import METHODS
from .._fitting.streaming.source import Batch, read_batch
from .._fitting.streaming.stream import Goal, Stream
from .._kernels.kernel import Kernel
from .kernels import snapshot
from .parameters import given_landmarks, seed_from


def read_training_batch(X: object, sample_weight: object, kernel: object) -> Batch:
    has_objects = callable(kernel) and holds_objects(X)
    return read_batch(X, sample_weight, object_rows if has_objects else as_rows)


def first_batch(
    parameters: Mapping[str, Any],
    X: object,
    sample_weight: object,
    make_kernel: Callable[[Rows], Kernel],
    goal: Goal,
) -> tuple[Stream, Batch]:
    """Give an empty stream for rows like X's, and X as a batch for it."""
    batch = read_training_batch(X, sample_weight, parameters["kernel"])
    rows, names = batch.rows, column_names(X)
    given = given_landmarks(parameters, rows.shape[1], names)
    plan = Plan(
        parameters["method"],
        make_kernel(rows),
        int(parameters["n_basis"]),
        _rule(parameters["landmarks"]) if given is None else given.copy(),
        seed_from(parameters["random_state"]),
    )
    METHODS[plan.method].require_kernel(plan.kernel)
    return Stream(plan, rows.shape[1], names, _settings(parameters), goal), batch


def next_batch(
    stream: Stream,
    parameters: Mapping[str, Any],
    X: object,
    sample_weight: object,
    goal: Goal,
) -> tuple[Stream, Batch]:
    """Give the stream with its latest goal, and X as a batch for it."""
    if changed := [
        n for n, old in stream.settings.items() if not _same(parameters[n], old)
    ]:
        raise ValueError(
            f"{', '.join(changed)} changed after the first batch. Set it back, or "
            "start again with fit or a new estimator."
        )
    check_column_names(X, stream.names)
    read = object_rows if stream.plan.kernel.takes_objects else new_rows
    batch = read_batch(X, sample_weight, read)
    check_width(batch.rows, stream.n_features)
    return replace(stream, goal=goal), batch


def _rule(landmarks: object) -> str:
    """The Fourier method ignores an array of landmarks, so it need not keep one."""
    return landmarks if isinstance(landmarks, str) else "kmeans"


def _settings(parameters: Mapping[str, Any]) -> dict[str, object]:
    names = "method", "kernel", "gamma", "degree", "coef0", "n_basis", "kernel_params"
    return {name: snapshot(parameters[name]) for name in names}


def _same(ours: object, theirs: object) -> bool:
    if isinstance(ours, Mapping) and isinstance(theirs, Mapping):
        return ours.keys() == theirs.keys() and all(
            _same(ours[k], theirs[k]) for k in ours
        )
    return ours is theirs or np.array_equal(np.asarray(ours), np.asarray(theirs))
