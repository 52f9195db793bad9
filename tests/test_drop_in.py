"""Code that was written for scikit-learn's class, with only the import changed."""

import gc
import inspect
import pickle
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_close, gaussian, kernel_matrix
from scipy.sparse import csr_matrix
from scipy.spatial.distance import cdist, pdist
from sklearn import decomposition
from sklearn.datasets import load_digits
from sklearn.metrics import r2_score

import kpca
from kpca import KernelPCA

B = gaussian(120, 3) * [3, 2, 1]
NEW = gaussian(9, 3, 1)
RBF = {"kernel": "rbf", "gamma": 0.1}


class Cauchy:
    def _get_kernel(self, X, Y=None):
        return 1 / (1 + cdist(X, X if Y is None else Y, "sqeuclidean"))


class Squared:
    def _get_kernel(self, X, Y=None):
        return super()._get_kernel(X, Y) ** 2 * self.gamma_


class SelfTuning:
    """Its values depend on all the training rows, so blocks would be wrong."""

    def _get_kernel(self, X, Y=None):
        Y = X if Y is None else Y
        return np.exp(-cdist(X, Y) / np.median(pdist(Y)))


class OurCauchy(Cauchy, KernelPCA):
    pass


@pytest.mark.parametrize("mixin", [Cauchy, Squared, SelfTuning])
@pytest.mark.parametrize("rows", [B, gaussian(700, 3) * [3, 2, 1]], ids=len)
def test_a_subclass_gives_its_own_kernel(mixin, rows):
    ours, theirs = (
        type("Own", (mixin, base), {})(3, kernel="rbf", fit_inverse_transform=True)
        for base in (KernelPCA, decomposition.KernelPCA)
    )
    rows = rows - rows.mean(axis=0)
    assert_close(ours.fit_transform(rows), theirs.fit_transform(rows), 1e-7)
    assert_close(ours.transform(NEW), theirs.transform(NEW), 1e-7)
    Z = theirs.transform(NEW)
    assert_close(ours.inverse_transform(Z), theirs.inverse_transform(Z), 1e-6)


def test_such_a_subclass_pickles_and_approximates():
    model = OurCauchy(2).fit(B)
    assert model.eigenvalues_[0] == pytest.approx(6.93596, abs=1e-5)
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(restored.transform(NEW), model.transform(NEW))
    nystrom = OurCauchy(2, method="nystrom").fit(B)
    assert_close(nystrom.transform(NEW), model.transform(NEW), 1e-6)


def test_a_subclass_may_fit_in_its_own_way():
    class Own(KernelPCA):
        def fit(self, X):
            super().fit(X)
            self.explained_variance_ratio_ = self.eigenvalues_ / self.eigenvalues_.sum()
            self.n_components_ = "mine"

    model = Own(2, **RBF)
    assert_close(model.fit_transform(B), KernelPCA(2, **RBF).fit_transform(B), 1e-12)
    assert model.explained_variance_ratio_.sum() == pytest.approx(1)
    assert model.n_components_ == "mine"
    assert model.truncate(1).n_components_ == 1


def test_an_assigned_report_does_not_outlive_the_fit():
    model = KernelPCA(2, **RBF).fit(B)
    model.explained_variance_ = None
    assert model.fit(B).explained_variance_.shape == (2,)
    with pytest.raises(AttributeError, match=r"eigenvalues_ cannot be assigned.*trunc"):
        model.eigenvalues_ = model.eigenvalues_[:1]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_components": 5, "kernel": "poly"},
        {"n_components": 2, "kernel": "linear"},
        {"sampling": True, "subset_size": 50, "random_state": 0},
    ],
    ids=str,
)
def test_pyods_detector_gives_the_same_scores(options):
    from pyod.models import kpca as theirs

    source = inspect.getsource(theirs).replace("sklearn.decomposition", "kpca")
    ours = {"__name__": "pyod.models.swapped", "__package__": "pyod.models"}
    exec(source, ours)
    assert issubclass(ours["PyODKernelPCA"], KernelPCA)
    found, expected = (kind(**options).fit(B) for kind in (ours["KPCA"], theirs.KPCA))
    assert_allclose(found.decision_scores_, expected.decision_scores_, 1e-6, 1e-7)
    assert_allclose(
        found.decision_function(3 * NEW), expected.decision_function(3 * NEW), 1e-4
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("method", ["exact", "nystrom"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_fitted_arrays_refuse_writes(kernel, method, dtype):
    model = KernelPCA(2, kernel=kernel, method=method, fit_inverse_transform=True)
    model.fit(B.astype(dtype))
    arrays = [getattr(model, name, None) for name in dir(model) if name.endswith("_")]
    arrays = [array for array in arrays if isinstance(array, np.ndarray)]
    assert len(arrays) >= 7
    assert not any(array.flags.writeable for array in arrays)


def test_sparse_training_rows_refuse_writes():
    with pytest.raises(ValueError, match="read-only"):
        KernelPCA(2, **RBF).fit(csr_matrix(B)).X_fit_.data[:] = 0


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_file_gives_the_live_models_answers_after_shared_rows_change(
    kernel, tmp_path
):
    X = B.copy()
    model = KernelPCA(2, kernel=kernel, copy_X=False).fit(X)
    model.transform(NEW)
    X *= 2
    model.save(tmp_path / "model")
    loaded = kpca.load(tmp_path / "model")
    assert_array_equal(loaded.transform(NEW), model.transform(NEW))
    assert X.flags.writeable


def test_the_learned_inverse_can_be_rebuilt_from_its_attributes():
    model = KernelPCA(3, **RBF, fit_inverse_transform=True).fit(B + 50)
    Z = model.transform(NEW + 50)
    K = kernel_matrix(Z, model.X_transformed_fit_, **RBF)
    rebuilt = K @ model.dual_coef_ + model.intercept_
    assert_close(model.inverse_transform(Z), rebuilt, 1e-12)
    assert_close(model.intercept_, (B + 50).mean(axis=0), 1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "rbf", "gamma": "median"},
        {"kernel": "laplacian", "gamma": "median"},
        {"kernel": "matern", "gamma": "scale", "method": "nystrom"},
        {"kernel": "chi2", "gamma": "median"},
        {"kernel": "tanimoto"},
    ],
    ids=str,
)
def test_the_learned_inverse_is_the_same_in_any_units(options):
    digits = load_digits().data[:600]
    model, results = KernelPCA(32, fit_inverse_transform=True, **options), []
    for unit in 1, 16:
        scores = model.fit_transform(digits / unit)
        results.append(unit * model.inverse_transform(scores))
    assert_close(*results, 1e-6)
    assert r2_score(digits, results[0], multioutput="variance_weighted") > 0.75


def test_column_gammas_do_not_reach_the_scores():
    model = KernelPCA(8, kernel="rbf", gamma=[0.02, 0.05, 0.1], alpha=0.01)
    scores = model.set_params(fit_inverse_transform=True).fit_transform(B)
    assert r2_score(B, model.inverse_transform(scores)) > 0.9


@pytest.mark.parametrize(
    "make",
    [
        lambda: KernelPCA(3, **RBF, fit_inverse_transform=True),
        lambda: KernelPCA(3, kernel="poly"),
        lambda: KernelPCA(3, kernel="sigmoid", gamma=0.01),
        lambda: KernelPCA(3, **RBF, method="nystrom", n_basis=20),
        lambda: KernelPCA(2),
        lambda: OurCauchy(2),
    ],
)
def test_a_model_is_freed_at_once(make):
    gc.collect()
    gc.disable()
    try:
        model = make().fit(B)
        for name in "transform", "reconstruction_error", "denoise", "contributions":
            if type(model) is KernelPCA or name == "transform":
                with pytest.MonkeyPatch.context() as patch:
                    patch.setattr("warnings.warn", lambda *_, **__: None)
                    getattr(model, name)(NEW)
        subspace = model.model_.subspace
        watched = [weakref.ref(part) for part in (subspace, subspace.evaluator(NEW))]
        del model, subspace
        assert [part() for part in watched] == [None, None]
    finally:
        gc.enable()


def test_errors_name_the_way_out(tmp_path):
    assert not hasattr(KernelPCA(), "partial_fit")
    with pytest.raises(AttributeError, match='method="nystrom"'):
        KernelPCA().partial_fit(B)
    with pytest.raises(ValueError, match="exact or compressed fit"):
        KernelPCA(2, **RBF).fit(B).set_params(method="nystrom").partial_fit(B)
    gammas = pd.Series({"c": 1, "b": 0.1, "a": 0})
    with pytest.raises(ValueError, match=r"gamma\[X.columns\]"):
        KernelPCA(kernel="rbf", gamma=gammas).fit(pd.DataFrame(B, columns=list("abc")))
    target = tmp_path / "missing" / "model.npz"
    with pytest.raises(FileNotFoundError) as caught:
        KernelPCA(2).fit(B).save(target)
    assert caught.value.filename == str(target)
    with pytest.raises(ValueError, match=r"Y holds.*'TX'"):
        kpca.gram([[1.0, 2]], np.array([[1, "TX"]], object))


@pytest.mark.parametrize("method", ["denoise", "impute", "contributions"])
def test_set_output_keeps_a_frames_labels(method):
    frame = pd.DataFrame(B, 7 * np.arange(120), list("abc"))
    model = KernelPCA(4, **RBF).fit(frame)
    expected = getattr(model, method)(frame[:9])
    assert type(expected) is np.ndarray
    result = getattr(model.set_output(transform="pandas"), method)(frame[:9])
    pd.testing.assert_frame_equal(
        result, pd.DataFrame(expected, frame.index[:9], list("abc"))
    )
    result = getattr(model.set_output(transform="polars"), method)(
        pl.from_pandas(frame[:9])
    )
    assert result.columns == list("abc")
    assert_array_equal(result.to_numpy(), expected)


@pytest.mark.parametrize("kernel", ["linear", "cosine"])
@pytest.mark.parametrize("form", [np.asarray, csr_matrix])
def test_components_are_those_of_pca(kernel, form):
    rows = B + 2
    unit = rows / np.linalg.norm(rows, axis=1)[:, None] if kernel == "cosine" else rows
    model = KernelPCA(2, kernel=kernel).fit(form(rows))
    expected = decomposition.PCA(2).fit(unit).components_
    assert model.n_components_ == 2
    assert_close(abs(model.components_ @ expected.T), np.eye(2), 1e-9)
    with pytest.raises(AttributeError, match="jacobian"):
        KernelPCA(2, **RBF).fit(B).components_  # noqa: B018
