"""KernelPCA and NoveltyDetector as scikit-learn estimators."""

import inspect
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from reference import assert_close, gaussian
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import make_circles
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from kpca import KernelPCA, NoveltyDetector

X = gaussian(60, 3)
FRAME = pd.DataFrame(X, columns=list("abc"))
ESTIMATORS = [
    KernelPCA(),
    KernelPCA(2, kernel="rbf"),
    KernelPCA(2, kernel="precomputed"),
    KernelPCA(2, kernel="poly", method="nystrom", n_basis=5),
    KernelPCA(2, kernel="rbf", method="fourier", n_basis=20),
    NoveltyDetector(),
    KernelPCA(2, kernel="matern"),
    KernelPCA(2, kernel="tanimoto"),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_check_estimator(estimator):
    excused = dict.fromkeys(
        ["check_outliers_train", "check_outliers_fit_predict"],
        "they expect a model to flag the rows that it was fitted to",
    )
    if getattr(estimator, "method", None) == "nystrom":
        for form in "dense", "sparse":
            check = f"check_sample_weight_equivalence_on_{form}_data"
            excused[check] = "repeated rows give another random choice of landmarks"
    results = estimator_checks.check_estimator(
        estimator, expected_failed_checks=excused
    )
    assert sum(result["status"] == "passed" for result in results) > 35


@pytest.mark.filterwarnings("ignore:.*held-out rows are too few")
@pytest.mark.parametrize("estimator", ESTIMATORS[3:6] + ESTIMATORS[:2], ids=repr)
def test_column_names_are_checked_as_scikit_learn_does(estimator):
    name = type(estimator).__name__
    estimator_checks.check_dataframe_column_names_consistency(name, estimator)


def test_every_parameter_of_scikit_learn_has_the_same_default():
    ours = inspect.signature(KernelPCA).parameters
    for name, theirs in inspect.signature(decomposition.KernelPCA).parameters.items():
        assert (ours[name].default, ours[name].kind) == (theirs.default, theirs.kind)


def test_grid_search_finds_the_gamma_that_separates_circles():
    rows, labels = make_circles(300, factor=0.3, noise=0.05, random_state=0)
    pipeline = make_pipeline(KernelPCA(2, kernel="rbf"), LogisticRegression())
    search = GridSearchCV(pipeline, {"kernelpca__gamma": [0.01, 4]}).fit(rows, labels)
    assert search.best_params_ == {"kernelpca__gamma": 4}
    assert search.best_score_ == 1


@pytest.mark.parametrize("method", ["exact", "nystrom", "fourier"])
def test_pickle_keeps_the_bits_and_clone_drops_the_fit(method):
    model = KernelPCA(3, kernel="rbf", method=method, n_basis=20).fit(X)
    scores = model.transform(X)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).transform(X), scores)
    with pytest.raises(NotFittedError):
        clone(model).transform(X)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_set_output_names_the_columns(library):
    pytest.importorskip(library)
    model = KernelPCA(2, kernel="rbf").set_output(transform=library)
    scores = model.fit_transform(FRAME)
    assert list(scores.columns) == ["kernelpca0", "kernelpca1"]
    assert list(model.feature_names_in_) == list("abc")
    assert_close(model.transform(FRAME).to_numpy(), scores.to_numpy(), 1e-12)


def test_names_on_one_side_only_give_a_warning():
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        KernelPCA().fit(FRAME).transform(X)
    with pytest.warns(UserWarning, match="fitted without feature names"):
        KernelPCA().fit(FRAME).fit(X).transform(FRAME)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 0),
        ("n_components", 1.5),
        ("kernel", "gaussian"),
        ("gamma", -1),
        ("gamma", np.nan),
        ("gamma", "auto"),
        ("degree", -1),
        ("coef0", np.inf),
        ("eigen_solver", "lobpcg"),
        ("max_iter", 0),
        ("n_jobs", 0),
        ("method", "nystroem"),
        ("n_basis", 2.5),
        ("landmarks", "random"),
        ("max_memory", "plenty"),
        ("max_memory", -1),
        ("random_state", "seed"),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .* got {value!r}"):
        KernelPCA(**{name: value}).fit(X)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_a_model_works_from_joblibs_memory_maps(kernel, tmp_path):
    model = KernelPCA(2, kernel=kernel).fit(X)
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    for name in ("transform", "denoise", "reconstruction_error", "contributions"):
        assert_close(getattr(mapped, name)(X[:5]), getattr(model, name)(X[:5]), 1e-9)


def test_a_truncated_estimator_has_its_own_output_setting():
    model = KernelPCA(3).set_output(transform="default").fit(X)
    assert model.truncate(2).set_output(transform="pandas").transform(X).shape == (
        60,
        2,
    )
    assert isinstance(model.transform(X), np.ndarray)


def test_the_names_of_landmarks_are_checked():
    model = KernelPCA(2, kernel="rbf", method="nystrom", landmarks=FRAME[list("cba")])
    with pytest.raises(ValueError, match=r"(?s)In landmarks.*same order"):
        model.fit(FRAME)


@pytest.mark.parametrize("kernel", ["linear", "cosine", "tanimoto"])
@pytest.mark.parametrize("rule", ["median", "scale"])
def test_a_gamma_rule_warns_if_the_kernel_has_no_gamma(kernel, rule):
    rows = np.random.default_rng(0).random((20, 4))
    with pytest.warns(UserWarning, match=f"{kernel} kernel has no gamma"):
        model = KernelPCA(2, kernel=kernel, gamma=rule).fit(rows)
    assert model.gamma_ == KernelPCA(2, kernel=kernel).fit(rows).gamma_
