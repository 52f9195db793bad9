"""`KernelPCA`: parameters in, a `Model` out, and no arithmetic."""

__lazy_modules__ = [
    "kpca._fitting.compress",
    "kpca._fitting.inverse",
]

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils import Tags

from .._data.arrays import (
    Array,
    detach_tensor,
    device_of,
    host,
    is_dask,
    is_sparse,
    is_sparse_matrix,
    to_device,
)
from .._data.signatures import row_method
from .._data.validation import check_no_gradient, column_names, floats, own_copy
from .._fitting.compress import compress
from .._fitting.exact.precomputed import check_not_triangular, require_matrix
from .._fitting.exact.training import fit_rows
from .._fitting.fit import Fit, working
from .._fitting.inverse import require_inverse_memory
from .._fitting.streaming.sizes import Sizes
from .._fitting.streaming.source import Batch
from .._fitting.streaming.stream import Goal, Stream
from .._kernels.names import KernelName
from .._linalg.request import Request
from .._runtime.memory import Budget, TooLargeError, parse_bytes
from .._runtime.threads import Job
from .batches import first_batch, next_batch, read_training_batch
from .descriptors import streaming_only
from .kernels import kernel_class
from .output import chosen_output
from .parameters import Gamma, check_parameters, seed_from
from .subclassing import Subclassable


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Subclassable):
    """Kernel principal component analysis, as a drop-in for scikit-learn's.

    Parameters
    ----------
    n_components : int, float or None, default=None
        How many components to keep. A fraction between 0 and 1 keeps enough to explain
        that share of the variance. None keeps all whose eigenvalue is positive.
    kernel : str or callable, default="linear"
        One of "linear", "cosine", "poly" (or "polynomial"), "sigmoid", "tanimoto",
        "rbf", "laplacian", "matern", "rational_quadratic", "chi2", "precomputed" and
        "precomputed_distance". A callable takes two rows and returns a number, unless
        it is marked by `kpca.blockwise` or is a kernel object of scikit-learn's
        Gaussian processes. With a callable, the rows may be any objects.
    gamma : float, array-like, "median", "scale" or None, default=None
        The kernel's coefficient. A kernel of distances also takes one for each column.
        None is 1 over the number of columns, but 1 for chi2. "median" is 1 over the
        median non-zero distance in a fixed sample of 512 rows; that distance is the one
        that gamma multiplies. "scale" is 1 over the sum of the columns' variances.
    degree : float, default=3
        The power of the poly kernel.
    coef0 : float, default=1
        The constant of the poly and sigmoid kernels.
    kernel_params : dict, default=None
        ``nu`` for matern (0.5, 1.5 or 2.5; by default 1.5), ``alpha`` for
        rational_quadratic (by default 1), or a callable's keyword arguments.
    alpha : float, default=1.0
        The ridge of the learned inverse.
    fit_inverse_transform : bool, default=False
        Whether to learn a map from scores to rows, which `inverse_transform` then uses
        in place of pre-images.
    eigen_solver : str, default="auto"
        "auto" selects a solver from the problem's shape. "lapack", "low_rank",
        "davidson" and "lanczos" name the one to try first. Of scikit-learn's names,
        "dense" is "lapack", and "arpack" and "randomized" select among the others.
    tol : float, default=0
        The iteration stops when each residual is below this share of its eigenvalue.
        0 means 1e-9 in float64 and 1e-4 in float32.
    max_iter : int, default=None
        Restarts of the iteration before it raises RuntimeError. None means 1000.
    iterated_power : int or "auto", default="auto"
        Accepted for compatibility. `tol` sets the accuracy.
    remove_zero_eig : bool, default=False
        Whether to drop components whose eigenvalue is zero.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the landmarks and frequencies. None is a fixed seed, so fits repeat.
    copy_X : bool, default=True
        Whether an exact fit keeps its own copy of the rows. Without one, the model
        follows any later change to them, and packs them afresh for each call.
    n_jobs : int, default=None
        The most threads to use. None and -1 mean all usable cores, -2 all but one.
    method : {"exact", "nystrom", "fourier"}, default="exact"
        The two approximations take time linear in the rows, and constant memory.
    n_basis : int, default=1000
        The number of landmarks (at most one for each row), or of Fourier features
        (rounded down to pairs).
    landmarks : "kmeans", "uniform" or array-like, default="kmeans"
        How Nyström chooses its landmarks, or the landmarks themselves.
    max_memory : int, str or None, default=None
        The working memory of a fit, in bytes or as text such as "500MB". None takes
        half of what is free, times this call's share of the cores. Kernel tiles that do
        not fit are recomputed, to the same result.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components,)
        The eigenvalues of the centred kernel matrix, falling.
    eigenvectors_ : ndarray of shape (n_rows, n_components)
        Its eigenvectors. Exact fits only. Rows of weight 0 are left out.
    n_components_ : int
        How many components were kept.
    components_ : ndarray of shape (n_components, n_features)
        The axes among the columns, as in PCA. Linear and cosine kernels only.
    explained_variance_ : ndarray of shape (n_components,)
        The variance of each component's scores.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Their shares of the whole variance in feature space.
    approximation_error_ : float
        The estimated relative error of `eigenvalues_`, taken together. 0 if exact.
    compression_error_ : float
        The relative error of the scores. Only the result of `compress` has it.
    solver_ : {"lapack", "low_rank", "davidson", "lanczos"}
        The eigensolver that found the components.
    gamma_ : float or ndarray
        The value that `gamma` stood for.
    X_fit_ : ndarray or sparse matrix of shape (n_rows, n_features)
        The training rows. Exact fits only.
    landmarks_ : ndarray or sparse matrix of shape (n_landmarks, n_features)
        Nyström fits only.
    dual_coef_, intercept_, X_transformed_fit_ : ndarray
        The learned inverse's coefficients and constant, and the scores that it was
        fitted to.
    model_ : Model
        The fitted model, as `kpca.load` would return it.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if the training rows had named columns.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from kpca import KernelPCA
    >>> X, _ = load_digits(return_X_y=True)
    >>> model = KernelPCA(8, kernel="rbf", gamma="median")
    >>> model.fit_transform(X).shape
    (1797, 8)
    >>> model.denoise(X[:5]).shape
    (5, 64)
    """

    # This is all that scikit-learn 1.10's AutoRequestMixin does; 1.9 lacks that class.
    _auto_request_sample_weight = True

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        kernel: KernelName | Callable[..., object] = "linear",
        gamma: Gamma = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: int | Literal["auto"] = "auto",
        remove_zero_eig: bool = False,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
        method: Literal["exact", "nystrom", "fourier"] = "exact",
        n_basis: int = 1000,
        landmarks: Literal["kmeans", "uniform"] | ArrayLike = "kmeans",
        max_memory: float | str | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.alpha = alpha
        self.fit_inverse_transform = fit_inverse_transform
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.iterated_power = iterated_power
        self.remove_zero_eig = remove_zero_eig
        self.random_state = random_state
        self.copy_X = copy_X
        self.n_jobs = n_jobs
        self.method = method
        self.n_basis = n_basis
        self.landmarks = landmarks
        self.max_memory = max_memory
        self.verbose = verbose

    def fit(
        self, X: object, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the model. If that fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            For a precomputed kernel, the square kernel matrix.
        y : ignored
        sample_weight : array-like of shape (n_rows,), default=None
            A whole weight counts as that many copies of its row, and 0 drops it.
        """
        request, names, stream = self._request(device_of(X)), column_names(X), None
        if self.method == "exact":
            try:
                fit = self._fit_exactly(X, sample_weight, request, names)
            except TooLargeError as error:
                if self._fits_nystrom(X, request):
                    error.args = (f'{error} method="nystrom" approximates it in less.',)
                raise
        else:
            stream, batch = self._start(X, sample_weight, request)
            stream, fit = stream.fitted(batch)
        self._solved, self._stream = fit, stream
        self._matrix_rows = is_sparse_matrix(X)
        self._forget_reports()
        self._set_input(X, fit.model.n_features, names)
        return self

    @streaming_only
    def partial_fit(
        self, X: object, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add a batch of rows to a Nyström or Fourier fit.

        Batches may have any size, and may be sorted or drift: landmarks and a rule for
        gamma follow the rows. The eigenproblem is solved when a result is next asked
        for, and components that were read keep their signs. A batch that is refused
        changes nothing.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
        y : ignored
        sample_weight : array-like of shape (n_rows,), default=None
            A whole weight counts as that many copies of its row, and 0 drops it.
        """
        request, stream = self._request(), vars(self).get("_stream")
        if stream is None and vars(self).get("_solved") is not None:
            raise ValueError(
                "This estimator holds an exact or compressed fit, which has no sums to "
                "add a batch to. Use sklearn.base.clone to start a new stream."
            )
        if stream is None:
            stream, batch = self._start(X, sample_weight, request)
            stream = stream.extended(batch)
        else:
            self._require_device(X)
            goal = Goal(request, self._alpha(X), self._job())
            stream, batch = next_batch(stream, vars(self), X, sample_weight, goal)
            stream = stream.extended(batch, self._solved)
        # A batch of zero weight changes nothing, and the fit's stream may hold no rows.
        solved = None if stream.is_in_progress else self._solved
        self._solved, self._stream = solved, stream
        self._matrix_rows = is_sparse_matrix(X)
        self._forget_reports()
        self._set_input(X, stream.n_features, stream.names)
        return self

    @row_method  # type: ignore[arg-type]
    def fit_transform(
        self,
        X: object,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Array:
        """Fit the model, and return the scores of X. The arguments are `fit`'s."""
        framed = chosen_output(self, X) != "default"
        if framed:  # A frame carries no gradient.
            X = detach_tensor(X)
        else:
            check_no_gradient("fit_transform", X, sample_weight)
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        # As in scikit-learn, a subclass's fit need neither take y nor return anything.
        self.fit(X, **params)
        # On Dask, only a lazy result follows the order in which the rows are computed.
        if (
            self._stream is not None
            or is_dask(X)
            or not (sample_weight is None or np.asarray(host(sample_weight)).all())
        ):
            scores = self._apply("transform", X)
        else:
            scores = to_device(self._fit.scores(), self._device)
        return host(scores) if framed else scores

    @row_method
    def transform(self, X: object) -> Array:
        """Project rows on the components, in constant working memory.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            For a precomputed kernel, the kernel between new and training rows.

        Returns
        -------
        ndarray of shape (n_rows, n_components)
            float32 if X is, and float64 otherwise.
        """
        if type(X) is not np.ndarray and chosen_output(self, X) != "default":
            # A frame carries no gradient, and cannot be on a GPU.
            return host(self._apply("transform", detach_tensor(X)))
        return self._apply("transform", X)

    @row_method
    def inverse_transform(
        self, X: object, *, max_iter: int = 500, tol: float | None = None
    ) -> Array:
        """Map scores back to rows.

        With ``fit_inverse_transform=True`` this is the learned map. Otherwise it is the
        pre-image, searched from the training row or landmark that fits best.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_components)
        max_iter, tol
            As for `denoise`.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
        """
        model = self.model_
        self._require_device(X)
        with self._job():
            return model.inverse_transform(X, max_iter=max_iter, tol=tol)

    @row_method
    def denoise(
        self, X: object, *, max_iter: int = 500, tol: float | None = None
    ) -> Array:
        """Replace each row by the pre-image of its projection, searched from the row.

        No result is further from the projection, in feature space, than the best
        training row or landmark. A `kpca.ConvergenceWarning` lists the rows that ran
        out of iterations.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
        max_iter : int, default=500
        tol : float, default=None
            A row is done when its step is below this share of the data's spread. None
            means 1e-6 in float64 and 1e-4 in float32.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
        """
        return self._apply_to_columns("denoise", X, max_iter=max_iter, tol=tol)

    @row_method
    def impute(
        self, X: object, *, max_iter: int = 500, tol: float | None = None
    ) -> Array:
        """Fill each NaN by the pre-image, with the row's known cells held fixed.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
        max_iter, tol
            As for `denoise`.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
        """
        return self._apply_to_columns("impute", X, max_iter=max_iter, tol=tol)

    @row_method
    def jacobian(self, X: object) -> Array:
        """Give the derivative of each score by each column, at each row.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows, n_components, n_features)
        """
        return self._apply("jacobian", X)

    def truncate(self, n_components: int) -> Self:
        """Return a new fitted estimator with only the first `n_components`."""
        with working(self._job(), self.model_.kernel):
            fit = self._fit.truncate(n_components, self._request().budget)
        return self._twin_with(fit, n_components=n_components)

    def compress(self, n_basis: int) -> Self:
        """Return a fitted estimator that gives nearly these scores from few landmarks.

        Its components have the same order and signs, so a model that was trained on
        the scores keeps working. It transforms faster, and its file is smaller.

        Parameters
        ----------
        n_basis : int
            The number of landmarks, which must exceed that of components.

        Returns
        -------
        KernelPCA
            Its `compression_error_` is the relative error of its scores. Its parameters
            are ours, so fitting it again gives an uncompressed model.

        Examples
        --------
        >>> import numpy as np
        >>> from kpca import KernelPCA
        >>> X = np.random.default_rng(0).standard_normal((2000, 3))
        >>> small = KernelPCA(3, kernel="rbf").fit(X).compress(200)
        >>> small.landmarks_.shape, small.compression_error_ < 0.001
        ((200, 3), True)
        """
        check_parameters({"n_basis": n_basis})
        budget, seed = self._request().budget, seed_from(self.random_state)
        with working(self._job(), self.model_.kernel):
            fit = compress(self._fit, int(n_basis), seed, budget)
        return self._twin_with(fit, _stream=None)

    def _twin_with(self, fit: Fit, **changes: object) -> Self:
        """Copy this estimator, with settings of its own and another fit."""
        twin = clone(self)
        vars(twin).update(vars(self) | vars(twin) | changes, _solved=fit)
        twin._forget_reports()  # noqa: SLF001
        return twin

    def _fit_exactly(
        self,
        X: object,
        sample_weight: object,
        request: Request,
        names: tuple[str, ...] | None,
    ) -> Fit:
        if kernel_class(self.kernel).is_precomputed:
            require_matrix(X)
        rows, weights = read_training_batch(X, sample_weight, self.kernel)
        triangle, copies, alpha = None, self.copy_X and not is_dask(X), self._alpha(X)
        if is_dask(X):
            from .._backends.cluster import gathered_rows
            from .._data.chunks import Chunks

            assert isinstance(rows, Chunks)
            rows, weights, triangle = gathered_rows(rows, request)
        if kernel_class(self.kernel).is_precomputed:
            check_not_triangular(rows)
        with self._job():
            kernel = self._make_kernel(X, rows)
            if alpha is not None:
                require_inverse_memory(kernel, rows.shape, alpha, request.budget)
            rows = own_copy(rows) if copies else floats(rows)
            fit = fit_rows(kernel, rows, weights, request, not self.copy_X, triangle)
        with working(self._job(), kernel):
            return fit.finished(names, alpha, request.budget)

    def _fits_nystrom(self, X: object, request: Request) -> bool:
        """Whether `method="nystrom"` would accept these rows within the budget."""
        parameters = vars(self) | {"method": "nystrom"}
        goal = Goal(request, None, self._job())
        try:
            stream, batch = first_batch(
                parameters, X, None, partial(self._make_kernel, X), goal
            )
            if not batch.is_lazy:
                Sizes.of(stream.plan, batch.rows, batch.size, request.budget)
        except ValueError:
            return False
        return True

    def _job(self) -> Job:
        return Job(self.n_jobs, self.verbose)

    def _request(self, device: str | None = None) -> Request:
        """Check the parameters, and gather those of the solver."""
        # A subclass with a kernel of its own may have names of its own.
        check_parameters(
            vars(self) | {"kernel": "linear"} if self._has_own_kernel else vars(self)
        )
        count = self.n_components
        if count is not None:
            count = int(count) if isinstance(count, Integral) else float(count)
        memory = None if self.max_memory is None else parse_bytes(self.max_memory)
        return Request(
            count,
            self.eigen_solver,
            self.tol,
            self.max_iter,
            self.remove_zero_eig,
            Budget(memory, device),
        )

    def _alpha(self, X: object) -> float | None:
        """The learned inverse's ridge, if one is asked for."""
        if not self.fit_inverse_transform:
            return None
        if kernel_class(self.kernel).is_precomputed:
            raise ValueError("Cannot fit_inverse_transform with a precomputed kernel.")
        if is_sparse(X):
            raise NotImplementedError(
                "fit_inverse_transform=True is not implemented for sparse rows. Fit "
                "dense rows instead."
            )
        return self.alpha

    def _start(
        self, X: object, sample_weight: object, request: Request
    ) -> tuple[Stream, Batch]:
        goal = Goal(request, self._alpha(X), self._job())
        kernel = partial(self._make_kernel, X)
        return first_batch(vars(self), X, sample_weight, kernel, goal)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        kind = kernel_class(self.kernel)
        tags.input_tags.sparse = kind.accepts_sparse
        tags.input_tags.pairwise = kind.is_precomputed
        tags.input_tags.positive_only = kind.needs_non_negative
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


# Pickles and help() name the public module, and so do not depend on the layout.
KernelPCA.__module__ = "kpca"
