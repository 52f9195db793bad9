"""From a detector's parameters and rows to the `Recipe` that fits it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone

from .._data.arrays import (
    FLOAT32,
    Rows,
    as_float64,
    device_of,
    is_sparse,
    is_sparse_matrix,
    sparse_rows,
    to_device,
)
from .._fitting.detector.calibration import EXACT_ROWS, Recipe
from .._fitting.detector.columns import are_codes, are_names
from .._fitting.detector.held_out import telling_components
from .estimator import KernelPCA
from .kernels import kernel_class
from .parameters import check_parameters, given_landmarks

# On 7,000 real rows these found as much as an exact fit of 2,000. Twice as many added
# under one point of AUC, at four times the cost.
LANDMARKS = 500


def check_estimator(estimator: object) -> None:
    if not isinstance(estimator, KernelPCA):
        kind = type(estimator)
        raise ValueError(
            "estimator must be None or a kpca.KernelPCA; got a "
            f"{kind.__module__}.{kind.__name__}."
        )
    check_parameters(vars(estimator))
    if not kernel_class(estimator.kernel).gives_distances:
        raise ValueError(
            "estimator must be a KernelPCA whose kernel gives distances in feature "
            f'space, and a {estimator.kernel} one does not. Use kernel="rbf".'
        )


def make_recipe(
    parameters: Mapping[str, Any], X: object, rows: Rows, names: tuple[str, ...] | None
) -> Recipe[KernelPCA]:
    """The parameters are checked, and `rows` are X as it was read."""
    estimator = parameters["estimator"] or _default_estimator(rows.shape[0])
    kernel = kernel_class(estimator.kernel)
    codes = not kernel.is_built_in and are_codes(rows)
    continuous = not (codes or kernel.needs_non_negative)
    return Recipe(
        learn=_Learner(estimator, X, codes, trims=parameters["estimator"] is None),
        landmarks=given_landmarks(vars(estimator), rows.shape[1], names),
        keeps_all=estimator.method == "exact" and estimator.n_components is None,
        standardize=parameters["standardize"] and continuous,
        shuffle=parameters["shuffle"],
        screen=parameters["screen"],
        continuous=continuous,
        measured=not (codes and are_names(rows)),
    )


def _default_estimator(count: int) -> KernelPCA:
    """This kernel levels off more slowly than rbf, so it ranks outlying rows too."""
    return KernelPCA(
        kernel="rational_quadratic",
        gamma="median",
        method="exact" if count <= EXACT_ROWS else "nystrom",
        n_basis=LANDMARKS,
    )


@dataclass(frozen=True)
class _Learner:
    template: KernelPCA
    X: object  # The estimator gets its rows in the form that these have.
    codes: bool  # The rows are whole numbers or objects, for a callable.
    trims: bool  # Components that move no distance are dropped.

    def __call__(
        self, rows: Rows, landmarks: Rows | None, gamma: float | None
    ) -> KernelPCA:
        estimator: KernelPCA = clone(self.template)
        if landmarks is not None:
            estimator.landmarks = self._as_given(landmarks)
        if gamma is not None and isinstance(estimator.gamma, str):
            estimator.gamma = gamma
        model = estimator.fit(self._as_given(rows)).model_
        if self.trims and (count := telling_components(model)) < model.n_components:
            return estimator.truncate(count)
        return estimator

    def _as_given(self, rows: Rows) -> Any:
        if rows.dtype == object:
            return rows[:, 0]
        if rows.dtype == FLOAT32:  # The distance divides by variances below its digits.
            rows = as_float64(rows)
        if is_sparse(self.X):
            rows = rows.astype(self.X.dtype) if self.codes else rows
            return sparse_rows(rows, is_sparse_matrix(self.X))
        return to_device(rows, device_of(self.X))
