"""Displaying or listing an estimator evaluates no kernel and changes no state."""

import pickle

import numpy as np
import pytest
from reference import gaussian
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr, get_tags

from kpca import KernelPCA, NoveltyDetector
from kpca._backends.packing import PackedBasis

X = gaussian(200, 3)


def create_model(n_components=3, **options):
    return KernelPCA(n_components, **{"kernel": "rbf", "n_basis": 20} | options)


CASES = {
    "unfitted": create_model,
    "exact": lambda: create_model(fit_inverse_transform=True).fit(X),
    "indefinite": lambda: create_model(kernel="sigmoid").fit(X),
    "linear": lambda: create_model(kernel="linear", method="nystrom").fit(X),
    "nystrom": lambda: create_model(method="nystrom").fit(X),
    "fourier": lambda: create_model(method="fourier").fit(X),
    "stream": lambda: create_model(method="nystrom").partial_fit(X),
    "stream of all components": lambda: create_model(
        None, method="fourier"
    ).partial_fit(X),
    "compressed": lambda: create_model().fit(X).compress(20),
    "detector": lambda: NoveltyDetector().fit(X),
}


@pytest.mark.parametrize("case", CASES)
def test_introspection_evaluates_no_kernel_and_changes_no_state(case, monkeypatch):
    estimator, evaluations = CASES[case](), []
    with monkeypatch.context() as patch:
        patch.setattr(PackedBasis, "__init__", lambda *_: evaluations.append(1))
        patch.setattr(PackedBasis, "pair", lambda *_: evaluations.append(1))
        assert type(estimator).__name__ in repr(estimator)
        assert "fit" in dir(estimator)
        assert estimator.get_params()
        assert "text/html" in estimator._repr_mimebundle_()
        if case != "stream of all components":  # Its output names need a solve.
            assert estimator_html_repr(make_pipeline(StandardScaler(), estimator))
    assert evaluations == []
    assert pickle.dumps(estimator) == pickle.dumps(CASES[case]())


@pytest.mark.parametrize("case", CASES)
def test_dir_lists_exactly_the_public_attributes_that_exist(case):
    estimator = CASES[case]()
    listed = {name for name in dir(estimator) if name[0] != "_"}
    candidates = {*dir(type(estimator)), *vars(estimator)}
    assert listed == {n for n in candidates if n[0] != "_" and hasattr(estimator, n)}


def test_the_display_shows_the_eigenvalues():
    assert "eigenvalues_" in CASES["exact"]()._repr_html_()


@pytest.mark.parametrize("kernel", ["rbf", "precomputed", "precomputed_distance"])
def test_the_sparse_tag_is_true_where_sparse_input_is_accepted(kernel):
    from scipy.sparse import csr_array

    model, matrix = KernelPCA(1, kernel=kernel), csr_array(np.eye(3) + 1)
    if get_tags(model).input_tags.sparse:
        assert model.fit(matrix).n_components_ == 1
    else:
        with pytest.raises(ValueError, match="sparse"):
            model.fit(matrix)
