"""Model files: round trips, atomic writes, and files that lie."""

import io
import json
import os
import subprocess
import sys
import tracemalloc
import warnings
import zipfile
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from reference import DTYPES, KERNELS, Reference, assert_close, gaussian
from scipy.sparse import csr_array, issparse
from scipy.spatial.distance import cdist

import kpca
from kpca import KernelPCA, NoveltyDetector

DATA = Path(__file__).parent / "data"
ROWS = gaussian(40, 3)
WIDE = gaussian(40, 150)
SPARSE = csr_array(WIDE * (WIDE > 2))
FRAME = pd.DataFrame(ROWS, columns=["température", "", "b\0"])
RBF = {"n_components": 3, "kernel": "rbf", "gamma": 0.2}
MORE_NAMES = ["matern", "rational_quadratic", "tanimoto", "chi2"]
CASES = {
    **{kernel: (KernelPCA(3, kernel=kernel), ROWS) for kernel in KERNELS},
    **{f"sparse {k}": (KernelPCA(3, kernel=k), SPARSE) for k in KERNELS},
    "precomputed": (KernelPCA(3, kernel="precomputed"), ROWS @ ROWS.T),
    **{k: (KernelPCA(3, kernel=k), abs(ROWS)) for k in MORE_NAMES},
    "column gammas": (KernelPCA(3, kernel="rbf", gamma=[1, 0, 0.1]), ROWS),
    "distances": (KernelPCA(3, kernel="precomputed_distance"), cdist(ROWS, ROWS)),
    "nystrom": (KernelPCA(**RBF, method="nystrom", n_basis=9), ROWS),
    "linear nystrom": (KernelPCA(9, method="nystrom", n_basis=5), ROWS),
    "sparse nystrom": (KernelPCA(**RBF, method="nystrom", n_basis=9), SPARSE),
    "fourier": (KernelPCA(**RBF, method="fourier", n_basis=9), ROWS),
    "sparse fourier": (KernelPCA(**RBF, method="fourier", n_basis=10), SPARSE),
    "inverse": (KernelPCA(**RBF, fit_inverse_transform=True), ROWS),
    "no components": (KernelPCA(kernel="rbf"), np.ones((5, 3))),
    "no linear components": (KernelPCA(), np.ones((5, 3))),
    "names": (KernelPCA(**RBF), FRAME),
    "detector": (NoveltyDetector(false_alarm_rate=0.2), FRAME),
    "sparse detector": (NoveltyDetector(false_alarm_rate=0.2), SPARSE),
}
METHODS = "transform reconstruction_error hotelling_t2 predict contributions denoise"
VERDICTS = "is (truncated|not a kpca model|inconsistent|in a newer format)"


@cache
def fitted(case, dtype=np.float64):
    estimator, X = CASES[case]
    with warnings.catch_warnings(action="ignore"):
        return estimator.fit(X.astype(dtype)).model_


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def results(model, X):
    """Of each method that the model offers."""
    found = {}
    with warnings.catch_warnings(action="ignore"):
        for name in METHODS.split():
            with suppress(ValueError):
                options = {"max_iter": 5} if name == "denoise" else {}
                found[name] = getattr(model, name)(X, **options)
        with suppress(ValueError, KeyError):
            found["inverse"] = model.inverse_transform(found["transform"], max_iter=5)
    return found


def assert_same(actual, expected):
    if is_dataclass(expected):
        assert type(actual) is type(expected)
        for field in fields(expected):
            assert_same(getattr(actual, field.name), getattr(expected, field.name))
    elif callable(expected):  # A trace may wait until it is needed.
        assert actual == expected()
    elif issparse(expected):
        assert_same(actual.toarray(), expected.toarray())
    elif isinstance(expected, np.ndarray | pd.DataFrame):
        assert_array_equal(actual, expected, strict=True)
    else:
        assert actual == expected


def members(case, path):
    fitted(case).save(path)
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def write(path, arrays, compression=zipfile.ZIP_STORED):
    """None leaves a member out, and bytes are its whole npy file."""
    arrays = {name: value for name, value in arrays.items() if value is not None}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, value in (arrays | {"member_count": len(arrays)}).items():
            with archive.open(f"{name}.npy", "w") as file:
                file.write(value) if type(value) is bytes else np.save(file, value)


def npy_claiming(shape):
    stream, header = io.BytesIO(), {"descr": "<f8", "fortran_order": False}
    np.lib.format.write_array_header_1_0(stream, header | {"shape": shape})
    return stream.getvalue() + bytes(64)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", CASES)
def test_a_loaded_model_has_the_same_fields_and_gives_the_same_bits(case, dtype, path):
    model, X = fitted(case, dtype), CASES[case][1].astype(dtype)[:7] * dtype(1.1)
    model.save(path)
    loaded = kpca.load(path)
    assert_same(loaded, model)
    actual, expected = results(loaded, X), results(model, X)
    assert actual.keys() == expected.keys() >= {"transform", "hotelling_t2"}
    for name in expected:
        assert_same(actual[name], expected[name])


@pytest.mark.parametrize("name", sorted(file.stem for file in DATA.glob("v*.npz")))
def test_files_of_every_version_give_their_recorded_outputs(name):
    """Most were saved on AVX-512. Never regenerate them: users hold such files."""
    recorded = json.loads((DATA / f"{name}.json").read_text("utf-8"))
    model = kpca.load(DATA / f"{name}.npz")
    X = np.array(recorded.pop("rows"), model.subspace.precision)
    for method, expected in recorded.items():
        given = recorded["transform"] if method == "inverse_transform" else X
        tolerance = 1e-4 if X.dtype == np.float32 or method == "denoise" else 1e-10
        if method == "inverse_transform" and model.inverse is None:
            tolerance = max(tolerance, 1e-5)  # Both searches stopped at steps of 1e-6.
        assert_close(getattr(model, method)(given), expected, tolerance)


def test_a_version_1_file_agrees_with_the_reference():
    model = kpca.load(DATA / "v1_exact.npz")
    reference = Reference(model.subspace.basis, **RBF)
    assert model.feature_names == ("a", "b", "c")
    assert_close(model.transform(ROWS), reference.transform(ROWS), 1e-10)


def test_a_loaded_model_checks_names_and_is_immutable(path):
    fitted("names").save(path)
    model = kpca.load(path)
    with pytest.raises(ValueError, match="same order"):
        model.transform(FRAME.iloc[:, ::-1])
    with pytest.raises(AttributeError):
        model.method = None
    for array in model.subspace.weights, model.subspace.basis, model.kernel.centre:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


@pytest.mark.skipif(os.name != "posix", reason="needs a umask")
def test_saving_writes_only_the_given_path_with_ordinary_permissions(path):
    fitted("rbf").save(str(path))
    assert list(path.parent.iterdir()) == [path]
    (plain := path.with_name("plain")).touch()
    assert path.stat().st_mode == plain.stat().st_mode


@pytest.mark.parametrize("step", ["numpy.savez", "os.fsync", "os.replace"])
def test_a_failed_write_leaves_the_old_file_whole(step, path, monkeypatch):
    def fail(*args, **options):
        raise OSError("No space left")

    fitted("rbf").save(path)
    monkeypatch.setattr(step, fail)
    with pytest.raises(OSError, match="No space"):
        fitted("poly").save(path)
    assert list(path.parent.iterdir()) == [path]
    assert_same(kpca.load(path), fitted("rbf"))


def test_what_could_not_be_loaded_is_not_saved(path):
    with pytest.raises(ValueError, match="callable kernel cannot be saved"):
        KernelPCA(2, kernel=np.dot).fit(ROWS).save(path)
    with pytest.raises(ValueError, match="cannot be saved: trace holds NaN"):
        replace(fitted("rbf"), trace=np.nan).save(path)
    assert not any(path.parent.iterdir())


def test_a_truncated_file_is_named_so(path):
    fitted("rbf").save(path)
    data = path.read_bytes()
    for length in [*range(6), *range(6, len(data), 97), len(data) - 1]:
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match="is truncated"):
            kpca.load(path)


def test_foreign_newer_and_compressed_files_are_named_so(path):
    arrays = members("rbf", path)
    for make, verdict in [
        (lambda: path.write_text("a,b\n1,2\n"), "not a kpca model"),
        (lambda: pd.to_pickle(fitted("rbf"), path), "not a kpca model"),
        (lambda: write(path, {"weights": ROWS}), "not a kpca model"),
        (lambda: write(path, {"kpca_version": 99}), "newer format, version 99"),
        (lambda: write(path, arrays, zipfile.ZIP_DEFLATED), "is compressed"),
    ]:
        make()
        with pytest.raises(ValueError, match=verdict):
            kpca.load(path)


CSR = {"basis_data": np.ones(2), "basis_indptr": [0] + [2] * 40}
FILLED_IN = {
    "n_features": 3000,
    "centre": np.ones(3000),
    "weights": np.ones((3000, 3)),
    "mean_weights": np.ones(3000),
    "basis_data": np.ones(0),
    "basis_indices": np.ones(0, int),
    "basis_indptr": np.zeros(3001, int),
}
MANY_AXES = {
    "n_features": 3000,
    "centre": np.ones(3000),
    "basis": np.ones((5, 3000)),
    "weights": np.ones((5, 3000)),
    "bias": np.ones(3000),
    "eigenvalues": np.ones(3000),
}


@pytest.mark.parametrize(
    ("case", "changes", "problem"),
    [
        ("rbf", {"kpca_version": 0}, "version is unknown"),
        ("rbf", {"weights": npy_claiming((10**6, 10**6))}, "cannot reshape"),
        ("rbf", {"weights": np.empty((10**12, 0))}, "basis has shape"),
        ("rbf", {"weights": np.array([print])}, "OBJECT"),
        ("rbf", {"basis": ROWS.astype(">f8")}, "basis has dtype"),
        ("rbf", {"basis": ROWS[:-1]}, "basis has shape"),
        ("rbf", {"basis": ROWS * np.inf}, "basis holds NaN or infinity"),
        ("rbf", {"basis": None}, "basis is missing"),
        ("precomputed", {"centre": np.zeros(40)}, "centre does not suit"),
        ("matern", {"nu": 1.0}, "nu must be"),
        ("column gammas", {"column_weights": -np.ones(3)}, "gamma is negative"),
        ("rbf", {"gamma": -1.0}, "negative"),
        ("rbf", {"kernel": np.bytes_("callable")}, "kernel is 'callable'"),
        ("rbf", {"extra": 1}, "unknown members"),
        ("poly", {"degree": 1e9, "coef0": 0.0}, "anchored degree"),
        ("poly", {"method": np.bytes_("fourier")}, "Fourier"),
        ("names", {"feature_names": np.bytes_("[" * 10**5)}, "JSON array"),
        ("names", {"feature_names": np.bytes_("[1, 2, 3]")}, "name each column"),
        ("detector", {"detector_scale": np.zeros(3)}, "scale is not positive"),
        ("detector", {"detector_location": None}, "must pair"),
        ("inverse", {"inverse_inverse_gamma": 1.0}, "unknown members"),
        ("inverse", {"inverse_basis": ROWS[:, :2]}, "basis has shape"),
        ("sparse rbf", {"centre": np.zeros(2)}, "centre has shape"),
        ("sparse rbf", {"sparse": False}, "basis is sparse"),
        ("sparse rbf", {"basis_indptr": [0, 10**6] + [0] * 39}, "does not span"),
        ("sparse rbf", CSR | {"basis_indices": [0, 150]}, "out of range"),
        ("sparse rbf", CSR | {"basis_indices": [-1, 0]}, "out of range"),
        ("sparse rbf", CSR | {"basis_indices": [4, 4]}, "does not rise"),
        ("sparse rbf", FILLED_IN, "far more memory"),
        ("linear nystrom", MANY_AXES, "far more memory"),
    ],
)
def test_an_inconsistent_file_is_named_so(case, changes, problem, path):
    write(path, members(case, path) | changes)
    with pytest.raises(ValueError, match=f"inconsistent: .*{problem}"):
        kpca.load(path)


@pytest.mark.parametrize("case", ["detector", "sparse rbf", "inverse"])
def test_damaged_bytes_are_refused_or_change_nothing(case, path):
    fitted(case).save(path)
    data, random, refusals = path.read_bytes(), np.random.default_rng(0), []
    for trial in range(200):
        damaged = np.frombuffer(data, np.uint8).copy()
        start = data.index(b"PK\1\2") * (trial % 2)  # of the zip directory
        damaged[random.integers(start, len(data))] ^= random.integers(1, 256, dtype="B")
        path.write_bytes(damaged)
        try:
            assert_same(kpca.load(path), fitted(case))
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 100
    assert pd.Series(refusals).str.count(VERDICTS).all()


def mutated(array, random):
    array = array.copy()
    if array.dtype.kind == "S":
        return np.bytes_(
            random.choice([*KERNELS, "precomputed", *MORE_NAMES, "fourier", "nystrom"])
        )
    if array.size and random.random() < 0.8:
        values = {"f": [0, -1, 0.5, 33, 1e9, 1e300, 1e-320, np.nan], "b": [0, 1]}
        choices = values.get(array.dtype.kind, [0, -1, 1, 7, 149, 2**31 - 1])
        array.flat[random.integers(array.size)] = random.choice(choices)
        return array
    return [None, array[None], array.T, array.ravel()[1:]][random.integers(4)]


@pytest.mark.parametrize("case", CASES)
def test_mutated_members_are_refused_or_run_in_little_memory(case, path):
    arrays, X = members(case, path), CASES[case][1][:2]
    random, loaded = np.random.default_rng(list(case.encode())), 0
    results(fitted(case), X)  # so that imports are not counted
    for name in random.choice(list(arrays), 20):
        write(path, arrays | {name: mutated(arrays[name], random)})
        with suppress(ValueError):
            model = kpca.load(path)
            tracemalloc.start()
            results(model, X)
            peak, loaded = tracemalloc.get_traced_memory()[1], loaded + 1
            tracemalloc.stop()
            assert peak < 2**21
    assert 0 < loaded < 20


def test_serving_imports_no_scikit_learn(tmp_path):
    for case in "detector", "sparse rbf", "inverse", "fourier", "linear":
        fitted(case).save(tmp_path / case)
    script = """
import sys, kpca, numpy as np
X = np.full((2, 3), 0.5)
model = kpca.load("detector")
model.transform(X), model.reconstruction_error(X), model.predict(X)
kpca.load("inverse").inverse_transform(X), kpca.load("fourier").transform(X)
assert not {"scipy", "joblib", "numpy.random"} & sys.modules.keys()
model.denoise(X)
model.contributions(X), model.transform(np.ones((50_000, 3)))
kpca.load("sparse rbf").transform(np.ones((2, 150))), kpca.load("linear").denoise(X)
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
