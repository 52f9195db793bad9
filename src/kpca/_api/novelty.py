"""`NoveltyDetector`: parameters in, a `Model` with a limit out."""

from copy import copy
from typing import Self

from sklearn.base import OutlierMixin
from sklearn.utils import Tags

from .._data.arrays import (
    Array,
    host,
    to_device,
)
from .._data.objects import holds_objects, object_rows
from .._data.signatures import row_method
from .._data.validation import as_rows, column_names, floats
from .._fitting.detector.fit import fit_detector
from .._model.members import Members, State
from .._model.model import Model
from .._runtime.threads import Job
from .base import ModelEstimator
from .estimator import KernelPCA
from .parameters import DETECTOR_RULES, check_parameters
from .recipe import check_estimator, make_recipe


class NoveltyDetector(OutlierMixin, ModelEstimator):
    """Learn what normal rows are like, and flag the rows that are not.

    A row's score is its Mahalanobis distance in a kernel's feature space, plus a linear
    one that keeps growing with the fault. The limit is a quantile of the scores that
    the training rows get when they are held out. Cells may be missing (NaN).

    Parameters
    ----------
    estimator : KernelPCA, default=None
        The model of feature space; it is cloned. Given landmarks are in the units of
        the rows. None means the rational quadratic kernel with
        ``gamma="median"``: exact up to 2,000 rows, and on 500 landmarks beyond.
        Its ``max_memory`` bounds each of its fits, but not the detector's own copies
        of the rows, which peak at about six times their size in float64.
    false_alarm_rate : float, default=0.01
        The share of normal rows to flag.
    standardize : bool, default=True
        Whether to scale each column to mean 0 and variance 1 first. Sparse rows are
        scaled but not shifted. Rows stay as given for the tanimoto and chi2 kernels,
        and for a callable on whole numbers or objects.
    shuffle : bool, default=False
        Whether the order of the rows means nothing. Use it for sorted data, and not for
        time series, whose neighbouring rows are alike.
    screen : bool, default=True
        Whether to set aside the training rows that have a gross cell, lie in a short
        fault episode, or are far from all the others. A warning counts them.

    Attributes
    ----------
    estimator_ : KernelPCA
        Fitted to the standardised training rows.
    limit_ : float
        A row is novel if `score_samples` is below ``-limit_``.
    offset_ : float
        ``-limit_``, as scikit-learn names it.
    excluded_ : ndarray of int
        The positions of the training rows that were set aside.
    model_ : Model
        The fitted model with its scales and limit, as `kpca.load` would return it.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if the training rows had named columns.

    Examples
    --------
    >>> import numpy as np
    >>> from kpca import NoveltyDetector
    >>> normal = np.random.default_rng(0).standard_normal((600, 3))
    >>> detector = NoveltyDetector().fit(normal)
    >>> detector.predict([[0, 0, 0], [0, 9, 0], [np.nan, 1, 0]])
    array([ 1, -1,  1])
    >>> int(detector.contributions([[0, 9, 0]]).argmax())
    1
    """

    limit_: float
    offset_: float
    _model: Model

    def __init__(
        self,
        estimator: KernelPCA | None = None,
        *,
        false_alarm_rate: float = 0.01,
        standardize: bool = True,
        shuffle: bool = False,
        screen: bool = True,
    ) -> None:
        self.estimator = estimator
        self.false_alarm_rate = false_alarm_rate
        self.standardize = standardize
        self.shuffle = shuffle
        self.screen = screen

    def fit(self, X: object, y: object = None) -> Self:
        """Fit the model and the limit to normal rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            In time order, if they have one.
        y : ignored
        """
        self._fit(X)
        return self

    def fit_predict(self, X: object, y: object = None) -> Array:
        """Fit, and label the training rows by the scores that they get when held out.

        `predict` would pass nearly all of them, since the model has seen them.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
        y : ignored

        Returns
        -------
        ndarray of shape (n_rows,)
            -1 for the rows over the limit or in `excluded_`, and 1 for the others.
        """
        return to_device(self._fit(X), self._device)

    @row_method
    def predict(self, X: object) -> Array:
        """Give -1 for each novel row, and 1 for each normal one.

        A row with missing cells is judged by those that it has. An empty row is novel.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._apply("predict", X)

    @row_method
    def score_samples(self, X: object) -> Array:
        """Give each row's negated distance from normal: the lower, the more novel.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._apply("score_samples", X)

    @row_method
    def decision_function(self, X: object) -> Array:
        """Give ``score_samples(X) + limit_``, which is negative for novel rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._apply("decision_function", X)

    @row_method
    def contributions(self, X: object) -> Array:
        """Say how far each row's distance falls when one column is put right.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows, n_features), or a frame like X
            Each row sums to 1. The largest share names the column most to blame.
        """
        return self._apply("contributions", X)

    def with_false_alarm_rate(self, rate: float) -> Self:
        """Return a fitted copy with the limit for another rate. Nothing is refitted.

        Parameters
        ----------
        rate : float
            The share of normal rows to flag.

        Examples
        --------
        >>> import numpy as np
        >>> from kpca import NoveltyDetector
        >>> detector = NoveltyDetector().fit(np.random.default_rng(0).random((300, 2)))
        >>> detector.with_false_alarm_rate(0.05).limit_ < detector.limit_
        True
        """
        model, other = self.model_.with_false_alarm_rate(rate), copy(self)
        other.__dict__.update(_model_attributes(model), false_alarm_rate=rate)
        return other

    @property
    def model_(self) -> Model:
        self._require_fitted()
        return self._model

    def _fit(self, X: object) -> Array:
        """Fit, and give the training rows' labels."""
        check_parameters(vars(self), DETECTOR_RULES)
        if (given := self.estimator) is not None:
            check_estimator(given)
        objects = given and callable(given.kernel) and holds_objects(X)
        names, rows = column_names(X), host(object_rows(X) if objects else as_rows(X))
        floats(rows, missing=True)  # A callable may need the rows' own dtype.
        with Job(given.n_jobs, given.verbose) if given else Job():
            recipe = make_recipe(vars(self), X, rows, names)
            fit = fit_detector(rows, names, recipe, self.false_alarm_rate)
        self.estimator_, self.excluded_ = fit.estimator, fit.excluded
        self.__dict__.update(_model_attributes(fit.model))
        self._set_input(X, rows.shape[1], names)
        return fit.labels

    def _take_members(self, state: State) -> State:
        """The estimator is stored as its state, so that only our class needs trust."""
        del state["_model"], state["estimator_"]
        kind = type(self.estimator_)
        state["_estimator"] = {
            "subclass": None if kind is KernelPCA else kind,
            "state": self.estimator_.__getstate__(),
        }
        return self._model.members()

    def _restore(self, members: Members) -> None:
        self._model, stored = Model.restore(members), self.__dict__.pop("_estimator")
        self.estimator_ = object.__new__(stored["subclass"] or KernelPCA)
        self.estimator_.__setstate__(stored["state"])

    def _job(self) -> Job:
        return Job(self.estimator_.n_jobs, self.estimator_.verbose)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


NoveltyDetector.__module__ = "kpca"


def _model_attributes(model: Model) -> State:
    return {"_model": model, "limit_": model.limit, "offset_": -model.limit}
