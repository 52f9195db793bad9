"""What a fit is asked for, and its result, whatever its method."""

__lazy_modules__ = ["kpca._fitting.features.accuracy", "kpca._fitting.inverse"]

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._data.arrays import FLOAT32, FLOAT64, Array, Rows
from .._kernels.kernel import Kernel
from .._linalg.columns import scale_columns
from .._model.members import (
    BOOLEAN,
    DOUBLE,
    TEXT,
    Members,
    State,
    prefixed,
    row_members,
)
from .._model.model import Model
from .._runtime.memory import Budget
from .._runtime.threads import Job, blas_threads
from .features.accuracy import approximation_error
from .inverse import learn_inverse
from .resolution import require_resolved


@contextmanager
def working(job: Job, kernel: Kernel) -> Iterator[None]:
    """The setting for a fit's arithmetic, where an overflow is the kernel's fault."""
    with job, blas_threads(), np.errstate(all="ignore"):
        try:
            yield
        except FloatingPointError:
            raise kernel.overflow_error() from None


@dataclass(frozen=True)
class Fit:
    """A model, and what the estimator shows or needs beside it."""

    model: Model
    dtype: np.dtype  # The training rows had it.
    rows: Rows  # These are the training rows, or an approximate method's sample.
    eigenvectors: Array | None = None  # Only an exact fit has them.
    alpha: float | None = None  # This is the learned inverse's ridge, if there is one.
    row_weights: Array | None = None  # These go with `rows`. None means all ones.
    masses: Array | None = None  # Each row of a sample stands for this much weight.
    compression_error: float | None = None  # Only a compressed fit has one.
    known_error: float = 0.0  # This is the part of `error` that no sample shows.
    solver: str | None = None  # Pickles before version 3 do not record it.

    @property
    def has_sample(self) -> bool:
        """False after a pickle of a Fourier fit, which stores no rows."""
        return bool(self.rows.shape[0])

    @property
    def was_read(self) -> bool:
        """Whether the user has seen anything of it, so that its signs must last."""
        return bool(vars(self).get("_was_read"))

    def read(self) -> Fit:
        vars(self)["_was_read"] = True
        return self

    @cached_property
    def error(self) -> float:
        """The estimated relative error of the eigenvalues."""
        if self.masses is None or self.row_weights is None:
            return self.known_error
        sample = self.rows, self.masses, self.row_weights
        return approximation_error(self.model, *sample) + self.known_error

    def scores(self) -> Array:
        """Give the scores of `rows`."""
        if self.eigenvectors is None:
            return self.model.transform(self.rows)
        scores = np.empty(self.eigenvectors.shape, self.dtype)
        return scale_columns(self.eigenvectors, np.sqrt(self.model.eigenvalues), scores)

    def finished(
        self, names: tuple[str, ...] | None, alpha: float | None, budget: Budget
    ) -> Fit:
        """Add the column names, and a learned inverse if `alpha` is given."""
        self.model.kernel.require_finite(self.model.eigenvalues, self.dtype)
        require_resolved(self.model, self.rows)
        if names is None and alpha is None:
            return self
        inverse = None
        if alpha is not None:
            problem = self.model.kernel, self.scores(), self.rows
            inverse = learn_inverse(*problem, alpha, budget, self.inverse_weights)
        model = replace(self.model, feature_names=names, inverse=inverse)
        return replace(self, model=model, alpha=alpha)

    @property
    def inverse_weights(self) -> Array | None:
        """The rows' weights in the learned inverse."""
        if self.masses is None or self.row_weights is None:
            return self.row_weights
        # A sample has favoured heavy and rare rows already.
        return self.masses * (self.row_weights.sum() / self.masses.sum())

    def truncate(self, count: int, budget: Budget) -> Fit:
        model = self.model.truncate(count)
        vectors = self.eigenvectors
        smaller = replace(
            self,
            model=model,
            eigenvectors=None if vectors is None else vectors[:, :count].copy(),
        )
        return smaller.finished(model.feature_names, self.alpha, budget)

    def members(self) -> State:
        shared = self.rows is self.model.subspace.basis
        return {
            **prefixed("model", self.model.members()),
            "float32": self.dtype == FLOAT32,
            "rows_are_basis": shared,
            **row_members("rows", None if shared else self.rows),
            "row_weights": self.row_weights,
            "masses": self.masses,
            "compression_error": self.compression_error,
            "known_error": self.known_error,
            "solver": self.solver,
            "was_read": self.model.method != "exact" and self.was_read,
            "eigenvectors": self.eigenvectors,
            "alpha": None if self.alpha is None else float(self.alpha),
        }

    @classmethod
    def restore(cls, members: Members) -> Fit:
        model = Model.restore(members.nested("model"))
        rows = model.subspace.basis
        if not members.take("rows_are_basis", BOOLEAN) or rows is None:
            rows = members.required_rows("rows", None, model.n_features)
        count = rows.shape[0] or None  # A removed sample may leave its weights.
        fit = cls(
            model,
            FLOAT32 if members.take("float32", BOOLEAN) else FLOAT64,
            rows,
            members.optional("eigenvectors", DOUBLE, None, model.n_components),
            members.optional("alpha", DOUBLE),
            members.optional("row_weights", DOUBLE, count),
            members.optional("masses", DOUBLE, count),
            members.optional("compression_error", DOUBLE),
            members.take("known_error", DOUBLE),
            members.optional("solver", TEXT),
        )
        # Version 2 stored the sampling variance of transfers in place of their error.
        if variance := members.optional("doubt", DOUBLE):
            with working(Job(), model.kernel):
                fit = replace(fit, known_error=(fit.error * variance) ** 0.5)
        if members.take("was_read", BOOLEAN):
            fit.read()
        members.finish()
        return fit
