"""Pickles that 0.1.0 wrote. Never regenerate them: users hold such files."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from reference import assert_close, gaussian
from scipy.sparse import csr_matrix

from kpca import KernelPCA
from kpca.migrate import convert

DATA = Path(__file__).parent / "data"
RECORDED = json.loads((DATA / "pickle_0.1.0.json").read_text("utf-8"))
NEW = np.array(RECORDED["rows"])
X = gaussian(120, 3) * [3, 2, 1]

# The pipelines hold scikit-learn's own objects, from its version 1.9.
pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")


class Subclass(KernelPCA):
    pass


def old_file(name):
    (path,) = DATA.glob(f"pickle_0.1.0_{name}.*")
    return path


@pytest.fixture
def converted(tmp_path):
    def load(name):
        convert(old_file(name), tmp_path / "new")
        assert b"kpca._" not in (tmp_path / "new").read_bytes()
        return joblib.load(tmp_path / "new")

    return load


@pytest.mark.parametrize(
    "name", ["callable_pipeline", "joblib_pipeline", "model", "sparse"]
)
def test_it_gives_the_scores_that_it_gave(converted, name):
    assert_close(converted(name).transform(NEW), RECORDED[name], 1e-10)


def test_every_attribute_comes_along(converted):
    pipeline = converted("joblib_pipeline")
    fresh = KernelPCA(**pipeline[1].get_params()).fit(pipeline[0].transform(X[:40]))
    for name in "eigenvalues_", "eigenvectors_", "X_fit_", "dual_coef_":
        assert_close(getattr(pipeline[1], name), getattr(fresh, name), 1e-8)
    Z = gaussian(3, 2)
    assert_close(pipeline[1].inverse_transform(Z), fresh.inverse_transform(Z), 1e-8)
    assert type(converted("sparse").X_fit_) is csr_matrix


@pytest.mark.parametrize("method", ["nystrom", "fourier"])
def test_a_stream_goes_on(converted, method):
    name = f"{method}_stream"
    assert_close(converted(name).transform(NEW), RECORDED[name], 1e-9)
    stream = converted(name).partial_fit(X[80:])
    # 0.1.0 let the signs of a stream flip.
    scores, expected = stream.transform(NEW), np.array(RECORDED[f"{name}_continued"])
    assert_close(scores * np.sign((scores * expected).sum(axis=0)), expected, 1e-9)


def test_names_and_the_output_setting_come_along(converted):
    model = converted("frame")
    scores = model.transform(pd.DataFrame(NEW, columns=list("abc")))
    assert list(scores.columns) == ["kernelpca0", "kernelpca1"]
    assert_close(scores, RECORDED["frame"], 1e-6)
    assert 0 < model.approximation_error_ < 1


def test_a_detector_keeps_its_decisions(converted):
    detector, rows = converted("detector"), NEW * [[1], [1], [3], [9]]
    assert_close(detector.decision_function(rows), RECORDED["detector"], 1e-10)
    assert detector.predict(rows).tolist() == np.sign(RECORDED["detector"]).tolist()
    assert detector.estimator_.eigenvalues_.size > 0


def test_an_unfitted_estimator_keeps_its_parameters(converted):
    assert repr(converted("unfitted")) == repr(KernelPCA(2, kernel="rbf", gamma=0.1))


def test_a_users_subclass_stays_one(tmp_path):
    def named(module, name):
        return b"".join(b"\x8c%c%b\x94" % (len(s), s) for s in (module, name))

    # Without its frame's length, a pickle can take another class's name.
    data = old_file("sparse").read_bytes()
    data = (data[:2] + data[11:]).replace(
        named(b"kpca._estimator", b"KernelPCA"), named(__name__.encode(), b"Subclass")
    )
    module = b"h\x00\x8c\x09_Deferred"  # This referred back to the replaced name.
    data = data.replace(module, b"\x8c\x0fkpca._estimator" + module[2:])
    (tmp_path / "old").write_bytes(data)
    convert(tmp_path / "old", tmp_path / "old")
    model = pickle.loads((tmp_path / "old").read_bytes())
    assert type(model) is Subclass
    assert_close(model.transform(NEW), RECORDED["sparse"], 1e-10)


def test_converting_leaves_no_old_names_and_may_be_repeated(tmp_path):
    convert(old_file("model"), tmp_path / "new")
    convert(tmp_path / "new", tmp_path / "new")
    assert_close(joblib.load(tmp_path / "new").transform(NEW), RECORDED["model"], 1e-10)
    with pytest.raises(ModuleNotFoundError, match=r"kpca\._estimator"):
        joblib.load(old_file("sparse"))


def test_the_command(tmp_path):
    def run(old):
        command = [sys.executable, "-m", "kpca.migrate", old, tmp_path / "new"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    missing = run(old_file("callable_pipeline"))
    assert missing.returncode == 1
    assert "'reference'. Call kpca.migrate.convert" in missing.stderr
    assert not any(tmp_path.iterdir())
    assert run(old_file("joblib_pipeline")).returncode == 0
    pipeline = pickle.loads((tmp_path / "new").read_bytes())
    assert_close(pipeline.transform(NEW), RECORDED["joblib_pipeline"], 1e-10)
