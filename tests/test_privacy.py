"""What a stored model holds of the training rows, and who may read its file."""

import os
import pickle
import stat

import numpy as np
import pytest
import skops.io
from reference import assert_close, gaussian
from scipy.sparse import csr_array

import kpca
from kpca import KernelPCA

X = gaussian(2400, 4) * [3, 2, 1, 0.5]
WEIGHTS = np.random.default_rng(0).uniform(0.1, 1, len(X))
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def create_fourier(**options):
    defaults = {"kernel": "rbf", "gamma": "median", "method": "fourier", "n_basis": 64}
    return KernelPCA(3, **defaults | options)


def count_stored_rows(serialized, rows):
    return sum(row.tobytes() in serialized for row in rows)


@pytest.mark.parametrize("dumps", [pickle.dumps, skops.io.dumps])
@pytest.mark.parametrize(
    ("options", "rows", "weights"),
    [
        ({}, X, None),
        ({}, X[:50], None),
        ({"gamma": "scale"}, np.float32(X), WEIGHTS),
        ({"gamma": 0.1}, csr_array(X), None),
        ({"fit_inverse_transform": True}, X, WEIGHTS),
    ],
)
def test_a_stored_fourier_fit_holds_no_rows(options, rows, weights, dumps):
    model = create_fourier(**options).fit(rows, sample_weight=weights)
    dense_rows = X.astype(rows.dtype)
    for estimator in model, model.truncate(2):
        assert count_stored_rows(dumps(estimator), dense_rows) == 0
    stream = create_fourier(**options).partial_fit(rows)
    assert count_stored_rows(dumps(stream), dense_rows) > 0


@pytest.mark.parametrize("has_inverse", [False, True])
@pytest.mark.parametrize("weights", [None, WEIGHTS[:2000]])
def test_a_restored_fourier_fit_continues_at_its_gamma(has_inverse, weights):
    live = create_fourier(fit_inverse_transform=has_inverse)
    scores = live.fit_transform(X[:2000], sample_weight=weights)
    restored, gamma = pickle.loads(pickle.dumps(live)), live.gamma_
    assert restored.approximation_error_ == pytest.approx(live.approximation_error_)
    if has_inverse:
        inverses = (
            m.truncate(2).inverse_transform(scores[:9, :2]) for m in (restored, live)
        )
        assert_close(*inverses, 1e-8)
    for model in live, restored:
        model.partial_fit(3 * X[2000:2001]).partial_fit(3 * X[2001:])
        assert model.gamma_ == gamma
    assert_close(restored.transform(X), live.transform(X), 1e-8)
    assert 0.5 < restored.approximation_error_ / live.approximation_error_ < 4
    if has_inverse:
        expected = live.inverse_transform(scores[:9])
        assert_close(restored.inverse_transform(scores[:9]), expected, 0.05)


def test_what_needs_the_removed_rows_raises():
    restored = pickle.loads(pickle.dumps(create_fourier().fit(X)))
    with pytest.raises(ValueError, match="call compress before pickling"):
        restored.compress(20)
    with pytest.raises(ValueError, match="fit_inverse_transform changed"):
        restored.set_params(fit_inverse_transform=True).partial_fit(X)


@posix
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_saving_keeps_the_mode_and_follows_a_link(tmp_path, mode):
    target, link = tmp_path / "versions/model.npz", tmp_path / "current.npz"
    target.parent.mkdir()
    link.symlink_to(target)
    KernelPCA(1).fit(X).save(link)
    target.chmod(mode)
    with target.open("rb") as reader:
        old_contents = target.read_bytes()
        KernelPCA(2).fit(X).save(link)
        assert reader.read() == old_contents  # It was replaced, and not overwritten.
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == mode
    assert kpca.load(target).n_components == 2
    assert os.listdir(target.parent) == ["model.npz"]


@posix
def test_saving_does_not_replace_a_special_file(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        KernelPCA(1).fit(X).save(path)
