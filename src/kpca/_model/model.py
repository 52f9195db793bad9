"""What every fit ends in, and the methods that serve it."""

__lazy_modules__ = ["kpca._model.detector.record"]

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from .._data.arrays import (
    Array,
    Rows,
    dense,
    detach_tensor,
    frozen,
    is_dask,
    namespace,
    place,
)
from .._data.frames import labelled
from .._data.signatures import row_method
from .._kernels.given import CallableKernel
from .._kernels.kernel import Kernel
from .detector.record import Detector
from .expansion import Expansion, Subspace
from .files import FilePath, refusing, write_state
from .members import (
    Members,
    State,
    name_members,
    prefixed,
    versioned,
)
from .methods import on_any_rows
from .state import file_fields, model_fields

# Searches and gradients are imported on first use, which shortens a cold start.
if TYPE_CHECKING:
    from onnx import ModelProto

    from .preimages.impute import Spectrum
    from .preimages.search import Search


# An alias is evaluated lazily, so `inspect.signature` works without onnx.
type OnnxModel = ModelProto


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted kernel PCA: immutable, thread-safe, and free of scikit-learn.

    `kpca.load` returns one. Its methods give the same results as those of the
    estimator that was saved, whose docstrings describe them in full.

    Attributes
    ----------
    eigenvalues : ndarray of shape (n_components,)
        Of the centred kernel matrix, falling.
    n_features : int
        The number of columns that rows must have.
    feature_names : tuple of str or None
        Their names, if the training rows had any.

    Examples
    --------
    >>> import kpca
    >>> model = kpca.KernelPCA(1).fit([[0, 0], [3, 4]]).model_
    >>> model.transform([[0, 0]])
    array([[2.5]])
    """

    subspace: Subspace
    method: str
    eigenvalues: Array
    # The sum of all positive eigenvalues. Where that takes work, as for an indefinite
    # kernel, this is a function, which is called when the sum is first needed.
    trace: float | Callable[[], float]
    n_samples: float  # With sample weights, this is their sum.
    n_features: int
    sparse: bool = False  # The training rows were sparse.
    feature_names: tuple[str, ...] | None = None
    inverse: Expansion | None = None  # This is the learned map from scores to rows.
    detector: Detector | None = None

    def __post_init__(self) -> None:
        vars(self)["eigenvalues"] = frozen(self.eigenvalues)

    def __getstate__(self) -> State:
        return versioned(self.members())

    def __setstate__(self, state: State) -> None:
        with refusing("This pickle of a kpca.Model cannot be read"):
            vars(self).update(vars(Model.restore(Members.of(state))))

    def __repr__(self) -> str:
        return (
            f"<kpca.Model: {self.method} {self.kernel.name}, {self.n_features} columns "
            f"to {self.n_components} components>"
        )

    @property
    def kernel(self) -> Kernel:
        return self.subspace.kernel.underlying

    @property
    def n_components(self) -> int:
        return self.subspace.width

    @cached_property
    def eigenvalue_sum(self) -> float:
        """The sum of all positive eigenvalues, whether they were kept or not."""
        return float(self.trace() if callable(self.trace) else self.trace)

    @property
    def explained_variance(self) -> Array:
        # An effective sample size below 2 leaves no degree of freedom to spare.
        return self.eigenvalues / max(self.n_samples - 1, min(self.n_samples, 1))

    @property
    def explained_variance_ratio(self) -> Array:
        total = self.eigenvalue_sum
        return self.eigenvalues / (total if total > 0 else np.inf)

    @on_any_rows(gives="n_components")
    def transform(self, X: Rows) -> Array:
        """The scores of each row."""
        return self._map(self.subspace, X, "transform")

    @on_any_rows()
    def reconstruction_error(self, X: Rows) -> Array:
        """Each row's squared distance, in feature space, from the components' span.

        A detector gives its whole distance, which `limit` bounds.
        """
        if self.detector is not None and self.detector.scorer is not None:
            return self._distances(X)
        if self.kernel.is_precomputed:
            raise ValueError(
                "The reconstruction error needs k(x, x), which a precomputed kernel "
                "does not give. Pass the rows, and a named or callable kernel."
            )
        return self._map(lambda X: self.subspace.locate(X)[1].clip(min=0), X, "errors")

    @on_any_rows()
    def hotelling_t2(self, X: Rows) -> Array:
        """Each row's sum of squared scores over their variances."""
        inverse = 1 / np.where(self.eigenvalues > 0, self.explained_variance, np.inf)
        return self._map(lambda X: self.subspace(X) ** 2 @ place(inverse, X), X, "T²")

    @on_any_rows()
    def score_samples(self, X: Rows) -> Array:
        """A detector's negated distance from normal: the lower, the more novel."""
        return -self._distances(X)

    def _distances(self, X: Rows) -> Array:
        detector, _ = self._watching()
        scores = partial(detector.scores, self.subspace)
        return self._map(scores, X, "scores", missing=detector.scorer is not None)

    @row_method
    def decision_function(self, X: object) -> Array:
        """`score_samples` plus the `limit`, which is negative for novel rows."""
        return self.score_samples(X) + self.limit

    @row_method
    def predict(self, X: object) -> Array:
        """-1 for each novel row and 1 for the others, by a detector's limit."""
        return 1 - 2 * (self.score_samples(detach_tensor(X)) < -self.limit)

    @row_method
    def contributions(self, X: object) -> Array:
        """Each column's share of a detector's score, or of the error's gradient."""
        shares = self._shares(X)
        return shares if self.detector is None else labelled(shares, X)

    @on_any_rows(gives="n_features", public_name="contributions")
    def _shares(self, X: Rows) -> Array:
        if self.detector is not None and (scorer := self.detector.scorer) is not None:
            falls = partial(scorer.shares, self.subspace)
            return self._map(falls, X, "contributions", missing=True)
        from .gradients.explain import shares_function

        shares = shares_function(self.subspace, self.sparse)
        return self._map(shares, X, "contributions")

    @property
    def limit(self) -> float:
        """A detector's limit on the distance, which is the negated `score_samples`."""
        return self._watching()[1]

    def with_false_alarm_rate(self, rate: float) -> Model:
        """A detector's model, with the limit for another share of false alarms."""
        return replace(self, detector=self._watching()[0].with_false_alarm_rate(rate))

    def _watching(self) -> tuple[Detector, float]:
        if self.detector is None or self.detector.limit is None:
            raise ValueError(
                "Only the model of a NoveltyDetector has a score, and a limit to "
                "predict by."
            )
        return self.detector, self.detector.limit

    @on_any_rows(gives="n_features")
    def denoise(
        self, X: Rows, *, max_iter: int = 500, tol: float | None = None
    ) -> Array:
        """The pre-image of each row's projection, searched from the row itself."""
        with self._search(max_iter, tol) as search:
            return self._map(lambda X: self._unscaled(search.denoise(X)), X, "denoise")

    @on_any_rows(gives="n_features")
    def impute(
        self, X: Rows, *, max_iter: int = 500, tol: float | None = None
    ) -> Array:
        """Each row with its NaN filled by the pre-image, its known cells held fixed."""
        with self._search(max_iter, tol) as search:

            def block(X: Rows) -> Array:
                X, xp = dense(X), namespace(X)
                scaled = X if self.detector is None else self.detector.scaled(X)
                filled = self._unscaled(
                    search.impute(scaled, self._spectrum, self._copies)
                )
                return xp.where(xp.isnan(X), filled, X)

            return self.subspace.map(block, X, "impute", missing=True)

    @row_method
    def jacobian(self, X: object) -> Array:
        """The slope of each score along each column: rows by components by columns."""
        slopes: Any = self._flat_jacobian(X)
        shape = self.n_components, self.n_features
        if not is_dask(slopes):
            return slopes.reshape(len(slopes), *shape)
        return slopes.map_blocks(
            lambda block: block.reshape(len(block), *shape),
            chunks=(slopes.chunks[0], *zip(shape)),
            new_axis=2,
            meta=np.empty((0, *shape), slopes.dtype),
        )

    @on_any_rows(gives="_jacobian_entries", public_name="jacobian")
    def _flat_jacobian(self, X: Rows) -> Array:
        from .gradients.explain import jacobian_function

        jacobian = jacobian_function(self.subspace, self.sparse)
        scaling = self.detector.scaling if self.detector else None

        def block(X: Rows) -> Array:
            slopes = jacobian(X)
            if scaling is not None:
                slopes = slopes / place(scaling.scale, X)
            return slopes.reshape(X.shape[0], -1)

        return self._map(block, X, "jacobian")

    @property
    def _jacobian_entries(self) -> int:
        return self.n_components * self.n_features

    def _search(self, max_iter: int, tol: float | None) -> Search:
        from .preimages.search import Search

        return Search(self.subspace, self.sparse, max_iter, tol)

    @cached_property
    def _copies(self) -> Array:
        """The training rows that each basis row stands for, and at least one."""
        if self.method != "exact":
            return np.ones(self.subspace.size)
        return (self.subspace.mean_weights * self.n_samples).clip(min=1)

    def _spectrum(self) -> Spectrum:
        from .preimages.impute import Spectrum

        rest = self.eigenvalue_sum - self.eigenvalues.sum()
        return Spectrum(self.eigenvalues / self.n_samples, rest / self.n_samples)

    @on_any_rows(takes="n_components", gives="n_features")
    def inverse_transform(
        self, X: Rows, *, max_iter: int = 500, tol: float | None = None
    ) -> Array:
        """A row for each row of scores: by the learned map, or else the pre-image."""
        if learned := self.inverse:
            return learned.map(lambda Z: self._unscaled(learned(Z)), X, "rows")
        with self._search(max_iter, tol) as search:
            return self.subspace.map(
                lambda Z: self._unscaled(search.invert(Z)), X, "rows"
            )

    def truncate(self, n_components: int) -> Model:
        """The first `n_components` alone, without any learned inverse or limit."""
        if (
            not isinstance(n_components, Integral)
            or not 0 < n_components <= self.n_components
        ):
            raise ValueError(
                f"n_components must be an integer from 1 to the model's "
                f"{self.n_components}; got {n_components!r}."
            )
        return replace(
            self,
            subspace=self.subspace.truncate(n_components),
            eigenvalues=self.eigenvalues[:n_components],
            inverse=None,
            detector=self.detector and self.detector.truncated(),
        )

    def save(self, path: FilePath) -> None:
        """Write the model to `path`, atomically. `kpca.load` reads it."""
        if isinstance(self.kernel, CallableKernel):
            raise ValueError(
                "A callable kernel cannot be saved, because model files hold no code. "
                "Use a named or precomputed kernel, or pickle the estimator."
            )
        state = versioned(self.members())
        with refusing("This model cannot be saved"):
            file_fields(Members.of(state))
        write_state(state, path)

    def to_onnx(self, dtype: DTypeLike | None = None) -> OnnxModel:
        """Export the model as an ONNX graph, whose input "X" has that `dtype`."""
        from .export import build_onnx_model

        return build_onnx_model(self, dtype)

    def _map(
        self,
        function: Callable[[Rows], Array],
        X: Rows,
        label: str,
        missing: bool = False,
    ) -> Array:
        """Apply a function to blocks of rows, after a detector's scaling."""
        if (detector := self.detector) is None:
            return self.subspace.map(function, X, label, missing)
        return self.subspace.map(
            lambda X: function(detector.scaled(X)), X, label, missing
        )

    def _unscaled(self, X: Array) -> Array:
        return X if self.detector is None else self.detector.unscaled(X)

    def members(self) -> State:
        """List the arrays and numbers that a file or pickle holds."""
        return {
            **self.subspace.members(),
            "method": self.method,
            "eigenvalues": self.eigenvalues,
            "trace": self.eigenvalue_sum,
            "n_samples": self.n_samples,
            "n_features": self.n_features,
            "sparse": self.sparse,
            **name_members(self.feature_names),
            **prefixed("inverse", self.inverse.members() if self.inverse else {}),
            **prefixed("detector", self.detector.members() if self.detector else {}),
        }

    @staticmethod
    def restore(members: Members) -> Model:
        """Check those members, and build the model again."""
        return Model(**model_fields(members))


# Pickles and help() name the public module, and so do not depend on the layout.
Model.__module__ = "kpca"
